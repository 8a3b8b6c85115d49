"""An issuer's life: its stage is claimed, taken through cycles and pauses, and closed."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

from issuary._engine.config import Handling
from issuary._engine.run import Run
from issuary._engine.source import Source
from issuary._engine.stage import Books
from issuary._rounds.round_policy import RoundPolicy
from issuary._signals import stop_request
from issuary._sinks.batch_names import BatchNames
from issuary._sinks.dry_run import Preview, print_balance, print_preview
from issuary._stages.assembly import as_planned, policy_for
from issuary._stages.plan import Plan, handling_of, layout_of, naming_of, plan_of
from issuary._stages.process import tuned_process
from issuary._stages.settings import Overrides
from issuary._state.layout import Layout
from issuary._storage import Stores
from issuary.errors import ConfigurationError, NoUsableInputError
from shub_workflow.issuer._batches import ScriptFolder
from shub_workflow.issuer._end_mark import EndMark
from shub_workflow.issuer._options import StageOptions
from shub_workflow.issuer._overrides import overrides_of
from shub_workflow.issuer._parser import ScriptParser
from shub_workflow.issuer._routing import RoutingHooks
from shub_workflow.issuer._run import ScriptCaller, ScriptParts, ScriptRun
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._seen import Seen
from shub_workflow.issuer._stopped_sources import sources_to_flush
from shub_workflow.script._inspection import inspector
from shub_workflow.utils.futils import FSHelper

logger = logging.getLogger("shub_workflow.issuer")


def store_of(script: Script) -> Stores:
    """Return stores that have the keys of the script's `fshelper`."""
    helper = getattr(script, "fshelper", None)
    return Stores(helper._store.access if isinstance(helper, FSHelper) else None)


def _show(preview: Preview) -> None:
    if not inspector().shows_preview(preview):
        print_preview(preview)


class Driver:
    """Calls the steps of the engine's run as the script's loop comes to them."""

    policy: RoundPolicy
    folder: ScriptFolder

    def __init__(self, script: Script, make_source: Callable[[Stores], Source]) -> None:
        self.script, self.books, self.options = script, Books(), StageOptions(script)
        self.ledger = self.books.ledger
        self.seen = Seen(script, lambda: self.parser.stage, self._find_layout)
        self.routing = RoutingHooks(script, self.claimed_run, self.seen)
        self.parser: ScriptParser = ScriptParser(script, self.claimed_run, self.routing)
        self.run: Run | None = None
        """The engine's run. It is None until the stage is claimed."""
        self.on_step: Callable[[str], None] = lambda step: None
        self._make_source = make_source
        self._handling: Handling | None = None
        self._tuning = ExitStack()
        self._is_running = self._close_has_failed = self._is_idle = self._skips_pause = False

    # The settings

    @property
    def overrides(self) -> Overrides:
        return overrides_of(self.script, self.seen)

    def plan(self) -> tuple[Plan, Source]:
        """Describe the stage. That changes nothing."""
        source = self._make_source(store := store_of(self.script))
        return plan_of(self.script, self.options.of_run(), source, store, self.overrides), source

    def _find_layout(self) -> Layout:
        store = store_of(self.script)
        return layout_of(self.script, self._make_source(store), store, self.overrides)

    @cached_property
    def stock_names(self) -> BatchNames:
        source = self.run.source if self.run else self._make_source(store_of(self.script))
        return BatchNames(naming_of(self.script, source), source.name_values)

    def forget_settings(self) -> None:
        """Have the script's settings read again, as it has changed one."""
        self._handling = None
        vars(self).pop("stock_names", None)

    def _current_handling(self) -> Handling:
        if not self._handling:
            shape = self.claimed_run().config.output.shape
            self._handling = handling_of(self.script, self.options.of_run(), shape, self.overrides)
        return self._handling

    # The claim

    def claimed_run(self) -> Run:
        """The stage is claimed at first use, which is the start of `run` unless a test calls the hooks itself."""
        return self.run or self._claim()

    def _claim(self) -> Run:
        inspector().before_claim(self)
        script, options, (plan, source) = self.script, self.options.of_run(), self.plan()
        self._end_mark = EndMark(plan.config.layout.store, options.end_mark)
        self.policy = policy_for(plan, ScriptCaller(script, source, plan.rounds, self._end_mark, options.until_idle))
        self.folder = ScriptFolder(script, plan, lambda: self.stock_names)
        self.parser.records_left = options.dry_run or self.parser.records_left
        parts = ScriptParts(
            script, self.parser, self.seen, self.books, self._end_mark, self._current_handling, self._reach
        )
        sink = as_planned(self.folder, plan, self.policy, _show)
        with stop_request.shield():
            self.run = run = ScriptRun(plan.config, source, self.policy, sink, parts)
            self.forget_settings()
            run.open((), beats=self._is_running)
        self.seen.start(run.stage)
        run.keep_work()
        return run

    def _reach(self, step: str) -> None:
        self.on_step(step)

    def start(self, on_start: Callable[[], None]) -> None:
        """Finish what an earlier run left, but only after `on_start`, which may prepare the hooks that this calls."""
        self._is_running = True
        self._tuning.enter_context(tuned_process())
        run = self.claimed_run()
        on_start()
        if store_of(self.script).access != run.config.layout.store.access:
            raise ConfigurationError(
                "on_start gave fshelper other keys than the stage has. Give them in init_fshelper."
            )
        run.start()

    # Cycles

    def cycle(self) -> bool:
        """Read the waiting inputs and commit. Say whether another cycle is to follow."""
        script, run = self.script, self.claimed_run()
        if inspector().replaces_cycle(self):
            return False
        self._handling = None
        self._end_mark.look()  # Before the listing, which then has all that came before the mark.
        is_complete = not self._end_mark.is_awaited
        ends_when_idle = self._drains or (script.close_on_no_inputs and is_complete)
        processed = run.read_inputs()
        if run.read_all and not processed and self._delivers_when_idle(run):
            script.flush_files()
        self._seal_stopped_sources(run, has_read_all=run.read_all and is_complete)
        may_have_more = run.listed_a_done_input and ends_when_idle and not processed
        if may_have_more:
            script.flush_files()  # The name may stand for more than was read, which only its retirement shows.
        # The last manifest of a single cycle is left to the close, which adds the round's report.
        run.end_cycle(is_whole=not run.was_cut_short and bool(script.args.loop_mode or not self._is_running))
        self._prune_sources()
        if processed:
            script.upload_stats()

        is_waiting = run.source.some_are_unfinished() or self.policy.keeper.expects_more()
        self._is_idle = is_complete and not (processed or may_have_more or is_waiting)
        self._skips_pause = bool(processed) and self._drains
        goes_on = not (run.is_full or run.config.is_dry_run or (self._is_idle and ends_when_idle))
        self._fail_if_nothing_was_usable(run, run_ends=not (goes_on and script.args.loop_mode))
        return goes_on

    def _delivers_when_idle(self, run: Run) -> bool:
        """The next changes come with the next crawl, so a batch of them would wait for a day or more."""
        is_told_when = self._end_mark.is_expected or run.handling.max_batch_age_secs is not None
        return self.policy.rounds.state.passes_changes and bool(run.stage.queues.open) and not is_told_when

    def _seal_stopped_sources(self, run: Run, has_read_all: bool) -> None:
        queued = list(run.stage.queues.open)
        stopped = sources_to_flush(self.script, {key[1] for key in queued}, has_read_all)
        for key in queued:
            if key[1] in stopped:
                run.send_queue(key)

    @property
    def _drains(self) -> bool:
        """Whether the stage is to read what is left, without pauses, and close."""
        return not self._end_mark.is_awaited if self._end_mark.is_expected else bool(self.options["until_idle"])

    def _fail_if_nothing_was_usable(self, run: Run, run_ends: bool) -> None:
        """One instance of a pipeline may get only bad inputs, and the others must still come to their end."""
        try:
            run.fail_if_nothing_was_usable(run_ends)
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
        """Wait between two cycles, and seal the batches that grow too old meanwhile."""
        run = self.claimed_run()
        seconds = 0 if self._skips_pause else min(seconds, 1) if self._drains else seconds
        run.heartbeat.note_progress(seconds)
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if self._end_mark.sleep(min(left, run.rest(True))):
                break

    # The close

    def cut_short(self) -> None:
        self._is_idle = False
        if self.run:
            self.run.cut_short()

    def flush_and_commit(self) -> None:
        run = self.claimed_run()
        run.finish()
        if not self._is_running and not run.stage.failed:
            self._release(run)

    def needs_a_person(self) -> bool:
        run = self.run
        return bool(
            run
            and (
                run.refusals.needs_a_person() or run.source.has_stranded_inputs() or self.policy.keeper.needs_a_person()
            )
        )

    @contextmanager
    def closing(self, has_started: bool) -> Iterator[None]:
        try:
            yield
            if has_started and self.run:
                self.run.catch_up()
        except Exception:
            self._close_has_failed = True
            raise
        finally:
            self._is_running = False
            self._tuning.close()
            if self.run:
                self._release(self.run)

    def _release(self, run: Run) -> None:
        has_failed = self._close_has_failed or self.script.close_reason == "failed"
        run.close("failed" if has_failed else "idle" if self._is_idle else "stopped")
        self.seen.stop()
        if run.config.is_dry_run:
            print_balance(self.ledger.balance)
