"""Amendments: the keywords that repeats gave to queued records, and writing them into those records."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from issuary._formats.fields import FieldReader
from issuary._formats.lines import as_lines
from issuary._formats.records import all_with_fields, encode_line
from issuary._formats.shape import KEYWORDS, keyword_list

Amendment = tuple[int, bytes]
"""The number of a record in its batch, and keywords for it: a JSON list without its brackets."""

_reader = FieldReader([KEYWORDS])


class Amender:
    """Applies a batch's amendments to its lines, which it is given in order."""

    def __init__(self, amendments: Iterable[Amendment]) -> None:
        self._gains: dict[int, list[bytes]] = {}
        for record, keywords in amendments:
            self._gains.setdefault(record, []).append(keywords)
        self._records = sorted(self._gains)
        self._lines_done = 0

    def apply(self, lines: list[bytes]) -> list[bytes]:
        start, self._lines_done = self._lines_done, self._lines_done + len(lines)
        records = self._records[bisect_left(self._records, start) : bisect_left(self._records, self._lines_done)]
        firsts = [lines[record - start] for record in records]
        rows = _reader.read(firsts)[0]
        gained = _reader.read([b'{"%b":[%b]}' % (KEYWORDS.encode(), b",".join(self._gains[n])) for n in records])[0]
        pairs = zip(_reader.column(rows, KEYWORDS), _reader.column(gained, KEYWORDS), strict=True)
        merged = [{KEYWORDS: _distinct(keyword_list(own) + others)} for own, others in pairs]
        for record, line in zip(records, as_lines(all_with_fields(firsts, merged)), strict=True):
            lines[record - start] = line
        return lines


def _distinct(keywords: list[Any]) -> list[Any]:
    """Keywords are equal if their JSON is."""
    return list({keyword if type(keyword) is str else encode_line(keyword): keyword for keyword in keywords}.values())
