"""Arrow's tables as JSON lines, byte for byte as msgspec would write their rows, but a column at a time."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from issuary._formats.arrow_text import TEXTS, bytes_of, json_texts
from issuary._formats.tables import distinct_names
from issuary.errors import InputError

_BLOCK_BYTES = 2 << 20

Parts = list[Any]
"""Constant bytes, and arrays with an element for each row. Joined, they are each row's JSON."""

WRITTEN = pa.opaque(TEXTS, "json", "issuary")
"""The type of a column whose values we have already written as JSON."""

_AS_PYTHON_SPELLS_TIMES = [(r"(\.\d{6})000", r"\1"), (r"\.000000($|\D)", r"\1"), (r"\+00:00$", "Z")]

_encode = msgspec.json.Encoder().encode


def decoded_bytes(batch: Any) -> int:
    """Estimate the size of a batch's values, each counted as often as it occurs."""

    def size_of(column: Any) -> int:
        if pa.types.is_dictionary(column.type) and _is_text(column.type.value_type):
            return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
        return int(column.nbytes)

    return sum(map(size_of, batch.columns))


def blocks_of_rows(batch: Any, by_value: bool = False) -> Iterator[memoryview]:
    """A line for each row.

    With `by_value`, what a column's type adds to a value makes no difference to a comparison: a time has no padding, a
    decimal is a number, a 32-bit float has only its own digits, and NaN is null. That suits a DataFrame, whose types
    are often guessed from the day's data.
    """
    names = distinct_names(batch.schema.names)
    # Every line repeats the names, which may well be longer than the values.
    step = 1 + _BLOCK_BYTES * len(batch) // (decoded_bytes(batch) + len(batch) * len(_encode(names)))
    for start in range(0, len(batch), step):
        fields = {}
        for name, column in zip(names, batch.columns, strict=True):
            try:
                fields[name] = _column_parts(column[start : start + step], by_value)
            except (ValueError, TypeError, KeyError, OverflowError) as error:
                raise InputError(
                    f"a value of its column {name!r}, of type {column.type}, cannot be made JSON ({error}). "
                    "Save that column as text"
                ) from None
        if fields:
            yield bytes_of(_joined([*_object_parts(fields), b"\n"]))


def _column_parts(column: Any, by_value: bool) -> Parts:
    if column.type == WRITTEN:
        return [column.storage]
    has_odd_floats = not by_value and _has_odd_floats(column)
    if _is_plain(column.type, by_value) and not has_odd_floats:
        return _parts(column, by_value)
    values = column.to_pylist(maps_as_pydicts="strict" if "map<" in str(column.type) else None)
    if isinstance(column.type, pa.JsonType):
        values = [None if text is None else _embedded(text) for text in values]
    elif pa.types.is_decimal(column.type):
        values = [None if value is None else f"{value:f}" for value in values]
    elif has_odd_floats:
        values = [msgspec.Raw(json.dumps(value, default=msgspec.to_builtins)) for value in values]
    return [json_texts(values)]


def _embedded(text: str) -> msgspec.Raw | str:
    """Embed a JSON column's value as it is, or as text if it is no JSON. Raw text could add fields to the record."""
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return text
    return msgspec.Raw(text.replace("\n", "\t"))


def _has_odd_floats(column: Any) -> bool:
    """Whether a column has NaN or infinity, which msgspec would turn into null."""
    if pa.types.is_floating(column.type):
        return not np.isfinite(column.drop_null().to_numpy()).all()
    if pa.types.is_struct(column.type):
        return any(map(_has_odd_floats, column.flatten()))
    if pa.types.is_map(column.type):
        return _has_odd_floats(column.values)
    return pa.types.is_nested(column.type) and _has_odd_floats(column.flatten())


def _is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def _is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _is_plain(kind: Any, by_value: bool) -> bool:
    """Whether `_parts` can write a column of this type."""
    if pa.types.is_timestamp(kind):
        return by_value or bool(kind.unit == "ns")  # Finer than Python's times.
    if pa.types.is_decimal(kind):
        return by_value
    if pa.types.is_struct(kind):
        return 0 < len(set(kind.names)) == len(kind) and all(_is_plain(field.type, by_value) for field in kind)
    if _is_list(kind):
        return _is_plain(kind.value_type, by_value)
    if pa.types.is_dictionary(kind):
        return _is_text(kind.value_type)
    return _is_text(kind) or pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_(), pa.null())


def _parts(column: Any, by_value: bool) -> Parts:
    if pa.types.is_struct(column.type):
        fields = zip(column.type.names, column.flatten(), strict=True)
        parts = _object_parts({name: _parts(field, by_value) for name, field in fields})
    elif _is_list(column.type):
        offsets = np.append(0, column.value_lengths().fill_null(0).to_numpy().cumsum())
        lists = pa.LargeListArray.from_arrays(offsets, _joined(_parts(column.flatten(), by_value)))
        parts = [b"[", pc.binary_join(lists, pa.scalar(b",", TEXTS)), b"]"]
    elif pa.types.is_timestamp(column.type):
        parts = _time_parts(column, by_value)
    elif pa.types.is_floating(column.type):  # Arrow spells them otherwise.
        if by_value and column.type == pa.float32():
            column = column.cast(pa.string()).cast(pa.float64())
        parts = [json_texts(column.to_numpy(zero_copy_only=False).tolist())]
    else:
        texts = column.cast(pa.large_string()).view(TEXTS)
        is_quoted = _is_text(column.type) or pa.types.is_dictionary(column.type)
        parts = [b'"', _escaped(texts), b'"'] if is_quoted else [texts]
    return [pc.if_else(column.is_null(), pa.scalar(b"null", TEXTS), _joined(parts))] if column.null_count else parts


def _time_parts(column: Any, by_value: bool) -> Parts:
    if column.type.unit != "ns":
        return [json_texts(column.to_pylist())]
    texts = pc.replace_substring(column.cast(pa.string()), " ", "T")
    texts = pc.replace_substring_regex(texts, r"([+-]\d\d)(\d\d)$", r"\1:\2")
    for pattern, replacement in _AS_PYTHON_SPELLS_TIMES if by_value else ():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return _parts(texts, by_value)


def _object_parts(fields: dict[str, Parts]) -> Parts:
    parts = [part for name, value in fields.items() for part in (b",", _encode(name), b":", *value)]
    return [b"{", *parts[1:], b"}"]


def _escaped(texts: Any) -> Any:
    data = bytes(bytes_of(texts))
    codes = [code for code in b'\\"' if code in data]
    if (array := np.frombuffer(data, np.uint8)).min(initial=32) < 32:
        codes += set(array[array < 32].tobytes())
    for code in codes:
        texts = pc.replace_substring(texts, bytes([code]), _encode(chr(code))[1:-1])
    return texts


def _joined(parts: Parts) -> Any:
    if len(parts) == 1:
        return parts[0]
    merged: Parts = []
    for part in parts:
        is_more = isinstance(part, bytes) and merged and isinstance(merged[-1], bytes)
        merged.append(merged.pop() + part if is_more else part)
    arguments = (pa.scalar(part, TEXTS) if isinstance(part, bytes) else part for part in (*merged, b""))
    return pc.binary_join_element_wise(*arguments)
