"""Which sources a crawl should have had, although no record of theirs came."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise

from issuary._rounds.checks.judge import SMALL_SOURCE
from issuary._rounds.checks.usual import MOST_COMPARED, usual_of
from issuary._state.rounds import RoundReport

Earlier = Mapping[str, Sequence[RoundReport]]
"""The stored reports of each source, oldest first."""


def would_be_missed(reports: Sequence[RoundReport]) -> bool:
    """Whether a crawl without any record of this source is worth a round: it has ids to lose, or a volume to keep."""
    if not reports:
        return False
    if changes := (last := reports[-1]).changes:
        return bool(last.records or changes.withheld)
    return usual_of(reports).ids >= SMALL_SOURCE


def expected_sources(came: Collection[str], earlier: Earlier) -> Iterator[str]:
    """The sources that always came together with one that `came`. If none did, those of the last crawl."""
    absent = {name: reports for name, reports in earlier.items() if name not in came and would_be_missed(reports)}
    if not came:
        latest = max((reports[-1].round for reports in earlier.values()), default=0)
        yield from (name for name, reports in absent.items() if reports[-1].round == latest)
        return
    habits = {_habit_of(earlier[name]) for name in came if name in earlier and earlier[name][-1].passed and absent}
    for name, reports in absent.items():
        rounds, last_seen = (
            {one.round for one in reports},
            max((one.round for one in reports if one.records), default=0),
        )
        for with_records, regular in habits:
            was_always_there = all(number in rounds for number in regular if number >= reports[0].round)
            if was_always_there and last_seen in with_records and reports[-1].round in with_records:
                yield name
                break


def _habit_of(reports: Sequence[RoundReport]) -> tuple[frozenset[int], frozenset[int]]:
    """The rounds in which a source had records, and the latest of those that were no rerun after a broken one."""
    reruns = {later.round for before, later in pairwise(reports) if not before.passed}
    with_records = [report.round for report in reports if report.records]
    return frozenset(with_records), frozenset(
        [number for number in with_records if number not in reruns][-MOST_COMPARED:]
    )
