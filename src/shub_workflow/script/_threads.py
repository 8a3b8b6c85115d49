"""Blocking calls to the cloud, side by side."""

import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from shub_workflow._cloud.client import CONCURRENT_CALLS
from shub_workflow._signals import Stopped, stop_request

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


@cache
def _pool() -> "ThreadPoolExecutor":
    """asyncio's own is sized by the number of cores, which has nothing to do with waiting for a server."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(CONCURRENT_CALLS, "issuary-cloud")


async def in_thread(call: Callable[[], T]) -> T:
    import asyncio

    called_off = threading.Event()
    try:
        return await asyncio.get_running_loop().run_in_executor(_pool(), stop_request.call_until, called_off, call)
    except Stopped:
        # Left as it is, it would tear down the event loop before the script has closed.
        raise asyncio.CancelledError from None
    finally:
        called_off.set()  # A call that nobody awaits any longer must not go on retrying.
