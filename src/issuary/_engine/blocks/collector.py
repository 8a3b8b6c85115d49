"""Records that hooks have finished, gathered into a block."""

from typing import Any

import numpy as np

from issuary._engine.blocks.block import Block, Rules, Text
from issuary._formats.records import append_line
from issuary._formats.shape import CHANGE, KEYWORDS, keyword_list, names_a_change
from issuary._formats.spans import ending_at


class Collector:
    """An item is encoded as it is added, so later changes to it are not written."""

    __slots__ = ("_changes", "_ends", "_keywords", "count", "ids", "lines", "sources")

    def __init__(self) -> None:
        self.count = 0
        """Of all records that it has ever had."""
        self.ids: list[str] = []
        self.sources: list[object] = []
        self.lines = bytearray()
        self._ends: list[int] = []
        self._keywords: dict[int, list[Any]] = {}
        self._changes: list[int] = []
        """The positions of the records that have `_change`."""

    def add(self, item: Any, item_id: str) -> None:
        source = item.get("source")
        append_line(item, self.lines)
        if KEYWORDS in item:
            self._keywords[len(self.ids)] = keyword_list(item[KEYWORDS])
        if CHANGE in item and names_a_change(item[CHANGE]):
            self._changes.append(len(self.ids))
        self.count += 1
        self.ids.append(item_id)
        self.sources.append(source)
        self._ends.append(len(self.lines))

    def truncate(self, count: int) -> None:
        """Take back all but the first so many records."""
        del self.ids[count:], self.sources[count:], self._ends[count:]
        del self.lines[self._ends[-1] if count else 0 :]
        while self._keywords and next(reversed(self._keywords)) >= count:
            self._keywords.popitem()
        while self._changes and self._changes[-1] >= count:
            self._changes.pop()

    def take_block(self, texts: list[Text], rules: Rules) -> Block:
        """This leaves it empty."""
        lines, ids, sources, keywords = (
            ending_at(self.lines, np.array(self._ends, np.intp)),
            self.ids,
            self.sources,
            self._keywords,
        )
        self.ids, self.sources, self.lines, self._ends, self._keywords = [], [], bytearray(), [], {}
        changes, self._changes, are_changes = self._changes, [], None
        if changes and rules.shape.passes_changes:
            are_changes = np.zeros(len(ids), bool)
            are_changes[changes] = True
        of_each = list(map(keywords.get, range(len(ids)))) if keywords and rules.shape.has_stamps else None
        return Block(texts, ids, [lines], sources, of_each, rules, are_changes=are_changes)
