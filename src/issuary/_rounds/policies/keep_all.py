"""Every record is written, and no id is remembered."""

from typing import Any

import numpy as np

from issuary._engine.blocks.block import Keys
from issuary._engine.policy import Decision, Policy
from issuary._formats.spans import Mask


class KeepAll(Policy):
    """Writes all that it gets. It is for records that have already been found to be changes."""

    uses_history = False

    def decide(self, keys: Keys, are_new: Mask) -> Decision:
        return Decision(np.zeros(len(keys.sizes), bool))

    def is_repeat(self, item: Any, is_new: bool) -> bool:
        return False
