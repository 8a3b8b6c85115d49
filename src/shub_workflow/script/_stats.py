"""Scrapy's stats collector, outside a crawl."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scrapy.settings import Settings
    from scrapy.statscollectors import StatsCollector


def build_collector(settings: "Settings", before_reading: Callable[[], None]) -> "StatsCollector":
    """Build the project's stats collector. Each read first calls `before_reading`, which adds the latest counts."""
    from scrapy.signalmanager import SignalManager
    from scrapy.utils.misc import load_object

    configured: Any = load_object(settings["STATS_CLASS"])

    class UpToDateCollector(configured):  # type: ignore[misc]
        """The configured collector, brought up to date whenever it is read."""

        def get_value(self, *args: Any, **kwargs: Any) -> Any:
            before_reading()
            return super().get_value(*args, **kwargs)

        def get_stats(self, *args: Any, **kwargs: Any) -> Any:
            before_reading()
            return super().get_stats(*args, **kwargs)

    crawler = SimpleNamespace(settings=settings, spider=None, signals=SignalManager())
    return UpToDateCollector(crawler)
