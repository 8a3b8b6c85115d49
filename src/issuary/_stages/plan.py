"""From a stage's settings to its plan, with an error for each setting that cannot work."""

import math
import os
import sys
from collections.abc import Set
from typing import Any, NamedTuple

from issuary._engine.blocks.cores import usable_cores
from issuary._engine.blocks.ids import IdFields, NoId
from issuary._engine.blocks.stamps import ORIGINAL_ID
from issuary._engine.checks.item_schema import schema_text
from issuary._engine.config import FrontEnd, Handling, Output, Routing, StageConfig
from issuary._engine.files.names import safe_part
from issuary._engine.output.name_pattern import NamePattern, partitioned_name
from issuary._engine.rejects.judging import Keeping
from issuary._engine.source import Source
from issuary._formats.fields import top_level_keys
from issuary._formats.kinds import format_of
from issuary._formats.shape import Shape
from issuary._rounds.config import RoundConfig
from issuary._settings import GROUPS, settings_of, value_of
from issuary._settings.reading import ReadingSettings
from issuary._sinks.batch_names import Naming
from issuary._sinks.outdated_state import Reliance
from issuary._stages.copy_folders import check_copy_folders
from issuary._stages.file_config import most_records_in_a_file, output_formats, output_of, shape_of
from issuary._stages.named_fields import named_fields
from issuary._stages.round_config import cleaning_of, round_config, with_change_fields
from issuary._stages.settings import NO_OVERRIDES, AnySettings, Options, Overrides
from issuary._state.layout import Layout, folder_label, state_beside
from issuary._storage import Stores
from issuary._storage.paths import bucket_of, canonical
from issuary.errors import ConfigurationError

HAS_ROUND_HOOK = "_has_round_hook"
"""Among the stored settings, this says whether the stage's script has `on_round_end`."""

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


class Plan(NamedTuple):
    """A typed description of a stage: all that follows from its settings. Making one changes nothing."""

    config: StageConfig
    rounds: RoundConfig
    naming: Naming
    output_folder: str
    """The output folder as the user spelt it."""
    has_subfolders: bool
    reliance: Reliance


def plan_of(
    settings: AnySettings, options: Options, source: Source, store: Stores, overrides: Overrides = NO_OVERRIDES
) -> Plan:
    id_fields = declared_id(settings, overrides)
    output = with_change_fields(settings, output_of(settings, source, id_fields, overrides.writes_files))
    naming, routing = naming_of(settings, source), routing_of(settings)
    days, output_folder = (
        value_of(settings, "LOAD_DELIVERED_IDS_DAYS"),
        required_folder(settings, "output_folder", overrides),
    )
    for folder in (output_folder, *value_of(settings, "copy_to")):
        _check_is_meant_as_folder(store, folder)
    layout = layout_of(settings, source, store, overrides)
    check_copy_folders(settings, source, layout)
    rounds = round_config(settings, options, source, output.shape, id_fields)
    rounds = rounds._replace(has_stock_names=not (settings.output_name or overrides.names_batches))
    if rounds.checks:
        rounds = rounds._replace(
            settings=options.standing_in_with or _settings_for_release(settings, naming, overrides)
        )
    keeping, schema = _keeping_of_rejects(settings, source, layout), value_of(settings, "item_schema")
    _check_gathering(naming, rounds, output, keeping)
    config = StageConfig(
        layout=layout,
        real_layout=layout,
        input_folder=source.folder and source.folder.rstrip("/"),
        input_slot=value_of(settings, "input_slot"),
        output_slots=routing.slots if routing.pinned_slot is None and not overrides.chooses_slots else None,
        id_fields=id_fields.names if id_fields else None,
        id_keys=tuple(id_fields.keys) if id_fields else (),
        days=days,
        keeps_ids=(days is not None or source.keeps_history) and not overrides.has_own_filter,
        cores=_cores(settings),
        output=output,
        is_one_delivery=source.is_one_delivery,
        keeping=keeping,
        options=options.remembered,
        cleaning=cleaning_of(settings),
        item_schema=None if schema is None else schema_text(schema),
        named_fields=named_fields(settings, output.shape, id_fields.names if id_fields else [], output.has_own_writer),
        handling=handling_of(settings, options, output.shape, overrides),
        input_encoding=value_of(settings, "input_encoding"),
        restart=options.restart,
        retries_rejects=options.retry_rejects,
        is_dry_run=bool(options.dry_run),
        has_lasting_state=options.has_lasting_state,
        has_given_name=bool(settings.stage_name),
        allows_new_slots=options.new_slots,
        may_fork=options.may_fork,
    )
    reliance = Reliance.IDS if source.keeps_history else Reliance.NOTHING
    reliance = Reliance.KNOWN_RECORDS if rounds.tracks_changes else reliance
    return Plan(config, rounds, naming, output_folder, "/" in (settings.output_name or ""), reliance)


def _settings_for_release(settings: AnySettings, naming: Naming, overrides: Overrides) -> dict[str, Any] | None:
    """Return the settings with which `issuary release` can write a round. None if that needs the script's own code."""
    if overrides.is_needed_to_release or (naming.pattern and naming.pattern.uses_job):
        return None
    names = [name for group in GROUPS if group is not ReadingSettings for name, _ in settings_of(group)]
    stored = {name: value_of(settings, name) for name in names if name not in _NOT_FOR_RELEASE}
    stored["snapshot_folder"] = stored["snapshot_folder"] and canonical(stored["snapshot_folder"])
    stored["id_field"] = () if overrides.builds_ids else stored["id_field"]
    return stored | {"dedupe": bool(settings.dedupe), HAS_ROUND_HOOK: overrides.has_round_hook}


def _check_gathering(naming: Naming, rounds: RoundConfig, output: Output, keeping: Keeping) -> None:
    if not (gathering := rounds.gathering):
        return
    if rounds.ends != "job" and naming.pattern and naming.pattern.uses_job:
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


def handling_of(settings: AnySettings, options: Options, shape: Shape, overrides: Overrides) -> Handling:
    id_fields = declared_id(settings, overrides)
    front_end, reason = _front_end(settings, options, shape, id_fields, overrides)
    workers = value_of(settings, "parallel_workers") or min(_cores(settings), _MOST_DEFAULT_WORKERS)
    return Handling(
        front_end=front_end,
        reason=reason,
        workers=1 if options.dry_run else workers,
        id_fields=tuple(id_fields.names) if id_fields else (),
        required=value_of(settings, "required_fields"),
        routing=routing_of(settings),
        dedupe=settings.dedupe,
        has_own_filter=overrides.has_own_filter,
        explodes=value_of(settings, "explode_input_items"),
        has_batch_hooks=overrides.names_batches or overrides.writes_files,
        may_commit_in_parts=options.may_commit_in_parts and not (overrides.gathers_within_inputs or options.dry_run),
        commit_interval_secs=value_of(settings, "commit_interval_secs"),
        max_batch_age_secs=value_of(settings, "max_batch_age_secs"),
        max_inputs_per_cycle=settings.max_inputs_per_loop,
        max_records=settings.MAX_ITEMS,
    )


def _cores(settings: AnySettings) -> int:
    return min(usable_cores(), value_of(settings, "parallel_workers") or sys.maxsize)


def _front_end(
    settings: AnySettings, options: Options, shape: Shape, id_fields: IdFields | None, overrides: Overrides
) -> tuple[FrontEnd, str]:
    """Return the fastest front end that the stage allows, and for the log the reason why it is not a faster one."""
    has_workers = (settings.parallel_workers or 1) > 1
    if overrides.routing_hook:
        reason = f"as the script has its own {overrides.routing_hook}"
        return FrontEnd.ONE_BY_ONE, f"{reason}. So parallel_workers has no effect" if has_workers else reason
    if options.dry_run:
        return FrontEnd.HOOKS, "as this is a dry run"
    if options.limit:
        return FrontEnd.HOOKS, "as they are counted off"
    if overrides.record_hook or settings.explode_input_items:
        reason = f"as the script has its own {overrides.record_hook or 'explode_input_items'}"
    elif shape.has_stamps and (used := _stamps_used(settings, shape, id_fields, overrides)):
        reason = f"as it uses the stamp {min(used)}"
    else:
        return FrontEnd.DECLARED, ""
    return FrontEnd.HOOKS_IN_WORKERS if has_workers and options.may_fork else FrontEnd.HOOKS, reason


def _stamps_used(settings: AnySettings, shape: Shape, id_fields: IdFields | None, overrides: Overrides) -> set[str]:
    """Return the stamps that are part of the id, required or typed. Only a built record has them early enough."""
    stamps = {"input_source", "source"} if overrides.sets_source else {"input_source"}
    in_id = stamps.intersection(id_fields.keys if id_fields else ())
    required = {ORIGINAL_ID}.intersection(top_level_keys(value_of(settings, "required_fields")))
    return in_id | required | (stamps | {"id", ORIGINAL_ID}).intersection(shape.typed_keys)


def declared_id(settings: AnySettings, overrides: Overrides = NO_OVERRIDES) -> IdFields | None:
    """Return the fields that make up the id. None if a hook builds it."""
    return None if overrides.builds_ids else id_fields_of(settings, overrides.title)


def id_fields_of(settings: AnySettings, title: str = NO_OVERRIDES.title) -> IdFields:
    if isinstance(settings.id_field, NoId):
        return settings.id_field
    if settings.id_field is None:
        raise ConfigurationError(f"{title} has no id. Set id_field, or define build_item_id.")
    if isinstance(settings.id_field, Set) and len(settings.id_field) > 1:
        raise ConfigurationError(f"The id fields {settings.id_field!r} have no fixed order. Give a tuple of names.")
    return IdFields(settings.id_field, cleaning_of(settings), shape_of(settings, has_stamps=False).types)


def routing_of(settings: AnySettings) -> Routing:
    names = "parallel_outputs", "output_slot", "separate_output_by_source", "default_filesize", "max_batch_bytes"
    slots, pinned, by_source, records, size = (value_of(settings, name) for name in names)
    most = most_records_in_a_file(settings) or sys.maxsize
    records = most if value_of(settings, "file_per_round") else records
    partitioned = partitioned_name(value_of(settings, "output_name"))
    return Routing(slots, pinned, by_source, min(records, most), size or math.inf, most, partitioned)


def naming_of(settings: AnySettings, source: Source) -> Naming:
    name, first_format = value_of(settings, "output_name"), output_formats(settings)[0]
    return Naming(
        pattern=NamePattern(name, first_format, bool(source.jobs)) if name else None,
        partitioned_name=partitioned_name(name),
        extension=first_format.extension,
        extension_as_spelt=(format_of(name or "") or first_format).extension,
        input_slot=value_of(settings, "input_slot"),
        has_source="source" not in value_of(settings, "drop_fields"),
    )


def own_folders(settings: AnySettings) -> list[str]:
    folders = (
        getattr(settings, name, None)
        for name in ("output_folder", "state_folder", "processed_folder", "snapshot_folder")
    )
    return [os.fspath(folder) for folder in (*folders, *value_of(settings, "copy_to")) if folder]


def layout_of(settings: AnySettings, source: Source, store: Stores, overrides: Overrides = NO_OVERRIDES) -> Layout:
    output, drained, slot = (
        required_folder(settings, "output_folder", overrides),
        source.folder,
        value_of(settings, "input_slot"),
    )
    name = (source.stage_name(output) or overrides.stage_name) + ("" if slot is None else f".slot-{slot}")
    root = settings.state_folder and canonical(value_of(settings, "state_folder"))
    if not root and drained and bucket_of(output) not in ("", bucket_of(drained)):
        root = state_beside(store, drained)  # The output's bucket may be a customer's.
    if root:
        # Stages with other outputs may share that folder.
        name += f".to-{folder_label(output, relative_to=root)}"
    folder = os.path.join(root or state_beside(store, output), safe_part(value_of(settings, "stage_name") or name))
    return Layout(store, folder, output, value_of(settings, "persist_items_queue_dir"), value_of(settings, "copy_to"))


def required_folder(settings: AnySettings, attribute: str, overrides: Overrides) -> str:
    if not (folder := getattr(settings, attribute, None)):
        option = "--" + attribute.replace("_", "-")
        raise ConfigurationError(f"{overrides.title} has no {attribute}. Set that attribute, or pass {option}.")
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


def _keeping_of_rejects(settings: AnySettings, source: Source, layout: Layout) -> Keeping:
    """Where rejected records are kept. They must not go into a state that lies in a customer's bucket.

    The state lies there by default when the input is no folder, beside which it could be put.
    """
    bucket = bucket_of(layout.output)
    is_there = bool(bucket) and bucket_of(layout.folder) == bucket and not settings.state_folder
    if not is_there or not source.outlasts_reading(bucket):
        return Keeping.IN_STATE
    return Keeping.NOWHERE if source.jobs else Keeping.ON_THIS_MACHINE
