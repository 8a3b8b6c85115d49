"""SIGTERM and Ctrl-C as an exception that arrives at once in users' code, and never inside a commit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """The process was asked to stop. Not an `Exception`, so that no hook takes it for a bad record."""


class _StopRequest(threading.local):
    """Only the main thread gets signals, so a script that runs on another never sees a request."""

    signal_number: int | None = None
    _shields = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        self.signal_number = None
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        # A handler that the program installed itself stays in charge.
        defaults = (signal.SIG_DFL, signal.default_int_handler)
        previous = {number: handler for number in STOP_SIGNALS if (handler := signal.getsignal(number)) in defaults}
        for number in previous:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
            self.signal_number = None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_first, self.signal_number = self.signal_number is None, number
        if number == signal.SIGINT:
            # A second Ctrl-C kills at once, which loses as little as any other crash: nothing.
            signal.signal(number, signal.SIG_DFL)
        if is_first and not self._shields:
            self.check()

    def check(self) -> None:
        """Raise if a stop was asked for, inside a shield too: call it where being cut short is safe."""
        if self.signal_number is not None:
            raise Stopped(signal.Signals(self.signal_number).name)

    @contextmanager
    def shield(self) -> Iterator[None]:
        """Hold a request back until the outermost shield ends."""
        before = self.signal_number
        self._shields += 1
        try:
            yield
        finally:
            self._shields -= 1
        if not self._shields and before is None:
            self.check()


stop_request = _StopRequest()
