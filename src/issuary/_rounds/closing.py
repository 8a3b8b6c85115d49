"""Closing the tallies of rounds that end: which sources have a round, and which signs bear on each."""

from typing import NamedTuple

from msgspec.structs import replace

from issuary._rounds.expected import Earlier, expected_sources, would_be_missed
from issuary._rounds.open_rounds import OpenRounds
from issuary._state.figures import MOST_LOSSES, Signs, loss
from issuary._state.rounds import Lack, Tally, evidence_of


class Closed(NamedTuple):
    """The tallies that were closed, by source."""

    rounds: dict[str, Tally]
    quiet: dict[str, Tally]
    """The tallies that are no round, as their sources have no record and none is missed."""


def close_tallies(rounds: OpenRounds, sources: list[str] | None, records_read: int) -> Closed:
    """Close those of these sources. With None the whole crawl is over, and a source that did not come is missed."""
    state, checks = rounds.state, rounds.config.checks
    signs, earlier = state.signs, rounds.earlier() if rounds.is_judged else {}
    has_come = bool(signs.inputs or signs.losses or state.open)
    _complete_last_rounds(rounds, earlier, sources)
    is_rerun = any(tally.completes_last for tally in state.open.values())
    if sources is None and checks and has_come and not is_rerun:
        came = [source for source, tally in state.open.items() if not tally.is_empty]
        # Jobs and marks name the sources that were crawled, so the others are not missed for that.
        for source in expected_sources(came, earlier) if came or not state.open else ():
            rounds.tally(source)
    needs_records = bool(checks and checks.least_records)
    if not state.open and rounds.is_judged and (signs.losses or signs.blank_inputs or (has_come and needs_records)):
        rounds.tally("")
    _share_out_signs(rounds, records_read - state.read_before)
    state.signs, state.unplaced_rejects, state.read_before, state.due = Signs(), 0, records_read, []

    if sources is None:
        state.jobs, state.is_partial = {}, False
        state.last_files, state.files = state.files or state.last_files, {}
    closed = {name: rounds.close_tally(name) for name in sorted(state.open) if sources is None or name in sources}
    _blame_renamed_sources(closed, earlier)
    _note_lacks(rounds, closed)

    def is_round(source: str, tally: Tally) -> bool:
        is_missed = would_be_missed(earlier.get(source, ())) or needs_records or tally.completes_last
        return not tally.is_empty or bool(checks and (is_missed or tally.signs.losses or tally.signs.blank_inputs))

    with_round = {source: tally for source, tally in closed.items() if is_round(source, tally)}
    return Closed(with_round, {source: tally for source, tally in closed.items() if source not in with_round})


def _complete_last_rounds(rounds: OpenRounds, earlier: Earlier, sources: list[str] | None) -> None:
    """Join a round to the one before if it has only inputs that that one lacked, unless they were all that it had."""
    state = rounds.state
    mended = {lack.reason for lack in state.lacked.values() if lack.is_mended}
    for source, (*_, last) in earlier.items() if mended else ():
        evidence, signs = (
            evidence_of(last),
            state.signs + (state.open[source].signs if source in state.open else Signs()),
        )
        is_rerun = 0 < signs.inputs == signs.mended_inputs < evidence.inputs
        if not is_rerun or mended.isdisjoint(evidence.figures.losses) or not (sources is None or source in sources):
            continue
        if not last.is_delivered:
            rounds.note(loss(f"it has only the inputs that round {last.round} lacked"), source)
            continue
        rounds.tally(source).completes_last = True
        remaining = {reason: reason for reason in evidence.figures.losses if reason not in mended}
        names = {name: remaining.pop(lack.reason) for name, lack in state.lacked.items() if lack.reason in remaining}
        inputs = evidence.inputs - signs.inputs
        rounds.note(Signs(names | remaining, evidence.figures.small_losses, inputs), source)


def _share_out_signs(rounds: OpenRounds, lines: int) -> None:
    """Give each open round the signs that could not be put down to one source."""
    state, tallies = rounds.state, [rounds.tally(source) for source in rounds.state.open]
    signs, records = state.signs, state.unplaced_rejects + sum(tally.records + tally.rejected for tally in tallies)
    if any(tally.skipped for tally in tallies):
        signs = replace(signs, blank_inputs=[], empty_lists=0)  # The crawl may have had nothing to fetch.
    # An input without records is taken to be that of a source without records, if there are enough of those.
    is_explained = sum(tally.is_empty for tally in tallies) >= len(signs.blank_inputs) + signs.empty_lists
    for_all = replace(signs, lost_lines=0, records_without_id=0)
    for_others = replace(for_all, blank_inputs=[], empty_lists=0) if is_explained else for_all
    for tally in tallies:
        own = tally.signs.lost_lines + tally.signs.records_without_id, tally.records + tally.rejected
        shares = tally.unidentified, own, (signs.lost_lines, lines), (signs.records_without_id, records)
        tally.unidentified = max(shares, key=lambda share: share[0] / max(1, share[1]))
        tally.signs += for_all if tally.is_empty else for_others
    if tallies:
        max(tallies, key=lambda tally: tally.records).rejected += state.unplaced_rejects


def _blame_renamed_sources(closed: dict[str, Tally], earlier: Earlier) -> None:
    """If a crawled source has never had a record, a hook may give its records the sources that nobody announced."""
    signs = Signs()
    for source, tally in closed.items():
        if tally.is_announced and tally.is_empty and not any(report.records for report in earlier.get(source, ())):
            signs += Signs(tally.signs.losses, tally.signs.small_losses)
    for tally in closed.values():
        if not tally.is_announced:
            tally.signs += signs


def _note_lacks(rounds: OpenRounds, closed: dict[str, Tally]) -> None:
    state = rounds.state
    lacked = {name: lack for name, lack in state.lacked.items() if not lack.is_mended}
    for tally in closed.values() if rounds.is_judged else ():
        lacked |= {name: Lack(state.count + 1, reason) for name, reason in tally.signs.losses.items() if name != reason}
    state.lacked = dict(list(lacked.items())[-MOST_LOSSES:])
