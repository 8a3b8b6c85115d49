"""SIGTERM and Ctrl-C as an exception that arrives at once in users' code, and never inside a commit."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import Task

T = TypeVar("T")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """The process was asked to stop. Not an `Exception`, so that no hook takes it for a bad record."""


class _OfThread(threading.local):
    """What each thread has of its own: how many shields it is inside, and the event that calls its work off."""

    shields = 0
    called_off: threading.Event | None = None


def _is_stock_handler(handler: object) -> bool:
    of_asyncio = getattr(getattr(handler, "func", None), "__module__", None) == "asyncio.runners"
    return of_asyncio or handler in (signal.SIG_DFL, signal.default_int_handler)


def _is_beside(task: "Task[Any]") -> bool:
    """Whether the caller is another task."""
    from asyncio import current_task

    try:
        return current_task() not in (task, None)
    except RuntimeError:
        return False


class _StopRequest:
    """Whether the process was asked to stop, and where that may interrupt it."""

    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._thread = _OfThread()
        self._task: Task[Any] | None = None

    @contextmanager
    def listening(self, task: "Task[Any] | None" = None, interrupts: bool = True) -> Iterator[None]:
        """A signal raises, or cancels the `task`; without `interrupts` it is only noted.

        A handler that the program installed itself stays in charge.
        """

        def handle(number: int, frame: FrameType | None) -> None:
            is_first, self.signal_number = self.signal_number is None, number
            if number == signal.SIGINT:
                # A second Ctrl-C kills at once, which loses as little as any other crash: nothing.
                signal.signal(number, signal.SIG_DFL)
            if interrupts and is_first and not self._thread.shields:
                if task:
                    task.get_loop().call_soon_threadsafe(lambda: self._task is task and task.cancel())
                else:
                    self.check()

        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        is_main = threading.current_thread() is threading.main_thread()
        replaced = {number: handler for number, handler in handlers.items() if is_main and _is_stock_handler(handler)}
        outer_task, self._task = self._task, task
        try:
            for number in replaced:
                signal.signal(number, handle)
            yield
        finally:
            self._task = outer_task
            for number, handler in replaced.items():
                signal.signal(number, handler)
                self.signal_number = None

    def check(self) -> None:
        """Raise if a stop was asked for, inside a shield too: call it where being cut short is safe."""
        if self.signal_number is not None:
            if self._task and _is_beside(self._task):
                from asyncio import CancelledError

                # `Stopped` would tear down the event loop before the script has closed.
                raise CancelledError
            raise Stopped(signal.Signals(self.signal_number).name)
        if self._thread.called_off and self._thread.called_off.is_set():
            raise Stopped

    def call_until(self, called_off: threading.Event, call: Callable[[], T]) -> T:
        """Make a call, during which the event counts as a stop on this thread."""
        self._thread.called_off = called_off
        try:
            return call()
        finally:
            self._thread.called_off = None

    def sleep(self, seconds: float) -> None:
        """A sleep that a stop ends, on any thread and inside a shield too."""
        for _ in range(steps := int(seconds * 10) + 1):
            self.check()
            time.sleep(seconds / steps)

    @contextmanager
    def shield(self) -> Iterator[None]:
        """Hold a request back until the outermost shield ends."""
        before = self.signal_number
        self._thread.shields += 1
        try:
            yield
        finally:
            self._thread.shields -= 1
        if not self._thread.shields and before is None:
            self.check()


stop_request = _StopRequest()
