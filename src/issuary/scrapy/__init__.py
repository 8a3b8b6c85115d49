"""The Scrapy add-on. With it, each `scrapy crawl` is one round."""

from issuary.scrapy._addon import Addon

__all__ = ["Addon"]
