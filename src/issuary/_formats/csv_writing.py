"""JSON lines as CSV or TSV."""

import codecs
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, product
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from issuary._formats.arrow_text import replaced, spliced
from issuary._formats.column_kinds import Converter, label_of
from issuary._formats.declared_types import whole_number
from issuary._formats.formulas import GUARD, STARTS_A_FORMULA, is_plain_number
from issuary._formats.options import CsvStyle
from issuary._formats.records import Verbatim, encode_lines
from issuary._formats.schema import Columns
from issuary._formats.spans import Positions, lines_in
from issuary._formats.tables import fitting_rows, pieces, records_of, row_decoder, row_type

_CELLS_AT_ONCE = 1 << 17

_BARE, _QUOTED, _GUARDED = range(3)
_OPENINGS = ("", '"', '"' + GUARD)
_CLOSINGS = ("", '"', '"')
_STARTS_A_FORMULA = np.isin(np.arange(256), list(map(ord, STARTS_A_FORMULA)))


class CsvWriter:
    """Makes the text of one file, and counts the cells that it had to change."""

    def __init__(self, columns: Columns, style: CsvStyle) -> None:
        self._columns = columns
        self._style = style
        self._convert = Converter()
        self._guarded = 0
        self._decode = None
        with suppress(ValueError):
            self._decode = row_decoder(row_type(dict.fromkeys(columns, Any), takes_others=True))

    @property
    def changes(self) -> Counter[str]:
        return Counter(guarded=self._guarded, replaced=self._convert.replaced)

    def chunks(self, blocks: Iterable[bytes]) -> Iterator[Any]:
        if self._style.has_bom:
            yield codecs.BOM_UTF8
        if not self._columns:
            yield b"\r\n"
            return
        yield self._rows(list(map(label_of, self._columns)))
        for block in blocks:
            for piece in pieces(block, _CELLS_AT_ONCE // len(self._columns)):
                yield self._rows(self._values(piece))

    def _values(self, block: bytes) -> list[Any]:
        """The value of each cell, row after row."""
        if (rows := fitting_rows(self._decode, block)) is not None:
            values = list(chain.from_iterable(map(astuple, rows)))
        else:
            values = list(chain.from_iterable(map(record.get, self._columns) for record in records_of(block)))
        for position, (name, kind) in enumerate(self._columns.items()):
            column = slice(position, None, len(self._columns))
            if kind == "cell_with_fractions" and name in self._style.id_columns:
                values[column] = list(map(_without_point, values[column]))
            elif kind in ("cell_with_fractions", "decimal"):
                # A reader that took the column for whole numbers from its first rows would round the rest.
                values[column] = [
                    msgspec.Raw(b"%d.0" % value) if type(value) is int else value for value in values[column]
                ]
            elif kind in ("int", "float", "bool"):
                values[column] = [
                    self._convert(kind, float(bytes(value)) if isinstance(value, msgspec.Raw) else value)
                    for value in values[column]
                ]
        return values

    def _rows(self, values: list[Any]) -> memoryview:
        """Format the values as rows.

        Null is empty, and text is quoted. All else is its JSON, which is quoted if it is a list or an object.
        """
        cells = lines_in(replaced(encode_lines(values), b'"', b'""'))
        width = len(self._columns)
        codes = cells.codes
        first = codes[cells.starts]
        is_text, is_null = first == ord('"'), first == ord("n")
        starts = cells.starts + 2 * is_text
        ends = np.where(is_null, starts, cells.ends - 1 - 2 * is_text)
        initials = codes[starts]

        # Text is as in its JSON, unless that has escapes.
        escaped = np.flatnonzero(np.bincount(np.searchsorted(cells.ends, np.flatnonzero(codes == ord("\\")), "right")))
        escaped = escaped[is_text[escaped]]
        texts = [self._encoded(values[cell]).replace(b'"', b'""') for cell in escaped.tolist()]
        ends[escaped] = starts[escaped]
        initials[escaped] = [text[0] for text in texts]

        # A row of one empty cell would be a blank line.
        is_quoted = is_text | (first == ord("[")) | (first == ord("{")) | (is_null & (width == 1))
        styles = is_quoted.astype(np.intp)
        if self._style.has_decimal_comma:
            points, codes = np.flatnonzero(codes == ord(".")), codes.copy()
            codes[points[~is_quoted[np.searchsorted(cells.ends, points, "right")]]] = ord(",")
        if self._style.guards_formulas:
            suspects = np.flatnonzero(is_text & _STARTS_A_FORMULA[initials]).tolist()
            guarded = [cell for cell in suspects if not is_plain_number(values[cell])]
            styles[guarded] = _GUARDED
            self._guarded += len(guarded)
        joints, choices = _joints(styles, width, self._style.delimiter)
        with_texts = [joints[choice] + text for choice, text in zip(choices[escaped].tolist(), texts, strict=True)]
        choices[escaped] = len(joints) + np.arange(len(texts))
        return spliced(codes.data, starts, ends, joints + with_texts, choices)

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode()
        except UnicodeEncodeError:
            return str(self._convert("text", text)).encode()


def _without_point(value: Any) -> Any:
    number = Verbatim(bytes(value).decode()) if isinstance(value, msgspec.Raw) else value
    whole = whole_number(number) if isinstance(number, float) else None
    return value if whole is None else whole


def _joints(styles: Positions, width: int, delimiter: str) -> tuple[list[bytes], Positions]:
    """What can stand between the contents of two cells, and which of that goes before each cell and after the last."""
    parts = (_CLOSINGS, (delimiter, "\r\n", ""), _OPENINGS)
    separators = np.zeros(len(styles) + 1, np.intp)
    separators[::width] = 1
    separators[0] = 2
    choices = np.ravel_multi_index((np.append(_BARE, styles), separators, np.append(styles, _BARE)), (3, 3, 3))
    return ["".join(joint).encode() for joint in product(*parts)], choices
