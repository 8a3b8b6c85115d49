"""JSON lines as Parquet."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice, takewhile
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pa_json
import pyarrow.parquet as pq

from shub_workflow._formats.arrow_text import json_texts
from shub_workflow._formats.column_kinds import Kind, Survey
from shub_workflow._formats.tables import Blocks, pieces, records_of

_CELLS_PER_GROUP = 1 << 20

_ARROW_TYPES = {
    None: pa.string(),
    "text": pa.string(),
    "bool": pa.bool_(),
    "small": pa.int64(),
    "large": pa.int64(),
    "float": pa.float64(),
}


def write_parquet(blocks: Blocks, columns: Sequence[str], file: BinaryIO) -> None:
    """The first records usually settle the types. If a later one changes them, the file is begun again."""
    survey = Survey(columns)

    def surveyed() -> Iterator[bytes]:
        for block in blocks():
            survey.add(block)
            yield block

    def types() -> dict[str, Any]:
        return {name: _arrow_type(kind) for name, kind in survey.kinds.items()}

    rest = surveyed()
    first = list(islice(rest, 1))
    assumed = types()
    _write(chain(first, takewhile(lambda _: types() == assumed, rest)), assumed, survey.width, file)
    if types() != assumed:
        for _ in rest:
            pass
        file.seek(0)
        file.truncate()
        _write(blocks(), types(), survey.width, file)


def _write(blocks: Iterable[bytes], types: dict[str, Any], width: int, file: BinaryIO) -> None:
    """A column that no one type holds exactly is written as JSON text."""
    rows = max(1, _CELLS_PER_GROUP // (width + 1))
    labels = [name.encode(errors="backslashreplace").decode() for name in types]
    schema = pa.schema(zip(labels, [pa.json_() if kind is None else kind for kind in types.values()], strict=True))
    # Much crawled text is unique, and zstd packs what repeats as well as a dictionary does.
    packing = {"compression": "zstd", "compression_level": 2, "use_dictionary": False}
    # Each row group's least and greatest values stay in memory until the end, so texts go without.
    with_ranges = [column.name for column in schema if pa.types.is_primitive(column.type)]
    with pq.ParquetWriter(file, schema, write_statistics=with_ranges, **packing) as writer:
        for block in blocks:
            for group in pieces(block, rows):
                writer.write_table(pa.table(_columns_of(group, types), schema=schema))


def _columns_of(block: bytes, types: dict[str, Any]) -> list[Any]:
    columns: dict[str, Any] = {}
    # Arrow's own parser is faster, but refuses some of what Python reads.
    with suppress(pa.ArrowInvalid, UnicodeEncodeError):
        typed = pa.schema((name, kind) for name, kind in types.items() if kind is not None)
        whole = pa_json.ReadOptions(use_threads=False, block_size=len(block))
        table = pa_json.read_json(pa.BufferReader(block), whole, pa_json.ParseOptions(typed, False, "ignore"))
        columns = dict(zip(table.column_names, table.columns, strict=True))
    if others := [name for name in types if name not in columns]:
        records = records_of(block)
        columns |= {name: _column([record.get(name) for record in records], types[name]) for name in others}
    return [columns[name] for name in types]


def _column(values: list[Any], kind: Any) -> Any:
    if kind is not None:
        return pa.array(values, kind)
    texts = json_texts(values).cast(pa.string())
    return pa.json_().wrap_array(pc.if_else(pc.equal(texts, "null"), None, texts))


def _arrow_type(kind: Kind) -> Any:
    """None if there is none."""
    if isinstance(kind, list):
        return None if (element := _arrow_type(kind[0])) is None else pa.list_(element)
    if isinstance(kind, dict):
        fields = {key: _arrow_type(inner) for key, inner in kind.items()}
        return pa.struct(fields) if fields and all(inner is not None for inner in fields.values()) else None
    return _ARROW_TYPES.get(kind)
