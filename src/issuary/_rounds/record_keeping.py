"""What a stage notes down once a round has been judged, or a person has decided on it."""

from collections import Counter

from msgspec.structs import replace

from issuary._rounds.open_rounds import OpenRounds
from issuary._state.rounds import HeldRound, RoundReport

_MOST_UNALERTED = 100
_MOST_HELD_OF_A_SOURCE = 3


def take_superseded(rounds: OpenRounds, reports: list[RoundReport]) -> list[HeldRound]:
    """Remove the held rounds that are no news any more: a later one of their source is out, or several are held."""
    state, later, superseded = rounds.state, Counter[str](), []
    delivered = {report.source: report.round for report in reports if report.is_delivered}
    for held in reversed(state.held) if rounds.config.tracks_changes else ():
        report = held.report
        if report.outcome == "held":
            later[report.source] += 1
            if delivered.get(report.source, 0) > report.round or later[report.source] > _MOST_HELD_OF_A_SOURCE:
                superseded.append(held)
    state.held = without(state.held, superseded)
    return superseded


def without(held: list[HeldRound], others: list[HeldRound]) -> list[HeldRound]:
    keys = {(other.report.round, other.report.source) for other in others}
    return [one for one in held if (one.report.round, one.report.source) not in keys]


def archive(rounds: OpenRounds, reports: list[RoundReport]) -> None:
    """Store these reports, each in the place of any that its round had."""
    stored = {(one.round, one.source): one for own in rounds.earlier().values() for one in own}
    stored |= {(report.round, report.source): report for report in reports}
    rounds.set_reports([stored[key] for key in sorted(stored)])


def update_troubles(rounds: OpenRounds, reports: list[RoundReport], are_new: bool) -> None:
    """A source's trouble lasts until its next round, or until a person has decided. An alert of it is then moot too."""
    state, latest = rounds.state, {report.source: report for report in reports}
    has_records = any(report.records for report in reports)

    def is_over(trouble: RoundReport) -> bool:
        if trouble.source in latest:
            return latest[trouble.source].round >= trouble.round
        return are_new and has_records and not _is_of_a_real_source(trouble, rounds)

    def is_moot(alert: RoundReport) -> bool:
        return alert.source in latest and is_over(alert) and not latest[alert.source].needs_a_person

    troubled = [report for report in reports if report.needs_a_person]
    state.troubled = [one for one in state.troubled if not is_over(one)]
    state.troubled += [report for report in troubled if report.outcome == "published"]
    state.unalerted = [one for one in state.unalerted if not is_moot(one)]
    if are_new:
        state.unalerted = (state.unalerted + troubled)[-_MOST_UNALERTED:]


def _is_of_a_real_source(report: RoundReport, rounds: OpenRounds) -> bool:
    """A crawl that gave nothing may lack the names of its sources, and a rejected record may have any name."""
    if not report.source:
        return bool(report.records)
    return not report.rejected or any(one.records for one in rounds.earlier().get(report.source, ()))


def clear_troubles(rounds: OpenRounds, sources: set[str]) -> None:
    """Clear the doubts about sources that were crawled with no sign of loss, and that have never had a record."""
    rounds.state.troubled = [one for one in rounds.state.troubled if one.source not in sources or one.records]


def revised(report: RoundReport, **fields: object) -> RoundReport:
    """A copy whose counts can be changed. The stored one may be a part of a head."""
    return replace(report, changes=report.changes and report.changes.copy(), **fields)
