"""Which hooks a script replaces. The fewer, the more of its work can be done a block at a time."""

import sys
from collections.abc import Callable
from pathlib import PurePath
from typing import TypeVar

from issuary._stages.settings import Overrides
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._seen import Seen

Hook = TypeVar("Hook", bound=Callable[..., object])

RECORD_HOOKS = ("explode_input_record", "adapt_input_item", "process_item", "build_item_id")
SLOT_HOOKS = ("issue_item", "get_output_slot_for_item", "enqueue_item", "add_item_to_queue")
ROUTING_HOOKS = (*SLOT_HOOKS, "output_source", "get_filesize_from_item", "send_file")
BATCH_HOOKS = ("compute_destination_filename", "write_items_file")
ROUTING_ATTRIBUTES = ("dedupe", "default_filesize", "output_slot", "parallel_outputs", "separate_output_by_source")
"""A script may change these between one record and the next."""

_stock_hooks: set[object] = set()


def stock(hook: Hook) -> Hook:
    """Mark a hook as one of our defaults, so that `overridden` can tell it from a script's."""
    _stock_hooks.add(hook)
    return hook


def overridden(script: object, *names: str) -> list[str]:
    """Return those of the named hooks that the script has replaced, in a subclass or on the instance."""
    hooks = {name: getattr(script, name) for name in names}
    return [name for name, hook in hooks.items() if getattr(hook, "__func__", hook) not in _stock_hooks]


def overrides_of(script: Script, seen: Seen) -> Overrides:
    kind = type(script)
    computed = [name for name in ROUTING_ATTRIBUTES if isinstance(getattr(kind, name), property)]
    routing = [*overridden(script, *ROUTING_HOOKS), *computed, *(["seen"] if seen.is_replaced else [])]
    of_inputs = [name for name in ("process_input", "post_process_input_items") if hasattr(script, name)]
    writes_its_own_way = overridden(script, *ROUTING_HOOKS, *BATCH_HOOKS, "on_published")
    return Overrides(
        title=kind.__name__,
        stage_name=script.name or _class_name(kind),
        record_hook=next(iter(overridden(script, *RECORD_HOOKS)), ""),
        routing_hook=next(iter(routing), ""),
        builds_ids=bool(overridden(script, "build_item_id")),
        chooses_slots=bool(overridden(script, *SLOT_HOOKS)),
        names_batches=bool(overridden(script, "compute_destination_filename")),
        writes_files=bool(overridden(script, "write_items_file")),
        has_own_filter=seen.is_replaced,
        gathers_within_inputs=bool(overridden(script, *of_inputs)),
        is_needed_to_release=bool(writes_its_own_way or seen.is_replaced or seen.looks_elsewhere()),
        has_round_hook=bool(overridden(script, "on_round_end")),
        sets_source=hasattr(script, "post_process_input_items") and bool(getattr(script, "set_item_source", False)),
    )


def _class_name(kind: type) -> str:
    module = PurePath(sys.argv[0]).stem if kind.__module__ == "__main__" else kind.__module__.rpartition(".")[2]
    return f"{module}.{kind.__name__}"
