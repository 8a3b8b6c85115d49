"""`IssuerScript` and its hooks. Its settings are in `_settings/`, and `_driver.py` wires it to the engine."""

import abc
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, cast

from issuary._engine.blocks.block import source_text
from issuary._engine.blocks.ids import hash_mod, id_text
from issuary._engine.exploding import select_pieces
from issuary._engine.history.importing import Preload
from issuary._engine.output.queues import Queues
from issuary._engine.source import Source as EngineSource
from issuary._settings import GROUPS, settings_of, slot_text
from issuary._sinks.whole_file import write_file
from issuary._sources.own import RemovedByHook
from issuary._stages.file_config import csv_style, output_formats
from issuary._state.counters import Ledger
from issuary._state.rounds import RoundReport
from issuary._storage import Stores
from issuary.errors import HistoryNotLoadedError
from shub_workflow.issuer._driver import Driver
from shub_workflow.issuer._overrides import BATCH_HOOKS, RECORD_HOOKS, ROUTING_ATTRIBUTES, ROUTING_HOOKS, stock
from shub_workflow.issuer._routing import queue_key
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._types import ITEMTYPE, PROCESS_INPUT_ARGS_TYPE, InputSource, ItemId, Slot, Source
from shub_workflow.issuer._views import PendingView, QueuesView
from shub_workflow.utils.dupefilter import DupesFilterProtocol

_IN_THE_CONFIG = {
    *(name for group in GROUPS for name, _ in settings_of(group)),
    *(*RECORD_HOOKS, *ROUTING_HOOKS, *BATCH_HOOKS, "dedupe", "seen", "MAX_ITEMS", "max_inputs_per_loop"),
}


class IssuerScript(Script, Generic[ITEMTYPE, PROCESS_INPUT_ARGS_TYPE]):
    """Reads inputs, drops repeated ids, and writes batch files, exactly once.

    An input counts wholly or not at all. After a crash, the hooks run again for the inputs that were not committed.
    """

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._stage_driver = Driver(self, self._make_source)
        self._issuer_parser = self._stage_driver.parser
        self.running_spiders_check_time = {}
        super().__init__(argv)
        self._stage_driver.options.apply()

    if not TYPE_CHECKING:  # A type checker would take it to allow any attribute.

        def __setattr__(self, name, value):
            if name in _IN_THE_CONFIG and (driver := vars(self).get("_stage_driver")):
                if driver.run and (name in ROUTING_ATTRIBUTES or name in ROUTING_HOOKS or name == "seen"):
                    driver.parser.look_at_stage()  # Records that are already read must be routed by the old value.
                driver.forget_settings()
            super().__setattr__(name, value)

    # Inputs

    @abc.abstractmethod
    def get_new_inputs(self) -> Iterable[tuple[InputSource, PROCESS_INPUT_ARGS_TYPE]]:
        """Yield each waiting input as a name and the arguments for `process_input`. Called once in each cycle.

        A name stands for one input until `remove_inputs` has retired it. Yielding it again before then does not have it
        read again.
        """

    @abc.abstractmethod
    def process_input(self, inputsrc: InputSource, args: PROCESS_INPUT_ARGS_TYPE, /) -> bool:
        """Read one input, call `process_item` for each of its records, and return True.

        On False, none of the input's records are written, and the input is not removed. After a crash, this is called
        again for each input that was not committed.
        """

    @abc.abstractmethod
    def remove_inputs(self, inputs: list[InputSource], /) -> None:
        """Delete, move or mark inputs that the stage has finished with.

        Called after the commit that made their records safe. After a crash it can get the same inputs again.
        """

    # Record hooks, in the order of the calls. An exception in one rejects the record.

    @stock
    def explode_input_record(self, record: Any) -> list[Any]:
        """Return the items that a record holds: by default itself, or the list that `explode_input_items` selects.

        Called first for each record that is read. It can be called twice for a record, as `process_item` can.
        """
        if not self.explode_input_items:
            return [record]
        return select_pieces(self.explode_input_items, record)

    @staticmethod
    @stock
    def adapt_input_item(item: Any) -> ITEMTYPE:
        """Return the item in the shape that you want. An override may be an ordinary method.

        Called for each item before `process_item`, and twice whenever that is.
        """
        return cast(ITEMTYPE, item)

    @stock
    def process_item(self, item: ITEMTYPE, input_source: InputSource) -> None:
        """Add `id` and `input_source` to the item, and pass it to `issue_item` unless it is a repeat.

        Called for each item. To filter an item out, override this and do not call the base method. It is called again
        for the same item after a crash, if the input was not committed, and when a record near it does not fit the
        columns of a table that you write.
        """
        parser = self._issuer_parser
        if parser.is_counted:
            parser.process(item, input_source)
        else:
            parser.take_item(item, input_source)

    @stock
    def build_item_id(self, item: ITEMTYPE) -> ItemId:
        """Return the item's id. Items with the same id are repeats. Setting `id_field` instead is faster.

        `process_item` calls it for each item. It can be called more than once, so it must give the same id each time.
        """
        return ItemId(self._id_fields.of(cast(dict[str, Any], item)))

    # Routing hooks. After a crash, they are called again for the items of inputs that were not committed.

    @stock
    def issue_item(self, item: ITEMTYPE) -> None:
        """Put the item into its queue, and seal the queue as a batch if it is full.

        Called for each item that is not a repeat, and again if a crash comes before the commit. If you call it
        yourself, the item is not tested for being a repeat.
        """
        if self._issuer_parser.holds_instead(item):
            return
        slot = self.get_output_slot_for_item(item)
        self.enqueue_item(item, slot)
        source = self.output_source(item)
        queues = self._issuer_parser.look_at_stage().queues
        key = self._stage_driver.routing.with_last_partition(queue_key(slot, source))
        if queues.size(key) >= self.get_filesize_from_item(item):
            queues.send(key, self.send_file, slot, source)

    @stock
    def get_output_slot_for_item(self, item: ITEMTYPE, input_field: str = "id") -> Slot | None:
        """Return the item's slot, or None if there are no slots. Called each time an item is issued."""
        if self.output_slot is not None:
            return Slot(slot_text(self.output_slot) or "")
        if self.parallel_outputs > 1:
            return Slot(str(hash_mod(id_text(cast(dict[str, Any], item)[input_field]), int(self.parallel_outputs))))
        return None

    @stock
    def enqueue_item(self, item: ITEMTYPE, slot: Slot | None) -> None:
        """Queue the item, without sealing the queue. Called each time an item is issued.

        The item is encoded at once, so later changes to it are not written.
        """
        self.add_item_to_queue(item, slot)

    @stock
    def add_item_to_queue(self, item: ITEMTYPE, slot: Slot | None) -> None:
        """Put the item into the queue of this slot and of its source. `enqueue_item` calls it for each item."""
        parser = self._issuer_parser
        if parser.holds_instead(item):
            return
        parser.go_one_by_one()
        key = queue_key(slot, self.output_source(item))
        parser.one_by_one.enqueue(item, str(item.get("id")), key, parser.is_counted)

    @stock
    def output_source(self, item: ITEMTYPE) -> Source:
        """Return the source whose queue and batch get the item. It can be called several times for an item."""
        return Source(source_text(item.get("source")) if self.separate_output_by_source else "")

    @stock
    def get_filesize_from_item(self, item: ITEMTYPE) -> int:
        """Return how many records fill this item's queue. Called each time an item is issued, after it is queued."""
        return sys.maxsize if self.file_per_round is True else self.default_filesize

    # Batches

    @stock
    def send_file(self, output_slot: Slot | None, source: Source) -> None:
        """Seal one queue as a batch. Its file appears with the next commit.

        Called when the queue is full or is flushed, and again if a crash comes before that commit.
        """
        for key in self._issuer_parser.stage.queues.keys_of(queue_key(output_slot, source)):
            self._stage_driver.folder.spelt_slots = {key[0]: output_slot}
            self._issuer_parser.admission.seal_queue(key)

    def flush_files(self) -> None:
        """Seal every queue that has records. The stage calls it when it closes, and you may call it at any time."""
        queues = self._issuer_parser.stage.queues
        for key in list(queues.open):
            queues.send(key, self.send_file)

    @stock
    def compute_destination_filename(self, output_slot: Slot | None, source: Source) -> str:
        """Return the full path of a batch. If that name is taken, a number is added to it.

        Called once when a batch is sealed, and again if a crash comes before the batch is committed.
        """
        driver = self._stage_driver
        name = driver.stock_names.of(output_slot, source, driver.folder.partition if driver.run else "")
        return os.path.join(self.output_folder, name)

    @stock
    def write_items_file(self, items: Iterator[ITEMTYPE], destfile: str) -> int:
        """Write a batch's items to `destfile`, and return their number.

        `destfile` is a temporary local path that ends in the batch's final name. Called once for each sealed batch, and
        again if a crash comes before the batch is committed.
        """
        run = self._stage_driver.run
        style = run.config.output.csv_style if run else csv_style(self)
        return write_file(items, destfile, output_formats(self)[0], style, run.stage if run else None)

    @stock
    def on_published(self, path: str) -> None:
        """Called when a batch file has appeared: at least once for each, and again after some crashes."""

    # Rounds

    def end_round(self, source: str | None = None) -> None:
        """End the round of this source, or of all sources. A round is one complete crawl of a source.

        If you call this while an input is being read, the round ends after that input.
        """
        self._issuer_parser.look_at_stage()
        self._stage_driver.policy.rounds.set_due([None if source is None else source_text(source)])

    @stock
    def on_round_end(self, report: RoundReport) -> None:
        """Called for each source once its round has ended and is committed.

        It can be called again for the same round: after a crash, and when a person releases, discards or accepts it.
        """

    # History

    def load_last_outputs(
        self,
        output_folders: Sequence[str],
        prefix: str = "",
        basename_re: str | re.Pattern[str] | None = None,
        id_field: Sequence[str] = ("id",),
    ) -> None:
        """Count the ids in these folders' batch files of the last `LOAD_DELIVERED_IDS_DAYS` days as seen.

        Call it at the end of `__init__`. The ids that the stage itself wrote are already in its state. Each other file
        is read once, when the run starts.
        """
        folders = [output_folders] if isinstance(output_folders, str | os.PathLike) else output_folders
        self._stage_driver.seen.request(
            Preload(
                tuple(map(os.fspath, folders)),
                prefix,
                re.compile(basename_re) if basename_re else None,
                (id_field,) if isinstance(id_field, str) else tuple(id_field),
                every_level="/" in (self.output_name or ""),
            )
        )

    @property
    def seen(self) -> DupesFilterProtocol:
        """The ids that the stage remembers, with `in` and `add`.

        You may assign a `DupesFilterProtocol` of your own. The stage asks it about every id, and adds new ids to it
        after their commit.
        """
        return self._stage_driver.seen.public_filter

    @seen.setter
    def seen(self, replacement: DupesFilterProtocol) -> None:
        self._stage_driver.seen.public_filter = replacement

    # State that hooks may read

    @property
    def committed_state(self) -> dict[str, Any]:
        """A dict for JSON values of your own, which is committed and rolled back with the records.

        The values of earlier runs are there from `on_start` on.
        """
        return self._stage_driver.books.user_state.values

    @committed_state.setter
    def committed_state(self, values: dict[str, Any]) -> None:
        self._stage_driver.books.user_state.values = values

    @cached_property
    def is_dry_run(self) -> bool:
        """Whether `--dry-run` is given. Hooks with side effects should then skip them."""
        return bool(self._stage_driver.options["dry_run"])

    @property
    def items_queue(self) -> QueuesView:
        """The queued items, read-only, as `items_queue[slot][source][id]`."""
        return QueuesView(self._current_queues)

    @property
    def pending_inputs_to_remove(self) -> PendingView:
        """The inputs that are read but not yet removed, each with the queues that still hold its records."""
        return PendingView(self._stage_driver.books.inputs, self._current_queues)

    @property
    def processed_count(self) -> int:
        """How many records of this run got an id, including repeats."""
        return self._issuer_parser.processed_count() if self._stage_driver.run else self._stage_driver.ledger.processed

    @processed_count.setter
    def processed_count(self, count: int) -> None:
        self._current_ledger().processed = count

    @property
    def totalcounters(self) -> Counter[str]:
        """`processed_count` by source."""
        driver = self._stage_driver
        return driver.parser.processed_by_source() if driver.run else driver.ledger.processed_by_source

    @property
    def dupescounters(self) -> Counter[str]:
        """How many records of this run were repeats, by source."""
        return self._current_ledger().repeats_by_source

    # The loop

    def on_start(self) -> None:
        """Called once, before the first cycle and after the stored state is loaded. An override must call this."""
        if self._stage_driver.seen.lacks_request():
            raise HistoryNotLoadedError(
                f"{type(self).__name__} sets LOAD_DELIVERED_IDS_DAYS but never calls load_last_outputs. "
                "Call self.load_last_outputs((self.output_folder,)) at the end of __init__."
            )

    def workflow_loop(self) -> bool:
        """Read the waiting inputs, seal the queues of stopped sources, and commit."""
        return self._stage_driver.cycle()

    def on_close(self) -> None:
        """Called once at the end: seals every queue, commits, and removes the inputs. An override must call this."""
        self._stage_driver.flush_and_commit()

    def _ended_with_faults(self) -> bool:
        return self._stage_driver.needs_a_person()

    def _on_start(self) -> None:
        self._stage_driver.options.apply()
        self._stage_driver.start(super()._on_start)

    def _loop_goes_on(self, wanted: bool) -> bool:
        self._stage_driver.claimed_run().commit()  # An override of `workflow_loop` may have issued more records.
        return super()._loop_goes_on(wanted)

    def _pause(self, seconds: float) -> None:
        self._stage_driver.pause(seconds)

    def _loop_cut_short(self, error: BaseException) -> None:
        self._stage_driver.cut_short()

    def _close(self) -> None:
        with self._stage_driver.closing(self._loop_has_started):
            super()._close()

    def _counted_stats(self) -> dict[str, float]:
        return {} if self._issuer_parser.in_worker else self._current_ledger().as_stats()

    def _current_ledger(self) -> Ledger:
        if self._stage_driver.run:
            self._issuer_parser.look_at_stage()
        return self._stage_driver.ledger

    def _current_queues(self) -> Queues | None:
        return self._issuer_parser.stage.queues if self._stage_driver.run else None

    def _make_source(self, store: Stores) -> EngineSource:
        return RemovedByHook(lambda names: self.remove_inputs(list(map(InputSource, names))))

    def _add_yielding_options(self) -> None:
        self._stage_driver.options.add_all()
