"""Older fingerprints: sorted, immutable runs whose stored form is also their index.

A directory on a fingerprint's first bits leads to a few tags, which hold its next bits. Those two take a sixth of
the file and turn away nearly every new id, so the rows that hold the rest need not be in memory. Each page has a
checksum, which is compared when the page is first used.
"""

import mmap
import os
import struct
import tempfile
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.ids import Fingerprints, sorting_order
from issuary._engine.history.pages import Pages, append_checksums
from issuary._formats.spans import Mask
from issuary._limits import limits

Days = NDArray[np.uint16]
"""UTC days since 1970, with 0 for an id that is not there."""

MOST_IDS = (1 << 32) - 1
_ROW = np.dtype([("middle", "<u4"), ("low", "<u4"), ("day", "<u2")])
_DAY_COUNT = np.dtype([("day", "<u4"), ("count", "<u4")])
_FEWEST_FOR_SHORT_TAGS = 1 << 17


class IdRun(NamedTuple):
    """Dated fingerprints in memory."""

    high: NDArray[np.uint64]
    rows: NDArray[Any]

    @property
    def fingerprints(self) -> Fingerprints:
        return Fingerprints(self.high, self.rows["low"])

    @property
    def days(self) -> Days:
        return self.rows["day"]

    def where(self, chosen: Mask) -> "IdRun":
        return self if chosen.all() else self.take(np.flatnonzero(chosen))

    def take(self, positions: NDArray[np.intp]) -> "IdRun":
        return IdRun(self.high.take(positions), self.rows.take(positions))


class Geometry:
    """Where the parts of a segment lie, which follows from its count alone."""

    def __init__(self, count: int) -> None:
        self.count = count
        has_short_tags = count >= _FEWEST_FOR_SHORT_TAGS
        self.bucket_bits = max(count.bit_length() - 5, 16 if has_short_tags else 0)
        self.tag_bits, self.tag_type = (16, "H") if has_short_tags else (32, "I")
        self.shift = 64 - self.bucket_bits - self.tag_bits
        self.tags_at = 4 * ((1 << self.bucket_bits) + 1)
        self.rows_at = self.tags_at + count * self.tag_bits // 8
        self.days_at = self.rows_at + count * _ROW.itemsize

    def day_of(self, read: Callable[[slice], bytes], high: int, low: int) -> int:
        """Look up the latest day of one id, or 0 if it is not there. That usually takes three small reads at most."""
        bucket, tag = divmod(high >> self.shift, 1 << self.tag_bits)
        start, end = struct.unpack("<II", read(slice(4 * bucket, 4 * bucket + 8)))
        if start == end:
            return 0
        width, latest = self.tag_bits // 8, 0
        tags = memoryview(read(slice(self.tags_at + start * width, self.tags_at + end * width)))
        tags = tags.cast(self.tag_type)  # type: ignore[call-overload]
        position = bisect_left(tags, tag)
        while position < len(tags) and tags[position] == tag:
            row_at = self.rows_at + (start + position) * _ROW.itemsize
            *rest, day = struct.unpack("<IIH", read(slice(row_at, row_at + _ROW.itemsize)))
            if rest == [high & 0xFFFF_FFFF, low]:
                latest = max(latest, day)
            position += 1
        return latest


class Segment:
    """One mapped file of fingerprints."""

    def __init__(self, content: mmap.mmap, count: int, path: str, has_checksums: bool = True) -> None:
        """Raises `ValueError` if the content is not a segment of `count` ids."""
        self.count = count
        self.name: str | None = None
        """The segment's name in the state, or None until it is stored."""
        self.local_path = ""
        self.has_checksums = has_checksums
        self._content = content
        self._pages = Pages(content.__getitem__, len(content), path, has_checksums)
        self._geometry = shape = Geometry(count)
        self._directory = np.frombuffer(content, "<u4", shape.tags_at // 4)
        self._tags = np.frombuffer(content, f"<{shape.tag_type}", count, shape.tags_at)
        self._rows = np.frombuffer(content, _ROW, count, shape.rows_at)
        self._day_counts = np.frombuffer(self._pages.read(slice(shape.days_at, self._pages.size)), _DAY_COUNT)
        if self.count_from(0) != count:
            raise ValueError("its days do not add up")
        self.last_day = int(self._day_counts["day"][-1])
        self._advise_on_rows(mmap.MADV_RANDOM, 0, count)

    def check(self) -> None:
        """Check all pages now if the segment is small. Those of a large one are checked as they are used."""
        if len(self._content) <= limits.checked_segment_bytes:
            self._pages.check(0, self._pages.size)

    def trust(self) -> None:
        self._pages.trust()

    def count_from(self, first_day: int) -> int:
        return int(self._day_counts["count"][self._day_counts["day"] >= first_day].sum())

    def day_of(self, high: int, low: int) -> int:
        return self._geometry.day_of(self._pages.read, high, low)

    def raise_days(self, batch: Fingerprints, days: Days) -> None:
        """Raise each of `days` to the latest day that this segment has for that id."""
        self._pages.check(0, self._geometry.rows_at)
        key = (batch.high >> np.uint64(self._geometry.shift)).view(np.int64)
        bucket, tag = key >> self._geometry.tag_bits, key.astype(self._tags.dtype)
        position, end = (self._directory.take(edge).astype(np.intp) for edge in (bucket, bucket + 1))
        for bit in reversed(range(int((end - position).max(initial=0)).bit_length())):
            probe = position + ((1 << bit) - 1)
            position += ((self._tags.take(probe, mode="clip") < tag) & (probe < end)).astype(np.intp) << bit
        asking = np.arange(len(tag))
        while len(alike := np.flatnonzero((self._tags.take(position, mode="clip") == tag) & (position < end))):
            asking, position, end, tag = asking[alike], position[alike], end[alike], tag[alike]
            self._pages.check_each(self._geometry.rows_at + position * _ROW.itemsize, _ROW.itemsize)
            rows = self._rows.take(position)
            same = (rows["middle"] == batch.high[asking].astype(np.uint32)) & (rows["low"] == batch.low[asking])
            days[asking] = np.maximum(days[asking], rows["day"] * same)
            position += 1

    def between(self, first: int, last: int) -> IdRun:
        """The fingerprints whose high part is from `first` to `last`, inclusive."""
        shape = self._geometry
        first_bucket, last_bucket = (edge >> (64 - shape.bucket_bits) for edge in (first, last))
        self._pages.check(0, shape.rows_at)
        edges = self._directory[first_bucket : last_bucket + 2]
        start, end = int(edges[0]), int(edges[-1])
        self._advise_on_rows(mmap.MADV_WILLNEED, start, end)
        self._pages.check(shape.rows_at + start * _ROW.itemsize, shape.rows_at + end * _ROW.itemsize)
        buckets = np.arange(first_bucket, last_bucket + 1, dtype=np.uint64) << np.uint64(shape.tag_bits)
        high = (np.repeat(buckets, np.diff(edges)) | self._tags[start:end]) << np.uint64(shape.shift)
        high |= self._rows["middle"][start:end]
        inside = slice(np.searchsorted(high, np.uint64(first)), np.searchsorted(high, np.uint64(last), "right"))
        return IdRun(high[inside], self._rows[start:end][inside])

    def _advise_on_rows(self, advice: int, start: int, end: int) -> None:
        first, last = (self._geometry.rows_at + row * _ROW.itemsize for row in (start, end))
        self._content.madvise(advice, first - first % mmap.PAGESIZE, last - first + first % mmap.PAGESIZE)


def days_in(segments: Iterable[Segment], batch: Fingerprints) -> Days:
    days = np.zeros(len(batch.high), np.uint16)
    for segment in segments:
        segment.raise_days(batch, days)
    return days


def build_segment(batch: Fingerprints, day: int, scratch: str | None) -> list[Segment]:
    """Write the batch as a segment dated `day`. The list has that segment, or nothing if the batch is empty."""
    batch = batch.take(sorting_order(batch.high))
    rows = np.empty(len(batch.high), _ROW)
    rows["middle"], rows["low"], rows["day"] = batch.high, batch.low, day
    steps = (slice(start, start + limits.merge_step_ids) for start in range(0, len(rows), limits.merge_step_ids))
    return write_segment((IdRun(batch.high[step], rows[step]) for step in steps), len(rows), scratch)


def runs_of(segments: list[Segment], first_day: int = 0) -> Iterator[IdRun]:
    """Yield the segments' fingerprints that have not expired, in sorted order, a bounded number at a time."""
    # Fingerprints are uniform, so equal ranges of values hold about equally many of them.
    steps = sum(segment.count for segment in segments) // limits.merge_step_ids + 1
    for step in range(steps if segments else 0):
        parts = [segment.between((step << 64) // steps, (step + 1 << 64) // steps - 1) for segment in segments]
        run = IdRun(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(run.high, kind="stable")
        yield run.take(order[run.days[order] >= first_day])


def select(segments: list[Segment], choose: Callable[[IdRun], IdRun], scratch: str | None) -> list[Segment]:
    """Write a segment of what `choose` returns for each run of the segments. The list is empty if that is nothing."""
    count = sum(len(choose(run).high) for run in runs_of(segments))
    return write_segment(map(choose, runs_of(segments)), count, scratch)


def write_segment(runs: Iterable[IdRun], count: int, scratch: str | None) -> list[Segment]:
    if not count:
        return []
    path = os.path.join(scratch or tempfile.gettempdir(), f"ids-{os.urandom(8).hex()}")
    try:
        with disk_errors("write", path), open(path, "x+b") as file:
            for offset, values in _parts(runs, Geometry(count)):
                file.seek(offset)
                file.write(values.view(np.uint8).data)
            append_checksums(file)
            segment = Segment(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), count, path)
            segment.trust()
    except BaseException:
        _discard(path)
        raise
    segment.local_path = path
    weakref.finalize(segment, _discard, path)
    return [segment]


def _parts(runs: Iterable[IdRun], shape: Geometry) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield the parts of a segment's file, each with its offset."""
    written = next_bucket = 0
    day_counts = np.zeros(1 << 16, np.int64)
    for run in runs:
        if len(run.high):
            key = (run.high >> np.uint64(shape.shift)).view(np.int64)
            sizes = np.bincount((key >> shape.tag_bits) - (next_bucket - 1))
            yield 4 * next_bucket, (written + np.cumsum(sizes[:-1])).astype("<u4")
            yield shape.tags_at + written * shape.tag_bits // 8, key.astype(f"<{shape.tag_type}")
            yield shape.rows_at + written * _ROW.itemsize, run.rows
            counts = np.bincount(run.days)
            day_counts[: len(counts)] += counts
            written, next_bucket = written + len(key), next_bucket + len(sizes) - 1
    yield 4 * next_bucket, np.full(shape.tags_at // 4 - next_bucket, written, "<u4")
    days = np.flatnonzero(day_counts)
    yield shape.days_at, np.stack([days, day_counts[days]], axis=1).astype("<u4").ravel()


def _discard(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
