"""What is usual for a source, or for several taken together, going by their earlier rounds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from issuary._state.figures import Figures, Shift
from issuary._state.rounds import RoundReport, evidence_of

MOST_COMPARED = 7


class Usual(NamedTuple):
    """The level of a source's rounds, and how its ids come and go."""

    ids: float = 0
    records: float = 0
    filled: dict[str, float] = {}
    blank_inputs: float = 0
    empty_lists: float = 0
    recent: Sequence[Figures] = ()
    """The rounds from which absences and returns are learnt, the latest first."""
    excused_checks: frozenset[str] = frozenset()


def counts_as_usual(report: RoundReport) -> bool:
    figures = evidence_of(report).figures
    is_sound = report.verdict in ("ok", "shrunk") and report.is_delivered
    return report.is_accepted or (is_sound and bool(figures.records or figures.empty_lists))


def _was_overruled(report: RoundReport) -> bool:
    return report.is_accepted and not report.passed


def baseline_among(reports: Sequence[RoundReport]) -> list[RoundReport]:
    """The rounds that set the usual level, the latest first. One that a person accepted is a new start."""
    baseline: list[RoundReport] = []
    for report in filter(counts_as_usual, reversed(reports)):
        baseline.append(report)
        if _was_overruled(report) or len(baseline) == MOST_COMPARED:
            break
    # What a source had in its broken crawls is the least that it has.
    return baseline or [report for report in reversed(reports) if report.is_delivered and report.records][:1]


def excused_checks_after(reports: Sequence[RoundReport]) -> frozenset[str]:
    """The checks of values that a person has overruled."""
    excused = {check for report in reports[-1:] for check in evidence_of(report).excused_checks}
    for report in reports:
        if report.is_accepted or report.outcome == "released":
            excused.update(evidence_of(report).failed_checks)
    return frozenset(excused)


def usual_of(reports: Sequence[RoundReport]) -> Usual:
    """What is usual for one source, given its reports, oldest first."""
    baseline = [evidence_of(report).figures for report in baseline_among(reports)]
    with_records = [figures for figures in baseline if figures.records]
    names = dict.fromkeys(name for figures in with_records for name in figures.filled)
    unaided = [report for report in reversed(reports) if counts_as_usual(report) and not _was_overruled(report)]
    return Usual(
        median(figures.ids for figures in baseline),
        median(figures.records for figures in baseline),
        {name: median(figures.filled.get(name, 0) for figures in with_records) for name in names},
        median(len(figures.blank_inputs) for figures in baseline),
        median(figures.empty_lists for figures in baseline),
        [evidence_of(report).figures for report in unaided[:MOST_COMPARED]],
        excused_checks_after(reports),
    )


def median(values: Iterable[float]) -> float:
    """The median, or 0 if there are no values. The standard library's `statistics` is slow to import."""
    ordered = sorted(values)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2 if ordered else 0


def usual_of_all(parts: Sequence[Usual]) -> Usual:
    """What is usual for several sources, taken as one."""
    rounds = zip_longest(*(part.recent for part in parts))
    return Usual(
        sum(part.ids for part in parts),
        sum(part.records for part in parts),
        mean_filling([(part.filled, part.records) for part in parts]),
        recent=[total_of([figures for figures in of_one_round if figures]) for of_one_round in rounds],
        excused_checks=frozenset().union(*(part.excused_checks for part in parts)),
    )


def total_of(parts: Sequence[Figures]) -> Figures:
    """The figures of several sources, or of one source in several slots, as if they were of one round."""

    def total(name: str) -> int:
        return sum(getattr(part, name) for part in parts)

    def joined(name: str) -> list[str]:
        return list(dict.fromkeys(text for part in parts for text in getattr(part, name)))

    def totals(name: str) -> tuple[int, int]:
        return sum(getattr(part, name)[0] for part in parts), sum(getattr(part, name)[1] for part in parts)

    as_read = [(part.filled_as_read if part.skipped else part.filled, part.read) for part in parts]
    return Figures(
        records=total("records"),
        ids=total("ids"),
        skipped=total("skipped"),
        rejected=total("rejected"),
        filled=mean_filling([(part.filled, part.records) for part in parts]),
        filled_as_read=mean_filling(as_read) if total("skipped") else {},
        losses=joined("losses"),
        small_losses=joined("small_losses"),
        blank_inputs=joined("blank_inputs"),
        empty_lists=total("empty_lists"),
        unidentified=total("unidentified"),
        lines=total("lines"),
        known=total("known"),
        shifts=_total_shifts(parts),
        clashes=total("clashes"),
        expected=total("expected"),
        absent=total("absent"),
        away=totals("away"),
        back=totals("back"),
    )


def mean_filling(parts: Sequence[tuple[dict[str, float], float]]) -> dict[str, float]:
    """The share of all records in which each field is filled, given each part's shares and number of records."""
    sums: dict[str, float] = {}
    for filled, records in parts:
        for name, share in filled.items():
            sums[name] = sums.get(name, 0) + share * records
    all_records = sum(records for _, records in parts)
    return {name: count / all_records for name, count in sums.items()} if all_records else {}


def _total_shifts(parts: Sequence[Figures]) -> dict[str, Shift]:
    by_field: dict[str, list[Shift]] = {}
    for part in parts:
        for name, shift in part.shifts.items():
            by_field.setdefault(name, []).append(shift)
    shifts = {}
    for name, own in by_field.items():
        values: Counter[str] = Counter()
        for shift in own:
            values[shift.value] += shift.alike
        ((value, alike),) = values.most_common(1)
        lost, scaled = sum(shift.lost for shift in own), sum(shift.scaled for shift in own)
        shifts[name] = Shift(lost, scaled, sum(shift.unnumbered for shift in own), alike, value)
    return shifts
