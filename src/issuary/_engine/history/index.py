"""The ids that a stage remembers, in bounded memory."""

import math
from collections.abc import Iterable

import numpy as np

from issuary import _clock
from issuary._engine.blocks.id_table import IdTable
from issuary._engine.blocks.ids import Fingerprints, fingerprint
from issuary._engine.blocks.pointed_ids import with_points
from issuary._engine.history.segments import Days, Segment, build_segment, days_in
from issuary._engine.history.tiers import StoreSegment, Tiers
from issuary._formats.spans import Mask
from issuary._limits import limits
from issuary._signals import stop_request


def first_day_of(window: float | None, today: int) -> int:
    """The first day whose ids are still remembered, given a window of so many days."""
    return 1 if window is None else max(1, today - math.ceil(window))


class IdIndex:
    """A set of ids that expire by day.

    Recent ids are in a table, all of one day. When it is full, or the day is over, it empties into segments.
    """

    def __init__(
        self, days: float | None, scratch: str | None, store: StoreSegment | None = None, capacity: int | None = None
    ) -> None:
        """`store` is called with the segment that a large merge makes, on the merge's thread."""
        self._days = days
        self._scratch = scratch
        self._table = IdTable(capacity or limits.recent_ids)
        self._today = _clock.today()
        self._saved_segments = Tiers(scratch, store)
        self._unsaved_segments = Tiers(scratch)
        """Segments made since the savepoint."""
        self.searched = [self._saved_segments, self._unsaved_segments]
        self.elsewhere: list[Tiers] = []
        """Segments that other objects own, and whose ids count as known here too."""
        self._table_copies = Tiers(scratch)
        """Segments that copy the table's first `_copied` entries, so that those can be stored. Lookups skip them."""
        self._copied = 0
        self._saved_count = 0
        self.pointed_until = 0
        """Up to this day, the id of the number 7.0 was stored as `7.0`."""

    def load(self, segments: list[Segment]) -> None:
        self._saved_segments.segments += segments

    @property
    def saved_segments(self) -> Tiers:
        """The segments that a rollback keeps."""
        return self._saved_segments

    def _segments(self) -> list[Segment]:
        return [segment for tiers in self.searched + self.elsewhere for segment in tiers.segments]

    def __len__(self) -> int:
        return self._table.count + sum(segment.count_from(self.first_day) for segment in self._segments())

    @property
    def first_day(self) -> int:
        return first_day_of(self._days, self._today)

    def __contains__(self, text: str) -> bool:
        high, low = fingerprint(text)
        if self._table.entry_of(high, low):
            return True
        if any(segment.day_of(high, low) >= self.first_day for segment in self._segments()):
            return True
        return self.has_pointed_ids and any(
            self.first_day <= segment.day_of(*fingerprint(pointed)) <= self.pointed_until
            for pointed in with_points(text)
            for segment in self._segments()
        )

    @property
    def has_pointed_ids(self) -> bool:
        return self.pointed_until >= self.first_day

    def as_stored(self, batch: Fingerprints, pointed: Iterable[Fingerprints]) -> Fingerprints:
        """Return the batch, with the fingerprint of `7.0` in place of that of `7` where an id is remembered so."""
        for other in pointed:
            days = self.days_in_segments(other)
            if (is_pointed := (days >= self.first_day) & (days <= self.pointed_until)).any():
                high, low = np.where(is_pointed, other.high, batch.high), np.where(is_pointed, other.low, batch.low)
                batch = Fingerprints(high, low)
        return batch

    def days_in_segments(self, batch: Fingerprints) -> Days:
        return days_in(self._segments(), batch)

    def add(self, text: str) -> None:
        """Add an id that is known not to be there."""
        if self._table.count == self._table.capacity:
            self._empty_table()
        self._table.add(*fingerprint(text))

    def add_many(self, batch: Fingerprints) -> Mask:
        """Add the ids, and return which were new. Of equal ids in the batch, only the first is new."""
        size, capacity = len(batch.high), self._table.capacity
        if size > capacity:
            parts = (batch.take(part) for part in np.array_split(np.arange(size), size // capacity + 1))
            return np.concatenate([self.add_many(part) for part in parts])
        if self._table.count + size > capacity:
            self._empty_table()
        return self._add_to_table(batch)

    def would_be_new(self, batch: Fingerprints) -> Mask:
        """Return what `add_many` would, without adding anything."""
        is_new = IdTable(1 << len(batch.high).bit_length()).add_many(batch) & (self._table.entries_of(batch) == 0)
        unknown: Mask = is_new & (self.days_in_segments(batch) < self.first_day)
        return unknown

    def _add_to_table(self, batch: Fingerprints) -> Mask:
        if not (segments := self._segments()):
            return self._table.add_many(batch)
        unknown = np.flatnonzero(days_in(segments, batch) < self.first_day)
        is_new = np.zeros(len(batch.high), bool)
        is_new[unknown] = self._table.add_many(batch.take(unknown))
        return is_new

    def add_dated(self, batch: Fingerprints, day: int) -> None:
        """Add ids that were written on the given day, whether they are known or not."""
        self._unsaved_segments.add(build_segment(batch, day, self._scratch), self.first_day)

    def clear(self) -> None:
        """Forget everything. A rollback does not undo this."""
        if self._table.count:
            self._table.truncate(0)
        self.close()
        self._copied = self._saved_count = self.pointed_until = 0

    def close(self) -> None:
        for tiers in (*self.searched, self._table_copies):
            tiers.take_all()

    def catch_up(self) -> None:
        self._saved_segments.catch_up(self.first_day)

    def savepoint(self) -> None:
        self._saved_count = self._table.count
        if (today := _clock.today()) != self._today:
            self._empty_table()
            self._today = today
        if self._unsaved_segments.segments:
            self._saved_segments.add(self._unsaved_segments.take_all(), self.first_day)

    def rollback(self) -> None:
        if self._table.count > self._saved_count:
            self._table.truncate(self._saved_count)
        self._unsaved_segments.take_all()

    def prepare(self) -> list[Segment]:
        """Return the segments that hold the ids as of the savepoint, for a commit to store."""
        if self._copied < self._saved_count:
            self._table_copies.add(self._from_table(self._copied, self._saved_count), self.first_day)
            self._copied = self._saved_count
        self._saved_segments.compact(self.first_day)
        return self._saved_segments.segments + self._table_copies.segments

    def _empty_table(self) -> None:
        with stop_request.shield():
            copies = self._table_copies.take_all()
            self._saved_segments.add(copies + self._from_table(self._copied, self._saved_count), self.first_day)
            self._unsaved_segments.add(self._from_table(self._saved_count, self._table.count), self.first_day)
            self._table.truncate(0)
            self._copied = self._saved_count = 0

    def _from_table(self, start: int, end: int) -> list[Segment]:
        return build_segment(self._table.entries(start, end), self._today, self._scratch) if start < end else []
