"""The first record of an id wins."""

import numpy as np

from issuary._engine.blocks.block import Keys
from issuary._engine.config import Routing
from issuary._engine.history.index import IdIndex
from issuary._engine.output.queues import Queues
from issuary._engine.policies.policy import Decision
from issuary._formats.spans import Mask


class KeepFirst:
    """Later ones are dropped or, without `drops_repeats`, only counted."""

    def __init__(self, ids: IdIndex, queues: Queues, drops_repeats: bool) -> None:
        self._ids, self._queues, self._drops_repeats = ids, queues, drops_repeats

    def decide(self, keys: Keys, routing: Routing) -> Decision:
        are_new = self._ids.add_many(self._ids.as_stored(keys.fingerprints, keys.pointed))
        return self._place(keys, keys.repeats_given(are_new), routing)

    def absorbs(self, item_id: str, keywords: object) -> bool:
        return self._drops_repeats

    def _place(self, keys: Keys, is_repeat: Mask, routing: Routing) -> Decision:
        written = ~is_repeat if self._drops_repeats else np.ones_like(is_repeat)
        return Decision(is_repeat, *self._queues.place(keys, written, routing))
