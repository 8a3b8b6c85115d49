"""How many pages a spider asked for, and how many of them it lost, worked out from Scrapy's stats and log.

Scrapy has no such count. Its downloader counts every attempt, for pages and for anything else. So the lost pages are
the failed attempts, less those that were tried again and those that were for no page.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

_NO_ANSWER = "with no answer"
_PAGE_IS_NO_MORE = ("404", "410")
_REDIRECTS = ("301", "302", "303", "307", "308")
_FAILED_SESSION_STARTS = ("init/failed", "init/over-limit", "init/server-error")

# In a job's log, each message starts with the name of its logger. So a spider's own errors never look like these.
_DOWNLOAD_ERROR = "[scrapy.core.scraper] Error downloading "
_PIPELINE_ERROR = "[scrapy.core.scraper] Error processing "
_START_ERRORS = (
    "[scrapy.core.engine] Error while obtaining start requests",
    "[scrapy.core.engine] Error while reading start items and requests",
)


class PageCount(NamedTuple):
    asked_for: int
    causes: dict[str, int]
    """The number of failures for each cause, which is a phrase such as "with status 403"."""
    start_has_failed: bool
    """Whether the spider raised among its start requests. Older releases of Scrapy call such a job finished."""

    @property
    def lost(self) -> int:
        """How many pages were lost. One page can fail several times, as when a pipeline raises for each item."""
        return min(sum(self.causes.values()), self.asked_for)


class Logged(NamedTuple):
    """The failures that Scrapy logs, and does not always count in its stats."""

    download_errors: int = 0
    pipeline_errors: int = 0
    start_has_failed: bool = False


def count_pages(scrapystats: Mapping[str, Any], errors_logged: Callable[[], Iterable[str]]) -> PageCount:
    """Count a job's pages. `errors_logged` is called only if the stats count errors that they do not explain."""
    stats = _Stats(scrapystats)
    is_explained = stats["log_count/ERROR"] <= _explained_errors(stats, _failed_downloads(stats))
    return count_pages_given(scrapystats, read_log(() if is_explained else errors_logged()))


def count_pages_given(scrapystats: Mapping[str, Any], logged: Logged) -> PageCount:
    """Count a crawl's pages, given the errors that its stats do not show."""
    stats = _Stats(scrapystats)
    causes = _failed_downloads(stats)

    # The downloader's stats miss an exception that a middleware raises for a response, such as one for broken gzip.
    causes[_NO_ANSWER] = max(causes[_NO_ANSWER], logged.download_errors)
    causes["given up after retries"] = max(0, _given_up(stats) - causes.total())
    causes["whose callback raised"] = _without_ignored(stats.spider_exceptions).total()
    causes["where an item pipeline raised"] = logged.pipeline_errors

    answered = stats["response_received_count"] - stats["robotstxt/response_count"] - stats.files_downloaded
    asked_for = answered + causes[_NO_ANSWER] if answered > 0 else causes.total()
    return PageCount(asked_for, dict(+causes), logged.start_has_failed)


class _Stats:
    """The counts among a job's stats. One that is missing is 0."""

    def __init__(self, stats: Mapping[str, Any]) -> None:
        self._counts = Counter({key: value for key, value in stats.items() if isinstance(value, int)})
        self.statuses = self.under("downloader/response_status_count/")
        self.exceptions = self.under("downloader/exception_type_count/")
        self.robots_statuses = self.under("robotstxt/response_status_count/")
        self.robots_exceptions = self.under("robotstxt/exception_count/").total()
        self.spider_exceptions = self.under("spider_exceptions/")
        del self.spider_exceptions["count"]
        self.files_downloaded = self["file_status_count/downloaded"] + self["file_status_count/cached"]

        # The reason for a retry is "503 Service Unavailable", an exception's class, or any word of the spider's.
        self.retried_statuses = Counter[str]()
        self.retried_exceptions = Counter[str]()
        self.other_retries = 0
        for reason, count in self.under("retry/reason_count/").items():
            if (status := reason.partition(" ")[0]) in self.statuses:
                self.retried_statuses[status] += count
            elif reason in self.exceptions:
                self.retried_exceptions[reason] += count
            else:
                self.other_retries += count

    def __getitem__(self, key: str) -> int:
        return self._counts[key]

    def under(self, prefix: str) -> Counter[str]:
        return Counter({key.removeprefix(prefix): n for key, n in self._counts.items() if key.startswith(prefix)})


def _failed_downloads(stats: _Stats) -> Counter[str]:
    """The pages whose last attempt ended in a bad status or in an exception, by cause."""
    # Scrapy counts a status as ignored only if it reached the spider, and no errback took it. Those are surely lost.
    surely_lost = _bad_statuses(stats.under("httperror/response_ignored_status_count/"))
    others = _bad_statuses(stats.statuses - stats.retried_statuses - stats.robots_statuses) - surely_lost
    retried_by_middlewares = min(_responses_held_back(stats), others.total())
    others = _less(others, retried_by_middlewares)

    exceptions = _without_ignored(stats.exceptions - stats.retried_exceptions).total()
    others[_NO_ANSWER] = max(0, exceptions - stats.robots_exceptions - _failed_session_starts(stats))
    other_retries = max(0, stats.other_retries - retried_by_middlewares)
    return surely_lost + _less(others, other_retries + _failed_files(stats))


def _bad_statuses(statuses: Counter[str]) -> Counter[str]:
    bad = (status for status in statuses if status.isdecimal() and int(status) >= 400)
    return Counter({f"with status {one}": statuses[one] for one in sorted(bad) if one not in _PAGE_IS_NO_MORE})


def _without_ignored(exceptions: Counter[str]) -> Counter[str]:
    return Counter({name: count for name, count in exceptions.items() if "IgnoreRequest" not in name})


def _less(causes: Counter[str], excused: int) -> Counter[str]:
    """Take a number of failures away, where the stats do not say which cause they had."""
    left = Counter[str]()
    for cause, count in causes.items():
        left[cause] = max(0, count - excused)
        excused = max(0, excused - count)
    return left


def _responses_held_back(stats: _Stats) -> int:
    """The responses that a project's own middleware kept from the spider, usually to ask again through a new proxy."""
    redirects = sum(stats.statuses[status] for status in _REDIRECTS)
    accounted_for = stats["response_received_count"] + redirects + stats.retried_statuses.total()
    return max(0, stats.statuses.total() - accounted_for)


def _failed_session_starts(stats: _Stats) -> int:
    """The failed requests with which scrapy-zyte-api tried to open a session. They are for no page."""
    sessions = stats.under("scrapy-zyte-api/sessions/")
    return sum(count for key, count in sessions.items() if key.endswith(_FAILED_SESSION_STARTS))


def _failed_files(stats: _Stats) -> int:
    """The attempts of a media pipeline that gave no file. Like those for robots.txt, they bypass the scheduler."""
    if not (stats["file_count"] and stats["scheduler/dequeued"]):
        return 0
    ignored = stats.exceptions.total() - _without_ignored(stats.exceptions).total()
    unscheduled = stats["downloader/request_count"] + ignored - stats["scheduler/dequeued"]
    return max(0, unscheduled - stats["robotstxt/request_count"] - stats.files_downloaded)


def _given_up(stats: _Stats) -> int:
    """The pages whose retries ran out. That includes those that a spider retried although their status was 200."""
    if not stats.other_retries and stats.statuses:
        return 0  # Each ended in a status or an exception, and is counted by that.
    last_statuses = stats.statuses - stats.retried_statuses
    no_loss = stats.robots_exceptions + _failed_files(stats)
    for status in stats.retried_statuses:
        no_loss += last_statuses[status] if status in _PAGE_IS_NO_MORE else stats.robots_statuses[status]
    return stats["retry/max_reached"] - no_loss


def _explained_errors(stats: _Stats, causes: Counter[str]) -> int:
    """How many errors Scrapy has logged for the failures that its stats show."""
    return stats["retry/max_reached"] + stats.spider_exceptions.total() + stats.robots_exceptions + causes[_NO_ANSWER]


def read_log(errors: Iterable[str]) -> Logged:
    """Count the messages that tell of a loss. Each starts with the name of its logger, in square brackets."""
    download_errors = pipeline_errors = 0
    start_has_failed = False
    for message in errors:
        if message.startswith(_DOWNLOAD_ERROR):
            download_errors += 1
        elif message.startswith(_PIPELINE_ERROR):
            pipeline_errors += 1
        elif message.startswith(_START_ERRORS):
            start_has_failed = True
    return Logged(download_errors, pipeline_errors, start_has_failed)
