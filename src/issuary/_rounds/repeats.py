"""Where changes are tracked: which record of an id stands for it, and whether its repeats disagree.

By default, an id of which any record says what is known has not changed. So the order of its records causes no change.
"""

from collections import Counter
from collections.abc import Container, Iterator
from concurrent.futures import Future
from itertools import starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from issuary._engine.blocks.pool import Pool
from issuary._formats.spans import Mask, Positions
from issuary._rounds.config import Gathering
from issuary._rounds.gathered import Gathered, Selection
from issuary._rounds.known.runs import Rows
from issuary._rounds.open_rounds import OpenRounds
from issuary._rounds.parcels import fingerprints_of
from issuary._rounds.policies.change_lines import Views, suspects_among, views_of_repeats
from issuary._rounds.policies.keep_best import by_fingerprint, rivalry_among
from issuary._rounds.policies.unchanged import AFTER_SAME, AFTER_SAME_ELSEWHERE

_RIVAL = np.dtype(
    [
        ("high", "u8"),
        ("digest", "u8"),
        ("number", "i8"),
        ("low", "u4"),
        ("source", "u4"),
        ("after", "S1"),
        ("is_as_known", "?"),
        ("has_known_values", "?"),
    ]
)


class Repeats:
    """Looks at the gathered records of some rounds. `choose` then completes what it has found."""

    def __init__(self, pool: Pool, rounds: OpenRounds, gathered: Gathered, gathering: Gathering) -> None:
        self._pool, self._rounds, self._gathered, self._gathering = pool, rounds, gathered, gathering
        self.ids: Counter[str] = Counter()
        """How many distinct ones each source has, besides those that came unchanged and were not gathered."""
        self.disagreeing: Counter[str] = Counter()
        self.clashes: Counter[str] = Counter()
        """How many of its ids another source has too, with other values."""
        self.examples: dict[str, int] = {}
        """The number of one record of each source that disagrees with another."""
        self.follows_same = np.zeros(gathered.total, bool)
        """For each record, whether its id had come unchanged before, and was counted so."""
        self._is_disputed = np.zeros(gathered.total, bool)

        keys = (self._noted(selection) for selection in gathered.selections())
        self.wins, has_rival = rivalry_among(keys, gathered.total, gathering.keep or "first", self._rounds.files)
        has_rival |= self.follows_same
        for rivals, firsts in self._by_id(map(self._rivals_of, gathered.selections(has_rival)), has_rival):
            self._look_at(rivals, firsts)

    def _noted(self, selection: Selection) -> Rows:
        sources, rows = selection.keys
        self.ids.update(dict(zip(sources, np.bincount(rows["source"]).tolist(), strict=False)))
        self.follows_same[selection.numbers] = (rows["rank"] == AFTER_SAME) | (rows["rank"] == AFTER_SAME_ELSEWHERE)
        return rows

    def _look_at(self, rivals: Rows, firsts: Positions) -> None:
        """Take the repeats off the counts of ids, and note the ids whose records are not all spelt alike."""
        groups, sources = _group_numbers(rivals, firsts), rivals["source"]
        order = np.lexsort((sources, groups))
        is_repeat = np.zeros(len(rivals), bool)
        is_repeat[order[1:]] = (np.diff(groups[order]) == 0) & (np.diff(sources[order]) == 0)
        self.ids.subtract(self._by_source(sources[is_repeat | (rivals["after"] == AFTER_SAME)]))
        is_varied = _varies(rivals["digest"], firsts) | (rivals["after"][firsts] != b"")
        self._is_disputed[rivals["number"][is_varied[groups]]] = True

    def choose(self, doubled_sources: Container[str]) -> None:
        """Compare the disputed records by value. In a source that holds several crawls, an id's last record wins."""
        disputed = self._pool.ahead(map(self._start_viewing, self._gathered.selections(self._is_disputed)))
        for rivals, firsts in self._by_id(starmap(self._viewed, disputed), self._is_disputed):
            by_source = np.array([source in doubled_sources for source in self._rounds.known.sources])
            is_doubled = by_source[rivals["source"][firsts]]
            self._count_disagreements(rivals, firsts)
            if self._gathering.keep in (None, "first"):
                self.wins[rivals["number"]] = False
                self.wins[rivals["number"][self._winners(rivals, firsts, is_doubled)]] = True

    def _winners(self, rivals: Rows, firsts: Positions, is_doubled: Mask) -> Positions:
        """An id that came unchanged at first has no winner among its gathered records, unless the last one wins."""
        follows_same = rivals["after"][firsts] != b""
        if self._gathering.keep == "first":
            return firsts.compress(~follows_same)
        positions = np.where(rivals["is_as_known"], np.arange(len(rivals)), len(rivals))
        as_known = np.minimum.reduceat(positions, firsts)
        steady = np.where(as_known < len(rivals), as_known, firsts)
        lasts = np.append(firsts[1:], len(rivals)) - 1
        return np.where(is_doubled, lasts, steady).compress(is_doubled | ~follows_same)

    def _count_disagreements(self, rivals: Rows, firsts: Positions) -> None:
        groups, follows_same = _group_numbers(rivals, firsts), rivals["after"][firsts] != b""
        disagrees = _varies(rivals["digest"], firsts) | (follows_same & _any(~rivals["has_known_values"], firsts))
        has_sources = _varies(rivals["source"], firsts) | _any(rivals["after"] == AFTER_SAME_ELSEWHERE, firsts)
        named = firsts[disagrees]
        self.disagreeing.update(self._by_source(rivals["source"][named]))
        sources, positions = np.unique(rivals["source"][named], return_index=True)
        names = self._rounds.known.sources
        for source, number in zip(sources.tolist(), rivals["number"][named[positions]].tolist(), strict=True):
            self.examples.setdefault(names[source], number)
        clashing = (disagrees & has_sources)[groups]
        pairs = np.unique(groups[clashing] << 32 | rivals["source"][clashing])
        self.clashes.update(self._by_source(pairs & 0xFFFF_FFFF))

    def _start_viewing(self, selection: Selection) -> tuple[Selection, Future[Views]]:
        known = self._rounds.known
        suspects = suspects_among(known, selection.keys, known.handles_of(fingerprints_of(selection.keys.rows)))
        views = self._pool.run(views_of_repeats, selection.path, selection.positions, suspects, self._gathering)
        return selection, views

    def _viewed(self, selection: Selection, views: Future[Views]) -> Rows:
        rivals = self._rivals_of(selection)
        rivals["digest"], rivals["is_as_known"], rivals["has_known_values"] = views.result()
        return rivals

    def _rivals_of(self, selection: Selection) -> Rows:
        sources, rows = selection.keys
        rivals = np.zeros(len(rows), _RIVAL)
        for name in ("high", "low", "digest"):
            rivals[name] = rows[name]
        rivals["source"] = self._rounds.known.source_numbers(sources)[rows["source"]]
        rivals["number"] = selection.numbers
        rivals["after"] = np.where(self.follows_same[selection.numbers], rows["rank"], b"")
        return rivals

    def _by_id(self, parts: Iterator[Rows], are_among: Mask) -> Iterator[tuple[Rows, Positions]]:
        """The rows in shares, each sorted by id and then as they were read, with the position of each id's first."""
        for pieces in by_fingerprint(parts, int(are_among.sum()), self._rounds.files):
            if len(rivals := np.concatenate(pieces)):
                rivals = rivals.take(np.lexsort((rivals["number"], rivals["low"], rivals["high"])))
                is_other = (np.diff(rivals["high"]) != 0) | (np.diff(rivals["low"]) != 0)
                yield rivals, np.append(0, is_other.nonzero()[0] + 1)

    def _by_source(self, numbers: NDArray[Any]) -> dict[str, int]:
        return dict(zip(self._rounds.known.sources, np.bincount(numbers).tolist(), strict=False))


def _group_numbers(rivals: Rows, firsts: Positions) -> Positions:
    return np.arange(len(firsts)).repeat(np.diff(firsts, append=len(rivals)))


def _varies(values: NDArray[Any], firsts: Positions) -> Mask:
    """For each id, whether its records have different values."""
    varies: Mask = np.minimum.reduceat(values, firsts) != np.maximum.reduceat(values, firsts)
    return varies


def _any(flags: Mask, firsts: Positions) -> Mask:
    return np.logical_or.reduceat(flags, firsts)
