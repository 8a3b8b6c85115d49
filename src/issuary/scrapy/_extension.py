"""The extension that joins a crawl to Scrapy's signals. Its methods stand in the order in which they are called."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.spiders import SitemapSpider
from scrapy.utils.defer import deferred_from_coro
from twisted.internet.threads import deferToThread

from issuary._stages.plan import id_fields_of
from issuary.errors import ConfigurationError
from issuary.scrapy._crawl import FAILED, Crawl
from issuary.scrapy._evidence import SKIPPED, Ending, ErrorWatch, QuietLossWatch
from issuary.scrapy._exporting import Exporter
from issuary.scrapy._invocation import running_command, set_exit_status, spider_arguments
from issuary.scrapy._options import keys_in, options_of
from issuary.scrapy._owner import owner_of
from issuary.scrapy._project_settings import check_failures_are_counted, check_pages_are_fresh
from issuary.scrapy._skipping import Skipper
from issuary.scrapy._spool import ITEMS
from issuary.scrapy._stage import checked_plan

T = TypeVar("T")


class Extension:
    """Spools a spider's items, and has them delivered when it closes."""

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        """What this raises stops the crawl before its first request. Scrapy would only log an error in a signal."""
        try:
            return cls(crawler)
        except ConfigurationError as error:
            raise ConfigurationError(f"ISSUARY: {error}") from None

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.spider
        spider, settings = crawler.spider, crawler.settings
        self._crawler, self._stats, self._command = crawler, crawler.stats, running_command()
        self._options = options_of(keys_in(settings), spider)
        self._plan, id_fields = checked_plan(self._options), id_fields_of(self._options.stage)
        if not self._plan.config.is_dry_run:
            check_pages_are_fresh(settings)
        if self._plan.rounds.tracks_changes:
            check_failures_are_counted(settings)
        self._exporter = Exporter(settings)
        if self._exporter.titles and not self._plan.config.handling.explodes:
            _check_id_is_exported(id_fields.names, list(self._exporter.titles.values()))
        # Without changes nothing can seem gone, so crawls with any arguments may share their ids.
        arguments = spider_arguments(crawler) if self._plan.rounds.tracks_changes else {}
        self._crawl = Crawl(self._options, self._plan, owner_of(spider.name, arguments), settings.get("JOBDIR"))
        self._skipper = Skipper(id_fields, self._crawl.writer) if self._options.skip_days else None
        self._errors, self._quiet_losses = ErrorWatch(spider), QuietLossWatch(self._stats)
        self._has_opened = self._is_stopping = False

        crawler.signals.connect(self.spider_opened, signals.spider_opened)
        crawler.signals.connect(self.item_scraped, signals.item_scraped)
        crawler.signals.connect(self._errors.item_error, signals.item_error)
        crawler.signals.connect(self._errors.spider_error, signals.spider_error)
        crawler.signals.connect(self._quiet_losses.response_downloaded, signals.response_downloaded)
        crawler.signals.connect(self._quiet_losses.request_dropped, signals.request_dropped)
        if isinstance(spider, SitemapSpider):  # Each receiver of this signal slows every page.
            crawler.signals.connect(self._quiet_losses.response_received, signals.response_received)
        if self._skipper:
            crawler.signals.connect(self._skipper.request_dropped, signals.request_dropped)
            crawler.signals.connect(self._skipper.request_reached_downloader, signals.request_reached_downloader)
            crawler.signals.connect(self._skipper.response_received, signals.response_received)
            crawler.signals.connect(self.page_failed, signals.spider_error)
            crawler.signals.connect(self.page_failed, signals.item_error)
        crawler.signals.connect(self.spider_closed, signals.spider_closed)

    async def spider_opened(self) -> None:
        self._has_opened = True
        self._errors.start()
        self._crawl.begin()
        if self._skipper and self._options.skip_days:
            await _off_the_reactor(partial(self._skipper.load, self._plan, self._options.skip_days))

    def skips(self, request: Request, response: object) -> bool:
        """Say whether a request is for a known record, and count it if so. A start request has no `response`."""
        if not (self._skipper and self._skipper.skips(request, _meta_of(response))):
            return False
        self._stats.inc_value(SKIPPED)
        return True

    def item_scraped(self, item: Any, response: Any) -> None:
        """An item has passed all pipelines."""
        if self._options.item_classes and not isinstance(item, self._options.item_classes):
            return
        self._crawl.note_class(type(item))
        self._crawl.writer.add(ITEMS, line := self._exporter.line_of(item))
        if self._skipper:
            self._skipper.note_item(line, _meta_of(response))
        if self._crawl.writer.failure and not self._is_stopping:
            self._stop("issuary_spool_failed")

    def page_failed(self, response: object) -> None:
        """A callback or an item pipeline has raised."""
        if self._skipper:
            self._skipper.note_failure(_meta_of(response))

    def _stop(self, reason: str) -> None:
        self._is_stopping = True
        engine: Any = self._crawler.engine
        if hasattr(engine, "close_spider_async"):
            deferred_from_coro(engine.close_spider_async(reason=reason))
        else:
            engine.close_spider(self._crawler.spider, reason)

    async def spider_closed(self, reason: str, error: bool = False) -> None:
        """Scrapy waits for this before it logs the stats."""
        if not self._has_opened:  # Another component has failed to start, so there was no crawl.
            self._crawl.abandon()
            return
        stats = dict(self._stats.get_stats()) | {"finish_reason": reason, "finish_reason_error": error}
        ending, news = Ending(reason, stats, self._errors.stop()), FAILED
        try:
            if self._skipper:
                self._skipper.close()
            news = await _off_the_reactor(partial(self._crawl.close, ending))
        finally:
            for name, value in {"outcome": news.outcome, **news.counts}.items():
                self._stats.set_value(f"issuary/{name}", value)
            set_exit_status(self._command, news.exit_status)


def _meta_of(response: object) -> dict[str, Any]:
    """The meta of a response's request. An errback has a failure in place of a response, and a start has None."""
    return getattr(getattr(response, "request", None), "meta", {})


def _check_id_is_exported(id_names: list[str], exported: list[str]) -> None:
    for name in id_names:
        if not any(name == field or name.startswith(f"{field}.") for field in exported):
            raise ConfigurationError(f"FEED_EXPORT_FIELDS lacks {name}, so no record would have an id. Add it there.")


async def _off_the_reactor(work: Callable[[], T]) -> T:
    """Run a function in a thread. Scrapy runs this coroutine with asyncio if it has that, and with Twisted if not."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        loop = None
    if loop:
        return await loop.run_in_executor(None, work)
    result: T = await deferToThread(work)
    return result
