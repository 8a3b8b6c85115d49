"""A stage's state, and the order in which it changes.

Work happens between savepoints, and an input is one such stretch: it counts wholly or leaves no trace. A commit
makes the latest savepoint durable, and only then shows its batches and lets go of its inputs.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Protocol

from msgspec.structs import replace

from shub_workflow._engine import claim
from shub_workflow._engine.batch import Output, QueueKey
from shub_workflow._engine.carry import Carry
from shub_workflow._engine.head import Delivery, Head, OpenBatch, Receipt
from shub_workflow._engine.history import History
from shub_workflow._engine.inputs import Inputs
from shub_workflow._engine.journal import Journal
from shub_workflow._engine.layout import REJECTED, STAGING, Layout, ObjectNames
from shub_workflow._engine.ledger import Ledger
from shub_workflow._engine.outbox import BatchWriter, Outbox
from shub_workflow._engine.queues import Queues
from shub_workflow._engine.rejects import Rejects
from shub_workflow._engine.spooler import Spooler
from shub_workflow._engine.user_state import UserState
from shub_workflow._signals import Stopped, stop_request
from shub_workflow._storage.paths import relative
from shub_workflow.errors import MissingFileError, NameTakenError, StateError

logger = logging.getLogger("shub_workflow.issuer")

_MOST_FILES_IN_A_MANIFEST = 1000


class StageOwner(Protocol):
    """What follows a commit outside the stage's own state. After a crash each call can come a second time."""

    def reach(self, step: str) -> None:
        """A step of a commit is done. A test may crash here."""

    def announce(self, path: str) -> None: ...

    def accept_ids(self, path: str) -> None:
        """Take the committed ids, one JSON text on each line of the file."""

    def retire(self, names: list[str]) -> None:
        """Retire those of the fully written inputs that can be, and drop them from the stage's `inputs`."""


@dataclass(frozen=True)
class StageSettings:
    layout: Layout
    id_fields: list[str] | None
    days: float | None
    restart: bool
    cores: int
    output: Output
    stamps: bool
    keeps_rejected_content: bool


class Stage:
    def __init__(
        self, settings: StageSettings, owner: StageOwner, ledger: Ledger, inputs: Inputs, user_state: UserState
    ) -> None:
        """Claim the state and load it. What an earlier run left undone is finished by the first commit."""
        self.layout = layout = settings.layout
        self.ledger, self.inputs, self.user_state = ledger, inputs, user_state
        self.failed = False
        """After a failure in mid-change, nothing more is committed. The next start resumes from the head."""
        self._settings = settings
        self._owner = owner
        self._store = layout.store
        with ExitStack() as resources:
            self._head_file, scratch = resources.enter_context(claim.claimed(layout))
            head = self.head_at_start = self._head_file.head
            self._names = ObjectNames(head.sequence)
            claim.settle_in(layout, self._head_file, self._names)
            if not settings.restart:
                claim.check_id_fields(layout, head, settings.id_fields)
            self.history = History(layout, self._names, settings.days, scratch)
            resources.callback(self.history.close)
            self.history.load(head, settings.restart)
            self.ids, self.scratch = self.history.ids, scratch
            self._spooler = Spooler(settings.cores)
            resources.callback(self._spooler.close)
            self._carry = Carry(layout, self._names, scratch)
            self._outbox = Outbox(layout, self._names, self._spooler, settings.output, head.outbox, scratch)
            self._unlisted = list(head.unlisted)
            self.queues = Queues(self._spooler, self._names, scratch, settings.output.shape)
            self.queues.open = inputs.open_batches = {batch.key: batch for batch in self._carry.load(head)}
            self.rejects = Rejects(Journal(os.path.join(scratch, "rejected")), settings.keeps_rejected_content)
            self.new_ids = Journal(os.path.join(scratch, "ids"))
            """Ids for a user's own filter, which is told only of committed ones."""
            resources.callback(self.rejects.journal.close)
            resources.callback(self.new_ids.close)
            inputs.load(head)
            user_state.values.update(head.committed_state)
            self._committed_at = time.monotonic()
            self.savepoint()
            self._resources = resources.pop_all()

    def release(self) -> None:
        self._resources.close()

    # 1. Process

    def begin_input(self, name: str, shown_as: str) -> None:
        self.savepoint()
        self.take_inputs([name])
        self.rejects.begin(shown_as)

    def take_inputs(self, names: list[str]) -> None:
        """Several are a bundle, which counts wholly or not at all."""
        self.queues.current_inputs = list(map(self.inputs.stored_name, names))

    def finish_inputs(self, receipts: dict[str, Receipt | None]) -> None:
        with stop_request.shield():
            self.user_state.savepoint()  # The one step that can refuse, so it comes before the input counts.
            with self.changing():
                for name, receipt in receipts.items():
                    self.inputs.finish(name, receipt)
                    if receipt and receipt.batch_id and receipt.batch_id not in self.history.batch_ids:
                        self.history.batch_ids.add(receipt.batch_id)
                self.savepoint()
                self._leave_input()

    def seal(self, key: QueueKey, destination: str, writer: BatchWriter | None) -> list[str]:
        """Close a queue's batch, and return the paths at which it appears with the next commit."""
        with self.changing():
            batch = self.queues.close_batch(key)
            written, names = self._outbox.seal(batch, destination, writer)
            self.ledger.count_written(*key, written)
            self.ledger.balance.filtered += max(0, batch.records - written)
            self.ledger.balance.created += max(0, written - batch.records)
        return list(map(self.layout.path, names))

    def drop_rejected(self, path: str) -> None:
        """Delete a file of rejected records once the next commit is through."""
        self._outbox.deliveries.append(Delivery("retried", self.layout.name(path), ""))

    def savepoint(self) -> None:
        with self.changing():
            self.user_state.savepoint()
            for part in (self.queues, self.history, self._outbox, self.rejects.journal, self.new_ids, self.ledger):
                part.savepoint()

    def rollback(self) -> None:
        with self.changing():
            self._spooler.wait()
            # A staged file can share its bytes with a spool file, so it goes before that is cut back.
            self._outbox.rollback()
            for part in (self.queues, self.history, self.rejects.journal, self.new_ids, self.ledger):
                part.rollback()
            self.user_state.rollback()
            self._leave_input()

    def _leave_input(self) -> None:
        self.queues.current_inputs = ()
        self.rejects.begin(None)

    def commit_is_due(self, interval: float) -> bool:
        """Once sealed batches have waited for the interval. Mere progress is worth a commit far less often."""
        now, waiting_since = time.monotonic(), self._outbox.waiting_since
        if waiting_since is not None and now - waiting_since >= interval:
            return True
        return now - self._committed_at >= 10 * interval

    @property
    def has_sealed_batches(self) -> bool:
        return self._outbox.waiting_since is not None

    def commit(self, retire: bool = True, at_rest: bool = False) -> None:
        """Call it only between inputs. `at_rest` says that the files so far make a whole, for a manifest."""
        with self.changing(may_stop=False):
            has_consequences = True
            # The second round commits that the outbox is empty and the inputs are gone, with whatever their hooks did.
            while has_consequences:
                if self._manifest_is_due(at_rest) and not self._outbox.deliveries:
                    self._outbox.add_manifest(self._unlisted)
                    self._unlisted = []
                self.savepoint()
                previous = self._head_file.head
                self._owner.reach("processed")
                head = self._prepare()
                # Not later: what a hook seals from here on is no part of this commit.
                fully_written = self.inputs.in_no_queue() if retire else []
                self._owner.reach("prepared")
                self._head_file.swap(head)
                self._owner.reach("committed")
                superseded = (previous.objects() | self.history.abandoned()) - head.objects()
                self._store.at_once(
                    *(partial(self._store.delete, self.layout.path(name)) for name in superseded),
                    partial(self._publish, head),
                )
                self._owner.reach("published")
                self._follow_up(head)
                has_consequences = self._retire(fully_written) or bool(head.outbox)
                self._owner.reach("retired")
            self._committed_at = time.monotonic()

    def _manifest_is_due(self, at_rest: bool) -> bool:
        return len(self._unlisted) >= (1 if at_rest else _MOST_FILES_IN_A_MANIFEST)

    # 2. Prepare: store all that the new head will refer to.

    def _prepare(self) -> Head:
        batches = list(self.queues.open.values())
        self.queues.spool_all()
        segments = self.history.prepare()
        head = Head(
            output=self._head_file.head.output,
            id_fields=self._settings.id_fields or self._head_file.head.id_fields,
            days=self._settings.days,
            stamps=self._settings.stamps,
            balance=self.head_at_start.balance + self.ledger.balance,
            open_batches=[OpenBatch(batch.id, *batch.key, batch.opened_at) for batch in batches],
            unlisted=list(self._unlisted),
            committed_state=self.user_state.saved_values(),
        )

        def store_carry() -> None:
            self._spooler.wait_for_appends()
            head.carry = self._carry.prepare(batches)

        self._store.at_once(*(partial(self.history.store, segment) for segment in segments), store_carry)
        self._spooler.wait()
        head.outbox = self._outbox.hand_over()
        for path in self.rejects.journal.hand_over():
            head.outbox.append(Delivery("rejected", self._stage_file(path), f"{REJECTED}/{self._names.next()}.jl"))
        for path in self.new_ids.hand_over():
            head.outbox.append(Delivery("ids", self._stage_file(path), ""))
        self.history.list_in(head)
        self.inputs.store_in(head)
        self._store.sync()
        return head

    def _stage_file(self, local_path: str) -> str:
        name = f"{STAGING}/{self._names.next()}"
        self._store.adopt(local_path, self.layout.path(name))
        return name

    # 3. Commit: `HeadFile.swap`.

    # 4. Publish. The destination is no evidence of having done so, because the next stage deletes what it reads.

    def _publish(self, head: Head) -> None:
        def is_in_the_way(delivery: Delivery) -> bool:
            staged = self.layout.path(delivery.staged)
            try:
                self._store.move(staged, self.layout.path(delivery.destination))
            except NameTakenError:
                return True
            except MissingFileError:
                if self._store.stat(staged):
                    raise
            return False

        due = [delivery for delivery in head.outbox if delivery.destination]
        while due := list(compress(due, self._store.each(is_in_the_way, due))):
            for delivery in due:
                delivery.destination = self._outbox.free_name(self.layout.path(delivery.destination))
            self._head_file.swap(head)
        self._store.sync()

    def _follow_up(self, head: Head) -> None:
        for delivery in head.outbox:
            staged = self.layout.path(delivery.staged)
            if delivery.kind == "ids" and self._store.stat(staged):
                self._owner.accept_ids(staged)
            if not delivery.destination:
                self._store.delete(staged)
        self._store.sync()
        for delivery in head.outbox:
            if delivery.kind in ("batch", "manifest"):
                self._owner.announce(path := self.layout.path(delivery.destination))
                if delivery.listed:
                    self._unlisted.append(replace(delivery.listed, name=relative(path, self.layout.output)))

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
