"""A stage's life: it is claimed, takes its source's inputs through its policy to its sink, and is closed."""

import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Literal, NamedTuple

from issuary import _clock
from issuary._engine.admission import Admission
from issuary._engine.attempt import InputObserver
from issuary._engine.blocks.block import QueueKey
from issuary._engine.config import Handling, StageConfig
from issuary._engine.input_reader import InputReader, Process
from issuary._engine.parser import Parser
from issuary._engine.policy import Policy
from issuary._engine.preparing import checked, redirected
from issuary._engine.rejects.judging import Keeping
from issuary._engine.rejects.refusals import Refusals
from issuary._engine.retry import Retry
from issuary._engine.sink import Sink
from issuary._engine.source import Source, Waiting
from issuary._engine.stage import Books, Stage
from issuary._signals import Stopped, stop_request
from issuary._state.counters import Balance
from issuary._state.head import Head
from issuary._state.heartbeat import Heartbeat
from issuary.errors import IssuaryError


class Report(NamedTuple):
    """What one run did."""

    config: StageConfig
    head_at_start: Head
    balance: Balance
    stats: Counter[str]
    refused: list[str]
    """The inputs that were unusable."""
    stop_signal: int | None
    """The signal that cut the run short, if one did."""


class RunObserver(InputObserver):
    """Is told of each step of a run, in this order. A policy or a sink that is an observer too is told by itself."""

    def start(self, run: "Run") -> None:
        """The stage has been claimed and loaded."""

    def before_first_cycle(self) -> None:
        """What an earlier run left is finished next."""

    def before_cycle(self) -> None:
        """A cycle begins. Any rejected records are retried next."""

    def after_retry(self) -> None:
        """The rejected records have been retried."""

    def before_listing(self) -> None:
        """The inputs are listed and read next."""

    def after_input(self) -> None:
        """An input has been dealt with, so this may commit."""

    def after_reading(self, is_idle: bool) -> None:
        """The cycle has read its inputs, and commits next. It `is_idle` if there were none, and none is to come."""

    def after_cycle(self) -> None:
        """The cycle has committed."""

    def reach(self, step: str) -> None:
        """A step of a commit is done. A test may crash here."""

    def before_last_commit(self) -> None:
        """The run comes to its end by itself."""

    def after_last_commit(self) -> None:
        """All that the run has done is published. It may have been cut short."""


def run(
    config: StageConfig,
    source: Source,
    parser: Parser,
    policy: Policy,
    sink: Sink,
    observers: Sequence[RunObserver] = (),
) -> Report:
    """Take a stage through one cycle, and close it.

    A script that loops calls the same steps of a `Run` itself, as its hooks stand between them.
    """
    current, has_started, has_failed, stop_signal = Run(config, source, parser, policy, sink), False, True, None
    try:
        try:
            current.open(observers, beats=True)
            current.start()
            has_started = True
            current.read_inputs()
            current.end_cycle(is_whole=source.is_one_delivery)
            current.fail_if_nothing_was_usable(run_ends=True)
            stop_request.check()
            has_failed = False
        except (Stopped, IssuaryError) as error:
            # Only these come at known points. Any other exception counts as a kill, and nothing more is committed.
            with suppress(Stopped), stop_request.shield():
                current.cut_short()
                if has_started and config.has_lasting_state:
                    current.finish()
            if isinstance(error, IssuaryError) or not (has_started and stop_request.signal_number):
                raise
            has_failed, stop_signal = False, stop_request.signal_number
        else:
            with suppress(Stopped), stop_request.shield():
                has_failed = True
                current.finish()
                current.catch_up()
                has_failed = False
    finally:
        with suppress(Stopped), stop_request.shield():
            current.close("failed" if has_failed else "idle" if current.is_idle else "stopped")
    refused = [refusal.shown_as for refusal in current.refusals.of_this_run.values()]
    ledger = current.books.ledger
    return Report(current.config, current.head_at_start, ledger.balance, ledger.stats, refused, stop_signal)


class Run:
    """A claimed stage at work. Its methods stand in the order in which they are called."""

    def __init__(
        self,
        config: StageConfig,
        source: Source,
        parser: Parser,
        policy: Policy,
        sink: Sink,
        books: Books | None = None,
    ) -> None:
        """Claim the stage. From then on the run must be closed."""
        self.source, self.parser, self.books = source, parser, books or Books()
        self.observers: list[RunObserver] = [one for one in (policy, sink) if isinstance(one, RunObserver)]
        self.read_all = False
        """Whether the last cycle came to the end of its listing."""
        self.was_declined = False
        """Whether a script declined an input of the last cycle."""
        self.listed_a_done_input = False
        """Whether the last cycle listed a name that is done but not retired, and that may stand for more by now."""
        self.is_idle = self.was_cut_short = self._has_retried = False
        self._has_read_all: bool | None = None
        config = checked(config, source)
        sink.check(config)
        self.books.inputs.prefix = source.folder.removesuffix("/") + "/" if source.folder else ""
        with ExitStack() as resources:
            if config.is_dry_run:
                config = redirected(config, resources.enter_context(tempfile.TemporaryDirectory(prefix="issuary-dry-")))
            stage = Stage(config, policy, sink, self, self.books)
            resources.callback(stage.release)
            self.config, self.scratch, self.head_at_start = config, stage.scratch, stage.head_at_start
            self.inputs, self.refusals, self.heartbeat = stage.inputs, Refusals(stage.inputs), Heartbeat(stage.ledger)
            self.admission = Admission(stage, policy)
            self.reader = InputReader(self)
            parser.attach(self.admission)
            self._resources = resources.pop_all()

    @property
    def stage(self) -> Stage:
        """The stage, with all that has been read so far."""
        return self.admission.stage

    @property
    def handling(self) -> Handling:
        return self.admission.handling

    def open(self, observers: Sequence[RunObserver], beats: bool) -> None:
        """Start the source and the observers. With `beats`, the stage shows others that it is running."""
        self.observers += observers
        with stop_request.shield():
            for observer in list(self.observers):
                observer.start(self)
            self.source.start(self)
        if beats:
            source = self.source
            self.heartbeat.start(self.config.layout, self.head_at_start, source.jobs, source.folder_use())
        self.keep_work()

    def start(self) -> None:
        """Finish what an earlier run left."""
        for observer in self.observers:
            observer.before_first_cycle()
        if self.config.restart:
            self.flush_queues()
        if self.config.restart or self.head_at_start.is_unfinished():
            # A script's own `remove_inputs` may need what its `get_new_inputs` notes.
            self.commit(retire=self.source.lists_inputs)

    # A cycle

    def read_inputs(self) -> int:
        """Read the inputs that are waiting, and return how many counted."""
        self.reconfigure()
        for observer in self.observers:
            observer.before_cycle()
        if self.config.retries_rejects and not self._has_retried:
            self._has_retried = True
            Retry(self).run()
            for observer in self.observers:
                observer.after_retry()
        for observer in self.observers:
            observer.before_listing()
        processed = self._take_inputs()
        self.is_idle = not processed and not self.source.some_are_unfinished()
        for observer in self.observers:
            observer.after_reading(is_idle=self.is_idle and self.read_all)
        if self.read_all and self.source.is_one_delivery:
            self.flush_queues()
            self.stage.report_rejects()
        return processed

    def expect(self, inputs: list[Waiting], streams_ahead: int) -> None:
        """Announce the inputs in the order in which they will probably be read."""
        self.reader.expect(inputs, streams_ahead)

    def _take_inputs(self) -> int:
        processed, declined, refused = 0, dict[str, float](), set[str]()
        self.read_all = self.listed_a_done_input = False
        for name, process in self.waiting_inputs():
            stop_request.check()
            self.heartbeat.note_progress()
            if self.source.is_done(name):
                self.listed_a_done_input = not self.source.has_versions
            elif self.reader.take_input(name, process):
                processed += 1
            elif name not in self.refusals.of_this_run:
                declined[name] = self.heartbeat.waiting.get(name) or _clock.now()
            refused.update({name} & self.refusals.of_this_run.keys())
            if name not in declined:
                self.heartbeat.waiting.pop(name, None)
            self.commit_if_due(self.source.commits_after_each_input())
            self.after_input()
            if 0 < self.handling.max_inputs_per_cycle <= processed or self.is_full:
                break
        else:
            self.read_all, self.heartbeat.waiting = True, declined
            if not self.source.lists_inputs:
                self.refusals.keep_only(refused.__contains__)
        self.was_declined = bool(declined)
        return processed

    @property
    def is_full(self) -> bool:
        """Whether the run has read as many records as it may."""
        return self.admission.processed >= self.handling.max_records or self.parser.records_left <= 0

    def end_cycle(self, is_whole: bool) -> None:
        """Commit. Unless the files so far make a whole, they get no manifest."""
        self.rest(is_whole)
        for observer in self.observers:
            observer.after_cycle()

    def fail_if_nothing_was_usable(self, run_ends: bool) -> None:
        self.refusals.fail_if_nothing_was_usable(run_ends, stage_has_worked=self.head_at_start.balance.read > 0)

    # Committing

    def keep_work(self) -> None:
        """Keep all that was done so far, even if the next piece of work is undone."""
        self.admission.begin_input(None)

    def commit_if_due(self, is_due: bool = False) -> None:
        self._seal_old_batches()
        if is_due or self.admission.commit_is_due():
            self.commit(retire=is_due or self.source.lists_inputs)

    def _seal_old_batches(self) -> float:
        """Seal the batches that have waited too long. Return the seconds until the next one has."""
        if (limit := self.handling.max_batch_age_secs) is None:
            return float("inf")
        batches, now = self.stage.queues.open, _clock.now()
        for batch in [batch for batch in batches.values() if now - batch.opened_at >= limit]:
            self.send_queue(batch.key)
        waits = [batch.opened_at + limit - now for batch in batches.values()]
        return min((wait for wait in waits if wait > 0), default=float("inf"))

    def rest(self, is_whole: bool) -> float:
        """Commit, and return the seconds for which there is nothing to do without new input."""
        wait = self._seal_old_batches()
        if not self._may_carry and self.stage.outbox.waiting_since is not None:
            self.flush_queues()
        self.commit(at_rest=is_whole and not self.stage.queues.open)
        return wait

    def commit(self, retire: bool = True, at_rest: bool = False) -> None:
        """Commit, unless an input is being read."""
        if self.reader.attempt is None and (self._may_carry or not self.stage.queues.open):
            self.admission.commit(retire, at_rest)

    @property
    def _may_carry(self) -> bool:
        """What a script's own writer leaves out is not known, so its records must not wait in a customer's bucket."""
        return self.config.keeping is Keeping.IN_STATE or not self.config.output.has_own_writer

    # The close

    def cut_short(self) -> None:
        """Undo the current work, after an exception or a signal."""
        self.was_cut_short, self.is_idle, self.parser.is_counted = True, False, False
        self.parser.go_one_by_one()
        self.reader.abandon()

    def finish(self) -> None:
        """Seal every queue, and commit."""
        if self.stage.failed:
            return
        self._has_read_all = None
        for observer in () if self.was_cut_short else self.observers:
            observer.before_last_commit()
        keeps_ids = self.was_cut_short or self.config.is_dry_run or self.source.keeps_history
        forgets_ids = not keeps_ids and self.config.days is None and (self.is_full or self.has_read_all())
        self.flush_queues()
        if forgets_ids:
            self.stage.history.clear()
        self.commit(at_rest=not self.was_cut_short)
        for observer in self.observers:
            observer.after_last_commit()

    def has_read_all(self) -> bool:
        """Whether no input is left at the close. That may take a listing, so it is found out only once."""
        if self._has_read_all is None:
            self._has_read_all = not self.source.some_are_waiting(self.read_all and not self.was_declined)
        return self._has_read_all

    def catch_up(self) -> None:
        """Wait for the merges of the history that are under way, and commit whatever came after `finish`."""
        if not self.stage.failed:
            if not (self.was_cut_short or self.config.is_dry_run):
                self.stage.history.catch_up()
            self.commit()

    def close(self, state: Literal["idle", "stopped", "failed"]) -> None:
        """Let go of the stage. Its last heartbeat tells of this `state`."""
        self.reader.drop_read_ahead()
        self.source.close()
        self.heartbeat.end("failed" if self.admission.has_failed else state)
        self.admission.close()
        self._resources.close()

    # What a script's run does through its hooks

    def reconfigure(self) -> None:
        """Take up any settings that have changed."""

    def waiting_inputs(self) -> Iterable[tuple[str, Process]]:
        return ((name, partial(self.reader.read, name)) for name in self.source.list_inputs())

    def after_input(self) -> None:
        for observer in self.observers:
            observer.after_input()

    def send_queue(self, key: QueueKey) -> None:
        """Seal one queue as a batch."""
        self.admission.seal_queue(key)

    def flush_queues(self) -> None:
        """Seal every queue."""
        for key in list(self.stage.queues.open):
            self.send_queue(key)

    def reach(self, step: str) -> None:
        for observer in self.observers:
            observer.reach(step)

    def accept_ids(self, path: str) -> None:
        """Take the ids that a commit has for a script's own filter."""

    def retire(self, names: list[str]) -> None:
        self.source.retire(names)
