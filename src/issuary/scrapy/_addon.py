"""What Scrapy loads from `ADDONS`."""

from scrapy.exceptions import NotConfigured
from scrapy.settings import BaseSettings

from issuary.scrapy._invocation import is_trying_out
from issuary.scrapy._options import keys_in

_NEAREST_TO_THE_ENGINE = 1
"""The order of a spider middleware that sees only the requests which the others have let through."""


class Addon:
    """Delivers each crawl's items as `issuary.changes` or `issuary.dedupe` would, by the setting `ISSUARY`."""

    def update_settings(self, settings: BaseSettings) -> None:
        """Add the components. Scrapy calls this once for each crawl, before the spider opens."""
        if is_trying_out():
            raise NotConfigured
        if not (keys := keys_in(settings)):
            is_turned_off = "ISSUARY" in settings
            raise NotConfigured if is_turned_off else NotConfigured("The setting ISSUARY is missing.")
        settings["EXTENSIONS"]["issuary.scrapy._extension.Extension"] = 0
        if keys.get("skip_known"):
            settings["SPIDER_MIDDLEWARES"]["issuary.scrapy._middleware.SkipKnown"] = _NEAREST_TO_THE_ENGINE
