"""The hook front end: one chain of Python calls for each record.

While no hook decides where a record goes, stamped items are only encoded and collected, and a whole block of them is
then deduplicated and routed at once. Whatever could tell the difference settles the collected ones first.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shub_workflow._cloud.retries import is_cloud_error
from shub_workflow._engine.batch import QueueKey
from shub_workflow._engine.block import Block, Findings, Origin, source_text
from shub_workflow._engine.ids import packed_fingerprint
from shub_workflow._engine.keywords import keyword_texts
from shub_workflow._engine.ledger import Balance, Ledger
from shub_workflow._engine.queueing import absorbs, make_room
from shub_workflow._engine.rejects import Blame
from shub_workflow._engine.stage import Stage
from shub_workflow._engine.workers import LocalJob
from shub_workflow._formats.lines import MAX_BLOCK_BYTES, as_lines, split_lines
from shub_workflow._formats.records import append_line, decode_record, describe_type, encode_line
from shub_workflow._formats.shape import KEYWORDS, check_required
from shub_workflow._formats.spans import ending_at
from shub_workflow.errors import ConfigurationError, HookError, IssuaryError, RecordError
from shub_workflow.issuer._overrides import BATCH_HOOKS, ROUTING_HOOKS, overridden, stock_hook
from shub_workflow.issuer._settings import field_names

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver

_STORAGE_LIBRARIES = ("boto", "aiobotocore", "gcsfs", "google.api_core", "google.auth", "google.cloud", "obstore")


def queue_key(slot: object, source: object) -> QueueKey:
    return None if slot is None else str(slot), source if type(source) is str else source_text(source)


def no_object(item: object) -> RecordError:
    remedy = ". Does adapt_input_item return it?" if item is None else ""
    return RecordError(f"the item is {describe_type(item)}, not an object{remedy}")


def is_fault_of_record(error: Exception) -> bool:
    """Trouble with storage, the network or memory would hit any record, so it stops the stage instead."""
    is_of_a_store = type(error).__module__.startswith(_STORAGE_LIBRARIES)
    is_of_surroundings = (
        isinstance(error, IssuaryError | OSError | MemoryError) or is_of_a_store or is_cloud_error(error)
    )
    return isinstance(error, RecordError) or not is_of_surroundings


class RecordFlow:
    def __init__(self, driver: "Driver") -> None:
        self.take: Callable[[Any, str], None] = self._issue_if_new
        """What `process_item` does with a stamped item."""
        self.record_is_counted = False
        """True during the hooks of a record that has been counted as read."""
        self.bypassed_seen = False
        """Whether any record was queued without its id being remembered."""
        self._driver = driver
        self._script = driver.script
        self._blame = Blame()
        self._outcomes = 0
        """Goes up for each record that is queued or found to be a repeat. Tells what hooks dropped or added."""
        self._issuing = False
        self._last_queued_id: str | None = None
        self._in_worker = False
        self._required: Sequence[str] = ()
        self._start_collection()

    # Collecting

    def can_collect(self) -> bool:
        return not self._driver.seen.is_replaced and not overridden(self._script, *ROUTING_HOOKS, *BATCH_HOOKS)

    def begin_input(self) -> None:
        self._required = field_names(self._script, "required_fields")
        self.take = self._collect if self.can_collect() else self._issue_if_new

    def abandon_input(self) -> None:
        self.take = self._issue_if_new
        self.record_is_counted = self._issuing = False
        self._start_collection()

    def settle(self) -> None:
        """Bring the stage up to date, and keep it so for the rest of this input."""
        if self._in_worker:
            raise ConfigurationError(
                "With parallel_workers, hooks run in other processes, which have no queues, counters or seen ids. "
                "Leave those alone in the hooks, or unset parallel_workers."
            )
        self.take = self._issue_if_new
        if self._ids:
            self._admit_collected()

    def settled_stage(self) -> Stage:
        self.settle()
        return self._driver.stage

    def settled_ledger(self) -> Ledger:
        self.settle()
        return self._driver.ledger

    def counted_stats(self) -> dict[str, float]:
        return {} if self._in_worker else self.settled_ledger().as_stats()

    def _start_collection(self) -> None:
        self._ids: list[str] = []
        self._lines = bytearray()
        self._line_ends: list[int] = []
        self._sources: list[object] = []
        self._has_keywords = False

    def _collect(self, item: Any, item_id: str) -> None:
        if len(self._lines) > MAX_BLOCK_BYTES and not self._in_worker:
            self._admit_collected()
        if self._required:
            check_required(item, self._required)
        source = item.get("source")
        append_line(item, self._lines)
        if KEYWORDS in item:
            self._has_keywords = True
        self._ids.append(item_id)
        self._line_ends.append(len(self._lines))
        self._sources.append(source)
        self._outcomes += 1

    def _collected_block(self, findings: Findings) -> Block:
        lines = ending_at(self._lines, np.array(self._line_ends, np.intp))
        block = Block(self._ids, lines, self._sources, self._has_keywords, findings)
        self._start_collection()
        return block

    def _admit_collected(self) -> None:
        self._driver.intake.admit(LocalJob(lambda: self._collected_block(Findings())), self._driver.policy())

    # One record at a time

    def _issue_if_new(self, item: Any, item_id: str) -> None:
        driver = self._driver
        stage, ledger, source = driver.stage, driver.ledger, source_text(item.get("source"))
        if self._required and not overridden(self._script, "issue_item"):
            check_required(item, self._required)
        is_repeat = driver.seen.is_repeat(stage, item_id)
        if is_repeat and absorbs(
            stage, packed_fingerprint(item_id), keyword_texts(item.get(KEYWORDS)), self._script.dedupe
        ):
            self._outcomes += 1
        else:
            was_issuing, self._issuing, self._last_queued_id = self._issuing, True, None
            try:
                self._script.issue_item(item)
            finally:
                self._issuing = was_issuing
            ledger.issued_by_source[source] += 1
            if self._last_queued_id != item_id:
                stage.history.lends, self.bypassed_seen = False, True
        ledger.processed += 1
        ledger.processed_by_source[source] += 1
        if is_repeat:
            ledger.repeats_by_source[source] += 1
        else:
            driver.seen.remember(stage, item_id)

    def enqueue(self, item: Any, slot: object, source: object) -> None:
        stage, key, line = self.settled_stage(), queue_key(slot, source), encode_line(item)
        check_required(item, self._required)
        item_id, keywords = str(item.get("id")), not self._issuing and keyword_texts(item.get(KEYWORDS))
        if keywords and stage.queues.merge_keywords(packed_fingerprint(item_id), keywords, only_in=key):
            stage.ledger.balance.duplicates += 1
        else:
            if stage.queues.shape.changes_records:
                (line,) = stage.queues.shape.for_queue([line], [item_id])
            if limit := self._script.max_batch_bytes:
                make_room(stage, key, len(line), limit, self._script.send_file)
            stage.queues.append(key, line, 1, packed_fingerprint(item_id) if stage.queues.tracks_ids else b"")
        self.bypassed_seen, self._last_queued_id = self.bypassed_seen or not self._issuing, item_id
        if self.record_is_counted:
            self._outcomes += 1
        else:
            stage.ledger.balance.created += 1

    def queue_size(self, slot: object, source: object) -> int:
        self.settle()
        return self._driver.stage.queues.size(queue_key(slot, source)) if self._driver.is_claimed else 0

    def open_queues(self) -> list[QueueKey]:
        self.settle()
        return list(self._driver.stage.queues.open) if self._driver.is_claimed else []

    # Running the hooks

    def _take_back(self, error: Exception, outcomes_before: int) -> None:
        """Undo what a record did before its hook failed, so that it can be rejected. Failing that, stop the stage."""
        if not is_fault_of_record(error):
            raise error
        kept = len(self._ids) - (self._outcomes - outcomes_before)
        if kept < 0:
            raise HookError(
                f"A hook raised {type(error).__name__}: {error}, when its record was already queued and could no "
                "longer be rejected. Nothing is lost: correct the hook and start again."
            ) from error
        del self._ids[kept:], self._line_ends[kept:], self._sources[kept:]
        del self._lines[self._line_ends[-1] if kept else 0 :]
        self._outcomes = outcomes_before

    def count_and_process(self, process: Callable[[], None], item: Any) -> None:
        """For an item that a script's own `process_input` has read."""
        stage, before, rejected = self._driver.stage, self._outcomes, 0
        if dry_run := self._driver.dry_run:
            if dry_run.records_left <= 0:
                return
            dry_run.records_left -= 1
        self.record_is_counted = True
        try:
            process()
        except Exception as error:
            self._take_back(error, before)
            stage.rejects.add(self._blame.rejection(error, None, _as_original(item)))
            rejected = 1
        finally:
            self.record_is_counted = False
        balance = stage.ledger.balance
        balance.read += 1
        balance.rejected += rejected
        _count_surplus(balance, self._outcomes - before + rejected - 1)

    def retry_item(self, item: Any, input_name: str) -> None:
        """It was stored as it reached the base `process_item`, so overrides have had their turn."""
        stock_hook(type(self._script), "process_item")(self._script, item, input_name)

    def process_block(self, data: bytes, origin: Origin, first_line: int, are_pieces: bool = False) -> Findings:
        findings = self._run_hooks(split_lines(data), origin, are_pieces)
        if self._ids:
            self._admit_collected()
        self._driver.intake.note(findings, first_line)
        return findings

    def scan_in_worker(self, data: bytes, origin: Origin) -> Block:
        self._in_worker, self.take = True, self._collect
        if "stats" in vars(self._script):
            self._script._folded_stats = {}
            self._script.stats.clear_stats()
        findings = (
            self._run_hooks_on_bundle(data, origin) if origin.bundled else self._run_hooks(split_lines(data), origin)
        )
        findings.stats = self._script._current_stats()
        return self._collected_block(findings)

    def _run_hooks_on_bundle(self, data: bytes, origin: Origin) -> Findings:
        lines, total, ends = as_lines(data), Findings(), []
        for input_source, count in origin.bundled:
            findings = self._run_hooks(lines[total.lines : total.lines + count], Origin(input_source))
            total.lines += count
            total.balance += findings.balance
            total.rejections += findings.rejections
            ends.append(len(self._ids))
        total.file_numbers = np.arange(len(ends)).repeat(np.diff(ends, prepend=0))
        return total

    def _run_hooks(self, lines: list[bytes], origin: Origin, are_pieces: bool = False) -> Findings:
        script, findings = self._script, Findings(lines=len(lines))
        balance, blank = findings.balance, 0
        explodes = not are_pieces and (script.explode_input_items or overridden(script, "explode_input_record"))
        input_name, adapt = origin.input_source, self._adapter(origin.source)
        process_item: Callable[[Any, Any], None] = script.process_item

        def reject(error: Exception, before: int, original: bytes, piece: int | None = None) -> None:
            self._take_back(error, before)
            findings.rejections.append(self._blame.rejection(error, number, original, piece))
            self._outcomes += 1

        def process_pieces(record: Any) -> None:
            for position, piece in enumerate(list(script.explode_input_record(record)), 1):
                before, original = self._outcomes, _as_original(piece)
                try:
                    process_item(adapt(piece) if adapt else piece, input_name)
                except Exception as error:
                    reject(error, before, original, position)
                if self._outcomes == before:
                    balance.filtered += 1
                    self._outcomes += 1

        was_counted, self.record_is_counted = self.record_is_counted, True
        for number, line in enumerate(lines, 1):  # noqa: B007
            before = self._outcomes
            try:
                if explodes:
                    process_pieces(decode_record(line))
                else:
                    process_item(adapt(decode_record(line)) if adapt else decode_record(line), input_name)
            except Exception as error:
                if line.isspace():
                    blank += 1
                    continue
                reject(error, before, line)
            if self._outcomes - before != 1:
                _count_surplus(balance, self._outcomes - before - 1)
        self.record_is_counted = was_counted
        balance.read, balance.rejected = len(lines) - blank, len(findings.rejections)
        return findings

    def _adapter(self, source: str | None) -> Callable[[Any], Any] | None:
        """What comes between an item and `process_item`, if anything."""
        adapt = self._script.adapt_input_item

        def adapt_and_set_source(raw: Any) -> Any:
            item = adapt(raw)
            try:
                item["source"] = source
            except TypeError:
                raise no_object(item) from None
            return item

        if source is not None:
            return adapt_and_set_source
        return adapt if overridden(self._script, "adapt_input_item") else None

    def select_pieces(self, expression: str, record: Any) -> list[Any]:
        import jmespath

        try:
            pieces = jmespath.compile(expression).search(record)
        except jmespath.exceptions.ParseError as error:
            raise ConfigurationError(f"explode_input_items is no JMESPath expression. Correct it: {error}") from None
        if pieces is not None and not isinstance(pieces, list):
            raise RecordError(f"explode_input_items selects {describe_type(pieces)}, not a list")
        return pieces or []


def _count_surplus(balance: Balance, surplus: int) -> None:
    if surplus < 0:
        balance.filtered -= surplus
    else:
        balance.created += surplus


def _as_original(item: Any) -> bytes:
    try:
        return encode_line(item)
    except RecordError:
        return repr(item).encode(errors="backslashreplace")
