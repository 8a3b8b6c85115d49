"""About how many distinct ids a round has, for a stage that does not track changes and so cannot count them.

The ids with the lowest hashes are a fair sample, and the same one every day. Each of their records is counted.
"""

from collections.abc import Iterable

IdSample = dict[int, int]
"""How often each sampled id came, by the top 32 bits of its fingerprint. It is never changed in place."""

SAMPLED_IDS = 128


def highest_wanted(sample: IdSample) -> int:
    """The highest hash that can still enter the sample."""
    return next(reversed(sample)) if len(sample) == SAMPLED_IDS else 2**32


def with_ids(sample: IdSample, hashes: Iterable[int]) -> IdSample:
    counts = dict(sample)
    for value in hashes:
        counts[value] = counts.get(value, 0) + 1
    return dict(sorted(counts.items())[:SAMPLED_IDS])


def distinct_ids(sample: IdSample, records: int) -> int:
    if not sample or sum(sample.values()) == records:
        return len(sample) or records
    # One advertisement on every page must not pass for the repeats of many ids.
    counts = sorted(sample.values())
    most = counts[len(counts) * 9 // 10]
    return round(records * len(counts) / sum(min(count, most) for count in counts))
