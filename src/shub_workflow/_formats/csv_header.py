"""Finding a table's delimiter and header in its first rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, repeat
from typing import NamedTuple

from shub_workflow._formats.options import ReadOptions
from shub_workflow.errors import InputError

DELIMITERS = ",;\t|"
_DELIMITER_HINT = re.compile(r'"?sep=([^"\r\n])"?\r?\n?', re.IGNORECASE)
_SAMPLED_ROWS = 50
_REMEDY = "Set --delimiter or --header-row (input_delimiter, input_header_row)"


class Header(NamedTuple):
    has_id: bool
    agreeing_cells: int
    row: int
    delimiter: str
    cells: list[str]
    is_doubtful: bool


def titles_of(cells: Sequence[str]) -> list[str]:
    return [cell.lstrip("\ufeff").strip() for cell in cells]


def find_header(sample: str, is_tsv: bool, options: ReadOptions) -> Header:
    hint = _DELIMITER_HINT.match(sample)
    delimiters = options.delimiter or (hint[1] if hint else "\t" * is_tsv + DELIMITERS)
    lines = io.StringIO(sample, newline="")
    candidates = [_header_with(delimiter, lines, bool(hint), options) for delimiter in dict.fromkeys(delimiters)]
    best = max(candidates, key=lambda header: header[:2])
    rivals = [header for header in candidates if header[:2] == best[:2] and len(header.cells) > 1]
    if len(rivals) > 1 and not (is_tsv and best.delimiter == "\t"):
        raise InputError(f"its cells may be split by {rivals[0].delimiter!r} or by {rivals[1].delimiter!r}. {_REMEDY}")
    if best.is_doubtful:
        raise InputError(f"its header may be row {best.row + 1} or row {best.row + 2}. {_REMEDY}")
    return best


def _header_with(delimiter: str, lines: io.StringIO, has_hint: bool, options: ReadOptions) -> Header:
    """The header is the first row that names an id field, or else the first that is mostly filled."""
    rows: list[list[str]] = []
    lines.seek(0)
    with suppress(csv.Error):
        rows.extend(
            islice(
                csv.reader(lines, delimiter=delimiter, quoting=options.quoting),
                options.header_row + _SAMPLED_ROWS,
            )
        )
    titles = list(map(titles_of, rows))
    filled = [len(row) - row.count("") for row in titles]
    usual_width = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0] if any(filled) else 0
    numbers = range(has_hint, len(rows))
    id_keys, most_filled = set(options.id_keys), min(usual_width, max(filled, default=0))
    with_id = [n for n in numbers if not id_keys.isdisjoint(map(str.strip, titles[n], repeat('"')))]
    full = [n for n in numbers if len(rows[n]) >= usual_width and 2 * filled[n] > most_filled]
    # What is skipped must be clearly less than a row of the table, or records could go unseen.
    whole = [n for n in numbers if filled[n] == len(rows[n]) == usual_width > 1]
    named = [n for n in with_id if filled[n] >= min(2, usual_width) and n <= min(whole, default=n)]
    row = options.header_row - 1 if options.header_row else next(iter(named + full), int(has_hint))
    cells = rows[row] if row < len(rows) else []
    agreeing = sum(len(cells) - 1 for other in rows[row:] if len(other) == len(cells))
    is_doubtful = not options.header_row and row in with_id and row + 1 in with_id and rows[row + 1] != cells
    return Header(row in with_id, agreeing, row, delimiter, cells, is_doubtful)
