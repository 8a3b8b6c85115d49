"""An issuer's life: its stage is claimed, taken through cycles and pauses, and closed."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from issuary._alerts import url_destinations
from issuary._engine.blocks.allocator import limit_arenas
from issuary._engine.blocks.ids import NoId
from issuary._engine.config import StageConfig
from issuary._engine.end_mark import EndMark
from issuary._engine.files.marks import note_subfolders, reserve_output
from issuary._engine.output.slot_change import check_slot_change
from issuary._engine.reader import Reader
from issuary._engine.rekeying import rekey_pointed_records
from issuary._engine.run import Run
from issuary._engine.stage import Stage
from issuary._engine.state.counters import Ledger
from issuary._engine.state.head import read_head
from issuary._engine.state.heartbeat import FolderUse
from issuary._engine.state.inputs import Inputs
from issuary._engine.state.layout import HEAD, Layout
from issuary._engine.state.relocation import earlier_state, take_over
from issuary._engine.state.user_state import UserState
from issuary._settings import value_of
from issuary._signals import stop_request
from issuary._sources.folder import FolderReader
from issuary._sources.rejected import Retry
from issuary._storage import Stores
from issuary._storage.paths import bucket_of, canonical
from issuary.errors import ConfigurationError, NoUsableInputError
from shub_workflow.issuer._config import layout_of, run_config, stage_config
from shub_workflow.issuer._dry_run import DryOwner
from shub_workflow.issuer._hooks import ScriptHooks
from shub_workflow.issuer._one_by_one import OneByOne
from shub_workflow.issuer._options import StageOptions
from shub_workflow.issuer._owner import Owner, StockNames
from shub_workflow.issuer._partitions import check_partitioning
from shub_workflow.issuer._records import Records
from shub_workflow.issuer._rounds import RoundKeeper
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._seen import Seen
from shub_workflow.issuer._stopped_sources import sources_to_flush
from shub_workflow.utils.futils import FSHelper

logger = logging.getLogger("shub_workflow.issuer")

_SWITCH_INTERVAL_SECS = 0.0005


def store_of(script: Script) -> Stores:
    """With the keys of the script's `fshelper`."""
    helper = getattr(script, "fshelper", None)
    return Stores(helper._store.access if isinstance(helper, FSHelper) else None)


def folder_use(reader: Reader) -> FolderUse:
    """What `issuary status` must know of a script to list its input folder as the script does."""
    if not isinstance(reader, FolderReader):
        return FolderUse(lists_by_itself=not reader.lists_inputs)
    processed = reader.draining.processed_folder
    return FolderUse(canonical(processed) if processed else "", reader.takes_any_name, not reader.lists_inputs)


class Driver:
    """Wires a script to the engine."""

    def __init__(self, script: Script, make_reader: Callable[[Stores], Reader]) -> None:
        self.script = script
        self.ledger, self.inputs, self.user_state = Ledger(), Inputs(), UserState()
        self.options = StageOptions(script)
        self.seen = Seen(script, lambda: self.records.settle(), self.find_layout)
        self.one_by_one = OneByOne(script, self.claimed_run, self.seen)
        self.records: Records = Records(script, self.claimed_run, self.one_by_one)
        self.hooks: ScriptHooks | None = None
        self.run: Run | None = None
        """Once the stage is claimed."""
        self.rounds: RoundKeeper | None = None
        self.on_step: Callable[[str], None] = lambda step: None
        self._make_reader = make_reader
        self._is_running = self._was_cut_short = self._close_has_failed = False
        self._has_retried = self._is_idle = self._skips_pause = False
        self._usual_switch_interval = sys.getswitchinterval()

    # The claim

    def claimed_run(self) -> Run:
        """The stage is claimed at first use, which is the start of `run` unless a test calls the hooks itself."""
        return self.run or self._claim()

    def find_layout(self) -> Layout:
        store = store_of(self.script)
        return layout_of(self.script, self._make_reader(store), store)

    def plan(self) -> tuple[StageConfig, Reader]:
        """It changes nothing."""
        reader = self._make_reader(store := store_of(self.script))
        return stage_config(self.script, reader, store, bool(self.options["restart"]), self.seen), reader

    @cached_property
    def stock_names(self) -> StockNames:
        return StockNames(self.script, self.run.reader if self.run else self._make_reader(store_of(self.script)))

    def _claim(self) -> Run:
        script, (config, reader), dry_records = self.script, self.plan(), self.options["dry_run"]
        layout = config.layout
        layout.store.check_all(filter(bucket_of, [layout.output, layout.root, *reader.other_folders()]))
        config = self._with_earlier_state(config, may_move=not dry_records)
        if config.output_slots and not (self.options["new_slots"] or (config.keeps_ids and script.dedupe)):
            check_slot_change(layout, read_head(layout.store, layout.path(HEAD))[0], config.output_slots)
        check_partitioning(script, config)
        self.owner = owner = (DryOwner if dry_records else Owner)(
            script, reader, self.seen, lambda step: self.on_step(step)
        )
        if isinstance(owner, DryOwner):
            config, self.records.records_left = owner.redirect(config), dry_records
        self.hooks = ScriptHooks(
            script, self.records, lambda: run_config(script, reader, config, self.seen.is_replaced), self._after_input
        )
        self.records.configure(config)
        self.hooks.config()  # A faulty one must not leave a stage behind.
        self.inputs.prefix = reader.folder.removesuffix("/") + "/" if reader.folder else ""
        self._end_mark = EndMark(layout.store, self.options["end_mark"])
        alerts = url_destinations(value_of(script, "alert_urls")) if config.rounds.checks else []
        with stop_request.shield():
            owner.stage = stage = Stage(config, owner, self.ledger, self.inputs, self.user_state)
            self.run = run = Run(stage, reader, self.hooks)
            self.rounds = RoundKeeper(script, run, self.records, self.options, self._end_mark, alerts)
            vars(self).pop("stock_names", None)
            if isinstance(owner, DryOwner):
                owner.load_real_state(stage)
            reader.start(run)
        for filled in () if dry_records else (layout, *layout.for_each_copy()):
            reserve_output(filled)
            if "/" in (script.output_name or ""):
                note_subfolders(filled, has_slots=config.output_slots != 1)
        if self._is_running:
            run.heartbeat.start(
                stage.layout, stage.head_at_start.input or reader.description, config.input_slot, folder_use(reader)
            )
        self.seen.start(run.intake.settle())
        run.intake.begin_input(None)
        if config.rounds.gathering:
            self.records.begin_input()
        return run

    def _with_earlier_state(self, config: StageConfig, may_move: bool) -> StageConfig:
        if config.input_folder and not self.script.stage_name:
            layout, has_history = config.layout, config.keeps_ids and not config.restart
            earlier = earlier_state(layout, config.input_folder, config.input_slot, has_history)
            if earlier and not may_move:
                return replace(config, real_layout=Layout(layout.store, earlier.layout.folder, layout.output))
            if earlier:
                take_over(layout, earlier)
        return config

    def start(self, on_start: Callable[[], None]) -> None:
        """What an earlier run left is finished after `on_start`, which may prepare the hooks that this calls."""
        self._is_running = True
        # The threads that read and talk to workers need the interpreter only for moments, but need it promptly.
        sys.setswitchinterval(_SWITCH_INTERVAL_SECS)
        limit_arenas()
        run = self.claimed_run()
        on_start()
        if store_of(self.script).access != run.stage.layout.store.access:
            raise ConfigurationError(
                "on_start gave fshelper other keys than the stage has. Give them in init_fshelper."
            )
        if run.stage.has_pointed_records and not isinstance(self.script.id_field, NoId):
            rekey_pointed_records(run.intake.settle(), self.records.id_of)
        if run.stage.config.restart:
            self.script.flush_files()
        if run.stage.config.restart or run.stage.head_at_start.is_unfinished():
            # A script's own `remove_inputs` may need what its `get_new_inputs` notes.
            run.commit(retire=run.reader.lists_inputs)

    # Cycles

    def cycle(self) -> bool:
        """Say whether another is to follow."""
        script, run = self.script, self.claimed_run()
        assert self.hooks
        assert self.rounds
        self.hooks.forget_config()
        run.reconfigure()
        self._end_mark.look()  # Before the listing, which then has all that came before the mark.
        is_complete = not self._end_mark.is_awaited
        ends_when_idle = self._drains or (script.close_on_no_inputs and is_complete)
        self.rounds.before_cycle()
        if self.options["retry_rejects"] and not self._has_retried:
            self._has_retried = True
            Retry(run, self.hooks, value_of(script, "input_encoding")).run()
            self.rounds.after_retry()

        self.rounds.before_listing()
        processed = run.cycle()
        if run.reader.is_one_delivery:
            self.rounds.at_close(run.read_all and not run.is_full and not run.reader.some_are_unfinished())
        else:
            self.rounds.after_cycle(is_idle=run.read_all and not processed and not run.reader.some_are_unfinished())
        stage = run.intake.settle_counts()
        if run.read_all and run.reader.is_one_delivery:
            script.flush_files()
            stage.report_rejects()
        if run.read_all and not processed and self._delivers_when_idle(run):
            script.flush_files()
        queued = list(stage.queues.open)
        stopped = sources_to_flush(script, {key[1] for key in queued}, run.read_all and is_complete)
        for key in queued:
            if key[1] in stopped:
                self.hooks.send_file(key)
        if name_is_held := run.name_is_held and ends_when_idle and not processed:
            script.flush_files()  # The name may stand for more than was read, which only its retirement shows.
        # The last manifest of a single cycle is left to the close, which adds the round's report.
        run.rest(
            not self._was_cut_short
            and bool(run.reader.is_one_delivery or script.args.loop_mode or not self._is_running)
        )
        self.rounds.tell()
        self._prune_sources()
        if processed:
            script.upload_stats()

        is_waiting = run.reader.some_are_unfinished() or self.rounds.expects_more()
        self._is_idle = is_complete and not (processed or name_is_held or is_waiting)
        self._skips_pause = bool(processed) and self._drains
        goes_on = not (run.is_full or self.options["dry_run"] or (self._is_idle and ends_when_idle))
        self._fail_if_nothing_was_usable(run, run_ends=not (goes_on and script.args.loop_mode))
        return goes_on

    def _delivers_when_idle(self, run: Run) -> bool:
        """The next changes come with the next crawl, so a batch of them would wait for a day or more."""
        is_told_when = self._end_mark.is_expected or run.config.max_batch_age_secs is not None
        return run.stage.rounds.state.passes_changes and bool(run.stage.queues.open) and not is_told_when

    def _after_input(self) -> None:
        if self.rounds:
            self.rounds.after_input()

    @property
    def _drains(self) -> bool:
        """Whether it is to read what is left, without pauses, and close."""
        return not self._end_mark.is_awaited if self._end_mark.is_expected else bool(self.options["until_idle"])

    def _fail_if_nothing_was_usable(self, run: Run, run_ends: bool) -> None:
        """One instance of a pipeline may get only bad inputs, and the others must still come to their end."""
        try:
            run.refusals.fail_if_nothing_was_usable(run_ends, run.stage.head_at_start.balance.read > 0)
        except NoUsableInputError as error:
            if not self._end_mark.is_expected:
                raise
            if run_ends:
                logger.error("%s", error)

    def _prune_sources(self) -> None:
        if self.ledger.prune_sources():
            dropped = self.script._folded_stats.keys() - self.ledger.as_stats().keys()
            stats = self.script.stats.get_stats() if dropped else {}
            for key in dropped:
                stats.pop(key, None)

    def pause(self, seconds: float) -> None:
        """Between cycles. Batches come of age meanwhile."""
        run = self.claimed_run()
        seconds = 0 if self._skips_pause else min(seconds, 1) if self._drains else seconds
        run.heartbeat.note_progress(seconds)
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if self._end_mark.sleep(min(left, run.rest(True))):
                break

    # The close

    def cut_short(self) -> None:
        self._was_cut_short = True
        self.records.is_counted = False
        if self.run:
            self.records.go_one_by_one()
            self.run.abandon()

    def flush_and_commit(self) -> None:
        run = self.claimed_run()
        if run.stage.failed:
            return
        assert self.rounds
        may_end = not (self._was_cut_short or run.reader.is_one_delivery) and self.rounds.has_open_rounds
        forgets = (
            not (self._was_cut_short or self.options["dry_run"] or run.reader.keeps_history)
            and run.stage.config.days is None
        )
        has_read_all = (may_end or (forgets and not run.is_full)) and self._has_read_all(run)
        if may_end:
            self.rounds.at_close(has_read_all and not run.is_full and not run.reader.some_are_unfinished())
        self.script.flush_files()
        if forgets and (run.is_full or has_read_all):
            run.stage.history.clear()
        run.commit(at_rest=not self._was_cut_short)
        if not self._was_cut_short:
            self.rounds.tell()
            self.rounds.help_other_slots()
        if not self._is_running:
            self._release(run)

    def _has_read_all(self, run: Run) -> bool:
        return not (self._end_mark.is_awaited or run.reader.some_are_waiting(run.read_all and not run.was_declined))

    @contextmanager
    def closing(self, has_started: bool) -> Iterator[None]:
        try:
            yield
            if has_started and self.run and not self.run.stage.failed:
                if not self._was_cut_short and not self.options["dry_run"]:
                    self.run.stage.history.catch_up()
                self.run.commit()
        except Exception:
            self._close_has_failed = True
            raise
        finally:
            self._is_running = False
            sys.setswitchinterval(self._usual_switch_interval)
            if self.run:
                self._release(self.run)

    def _release(self, run: Run) -> None:
        run.drop_read_ahead()
        run.reader.close()
        has_failed = run.stage.failed or self._close_has_failed or self.script.close_reason == "failed"
        run.heartbeat.end(
            "failed" if has_failed else "idle" if self._is_idle and not self._was_cut_short else "stopped"
        )
        run.stage.release()
        self.seen.stop()
        if isinstance(self.owner, DryOwner):
            self.owner.close(self.ledger.balance)
