"""Many stretches of one buffer, cut and joined by array work instead of as one object each."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.intp]
Mask = NDArray[np.bool_]

_LONG_LINE_BYTES = 600
"""From this length of line on, finding each newline costs less than comparing every byte."""
_BITS_OF_A_LONG_SPAN = 11
"""The bit length of 1 kB. A span that long is copied faster on its own than through an array."""


class Spans(NamedTuple):
    """Stretches of one buffer: span n is `data[starts[n] : ends[n]]`."""

    data: bytes | bytearray
    starts: Positions
    ends: Positions

    @property
    def codes(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.data, np.uint8)

    def take(self, chosen: Positions | Mask) -> "Spans":
        return Spans(self.data, self.starts[chosen], self.ends[chosen])

    def spread(self, present: Mask) -> "Spans":
        """Spans for the whole mask: these where it is set, and empty ones elsewhere."""
        starts, ends = np.zeros((2, len(present)), np.intp)
        starts[present], ends[present] = self.starts, self.ends
        return Spans(self.data, starts, ends)

    def texts(self) -> list[bytes]:
        data = bytes(self.data)
        return [data[start:end] for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def has_at(self, offsets: Positions, text: bytes) -> Mask:
        """Whether the text stands at each of these offsets of the buffer."""
        windows = _windows(self.data, len(text))
        is_inside = (offsets >= 0) & (offsets < len(windows))
        found: Mask = is_inside.copy()
        found[is_inside] = windows[offsets[is_inside]].view(f"S{len(text)}") == text
        return found


def distinct(numbers: NDArray[Any]) -> list[int]:
    """The distinct numbers, sorted. Without `return_counts`, NumPy would import its masked arrays, which is slow."""
    found: list[int] = np.unique(numbers, return_counts=True)[0].tolist()
    return found


def ending_at(data: bytes | bytearray, ends: Positions) -> Spans:
    """Spans that follow one another."""
    return Spans(data, np.concatenate(([0], ends))[:-1], ends)


def lines_in(data: bytes | bytearray) -> Spans:
    """The span of each line, with its newline. The data must end in one."""
    if isinstance(data, bytes) and data.find(b"\n") >= _LONG_LINE_BYTES:
        return ending_at(data, np.fromiter(map(len, io.BytesIO(data)), np.intp).cumsum())
    return ending_at(data, (np.frombuffer(data, np.uint8) == ord("\n")).nonzero()[0] + 1)


def interleave(columns: Sequence[Spans], room: memoryview | None = None) -> tuple[memoryview, Positions]:
    """Join the first span of each column, then the second, and so on, in `room` if they fit.

    Return the bytes, and the offset at which each row starts, followed by their total.
    """
    lengths = [column.ends - column.starts for column in columns]
    offsets = np.concatenate(([0], np.add.reduce(lengths).cumsum()))
    size = int(offsets[-1])
    joined = room[:size] if room is not None and size <= len(room) else np.empty(size, np.uint8).data
    destinations = offsets[:-1]
    for column, length in zip(columns, lengths, strict=True):
        _copy(column, length, joined, destinations)
        destinations = destinations + length
    return joined, offsets


def _copy(spans: Spans, lengths: Positions, target: memoryview, destinations: Positions) -> None:
    """Copy the spans to their destinations, in groups of about equal length.

    An array's elements have one width. Two that overlap cover any span of up to twice the shortest in its group.
    """
    bit_lengths = np.minimum(np.frexp(lengths)[1], _BITS_OF_A_LONG_SPAN)
    for bits in (np.bincount(bit_lengths)[1:].nonzero()[0] + 1).tolist():
        alike = (bit_lengths == bits).nonzero()[0]
        starts, places, sizes = spans.starts[alike], destinations[alike], lengths[alike]
        if bits == _BITS_OF_A_LONG_SPAN:
            source = memoryview(spans.data)
            for start, place, size in zip(starts.tolist(), places.tolist(), sizes.tolist(), strict=True):
                target[place : place + size] = source[start : start + size]
            continue
        width = int(sizes.min())
        _windows(target, width)[places] = _windows(spans.data, width)[starts]
        if rest := int(sizes.max()) - width:
            sizes -= rest
            _windows(target, rest)[places + sizes] = _windows(spans.data, rest)[starts + sizes]


def _windows(data: bytes | bytearray | memoryview, width: int) -> NDArray[Any]:
    """A view of the data whose element n is the `width` bytes from offset n."""
    return np.ndarray(max(0, len(data) - width + 1), (np.void, width), data, strides=(1,))
