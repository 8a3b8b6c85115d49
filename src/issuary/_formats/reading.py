"""A file of any format as blocks of JSON lines. Each reader is imported at first use, so that a run starts quickly."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from issuary._formats.compression import damage_named, plain_content
from issuary._formats.foreign import foreign_content
from issuary._formats.kinds import format_of
from issuary._formats.lines import blocks_of_lines, without_commas, without_end_mark
from issuary._formats.notes import ReadNotes
from issuary._formats.options import ReadOptions
from issuary._formats.text_encoding import Recoded, check_encoding, is_utf8_name, wrong_encoding
from issuary.errors import InputError

_OPENING_BYTES = 256 << 10
_TABLES = ("csv", "tsv")
_JSON = re.compile(rb'(\[\s*)?\{\s*"[^"\n]*"\s*:')
_LINE_OF_JSON = re.compile(rb'\n\s*\{\s*"')
_ARRAY = re.compile(rb"\[\s*([{\]]|\[\s*\{|\Z)")
_ARRAY_ON_A_LINE_BEFORE_RECORDS = re.compile(rb"[^\n]*\][ \t\r]*\n\s*\{")
_INDENTED_OBJECT = re.compile(rb'\{[ \t\r]*\n\s*"')
_PLAIN_LINES = re.compile(rb"\{[^\n]*\}\r?\n\{")

_first_value = json.JSONDecoder(parse_int=str).raw_decode


def is_table(name: str, options: ReadOptions | None = None) -> bool:
    return _syntax_of(name, options or ReadOptions()) in _TABLES


def read_blocks(
    file: io.RawIOBase, size: int, name: str, options: ReadOptions, notes: ReadNotes | None = None
) -> Iterator[memoryview]:
    """Yield a file's records as blocks of JSON lines, which are bounded in bytes and, roughly, in records.

    Only the last block can lack its final newline. Whatever else the reader finds out is added to `notes`.
    """
    notes = notes or ReadNotes()
    syntax, named = _syntax_of(name, options), format_of(name)
    if not size and (syntax in ("parquet", "xlsx") or (named and named.compression) or name.lower().endswith(".gz")):
        raise InputError("it is empty, which no file of its kind is. Put the whole file in its place")
    try:
        with damage_named():
            content = plain_content(file, size)
            opening = _opening(content)
            if refusal := foreign_content(opening, syntax):
                raise InputError(refusal)
            if syntax == "parquet" or opening.startswith(b"PAR1\x15"):
                from issuary._formats.parquet import blocks_of_parquet

                yield from blocks_of_parquet(_as_stream(content), options.scratch)
                return
            if syntax == "xlsx":
                from issuary._formats.xlsx_reading import blocks_of_workbook

                yield from blocks_of_workbook(_as_stream(content), name, options, notes)
                return
            if syntax == "xml" and not options.encoding:
                from issuary._formats.xml_reading import declared_encoding

                options = options._replace(encoding=declared_encoding(opening))
            check_encoding(opening, name, options.encoding)
            if options.encoding and not is_utf8_name(options.encoding):
                content = io.BufferedReader(Recoded(_as_stream(content), name, options.encoding), _OPENING_BYTES)
                opening = _opening(content)
            opening = opening.removeprefix(codecs.BOM_UTF8).lstrip()
            notes.is_blank = not opening
            if syntax == "xml":
                yield from _blocks_of_xml(content, opening, notes)
            elif syntax not in _TABLES:
                yield from _blocks_of_json(content, opening, syntax, options, notes)
            elif _JSON.match(opening):
                raise InputError("it looks like JSON, not like a table. Give --input-format json (input_format)")
            else:
                from issuary._formats.csv_reading import blocks_of_table

                yield from blocks_of_table(_as_stream(content), syntax == "tsv", options, notes)
    except UnicodeError as error:
        cause = f"it is not {options.encoding or 'UTF-8'} text ({getattr(error, 'reason', error)})"
        raise wrong_encoding(name, cause, "cp1252" if is_utf8_name(options.encoding) else "latin-1") from None


def _syntax_of(name: str, options: ReadOptions) -> str:
    named = format_of(name)
    return options.format or (named.syntax if named else "jl")


def _blocks_of_xml(content: Any, opening: bytes, notes: ReadNotes) -> Iterator[memoryview]:
    from issuary._formats.xml_reading import blocks_of_feed

    if opening and not opening.startswith(b"<"):
        raise InputError("it is not XML. Give its format with --input-format (input_format)")
    return blocks_of_feed(_as_stream(content), notes)


def _blocks_of_json(
    content: Any, opening: bytes, syntax: str, options: ReadOptions, notes: ReadNotes
) -> Iterator[memoryview]:
    """Read JSON as lines, arrays or indented objects, going by how the first record is laid out."""
    is_array = opening.startswith(b"[") if syntax == "json" else _ARRAY.match(opening)
    if (is_array and not _ARRAY_ON_A_LINE_BEFORE_RECORDS.match(opening)) or _INDENTED_OBJECT.match(opening):
        return _blocks_of_values(content, options, notes)
    lines = _noting_open_end(without_end_mark(blocks_of_lines(content, options.scratch)), notes)
    if not opening.startswith((b"{", b"[")):
        from issuary._formats.csv_header import delimiter_of_table

        if not _LINE_OF_JSON.search(opening) and (delimiter := delimiter_of_table(opening, options)):
            kind = "tsv" if delimiter == "\t" else "csv"
            raise InputError(f"it looks like a table, not like JSON. Give --input-format {kind} (input_format)")
    elif opening.startswith(b"{") and not _PLAIN_LINES.match(opening):
        first, rest = _first_record(opening)
        if re.match(rb",[ \t\r]*(\n|\Z)", rest) and b"\n" not in first:
            return map(without_commas, lines)
        if b"\n" in first or re.match(rb"[ \t\r,]*\{", rest):
            return _blocks_of_values(content, options, notes)
    return lines


def _blocks_of_values(content: Any, options: ReadOptions, notes: ReadNotes) -> Iterator[memoryview]:
    from issuary._formats.arrays import blocks_of_values

    return blocks_of_values(_as_stream(content), options.scratch, notes)


def _noting_open_end(blocks: Iterator[memoryview], notes: ReadNotes) -> Iterator[memoryview]:
    """Yield the blocks, and note whether the last line is cut short. That one line may wrap all the records."""
    for block in blocks:
        if bytes(block[-1:]) != b"\n":
            from issuary._formats.arrays import is_left_open

            notes.is_unclosed = is_left_open(bytes(block).rpartition(b"\n")[2])
        yield block


def _first_record(opening: bytes) -> tuple[bytes, bytes]:
    """The first object, or as much of it as is there, and what follows it. Nothing if the first line is damaged."""
    try:
        end = _first_value(opening.decode("latin-1"))[1]
    except json.JSONDecodeError as error:
        # A line that was cut may take the next one for a value, but not the one after that.
        lines = list(filter(None, map(bytes.rstrip, opening[: error.pos].splitlines())))
        goes_on = len(lines) > 2 and (lines[0].endswith((b"[", b",")) or not lines[1].startswith(b"{"))
        return (opening[: error.pos] if goes_on else b""), b""
    except RecursionError:
        return b"", b""
    return opening[:end], opening[end:]


def _opening(content: Any) -> bytes:
    return content.peek() if isinstance(content, io.BufferedReader) else bytes(memoryview(content)[:_OPENING_BYTES])


def _as_stream(content: Any) -> io.BufferedReader:
    return content if isinstance(content, io.BufferedReader) else io.BufferedReader(io.BytesIO(content), _OPENING_BYTES)
