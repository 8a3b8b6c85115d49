"""From a policy's decision to places in the queues. A repeat may amend the queued record of its id."""

from itertools import pairwise

import numpy as np

from issuary._engine.blocks.block import Keys, QueueKey
from issuary._engine.config import Routing
from issuary._engine.output.queues import Filled, Queues
from issuary._engine.output.spool import Placement
from issuary._formats.schema import Schema
from issuary._formats.spans import Mask, Positions, Spans


class Placer:
    """Queues records. A repeat that amends a queued record is a duplicate, whether repeats are dropped or not."""

    def __init__(self, queues: Queues, schema: Schema | None) -> None:
        self._queues, self._schema = queues, schema

    def place(
        self, keys: Keys, is_repeat: Mask, amendments: Spans | None, routing: Routing, drops_repeats: bool
    ) -> tuple[Placement, Filled]:
        """Count the records that are written into their queues, and apply the amendments of repeats."""
        queues = self._queues
        is_written = ~is_repeat if drops_repeats else np.ones_like(is_repeat)
        if amendments is None:
            return queues.place(keys, is_written, routing)
        amending = (is_repeat & (amendments.ends > amendments.starts)).nonzero()[0]
        if not len(amending):
            return queues.place(keys, is_written, routing)
        queued_ids = queues.queued_ids()
        if not drops_repeats:
            by_position = dict(zip(amending.tolist(), amendments.take(amending).texts(), strict=True))
            return self._place_singly(keys, by_position, routing)

        placement, filled = queues.place(keys, is_written, routing)
        found, batches, records = queued_ids.of_many(keys.fingerprints.take(amending))
        order = np.lexsort((found, batches))
        last_open = {batch.number: position for batch, position in filled.items()}
        for start, end in pairwise(np.diff(batches[order], prepend=0, append=0).nonzero()[0].tolist()):
            batch, own = batches.item(order[start]), order[start:end]
            own = own[amending[found[own]] <= last_open.get(batch, len(is_repeat))]
            if len(own):
                self._amend(batch, records[own].tolist(), amendments.take(amending[found[own]]).texts())
        return placement, filled

    def amend_one(self, fingerprint: tuple[int, int], amendment: bytes, only_in: QueueKey | None = None) -> bool:
        """Amend the queued records of one id, and say whether there are any."""
        queues = self._queues
        places = queues.queued_ids().of(*fingerprint)
        found = [place for place in places if only_in in (None, queues.unstaged[place[0]].key[:2])]
        for batch, record in found:
            self._amend(batch, [record], [amendment])
        return bool(found)

    def _amend(self, batch: int, records: list[int], amendments: list[bytes]) -> None:
        self._queues.amend(batch, zip(records, amendments, strict=True))
        if self._schema:
            self._schema.include(self._queues.shape.amended_column)

    def _place_singly(self, keys: Keys, amendments: dict[int, bytes], routing: Routing) -> tuple[Placement, Filled]:
        """Place record by record. If repeats are written, one that amends instead moves the end of its batch."""
        queues, filled, written, batch_numbers = self._queues, Filled(), [], []

        def close(key: QueueKey, position: int) -> None:
            filled[batch := queues.close(key)] = position
            queues.seal(batch)

        columns: list[Positions] = [*keys.fingerprints, keys.queue_numbers, keys.sizes]  # type: ignore[list-item]
        for position, (high, low, queue, size) in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            if position in amendments and self.amend_one((high, low), amendments[position]):
                continue
            if queues.is_too_full_for(key := keys.queues[queue], size, routing):
                close(key, position)
            batch = queues.place_one(key, size, (high, low))
            written.append(position)
            batch_numbers.append(batch.number)
            if batch.records >= routing.batch_records:
                close(key, position)
        return queues.placement_of(np.array(written, np.intp), np.array(batch_numbers, np.intp), keys), filled
