"""A record is written if its id is new, or if it differs from the one that was last delivered."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from issuary._engine.blocks.block import Text
from issuary._engine.config import Output
from issuary._formats.spans import Mask, Positions
from issuary._rounds.config import Gathering
from issuary._rounds.gathered import Selection
from issuary._rounds.known.known import Known
from issuary._rounds.known.marks import DEAD, SEEN
from issuary._rounds.known.runs import ROW
from issuary._rounds.parcels import ParcelKeys, fingerprints_of
from issuary._rounds.policies.change_lines import Findings, changed_text, suspects_among
from issuary._rounds.policies.unchanged import are_spelt_alike
from issuary._state.counters import Ledger
from issuary._state.rounds import Changes

_MOST_CHANGED_FIELDS = 50

ChangesOf = Callable[[str], Changes]
"""Gives the counts of a source, which are changed in place."""


class Comparing(NamedTuple):
    """Records of a parcel that a worker must look at."""

    make_text: Callable[[], Text]
    keys: ParcelKeys
    handles: Positions


def count_changes(
    ledger: Ledger, changes_of: ChangesOf, kind: str, sources: list[str], numbers: Positions, sign: int = 1
) -> None:
    """Count a record as new, changed, unchanged or gone for each of the `numbers`, which are positions in `sources`."""
    ledger.stats[f"changes/{kind}"] += sign * len(numbers)
    if kind == "unchanged":
        ledger.balance.filtered += sign * len(numbers)
    for source, count in zip(sources, np.bincount(numbers).tolist(), strict=False):
        if count:
            setattr(changes := changes_of(source), kind, getattr(changes, kind) + sign * count)


class TrackChanges:
    """Compares records with the known ones as far as the index can, and learns the rest from a worker."""

    def __init__(
        self,
        known: Known,
        ledger: Ledger,
        changes_of: ChangesOf,
        gathering: Gathering,
        output: Output,
        are_present: bool,
    ) -> None:
        """With `are_present`, the records are of the latest rounds, so none of their ids is missing."""
        self._are_present = are_present
        self._known, self._changes_of, self._count = known, changes_of, partial(count_changes, ledger, changes_of)
        self._gathering, self._output = gathering, output

    def comparing(self, selection: Selection) -> Comparing | None:
        """Compare records that all have different ids. Return those that are left for a worker, if any are."""
        known, (sources, rows) = self._known, selection.keys
        handles = known.handles_of(fingerprints := fingerprints_of(rows))
        found, is_open = (handles >= 0).nonzero()[0], np.ones(len(rows), bool)
        known.mark(known.handles_of_gone(fingerprints.take((handles < 0).nonzero()[0])), DEAD)
        if self._are_present:
            known.mark(handles[found], known.marks[handles[found]] & SEEN)
        known_rows = known.rows_at(handles[found])
        is_open[found] = ~are_spelt_alike(known, known_rows, rows["digest"][found], sources, rows["source"][found])
        self._count("unchanged", sources, rows["source"][~is_open])
        if not is_open.any():
            return None
        handles, (path, positions, keys, _) = handles[is_open], selection.take(is_open)
        suspects = suspects_among(known, keys, handles)
        return Comparing(partial(changed_text, path, positions, suspects, self._gathering, self._output), keys, handles)

    def learn(self, comparing: Comparing, findings: Findings, were_taken: Mask) -> None:
        """Store and count what a worker found. A written record that is not among `were_taken` was rejected."""
        known, (sources, keys), handles = self._known, comparing.keys, comparing.handles
        rows, marks, are_known = np.zeros(len(keys), ROW), np.zeros(len(keys), np.uint16), handles >= 0
        rows[are_known], marks[are_known] = known.rows_at(handles[are_known]), known.marks[handles[are_known]]
        rows["high"], rows["low"], rows["digest"] = keys["high"], keys["low"], keys["digest"]
        rows["source"] = known.source_numbers(sources)[keys["source"]]
        is_taken = findings.are_written.copy()
        is_taken[findings.are_written] = were_taken
        is_rejected = findings.are_written & ~is_taken
        known.remove(handles[are_known & ~is_rejected])
        # A record that only looks different keeps its line. Its new spelling is quick to know again.
        known.add(rows.compress(~findings.are_stored), marks[~findings.are_stored])
        is_stored = findings.are_stored & ~is_rejected
        known.add(rows.compress(is_stored), marks[is_stored], findings.frames.take(is_stored[findings.are_stored]))

        self._count("unchanged", sources, keys["source"][~findings.are_written])
        self._count("changed", sources, keys["source"][is_taken & are_known])
        self._count("new", sources, keys["source"][is_taken & ~are_known])
        self._count_fields("changed_fields", sources, findings.changed_fields)
        self._count_fields("sole_fields", sources, findings.sole_fields)

    def _count_fields(self, kind: str, sources: list[str], counts: Counter[tuple[int, str]]) -> None:
        for (source, name), count in counts.most_common():
            fields = getattr(self._changes_of(sources[source]), kind)
            if name in fields or len(fields) < _MOST_CHANGED_FIELDS:
                fields[name] = fields.get(name, 0) + count
