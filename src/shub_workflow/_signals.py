"""SIGTERM and Ctrl-C as an exception that arrives at once in users' code, and never inside a commit."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """The process was asked to stop. Not an `Exception`, so that no hook takes it for a bad record."""


class _Shields(threading.local):
    depth = 0


def _is_stock_handler(handler: object) -> bool:
    of_asyncio = getattr(getattr(handler, "func", None), "__module__", None) == "asyncio.runners"
    return of_asyncio or handler in (signal.SIG_DFL, signal.default_int_handler)


class _StopRequest:
    def __init__(self) -> None:
        self.signal_number: int | None = None
        self._shields = _Shields()

    @contextmanager
    def listening(self, interrupt: Callable[[], object] | None = None) -> Iterator[None]:
        """`interrupt` is called in place of raising. A handler that the program installed itself stays in charge."""

        def handle(number: int, frame: FrameType | None) -> None:
            is_first, self.signal_number = self.signal_number is None, number
            if number == signal.SIGINT:
                # A second Ctrl-C kills at once, which loses as little as any other crash: nothing.
                signal.signal(number, signal.SIG_DFL)
            if is_first and not self._shields.depth:
                (interrupt or self.check)()

        handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
        is_main = threading.current_thread() is threading.main_thread()
        replaced = {number: handler for number, handler in handlers.items() if is_main and _is_stock_handler(handler)}
        try:
            for number in replaced:
                signal.signal(number, handle)
            yield
        finally:
            for number, handler in replaced.items():
                signal.signal(number, handler)
                self.signal_number = None

    def check(self) -> None:
        """Raise if a stop was asked for, inside a shield too: call it where being cut short is safe."""
        if self.signal_number is not None:
            raise Stopped(signal.Signals(self.signal_number).name)

    def sleep(self, seconds: float) -> None:
        """A sleep that a stop ends, on any thread and inside a shield too."""
        for _ in range(steps := int(seconds * 10) + 1):
            self.check()
            time.sleep(seconds / steps)

    @contextmanager
    def shield(self) -> Iterator[None]:
        """Hold a request back until the outermost shield ends."""
        before = self.signal_number
        self._shields.depth += 1
        try:
            yield
        finally:
            self._shields.depth -= 1
        if not self._shields.depth and before is None:
            self.check()


stop_request = _StopRequest()
