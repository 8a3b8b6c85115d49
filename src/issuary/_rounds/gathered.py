"""The records that some rounds have gathered, as they lie in their parcels."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from issuary._formats.spans import Mask, Positions
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.parcels import ParcelKeys, parcel_keys
from issuary._state.rounds import HeldRound


class Selection(NamedTuple):
    """Some of the records of one parcel."""

    path: str
    positions: Positions
    """The records' positions in the parcel."""
    keys: ParcelKeys
    numbers: Positions
    """Among all the gathered records, in the order in which they were read."""

    def take(self, chosen: Mask) -> "Selection":
        keys = self.keys._replace(rows=self.keys.rows.compress(chosen))
        return Selection(self.path, self.positions[chosen], keys, self.numbers[chosen])


class Gathered:
    """The records of some rounds that have ended, no two of which have the same source."""

    def __init__(self, rounds: OpenRounds, ended: Iterable[HeldRound]) -> None:
        self._rounds = rounds
        with_records = [one for one in ended if one.gathered]
        self.parcels = {one.report.source: one.parcels for one in with_records}
        self.total = sum(one.gathered for one in with_records)

    def selections(self, chosen: Mask | None = None) -> Iterator[Selection]:
        """Parcel by parcel, all the records or the `chosen` ones."""
        rounds, spans, first = self._rounds, set(self.parcels.values()), 0
        if chosen is not None and not chosen.any():
            return
        rounds.wait()
        files = {number: file for number, file in rounds.parcels.items() if any(number in span for span in spans)}
        rounds.files.fetch(files.values())
        for number, file in sorted(files.items()):
            keys = parcel_keys(file.path)
            is_wanted = np.array([number in self.parcels.get(source, ()) for source in keys.sources])
            positions = is_wanted[keys.rows["source"]].nonzero()[0]
            keys = keys if len(positions) == len(keys.rows) else keys._replace(rows=keys.rows.take(positions))
            selection = Selection(file.path, positions, keys, np.arange(first, first := first + len(positions)))
            if chosen is not None and not (own := chosen[first - len(positions) : first]).all():
                selection = selection.take(own)
            if len(selection.positions):
                yield selection
