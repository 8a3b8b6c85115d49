"""JSON lines as an Excel workbook. No text becomes a formula, a number or a date, and no value is cut or rounded."""

import math
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from itertools import chain, islice
from typing import Any, BinaryIO

from rustpy_xlsxwriter import Format, write_worksheets

from issuary._formats import sheet_limits
from issuary._formats.column_kinds import Converter, Kind, label_of
from issuary._formats.declared_types import is_decimal
from issuary._formats.lines import as_lines
from issuary._formats.records import Record, Verbatim, decode_exactly, fits_a_float
from issuary._formats.schema import Columns
from issuary._formats.sheet_limits import LONGEST_CELL, is_too_long, text_in_cell
from issuary._formats.tables import distinct_names, records_of

_SHOWN_DIGITS = 15
_FIRST_DAY = date(1900, 3, 1)
"""The first day that Excel gets right. It counts a 29 February 1900, and no day before that year."""
_TIME_FORMATS = {"date": "yyyy-mm-dd", "timestamp": "yyyy-mm-dd hh:mm:ss"}
_BYTES_AT_ONCE = 1 << 18


def write_workbook(blocks: Iterable[bytes], columns: Columns, file: BinaryIO) -> Counter[str]:
    """Write the lines as a workbook, and count the changed values.

    A stage keeps its batches within a sheet's limits, but a script's own writer or merged keywords can pass them. Then
    rows go on in a further sheet, and a cell in further columns. So the lines are measured first.
    """
    with tempfile.TemporaryDirectory(prefix="issuary-") as folder, open(f"{folder}/lines", "w+b") as lines:
        rows, count = _RowMaker(columns), 0
        for block in blocks:
            lines.write(block)
            count += block.count(b"\n")
            rows.make_room_for(block)
        lines.seek(0)
        chunks = map(b"".join, iter(partial(lines.readlines, _BYTES_AT_ONCE), []))
        remaining = map(rows.of, chain.from_iterable(map(records_of, chunks)))
        if not count:
            remaining = map(rows.of, [Record()])  # The header is taken from the first row.
        sheets = [f"Sheet{number + 1}" for number in range(math.ceil(count / sheet_limits.MOST_RECORDS) or 1)]
        formats, widths = rows.time_formats(), rows.widths()
        write_worksheets(
            [(sheet, islice(remaining, sheet_limits.MOST_RECORDS)) for sheet in sheets],
            path := os.path.join(folder, "book.xlsx"),
            bold_headers=True,
            freeze_panes={"general": {"row": 1}},
            column_formats=dict.fromkeys(sheets, formats),
            column_widths=dict.fromkeys(sheets, widths),
        )
        with open(path, "rb") as book:
            shutil.copyfileobj(book, file)
    return Counter(replaced=rows.convert.replaced)


class _RowMaker:
    """Gives each record's cells under their titles."""

    def __init__(self, columns: Columns) -> None:
        self.convert = Converter()
        self._columns = columns
        self._titles = list(map(label_of, columns))
        self._typed = [(name, kind) for name, kind in columns.items() if _is_time(kind) or is_decimal(kind)]
        self._further_cells: dict[str, int] = {}
        """How many further cells each column needs, where some value does not fit in one."""

    def make_room_for(self, block: bytes) -> None:
        for line in as_lines(block):
            for name, value in decode_exactly(line).items() if len(line) > LONGEST_CELL else ():
                if further := len(_parts_of(text_in_cell(value))) - 1:
                    self._further_cells[name] = max(further, self._further_cells.get(name, 0))
                    self._add_titles()

    def _add_titles(self) -> None:
        own = list(map(label_of, self._columns))
        more = [f"{label_of(name)} ({n + 2})" for name, count in self._further_cells.items() for n in range(count)]
        self._titles = own + distinct_names(own + more)[len(own) :]

    def time_formats(self) -> dict[str, Any]:
        times = ((name, kind) for name, kind in self._typed if _is_time(kind))
        return {label_of(name): Format().set_num_format(_TIME_FORMATS[kind]) for name, kind in times}

    def widths(self) -> dict[str, float]:
        """The widths of the columns of times. Excel shows a date that is wider than its column as ####."""
        return {label_of(name): len(_TIME_FORMATS[kind]) + 2 for name, kind in self._typed if _is_time(kind)}

    def of(self, record: Record) -> dict[str, Any]:
        for name, kind in self._typed:
            record[name] = self._typed_cell(kind, record.get(name))
        cells = [
            value if type(value) is str and value.isascii() else self._cell(value)
            for value in map(record.get, self._columns)
        ]
        if self._further_cells:
            self._spread_long_texts(cells)
        return dict(zip(self._titles, cells, strict=True))

    def _cell(self, value: Any) -> Any:
        """A value as Excel gets it. A number becomes text if Excel would lose any of its digits."""
        if value is None or isinstance(value, bool | date):
            return value
        if isinstance(value, int) and abs(value) < 10**_SHOWN_DIGITS:
            return value
        if isinstance(value, Verbatim) and math.isfinite(value) and fits_a_float(value.text):
            return float(value)
        return self.convert("text", value)

    def _typed_cell(self, kind: str, value: Any) -> Any:
        if (typed := self.convert(kind, value)) is None:
            return None
        if isinstance(typed, Decimal):
            is_exact = len(f"{typed:f}".replace(".", "").strip("-0")) <= _SHOWN_DIGITS
            return Verbatim(str(typed)) if is_exact else f"{typed:f}"
        if isinstance(typed, datetime):
            # A cell has no zone, and its library writes no fraction of a second.
            return typed.replace(tzinfo=None) if typed.date() >= _FIRST_DAY and not typed.microsecond else value
        return typed if typed >= _FIRST_DAY else value

    def _spread_long_texts(self, cells: list[Any]) -> None:
        for name, count in self._further_cells.items():
            position = list(self._columns).index(name)
            cell = cells[position]
            cells[position], *further = _parts_of(cell) if isinstance(cell, str) else [cell]
            cells += further + [None] * (count - len(further))


def _is_time(kind: Kind) -> bool:
    return kind in ("date", "timestamp")


def _parts_of(text: str) -> list[str]:
    """Split text that is too long into parts that fit a cell, even if each character takes two units."""
    step = LONGEST_CELL // 2
    return [text[start : start + step] for start in range(0, len(text), step)] if is_too_long(text) else [text]
