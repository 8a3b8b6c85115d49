"""JSON that is not one record on each line: arrays, several in a row too, and indented objects.

Only the brackets outside strings are found here, with array operations. The records are parsed later, as lines.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import BinaryIO

import msgspec
import numpy as np

from issuary._formats.cut_records import find_cut, indentation
from issuary._formats.lines import END_MARK
from issuary._formats.notes import ReadNotes
from issuary._formats.quotes import after, as_bits, positions_of, quoted
from issuary._formats.records import DECODE_ERRORS
from issuary._formats.unreadable import MAX_RECORD_BYTES, GrowingRecord
from issuary.errors import InputError

CHUNK_BYTES = 1 << 20

_GLANCE_BYTES = 16 << 10
_BLANK = rb"(?:\s++|%b|%b)*+" % (codecs.BOM_UTF8, END_MARK)
_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
_SCALAR = rb"(?:%b|[-+.\w]++)" % _STRING
_NEXT_TOKEN = re.compile(rb'(?:%b,)*+%b(%b|"[^\n\[]*+|[^\s,\[\]{}]++|.?)' % (_BLANK, _BLANK, _STRING))
_USUAL_GAP = re.compile(rb"%b(?:,\s*+%b\s*+)*+(?:,\s*+|(?:\]%b\[\s*+)*+)" % (_BLANK, _SCALAR, _BLANK))
_SCALARS = re.compile(_SCALAR)
_AFTER_AN_ELEMENT = re.compile(rb"\s*+[,\]]")
_START_OF_A_RUN = re.compile(rb"[\[\s]*(?=\[\s*(?:[{\]]|\Z))")
_NEWLINE, _OPENING_BRACKET = b"\n["
_LOWER_CASE = 0x20
"""The bit that makes a letter lower case. It is also the only one in which `[]` differ from `{}`."""


class _Brackets:
    """Follows the nesting of text that comes in chunks, from the start of a record on."""

    def __init__(self) -> None:
        self.size = 0
        self.edges: list[int] = []
        """The offsets at which records start and end."""
        self.first_defect: int | None = None
        """The offset of the first string that runs straight into other text. From there on, nothing is certain."""
        self._depth = 0
        self._in_string = False
        self._ends_in_escape = False
        self._ends_in_closing_quote = False

    def follow(self, chunk: bytes | bytearray) -> None:
        data = np.frombuffer(chunk, np.uint8)
        is_quote = np.zeros(len(data) + 1, bool)
        np.equal(data, ord('"'), out=is_quote[:-1])
        slashes = positions_of(as_bits(data == ord("\\")))
        if self._ends_in_escape:
            is_quote[0], slashes = False, slashes[slashes > 0]
        # In a run of backslashes, every other one escapes what follows it.
        run_starts = np.maximum.accumulate(np.where(np.diff(slashes, prepend=-2) > 1, slashes, 0))
        escaped = slashes[(slashes - run_starts) % 2 == 0] + 1
        is_quote[escaped] = False
        self._ends_in_escape = bool(len(escaped) and escaped[-1] == len(data))

        quotes, folded = as_bits(is_quote[:-1]), data | _LOWER_CASE
        outside = quoted(quotes) if self._in_string else ~quoted(quotes)
        brackets = as_bits((folded == ord("{")) | (folded == ord("}")))
        after_strings = after(quotes & outside)
        after_strings[0] |= self._ends_in_closing_quote
        defects = after_strings & as_bits((data > ord(" ")) & (data != ord(",")) & (data != ord(":"))) & ~brackets
        if self.first_defect is None and defects.any():
            self.first_defect = self.size + int(positions_of(defects)[0])

        positions = positions_of(brackets & outside)
        opens = folded[positions] == ord("{")
        depths = self._depth + np.cumsum(2 * opens - 1)
        self.edges += (self.size + positions + ~opens)[depths == opens].tolist()
        self.size += len(data)
        self._depth = int(depths[-1]) if len(depths) else self._depth
        self._in_string ^= bool(np.count_nonzero(is_quote) % 2)
        self._ends_in_closing_quote = bool(is_quote[-2]) and not self._in_string


def is_left_open(line: bytes) -> bool:
    """Whether a line of JSON ends inside an object or an array."""
    brackets = _Brackets()
    for start in range(0, len(line), CHUNK_BYTES):
        brackets.follow(line[start : start + CHUNK_BYTES])
    return len(brackets.edges) % 2 == 1


def blocks_of_values(stream: BinaryIO, scratch: str | None, notes: ReadNotes) -> Iterator[memoryview]:
    """Yield blocks with a line for each element of the outermost arrays, and for each object outside them.

    A record that was cut short gives a line too, which is no JSON. At the very end, that line has no newline.
    """
    pieces: list[bytes] = []
    size = 0
    for piece in notes.measured(_ValueSplitter(stream, scratch, notes).lines()):
        pieces.append(piece)
        size += len(piece)
        if size >= CHUNK_BYTES // 2:
            yield memoryview(b"".join(pieces))
            pieces, size = [], 0
    if size:
        yield memoryview(b"".join(pieces))


class _ValueSplitter:
    """Splits JSON text into lines: many records at once while all is well, and otherwise token by token."""

    def __init__(self, stream: BinaryIO, scratch: str | None, notes: ReadNotes) -> None:
        self._stream = stream
        self._scratch = scratch
        self._notes = notes
        self._text = bytearray()
        """What has been read, but not yet given out."""
        self._in_array = False
        self._starts_run = True
        self._indentation: int | None = None
        self._step = CHUNK_BYTES
        """How many bytes are scanned at a time. It shrinks where damage is frequent, as a scan past it is wasted."""
        self._has_cuts = False

    def lines(self) -> Iterator[bytes]:
        while True:
            start, end = self._next_token()
            token = bytes(self._text[start:end])
            if token == b"{" and self._starts_run:
                self._indentation = indentation(self._as_text(end + 200), start)
                self._starts_run = False
            if token == b"{" or (token == b"[" and self._in_array):
                del self._text[:start]
                yield self._records()
                continue
            del self._text[:end]
            if not token:
                self._notes.is_unclosed |= self._in_array
                return
            if token == b"}":
                raise InputError("its JSON has brackets that do not match. Mend the file")
            if token in (b"[", b"]"):
                self._in_array = token == b"["
                self._starts_run = True
            else:
                yield self._ended(token)

    def _has(self, size: int) -> bool:
        """Read on until there is that much text, and tell whether the stream had it."""
        while len(self._text) < size and (chunk := self._stream.read(CHUNK_BYTES)):
            self._text += chunk
        return len(self._text) >= size

    def _as_text(self, size: int) -> str:
        self._has(size)
        return str(memoryview(self._text)[:size], "latin-1")

    def _ended(self, line: bytes) -> bytes:
        """The line with a newline, unless the input ends here."""
        line = line.removesuffix(b"\n")
        return line + b"\n" if self._has(1) else line

    def _next_token(self) -> tuple[int, int]:
        """Where the next bracket is, or the next value that has none."""
        size = _GLANCE_BYTES
        while True:
            has_more = self._has(size)
            start, end = _NEXT_TOKEN.match(self._text).span(1)  # type: ignore[union-attr]
            if not has_more or size > MAX_RECORD_BYTES or end + len(codecs.BOM_UTF8) < len(self._text):
                return start, end
            size = 2 * len(self._text)

    def _records(self) -> bytes:
        """Take the record that the text starts with, and those after it that are plainly whole."""
        brackets, may_look_early = _Brackets(), self._has_cuts
        while len(brackets.edges) < 2 and brackets.size <= MAX_RECORD_BYTES and self._has(brackets.size + 1):
            # Following each of many cut records up to the size limit would take too long.
            if may_look_early and brackets.size >= _GLANCE_BYTES:
                may_look_early = False
                if (line := self._up_to_cut(brackets.size)) is not None:
                    return line
            self._has(brackets.size + self._step)
            brackets.follow(self._text[brackets.size : brackets.size + self._step])
            self._step = min(2 * self._step, CHUNK_BYTES)
        if lines := self._whole_records(brackets):
            return lines
        if len(brackets.edges) < 2:
            line = self._up_to_cut(brackets.size)
        else:
            end = brackets.edges[1]
            self._has(end + _GLANCE_BYTES)
            line = self._up_to_cut(end, seems_whole=bool(_AFTER_AN_ELEMENT.match(self._text, end)))
        return self._one_record(brackets) if line is None else line

    def _whole_records(self, brackets: _Brackets) -> bytes:
        last = min(brackets.first_defect or brackets.size, MAX_RECORD_BYTES)
        edges = [edge for edge in brackets.edges if edge <= last] if last < brackets.size else brackets.edges
        self._has(brackets.size + _GLANCE_BYTES)
        text = bytes(memoryview(self._text)[: edges[-1]])
        parts = [text[start:end] for start, end in pairwise(edges)]
        records, gaps = parts[::2], parts[1::2]
        kinds_of_gap = set(gaps)
        odd_gaps = {gap for gap in kinds_of_gap if not _USUAL_GAP.fullmatch(gap)}
        count = next(n for n, gap in enumerate(gaps, 1) if gap in odd_gaps) if odd_gaps else len(records)
        # A list that is no element is the array of a later run.
        for n in [n for n, record in enumerate(records[:count]) if record[0] == _OPENING_BRACKET]:
            if not (self._in_array and _AFTER_AN_ELEMENT.match(self._text, edges[2 * n + 1])):
                count = n
                break
        if not count:
            return b""
        if count < len(records) or brackets.first_defect:
            self._slow_down(edges[2 * count - 1])
        del self._text[: edges[2 * count - 1]], records[count:]
        if any(map(_SCALARS.search, kinds_of_gap)):
            scalars = [*map(_SCALARS.findall, gaps[: count - 1]), []]
            records = [line for record, more in zip(records, scalars, strict=True) for line in (record, *more)]
        return b"\n".join([*[_on_one_line(record) if _NEWLINE in record else record for record in records], b""])

    def _slow_down(self, progress: int) -> None:
        self._step = min(max(2 * progress, _GLANCE_BYTES), CHUNK_BYTES)

    def _up_to_cut(self, stop: int, seems_whole: bool = False) -> bytes | None:
        """Take the text up to where a later run or record starts, if one does before `stop`."""
        if run := _START_OF_A_RUN.match(self._text):
            cut, line = run.end(), b""
            for _ in range(run[0].count(b"[")):  # These runs were killed before their first record.
                self._notes.note_unclosed_run()
        elif cut := find_cut(self._as_text(stop + _GLANCE_BYTES), stop, self._indentation, seems_whole):
            line = _on_one_line(bytes(self._text[:cut])) + b"\n"
        else:
            return None
        del self._text[:cut]
        if self._text.startswith(b"[") or not self._in_array:
            self._notes.note_unclosed_run(line)
            self._in_array = False
        self._has_cuts = True
        self._slow_down(0)
        return line

    def _one_record(self, brackets: _Brackets) -> bytes:
        """Take a record that is damaged, past the size limit, or cut short by the end of the file."""
        record, taken = GrowingRecord(self._scratch), 0
        while True:
            is_closed = len(brackets.edges) > 1
            size = (brackets.edges[1] if is_closed else brackets.size) - taken
            record.add(bytes(memoryview(self._text)[:size]))
            del self._text[:size]
            taken += size
            if is_closed or not self._has(1):
                self._slow_down(taken)
                self._notes.is_unclosed = not is_closed
                line = _on_one_line(record.take())
                return line + b"\n" if is_closed else line
            brackets.follow(self._text[:CHUNK_BYTES])


def _on_one_line(record: bytes) -> bytes:
    if _NEWLINE in record:
        with suppress(*DECODE_ERRORS):
            return msgspec.json.format(record, indent=-1)
        # Like a line break, a tab is blank outside a string and an error inside one.
        return record.rstrip().replace(b"\r", b"\t").replace(b"\n", b"\t")
    return record
