"""What tells whether a crawl saw all of its site: Scrapy's stats, and the errors that those do not count."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.statscollectors import StatsCollector

from issuary._cloud.gaps import Gap, GapRule, gap_among, gap_at_end
from issuary._cloud.page_counts import Logged, count_pages_given, read_log

SKIPPED = "issuary/skipped"
"""The stat that counts the requests which `skip_known` has left out."""

_CIRCULAR_REDIRECTS, _FALSE_SITEMAPS = "issuary/circular_redirects", "issuary/false_sitemaps"
_NAME = "the crawl"
_LOGGERS = ("scrapy.core.engine", "scrapy.core.scraper")
_PAUSES = (
    *("shutdown", "memusage_exceeded"),
    *("closespider_timeout", "closespider_itemcount", "closespider_pagecount"),
)
"""The reasons for which a crawl stops although nothing is wrong with its site."""


class Ending(NamedTuple):
    """How one run of a spider ended."""

    reason: str
    stats: Mapping[str, Any]
    errors: Logged

    def is_at_end_of_site(self, rule: GapRule) -> bool:
        """Whether a run that resumed this one would have nothing left to fetch."""
        return self.reason in ("finished", "start_error", *rule.complete_outcomes)

    @property
    def is_plain_pause(self) -> bool:
        return self.reason in _PAUSES


class Evidence(msgspec.Struct):
    """The evidence of a crawl so far. Under `JOBDIR`, a crawl may take several runs."""

    counts: dict[str, int] = {}
    errors: Logged = Logged()
    losses: list[str] = []

    def add_pause(self, ending: Ending) -> None:
        """Add a run that another is to resume."""
        self._add(ending)
        stats = Counter({key: value for key, value in ending.stats.items() if isinstance(value, int)})
        # Scrapy stores neither the requests that it cannot pickle, nor those that a second Ctrl-C cancels.
        in_memory = stats["scheduler/enqueued/memory"] - stats["scheduler/dequeued/memory"]
        if (forgotten := in_memory + stats["downloader/request_dropped_count"]) > 0:
            self.losses.append(f"Scrapy forgot {forgotten:,} of the crawl's requests when it was paused")
        if not ending.is_plain_pause:
            self.losses.append(f"a part of the crawl ended as {ending.reason}")

    def add_kill(self) -> None:
        """Add a run that was killed. Scrapy takes the requests that were under way for done, so they are lost."""
        self.losses.append("a part of the crawl was killed")

    def add_end(self, ending: Ending, rule: GapRule) -> list[Gap]:
        """Add the crawl's last run, and return the gaps of the whole crawl."""
        self._add(ending)
        pages = count_pages_given(self.counts, self.errors)
        counts = Counter(self.counts)
        quiet_losses = Counter(
            {"redirected in a circle": counts[_CIRCULAR_REDIRECTS], "with no sitemap in it": counts[_FALSE_SITEMAPS]}
        )
        # Skipped pages count, or one lost page among the few that were fetched would be an alarm.
        asked_for = pages.asked_for + counts[_CIRCULAR_REDIRECTS] + counts[SKIPPED]
        pages = pages._replace(asked_for=asked_for, causes=pages.causes | +quiet_losses)
        gap = gap_at_end(_NAME, ending.reason, ending.stats, rule) or gap_among(_NAME, pages, rule)
        return [Gap(reason, is_small=False) for reason in self.losses] + ([gap] if gap else [])

    def _add(self, ending: Ending) -> None:
        for key, value in ending.stats.items():
            if type(value) is int and isinstance(key, str):
                self.counts[key] = self.counts.get(key, 0) + value
        self.errors = Logged(
            self.errors.download_errors + ending.errors.download_errors,
            self.errors.pipeline_errors + ending.errors.pipeline_errors,
            self.errors.start_has_failed or ending.errors.start_has_failed,
        )


def has_come_full_circle(request: Request) -> bool:
    """Whether redirects have led the request back to an address that it had before."""
    return request.url in request.meta.get("redirect_urls", ())


class QuietLossWatch:
    """Counts in the stats the lost pages that Scrapy takes for no failure, and that no callback of the user's sees."""

    def __init__(self, stats: StatsCollector) -> None:
        self._stats = stats

    def response_downloaded(self, response: Response, request: Request) -> None:
        """Scrapy's signal for each download. It gives up a request that is redirected once more than is allowed."""
        if request.meta.get("redirect_ttl") == 0 and 300 <= response.status < 400:
            self._stats.inc_value(_CIRCULAR_REDIRECTS)

    def request_dropped(self, request: Request) -> None:
        """Scrapy's signal that a request repeats another. If that one was redirected to it, neither gets the page."""
        if has_come_full_circle(request):
            self._stats.inc_value(_CIRCULAR_REDIRECTS)

    def response_received(self, response: Response, request: Request) -> None:
        """Scrapy's signal for each answer. `SitemapSpider` takes a block page for a sitemap that lists nothing."""
        is_for_sitemap = getattr(request.callback, "__name__", None) == "_parse_sitemap"
        if not is_for_sitemap or not 200 <= response.status < 300 or response.url.endswith("/robots.txt"):
            return
        start = response.body[:1024].lower()
        if not start or b"<html" in start or b"<!doctype html" in start:
            self._stats.inc_value(_FALSE_SITEMAPS)


class ErrorWatch(logging.Filter):
    """Counts one spider's errors. As a filter of Scrapy's loggers, it sees them whatever `LOG_LEVEL` is."""

    def __init__(self, spider: Spider) -> None:
        super().__init__()
        self._spider = spider
        self._download_errors = self._pipeline_errors = 0
        self._start_has_failed = False

    def start(self) -> None:
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(self)

    def stop(self) -> Logged:
        for name in _LOGGERS:
            logging.getLogger(name).removeFilter(self)
        return Logged(self._download_errors, self._pipeline_errors, self._start_has_failed)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and getattr(record, "spider", None) is self._spider:
            logged = read_log([f"[{record.name}] {record.msg}"])
            self._download_errors += logged.download_errors
            self._start_has_failed |= logged.start_has_failed
        return True

    def item_error(self) -> None:
        """Scrapy's signal that an item pipeline has raised."""
        self._pipeline_errors += 1

    def spider_error(self, response: object) -> None:
        """Scrapy's signal that the spider has raised. Newer releases send it for start requests, with no response."""
        self._start_has_failed |= response is None
