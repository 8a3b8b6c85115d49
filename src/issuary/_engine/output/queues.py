"""The open batches, one for each slot, source and partition, and which of them each record goes to."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from issuary._engine.blocks.block import Keys, QueueKey
from issuary._engine.blocks.ids import Fingerprints, digests_as_fingerprints
from issuary._engine.blocks.pool import Pool
from issuary._engine.config import Output, Routing
from issuary._engine.output.batch import Batch, Mark
from issuary._engine.output.joining import Contents, append_pieces, final_blocks, queued_blocks
from issuary._engine.output.queued_ids import QueuedIds
from issuary._engine.output.spool import Placement, Spool
from issuary._formats.amendments import Amendment
from issuary._formats.fields import stamped_ids
from issuary._formats.lines import as_lines
from issuary._formats.shape import digest_of
from issuary._formats.spans import Mask, Positions
from issuary._state.layout import ObjectNames
from issuary._storage.store import Chunk
from issuary.errors import ConfigurationError

MAX_OPEN_QUEUES = 100_000
MAX_OPEN_PARTITIONS = 10_000

Filled = dict[Batch, int]
"""The batches that a block filled, each with the position of the last record for which it was still open."""


class Queues:
    """A part of the stage. A batch is open, then closed, and leaves here when it is staged."""

    def __init__(self, pool: Pool, names: ObjectNames, scratch: str, output: Output) -> None:
        self.shape = output.shape
        self.spool = Spool(pool, lambda: f"{scratch}/{names.next()}.spool")
        self.open: dict[QueueKey, Batch] = {}
        self.unstaged: dict[int, Batch] = {}
        """The open batches, and the closed ones that are not yet staged, by their numbers."""
        self._queued: dict[int, Batch] = {}
        """The batches in which a repeat still finds its first record."""
        self.being_sealed: Batch | None = None
        """The closed batch that hooks are naming or writing. They still find it under its key."""
        self._singled_out: QueueKey | None = None
        self._partitions: set[str] = set()
        """The partitions of the open batches, and perhaps of some that have been closed."""
        self._pool, self._names, self._scratch, self._codec = pool, names, scratch, output.codec
        self._numbers = itertools.count(1)
        self._feeds: list[tuple[str, Iterable[int]]] = []
        """Each input since the last commit, with the numbers of the batches that it fed."""
        self._fed_singly: set[int] = set()
        self._ids: QueuedIds | None = None
        """The index of queued ids costs memory for each queued record, so it exists only once it is needed."""
        self.savepoint()

    def size(self, key: QueueKey) -> int:
        batch = self.being_sealed if self.being_sealed and self.being_sealed.key == key else self.open.get(key)
        return batch.records if batch else 0

    # As hooks see them. They know no partitions, so their queue is all those of a slot and source.

    def shown(self, pair: QueueKey) -> list[Batch]:
        if self.being_sealed and self.being_sealed.key[:2] == pair:
            return [self.being_sealed]
        return [self.open[key] for key in self.keys_of(pair)]

    def keys_of(self, pair: QueueKey) -> list[QueueKey]:
        """Return the keys of the open batches that a hook means by a slot and a source."""
        if self._singled_out and self._singled_out[:2] == pair:
            return [self._singled_out] if self._singled_out in self.open else []
        if self._partitions:
            return [key for key in self.open if key[:2] == pair]
        return [pair] if pair in self.open else []

    def send(self, key: QueueKey, send_file: Callable[[Any, Any], None], *as_spelt: Any) -> None:
        """Call the hook that seals a queue. Meanwhile its slot and source stand for that one partition."""
        outer, self._singled_out = self._singled_out, key
        try:
            send_file(*(as_spelt or key[:2]))
        finally:
            self._singled_out = outer

    # Queueing

    def place(self, keys: Keys, written: Mask, routing: Routing) -> tuple[Placement, Filled]:
        """Count a block's records into their queues. The spool is yet to get them."""
        chosen = written.nonzero()[0]
        numbers, sizes = keys.queue_numbers[chosen], keys.sizes[chosen]
        counts = np.bincount(numbers, minlength=len(keys.queues))
        totals = np.bincount(numbers, sizes, len(keys.queues)).astype(np.intp)
        batch_of_queue, overflowing, touched = [0] * len(keys.queues), [], self._touched
        most_records, most_bytes = routing.batch_records, routing.batch_bytes
        for queue, (key, count, total) in enumerate(zip(keys.queues, counts.tolist(), totals.tolist(), strict=True)):
            if count:
                batch = self.open.get(key) or self._start(key)
                if batch.records + count < most_records and batch.plain_bytes + total <= most_bytes:
                    if batch not in touched:
                        touched[batch] = batch.mark()
                    batch.records += count
                    batch.plain_bytes += total
                    batch_of_queue[queue] = batch.number
                else:
                    overflowing.append(queue)
        batch_numbers, filled = np.array(batch_of_queue, np.intp)[numbers], Filled()
        if overflowing:
            by_queue, ends = numbers.argsort(kind="stable"), counts.cumsum()
            for queue in overflowing:
                own = by_queue[ends[queue] - counts[queue] : ends[queue]]
                batch_numbers[own] = self._fill(keys.queues[queue], chosen[own], sizes[own], routing, filled)
        placement = self.placement_of(chosen, batch_numbers, keys)
        if self._ids is not None:
            self._note_ids(self._ids, keys.fingerprints.take(chosen), batch_numbers, placement)
        return placement, filled

    def _fill(
        self, key: QueueKey, positions: Positions, sizes: Positions, routing: Routing, filled: Filled
    ) -> Positions:
        """Place records that fill their queue, perhaps several times. Return the number of each one's batch."""
        offsets, numbers, first = np.append(0, sizes.cumsum(dtype=np.intp)), np.empty(len(sizes), np.intp), 0
        while first < len(sizes):
            if self.is_too_full_for(key, sizes.item(first), routing):
                filled[self.close(key)] = positions.item(first)
            batch = self._touch(self.open.get(key) or self._start(key))
            limit = min(offsets[first] + routing.batch_bytes - batch.plain_bytes, offsets[-1])
            fitting = int(offsets.searchsorted(int(limit), "right")) - 1 - first
            end = first + max(1, min(fitting, routing.batch_records - batch.records))
            numbers[first:end] = batch.number
            batch.records += end - first
            batch.plain_bytes += int(offsets[end] - offsets[first])
            if batch.records >= routing.batch_records:
                filled[self.close(key)] = positions.item(end - 1)
            first = end
        return numbers

    def is_too_full_for(self, key: QueueKey, size: int, routing: Routing) -> bool:
        if (batch := self.open.get(key)) is None or not batch.records:
            return False
        return batch.plain_bytes + size > routing.batch_bytes or batch.records >= routing.most_records

    def place_one(
        self, key: QueueKey, size: int, item_id: tuple[int, int] | None, input_name: str | None = None
    ) -> Batch:
        """Count one record into its queue. Its fingerprint is needed while `tracks_ids`."""
        batch = self.open.get(key) or self._start(key)
        if batch not in self._touched:
            self._touch(batch)
        if self._ids is not None and item_id:
            self._ids.add(*item_id, batch.number, batch.records)
        if input_name:
            if (
                len(self._feeds) == self._saved_feeds
                or self._feeds[-1][1] is not self._fed_singly
                or self._feeds[-1][0] != input_name
            ):
                self._fed_singly = set()
                self.note_feed(input_name, self._fed_singly)
            self._fed_singly.add(batch.number)
        batch.records += 1
        batch.plain_bytes += size
        return batch

    def placement_of(self, positions: Positions, batch_numbers: Positions, keys: Keys) -> Placement:
        """Build a placement from the number of the batch of each record that is written."""
        least = int(batch_numbers.min()) if len(batch_numbers) else 0
        if batch_numbers.max(initial=0) - least < 1 << 16:
            is_used = np.bincount(batch_numbers - least) > 0
            distinct, pieces = is_used.nonzero()[0] + least, (is_used.cumsum() - 1)[batch_numbers - least]
        else:
            distinct, pieces = np.unique(batch_numbers, return_inverse=True)
        piece_numbers = np.full(len(keys.sizes), -1)
        piece_numbers[positions] = pieces
        sizes = np.bincount(pieces, keys.sizes[positions]).astype(np.intp)
        return Placement(list(map(self.unstaged.__getitem__, distinct.tolist())), sizes, piece_numbers)

    def close(self, key: QueueKey) -> Batch:
        return self._touch(self.open.pop(key))

    def seal(self, batch: Batch) -> None:
        """A closed batch takes no more amendments."""
        self._queued.pop(batch.number, None)

    def release(self, batch: Batch) -> None:
        """Let go of a batch that is being staged."""
        del self.unstaged[self._touch(batch).number]

    def restored(self, batch_id: str, key: QueueKey, codec: str) -> Batch:
        """A batch of an earlier run, which is yet to be filled, and then opened or sealed."""
        batch = Batch(next(self._numbers), batch_id, key, self._scratch, codec, False)
        batch.is_restored = True
        self._partitions.update(key[2:])
        self.unstaged[batch.number] = self._queued[batch.number] = batch
        return batch

    def can_reopen(self, batch: Batch) -> bool:
        return (batch.codec, batch.has_aliases) == (self._codec, self.shape.uses_aliases)

    def _start(self, key: QueueKey) -> Batch:
        if len(key) > 2:
            self._admit_partition(key[2])
        if len(self.open) >= MAX_OPEN_QUEUES:
            raise ConfigurationError(
                f"The records ask for more than {MAX_OPEN_QUEUES:,} queues, one for each slot and source (such as "
                f"{key[1]!r}). Set separate_output_by_source = False, or pass --mix-sources to the command."
            )
        batch = Batch(next(self._numbers), self._names.next(), key, self._scratch, self._codec, self.shape.uses_aliases)
        self.open[key] = self.unstaged[batch.number] = self._queued[batch.number] = batch
        return self._touch(batch)

    def _admit_partition(self, partition: str) -> None:
        if partition not in self._partitions and len(self._partitions) >= MAX_OPEN_PARTITIONS:
            self._partitions = {batch.partition for batch in self.open.values()}
        self._partitions.add(partition)
        if len(self._partitions) > MAX_OPEN_PARTITIONS or len(self.open) >= MAX_OPEN_QUEUES:
            raise ConfigurationError(
                f"The name pattern spreads the records over too many files, such as {partition!r}. The limits are "
                f"{MAX_OPEN_PARTITIONS:,} partitions at a time, and {MAX_OPEN_QUEUES:,} with their slots and sources. "
                "Choose a field with fewer values, or give a time a format, as in {record[FIELD]:%Y-%m}."
            )

    def _touch(self, batch: Batch) -> Batch:
        if batch not in self._touched:
            self._touched[batch] = batch.mark()
        return batch

    # Finding queued records by their ids

    @property
    def tracks_ids(self) -> bool:
        return self._ids is not None

    def queued_ids(self) -> QueuedIds:
        if self._ids is None:
            ids = QueuedIds(self._queued)
            for batch in self._queued.values():
                first = 0
                for block in self.blocks_of(batch):
                    digests = [digest_of(text, batch.has_aliases) for text in stamped_ids(as_lines(bytes(block)))]
                    records = np.arange(first, first := first + len(digests))
                    ids.add_many(digests_as_fingerprints(digests), np.full(len(digests), batch.number), records)
            self._ids = ids
        return self._ids

    def amend(self, number: int, amendments: Iterable[Amendment]) -> None:
        self._touch(self.unstaged[number]).amendments |= dict.fromkeys(amendments)

    def _note_ids(self, ids: QueuedIds, added: Fingerprints, batch_numbers: Positions, placement: Placement) -> None:
        pieces = placement.piece_numbers[placement.piece_numbers >= 0]
        ends = np.bincount(pieces).cumsum()
        records = np.empty(len(pieces), np.intp)
        records[pieces.argsort(kind="stable")] = np.arange(len(pieces))
        records += (np.fromiter(map(attrgetter("records"), placement.batches), np.intp) - ends)[pieces]
        ids.add_many(added, batch_numbers, records)

    # Reading and storing batches

    def blocks_of(self, batch: Batch) -> Iterator[Chunk]:
        """Return a batch's lines as they are queued."""
        self.spool.wait()
        return queued_blocks(Contents.of(batch), self.spool.pieces_of(batch))

    def final_blocks_of(self, batch: Batch) -> Iterator[Chunk]:
        self.spool.wait()
        return final_blocks(Contents.of(batch), self.spool.pieces_of(batch), self.shape)

    def empty_spool(self) -> None:
        """Move the pieces of all unstaged batches into their own files."""
        shares = self.spool.take(self._touch(batch) for batch in self.unstaged.values() if batch.has_pieces)
        self.spool.wait()
        tasks = [self._pool.run(append_pieces, *share.arguments()) for share in shares]
        for share, task in zip(shares, tasks, strict=True):
            for batch, size in zip(share.batches, task.result(), strict=True):
                batch.file_bytes, batch.appends = size, batch.appends + 1

    # Which inputs the batches hold

    def note_feed(self, input_name: str, batch_numbers: Iterable[int]) -> None:
        self._feeds.append((input_name, batch_numbers))

    def assign_inputs(self) -> None:
        """Before a commit: note in each unstaged batch which inputs have fed it."""
        feeds, self._feeds, self._saved_feeds = self._feeds, [], 0
        for name, numbers in feeds if self.unstaged else ():
            for number in self.unstaged.keys() & numbers:
                self.unstaged[number].inputs[name] = None

    def holding(self, input_name: str) -> set[QueueKey]:
        fed = {number for name, numbers in self._feeds if name == input_name for number in numbers}
        return {key[:2] for key, batch in self.open.items() if input_name in batch.inputs or batch.number in fed}

    def savepoint(self) -> None:
        self._touched: dict[Batch, Mark] = {}
        """Each batch that changed since the savepoint, as it was then."""
        self._saved_feeds = len(self._feeds)
        self.spool.savepoint()

    def rollback(self, closed: set[Batch]) -> None:
        """Go back to the savepoint. `closed` has the batches that were closed at the savepoint already."""
        self.spool.rollback()
        with_pieces = self.spool.numbers_with_pieces() if self._touched else set()
        for batch, mark in reversed(self._touched.items()):
            batch.go_back(mark)
            batch.has_pieces = batch.number in with_pieces
            if self.open.get(batch.key) is batch:
                del self.open[batch.key]
            for batches in (self.unstaged, self._queued):
                batches.pop(batch.number, None)
        for batch in self._touched:
            if batch.records:
                self.unstaged[batch.number] = batch
                if batch not in closed:
                    self.open[batch.key] = self._queued[batch.number] = batch
        del self._feeds[self._saved_feeds :]
        self._touched, self._ids = {}, None
