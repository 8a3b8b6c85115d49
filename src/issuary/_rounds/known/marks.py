"""The 16 bits that go with each row of the index of known records."""

import numpy as np
from numpy.typing import NDArray

from issuary._formats.spans import Mask

Marks = NDArray[np.uint16]

DEAD = np.uint16(1)
"""The id has gone, or has a later row."""
SAME = np.uint16(2)
"""The open round has a record that is spelt like the known one, and that was therefore not gathered."""
LISTED = np.uint16(4)
"""The open round has another record of the id, gathered or rejected."""
WAIT_SHIFT = 3
WAIT = np.uint16(3 << WAIT_SHIFT)
"""After how many absences the id goes, as the round of its first absence decided."""
MISSING = np.uint16(32)
"""The latest round of its source lacked the id."""
ABSENCES_SHIFT = 6
"""The other bits count the rounds in a row that lacked the id, and were sound enough to count."""
MOST_ABSENCES = 0xFFFF >> ABSENCES_SHIFT

SEEN = SAME | LISTED
RECENTLY_GONE = DEAD | MISSING
"""The bits of a row whose id has gone. It has no record, and stays a few rounds to tell how often ids come back."""


def is_live(marks: Marks) -> Mask:
    live: Mask = marks & DEAD == 0
    return live


def is_recently_gone(marks: Marks) -> Mask:
    gone: Mask = marks & RECENTLY_GONE == RECENTLY_GONE
    return gone


def is_needed(marks: Marks) -> Mask:
    """Whether the row must outlast a merge of its run."""
    needed: Mask = marks & RECENTLY_GONE != DEAD
    return needed
