"""The kinds of a table's columns: which values each holds exactly, and in what form."""

import json
import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from issuary._formats.declared_types import (
    EXACT_IN_A_FLOAT,
    NO_VALUE,
    converter_of,
    describe_declared,
    is_decimal,
    is_parsed,
)
from issuary._formats.records import Verbatim, describe_type, encode_line, fits_a_float
from issuary._formats.tables import row_type

Kind = Any
"""A column's kind: a name, a list of its elements' kind, a dict of its fields' kinds, or None if all was null.

| Name | Holds | In Parquet |
|---|---|---|
| `text` | Text, numbers and booleans | string |
| `boolean` | Booleans | bool |
| `whole`, `fraction` | Numbers that a double holds exactly. | double |
| `large` | Whole numbers of 64 bits | int64 |
| `nested` | Lists and objects that have no one shape | JSON |
| `cell`, `cell_with_fractions` | For CSV, anything. In the second, whole numbers have a point too. | |
| `keywords` | Anything, as a list of texts | list of strings |
| `int`, `float`, `bool`, `date`, `timestamp`, `decimal`, `decimal(12,2)`, `json` | What the user declared | |
"""

_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")

_WHOLE: Any = Annotated[int, msgspec.Meta(ge=-EXACT_IN_A_FLOAT, le=EXACT_IN_A_FLOAT)]
_LARGE: Any = Annotated[int, msgspec.Meta(ge=1 - 2**63, le=2**63 - 1)]
_PYTHON_TYPES: dict[str | None, Any] = {
    None: None,
    "text": str | int | float | bool | None,
    **dict.fromkeys(("boolean", "bool"), bool | None),
    "whole": _WHOLE | None,
    **dict.fromkeys(("fraction", "float"), _WHOLE | float | None),
    **dict.fromkeys(("large", "int"), _LARGE | None),
    "date": date | None,
    "nested": list[msgspec.Raw] | dict[str, msgspec.Raw] | None,
    "cell": str | int | bool | list[msgspec.Raw] | dict[str, msgspec.Raw] | None,
    **dict.fromkeys(("json", "keywords", "cell_with_fractions"), msgspec.Raw),
}
_DESCRIPTIONS = {
    "boolean": describe_declared("bool"),
    **dict.fromkeys(("whole", "fraction"), describe_declared("float")),
    "large": describe_declared("int"),
    "nested": "lists and objects",
}


def python_type(kind: Kind) -> Any:
    """The type with which msgspec accepts only values of this kind. It does not catch fractions that are too long."""
    if isinstance(kind, list):
        return list[python_type(kind[0])] | None  # type: ignore[misc]
    if isinstance(kind, dict):
        return row_type({key: python_type(inner) for key, inner in kind.items()}) | None
    return _checked_as(kind) | None if kind == "timestamp" or is_decimal(kind) else _PYTHON_TYPES[kind]


@lru_cache(64)
def _checked_as(kind: str) -> Any:
    """A type that checks values of this kind. msgspec's own types would take more digits than the column holds."""
    convert = converter_of(kind)

    def check(self: object, value: Any) -> None:
        convert(Verbatim(bytes(value).decode()) if isinstance(value, msgspec.Raw) else value)

    return type("Checked", (), {"__init__": check})


def describe_kind(kind: Kind) -> str:
    if is_parsed(kind):
        return describe_declared(kind)
    if isinstance(kind, list):
        return "lists"
    if isinstance(kind, dict):
        return "objects"
    return _DESCRIPTIONS.get(kind, "text")


def describe_value(value: Any) -> str:
    kinds = {"fraction": "a fraction", "large": "a long number", "text": "a long number"}
    return kinds.get(scalar_kind(value), "a number") if describe_type(value) == "a number" else describe_type(value)


def leaves(kind: Kind) -> int:
    """How many plain values a kind is made of. Each of them takes a cell in every row."""
    inner = kind.values() if isinstance(kind, dict) else kind if isinstance(kind, list) else ()
    return max(1, sum(map(leaves, inner)))


def scalar_kind(value: Any) -> str:
    """The narrowest kind for a value that is no list, object or null."""
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int):
        if abs(value) <= EXACT_IN_A_FLOAT:
            return "whole"
        return "large" if abs(value) < 2**63 else "text"
    if isinstance(value, float):
        return "fraction" if not isinstance(value, Verbatim) or fits_a_float(value.text) else "text"
    return "text"


def holds(kind: str, value: Any) -> bool:
    """Whether a column of this kind can hold the value, which must not be null."""
    if kind in ("json", "keywords") or isinstance(value, list | dict):
        return kind in ("json", "keywords", "nested")
    if is_parsed(kind):
        with suppress(ValueError):
            converter_of(kind)(value)
            return True
        return False
    own = scalar_kind(value)
    if kind == "large":
        return own in ("whole", "large") or (own == "fraction" and value.is_integer() and abs(value) < 2**53)
    if kind == "fraction":
        return own in ("whole", "fraction")
    return kind in ("text", own)


def is_null(kind: Kind, value: Any) -> bool:
    return value is None or (value in NO_VALUE and is_parsed(kind))


class Converter:
    """Gives values the form of their kinds, and counts the texts in which half a character had to be replaced."""

    def __init__(self) -> None:
        self.replaced = 0

    def __call__(self, kind: Kind, value: Any) -> Any:
        if is_null(kind, value):
            return None
        if kind == "keywords":
            return [self._text(keyword) for keyword in (value if isinstance(value, list) else [value])]
        if isinstance(kind, list):
            return [self(kind[0], element) for element in value]
        if isinstance(kind, dict):
            return {label_of(key): self(inner, value.get(key)) for key, inner in kind.items()}
        if kind in ("json", "nested"):
            return encode_line(value)[:-1].decode()
        if kind == "text":
            return self._text(value)
        value = converter_of(kind)(value) if is_parsed(kind) else value
        if kind in ("date", "timestamp"):
            return (date if kind == "date" else datetime).fromisoformat(value)
        if is_decimal(kind):
            return Decimal(value.text)
        if kind in ("bool", "boolean"):
            return value
        return int(value) if kind in ("int", "large") else float(value)

    def _text(self, value: Any) -> str:
        if not isinstance(value, str):
            return encode_line(value)[:-1].decode()
        with suppress(UnicodeEncodeError):
            value.encode()
            return value
        self.replaced += 1
        return _LONE_SURROGATE.sub("\N{REPLACEMENT CHARACTER}", value)


def label_of(name: str) -> str:
    """A column's name as UTF-8 can hold it, still distinct from all others."""
    return _LONE_SURROGATE.sub(lambda found: json.dumps(found[0])[1:-1], name)
