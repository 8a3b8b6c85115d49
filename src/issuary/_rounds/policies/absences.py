"""Which known ids a round lacks, how many rounds in a row have lacked them, and which of them go."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from issuary._formats.spans import Mask, Positions
from issuary._rounds.checks.judge import LONGEST_WAIT
from issuary._rounds.known.known import Known
from issuary._rounds.known.marks import (
    ABSENCES_SHIFT,
    DEAD,
    MISSING,
    MOST_ABSENCES,
    SEEN,
    WAIT,
    WAIT_SHIFT,
    Marks,
    is_live,
    is_needed,
    is_recently_gone,
)
from issuary._rounds.known.runs import Rows


class Attendance(NamedTuple):
    """How one source's known ids fared in a round. The first four are as `Figures` has them."""

    expected: int
    absent: int
    away: tuple[int, int]
    back: tuple[int, int]
    missing: int
    """How many ids the round lacks, however many rounds lacked them before."""
    present: int
    """How many ids the round has. They are counted only where a round completes the one before."""


class Absences:
    """Each method is a pass over the index, for some sources at a time."""

    def __init__(self, known: Known) -> None:
        self._known = known

    def take_attendance(self, sources: list[str], completes_last_round: bool) -> dict[str, Attendance]:
        """Mark the ids that these sources' open rounds lack as missing, and clear the marks of those rounds.

        With `completes_last_round`, an id that the round before had is not missing.
        """
        known, is_own = self._known, self._among(sources)
        # For each source and number of absences so far: the ids that were not seen, and those that were.
        counts = np.zeros((len(is_own), LONGEST_WAIT + 1, 2), np.intp)
        missing_counts, live_counts = np.zeros((2, len(is_own)), np.intp)
        for step, rows in known.steps():
            marks, of_row = known.marks[step], np.ascontiguousarray(rows["source"])
            own = is_own.take(of_row) & is_needed(marks)
            is_seen = marks & SEEN != 0
            if completes_last_round:
                is_seen |= marks & MISSING == 0
            absences = np.minimum(marks >> ABSENCES_SHIFT, LONGEST_WAIT)
            cells = (of_row * np.uint32(LONGEST_WAIT + 1) + absences) * 2 + is_seen
            counts += np.bincount(cells[own], minlength=counts.size).reshape(counts.shape)
            missing_counts += np.bincount(of_row[own & ~is_seen & is_live(marks)], minlength=len(is_own))
            if completes_last_round:
                live_counts += np.bincount(of_row[own & is_live(marks)], minlength=len(is_own))
            known.mark(step, np.where(own, np.where(is_seen, marks & DEAD, marks | MISSING), marks))

        attendance = {}
        for source, number in zip(sources, known.source_numbers(sources).tolist(), strict=True):
            never, once, twice, _ = counts[number].tolist()
            missing, away, back = missing_counts.item(number), (sum(once), sum(twice)), (once[1], twice[1])
            attendance[source] = Attendance(
                sum(never), never[0], away, back, missing, live_counts.item(number) - missing
            )
        return attendance

    def clear_sightings(self, sources: Iterable[str]) -> None:
        """Forget which ids were seen, after records that are no round, and so say nothing about what is missing."""
        is_own = self._among(sources)
        for step, rows in self._known.steps():
            marks = self._known.marks[step]
            self._known.mark(step, np.where(is_own[rows["source"]], marks & ~SEEN, marks))

    def count_absences(self, fresh_waits: Mapping[str, int]) -> None:
        """Count one for each missing id of these sources. Where it is the first, the id gets its source's wait."""
        known, waits = self._known, self._by_number(fresh_waits)
        for step, rows in known.steps():
            positions = (known.marks[step] & MISSING).nonzero()[0]
            positions = positions[waits[rows["source"][positions]] > 0]
            marks = known.marks[step][positions]
            absences = marks >> ABSENCES_SHIFT
            wait = np.where(absences == 0, waits[rows["source"][positions]] << WAIT_SHIFT, marks & WAIT)
            absences = np.minimum(absences + 1, MOST_ABSENCES)
            counted = marks & (DEAD | SEEN | MISSING) | wait | absences << ABSENCES_SHIFT
            is_forgotten = is_recently_gone(marks) & (absences >= LONGEST_WAIT)
            known.mark(positions + step.start, np.where(is_forgotten, DEAD, counted).astype(np.uint16))

    def due(self, least_waits: Mapping[str, int]) -> Iterator[Positions]:
        """The handles of the ids that have waited long enough, both for themselves and for their source."""
        waits = self._by_number(least_waits)

        def is_due(rows: Rows, marks: Marks) -> Mask:
            due, positions = np.zeros(len(rows), bool), _is_still_missing(marks).nonzero()[0]
            least, own = waits[rows["source"][positions]], marks[positions]
            due[positions] = (least > 0) & (own >> ABSENCES_SHIFT >= np.maximum(least, (own & WAIT) >> WAIT_SHIFT))
            return due

        return self._known.in_pack_order(is_due) if least_waits else iter(())

    def missing(self, sources: list[str]) -> Iterator[Positions]:
        """The handles of all ids that the latest rounds of these sources lack."""
        is_own = self._among(sources)

        def is_missing(rows: Rows, marks: Marks) -> Mask:
            missing: Mask = is_own[rows["source"]] & _is_still_missing(marks)
            return missing

        return self._known.in_pack_order(is_missing) if sources else iter(())

    def _among(self, sources: Iterable[str]) -> Mask:
        is_among: Mask = self._by_number(dict.fromkeys(sources, 1)) > 0
        return is_among

    def _by_number(self, values: Mapping[str, int]) -> NDArray[np.uint16]:
        """An array that has each source's value at its number, and 0 for all other sources."""
        numbers = self._known.source_numbers(list(values))
        array = np.zeros(len(self._known.sources), np.uint16)
        array[numbers] = list(values.values())
        return array


def _is_still_missing(marks: Marks) -> Mask:
    """An id that the open round has seen again is not."""
    missing: Mask = marks & (MISSING | SEEN) == MISSING
    return missing
