"""Input that is plainly older than what has been delivered. Its records would replace newer values."""

import re
import time

from issuary import _clock
from issuary._rounds.expected import Earlier
from issuary._state.figures import Signs
from issuary._state.rounds import Evidence, RoundReport

_HALF_A_DAY_SECS = 43_200
_NUMBER = re.compile(r"\d{1,30}", re.ASCII)
_DATE = re.compile(r"(?<!\d)(20\d\d)(-?)(0[1-9]|1[0-2])\2([0-2]\d|3[01])(?!\d)", re.ASCII)


def pattern_of(path: str) -> str:
    """What the files of one series have in common, such as `crawl-#.jl`."""
    return _NUMBER.sub("#", path)


def date_in(path: str) -> str:
    """The last date that the path spells with its year first, as `YYYYMMDD`. Empty if there is none."""
    return "".join(dates[-1][n] for n in (0, 2, 3)) if (dates := _DATE.findall(path)) else ""


def date_of(timestamp: float) -> str:
    """Return the date of a time, as `date_in` spells dates."""
    return time.strftime("%Y%m%d", time.gmtime(timestamp))


def latest_delivered(earlier: Earlier) -> dict[str, RoundReport]:
    """Return each source's last round whose records were delivered."""
    found = {
        name: next((r for r in reversed(own) if r.is_delivered and r.records), None) for name, own in earlier.items()
    }
    return {source: report for source, report in found.items() if report}


def is_older(name: str, crawled_at: float, margin: float, last: Evidence) -> bool:
    """Whether an input is from before a round's crawl. Within the `margin`, its name must say so too."""
    if margin and last.last_input and pattern_of(name) == pattern_of(last.last_input):
        if date_in(name) != date_in(last.last_input):
            return date_in(name) < date_in(last.last_input)
        if crawled_at <= last.crawled_at and _numbers_in(name) < _numbers_in(last.last_input):
            return True
    elif margin and "" < date_in(name) < last.first_date:
        return True
    # One file that is dated in the future must not make all later crawls look old.
    is_believable = last.crawled_at - margin <= _clock.now() or crawled_at > _clock.now()
    return is_believable and crawled_at < last.crawled_at - margin


def is_of_next_crawl(name: str, crawled_at: float, before: Signs, last: Evidence | None) -> bool:
    """Whether an input is plainly newer than those `before` it in its round, as after a run that was missed.

    An input that is no newer than the `last` round does not count, since a file may be a part of every crawl.
    """
    last_date, last_time = (date_in(last.last_input), last.crawled_at) if last else ("", 0)
    has_later_date = last_date < date_in(before.last_input) < date_in(name)
    return has_later_date or last_time < before.crawled_at < crawled_at - _HALF_A_DAY_SECS


def _numbers_in(path: str) -> list[int]:
    return list(map(int, _NUMBER.findall(path)))


def sources_delivered_since(number: int, earlier: Earlier) -> set[str]:
    """Return the sources that have had a later crawl delivered than the one that ended as round `number`."""
    later = {
        source: [report for report in reports if report.round >= number][1:] for source, reports in earlier.items()
    }
    return {source for source, reports in later.items() if any(one.is_delivered and one.records for one in reports)}
