"""What a stage knows about its inputs."""

from collections.abc import Iterable

from issuary._state.head import Head, Receipt, Refused

INPUT_FOLDER = "<input>/"
_MOST_REFUSED_STORED = 200


class Inputs:
    """Which inputs are done, which version of each was read, and which were refused."""

    def __init__(self) -> None:
        self.pending: dict[str, None] = {}
        """The inputs that are done but not retired."""
        self.receipts: dict[str, Receipt] = {}
        self.refused: dict[str, Refused] = {}
        """The inputs that were found unusable, and are still there."""
        self.prefix = ""
        """The input folder as this run spells it. Names are stored without it, as several paths can lead there."""

    def stored_name(self, name: str) -> str:
        return INPUT_FOLDER + name.removeprefix(self.prefix) if self.prefix and name.startswith(self.prefix) else name

    def _current_name(self, stored: str) -> str:
        return self.prefix + stored.removeprefix(INPUT_FOLDER) if stored.startswith(INPUT_FOLDER) else stored

    def load(self, head: Head) -> None:
        self.pending.update(dict.fromkeys(map(self._current_name, head.done)))
        self.receipts.update({self._current_name(name): receipt for name, receipt in head.receipts.items()})
        self.refused.update({self._current_name(name): version for name, version in head.refused.items()})

    def store_in(self, head: Head) -> None:
        head.done = list(map(self.stored_name, self.pending))
        head.receipts = {self.stored_name(name): receipt for name, receipt in self.receipts.items()}
        head.refused = {
            self.stored_name(name): self.refused[name] for name in list(self.refused)[-_MOST_REFUSED_STORED:]
        }

    def finish(self, name: str, receipt: Receipt | None) -> None:
        self.pending[name] = None
        self.refused.pop(name, None)
        if receipt:
            self.receipts[name] = receipt

    def pending_except(self, stored_names: Iterable[str]) -> list[str]:
        queued = set(map(self._current_name, stored_names))
        return [name for name in self.pending if name not in queued]
