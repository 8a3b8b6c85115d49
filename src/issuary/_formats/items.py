"""Python's dicts, dataclasses, attrs and pydantic objects and Scrapy items as JSON lines."""

import dataclasses
import math
import reprlib
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec
import numpy as np

from issuary._formats.lines import gathered
from issuary._formats.records import Verbatim, describe_type, encodable, encode_line
from issuary._formats.unreadable import Unreadable

_BLOCK_BYTES = 256 << 10
_ITEMS_AT_ONCE = 256
_FIRST_ITEMS_EXAMINED = 1000
_SCALARS = {str, int, bool, type(None), Verbatim, bytes, bytearray, date, datetime, time, timedelta, Decimal, UUID}
_PYDANTIC_URLS = ("pydantic.networks", "pydantic_core._pydantic_core")

_shortened = reprlib.Repr()
_shortened.maxdict = _shortened.maxlist = _shortened.maxtuple = 100
_shortened.maxstring = _shortened.maxother = 1000


def blocks_of_items(items: Iterable[Any]) -> Iterator[bytes]:
    """A line for each element. One that is no record, or has no JSON form, gets an `Unreadable` stand-in."""
    encoder = _ItemEncoder()
    if isinstance(items, list):
        starts = range(0, len(items), _ITEMS_AT_ONCE)
        return gathered((encoder.lines(items[start : start + _ITEMS_AT_ONCE]) for start in starts), _BLOCK_BYTES)
    # A generator may change an item after it has yielded it, so each is encoded before the next is asked for.
    return gathered(map(encoder.line, items), _BLOCK_BYTES)


class _ItemEncoder:
    """Encodes the items of one input, with msgspec alone for as long as that is seen to be right.

    msgspec writes a set in an order that differs from run to run, which would count as a change, and it leaves out the
    attrs fields whose names start with `_`. Looking for those takes longer than encoding, so only the first items and a
    sample of the rest are examined. Once either is found, every item is.
    """

    def __init__(self) -> None:
        self._encoder = msgspec.json.Encoder(enc_hook=_simplified)
        self._examinations = 0
        self._examines_all = False
        self._unexamined_to_come = 0

    def lines(self, items: Sequence[Any]) -> bytes:
        """The lines of several items, of which the first is the sample. It is faster than `line` for each."""
        first, rest = self._sampled_line(items[0]), items[1:]
        if self._unexamined_to_come and set(map(type, rest)) == {dict}:
            with suppress(Exception):
                return first + self._encoder.encode_lines(rest)
        return first + b"".join(map(self.line, rest))

    def line(self, item: Any) -> bytes:
        """The item's JSON line, or its stand-in."""
        if not self._unexamined_to_come:
            return self._sampled_line(item)
        self._unexamined_to_come -= 1
        try:
            line = self._encoder.encode(item)
        except Exception:
            return self._examined_line(item)
        return line + b"\n" if line.startswith(b"{") else self._examined_line(item)

    def _sampled_line(self, item: Any) -> bytes:
        """Examine an item, and decide how many of those after it go unexamined."""
        line = self._examined_line(item)
        self._examinations += 1
        if self._examinations > _FIRST_ITEMS_EXAMINED and not self._examines_all:
            self._unexamined_to_come = _ITEMS_AT_ONCE
        return line

    def _examined_line(self, item: Any) -> bytes:
        try:
            record = self._plain(item)
            if isinstance(record, dict):
                return encode_line(record)
            reason = f"not a dict or an item but {describe_type(item)}"
        except RecursionError:
            reason = "nested too deeply, or holds itself"
        except Exception as error:
            reason = f"cannot be written: {str(error).removeprefix('cannot be written: ')}"
        return Unreadable(reason, _text_of(item)).as_line()

    def _plain(self, value: Any) -> Any:
        """The value as dicts, lists and scalars, with each set sorted."""
        if type(value) in _SCALARS or isinstance(value, Enum):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else None
        if isinstance(value, dict):
            return {self._plain(key): self._plain(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._plain, value))
        if isinstance(value, set | frozenset):
            self._examine_all()
            return _sorted(list(map(self._plain, value)))
        if hasattr(type(value), "__attrs_attrs__"):
            self._examine_all()
        return self._plain(_simplified(value))

    def _examine_all(self) -> None:
        self._examines_all, self._unexamined_to_come = True, 0


def _simplified(value: Any) -> Any:
    """A value of a type that JSON lacks as one of a simpler type, whose own contents may need the same."""
    if isinstance(value, Verbatim | Mapping):
        return encodable(value)
    if isinstance(value, np.generic | np.ndarray):
        return _from_numpy(value)
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime):
        has_nanoseconds = getattr(value, "nanosecond", 0)
        return value.isoformat() if has_nanoseconds else datetime.combine(value.date(), value.timetz())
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
        return msgspec.to_builtins(item, enc_hook=_simplified)
    if dataclasses.is_dataclass(type(item)):  # Importing itemadapter imports Scrapy, which takes a while.
        return {
            field.name: getattr(item, field.name) for field in dataclasses.fields(item) if hasattr(item, field.name)
        }
    from itemadapter import ItemAdapter

    if not ItemAdapter.is_item(item):
        return encodable(item)
    # The adapter gives only the fields that a pydantic model declares.
    return dict(ItemAdapter(item)) | (getattr(item, "__pydantic_extra__", None) or {})


def _from_numpy(value: Any) -> Any:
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
