"""The time of day, which tests can move."""

import time
from datetime import date, timedelta

offset = 0.0


def now() -> float:
    return time.time() + offset


def day_of(timestamp: float) -> int:
    """UTC days since 1970."""
    return int(timestamp // 86_400)


def date_of(day: int) -> date:
    return date(1970, 1, 1) + timedelta(days=day)


def today() -> int:
    return day_of(now())
