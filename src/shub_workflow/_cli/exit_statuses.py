"""What the commands exit with."""

CLEAN = 0
FAILURE = 1
USAGE = 2
FINISHED_WITH_FAULTS = 3
NOT_SEEN = 3
UNHEALTHY = 3


def stopped_by(signal_number: int) -> int:
    """As a shell reports it, so that `issuary ... && next` does not go on from unfinished work."""
    return 128 + signal_number
