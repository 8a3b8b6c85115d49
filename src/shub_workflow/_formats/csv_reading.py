"""CSV and TSV as JSON lines. Every value is text, and a line's number is its row's in a spreadsheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import msgspec

from shub_workflow._formats.options import ReadOptions
from shub_workflow._formats.unreadable import MAX_RECORD_BYTES, Unreadable
from shub_workflow.errors import InputError

_DELIMITERS = ",;\t|"
_DELIMITER_HINT = re.compile(r'"?sep=(.)"?\r?\n?', re.IGNORECASE)
_SAMPLED_ROWS = 50
_BLOCK_CHARACTERS = 1 << 20
_REMEDY = "Set --delimiter or --header-row (input_delimiter, input_header_row)"

_encode = msgspec.json.Encoder().encode


class _Header(NamedTuple):
    has_id: bool
    agreeing_cells: int
    row: int
    delimiter: str
    cells: list[str]


class _Text:
    def __init__(self, stream: io.BufferedReader) -> None:
        self._text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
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
    rows = csv.reader(text, delimiter=header.delimiter, skipinitialspace=has_padding, strict=True)
    lines: list[bytes] = []
    try:
        for _ in range(header.row):
            text.last_line = "\n"
            with suppress(csv.Error):  # A title need not be sound CSV.
                next(rows, None)
            lines.append(b"")
        size = 0
        for line in _as_lines(next(rows, []), rows, header.delimiter):
            if size > _BLOCK_CHARACTERS:
                yield memoryview(b"\n".join([*lines, b""]))
                lines, size = [], 0
            lines.append(line)
            size += len(line) + 1
    except csv.Error as error:
        raise InputError(f"its quotes are wrong at or before line {rows.line_num} ({error}). Mend that") from None
    yield memoryview(b"\n".join(lines) + b"\n" * text.last_line.endswith(("\n", "\r")))


def _as_lines(header: list[str], rows: Iterator[list[str]], delimiter: str) -> Iterator[bytes]:
    """A row that holds no record gives a blank line."""
    names, width, titles = _names(header), len(header), _titles(header)
    title_set = set(titles)
    yield b""
    for row in rows:
        if len(row) == len(names) > 0 and (first := row[0].strip(" \t\ufeff")) and first not in title_set:
            yield _encode(dict(zip(names, row, strict=False)))
        elif not any(map(str.strip, row)):
            yield b""
        elif row[0].lstrip("\ufeff").strip() in title_set and sorted(_titles(row)) == sorted(titles):
            names = _names(row)  # Another run was appended to the file.
            yield b""
        elif len(row) < len(names) or any(row[width:]):
            original = io.StringIO()
            csv.writer(original, delimiter=delimiter, lineterminator="").writerow(row)
            yield Unreadable(f"the row has {len(row)} cells, and the header {width}", original.getvalue()).as_line()[
                :-1
            ]
        elif any(row[len(names) :]):
            yield _encode(dict(zip(_names(header, keep_last_unnamed=True), row, strict=False)))
        else:
            yield _encode(dict(zip(names, row, strict=False)))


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
    return best


def _header_with(delimiter: str, sample: str, has_hint: bool, options: ReadOptions) -> _Header:
    """The header is the first row that names an id field, or else the first that is mostly filled."""
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(
            islice(csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter), options.header_row + _SAMPLED_ROWS)
        )
    filled = [sum(map(bool, _titles(row))) for row in rows]
    usual_width = Counter(len(row) for row in rows if any(row)).most_common(1)[0][0] if any(filled) else 0
    numbers = range(has_hint, len(rows))
    with_id = [
        n for n in numbers if not set(options.id_keys).isdisjoint(title.strip('"') for title in _titles(rows[n]))
    ]
    full = [n for n in numbers if len(rows[n]) >= usual_width and 2 * filled[n] > min(usual_width, max(filled))]
    widest_with_id = sorted(with_id, key=lambda n: filled[n] < min(2, usual_width))
    row = options.header_row - 1 if options.header_row else next(iter(widest_with_id + full), int(has_hint))
    cells = rows[row] if row < len(rows) else []
    agreeing = sum(len(cells) - 1 for other in rows[row:] if len(other) == len(cells))
    return _Header(row in with_id, agreeing, row, delimiter, cells)
