"""Log lines of one kind, which must not flood the log of a stage that runs for months."""

import logging

from issuary import _clock

logger = logging.getLogger("issuary")

_LINES_A_DAY = 50


class Notices:
    """Logs the first few of each day, and then only their count, each time that it has doubled."""

    def __init__(self, level: int, what_happened: str) -> None:
        self._level = level
        self._what_happened = what_happened
        self._day = self._count = 0

    def log(self, message: str) -> None:
        self._count = self._count + 1 if self._day == _clock.today() else 1
        self._day = _clock.today()
        if self._count <= _LINES_A_DAY:
            logger.log(self._level, "%s", message)
        elif self._count.bit_count() == 1:
            logger.log(
                self._level, "%d %s today, and not each is logged. %s", self._count, self._what_happened, message
            )
