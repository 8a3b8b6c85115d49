"""The batches that are not yet staged, as a part of the stage: the open ones, and tables that wait for a commit."""

import time
from itertools import chain

from issuary._engine.config import StageConfig
from issuary._engine.output.batch import Batch
from issuary._engine.output.checkpoint import Checkpoint
from issuary._engine.output.queues import Queues
from issuary._engine.output.schema import admit_restored
from issuary._engine.sink import Target
from issuary._formats.schema import Schema
from issuary._state.head import Head, OpenBatch


class UnstagedBatches:
    """Rolls the queues back and stores them. A sealed table waits here until a commit fixes its columns."""

    def __init__(self, queues: Queues, checkpoint: Checkpoint) -> None:
        self.sealed: dict[Batch, Target | None] = {}
        """The waiting tables. A batch of an earlier run has no target until it is named."""
        self.due_since: float | None = None
        self._queues, self._checkpoint = queues, checkpoint

    def load(self, head: Head, config: StageConfig, schema: Schema | None) -> None:
        queues, batches = self._queues, self._checkpoint.load(head)
        blocks = chain.from_iterable(map(queues.final_blocks_of, batches))
        admit_restored(blocks, config.real_layout, config.output, schema)
        for batch, stored in zip(batches, head.open_batches, strict=True):
            if stored.is_sealed or not queues.can_reopen(batch):
                queues.seal(batch)
                self.sealed[batch] = None
            else:
                queues.open[batch.key] = batch

    def add_sealed(self, batch: Batch, target: Target, is_due: bool) -> None:
        self.sealed[batch] = target
        self.due_since = self.due_since or (time.monotonic() if is_due else None)

    def clear_sealed(self) -> None:
        self.sealed, self.due_since = {}, None

    def savepoint(self) -> None:
        self._saved = len(self.sealed)
        self._queues.savepoint()

    def rollback(self) -> None:
        while len(self.sealed) > self._saved:
            self.sealed.popitem()
        self._queues.rollback(closed=set(self.sealed))

    def store_in(self, head: Head) -> None:
        """Store the batches as the carry. The spool must have been emptied."""
        batches = [*self.sealed, *self._queues.open.values()]
        head.open_batches = [
            OpenBatch(b.id, *b.key[:2], b.opened_at, b.has_aliases, b.codec, b in self.sealed, b.partition)
            for b in batches
        ]
        head.carry = self._checkpoint.store(batches)
