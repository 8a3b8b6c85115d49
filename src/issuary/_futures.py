"""Tasks that run beside the caller, a bounded number at a time, and are awaited in order."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def ahead(started: Iterable[T], count: int) -> Iterator[T]:
    """Yield each task once `count` later ones have been started, or there are no more. Iterating starts them."""
    waiting: deque[T] = deque()
    for task in started:
        waiting.append(task)
        if len(waiting) > count:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


class Writes(deque[Future[None]]):
    """Writes that are under way. A failed one stays first in line, so that no later wait can pass."""

    def add(self, write: Future[None], most_left: int) -> None:
        self.append(write)
        self.wait(most_left)

    def wait(self, most_left: int = 0) -> None:
        """Wait until no more than so many are left, and raise if any that has ended has failed."""
        while self and (len(self) > most_left or self[0].done()):
            self[0].result()
            self.popleft()
