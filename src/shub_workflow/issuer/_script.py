"""An issuer as its adapters see it: the settings, and the hooks, which `_base.py` documents."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from issuary._engine.blocks.ids import IdFields
from issuary._settings.batching import BatchingSettings
from issuary._settings.job import JobSettings
from issuary._settings.rounds import ChangeSettings, ChoosingSettings, RoundSettings
from issuary._settings.writing import WritingSettings
from issuary._stages.plan import id_fields_of
from shub_workflow.issuer._types import Source
from shub_workflow.script import BaseLoopScript


class Script(
    BaseLoopScript, JobSettings, WritingSettings, BatchingSettings, ChoosingSettings, RoundSettings, ChangeSettings
):
    """The base of `IssuerScript`, with the attributes that are not declared in `_settings/`."""

    project_required = False

    dedupe = True
    """Whether to drop a record whose id was seen before."""
    MAX_ITEMS = 200_000_000
    """Once `processed_count` reaches this number, the stage finishes its current input and stops."""
    ERRORS_RATE = 1e-8
    """Has no effect: the real rate of false duplicates is far lower."""
    close_on_no_inputs = False
    """Stop after a cycle that found no input."""
    max_inputs_per_loop = -1
    """The most inputs to read in one cycle; -1 is no limit."""
    min_wait_time_secs_to_flush_stopped_spiders: float = 0
    """How long a batch that is not full waits after its source's spider has stopped."""
    source_crawlmanagers: tuple[str, ...] = ("py:crawlmanager.py",)
    """While one of these scripts is running, the spider on its command line counts as running."""
    persist_items_queue_on_disk = False
    """Has no effect, and neither has `items_queue_read_chunk_size`: queues always spill to disk."""
    items_queue_read_chunk_size = 100

    running_spiders_check_time: dict[Source, float]
    """For each source with queued records, when its spider was first seen to have stopped."""

    @cached_property
    def _id_fields(self) -> IdFields:
        return id_fields_of(self, type(self).__name__)

    if TYPE_CHECKING:

        def get_new_inputs(self) -> Iterable[tuple[Any, Any]]: ...
        def process_input(self, inputsrc: Any, args: Any, /) -> bool: ...
        def remove_inputs(self, inputs: list[Any], /) -> None: ...
        def explode_input_record(self, record: Any) -> list[Any]: ...
        def process_item(self, item: Any, input_source: Any) -> None: ...
        def build_item_id(self, item: Any) -> str: ...
        def issue_item(self, item: Any) -> None: ...
        def output_source(self, item: Any) -> str: ...
        def send_file(self, output_slot: Any, source: Any) -> None: ...
        def flush_files(self) -> None: ...
        def compute_destination_filename(self, output_slot: Any, source: Any) -> str: ...
        def write_items_file(self, items: Any, destfile: str) -> int: ...
        def on_published(self, path: str) -> None: ...
        def on_round_end(self, report: Any) -> None: ...

        adapt_input_item: Callable[[Any], Any]
