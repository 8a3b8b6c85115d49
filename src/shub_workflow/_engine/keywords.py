"""`search_keywords`: a repeat's keywords go to the first record of its id, while that is still queued."""

from collections.abc import Iterable
from itertools import compress, count
from typing import Any

from shub_workflow._formats.fields import FieldReader
from shub_workflow._formats.lines import as_lines
from shub_workflow._formats.records import all_with_fields, encode_line, encode_texts
from shub_workflow._formats.shape import KEYWORDS

Merge = tuple[str, str]
"""An id, and a repeat's keywords for it as JSON text."""

_id_reader = FieldReader(["id"])
_keywords_reader = FieldReader([KEYWORDS])


def ids_of(lines: list[bytes]) -> list[str]:
    return list(map(str, _id_reader.column(_id_reader.read(lines)[0], "id")))


def keywords_of(lines: list[bytes]) -> list[Any]:
    return _keywords_reader.column(_keywords_reader.read(lines)[0], KEYWORDS)


def keywords_text(item: Any) -> str:
    """Empty if the item has none."""
    return encode_texts([keywords])[0] if (keywords := item.get(KEYWORDS)) else ""


class KeywordMerger:
    """Applies a batch's merges to its lines, each to the first record of its id."""

    def __init__(self, merges: Iterable[Merge]) -> None:
        self._waiting: dict[str, list[str]] = {}
        for item_id, text in merges:
            self._waiting.setdefault(item_id, []).append(text)

    def apply(self, lines: list[bytes]) -> list[bytes]:
        if self._waiting:
            texts = [self._waiting.pop(item_id, None) for item_id in ids_of(lines)]
            firsts = list(compress(lines, texts))
            added = keywords_of([f'{{"{KEYWORDS}":[{",".join(some)}]}}'.encode() for some in texts if some])
            merged = [{KEYWORDS: _union(own, *others)} for own, others in zip(keywords_of(firsts), added, strict=True)]
            for position, line in zip(
                compress(count(), texts), as_lines(all_with_fields(firsts, merged)), strict=False
            ):
                lines[position] = line
        return lines


def _union(*values: Any) -> list[Any]:
    """A value that is no list is one keyword. Keywords are equal if their JSON is."""
    distinct = {
        keyword if type(keyword) is str else encode_line(keyword): keyword
        for value in values
        if value
        for keyword in (value if type(value) is list else [value])
    }
    return list(distinct.values())
