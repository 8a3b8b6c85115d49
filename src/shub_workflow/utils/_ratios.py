"""Stats that are one stat divided by another."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from shub_workflow.utils._spider_stats import joined, numbers_in

RESPONSE_STATUS_COUNT_RE = re.compile(r"downloader/response_status_count/(\d+)/(.+)")

_PLACES = 4


def ratios(stats: Mapping[str, Any], numerator: str, denominator: str, target: str) -> dict[str, float]:
    """Divide the sum of the stats that match `numerator` by that of the stats that match `denominator`.

    There is one ratio for each value of the regexes' first group. A regex without a group pairs with every value.
    """
    above, below = _sums(stats, numerator), _sums(stats, denominator)
    groups = (above.keys() or {""}) if below.keys() == {""} else below.keys()
    return {
        joined(target, group): round(above.get(group, above.get("", 0)) / divisor, _PLACES)
        for group in groups
        if (divisor := below.get(group, below.get("")))
    }


def _sums(stats: Mapping[str, Any], pattern: str) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(int)
    for key, value in numbers_in(stats):
        if match := re.search(pattern, key):
            group = match[1] if match.re.groups else None
            sums[group or ""] += value
    return sums


def status_rates(stats: Mapping[str, Any]) -> dict[str, float]:
    """Each status's share of the responses of the same prefix and spider."""
    rates = {}
    for key, count in numbers_in(stats):
        if match := RESPONSE_STATUS_COUNT_RE.search(key):
            status, spider = match.groups()
            responses = f"{key[: match.start()]}downloader/response_count"
            if total := stats.get(f"{responses}/{spider}"):
                rates[f"{responses}/rate/{status}/{spider}"] = round(count / total, _PLACES)
    return rates
