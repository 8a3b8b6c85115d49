"""The types that users declare for fields, and which values plainly are of each."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any

from issuary._formats.records import Verbatim, describe_type, encode_line, fits_a_float
from issuary._settings.writing import digits_of_decimal
from issuary.errors import RecordError

Convert = Callable[[Any], Any]
"""Gives a decoded value the form that its type has in JSON, or raises `ValueError`."""

EXACT_IN_A_FLOAT = 2**53

NO_VALUE = ("", "None")
"""The texts that stand for null in Scrapy's CSV and XML feeds."""
_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]{0,400})(\.[0-9]+)?([eE][+-]?[0-9]{1,3})?")
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d{1,6}0*)?)? ?(Z|[+-]\d\d(:?[0-5]\d)?)?)?", re.ASCII)
_BOOLEANS = {"true": True, "false": False}
_DESCRIPTIONS = {
    "text": "text",
    "int": "whole numbers of up to 18 digits",
    "float": "numbers of up to 15 digits",
    "bool": "true or false",
    "date": "dates such as 2027-01-31",
    "timestamp": "times such as 2027-01-31T09:30:00Z, down to microseconds",
    "json": "any value",
}


def is_decimal(kind: object) -> bool:
    return isinstance(kind, str) and kind.startswith("decimal")


def is_parsed(kind: object) -> bool:
    """Whether a kind is a declared type whose values may come as text, and then must be parsed."""
    return kind in ("int", "float", "bool", "date", "timestamp") or is_decimal(kind)


def describe_declared(name: str) -> str:
    if is_decimal(name):
        precision, scale = digits_of_decimal(name)
        return f"numbers with up to {precision - scale} digits before the point and {scale} after it"
    return _DESCRIPTIONS[name]


@lru_cache(64)
def converter_of(name: str) -> Convert:
    if name == "json":
        return lambda value: value
    if name == "text":
        return _as_text
    if is_decimal(name):
        parse: Convert = partial(_as_decimal, *digits_of_decimal(name), name != "decimal")
    else:
        parse = {"int": _as_int, "float": _as_float, "bool": _as_bool, "date": _as_date, "timestamp": _as_time}[name]
    return lambda value: None if value is None or value in NO_VALUE else parse(value)


class TypedField:
    """A field, or a dotted path, with a declared type. In a list, the type is that of each element."""

    def __init__(self, path: str, type_name: str, is_required: bool) -> None:
        self._path, self._type_name, self._is_required = path, type_name, is_required
        self._convert = converter_of(type_name)
        self.readings = _readings(path)

    def converted(self, value: Any, rest: str | None) -> Any:
        """The value under one of its `readings`, converted where the rest of the path leads. Raises `RecordError`."""
        if isinstance(value, list):
            first, dot, deeper = (rest or "").partition(".")
            if not first.isdecimal():
                return [self.converted(element, rest) for element in value]
            return [self.converted(v, deeper if dot else None) if n == int(first) else v for n, v in enumerate(value)]
        if rest is not None:
            if not isinstance(value, dict):
                return value
            return value | {key: self.converted(value[key], deeper) for key, deeper in _readings(rest) if key in value}
        try:
            result = self._convert(value)
        except ValueError:
            raise RecordError(
                f"the field {self._path!r} is {describe_type(value)} that does not fit its type, {self._type_name}, "
                f"which holds {describe_declared(self._type_name)}. Correct the value, or --type (output_types)"
            ) from None
        if result is None and self._is_required:
            raise RecordError(f"the required field {self._path!r} is null")
        return result


@lru_cache(256)
def _readings(path: str) -> list[tuple[str, str | None]]:
    """Each key that the path can start with, and the rest of the path. A dot may also be part of a key."""
    return [(path, None), *((path[: dot.start()], path[dot.end() :]) for dot in re.finditer(r"\.", path))]


def _as_text(value: Any) -> str | None:
    if isinstance(value, list | dict):
        raise ValueError
    return value if value is None or isinstance(value, str) else encode_line(value)[:-1].decode()


def _as_number(value: Any) -> int | float:
    """A number, or the number that a text spells.

    Text with a zero in front is refused as a code. So is a comma, which means different things in different countries.
    """
    if isinstance(value, str) and (match := _NUMBER.fullmatch(value.strip())):
        return Verbatim(match[0].lstrip("+")) if match[2] or match[3] else int(match[0])
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError
    return value


def _exactly(number: int | float) -> Decimal:
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError
    try:
        return Decimal(number.text if isinstance(number, Verbatim) else repr(number))
    except ArithmeticError:
        raise ValueError from None


def whole_number(number: float) -> int | None:
    """The integer that a number such as 7.0 or 7e2 is, if it is exactly one."""
    # Past that size, whoever wrote a whole number with a point has already rounded it.
    if not (abs(number) < EXACT_IN_A_FLOAT and number.is_integer()):
        return None
    if not isinstance(number, Verbatim) or number.text == f"{int(number)}.0":
        return int(number)
    with suppress(ValueError):
        return int(number) if _exactly(number) == int(number) else None
    return None


def _as_int(value: Any) -> int:
    number = _as_number(value)
    if isinstance(number, float):
        if (whole := whole_number(number)) is None:
            raise ValueError
        return whole
    if abs(number) >= 2**63:
        raise ValueError
    return number


def _as_float(value: Any) -> float:
    number = _as_number(value)
    if isinstance(number, int):
        if abs(number) > EXACT_IN_A_FLOAT:
            raise ValueError
        return float(number)
    if isinstance(number, Verbatim) and not fits_a_float(number.text):
        raise ValueError
    return number


def _as_decimal(precision: int, scale: int, pads: bool, value: Any) -> Verbatim:
    exact = _exactly(_as_number(value))
    if not -100 < exact.adjusted() < 100:
        raise ValueError
    whole, _, fraction = f"{exact:f}".partition(".")
    if len(whole.lstrip("-0")) > precision - scale or fraction[scale:].strip("0"):
        raise ValueError
    fraction = fraction[:scale].ljust(scale if pads else 0, "0")
    return Verbatim(f"{whole}.{fraction}" if fraction else whole)


def _as_bool(value: Any) -> bool:
    parsed = _BOOLEANS.get(value.strip().lower()) if isinstance(value, str) else value
    if not isinstance(parsed, bool):
        raise ValueError
    return parsed


def _moment(value: Any) -> datetime:
    if not isinstance(value, str) or not _TIME.fullmatch(text := value.strip()):
        raise ValueError
    return datetime.fromisoformat(text[:11] + text[11:].replace(" ", ""))


def _as_date(value: Any) -> str:
    """A date as ISO text. Midnight is accepted, as many programs write dates so. Any other time would be lost."""
    if (moment := _moment(value)).time() != time():
        raise ValueError
    return moment.date().isoformat()


def _as_time(value: Any) -> str:
    if not (moment := _moment(value)).tzinfo:
        return moment.isoformat() + "Z"
    with suppress(OverflowError):
        return moment.astimezone(UTC).isoformat().removesuffix("+00:00") + "Z"
    raise ValueError
