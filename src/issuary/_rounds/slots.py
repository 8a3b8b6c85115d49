"""The instances of a stage each see one slot's share of a crawl. Judged on the sum, they get one verdict."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from issuary._rounds.archive import by_source, with_reports
from issuary._rounds.checks.usual import total_of
from issuary._rounds.expected import Earlier
from issuary._state.figures import Figures
from issuary._state.head import Head
from issuary._state.layout import Layout
from issuary._state.rounds import RoundReport, evidence_of
from issuary._state.states import State, states_writing_to

CrawlKey = tuple[tuple[str, int], ...] | int
"""The marks that ended a round or, if there were none, its number."""


class Whole(NamedTuple):
    """A crawl and the earlier ones, with the figures of all slots."""

    figures: dict[str, Figures]
    earlier: Earlier
    judged: dict[str, RoundReport]
    """The reports of another slot, for the sources on which it has given the verdict already."""


def key_of(report: RoundReport) -> CrawlKey:
    return tuple(sorted(evidence_of(report).marks.items())) or report.round


def other_slots(layout: Layout, head: Head) -> list[State]:
    """The other instances of a stage that checks its rounds. They read the same folder, and write to the same."""
    if head.input_slot is None or not head.input:
        return []
    return [
        state
        for state in states_writing_to(layout.store, layout.output, [layout.root])
        if state.head.input_slot not in (None, head.input_slot)
        and state.layout.path(state.head.input) == layout.path(head.input)
        and state.head.lineage.tracks_changes == head.lineage.tracks_changes
    ]


def lagging_among(others: Iterable[State], reports: list[RoundReport]) -> list[State]:
    """Return the instances that have not yet ended their share of these rounds."""

    def lags(state: State, report: RoundReport) -> bool:
        rounds, marks = state.head.rounds, evidence_of(report).marks
        is_still_open = bool(marks and (tally := rounds.open.get(report.source)) and tally.marks == marks)
        return is_still_open or any(rounds.marks_read.get(writer, 0) < number for writer, number in marks.items())

    return [state for state in others if any(lags(state, report) for report in reports)]


def whole_of(reports: list[RoundReport], earlier: Earlier, others: list[State]) -> Whole:
    """`reports` ended together in this slot. Only the `others` that have a share of the same crawl count."""
    keys = {key_of(report) for report in reports if evidence_of(report).marks}
    shares = [own for own in map(_reports_of, others) if any(key_of(report) in keys for report in own)]
    if not shares:
        return Whole({report.source: evidence_of(report).figures for report in reports}, earlier, {})

    own = [*(report for of_source in earlier.values() for report in of_source), *reports]
    by_crawl: dict[tuple[CrawlKey, str], list[RoundReport]] = {}
    for report in (report for of_slot in (own, *shares) for report in of_slot):
        by_crawl.setdefault((key_of(report), report.source), []).append(report)

    def summed(key: CrawlKey, source: str) -> Figures:
        return total_of([evidence_of(report).figures for report in by_crawl[key, source]])

    def of_all_slots(report: RoundReport) -> RoundReport:
        figures = summed(key_of(report), report.source)
        return replace(report, records=figures.records, evidence=replace(evidence_of(report), figures=figures))

    present = [(key, source) for key, source in by_crawl if key in keys]
    figures = {report.source: evidence_of(report).figures for report in reports}
    figures |= {source: summed(key, source) for key, source in present}
    judged = {one.source: one for crawl in present for one in by_crawl[crawl] if one.outcome != "waiting"}
    before = dict(earlier) | dict(_before_in_other_slots(figures.keys() - earlier.keys(), shares, keys))
    return Whole(figures, {source: list(map(of_all_slots, before.get(source, ()))) for source in figures}, judged)


def _reports_of(state: State) -> list[RoundReport]:
    state, reports = with_reports(state)
    return reports + [waiting.report for waiting in state.head.rounds.waiting()]


def _before_in_other_slots(
    sources: set[str], shares: list[list[RoundReport]], keys: set[CrawlKey]
) -> Iterator[tuple[str, list[RoundReport]]]:
    """A small source may have had no id in this slot so far."""
    for share in shares if sources else ():
        first = min(report.round for report in share if key_of(report) in keys)
        yield from by_source([one for one in share if one.source in sources and one.round < first]).items()
