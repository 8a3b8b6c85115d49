"""The sink: where a stage's batches go."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from issuary._engine.blocks.block import QueueKey
from issuary._engine.config import StageConfig
from issuary._engine.output.joining import Finished
from issuary._engine.output.publishing import Commit
from issuary._engine.parts import Claim
from issuary._formats.records import Record
from issuary._state.head import Delivery, Head

BatchWriter = Callable[[Iterator[Record], str], int | None]
"""Writes the records to the path in a format of its own, and returns how many it wrote."""


class Target(NamedTuple):
    """Where a batch is to appear, and what writes it if the engine does not."""

    path: str
    writer: BatchWriter | None = None


class Sink:
    """The base of all sinks. It stages each batch as a file in the stage's state, so a subclass needs only `publish`.

    Its methods stand in the order in which a stage calls them.
    """

    def check(self, config: StageConfig) -> None:
        """Raise if the stage must not run. Nothing has been claimed or written yet."""

    def open(self, claim: Claim) -> list[str]:
        """Get ready, and return the folders in which files will be staged."""
        layout = self.layout = claim.config.layout
        self.staging = layout.batch_staging(claim.head_file.head.identity)
        self._staging_name = layout.name(os.path.join(self.staging, "_")).removesuffix("_")
        self._names, self._extension = claim.head_file.names, claim.config.output.formats[0].extension
        return [self.staging]

    def target_of(self, key: QueueKey, records: int) -> Target:
        """Name a batch that has just been sealed."""
        return Target(f"batch.{self._extension}")

    def reserve(self, path: str, records: int) -> list[Delivery]:
        """Return the entries that a commit is to have for one file of a batch. The file is yet to be written."""
        return [Delivery("batch", self.next_staged_name(), "")]

    def stage(self, file: Finished, deliveries: list[Delivery]) -> None:
        """Store a written file where nobody sees it, and where it outlives a crash. This is called on any thread."""
        deliveries[0].digest = file.digest
        self.layout.store.adopt(file.path, self.staged_path(deliveries[0]), batch_id=os.urandom(16).hex())

    def cancel(self, delivery: Delivery) -> None:
        """Free what was reserved for a file that has been rolled back."""

    def note_columns(self, added: list[str]) -> None:
        """Take note that the tables from here on have more columns than the earlier ones."""

    def stage_summary(self, at_rest: bool) -> list[Delivery]:
        """Stage any files that describe the published ones. This is called only while no other file is staged."""
        return []

    def store_in(self, head: Head) -> None:
        """Fill in the sink's own fields of the next head."""

    def hand_over(self) -> None:
        """Take note that all the files which are staged have been given to a commit."""

    def publish(self, commit: Commit, staged: Sequence[Delivery]) -> None:
        """Show the files of a commit, which are at their `staged_path`. The engine deletes them afterwards.

        After a crash this is called again with the same `commit.number`. If the earlier call had returned, some of the
        files may be left out. So store the number with the records, and skip a commit that is there already.
        """
        raise NotImplementedError

    def note_published(self, deliveries: Sequence[Delivery]) -> None:
        """Take note that all the files of a commit have appeared."""

    # For subclasses

    def next_staged_name(self) -> str:
        return self._staging_name + self._names.next()

    def staged_path(self, delivery: Delivery) -> str:
        return self.layout.path(delivery.staged)
