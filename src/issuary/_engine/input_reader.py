"""One input's way: read it, have it parsed and admitted, and judge whether it counts."""

import logging
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from issuary import _loggers
from issuary._engine.admission import Admission
from issuary._engine.attempt import Attempt, InputObserver
from issuary._engine.blocks.block import Block, InputPart, Origin, Text
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.feed import Feed, Parsed, part_of
from issuary._engine.config import FrontEnd, Handling
from issuary._engine.files.reading import End, Lines, Start
from issuary._engine.parser import Parser
from issuary._engine.rejects.refusals import Refusals
from issuary._engine.source import Source, Waiting
from issuary._signals import stop_request
from issuary._state.heartbeat import Heartbeat
from issuary.errors import InputError, NotReadyError

logger = logging.getLogger("issuary")

Process = Callable[[], bool | None]
"""Gives one input's records to the run. False means that they are not to count."""


class _RunOfReader(Protocol):
    """What the reader needs of its run."""

    source: Source
    parser: Parser
    admission: Admission
    refusals: Refusals
    heartbeat: Heartbeat

    @property
    def observers(self) -> Iterable[InputObserver]: ...

    def reconfigure(self) -> None: ...

    def commit_if_due(self, is_due: bool = False) -> None: ...


class InputReader:
    """Takes inputs one at a time. Each counts wholly or not at all, unless it is so long that it commits in parts."""

    def __init__(self, run: _RunOfReader) -> None:
        self.attempt: Attempt | None = None
        """The input that is being read."""
        self._run, self._source, self._parser, self._admission = run, run.source, run.parser, run.admission
        # Records that wait to be admitted make no difference to these parts of the stage.
        stage = run.admission.stage
        self._pool, self._inputs, self._rejects, self._stats = (
            stage.pool,
            stage.inputs,
            stage.rejects,
            stage.ledger.stats,
        )
        self._feed = Feed(self._source, self._pool, self._admission.handling.front_end, self._admission.rules)
        self._fed_for: Handling | None = None
        self._streams_ahead, self._backlog_bytes = 1, 0

    def expect(self, inputs: list[Waiting], streams_ahead: int) -> None:
        with stop_request.shield():
            self._feed.expect([name for name, _, _ in inputs], streams_ahead)
        self._streams_ahead, self._backlog_bytes = streams_ahead, sum(size for _, size, _ in inputs)
        self._run.heartbeat.waiting = {name: arrived_at for name, _, arrived_at in inputs}

    def take_input(self, name: str, process: Process) -> bool:
        """Have `process` give the input's records. Say whether they count."""
        source, observers = self._source, self._run.observers
        shown_as, receipt = source.origin(name).input_source, source.receipt(name)
        for observer in observers:
            observer.before_input(name)
        self.attempt = attempt = Attempt(name, receipt)
        try:
            self.begin(name, shown_as)
            if is_repeat := source.is_repeat(receipt):
                logger.warning("%s was read before, and is retired unread. --replay would read it again.", shown_as)
            for observer in observers:
                observer.begin(attempt)
            try:
                counts = is_repeat or (process() is not False and not attempt.error)
                stop_request.check()  # A hook may have swallowed the signal's exception.
                if counts and not is_repeat:
                    self._judge(attempt)
            except InputError as error:
                counts, attempt.error = False, error
            if counts:
                with stop_request.shield():
                    for observer in () if is_repeat else observers:
                        observer.finish(attempt)
                    self._admission.finish_input(name, attempt.receipt)
                    self._stats["inputs/repeated" if is_repeat else "inputs/processed"] += 1
                    self._run.refusals.accept(name)
                return True
        except BaseException:
            self.abandon()
            raise
        finally:
            self.attempt = None
            self._rejects.begin(None)
        self._admission.abandon_input()
        if self._admission.config.output.tables:
            self.drop_read_ahead()  # It was tried against columns that may have gone again.
        self._refuse(attempt, shown_as)
        return False

    def begin(self, name: str | None, shown_as: str | None) -> None:
        """Begin a piece of work that counts wholly or not at all."""
        self._run.reconfigure()
        self._admission.begin_input(name)
        self._admission.stale_sources = set()
        self._rejects.begin(shown_as)
        for observer in self._run.observers:
            observer.begin_work()
        self._parser.begin_input()

    def abandon(self) -> None:
        """Undo the current work, after an exception or a signal."""
        self.drop_read_ahead()
        self._admission.abandon_input()

    def drop_read_ahead(self) -> None:
        with stop_request.shield():
            self._feed.reset()

    # Reading

    def read(self, name: str, after_records: Callable[[], None] = lambda: None) -> bool:
        """Read an input's records from the source. If it is unusable it is undone, whatever the caller then does."""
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
        earlier = self._admission.handling
        self._run.reconfigure()  # A script may just have set something for this input.
        if self._admission.handling != earlier:
            self._parser.begin_input()
        self._prepare_feed()
        origin, arrivals = self._source.origin(name), self._feed.arrivals(name)
        self._rejects.source, lines, last_rejected = origin.source, 0, 0
        while self._parser.records_left > 0:
            stop_request.check()
            with stop_request.shield():
                arrival = next(arrivals)
            if isinstance(arrival, Start):
                attempt.start, lines = arrival, arrival.skipped_lines
            elif isinstance(arrival, End):
                attempt.end, attempt.receipt = arrival, arrival.receipt_after(lines, last_rejected == lines)
                self._note_header_rows(arrival, origin)
                return
            else:
                for part in self._take(arrival):
                    self.note(part, lines + 1)
                    last_rejected = lines + (part.rejections[-1].line or 0) if part.rejections else last_rejected
                    lines += part.lines
                    attempt.without_list += part.without_list
                    if self._admission.handling.may_commit_in_parts and attempt is self.attempt:
                        self._commit_part(attempt, lines)

    def take_lines(self, data: bytes, origin: Origin) -> None:
        """Take lines that come from no input."""
        self._prepare_feed()
        for part in self._take(self._feed.arrival_of(Lines(memoryview(data)), origin), in_steps=False):
            self.note(part, 1)

    def _prepare_feed(self) -> None:
        handling, pool, earlier = self._admission.handling, self._pool, self._fed_for
        with stop_request.shield():
            if earlier is not handling and earlier != handling:
                if not earlier or earlier.front_end is not handling.front_end:
                    self._change_front_end(handling)
                expected = self._feed.reset()
                self._feed = Feed(self._source, pool, handling.front_end, self._admission.rules)
                self._feed.expect(expected, self._streams_ahead)
            self._fed_for, runs_hooks = handling, handling.front_end is FrontEnd.HOOKS_IN_WORKERS
            is_worthwhile = runs_hooks or (handling.workers > 1 and pool.is_worth_starting(self._backlog_bytes))
            if is_worthwhile and not pool.processes:
                self._feed.reset()
                pool.start_processes(handling.workers, self._parser.parse if runs_hooks else parse_declared, runs_hooks)

    def _change_front_end(self, handling: Handling) -> None:
        _loggers.routine.info(
            "Records are handled %s%s.", handling.front_end.value, handling.reason and f", {handling.reason}"
        )
        stage = self._admission.stage
        stage.outbox.wait()
        stage.queues.spool.wait()
        stage.pool.stop_processes()

    def _take(self, arrival: Parsed | Text, in_steps: bool = True) -> Iterable[InputPart]:
        part, pace = part_of(arrival), self._feed.pace
        if part.error:
            raise part.error
        if isinstance(arrival, Parsed):
            if self._admission.add(arrival):
                pace.note(part.size, part.seconds)
                yield part
                return
            # A record does not fit its table. One by one, it can be rejected in its turn.
            arrival = Text(part, arrival.block.call(Block.text_of, arrival.number).result())
        stored_bytes = part.stored_bytes
        self._admission.before_collecting()
        for data in pace.steps(arrival.data) if in_steps else [arrival.data]:
            step, began, stored_bytes = InputPart(part.origin, len(data), stored_bytes), time.monotonic(), 0
            self._admission.before_collecting(is_within_part=True)
            self._parser.run_on(Text(step, data))
            pace.note(len(data), time.monotonic() - began)
            yield step

    def note(self, part: InputPart, first_line: int) -> None:
        """Take in what parsing a part turned up."""
        admission = self._admission
        admission.counts += part.balance
        for rejection in part.rejections:
            admission.stage.rejects.add(rejection._replace(line=rejection.line and rejection.line + first_line - 1))
        if part.stats:
            self._parser.replay_stats(part.stats)
        if not part.end:
            admission.release_worker()
        self._run.heartbeat.note_progress()
        for observer in self._run.observers:
            observer.note_bytes(part.stored_bytes)

    def _note_header_rows(self, end: End, origin: Origin) -> None:
        if rows := end.header_rows:
            self._admission.stage.ledger.stats["rows/headers"] += len(rows)
            listed = ", ".join(map(str, rows[:10]))
            logger.warning("Skipped as the header of an appended run: row %s of %s.", listed, origin.input_source)

    def _commit_part(self, attempt: Attempt, lines: int) -> None:
        if self._source.is_streamed(attempt.name):
            position = attempt.unchecked_position(lines, self._admission.handling.commit_interval_secs)
        else:
            position = attempt.position_after(lines, self._inputs.receipts.get(attempt.name), self._source.check)
        if position:
            counts = self._admission.counts
            self._rejects.judge(counts.read + counts.created, has_other_records=True)
            self._admission.finish_input(attempt.name, position)
            self.attempt, attempt.committed_lines = None, lines
            try:
                self._run.commit_if_due()
            finally:
                self.attempt = attempt

    # Judging

    def _judge(self, attempt: Attempt) -> None:
        if self._source.is_repeat(attempt.receipt):
            raise NotReadyError("it was replaced just before it was read")
        counts, explodes = self._admission.counts, self._admission.handling.explodes
        self._rejects.judge(counts.read + counts.created, attempt.start.continues_earlier)
        self._rejects.log()
        if explodes and counts.read and counts.filtered >= counts.read and not counts.created:
            logger.warning(
                "%s gave no items: explode_input_items is %r, and all its %d records count as filtered.",
                *(attempt.name, explodes, counts.read),
            )

    def _refuse(self, attempt: Attempt, shown_as: str) -> None:
        error, attempt.error = attempt.error, None  # It holds on to all that was being read.
        is_final = not isinstance(error, NotReadyError)
        if error and (is_final or self._source.jobs):
            version = attempt.receipt.version if attempt.receipt else None
            with stop_request.shield():
                self._run.refusals.add(attempt.name, shown_as, version, error, is_final, attempt.committed_lines)
                if is_final:
                    self._stats["inputs/refused"] += 1
                for observer in self._run.observers:
                    observer.refuse(attempt)
                self._admission.begin_input(None)
        elif error:
            logger.warning("%s is left for later: %s.", shown_as, error)
