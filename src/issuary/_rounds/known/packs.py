"""A pack: known records in small zstd frames, so that any one of them is cheap to get back.

Each frame follows its length. A record's place is its frame's offset, and its line within the frame.
"""

import os
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from issuary._disk_errors import disk_errors
from issuary._formats.compression import encoded, inflated_frame
from issuary._formats.spans import Mask, Positions, Spans, lines_in
from issuary._limits import limits

_LENGTH_BYTES = 4


class Frames(NamedTuple):
    """Lines that are ready to be appended to a pack, with the place of each that is wanted among them."""

    content: bytes
    offsets: Positions
    lines: Positions
    all_lines: int
    plain_bytes: int

    def take(self, chosen: Positions | Mask) -> "Frames":
        return self._replace(offsets=self.offsets[chosen], lines=self.lines[chosen])


def frames_of(lines: Spans) -> Frames:
    """Compress lines into frames. The lines must follow one another, and fill their buffer."""
    starts = lines.starts[np.diff(lines.starts // limits.frame_bytes, prepend=-1) != 0].tolist()
    data = memoryview(lines.data)
    packed = [encoded(data[start:end], "zst") for start, end in pairwise([*starts, len(data)])]
    content = b"".join([part for frame in packed for part in (len(frame).to_bytes(_LENGTH_BYTES), frame)])
    return _placed(content, list(map(len, packed)), starts, lines)


def unpacked(content: bytes) -> tuple[Spans, Frames]:
    """The reverse of `frames_of`."""
    view = memoryview(content)
    offset = 0
    sizes, texts = [], []
    while offset < len(view):
        start = offset + _LENGTH_BYTES
        size = int.from_bytes(view[offset:start])
        offset = start + size
        sizes.append(size)
        texts.append(inflated_frame(view[start:offset]))
    lines = lines_in(b"".join(texts))
    return lines, _placed(content, sizes, list(accumulate(map(len, texts), initial=0))[:-1], lines)


def _placed(content: bytes, sizes: list[int], plain_starts: list[int], lines: Spans) -> Frames:
    firsts = lines.starts.searchsorted(plain_starts)
    rooms = np.array(sizes, np.intp) + _LENGTH_BYTES
    counts = np.diff(firsts, append=len(lines.starts))
    offsets = (rooms.cumsum() - rooms).repeat(counts)
    numbers = np.arange(len(lines.starts)) - firsts.repeat(counts)
    return Frames(content, offsets, numbers, len(numbers), len(lines.data))


def lines_at(paths: dict[int, str], rows: NDArray[Any]) -> list[bytes]:
    """The records of these rows of the index, in their order and without their newlines."""
    order = np.lexsort((rows["offset"], rows["pack"]))
    rows = rows.take(order)
    found: list[bytes] = []
    for own in np.split(rows, np.diff(rows["pack"]).nonzero()[0] + 1) if len(rows) else ():
        firsts = (np.diff(own["offset"], prepend=-1) != 0).nonzero()[0].tolist()
        numbers, path = own["line"].tolist(), paths[own["pack"].item(0)]
        with disk_errors("read", path), open(path, "rb", buffering=0) as pack:
            for offset, (first, end) in zip(own["offset"][firsts].tolist(), pairwise([*firsts, len(own)]), strict=True):
                found += map(_frame_at(pack.fileno(), offset).split(b"\n").__getitem__, numbers[first:end])
    return list(map(found.__getitem__, order.argsort().tolist()))


def _frame_at(descriptor: int, offset: int) -> bytes:
    content = os.pread(descriptor, limits.frame_bytes, offset)
    if (end := _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES])) > len(content):
        content = os.pread(descriptor, end, offset)
    return inflated_frame(content[_LENGTH_BYTES:end])
