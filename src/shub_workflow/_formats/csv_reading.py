"""CSV and TSV as JSON lines. Every value is text, and a line's number is its row's in a spreadsheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from shub_workflow._formats.options import ReadOptions
from shub_workflow._formats.unreadable import MAX_RECORD_BYTES, Unreadable
from shub_workflow.errors import InputError

_DELIMITERS = ",;\t|"
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?\r?\n?', re.IGNORECASE)
_LONE_RETURN = re.compile(rb"\r[^\n]")
_SAMPLED_ROWS = 50
_BLOCK_CHARACTERS = 1 << 20
_REMEDY = "Set --delimiter or --header-row (input_delimiter, input_header_row)"
_QUOTES_REMEDY = "If quotes are just text in this file, give --no-quoting (input_quoting = False)"

_encode = msgspec.json.Encoder().encode


class _Header(NamedTuple):
    has_id: bool
    agreeing_cells: int
    row: int
    delimiter: str
    cells: list[str]
    is_doubtful: bool


class _Text:
    def __init__(self, stream: io.BufferedReader) -> None:
        # Looking for one kind of line ending is faster than for any.
        self._text = io.TextIOWrapper(stream, "utf-8-sig", newline="" if _LONE_RETURN.search(stream.peek()) else "\n")
        self.last_line = "\n"

    def __iter__(self) -> Iterator[str]:
        while line := self._text.readline(MAX_RECORD_BYTES + 1):
            if len(line) > MAX_RECORD_BYTES:
                raise InputError(f"a row is longer than {MAX_RECORD_BYTES >> 20} MB. Take it out")
            self.last_line = line
            yield line


def blocks_of_table(stream: io.BufferedReader, is_tsv: bool, options: ReadOptions) -> Iterator[memoryview]:
    """Only a last row that may yet grow lacks its newline."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    header = _find_header(stream.peek().decode("utf-8-sig", "replace"), is_tsv, options)
    has_padding = len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:])
    text = _Text(stream)
    rows = csv.reader(
        text, delimiter=header.delimiter, skipinitialspace=has_padding, strict=True, quoting=options.quoting
    )
    lines: list[bytes] = []
    try:
        for _ in range(header.row):
            text.last_line = "\n"
            with suppress(csv.Error):  # A title need not be sound CSV.
                next(rows, None)
            lines.append(b"")
        size = 0
        for line in _as_lines(next(rows, []), rows, header.delimiter, options.id_keys):
            if size > _BLOCK_CHARACTERS:
                yield memoryview(b"\n".join([*lines, b""]))
                lines, size = [], 0
            lines.append(line)
            size += len(line) + 1
    except csv.Error as error:
        raise InputError(
            f"its quotes are wrong at or before line {rows.line_num} ({error}). {_QUOTES_REMEDY}"
        ) from None
    yield memoryview(b"\n".join(lines) + b"\n" * text.last_line.endswith(("\n", "\r")))


def _as_lines(header: list[str], rows: Any, delimiter: str, id_keys: Sequence[str]) -> Iterator[bytes]:
    """A row that holds no record gives a blank line."""
    names, titles, line_number = _names(header), set(_titles(header)), rows.line_num
    record_of = _record_maker(names)
    id_title = next((key for key in id_keys if key in titles), None)
    yield b""
    for row in rows:
        if delimiter == "\t":
            _check_not_swallowing(row, rows.line_num - line_number, len(header), rows.line_num)
            line_number = rows.line_num
        first = row[0].strip(" \t\ufeff") if row else ""
        if len(row) == len(names) and first and first not in titles and id_title not in row:
            yield _encode(record_of(*row))
        elif not any(map(str.strip, row)):
            yield b""
        elif _is_header(row, titles):
            header, names = row, _names(row)  # Another run was appended to the file, perhaps with other columns.
            record_of = _record_maker(names)
            titles.update(names)
            yield b""
        elif len(row) < len(names) or any(row[len(header) :]):
            original = io.StringIO()
            csv.writer(original, delimiter=delimiter, lineterminator="").writerow(row)
            reason = f"the row has {len(row)} cells, and the header {len(header)}"
            yield Unreadable(reason, original.getvalue()).as_line()[:-1]
        else:
            yield _encode(dict(zip(_names(header, any(row[len(names) :])), row, strict=False)))


def _record_maker(names: list[str]) -> Callable[..., object]:
    fields = {f"field_{number}": name for number, name in enumerate(names)}
    try:
        return msgspec.defstruct("Row", list(fields), rename=fields, gc=False)
    except ValueError:  # A struct is faster, but takes no name that JSON must escape.
        return lambda *cells: dict(zip(names, cells, strict=True))


def _is_header(row: list[str], titles: set[str]) -> bool:
    filled = list(filter(None, _titles(row)))
    known = len(titles.intersection(filled))
    return 2 * known > len(filled) and known >= min(2, len(titles - {""}))


def _check_not_swallowing(row: list[str], lines: int, width: int, line_number: int) -> None:
    """Many programs write TSV with no quoting, and there a quote at the start of a cell is just text."""
    if lines > 1 and width > 1 and "\t".join(row).count("\t") == lines * (width - 1):
        raise InputError(f"a quoted cell that ends in line {line_number} seems to hold whole rows. {_QUOTES_REMEDY}")


def _titles(cells: Sequence[str]) -> list[str]:
    return [cell.lstrip("\ufeff").strip() for cell in cells]


def _names(header: Sequence[str], keep_last_unnamed: bool = False) -> list[str]:
    """A column with no name, or with that of another, gets one from its position."""
    titles = _titles(header)
    while titles and not titles[-1] and not keep_last_unnamed:
        titles.pop()
    names: dict[str, None] = {}
    for position, name in enumerate(titles, 1):
        while not name or name in names:
            name = f"{name or 'column'}_{position}"
        names[name] = None
    return list(names)


def _find_header(sample: str, is_tsv: bool, options: ReadOptions) -> _Header:
    hint = _DELIMITER_HINT.match(sample)
    delimiters = options.delimiter or (hint[1] if hint else "\t" * is_tsv + _DELIMITERS)
    candidates = [_header_with(delimiter, sample, bool(hint), options) for delimiter in dict.fromkeys(delimiters)]
    best = max(candidates, key=lambda header: header[:2])
    rivals = [header for header in candidates if header[:2] == best[:2] and len(header.cells) > 1]
    if len(rivals) > 1 and not (is_tsv and best.delimiter == "\t"):
        raise InputError(f"its cells may be split by {rivals[0].delimiter!r} or by {rivals[1].delimiter!r}. {_REMEDY}")
    if best.is_doubtful:
        raise InputError(f"its header may be row {best.row + 1} or row {best.row + 2}. {_REMEDY}")
    return best


def _header_with(delimiter: str, sample: str, has_hint: bool, options: ReadOptions) -> _Header:
    """The header is the first row that names an id field, or else the first that is mostly filled."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(
            islice(
                csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter, quoting=options.quoting),
                options.header_row + _SAMPLED_ROWS,
            )
        )
    filled = [sum(map(bool, _titles(row))) for row in rows]
    usual_width = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0] if any(filled) else 0
    numbers = range(has_hint, len(rows))
    with_id = [
        n for n in numbers if not set(options.id_keys).isdisjoint(title.strip('"') for title in _titles(rows[n]))
    ]
    full = [n for n in numbers if len(rows[n]) >= usual_width and 2 * filled[n] > min(usual_width, max(filled))]
    # What is skipped must be clearly less than a row of the table, or records could go unseen.
    whole = [n for n in numbers if filled[n] == len(rows[n]) == usual_width > 1]
    named = [n for n in with_id if filled[n] >= min(2, usual_width) and n <= min(whole, default=n)]
    row = options.header_row - 1 if options.header_row else next(iter(named + full), int(has_hint))
    cells = rows[row] if row < len(rows) else []
    agreeing = sum(len(cells) - 1 for other in rows[row:] if len(other) == len(cells))
    is_doubtful = not options.header_row and row in with_id and row + 1 in with_id and rows[row + 1] != cells
    return _Header(row in with_id, agreeing, row, delimiter, cells, is_doubtful)
