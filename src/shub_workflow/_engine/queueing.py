"""How a block's chosen records enter their queues, and fill them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.block import Routing, Selection, Survey, queue_keys
from shub_workflow._engine.ids import PACKED
from shub_workflow._engine.stage import Stage


class Policy(NamedTuple):
    dedupe: bool
    routing: Routing
    batch_size: int
    batch_bytes: float
    seal: Callable[[str | None, str], None]


def absorbs(stage: Stage, item_id: bytes, keywords: Sequence[str], dedupe: bool) -> bool:
    """Whether a repeat ends here: merged into the queued first record, or dropped."""
    if stage.queues.merge_keywords(item_id, keywords) or dedupe:
        stage.ledger.balance.duplicates += 1
        return True
    return False


def make_room(stage: Stage, key: QueueKey, size: int, batch_bytes: float, seal: Callable[[Any, Any], None]) -> None:
    """Seal the queue if a record of this size would take it past the limit."""
    if stage.queues.plain_bytes(key) + size > batch_bytes:
        seal(*key)


class Queueing:
    """It goes a queue at a time, yet keywords reach just the records that they would if it went record by record."""

    def __init__(self, stage: Stage, selection: Selection, survey: Survey, policy: Policy) -> None:
        self._stage = stage
        self._queues = queues = stage.queues
        self._selection = selection
        self._survey = survey
        self._policy = policy
        self._lines = memoryview(selection.lines)
        self._ids = b""
        self._pack_ids_if_needed()
        self._inputs: list[str] = []
        if (files := survey.findings.file_numbers) is not None:
            self._inputs = list(map(queues.current_inputs.__getitem__, files[selection.positions].tolist()))

    def run(self) -> None:
        queues, selection, (dedupe, routing, batch_size, batch_bytes, _) = self._queues, self._selection, self._policy
        lines, inputs = self._lines, self._inputs
        keywords_at = {} if dedupe else selection.offered.by_position()
        for key, (first, last), (start, end) in zip(
            queue_keys(selection.queues, self._survey.sources, routing),
            pairwise(selection.bounds.tolist()),
            pairwise(selection.offsets[selection.bounds].tolist()),
            strict=True,
        ):
            if keywords_at and self._is_merged_instead(first, keywords_at):
                continue
            if queues.stays_within(key, last - first, end - start, batch_size, batch_bytes):
                queues.append(
                    key, lines[start:end], last - first, self._ids and self._ids_of(first, last), inputs[first:last]
                )
            else:
                self._fill(key, first, last)
        if dedupe:
            self._merge_offered(len(selection.offered.keywords))

    def _pack_ids_if_needed(self) -> None:
        if not self._ids and (self._selection.offered.keywords or self._queues.tracks_ids):
            self._ids = self._survey.fingerprints.take(self._selection.positions).packed()

    def _ids_of(self, first: int, last: int) -> bytes:
        return self._ids[first * PACKED.size : last * PACKED.size]

    def _is_merged_instead(self, record: int, keywords_at: dict[int, list[str]]) -> bool:
        own = keywords_at.get(position := self._selection.positions.item(record))
        if not own or not absorbs(self._stage, self._ids_of(record, record + 1), own, dedupe=False):
            return False
        self._stage.ledger.issued_by_source[self._survey.sources[self._survey.source_numbers[position]]] -= 1
        return True

    def _merge_offered(self, end: int, only_in: QueueKey | None = None) -> None:
        if end:
            positions, keywords = self._selection.offered
            self._queues.merge_many(self._survey.fingerprints.take(positions[:end]), keywords[:end], only_in)

    def _fill(self, key: QueueKey, first: int, last: int) -> None:
        """For a piece that fills its queue, perhaps several times."""
        queues, policy, offsets = self._queues, self._policy, self._selection.offsets
        while first < last:
            size = offsets[first + 1] - offsets[first]
            make_room(self._stage, key, size, policy.batch_bytes, partial(self._seal_at, first))
            limit = min(offsets[first] + policy.batch_bytes - queues.plain_bytes(key), offsets[last])
            fitting = int(offsets.searchsorted(int(limit), "right")) - 1 - first
            end = first + max(1, min(fitting, policy.batch_size - queues.size(key)))
            lines = self._lines[offsets[first] : offsets[end]]
            ids, inputs = self._ids_of(first, end), self._inputs[first:end]
            if queues.append(key, lines, end - first, ids, inputs) >= policy.batch_size:
                self._seal_at(end - 1, *key)
            first = end

    def _seal_at(self, record: int, slot: str | None, source: str) -> None:
        """The repeats that come before this record still find the queue open."""
        if self._policy.dedupe:
            earlier = self._selection.offered.positions.searchsorted(self._selection.positions[record])
            self._merge_offered(int(earlier), only_in=(slot, source))
        self._policy.seal(slot, source)
        self._pack_ids_if_needed()  # A hook may have looked an id up.
