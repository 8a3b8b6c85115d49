"""The hook front ends: one chain of Python calls for each record.

While no hook decides where a record goes, stamped items are only encoded and collected, and a whole block of them is
then decided on at once. A hook that could tell the difference settles the collected ones first, and the rest of its
input goes one by one.
"""

import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from issuary._cloud.retries import is_cloud_error
from issuary._engine.blocks.block import Block, Part, Rules, Text, source_text
from issuary._engine.blocks.collector import Collector
from issuary._engine.blocks.ids import cleaned_id, id_text
from issuary._engine.blocks.worker import portable
from issuary._engine.checks.item_schema import ItemSchema, item_schema
from issuary._engine.clean_ids import Cleaning
from issuary._engine.config import FrontEnd, StageConfig
from issuary._engine.rejects.judging import Blame, Rejection
from issuary._engine.run import Run
from issuary._engine.stage import Stage
from issuary._engine.state.counters import Balance
from issuary._formats.fields import value_at
from issuary._formats.lines import split_lines
from issuary._formats.records import decode_record, describe_type, encode_line
from issuary._formats.shape import Shape, check_required
from issuary.errors import ConfigurationError, HookError, InputError, IssuaryError, RecordError
from shub_workflow.issuer._one_by_one import OneByOne
from shub_workflow.issuer._overrides import overridden, stock_hook
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._worker_stats import WorkerStats

_POSITION = re.compile(r"""\.(\d+)(?=$|[.\[])(?![^`'"]*[`'"])""")
"""In a list, as other options spell it: `pages.0.items` is JMESPath's `pages[0].items`."""
_STORAGE_LIBRARIES = ("boto", "aiobotocore", "gcsfs", "google.api_core", "google.auth", "google.cloud", "obstore")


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


class Records:
    """Runs a script's record hooks, and keeps the account of what they do."""

    def __init__(self, script: Script, claimed_run: Callable[[], Run], one_by_one: OneByOne) -> None:
        self.take: Callable[[Any, str], None] = one_by_one.issue_if_new
        """What `process_item` does with a stamped item."""
        self.is_counted = False
        """True during the hooks of a record that has been counted as read."""
        self.has_stamps = True
        self.records_left = sys.maxsize
        """A dry run may want only so many."""
        self.in_worker = False
        self.item_schema: ItemSchema | None = None
        self.cleaning: Cleaning | None = None
        """For the ids that a hook builds."""
        self._gathers = False
        self._script, self._claimed_run, self._one_by_one = script, claimed_run, one_by_one
        self._blame = Blame()
        self._collector = Collector()
        self._required: tuple[str, ...] = ()
        self._shape = Shape()
        self._worker_stats: WorkerStats | None = None
        self._totals: tuple[list[object], int, Counter[str]] | None = None

    # Collecting

    def configure(self, config: StageConfig) -> None:
        self.item_schema = item_schema(config.item_schema) if config.item_schema else None
        self.cleaning = config.cleaning if config.id_fields is None else None
        self._gathers = config.rounds.gathering is not None

    def begin_input(self) -> None:
        run = self._claimed_run()
        self._collector, self._required, self.has_stamps = (
            run.intake.collector,
            run.config.required,
            run.reader.has_stamps,
        )
        self.is_counted, self._shape = False, run.stage.queues.shape
        collects = run.config.front_end is not FrontEnd.ONE_BY_ONE and not run.intake.checks_columns
        self.take = self._collecting() if collects or self._gathers else self._one_by_one.issue_if_new

    def _collecting(self) -> Callable[[Any, str], None]:
        """Without checks, the collector's own method spares each record a call."""
        return self._collect if self._required or self._shape.has_checks else self._collector.add

    def _collect(self, item: Any, item_id: str) -> None:
        try:
            check_required(item, self._required)
            if self._shape.has_checks:
                self._shape.check(encode_line(item))
        except RecordError as error:
            error.item_id = item_id  # type: ignore[attr-defined]
            raise
        self._collector.add(item, item_id)

    def check_schema(self, item: Any, schema: ItemSchema) -> None:
        try:
            schema.check(item)
        except RecordError as error:
            error.item_id = self.id_of(item) if self._gathers else None  # type: ignore[attr-defined]
            raise

    def gathers_instead(self, item: Any) -> bool:
        """For an item that a hook issues by itself. It must not overtake its round."""
        if self._one_by_one.is_passing_on or not self._claimed_run().intake.gathering:
            return False
        self._collect(item, id_text(item.get("id")))
        self._claimed_run().intake.counts.created += not self.is_counted
        return True

    def id_of_rejected(self, record: Any) -> str | None:
        with suppress(Exception):
            return self.id_of(self._script.adapt_input_item(deepcopy(record))) or self.id_of(record)
        return self.id_of(record)

    def id_of(self, item: Any) -> str | None:
        with suppress(Exception):
            return cleaned_id(self._script.build_item_id(item), self.cleaning)
        return None

    def issue_gathered(self, lines: bytes) -> list[Rejection]:
        """Through the routing hooks, which a gathered record meets only on its way out."""
        run, one_by_one, rejections = self._claimed_run(), self._one_by_one, []
        one_by_one.is_passing_on = self.is_counted = True
        try:
            for number, line in enumerate(split_lines(lines), 1):
                before = self._outcomes()
                try:
                    item = decode_record(line)
                    one_by_one.issue_if_new(item, item["id"] if self.has_stamps else self._script.build_item_id(item))
                    _count_surplus(run.intake.counts, self._outcomes() - before - 1)
                except Exception as error:
                    self._take_back(error, before)
                    rejections.append(self._blame.rejection(error, number, line))
        finally:
            one_by_one.is_passing_on = self.is_counted = False
        return rejections

    def _outcomes(self) -> int:
        """Goes up for each record that is collected, queued or found to be a repeat."""
        return self._collector.count + self._one_by_one.outcomes

    def go_one_by_one(self) -> None:
        """For the rest of this input."""
        if self.in_worker:
            raise ConfigurationError(
                "With parallel_workers, hooks run in other processes, which have no queues, counters or seen ids. "
                "Leave those alone in the hooks, or unset parallel_workers."
            )
        self.take = self._collecting() if self._gathers else self._one_by_one.issue_if_new

    def settle(self) -> Stage:
        """Bring the stage up to date, and keep it so for the rest of this input."""
        self.go_one_by_one()
        return self._claimed_run().intake.settle()

    def processed_count(self) -> int:
        if self.in_worker:
            self.go_one_by_one()
        run = self._claimed_run()
        return run.stage.ledger.processed + run.intake.waiting_records

    def processed_by_source(self) -> Counter[str]:
        """With the collected records, which need no decision for that."""
        sources = self._collector.sources
        if self.in_worker or not sources:
            (self.go_one_by_one if self.in_worker else self._claimed_run().intake.settle)()
            return self._claimed_run().stage.ledger.processed_by_source
        counted, done, totals = self._totals or ([], 0, Counter())
        if counted is not sources or done > len(sources):
            done, totals = 0, self._claimed_run().stage.ledger.processed_by_source.copy()
        for source in sources[done:]:
            totals[source_text(source)] += 1
        self._totals = sources, len(sources), totals
        return totals

    # Running the hooks

    def run_on(self, text: Text, are_pieces: bool = False) -> None:
        script, (part, data) = self._script, text
        lines, balance, blank = self._within_limit(split_lines(data)), part.balance, 0
        explodes = not are_pieces and (script.explode_input_items or overridden(script, "explode_input_record"))
        input_name, adapt = part.origin.input_source, self._adapter(part.origin.source)
        process_item: Callable[[Any, Any], None] = script.process_item
        collector, one_by_one = self._collector, self._one_by_one

        def reject(error: Exception, before: int, original: bytes, piece: int | None = None) -> None:
            self._take_back(error, before)
            part.rejections.append(self._blame.rejection(error, number, original, piece))
            one_by_one.outcomes += 1

        def process_pieces(record: Any) -> None:
            if isinstance(pieces := script.explode_input_record(record), _NoList):
                part.without_list += 1
            for position, piece in enumerate(list(pieces), 1):
                before, original = self._outcomes(), _as_original(piece)
                try:
                    process_item(adapt(piece) if adapt else piece, input_name)
                except Exception as error:
                    reject(error, before, original, position)
                if self._outcomes() == before:
                    balance.filtered += 1
                    one_by_one.outcomes += 1

        was_counted, self.is_counted, before = self.is_counted, True, self._outcomes()
        try:
            for number, line in enumerate(lines, 1):  # noqa: B007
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
                before += 1
                if (after := collector.count + one_by_one.outcomes) != before:
                    _count_surplus(balance, after - before)
                    before = after
        finally:
            self.is_counted = was_counted
        part.lines, balance.read, balance.rejected = len(lines), len(lines) - blank, len(part.rejections)

    def _within_limit(self, lines: list[bytes]) -> list[bytes]:
        if self.records_left == sys.maxsize:
            return lines
        wanted = [number for number, line in enumerate(lines, 1) if not line.isspace()][: self.records_left]
        self.records_left -= len(wanted)
        return lines if self.records_left else lines[: max(wanted, default=0)]

    def count_and_process(self, process: Callable[[], None], item: Any) -> None:
        """For an item that a script's own `process_input` has read."""
        if not self._within_limit([b"item"]):
            return
        run, rejected = self._claimed_run(), 0
        if run.attempt is None:
            self.go_one_by_one()
            self.has_stamps = run.reader.has_stamps
        run.intake.before_collecting()
        run.heartbeat.note_progress()
        before, self.is_counted = self._outcomes(), True
        try:
            process()
        except Exception as error:
            self._take_back(error, before)
            run.intake.settle().rejects.add(self._blame.rejection(error, None, _as_original(item)))
            rejected = 1
        finally:
            self.is_counted = False
        counts = run.intake.counts
        counts.read += 1
        counts.rejected += rejected
        _count_surplus(counts, self._outcomes() - before + rejected - 1)

    def retry_item(self, item: Any, input_name: str) -> None:
        """It was stored as it reached the base `process_item`, so overrides have had their turn."""
        stock_hook(type(self._script), "process_item")(self._script, item, input_name)

    def _take_back(self, error: Exception, outcomes_before: int) -> None:
        """Undo what a record did before its hook failed, so that it can be rejected. Failing that, stop the stage."""
        if not is_fault_of_record(error):
            raise error
        kept = len(self._collector.ids) - (self._outcomes() - outcomes_before)
        if kept < 0:
            raise HookError(
                f"A hook raised {type(error).__name__}: {error}, when its record was already queued and could no "
                "longer be rejected. Nothing is lost: correct the hook and start again."
            ) from error
        self._collector.truncate(kept)
        self._one_by_one.outcomes = outcomes_before - self._collector.count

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

    # In a worker

    def parse(self, texts: list[Text], rules: Rules) -> Block:
        if not self.in_worker:
            self.in_worker, self._collector = True, Collector()
            self._claimed_run().stage.user_state.savepoint()
            self._worker_stats = WorkerStats(self._script)
        collector, self._required, self.has_stamps = self._collector, rules.required, rules.shape.has_stamps
        self._shape = rules.shape
        self.take = self._collecting()
        collector.truncate(0)
        for text in texts:
            self._parse_part(text)
        if self._claimed_run().stage.user_state.has_changed():
            raise ConfigurationError(
                "With parallel_workers, hooks run in other processes, where changes to committed_state would be lost. "
                "Leave it alone in record hooks, or unset parallel_workers."
            )
        return collector.take_block(texts, rules)

    def _parse_part(self, text: Text) -> None:
        part: Part = text.part
        began, before = time.monotonic(), len(self._collector.ids)
        try:
            self.run_on(text)
        except InputError as error:
            part.error = portable(error)  # type: ignore[assignment]
            self._collector.truncate(before)
        part.records, part.seconds = len(self._collector.ids) - before, time.monotonic() - began
        part.stats = self._worker_stats.take_calls() if self._worker_stats else []


class _NoList(list[Any]):
    """The items of a record that has no list at all, such as an error page. An empty list would be well formed."""


def select_pieces(expression: str, record: Any) -> list[Any]:
    import jmespath

    from issuary._formats.keyed_records import EXPLODE_OPTIONS

    try:
        pieces = jmespath.compile(_POSITION.sub(r"[\1]", expression)).search(record, EXPLODE_OPTIONS)
    except jmespath.exceptions.ParseError as error:
        raise ConfigurationError(f"explode_input_items is no JMESPath expression. Correct it: {error}") from None
    if pieces is None and isinstance(record, dict) and isinstance(lists := value_at(record, expression), list):
        pieces = [piece for one in lists if isinstance(one, list) for piece in one]  # The path leads through a list.
    if pieces is not None and not isinstance(pieces, list):
        remedy = f". If its values are the records, give with_keys({expression})" if isinstance(pieces, dict) else ""
        raise RecordError(f"explode_input_items selects {describe_type(pieces)}, not a list{remedy}")
    return _NoList() if pieces is None else pieces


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
