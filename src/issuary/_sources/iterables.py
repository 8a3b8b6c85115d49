"""Records that a program holds, such as a list of dicts or a DataFrame, as a file for the engine to read."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, cast

from issuary._disk_errors import disk_errors
from issuary._formats.items import blocks_of_items
from issuary._formats.polars_frames import is_written_alike
from issuary.errors import ConfigurationError


def write_records(data: object, path: str) -> None:
    """Write `data` to a local file of JSON lines. It is read once, on the calling thread.

    `data` has Arrow's stream interface, or is an iterable of dicts, dataclasses or other items. An element that makes
    no record becomes a line that this process rejects. What the iterable or the stream raises is passed on as it is,
    and the file is then incomplete.

    Raises `ConfigurationError` if `data` is no collection of records, and `InputError` if a column has no JSON form.
    """
    if _is_instance(data, "polars", "DataFrame") and is_written_alike(data):
        with disk_errors("write", path), open(path, "wb") as file:
            cast(Any, data).write_ndjson(file)
    else:
        _write_blocks(_blocks_of(data), path)


def _write_blocks(blocks: Iterable[bytes | memoryview], path: str) -> None:
    with disk_errors("write", path):
        file = open(path, "wb")  # noqa: SIM115
    try:
        for block in blocks:  # Outside `disk_errors`, as an `OSError` of the iterable is not about this file.
            with disk_errors("write", path):
                file.write(block)
                file.flush()
    finally:
        with suppress(OSError):  # Only after a failed write, which is already reported, is anything left to flush.
            file.close()


def _blocks_of(data: object) -> Iterator[bytes | memoryview]:
    kind = type(data).__name__
    if _is_instance(data, "polars", "LazyFrame"):
        raise ConfigurationError("The input is a LazyFrame, which holds no records yet. Give its .collect().")
    if hasattr(type(data), "__arrow_c_stream__"):
        from issuary._formats.frames import blocks_of_frame

        return blocks_of_frame(data)
    if isinstance(data, Mapping) or _is_instance(data, "pydantic", "BaseModel"):
        raise ConfigurationError(
            f"The input is a single {kind}, not a collection of records. If it is one record, put it in a list. "
            "If it holds records, give its .values(), and if it holds columns, give pyarrow.table() of it."
        )
    if isinstance(data, str | bytes | bytearray | memoryview):
        raise ConfigurationError(
            f"The input is {kind}, not a collection of records. Decode it into dicts, or save it and give the path."
        )
    if not isinstance(data, Iterable):
        raise ConfigurationError(
            f"The input is of type {kind}, which is no collection of records. "
            "Give a path, a DataFrame, or a list or other iterable of dicts or items."
        )
    return blocks_of_items(data)


def _is_instance(value: object, module: str, class_name: str) -> bool:
    """Whether a value is of a library's class. The library is not imported for that."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))
