"""A batch's JSON lines as a file of any output format."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any, BinaryIO

from issuary._formats.compression import write_compressed
from issuary._formats.kinds import Format, format_of
from issuary._formats.lines import gathered
from issuary._formats.options import CsvStyle
from issuary._formats.schema import Columns
from issuary.errors import ConfigurationError, MissingExtraError

TABLES = ("csv", "tsv", "parquet", "xlsx")

_TEXT_OR_NON_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')
_CHUNK_BYTES = 1 << 20
_ROW_GROUP_BYTES = 2 << 20


def output_format_named(name: str) -> Format:
    aliases = {"gzip": "jl.gz", "zstd": "jl.zst"}
    extension = aliases.get(str(name).lower(), str(name).lower().lstrip("."))
    found = format_of(f".{extension}")
    if (
        not found
        or found.extension != extension
        or found.syntax == "xml"
        or found.compression not in (("",) if found.syntax in ("parquet", "xlsx") else ("", "gz", "zst"))
    ):
        raise ConfigurationError(
            f"{name!r} is no output format. Give parquet, xlsx, or one of jl, json, csv and tsv, perhaps with .gz or "
            ".zst."
        )
    if found.syntax == "xlsx" and not find_spec("rustpy_xlsxwriter"):
        raise MissingExtraError("Writing xlsx", "xlsx")
    return found


def write_batch(
    blocks: Iterable[Any], output: Format, columns: Columns, style: CsvStyle, file: BinaryIO
) -> Counter[str]:
    """Write blocks of whole lines as a file. Return how many values were `guarded` or `replaced` to fit the format."""
    changes: Counter[str] = Counter()
    if output.syntax == "parquet":
        from issuary._formats.parquet_writing import write_parquet

        return write_parquet(gathered(blocks, _ROW_GROUP_BYTES), columns, file)
    if output.syntax == "xlsx":
        from issuary._formats.xlsx_writing import write_workbook

        return write_workbook(gathered(blocks, _CHUNK_BYTES), columns, file)
    if output.syntax in TABLES:
        from issuary._formats.csv_writing import CsvWriter

        writer = CsvWriter(columns, style if output.syntax == "csv" else style._replace(delimiter="\t"))
        write_compressed(writer.chunks(gathered(blocks, _CHUNK_BYTES)), file, output.compression)
        return writer.changes
    chunks = map(bytes, blocks)
    write_compressed(chunks if output.syntax == "jl" else _as_array(chunks, changes), file, output.compression)
    return changes


def _as_array(chunks: Iterable[bytes], changes: Counter[str]) -> Iterator[bytes]:
    """Yield the lines as one array of strict JSON, in which NaN and infinity become null."""

    def strict(found: re.Match[bytes]) -> bytes:
        if found[1]:
            return found[1]
        changes["replaced"] += 1
        return b"null"

    before = b"[\n"
    for chunk in filter(None, chunks):
        if b"NaN" in chunk or b"Infinity" in chunk:
            lines = chunk.split(b"\n")
            chunk = b"\n".join(
                _TEXT_OR_NON_FINITE.sub(strict, line) if b"NaN" in line or b"Infinity" in line else line
                for line in lines
            )
        yield before + chunk[:-1].replace(b"\n", b",\n")
        before = b",\n"
    yield b"[]\n" if before == b"[\n" else b"\n]\n"
