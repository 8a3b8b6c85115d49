"""A batch's JSON lines as a file of any output format."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, BinaryIO

from shub_workflow._formats.compression import write_compressed
from shub_workflow._formats.kinds import Format, format_of
from shub_workflow._formats.records import DECODE_ERRORS, decode_raw_values, decode_record, encode_line
from shub_workflow.errors import ConfigurationError

MOST_COLUMNS = 10_000

LineBlocks = Callable[[], Iterable[list[bytes]]]
"""Gives all the lines each time that it is called."""

_CHUNK_BYTES = 3 << 20
_CELLS_PER_CHUNK = 1 << 20
_STARTS_A_FORMULA = tuple("=+-@\t\r")
# Tables are built by Python code, so two at once would take twice the memory and no less time.
_building_a_table = threading.Lock()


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
    if found.syntax == "parquet":
        import shub_workflow._formats.parquet  # noqa: F401  A missing extra must show before any work is done.
    return found


def write_batch(blocks: LineBlocks, output: Format, columns: Sequence[str], file: BinaryIO) -> None:
    """A table has the `columns`, and then whatever other fields any record has."""
    if output.syntax in ("jl", "json"):
        chunks = map(b"".join, blocks())
        return write_compressed(chunks if output.syntax == "jl" else _as_array(chunks), file, output.compression)
    with _building_a_table:
        table = _Table(blocks, columns)
        if output.syntax == "parquet":
            from shub_workflow._formats.parquet import write_parquet

            return write_parquet(table.chunks, table.names, file)
        return write_compressed(_as_csv(table, "," if output.syntax == "csv" else "\t"), file, output.compression)


def _as_array(chunks: Iterable[bytes]) -> Iterator[bytes]:
    before = b"[\n"
    for chunk in filter(None, chunks):
        yield before + chunk[:-1].replace(b"\n", b",\n")
        before = b",\n"
    yield b"[]\n" if before == b"[\n" else b"\n]\n"


class _Table:
    """A batch is gone through several times, since its last record may bring a new field."""

    def __init__(self, blocks: LineBlocks, columns: Sequence[str]) -> None:
        self._blocks = blocks
        names = dict.fromkeys(columns)
        for lines in blocks():
            names |= dict.fromkeys(chain.from_iterable(map(_keys_of, lines)))
            if len(names) > MOST_COLUMNS:
                raise ConfigurationError(
                    f"A batch has over {MOST_COLUMNS:,} different fields, which make no table. "
                    "Choose some with output_fields or --field, or write JSON."
                )
        self.names = list(names)

    def chunks(self) -> Iterator[list[bytes]]:
        rows = _CELLS_PER_CHUNK // (len(self.names) + 1)
        for lines in self._gathered():
            yield from (lines[start : start + rows] for start in range(0, len(lines), rows))

    def _gathered(self) -> Iterator[list[bytes]]:
        gathered: list[bytes] = []
        size = 0
        for lines in self._blocks():
            gathered += lines
            if (size := size + sum(map(len, lines))) > _CHUNK_BYTES:
                yield gathered
                gathered, size = [], 0
        yield gathered


def _keys_of(line: bytes) -> Iterable[str]:
    try:
        return decode_raw_values(line)
    except DECODE_ERRORS:
        return decode_record(line)


def _as_csv(table: _Table, delimiter: str) -> Iterator[bytes]:
    def rows(cells: Iterable[Iterable[str]]) -> bytes:
        return "\r\n".join([*map(delimiter.join, cells), ""]).encode(errors="backslashreplace")

    yield rows([map(_cell, table.names)])
    for lines in table.chunks():
        records = list(map(decode_record, lines))
        columns = [list(map(_cell, map(dict.get, records, repeat(name)))) for name in table.names]
        yield rows(zip(*columns, strict=True) if len(columns) > 1 else ([cell or '""'] for cell in chain(*columns)))


def _cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe. Lists and objects are JSON."""
    if type(value) is str:
        text = "'" + value if value.startswith(_STARTS_A_FORMULA) else value
    elif value is None:
        return ""
    else:
        text = encode_line(value)[:-1].decode()
        if not isinstance(value, list | dict):
            return text
    return '"' + text.replace('"', '""') + '"'


def unguarded(cell: str) -> str:
    """The text of a cell that we wrote, without the apostrophe that kept it from being a formula."""
    return cell[1:] if cell.startswith("'") and cell.startswith(_STARTS_A_FORMULA, 1) else cell
