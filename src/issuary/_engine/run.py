"""A stage at work: list the inputs, read each, have its records decided and queued, and commit."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from issuary import _clock
from issuary._engine.attempt import Attempt, InputWatcher
from issuary._engine.blocks.block import Block, Origin, Part, QueueKey, Rules, Text
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.feed import Feed, Parsed, part_of
from issuary._engine.config import FrontEnd, RunConfig
from issuary._engine.files.reading import End, Lines, Start
from issuary._engine.intake import Intake
from issuary._engine.reader import Reader, Waiting
from issuary._engine.rejects.judging import Keeping
from issuary._engine.rejects.refusals import Refusals
from issuary._engine.stage import Stage
from issuary._engine.state.heartbeat import Heartbeat
from issuary._limits import limits
from issuary._signals import stop_request
from issuary.errors import InputError, NotReadyError

logger = logging.getLogger("issuary")

Process = Callable[[], bool | None]
"""Gives one input's records to the run. False means that they are not to count."""


class Hooks(Protocol):
    """The script, as the run sees it."""

    def config(self) -> RunConfig:
        """The same object for as long as nothing has changed."""

    def inputs(self) -> Iterable[tuple[str, Process]]: ...

    def begin_input(self) -> None: ...

    def run_on(self, text: Text) -> None:
        """Call the record hooks here, and note in the text's part what they did."""

    def parse(self, texts: list[Text], rules: Rules) -> Block:
        """Call them in a worker."""

    def count(self, calls: list[tuple[str, str, tuple[Any, ...]]]) -> None:
        """Make the calls of the stats that a worker noted."""

    def has_had_enough(self) -> bool:
        """Whether reading is to stop, in mid-input too."""

    def after_input(self) -> None: ...

    def send_file(self, key: QueueKey) -> None: ...

    def flush_files(self) -> None: ...


class Run:
    """Takes a claimed stage through its inputs."""

    def __init__(self, stage: Stage, reader: Reader, hooks: Hooks) -> None:
        self.stage, self.reader = stage, reader
        self.config = hooks.config()
        self.intake = Intake(stage, self.config)
        self.refusals = Refusals(stage.inputs)
        self.heartbeat = Heartbeat(stage.ledger)
        self.attempt: Attempt | None = None
        self.watchers: list[InputWatcher] = []
        self.on_progress: Callable[[int], object] | None = None
        """Is told of the bytes of input that were read."""
        self.read_all = False
        """Whether the last cycle came to the end of its listing."""
        self.was_declined = self.name_is_held = False
        """Whether the script declined an input of it, and whether it listed one that is done but not retired."""
        self._hooks = hooks
        self._feed = Feed(reader, stage.pool, self.config.front_end, self.intake.rules)
        self._fed_for: RunConfig | None = None
        self._streams_ahead, self._backlog_bytes = 1, 0

    # List

    def expect(self, inputs: list[Waiting], streams_ahead: int) -> None:
        with stop_request.shield():
            self._feed.expect([name for name, _, _ in inputs], streams_ahead)
        self._streams_ahead, self._backlog_bytes = streams_ahead, sum(size for _, size, _ in inputs)
        self.heartbeat.waiting = {name: arrived_at for name, _, arrived_at in inputs}

    def cycle(self) -> int:
        """Read the inputs that are waiting, and return how many counted."""
        processed, declined, refused = 0, dict[str, float](), set[str]()
        self.read_all = self.name_is_held = False
        for name, process in self._hooks.inputs():
            stop_request.check()
            self.heartbeat.note_progress()
            if self.reader.is_settled(name):
                self.name_is_held = not self.reader.has_versions
            elif self.take_input(name, process):
                processed += 1
            elif name not in self.refusals.of_this_run:
                declined[name] = self.heartbeat.waiting.get(name) or _clock.now()
            refused.update({name} & self.refusals.of_this_run.keys())
            if name not in declined:
                self.heartbeat.waiting.pop(name, None)
            self._commit_if_due(self.reader.commits_after_each_input())
            self._hooks.after_input()
            if 0 < self.config.max_inputs_per_cycle <= processed or self.is_full:
                break
        else:
            self.read_all, self.heartbeat.waiting = True, declined
            if not self.reader.lists_inputs:
                self.refusals.keep_only(refused.__contains__)
        self.was_declined = bool(declined)
        return processed

    @property
    def is_full(self) -> bool:
        processed = self.stage.ledger.processed + self.intake.waiting_records
        return processed >= self.config.max_records or self._hooks.has_had_enough()

    def take_input(self, name: str, process: Process) -> bool:
        """Wholly or not at all, unless it takes so long that it is committed in parts."""
        stage, shown_as, receipt = self.stage, self.reader.origin(name).input_source, self.reader.receipt(name)
        for watcher in self.watchers:
            watcher.before_input(name)
        self.attempt = attempt = Attempt(name, receipt)
        try:
            self.begin(name, shown_as)
            if is_repeat := self.reader.is_repeat(receipt):
                logger.warning("%s was read before, and is retired unread. --replay would read it again.", shown_as)
            for watcher in self.watchers:
                watcher.begin(attempt)
            try:
                counts = is_repeat or (process() is not False and not attempt.error)
                stop_request.check()  # A hook may have swallowed the signal's exception.
                if counts and not is_repeat:
                    self._judge(attempt)
            except InputError as error:
                counts, attempt.error = False, error
            if counts:
                with stop_request.shield():
                    for watcher in () if is_repeat else self.watchers:
                        watcher.finish(attempt)
                    self.intake.finish_input(name, attempt.receipt)
                    stage.ledger.stats["inputs/repeated" if is_repeat else "inputs/processed"] += 1
                    self.refusals.accept(name)
                return True
        except BaseException:
            self.abandon()
            raise
        finally:
            self.attempt = None
            stage.rejects.begin(None)
        self.intake.abandon_input()
        if stage.schema:
            self.drop_read_ahead()  # It was tried against columns that may have gone again.
        self._refuse(attempt, shown_as)
        return False

    def begin(self, name: str | None, shown_as: str | None) -> None:
        """A stretch of work that counts wholly or not at all."""
        self.reconfigure()
        self.intake.begin_input(name)
        self.stage.rejects.begin(shown_as)
        self.stage.rounds.stale_sources = set()
        if self.stage.rounds.decides_changes:
            self.stage.rejects.round = self.stage.rounds.state.count + 1
        self._hooks.begin_input()

    def reconfigure(self) -> None:
        if (config := self._hooks.config()) is not self.config:
            if config != self.config:
                self.intake.settle()
                self.intake.configure(config)
            self.config = config

    def abandon(self) -> None:
        """After an exception or a signal."""
        self.drop_read_ahead()
        self.intake.abandon_input()

    def drop_read_ahead(self) -> None:
        with stop_request.shield():
            self._feed.reset()

    # Read

    def read(self, name: str, after_records: Callable[[], None] = lambda: None) -> bool:
        """What the base `process_input` does. An unusable input is undone whatever an override makes of the result."""
        if (attempt := self.attempt) is None:
            return self.take_input(name, lambda: self.read(name, after_records))
        try:
            self._read_records(name, attempt if name == attempt.name else Attempt(name, None))
        except InputError as error:
            attempt.error = error
            return False
        after_records()
        return True

    def _read_records(self, name: str, attempt: Attempt) -> None:
        earlier = self.config
        self.reconfigure()  # An override of `process_input` may just have set something for this input.
        if self.config != earlier:
            self._hooks.begin_input()
        self._prepare_feed()
        origin, arrivals = self.reader.origin(name), self._feed.arrivals(name)
        self.stage.rejects.source, lines, last_rejected = origin.source, 0, 0
        while not self._hooks.has_had_enough():
            stop_request.check()
            with stop_request.shield():
                arrival = next(arrivals)
            if isinstance(arrival, Start):
                attempt.start, lines = arrival, arrival.skipped_lines
            elif isinstance(arrival, End):
                attempt.end, attempt.receipt = arrival, arrival.receipt_after(lines, last_rejected == lines)
                return self._note_header_rows(arrival, origin)
            else:
                for part in self._take(arrival):
                    self.note(part, lines + 1)
                    last_rejected = lines + (part.rejections[-1].line or 0) if part.rejections else last_rejected
                    lines += part.lines
                    attempt.without_list += part.without_list
                    if self.config.may_commit_in_parts and attempt is self.attempt:
                        self._commit_part(attempt, lines)
        return None

    def take_lines(self, data: bytes, origin: Origin) -> None:
        """Lines that come from no input."""
        self._prepare_feed()
        for part in self._take(self._feed.arrival_of(Lines(memoryview(data)), origin), in_steps=False):
            self.note(part, 1)

    def _prepare_feed(self) -> None:
        config, stage, earlier = self.config, self.stage, self._fed_for
        with stop_request.shield():
            if earlier is not config and earlier != config:
                if not earlier or earlier.front_end is not config.front_end:
                    logger.info(
                        "Records are handled %s%s.", config.front_end.value, config.reason and f", {config.reason}"
                    )
                    self.intake.settle().outbox.wait()
                    stage.queues.spool.wait()
                    stage.pool.stop_processes()
                expected = self._feed.reset()
                self._feed = Feed(self.reader, stage.pool, config.front_end, self.intake.rules)
                self._feed.expect(expected, self._streams_ahead)
            self._fed_for, runs_hooks = config, config.front_end is FrontEnd.HOOKS_IN_WORKERS
            is_worthwhile = runs_hooks or (config.workers > 1 and self._backlog_bytes >= limits.backlog_for_workers)
            if is_worthwhile and not stage.pool.processes:
                self._feed.reset()
                stage.pool.start_processes(
                    config.workers, self._hooks.parse if runs_hooks else parse_declared, runs_hooks
                )

    # Decide and queue

    def _take(self, arrival: Parsed | Text, in_steps: bool = True) -> Iterable[Part]:
        part, pace = part_of(arrival), self._feed.pace
        if part.error:
            raise part.error
        if isinstance(arrival, Parsed):
            if self.intake.add(arrival):
                pace.note(part.size, part.seconds)
                yield part
                return
            # A record does not fit its table. One by one, it can be rejected in its turn.
            arrival = Text(part, arrival.block.call(Block.text_of, arrival.number).result())
        stored_bytes = part.stored_bytes
        self.intake.before_collecting()
        for data in pace.steps(arrival.data) if in_steps else [arrival.data]:
            step, began, stored_bytes = Part(part.origin, len(data), stored_bytes), time.monotonic(), 0
            self.intake.before_collecting(is_within_part=True)
            self._hooks.run_on(Text(step, data))
            pace.note(len(data), time.monotonic() - began)
            yield step

    def note(self, part: Part, first_line: int) -> None:
        """Take in what parsing a part turned up."""
        self.intake.counts += part.balance
        for rejection in part.rejections:
            self.intake.settle().rejects.add(
                rejection._replace(line=rejection.line and rejection.line + first_line - 1)
            )
        if part.stats:
            self._hooks.count(part.stats)
        if not part.end and not self.intake.collector.ids:
            self.intake.settle_counts()  # The worker is waiting for its verdict.
        self.heartbeat.note_progress()
        if self.on_progress:
            self.on_progress(part.stored_bytes)

    def _note_header_rows(self, end: End, origin: Origin) -> None:
        if rows := end.header_rows:
            self.intake.settle().ledger.stats["rows/headers"] += len(rows)
            listed = ", ".join(map(str, rows[:10]))
            logger.warning("Skipped as the header of an appended run: row %s of %s.", listed, origin.input_source)

    def _judge(self, attempt: Attempt) -> None:
        if self.reader.is_repeat(attempt.receipt):
            raise NotReadyError("it was replaced just before it was read")
        counts = self.intake.counts
        self.stage.rejects.judge(counts.read + counts.created, attempt.start.continues_earlier)
        self.stage.rejects.log()
        if self.config.explodes and counts.read and counts.filtered >= counts.read and not counts.created:
            logger.warning(
                "%s gave no items: explode_input_items is %r, and all its %d records count as filtered.",
                *(attempt.name, self.config.explodes, counts.read),
            )

    def _refuse(self, attempt: Attempt, shown_as: str) -> None:
        error, attempt.error = attempt.error, None  # It holds on to all that was being read.
        is_final = not isinstance(error, NotReadyError)
        if error and (is_final or self.reader.has_jobs):
            version = attempt.receipt.version if attempt.receipt else None
            self.refusals.add(attempt.name, shown_as, version, error, is_final, attempt.committed_lines)
            self.stage.ledger.stats["inputs/refused"] += is_final
            for watcher in self.watchers:
                watcher.refuse(attempt)
        elif error:
            logger.warning("%s is left for later: %s.", shown_as, error)

    # Commit

    def _commit_part(self, attempt: Attempt, lines: int) -> None:
        if self.reader.is_streamed(attempt.name):
            position = attempt.unchecked_position(lines, self.config.commit_interval_secs)
        else:
            position = attempt.position_after(lines, self.stage.inputs.receipts.get(attempt.name), self.reader.check)
        if position:
            counts = self.intake.counts
            self.stage.rejects.judge(counts.read + counts.created, has_other_records=True)
            self.intake.finish_input(attempt.name, position)
            self.attempt, attempt.committed_lines = None, lines
            try:
                self._commit_if_due()
            finally:
                self.attempt = attempt

    def _commit_if_due(self, is_due: bool = False) -> None:
        self.seal_old_batches()
        if is_due or self.stage.commit_is_due(self.config.commit_interval_secs):
            self.commit(retire=is_due or self.reader.lists_inputs)

    def seal_old_batches(self) -> float:
        """Return the seconds until the next one is too old."""
        if (limit := self.config.max_batch_age_secs) is None:
            return float("inf")
        batches, now = self.intake.settle().queues.open, _clock.now()
        for batch in [batch for batch in batches.values() if now - batch.opened_at >= limit]:
            self._hooks.send_file(batch.key)
        waits = [batch.opened_at + limit - now for batch in batches.values()]
        return min((wait for wait in waits if wait > 0), default=float("inf"))

    def rest(self, is_whole: bool) -> float:
        """Commit, and return the seconds for which there is nothing to do without new input.

        Unless the run `is_whole`, because it is being cut short, its files so far get no manifest.
        """
        wait = self.seal_old_batches()
        if not self._may_carry and self.intake.settle().outbox.waiting_since is not None:
            self._hooks.flush_files()
        self.commit(at_rest=is_whole and not self.intake.settle().queues.open)
        return wait

    def commit(self, retire: bool = True, at_rest: bool = False) -> None:
        """Nothing happens in the middle of an input."""
        if self.attempt is None and (self._may_carry or not self.intake.settle().queues.open):
            self.intake.commit(retire, at_rest)

    @property
    def _may_carry(self) -> bool:
        """What a script's own writer leaves out is not known, so its records must not wait in a customer's bucket."""
        return self.stage.config.keeping is Keeping.IN_STATE or not self.stage.config.output.has_own_writer
