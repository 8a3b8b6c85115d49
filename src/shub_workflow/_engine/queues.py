"""The open batches, one for each slot and source. An id is given as its packed fingerprint."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import msgspec

from shub_workflow._engine.batch import SMALL_MEMBER_BYTES, Batch, Mark, QueueKey
from shub_workflow._engine.holders import Holders
from shub_workflow._engine.ids import Fingerprints, pack_digest
from shub_workflow._engine.keywords import Merge, ids_of
from shub_workflow._engine.layout import ObjectNames
from shub_workflow._engine.parking import Parked, park
from shub_workflow._engine.spooler import Spooler
from shub_workflow._formats.compression import MEMBER_BYTES
from shub_workflow._formats.records import encode_line
from shub_workflow._formats.shape import KEYWORDS, Shape
from shub_workflow._signals import stop_request
from shub_workflow._storage.store import Chunk
from shub_workflow.errors import ConfigurationError

MAX_OPEN_QUEUES = 100_000
_MAX_BUFFERED_BYTES = 32 << 20
_MOST_PARKINGS = 12
"""Then all is compressed, which bounds the disk that parked lines take."""


class _Saved(msgspec.Struct, gc=False):
    mark: Mark
    parked: tuple[Parked, ...]
    buffer: list[bytes]
    chunks: int
    """How much of the buffer there was. It only grows, until it is replaced."""
    waiting_bytes: int


class Queues:
    def __init__(self, spooler: Spooler, names: ObjectNames, scratch: str, shape: Shape) -> None:
        self.shape = shape
        self.unseen_fields = {name: encode_line(name)[:-1] + b":" for name in shape.columns}
        """The chosen fields that no record has had so far."""
        self.open: dict[QueueKey, Batch] = {}
        self.current_inputs: Sequence[str] = ()
        """The input in hand, or those of a bundle."""
        self._spooler = spooler
        self._names = names
        self._scratch = scratch
        self._buffered = self._parkings = 0
        self._touched: dict[Batch, _Saved] = {}
        """Each batch that changed since the savepoint, as it was then."""
        self._holders: Holders | None = None
        """It costs memory for each queued record, so it exists only once it is needed."""

    @property
    def tracks_ids(self) -> bool:
        """Whether `append` needs to be told the ids."""
        return self._holders is not None

    def size(self, key: QueueKey) -> int:
        return batch.records if (batch := self.open.get(key)) else 0

    def plain_bytes(self, key: QueueKey) -> int:
        return batch.spooled_bytes + batch.waiting_bytes if (batch := self.open.get(key)) else 0

    def stays_within(self, key: QueueKey, count: int, size: int, most_records: int, most_bytes: float) -> bool:
        """Whether the queue is not yet full after gaining so many records and bytes."""
        if batch := self.open.get(key):
            count, size = count + batch.records, size + batch.spooled_bytes + batch.waiting_bytes
        return count < most_records and size <= most_bytes

    def append(self, key: QueueKey, lines: Chunk, count: int, ids: bytes, inputs: Sequence[str] = ()) -> int:
        """Add whole lines, and return how many records the queue now has. `inputs` are the lines', in a bundle."""
        batch, chunk = self.open.get(key) or self._start(key), bytes(lines)
        if batch not in self._touched:
            self._remember(batch)
        for name in inputs or self.current_inputs:
            batch.inputs[name] = None
        batch.buffer.append(chunk)
        batch.waiting_bytes += len(chunk)
        batch.records += count
        self._buffered += len(chunk)
        if self.unseen_fields:
            self.unseen_fields = {name: key for name, key in self.unseen_fields.items() if key not in chunk}
        if self._holders is not None:
            self._holders.add(batch, batch.records - count, ids)
        if batch.waiting_bytes >= MEMBER_BYTES:
            self._spool([batch])
        elif self._buffered > _MAX_BUFFERED_BYTES:
            self._free_memory()
        return batch.records

    def holds(self, key: QueueKey, item_id: bytes) -> bool:
        return any(batch.key == key for batch, _ in self._tracked().of(item_id))

    def merge_keywords(self, item_id: bytes, keywords: Sequence[str], only_in: QueueKey | None = None) -> bool:
        """Give `keyword_texts` to the queued records of the id, and say whether there are any."""
        if not keywords or not self.shape.keeps(KEYWORDS):
            return False
        holders = [holder for holder in self._tracked().of(item_id) if only_in in (None, holder[0].key)]
        for batch, record in holders:
            self._note_merges(batch, zip(repeat(record), keywords))
        return bool(holders)

    def merge_many(self, ids: Fingerprints, keywords: Sequence[str], only_in: QueueKey | None = None) -> None:
        """As `merge_keywords`, with one keyword for each id."""
        if keywords and self.shape.keeps(KEYWORDS):
            for batch, positions, records in self._tracked().of_many(ids):
                if only_in in (None, batch.key):
                    self._note_merges(batch, zip(records, map(keywords.__getitem__, positions), strict=True))

    def line_blocks(self, batch: Batch) -> Iterator[list[bytes]]:
        with stop_request.shield():
            self._spooler.wait()
        return batch.line_blocks()

    def spool_all(self) -> None:
        self._spool(self.open.values())
        self._parkings = 0

    def close_batch(self, key: QueueKey) -> Batch:
        batch = self.open[key]
        self._remember(batch)
        self._spool([batch])
        del self.open[key]
        if self._holders is not None:
            self._holders.remove(batch)
        return batch

    def savepoint(self) -> None:
        self._touched = {}

    def rollback(self) -> None:
        """The spooler must be idle."""
        for batch, saved in reversed(self._touched.items()):
            batch.go_back(saved.mark)
            batch.parked, batch.buffer = saved.parked, saved.buffer[: saved.chunks]
            batch.waiting_bytes = saved.waiting_bytes
            if batch.records:
                self.open[batch.key] = batch
            else:
                self.open.pop(batch.key, None)
                batch.discard_files()
        self._touched = {}
        self._buffered = sum(batch.buffered_bytes for batch in self.open.values())
        self._holders = None

    def _start(self, key: QueueKey) -> Batch:
        if len(self.open) >= MAX_OPEN_QUEUES:
            raise ConfigurationError(
                f"The records ask for more than {MAX_OPEN_QUEUES:,} queues, one for each slot and source (such as "
                f"{key[1]!r}). Set separate_output_by_source = False, or pass --mix-sources to the command."
            )
        batch = Batch(self._names.next(), key, self._scratch)
        self._remember(batch)
        self.open[key] = batch
        return batch

    def _spool(self, batches: Iterable[Batch]) -> None:
        with stop_request.shield():
            for batch in batches:
                if batch.waiting_bytes:
                    self._let_go_of_buffer(batch)
                    self._buffered -= batch.buffered_bytes
                    self._spooler.spool(batch)

    def _free_memory(self) -> None:
        """Lines that would make a small member, which packs badly, are parked instead."""
        if self._parkings == _MOST_PARKINGS:
            return self.spool_all()
        with stop_request.shield():
            self._spool(batch for batch in self.open.values() if batch.waiting_bytes >= 2 * SMALL_MEMBER_BYTES)
            batches = [batch for batch in self.open.values() if batch.buffer]
            places = park((b"".join(batch.buffer) for batch in batches), self._scratch)
            for batch, parked in zip(batches, places, strict=True):
                self._let_go_of_buffer(batch)
                batch.parked, batch.buffer = (*batch.parked, parked), []
            self._buffered = 0
            self._parkings += 1
        return None

    def _remember(self, batch: Batch) -> None:
        if batch not in self._touched:
            self._touched[batch] = _Saved(
                batch.mark(), batch.parked, batch.buffer, len(batch.buffer), batch.waiting_bytes
            )

    def _note_merges(self, batch: Batch, merges: Iterable[Merge]) -> None:
        self._remember(batch)
        batch.merges |= dict.fromkeys(merges)

    def _let_go_of_buffer(self, batch: Batch) -> None:
        """It is about to be replaced, and a rollback needs only the start of it."""
        self._remember(batch)
        if (saved := self._touched[batch]).buffer is batch.buffer:
            saved.buffer = batch.buffer[: saved.chunks]

    def _tracked(self) -> Holders:
        if self._holders is None:
            holders = Holders()
            for batch in self.open.values():
                record = 0
                for lines in self.line_blocks(batch):
                    holders.add(batch, record, b"".join(map(pack_digest, map(self.shape.digest_of, ids_of(lines)))))
                    record += len(lines)
            self._holders = holders
        return self._holders
