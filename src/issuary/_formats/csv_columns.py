"""Telling a table's records from the header of a run that was appended to it, which may have other columns."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, IntEnum, auto

from issuary._formats.csv_header import MARKS, is_data, titles_of
from issuary._formats.tables import distinct_names

TOTALS = {
    spelling + colon
    for label in ("Total", "Totals", "Subtotal", "Grand Total", "Grand total", "Sum")
    for spelling in (label, label.lower(), label.upper())
    for colon in ("", ":")
}

_SAMPLED_RECORDS = 20
_DIGIT_OR_SLASH = re.compile("[/0-9]")


class RowKind(Enum):
    """Whether a row is a record or a header."""

    RECORD = auto()
    HEADER = auto()
    UNCLEAR = auto()


class _Look(IntEnum):
    """How unlike the name of a column a cell is."""

    WORD = auto()
    CODE = auto()
    """The cell has a digit or a slash, as few names do."""
    DATA = auto()


def _look_of(cell: str) -> _Look:
    if is_data(cell):
        return _Look.DATA
    return _Look.CODE if _DIGIT_OR_SLASH.search(cell) else _Look.WORD


class Columns:
    """The header in force, the titles of all headers so far, and the look of the first cells in each column."""

    def __init__(self, header: list[str], id_keys: Sequence[str]) -> None:
        self.titles: set[str] = set()
        self.spellings: set[str] = set()
        """The cells that count as one of the titles."""
        self.header: list[str] = []
        self.names: list[str] = []
        self.is_learning = True
        self.expects_codes = False
        """Whether a row of mere words stands out from the records."""
        self.has_data_as_titles = False
        """Whether a title is a number or a link, as a year is. If not, such a cell speaks against a header."""
        self._id_keys = set(id_keys)
        self._headers: set[tuple[str, ...]] = set()
        self._own_titles: list[str] = []
        self._looks: dict[int, _Look] = {}
        self._sampled = 0
        self.begin_run(header)

    def begin_run(self, header: list[str]) -> None:
        if (titles := titles_of(header)) != self._own_titles:
            self._looks = {}
            self._sampled = 0
            self.is_learning = True
            self.expects_codes = False
        self.header, self.names, self._own_titles = header, names_of(header), titles
        self.has_data_as_titles = any(map(is_data, titles))
        self._headers.add(_in_any_order(header))
        for title in set(titles) - self.titles - {""}:
            self.titles.add(title)
            self.spellings.update(_spellings_of(title))
        self.spellings.update(cell for cell, title in zip(header, titles, strict=True) if title)

    def learn(self, record: list[str]) -> None:
        for position, (title, cell) in enumerate(zip(self._own_titles, titles_of(record), strict=False)):
            if cell and self._looks.get(position) is not _Look.WORD:
                look = _Look.WORD if is_data(title) else _look_of(cell)
                self._looks[position] = min(look, self._looks.get(position, look))
        self._sampled += 1
        self.is_learning = self._sampled < _SAMPLED_RECORDS
        self.expects_codes = sum(look > _Look.WORD for look in self._looks.values()) > 1

    def fits(self, row: list[str]) -> bool:
        return len(row) >= len(self.names) and not any(row[len(self.header) :])

    def resembles_a_record(self, row: list[str]) -> bool:
        looks = [(_look_of(cell), self._looks.get(n, _Look.WORD)) for n, cell in enumerate(row) if cell]
        return self.fits(row) and not any(look is _Look.WORD and usual > look for look, usual in looks)

    def is_totals(self, row: list[str]) -> bool:
        """Whether a row is one of totals: a label where codes or links belong, and only numbers beside it."""
        has_label = row[0] in TOTALS and self._looks.get(0, _Look.WORD) > _Look.WORD
        return has_label and any(row[1:]) and all(map(is_data, filter(None, row[1:])))

    def may_be_header(self, row: list[str]) -> bool:
        """Whether a row could be a header. This is a quick test, which nearly all records fail."""
        return not self.spellings.isdisjoint(row) or (
            self.expects_codes and not _DIGIT_OR_SLASH.search("".join(row)) and all(row)
        )

    def repeats_a_header(self, row: list[str]) -> bool:
        return _in_any_order(row) in self._headers

    def judge(self, row: list[str]) -> RowKind:
        """Decide whether a row is a record or a header.

        Known titles speak for a header, the more so in a column of numbers or links. Such data speaks against it. A row
        that does not fit the table is no record in any case, so less is needed for it to pass for a header.
        """
        if not self.may_be_header(row):
            return RowKind.RECORD
        if self.repeats_a_header(row):
            return RowKind.HEADER
        cells = {position: cell for position, cell in enumerate(titles_of(row)) if cell}
        known = {position for position, cell in cells.items() if cell in self.spellings and not is_data(cell)}
        ids = self._id_keys & self.titles or self.titles
        has_id = any(cells[position] in ids for position in known)
        has_titles = has_id or len(known) > 1
        may_be_names = len(set(cells.values())) == len(cells) > 1 and (
            self.has_data_as_titles or not any(map(is_data, cells.values()))
        )
        if not self.fits(row):
            if may_be_names and has_titles:
                return RowKind.HEADER
            # It may be a row that was cut short, and a header whose first name cannot be told from the last cell.
            is_unclear = has_titles and len(row) > len(self.header) and not is_data(row[-1]) and min(known) > 0
            return RowKind.UNCLEAR if is_unclear else RowKind.RECORD

        telling = {position for position in cells if self._looks.get(position, _Look.WORD) > _Look.WORD}
        if not may_be_names or any(_look_of(cells[position]) > _Look.WORD for position in telling - known):
            is_title_among_data = any(self._looks[position] is _Look.DATA for position in telling & known)
            is_unclear = is_title_among_data and (len(known) > 1 or (may_be_names and has_id))
        elif has_titles and telling & known:
            return RowKind.HEADER
        else:
            lacks_usual_id = any(self._own_titles[position] in ids for position in telling)
            is_unclear = has_titles or (lacks_usual_id and len(known) + len(telling) > 1)
        return RowKind.UNCLEAR if is_unclear else RowKind.RECORD

    def may_hide_a_header(self, row: list[str]) -> bool:
        """Whether a row is a header with some text before its first name, as when a row was cut in its first cell."""
        if (first := row[0].removesuffix('"')) in self.spellings:
            return False
        # `image_url` is more likely a name of its own.
        ends = (title for title in self.titles if first.endswith(title) and first[: -len(title)][-1:] != "_")
        return len(row) > 1 and any(self.judge([title, *row[1:]]) is RowKind.HEADER for title in ends)


def _in_any_order(row: list[str]) -> tuple[str, ...]:
    return tuple(sorted(filter(None, titles_of(row))))


def _spellings_of(title: str) -> Iterator[str]:
    for word in (title, title.lower(), title.upper(), title.title()):
        yield from (word, f" {word}", f"{word} ", f" {word} ", *(mark + word for mark in (*MARKS, MARKS[::-1])))


def names_of(header: Sequence[str], keep_last_unnamed: bool = False) -> list[str]:
    titles = titles_of(header)
    while titles and not titles[-1] and not keep_last_unnamed:
        titles.pop()
    return distinct_names(titles)
