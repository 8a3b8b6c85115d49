"""An Excel workbook as JSON lines. A line's number is its row's, and counts on through the sheets."""

import logging
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

from issuary._disk_errors import disk_errors
from issuary._formats.csv_columns import TOTALS, Columns, names_of
from issuary._formats.csv_header import SAMPLED_ROWS, header_among
from issuary._formats.declared_types import EXACT_IN_A_FLOAT
from issuary._formats.lines import gathered
from issuary._formats.notes import ReadNotes
from issuary._formats.options import ReadOptions
from issuary._formats.records import encode_line
from issuary._formats.unreadable import Unreadable
from issuary._formats.xlsx_size import check_size
from issuary.errors import InputError, MissingExtraError

logger = logging.getLogger("issuary")

_BLOCK_BYTES = 1 << 20


def blocks_of_workbook(stream: BinaryIO, name: str, options: ReadOptions, notes: ReadNotes) -> Iterator[memoryview]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook
    except ImportError:
        raise InputError(str(MissingExtraError("reading it", "xlsx"))) from None

    with disk_errors("write in", options.scratch or tempfile.gettempdir()):
        # A workbook's index comes last, so it cannot be streamed.
        copy = tempfile.NamedTemporaryFile(suffix=".xlsx", dir=options.scratch)  # noqa: SIM115
        shutil.copyfileobj(stream, copy)
        copy.flush()
    try:
        with copy:
            check_size(copy.name)
            with CalamineWorkbook.from_path(copy.name) as book:
                for block in gathered(_lines(book, name, options, notes), _BLOCK_BYTES):
                    yield memoryview(block)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"it cannot be read as a workbook ({error}). Put a sound copy in its place") from None


def _chosen_sheets(book: Any, name: str, wanted: str | None) -> list[str]:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted and wanted not in names:
        raise InputError(f"it has no sheet {wanted!r}, but {names}. Correct --sheet (input_sheet)")
    if wanted:
        return [wanted]
    if hidden := [sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible]:
        logger.warning("The hidden sheets %s of %s are not read. --sheet (input_sheet) reads one.", hidden, name)
    return [sheet for sheet in names if sheet not in hidden]


def _lines(book: Any, name: str, options: ReadOptions, notes: ReadNotes) -> Iterator[bytes]:
    number = 0
    columns_by_sheet: dict[str, set[str]] = {}
    for sheet in _chosen_sheets(book, name, options.sheet):
        rows = book.get_sheet_by_name(sheet, load_merged_cells=False).iter_rows(
            preserve_errors=True, empty_as_none=True
        )
        for number, line in enumerate(_lines_of_sheet(rows, sheet, options, columns_by_sheet), number + 1):  # noqa: B020
            if line is None:
                notes.header_rows.append(number)
            yield line or b"\n"
        del rows  # Otherwise two sheets would be in memory at once.
    if len(columns_by_sheet) > 1 and not set.intersection(*columns_by_sheet.values()):
        logger.warning(
            "The sheets %s of %s have no column in common, and all are read. --sheet (input_sheet) reads only one.",
            list(columns_by_sheet),
            name,
        )


def _lines_of_sheet(
    rows: Iterator[list[Any]], sheet: str, options: ReadOptions, columns_by_sheet: dict[str, set[str]]
) -> Iterator[bytes | None]:
    """A JSON line for each row of a sheet. None stands for a row that repeats the header.

    A sheet that has records is added to `columns_by_sheet`.
    """
    first_rows = list(islice(rows, options.header_row + SAMPLED_ROWS))
    while first_rows and all(cell is None for cell in first_rows[0]) and not options.header_row:
        first_rows = [*first_rows[1:], *islice(rows, 1)]
        yield b"\n"
    header = header_among(list(map(_texts, first_rows)), "", False, options)
    if header.is_doubtful:
        raise InputError(f"the header of its sheet {sheet!r} is unclear. Set --header-row (input_header_row)")
    yield from [b"\n"] * min(header.row + 1, len(first_rows))
    columns = Columns(header.cells, options.id_keys)
    names = names_of(header.cells, keep_last_unnamed=True)
    untitled = [name for name, title in zip(names, header.cells, strict=True) if not title.strip()]
    if first_rows[header.row + 1 :]:
        columns_by_sheet[sheet] = set(names)
    for row in chain(first_rows[header.row + 1 :], rows):
        if row.count(None) == len(row):
            yield b"\n"
        elif row == first_rows[header.row]:
            yield None
        elif isinstance(row[0], str) and row[0] in TOTALS and columns.is_totals(_texts(row)):
            yield Unreadable("it is a row of totals", "\t".join(_texts(row))).as_line()
        else:
            if columns.is_learning:
                columns.learn(_texts(row))
            record = dict(zip(names, [cell if type(cell) is str else _value(cell) for cell in row], strict=True))
            for name in untitled:
                if record[name] is None:
                    del record[name]
            yield encode_line(record)


def _value(cell: Any) -> Any:
    """A cell's value. A whole float becomes an integer, as Excel has none. An error, such as #N/A, becomes its text."""
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < EXACT_IN_A_FLOAT else cell
    return getattr(cell, "value", cell)


def _texts(row: list[Any]) -> list[str]:
    return ["" if cell is None else str(_value(cell)) for cell in row]
