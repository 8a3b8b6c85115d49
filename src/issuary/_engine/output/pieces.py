"""Spool files, as workers write and read them.

A *piece* is what one block gives to one batch. A block's pieces lie side by side in one spool file. The owner chooses
their places beforehand, so an encoded piece gets as much room as it could need, and starts with its length.
"""

import os
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.block import Block
from issuary._formats.compression import encoded
from issuary._formats.spans import Positions, Spans, interleave
from issuary._limits import limits
from issuary._storage.store import Chunk
from issuary.errors import StorageError

PIECE = np.dtype([("batch", "i8"), ("file", "i4"), ("size", "i4"), ("offset", "i8"), ("is_encoded", "?")])
"""Where a piece lies in the spool. `size` is that of its plain lines."""
Pieces = NDArray[Any]

_LENGTH_BYTES = 4


class Piece(NamedTuple):
    """One or more pieces of a batch that follow one another, as they were read back."""

    batch: int
    is_encoded: bool
    content: Chunk


def room_for_encoded(sizes: Positions) -> Positions:
    """Lines that do not compress grow by a few bytes in a thousand."""
    return sizes + sizes // 64 + 1024


def write_block(block: Block, piece_numbers: Positions, places: list[tuple[str, int, int]], codec: str | None) -> None:
    """Write the block's pieces, each at the path and offset of its place, which also gives its size.

    A record whose number is past the last place is left out. One place may stand for several plain pieces.
    """
    order = piece_numbers.argsort(kind="stable")
    lines = block.lines(order[: np.count_nonzero(piece_numbers != np.iinfo(piece_numbers.dtype).max)])
    start = 0
    for path, offset, size in places:
        content: Chunk = lines[start : start + size]
        start += size
        if codec:
            content = encoded(content, codec)
            content = len(content).to_bytes(_LENGTH_BYTES) + content
        write_at(path, offset, content)


def write_at(path: str, offset: int, content: Chunk) -> None:
    with disk_errors("write", path):
        descriptor, rest = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), memoryview(content)
        try:
            while rest:
                written = os.pwrite(descriptor, rest, offset)
                rest, offset = rest[written:], offset + written
        finally:
            os.close(descriptor)


def read_pieces(pieces: Pieces, paths: Mapping[int, str]) -> Iterator[Piece]:
    """Yield the pieces in the order given, and read a bounded amount at a time."""
    steps = (pieces["size"].cumsum(dtype=np.int64) - 1) // limits.gather_bytes
    for step in np.split(pieces, np.diff(steps).nonzero()[0] + 1) if len(pieces) else ():
        is_encoded = step["is_encoded"]
        lines, offsets = _read_plain(step, paths)
        is_first = (np.diff(step["batch"], prepend=-1) != 0) | is_encoded | np.append(False, is_encoded[:-1])
        firsts = is_first.nonzero()[0]
        bounds = pairwise(offsets[np.append(firsts, len(step))].tolist())
        for (batch, file, _, offset, encoded_alone), (start, end) in zip(step[firsts].tolist(), bounds, strict=True):
            if encoded_alone:
                length = int.from_bytes(_read_at(paths[file], offset, _LENGTH_BYTES))
                yield Piece(batch, True, _read_at(paths[file], offset + _LENGTH_BYTES, length))
            else:
                yield Piece(batch, False, lines[start:end])


def _read_plain(pieces: Pieces, paths: Mapping[int, str]) -> tuple[memoryview, Positions]:
    """Join the plain pieces. Those that lie side by side in a file are read in one go, as there can be very many."""
    sizes = np.where(pieces["is_encoded"], 0, pieces["size"]).astype(np.intp)
    plain = sizes.nonzero()[0]
    by_place = plain[np.lexsort((pieces["offset"][plain], pieces["file"][plain]))]
    files, offsets = pieces["file"][by_place], pieces["offset"][by_place]
    ends = offsets + sizes[by_place]
    firsts = ((np.diff(files, prepend=-1) != 0) | (offsets != np.append(-1, ends[:-1]))).nonzero()[0]
    lengths = np.add.reduceat(sizes[by_place], firsts) if len(firsts) else firsts
    runs = zip(files[firsts].tolist(), offsets[firsts].tolist(), lengths.tolist(), strict=True)
    data = b"".join([_read_at(paths[file], offset, length) for file, offset, length in runs])
    starts = np.zeros(len(pieces), np.intp)
    starts[by_place] = sizes[by_place].cumsum() - sizes[by_place]
    if (np.diff(by_place) > 0).all():
        return memoryview(data), np.append(0, sizes.cumsum())
    return interleave([Spans(data, starts, starts + sizes)])


def _read_at(path: str, offset: int, size: int) -> bytes:
    with disk_errors("read", path):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            content = os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)
    if len(content) < size:
        raise changed_from_outside(path)
    return content


def changed_from_outside(path: str) -> StorageError:
    return StorageError(f"{path} was changed from outside. Nothing is lost: start again.")
