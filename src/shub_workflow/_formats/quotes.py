"""Where text is between quotes."""

import numpy as np

from shub_workflow._formats.spans import Mask, Positions


def is_quoted(is_quote: Mask, positions: Positions) -> Mask:
    """Whether an odd number of quotes comes before each position. They are counted 64 bytes at a time."""
    words = np.frombuffer(np.packbits(is_quote, bitorder="little").tobytes() + bytes(8), "<u8", len(is_quote) // 64 + 1)
    counts, word = np.bitwise_count(words), positions >> 6
    from_here = np.bitwise_count(words[word] >> (positions & 63).astype(np.uint64))
    odd: Mask = (counts.cumsum(dtype=np.uint8)[word] - from_here) & 1 == 1
    return odd
