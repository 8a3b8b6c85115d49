"""Parquet to and from JSON lines, on pyarrow."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import chain
from typing import Any, BinaryIO

import msgspec
import numpy as np

from shub_workflow._disk_errors import disk_errors
from shub_workflow._formats.records import decode_record, encode_line
from shub_workflow._formats.unreadable import MAX_RECORD_BYTES, GrowingRecord
from shub_workflow.errors import InputError, MissingExtraError

try:
    import pyarrow as pa
    import pyarrow.json as pa_json
    import pyarrow.parquet as pq
except ImportError:
    raise MissingExtraError("Parquet", "parquet") from None

_BLOCK_BYTES = 1 << 20
_DEEPEST_NESTING = 8
_MOST_KEYS_IN_A_STRUCT = 100
_EXACT_IN_A_FLOAT = 2**53

_encode_lines = msgspec.json.Encoder().encode_lines

# Reading


def blocks_of_parquet(stream: BinaryIO, scratch: str | None) -> Iterator[memoryview]:
    with disk_errors("write in", scratch or tempfile.gettempdir()):
        copy = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115  Its footer comes last, and is needed first.
        copy.writelines(iter(partial(stream.read, _BLOCK_BYTES), b""))
        copy.flush()
    try:
        with (
            copy,
            pq.ParquetFile(copy, buffer_size=_BLOCK_BYTES, pre_buffer=False, arrow_extensions_enabled=True) as file,
        ):
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                rows = min(4096, 1 + _BLOCK_BYTES * group.num_rows // max(1, group.total_byte_size))
                for batch in file.iter_batches(rows, [number], use_threads=False):
                    yield memoryview(_within_limit(_as_lines(batch), scratch))
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError, OverflowError) as error:
        raise InputError(f"it cannot be read as Parquet ({error}). Put a sound copy in its place") from None


def _as_lines(batch: Any) -> bytes:
    names, columns = batch.schema.names, []
    for column in batch.columns:
        if pa.types.is_timestamp(column.type) and column.type.unit == "ns":  # Finer than Python's times.
            values = [text and text.replace(" ", "T") for text in column.cast(pa.string()).to_pylist()]
        else:
            values = column.to_pylist(maps_as_pydicts="strict" if "map<" in str(column.type) else None)
        if isinstance(column.type, pa.JsonType):
            values = [None if text is None else msgspec.Raw(text.replace("\n", "\t")) for text in values]
        elif _has_odd_floats(column):
            values = [msgspec.Raw(json.dumps(value, default=msgspec.to_builtins)) for value in values]
        columns.append(values)
    return _encode_lines([dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)])


def _has_odd_floats(column: Any) -> bool:
    """NaN or infinity, which msgspec would turn into null."""
    if pa.types.is_floating(column.type):
        return not np.isfinite(column.drop_null().to_numpy()).all()
    if pa.types.is_struct(column.type):
        return any(map(_has_odd_floats, column.flatten()))
    return pa.types.is_nested(column.type) and _has_odd_floats(column.values)


def _within_limit(block: bytes, scratch: str | None) -> bytes:
    if len(block) <= MAX_RECORD_BYTES:
        return block
    record = GrowingRecord(scratch)
    return b"".join(record.add(line) or record.take() for line in block.splitlines(keepends=True))  # type: ignore[func-returns-value]


# Writing

Kind = Any
"""None while only nulls were seen, a name, a list of its elements' kind, or a dict of its fields' kinds."""

_ARROW_TYPES = {
    None: pa.string(),
    "text": pa.string(),
    "bool": pa.bool_(),
    "small": pa.int64(),
    "large": pa.int64(),
    "float": pa.float64(),
}


def write_parquet(chunks: Callable[[], Iterable[list[bytes]]], names: list[str], file: BinaryIO) -> None:
    """A column that no one type holds exactly is written as JSON text."""
    kinds: dict[str, Kind] = dict.fromkeys(names)
    for lines in chunks():
        records = list(map(decode_record, lines))
        for name in names:
            kinds[name] = _join(kinds[name], _kind_of([record.get(name) for record in records], 0))
    types = {name: _arrow_type(kind) for name, kind in kinds.items()}
    labels = [name.encode(errors="backslashreplace").decode() for name in names]
    schema = pa.schema(zip(labels, [pa.json_() if kind is None else kind for kind in types.values()], strict=True))
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        for lines in chunks():
            writer.write_table(_table_of(lines, types, schema))


def _table_of(lines: list[bytes], types: dict[str, Any], schema: Any) -> Any:
    if all(kind is not None for kind in types.values()):
        with suppress(pa.ArrowInvalid):  # Arrow's own parser is faster, but refuses some of what Python reads.
            block = b"".join(lines)
            whole = pa_json.ReadOptions(use_threads=False, block_size=len(block))
            return pa_json.read_json(pa.BufferReader(block), whole, pa_json.ParseOptions(schema))
    records = list(map(decode_record, lines))
    return pa.table(
        [_column([record.get(name) for record in records], kind) for name, kind in types.items()], schema=schema
    )


def _column(values: list[Any], kind: Any) -> Any:
    if kind is not None:
        return pa.array(values, kind)
    return pa.array([None if value is None else encode_line(value)[:-1].decode() for value in values], pa.json_())


def _kind_of(values: list[Any], depth: int) -> Kind:
    types = set(map(type, values))
    if type(None) in types:
        values = [value for value in values if value is not None]
        types.remove(type(None))
    if len(types) != 1:
        parts = (_kind_of([value for value in values if type(value) is one], depth) for one in types)
        return reduce(_join, parts, None)
    (only,) = types
    if only is str:
        return "text" if _is_unicode(values) else "json"
    if only is int:
        extreme = max(max(values), -min(values))
        return "small" if extreme <= _EXACT_IN_A_FLOAT else "large" if extreme < 2**63 else "json"
    if only is list and depth < _DEEPEST_NESTING:
        return [_kind_of(list(chain.from_iterable(values)), depth + 1)]
    if only is dict and depth < _DEEPEST_NESTING:
        keys = list(dict.fromkeys(chain.from_iterable(values)))
        if len(keys) <= _MOST_KEYS_IN_A_STRUCT and _is_unicode(keys):
            return {key: _kind_of([value.get(key) for value in values], depth + 1) for key in keys}
    return "bool" if only is bool else "float" if issubclass(only, float) else "json"


def _is_unicode(texts: list[str]) -> bool:
    try:
        [text.encode() for text in texts if not text.isascii()]
    except UnicodeEncodeError:
        return False
    return True


def _join(one: Kind, other: Kind) -> Kind:
    if one is None or other is None or one == other:
        return other if one is None else one
    if isinstance(one, list) and isinstance(other, list):
        return [_join(one[0], other[0])]
    if isinstance(one, dict) and isinstance(other, dict) and len(one | other) <= _MOST_KEYS_IN_A_STRUCT:
        return {key: _join(one.get(key), other.get(key)) for key in one | other}
    if "small" in (one, other) and (wider := other if one == "small" else one) in ("large", "float"):
        return wider
    return "json"


def _arrow_type(kind: Kind) -> Any:
    """None if there is none."""
    if isinstance(kind, list):
        return None if (element := _arrow_type(kind[0])) is None else pa.list_(element)
    if isinstance(kind, dict):
        fields = {key: _arrow_type(inner) for key, inner in kind.items()}
        return pa.struct(fields) if fields and all(inner is not None for inner in fields.values()) else None
    return _ARROW_TYPES.get(kind)
