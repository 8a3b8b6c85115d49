"""A table's text, line by line for the `csv` module, or a chunk at a time."""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, count

from issuary._formats.lines import END_MARK
from issuary._formats.unreadable import MAX_RECORD_BYTES, GrowingRecord

LINE_ENDINGS = (b"\n", b"\r")

_MARKS_BEFORE_A_QUOTE = re.compile(rb'%b?(?:%b)?(?=")' % (END_MARK, codecs.BOM_UTF8))
_LONGEST_LINE = MAX_RECORD_BYTES + len(b"\r\n") + 1
_MOST_BYTES_AHEAD = 1 << 20
_MANY_LINES = 1000


class RowTooLongError(Exception):
    """The current row has passed the size limit, or has gone on for long past the header of a later run."""


def as_text(line: bytes) -> str:
    """Decode a line, keeping any bad bytes. They may come from a cut inside a character, which shows only later."""
    return line.decode(errors="surrogateescape")


class TableText:
    """An iterator of a table's lines. It keeps those of the current row, to read them again if that was cut short."""

    def __init__(self, stream: io.BufferedReader, has_quoting: bool, rows_above: int) -> None:
        if stream.peek().startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        self.row: list[bytes] = []
        self.line_number = 0
        self.header_line = b""
        self.decode_error: UnicodeDecodeError | None = None
        """The first decoding error in the current row."""
        self._stream = stream
        self._has_quoting = has_quoting
        self._row_bytes = 0
        self._waiting: deque[bytes] = deque()
        self._chunk = io.BytesIO()
        self._chunk_bytes_left = 0
        # A lone carriage return ends lines if one ends the header, or if Windows has doubled those of the file.
        up_to_header = re.compile(rb"(?:[^\r\n]*+\r?\n){0,%d}[^\r\n]*+\r[^\n]" % rows_above)
        returns_end_lines = up_to_header.match(opening := stream.peek()) or b"\r\r\n" in opening
        self._any_ending = io.TextIOWrapper(stream, "latin-1", newline="") if returns_end_lines else None

    def __iter__(self) -> "TableText":
        return self

    def __next__(self) -> str:
        if not (line := self._next_line()):
            raise StopIteration
        # The mark of an appended file would hide the quote.
        if (
            line[0] in b"\xef\x1a"
            and not self.row
            and self._has_quoting
            and (marks := _MARKS_BEFORE_A_QUOTE.match(line))
        ):
            line = line[marks.end() :]
        self.row.append(line)
        self.line_number += 1
        self._row_bytes += len(line)
        if self._row_bytes >= _LONGEST_LINE or (len(self.row) == _MANY_LINES and self.has_run_into_header()):
            raise RowTooLongError
        try:
            return line.decode()
        except UnicodeDecodeError as error:
            self.decode_error = self.decode_error or error
            return as_text(line)

    def has_run_into_header(self) -> bool:
        """Whether a line of the row ends in the header. A cell with a table as its text would start a line with it."""
        leads = (line[: -len(self.header_line)] for line in self.row if line.endswith(self.header_line))
        return any(lead and not lead.endswith(b'"') for lead in leads)

    def begin_row(self) -> None:
        self.row = []
        self._row_bytes = 0
        self.decode_error = None

    def put_back(self, kept: int, lines: list[bytes]) -> None:
        """Keep the row's first `kept` lines, drop the others, and have `lines` be read next."""
        self.line_number -= max(len(self.row) - kept, len(lines))
        del self.row[kept:]
        self._waiting.extendleft(reversed(lines))

    def lines_ahead(self) -> Iterator[bytes]:
        """Peek at some of the lines after the row, without consuming them."""
        size = 0
        for number in count():
            if number == len(self._waiting):
                if size > _MOST_BYTES_AHEAD or not (line := self._fresh_line()):
                    return
                self._waiting.append(line)
            size += len(self._waiting[number])
            yield self._waiting[number]

    def chunk_ahead(self, size: int) -> bytes:
        """Read the next chunk. It is empty while earlier text is left, or if lone carriage returns end the lines."""
        if self._chunk_bytes_left > 0 or self._waiting or self._any_ending:
            return b""
        chunk = self._stream.read(size)
        self._chunk, self._chunk_bytes_left = io.BytesIO(chunk), len(chunk)
        return chunk

    def skip(self, size: int, lines: int) -> None:
        self._chunk_bytes_left -= self._chunk.seek(size)
        self.line_number += lines

    def long_row(self, delimiter: str, scratch: str | None) -> bytes:
        """Read to the end of a row that is past the size limit, without holding it, and return its stand-in."""
        escaped, quote = re.escape(delimiter), '"' if self._has_quoting else "(?!)"
        closed = f'(?:{quote}[^"]*+")*+'
        cells = re.compile(f"(?:{closed}(?!{quote})[^{escaped}]*+{escaped})*+{closed}(?:({quote})|(.))?", re.DOTALL)
        record = GrowingRecord(scratch)
        lines = deque(self.row)
        state = ""
        self.line_number -= len(lines)
        self.begin_row()
        for line in chain(iter(lambda: lines.popleft() if lines else b"", b""), iter(self._next_line, b"")):
            record.add(line)
            self.row = [line[-1:]]
            for start in range(0, len(line), _MOST_BYTES_AHEAD):
                # One character stands for all the text so far: in quotes, in a bare cell, or where a quote may open.
                found = cells.match(state + as_text(line[start : start + _MOST_BYTES_AHEAD]))
                if found and found[1]:
                    state = '"'
                elif found and found[2]:
                    state = "\n"
                else:
                    state = ""
            if line.endswith(LINE_ENDINGS):
                self.line_number += 1
                if state != '"':
                    break
        if state == '"':
            self.row = [b'"']
        return record.take()

    def _next_line(self) -> bytes:
        return self._waiting.popleft() if self._waiting else self._fresh_line()

    def _fresh_line(self) -> bytes:
        if self._any_ending:
            line = self._any_ending.readline(_LONGEST_LINE).encode("latin-1")
        else:
            line = self._chunk.readline()
            self._chunk_bytes_left -= len(line)
            if not line.endswith(b"\n"):
                line += self._stream.readline(_LONGEST_LINE)
        return line.rstrip(END_MARK) if len(line) < _LONGEST_LINE else line
