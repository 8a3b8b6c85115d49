"""The span of time that a monitor looks at."""

from datetime import datetime, time, timedelta

from issuary.errors import ConfigurationError

DAY_SECS = 86_400
_LONGEST_SECS = 50 * 365 * DAY_SECS


def window(start_text: str | None, end_text: str | None, period_secs: int) -> tuple[datetime, datetime]:
    """The start and the end, in local time unless a text names a zone."""
    end = _parse(end_text, "--end-time") if end_text else datetime.now()
    if start_text:
        start = _parse(start_text, "--start-time")
    elif not 0 < period_secs <= _LONGEST_SECS:
        raise ConfigurationError(f"--period {period_secs} is no length of a window. Give seconds, up to 50 years.")
    elif _is_midnight(end) and period_secs % DAY_SECS == 0:
        # Whole days go by the calendar, or a change of the clocks would leave an hour out or count it twice.
        start = end - timedelta(seconds=period_secs)
    else:
        start = datetime.fromtimestamp(end.timestamp() - period_secs, end.tzinfo)
    if start.timestamp() >= end.timestamp():
        raise ConfigurationError(f"The window from {start} to {end} is empty. Make it start before it ends.")
    return start, end


def name_of_days(start: datetime, end: datetime) -> str | None:
    """The date of one day, or the two dates of several. None unless the window is whole days."""
    if not (_is_midnight(start) and _is_midnight(end)):
        return None
    first, last = start.date(), end.date()
    return f"{first}" if (last - first).days == 1 else f"{first} to {last}"


def _is_midnight(moment: datetime) -> bool:
    return moment.time() == time()


def _parse(text: str, option: str) -> datetime:
    import dateparser

    moment: datetime | None = dateparser.parse(text)
    if moment is None:
        raise ConfigurationError(f"{option} {text!r} is no time. Write one such as '2026-03-01 12:00' or '2 days ago'.")
    return moment
