"""JSON lines as Parquet."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.json as pa_json
import pyarrow.parquet as pq

from issuary._formats.column_kinds import Converter, Kind, label_of, leaves
from issuary._formats.declared_types import is_decimal
from issuary._formats.schema import Columns
from issuary._formats.tables import pieces, records_of
from issuary._settings.writing import decimal_with, digits_of_decimal

_CELLS_PER_GROUP = 1 << 20
_BLOCKS_BETWEEN_RELEASES, _BLOCKS_BETWEEN_LATE_RELEASES = 16, 4
_BLOCKS_OF_A_LARGE_FILE = 512

_ARROW_TYPES = {
    **dict.fromkeys(("text", "json", "nested"), pa.string()),
    **dict.fromkeys(("boolean", "bool"), pa.bool_()),
    **dict.fromkeys(("whole", "fraction", "float"), pa.float64()),
    **dict.fromkeys(("large", "int"), pa.int64()),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "keywords": pa.list_(pa.string()),
}


def write_parquet(blocks: Iterable[bytes], columns: Columns, file: BinaryIO) -> Counter[str]:
    """Write the lines as Parquet, and count the changed values. The columns must be final, and hold every value."""
    schema, convert = arrow_schema(columns), Converter()
    # Much crawled text is unique, and zstd packs what repeats as well as a dictionary does.
    packing = {"compression": "zstd", "compression_level": 2, "use_dictionary": False}
    # Each row group's least and greatest values stay in memory until the end, so texts go without.
    with_ranges = [column.name for column in schema if pa.types.is_primitive(column.type)]
    # Packing a row group takes about as long as parsing the next, so one large file can keep two cores busy.
    with (
        pq.ParquetWriter(file, schema, write_statistics=with_ranges, **packing) as writer,
        ThreadPoolExecutor(1) as packer,
    ):
        packed = packer.submit(lambda: None)
        for number, block in enumerate(blocks, 1):
            # The footer grows among the buffers, and leaves holes. Memory that is given back is slow to get again.
            is_large = number > _BLOCKS_OF_A_LARGE_FILE
            if not number % (_BLOCKS_BETWEEN_LATE_RELEASES if is_large else _BLOCKS_BETWEEN_RELEASES):
                pa.default_memory_pool().release_unused()
            for table in row_groups(block, columns, schema, convert):
                packed.result()
                packed = packer.submit(writer.write_table, table)
        packed.result()
    return Counter(replaced=convert.replaced)


def arrow_schema(columns: Columns) -> Any:
    """Return Arrow's names and types for columns that are final."""
    return pa.schema(
        (label_of(name), pa.json_() if kind in ("json", "nested") else _arrow_type(kind))
        for name, kind in columns.items()
    )


def row_groups(block: bytes, columns: Columns, schema: Any, convert: Converter) -> Iterator[Any]:
    """A block of JSON lines as Arrow tables of a bounded number of cells. `schema` is the columns' `arrow_schema`."""
    for group in pieces(block, max(1, _CELLS_PER_GROUP // (leaves(columns) + 1))):
        yield pa.table(_arrays_of(group, columns, convert), schema=schema)


def columns_of(content: bytes) -> Columns:
    """The columns of a Parquet file, except those of a type that we never write."""
    with suppress(pa.ArrowException, OSError):
        schema = pq.ParquetFile(pa.BufferReader(content), arrow_extensions_enabled=True).schema_arrow
        return {field.name: kind for field in schema if (kind := _kind_of(field.type))}
    return {}


def _arrays_of(block: bytes, columns: Columns, convert: Converter) -> list[Any]:
    arrays: dict[str, Any] = {}
    # Arrow's own parser is faster, but converts nothing, and refuses some of what Python reads.
    with suppress(pa.ArrowInvalid, UnicodeEncodeError):
        parsed = {name: kind for name, kind in columns.items() if not _has_json(kind)}
        typed = pa.schema((name, _arrow_type(kind, dates_as_text=True)) for name, kind in parsed.items())
        whole = pa_json.ReadOptions(use_threads=False, block_size=len(block))
        table = pa_json.read_json(pa.BufferReader(block), whole, pa_json.ParseOptions(typed, False, "ignore"))
        table.validate(full=True)  # The parser lets half a character through.
        arrays = {name: table[name].cast(_arrow_type(kind)) for name, kind in parsed.items()}
    records = records_of(block) if len(arrays) < len(columns) else []
    for name, kind in columns.items():
        if name not in arrays:
            array = pa.array([convert(kind, record.get(name)) for record in records], _arrow_type(kind))
            arrays[name] = pa.json_().wrap_array(array) if kind in ("json", "nested") else array
    return [arrays[name] for name in columns]


def _has_json(kind: Kind) -> bool:
    inner = kind.values() if isinstance(kind, dict) else kind if isinstance(kind, list) else ()
    return kind in ("json", "nested") or any(map(_has_json, inner))


def _arrow_type(kind: Kind, dates_as_text: bool = False) -> Any:
    """The Arrow type of a kind. `dates_as_text` is for Arrow's JSON parser, which reads no text as a date."""
    if isinstance(kind, list):
        return pa.list_(_arrow_type(kind[0], dates_as_text))
    if isinstance(kind, dict):
        return pa.struct({label_of(key): _arrow_type(inner, dates_as_text) for key, inner in kind.items()})
    if is_decimal(kind):
        return pa.decimal128(*digits_of_decimal(kind))
    return pa.string() if kind == "date" and dates_as_text else _ARROW_TYPES[kind]


def _kind_of(arrow_type: Any) -> Kind:
    if pa.types.is_list(arrow_type):
        inner = _kind_of(arrow_type.value_type)
        return [inner] if inner else None
    if pa.types.is_struct(arrow_type):
        fields = {field.name: _kind_of(field.type) for field in arrow_type}
        return fields if all(fields.values()) else None
    if isinstance(arrow_type, pa.JsonType):
        return "json"
    if pa.types.is_decimal128(arrow_type):
        return decimal_with(arrow_type.precision, arrow_type.scale)
    kinds = "text", "boolean", "fraction", "large", "date", "timestamp"
    return next((kind for kind in kinds if _ARROW_TYPES[kind] == arrow_type), None)
