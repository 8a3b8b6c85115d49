"""Older fingerprints: sorted, immutable runs whose stored form is also their index."""

import mmap
import shutil
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shub_workflow._engine.ids import Fingerprints, Mask
from shub_workflow._storage.local import disk_errors

BYTES_PER_ID = 14
_COLUMN_TYPES = ("<u8", "<u4", "<u2")
_IDS_PER_MERGE_STEP = 1 << 19

Columns = tuple[NDArray[Any], ...]


class Segment:
    """Three columns, one after another: the fingerprints' high parts (sorted), their low parts, and their days."""

    def __init__(self, content: mmap.mmap, last_day: int, name: str | None = None) -> None:
        self.content = content
        self.last_day = last_day
        self.name = name
        """None until it is stored."""
        self.count = count = len(content) // BYTES_PER_ID
        self.high, self.low, self.day = (
            np.frombuffer(content, kind, count, offset * count)
            for kind, offset in zip(_COLUMN_TYPES, (0, 8, 12), strict=True)
        )
        self._high_view = memoryview(content)[: 8 * count].cast("Q")

    def contains(self, high: int, low: int, first_day: int) -> bool:
        position = bisect_left(self._high_view, high)
        while position < self.count and self._high_view[position] == high:
            if self.low[position] == low and self.day[position] >= first_day:
                return True
            position += 1
        return False

    def contains_many(self, batch: Fingerprints, first_day: int) -> Mask:
        """Fastest when the batch is sorted, since neighbouring searches then share their pages."""
        found = np.zeros(len(batch.high), bool)
        asking, position = np.arange(len(found)), np.searchsorted(self.high, batch.high)
        while len(asking):
            alike = (position < self.count) & (self.high.take(position, mode="clip") == batch.high[asking])
            asking, position = asking[alike], position[alike]
            hit = (self.low[position] == batch.low[asking]) & (self.day[position] >= first_day)
            found[asking[hit]] = True
            asking, position = asking[~hit], position[~hit] + 1
        return found


def nearly_sorting_order(high: NDArray[np.uint64]) -> NDArray[np.int64]:
    """`argsort` but for the lowest bits, at a third of its cost: those bits carry the positions through the sort."""
    position_bits = np.uint64((1 << len(high).bit_length()) - 1)
    keyed = high & ~position_bits
    keyed |= np.arange(len(high), dtype=np.uint64)
    keyed.sort()
    keyed &= position_bits
    return keyed.view(np.int64)


def build_segment(batch: Fingerprints, day: int, scratch: str | None) -> list[Segment]:
    """No segment if the batch is empty, else one."""
    batch = batch.take(nearly_sorting_order(batch.high))
    if (batch.high[1:] < batch.high[:-1]).any():
        batch = batch.take(np.argsort(batch.high, kind="stable"))
    return _write([(*batch, np.full(len(batch.high), day, np.uint16))], scratch)


def compact(segments: list[Segment], first_day: int, scratch: str | None) -> list[Segment]:
    """Drop what has expired, and merge the smallest until each is over twice the size of all smaller ones."""
    live = sorted((segment for segment in segments if segment.last_day >= first_day), key=lambda s: -s.count)
    smaller = sum(segment.count for segment in live)
    for position, segment in enumerate(live):
        smaller -= segment.count
        if segment.count <= 2 * smaller:
            return live[:position] + _write(_merge(live[position:], first_day), scratch)
    return live


def _merge(segments: list[Segment], first_day: int) -> Iterator[Columns]:
    # Fingerprints are uniform, so equal ranges of values hold about equally many of them.
    steps = sum(segment.count for segment in segments) // _IDS_PER_MERGE_STEP + 1
    limits = np.array([(step << 64) // steps for step in range(steps)], np.uint64)
    bounds = [[*np.searchsorted(segment.high, limits), segment.count] for segment in segments]
    for step in range(steps):
        ranges = [slice(bound[step], bound[step + 1]) for bound in bounds]
        parts = [(s.high[part], s.low[part], s.day[part]) for s, part in zip(segments, ranges, strict=True)]
        high, low, day = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(high, kind="stable")
        order = order[day[order] >= first_day]
        yield high[order], low[order], day[order]


def _write(steps: Iterable[Columns], scratch: str | None) -> list[Segment]:
    with disk_errors("write ids in", scratch or tempfile.gettempdir()), ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in _COLUMN_TYPES]
        last_day = 0
        for columns in steps:
            for file, column in zip(files, columns, strict=True):
                file.write(column.data)
            last_day = int(columns[2].max(initial=last_day))
        whole = files[0]
        if not whole.tell():
            return []
        for file in files[1:]:
            file.seek(0)
            shutil.copyfileobj(file, whole, 1 << 20)
        whole.flush()
        return [Segment(mmap.mmap(whole.fileno(), 0, access=mmap.ACCESS_READ), last_day)]
