"""From a script's attributes and hooks to the engine's config, with an error for each that cannot work."""

import math
import os
import sys
from collections.abc import Set
from functools import partial
from pathlib import PurePath
from typing import Any

from issuary._engine.blocks.cores import usable_cores
from issuary._engine.blocks.ids import IdFields, NoId
from issuary._engine.blocks.stamps import ORIGINAL_ID
from issuary._engine.checks.item_schema import schema_text
from issuary._engine.config import FrontEnd, Output, RoundConfig, Routing, RunConfig, StageConfig
from issuary._engine.files.names import safe_part
from issuary._engine.output.name_pattern import NamePattern, partitioned_name
from issuary._engine.reader import Reader
from issuary._engine.rejects.judging import Keeping
from issuary._engine.state.layout import Layout, folder_label, state_beside
from issuary._formats.fields import top_level_keys
from issuary._formats.kinds import format_of
from issuary._settings import GROUPS, settings_of, value_of
from issuary._settings.reading import ReadingSettings
from issuary._storage import Stores
from issuary._storage.paths import bucket_of, canonical
from issuary.errors import ConfigurationError
from shub_workflow.issuer._copy_folders import check_copy_folders
from shub_workflow.issuer._file_config import most_records_in_a_file, output_formats, output_of, shape_of
from shub_workflow.issuer._named_fields import named_fields
from shub_workflow.issuer._overrides import BATCH_HOOKS, RECORD_HOOKS, ROUTING_HOOKS, SLOT_HOOKS, overridden
from shub_workflow.issuer._round_config import cleaning_of, round_config, with_change_fields
from shub_workflow.issuer._script import Script
from shub_workflow.issuer._seen import Seen

ROUTING_ATTRIBUTES = ("dedupe", "default_filesize", "output_slot", "parallel_outputs", "separate_output_by_source")
"""A script may change these between one record and the next."""

_MOST_DEFAULT_WORKERS = 8
_NOT_FOR_RELEASE = (
    "output_folder",
    "state_folder",
    "stage_name",
    "persist_items_queue_dir",
    "copy_to",
    "round_ends",
    "item_schema",
    "alert_urls",
)


def stage_config(script: Script, reader: Reader, store: Stores, restart: bool, seen: Seen) -> StageConfig:
    output = with_change_fields(script, output_of(script, reader, declared_id(script)))
    name_pattern(script, reader)  # Checked now, as is the routing, so that a mistake leaves no state behind.
    routing, id_fields, days = routing_of(script), declared_id(script), value_of(script, "LOAD_DELIVERED_IDS_DAYS")
    value_of(script, "max_batch_age_secs")
    _check_is_meant_as_folder(store, required_folder(script, "output_folder"))
    for copy in value_of(script, "copy_to"):
        _check_is_meant_as_folder(store, copy)
    layout = layout_of(script, reader, store)
    check_copy_folders(script, reader, layout)
    rounds = round_config(script, reader, output.shape, id_fields, partial(_settings_for_release, script, reader, seen))
    keeping, schema = _keeping_of_rejects(script, reader, layout), value_of(script, "item_schema")
    _check_gathering(script, reader, rounds, output, keeping)
    return StageConfig(
        layout=layout,
        real_layout=layout,
        input_folder=reader.folder and reader.folder.rstrip("/"),
        input_slot=value_of(script, "input_slot"),
        output_slots=routing.slots if routing.pinned_slot is None and not overridden(script, *SLOT_HOOKS) else None,
        id_fields=id_fields.names if id_fields else None,
        id_keys=tuple(id_fields.keys) if id_fields else (),
        days=days,
        keeps_ids=(days is not None or reader.keeps_history) and not seen.is_replaced,
        relies_on_state=rounds.tracks_changes or reader.keeps_history,
        restart=restart,
        cores=min(usable_cores(), value_of(script, "parallel_workers") or sys.maxsize),
        output=output,
        is_one_delivery=reader.is_one_delivery,
        keeping=keeping,
        options=getattr(script, "_remembered_options", {}),
        cleaning=cleaning_of(script),
        item_schema=None if schema is None else schema_text(schema),
        rounds=rounds,
        named_fields=named_fields(script, output.shape, id_fields.names if id_fields else [], output.has_own_writer),
    )


def _settings_for_release(script: Script, reader: Reader, seen: Seen) -> dict[str, Any] | None:
    """The settings with which `issuary release` can write a round. None if that needs the script's own code."""
    if stored := getattr(script, "_settings_as_stored", None):
        return dict(stored)
    pattern = name_pattern(script, reader)
    has_own_ways = overridden(script, *ROUTING_HOOKS, *BATCH_HOOKS, "on_published") or (pattern and pattern.uses_job)
    if has_own_ways or seen.is_replaced or seen.looks_elsewhere():
        return None
    names = [name for group in GROUPS if group is not ReadingSettings for name, _ in settings_of(group)]
    settings = {name: value_of(script, name) for name in names if name not in _NOT_FOR_RELEASE}
    settings["snapshot_folder"] = settings["snapshot_folder"] and canonical(settings["snapshot_folder"])
    settings["id_field"] = settings["id_field"] if declared_id(script) else ()
    return settings | {"dedupe": bool(script.dedupe), "_has_round_hook": bool(overridden(script, "on_round_end"))}


def _check_gathering(script: Script, reader: Reader, rounds: RoundConfig, output: Output, keeping: Keeping) -> None:
    if not (gathering := rounds.gathering):
        return
    if rounds.ends != "job" and (pattern := name_pattern(script, reader)) and pattern.uses_job:
        raise ConfigurationError(
            "output_name names a job, but records wait for the end of a round of many jobs. Set round_ends = 'job'."
        )
    kept, shape = gathering.shape, output.shape
    hidden = {*kept.chosen, *shape.dropped}.difference(shape.chosen, kept.dropped, ["source"])
    if keeping is not Keeping.IN_STATE and (hidden or output.has_own_writer):
        raise ConfigurationError(
            "The stage's state would lie in the output's bucket, with fields that are not delivered"
            f"{f', such as {min(hidden)}' if hidden else ''}. Give --state-folder (state_folder)."
        )


def run_config(script: Script, reader: Reader, stage: StageConfig, has_own_seen: bool) -> RunConfig:
    id_fields, required = declared_id(script), value_of(script, "required_fields")
    workers = value_of(script, "parallel_workers")
    front_end, reason = _front_end(script, reader, stage, has_own_seen)
    is_dry_run = stage.layout is not stage.real_layout
    gathers = overridden(
        script, *(name for name in ("process_input", "post_process_input_items") if hasattr(script, name))
    )
    return RunConfig(
        front_end=front_end,
        reason=reason,
        workers=1 if is_dry_run else workers or min(stage.cores, _MOST_DEFAULT_WORKERS),
        id_fields=tuple(id_fields.names) if id_fields else (),
        required=required,
        routing=routing_of(script),
        dedupe=script.dedupe,
        explodes=value_of(script, "explode_input_items"),
        has_batch_hooks=bool(overridden(script, *BATCH_HOOKS)),
        may_commit_in_parts=not gathers and not is_dry_run,
        commit_interval_secs=value_of(script, "commit_interval_secs"),
        max_batch_age_secs=value_of(script, "max_batch_age_secs"),
        max_inputs_per_cycle=script.max_inputs_per_loop,
        max_records=script.MAX_ITEMS,
    )


def _front_end(script: Script, reader: Reader, stage: StageConfig, has_own_seen: bool) -> tuple[FrontEnd, str]:
    """The fastest front end that the script allows, and for the log the reason why it is not a faster one."""
    computed = [name for name in ROUTING_ATTRIBUTES if isinstance(getattr(type(script), name), property)]
    if own := overridden(script, *ROUTING_HOOKS) + computed + ["seen"] * has_own_seen:
        if (script.parallel_workers or 1) > 1:
            return FrontEnd.ONE_BY_ONE, f"as the script has its own {own[0]}. So parallel_workers has no effect"
        return FrontEnd.ONE_BY_ONE, f"as the script has its own {own[0]}"
    # A stamp that is part of the id, required or typed must be added first, and only the hooks' front end does that.
    stamps = {"input_source"} | ({"source"} if reader.has_jobs and getattr(script, "set_item_source", False) else set())
    used = stamps.intersection(stage.id_keys) | {ORIGINAL_ID}.intersection(
        top_level_keys(value_of(script, "required_fields"))
    )
    used |= (stamps | {"id", ORIGINAL_ID}).intersection(stage.output.shape.typed_keys)
    own = overridden(script, *RECORD_HOOKS) + ["explode_input_items"] * bool(script.explode_input_items)
    if stage.layout is not stage.real_layout:
        reason = "as this is a dry run"
    elif own or (used and reader.has_stamps):
        reason = f"as the script has its own {own[0]}" if own else f"as it uses the stamp {min(used)}"
        if (script.parallel_workers or 1) > 1:
            return FrontEnd.HOOKS_IN_WORKERS, reason
    else:
        return FrontEnd.DECLARED, ""
    return FrontEnd.HOOKS, reason


def declared_id(script: Script) -> IdFields | None:
    """The fields that make up the id. None if the script overrides `build_item_id`."""
    return None if overridden(script, "build_item_id") else id_fields_of(script)


def id_fields_of(script: Script) -> IdFields:
    if isinstance(script.id_field, NoId):
        return script.id_field
    if script.id_field is None:
        raise ConfigurationError(f"{type(script).__name__} has no id. Set id_field, or define build_item_id.")
    if isinstance(script.id_field, Set) and len(script.id_field) > 1:
        raise ConfigurationError(f"The id fields {script.id_field!r} have no fixed order. Give a tuple of names.")
    return IdFields(script.id_field, cleaning_of(script), shape_of(script, has_stamps=False).types)


def routing_of(script: Script) -> Routing:
    names = "parallel_outputs", "output_slot", "separate_output_by_source", "default_filesize", "max_batch_bytes"
    slots, pinned, by_source, records, size = (value_of(script, name) for name in names)
    most = most_records_in_a_file(script) or sys.maxsize
    records = most if value_of(script, "file_per_round") else records
    partitioned = partitioned_name(value_of(script, "output_name"))
    return Routing(slots, pinned, by_source, min(records, most), size or math.inf, most, partitioned)


def name_pattern(script: Script, reader: Reader) -> NamePattern | None:
    name = value_of(script, "output_name")
    return NamePattern(name, output_formats(script)[0], reader.has_jobs) if name else None


def own_folders(script: Script) -> list[str]:
    folders = (
        getattr(script, name, None) for name in ("output_folder", "state_folder", "processed_folder", "snapshot_folder")
    )
    return [os.fspath(folder) for folder in (*folders, *value_of(script, "copy_to")) if folder]


def layout_of(script: Script, reader: Reader, store: Stores) -> Layout:
    output, drained, slot = required_folder(script, "output_folder"), reader.folder, value_of(script, "input_slot")
    name = (reader.stage_name(output) or script.name or _class_name(type(script))) + (
        "" if slot is None else f".slot-{slot}"
    )
    root = script.state_folder and canonical(value_of(script, "state_folder"))
    if not root and drained and bucket_of(output) not in ("", bucket_of(drained)):
        root = state_beside(store, drained)  # The output's bucket may be a customer's.
    if root:
        # Stages with other outputs may share that folder.
        name += f".to-{folder_label(output, relative_to=root)}"
    folder = os.path.join(root or state_beside(store, output), safe_part(value_of(script, "stage_name") or name))
    return Layout(store, folder, output, value_of(script, "persist_items_queue_dir"), value_of(script, "copy_to"))


def _class_name(kind: type) -> str:
    module = PurePath(sys.argv[0]).stem if kind.__module__ == "__main__" else kind.__module__.rpartition(".")[2]
    return f"{module}.{kind.__name__}"


def required_folder(script: Script, attribute: str) -> str:
    if not (folder := getattr(script, attribute, None)):
        option = "--" + attribute.replace("_", "-")
        raise ConfigurationError(f"{type(script).__name__} has no {attribute}. Set that attribute, or pass {option}.")
    path: str = os.fspath(folder)
    if os.path.isfile(path):
        raise ConfigurationError(f"The {attribute.replace('_', ' ')} {path} is a file. Name a folder.")
    return path


def _check_is_meant_as_folder(store: Stores, output: str) -> None:
    """Refuse an output that looks like a file, unless it ends in a slash or is an existing folder."""
    if (output == "-" or format_of(output) or output.lower().endswith(".xlsx")) and not store.is_folder(output):
        raise ConfigurationError(
            f"The output {output} looks like {'standard output' if output == '-' else 'a file'}, but batch files go "
            f"into a folder. Name one, and choose the format with --format. For a folder of that name, write {output}/"
        )


def _keeping_of_rejects(script: Script, reader: Reader, layout: Layout) -> Keeping:
    """Where rejected records are kept. They must not go into a state that lies in a customer's bucket.

    The state lies there by default when the input is no folder, beside which it could be put.
    """
    bucket = bucket_of(layout.output)
    is_there = bool(bucket) and bucket_of(layout.folder) == bucket and not script.state_folder
    if not is_there or not reader.outlasts_reading(bucket):
        return Keeping.IN_STATE
    return Keeping.NOWHERE if reader.has_jobs else Keeping.ON_THIS_MACHINE
