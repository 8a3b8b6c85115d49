"""Whether a spider job saw all of its site. If it did not, a record that it lacks may still exist."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from issuary._cloud.jobs import outcome_of
from issuary._cloud.page_counts import PageCount, count_pages
from issuary._cloud.retries import status_of

if TYPE_CHECKING:
    from scrapinghub import ScrapinghubClient

_FEW_PERCENT = 2


class Gap(NamedTuple):
    """The part of its site that a job did not see."""

    reason: str
    """A clause, such as "job 1/2/3 ended as banned"."""
    is_small: bool
    """Whether the job lost only a few pages."""


class GapRule(NamedTuple):
    """What the user accepts of a job."""

    complete_outcomes: Sequence[str] = ()
    """The close reasons, besides `finished`, of a job that came to the end of its site."""
    max_lost_pages: int | None = None
    """The most lost pages that still count as a few. With None, that is 2% of the job's pages."""


def gap_in(job: Mapping[str, Any], rule: GapRule, errors_logged: Callable[[], Iterable[str]]) -> Gap | None:
    """The gap that an ended spider job leaves, or None if it saw all of its site.

    `job` is a row of a listing, with `key`, `close_reason` and `scrapystats`. `errors_logged` gives the messages that
    the job logged as errors. It is called at most once, and only if the stats count errors that they do not explain.
    """
    name, stats = f"job {job['key']}", job.get("scrapystats") or {}
    outcome = outcome_of(job)
    return gap_at_end(name, outcome, stats, rule) or gap_among(name, count_pages(stats, errors_logged), rule)


def gap_at_end(name: str, outcome: str, stats: Mapping[str, Any], rule: GapRule) -> Gap | None:
    """The gap that a crawl leaves by the way in which it ended. `name` is what the reason calls the crawl."""
    for reason in (outcome, stats.get("finish_reason", outcome)):
        if reason != "finished" and reason not in rule.complete_outcomes:
            return Gap(f"{name} ended as {reason}", is_small=False)
    if stats.get("finish_reason_error"):
        return Gap(f"{name} ended as {outcome}, but Scrapy marked it as failed", is_small=False)
    return None


def gap_among(name: str, pages: PageCount, rule: GapRule) -> Gap | None:
    """The gap that a crawl leaves by the pages that it lost. `name` is what the reason calls the crawl."""
    if pages.start_has_failed:
        return Gap(f"{name} raised an exception while it made its start requests", is_small=False)
    if not pages.lost:
        return None
    causes = ", ".join(f"{count:,} {cause}" for cause, count in pages.causes.items())
    loss = f"{name} lost {pages.lost:,} of {pages.asked_for:,} {'page' if pages.asked_for == 1 else 'pages'} ({causes})"
    if rule.max_lost_pages is None:
        return Gap(loss, is_small=pages.lost * 100 <= pages.asked_for * _FEW_PERCENT)
    if pages.lost <= rule.max_lost_pages:
        return Gap(loss, is_small=True)
    return Gap(f"{loss}, and max_lost_pages is {rule.max_lost_pages:,}", is_small=False)


def errors_logged_by(client: "ScrapinghubClient", key: str) -> Iterator[str]:
    """The messages that a job logged at the level ERROR or above. The cloud leaves out the rest of the log."""
    try:
        for entry in client.get_job(key).logs.iter(level="ERROR"):
            yield entry.get("message", "")
    except Exception as error:
        # A job that was deleted since it was listed has no log.
        if status_of(error) != 404:
            raise
