"""A file of any format as blocks of JSON lines."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import Any

from shub_workflow._formats.arrays import blocks_of_values
from shub_workflow._formats.compression import damage_named, plain_content
from shub_workflow._formats.csv_reading import blocks_of_table
from shub_workflow._formats.kinds import GZIPPED_LINES, format_of
from shub_workflow._formats.lines import blocks_of_lines
from shub_workflow._formats.options import ReadOptions
from shub_workflow.errors import InputError

ENCODING_REMEDY = "Give its encoding with --encoding (input_encoding), such as"

_OPENING_BYTES = 256 << 10
_ARRAY = re.compile(rb"\[\s*[{\]]")
_ARRAY_ON_A_LINE_BEFORE_RECORDS = re.compile(rb"[^\n]*\][ \t\r]*\n\s*\{")
_OBJECTS_NOT_IN_LINES = re.compile(rb'\{[ \t\r]*\n\s*"|\{[^\r\n]*\}\r\{')


def is_table(name: str) -> bool:
    return (format_of(name) or GZIPPED_LINES).syntax in ("csv", "tsv")


def read_blocks(file: io.RawIOBase, size: int, name: str, options: ReadOptions) -> Iterator[memoryview]:
    """Blocks that are bounded in bytes and, roughly, in records. Only the last can lack its final newline."""
    _, syntax, compression = format_of(name) or GZIPPED_LINES._replace(compression="")
    if not size and (compression or syntax == "parquet" or name.lower().endswith(".gz")):
        raise InputError("it is empty, which no file of its kind is. Put the whole file in its place")
    try:
        with damage_named():
            content = plain_content(file, size)
            if syntax == "parquet" or _opening(content).startswith(b"PAR1\x15"):
                from shub_workflow._formats.parquet import blocks_of_parquet

                yield from blocks_of_parquet(_as_stream(content), options.scratch)
            else:
                yield from _blocks_of_text(_in_utf8(content, options.encoding), syntax, options)
    except UnicodeError as error:
        what = options.encoding or "UTF-8"
        raise InputError(
            f"it is not {what} text ({getattr(error, 'reason', error)}). {ENCODING_REMEDY} cp1252"
        ) from None


def _blocks_of_text(content: Any, syntax: str, options: ReadOptions) -> Iterator[memoryview]:
    opening = _opening(content)
    if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or opening[1:8:2] == bytes(4):
        raise InputError(f"it is UTF-16 text. {ENCODING_REMEDY} utf-16")
    if syntax in ("csv", "tsv"):
        return blocks_of_table(_as_stream(content), syntax == "tsv", options)
    opening = opening.removeprefix(codecs.BOM_UTF8).lstrip()
    is_array = opening.startswith(b"[") if syntax == "json" else _ARRAY.match(opening)
    if is_array and not _ARRAY_ON_A_LINE_BEFORE_RECORDS.match(opening):
        return blocks_of_values(_as_stream(content), True, options.scratch)
    if _OBJECTS_NOT_IN_LINES.match(opening):
        return blocks_of_values(_as_stream(content), False, options.scratch)
    return blocks_of_lines(content, options.scratch)


def _opening(content: Any) -> bytes:
    return content.peek() if isinstance(content, io.BufferedReader) else bytes(content[:4096])


def _as_stream(content: Any) -> io.BufferedReader:
    return content if isinstance(content, io.BufferedReader) else io.BufferedReader(io.BytesIO(content), _OPENING_BYTES)


def _in_utf8(content: Any, encoding: str | None) -> Any:
    if not encoding or codecs.lookup(encoding).name.startswith("utf-8"):
        return content
    return io.BufferedReader(_Recoded(io.TextIOWrapper(_as_stream(content), encoding, newline="")), _OPENING_BYTES)


class _Recoded(io.RawIOBase):
    def __init__(self, text: io.TextIOWrapper) -> None:
        self._text = text
        self._pending = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._pending = self._pending or self._text.read(len(buffer)).encode()
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count
