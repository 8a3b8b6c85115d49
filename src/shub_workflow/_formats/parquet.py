"""Parquet as JSON lines."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from shub_workflow._disk_errors import disk_errors
from shub_workflow._formats.arrow_json import blocks_of_rows, decoded_bytes
from shub_workflow._formats.unreadable import MAX_RECORD_BYTES, GrowingRecord
from shub_workflow.errors import InputError

_BLOCK_BYTES = 1 << 20
_MOST_ROWS_AT_ONCE = 4096
_SAMPLED_ROWS = 16
_READING = {
    "buffer_size": _BLOCK_BYTES,
    "pre_buffer": False,
    "arrow_extensions_enabled": True,
    # As nanoseconds, Spark's times would wrap around outside the years 1677 to 2262.
    "coerce_int96_timestamp_unit": "us",
}


def blocks_of_parquet(stream: BinaryIO, scratch: str | None) -> Iterator[memoryview]:
    with disk_errors("write in", scratch or tempfile.gettempdir()):
        copy = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115  Its footer comes last, and is needed first.
        copy.writelines(iter(partial(stream.read, _BLOCK_BYTES), b""))
        copy.flush()
    try:
        with copy, pq.ParquetFile(copy, **_READING) as file:
            for number in range(file.num_row_groups):
                for batch in file.iter_batches(_rows_at_once(file, number), [number], use_threads=False):
                    batch.validate(full=True)  # Reading does not check that text is UTF-8.
                    yield from (_within_limit(block, scratch) for block in blocks_of_rows(batch))
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError, OverflowError) as error:
        raise InputError(f"it cannot be read as Parquet ({error}). Put a sound copy in its place") from None


def _rows_at_once(file: Any, number: int) -> int:
    """The stored size counts a value that repeats only once, so the first rows are measured too."""
    group = file.metadata.row_group(number)
    row_bytes = group.total_byte_size / max(1, group.num_rows)
    if group.num_rows > _SAMPLED_ROWS:
        sample = next(file.iter_batches(_SAMPLED_ROWS, [number], use_threads=False))
        row_bytes = max(row_bytes, decoded_bytes(sample) / len(sample))
    return int(min(_MOST_ROWS_AT_ONCE, 1 + _BLOCK_BYTES / max(1, row_bytes)))


def _within_limit(block: memoryview, scratch: str | None) -> memoryview:
    if len(block) <= MAX_RECORD_BYTES:
        return block
    record, lines = GrowingRecord(scratch), bytes(block).splitlines(keepends=True)
    return memoryview(b"".join(record.add(line) or record.take() for line in lines))  # type: ignore[func-returns-value]
