"""What is logged during a call of a function, for its result."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_WARNINGS = 1000


class _Collecting(logging.Handler):
    """Keeps the messages that one thread logs. While it is there, Python prints none for lack of a handler."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread and len(self.messages) < _MOST_WARNINGS:
            self.messages.append(record.getMessage())


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Yield a list that gains each warning and error. They also reach any handlers that the program has set up."""
    logger, handler = logging.getLogger("issuary"), _Collecting()
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)
