"""CSV and TSV as JSON lines. Every value is text, and a line's number is its row's in a spreadsheet."""

import codecs
import csv
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from typing import Any

import msgspec

from issuary._formats.csv_columns import TOTALS, Columns, RowKind, names_of
from issuary._formats.csv_header import DELIMITERS, MARKS, Header, find_header, titles_of
from issuary._formats.csv_text import LINE_ENDINGS, RowTooLongError, TableText, as_text
from issuary._formats.lines import blocks_of_lines
from issuary._formats.notes import ReadNotes
from issuary._formats.options import ReadOptions
from issuary._formats.unreadable import MAX_RECORD_BYTES, Unreadable
from issuary._limits import limits
from issuary.errors import InputError

_CHUNK_BYTES = 2 << 20
_MOST_JSON_BYTES = 16 << 20
_LEAST_BYTES_PER_COLUMN = 1 << 10
"""With fewer bytes for each column, reading rows in bulk takes longer to set up than it saves."""
_BYTES_WORTH_AN_IMPORT = 2 << 20
_LONGEST_HEADER = 64 << 10
_NO_CONTENT = ("", "sep=")
_CUT_SHORT = "the row is cut short"
_QUOTES_REMEDY = "If quotes are just text in this file, give --no-quoting (input_quoting = False)"

_encode = msgspec.json.Encoder().encode
_bytes_met = 0


def blocks_of_table(
    stream: io.BufferedReader, is_tsv: bool, options: ReadOptions, notes: ReadNotes
) -> Iterator[memoryview]:
    """A CSV or TSV file as blocks of JSON lines. Only a last row that may yet grow lacks its newline."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_BYTES))
    header = find_header(stream.peek().decode("utf-8-sig", "replace"), is_tsv, options)
    rows = _RowReader(stream, header, options, notes)
    parts: list[bytes | memoryview] = []
    size = 0
    for part in rows.as_lines():
        if size > limits.block_bytes // 2:
            # A block with a blank line takes longer to scan, and the header is one.
            if parts[0][:1] == b"\n":
                yield memoryview(parts.pop(0))
            yield from blocks_of_lines(b"".join(parts))
            parts, size = [], 0
        parts.append(part)
        size += len(part)
    lines = b"".join(parts)
    if rows.last_may_grow and options.needs_line_break:
        before, newline, last = lines[:-1].rpartition(b"\n")
        if last.startswith(b"{"):
            cut = Unreadable(
                "it has no line break, unlike the last rows of earlier crawls, so it may be cut", last.decode()
            )
            lines = before + newline + cut.as_line()
    yield from blocks_of_lines(lines[: -1 if rows.last_may_grow else None])


def _is_worth_arrow(chunk: bytes) -> bool:
    """Whether the process has met enough CSV to import Arrow, which takes as long as reading megabytes row by row."""
    global _bytes_met
    _bytes_met += len(chunk)
    return _bytes_met >= _BYTES_WORTH_AN_IMPORT or "pyarrow.compute" in sys.modules


class _RowReader:
    """Turns each row of one table into a line: a record, a stand-in for a row that is none, or a blank."""

    def __init__(self, stream: io.BufferedReader, header: Header, options: ReadOptions, notes: ReadNotes) -> None:
        self._options = options
        self._notes = notes
        self._delimiter = header.delimiter
        self._has_quoting = options.quoting != csv.QUOTE_NONE
        self._text = text = TableText(stream, self._has_quoting, header.row)
        has_padding = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
        self._may_be_plain = header.delimiter in DELIMITERS and not has_padding
        self._rows = csv.reader(
            text, delimiter=header.delimiter, skipinitialspace=has_padding, strict=True, quoting=options.quoting
        )
        self._number = header.row + 1
        cells = self._first_header(header.row)
        self._columns = Columns(cells, options.id_keys)
        self._take_header(cells, b"".join(text.row))
        self._may_swallow_rows = header.delimiter == "\t" and not b"".join(text.row).startswith(b'"')
        self.last_may_grow = bool(text.row) and not text.row[-1].endswith(LINE_ENDINGS)

    def as_lines(self) -> Iterator[bytes | memoryview]:
        yield b"\n" * self._number
        text, columns = self._text, self._columns
        while True:
            chunk = b"" if columns.is_learning else text.chunk_ahead(self._chunk_bytes)
            if chunk and (lines := self._plain_lines(chunk)):
                yield lines
                continue
            text.begin_row()
            self._number += 1
            try:
                if (row := next(self._rows, None)) is None:
                    return
                self.last_may_grow = not text.row[-1].endswith(LINE_ENDINGS)
                yield self._line_of(row)
            except (csv.Error, RowTooLongError) as error:
                yield self._line_of_broken_row(error)

    def _first_header(self, rows_above: int) -> list[str]:
        try:
            for _ in range(rows_above):
                with suppress(csv.Error):  # A title need not be sound CSV.
                    next(self._rows, None)
                self._check_encoding()
                self._text.begin_row()
            header = next(self._rows, [])
        except csv.Error as error:
            raise self._wrong_quotes(error) from None
        except RowTooLongError:
            raise InputError(
                f"its header is longer than {MAX_RECORD_BYTES >> 20} MB. Check that it is a table"
            ) from None
        self._check_encoding()
        return header

    def _take_header(self, header: list[str], line: bytes) -> None:
        self._columns.begin_run(header)
        names = self._columns.names
        self._text.header_line = line.removeprefix(codecs.BOM_UTF8) if len(names) > 1 else b""
        self._record_of = _record_maker(tuple(names))
        self._cell_filter: Any = None
        # A cell of one byte can become a name of any length.
        self._chunk_bytes = min(_CHUNK_BYTES, _MOST_JSON_BYTES * len(names) // len(_encode(names)))

    def _plain_lines(self, chunk: bytes) -> memoryview | None:
        """Convert the chunk's whole rows at once.

        None if any may not be a plain record, and they must be read singly.
        """
        columns = self._columns
        width = len(columns.names)
        if not (self._may_be_plain and width * _LEAST_BYTES_PER_COLUMN <= len(chunk) and _is_worth_arrow(chunk)):
            return None
        from issuary._formats.csv_plain import CellFilter, plain_rows

        if not width or not (rows := plain_rows(chunk, width, self._delimiter, self._has_quoting)):
            return None
        if rows.lines > len(rows.row_ends) and (
            self._may_swallow_rows or (width > 1 and self._text.header_line in chunk)
        ):
            return None
        if self._cell_filter is None:
            self._cell_filter = CellFilter([*columns.spellings, *TOTALS, "sep=", "\ufeffsep="])
        if not all(map(self._is_just_a_record, self._parsed(rows.doubtful(self._cell_filter, columns)))):
            return None
        self._text.skip(rows.size, rows.lines)
        self._number += len(rows.row_ends)
        return rows.as_json(columns.names)

    def _parsed(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        return csv.reader(lines, self._rows.dialect, strict=strict)

    def _is_just_a_record(self, row: list[str]) -> bool:
        columns = self._columns
        if not row or (row[0].lstrip(MARKS).strip() in _NO_CONTENT and _is_blank(row)) or columns.is_totals(row):
            return False
        return not columns.may_be_header(row) or (
            columns.judge(row) is RowKind.RECORD and not columns.may_hide_a_header(row)
        )

    def _line_of(self, row: list[str]) -> bytes:
        text, columns = self._text, self._columns
        if len(text.row) > 1 and len(columns.names) > 1:
            if self._has_swallowed_a_run() and (line := self._split_at_header()):
                return line
            if self._may_swallow_rows and "\t".join(row).count("\t") == len(text.row) * (len(columns.header) - 1):
                # Many programs write TSV with no quoting, and there a quote at the start of a cell is just text.
                where = f"a quoted cell that ends in line {text.line_number}"
                raise InputError(f"{where} seems to hold whole rows. {_QUOTES_REMEDY}")
        if len(row) != len(columns.names) or text.decode_error or not self._is_just_a_record(row):
            return self._line_of_odd_row(row)
        if columns.is_learning:
            columns.learn(row)
        return _encode(self._record_of(*row)) + b"\n"

    def _line_of_odd_row(self, row: list[str]) -> bytes:
        text, columns = self._text, self._columns
        if _is_blank(row):
            return b"\n"
        kind, fits = columns.judge(row), columns.fits(row)
        # Only the next row shows whether the width has changed, or a header has run into a row that was cut short.
        is_same_width = fits or (bool(row[0]) and columns.repeats_a_header(row))
        next_fits = kind is RowKind.HEADER and (is_same_width or self._next_row_fits(row, []))
        if (columns.may_hide_a_header(row) or not (fits or next_fits)) and (line := self._split_at_header()):
            return line
        if text.decode_error and self.last_may_grow and text.decode_error.reason == "unexpected end of data":
            return _stand_in(_CUT_SHORT, text.row)
        self._check_encoding()
        if next_fits or (next_fits is None and not self.last_may_grow):
            self._take_header(row, b"".join(text.row))
            self._notes.header_rows.append(self._number)
            return b"\n"
        is_unclear = kind is RowKind.UNCLEAR or (kind is RowKind.HEADER and len(row) > len(columns.header))
        if is_unclear and not self._options.header_row:
            raise InputError(
                f"its row {self._number} may be a record, or the header of a run that was appended. If it is a header, "
                "put that run in a file of its own. If not, name the first header with --header-row (input_header_row)"
            )
        if fits and columns.is_totals(row):
            return _stand_in("it is a row of totals", text.row)
        if not fits:
            original = io.StringIO()
            csv.writer(original, delimiter=self._delimiter, lineterminator="").writerow(row)
            reason = f"the row has {len(row)} cells, and the header {len(columns.header)}"
            return Unreadable(reason, original.getvalue()).as_line()
        if columns.is_learning:
            columns.learn(row)
        names = names_of(columns.header, keep_last_unnamed=any(row[len(columns.names) :]))
        return _encode(dict(zip(names, row, strict=False))) + b"\n"

    def _line_of_broken_row(self, error: Exception) -> bytes:
        """The line for a row that the `csv` module cannot take, or nothing if the row is to be read again."""
        text = self._text
        self.last_may_grow = not text.row[-1].endswith(LINE_ENDINGS)
        if "new-line character" in str(error):
            lines = b"".join(text.row).splitlines(keepends=True)
            if all(map(self._columns.fits, filter(None, self._parsed(map(as_text, lines))))):
                text.put_back(0, lines)
                self._number -= 1
                return b""
            return self._split_at_header() or _stand_in("a cell has a carriage return but no quotes", text.row)
        if line := self._split_at_header():
            return line
        is_too_long = isinstance(error, RowTooLongError)
        if not (is_too_long or "unexpected end" in str(error)):
            raise self._wrong_quotes(error) from None
        if self._holds_whole_rows():
            raise self._wrong_quotes(f"one in row {self._number} is never closed") from None
        if is_too_long:
            line = text.long_row(self._delimiter, self._options.scratch)
            self.last_may_grow = not text.row[-1].endswith(LINE_ENDINGS)
            return line
        self.last_may_grow = True
        return _stand_in(f"{_CUT_SHORT} inside quotes", text.row)

    def _holds_whole_rows(self) -> bool:
        """Whether the lines after an open quote are rows of the table, rather than those of a cell that was cut."""
        lines = [as_text(line) for line in self._text.row[1:50] if len(line) < _LONGEST_HEADER]
        with suppress(csv.Error):
            alike = sum(map(self._columns.resembles_a_record, filter(None, self._parsed(lines))))
            is_enough = alike > 2 or not self.last_may_grow
            return len(self._columns.names) > 1 and is_enough and 2 * alike > len(list(filter(str.strip, lines)))
        return False

    def _has_swallowed_a_run(self) -> bool:
        """Whether a quote of the next run closed one that was cut, rather than a cell holding a table as its text."""
        titles = tuple(map(str.encode, self._columns.titles))
        if not any(line.rstrip(b"\r\n").endswith(titles) for line in self._text.row[:-1]):
            return False
        if self._text.has_run_into_header():
            return True
        try:  # The rest of the cell whose quote it took would be no sound row.
            rows = list(islice(filter(None, self._parsed(map(as_text, self._text.lines_ahead()), strict=True)), 3))
        except csv.Error:
            return True
        return not all(map(self._columns.fits, rows)) or any(row[0].count('"') % 2 for row in rows)

    def _next_row_fits(self, header: list[str], lines: list[bytes]) -> bool | None:
        """Whether the row after a header, which starts with these lines, has its width. None at the end of the file."""
        with suppress(csv.Error):
            for row in filter(any, self._parsed(map(as_text, chain(lines, self._text.lines_ahead())))):
                if self._columns.spellings.isdisjoint(row[1:]):  # Otherwise it may be the same case again.
                    return len(row) >= len(names_of(header)) and not any(row[len(header) :])
            return None
        return False

    def _split_at_header(self) -> bytes | None:
        """Split the row where a header ends one of its lines, and return the stand-in for the part that was cut.

        A later run goes on from that header. Returns None if the row has no header in it.
        """
        text, columns = self._text, self._columns
        titles = "|".join(map(re.escape, sorted(columns.titles)))
        title = re.compile(f'(?=[{MARKS}]*"?(?:{titles})"? *(?:{re.escape(self._delimiter)}|[\r\n]))')
        for number, whole_line in enumerate(text.row):
            line = as_text(whole_line[-_LONGEST_HEADER:])
            for start in (found.start() for found in title.finditer(line, 0 if number else 1)):
                try:
                    header = next(self._parsed([line[start:].lstrip(MARKS)], strict=True))
                    header_line = line[start:].encode()
                except (csv.Error, UnicodeEncodeError):
                    continue
                if columns.repeats_a_header(header) or (
                    columns.judge(header) is RowKind.HEADER and self._next_row_fits(header, text.row[number + 1 :])
                ):
                    text.put_back(number + 1, text.row[number + 1 :])
                    self.last_may_grow = False
                    self._take_header(header, header_line)
                    self._notes.header_rows.append(self._number)
                    return _stand_in(_CUT_SHORT, [*text.row[:-1], whole_line[: -len(header_line)]])
        return None

    def _check_encoding(self) -> None:
        if self._text.decode_error:
            raise self._text.decode_error

    def _wrong_quotes(self, cause: object) -> InputError:
        return InputError(
            f"its quotes are wrong at or before line {self._text.line_number} ({cause}). {_QUOTES_REMEDY}"
        )


def _stand_in(reason: str, lines: list[bytes]) -> bytes:
    return Unreadable(reason, b"".join(lines).decode(errors="backslashreplace")).as_line()


def _is_blank(row: list[str]) -> bool:
    """Whether a row is empty, or is the line `sep=` with which an appended file names its delimiter."""
    titles = titles_of(row)
    return not any(titles) or titles == ["sep=", ""]


@lru_cache(16)
def _record_maker(names: tuple[str, ...]) -> Callable[..., object]:
    fields = {f"field_{number}": name for number, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", list(fields), rename=fields, gc=False)
    except ValueError:  # A struct is faster, but takes no name that JSON must escape.
        return lambda *cells: dict(zip(names, cells, strict=True))
