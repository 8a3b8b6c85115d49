"""The owner's side of a block: have the policy decide, count, and queue. An input counts wholly or not at all.

Deciding has a fixed cost, which would outweigh a small input's records. So inputs that are known to be sound wait
here until their block is complete, or until something needs to see the stage as it is. Only then is a savepoint made.
"""

import time
from typing import NamedTuple

import numpy as np

from issuary._engine.blocks.block import Block, Keys, Rules
from issuary._engine.blocks.collector import Collector
from issuary._engine.blocks.feed import Parsed
from issuary._engine.blocks.pool import BlockRef
from issuary._engine.config import Gathering, Routing, RunConfig
from issuary._engine.policies.changes import count_changes
from issuary._engine.policies.keep_all import KeepAll
from issuary._engine.policies.keep_first import KeepFirst
from issuary._engine.policies.keywords import MergeKeywords
from issuary._engine.policies.policy import Decision, Policy
from issuary._engine.policies.sifting import sift
from issuary._engine.stage import Stage
from issuary._engine.state.counters import Balance
from issuary._engine.state.head import Receipt
from issuary._formats.schema import Columns
from issuary._formats.shape import KEYWORDS
from issuary._formats.spans import Positions
from issuary._limits import limits
from issuary._signals import stop_request

_LONGEST_WAIT_SECS = 0.1
_FEWEST_RECORDS_TO_THIN = 256


class _Range(NamedTuple):
    """Records of one input in the waiting block."""

    input_name: str | None
    start: int
    end: int


class Intake:
    """Blocks count in input order, so the first record of an id is always the same."""

    def __init__(self, stage: Stage, config: RunConfig) -> None:
        self.collector = Collector()
        """For hooks in this process. What it holds beyond the finished inputs is of the input in hand."""
        self.counts = Balance()
        """What parsing has found in the input in hand."""
        self.input_name: str | None = None
        """That of the input in hand, as the state has it."""
        self.gathering = stage.config.rounds.gathering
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
        self._has_savepoint = False
        """Whether the work in hand has touched the stage, so that undoing it takes a rollback."""
        self.configure(config)

    def configure(self, config: RunConfig) -> None:
        """Nothing may be waiting."""
        stage, self._config = self._stage, config
        shape, stage.lineage.dedupes = stage.queues.shape, bool(config.dedupe)
        merges = shape.has_stamps and shape.keeps(KEYWORDS)
        self.policy: Policy = KeepFirst(stage.ids, stage.queues, config.dedupe)
        if stage.config.rounds.tracks_changes:
            self.policy = KeepAll(stage.queues)
        elif merges:
            self.policy = MergeKeywords(stage.ids, stage.queues, config.dedupe, stage.schema)

    @property
    def checks_columns(self) -> bool:
        """Whether a record must fit a table's columns to be queued."""
        return self._stage.schema is not None and not self._stage.config.output.has_own_writer

    def rules(self) -> Rules:
        """For records as they are read."""
        config, of_stage = self._config, self._stage.config
        rules = Rules(config.id_fields, config.required, config.routing, of_stage.output.shape, self._columns)._replace(
            cleaning=of_stage.cleaning, item_schema=of_stage.item_schema, is_checked=bool(of_stage.rounds.checks)
        )
        rules = rules._replace(has_pointed_ids=self._stage.ids.has_pointed_ids, sought=self._stage.named_fields.sought)
        if gathering := self.gathering:
            unrouted = Routing(1, None, False, *config.routing[3:5])
            return rules._replace(routing=unrouted, shape=gathering.shape, columns=None, gathering=gathering)
        return rules

    def output_rules(self) -> Rules:
        """For gathered records that are passed on."""
        config, of_stage = self._config, self._stage.config
        shape = of_stage.output.shape
        rules = Rules(("id",), (), config.routing, shape, self._columns, were_gathered=True)
        rules = rules._replace(has_pointed_ids=self._stage.ids.has_pointed_ids)
        if of_stage.rounds.tracks_changes and not config.routing.hashes_ids and not shape.uses_aliases:
            return rules._replace(id_fields=())
        return rules if shape.has_stamps else rules._replace(id_fields=config.id_fields, cleaning=of_stage.cleaning)

    @property
    def _columns(self) -> Columns | None:
        return self._stage.schema.columns if self._stage.schema and self.checks_columns else None

    @property
    def waiting_records(self) -> int:
        if not self._block:
            return len(self.collector.ids)
        return self._finished_records + (self._current.end - self._current.start if self._current else 0)

    # The input in hand

    def begin_input(self, name: str | None) -> None:
        self._stage.user_state.savepoint()
        if self._has_savepoint or self.counts != self._counted:
            self.settle_counts()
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
        """As `add`, for a whole block of gathered records, and at once."""
        summary, stage = block.summary(), self.settle()
        own = _Range(None, 0, len(summary.keys.sizes))
        if not summary.fits_columns and not self._widen_columns(block, own):
            return False
        if own.end:
            with stage.changing(may_stop=False):
                self._place(block, summary.keys, None, [own])
        return True

    def before_collecting(self, is_within_part: bool = False) -> None:
        """A part is cut only if it grows very large, as the rest of it would make a block that packs badly."""
        if self._block or self._collected_blocks >= (5 if is_within_part else 1):
            self._admit_waiting()

    @property
    def _collected_blocks(self) -> float:
        return len(self.collector.lines) / limits.least_block_bytes

    def finish_input(self, name: str, receipt: Receipt | None) -> None:
        """From here on it counts, or the part of it that a partial receipt describes."""
        stage = self._stage
        with stop_request.shield():
            stage.user_state.savepoint()  # The one step that can refuse, so it comes before the input counts.
            is_whole = not (receipt and receipt.is_partial)
            is_batch = is_whole and receipt and receipt.batch_id
            if self._has_savepoint or self._config.has_batch_hooks or not is_whole or is_batch:
                self.settle_counts()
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
        """Undo the work in hand: all since the last input or commit."""
        with stop_request.shield():
            self._current, self.input_name = None, None
            self.collector.truncate(self._collected_and_finished)
            self.counts, self._counted = Balance(), Balance()
            if self._has_savepoint and not self._stage.failed:
                self._stage.rollback()
            self._has_savepoint = False
            self._stage.user_state.rollback()

    # Bringing the stage up to date

    def settle(self) -> Stage:
        """For whatever is to read or change the stage, as a part of the work in hand."""
        if self._finished or self._current or self.collector.ids:
            self._admit_waiting()
        if not self._has_savepoint:
            self._stage.savepoint()
            self._has_savepoint = True
        return self._stage

    def settle_counts(self) -> Stage:
        """As `settle`, with the ledger too."""
        stage = self.settle()
        with stop_request.shield():
            stage.ledger.balance += self.counts - self._counted
            self._counted = self.counts + Balance()
        return stage

    def commit(self, retire: bool, at_rest: bool) -> None:
        with stop_request.shield():
            self.settle_counts().commit(retire, at_rest)
            self.settle_counts()
            self._has_savepoint = False

    @property
    def _collected_and_finished(self) -> int:
        return 0 if self._block else max((own.end for own in self._finished[-1:]), default=0)

    def _take_current(self) -> _Range | None:
        current, self._current = self._current, None
        if not self._block:
            return _Range(self.input_name, self._collected_and_finished, len(self.collector.ids))
        return current

    def _admit_waiting(self) -> None:
        stage = self._stage
        with stage.changing(may_stop=False):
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
        if stale := stage.rounds.stale_sources:
            current = np.isin(keys.source_numbers, [n for n, name in enumerate(keys.sources) if name not in stale])
            stage.ledger.count_stale(len(current) - int(current.sum()))
            positions = current.nonzero()[0] if positions is None else positions[current]
            keys, ranges = keys.take(current.nonzero()[0]), [_Range(ranges[0].input_name, 0, len(positions))]
            if not len(positions):
                return
        counts = np.bincount(keys.source_numbers, minlength=len(keys.sources)).tolist()
        stage.named_fields.note(block.summary().sightings)
        stage.rounds.count_block(keys, counts)
        stage.ledger.processed += len(keys.sizes)
        stage.ledger.processed_by_source.update(
            {s: count for s, count in zip(keys.sources, counts, strict=True) if count}
        )
        if keys.are_changes is not None and keys.are_changes.any():
            stage.rounds.state.passes_changes = True
        if self.gathering:
            self._gather(block, keys, np.arange(len(keys.sizes)) if positions is None else positions, self.gathering)
        else:
            self._place(block, keys, positions, ranges)

    def _gather(self, block: BlockRef, keys: Keys, positions: Positions, gathering: Gathering) -> None:
        stage, rounds = self._stage, self._stage.rounds
        if not gathering.comparison or gathering.keep == "max":
            rounds.gather(block, positions, keys)
            return
        # Releasing a held round changes the known records, so a later round must keep all of its own.
        sifted = sift(stage.known, keys, {held.report.source for held in rounds.state.held})
        unchanged = keys.source_numbers[sifted.is_unchanged]
        count_changes(stage.ledger, lambda source: rounds.tally(source).changes, "unchanged", keys.sources, unchanged)
        stage.ledger.count_repeats(keys.sources, np.bincount(keys.source_numbers[sifted.is_repeat]).tolist())
        rounds.gather(block, positions[sifted.is_gathered], keys.take(sifted.is_gathered.nonzero()[0]), sifted.ranks)

    def _place(self, block: BlockRef, keys: Keys, positions: Positions | None, ranges: list[_Range]) -> None:
        stage = self._stage
        decision = self.policy.decide(keys, self._config.routing)
        output = stage.config.output
        is_rewritten = keys.keywords is not None or output.shape.uses_aliases or output.shape.changes_names
        is_final = output.lines_format and not is_rewritten
        stage.queues.spool.add_block(block, decision.placement, positions, output.codec if is_final else None)
        self._count(keys, decision)
        self._note_feeds(ranges, decision)
        for batch in sorted(decision.filled, key=lambda batch: (decision.filled[batch], batch.number)):
            stage.seal(batch)
        stage.write_behind()

    def _count(self, keys: Keys, decision: Decision) -> None:
        ledger, is_written = self._stage.ledger, decision.placement.piece_numbers >= 0
        kinds = keys.source_numbers.astype(np.intp) * 4 + decision.is_repeat * np.uint8(2) + is_written
        counts = np.bincount(kinds, minlength=4 * len(keys.sources)).reshape(-1, 4).tolist()
        for source, (_, first, dropped, repeated) in zip(keys.sources, counts, strict=True):
            ledger.balance.duplicates += dropped
            for counter, count in (
                (ledger.repeats_by_source, dropped + repeated),
                (ledger.issued_by_source, first + repeated),
            ):
                if count:
                    counter[source] += count

    def _note_feeds(self, ranges: list[_Range], decision: Decision) -> None:
        batches, _, piece_numbers = decision.placement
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
        """Only the records that would be written count."""
        stage, positions = self.settle(), np.arange(own.start, own.end)
        assert stage.schema
        if self._config.dedupe and not stage.config.rounds.tracks_changes:
            keys = block.summary().keys.take(positions)
            are_new = stage.ids.would_be_new(stage.ids.as_stored(keys.fingerprints, keys.pointed))
            positions = positions[~keys.repeats_given(are_new)]
        return not len(positions) or stage.schema.admit_all(block.call(Block.final_lines, positions).result())
