"""Records that were built one by one, collected into a block."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from issuary._engine.blocks.block import Block, Rules, Text
from issuary._engine.blocks.key_columns import KeyColumn
from issuary._formats.records import append_line
from issuary._formats.spans import ending_at


class Collector:
    """Encodes each item as it is added, so that later changes to the item are not written."""

    __slots__ = ("_ends", "_unseen_fields", "_wanted_fields", "count", "ids", "lines", "sources")

    def __init__(self, key_columns: Iterable[KeyColumn[Any]] = ()) -> None:
        self.count = 0
        """How many records it has ever had."""
        self.ids: list[str] = []
        self.sources: list[object] = []
        self.lines = bytearray()
        self._ends: list[int] = []
        self._wanted_fields = tuple(field for column in key_columns for field in column.fields)
        self._unseen_fields = self._wanted_fields
        """The wanted fields that no record of this block has had. The block need not be searched for those."""

    def add(self, item: Any, item_id: str) -> None:
        source = item.get("source")
        append_line(item, self.lines)
        for field in self._unseen_fields:
            if field in item:
                self._unseen_fields = tuple(other for other in self._unseen_fields if other != field)
        self.count += 1
        self.ids.append(item_id)
        self.sources.append(source)
        self._ends.append(len(self.lines))

    def truncate(self, count: int) -> None:
        """Take back all but the first so many records."""
        del self.ids[count:], self.sources[count:], self._ends[count:]
        del self.lines[self._ends[-1] if count else 0 :]

    def take_block(self, texts: list[Text], rules: Rules) -> Block:
        """Make a block of the records, and start afresh."""
        lines, ids, sources = ending_at(self.lines, np.array(self._ends, np.intp)), self.ids, self.sources
        absent = dict.fromkeys(self._unseen_fields, lambda: None)
        self.ids, self.sources, self.lines, self._ends = [], [], bytearray(), []
        self._unseen_fields = self._wanted_fields
        return Block(texts, ids, [lines], sources, absent, rules)
