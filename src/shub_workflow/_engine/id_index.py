"""The ids that a stage remembers, in bounded memory."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from shub_workflow._engine.head import SegmentRef
from shub_workflow._engine.id_segments import BYTES_PER_ID, Segment, build_segment, compact, nearly_sorting_order
from shub_workflow._engine.id_table import IdTable
from shub_workflow._engine.ids import Fingerprints, Mask, fingerprint
from shub_workflow._engine.layout import Layout
from shub_workflow._signals import stop_request
from shub_workflow.errors import StateError

TABLE_CAPACITY = 1 << 21


def day_of(timestamp: float) -> int:
    """UTC days since 1970."""
    return int(timestamp // 86_400)


class Reservation(NamedTuple):
    """Ids that were added ahead of their turn. It holds only if confirmed in order, with nothing else in between."""

    is_new: Mask
    table_count: int


class IdIndex:
    """Recent ids are in a table, all of one day. When it is full, or the day is over, it empties into segments."""

    def __init__(self, days: float | None, scratch: str | None, capacity: int | None = None) -> None:
        self._days = days
        self._scratch = scratch
        self._table = IdTable(capacity or TABLE_CAPACITY)
        self._today = day_of(time.time())
        self._segments: list[Segment] = []
        self._unsaved: list[Segment] = []
        """Segments made since the savepoint."""
        self._table_copies: list[Segment] = []
        """The stored form of the table's first `_copied` entries. Never searched."""
        self._copied = 0
        self._saved = 0
        self._reservations: deque[Reservation] = deque()
        self._count_before_reservations = 0

    def load(self, layout: Layout, stored: Iterable[SegmentRef]) -> None:
        for ref in stored:
            path = layout.path(ref.name)
            entry = layout.store.stat(path)
            if entry is None or entry.size != ref.count * BYTES_PER_ID:
                raise StateError(f"{path} is missing or cut short. Restore it, or forget the ids with --restart.")
            self._segments.append(Segment(layout.store.map(path), ref.last_day, ref.name))

    def __len__(self) -> int:
        return self._confirmed_count + sum(segment.count for segment in self._segments + self._unsaved)

    @property
    def first_day(self) -> int:
        """Ids of earlier days have expired."""
        return 0 if self._days is None else max(0, self._today - math.ceil(self._days))

    def __contains__(self, text: str) -> bool:
        self._cancel_reservations()
        high, low = fingerprint(text)
        if self._table.contains(high, low):
            return True
        return any(segment.contains(high, low, self.first_day) for segment in self._segments + self._unsaved)

    def add(self, text: str) -> None:
        """Add an id that is known not to be there."""
        self._cancel_reservations()
        if self._table.count == self._table.capacity:
            self._empty_table()
        self._table.add(*fingerprint(text))

    def add_many(self, batch: Fingerprints) -> Mask:
        """Add the ids, and say which were new. Of equal ones the first is."""
        self._cancel_reservations()
        size, capacity = len(batch.high), self._table.capacity
        if size > capacity:
            parts = (batch.take(part) for part in np.array_split(np.arange(size), size // capacity + 1))
            return np.concatenate([self.add_many(part) for part in parts])
        if self._table.count + size > capacity:
            self._empty_table()
        return self._add_to_table(batch)

    def reserve(self, batch: Fingerprints) -> Reservation | None:
        """As `add_many`, but nothing counts until `confirm`. None if the table lacks the room."""
        if self._table.count + len(batch.high) > self._table.capacity:
            return None
        self._count_before_reservations = self._confirmed_count
        self._reservations.append(Reservation(self._add_to_table(batch), self._table.count))
        return self._reservations[-1]

    def confirm(self, reservation: Reservation) -> bool:
        if not self._reservations or self._reservations[0] is not reservation:
            self._cancel_reservations()
            return False
        self._count_before_reservations = self._reservations.popleft().table_count
        return True

    @property
    def _confirmed_count(self) -> int:
        return self._count_before_reservations if self._reservations else self._table.count

    def _cancel_reservations(self) -> None:
        if self._reservations:
            self._table.truncate(self._count_before_reservations)
            self._reservations.clear()

    def _add_to_table(self, batch: Fingerprints) -> Mask:
        if not self._segments and not self._unsaved:
            return self._table.add_many(batch)
        unknown = nearly_sorting_order(batch.high)
        for segment in self._segments + self._unsaved:
            unknown = unknown[~segment.contains_many(batch.take(unknown), self.first_day)]
        is_new = np.zeros(len(batch.high), bool)
        unknown.sort()
        is_new[unknown] = self._table.add_many(batch.take(unknown))
        return is_new

    def add_dated(self, batch: Fingerprints, day: int) -> None:
        """Add ids that were written on the given day, whether they are known or not."""
        self._cancel_reservations()
        self._unsaved = self._compact(self._unsaved + build_segment(batch, day, self._scratch))

    def clear(self) -> None:
        """Forget everything. A rollback does not undo this."""
        self._reservations.clear()
        if self._table.count:
            self._table.truncate(0)
        self._segments, self._unsaved, self._table_copies = [], [], []
        self._copied = self._saved = 0

    def savepoint(self) -> None:
        self._saved = self._confirmed_count
        if (today := day_of(time.time())) != self._today:
            self._empty_table()
            self._today = today
        if self._unsaved:
            self._segments, self._unsaved = self._compact(self._segments + self._unsaved), []

    def rollback(self) -> None:
        self._reservations.clear()
        self._table.truncate(self._saved)
        self._unsaved = []

    def prepare(self, store_segment: Callable[[Segment], str]) -> list[SegmentRef]:
        """Store what is not yet stored, and list all that holds the ids as of the savepoint."""
        if self._copied < self._saved:
            self._table_copies = self._compact(self._table_copies + self._from_table(self._copied, self._saved))
            self._copied = self._saved
        self._segments = self._compact(self._segments)
        refs = []
        for segment in self._segments + self._table_copies:
            segment.name = segment.name or store_segment(segment)
            refs.append(SegmentRef(segment.name, segment.count, segment.last_day))
        return refs

    def _empty_table(self) -> None:
        with stop_request.shield():
            self._cancel_reservations()
            self._segments = self._compact(self._segments + self._from_table(0, self._saved))
            self._unsaved = self._compact(self._unsaved + self._from_table(self._saved, self._table.count))
            self._table.truncate(0)
            self._table_copies = []
            self._copied = self._saved = 0

    def _from_table(self, start: int, end: int) -> list[Segment]:
        return build_segment(self._table.entries(start, end), self._today, self._scratch) if start < end else []

    def _compact(self, segments: list[Segment]) -> list[Segment]:
        return compact(segments, self.first_day, self._scratch)
