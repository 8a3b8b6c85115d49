"""Inputs of JSON lines, through whichever front end the script allows."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, cast

from shub_workflow._engine.block import Findings, Origin
from shub_workflow._engine.bundle import read_bundle
from shub_workflow._engine.feed import Arrival, Delivered, Feed
from shub_workflow._engine.file_reader import End, Event, Lines, Start
from shub_workflow._engine.head import Receipt
from shub_workflow._engine.scan import FieldScanner
from shub_workflow._engine.workers import MAX_DEFAULT_WORKERS, LocalJob, Workers, usable_cores
from shub_workflow._signals import stop_request
from shub_workflow.errors import InputError
from shub_workflow.issuer._front_ends import FrontEnd, allows_bundles, front_end_of
from shub_workflow.issuer._settings import field_names

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver

logger = logging.getLogger("shub_workflow.issuer")

# Below these sizes, starting workers or handing a block to one costs more than it saves.
_SMALLEST_BACKLOG_FOR_WORKERS = 1 << 20
_SMALLEST_BLOCK_FOR_WORKER = 64 << 10


class LineInputs:
    def __init__(
        self,
        driver: "Driver",
        read: Callable[[str], Iterator[Event]],
        origin_of: Callable[[str], Origin],
        stamping: bool,
    ) -> None:
        self.on_progress: Callable[[int], object] | None = None
        self._driver = driver
        self._script = driver.script
        self._origin_of = origin_of
        self._stamping = stamping
        self._read_one = read
        self._feed = Feed(self._read_ahead, self._origin_of_block)
        self._bundles: dict[str, list[str]] = {}
        """By their first file, under whose name the feed knows them."""
        self._small: set[str] = set()
        """The files that make up bundles. One that is read alone passes the feed by: it is not worth a thread."""
        self._front_end: FrontEnd | None = None
        self._backlog_bytes = 0

    def expect(self, names: list[str], stored_bytes: int, inputs_ahead: int, bundles: Iterable[list[str]] = ()) -> None:
        """Announce the inputs in the order in which they will probably be processed."""
        self.drop_read_ahead()
        self._bundles = {bundle[0]: bundle for bundle in bundles}
        self._small = {name for bundle in self._bundles.values() for name in bundle}
        if not allows_bundles(self._driver):
            self._bundles = {}
        self._feed.expect([name for name in names if name in self._bundles or name not in self._small], inputs_ahead)
        self._backlog_bytes = stored_bytes

    def stop(self) -> None:
        with stop_request.shield():
            self._feed.close()

    def drop_read_ahead(self) -> None:
        with stop_request.shield():
            self._feed.reset()

    def process(self, name: str, after_records: Callable[[], None] = lambda: None) -> bool:
        """What the base `process_input` does. An unusable input is undone whatever an override makes of the result."""
        attempt = self._driver.attempt
        if attempt is None:
            return self._driver.read_input(name, lambda: self.process(name, after_records))
        if name in self._bundles and (receipts := self._read_bundle(name, attempt.is_of_cycle)):
            attempt.receipt, attempt.companions = receipts.pop(name), receipts
            return True
        try:
            receipt, continues_earlier = self._read(name)
        except InputError as error:
            attempt.error = error
            return False
        if name == attempt.name:
            attempt.receipt, attempt.continues_earlier = receipt, continues_earlier
        after_records()
        return True

    def _read(self, name: str) -> tuple[Receipt, bool]:
        """Return the input's receipt, and whether it continued an earlier version of itself."""
        self._prepare(self._origin_of(name))
        self._driver.stage.rejects.source, dry_run = self._origin_of(name).source, self._driver.dry_run
        lines_read, last_rejected, continues_earlier = 0, 0, False
        events = map(_unassigned, self._read_one(name)) if name in self._small else self._feed.events(name)
        with self._stopping_on_failure():
            while not isinstance(event := self._next(events), End):
                if isinstance(event, Start):
                    lines_read, continues_earlier = event
                    continue
                if dry_run:
                    if dry_run.records_left <= 0:
                        self.drop_read_ahead()
                        return Receipt(""), continues_earlier
                    event = Arrival(Lines(dry_run.allowed(event.lines.data)), None)
                findings = self._take(event, self._origin_of(name), lines_read + 1)
                if findings.rejections:
                    last_rejected = lines_read + (findings.rejections[-1].line or 0)
                lines_read += findings.lines
                self._report(findings, event.lines)
        return event.receipt_after(lines_read, last_rejected == lines_read), continues_earlier

    def _read_bundle(self, first: str, may_bundle: bool) -> dict[str, Receipt]:
        """The receipt of each file. Empty, with nothing changed, if any of them needs a verdict of its own."""
        names, driver = self._bundles[first], self._driver
        if not may_bundle or not allows_bundles(driver):
            return {}
        self._prepare(self._origin_of(first))
        with suppress(InputError), self._stopping_on_failure():
            events = self._feed.events(first)
            _start, arrival, _end = (self._next(events) for _ in range(3))
            block, job = cast(Arrival, arrival)
            origin = self._origin_of_block(first, block)
            if not (job := job or self._local_job(block, origin)):
                return {}
            with stop_request.shield():
                survey = job.survey()
                if (
                    survey.findings.rejections
                    or driver.ledger.processed + len(survey.source_numbers) >= self._script.MAX_ITEMS
                ):
                    job.close()
                    return {}
            driver.stage.take_inputs(names)
            self._report(self._take(Arrival(block, job), origin, 1), block)
            return {member.path: member.receipt for member in block.members}
        return {}

    def _report(self, findings: Findings, block: Lines) -> None:
        self._driver.heartbeat.note_progress()
        for key, value in findings.stats.items():
            (self._script.stats.inc_value if type(value) is int else self._script.stats.set_value)(key, value)
        if self.on_progress:
            self.on_progress(block.stored_bytes)

    def _local_job(self, block: Lines, origin: Origin) -> LocalJob | None:
        is_declared = self._front_end is FrontEnd.DECLARED
        return LocalJob(partial(self._scanner, bytes(block.data), origin)) if is_declared else None

    @contextmanager
    def _stopping_on_failure(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            self.drop_read_ahead()
            raise
        except BaseException:
            self.stop()
            raise

    def _read_ahead(self, name: str) -> Iterator[Event]:
        return read_bundle(self._bundles[name], self._read_one) if name in self._bundles else self._read_one(name)

    def _origin_of_block(self, name: str, block: Lines) -> Origin:
        bundled = [(self._origin_of(member.path).input_source, member.lines) for member in block.members]
        return self._origin_of(name)._replace(bundled=bundled)

    def _next(self, events: Iterator[Delivered]) -> Delivered:
        stop_request.check()
        with stop_request.shield():
            return next(events)

    def take_block(self, data: bytes, origin: Origin) -> None:
        """Lines that come from no input."""
        self._prepare(origin)
        self._take(Arrival(Lines(memoryview(data)), None), origin, 1)

    def _take(self, arrival: Arrival, origin: Origin, first_line: int) -> Findings:
        intake, policy, job = self._driver.intake, self._driver.policy(), arrival.job
        if job:
            for upcoming in [job, *islice(self._feed.jobs_ahead(), len(self._feed.workers or ()) + 1)]:
                if not intake.plan(upcoming, policy):
                    break
        elif not (job := self._local_job(arrival.lines, origin)):
            return self._driver.records.process_block(bytes(arrival.lines.data), origin, first_line)
        return intake.admit(job, policy, first_line)

    def _prepare(self, origin: Origin) -> None:
        script, front_end = self._script, front_end_of(self._driver, origin.source is not None)
        if front_end is not self._front_end:
            self.stop()
            self._front_end = front_end
            if front_end is FrontEnd.DECLARED:
                self._scanner = FieldScanner(script._id_fields, self._stamping, field_names(script, "required_fields"))
            elif front_end is FrontEnd.HOOKS and (script.parallel_workers or 1) > 1:
                logger.warning("parallel_workers has no effect, as routing or seen is the script's own.")
        if front_end is FrontEnd.DECLARED:
            self._driver.records.settle()
        if self._driver.dry_run:
            return
        if front_end is FrontEnd.DECLARED:
            count = script.parallel_workers or min(usable_cores(), MAX_DEFAULT_WORKERS)
            if count > 1 and self._backlog_bytes >= _SMALLEST_BACKLOG_FOR_WORKERS:
                self._feed.start_workers(partial(Workers, count, self._scanner), _SMALLEST_BLOCK_FOR_WORKER)
        elif front_end is FrontEnd.HOOKS_IN_WORKERS:
            count = script.parallel_workers or 1
            self._feed.start_workers(partial(Workers, count, self._driver.records.scan_in_worker), 0)


def _unassigned(event: Event) -> Delivered:
    return Arrival(event, None) if isinstance(event, Lines) else event
