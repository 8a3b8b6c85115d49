"""`search_keywords`: a repeat gives its keywords to the first record of its id, while that is still queued."""

from itertools import pairwise

import numpy as np

from issuary._engine.blocks.block import Keys, QueueKey
from issuary._engine.blocks.ids import fingerprint
from issuary._engine.config import Routing
from issuary._engine.history.index import IdIndex
from issuary._engine.output.queues import Filled, Queues
from issuary._engine.policies.keep_first import KeepFirst
from issuary._engine.policies.policy import Decision
from issuary._formats.records import encode_line
from issuary._formats.schema import Schema
from issuary._formats.shape import KEYWORDS, keyword_list
from issuary._formats.spans import Mask, Positions


class MergeKeywords(KeepFirst):
    """A repeat whose keywords are merged is a duplicate, whether repeats are dropped or not."""

    def __init__(self, ids: IdIndex, queues: Queues, drops_repeats: bool, schema: Schema | None) -> None:
        super().__init__(ids, queues, drops_repeats)
        self._schema = schema

    def absorbs(self, item_id: str, keywords: object) -> bool:
        return self.merge(item_id, keywords) or self._drops_repeats

    def merge(self, item_id: str, keywords: object, only_in: QueueKey | None = None) -> bool:
        """Give the keywords to the queued records of the id, and say whether there are any."""
        given = keyword_list(keywords)
        return bool(given) and self._merge_one(fingerprint(item_id), encode_line(given)[1:-2], only_in)

    def _merge_one(self, item_id: tuple[int, int], keywords: bytes, only_in: QueueKey | None = None) -> bool:
        queues = self._queues
        found = [
            place for place in queues.queued_ids().of(*item_id) if only_in in (None, queues.unstaged[place[0]].key[:2])
        ]
        for batch, record in found:
            self._add(batch, [record], [keywords])
        return bool(found)

    def _add(self, batch: int, records: list[int], keywords: list[bytes]) -> None:
        self._queues.add_merges(batch, zip(records, keywords, strict=True))
        if self._schema:
            self._schema.include(self._queues.shape.title_of(KEYWORDS))

    def _place(self, keys: Keys, is_repeat: Mask, routing: Routing) -> Decision:
        if keys.keywords is None:
            return super()._place(keys, is_repeat, routing)
        # Without the brackets and the newline.
        lists = keys.keywords._replace(starts=keys.keywords.starts + 1, ends=keys.keywords.ends - 2)
        if not len(givers := (is_repeat & (lists.ends > lists.starts)).nonzero()[0]):
            return super()._place(keys, is_repeat, routing)
        self._queues.queued_ids()
        if not self._drops_repeats:
            keywords = dict(zip(givers.tolist(), lists.take(givers).texts(), strict=True))
            return self._place_singly(keys, is_repeat, keywords, routing)
        decision = super()._place(keys, is_repeat, routing)
        found, batches, records = self._queues.queued_ids().of_many(keys.fingerprints.take(givers))
        order = np.lexsort((found, batches))
        last_open = {batch.number: position for batch, position in decision.filled.items()}
        for start, end in pairwise(np.diff(batches[order], prepend=0, append=0).nonzero()[0].tolist()):
            batch, own = batches.item(order[start]), order[start:end]
            if len(own := own[givers[found[own]] <= last_open.get(batch, len(is_repeat))]):
                self._add(batch, records[own].tolist(), lists.take(givers[found[own]]).texts())
        return decision

    def _place_singly(self, keys: Keys, is_repeat: Mask, keywords: dict[int, bytes], routing: Routing) -> Decision:
        """Where repeats are written, one that is merged instead changes when its queue is full."""
        queues, filled, written, batch_numbers = self._queues, Filled(), [], []

        def close(key: QueueKey, position: int) -> None:
            filled[batch := queues.close(key)] = position
            queues.seal(batch)

        columns: list[Positions] = [*keys.fingerprints, keys.queue_numbers, keys.sizes]  # type: ignore[list-item]
        for position, (high, low, queue, size) in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            if position in keywords and self._merge_one((high, low), keywords[position]):
                continue
            if queues.is_too_full_for(key := keys.queues[queue], size, routing):
                close(key, position)
            batch = queues.place_one(key, size, (high, low))
            written.append(position)
            batch_numbers.append(batch.number)
            if batch.records >= routing.batch_records:
                close(key, position)
        placement = queues.placement_of(np.array(written, np.intp), np.array(batch_numbers, np.intp), keys)
        return Decision(is_repeat, placement, filled)
