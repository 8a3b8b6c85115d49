"""How a single record gets to its queue, with the same policy and queues that blocks of records use."""

from typing import Any

from issuary._engine.admission import Admission
from issuary._engine.blocks.block import QueueKey, source_text
from issuary._engine.blocks.ids import fingerprint, hash_mod
from issuary._engine.blocks.partitions import partitioning_of
from issuary._engine.stage import Stage
from issuary._formats.records import encode_line
from issuary._formats.shape import check_required
from issuary._signals import stop_request


class OneByOne:
    """Decides on each record and queues it at once. A script's subclass routes records through its hooks."""

    admission: Admission

    def __init__(self) -> None:
        self.outcomes = 0
        """Counts the records that are queued or found to be repeats, which shows what hooks dropped or added."""
        self.is_second_pass = False
        """True while the records are ones that a policy has held. They were counted and checked when they were read."""
        self._is_issuing = False
        self._last_queued_id: str | None = None
        self._last_partition = ""

    def issue_if_new(self, item: Any, item_id: str) -> None:
        admission, source = self.admission, source_text(item.get("source"))
        stage, policy, handling = admission.flush(), admission.policy, admission.handling
        ledger = stage.ledger
        if source in admission.stale_sources:
            ledger.count_stale(1)
            self.outcomes += 1
            return
        if handling.required and not self.is_second_pass and not self.may_alter_items():
            check_required(item, handling.required)
        is_known = policy.uses_history and self.is_known(stage, item_id)
        is_repeat = policy.is_repeat(item, not is_known)
        if is_repeat and stage.queues.shape.has_checks and not self.may_alter_items():
            stage.queues.shape.check(encode_line(item))
        if is_repeat and (self._amends(stage, item, item_id) or handling.dedupe):
            ledger.balance.duplicates += 1
            self.outcomes += 1
        else:
            was_issuing, self._is_issuing, self._last_queued_id = self._is_issuing, True, None
            try:
                self.issue(item, item_id)
            finally:
                self._is_issuing = was_issuing
            ledger.issued_by_source[source] += 1
            if self._last_queued_id != item_id:
                stage.history.is_shareable, stage.own_batches.has_unremembered_ids = False, True
        if not self.is_second_pass:
            ledger.processed += 1
            ledger.processed_by_source[source] += 1
            policy.note_one(item, item_id, source)
        if is_repeat:
            ledger.repeats_by_source[source] += 1
        elif policy.uses_history and not is_known:
            self.remember(stage, item_id)

    def _amends(self, stage: Stage, item: Any, item_id: str, only_in: QueueKey | None = None) -> bool:
        amendment = self.admission.policy.amendment_of(item)
        return bool(amendment) and stage.placer.amend_one(fingerprint(item_id), amendment, only_in)

    def enqueue(self, item: Any, item_id: str, key: QueueKey, is_counted: bool) -> None:
        """Queue one record. Unless it `is_counted` as read, it is counted as created."""
        admission, line = self.admission, encode_line(item)
        stage = admission.flush()
        check_required(item, () if self.is_second_pass else admission.handling.required)
        stage.queues.shape.check(line)
        stage.named_fields.note_line(line)
        # A hook may queue a record that the policy has not seen.
        is_unseen_repeat = not self._is_issuing and admission.policy.is_repeat(item, is_new=False)
        if is_unseen_repeat and self._amends(stage, item, item_id, key):
            stage.ledger.balance.duplicates += 1
        else:
            self._add_line(stage, line, item_id, key)
        self._last_queued_id = item_id
        if not self._is_issuing:
            stage.own_batches.has_unremembered_ids = True
        if is_counted:
            self.outcomes += 1
        else:
            admission.counts.created += 1

    def _add_line(self, stage: Stage, line: bytes, item_id: str, key: QueueKey) -> None:
        admission, queues = self.admission, stage.queues
        routing = admission.handling.routing
        partition = routing.partitioned_name and partitioning_of(routing.partitioned_name).of_line(line)
        key = (*key[:2], partition) if partition else key
        if queues.shape.changes_records:
            line = queues.shape.for_queue(line, [item_id])
        if stage.schema and admission.checks_columns:
            stage.schema.admit(queues.shape.for_file(line, queues.shape.uses_aliases))
        if queues.is_too_full_for(key, len(line), routing):
            self.send_queue(key)
        self._last_partition = partition
        tracked_id = fingerprint(item_id) if queues.tracks_ids else None
        if queues.spool.add_line(queues.place_one(key, len(line), tracked_id, admission.input_name), line):
            with stop_request.shield():
                queues.spool.write_lines()
                stage.write_behind()

    def with_last_partition(self, key: QueueKey) -> QueueKey:
        """Return the key of this slot and source, with the partition of the record that was last queued."""
        return (*key[:2], self._last_partition) if self._last_partition else key

    # What a script may do through its hooks

    def issue(self, item: Any, item_id: str) -> None:
        """Put a record into its queue, and seal that if it is full."""
        routing = self.admission.handling.routing
        slot = str(hash_mod(item_id, routing.slots)) if routing.hashes_ids else routing.pinned_slot
        key = slot, source_text(item.get("source")) if routing.by_source else ""
        self.enqueue(item, item_id, key, is_counted=True)
        if self.admission.stage.queues.size(full_key := self.with_last_partition(key)) >= routing.batch_records:
            self.send_queue(full_key)

    def send_queue(self, key: QueueKey) -> None:
        self.admission.seal_queue(key)

    def may_alter_items(self) -> bool:
        """Whether `issue` may yet mend an item, so that it cannot be checked before."""
        return False

    def is_known(self, stage: Stage, item_id: str) -> bool:
        return item_id in stage.ids

    def remember(self, stage: Stage, item_id: str) -> None:
        stage.ids.add(item_id)
