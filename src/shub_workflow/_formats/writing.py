"""A batch's JSON lines as a file of any output format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import BinaryIO

from shub_workflow._formats.compression import write_compressed
from shub_workflow._formats.kinds import Format, format_of
from shub_workflow.errors import ConfigurationError

LineBlocks = Callable[[], Iterable[Sequence[bytes | memoryview]]]
"""Gives all the lines each time that it is called, in parts that each hold one or more."""

_CHUNK_BYTES = 1 << 20
_ROW_GROUP_BYTES = 2 << 20


def output_format_named(name: str) -> Format:
    aliases = {"gzip": "jl.gz", "zstd": "jl.zst"}
    extension = aliases.get(str(name).lower(), str(name).lower().lstrip("."))
    found = format_of(f".{extension}")
    if (
        not found
        or found.extension != extension
        or found.compression not in (("",) if found.syntax == "parquet" else ("", "gz", "zst"))
    ):
        raise ConfigurationError(
            f"{name!r} is no output format. Give parquet, or one of jl, json, csv and tsv, perhaps with .gz or .zst."
        )
    return found


def write_batch(blocks: LineBlocks, output: Format, columns: Sequence[str], file: BinaryIO) -> None:
    """A table has the `columns`, and then whatever other fields any record has."""
    if output.syntax == "parquet":
        from shub_workflow._formats.parquet_writing import write_parquet

        write_parquet(partial(_gathered, blocks, _ROW_GROUP_BYTES), columns, file)
    elif output.syntax in ("csv", "tsv"):
        from shub_workflow._formats.csv_writing import write_csv

        write_csv(partial(_gathered, blocks, _CHUNK_BYTES), columns, output, file)
    else:
        chunks = map(b"".join, blocks())
        write_compressed(chunks if output.syntax == "jl" else _as_array(chunks), file, output.compression)


def _gathered(blocks: LineBlocks, least_bytes: int) -> Iterator[bytes]:
    gathered: list[bytes | memoryview] = []
    size = 0
    for parts in blocks():
        gathered += parts
        if (size := size + sum(map(len, parts))) >= least_bytes:
            block, gathered, size = b"".join(gathered), [], 0
            yield block
    if size:
        yield b"".join(gathered)


def _as_array(chunks: Iterable[bytes]) -> Iterator[bytes]:
    before = b"[\n"
    for chunk in filter(None, chunks):
        yield before + chunk[:-1].replace(b"\n", b",\n")
        before = b",\n"
    yield b"[]\n" if before == b"[\n" else b"\n]\n"
