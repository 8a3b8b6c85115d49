"""What a stage knows about its inputs."""

from collections.abc import Sequence

from shub_workflow._engine.batch import Batch, QueueKey
from shub_workflow._engine.head import Head, Receipt

_FOLDER = "<input>/"


class Inputs:
    def __init__(self) -> None:
        self.pending: dict[str, set[QueueKey]] = {}
        """The inputs that are done but not retired, each with the queues that still hold records of it."""
        self.receipts: dict[str, Receipt] = {}
        self.refused: dict[str, str] = {}
        """The version of each input that was found unusable."""
        self.prefix = ""
        """A folder can be reached by several paths, so its spelling is not stored with the names."""

    def stored_name(self, name: str) -> str:
        return _FOLDER + name.removeprefix(self.prefix) if self.prefix and name.startswith(self.prefix) else name

    def _current_name(self, stored: str) -> str:
        return self.prefix + stored.removeprefix(_FOLDER) if stored.startswith(_FOLDER) else stored

    def load(self, head: Head, batches: list[Batch]) -> None:
        self.pending.update({self._current_name(name): set() for name in head.done})
        self.receipts.update({self._current_name(name): receipt for name, receipt in head.receipts.items()})
        self.refused.update({self._current_name(name): version for name, version in head.refused.items()})
        for batch in batches:
            for name in map(self._current_name, batch.inputs):
                if name in self.pending:
                    self.pending[name].add(batch.key)

    def store_in(self, head: Head) -> None:
        head.done = list(map(self.stored_name, self.pending))
        head.receipts = {self.stored_name(name): receipt for name, receipt in self.receipts.items()}
        head.refused = {self.stored_name(name): version for name, version in self.refused.items()}

    def finish(self, name: str, receipt: Receipt | None) -> None:
        self.pending.setdefault(name, set())
        self.refused.pop(name, None)
        if receipt:
            self.receipts[name] = receipt

    def follow(self, changed: list[Batch], still_open: dict[QueueKey, Batch], current: Sequence[str]) -> None:
        """Take note of the batches that were sealed, and of those that the current inputs left records in."""
        holding = [batch for batch in changed if still_open.get(batch.key) is batch]
        if len(holding) < len(changed):
            sealed = {batch.key for batch in set(changed).difference(holding)}
            for keys in self.pending.values():
                keys -= sealed & keys
        for name in current:
            self.pending[self._current_name(name)].update([batch.key for batch in holding if name in batch.inputs])

    def fully_written(self) -> list[str]:
        return [name for name, keys in self.pending.items() if not keys]
