"""Python's dicts, dataclasses, attrs and pydantic objects and Scrapy items as JSON lines."""

import dataclasses
import gc
import math
import reprlib
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec
import numpy as np

from issuary._formats.libraries import is_instance
from issuary._formats.lines import gathered
from issuary._formats.records import Verbatim, describe_type, encodable, encode_line
from issuary._formats.unreadable import Unreadable

_BLOCK_BYTES = 256 << 10
_ITEMS_AT_ONCE = 256
_CONTAINERS = {dict, list, tuple}
_SCALARS = {str, int, bool, type(None), Verbatim, bytes, bytearray, date, datetime, time, timedelta, Decimal, UUID}
_PYDANTIC_URLS = ("pydantic.networks", "pydantic_core._pydantic_core")

_shortened = reprlib.Repr()
_shortened.maxdict = _shortened.maxlist = _shortened.maxtuple = 100
_shortened.maxstring = _shortened.maxother = 1000


def blocks_of_items(items: Iterable[Any]) -> Iterator[bytes]:
    """A line for each element. One that is no record, or has no JSON form, gets an `Unreadable` stand-in."""
    encoder = ItemEncoder()
    if isinstance(items, list):
        return gathered(map(encoder.lines, _in_groups(items)), _BLOCK_BYTES)
    # A generator may change an item after it has yielded it, so each is encoded before the next is asked for.
    return gathered(map(encoder.line, items), _BLOCK_BYTES)


def lines_of_values(values: list[Any]) -> bytes:
    """A line for each value, spelt as in an item. Raises `ValueError` if one has no JSON form."""
    encoder, lines = ItemEncoder(), []
    for some in _in_groups(values):
        try:
            lines.append(encoder.fast_lines(some) or b"".join(encode_line(_plain(value)) for value in some))
        except Exception as error:
            raise ValueError(_reason_for(error)) from None
    return b"".join(lines)


def _in_groups(values: list[Any]) -> Iterator[list[Any]]:
    return (values[start : start + _ITEMS_AT_ONCE] for start in range(0, len(values), _ITEMS_AT_ONCE))


class ItemEncoder:
    """Encodes items with msgspec alone where that is right, and otherwise makes them plain first."""

    def __init__(self) -> None:
        self._encoder = msgspec.json.Encoder(enc_hook=self._simplify)
        self._simplified: list[Any] = []
        """What msgspec was given in place of the values that it does not know, during the last encoding."""

    def lines(self, items: Sequence[Any]) -> bytes:
        """The lines of several items. It is faster than `line` for each."""
        lines = self.fast_lines(items) if all(map(_is_record_type, set(map(type, items)))) else None
        return lines or b"".join(map(self.line, items))

    def line(self, item: Any) -> bytes:
        """The item's JSON line, or its stand-in."""
        line = self.fast_lines([item])
        return line if line and line.startswith(b"{") else _careful_line(item)

    def fast_lines(self, values: Sequence[Any]) -> bytes | None:
        """A line for each value, or None if msgspec cannot write them all as they should be."""
        self._simplified.clear()
        try:
            lines = self._encoder.encode_lines(values)
        except Exception:
            return None
        return None if _any_needs_care([*values, *self._simplified]) else lines

    def _simplify(self, value: Any) -> Any:
        self._simplified.append(simple := _simplified(value))
        return simple


def _is_record_type(kind: type) -> bool:
    return issubclass(kind, Mapping) or dataclasses.is_dataclass(kind)


def _any_needs_care(values: list[Any]) -> bool:
    """Whether msgspec would write any of the values wrongly. It must have encoded them, so that none holds itself.

    It writes a set in an order that differs from run to run, which would count as a change, and it leaves out the attrs
    fields whose names start with `_`. The garbage collector tracks all that may hold those, and lists the contents of
    many containers in one call, so the search goes level by level with no Python code for each value.
    """
    while values := list(filter(gc.is_tracked, values)):
        if kinds := set(map(type, values)) - _CONTAINERS:
            if any(map(_needs_care, kinds)):
                return True
            values = [_contents_of(value) if type(value) in kinds else value for value in values]
        values = gc.get_referents(*values)
    return False


def _needs_care(kind: type) -> bool:
    return issubclass(kind, set | frozenset | msgspec.Struct) or hasattr(kind, "__attrs_attrs__")


def _contents_of(value: Any) -> list[Any]:
    """The values that msgspec finds by itself in a dataclass, or in a subclass of dict, list or tuple."""
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    return [getattr(value, name, None) for name in _dataclass_fields(value.__class__)]


@lru_cache(256)
def _dataclass_fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []


def _careful_line(item: Any) -> bytes:
    """The JSON line of an item that is made plain first, or its stand-in."""
    try:
        record = _plain(item)
        if isinstance(record, dict):
            return encode_line(record)
        reason = f"not a dict or an item but {describe_type(item)}"
    except Exception as error:
        reason = _reason_for(error)
    return Unreadable(reason, _text_of(item)).as_line()


def _reason_for(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply, or holds itself"
    return f"cannot be written: {str(error).removeprefix('cannot be written: ')}"


def _plain(value: Any) -> Any:
    """The value as dicts, lists and scalars, with each set sorted."""
    if type(value) in _SCALARS or isinstance(value, Enum):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {_plain(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, set | frozenset):
        return _sorted(list(map(_plain, value)))
    return _plain(_simplified(value))


def _simplified(value: Any) -> Any:
    """A value of a type that JSON lacks as one of a simpler type, whose own contents may need the same."""
    if isinstance(value, Verbatim | Mapping):
        return encodable(value)
    if isinstance(value, np.generic | np.ndarray):
        return _from_numpy(value)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime):
        if getattr(value, "nanosecond", 0):
            return value.isoformat().replace("+00:00", "Z")
        return datetime.combine(value.date(), value.timetz())
    if isinstance(value, timedelta) and not getattr(value, "nanoseconds", 0):
        return timedelta(value.days, value.seconds, value.microseconds)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, deque):
        return list(value)
    if type(value).__module__ in _PYDANTIC_URLS:
        return str(value)
    return _fields_of(value)


def _fields_of(item: Any) -> Any:
    """The fields of an item as a dict. Raises `TypeError` for anything else."""
    if isinstance(item, msgspec.Struct):
        return msgspec.to_builtins(item, enc_hook=_simplified, order="deterministic")
    if dataclasses.is_dataclass(type(item)):  # Importing itemadapter imports Scrapy, which takes a while.
        return {name: getattr(item, name) for name in _dataclass_fields(item.__class__) if hasattr(item, name)}
    if is_instance(item, "sqlite3", "Row"):
        return dict(item)
    from itemadapter import ItemAdapter

    if not ItemAdapter.is_item(item):
        return encodable(item)
    # The adapter gives only the fields that a pydantic model declares.
    return dict(ItemAdapter(item)) | (getattr(item, "__pydantic_extra__", None) or {})


def _from_numpy(value: Any) -> Any:
    if value.dtype == np.float32:  # By way of its text, or 19.99 would become 19.989999771118164.
        return value.astype(str).astype(float).tolist()
    if value.dtype.kind not in "mM":
        return value.tolist()
    if isinstance(value, np.ndarray):
        return list(value) if value.ndim else value[()]
    if np.isnat(value):
        return None
    if not isinstance(simple := value.item(), int):
        return simple
    # NumPy gives a bare number for what Python's own times cannot hold, which includes any count of nanoseconds.
    coarse = value.astype(f"{value.dtype.kind}8[us]")
    if coarse == value and not isinstance(coarse.item(), int):
        return coarse.item()
    return str(value)


def _sorted(values: list[Any]) -> list[Any]:
    try:
        return sorted(values)
    except TypeError:
        return sorted(values, key=encode_line)


def _text_of(value: Any) -> str:
    """How a rejected element is shown."""
    try:
        return _shortened.repr(value).encode(errors="backslashreplace").decode()
    except Exception:
        return f"<{type(value).__name__}>"
