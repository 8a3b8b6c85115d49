"""The first record of an id wins."""

from typing import Any

from issuary._engine.blocks.block import Keys
from issuary._engine.blocks.key_columns import KeyColumn
from issuary._engine.policy import Decision, Policy
from issuary._formats.shape import CHANGE, names_a_change
from issuary._formats.spans import Mask
from issuary._rounds.columns.key_columns import ChangeColumn


class KeepFirst(Policy):
    """Takes each later record of an id for a repeat, unless it is a change: an id comes again with each of those."""

    key_columns: tuple[KeyColumn[Any], ...] = (ChangeColumn(),)

    def decide(self, keys: Keys, are_new: Mask) -> Decision:
        are_changes = keys.column(ChangeColumn)
        return Decision(~are_new if are_changes is None else ~(are_new | are_changes))

    def is_repeat(self, item: Any, is_new: bool) -> bool:
        return not is_new and not names_a_change(item.get(CHANGE))
