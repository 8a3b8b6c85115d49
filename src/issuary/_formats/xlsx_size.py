"""Refuse a workbook that would not fit in memory. It must be measured first, as its reader would abort the process."""

import re
from collections.abc import Iterator
from zipfile import ZipFile, ZipInfo

import numpy as np

from issuary._formats.sheet_limits import LONGEST_CELL
from issuary._formats.spans import Positions
from issuary.errors import InputError

MOST_UNPACKED_BYTES = 256 << 20
MOST_CELLS = 16_000_000
"""The limits of a sheet, which is read whole. It takes up to 2.3 times its XML in memory, and 32 bytes a cell."""

_CHUNK_BYTES = 256 << 10
_SAMPLE_BYTES, _SAMPLE_STEP = 4096, 8
_LONGEST_IN_EXCEL = 3 * LONGEST_CELL
"""The most bytes of UTF-8 that a cell of Excel holds."""
_OVERLAP_BYTES = 200
_TOO_LARGE = "Split it, or save it as CSV"

_DECLARED_EXTENT = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]{1,3})(\d{1,7})"')
_SHARED_TEXT = re.compile(rb"(<(?:\w+:)?si)[\s/>]")
_USE_OF_A_SHARED_TEXT = re.compile(rb"""t=["']s["'][^<>]*+>\s*+<[\w:]++>\s*+(\d{1,9})""")
_SHORTEST_USE = len(b'<c t="s"><v>0</v></c>')
# A cell whose tag closes itself has only a style, and takes no memory.
_LAST_ROW = re.compile(rb""".* r=["'][A-Z]++(\d{1,10})["'][^<>/]*+>""", re.DOTALL)
_HARMLESS_WIDTH = 15
"""Columns A to O stay within the limit in all the rows that Excel has. So only the other columns are searched for."""
_FURTHER_COLUMN = re.compile(rb""" r=["']([P-Z]|[A-Z]{2,7})\d++["'][^<>/]*+>""")


def check_size(path: str) -> None:
    with ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if part.filename.lower().endswith((".xml", ".rels"))]
        sheets = [part for part in parts if "sheet" in part.filename.lower()]
        shared = next((part for part in parts if "sharedstrings" in part.filename.lower()), None)
        for part in parts:
            if part.file_size + (shared.file_size if shared and part in sheets else 0) > MOST_UNPACKED_BYTES:
                raise InputError(
                    f"its part {part.filename} is over {MOST_UNPACKED_BYTES >> 20} MB when unpacked. {_TOO_LARGE}"
                )
        text_sizes = _sizes_of_texts(archive.read(shared) if shared else b"")
        for sheet in sheets:
            _check_extent(archive, sheet)
            _check_text(archive, sheet, text_sizes)


def _sizes_of_texts(shared_texts: bytes) -> Positions:
    """The size of each text that cells refer to by its number, and a last 0 for any number that has no text."""
    first = _SHARED_TEXT.search(shared_texts)
    tags = re.finditer(first[1], shared_texts) if first else iter(())  # A literal is much faster to search for.
    starts = np.fromiter(map(re.Match.start, tags), np.intp)
    return np.diff(starts, append=[len(shared_texts)] * 2)


def _check_extent(archive: ZipFile, sheet: ZipInfo) -> None:
    """Measure the cells with values, unless the sheet declares a small extent that fits its first rows."""
    rows, width = 0, _HARMLESS_WIDTH
    for chunk in _overlapping_chunks(archive, sheet):
        if last := _LAST_ROW.match(chunk):
            rows = max(rows, int(last[1]))
        width = max([width, *map(_column_number, set(_FURTHER_COLUMN.findall(chunk)))])
        if rows * width > MOST_CELLS:
            raise InputError(f"a sheet of it spans over {MOST_CELLS:,} cells. Delete any stray ones. {_TOO_LARGE}")
        if extent := _DECLARED_EXTENT.search(chunk):
            declared_width, declared_rows = _column_number(extent[1]), int(extent[2])
            if declared_rows >= rows and declared_rows * declared_width <= MOST_CELLS:
                return


def _check_text(archive: ZipFile, sheet: ZipInfo, text_sizes: Positions) -> None:
    """Refuse a sheet with too much text. The file has each shared text once, but in memory each cell gets a copy."""
    longest, total = int(text_sizes.max()), 0
    if longest * sheet.file_size // _SHORTEST_USE <= MOST_UNPACKED_BYTES:
        return
    # Texts that Excel allows need thousands of cells to reach the limit, so a sample of the cells shows it.
    step = _SAMPLE_STEP if longest <= _LONGEST_IN_EXCEL else 1
    for chunk in _overlapping_chunks(archive, sheet):
        sample = b"".join(chunk[start : start + _SAMPLE_BYTES] for start in range(0, len(chunk), step * _SAMPLE_BYTES))
        numbers = np.fromiter(map(int, _USE_OF_A_SHARED_TEXT.findall(sample)), np.intp)
        total += step * int(text_sizes.take(numbers, mode="clip").sum())
        if total > MOST_UNPACKED_BYTES:
            raise InputError(f"the cells of one sheet hold over {MOST_UNPACKED_BYTES >> 20} MB of text. {_TOO_LARGE}")


def _overlapping_chunks(archive: ZipFile, part: ZipInfo) -> Iterator[bytes]:
    """Yield a part's content in chunks that overlap, so that tags which one chunk cuts are whole in the next."""
    chunk = b""
    with archive.open(part) as content:
        while more := content.read(_CHUNK_BYTES):
            chunk = chunk[-_OVERLAP_BYTES:] + more
            yield chunk


def _column_number(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number
