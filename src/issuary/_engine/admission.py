"""Admitting a block: ask the policy which of its records to write, count them, and add those to their queues.

Admitting has a fixed cost, which would outweigh the records of a small input. So the parts of a block are judged
first, input by input, and are then admitted at once. Nobody can see the stage in between: `Admission.stage` is the only
way to it, and admits whatever waits.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from issuary._engine.blocks.block import Block, Keys, QueueKey, Rules
from issuary._engine.blocks.collector import Collector
from issuary._engine.blocks.feed import Parsed
from issuary._engine.blocks.ids import Fingerprints
from issuary._engine.blocks.pool import BlockRef
from issuary._engine.config import ONE_QUEUE, Handling
from issuary._engine.output.spool import Placement
from issuary._engine.policy import Decision, Policy
from issuary._engine.stage import Stage
from issuary._formats.spans import Mask, Positions
from issuary._limits import limits
from issuary._signals import stop_request
from issuary._state.counters import Balance
from issuary._state.head import Receipt

_LONGEST_WAIT_SECS = 0.1
_FEWEST_RECORDS_TO_THIN = 256


class _Range(NamedTuple):
    """Records of one input in the waiting block."""

    input_name: str | None
    start: int
    end: int


class Admission:
    """Takes blocks in input order, so that the first record of an id is always the same."""

    def __init__(self, stage: Stage, policy: Policy) -> None:
        self.config, self.policy = stage.config, policy
        self.collector = Collector(policy.reading_columns)
        """Takes the records that are built in this process. Its last ones are of the current input."""
        self.counts = Balance()
        """What parsing has found in the current input."""
        self.input_name: str | None = None
        """The name of the current input, as the state has it."""
        self.stale_sources: set[str] = set()
        """The sources whose records in the current input are out of date. Those records are filtered out."""
        self._stage = stage
        self._counted = Balance()
        """How much of `counts` the ledger has."""
        self._block: BlockRef | None = None
        """The waiting block, if it is a parsed one."""
        self._block_starts: list[int] = []
        self._current: _Range | None = None
        self._ends_block = False
        self._finished: list[_Range] = []
        self._finished_counts = Balance()
        self._finished_records = 0
        self._waiting_since = 0.0
        self._is_admitting = self._is_closed = False
        self._has_savepoint = False
        """Whether the current work has touched the stage, so that undoing it takes a rollback."""
        self.configure(stage.config.handling)

    def flush(self) -> Stage:
        """Admit the waiting records, and give the current work a savepoint to go back to."""
        stage = self._stage
        if stage.failed or self._is_closed:
            return stage
        if not self._is_admitting:
            if self._finished or self._current or self.collector.ids:
                self._admit_waiting()
            if not self._has_savepoint:
                stage.savepoint()
                self._has_savepoint = True
        if self._has_savepoint and self.counts != self._counted:
            with stop_request.shield():
                stage.ledger.balance += self.counts - self._counted
                self._counted = self.counts + Balance()
        return stage

    @property
    def stage(self) -> Stage:
        """The stage, with all that has been read so far. A change to it is a part of the current work."""
        return self.flush()

    def configure(self, handling: Handling) -> None:
        """Handle the next records in another way."""
        stage = self.flush()
        self.handling = handling
        stage.lineage.dedupes = bool(handling.dedupe)
        stage.own_batches.drops_remembered_ids = bool(handling.dedupe) and self.policy.uses_history
        stage.own_batches.has_own_filter = handling.has_own_filter

    @property
    def checks_columns(self) -> bool:
        """Whether a record must fit a table's columns to be queued."""
        return self._stage.schema is not None and not self.config.output.has_own_writer

    def rules(self) -> Rules:
        """Return the rules for parsing records as they are read."""
        handling, config = self.handling, self.config
        rules = self.rules_for_made_lines()._replace(
            id_fields=handling.id_fields,
            required=handling.required,
            cleaning=config.cleaning,
            item_schema=config.item_schema,
            key_columns=self.policy.reading_columns,
            are_stamped=False,
            sought=self._stage.named_fields.sought,
        )
        if shape := self.policy.held_shape:
            return rules._replace(routing=ONE_QUEUE, shape=shape, columns=None, has_pointed_ids=False)
        return rules

    def rules_for_made_lines(self) -> Rules:
        """Return the rules for parsing the lines that a policy has held or made. They were checked as they came."""
        handling, stage, shape = self.handling, self._stage, self.config.output.shape
        rules = Rules(
            ("id",),
            (),
            handling.routing,
            shape,
            stage.schema.columns if stage.schema and self.checks_columns else None,
            key_columns=self.policy.key_columns,
            are_stamped=True,
            has_pointed_ids=stage.ids.has_pointed_ids,
        )
        if not (self.policy.uses_history or handling.routing.hashes_ids or shape.uses_aliases):
            return rules._replace(id_fields=())
        if shape.has_stamps:
            return rules
        return rules._replace(id_fields=handling.id_fields, cleaning=self.config.cleaning)

    @property
    def processed(self) -> int:
        """How many records of this run have an id. Asking for this admits none."""
        return self._stage.ledger.processed + self._waiting_records

    @property
    def _waiting_records(self) -> int:
        if not self._block:
            return len(self.collector.ids)
        return self._finished_records + (self._current.end - self._current.start if self._current else 0)

    # The current input

    def begin_input(self, name: str | None) -> None:
        """Keep the work so far, and begin the next: that of an input or, with None, any other."""
        self._stage.user_state.savepoint()
        if self._has_savepoint or self.counts != self._counted:
            self.flush()
        self.input_name = name and self._stage.inputs.stored_name(name)
        self.counts, self._counted, self._has_savepoint = Balance(), Balance(), False

    def add(self, parsed: Parsed) -> bool:
        """Take a part's records. False, with nothing taken, if some do not fit the columns of a table."""
        with stop_request.shield():
            summary = parsed.block.summary()
            if self._current or self.collector.ids or (self._block and parsed.block is not self._block):
                self._admit_waiting()
            if parsed.block is not self._block:
                self._block_starts = [0, *np.cumsum([part.records for part in summary.parts]).tolist()]
            own = _Range(self.input_name, *self._block_starts[parsed.number : parsed.number + 2])
            if not summary.fits_columns and not self._widen_columns(parsed.block, own):
                return False
            self._block, self._current, self._ends_block = parsed.block, own, parsed.number + 1 == len(summary.parts)
        return True

    def queue(self, block: BlockRef) -> bool:
        """Queue a block of lines that a policy has made. False, with nothing taken, if some do not fit a table."""
        summary = block.summary()
        self.flush()
        own = _Range(None, 0, len(summary.keys.sizes))
        if not summary.fits_columns and not self._widen_columns(block, own):
            return False
        if own.end:
            with self._admitting():
                self._place(block, summary.keys, None, [own])
        return True

    def release_worker(self) -> None:
        """Admit a parsed part of a long input now, as the worker that has its bytes is waiting."""
        if not self.collector.ids:
            self.flush()

    def before_collecting(self, is_within_part: bool = False) -> None:
        """Make room for collected records. A part is cut only if it grows very large, as its rest would pack badly."""
        if self._block or self._collected_blocks >= (5 if is_within_part else 1):
            self._admit_waiting()

    @property
    def _collected_blocks(self) -> float:
        return len(self.collector.lines) / limits.least_block_bytes

    def finish_input(self, name: str, receipt: Receipt | None) -> None:
        """Make an input count: all of it, or the part that a partial receipt describes."""
        stage = self._stage
        with stop_request.shield():
            stage.user_state.savepoint()  # The one step that can refuse, so it comes before the input counts.
            is_whole = not (receipt and receipt.is_partial)
            is_batch = is_whole and receipt and receipt.batch_id
            if self._has_savepoint or self.handling.has_batch_hooks or not is_whole or is_batch:
                self.flush()
                if receipt and is_batch and receipt.batch_id not in stage.history.batch_ids:
                    stage.history.batch_ids.add(receipt.batch_id)
            else:
                self._waiting_since = self._waiting_since if self._finished else time.monotonic()
                self._finished.append(own := self._take_current() or _Range(self.input_name, 0, 0))
                self._finished_records += own.end - own.start
                self._finished_counts += self.counts - self._counted
                self._counted = self.counts + Balance()
            if is_whole:
                stage.inputs.finish(name, receipt)
                self.input_name = None
            elif receipt:
                stage.inputs.receipts[name] = receipt
            self._has_savepoint = False
            is_complete = self._ends_block if self._block else self._collected_blocks >= 1
            if self._finished and (is_complete or time.monotonic() > self._waiting_since + _LONGEST_WAIT_SECS):
                self._admit_waiting()

    def abandon_input(self) -> None:
        """Undo the current work: all since the last input or commit."""
        with stop_request.shield():
            self._current, self.input_name = None, None
            self.collector.truncate(self._collected_and_finished)
            self.counts, self._counted = Balance(), Balance()
            if self._has_savepoint and not self._stage.failed:
                self._stage.rollback()
            self._has_savepoint = False
            self._stage.user_state.rollback()

    # Sealing and committing

    def seal_queue(self, key: QueueKey) -> None:
        stage = self.stage
        with stage.changing():
            stage.seal(stage.queues.close(key))

    def commit_is_due(self) -> bool:
        return self._stage.commit_is_due(self.handling.commit_interval_secs)

    @property
    def has_failed(self) -> bool:
        return self._stage.failed

    def close(self) -> None:
        """Admit nothing more. The stage can still be looked at."""
        self._is_closed = True

    def commit(self, retire: bool, at_rest: bool) -> None:
        with stop_request.shield():
            self.stage.commit(retire, at_rest)
            self.flush()
            self._has_savepoint = False

    # Admitting

    @property
    def _collected_and_finished(self) -> int:
        return 0 if self._block else max((own.end for own in self._finished[-1:]), default=0)

    def _take_current(self) -> _Range | None:
        current, self._current = self._current, None
        if not self._block:
            return _Range(self.input_name, self._collected_and_finished, len(self.collector.ids))
        return current

    @contextmanager
    def _admitting(self) -> Iterator[None]:
        was_admitting, self._is_admitting = self._is_admitting, True
        try:
            with self._stage.changing(may_stop=False):
                yield
        finally:
            self._is_admitting = was_admitting

    def _admit_waiting(self) -> None:
        stage = self._stage
        with self._admitting():
            current, finished, self._finished = self._take_current(), self._finished, []
            block, self._block, self._finished_records = self._block, None, 0
            if not block and self.collector.ids:
                collected = self.collector.take_block([], self.rules()._replace(columns=None))
                block = stage.pool.local(lambda: collected)
            if block:
                self._admit(block, finished)
            stage.ledger.balance += self._finished_counts
            self._finished_counts = Balance()
            if block and current and current.end > current.start:
                if not self._has_savepoint:
                    stage.savepoint()
                    self._has_savepoint = True
                self._admit(block, [current])

    def _admit(self, block: BlockRef, ranges: list[_Range]) -> None:
        stage, keys, positions = self._stage, block.summary().keys, None
        sizes = [end - start for _, start, end in ranges]
        if not sum(sizes):
            return
        if sum(sizes) < len(keys.sizes):
            positions = np.concatenate([np.arange(start, end) for _, start, end in ranges])
            keys = keys.take(positions)
        if stale := self.stale_sources:
            current = np.isin(keys.source_numbers, [n for n, name in enumerate(keys.sources) if name not in stale])
            stage.ledger.count_stale(len(current) - int(current.sum()))
            positions = current.nonzero()[0] if positions is None else positions[current]
            keys, ranges = keys.take(current.nonzero()[0]), [_Range(ranges[0].input_name, 0, len(positions))]
            if not len(positions):
                return
        counts = np.bincount(keys.source_numbers, minlength=len(keys.sources)).tolist()
        stage.named_fields.note(block.summary().sightings)
        self.policy.note(keys, counts)
        stage.ledger.processed += len(keys.sizes)
        stage.ledger.processed_by_source.update(
            {source: count for source, count in zip(keys.sources, counts, strict=True) if count}
        )
        if self.policy.held_shape:
            self.policy.hold(block, np.arange(len(keys.sizes)) if positions is None else positions, keys)
        else:
            self._place(block, keys, positions, ranges)

    def _place(self, block: BlockRef, keys: Keys, positions: Positions | None, ranges: list[_Range]) -> None:
        stage, output = self._stage, self.config.output
        is_repeat, amendments = self._decide(keys, stage.ids.add_many)
        placement, filled = stage.placer.place(keys, is_repeat, amendments, self.handling.routing, self.handling.dedupe)
        is_rewritten = amendments is not None or output.shape.uses_aliases or output.shape.changes_names
        is_final = output.lines_format and not is_rewritten
        stage.queues.spool.add_block(block, placement, positions, output.codec if is_final else None)
        self._count(keys, is_repeat, placement)
        self._note_feeds(ranges, placement)
        for batch in sorted(filled, key=lambda batch: (filled[batch], batch.number)):
            stage.seal(batch)
        stage.write_behind()

    def _decide(self, keys: Keys, find_new: Callable[[Fingerprints], Mask]) -> Decision:
        if not self.policy.uses_history:
            return self.policy.decide(keys, np.ones(len(keys.sizes), bool))
        return self.policy.decide(keys, find_new(self._stage.ids.as_stored(keys.fingerprints, keys.pointed)))

    def _count(self, keys: Keys, is_repeat: Mask, placement: Placement) -> None:
        ledger, is_written = self._stage.ledger, placement.piece_numbers >= 0
        kinds = keys.source_numbers.astype(np.intp) * 4 + is_repeat * np.uint8(2) + is_written
        counts = np.bincount(kinds, minlength=4 * len(keys.sources)).reshape(-1, 4).tolist()
        for source, (_, first, dropped, repeated) in zip(keys.sources, counts, strict=True):
            ledger.balance.duplicates += dropped
            if dropped or repeated:
                ledger.repeats_by_source[source] += dropped + repeated
            if first or repeated:
                ledger.issued_by_source[source] += first + repeated

    def _note_feeds(self, ranges: list[_Range], placement: Placement) -> None:
        batches, _, piece_numbers = placement
        # The last stands for no batch.
        numbers, start = np.array([*(batch.number for batch in batches), 0]), 0
        for name, first, end in ranges:
            size = end - first
            pieces, start = piece_numbers[start : start + size], start + size
            if name and size:
                is_long = size >= _FEWEST_RECORDS_TO_THIN
                fed = (
                    numbers[:-1][np.bincount(pieces + 1, minlength=len(numbers))[1:] > 0]
                    if is_long
                    else numbers[pieces]
                )
                self._stage.queues.note_feed(name, fed.data)

    def _widen_columns(self, block: BlockRef, own: _Range) -> bool:
        """Try to make the table's columns fit those of these records that would be written."""
        stage, positions = self.stage, np.arange(own.start, own.end)
        assert stage.schema
        if self.handling.dedupe:
            positions = positions[~self._decide(block.summary().keys.take(positions), stage.ids.would_be_new).is_repeat]
        return not len(positions) or stage.schema.admit_all(block.call(Block.final_lines, positions).result())
