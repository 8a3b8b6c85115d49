"""Which queued records have an id."""

from collections.abc import Container, Iterable

import numpy as np

from issuary._engine.blocks.id_table import IdTable
from issuary._engine.blocks.ids import Fingerprints
from issuary._formats.spans import Positions
from issuary._limits import limits

_RECORDS_PER_BATCH = 1 << 32


class QueuedIds:
    """Finds the first record of an id in each open batch, by the numbers of the batch and of the record in it.

    A place is one number for both. Those of batches that are no longer open stay until the table is full.
    """

    def __init__(self, open_numbers: Container[int]) -> None:
        self._open = open_numbers
        self._start_table(limits.queued_ids)

    def add(self, high: int, low: int, batch: int, record: int) -> None:
        self._make_room(1)
        self._enter(high, low, batch * _RECORDS_PER_BATCH + record)

    def add_many(self, ids: Fingerprints, batches: Positions, records: Positions) -> None:
        self._make_room(len(records))
        self._enter_many(ids, batches * _RECORDS_PER_BATCH + records)

    def of(self, high: int, low: int) -> list[tuple[int, int]]:
        entry = self._table.entry_of(high, low)
        places = [divmod(place, _RECORDS_PER_BATCH) for place in (self._places.item(entry), *self._further(entry))]
        return [place for place in places if place[0] in self._open]

    def of_many(self, ids: Fingerprints) -> tuple[Positions, Positions, Positions]:
        """For each queued record that has one of the ids: that id's position, its batch, and its number there."""
        positions, places = self._open_places(self._table.entries_of(ids))
        return positions, *np.divmod(places, _RECORDS_PER_BATCH)

    def _start_table(self, capacity: int) -> None:
        self._table = IdTable(capacity)
        self._places = np.zeros(capacity + 1, np.intp)
        """For each entry of the table."""
        self._more_places: dict[int, dict[int, int]] = {}
        """The places of the few ids that are in several batches, by entry and then by batch."""
        self._room = capacity

    def _further(self, entry: int) -> Iterable[int]:
        return self._more_places[entry].values() if entry in self._more_places else ()

    def _open_places(self, entries: Positions) -> tuple[Positions, Positions]:
        """The places of these entries, and for each the position of its entry."""
        positions, places = np.arange(len(entries)), self._places[entries]
        if self._more_places:
            more = [(n, place) for n, entry in enumerate(entries.tolist()) for place in self._further(entry)]
            positions, places = np.hstack(([positions, places], np.array(more, np.intp).reshape(-1, 2).T))
        batches, numbers = np.unique(places // _RECORDS_PER_BATCH, return_inverse=True)
        is_open = np.array([batch in self._open for batch in batches.tolist()], bool)[numbers]
        return positions[is_open], places[is_open]

    def _make_room(self, coming: int) -> None:
        if coming > self._room:
            kept, places = self._open_places(np.arange(1, self._table.count + 1))
            ids = self._table.entries(0, self._table.count).take(kept)
            self._start_table(max(limits.queued_ids, 1 << (2 * (len(kept) + coming)).bit_length()))
            self._enter_many(ids, places)
            self._room -= len(kept)
        self._room -= coming

    def _enter_many(self, ids: Fingerprints, places: Positions) -> None:
        before, is_new = self._table.count, self._table.add_many(ids)
        self._places[before + 1 : self._table.count + 1] = places[is_new]
        for known in zip(*(column[~is_new].tolist() for column in (*ids, places)), strict=True):
            self._enter(*known)

    def _enter(self, high: int, low: int, place: int) -> None:
        entry, batch = self._table.add(high, low), place // _RECORDS_PER_BATCH
        holding = self._places.item(entry) // _RECORDS_PER_BATCH
        if holding not in self._open and entry not in self._more_places:
            self._places[entry] = place
        elif holding != batch:
            self._more_places.setdefault(entry, {}).setdefault(batch, place)
