"""The settings for what is in a file."""

import re
from argparse import ArgumentTypeError
from collections.abc import Mapping, Sequence, Set
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any

from issuary._settings.kinds import NAMES, OFF, ON, Kind, Setting

_TYPES = ("text", "int", "float", "bool", "date", "timestamp", "decimal", "json")
_TYPES_WANTED = f"{', '.join(_TYPES)}, or as in decimal(12,2)"
_PYTHON_TYPES = {str: "text", int: "int", float: "float", bool: "bool", date: "date", datetime: "timestamp"}
_MOST_DIGITS, _USUAL_SCALE = 38, 9


def digits_of_decimal(name: str) -> tuple[int, int]:
    """How many a value has in all, and after the point."""
    if name == "decimal":
        return _MOST_DIGITS, _USUAL_SCALE
    match = re.fullmatch(r"decimal\(([1-9][0-9]?), ?([0-9]{1,2})\)", name)
    if not match or not int(match[2]) <= int(match[1]) <= _MOST_DIGITS:
        raise ValueError
    return int(match[1]), int(match[2])


def decimal_with(precision: int, scale: int) -> str:
    return "decimal" if (precision, scale) == (_MOST_DIGITS, _USUAL_SCALE) else f"decimal({precision},{scale})"


def _type_name(kind: Any) -> str:
    name: str = "decimal" if kind is Decimal else _PYTHON_TYPES.get(kind, kind)
    return name if name in _TYPES else decimal_with(*digits_of_decimal(name))


def _types(value: Any) -> dict[str, str]:
    types = {name: _type_name(kind) for name, kind in dict(value).items()}
    NAMES.normal(list(types))
    return types


def _field_and_type(text: str) -> tuple[str, str]:
    name, _, kind = text.rpartition("=")
    try:
        return name, _types({name: kind})[name]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not FIELD=TYPE, where TYPE is one of {_TYPES_WANTED}") from None


def _fields(value: Any) -> dict[str, str]:
    """Each chosen field with its name in the output. The option gives a list of names and pairs."""
    if isinstance(value, str | Set):
        value = NAMES.normal(value)
    entries = value.items() if isinstance(value, Mapping) else value or ()
    pairs = dict.fromkeys((entry, entry) if isinstance(entry, str) else NAMES.normal(entry) for entry in entries)
    fields = dict(list(pairs))
    NAMES.normal(list(fields))
    if len(set(fields.values())) < len(pairs):
        raise ValueError
    return fields


def _field_and_name(text: str) -> str | tuple[str, str]:
    field, sign, name = text.rpartition("=")
    if not name or (sign and not field):
        raise ArgumentTypeError(f"{text!r} is neither FIELD nor FIELD=NAME")
    return (field, name) if sign else name


def _delimiter(value: Any) -> str:
    """Accept only the delimiters that are detected again when the file is read."""
    delimiter: str = "\t" if value in ("tab", r"\t") else value
    if delimiter not in (",", ";", "|", "\t"):
        raise ValueError
    return delimiter


class WritingSettings:
    """Writing"""

    output_format: Annotated[
        str | Sequence[str] | None,
        Setting(
            NAMES,
            "--format FORMAT",
            "jl.gz (default), jl, jl.zst, json, csv, tsv, parquet or xlsx; may be repeated",
        ),
    ] = None
    output_fields: Annotated[
        Sequence[str] | Mapping[str, str],
        Setting(
            Kind(
                _fields,
                "a tuple of names, or a dict from fields to their new names, with no field and no new name twice",
                {"type": _field_and_name, "action": "append"},
            ),
            "--field FIELD",
            "write only this field, or as FIELD=NAME under another name; may be repeated",
        ),
    ] = ()
    drop_fields: Annotated[Sequence[str], Setting(NAMES, "--drop FIELD", "leave this field out; may be repeated")] = ()
    output_types: Annotated[
        Mapping[str, str | type],
        Setting(
            Kind(_types, f"a dict from field names to {_TYPES_WANTED}", {"type": _field_and_type, "action": "append"}),
            "--type FIELD=TYPE",
            f"convert a field, or else reject its record: {_TYPES_WANTED}; may be repeated",
        ),
    ] = {}
    flatten_objects: Annotated[
        bool, Setting(ON, "--flatten", "turn nested objects into fields with dotted names, such as seller.name")
    ] = False
    output_delimiter: Annotated[
        str | None,
        Setting(
            Kind(_delimiter, "a comma, a semicolon, | or tab"),
            "--out-delimiter CHARACTER",
            "the character between CSV cells: , (the default) ; | or tab",
        ),
    ] = None
    decimal_comma: Annotated[
        bool, Setting(ON, "--decimal-comma", "write 19,99 in CSV and TSV; the delimiter of CSV is then ; by default")
    ] = False
    write_bom: Annotated[
        bool, Setting(ON, "--bom", "start CSV and TSV with a byte order mark, by which Excel knows UTF-8")
    ] = False
    guard_formulas: Annotated[
        bool, Setting(OFF, "--no-formula-guard", "put no ' before CSV cells that start with = + - @")
    ] = True
