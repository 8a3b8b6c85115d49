"""The open batches, one for each slot and source."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from shub_workflow._engine.batch import Batch, Mark, QueueKey
from shub_workflow._engine.keywords import ids_of, keyword_texts
from shub_workflow._engine.layout import ObjectNames
from shub_workflow._engine.spooler import Spooler
from shub_workflow._formats.compression import MEMBER_BYTES
from shub_workflow._formats.records import encode_line
from shub_workflow._formats.shape import KEYWORDS, Shape
from shub_workflow._signals import stop_request
from shub_workflow._storage.store import Chunk
from shub_workflow.errors import ConfigurationError

MAX_OPEN_QUEUES = 100_000
_MAX_BUFFERED_BYTES = 32 << 20


class _Saved(NamedTuple):
    mark: Mark
    buffer: list[bytes]
    chunks: int
    """How much of the buffer there was. It only grows, until it is replaced."""


class Queues:
    def __init__(self, spooler: Spooler, names: ObjectNames, scratch: str, shape: Shape) -> None:
        self.shape = shape
        self._keeps_keywords = shape.keeps(KEYWORDS)
        self.unseen_fields = {name: encode_line(name)[:-1] + b":" for name in shape.columns}
        """The chosen fields that no record has had so far."""
        self.open: dict[QueueKey, Batch] = {}
        self.current_input: str | None = None
        self._spooler = spooler
        self._names = names
        self._scratch = scratch
        self._buffered = 0
        self._touched: dict[Batch, _Saved] = {}
        """Each batch that changed since the savepoint, as it was then."""
        self._holders: dict[str, tuple[Batch, ...]] | None = None
        """Which batches hold an id. It costs memory for each queued record, so it exists only once it is needed."""
        self._ids_held: dict[Batch, list[str]] = {}

    @property
    def tracks_ids(self) -> bool:
        """Whether `append` needs to be told the ids."""
        return self._holders is not None

    def size(self, key: QueueKey) -> int:
        return batch.records if (batch := self.open.get(key)) else 0

    def plain_bytes(self, key: QueueKey) -> int:
        return batch.spooled_bytes + batch.buffered_bytes if (batch := self.open.get(key)) else 0

    def append(self, key: QueueKey, lines: Chunk, count: int, ids: Sequence[str]) -> int:
        """Add whole lines, and return how many records the queue now has."""
        batch = self.open.get(key) or self._start(key)
        self._remember(batch)
        if self.current_input is not None:
            batch.inputs[self.current_input] = None
        batch.buffer.append(bytes(lines))
        if self.unseen_fields:
            self.unseen_fields = {name: key for name, key in self.unseen_fields.items() if key not in batch.buffer[-1]}
        batch.buffered_bytes += len(lines)
        batch.records += count
        self._buffered += len(lines)
        if self._holders is not None:
            self._note_holder(batch, list(map(self.shape.id_in_queue, ids)) if self.shape.uses_aliases else ids)
        if batch.buffered_bytes >= MEMBER_BYTES:
            self.spool([batch])
        elif self._buffered > _MAX_BUFFERED_BYTES:
            average = self._buffered // len(self.open)
            self.spool([batch for batch in self.open.values() if batch.buffered_bytes >= average])
        return batch.records

    def holders(self, item_id: str) -> tuple[Batch, ...]:
        return self._tracked().get(self.shape.id_in_queue(item_id), ())

    def ids_in(self, key: QueueKey) -> list[str]:
        """As `Shape.id_in_queue` gives them."""
        self._tracked()
        return self._ids_held[self.open[key]] if key in self.open else []

    def merge_keywords(self, item_id: str, keywords: Any, only_in: QueueKey | None = None) -> bool:
        """Give a record's keywords to the queued records of its id, and say whether there are any."""
        batches = self.holders(item_id) if self._keeps_keywords else ()
        if only_in is not None:
            batches = tuple(batch for batch in batches if batch.key == only_in)
        if batches:
            merges = dict.fromkeys(zip(repeat(self.shape.id_in_queue(item_id)), keyword_texts(keywords)))
            for batch in batches:
                self._remember(batch)
                batch.merges |= merges
        return bool(batches)

    def line_blocks(self, batch: Batch) -> Iterator[list[bytes]]:
        with stop_request.shield():
            self._spooler.wait()
        return batch.line_blocks()

    def spool(self, batches: Iterable[Batch]) -> None:
        """Move the batches' buffers to their files. Small ones travel together."""
        with stop_request.shield():
            group: list[Batch] = []
            size = 0
            for batch in batches:
                if batch.buffer:
                    self._remember(batch)
                    group.append(batch)
                    size += batch.buffered_bytes
                if size >= MEMBER_BYTES:
                    self._spooler.spool(group)
                    self._buffered -= size
                    group, size = [], 0
            if group:
                self._spooler.spool(group)
                self._buffered -= size

    def close_batch(self, key: QueueKey) -> Batch:
        batch = self.open[key]
        self._remember(batch)
        self.spool([batch])
        del self.open[key]
        if self._holders is not None:
            for item_id in self._ids_held.pop(batch, ()):
                if len(holders := self._holders.pop(item_id)) > 1:
                    self._holders[item_id] = tuple(other for other in holders if other is not batch)
        return batch

    def savepoint(self) -> list[Batch]:
        """Return the batches that changed since the last one, closed or not."""
        changed, self._touched = list(self._touched), {}
        return changed

    def rollback(self) -> None:
        """The spooler must be idle."""
        for batch, saved in reversed(self._touched.items()):
            batch.go_back(saved.mark)
            batch.buffer = saved.buffer[: saved.chunks]
            batch.buffered_bytes = sum(map(len, batch.buffer))
            if batch.records:
                self.open[batch.key] = batch
            else:
                self.open.pop(batch.key, None)
                batch.discard_files()
        self._touched = {}
        self._buffered = sum(batch.buffered_bytes for batch in self.open.values())
        self._holders, self._ids_held = None, {}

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

    def _remember(self, batch: Batch) -> None:
        if batch not in self._touched:
            self._touched[batch] = _Saved(batch.mark(), batch.buffer, len(batch.buffer))

    def _tracked(self) -> dict[str, tuple[Batch, ...]]:
        if self._holders is None:
            self._holders = {}
            for batch in self.open.values():
                for lines in self.line_blocks(batch):
                    self._note_holder(batch, ids_of(lines))
        return self._holders

    def _note_holder(self, batch: Batch, ids: Sequence[str]) -> None:
        holders = self._tracked()
        gained: dict[str, tuple[Batch, ...]] = dict.fromkeys(ids, (batch,))
        for item_id in list(filter(holders.__contains__, gained)):
            if batch in holders[item_id]:
                del gained[item_id]
            else:
                gained[item_id] = (*holders[item_id], batch)
        holders |= gained
        self._ids_held.setdefault(batch, []).extend(gained)
