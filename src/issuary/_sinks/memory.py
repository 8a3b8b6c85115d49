"""The sink of a function that was given no `to`. Its result holds the records, in a temporary folder."""

import os
from collections.abc import Sequence
from typing import Any

from issuary._engine.blocks.block import QueueKey
from issuary._engine.output.publishing import Commit
from issuary._engine.sink import Sink, Target
from issuary._state.head import Delivery

NEVER_SECS = 10**9


class MemorySink(Sink):
    """Keeps the batches of a stage whose state is thrown away, as `parts` in the order of their records."""

    name = "memory"
    """What messages call the output."""

    def __init__(self, folder: str) -> None:
        """The stage's state goes into the `folder` too. The caller deletes it."""
        self.folder = folder
        self.parts: list[str] = []

    def settings(self) -> dict[str, Any]:
        """Return the settings that make a stage write all its records in order, into this sink's folder."""
        return {
            "output_folder": os.path.join(self.folder, "parts"),
            "output_format": "jl",
            "separate_output_by_source": False,
            "default_filesize": 1 << 62,
            "commit_interval_secs": NEVER_SECS,
        }

    def target_of(self, key: QueueKey, records: int) -> Target:
        return Target(self.name)

    def publish(self, commit: Commit, staged: Sequence[Delivery]) -> None:
        for delivery in staged:
            self.parts.append(os.path.join(self.folder, f"{len(self.parts)}.{self._extension}"))
            self.layout.store.move(self.staged_path(delivery), self.parts[-1])
