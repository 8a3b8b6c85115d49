"""Every record is written, and no id remembered: another policy has had its say."""

import numpy as np

from issuary._engine.blocks.block import Keys
from issuary._engine.config import Routing
from issuary._engine.output.queues import Queues
from issuary._engine.policies.policy import Decision


class KeepAll:
    """For records that were found to be changes."""

    def __init__(self, queues: Queues) -> None:
        self._queues = queues

    def decide(self, keys: Keys, routing: Routing) -> Decision:
        is_repeat = np.zeros(len(keys.sizes), bool)
        return Decision(is_repeat, *self._queues.place(keys, ~is_repeat, routing))

    def absorbs(self, item_id: str, keywords: object) -> bool:
        return False
