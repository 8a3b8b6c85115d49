"""How a block's chosen records enter their queues, and fill them."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.block import Routing, Selection, Survey, queue_keys
from shub_workflow._engine.stage import Stage


class Policy(NamedTuple):
    dedupe: bool
    routing: Routing
    batch_size: int
    batch_bytes: float
    seal: Callable[[str | None, str], None]


def absorbs(stage: Stage, item_id: str, keywords: str, dedupe: bool) -> bool:
    """Whether a repeat ends here: merged into the queued first record, or dropped."""
    if (keywords and stage.queues.merge_keywords(stage.queues.as_queued([item_id]), [keywords])) or dedupe:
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
        self._repeated_ids = queues.as_queued(selection.repeats.ids)
        self._inputs: list[str] = []
        if (files := survey.findings.file_numbers) is not None:
            self._inputs = list(map(queues.current_inputs.__getitem__, files[selection.positions].tolist()))

    def run(self) -> None:
        queues, selection, (dedupe, routing, batch_size, batch_bytes, _) = self._queues, self._selection, self._policy
        lines, ids, inputs = self._lines, selection.ids, self._inputs
        written_repeats = (
            {} if dedupe else {position: number for number, position in enumerate(selection.repeats.positions)}
        )
        for key, (first, last), (start, end) in zip(
            queue_keys(selection.queues, self._survey.sources, routing),
            pairwise(selection.bounds.tolist()),
            pairwise(selection.offsets[selection.bounds].tolist()),
            strict=True,
        ):
            if written_repeats and self._is_merged_instead(written_repeats.get(selection.positions[first])):
                continue
            if queues.stays_within(key, last - first, end - start, batch_size, batch_bytes):
                queues.append(key, lines[start:end], last - first, ids[first:last], inputs[first:last])
            else:
                self._fill(key, first, last)
        if dedupe:
            queues.merge_keywords(self._repeated_ids, selection.repeats.keywords)

    def _is_merged_instead(self, repeat: int | None) -> bool:
        positions, ids, keywords = self._selection.repeats
        if repeat is None or not absorbs(self._stage, ids[repeat], keywords[repeat], dedupe=False):
            return False
        self._stage.ledger.issued_by_source[self._survey.sources[self._survey.source_numbers[positions[repeat]]]] -= 1
        return True

    def _fill(self, key: QueueKey, first: int, last: int) -> None:
        """For a piece that fills its queue, perhaps several times."""
        queues, policy, offsets, ids = self._queues, self._policy, self._selection.offsets, self._selection.ids
        while first < last:
            size = offsets[first + 1] - offsets[first]
            make_room(self._stage, key, size, policy.batch_bytes, partial(self._seal_at, first))
            limit = min(offsets[first] + policy.batch_bytes - queues.plain_bytes(key), offsets[last])
            fitting = int(offsets.searchsorted(int(limit), "right")) - 1 - first
            end = first + max(1, min(fitting, policy.batch_size - queues.size(key)))
            lines = self._lines[offsets[first] : offsets[end]]
            if queues.append(key, lines, end - first, ids[first:end], self._inputs[first:end]) >= policy.batch_size:
                self._seal_at(end - 1, *key)
            first = end

    def _seal_at(self, record: int, slot: str | None, source: str) -> None:
        """The repeats that come before this record still find the queue open."""
        if self._policy.dedupe:
            positions, _, keywords = self._selection.repeats
            earlier = bisect_left(positions, self._selection.positions[record])
            self._queues.merge_keywords(self._repeated_ids[:earlier], keywords[:earlier], only_in=(slot, source))
        self._policy.seal(slot, source)
