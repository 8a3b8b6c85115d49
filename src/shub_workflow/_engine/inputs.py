"""What a stage knows about its inputs."""

from collections import defaultdict
from collections.abc import Callable

from shub_workflow._engine.batch import Batch, QueueKey
from shub_workflow._engine.head import Head, Receipt


class Inputs:
    def __init__(self) -> None:
        self.pending: defaultdict[str, set[QueueKey]] = defaultdict(set)
        """The inputs that are done but not retired, each with the queues that still hold records of it."""
        self.receipts: dict[str, Receipt] = {}
        self.refused: dict[str, str] = {}
        """The version of each input that was found unusable."""

    def load(self, head: Head, batches: list[Batch], current_name: Callable[[str], str]) -> None:
        """`current_name` respells a stored name, since a folder can be reached by several paths."""
        self.pending.update({current_name(name): set() for name in head.done})
        self.receipts.update({current_name(name): receipt for name, receipt in head.receipts.items()})
        self.refused.update({current_name(name): version for name, version in head.refused.items()})
        for batch in batches:
            for name in map(current_name, batch.inputs):
                if name in self.pending:
                    self.pending[name].add(batch.key)

    def finish(self, name: str, receipt: Receipt | None) -> None:
        self.pending.setdefault(name, set())
        self.refused.pop(name, None)
        if receipt:
            self.receipts[name] = receipt

    def follow(self, changed: list[Batch], still_open: dict[QueueKey, Batch], current: str | None) -> None:
        """Take note of the batches that were sealed, and of those that the current input left records in."""
        sealed = {batch.key for batch in changed if still_open.get(batch.key) is not batch}
        if sealed:
            for keys in self.pending.values():
                keys -= sealed
        if current is not None:
            self.pending[current] |= {b.key for b in changed if still_open.get(b.key) is b and current in b.inputs}

    def fully_written(self) -> list[str]:
        return [name for name, keys in self.pending.items() if not keys]
