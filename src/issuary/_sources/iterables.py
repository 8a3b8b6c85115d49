"""Records that a program holds, such as a list of dicts or a DataFrame, as a file for the engine to read."""

import io
from collections.abc import Collection, Generator, Iterable, Mapping
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any, cast

from issuary._disk_errors import disk_errors
from issuary._formats.items import blocks_of_items
from issuary._formats.libraries import is_instance
from issuary._formats.polars_frames import is_written_alike
from issuary.errors import ConfigurationError


def write_records(data: object, path: str, id_columns: Collection[str] = ()) -> None:
    """Write `data` to a local file of JSON lines. It is read once, on the calling thread.

    `data` has Arrow's stream interface, or is an iterable of such frames, or of dicts, dataclasses or other items. An
    element that makes no record becomes a line that this process rejects. What the iterable or the stream raises is
    passed on as it is, and the file is then incomplete. A frame's times in `id_columns` are written in UTC.

    Raises `ConfigurationError` if `data` is no collection of records, and `InputError` if a column has no JSON form.
    """
    if is_instance(data, "polars", "DataFrame") and is_written_alike(data):
        with disk_errors("write", path), open(path, "wb") as file:
            cast(Any, data).write_ndjson(file)
    else:
        # After a failure, closing ends the threads that read a frame.
        with closing(_blocks_of(data, id_columns)) as blocks:
            _write_blocks(blocks, path)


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


def _blocks_of(data: object, id_columns: Collection[str]) -> Generator[bytes | memoryview, None, None]:
    if is_frame(data):
        from issuary._formats.frames import blocks_of_frame

        yield from blocks_of_frame(data, id_columns)
        return
    first, elements = peeked(data)
    if first and is_frame(first[0]):
        for frame in elements:
            yield from _blocks_of(frame, id_columns)
    else:
        yield from blocks_of_items(elements)


def is_frame(data: object) -> bool:
    return hasattr(type(data), "__arrow_c_stream__")


def peeked(data: object) -> tuple[list[Any], Iterable[Any]]:
    """Return a list with the first element of a collection, if it has one, and all its elements, to be read once.

    Raises `ConfigurationError` if `data` is no collection that could hold records or paths.
    """
    _check_is_collection(data)
    if isinstance(data, list):
        return data[:1], data
    rest = iter(cast(Iterable[Any], data))
    first = list(islice(rest, 1))
    return first, chain(first, rest)


def _check_is_collection(data: object) -> None:
    kind = type(data).__name__
    if is_instance(data, "polars", "LazyFrame"):
        raise ConfigurationError("The input is a LazyFrame, which holds no records yet. Give its .collect().")
    if isinstance(data, io.IOBase):
        raise ConfigurationError(
            "The input is an open file. Give its path, or its records, as from csv.DictReader or map(json.loads, file)."
        )
    if isinstance(data, Mapping) or is_instance(data, "pydantic", "BaseModel"):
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
