"""`IssuerScript`: the attributes and hooks. The work behind them is in `_driver.py` and `_records.py`."""

import abc
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Generic, cast

from shub_workflow._engine.block import source_text
from shub_workflow._engine.ids import IdFields, hash_mod, id_text
from shub_workflow._engine.preload import Preload
from shub_workflow._formats.lines import MAX_BLOCK_BYTES
from shub_workflow._formats.records import encode_line
from shub_workflow._formats.writing import write_batch
from shub_workflow.errors import ConfigurationError, HistoryNotLoadedError
from shub_workflow.issuer._driver import Driver
from shub_workflow.issuer._input_kind import InputKind
from shub_workflow.issuer._overrides import stock
from shub_workflow.issuer._records import no_object
from shub_workflow.issuer._settings import output_format_of
from shub_workflow.issuer._types import ITEMTYPE, PROCESS_INPUT_ARGS_TYPE, InputSource, ItemId, Slot, Source
from shub_workflow.issuer._views import PendingView, QueuesView
from shub_workflow.script import BaseLoopScript
from shub_workflow.utils.dupefilter import DupesFilterProtocol

_POLICY_ATTRIBUTES = {"dedupe", "default_filesize", "output_slot", "parallel_outputs", "separate_output_by_source"}


class IssuerScript(BaseLoopScript, Generic[ITEMTYPE, PROCESS_INPUT_ARGS_TYPE]):
    """Reads inputs, drops repeated ids, and writes batch files, exactly once.

    An input counts wholly or not at all. After a crash, the hooks run again for the inputs that were not committed.
    """

    project_required = False

    output_folder: str
    state_folder: str | None = None
    stage_name: str | None = None
    input_slot: Slot | str | None = None
    output_slot: Slot | str | None = None
    parallel_outputs = 1
    default_filesize = 10_000
    separate_output_by_source = True

    output_format: str | Sequence[str] | None = None
    output_name: str | None = None
    output_fields: Sequence[str] = ()
    drop_fields: Sequence[str] = ()
    required_fields: Sequence[str] = ()
    max_batch_bytes: int | None = None
    max_batch_age_secs: float | None = None
    write_manifest = False

    id_field: str | tuple[str, ...] | None = None
    dedupe = True
    MAX_ITEMS = 200_000_000
    ERRORS_RATE = 1e-8
    LOAD_DELIVERED_IDS_DAYS: int
    explode_input_items: str | None = None

    close_on_no_inputs = False
    max_inputs_per_loop = -1
    min_wait_time_secs_to_flush_stopped_spiders: float = 0
    source_crawlmanagers: tuple[str, ...] = ("py:crawlmanager.py",)
    commit_interval_secs: float = 2
    parallel_workers: int | None = None

    persist_items_queue_on_disk = False
    persist_items_queue_dir: str | None = None
    items_queue_read_chunk_size = 100

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._stage_driver = Driver(self)
        self._record_flow = self._stage_driver.records
        self.running_spiders_check_time: dict[Source, float] = {}
        super().__init__(argv)
        self._stage_driver.options.apply()

    if not TYPE_CHECKING:  # A type checker would take it to allow any attribute.

        def __setattr__(self, name, value):
            # Records that were collected so far go where the attributes said when they passed.
            if name in _POLICY_ATTRIBUTES and "_record_flow" in vars(self):
                self._record_flow.settle()
            super().__setattr__(name, value)

    # Inputs

    @abc.abstractmethod
    def get_new_inputs(self) -> Iterable[tuple[InputSource, PROCESS_INPUT_ARGS_TYPE]]:
        """The waiting inputs, each as a name and arguments for `process_input`. Called once a cycle.

        A name stands for one input until that is retired, and one that is done but not yet retired is skipped.
        """

    @abc.abstractmethod
    def process_input(self, inputsrc: InputSource, args: PROCESS_INPUT_ARGS_TYPE, /) -> bool:
        """Call `process_item` for each of the input's records. On False, it contributes nothing and stays."""

    @abc.abstractmethod
    def remove_inputs(self, inputs: list[InputSource], /) -> None:
        """Retire inputs whose records have all been published. After a crash it can get the same ones again."""

    # Records, in the order of the calls

    @stock
    def explode_input_record(self, record: Any) -> list[Any]:
        """The items in one record. By default the record itself, or the list that `explode_input_items` selects."""
        if not self.explode_input_items:
            return [record]
        return self._record_flow.select_pieces(self.explode_input_items, record)

    @staticmethod
    @stock
    def adapt_input_item(item: Any) -> ITEMTYPE:
        """Bring a raw item into shape. An override may be a plain method."""
        return cast(ITEMTYPE, item)

    @stock
    def process_item(self, item: ITEMTYPE, input_source: InputSource) -> None:
        """Stamp the item and issue it, unless it is a repeat. To filter, override this and do not call it."""
        flow = self._record_flow
        if not flow.record_is_counted:
            return flow.count_and_process(partial(IssuerScript.process_item, self, item, input_source), item)
        try:
            item["input_source"] = input_source
        except TypeError:
            raise no_object(item) from None
        item_id = self.build_item_id(item)
        if type(item_id) is not str or not item_id:
            item_id = ItemId(id_text(item_id))
        item["id"] = item_id
        return flow.take(item, item_id)

    @stock
    def build_item_id(self, item: ITEMTYPE) -> ItemId:
        """The text that tells repeats apart. Override it, or set `id_field`, which is faster."""
        return ItemId(self._id_fields.of(cast(dict[str, Any], item)))

    # Routing

    @stock
    def issue_item(self, item: ITEMTYPE) -> None:
        """Queue the item, and seal its queue when that is full. A direct call skips the test for repeats."""
        slot = self.get_output_slot_for_item(item)
        self.enqueue_item(item, slot)
        source = self.output_source(item)
        if self._record_flow.queue_size(slot, source) >= self.get_filesize_from_item(item):
            self.send_file(slot, source)

    @stock
    def get_output_slot_for_item(self, item: ITEMTYPE, input_field: str = "id") -> Slot | None:
        """The item's slot, or None if there are no slots. Called for each item that is issued."""
        if self.output_slot is not None:
            return Slot(str(self.output_slot))
        if self.parallel_outputs > 1:
            return Slot(str(hash_mod(id_text(cast(dict[str, Any], item)[input_field]), self.parallel_outputs)))
        return None

    @stock
    def enqueue_item(self, item: ITEMTYPE, slot: Slot | None) -> None:
        """Queue the item without sealing anything. It is encoded at once, so later changes to it are not written."""
        self.add_item_to_queue(item, slot)

    @stock
    def add_item_to_queue(self, item: ITEMTYPE, slot: Slot | None) -> None:
        """What `enqueue_item` calls: puts the item in the queue of this slot and its source."""
        self._record_flow.enqueue(item, slot, self.output_source(item))

    @stock
    def output_source(self, item: ITEMTYPE) -> Source:
        """The source that names the item's queue and batch."""
        return Source(source_text(item.get("source")) if self.separate_output_by_source else "")

    @stock
    def get_filesize_from_item(self, item: ITEMTYPE) -> int:
        """How many records fill this item's queue."""
        return self.default_filesize

    # Batches

    @stock
    def send_file(self, output_slot: Slot | None, source: Source) -> None:
        """Seal one queue as a batch. Its file appears with the next commit."""
        self._record_flow.settle()
        self._stage_driver.sealing.seal(output_slot, source)

    def flush_files(self) -> None:
        """Seal every queue that has records."""
        for slot, source in list(self._record_flow.settled_stage().queues.open):
            self.send_file(cast(Slot | None, slot), Source(source))

    @stock
    def compute_destination_filename(self, output_slot: Slot | None, source: Source) -> str:
        """The full path of a batch. Called once for each; a name that is taken gets a number."""
        return os.path.join(self.output_folder, self._stage_driver.sealing.stock_name(output_slot, source))

    @stock
    def write_items_file(self, items: Iterator[ITEMTYPE], destfile: str) -> int:
        """Write one batch and return its count. `destfile` is a local staging path with the final base name."""
        count, lines = 0, tempfile.TemporaryFile()  # noqa: SIM115  A table is gone through more than once.

        def blocks() -> Iterator[list[bytes]]:
            lines.seek(0)
            return iter(partial(lines.readlines, MAX_BLOCK_BYTES), [])

        with lines, open(destfile, "wb") as file:
            for count, item in enumerate(items, 1):  # noqa: B007
                lines.write(encode_line(item))
            write_batch(blocks, output_format_of(self), (), file)
        return count

    def on_published(self, path: str) -> None:
        """Called when a batch file has appeared: at least once for each, and again after some crashes."""

    # History

    def load_last_outputs(
        self,
        output_folders: Sequence[str],
        prefix: str = "",
        basename_re: str | re.Pattern[str] | None = None,
        id_field: Sequence[str] = ("id",),
    ) -> None:
        """Remember the ids in these folders' batch files of the last `LOAD_DELIVERED_IDS_DAYS` days.

        The stage's own history is always there. Each other file is read once, when the run starts.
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
        """The remembered ids. A replacement is asked about every id, and told of new ones after their commit."""
        return self._stage_driver.seen.public_filter

    @seen.setter
    def seen(self, replacement: DupesFilterProtocol) -> None:
        self._record_flow.settle()
        self._stage_driver.seen.public_filter = replacement

    # State that hooks may read

    @property
    def committed_state(self) -> dict[str, Any]:
        """Your own JSON values, committed and rolled back with the records. Stored ones are there from `on_start`."""
        return self._stage_driver.user_state.values

    @committed_state.setter
    def committed_state(self, values: dict[str, Any]) -> None:
        self._stage_driver.user_state.values = values

    @cached_property
    def is_dry_run(self) -> bool:
        """Whether `--dry-run` is given. Hooks with effects of their own should then hold them back."""
        return bool(self._stage_driver.options["dry_run"])

    @property
    def items_queue(self) -> QueuesView:
        """A read-only view: slot, then source, then id, gives a queued item."""
        return QueuesView(self._record_flow)

    @property
    def pending_inputs_to_remove(self) -> PendingView:
        """The inputs that are done but not retired, each with the queues that still hold records of it."""
        return PendingView(self._stage_driver.inputs)

    @property
    def processed_count(self) -> int:
        """The records of this run that got an id, repeats included."""
        return self._record_flow.settled_ledger().processed

    @processed_count.setter
    def processed_count(self, count: int) -> None:
        self._record_flow.settled_ledger().processed = count

    @property
    def totalcounters(self) -> Counter[str]:
        """`processed_count` by source."""
        return self._record_flow.settled_ledger().processed_by_source

    @property
    def dupescounters(self) -> Counter[str]:
        """The repeats of this run, by source."""
        return self._record_flow.settled_ledger().repeats_by_source

    # The loop

    def on_start(self) -> None:
        """An override must call this."""
        if self._stage_driver.seen.lacks_request():
            raise HistoryNotLoadedError(
                f"{type(self).__name__} sets LOAD_DELIVERED_IDS_DAYS but never calls load_last_outputs. "
                "Call self.load_last_outputs((self.output_folder,)) at the end of __init__."
            )

    def workflow_loop(self) -> bool:
        """Read the waiting inputs, seal the queues of stopped sources, and commit."""
        return self._stage_driver.cycle()

    def on_close(self) -> None:
        """Seal every queue, commit, and retire the inputs. An override must call this."""
        self._stage_driver.flush_and_commit()

    def _on_start(self) -> None:
        self._stage_driver.options.apply()
        self._stage_driver.start(super()._on_start)

    def _loop_goes_on(self, wanted: bool) -> bool:
        self._stage_driver.end_cycle()
        return super()._loop_goes_on(wanted)

    def _pause(self, seconds: float) -> None:
        self._stage_driver.pause(seconds)

    def _loop_cut_short(self, error: BaseException) -> None:
        self._stage_driver.cut_short()

    def _close(self) -> None:
        with self._stage_driver.closing(self._loop_has_started):
            super()._close()

    def _counted_stats(self) -> dict[str, float]:
        return self._record_flow.counted_stats()

    def _make_input_kind(self) -> InputKind:
        return InputKind(self._stage_driver)

    def _add_yielding_options(self) -> None:
        self._stage_driver.options.add_common()

    @cached_property
    def _id_fields(self) -> IdFields:
        if self.id_field is None:
            raise ConfigurationError(f"{type(self).__name__} has no id. Set id_field, or define build_item_id.")
        return IdFields(self.id_field)
