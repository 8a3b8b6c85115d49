"""From a round's tally to its report, and from that to words."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from issuary import _clock
from issuary._formats.flattening import parents_of
from issuary._formats.shape import KEYWORDS
from issuary._rounds.checks.distinct_ids import distinct_ids
from issuary._rounds.checks.judge import Judgement
from issuary._rounds.checks.usual import total_of
from issuary._rounds.config import RoundConfig
from issuary._state.figures import Figures
from issuary._state.rounds import Evidence, RoundReport, Tally, evidence_of

_MOST_REASONS = 5
_FEWEST_TO_SUSPECT = 5


def report_of(number: int, source: str, tally: Tally, config: RoundConfig, last: RoundReport | None) -> RoundReport:
    """The report of a round that has ended, and is yet to be judged. `last` is that of the round before."""
    stamps = ("input_source", "id") if config.shape.has_stamps else ("input_source",)
    filled = {name: round(count / tally.sampled, 3) for name, count in tally.filled.items() if name not in stamps}
    signs = tally.signs
    figures = Figures(
        records=tally.records,
        ids=distinct_ids(tally.id_sample, tally.records),
        skipped=tally.skipped,
        rejected=tally.rejected,
        filled={name: share for name, share in filled.items() if config.is_checked(name)},
        losses=list(dict.fromkeys(signs.losses.values())),
        small_losses=signs.small_losses,
        blank_inputs=signs.blank_inputs,
        empty_lists=signs.empty_lists,
        unidentified=tally.unidentified[0],
        lines=tally.unidentified[1],
    )
    figures.filled.pop(KEYWORDS, None)
    has_line_breaks = not signs.open_ended_tables if signs.tables else None
    evidence = Evidence(
        figures=figures,
        crawled_at=signs.crawled_at,
        inputs=signs.inputs,
        last_input=signs.last_input,
        first_date=signs.first_date,
        has_line_breaks=has_line_breaks,
        is_doubled=signs.is_doubled,
        marks=tally.marks,
    )
    if tally.completes_last and last:
        _add_last_round(evidence, evidence_of(last))
    elif last and evidence.crawled_at:
        before = evidence_of(last)
        evidence.is_dated_like_last = (before.crawled_at, before.last_input) == (signs.crawled_at, signs.last_input)
    return RoundReport(
        round=number,
        source=source,
        ended_at=datetime.fromtimestamp(_clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        records=figures.records,
        rejected=figures.rejected,
        filled=filled,
        changes=tally.changes if config.tracks_changes else None,
        outcome="waiting",
        evidence=evidence,
    )


def _add_last_round(evidence: Evidence, last: Evidence) -> None:
    figures, before = evidence.figures, last.figures
    figures.filled = total_of([figures, before]).filled
    figures.records += before.records
    figures.skipped += before.skipped
    figures.ids += before.ids
    figures.rejected += before.rejected
    evidence.crawled_at = last.crawled_at


def note_judgement(report: RoundReport, judgement: Judgement) -> None:
    evidence = evidence_of(report)
    report.verdict = judgement.verdict
    report.incomplete, report.failures = _first_few(judgement.losses), _first_few(judgement.failures)
    evidence.fresh_wait, evidence.least_wait = judgement.fresh_wait, judgement.least_wait
    evidence.failed_checks = [garble.check for garble in judgement.garbles]


def note_losses(report: RoundReport) -> None:
    """Put the signs of loss into the report of a stage that does not check its rounds, and so fails none."""
    report.incomplete = _first_few(evidence_of(report).figures.losses)
    report.verdict = "incomplete" if report.incomplete else "ok"


def _first_few(reasons: list[str]) -> list[str]:
    if len(reasons) <= _MOST_REASONS:
        return reasons
    return [*reasons[:_MOST_REASONS], f"and {len(reasons) - _MOST_REASONS:,} more reasons"]


def title_of(report: RoundReport) -> str:
    return f"Round {report.round} of {report.source}" if report.source else f"Round {report.round}"


def standing_of(report: RoundReport) -> str:
    """A few words for a table: the verdict, and what has become of the round if that is not plain from it."""
    if report.outcome != "published":
        return f"{report.verdict}, {report.outcome}"
    return f"{report.verdict}, accepted" if report.is_accepted and not report.passed else report.verdict


def trouble_with(report: RoundReport) -> str:
    """A sentence or two, for a report that needs a person."""
    verdict = "has shrunk" if report.verdict == "shrunk" else f"is {report.verdict}"
    if report.outcome == "held":
        return f"{title_of(report)} {verdict} and is held: {'; '.join(report.failures)}."
    trouble = f"{title_of(report)} {verdict}: {'; '.join(report.failures)}."
    if report.changes and (count := report.changes.withheld):
        return f"{trouble} It withholds the removal of {_ids(count)}."
    return trouble


def remarks_on(report: RoundReport, earlier: Sequence[RoundReport], compared: tuple[str, ...]) -> Iterator[str]:
    """What its owner should know of a round's changes, although it needs no person."""
    if not (changes := report.changes) or not report.is_delivered:
        return
    title, evidence = title_of(report), evidence_of(report)
    if changes.withheld and report.passed:
        losses = "; ".join(_first_few(evidence.figures.small_losses))
        yield f"{title}: {_ids(changes.withheld)} went missing, and will go if later crawls confirm that." + (
            f" The crawl had small gaps: {losses}." if losses else ""
        )
    if changes.disagreeing:
        example = changes.disagreeing_id
        yield f"{title}: {_ids(changes.disagreeing)} came more than once with different values, such as {example}."
    failed = [check for one in (*earlier, report) for check in evidence_of(one).failed_checks]
    suspect = {check.partition(" ")[2] for check in (*failed, *evidence.excused_checks)}
    for name in _fields_that_explain_the_changes(report):
        if not any(_are_related(name, other) for other in (*compared, *suspect)):
            option = f"--ignore {shlex.quote(name)}"
            yield f"{title}: most records changed in {name}. If that is no news, add {option} (ignore_fields)."


def _fields_that_explain_the_changes(report: RoundReport) -> list[str]:
    """Such as the time of the crawl."""
    assert report.changes
    changes, known = report.changes, report.changes.changed + report.changes.unchanged
    if known < _FEWEST_TO_SUSPECT:
        return []
    alone = [name for name, count in changes.sole_fields.items() if 2 * count > known]
    return alone or [name for name, count in changes.changed_fields.items() if 10 * count >= 9 * known]


def _are_related(path: str, other: str) -> bool:
    return path == other or path in parents_of(other) or other in parents_of(path)


def _ids(count: int) -> str:
    return "1 id" if count == 1 else f"{count:,} ids"
