"""The index of the known records: runs of rows, each sorted by fingerprint, in mapped files."""

import mmap
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.ids import Fingerprints
from issuary._formats.spans import Positions
from issuary._limits import limits
from issuary._state.state_files import StateFile

ROW = np.dtype(
    [
        ("high", "<u8"),
        ("digest", "<u8"),
        ("low", "<u4"),
        ("source", "<u4"),
        ("offset", "<u4"),
        ("pack", "<u2"),
        ("line", "<u2"),
    ]
)
"""An id's fingerprint, the digest of its compared bytes, the number of its source, and its record's place."""
Rows = NDArray[Any]


class IndexRun:
    """One file of rows, which is not empty."""

    def __init__(self, file: StateFile) -> None:
        self.file = file
        with disk_errors("read", file.path), open(file.path, "rb") as stream:
            self._content = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        self.rows = np.frombuffer(self._content, ROW)
        self._shift = np.uint64(64 - max(1, len(self.rows).bit_length() - 2))
        self._directory: NDArray[np.uint32] | None = None

    def steps(self) -> Iterator[tuple[int, Rows]]:
        """Yield the rows, a bounded number at a time, each group with the position of its first."""
        for start in range(0, len(self.rows), limits.merge_step_ids):
            yield start, self.rows[start : start + limits.merge_step_ids]

    def release_pages(self) -> None:
        """Unload the file's pages from this process's memory. They stay in the system's cache."""
        self._content.madvise(mmap.MADV_DONTNEED)

    def positions_of(self, batch: Fingerprints) -> Positions:
        """The position of each id's row in this run, or -1 for an id that is not there."""
        directory, highs = self._first_rows(), self.rows["high"]
        bucket = (batch.high >> self._shift).view(np.int64)
        position, end = directory.take(bucket).astype(np.intp), directory.take(bucket + 1)
        found, asking = np.full(len(bucket), -1), np.arange(len(bucket))
        while len(going_on := (position < end).nonzero()[0]):
            asking, position, end = asking.take(going_on), position.take(going_on), end.take(going_on)
            there, wanted = highs[position], batch.high.take(asking)
            alike = (there == wanted).nonzero()[0]
            same = alike[self.rows["low"][position[alike]] == batch.low[asking[alike]]]
            found[asking[same]] = position[same]
            end[there > wanted] = end[same] = 0
            position += 1
        return found

    def _first_rows(self) -> NDArray[np.uint32]:
        """The position of the first row for each value of a fingerprint's top bits. A value has two to four rows."""
        if self._directory is None:
            counts = np.zeros((1 << 64 - int(self._shift)) + 1, np.uint32)
            for _, rows in self.steps():
                buckets = (rows["high"] >> self._shift).view(np.int64)
                sizes = np.bincount(buckets - buckets[0]).astype(np.uint32)
                counts[buckets[0] + 1 : buckets[-1] + 2] += sizes
            self._directory = counts.cumsum(out=counts)
        return self._directory


def ranges_of(runs: list[IndexRun]) -> Iterator[list[slice]]:
    """Cut the runs at the same fingerprints. Those are uniform, so the pieces are about equally long."""
    steps = sum(len(run.rows) for run in runs) // limits.merge_step_ids + 1
    starts = [0] * len(runs)
    for step in range(1, steps + 1):
        ends = [_first_from(run.rows["high"], (step << 64) // steps) for run in runs]
        yield list(map(slice, starts, ends))
        starts = ends


def _first_from(highs: NDArray[np.uint64], edge: int) -> int:
    """The position of the first value that is at least `edge`. NumPy's own search would copy the whole column."""
    return bisect_left(highs, edge, key=int)
