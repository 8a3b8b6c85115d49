"""Which failures of Scrapy Cloud are temporary, and how long to wait before a retry."""

import functools
import inspect
import logging
import os
import random
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Any, TypeVar, cast

from issuary._signals import stop_request

logger = logging.getLogger("issuary")

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])

_LONGEST_RETRY_AFTER_SECS = 3600
_MOST_REFUSALS = 6
"""How many times in a row an API key that has worked may get a 401 before we give up."""
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504, *range(520, 530)}

_patient = ContextVar("patient", default=True)


@contextmanager
def single_attempt() -> Iterator[None]:
    """Do not retry within the block, as for a request that the next cycle makes again anyway."""
    token = _patient.set(False)
    try:
        yield
    finally:
        _patient.reset(token)


def is_cloud_error(error: BaseException) -> bool:
    """Whether python-scrapinghub raised the error. If it has not been imported it cannot have, so do not import it."""
    client_errors = sys.modules.get("scrapinghub.client.exceptions")
    return client_errors is not None and isinstance(error, client_errors.ScrapinghubAPIError)


def _response_of(error: BaseException) -> Any:
    return getattr(getattr(error, "http_error", error), "response", None)


def status_of(error: BaseException) -> int | None:
    return getattr(_response_of(error), "status_code", None)


def is_transient(error: BaseException) -> bool:
    import requests
    from scrapinghub.client.exceptions import ServerError

    if getattr(error, "retries_are_used_up", False) or hasattr(
        getattr(error, "http_error", None), "retries_are_used_up"
    ):
        return False
    if status := status_of(error):
        return status in _TRANSIENT_STATUSES or getattr(error, "key_has_worked", False)
    broken_off = requests.exceptions.ChunkedEncodingError, requests.exceptions.ContentDecodingError
    transient = ServerError, requests.HTTPError, requests.ConnectionError, requests.Timeout, *broken_off
    return isinstance(error, transient) and not isinstance(error, requests.exceptions.SSLError)


class Backoff:
    """The waits of one operation: from a second, doubling up to `DASH_RETRY_WAIT_SECS`, or as the server asks."""

    def __init__(self) -> None:
        self.failures = self._refusals = 0

    def delay_after(self, error: Exception) -> float:
        """The seconds to wait before a retry. Raises the error if it is permanent, or if the attempts are used up."""
        if status_of(error) != 401:
            self._refusals = 0
        elif self.failures:
            self._refusals += 1
        else:
            self._refusals = 1
        self.failures += 1
        attempts = int(os.environ.get("DASH_RETRY_MAX", 1440)) if _patient.get() else 1
        if not is_transient(error):
            raise error
        if self.failures >= attempts or self._refusals >= _MOST_REFUSALS:
            # A retry around this one must not start the count again.
            error.retries_are_used_up = True  # type: ignore[attr-defined]
            raise error
        longest = float(os.environ.get("DASH_RETRY_WAIT_SECS", 60))
        delay = max(min(longest, 2 ** min(self.failures - 1, 20)) * random.uniform(0.75, 1), _asked_wait(error))
        level = logging.getLevelNamesMapping().get(
            os.environ.get("DASH_RETRY_LOGGING_LEVEL", "").upper(), logging.ERROR
        )
        # The reply's text is not logged, as it could echo the request.
        cause = f"status {status}" if (status := status_of(error)) else type(error).__name__
        logger.log(level, "Scrapy Cloud failed (%s). Attempt %d follows in %.1f s.", cause, self.failures + 1, delay)
        return delay

    def wait_after(self, error: Exception) -> None:
        stop_request.sleep(self.delay_after(error))


def _asked_wait(error: Exception) -> float:
    from email.utils import parsedate_to_datetime

    asked = getattr(_response_of(error), "headers", {}).get("Retry-After", "0").strip()
    try:
        seconds = int(asked) if asked.isdecimal() else parsedate_to_datetime(asked).timestamp() - time.time()
    except ValueError:
        return 0
    return min(seconds, _LONGEST_RETRY_AFTER_SECS)


def retrying(call: Callable[[], T]) -> T:
    backoff = Backoff()
    while True:
        try:
            return call()
        except Exception as error:
            backoff.wait_after(error)


def dash_retry_decorator(function: Function) -> Function:
    """Retry a function, coroutine or generator after a temporary failure of Scrapy Cloud.

    A generator is started again, and as many values as it had already yielded are skipped.
    """

    def plain(*args: Any, **kwargs: Any) -> Any:
        return retrying(lambda: function(*args, **kwargs))

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        backoff, given = Backoff(), 0
        while True:
            try:
                for value in islice(function(*args, **kwargs), given, None):
                    given += 1
                    backoff.failures = 0
                    yield value
                return
            except Exception as error:
                backoff.wait_after(error)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        import asyncio

        backoff = Backoff()
        while True:
            try:
                return await function(*args, **kwargs)
            except Exception as error:
                await asyncio.sleep(backoff.delay_after(error))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        import asyncio

        backoff, given = Backoff(), 0
        while True:
            try:
                position = 0
                async for value in function(*args, **kwargs):
                    position += 1
                    if position > given:
                        given = position
                        backoff.failures = 0
                        yield value
                return
            except Exception as error:
                await asyncio.sleep(backoff.delay_after(error))

    wrapper: Callable[..., Any] = plain
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    return cast(Function, functools.wraps(function)(wrapper))
