"""`search_keywords`: a repeat's keywords go to the first record of its id, while that is still queued."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from shub_workflow._formats.fields import FieldReader
from shub_workflow._formats.lines import as_lines
from shub_workflow._formats.records import all_with_fields, encode_line, encode_texts
from shub_workflow._formats.shape import KEYWORDS

Merge = tuple[int, str]
"""The number of a record in its batch, and one keyword for it as JSON text."""

_COLLECTIONS = (list, tuple, set, frozenset)

_id_reader = FieldReader(["id"])
_keywords_reader = FieldReader([KEYWORDS])


def ids_of(lines: list[bytes]) -> list[str]:
    return list(map(str, _id_reader.column(_id_reader.read(lines)[0], "id")))


def _values_in(lines: list[bytes]) -> list[Any]:
    return _keywords_reader.column(_keywords_reader.read(lines)[0], KEYWORDS)


def keyword_texts(value: Any) -> list[str]:
    """The JSON of each keyword in a value of the field, so that they can be compared and stored whatever they hold."""
    return encode_texts(keywords) if (keywords := _as_list(value)) else []


def keywords_in(lines: list[bytes]) -> tuple[list[int], list[str]]:
    """How many keywords each line has, and the `keyword_texts` of all."""
    lists = list(map(_as_list, _values_in(lines)))
    return list(map(len, lists)), keyword_texts(list(chain.from_iterable(lists)))


class KeywordMerger:
    """Applies a batch's merges to its lines, which it is given in order."""

    def __init__(self, merges: Iterable[Merge]) -> None:
        by_record = groupby(sorted(merges, key=itemgetter(0)), itemgetter(0))
        self._gains = {record: ",".join(map(itemgetter(1), group)) for record, group in by_record}
        self._records = list(self._gains)
        self._lines_done = 0

    def apply(self, lines: list[bytes]) -> list[bytes]:
        start, self._lines_done = self._lines_done, self._lines_done + len(lines)
        records = self._records[bisect_left(self._records, start) : bisect_left(self._records, self._lines_done)]
        firsts = [lines[record - start] for record in records]
        rows, unreadable = _keywords_reader.read(firsts)
        added = _values_in([f'{{"{KEYWORDS}":[{self._gains[record]}]}}'.encode() for record in records])
        owns = map(_as_list, _keywords_reader.column(rows, KEYWORDS))
        merged = [{KEYWORDS: _distinct(own + others)} for own, others in zip(owns, added, strict=True)]
        for number, line in enumerate(as_lines(all_with_fields(firsts, merged))):
            if number not in unreadable:
                lines[records[number] - start] = line
        return lines


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, _COLLECTIONS):
        return list(value)
    return [value] if value else []


def _distinct(keywords: list[Any]) -> list[Any]:
    """Keywords are equal if their JSON is."""
    return list({keyword if type(keyword) is str else encode_line(keyword): keyword for keyword in keywords}.values())
