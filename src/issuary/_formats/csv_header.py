"""Finding a table's delimiter and header in its first rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, repeat
from typing import NamedTuple

from issuary._formats.options import ReadOptions
from issuary.errors import InputError

DELIMITERS = ",;\t|"
MARKS = "\ufeff\x1a"
"""A byte order mark and Ctrl-Z. They stand at the start of a row where one file was appended to another."""

_DELIMITER_HINT = re.compile(r'"?sep=([^"\r\n])"?\r?\n?', re.IGNORECASE)
_NUMBER_OR_LINK = re.compile(r"[\W_]*\d[\W\d_]*\Z|\w+://|[0-9](?s:.*)[0-9]\Z|\d{4}-\d\d-\d\d")
SAMPLED_ROWS = 50
_REMEDY = "Set --delimiter or --header-row (input_delimiter, input_header_row)"


class Header(NamedTuple):
    """One way to read a table's first rows. Of several, that with the greatest first two fields is the best."""

    has_id: bool
    agreeing_cells: int
    row: int
    """The number of the header's row, from 0."""
    delimiter: str
    cells: list[str]
    is_doubtful: bool


def titles_of(cells: Sequence[str]) -> list[str]:
    return [cell.lstrip(MARKS).strip() for cell in cells]


def is_data(cell: str) -> bool:
    """Whether a cell is a number, a date or a link, as hardly any name of a column is."""
    return bool(_NUMBER_OR_LINK.match(cell))


def find_header(sample: str, is_tsv: bool, options: ReadOptions) -> Header:
    candidates = _candidates(sample, is_tsv, options)
    best = max(candidates, key=lambda header: header[:2])
    rivals = [header for header in candidates if header[:2] == best[:2] and len(header.cells) > 1]
    if len(rivals) > 1 and not (is_tsv and best.delimiter == "\t"):
        raise InputError(f"its cells may be split by {rivals[0].delimiter!r} or by {rivals[1].delimiter!r}. {_REMEDY}")
    if best.is_doubtful:
        raise InputError(f"its header may be row {best.row + 1} or row {best.row + 2}. {_REMEDY}")
    return best


def delimiter_of_table(opening: bytes, options: ReadOptions) -> str | None:
    """The delimiter, if the text names an id field or has rows that agree in several cells. Otherwise None."""
    best = max(_candidates(opening.decode(errors="replace"), False, options), key=lambda header: header[:2])
    is_table = best.has_id or best.agreeing_cells >= 2 * (len(best.cells) - 1) > 0
    return best.delimiter if is_table and b"\0" not in opening else None


def _candidates(sample: str, is_tsv: bool, options: ReadOptions) -> list[Header]:
    hint = _DELIMITER_HINT.match(sample)
    usual = "\t" + DELIMITERS if is_tsv else DELIMITERS
    delimiters = options.delimiter or (hint[1] if hint else usual)
    lines = io.StringIO(sample, newline="")
    # Delimiters that do not occur all give the same rows.
    absent = [delimiter for delimiter in delimiters if delimiter not in sample]
    tried = [
        delimiter for delimiter in dict.fromkeys(delimiters) if delimiter not in absent[1:] or delimiter == absent[0]
    ]
    return [_header_with(delimiter, lines, bool(hint), options) for delimiter in tried]


def _header_with(delimiter: str, lines: io.StringIO, has_hint: bool, options: ReadOptions) -> Header:
    rows: list[list[str]] = []
    lines.seek(0)
    with suppress(csv.Error):
        rows.extend(
            islice(
                csv.reader(lines, delimiter=delimiter, quoting=options.quoting),
                options.header_row + SAMPLED_ROWS,
            )
        )
    return header_among(rows, delimiter, has_hint, options)


def header_among(rows: list[list[str]], delimiter: str, has_hint: bool, options: ReadOptions) -> Header:
    """Find the header: the first row that names an id field, or else the first that is mostly filled."""
    titles = list(map(titles_of, rows))
    filled = [len(row) - row.count("") for row in titles]
    usual_width = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0] if any(filled) else 0
    first_row = 1 if has_hint else 0
    numbers = range(first_row, len(rows))
    id_keys = set(options.id_keys)
    most_filled = min(usual_width, max(filled, default=0))
    with_id = [n for n in numbers if not id_keys.isdisjoint(map(str.strip, titles[n], repeat('"')))]
    full = [n for n in numbers if len(rows[n]) >= usual_width and 2 * filled[n] > most_filled]
    # What is skipped must be clearly less than a row of the table, or records could go unseen.
    whole = [n for n in numbers if filled[n] == len(rows[n]) == usual_width > 1]
    named = [n for n in with_id if filled[n] >= min(2, usual_width) and n <= min(whole, default=n)]
    row = options.header_row - 1 if options.header_row else next(iter(named + full), first_row)
    cells = rows[row] if row < len(rows) else []
    agreeing = sum(len(cells) - 1 for other in rows[row:] if len(other) == len(cells))
    is_doubtful = not options.header_row and row in with_id and row + 1 in with_id and rows[row + 1] != cells
    # A record may hold the id's name too, and then shows itself by a number or a link.
    is_doubtful = is_doubtful and sum(map(is_data, titles[row + 1])) <= sum(map(is_data, titles[row]))
    # A row that has all the names is the header of an appended run, perhaps after a row that was cut short.
    is_doubtful = is_doubtful and not all(title in delimiter.join(rows[row + 1]) for title in titles[row])
    return Header(row in with_id, agreeing, row, delimiter, cells, is_doubtful)
