"""The files that hold a stage's earlier reports, and its marks."""

import json
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

import msgspec

from issuary._formats.compression import decoded, encoded
from issuary._rounds.checks.usual import MOST_COMPARED, baseline_among
from issuary._state.migrations import migrate_report
from issuary._state.rounds import CrawlMark, FileRef, RoundReport
from issuary._state.state_files import digest_of
from issuary._state.states import State, keeping_up
from issuary._storage.store import Chunk
from issuary.errors import StateError

T = TypeVar("T")

_MOST_OF_A_SOURCE, _MOST_IN_ALL = 100, 2000
MOST_SOURCES = 100_000


def by_source(reports: list[RoundReport]) -> dict[str, list[RoundReport]]:
    found: dict[str, list[RoundReport]] = {}
    for report in reports:
        found.setdefault(report.source, []).append(report)
    return found


def pruned(reports: list[RoundReport], are_compared: bool) -> list[RoundReport]:
    """The more sources there are, the fewer rounds of each stay. Those that checks compare with always do."""
    sources = by_source(reports)
    fewest = MOST_COMPARED if are_compared else 1
    most, kept = min(_MOST_OF_A_SOURCE, max(fewest, _MOST_IN_ALL // max(1, len(sources)))), list[RoundReport]()
    latest = set(
        list(dict.fromkeys(r.source for r in reversed(reports)))[: MOST_SOURCES if are_compared else _MOST_IN_ALL]
    )
    needed = {id(report) for own in sources.values() for report in (baseline_among(own) if are_compared else ())}
    counts: Counter[str] = Counter()
    for report in reversed(reports):
        counts[report.source] += 1
        if report.source in latest and (counts[report.source] <= most or id(report) in needed):
            kept.append(report)
    return kept[::-1]


def packed(entries: list[RoundReport] | list[CrawlMark]) -> Chunk:
    return encoded(json.dumps(msgspec.to_builtins(entries), separators=(",", ":")).encode(), "zst")


def reports_in(content: bytes) -> list[RoundReport]:
    return msgspec.convert(list(map(migrate_report, json.loads(decoded(content)))), list[RoundReport])


def marks_in(content: bytes) -> list[CrawlMark]:
    return msgspec.convert(json.loads(decoded(content)), list[CrawlMark])


def stored_reports(state: State) -> list[RoundReport]:
    """Read a stage's reports from outside, oldest first."""
    return with_reports(state)[1]


def with_reports(state: State) -> tuple[State, list[RoundReport]]:
    """The reports, and the state that they belong to. That is a later one if the stage has just committed."""
    return keeping_up(state, lambda state: (state, _entries(state, state.head.rounds.reports, reports_in)))


def with_marks(state: State) -> tuple[State, list[CrawlMark]]:
    return keeping_up(state, lambda state: (state, _entries(state, state.head.rounds.marks, marks_in)))


def _entries(state: State, ref: FileRef | None, decode: Callable[[bytes], list[T]]) -> list[T]:
    if not ref:
        return []
    content = state.layout.store.read(path := state.layout.path(ref.name))
    if digest_of([content]) != ref.digest:
        raise StateError(f"{path} is damaged. Restore it, or start afresh with --restart.")
    return decode(content)
