"""Runs a script's stage: claims it, takes it through inputs and cycles, and closes it."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

from shub_workflow._engine.allocator import tune_allocator
from shub_workflow._engine.head import Receipt
from shub_workflow._engine.heartbeat import Heartbeat
from shub_workflow._engine.inputs import Inputs
from shub_workflow._engine.intake import Intake
from shub_workflow._engine.ledger import Balance, Ledger
from shub_workflow._engine.queueing import Policy
from shub_workflow._engine.stage import Stage
from shub_workflow._engine.user_state import UserState
from shub_workflow._signals import stop_request
from shub_workflow._storage import Stores
from shub_workflow._storage.paths import bucket_of
from shub_workflow.errors import ConfigurationError, InputError, NotReadyError
from shub_workflow.issuer._dry_run import DryRun
from shub_workflow.issuer._input_kind import InputKind
from shub_workflow.issuer._options import StageOptions
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._records import RecordFlow
from shub_workflow.issuer._refusals import Refusals
from shub_workflow.issuer._retry import Retry
from shub_workflow.issuer._sealing import Sealing
from shub_workflow.issuer._seen import Seen
from shub_workflow.issuer._settings import history_days, routing_of, stage_settings
from shub_workflow.utils.futils import FSHelper

if TYPE_CHECKING:
    from shub_workflow.issuer._settings import AnyIssuer

logger = logging.getLogger("shub_workflow.issuer")

_SWITCH_INTERVAL_SECS = 0.0005


@dataclass
class Attempt:
    """The input in hand."""

    name: str
    receipt: Receipt | None
    is_of_cycle: bool
    """Otherwise the script itself asked for it, and for it alone."""
    continues_earlier: bool = False
    error: InputError | None = None
    companions: dict[str, Receipt] = field(default_factory=dict)
    """The later inputs that were read with it, as a bundle."""


class Driver:
    def __init__(self, script: "AnyIssuer") -> None:
        self.script = script
        self.ledger, self.inputs, self.user_state = Ledger(), Inputs(), UserState()
        self.options = StageOptions(script)
        self.records = RecordFlow(self)
        self.heartbeat = Heartbeat(self.ledger)
        self.seen = Seen(self)
        self.sealing = Sealing(self)
        self.on_step: Callable[[str], None] = lambda step: None
        self.refusals = Refusals(self.inputs)
        self.attempt: Attempt | None = None
        self.was_cut_short = False
        self._stage: Stage | None = None
        self._read_as_companions: set[str] = set()
        """When their turn comes they may be retired already, and would look like inputs that have gone."""
        self._running = False
        self._cycle_read_all = self._has_retried = self._is_idle = self._skips_pause = False
        self._usual_switch_interval = sys.getswitchinterval()

    @cached_property
    def input_kind(self) -> InputKind:
        return self.script._make_input_kind()

    @cached_property
    def dry_run(self) -> DryRun | None:
        records = self.options["dry_run"]
        return DryRun(None if records is True else records) if records else None

    @cached_property
    def store(self) -> Stores:
        helper = getattr(self.script, "fshelper", None)
        return Stores(helper._store.access if isinstance(helper, FSHelper) else None)

    @property
    def stage(self) -> Stage:
        """Claimed at first use, which is the start of `run` unless a test calls the hooks itself."""
        return self._stage or self._claim()

    def _claim(self) -> Stage:
        self.sealing.pattern  # noqa: B018  A faulty one must not leave a stage behind.
        settings = stage_settings(self)
        self.real_layout = layout = settings.layout
        self.store.check_all(filter(bucket_of, [layout.output, layout.root, *self.input_kind.other_folders()]))
        # What a script's own writer leaves out is not known, so its records must not wait in a customer's bucket.
        self._may_carry = settings.keeps_rejected_content or not overridden(self.script, "write_items_file")
        if self.dry_run:
            settings = self.dry_run.redirect(settings)
        self.inputs.prefix = self.input_kind.name_prefix()
        with stop_request.shield():
            self._stage = stage = Stage(settings, self, self.ledger, self.inputs, self.user_state)
            self._restarting = settings.restart
            if self.dry_run:
                self.dry_run.take_over(stage, settings.restart)
            self.input_kind.start(settings.restart)
        if self._running:
            folder, slot = self.input_kind.drained_folder(), self.script.input_slot
            reads = stage.layout.name(folder.rstrip("/")) if folder else self.input_kind.what_it_reads()
            self.heartbeat.start(stage.layout, reads, None if slot is None else str(slot))
        self.seen.start(stage, settings.restart)
        return stage

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.stage)

    @property
    def is_claimed(self) -> bool:
        return self._stage is not None

    def policy(self) -> Policy:
        script = self.script
        routing, most_bytes = routing_of(script, self.stage.queues.shape), script.max_batch_bytes or float("inf")
        return Policy(script.dedupe, routing, int(script.default_filesize), most_bytes, self.sealing.seal)

    # The run

    def start(self, on_start: Callable[[], None]) -> None:
        """What an earlier run left is finished after `on_start`, which may prepare the hooks that this calls."""
        self._running = True
        # The threads that inflate and compress need the interpreter only for moments, but need it promptly.
        sys.setswitchinterval(_SWITCH_INTERVAL_SECS)
        tune_allocator()
        self.stage  # noqa: B018  Claims it.
        on_start()
        if self._restarting:
            self.script.flush_files()
        # A script's own `remove_inputs` may need what its `get_new_inputs` notes.
        self.commit(retire=self.input_kind.retires_in_mid_cycle)

    def cycle(self) -> bool:
        script, stage, kind = self.script, self.stage, self.input_kind
        processed, declined, self._cycle_read_all, self._read_as_companions = 0, False, False, set()
        name_is_held, ends_when_idle = False, script.close_on_no_inputs or self.options["until_idle"]
        if self.options["retry_rejects"] and not self._has_retried:
            self._has_retried = True
            Retry(self).run(self.real_layout)
        for name, args in script.get_new_inputs():
            stop_request.check()
            if not isinstance(name, str):
                raise ConfigurationError(f"get_new_inputs named an input {name!r}. Names are stored, so use text.")
            self.heartbeat.note_progress()
            if name in self._read_as_companions or kind.is_settled(name):
                self.heartbeat.waiting.pop(name, None)
                name_is_held = not kind.has_versions
                continue
            if self.read_input(name, partial(script.process_input, name, args), is_of_cycle=True):
                processed += 1
            elif name not in self.refusals.of_this_run:
                declined = True
            self.heartbeat.waiting.pop(name, None)
            self.sealing.seal_old_ones()
            if kind.commits_after_each_input():
                self.commit()
            elif stage.commit_is_due(script.commit_interval_secs):
                self.commit(retire=kind.retires_in_mid_cycle)
            script._upload_stats_if_due()
            if 0 < script.max_inputs_per_loop <= processed or self._is_full():
                break
        else:
            self._cycle_read_all = True

        self.sealing.seal_those_of_stopped_sources(self._cycle_read_all)
        if name_is_held := name_is_held and ends_when_idle and not processed:
            script.flush_files()  # The name may stand for more than was read, which only its retirement shows.
        self._rest()
        if processed:
            script.upload_stats()

        self._cycle_read_all = self._cycle_read_all and not declined
        self._is_idle = not (processed or name_is_held or kind.some_are_unfinished())
        goes_on = not (self._is_full() or self.dry_run or (self._is_idle and ends_when_idle))
        self._skips_pause = bool(processed) and self.options["until_idle"]
        self.refusals.fail_if_nothing_was_usable(
            run_ends=not (goes_on and script.args.loop_mode), stage_has_worked=stage.head_at_start.balance.read > 0
        )
        return goes_on

    def end_cycle(self) -> None:
        """Commit what an override of `workflow_loop` did besides, before the pause."""
        self.commit()

    def pause(self, seconds: float) -> None:
        """Between cycles. Batches come of age meanwhile."""
        seconds = 0 if self._skips_pause else min(seconds, 1) if self.options["until_idle"] else seconds
        self.heartbeat.note_progress(seconds)
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, self._rest()))

    def _rest(self) -> float:
        """Commit, and return the seconds for which there is nothing to do without new input."""
        wait = self.sealing.seal_old_ones()
        if not self._may_carry and self.stage.has_sealed_batches:
            self.script.flush_files()
        self.commit(at_rest=not self.stage.queues.open)
        return wait

    def read_input(self, name: str, process: Callable[[], bool | None], is_of_cycle: bool = False) -> bool:
        """Take one input wholly or not at all."""
        stage, shown_as = self.stage, self.input_kind.shown_as(name)
        before = self.ledger.balance + Balance()
        receipt = self.input_kind.receipt(name)
        if self.input_kind.is_repeat(receipt):
            logger.warning("%s was read before, and is retired unread. --replay would read it again.", shown_as)
            self.ledger.stats["inputs/repeated"] += 1
            stage.finish_inputs({name: receipt})
            return True
        self.attempt = attempt = Attempt(name, receipt, is_of_cycle)
        try:
            stage.begin_input(name, shown_as)
            self.records.begin_input()
            try:
                wanted = process() is not False and not attempt.error
                stop_request.check()  # A hook may have swallowed the signal's exception.
                if wanted:
                    self.records.settle()
                    self._judge(attempt, before)
            except InputError as error:
                wanted, attempt.error = False, error
            if wanted:
                with stop_request.shield():
                    self.ledger.stats["inputs/processed"] += 1 + len(attempt.companions)
                    stage.finish_inputs({name: attempt.receipt, **attempt.companions})
                    for done in (name, *attempt.companions):
                        self.refusals.accept(done)
                    self._read_as_companions = set(attempt.companions)
                return True
        except BaseException:
            self._roll_back()
            raise
        finally:
            self.attempt = None
        self._roll_back()
        if isinstance(attempt.error, NotReadyError):
            logger.warning("%s is left for later: %s.", shown_as, attempt.error)
        elif attempt.error:
            self.refusals.add(name, shown_as, attempt.receipt.version if attempt.receipt else None, attempt.error)
            self.ledger.stats["inputs/refused"] += 1
        return False

    def commit(self, retire: bool = True, at_rest: bool = False) -> None:
        if self.attempt is None:
            stage = self.records.settled_stage()
            if self._may_carry or not stage.queues.open:
                self.seen.review_lending(stage)
                stage.commit(retire and not self.dry_run, at_rest and not self.was_cut_short)

    def cut_short(self) -> None:
        self.was_cut_short = True
        self._roll_back()

    def flush_and_commit(self) -> None:
        if self.stage.failed:
            return
        self.script.flush_files()
        if self._history_ends_here():
            self.stage.history.clear()
        self.commit(at_rest=True)
        if not self._running:
            self._release()

    @contextmanager
    def closing(self, started: bool) -> Iterator[None]:
        try:
            yield
            if started and not self.stage.failed:
                if not self.was_cut_short and not self.dry_run:
                    self.stage.history.catch_up()
                self.commit()
        finally:
            self._running = False
            sys.setswitchinterval(self._usual_switch_interval)
            self._release()

    # What the engine calls after a commit

    def reach(self, step: str) -> None:
        self.on_step(step)

    def announce(self, path: str) -> None:
        if self.dry_run:
            return
        output_folder, real_output = os.fspath(self.script.output_folder), self.real_layout.output + os.sep
        if not bucket_of(path) and path.startswith(real_output):
            path = os.path.join(output_folder, path.removeprefix(real_output))
        elif not bucket_of(path):
            path = os.path.join(output_folder, os.path.relpath(path, os.path.realpath(output_folder)))
        logger.info("Published %s", path)
        self.script.on_published(path)

    def accept_ids(self, path: str) -> None:
        if self.dry_run:
            return
        self.seen.tell_replacement(self.stage, path)
        if self.seen.is_replaced:
            self.stage.ids.clear()

    def retire(self, names: list[str]) -> None:
        self.input_kind.retire(names)

    def _judge(self, attempt: Attempt, before: Balance) -> None:
        if self.input_kind.is_repeat(attempt.receipt):
            raise NotReadyError("it was replaced just before it was read")
        after = self.ledger.balance
        read, filtered = after.read - before.read, after.filtered - before.filtered
        self.stage.rejects.judge(read + after.created - before.created, attempt.continues_earlier)
        if self.script.explode_input_items and read and filtered >= read and after.created == before.created:
            logger.warning(
                "%s gave no items: explode_input_items is %r, and all its %d records count as filtered.",
                *(attempt.name, self.script.explode_input_items, read),
            )

    def _is_full(self) -> bool:
        return self.ledger.processed >= self.script.MAX_ITEMS or bool(self.dry_run and self.dry_run.records_left <= 0)

    def _history_ends_here(self) -> bool:
        if self.was_cut_short or self.dry_run or self.input_kind.keeps_history or history_days(self.script) is not None:
            return False
        return self._is_full() or not self.input_kind.some_are_waiting(self._cycle_read_all)

    def _roll_back(self) -> None:
        self.records.abandon_input()
        if self.is_claimed and not self.stage.failed:
            self.stage.rollback()

    def _release(self) -> None:
        if self.is_claimed:
            self.input_kind.stop_reading()
            is_idle = self._is_idle and not self.was_cut_short
            has_failed = self.stage.failed or self.script.close_reason == "failed"
            self.heartbeat.end("failed" if has_failed else "idle" if is_idle else "stopped")
            self.stage.release()
            self.seen.stop()
            if self.dry_run:
                self.dry_run.close(self.ledger.balance)
