"""A stage's state, and the order in which it changes.

Work happens between savepoints, and counts wholly or leaves no trace. A commit makes the latest savepoint durable, and
only then shows its batches and lets go of its inputs.
"""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Protocol

from msgspec.structs import replace

from issuary._engine.blocks.pool import Pool
from issuary._engine.checks.named_fields import NamedFields
from issuary._engine.clean_ids import as_stored
from issuary._engine.config import StageConfig
from issuary._engine.history.history import History
from issuary._engine.history.own_batches import OwnBatches
from issuary._engine.lineage import LineageKeeper
from issuary._engine.output.batch import Batch
from issuary._engine.output.checkpoint import Checkpoint
from issuary._engine.output.outbox import Outbox
from issuary._engine.output.placing import Placer
from issuary._engine.output.publishing import Publisher, destination_of
from issuary._engine.output.queues import Queues
from issuary._engine.output.schema import Tables
from issuary._engine.output.unstaged import UnstagedBatches
from issuary._engine.parts import Claim, Part, Stored, Undoable
from issuary._engine.policy import Policy
from issuary._engine.rejects.judging import Rejects
from issuary._engine.rejects.stored import whole_copy_of
from issuary._engine.sink import Sink, Target
from issuary._signals import Stopped, stop_request
from issuary._state import claim
from issuary._state.counters import Ledger
from issuary._state.head import Delivery, Head, head_of
from issuary._state.inputs import Inputs
from issuary._state.journal import Journal
from issuary._state.layout import REJECTED, STAGING
from issuary._state.states import State, keeping_up
from issuary._state.user_state import UserState
from issuary.errors import StateError


class StageOwner(Protocol):
    """What lies outside the stage's own state. After a crash each call can come a second time."""

    def reach(self, step: str) -> None:
        """A step of a commit is done. A test may crash here."""

    def accept_ids(self, path: str) -> None:
        """Take the committed ids, one JSON text on each line of the file."""

    def retire(self, names: list[str]) -> None:
        """Retire those of the fully written inputs that can be, and drop them from the stage's `inputs`."""


@dataclass
class Books:
    """The parts of a stage that a script may hold before the stage is claimed."""

    ledger: Ledger = field(default_factory=Ledger)
    inputs: Inputs = field(default_factory=Inputs)
    user_state: UserState = field(default_factory=UserState)


class Stage:
    """One claimed state. Its methods stand in the order of a commit."""

    def __init__(self, config: StageConfig, policy: Policy, sink: Sink, owner: StageOwner, books: Books) -> None:
        """Claim the state and load it. What an earlier run left undone is finished by the first commit."""
        self.config = config
        self.layout = layout = config.layout
        self.ledger, self.inputs, self.user_state = books.ledger, books.inputs, books.user_state
        self.failed = False
        """After a failure in mid-change, nothing more is committed. The next start resumes from the head."""
        self.on_written: Callable[[str | None, int], None] = lambda slot, records: None
        """Is told of each batch as it is staged."""
        self._sink, self._owner, self._store = sink, owner, layout.store
        with ExitStack() as resources:
            reads = layout.name(config.input_folder) if config.input_folder else ""
            self._head_file, self.scratch = resources.enter_context(
                claim.claimed(layout, input=reads, input_slot=config.input_slot)
            )
            self._names, real = self._head_file.names, config.real_layout
            real_head = head_of(real) if config.is_dry_run else self._head_file.head
            claimed = Claim(config, self._head_file, real_head, self.scratch)
            claim.prepare_after_claim(layout, self._head_file, *sink.open(claimed))
            head = self.head_at_start = self._head_file.head
            if not config.restart:
                claim.check_id_fields(layout, head, config.id_fields, as_stored(config.cleaning))
                claim.check_stamps(layout, head, config.output.shape.has_stamps)

            self.lineage = LineageKeeper(config, self._names, head)
            self.history = History(layout, self._names, config.days, self.scratch)
            resources.callback(self.history.close)
            self.history.load(head, config.restart)
            self.ids, self.own_batches = self.history.ids, OwnBatches(config, self.history)
            self.rejects = Rejects(self.scratch, config.keeping, config.id_keys)
            resources.callback(self.rejects.close)
            self.new_ids = Journal(os.path.join(self.scratch, "ids"))
            """Ids for a user's own filter, which is told only of committed ones."""
            resources.callback(self.new_ids.close)
            parts_of_policy = policy.open(claimed)
            self.named_fields = NamedFields(config.named_fields, config.output.shape, real_head.found_fields)
            self._read_at_start = real_head.balance.read
            self._tables = Tables(real, real_head, config.output, config.restart) if config.output.tables else None
            self.schema = self._tables.schema if self._tables else None

            self.pool = Pool(config.cores, config.may_fork)
            self.queues = Queues(self.pool, self._names, self.scratch, config.output)
            self.placer = Placer(self.queues, self.schema)
            self.outbox = Outbox(layout, sink, self.queues, self.pool, config.output, head.outbox)
            resources.callback(self.outbox.close)
            resources.callback(self.pool.close)
            self._publisher = Publisher(layout, self._head_file)
            self._unstaged = UnstagedBatches(self.queues, Checkpoint(layout, self._names, self.queues))

            parts: list[Part] = [self._unstaged, self.history, *parts_of_policy, *filter(None, [self._tables])]
            # The outbox comes first, as a staged file can share its bytes with a file that the queues cut back.
            self._undoable: list[Undoable] = [self.outbox, *parts, self.rejects, self.new_ids, self.ledger]
            self._stored: list[Stored] = [*parts, self.inputs, sink]
            self._load(head, real_head)
            self._resources = resources.pop_all()

    def _load(self, head: Head, real_head: Head) -> None:
        def load_history(state: State) -> Head:
            self.history.load(state.head, self.config.restart, state.layout)
            return state.head

        if self.config.is_dry_run:
            real_head = keeping_up(State(self.config.real_layout, real_head), load_history)
        self._unstaged.load(head, self.config, self.schema)
        self.inputs.load(real_head)
        self.user_state.load(real_head.committed_state)
        self.user_state.savepoint()
        self._last_published = head.undo if head.outbox else head
        self._reported_rejects, self._committed_at = head.reported_rejects, time.monotonic()
        self.savepoint()

    @property
    def records_read(self) -> int:
        """How many records the stage has read in its whole life."""
        return self._read_at_start + self.ledger.balance.read

    def release(self) -> None:
        self._resources.close()

    # 1. Process

    def seal(self, batch: Batch) -> None:
        """Name a closed batch, and stage it. A table waits for a commit, which fixes its columns."""
        with self.changing():
            outer, self.queues.being_sealed = self.queues.being_sealed, batch
            target = self._sink.target_of(batch.key, batch.records)
            self.queues.being_sealed = outer
            self.queues.seal(batch)
            if self._tables and not target.writer:
                self._unstaged.add_sealed(batch, target, is_due=not self.config.is_one_delivery)
            else:
                self._stage(batch, target)

    def _stage(self, batch: Batch, target: Target) -> None:
        first = len(self.outbox.deliveries)
        written = self.outbox.add(batch, target, self.schema.published if self.schema else {})
        if deliveries := self.outbox.deliveries[first:]:
            deliveries[0].records = written
        self.own_batches.note_staged([destination_of(self.layout, one) for one in deliveries if one.destination])
        self.ledger.count_written(*batch.key[:2], written)
        self.on_written(batch.key[0], written)
        self.ledger.balance.filtered += max(0, batch.records - written)
        self.ledger.balance.created += max(0, written - batch.records)

    def write_behind(self) -> None:
        """Set the sealed batches going, and keep the spool within its bounds."""
        with self.changing():
            self.outbox.send()
            if self.queues.spool.is_full:
                self.queues.empty_spool()

    def fix_columns(self) -> None:
        """Fix the columns of the tables that are about to be written."""
        if self._tables and (added := self._tables.fix_columns()):
            self._sink.note_columns(added)

    def report_rejects(self) -> None:
        """Note that the run has come to its end, and tells of all that was rejected up to here."""
        self._reported_rejects = self.head_at_start.balance.rejected + self.ledger.balance.rejected

    @property
    def committed_outbox(self) -> list[Delivery]:
        """The files that the latest commit publishes."""
        return self._head_file.head.outbox

    def drop_rejected(self, path: str) -> None:
        """Delete a file of rejected records once the next commit is through."""
        self.outbox.deliveries.append(Delivery("retried", self.layout.name(path), ""))

    def savepoint(self) -> None:
        with self.changing():
            for part in self._undoable:
                part.savepoint()

    def rollback(self) -> None:
        with self.changing():
            for part in self._undoable:
                part.rollback()

    def commit_is_due(self, interval: float) -> bool:
        """A commit is due once sealed batches have waited for the interval, or else after ten times as long."""
        now, waiting_since = time.monotonic(), self.outbox.waiting_since or self._unstaged.due_since
        return now - self._committed_at >= 10 * interval or (
            waiting_since is not None and now - waiting_since >= interval
        )

    def commit(self, retire: bool = True, at_rest: bool = False) -> None:
        """Commit and publish. `at_rest` says that the files so far make a whole, for a manifest and for tables."""
        with self.changing(may_stop=False):
            self.named_fields.refuse_misspelt()
            # A field may be rare, so a run that comes to an end by itself speaks only then.
            if at_rest or (self.outbox.deliveries and not self.config.is_one_delivery):
                self.named_fields.warn_of_missing()
            has_consequences = True
            # The second turn commits that the outbox is empty and the inputs are gone, with whatever their hooks did.
            while has_consequences:
                self._stage_waiting_tables(at_rest)
                if not self.outbox.deliveries:
                    self.outbox.deliveries += self._sink.stage_summary(at_rest)
                self.own_batches.review_sharing()
                self.user_state.savepoint()
                self.savepoint()
                previous = self._head_file.head
                self._owner.reach("processed")
                head = self._prepare()
                # Not later: what a hook seals from here on is no part of this commit.
                queued = chain.from_iterable(batch.inputs for batch in self.queues.unstaged.values())
                fully_written = self.inputs.pending_except(queued) if retire else []
                self._owner.reach("prepared")
                self._head_file.swap(head)
                self._owner.reach("committed")
                superseded = (previous.objects() | self.history.abandoned()) - head.objects()
                self._store.at_once(
                    *(partial(self._store.delete, self.layout.path(name)) for name in superseded),
                    partial(self._publisher.publish, head, self._sink.publish),
                )
                self._owner.reach("published")
                self._follow_up(head)
                has_consequences = self._retire(fully_written) or bool(head.outbox)
                self._owner.reach("retired")
            self._committed_at = time.monotonic()

    # 2. Prepare: store all that the new head will refer to.

    def _stage_waiting_tables(self, at_rest: bool) -> None:
        sealed = self._unstaged.sealed
        # An earlier run's batches are named at once, so that names sort as the records came.
        targets = {batch: target or self._sink.target_of(batch.key, batch.records) for batch, target in sealed.items()}
        sealed.update(targets)
        waits = self._tables and self.config.is_one_delivery and not at_rest
        if targets and not waits:
            self._unstaged.clear_sealed()
            self.fix_columns()
            if at_rest:
                self.pool.release_free_memory()  # Reading is over, and writing a table needs the room.
            for batch, target in targets.items():
                self._stage(batch, target)

    def _prepare(self) -> Head:
        previous = self._head_file.head
        self.outbox.send()
        self.queues.assign_inputs()
        self.queues.empty_spool()
        head = replace(
            self._with_settings(previous),
            found_fields=sorted(self.named_fields.found),
            balance=self.head_at_start.balance + self.ledger.balance,
            reported_rejects=self._reported_rejects,
            committed_state=self.user_state.encoded(),
        )
        self._store.at_once(*(partial(part.store_in, head) for part in self._stored))
        head.outbox, altered = self.outbox.hand_over()
        self.ledger.stats.update({f"values/{how}": count for how, count in altered.items()})
        head.outbox += self._stage_journals(head)
        head.lineage = self.lineage.advance(previous, head)
        self._publisher.assign_witness(head.outbox, self._sink.next_staged_name())
        head.undo = self._last_published if head.outbox else None
        self.savepoint()
        self._store.sync()
        return head

    def _with_settings(self, head: Head) -> Head:
        config = self.config
        return replace(
            head,
            output_slots=config.output_slots,
            id_fields=config.id_fields or head.id_fields,
            cleaning=as_stored(config.cleaning),
            days=config.days,
            keeps_ids=config.keeps_ids,
            stamps=config.output.shape.has_stamps,
            titles=dict(config.output.shape.titles),
            # They describe what is in the output, which a run with nothing to read leaves as it is.
            options=config.options if self.ledger.balance.read or not head.balance.read else head.options,
        )

    def _stage_journals(self, head: Head) -> Iterator[Delivery]:
        def staged(local_path: str) -> str:
            name = f"{STAGING}/{self._names.next()}"
            self._store.adopt(local_path, self.layout.path(name))
            return name

        rejected = f"{REJECTED}/{self._names.next()}.jl"
        for path in self.rejects.whole_journal.hand_over():
            self._store.adopt(path, whole_copy_of(head, rejected))
        yield from (Delivery("rejected", staged(path), rejected) for path in self.rejects.journal.hand_over())
        yield from (Delivery("ids", staged(path), "") for path in self.new_ids.hand_over())

    # 3. Commit: `HeadFile.swap`.

    # 4. Publish: `Publisher.publish` calls the sink, and then comes what follows from that.

    def _follow_up(self, head: Head) -> None:
        for delivery in head.outbox:
            staged = self.layout.path(delivery.staged)
            if delivery.kind == "ids" and self._store.stat(staged):
                self._owner.accept_ids(staged)
            if not delivery.destination:
                self._store.delete(staged)
            if delivery.kind == "retried":
                self._store.delete(whole_copy_of(head, staged))
        self._store.sync()
        moved = [delivery for delivery in head.outbox if delivery.is_for_output and delivery.destination]
        self.own_batches.note_published((destination_of(self.layout, one), one.digest) for one in moved)
        self._sink.note_published([delivery for delivery in head.outbox if delivery.is_for_sink])
        self._last_published = replace(head, outbox=[], undo=None, lineage=self.lineage.note_published(head.outbox))
        self._sink.store_in(self._last_published)

    # 5. Retire

    def _retire(self, names: list[str]) -> bool:
        before = len(self.inputs.pending)
        if names and not self.config.is_dry_run:
            self._owner.retire(names)
            self._store.sync()
        return len(self.inputs.pending) < before

    @contextmanager
    def changing(self, may_stop: bool = True) -> Iterator[None]:
        """Guard a change that must not stop half way. Only a stop that it checks for itself can be rolled back."""
        if self.failed:
            raise StateError(f"The stage in {self.layout.folder} has failed. Start it again to resume.")
        with stop_request.shield():
            try:
                yield
            except BaseException as error:
                self.failed = self.failed or not (may_stop and isinstance(error, Stopped))
                raise
