"""The spider middleware of `skip_known`.

It drops a request as the spider yields it. So no errback is called and no failure is counted, and the retries and
redirects of a request that was let through never come here.
"""

from collections.abc import AsyncIterator, Iterable, Iterator
from typing import Any, Self

from scrapy import Request
from scrapy.crawler import Crawler

from issuary.scrapy._extension import Extension


class SkipKnown:
    """Leaves out the requests for known records. It has each method as old and as new releases of Scrapy call it."""

    def __init__(self, extension: Extension) -> None:
        self._extension = extension

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(next(one for one in crawler.extensions.middlewares if isinstance(one, Extension)))

    def process_start_requests(self, start_requests: Iterable[Any], spider: object = None) -> Iterator[Any]:
        return (output for output in start_requests if self._is_kept(output, None))

    async def process_start(self, start: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for output in start:
            if self._is_kept(output, None):
                yield output

    def process_spider_output(self, response: object, result: Iterable[Any], spider: object = None) -> Iterator[Any]:
        return (output for output in result if self._is_kept(output, response))

    async def process_spider_output_async(
        self, response: object, result: AsyncIterator[Any], spider: object = None
    ) -> AsyncIterator[Any]:
        async for output in result:
            if self._is_kept(output, response):
                yield output

    def _is_kept(self, output: Any, response: object) -> bool:
        return not (isinstance(output, Request) and self._extension.skips(output, response))
