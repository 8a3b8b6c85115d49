"""Sealed batches between their queue and their destination."""

import logging
import os
import shutil
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.pool import Pool
from issuary._engine.config import Output
from issuary._engine.files.names import BatchNamer, manifest_name
from issuary._engine.output.batch import Batch
from issuary._engine.output.copies import Copies
from issuary._engine.output.destinations import Destinations
from issuary._engine.output.joining import Contents, Finished, described, finish
from issuary._engine.output.manifest import Writer, manifest_of
from issuary._engine.output.pieces import Pieces
from issuary._engine.output.publishing import destination_of
from issuary._engine.output.queues import Queues
from issuary._engine.output.spool import Share
from issuary._engine.state.head import Delivery, Listed
from issuary._engine.state.layout import Layout, ObjectNames
from issuary._engine.state.rounds import RoundReport
from issuary._engine.state.state_files import digest_of
from issuary._formats.lines import as_lines
from issuary._formats.records import Record, decode_record
from issuary._formats.schema import Columns
from issuary._storage.local import read_chunks

logger = logging.getLogger("issuary")

_STAGING_THREADS = 8
_MOST_SHARES_ON_THEIR_WAY = 64
_MOST_UNSENT_BATCHES = 2048
"""Workers write these while the next are being named."""

BatchWriter = Callable[[Iterator[Record], str], int | None]
"""Writes the records to the path in a format of its own, and returns how many it wrote."""


class Target(NamedTuple):
    """Where a batch is to appear, and what writes it if we do not."""

    path: str
    writer: BatchWriter | None = None


class Outbox:
    """A part of the stage. It has batches written and staged beside the owner's work, and lists them for a commit."""

    def __init__(
        self,
        layout: Layout,
        staging: str,
        names: ObjectNames,
        queues: Queues,
        pool: Pool,
        output: Output,
        due: list[Delivery],
        copies: Copies,
    ) -> None:
        self.deliveries = list(map(copy, due))
        """Not the head's own, or it would seem to hold already what they gain."""
        self.destinations = Destinations(layout, staging, [delivery for delivery in due if not delivery.folder])
        self._copies = copies
        self._copies_of: dict[str, list[Delivery]] = {}
        """By the staged name of a batch's file, until that is staged."""
        self.waiting_since: float | None = None
        self._layout, self._names, self._queues, self._pool, self._output = layout, names, queues, pool, output
        self._staging = staging
        self._staging_name = layout.name(os.path.join(staging, "_")).removesuffix("_")
        self._manifest_namer = BatchNamer()
        self._threads = ThreadPoolExecutor(_STAGING_THREADS + pool.cores, "issuary-stage")
        self._unsent: dict[Batch, list[Delivery]] = {}
        self._columns: Columns = {}
        self._on_their_way: deque[Future[None]] = deque()
        self._finished: dict[str, Finished] = {}
        """By their staged names."""
        self._batches: list[Batch] = []
        self.savepoint()

    def add(self, batch: Batch, target: Target, columns: Columns) -> int:
        """Return how many records the batch has in the end."""
        self.destinations.check(target.path)
        self.waiting_since = self.waiting_since or time.monotonic()
        self._queues.release(batch)
        self._batches.append(batch)
        if target.writer:
            return self._stage_through(target.writer, batch, target.path)
        main, *others = self._output.formats
        stem = target.path.removesuffix(f".{main.extension}")
        paths = [target.path, *(f"{stem}.{other.extension}" for other in others)]
        self._unsent[batch], self._columns = [self._list(path, batch.records) for path in paths], columns
        if len(self._unsent) >= _MOST_UNSENT_BATCHES:
            self.send()
        return batch.records

    def send(self) -> None:
        """Have the batches written that were added since the last call."""
        unsent, self._unsent = self._unsent, {}
        for share in self._queues.spool.take(unsent):
            deliveries = [unsent[batch] for batch in share.batches]
            self._on_their_way.append(
                self._threads.submit(self._stage, share, share.arguments(), self._columns, deliveries)
            )
            while self._on_their_way and (
                self._on_their_way[0].done() or len(self._on_their_way) > _MOST_SHARES_ON_THEIR_WAY
            ):
                self._await_one()

    def wait(self) -> None:
        self.send()
        while self._on_their_way:
            self._await_one()

    def _await_one(self) -> None:
        """A failed one stays first in line, so that no later wait can pass."""
        self._on_their_way[0].result()
        self._on_their_way.popleft()

    def add_manifest(
        self, files: list[Listed], added_columns: list[str], rounds: list[RoundReport], writer: Writer
    ) -> None:
        """Each folder of copies gets one too, of the files that have arrived there."""
        name = manifest_name(self._manifest_namer.next_time())
        destination = self.destinations.reserve(os.path.join(self._layout.output, name))
        manifests = [(Delivery("manifest", self.next_staged_name(), destination), files)]
        for folder in self._copies.values():
            manifests.append((folder.delivery(name), folder.unlisted))
            folder.unlisted = []
        for delivery, listed in manifests:
            content = manifest_of(listed, added_columns, rounds, writer)
            delivery.digest = digest_of([content])
            self.deliveries.append(delivery)
            self._layout.store.write(self._layout.path(delivery.staged), [content], os.urandom(16).hex())

    def free_name(self, delivery: Delivery) -> str:
        """For a staged file that has found another in its way."""
        return self._destinations_for(delivery).reserve(destination_of(self._layout, delivery), looks=True)

    def let_replace(self, names: Mapping[str, list[str]]) -> None:
        """New files may replace these. A key is the name of a folder of `copy_to`, or empty for the output."""
        self.destinations.replaceable = set(names.get("", ()))
        for folder in self._copies.values():
            folder.destinations.replaceable = set(names.get(folder.name, ()))

    def may_replace(self, delivery: Delivery) -> bool:
        return delivery.destination in self._destinations_for(delivery).replaceable

    def _destinations_for(self, delivery: Delivery) -> Destinations:
        return self._copies[delivery.folder].destinations if delivery.folder else self.destinations

    def next_staged_name(self) -> str:
        return self._staging_name + self._names.next()

    def hand_over(self) -> tuple[list[Delivery], Counter[str]]:
        """Give all that is staged to a commit, with the counts of values that were changed to fit their formats."""
        self.wait()
        changes: Counter[str] = Counter()
        for finished in self._finished.values():
            changes.update(finished.changes or {})
        for path in {*(batch.path for batch in self._batches), *(file.path for file in self._finished.values())}:
            _discard(path)
        deliveries, self.deliveries, self._batches, self._finished, self.waiting_since = (
            self.deliveries,
            [],
            [],
            {},
            None,
        )
        self.destinations.start_afresh()
        for folder in self._copies.values():
            folder.destinations.start_afresh()
        self.savepoint()
        return deliveries, changes

    def savepoint(self) -> None:
        self._saved = len(self.deliveries), len(self._batches)

    def rollback(self) -> None:
        """Before the queues' own, as a staged file can share its bytes with a batch's file, which is then cut back."""
        deliveries, batches = self._saved
        self.wait()
        store, undone = self._layout.store, self.deliveries[deliveries:]
        store.each(store.delete, [self._layout.path(entry.staged) for entry in undone if entry.kind != "retried"])
        own_files = {batch.path for batch in self._batches}
        for delivery in undone:
            self._destinations_for(delivery).free(delivery.destination)
            if (finished := self._finished.pop(delivery.staged, None)) and finished.path not in own_files:
                _discard(finished.path)
        del self.deliveries[deliveries:], self._batches[batches:]
        self.waiting_since = self.waiting_since if self._batches else None

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _list(self, path: str, records: int) -> Delivery:
        listed = Listed(records=records) if self._output.has_manifest else None
        delivery = Delivery("batch", self.next_staged_name(), self.destinations.reserve(path), listed)
        self.deliveries.append(delivery)
        if self._copies:
            copies = [folder.delivery(delivery.destination) for folder in self._copies.values()]
            self._copies_of[delivery.staged] = copies
            self.deliveries += copies
        return delivery

    def _stage(
        self,
        share: Share,
        arguments: tuple[list[Contents], Pieces, dict[int, str]],
        columns: Columns,
        deliveries: list[list[Delivery]],
    ) -> None:
        for write in share.writes:
            write.result()
        files = self._pool.run(finish, *arguments, self._output, columns).result()
        pairs = [pair for of_batch in zip(files, deliveries, strict=True) for pair in zip(*of_batch, strict=True)]
        self._finished.update({delivery.staged: finished for finished, delivery in pairs})
        self._layout.store.each(lambda pair: self._adopt(*pair), pairs)

    def _adopt(self, finished: Finished, delivery: Delivery) -> None:
        delivery.digest = finished.digest
        if listed := delivery.listed:
            listed.bytes, listed.sha256 = finished.size, finished.sha256
        staged = f"{self._staging}/{delivery.staged.removeprefix(self._staging_name)}"
        self._layout.store.adopt(finished.path, staged, batch_id=os.urandom(16).hex())
        for its_copy in self._copies_of.pop(delivery.staged, ()):
            its_copy.digest, its_copy.listed = delivery.digest, copy(listed)
            # Not a link, through which one customer's change to a file would reach the others.
            path = self._layout.path(its_copy.staged)
            self._layout.store.write(path, read_chunks(finished.path), os.urandom(16).hex())

    def _stage_through(self, writer: BatchWriter, batch: Batch, destination: str) -> int:
        """Whatever the writer leaves beside the path that it was given is published beside the destination."""
        folder, name = os.path.split(destination)
        workplace = batch.path + ".written"
        with disk_errors("write", workplace):
            os.mkdir(workplace)
        try:
            lines = (line for block in self._queues.final_blocks_of(batch) for line in as_lines(bytes(block)))
            count = writer(map(decode_record, lines), os.path.join(workplace, name))
            self._queues.spool.take([batch])
            written = sorted(os.path.join(parent, file) for parent, _, files in os.walk(workplace) for file in files)
            if not written:
                logger.warning("write_items_file left no file at the path that it got, so %s will not appear.", name)
            count = batch.records if count is None else count
            # Of several files, the one with the batch's name is taken to hold the records.
            for position, path in enumerate(sorted(written, key=lambda path: os.path.basename(path) != name)):
                delivery = self._list(os.path.join(folder, os.path.relpath(path, workplace)), 0 if position else count)
                self._adopt(described(path, self._output.has_manifest), delivery)
        finally:
            shutil.rmtree(workplace, ignore_errors=True)
        return count


def _discard(path: str) -> None:
    with disk_errors("delete", path), suppress(FileNotFoundError):
        os.unlink(path)
