"""CSV and TSV as JSON lines. Every value is text, and a line's number is its row's in a spreadsheet."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import msgspec

from shub_workflow._formats.csv_header import DELIMITERS, Header, find_header, titles_of
from shub_workflow._formats.lines import blocks_of_lines
from shub_workflow._formats.options import ReadOptions
from shub_workflow._formats.tables import distinct_names
from shub_workflow._formats.unreadable import MAX_RECORD_BYTES, Unreadable
from shub_workflow.errors import InputError

_LONE_RETURN = re.compile(rb"\r[^\n]")
_NO_CONTENT = {"", "sep="}
_CHUNK_BYTES = 1 << 20
_MOST_JSON_BYTES = 16 << 20
_LEAST_BYTES_PER_COLUMN = 4 << 10
"""With less, Arrow takes longer to call than it saves."""
_QUOTES_REMEDY = "If quotes are just text in this file, give --no-quoting (input_quoting = False)"

_encode = msgspec.json.Encoder().encode


class _Text:
    """Lines, and chunks of them that are looked at ahead."""

    def __init__(self, stream: io.BufferedReader) -> None:
        if stream.peek().startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        self._stream = stream
        self._any_ending = io.TextIOWrapper(stream, "utf-8", newline="") if _LONE_RETURN.search(stream.peek()) else None
        self._ahead = io.BytesIO()
        self._bytes_ahead = 0
        self.line_number = 0
        self.last_line = b"\n"
        self.expects_row = False

    def __iter__(self) -> Iterator[str]:
        while line := self._next_line():
            if len(line) > MAX_RECORD_BYTES:
                raise InputError(f"a row is longer than {MAX_RECORD_BYTES >> 20} MB. Take it out")
            if self.expects_row and line.startswith(codecs.BOM_UTF8 + b'"'):
                line = line.removeprefix(codecs.BOM_UTF8)  # That of an appended file, which would hide the quote.
            self.last_line, self.expects_row = line, False
            self.line_number += 1
            yield line.decode()

    def look_ahead(self, size: int) -> bytes:
        """What comes next, or nothing while some of the last chunk is left."""
        if self._bytes_ahead > 0 or self._any_ending:
            return b""
        chunk = self._stream.read(size)
        self._ahead, self._bytes_ahead = io.BytesIO(chunk), len(chunk)
        return chunk

    def skip(self, size: int, lines: int) -> None:
        self._bytes_ahead -= self._ahead.seek(size)
        self.line_number += lines

    def _next_line(self) -> bytes:
        if self._any_ending:
            return self._any_ending.readline(MAX_RECORD_BYTES + 1).encode()
        line = self._ahead.readline()
        self._bytes_ahead -= len(line)
        return line if line.endswith(b"\n") else line + self._stream.readline(MAX_RECORD_BYTES + 1)


def blocks_of_table(stream: io.BufferedReader, is_tsv: bool, options: ReadOptions) -> Iterator[memoryview]:
    """Only a last row that may yet grow lacks its newline."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    header = find_header(stream.peek().decode("utf-8-sig", "replace"), is_tsv, options)
    text = _Text(stream)
    parts: list[bytes | memoryview] = []
    size = 0
    try:
        for part in _Rows(text, header, options).as_lines():
            if size > _CHUNK_BYTES:
                yield from blocks_of_lines(b"".join(parts))
                parts, size = [], 0
            parts.append(part)
            size += len(part)
    except csv.Error as error:
        if "new-line character" in str(error):
            raise InputError(
                f"a cell at or before line {text.line_number} has a carriage return but no quotes. Take it out"
            ) from None
        raise InputError(
            f"its quotes are wrong at or before line {text.line_number} ({error}). {_QUOTES_REMEDY}"
        ) from None
    yield from blocks_of_lines(b"".join(parts)[: None if text.last_line.endswith((b"\n", b"\r")) else -1])


class _Rows:
    def __init__(self, text: _Text, header: Header, options: ReadOptions) -> None:
        self._text = text
        self._delimiter = header.delimiter
        self._has_quoting = options.quoting != csv.QUOTE_NONE
        has_padding = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
        self._may_be_plain = header.delimiter in DELIMITERS and not has_padding
        self._rows = csv.reader(
            text, delimiter=header.delimiter, skipinitialspace=has_padding, strict=True, quoting=options.quoting
        )
        self._header_row = header.row
        for _ in range(header.row):
            text.last_line = b"\n"
            with suppress(csv.Error):  # A title need not be sound CSV.
                next(self._rows, None)
        self._take_header(next(self._rows, []))
        self._may_swallow_rows = header.delimiter == "\t" and not text.last_line.startswith(b'"')
        self._titles = set(titles_of(self._header))
        self._id_title = next((key for key in options.id_keys if key in self._titles), None)

    def as_lines(self) -> Iterator[bytes | memoryview]:
        """A row that holds no record gives a blank line."""
        yield b"\n" * (self._header_row + 1)
        while True:
            if chunk := self._text.look_ahead(self._chunk_bytes):
                yield from self._plain_lines(chunk)
            line_number, self._text.expects_row = self._text.line_number, self._has_quoting
            if (row := next(self._rows, None)) is None:
                return
            if self._may_swallow_rows:
                lines = self._text.line_number - line_number
                _check_not_swallowing(row, lines, len(self._header), self._text.line_number)
            yield self._line_of(row)

    def _take_header(self, header: list[str]) -> None:
        self._header, self._names = header, _names(header)
        self._record_of = _record_maker(self._names)
        # A cell of one byte can become a name of any length.
        self._chunk_bytes = min(_CHUNK_BYTES, _MOST_JSON_BYTES * len(self._names) // len(_encode(self._names)))

    def _line_of(self, row: list[str]) -> bytes:
        header, names = self._header, self._names
        first = row[0].strip(" \t\ufeff") if row else ""
        if (
            len(row) == len(names)
            and first not in _NO_CONTENT
            and first not in self._titles
            and self._id_title not in row
        ):
            return _encode(self._record_of(*row)) + b"\n"
        if _is_blank(row):
            return b"\n"
        if _is_header(row, self._titles):
            self._take_header(row)  # Another run was appended to the file, perhaps with other columns.
            self._titles.update(self._names)
            return b"\n"
        if len(row) < len(names) or any(row[len(header) :]):
            original = io.StringIO()
            csv.writer(original, delimiter=self._delimiter, lineterminator="").writerow(row)
            reason = f"the row has {len(row)} cells, and the header {len(header)}"
            return Unreadable(reason, original.getvalue()).as_line()
        return _encode(dict(zip(_names(header, any(row[len(names) :])), row, strict=False))) + b"\n"

    def _plain_lines(self, chunk: bytes) -> Iterator[memoryview]:
        """The chunk's whole rows at once, if each is simply a record. Otherwise they are left to be read singly."""
        if not (self._may_be_plain and len(self._names) * _LEAST_BYTES_PER_COLUMN <= len(chunk)):
            return
        from shub_workflow._formats.csv_plain import plain_rows

        rows = plain_rows(chunk, len(self._names), self._delimiter, self._has_quoting)
        if not rows or (self._may_swallow_rows and rows.lines > len(rows.row_ends)):
            return
        doubtful = csv.reader(rows.perhaps_no_records(self._titles | _NO_CONTENT, self._id_title), self._rows.dialect)
        if not any(_is_blank(row) or _is_header(row, self._titles) for row in doubtful):
            self._text.skip(rows.size, rows.lines)
            yield rows.as_json(self._names)


def _is_blank(row: list[str]) -> bool:
    """Or an appended file's line that names the delimiter."""
    return not any(map(str.strip, row)) or titles_of(row) == ["sep=", ""]


def _record_maker(names: list[str]) -> Callable[..., object]:
    fields = {f"field_{number}": name for number, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", list(fields), rename=fields, gc=False)
    except ValueError:  # A struct is faster, but takes no name that JSON must escape.
        return lambda *cells: dict(zip(names, cells, strict=True))


def _is_header(row: list[str], titles: set[str]) -> bool:
    filled = list(filter(None, titles_of(row)))
    known = len(titles.intersection(filled))
    return 2 * known > len(filled) and known >= min(2, len(titles - {""}))


def _check_not_swallowing(row: list[str], lines: int, width: int, line_number: int) -> None:
    """Many programs write TSV with no quoting, and there a quote at the start of a cell is just text."""
    if lines > 1 and width > 1 and "\t".join(row).count("\t") == lines * (width - 1):
        raise InputError(f"a quoted cell that ends in line {line_number} seems to hold whole rows. {_QUOTES_REMEDY}")


def _names(header: Sequence[str], keep_last_unnamed: bool = False) -> list[str]:
    titles = titles_of(header)
    while titles and not titles[-1] and not keep_last_unnamed:
        titles.pop()
    return distinct_names(titles)
