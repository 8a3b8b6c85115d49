"""From a round's tally to its report, and from that to words."""

from collections.abc import Iterator
from datetime import UTC, datetime

from shub_workflow import _clock
from shub_workflow._engine.state.rounds import RoundReport, Tally

_UNREPORTED = ("input_source",)
_MOST_REASONS = 5
_FEWEST_TO_SUSPECT = 5


def report_of(number: int, source: str, tally: Tally, doubts: list[str], has_stamps: bool) -> RoundReport:
    left_out = (*_UNREPORTED, *["id"] * has_stamps)
    reasons = list(dict.fromkeys(tally.incomplete + doubts))
    more = [f"and {len(reasons) - _MOST_REASONS:,} more reasons"] * (len(reasons) > _MOST_REASONS)
    return RoundReport(
        round=number,
        source=source,
        ended_at=datetime.fromtimestamp(_clock.now(), UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        records=tally.records,
        rejected=tally.rejected,
        filled={name: round(count / tally.sampled, 3) for name, count in tally.filled.items() if name not in left_out},
        incomplete=reasons[:_MOST_REASONS] + more,
    )


def title_of(report: RoundReport) -> str:
    title = "The empty crawl" if is_empty(report) else f"Round {report.round}"
    return f"{title} of {report.source}" if report.source else title


def is_empty(report: RoundReport) -> bool:
    """Such a crawl is no round. Its report is not archived."""
    return not (report.records or report.rejected)


def trouble_with(report: RoundReport) -> str:
    """One sentence, for a report that needs a person."""
    if is_empty(report):
        crawl, reasons = f"The crawl of {report.source}" if report.source else "The crawl", "; ".join(report.incomplete)
        return f"{crawl} has no records{reasons and f' ({reasons})'}, so it is no round, and no id goes."
    what = []
    if report.failures:
        what.append(
            f"{'is held' if report.outcome == 'held' else 'failed its checks'}, as {'; '.join(report.failures)}"
        )
    if report.changes and (count := report.changes.withheld):
        reason = (
            ""
            if report.incomplete or (report.failures and report.outcome == "published")
            else ", as that is over a fifth of them"
        )
        what.append(f"withholds the removal of {count:,} id{'s' * (count > 1)}{reason}")
    return f"{title_of(report)} {'. It '.join(what)}."


def fields_that_always_change(report: RoundReport) -> Iterator[str]:
    """Such as the time of the crawl."""
    if (changes := report.changes) and (compared := changes.changed + changes.unchanged) >= _FEWEST_TO_SUSPECT:
        yield from (name for name, count in changes.changed_fields.items() if 10 * count >= 9 * compared)
