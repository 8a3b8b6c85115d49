"""What the commands and scripts exit with."""

CLEAN = 0
FAILURE = 1
USAGE = 2
FINISHED_WITH_FAULTS = 3
"""A run came to its end, and left something to a person."""
NOT_SEEN = 3
UNHEALTHY = 3


def stopped_by(signal_number: int) -> int:
    """The status that a shell gives for the signal, so that `issuary ... && next` stops at unfinished work."""
    return 128 + signal_number
