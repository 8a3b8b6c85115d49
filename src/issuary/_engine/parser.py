"""The parser: how lines become records with ids.

By default only the declared fields are decoded, which `blocks/declared.py` does for a whole block. This module is the
other way, which builds each record. While nothing decides where a single record goes, the records are only encoded and
collected, and a whole block of them is then admitted at once.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from typing import Any

from issuary._engine.admission import Admission
from issuary._engine.blocks.block import Block, Rules, Text
from issuary._engine.blocks.collector import Collector
from issuary._engine.blocks.ids import cleaned_id
from issuary._engine.blocks.stamps import keep_own_id
from issuary._engine.blocks.worker import portable
from issuary._engine.checks.item_schema import ItemSchema, item_schema
from issuary._engine.clean_ids import Cleaning
from issuary._engine.config import FrontEnd
from issuary._engine.exploding import NoList, select_pieces
from issuary._engine.one_by_one import OneByOne
from issuary._engine.rejects.judging import Blame, Rejection
from issuary._formats.lines import split_lines
from issuary._formats.records import decode_record, describe_type, encode_line
from issuary._formats.shape import Shape, check_required
from issuary._state.counters import Balance
from issuary.errors import ConfigurationError, HookError, InputError, IssuaryError, RecordError


def no_object(item: object) -> RecordError:
    remedy = ". Does adapt_input_item return it?" if item is None else ""
    return RecordError(f"the item is {describe_type(item)}, not an object{remedy}")


class Parser:
    """Parses by a stage's settings alone. A script's parser overrides the steps for which the script has hooks."""

    admission: Admission

    def __init__(
        self, build_id: Callable[[Any], Any], most_records: int | None = None, one_by_one: OneByOne | None = None
    ) -> None:
        self.build_id = build_id
        self.one_by_one = one_by_one or OneByOne()
        self.records_left = most_records or sys.maxsize
        """Reading stops when this is 0, in mid-input too."""
        self.in_worker = False
        self.is_counted = False
        """True while a record that has been counted as read is being processed."""
        self._take: Callable[[Any, str], None] = self.one_by_one.issue_if_new
        """What becomes of an item that has its id."""
        self._has_stamps = True
        self._item_schema: ItemSchema | None = None
        self._cleaning: Cleaning | None = None
        """How to clean the ids that a hook builds."""
        self._holds_records = False
        self._blame = Blame()
        self._collector = Collector()
        self._required: tuple[str, ...] = ()
        self._shape = Shape()

    def attach(self, admission: Admission) -> None:
        """Get ready for a stage that has just been claimed."""
        self.admission = self.one_by_one.admission = admission
        config = admission.config
        self._item_schema = item_schema(config.item_schema) if config.item_schema else None
        self._cleaning = config.cleaning if config.id_fields is None else None
        self._shape, self._has_stamps = config.output.shape, config.output.shape.has_stamps
        self._holds_records = admission.policy.held_shape is not None
        if self._holds_records:
            self.begin_input()

    def begin_input(self) -> None:
        admission = self.admission
        self._collector, self._required, self.is_counted = admission.collector, admission.handling.required, False
        collects = admission.handling.front_end is not FrontEnd.ONE_BY_ONE and not admission.checks_columns
        self._take = self._collecting() if collects or self._holds_records else self.one_by_one.issue_if_new

    def go_one_by_one(self) -> None:
        """Queue each record at once, for the rest of this input."""
        if self.in_worker:
            raise ConfigurationError(
                "With parallel_workers, hooks run in other processes, which have no queues, counters or seen ids. "
                "Leave those alone in the hooks, or unset parallel_workers."
            )
        if not self._holds_records:
            self._take = self.one_by_one.issue_if_new

    # The steps of one record

    def explodes(self) -> bool:
        return bool(self.admission.handling.explodes)

    def explode(self, record: Any) -> list[Any]:
        """Return the items that a record holds."""
        expression = self.admission.handling.explodes
        return select_pieces(expression, record) if expression else [record]

    def adapter(self) -> Callable[[Any], Any] | None:
        """Return the function that each item goes through before it is processed, if there is one."""
        return None

    def processor(self) -> Callable[[Any, Any], None]:
        """Return the function that takes each item, with the name of its input."""
        return self.process

    def process(self, item: Any, input_source: str) -> None:
        """Check an item, give it its id and its stamps, and collect or queue it."""
        if self._item_schema:
            self._check_schema(item, self._item_schema)
        if not self._has_stamps:
            if not isinstance(item, dict):
                raise no_object(item)
            return self._take(item, self.build_id(item))
        try:
            had_input_source = "input_source" in item
            item["input_source"] = input_source
        except TypeError:
            raise no_object(item) from None
        item_id = self.build_id(item)
        if type(item_id) is not str or not item_id or self._cleaning:
            item_id = cleaned_id(item_id, self._cleaning)
        own_id, item["id"] = item.get("id"), item_id
        if own_id is not None and own_id != item_id:
            keep_own_id(item, own_id, had_input_source)
        return self._take(item, item_id)

    def _check_schema(self, item: Any, schema: ItemSchema) -> None:
        try:
            schema.check(item)
        except RecordError as error:
            error.item_id = self.id_of(item) if self._holds_records else None  # type: ignore[attr-defined]
            raise

    def _collecting(self) -> Callable[[Any, str], None]:
        """Return what collects an item. Without checks, the collector's own method spares each record a call."""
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

    def id_of(self, item: Any) -> str | None:
        """Return the item's id, or None if it has none."""
        with suppress(Exception):
            return cleaned_id(self.build_id(item), self._cleaning)
        return None

    def id_of_rejected(self, record: Any) -> str | None:
        """Return the id of a record as it was read, or None if that cannot be told."""
        if adapt := self.adapter():
            with suppress(Exception):
                return self.id_of(adapt(deepcopy(record))) or self.id_of(record)
        return self.id_of(record)

    # Many records

    def parse(self, texts: list[Text], rules: Rules) -> Block:
        """Make a block by building each record, in a forked worker."""
        if not self.in_worker:
            self.in_worker, self._collector = True, Collector(rules.key_columns)
        self._required, self._shape = rules.required, rules.shape
        self._take = self._collecting()
        self._collector.truncate(0)
        for text in texts:
            self._parse_part(text)
        return self._collector.take_block(texts, rules)

    def _parse_part(self, text: Text) -> None:
        part, began, before = text.part, time.monotonic(), len(self._collector.ids)
        try:
            self.run_on(text)
        except InputError as error:
            part.error = portable(error)  # type: ignore[assignment]
            self._collector.truncate(before)
        part.records, part.seconds = len(self._collector.ids) - before, time.monotonic() - began

    def replay_stats(self, calls: list[tuple[str, str, tuple[Any, ...]]]) -> None:
        """Make the calls of the stats that `parse` has noted."""

    def run_on(self, text: Text, are_pieces: bool = False) -> None:
        """Build and process each record here, and note in the text's part what became of them."""
        part, data = text
        lines, balance, blank = self._within_limit(split_lines(data)), part.balance, 0
        explodes = not are_pieces and self.explodes()
        input_name, adapt = part.origin.input_source, _with_source(self.adapter(), part.origin.source)
        process_item, collector, one_by_one = self.processor(), self._collector, self.one_by_one

        def reject(error: Exception, before: int, original: bytes, piece: int | None = None) -> None:
            self._take_back(error, before)
            part.rejections.append(self._blame.rejection(error, number, original, piece))
            one_by_one.outcomes += 1

        def process_pieces(record: Any) -> None:
            if isinstance(pieces := self.explode(record), NoList):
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

    def take_item(self, item: Any, input_name: str) -> None:
        """Count and process an item that has not come from lines."""
        if not self._within_limit([b"item"]):
            return
        admission, rejected = self.admission, 0
        admission.before_collecting()
        before, self.is_counted = self._outcomes(), True
        try:
            self.process(item, input_name)
        except Exception as error:
            self._take_back(error, before)
            admission.stage.rejects.add(self._blame.rejection(error, None, _as_original(item)))
            rejected = 1
        finally:
            self.is_counted = False
        admission.counts.read += 1
        admission.counts.rejected += rejected
        _count_surplus(admission.counts, self._outcomes() - before + rejected - 1)

    def issue_made(self, lines: bytes) -> list[Rejection]:
        """Queue the lines that a policy has held or made, one by one. Only now do they meet any routing hooks."""
        one_by_one, rejections = self.one_by_one, []
        one_by_one.is_second_pass = self.is_counted = True
        try:
            for number, line in enumerate(split_lines(lines), 1):
                before = self._outcomes()
                try:
                    item = decode_record(line)
                    one_by_one.issue_if_new(item, item["id"] if self._has_stamps else self.build_id(item))
                    _count_surplus(self.admission.counts, self._outcomes() - before - 1)
                except Exception as error:
                    self._take_back(error, before)
                    rejections.append(self._blame.rejection(error, number, line))
        finally:
            one_by_one.is_second_pass = self.is_counted = False
        return rejections

    # Keeping the account

    def _outcomes(self) -> int:
        """Return a number that goes up for each record that is collected, queued or found to be a repeat."""
        return self._collector.count + self.one_by_one.outcomes

    def is_fault_of_record(self, error: Exception) -> bool:
        """Whether to reject the record. Trouble with storage or memory would hit any record, and stops the stage."""
        return isinstance(error, RecordError) or not isinstance(error, IssuaryError | OSError | MemoryError)

    def _take_back(self, error: Exception, outcomes_before: int) -> None:
        """Undo what a record did before its hook failed, so that it can be rejected. Failing that, stop the stage."""
        if not self.is_fault_of_record(error):
            raise error
        kept = len(self._collector.ids) - (self._outcomes() - outcomes_before)
        if kept < 0:
            raise HookError(
                f"A hook raised {type(error).__name__}: {error}, when its record was already queued and could no "
                "longer be rejected. Nothing is lost: correct the hook and start again."
            ) from error
        self._collector.truncate(kept)
        self.one_by_one.outcomes = outcomes_before - self._collector.count


def _with_source(adapt: Callable[[Any], Any] | None, source: str | None) -> Callable[[Any], Any] | None:
    """Return an adapter that also sets each item's source, if the input gives one."""

    def adapt_and_set_source(raw: Any) -> Any:
        item = adapt(raw) if adapt else raw
        try:
            item["source"] = source
        except TypeError:
            raise no_object(item) from None
        return item

    return adapt if source is None else adapt_and_set_source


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
