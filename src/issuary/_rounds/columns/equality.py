"""When two values of a field are no change."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from itertools import chain
from typing import Any
from unicodedata import normalize

import msgspec

from issuary._formats.records import DECODE_ERRORS
from issuary._rounds.config import Tolerance

_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,400})(\.[0-9]{1,400})?([eE][+-]?[0-9]{1,3})?")
"""Text with a zero in front is a code, and a comma means different things in different countries."""
_ISO_TIME = re.compile(
    r"""\d{4}-\d\d-\d\d
    (?: [T ]\d\d:\d\d (?: :\d\d (?:\.\d{1,6}(?P<finer>\d*))? )? (?: Z | [+-]\d\d(?::?\d\d)? )? )?""",
    re.VERBOSE | re.ASCII,
)
_DEEPEST_FORM = 50
_CONTAINERS = (dict, list)

_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def value_of_raw(raw: msgspec.Raw | None) -> Any:
    """NaN and infinity are written as null by most formats, and count as that."""
    try:
        return raw and _decode(raw)
    except (*DECODE_ERRORS, ArithmeticError):
        with suppress(ArithmeticError, RecursionError, ValueError):
            return json.loads(bytes(raw or b""), parse_float=Decimal, parse_constant=lambda _: None)
    return bytes(raw or b"")  # Python cannot hold it, so only the same spelling is the same value.


class Equality:
    """Compares values. A tolerance or a looseness holds for its path and for all that lies under it."""

    def __init__(self, tolerances: Iterable[Tolerance] = (), loose: Iterable[str] = ()) -> None:
        self._tolerances = {tolerance.path: tolerance for tolerance in tolerances}
        self._loose = set(loose)
        paths = [*self._tolerances, *self._loose]
        self._on_the_way = {".".join(path.split(".")[:n]) for path in paths for n in range(1, path.count(".") + 2)}

    def holds(self, path: str, old: Any, new: Any) -> bool:
        """Whether two values count as the same. It does not recurse, as they may be nested very deeply."""
        if not self._on_the_way and not isinstance(old, _CONTAINERS):
            return _are_alike(old, new, None, False)
        # The ways are the spellings of a value's path that lead to a rule. An element of a list has two.
        first_ways = [path] if path in self._on_the_way else []
        pairs = [(old, new, first_ways, self._tolerance_above(path), self._is_loose_above(path))]
        while pairs:
            old, new, ways, tolerance, is_loose = pairs.pop()
            for way in ways:
                tolerance, is_loose = self._tolerances.get(way, tolerance), is_loose or way in self._loose
            if isinstance(old, dict) and isinstance(new, dict):
                for name in dict.fromkeys(chain(old, new)):
                    pairs.append((old.get(name), new.get(name), self._further(ways, name), tolerance, is_loose))
            elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
                if is_loose:
                    old, new = (sorted(own, key=lambda value: canonical_form(value, True)) for own in (old, new))
                for number, elements in enumerate(zip(old, new, strict=True)):
                    pairs.append((*elements, [*ways, *self._further(ways, number)], tolerance, is_loose))
            elif not _are_alike(old, new, tolerance, is_loose):
                return False
        return True

    def innermost_difference(self, path: str, old: Any, new: Any) -> str:
        """The longest path under which all differences between two values of `path` lie."""
        pairs = [(old, new)]
        while True:
            if all(type(old) is type(new) is list and len(old) == len(new) for old, new in pairs):
                pairs = [pair for old, new in pairs for pair in zip(old, new, strict=True)]
            if not pairs or not all(type(old) is type(new) is dict for old, new in pairs):
                return path
            names = {
                name
                for old, new in pairs
                for name in old | new
                if not self.holds(f"{path}.{name}", old.get(name), new.get(name))
            }
            if len(names) != 1:
                return path
            (name,) = names
            path, pairs = f"{path}.{name}", [(old.get(name), new.get(name)) for old, new in pairs]

    def _further(self, ways: list[str], step: str | int) -> list[str]:
        return [further for way in ways if (further := f"{way}.{step}") in self._on_the_way]

    def _tolerance_above(self, path: str) -> Tolerance | None:
        """A compared path stands in a record's view as one name, so the walk does not pass its parents."""
        return next((own for name, own in self._tolerances.items() if path.startswith(f"{name}.")), None)

    def _is_loose_above(self, path: str) -> bool:
        return any(path.startswith(f"{name}.") for name in self._loose)


def _are_alike(old: Any, new: Any, tolerance: Tolerance | None, is_loose: bool) -> bool:
    """Whether two values count as the same. They are not both objects, or both lists of one length."""
    if type(old) is type(new) and type(old) in (int, Decimal) and not tolerance:
        return bool(old == new)
    if isinstance(old, str) and isinstance(new, str):
        if old == new or _plain_text(old, is_loose) == _plain_text(new, is_loose):
            return True
        if (time := _as_time(old)) and time == _as_time(new):
            return True
        # Two texts may be codes, such as the versions 1.1 and 1.10. A tolerance says that they are numbers.
        if not tolerance:
            return False
    if _is_nothing(old, is_loose) or _is_nothing(new, is_loose):
        return _is_nothing(old, is_loose) and _is_nothing(new, is_loose)
    if {type(old), type(new)} == {bool, Decimal}:
        # pandas reads a whole column of booleans as 1.0 and 0.0 as soon as one record lacks the field.
        return bool(old == new)
    before, now = _as_number(old), _as_number(new)
    if before is None or now is None:
        return type(old) is type(new) and isinstance(old, bool | bytes) and old == new
    with suppress(ArithmeticError):
        if tolerance and before != now:
            return abs(now - before) < Decimal(tolerance.amount) * (abs(before) / 100 if tolerance.is_percent else 1)
    return before == now


def _is_nothing(value: Any, is_loose: bool) -> bool:
    return value is None or value == "" or (is_loose and isinstance(value, str) and value.isspace())


def _plain_text(text: str, is_loose: bool) -> str:
    return normalize("NFC", "".join(text.split()).casefold() if is_loose else text)


def _as_number(value: Any) -> Decimal | None:
    if type(value) in (int, Decimal) or (isinstance(value, str) and _PLAIN_NUMBER.fullmatch(value)):
        return Decimal(value)
    return None


def _as_time(text: str) -> str | None:
    """Return one spelling for all ISO 8601 spellings of a time, or None if the text is no time.

    A frame takes a column's zone from its session, and guesses its unit from the day's data. A date counts as its
    midnight, as pandas makes it that.
    """
    if not (match := _ISO_TIME.fullmatch(text)):
        return None
    try:
        time = datetime.fromisoformat(text)
        time = time.astimezone(UTC) if time.tzinfo else time
    except (ValueError, OverflowError):
        return None
    # Python's times end at microseconds, so finer digits are kept beside them.
    return f"{time.isoformat()} {(match['finer'] or '').rstrip('0')}"


def canonical_form(value: Any, is_loose: bool = False, depth: int = 0) -> str:
    """Text that is the same for values that are no change, whatever their spelling and the order of their keys."""
    if depth > _DEEPEST_FORM:
        return "..."
    if isinstance(value, dict):
        forms = ((name, canonical_form(inner, is_loose, depth + 1)) for name, inner in sorted(value.items()))
        return "{" + ",".join(f"{name!r}:{form}" for name, form in forms if form) + "}"
    if isinstance(value, list):
        elements = [canonical_form(element, is_loose, depth + 1) for element in value]
        return "[" + ",".join(sorted(elements) if is_loose else elements) + "]"
    if _is_nothing(value, is_loose):
        return ""
    if isinstance(value, bool):
        return str(int(value))
    if (number := _as_number(value)) is not None:
        text = str(number)
        return text.rstrip("0").rstrip(".") if "." in text and "E" not in text else text
    if isinstance(value, str):
        return _as_time(value) or repr(_plain_text(value, is_loose))
    return repr(value)
