"""Blocking calls to the cloud, side by side."""

import os
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import cache, partial
from typing import TYPE_CHECKING, TypeVar

from issuary._cloud.client import CONCURRENT_CALLS
from issuary._signals import Stopped, stop_request

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


@cache
def _pool() -> "ThreadPoolExecutor":
    """Our own pool of threads. That of asyncio is sized by the number of cores, which is too few for waiting calls."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(CONCURRENT_CALLS, "issuary-cloud")


# Threads do not survive a fork, and their pool would wait for them.
os.register_at_fork(after_in_child=_pool.cache_clear)


async def in_thread(call: Callable[[], T]) -> T:
    import asyncio

    called_off = threading.Event()
    in_callers_context = partial(copy_context().run, stop_request.call_until, called_off, call)
    try:
        return await asyncio.get_running_loop().run_in_executor(_pool(), in_callers_context)
    except Stopped:
        # Left as it is, it would tear down the event loop before the script has closed.
        raise asyncio.CancelledError from None
    finally:
        called_off.set()  # A call that nobody awaits any longer must not go on retrying.
