"""JSON lines as one Arrow table in memory, with the columns of their Parquet file, but whole numbers as integers."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa

from issuary._formats.column_kinds import Converter, Kind
from issuary._formats.lines import gathered
from issuary._formats.parquet_writing import arrow_schema, row_groups
from issuary._formats.schema import Columns, Schema
from issuary.errors import RecordError

_BLOCK_BYTES = 2 << 20


def table_of(blocks: Callable[[], Iterable[bytes | memoryview]], types: Mapping[str, str] | None = None) -> Any:
    """Return a `pyarrow.Table` with a row for each record.

    `blocks` gives whole lines, and is called twice: to find the columns, and to fill them. `types` has the declared
    kinds of fields, by dotted path, such as `{"_previous": "json"}`. No record is left out: a field whose values have
    no one shape becomes a column of JSON. A value that contradicts a declared type raises `RecordError`.
    """
    columns = _columns_for(blocks(), types or {})
    schema, convert = arrow_schema(columns), Converter()
    tables = [
        table for block in gathered(blocks(), _BLOCK_BYTES) for table in row_groups(block, columns, schema, convert)
    ]
    return pa.concat_tables(tables) if tables else schema.empty_table()


def _columns_for(blocks: Iterable[bytes | memoryview], types: Mapping[str, str]) -> Columns:
    schema = Schema(types, is_typed=True)
    try:
        for block in gathered(blocks, _BLOCK_BYTES):
            schema.admit_queued(block)
    except RecordError as error:
        raise RecordError(f"The records make no Arrow table, as {error}.") from None
    schema.publish()
    return {name: _with_integers(kind) for name, kind in schema.published.items()}


def _with_integers(kind: Kind) -> Kind:
    """A file keeps whole numbers as doubles, in case a later file has fractions. A table has no later records."""
    if isinstance(kind, list):
        return [_with_integers(kind[0])]
    if isinstance(kind, dict):
        return {name: _with_integers(inner) for name, inner in kind.items()}
    return "large" if kind == "whole" else kind
