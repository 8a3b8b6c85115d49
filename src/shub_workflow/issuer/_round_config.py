"""From a script's attributes to how its ids are cleaned, and its rounds checked and gathered."""

from collections.abc import Callable
from typing import Any

from shub_workflow._engine.blocks.ids import IdFields
from shub_workflow._engine.blocks.partitions import RECORD_FIELD
from shub_workflow._engine.checks.against_earlier import Checks
from shub_workflow._engine.clean_ids import Cleaning
from shub_workflow._engine.config import CHANGE, PREVIOUS, Comparison, Gathering, Output, RoundConfig
from shub_workflow._engine.reader import Reader
from shub_workflow._formats.flattening import parents_of
from shub_workflow._formats.shape import Shape
from shub_workflow._settings import value_of
from shub_workflow.errors import ConfigurationError
from shub_workflow.issuer._script import Script

_LIMITS = {"min_volume_percent": 50, "max_filling_drop": 30, "max_rejected_percent": 10, "min_records": 0}


def cleaning_of(script: Script) -> Cleaning | None:
    kind, parameters = value_of(script, "clean_id"), value_of(script, "tracking_parameters")
    if parameters and kind != "url":
        raise ConfigurationError("--tracking (tracking_parameters) is for ids that are URLs. Add --clean-id url.")
    return Cleaning(kind, parameters) if kind else None


def with_change_fields(script: Script, output: Output) -> Output:
    """Add `_change` and `_previous` to the chosen fields, so that the output still shows that a record has gone.

    In a table, `_previous` is one column of JSON.
    """
    if not value_of(script, "track_changes"):
        return output
    shape = output.shape
    if shape.chosen:
        shape = shape._replace(chosen=tuple(dict.fromkeys([*shape.chosen, CHANGE, PREVIOUS])))
    if not output.tables:
        return output._replace(shape=shape)
    shape = shape._replace(types=shape.types + ((PREVIOUS, "json"),) * shape.flattens)
    return output._replace(shape=shape, types={shape.title_of(PREVIOUS): "json", **output.types})


def round_config(
    script: Script,
    reader: Reader,
    shape: Shape,
    id_fields: IdFields | None,
    settings: Callable[[], dict[str, Any] | None],
) -> RoundConfig:
    """`settings` gives the settings with which `issuary release` could write a round for the stage."""
    tracks, holds, ends = (value_of(script, name) for name in ("track_changes", "hold_until_checked", "round_ends"))
    keep, rank_field = value_of(script, "keep"), value_of(script, "keep_max")
    if rank_field and keep != "first":
        raise ConfigurationError("--keep last and --keep-max (keep and keep_max) contradict each other. Use one.")
    if ends == "job" and not reader.has_jobs:
        raise ConfigurationError("round_ends = 'job' is for an issuer that reads jobs. Call end_round instead.")
    if value_of(script, "snapshot_folder") and not tracks:
        raise ConfigurationError("snapshot_folder is for a stage that tracks changes. Set track_changes = True.")
    keep, gathering = "max" if rank_field else keep, None
    waits = holds or keep != "first" or value_of(script, "file_per_round")
    if tracks or waits:
        of_id = ["id"] if shape.has_stamps else id_fields.names if id_fields else []
        compared = value_of(script, "compare_fields") if tracks else ()
        in_names = set(RECORD_FIELD.findall(value_of(script, "output_name") or "")) - {CHANGE}
        kept, extras = _keeping(shape, [*of_id, "source", *compared, *sorted(in_names)])
        if shape.has_stamps and not shape.keeps("input_source"):
            extras += ("id",)  # Without its fellow it is not told for a stamp, and 7.0 to 7 would be a change.
        comparison = _comparison(script, id_fields, extras + ("source",) * reader.has_jobs) if tracks else None
        gathering = Gathering(kept, keep, rank_field, comparison, waits)
    checks = _checks(script, is_implied=tracks or holds)
    return RoundConfig(
        ends or "close", checks, holds, gathering, value_of(script, "gone_after"), settings() if checks else None
    )


def _keeping(shape: Shape, needed: list[str]) -> tuple[Shape, tuple[str, ...]]:
    """The shape that also keeps the `needed` fields, and those of them that the output would have left out."""
    extras = tuple(name for name in dict.fromkeys(needed) if not shape.places_of(name))
    spared = {step for name in extras for step in (*parents_of(name), name)}
    added_later = () if shape.passes_changes else (CHANGE, PREVIOUS)
    chosen = tuple(name for name in dict.fromkeys(shape.chosen + extras) if name not in added_later)
    dropped = tuple(name for name in shape.dropped if name not in spared)
    types = tuple(pair for pair in shape.types if pair[0] != PREVIOUS)
    kept = shape._replace(chosen=chosen if shape.chosen else (), dropped=dropped, types=types)
    return kept, extras + tuple(name for name in shape.dropped if name in spared)


def _comparison(script: Script, id_fields: IdFields | None, unseen: tuple[str, ...]) -> Comparison:
    compared, ignored = value_of(script, "compare_fields"), value_of(script, "ignore_fields")
    if compared and set(compared) <= set(ignored):
        raise ConfigurationError(
            "Every field of --compare (compare_fields) is also in --ignore (ignore_fields), so nothing could change. "
            "Take a field out of --ignore, or compare another."
        )
    if id_fields and value_of(script, "clean_id") and not compared:
        ignored += tuple(id_fields.names)  # Another spelling of the same id is no change.
    return Comparison(compared, ignored, unseen)


def _checks(script: Script, is_implied: bool) -> Checks | None:
    given = {name: value for name in _LIMITS if (value := value_of(script, name)) is not None}
    if not (is_implied or given or value_of(script, "check_rounds") or value_of(script, "alert_urls")):
        return None
    volume, drop, rejected, records = (_LIMITS | given).values()
    return Checks(volume / 100, drop / 100, rejected / 100, records)
