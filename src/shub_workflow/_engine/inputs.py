"""What a stage knows about its inputs."""

from collections.abc import Mapping

from shub_workflow._engine.batch import Batch, QueueKey
from shub_workflow._engine.head import Head, Receipt

_FOLDER = "<input>/"


class Inputs:
    def __init__(self) -> None:
        self.pending: dict[str, None] = {}
        """The inputs that are done but not retired."""
        self.open_batches: Mapping[QueueKey, Batch] = {}
        self.receipts: dict[str, Receipt] = {}
        self.refused: dict[str, str] = {}
        """The version of each input that was found unusable."""
        self.prefix = ""
        """A folder can be reached by several paths, so its spelling is not stored with the names."""

    def stored_name(self, name: str) -> str:
        return _FOLDER + name.removeprefix(self.prefix) if self.prefix and name.startswith(self.prefix) else name

    def _current_name(self, stored: str) -> str:
        return self.prefix + stored.removeprefix(_FOLDER) if stored.startswith(_FOLDER) else stored

    def load(self, head: Head) -> None:
        self.pending.update(dict.fromkeys(map(self._current_name, head.done)))
        self.receipts.update({self._current_name(name): receipt for name, receipt in head.receipts.items()})
        self.refused.update({self._current_name(name): version for name, version in head.refused.items()})

    def store_in(self, head: Head) -> None:
        head.done = list(map(self.stored_name, self.pending))
        head.receipts = {self.stored_name(name): receipt for name, receipt in self.receipts.items()}
        head.refused = {self.stored_name(name): version for name, version in self.refused.items()}

    def finish(self, name: str, receipt: Receipt | None) -> None:
        self.pending[name] = None
        self.refused.pop(name, None)
        if receipt:
            self.receipts[name] = receipt

    def queues_holding(self, name: str) -> set[QueueKey]:
        spellings = (self.stored_name(name), name)
        return {key for key, batch in self.open_batches.items() if not batch.inputs.keys().isdisjoint(spellings)}

    def in_no_queue(self) -> list[str]:
        stored = set().union(*(batch.inputs for batch in self.open_batches.values()))
        queued = set(map(self._current_name, stored))
        return [name for name in self.pending if name not in queued]
