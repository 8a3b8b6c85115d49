"""Parquet as JSON lines."""

import io
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from issuary._disk_errors import disk_errors
from issuary._formats.arrow_json import blocks_of_rows, decoded_bytes
from issuary._formats.spark_times import with_nanoseconds
from issuary._formats.unreadable import MAX_RECORD_BYTES, GrowingRecord
from issuary.errors import InputError

_BLOCK_BYTES = 1 << 20
_MOST_ROWS_AT_ONCE = 4096
_SAMPLED_ROWS = 16
_READING = {"buffer_size": _BLOCK_BYTES, "pre_buffer": False, "arrow_extensions_enabled": True}


def blocks_of_parquet(stream: BinaryIO, scratch: str | None) -> Iterator[memoryview]:
    copy = stream if isinstance(getattr(stream, "raw", None), io.FileIO) else _local_copy(stream, scratch)
    try:
        with copy:
            for batch in _batches(copy):
                batch.validate(full=True)  # Reading does not check that text is UTF-8.
                yield from (_within_limit(block, scratch) for block in blocks_of_rows(batch))
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError, OverflowError) as error:
        raise InputError(f"it cannot be read as Parquet ({error}). Put a sound copy in its place") from None


def _local_copy(stream: BinaryIO, scratch: str | None) -> BinaryIO:
    """Copy the stream to a temporary file, as Parquet's footer comes last and is needed first."""
    with disk_errors("write in", scratch or tempfile.gettempdir()):
        copy = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        copy.writelines(iter(partial(stream.read, _BLOCK_BYTES), b""))
        copy.flush()
    return copy


def _batches(copy: BinaryIO) -> Iterator[Any]:
    file = pq.ParquetFile(copy, coerce_int96_timestamp_unit="us", **_READING)
    has_spark_times = any(column.physical_type == "INT96" for column in file.schema)
    finer = pq.ParquetFile(copy, coerce_int96_timestamp_unit="ns", **_READING) if has_spark_times else None
    for number in range(file.num_row_groups):
        part = {"batch_size": _rows_at_once(file, number), "row_groups": [number], "use_threads": False}
        if finer is None:
            yield from file.iter_batches(**part)
            continue
        for coarse, fine in zip(file.iter_batches(**part), finer.iter_batches(**part), strict=True):
            yield pa.record_batch(list(map(with_nanoseconds, coarse.columns, fine.columns)), coarse.schema.names)


def _rows_at_once(file: Any, number: int) -> int:
    """How many rows of a row group make a block.

    The stored size counts a value that repeats only once, so the first rows are measured too.
    """
    group = file.metadata.row_group(number)
    row_bytes = group.total_byte_size / max(1, group.num_rows)
    if group.num_rows > _SAMPLED_ROWS:
        sample = next(file.iter_batches(_SAMPLED_ROWS, [number], use_threads=False))
        row_bytes = max(row_bytes, decoded_bytes(sample) / len(sample))
    return int(min(_MOST_ROWS_AT_ONCE, 1 + _BLOCK_BYTES / max(1, row_bytes)))


def _within_limit(block: memoryview, scratch: str | None) -> memoryview:
    if len(block) <= MAX_RECORD_BYTES:
        return block
    record = GrowingRecord(scratch)
    lines = []
    for line in bytes(block).splitlines(keepends=True):
        record.add(line)
        lines.append(record.take())
    return memoryview(b"".join(lines))
