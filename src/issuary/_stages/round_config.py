"""From a stage's settings to how its ids are cleaned, and its rounds checked and gathered."""

from typing import Any

from issuary._engine.blocks.ids import IdFields
from issuary._engine.blocks.partitions import RECORD_FIELD
from issuary._engine.clean_ids import Cleaning
from issuary._engine.config import Output
from issuary._engine.source import Source
from issuary._formats.flattening import parents_of
from issuary._formats.shape import CHANGE, PREVIOUS, Shape
from issuary._rounds.checks.judge import NEVER, Checks
from issuary._rounds.config import Comparison, Gathering, RoundConfig, Tolerance
from issuary._settings import value_of
from issuary._stages.settings import AnySettings, Options
from issuary._state.rounds import Verdict
from issuary.errors import ConfigurationError

_LIMITS = {
    "min_volume_percent": "least_volume",
    "max_filling_drop": "most_filling_drop",
    "max_rejected_percent": "most_rejected",
}
"""The settings in percent, each with the field of `Checks` that it gives."""


def cleaning_of(settings: AnySettings) -> Cleaning | None:
    kind, parameters = value_of(settings, "clean_id"), value_of(settings, "tracking_parameters")
    if parameters and kind != "url":
        raise ConfigurationError("--tracking (tracking_parameters) is for ids that are URLs. Add --clean-id url.")
    return Cleaning(kind, parameters) if kind else None


def with_change_fields(settings: AnySettings, output: Output) -> Output:
    """Add `_change` and `_previous` to the chosen fields, so that the output still shows that a record has gone.

    In a table, `_previous` is one column of JSON.
    """
    if not value_of(settings, "track_changes"):
        return output
    shape = output.shape
    if shape.chosen:
        shape = shape._replace(chosen=tuple(dict.fromkeys([*shape.chosen, CHANGE, PREVIOUS])))
    if not output.tables:
        return output._replace(shape=shape)
    if shape.flattens:
        shape = shape._replace(types=(*shape.types, (PREVIOUS, "json")))
    return output._replace(shape=shape, types={shape.title_of(PREVIOUS): "json", **output.types})


def round_config(
    settings: AnySettings, options: Options, source: Source, shape: Shape, id_fields: IdFields | None
) -> RoundConfig:
    tracks, holds, ends = (value_of(settings, name) for name in ("track_changes", "hold_until_checked", "round_ends"))
    keep, rank_field = value_of(settings, "keep"), value_of(settings, "keep_max")
    if rank_field and keep == "last":
        raise ConfigurationError("--keep last and --keep-max (keep and keep_max) contradict each other. Use one.")
    if ends == "job" and not source.jobs:
        raise ConfigurationError("round_ends = 'job' is for an issuer that reads jobs. Call end_round instead.")
    if value_of(settings, "snapshot_folder") and not tracks:
        raise ConfigurationError("snapshot_folder is for a stage that tracks changes. Set track_changes = True.")
    keep, gathering = "max" if rank_field else keep or (None if tracks else "first"), None
    if tracks or holds or keep != "first" or value_of(settings, "file_per_round"):
        of_id = ["id"] if shape.has_stamps else id_fields.names if id_fields else []
        compared = value_of(settings, "compare_fields") if tracks else ()
        in_names = set(RECORD_FIELD.findall(value_of(settings, "output_name") or "")) - {CHANGE}
        kept, extras = _keeping(shape, [*of_id, "source", *compared, *sorted(in_names)])
        if shape.has_stamps and not shape.keeps("input_source"):
            extras += ("id",)  # Without its fellow it is not told for a stamp, and 7.0 to 7 would be a change.
        if source.jobs:
            extras += ("source",)
        comparison = _comparison(settings, id_fields, extras) if tracks else None
        gathering = Gathering(kept, keep, rank_field, comparison)
    return RoundConfig(
        shape=shape,
        ends=ends or "crawl",
        checks=_checks(settings, options, is_implied=bool(tracks or holds)),
        held_verdicts=_held_verdicts(tracks, holds),
        gathering=gathering,
        alert_urls=value_of(settings, "alert_urls"),
        writes_snapshots=bool(value_of(settings, "snapshot_folder")),
        accepts=options.accept,
        is_partial=options.partial,
        crawled_at=options.at,
        followed_states=tuple(options.follows or ()),
        is_stand_in=options.standing_in_with is not None,
    )


def _held_verdicts(tracks_changes: bool, holds: bool | None) -> tuple[Verdict, ...]:
    if holds:
        return "garbled", "incomplete"
    return ("garbled",) if tracks_changes and holds is None else ()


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


def _comparison(settings: AnySettings, id_fields: IdFields | None, unseen: tuple[str, ...]) -> Comparison:
    compared, ignored = value_of(settings, "compare_fields"), value_of(settings, "ignore_fields")
    if compared and set(compared) <= set(ignored):
        raise ConfigurationError(
            "Every field of --compare (compare_fields) is also in --ignore (ignore_fields), so nothing could change. "
            "Take a field out of --ignore, or compare another."
        )
    if id_fields and value_of(settings, "clean_id") and not compared:
        ignored += tuple(id_fields.names)  # Another spelling of the same id is no change.
    amounts = value_of(settings, "tolerances").items()
    tolerances = tuple(Tolerance(name, amount.removesuffix("%"), amount.endswith("%")) for name, amount in amounts)
    return Comparison(compared, ignored, unseen, tolerances, value_of(settings, "loose_fields"))


def _checks(settings: AnySettings, options: Options, is_implied: bool) -> Checks | None:
    limits: dict[str, Any] = {
        field: percent / 100 for name, field in _LIMITS.items() if (percent := value_of(settings, name)) is not None
    }
    if (least_records := value_of(settings, "min_records")) is not None:
        limits["least_records"] = least_records
    if not (is_implied or limits or value_of(settings, "check_rounds") or value_of(settings, "alert_urls")):
        return None
    gone_after = value_of(settings, "gone_after")
    gone_after = NEVER if gone_after == "never" else gone_after
    return Checks(**limits, gone_after=gone_after, has_next_crawl=options.has_lasting_state)
