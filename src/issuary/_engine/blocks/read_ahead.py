"""An iterator that a thread of its own goes through, a bounded way ahead of its consumer."""

import queue
import threading
from collections.abc import Iterator
from typing import Generic, TypeVar

from issuary._signals import stop_request

T = TypeVar("T")

_END = StopIteration()


class ReadAhead(Generic[T]):
    """What the thread raises, the consumer raises in its turn."""

    def __init__(self, items: Iterator[T], depth: int) -> None:
        self._ready: queue.SimpleQueue[T | BaseException] = queue.SimpleQueue()
        self._room = threading.Semaphore(depth)
        self._is_cancelled = False
        threading.Thread(target=self._read, args=(items,), name="issuary-read", daemon=True).start()

    def __iter__(self) -> Iterator[T]:
        try:
            while (item := self._next()) is not _END:
                if isinstance(item, BaseException):
                    raise item
                self._room.release()
                yield item
        finally:
            self.cancel()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._room.release()

    def _next(self) -> T | BaseException:
        while True:
            try:
                return self._ready.get(timeout=0.1)
            except queue.Empty:
                stop_request.check()

    def _read(self, items: Iterator[T]) -> None:
        try:
            while self._room.acquire() and not self._is_cancelled:
                self._ready.put(next(items))
        except StopIteration:
            self._ready.put(_END)
        except BaseException as error:
            self._ready.put(error)
