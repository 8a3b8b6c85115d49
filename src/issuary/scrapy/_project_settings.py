"""The settings of Scrapy's own under which a crawl would mislead its delivery."""

from scrapy.extensions.httpcache import DummyPolicy
from scrapy.settings import BaseSettings
from scrapy.statscollectors import DummyStatsCollector
from scrapy.utils.misc import load_object

from issuary.errors import ConfigurationError

_LONGEST_CACHING_SECS = 12 * 3600
"""Well under a day, so that no daily crawl is answered with the pages of the one before."""


def check_pages_are_fresh(settings: BaseSettings) -> None:
    """Raise if the HTTP cache would answer with old pages, and never ask the site."""
    if not settings.getbool("HTTPCACHE_ENABLED") or load_object(settings["HTTPCACHE_POLICY"]) is not DummyPolicy:
        return
    if not 0 < settings.getint("HTTPCACHE_EXPIRATION_SECS") <= _LONGEST_CACHING_SECS:
        raise ConfigurationError(
            "HTTPCACHE_ENABLED is on, so the pages of an earlier day would be delivered as today's. Turn it off, or "
            f"set HTTPCACHE_EXPIRATION_SECS to between 1 and {_LONGEST_CACHING_SECS}. To work on the spider with "
            "cached pages and deliver nothing, give -s 'ISSUARY={}'."
        )


def check_failures_are_counted(settings: BaseSettings) -> None:
    """Raise if the stats would not show the pages that the crawl loses."""
    harm = "so lost pages would go unnoticed, and their records would seem gone. Remove that setting."
    if not settings.getbool("DOWNLOADER_STATS"):
        raise ConfigurationError(f"DOWNLOADER_STATS is off, {harm}")
    if load_object(settings["STATS_CLASS"]) is DummyStatsCollector:
        raise ConfigurationError(f"STATS_CLASS keeps no stats, {harm}")
