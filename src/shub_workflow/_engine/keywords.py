"""`search_keywords`: a repeat's keywords go to the first record of its id, while that is still queued."""

import json
from collections.abc import Iterable
from typing import Any

from shub_workflow._formats.fields import ABSENT, FieldReader
from shub_workflow._formats.records import encode_line, with_fields
from shub_workflow._formats.shape import KEYWORDS

Merge = tuple[str, str]
"""An id, and one keyword for it as JSON text."""

_reader = FieldReader(["id", KEYWORDS])


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    return [] if value is ABSENT or not value else [value]


def keyword_texts(value: Any) -> list[str]:
    """The keywords of a record as JSON texts, which can be compared and stored whatever they hold."""
    return [encode_line(keyword)[:-1].decode() for keyword in _as_list(value)]


def ids_of(lines: list[bytes]) -> list[str]:
    return list(map(str, _reader.column(_reader.read(lines)[0], "id")))


def keywords_of(lines: list[bytes]) -> list[Any]:
    return _reader.column(_reader.read(lines)[0], KEYWORDS)


class KeywordMerger:
    """Applies a batch's merges to its lines, each to the first record of its id."""

    def __init__(self, merges: Iterable[Merge]) -> None:
        self._waiting: dict[str, list[str]] = {}
        for item_id, keyword in merges:
            self._waiting.setdefault(item_id, []).append(keyword)

    def apply(self, lines: list[bytes]) -> list[bytes]:
        if self._waiting:
            rows = _reader.read(lines)[0]
            for position, (item_id, own) in enumerate(
                zip(_reader.column(rows, "id"), _reader.column(rows, KEYWORDS), strict=True)
            ):
                if added := self._waiting.pop(str(item_id), None):
                    merged = dict.fromkeys(keyword_texts(own) + added)
                    lines[position] = with_fields(lines[position], {KEYWORDS: list(map(json.loads, merged))})
        return lines
