"""Many rows of CSV as JSON lines at once, if each has a cell for each name, and quotes only around cells.

Cells are never built: their bytes are copied once, into the JSON. That takes less than half the time of `pyarrow.csv`,
which also reads a misplaced quote without a word.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from issuary._formats.arrow_text import is_utf8, spliced
from issuary._formats.csv_columns import Columns
from issuary._formats.quotes import as_bits, as_flags, before, positions_of, quoted
from issuary._formats.spans import Positions, Spans

_QUOTE, _BACKSLASH, _NEWLINE, _RETURN = b'"\\\n\r'
_MAY_START_A_BLANK = np.isin(np.arange(256), [*range(33), *b"\xc2\xe1\xe2\xe3\xef"])
_IS_DIGIT = np.isin(np.arange(256), list(b"0123456789"))

_encode = msgspec.json.Encoder().encode

_ESCAPES = [_encode(chr(code))[1:-1] for code in range(128)]


class CellFilter:
    """Finds the cells that may be one of some texts, by their lengths and their first and last bytes."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._lengths = np.zeros(256, bool)
        self._ends = np.zeros((256, 256), np.uint8)
        """For a first and a last byte, a bit for each length modulo 8."""
        for cell in {spelling.encode() for text in texts for spelling in (text, text.replace('"', '""'))}:
            self._lengths[min(len(cell), 255)] = True
            self._ends[cell[0], cell[-1]] |= 1 << len(cell) % 8

    def passing(self, cells: Spans) -> Positions:
        lengths = cells.ends - cells.starts
        found = np.flatnonzero(self._lengths.take(lengths, mode="clip"))
        bits = self._ends[cells.codes.take(cells.starts.take(found)), cells.codes.take(cells.ends.take(found) - 1)]
        return found.compress(bits >> (lengths.take(found) & 7) & 1)


class PlainRows(NamedTuple):
    """Whole rows, as the places of their cells."""

    cells: Spans
    """The place of each cell, without the quotes around it."""
    row_ends: Positions
    lines: int
    as_json_text: NDArray[np.uint8]
    """The chunk's bytes, with a backslash in place of the first of each doubled quote."""
    needing_escapes: Positions

    @property
    def size(self) -> int:
        return int(self.row_ends[-1])

    def doubtful(self, titles: CellFilter, columns: Columns) -> Iterator[str]:
        """The text of each row that may be blank, a header or a total. It misses none, and seldom has another."""
        data, codes, row_starts = self.cells.data, self.cells.codes, np.append(0, self.row_ends)
        starts, ends = (places.reshape(len(self.row_ends), -1) for places in self.cells[1:])
        blank = np.arange(len(starts))
        for column in range(starts.shape[1]):
            if len(blank):
                firsts = starts[blank, column]
                blank = blank[(firsts == ends[blank, column]) | _MAY_START_A_BLANK[codes[firsts]]]
        rows, positions = np.divmod(titles.passing(self.cells), starts.shape[1])
        titled, counts = np.unique(rows, return_counts=True)
        if not columns.has_data_as_titles:  # One title beside a number makes no header.
            has_number = (_IS_DIGIT[codes[starts[titled, 1:]]] & _IS_DIGIT[codes[ends[titled, 1:] - 1]]).any(axis=1)
            titled = titled[(counts > 1) | ~has_number]
        found = {*blank.tolist(), *titled.tolist(), *rows[positions == 0].tolist()}
        if columns.expects_codes:
            is_digit_or_slash = codes[: self.size] - np.uint8(ord("/")) <= ord("9") - ord("/")
            found.update(np.flatnonzero(~np.logical_or.reduceat(is_digit_or_slash, row_starts[:-1])).tolist())
        return (data[row_starts[row] : row_starts[row + 1]].decode() for row in found)

    def as_json(self, names: list[str]) -> memoryview:
        opening, *keys = (b'%b:"' % _encode(name) for name in names)
        inserts = [*_ESCAPES, b'"}\n{' + opening, *(b'",' + key for key in keys), b"{" + opening, b'"}\n']
        choices = np.append(np.tile(len(_ESCAPES) + np.arange(len(names)), len(self.row_ends)), len(inserts) - 1)
        choices[0] = len(inserts) - 2
        # A character that needs an escape splits its cell in two.
        _, starts, ends = self.cells
        if len(splits := self.needing_escapes):
            cells = np.searchsorted(ends, splits)
            starts, ends = np.insert(starts, cells + 1, splits + 1), np.insert(ends, cells, splits)
            choices = np.insert(choices, cells + 1, self.as_json_text[splits])
        return spliced(self.as_json_text.data, starts, ends, inserts, choices)


def plain_rows(chunk: bytes, width: int, delimiter: str, has_quoting: bool) -> PlainRows | None:
    """The whole rows at the start of the chunk, or None if there is any doubt about one."""
    codes = np.frombuffer(chunk, np.uint8)
    quotes, is_special = as_bits(codes == _QUOTE), codes < 32
    if _BACKSLASH in chunk:
        is_special |= codes == _BACKSLASH
    specials = as_bits(is_special)
    if not has_quoting:
        quotes, specials = np.zeros_like(quotes), specials | quotes
    inside = quoted(quotes)
    marks = positions_of(specials | (as_bits(codes == ord(delimiter)) & ~inside))

    # Nearly all marks are delimiters between cells. The others are looked at more closely.
    others = np.flatnonzero(codes.take(marks) != ord(delimiter)) if delimiter != "\t" else np.arange(len(marks))
    places = marks[others]
    kinds, is_outside = codes[places], inside[places >> 6] >> (places & 63).astype(np.uint64) & 1 == 0
    is_row_end, is_return = is_outside & (kinds == _NEWLINE), is_outside & (kinds == _RETURN)
    if not len(row_ends := places[is_row_end] + 1):
        return None
    size = int(row_ends[-1])
    is_separator = is_row_end | (is_outside & (kinds == ord(delimiter)))
    ends = np.delete(marks, others[~is_separator])
    ends = ends[: np.searchsorted(ends, size)]
    if not np.array_equal(ends[width - 1 :: width] + 1, row_ends):
        return None
    starts = np.append(0, ends[:-1] + 1)
    has_return = codes[row_ends - 2] == _RETURN
    ends[width - 1 :: width] -= has_return

    # A doubled quote counts as one that closes and one that opens. Any other must be one of the two around a cell.
    quotes[size >> 6] &= np.uint64((1 << (size & 63)) - 1)
    quotes[(size >> 6) + 1 :] = 0
    doubled = quotes & ~inside & before(quotes)
    has_quotes = (codes.take(starts) == _QUOTE) & has_quoting
    around_cells = int(np.bitwise_count(quotes).sum()) - 2 * int(np.bitwise_count(doubled).sum())
    is_whole = places < size
    if not (
        around_cells == 2 * np.count_nonzero(has_quotes)
        and (codes.take(ends.compress(has_quotes) - 1) == _QUOTE).all()
        and np.count_nonzero(is_return & is_whole) == np.count_nonzero(has_return)
        and (chunk.isascii() or is_utf8(codes[:size]))
    ):
        return None
    if doubled.any():
        codes = codes + as_flags(doubled, len(codes)) * np.uint8(_BACKSLASH - _QUOTE)
    return PlainRows(
        Spans(chunk, starts + has_quotes, ends - has_quotes),
        row_ends,
        int(np.count_nonzero(is_whole & (kinds == _NEWLINE))),
        codes,
        places[is_whole & ~is_separator & ~is_return],
    )
