"""A stage's state, and the order in which it changes.

Work happens between savepoints, and counts wholly or leaves no trace. A commit makes the latest savepoint durable, and
only then shows its batches and lets go of its inputs.
"""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from typing import Protocol

from msgspec.structs import replace

from issuary._engine.blocks.block import QueueKey
from issuary._engine.blocks.pool import Pool
from issuary._engine.checks.named_fields import NamedFields
from issuary._engine.clean_ids import as_stored
from issuary._engine.config import StageConfig
from issuary._engine.history.history import History
from issuary._engine.known.known import Known
from issuary._engine.lineage import LineageKeeper
from issuary._engine.output.batch import Batch
from issuary._engine.output.checkpoint import Checkpoint
from issuary._engine.output.copies import Copies
from issuary._engine.output.held_batches import HeldBatches
from issuary._engine.output.manifest import Writer, place_of
from issuary._engine.output.outbox import Outbox, Target
from issuary._engine.output.outdated_state import check_state_against_manifests
from issuary._engine.output.publishing import Publisher, destination_of
from issuary._engine.output.queues import Queues
from issuary._engine.output.schema import Tables, admit_restored
from issuary._engine.rejects.judging import Rejects
from issuary._engine.rejects.stored import whole_copy_of
from issuary._engine.rounds.open_rounds import OpenRounds
from issuary._engine.state import claim
from issuary._engine.state.counters import Ledger
from issuary._engine.state.head import Delivery, Head, OpenBatch, StoredSchema, read_head
from issuary._engine.state.inputs import Inputs
from issuary._engine.state.journal import Journal
from issuary._engine.state.layout import HEAD, REJECTED, STAGING
from issuary._engine.state.rounds import KnownRef, Rounds, for_others
from issuary._engine.state.state_files import StateFiles
from issuary._engine.state.user_state import UserState
from issuary._signals import Stopped, stop_request
from issuary.errors import StateError

_MOST_FILES_IN_A_MANIFEST = 1000


class StageOwner(Protocol):
    """What lies outside the stage's own state. After a crash each call can come a second time."""

    def target_of(self, key: QueueKey, records: int) -> Target:
        """Name a batch."""

    def note_staged(self, paths: list[str]) -> None:
        """A batch's files will appear at these paths."""

    def reach(self, step: str) -> None:
        """A step of a commit is done. A test may crash here."""

    def announce(self, path: str, digest: str) -> None:
        """A file has appeared."""

    def accept_ids(self, path: str) -> None:
        """Take the committed ids, one JSON text on each line of the file."""

    def retire(self, names: list[str]) -> None:
        """Retire those of the fully written inputs that can be, and drop them from the stage's `inputs`."""


class Part(Protocol):
    """Something of the stage that can go back to a savepoint."""

    def savepoint(self) -> None: ...

    def rollback(self) -> None: ...


class Stage:
    """One claimed state. Its methods stand in the order of a commit."""

    def __init__(
        self, config: StageConfig, owner: StageOwner, ledger: Ledger, inputs: Inputs, user_state: UserState
    ) -> None:
        """Claim the state and load it. What an earlier run left undone is finished by the first commit."""
        self.config = config
        self.layout = layout = config.layout
        self.ledger, self.inputs, self.user_state = ledger, inputs, user_state
        self.failed = False
        """After a failure in mid-change, nothing more is committed. The next start resumes from the head."""
        self._owner = owner
        self._store = layout.store
        checked_manifest = check_state_against_manifests(config)
        with ExitStack() as resources:
            reads = layout.name(config.input_folder) if config.input_folder else ""
            self._head_file, self.scratch = resources.enter_context(
                claim.claimed(layout, input=reads, input_slot=config.input_slot)
            )
            self._copies = copies = Copies(layout, self._head_file)
            head = self.head_at_start = self._head_file.head
            self._manifests, self._checked_manifest = head.manifests, checked_manifest or head.checked_manifest
            self._names, staging = self._head_file.names, layout.batch_staging(head.identity)
            claim.settle_in(layout, self._head_file, staging, *(copy.staging for copy in copies.values()))
            if not config.restart:
                claim.check_id_fields(layout, head, config.id_fields, as_stored(config.cleaning))
                claim.check_stamps(layout, head, config.output.shape.has_stamps)

            self.lineage = LineageKeeper(config, self._names, head)
            self.history = History(layout, self._names, config.days, self.scratch)
            resources.callback(self.history.close)
            self.history.load(head, config.restart)
            self.ids = self.history.ids
            self.rejects = Rejects(self.scratch, config.keeping, config.id_keys)
            resources.callback(self.rejects.close)
            self.new_ids = Journal(os.path.join(self.scratch, "ids"))
            """Ids for a user's own filter, which is told only of committed ones."""
            resources.callback(self.new_ids.close)
            real = config.real_layout
            real_head = head if real is layout else read_head(self._store, real.path(HEAD))[0]
            self.rounds, self.known = self._open_rounds(real_head, StateFiles(real, self.scratch, layout, self._names))
            self.has_pointed_records = real_head.has_pointed_records and bool(self.known.sources or self.rounds.parcels)
            self.named_fields = NamedFields(config.named_fields, config.output.shape, real_head.found_fields)
            self._read_at_start = real_head.balance.read
            self.tables = Tables(real, real_head, config.output, config.restart) if config.output.tables else None
            self.schema = self.tables.schema if self.tables else None

            self.pool = Pool(config.cores)
            self.queues = Queues(self.pool, self._names, self.scratch, config.output)
            self.outbox = Outbox(
                layout, staging, self._names, self.queues, self.pool, config.output, head.outbox, copies
            )
            resources.callback(self.outbox.close)
            resources.callback(self.pool.close)
            self._checkpoint = Checkpoint(layout, self._names, self.queues)
            self._publisher = Publisher(layout, self._head_file, self.outbox)
            self._held = HeldBatches(self.queues)
            # The outbox comes first, as a staged file can share its bytes with a file that the queues cut back.
            self._parts: list[Part] = [self.outbox, self._held, self.history, self.rejects, self.new_ids, ledger]
            self._parts += filter(None, [self.rounds, self.known, self.schema])
            self._load(head)
            self._resources = resources.pop_all()

    def _open_rounds(self, head: Head, files: StateFiles) -> tuple[OpenRounds, Known]:
        rounds, known = head.rounds, head.known
        if self.config.restart:
            # Gathered records are as committed as queued ones, so they stay.
            tallies = {source: replace(tally, records=0, rejected=0) for source, tally in rounds.open.items()}
            rounds = Rounds(
                rounds.count,
                tallies,
                read_before=head.balance.read,
                parcels=rounds.parcels,
                next_parcel=rounds.next_parcel,
                held=rounds.held,
                marks=rounds.marks,
                marks_made=rounds.marks_made,
                unsent_mark=rounds.unsent_mark,
            )
            known = KnownRef()
        if self.config.rounds.tracks_changes:
            known = replace(known, chosen=self.config.output.shape.chosen, dropped=self.config.output.shape.dropped)
        return OpenRounds(self.config.rounds, files, rounds), Known(files, known)

    def _load(self, head: Head) -> None:
        batches = self._checkpoint.load(head)
        blocks = chain.from_iterable(map(self.queues.final_blocks_of, batches))
        admit_restored(blocks, self.config.real_layout, self.config.output, self.schema)
        for batch, stored in zip(batches, head.open_batches, strict=True):
            if stored.is_sealed or not self.queues.can_reopen(batch):
                self.queues.seal(batch)
                self._held.targets[batch] = None
            else:
                self.queues.open[batch.key] = batch
        self.inputs.load(head)
        self.user_state.load(head.committed_state)
        self.user_state.savepoint()
        self._last_published = head.undo if head.outbox else head
        self._unlisted, self._unlisted_columns = list(head.unlisted), list(head.unlisted_columns)
        self._reported_rejects, self._committed_at = head.reported_rejects, time.monotonic()
        self.savepoint()

    @property
    def records_read(self) -> int:
        """Over the stage's whole life."""
        return self._read_at_start + self.ledger.balance.read

    def release(self) -> None:
        self._resources.close()

    # 1. Process

    def seal(self, batch: Batch) -> None:
        """Name a closed batch, and stage it. A table is held until a commit, which settles its columns."""
        with self.changing():
            outer, self.queues.in_hand = self.queues.in_hand, batch
            target = self._owner.target_of(batch.key, batch.records)
            self.queues.in_hand = outer
            self.queues.seal(batch)
            if self.tables and not target.writer:
                self._held.add(batch, target, is_due=not self.config.is_one_delivery)
            else:
                self._stage(batch, target)

    def _stage(self, batch: Batch, target: Target) -> None:
        first = len(self.outbox.deliveries)
        written = self.outbox.add(batch, target, self.schema.published if self.schema else {})
        for delivery in self.outbox.deliveries[first : first + 1]:
            delivery.records = written
        self._owner.note_staged([destination_of(self.layout, delivery) for delivery in self.outbox.deliveries[first:]])
        self.ledger.count_written(*batch.key[:2], written)
        self.rounds.count_written(batch.key[0], written)
        self.ledger.balance.filtered += max(0, batch.records - written)
        self.ledger.balance.created += max(0, written - batch.records)

    def write_behind(self) -> None:
        """Set the sealed batches going, and keep the spool within its bounds."""
        with self.changing():
            self.outbox.send()
            if self.queues.spool.is_full:
                self.queues.empty_spool()

    def settle_columns(self) -> None:
        """For tables that are about to be written."""
        if self.tables and (added := self.tables.settle()) and self.config.output.has_manifest:
            self._unlisted_columns += added

    def report_rejects(self) -> None:
        """The run has come to its end, and tells of all that was rejected up to here."""
        self._reported_rejects = self.head_at_start.balance.rejected + self.ledger.balance.rejected

    @property
    def committed_outbox(self) -> list[Delivery]:
        """What the latest commit publishes."""
        return self._head_file.head.outbox

    def drop_rejected(self, path: str) -> None:
        """Delete a file of rejected records once the next commit is through."""
        self.outbox.deliveries.append(Delivery("retried", self.layout.name(path), ""))

    def savepoint(self) -> None:
        with self.changing():
            for part in self._parts:
                part.savepoint()

    def rollback(self) -> None:
        with self.changing():
            for part in self._parts:
                part.rollback()

    def commit_is_due(self, interval: float) -> bool:
        """Once sealed batches have waited for the interval. Without any, it is due after ten times as long."""
        now, waiting_since = time.monotonic(), self.outbox.waiting_since or self._held.due_since
        return now - self._committed_at >= 10 * interval or (
            waiting_since is not None and now - waiting_since >= interval
        )

    def commit(self, retire: bool = True, at_rest: bool = False) -> None:
        """`at_rest` says that the files so far make a whole, for a manifest and for the command's tables."""
        with self.changing(may_stop=False):
            self.named_fields.refuse_misspelt()
            # A field may be rare, so a run that comes to an end by itself speaks only then.
            if at_rest or (self.outbox.deliveries and not self.config.is_one_delivery):
                self.named_fields.tell_of_missing()
            has_consequences = True
            # The second round commits that the outbox is empty and the inputs are gone, with whatever their hooks did.
            while has_consequences:
                self._stage_held(at_rest)
                self._stage_manifest_if_due(at_rest)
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
                    partial(self._publisher.publish, head),
                )
                self._owner.reach("published")
                self._follow_up(head)
                has_consequences = self._retire(fully_written) or bool(head.outbox)
                self._owner.reach("retired")
            self._committed_at = time.monotonic()

    # 2. Prepare: store all that the new head will refer to.

    def _stage_held(self, at_rest: bool) -> None:
        held = self._held.targets
        # An earlier run's batches are named at once, so that names sort as the records came.
        targets = {batch: target or self._owner.target_of(batch.key, batch.records) for batch, target in held.items()}
        held.update(targets)
        waits = self.tables and self.config.is_one_delivery and not at_rest
        if targets and not waits:
            self._held.clear()
            self.settle_columns()
            if at_rest:
                self.pool.release_free_memory()  # Reading is over, and writing a table needs the room.
            for batch, target in targets.items():
                self._stage(batch, target)

    def _stage_manifest_if_due(self, at_rest: bool) -> None:
        reports = self.rounds.state.unlisted if at_rest else []
        is_due = reports or len(self._unlisted) >= (1 if at_rest else _MOST_FILES_IN_A_MANIFEST)
        if is_due and not self.outbox.deliveries:
            self._manifests += 1
            writer = Writer(place_of(self.layout), self.head_at_start.identity, self._manifests)
            self.outbox.add_manifest(self._unlisted, self._unlisted_columns, list(map(for_others, reports)), writer)
            self._unlisted, self._unlisted_columns = [], []
            self.rounds.state.unlisted = self.rounds.state.unlisted[len(reports) :]

    def _prepare(self) -> Head:
        config, schema, previous = self.config, self.schema, self._head_file.head
        self.outbox.send()
        self.queues.settle_feeds()
        self.queues.empty_spool()
        batches = [*self._held.targets, *self.queues.open.values()]
        head = replace(
            previous,
            output_slots=config.output_slots,
            id_fields=config.id_fields or previous.id_fields,
            cleaning=as_stored(config.cleaning),
            has_pointed_records=self.has_pointed_records,
            found_fields=sorted(self.named_fields.found),
            days=config.days,
            keeps_ids=config.keeps_ids,
            stamps=config.output.shape.has_stamps,
            titles=dict(config.output.shape.titles),
            # They describe what is in the output, which a run with nothing to read leaves as it is.
            options=config.options if self.ledger.balance.read or not previous.balance.read else previous.options,
            balance=self.head_at_start.balance + self.ledger.balance,
            reported_rejects=self._reported_rejects,
            schema=StoredSchema(schema.is_typed, schema.columns, schema.published) if schema else previous.schema,
            open_batches=[
                OpenBatch(b.id, *b.key[:2], b.opened_at, b.has_aliases, b.codec, b in self._held.targets, b.partition)
                for b in batches
            ],
            unlisted=list(self._unlisted),
            unlisted_columns=list(self._unlisted_columns),
            manifests=self._manifests,
            checked_manifest=self._checked_manifest,
            copies=self._copies.stored(),
            committed_state=self.user_state.encoded(),
        )
        self._store.at_once(
            partial(self.history.store_in, head),
            partial(self.inputs.store_in, head),
            lambda: setattr(head, "carry", self._checkpoint.store(batches)),
            lambda: setattr(head, "rounds", self.rounds.stored()),
            lambda: setattr(head, "known", self.known.stored()),
        )
        head.outbox, changes = self.outbox.hand_over()
        self.ledger.stats.update({f"values/{change}": count for change, count in changes.items()})
        head.outbox += self._stage_journals(head)
        head.lineage = self.lineage.advance(previous, head)
        self._publisher.assign_witness(head.outbox, self.outbox.next_staged_name())
        head.undo = self._last_published if head.outbox else None
        self.savepoint()
        self._store.sync()
        return head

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

    # 4. Publish: `Publisher.publish`, and then what follows from it.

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
        for delivery in head.outbox:
            if delivery.is_for_output:
                self._owner.announce(destination_of(self.layout, delivery), delivery.digest)
                if delivery.listed:
                    self._unlisted.append(replace(delivery.listed, name=delivery.destination))
        self._last_published = replace(head, outbox=[], undo=None, unlisted=list(self._unlisted))
        self._last_published.lineage = self.lineage.note_published(head.outbox)
        self._copies.note_published(head.outbox)
        self._last_published.copies = self._copies.stored()

    # 5. Retire

    def _retire(self, names: list[str]) -> bool:
        before = len(self.inputs.pending)
        if names:
            self._owner.retire(names)
            self._store.sync()
        return len(self.inputs.pending) < before

    @contextmanager
    def changing(self, may_stop: bool = True) -> Iterator[None]:
        """Around a change that must not stop half way. Only a stop that it checks for itself can be rolled back."""
        if self.failed:
            raise StateError(f"The stage in {self.layout.folder} has failed. Start it again to resume.")
        with stop_request.shield():
            try:
                yield
            except BaseException as error:
                self.failed = self.failed or not (may_stop and isinstance(error, Stopped))
                raise
