"""How the values of known ids have moved. Comparing each id with itself tells a broken selector from new stock."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from issuary._formats.records import decode_record, encode_line
from issuary._rounds.checks.filling import filled_values
from issuary._state.figures import Shift

_LONGEST_VALUE = 60
_FIVEFOLD = 5
_NUMBER = re.compile(
    r"""[^\d\s-]{0,3}\s?  # A currency
    (?: (?P<plain> -?\d{1,300}(?:\.\d+)? )
      | (?P<whole> -?\d{1,3}(?:[.,'\s]\d{3}){1,9} | -?\d{1,300} ) (?:[.,](?P<fraction>\d\d?))? )
    \s?[^\d\s]{0,3}  # Or a unit""",
    re.VERBOSE,
)
_GROUPING = re.compile(r"[.,'\s]")
_DATE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d\d|\d\d?:\d\d|(19|20)\d\d[01]\d[0-3]\d|^\"?[12]\d{9}(\d{3}|\.\d+)?\"?$"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\.? \d|(19|20)\d\d-(W\d\d|[01]\d)\b",
    re.IGNORECASE,
)


class Move(NamedTuple):
    """A field of one record that had a value, and now has another or none. Values are JSON, cut short."""

    field: str
    old: str
    new: str | None
    is_scaled: bool = False
    is_unnumbered: bool = False


def moves_between(old_line: bytes, new_line: bytes) -> Iterator[Move]:
    new_values = filled_values(decode_record(new_line))
    for name, old in filled_values(decode_record(old_line)).items():
        if name not in new_values:
            yield Move(name, _shown(old), None)
        elif (new := new_values[name]) != old:
            old_number, new_number = _number_in(old), _number_in(new)
            if old_number is None or old_number != new_number:
                is_unnumbered = old_number is not None and new_number is None and old_number not in (0, 1)
                yield Move(name, _shown(old), _shown(new), _is_scaled(old_number, new_number), is_unnumbered)


def shifts_among(moves: list[Move], weight: float) -> dict[str, Shift]:
    """Count the sampled moves by field. `weight` is the number of ids for which each sampled id stands."""
    by_field: dict[str, list[Move]] = {}
    for move in moves:
        by_field.setdefault(move.field, []).append(move)
    shifts = {}
    for name, own in by_field.items():
        value, alike = _commonest_new_value(own)
        lost = sum(move.new is None for move in own)
        scaled, unnumbered = sum(move.is_scaled for move in own), sum(move.is_unnumbered for move in own)
        if any(counts := (lost, scaled, unnumbered, alike)):
            lost, scaled, unnumbered, alike = (round(count * weight) for count in counts)
            shifts[name] = Shift(lost, scaled, unnumbered, alike, value)
    return shifts


def _commonest_new_value(moves: list[Move]) -> tuple[str, int]:
    """The value to which most ids moved, and how many did.

    The count is 0 if the value is a date or a boolean, or if those ids all had much the same value before.
    """
    new_values = Counter(move.new for move in moves if move.new is not None and move.new != move.old)
    for value, count in new_values.most_common(1):
        before = Counter(move.old for move in moves if move.new == value)
        # A source with under three ids cannot show variety. It counts towards the total of many such sources.
        are_various = len(before) >= min(3, count) and (count < 3 or 10 * max(before.values()) < 9 * count)
        if are_various and value not in ("true", "false") and not _DATE.search(value):
            return value, count
    return "", 0


def _shown(value: Any) -> str:
    text = encode_line(value)[:-1].decode(errors="replace")
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}... ({len(text):,} characters)"


def _number_in(value: Any) -> float | None:
    if isinstance(value, str):
        return _number_spelt(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > 1e300:
        return None
    return float(value) if math.isfinite(value) else None


def _number_spelt(text: str) -> float | None:
    """The number in a text, as a shop of any country prints it, or None."""
    if not (match := _NUMBER.fullmatch(text.strip())):
        return None
    return float(match["plain"] or f"{_GROUPING.sub('', match['whole'])}.{match['fraction'] or 0}")


def _is_scaled(old: float | None, new: float | None) -> bool:
    """Whether a number grew or shrank fivefold. Growth from 0 does not count, nor a flag's step from 1 to 0."""
    if not old or new is None or (old, new) == (1, 0):
        return False
    return abs(new) >= _FIVEFOLD * abs(old) or abs(old) >= _FIVEFOLD * abs(new)
