"""The time of day, which tests can move."""

import time

offset = 0.0


def now() -> float:
    return time.time() + offset


def day_of(timestamp: float) -> int:
    """UTC days since 1970."""
    return int(timestamp // 86_400)


def today() -> int:
    return day_of(now())
