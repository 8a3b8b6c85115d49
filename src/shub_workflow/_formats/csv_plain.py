"""Many rows of CSV as JSON lines at once, if each has a cell for each name, and quotes only around cells."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shub_workflow._formats.arrow_text import cut_at, is_utf8, spliced
from shub_workflow._formats.quotes import is_quoted
from shub_workflow._formats.spans import Mask, Positions, Spans

_QUOTE, _BACKSLASH, _NEWLINE, _RETURN = b'"\\\n\r'
_BLANKS = "".join(filter(str.isspace, map(chr, range(ord("\N{IDEOGRAPHIC SPACE}") + 1)))) + "\ufeff"

_encode = msgspec.json.Encoder().encode

_ESCAPES = [_encode(chr(code))[1:-1] for code in range(128)]


class PlainRows(NamedTuple):
    cells: Spans
    """Without the quotes around them."""
    row_ends: Positions
    lines: int
    doubled_quotes: Positions
    needing_escapes: Positions

    @property
    def size(self) -> int:
        return int(self.row_ends[-1])

    def perhaps_no_records(self, titles: set[str], id_title: str | None) -> Iterator[str]:
        """The text of each row that may be blank or a header: all that are, and seldom any other."""
        data, starts, ends = self.cells
        numbers = np.arange(len(starts)).reshape(len(self.row_ends), -1)
        spellings = {text.strip(_BLANKS) for title in titles for text in _spellings(title)}
        known = pa.array({"", *spellings}, pa.large_string())

        def is_title_or_blank(cells: Positions) -> Mask:
            bounds = np.stack([starts[cells], ends[cells]], axis=-1).ravel()
            texts = cut_at(data, bounds).take(np.arange(0, len(bounds), 2)).view(known.type)
            found: Mask = pc.is_in(pc.utf8_trim(texts, _BLANKS), known).to_numpy(zero_copy_only=False)
            return found.reshape(cells.shape)

        is_doubtful = is_title_or_blank(numbers[:, 0])
        for spelling in map(str.encode, _spellings(id_title) if id_title else ()):
            alike = np.flatnonzero(ends - starts == len(spelling))
            is_doubtful[alike[self.cells.has_at(starts[alike], spelling)] // numbers.shape[1]] = True
        if len(rows := np.flatnonzero(is_doubtful)):
            cells, row_starts = numbers[rows], np.append(0, self.row_ends)
            is_filled = ends[cells] > starts[cells]
            for row in rows[2 * (is_filled & is_title_or_blank(cells)).sum(axis=1) >= is_filled.sum(axis=1)]:
                yield data[row_starts[row] : row_starts[row + 1]].decode()

    def as_json(self, names: list[str]) -> memoryview:
        codes = self.cells.codes.copy()
        codes[self.doubled_quotes] = _BACKSLASH
        opening, *keys = (b'%b:"' % _encode(name) for name in names)
        inserts = [*_ESCAPES, b'"}\n{' + opening, *(b'",' + key for key in keys), b"{" + opening, b'"}\n']
        choices = np.append(np.tile(len(_ESCAPES) + np.arange(len(names)), len(self.row_ends)), len(inserts) - 1)
        choices[0] = len(inserts) - 2
        # A character that needs an escape splits its cell in two.
        _, starts, ends = self.cells
        if len(splits := self.needing_escapes):
            cells = np.searchsorted(ends, splits)
            starts, ends = np.insert(starts, cells + 1, splits + 1), np.insert(ends, cells, splits)
            choices = np.insert(choices, cells + 1, codes[splits])
        return spliced(codes.data, starts, ends, inserts, choices)


def _spellings(text: str) -> set[str]:
    return {text, text.replace('"', '""')}


def plain_rows(chunk: bytes, width: int, delimiter: str, has_quoting: bool) -> PlainRows | None:
    """The whole rows at the start of the chunk, or None if there is any doubt about one."""
    codes = np.frombuffer(chunk, np.uint8)
    is_quote, is_mark = codes == _QUOTE, (codes == ord(delimiter)) | (codes < 32) | (codes == _BACKSLASH)
    if not has_quoting:
        is_quote, is_mark = np.zeros_like(is_quote), is_mark | is_quote
    marks = np.flatnonzero(is_mark)
    kinds, is_outside = codes[marks], ~is_quoted(is_quote, marks)
    newlines = np.flatnonzero(is_outside & (kinds == _NEWLINE))
    if not len(newlines):
        return None
    whole = slice(newlines[-1] + 1)
    marks, kinds, is_outside = marks[whole], kinds[whole], is_outside[whole]
    codes = codes[: marks[-1] + 1]

    is_separator = is_outside & ((kinds == ord(delimiter)) | (kinds == _NEWLINE))
    is_return = is_outside & (kinds == _RETURN)
    separators = marks.compress(is_separator)
    if not np.array_equal(separators[width - 1 :: width], marks[newlines]):
        return None
    quotes = np.flatnonzero(is_quote[: len(codes)])
    # A doubled quote counts as one that closes and one that opens. The last newline stands before the first row.
    before_opening, after_closing = codes.take(quotes[::2] - 1), codes.take(quotes[1::2] + 1)
    if not (
        (codes[marks[is_return] + 1] == _NEWLINE).all()
        and not (before_opening.tobytes() + after_closing.tobytes()).translate(None, f'"\r\n{delimiter}'.encode())
        and is_utf8(codes)
    ):
        return None

    starts = np.append(0, separators[:-1] + 1)
    ends = separators.copy()
    ends[width - 1 :: width] -= codes[marks[newlines] - 1] == _RETURN
    has_quotes = is_quote[starts]
    needs_escape = ~(is_separator | is_return) & ((kinds < 32) | (kinds != ord(delimiter)))
    return PlainRows(
        Spans(chunk, starts + has_quotes, ends - has_quotes),
        marks[newlines] + 1,
        int(np.count_nonzero(kinds == _NEWLINE)),
        quotes[1::2].compress(after_closing == _QUOTE),
        marks[needs_escape],
    )
