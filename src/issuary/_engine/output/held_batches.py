"""Batches of a table wait for the next commit, which settles their columns."""

import time

from issuary._engine.output.batch import Batch
from issuary._engine.output.outbox import Target
from issuary._engine.output.queues import Queues


class HeldBatches:
    """The sealed batches that are not yet staged. They roll back with the queues, in which they still are."""

    def __init__(self, queues: Queues) -> None:
        self.targets: dict[Batch, Target | None] = {}
        """None for a batch of an earlier run, until it is named."""
        self.due_since: float | None = None
        self._queues = queues

    def add(self, batch: Batch, target: Target, is_due: bool) -> None:
        self.targets[batch] = target
        self.due_since = self.due_since or (time.monotonic() if is_due else None)

    def clear(self) -> None:
        self.targets, self.due_since = {}, None

    def savepoint(self) -> None:
        self._saved = len(self.targets)
        self._queues.savepoint()

    def rollback(self) -> None:
        while len(self.targets) > self._saved:
            self.targets.popitem()
        self._queues.rollback(closed=set(self.targets))
