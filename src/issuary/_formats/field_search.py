"""Whether records have a field, or else one whose name it may be a misspelling of."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from issuary._formats.flattening import parents_of
from issuary._formats.shape import decoded_value, records_in

Sightings = dict[str, set[str]]
"""For each path that was sought, the paths in the records that are it, or are near it."""

_SAMPLED_BYTES = 16 << 10
_SHORTEST_WITH_A_TYPO = 4
"""The shortest name in which a typo is suspected. Shorter ones are a letter apart by chance, like `ip` and `id`."""
_SEPARATORS = re.compile(r"[\s_-]")
_DIGITS = re.compile(r"\d")


class Sought(NamedTuple):
    """A field to look for."""

    path: str
    is_thorough: bool
    """Whether to look for near names in every record. Otherwise a sample will do."""


def sightings_in(lines: bytes, sought: Iterable[Sought]) -> Sightings:
    """Look for the fields in a block of lines. The first records nearly always have them, and the rest is skipped."""
    sample = records_in(lines[: lines.find(b"\n", _SAMPLED_BYTES) + 1 or None])
    sightings, records = Sightings(), None
    for path, is_thorough in sought:
        sightings[path] = set(_paths_like(path, sample))
        if path not in sightings[path] and len(lines) > _SAMPLED_BYTES and (is_thorough or _may_have(lines, path)):
            records = records or records_in(lines)
            sightings[path] = set(_paths_like(path, records))
        if path not in sightings[path] and _may_have(lines, path):
            sightings[path] |= _deeper_paths(path, records or sample)
    return sightings


def _deeper_paths(path: str, records: list[Any]) -> set[str]:
    """The paths that end in this one, such as `seller.email` for `email`."""
    found: set[str] = set()
    level = [(key, decoded_value(value)) for record in records for key, value in record.items()]
    while level:
        found.update(name for name, _ in level if name.endswith(f".{path}"))
        elements = [(name, element) for name, value in level if type(value) is list for element in value]
        level = elements + [
            (f"{name}.{key}", value[key]) for name, value in level if type(value) is dict for key in value
        ]
    return found


def _may_have(lines: bytes, path: str) -> bool:
    last = next((step for step in reversed(path.split(".")) if not step.isdecimal()), path)
    spellings = {json.dumps(last, ensure_ascii=escapes)[1:] for escapes in (True, False)}
    return any(spelling.encode(errors="surrogatepass") in lines for spelling in spellings)


def _paths_like(path: str, values: list[Any]) -> Iterator[str]:
    """Yield the paths in the values that are this one, or near it.

    A dot may be part of a key. A step into a list is a position, or goes into each element.
    """
    objects = [value for value in values if type(value) is dict]
    for key in set[str]().union(*objects):
        if _is_near(key, path) or path in parents_of(key):
            yield key
        for parent in parents_of(path):
            if _is_near(key, parent):
                inner = [decoded_value(one[key]) for one in objects if key in one]
                yield from (f"{key}.{found}" for found in _paths_like(path[len(parent) + 1 :], inner))
    if len(objects) < len(values) and (lists := [value for value in values if type(value) is list]):
        first, _, rest = path.partition(".")
        yield from _paths_like(path, [element for one in lists for element in one])
        if first.isdecimal() and (picked := [one[int(first)] for one in lists if int(first) < len(one)]):
            yield from (f"{first}.{found}" for found in _paths_like(rest, picked)) if rest else [first]


@lru_cache(4096)
def _is_near(name: str, other: str) -> bool:
    """Whether two names differ at most in case, in separators, and by one letter or two that are swapped."""
    short, long = sorted((_SEPARATORS.sub("", text).casefold() for text in (name, other)), key=len)
    if short == long:
        return name == other or name.startswith("_") == other.startswith("_")  # `_id` and `id` are two fields.
    if len(long) < _SHORTEST_WITH_A_TYPO or _DIGITS.sub("", short) == _DIGITS.sub("", long):
        return False  # Short names differ by chance, and `phone` and `phone2` are two fields.
    while short[:1] == long[:1]:
        short, long = short[1:], long[1:]
    is_swap = short[1::-1] + short[2:] == long
    return is_swap or long[1:] in (short, short[1:])
