"""Sealed batches between their queue and their destination."""

import logging
import os
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy

from issuary._disk_errors import disk_errors
from issuary._engine.blocks.pool import Pool
from issuary._engine.config import Output
from issuary._engine.output.batch import Batch
from issuary._engine.output.joining import Contents, Finished, described, finish
from issuary._engine.output.pieces import Pieces
from issuary._engine.output.queues import Queues
from issuary._engine.output.spool import Share
from issuary._engine.sink import BatchWriter, Sink, Target
from issuary._formats.lines import as_lines
from issuary._formats.records import decode_record
from issuary._formats.schema import Columns
from issuary._futures import Writes
from issuary._state.head import Delivery
from issuary._state.layout import Layout

logger = logging.getLogger("issuary")

_STAGING_THREADS = 8
_MOST_SHARES_ON_THEIR_WAY = 64
_MOST_UNSENT_BATCHES = 2048
"""Workers write these while the next are being named."""

Entries = list[Delivery]
"""What a commit lists for one written file: the file itself, and then any copies of it."""


class Outbox:
    """Has sealed batches written and staged beside the owner's work, and lists their files for a commit."""

    def __init__(
        self, layout: Layout, sink: Sink, queues: Queues, pool: Pool, output: Output, due: list[Delivery]
    ) -> None:
        self.deliveries = list(map(copy, due))
        """The files for the next commit. Those of the head are copied, or it would seem to hold what they gain."""
        self.waiting_since: float | None = None
        self._layout, self._sink, self._queues, self._pool, self._output = layout, sink, queues, pool, output
        self._threads = ThreadPoolExecutor(_STAGING_THREADS + pool.cores, "issuary-stage")
        self._unsent: dict[Batch, list[Entries]] = {}
        self._columns: Columns = {}
        self._on_their_way = Writes()
        self._finished: dict[str, Finished] = {}
        """The written files, by their staged names."""
        self._batches: list[Batch] = []
        self.savepoint()

    def add(self, batch: Batch, target: Target, columns: Columns) -> int:
        """Have a sealed batch staged. Return how many records it has in the end."""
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
            staging = self._threads.submit(self._stage, share, share.arguments(), self._columns, deliveries)
            self._on_their_way.add(staging, most_left=_MOST_SHARES_ON_THEIR_WAY)

    def wait(self) -> None:
        self.send()
        self._on_their_way.wait()

    def hand_over(self) -> tuple[list[Delivery], Counter[str]]:
        """Give all that is staged to a commit, with the counts of values that were altered to fit their formats."""
        self.wait()
        altered: Counter[str] = Counter()
        for finished in self._finished.values():
            altered.update(finished.altered_values or {})
        for path in {*(batch.path for batch in self._batches), *(file.path for file in self._finished.values())}:
            _discard(path)
        deliveries = self.deliveries
        self.deliveries, self._batches, self._finished, self.waiting_since = [], [], {}, None
        self._sink.hand_over()
        self.savepoint()
        return deliveries, altered

    def savepoint(self) -> None:
        self._saved = len(self.deliveries), len(self._batches)

    def rollback(self) -> None:
        """Call this before the queues roll back, as a staged file can share its bytes with a batch's own file."""
        deliveries, batches = self._saved
        self.wait()
        store, undone = self._layout.store, self.deliveries[deliveries:]
        store.each(store.delete, [self._layout.path(entry.staged) for entry in undone if entry.kind != "retried"])
        own_files = {batch.path for batch in self._batches}
        for delivery in undone:
            self._sink.cancel(delivery)
            if (finished := self._finished.pop(delivery.staged, None)) and finished.path not in own_files:
                _discard(finished.path)
        del self.deliveries[deliveries:], self._batches[batches:]
        self.waiting_since = self.waiting_since if self._batches else None

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _list(self, path: str, records: int) -> Entries:
        entries = self._sink.reserve(path, records)
        self.deliveries += entries
        return entries

    def _stage(
        self,
        share: Share,
        arguments: tuple[list[Contents], Pieces, dict[int, str]],
        columns: Columns,
        deliveries: list[list[Entries]],
    ) -> None:
        for write in share.writes:
            write.result()
        files = self._pool.run(finish, *arguments, self._output, columns).result()
        pairs = [pair for of_batch in zip(files, deliveries, strict=True) for pair in zip(*of_batch, strict=True)]
        self._finished.update({entries[0].staged: finished for finished, entries in pairs})
        self._layout.store.each(lambda pair: self._sink.stage(*pair), pairs)

    def _stage_through(self, writer: BatchWriter, batch: Batch, destination: str) -> int:
        """Have a script's writer write a batch. What it leaves beside its path is published beside the destination."""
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
                entries = self._list(os.path.join(folder, os.path.relpath(path, workplace)), 0 if position else count)
                self._sink.stage(described(path, self._output.has_manifest), entries)
        finally:
            shutil.rmtree(workplace, ignore_errors=True)
        return count


def _discard(path: str) -> None:
    with disk_errors("delete", path), suppress(FileNotFoundError):
        os.unlink(path)
