"""`search_keywords`: a repeat's keywords go to the first record of its id, while that is still queued."""

from collections.abc import Iterable
from itertools import compress, count
from typing import Any

from shub_workflow._formats.fields import FieldReader
from shub_workflow._formats.lines import as_lines
from shub_workflow._formats.records import all_with_fields, encode_line, encode_lines
from shub_workflow._formats.shape import KEYWORDS

Merge = tuple[str, str]
"""An id, and one keyword for it as JSON text."""

_COLLECTIONS = (list, tuple, set, frozenset)

_id_reader = FieldReader(["id"])
_keywords_reader = FieldReader([KEYWORDS])


def ids_of(lines: list[bytes]) -> list[str]:
    return list(map(str, _id_reader.column(_id_reader.read(lines)[0], "id")))


def keywords_of(lines: list[bytes]) -> list[Any]:
    return _keywords_reader.column(_keywords_reader.read(lines)[0], KEYWORDS)


def keyword_lines(keywords: Any) -> str:
    """The JSON of each keyword on a line, so that they can be compared and stored whatever they hold."""
    return encode_lines(_as_list(keywords))[:-1].decode()


class KeywordMerger:
    """Applies a batch's merges to its lines, each to the first record of its id."""

    def __init__(self, merges: Iterable[Merge]) -> None:
        self._waiting: dict[str, list[str]] = {}
        for item_id, keyword in merges:
            self._waiting.setdefault(item_id, []).append(keyword)

    def apply(self, lines: list[bytes]) -> list[bytes]:
        if not self._waiting:
            return lines
        gains = [self._waiting.pop(item_id, None) for item_id in ids_of(lines)]
        positions, firsts = list(compress(count(), gains)), list(compress(lines, gains))
        rows, unreadable = _keywords_reader.read(firsts)
        added = keywords_of([f'{{"{KEYWORDS}":[{",".join(texts)}]}}'.encode() for texts in gains if texts])
        owns = map(_as_list, _keywords_reader.column(rows, KEYWORDS))
        merged = [{KEYWORDS: _distinct(own + others)} for own, others in zip(owns, added, strict=True)]
        for number, line in enumerate(as_lines(all_with_fields(firsts, merged))):
            if number not in unreadable:
                lines[positions[number]] = line
        return lines


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, _COLLECTIONS):
        return list(value)
    return [value] if value else []


def _distinct(keywords: list[Any]) -> list[Any]:
    """Keywords are equal if their JSON is."""
    return list({keyword if type(keyword) is str else encode_line(keyword): keyword for keyword in keywords}.values())
