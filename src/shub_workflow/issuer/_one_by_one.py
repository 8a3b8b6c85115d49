"""How a single record gets from `process_item` to its queue, through the script's routing hooks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from issuary._engine.blocks.block import QueueKey, source_text
from issuary._engine.blocks.ids import fingerprint, hash_mod
from issuary._engine.blocks.partitions import partitioning_of
from issuary._engine.policies.keywords import MergeKeywords
from issuary._engine.run import Run
from issuary._formats.records import encode_line
from issuary._formats.shape import CHANGE, KEYWORDS, check_required, names_a_change
from issuary._settings import slot_text
from issuary._signals import stop_request
from issuary.errors import RecordError
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._seen import Seen


def queue_key(slot: object, source: object) -> QueueKey:
    return slot if type(slot) is str else slot_text(slot), source if type(source) is str else source_text(source)


class OneByOne:
    """Dedupes and queues each record at once, with the same policy and queues that blocks of records use."""

    def __init__(self, script: Script, claimed_run: Callable[[], Run], seen: Seen) -> None:
        self.outcomes = 0
        """Counts the records that are queued or found to be repeats, which shows what the hooks dropped or added."""
        self._script, self._claimed_run, self._seen = script, claimed_run, seen
        self.is_passing_on = False
        """True while the records come from a round's parcels. They were counted and checked when they were read."""
        self._is_issuing = False
        self._last_queued_id: str | None = None
        self._last_partition = ""

    def last_key(self, slot: object, source: object) -> QueueKey:
        """The key of the queue of this slot and source, with the partition of the record that was last queued."""
        key = queue_key(slot, source)
        return (*key[:2], self._last_partition) if self._last_partition else key

    def issue_if_new(self, item: Any, item_id: str) -> None:
        run, script = self._claimed_run(), self._script
        if script.dedupe != run.config.dedupe:
            run.reconfigure()
        stage, source = run.intake.settle(), source_text(item.get("source"))
        ledger = stage.ledger
        if source in stage.rounds.stale_sources:
            ledger.count_stale(1)
            self.outcomes += 1
            return
        if run.config.required and not overridden(script, "issue_item") and not self.is_passing_on:
            check_required(item, run.config.required)
        has_history = not stage.config.rounds.tracks_changes
        is_known = has_history and self._seen.is_repeat(stage, item_id)
        if is_change := has_history and names_a_change(item.get(CHANGE)):
            stage.rounds.state.passes_changes = True
        is_repeat = is_known and not is_change
        if is_repeat and stage.queues.shape.has_checks and not overridden(script, "issue_item"):
            stage.queues.shape.check(encode_line(item))
        if is_repeat and run.intake.policy.absorbs(item_id, item.get(KEYWORDS)):
            ledger.balance.duplicates += 1
            self.outcomes += 1
        else:
            was_issuing, self._is_issuing, self._last_queued_id = self._is_issuing, True, None
            try:
                script.issue_item(item) if run.reader.has_stamps else self._issue_unstamped(run, item, item_id)
            finally:
                self._is_issuing = was_issuing
            ledger.issued_by_source[source] += 1
            if self._last_queued_id != item_id:
                stage.history.lends, self._seen.was_bypassed = False, True
        if not self.is_passing_on:
            ledger.processed += 1
            ledger.processed_by_source[source] += 1
            if weight := stage.rounds.count_record(source, item_id):
                with suppress(RecordError):  # A repeat need not be fit to be written.
                    stage.rounds.sample(source, stage.queues.shape.with_kept_fields(encode_line(item)), weight)
        if is_repeat:
            ledger.repeats_by_source[source] += 1
        elif has_history and not is_known:
            self._seen.remember(stage, item_id)

    def _issue_unstamped(self, run: Run, item: Any, item_id: str) -> None:
        """Route a record of a command. It has no `id` field, which the default routing hooks would need."""
        routing = run.config.routing
        slot = str(hash_mod(item_id, routing.slots)) if routing.hashes_ids else routing.pinned_slot
        self.enqueue(item, key := queue_key(slot, self._script.output_source(item)), True, item_id)
        if run.stage.queues.size(key := self.last_key(*key[:2])) >= routing.batch_records:
            run.stage.queues.send(key, self._script.send_file)

    def enqueue(self, item: Any, key: QueueKey, is_counted: bool, item_id: str = "") -> None:
        """Queue one record. Unless it `is_counted` as read, it is counted as created by the script."""
        run, line, item_id = self._claimed_run(), encode_line(item), item_id or str(item.get("id"))
        stage, intake = run.intake.settle(), run.intake
        queues, policy = stage.queues, intake.policy
        check_required(item, () if self.is_passing_on else run.config.required)
        queues.shape.check(line)
        stage.named_fields.note_line(line)
        if (
            not self._is_issuing
            and isinstance(policy, MergeKeywords)
            and not names_a_change(item.get(CHANGE))
            and policy.merge(item_id, item.get(KEYWORDS), key)
        ):
            stage.ledger.balance.duplicates += 1
        else:
            partition = (pattern := run.config.routing.partitioned_name) and partitioning_of(pattern).of_line(line)
            key = (*key[:2], partition) if partition else key
            if queues.shape.changes_records:
                line = queues.shape.for_queue(line, [item_id])
            if stage.schema and intake.checks_columns:
                stage.schema.admit(queues.shape.for_file(line, queues.shape.uses_aliases))
            if queues.is_too_full_for(key, len(line), run.config.routing):
                queues.send(key, self._script.send_file)
            self._last_partition = partition
            batch = queues.place_one(
                key, len(line), fingerprint(item_id) if queues.tracks_ids else None, intake.input_name
            )
            if queues.spool.add_line(batch, line):
                with stop_request.shield():
                    queues.spool.write_lines()
                    stage.write_behind()
        self._last_queued_id = item_id
        if not self._is_issuing:
            self._seen.was_bypassed = True
        if is_counted:
            self.outcomes += 1
        else:
            intake.counts.created += 1
