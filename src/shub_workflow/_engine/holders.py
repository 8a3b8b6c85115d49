"""Which queued records have an id."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, pairwise

import numpy as np

from shub_workflow._engine.batch import Batch
from shub_workflow._engine.id_table import IdTable
from shub_workflow._engine.ids import PACKED, Fingerprints
from shub_workflow._formats.spans import Positions

_RECORDS_PER_BATCH = 1 << 32
_LEAST_CAPACITY = 1 << 14
_FEWEST_FOR_ARRAYS = 50
_MOST_ARRIVALS = 1 << 16


class Holders:
    """It knows the first record of an id in each open batch. Ids are given as packed fingerprints.

    A place is one number for a batch and a record in it. Those of closed batches stay until the table is full.
    """

    def __init__(self) -> None:
        self._numbers: dict[Batch, int] = {}
        self._batches: dict[int, Batch] = {}
        self._next_numbers = count(1)
        self._arrived_ids, self._arrived_places = bytearray(), list[range]()
        """They enter the table together, when it is next asked."""
        self._start_table(_LEAST_CAPACITY)

    def add(self, batch: Batch, first_record: int, ids: bytes) -> None:
        if batch not in self._numbers:
            self._numbers[batch] = next(self._next_numbers)
            self._batches[self._numbers[batch]] = batch
        start = self._numbers[batch] * _RECORDS_PER_BATCH + first_record
        self._arrived_ids += ids
        self._arrived_places.append(range(start, start + len(ids) // PACKED.size))
        if len(self._arrived_ids) > _MOST_ARRIVALS * PACKED.size:
            self._enter_arrivals()

    def remove(self, batch: Batch) -> None:
        self._batches.pop(self._numbers.pop(batch, 0), None)

    def of(self, item_id: bytes) -> list[tuple[Batch, int]]:
        """Each batch that has the id, and the number of the record in it."""
        self._enter_arrivals()
        places = self._open_places(self._table.entry_of(*PACKED.unpack(item_id)))
        return [(self._batches[place // _RECORDS_PER_BATCH], place % _RECORDS_PER_BATCH) for place in places]

    def of_many(self, ids: Fingerprints) -> Iterator[tuple[Batch, list[int], list[int]]]:
        """Each batch that has some of the ids, their positions in order, and the numbers of their records."""
        self._enter_arrivals()
        positions, places = self._all_open_places(self._table.entries_of(ids))
        numbers, records = np.divmod(places, _RECORDS_PER_BATCH)
        order = np.lexsort((positions, numbers))
        for start, end in pairwise(np.diff(numbers[order], prepend=0, append=0).nonzero()[0].tolist()):
            found = order[start:end]
            yield self._batches[int(numbers[found[0]])], positions[found].tolist(), records[found].tolist()

    def _start_table(self, capacity: int) -> None:
        self._table = IdTable(capacity)
        self._places = np.zeros(capacity + 1, np.intp)
        """For each entry of the table."""
        self._more_places: dict[int, dict[int, int]] = {}
        """For the few ids that are in several batches: by entry, then by batch."""
        self._room = capacity

    def _further_places(self, entry: int) -> Iterable[int]:
        return self._more_places[entry].values() if entry in self._more_places else ()

    def _open_places(self, entry: int) -> list[int]:
        places = (self._places.item(entry), *self._further_places(entry))
        return [place for place in places if place // _RECORDS_PER_BATCH in self._batches]

    def _all_open_places(self, entries: Positions) -> tuple[Positions, Positions]:
        """The places of these entries, and for each the position of its entry."""
        positions, places = np.arange(len(entries)), self._places[entries]
        if self._more_places:
            more = [(n, place) for n, entry in enumerate(entries.tolist()) for place in self._further_places(entry)]
            positions, places = np.hstack(([positions, places], np.array(more, np.intp).reshape(-1, 2).T))
        is_open = np.isin(places // _RECORDS_PER_BATCH, list(self._batches))
        return positions[is_open], places[is_open]

    def _enter_arrivals(self) -> None:
        ids, ranges = self._arrived_ids, self._arrived_places
        self._arrived_ids, self._arrived_places = bytearray(), []
        self._make_room(size := len(ids) // PACKED.size)
        if size >= _FEWEST_FOR_ARRAYS:
            lengths = np.array(list(map(len, ranges)))
            shifts = np.array([places.stop for places in ranges]) - lengths.cumsum()
            self._enter_many(Fingerprints.unpacked(ids), shifts.repeat(lengths) + np.arange(size))
        else:
            for (high, low), place in zip(PACKED.iter_unpack(ids), chain(*ranges), strict=True):
                self._enter(high, low, place)

    def _make_room(self, coming: int) -> None:
        if coming > self._room:
            kept, places = self._all_open_places(np.arange(1, self._table.count + 1))
            ids = self._table.entries(0, self._table.count).take(kept)
            self._start_table(max(_LEAST_CAPACITY, 1 << (3 * (len(kept) + coming) // 2).bit_length()))
            for start in range(0, len(kept), _MOST_ARRIVALS):
                part = np.arange(start, min(len(kept), start + _MOST_ARRIVALS))
                self._enter_many(ids.take(part), places[part])
            self._room -= len(kept)
        self._room -= coming

    def _enter_many(self, ids: Fingerprints, places: Positions) -> None:
        before, is_new = self._table.count, self._table.add_many(ids)
        self._places[before + 1 : self._table.count + 1] = places[is_new]
        for known in zip(*(column[~is_new].tolist() for column in (*ids, places)), strict=True):
            self._enter(*known)

    def _enter(self, high: int, low: int, place: int) -> None:
        entry, number = self._table.add(high, low), place // _RECORDS_PER_BATCH
        holding = self._places.item(entry) // _RECORDS_PER_BATCH
        if holding not in self._batches and entry not in self._more_places:
            self._places[entry] = place
        elif holding != number:
            self._more_places.setdefault(entry, {}).setdefault(number, place)
