"""Where text is between quotes, with one bit for each byte, so that one operation covers 64 bytes."""

import numpy as np
from numpy.typing import NDArray

from issuary._formats.spans import Mask, Positions

Bits = NDArray[np.uint64]
"""The lowest bit of the first word stands for the first byte. There is at least one bit to spare at the end."""


def as_bits(mask: Mask) -> Bits:
    bits = np.zeros(len(mask) // 64 + 1, "<u8")
    packed = np.packbits(mask, bitorder="little")
    bits.view(np.uint8)[: len(packed)] = packed
    return bits


def as_flags(bits: Bits, size: int) -> NDArray[np.uint8]:
    """Unpack the bits into a 0 or a 1 for each of the first `size` bytes."""
    return np.unpackbits(bits.view(np.uint8), count=size, bitorder="little")


def positions_of(bits: Bits) -> Positions:
    """The positions of the set bits. Few are set, so only the bytes that have some are unpacked."""
    octets = bits.view(np.uint8)
    used = np.flatnonzero(octets != 0)
    found = np.flatnonzero(np.unpackbits(octets.take(used), bitorder="little").view(bool))
    return used.take(found >> 3) << 3 | found & 7


def after(bits: Bits) -> Bits:
    """The bytes that follow these."""
    moved: Bits = bits << np.uint64(1)
    moved[1:] |= bits[:-1] >> 63
    return moved


def before(bits: Bits) -> Bits:
    """The bytes that precede these."""
    moved: Bits = bits >> np.uint64(1)
    moved[:-1] |= bits[1:] << 63
    return moved


def quoted(quotes: Bits) -> Bits:
    """The bytes from each opening quote up to its closing one, which is left out."""
    odd = quotes.copy()
    for distance in (1, 2, 4, 8, 16, 32):
        odd ^= odd << distance
    odd[1:] ^= -np.bitwise_xor.accumulate(odd[:-1] >> 63)
    return odd
