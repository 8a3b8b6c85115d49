"""The settings for ids, rounds, checks and changes."""

import os
import re
from argparse import ArgumentTypeError, BooleanOptionalAction
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from issuary._settings.kinds import FOLDER, NAMES, ON, TEXT, Kind, Setting, whole


def _one_of(*choices: str) -> Kind:
    def normal(value: Any) -> str:
        if value not in choices:
            raise ValueError
        return str(value)

    return Kind(normal, " or ".join(map(repr, choices)), {"choices": choices})


# A script may have something else under so plain a name, such as a method that filters.
_KEEP = _one_of("first", "last")
_KEEP_UNLESS_OWN = _KEEP._replace(normal=lambda value: _KEEP.normal(value) if isinstance(value, str) else None)
_SCHEMA = Kind(
    lambda value: None if callable(value) else value if isinstance(value, Mapping) else os.fspath(value),
    "the path of a JSON Schema, or a dict",
)
_PERCENT = whole(100, 0)
_EITHER = ON._replace(argument={"action": BooleanOptionalAction})
_ROUNDS = whole(1000)
_ABSENCES = Kind(
    lambda value: value if value == "never" else _ROUNDS.normal(value),
    f"{_ROUNDS.wanted}, or 'never'",
    {"type": lambda text: text if text == "never" else _ROUNDS.argument["type"](text)},
)
_AMOUNT = re.compile(r"(\d{1,30}(\.\d{1,30})?|\.\d{1,30})([eE]-?\d\d?)?%?", re.ASCII)


def _tolerances(value: Any) -> dict[str, str]:
    """Each field with its amount as text. The option gives a list of pairs."""
    amounts = {name: str(amount).replace(" ", "") for name, amount in dict(value or {}).items()}
    if not all(map(_AMOUNT.fullmatch, amounts.values())):
        raise ValueError
    return dict(zip(NAMES.normal(list(amounts)), amounts.values(), strict=True))


def _field_and_amount(text: str) -> tuple[str, str]:
    name, _, amount = text.rpartition("=")
    if not name or not _AMOUNT.fullmatch(amount):
        raise ArgumentTypeError(f"{text!r} is no field with an amount. Write it as in price=2% or price=0.05")
    return name, amount


_TOLERANCES = Kind(
    _tolerances,
    "a dict of fields and amounts, such as {'price': '2%'} or {'price': 0.05}",
    {"action": "append", "type": _field_and_amount},
)


class ChoosingSettings:
    """Which records are the same, and which of them is kept"""

    clean_id: Annotated[
        str | None,
        Setting(
            _one_of("url", "text"), "--clean-id url|text", "compare canonical URLs, or text in any case or spacing"
        ),
    ] = None
    tracking_parameters: Annotated[
        Sequence[str],
        Setting(NAMES, "--tracking NAME", "one more URL parameter to overlook, such as 'ref_*'; may be repeated"),
    ] = ()
    keep: Annotated[
        str | None,
        Setting(
            _KEEP_UNLESS_OWN,
            "--keep first|last",
            "which record of an id in a round wins (default: the first, but for changes one that is unchanged)",
        ),
    ] = None
    keep_max: Annotated[
        str | None, Setting(TEXT, "--keep-max FIELD", "the record with the highest number, or the latest time, wins")
    ] = None


class RoundSettings:
    """Rounds and checks"""

    round_ends: Annotated[str | None, Setting(_one_of("job", "day", "hook"))] = None
    file_per_round: Annotated[
        bool, Setting(ON, "--file-per-round", "write one file for each round and source, however large")
    ] = False
    item_schema: Annotated[
        str | Mapping[str, Any] | None, Setting(_SCHEMA, "--schema FILE", "reject records that fail this JSON Schema")
    ] = None
    check_rounds: Annotated[
        bool, Setting(ON, "--check", "fail a round that looks broken; each option below implies it")
    ] = False
    hold_until_checked: Annotated[
        bool | None,
        Setting(_EITHER, "--hold", "hold incomplete rounds as well as garbled ones; with --no-hold, hold none"),
    ] = None
    min_records: Annotated[
        int | None, Setting(whole(10**12, 0), "--min-records N", "the fewest records that a source's round may have")
    ] = None
    min_volume_percent: Annotated[
        int | None,
        Setting(
            _PERCENT,
            "--min-volume PERCENT",
            "fail a round with less than this share of the usual ids (default: 50)",
        ),
    ] = None
    max_filling_drop: Annotated[
        int | None,
        Setting(
            whole(101),
            "--max-filling-drop POINTS",
            "fail a round if the share of records with a usual field falls this much (default: 30)",
        ),
    ] = None
    max_rejected_percent: Annotated[
        int | None,
        Setting(_PERCENT, "--max-rejected PERCENT", "fail a round if more than this share is rejected (default: 10)"),
    ] = None
    max_lost_pages: Annotated[int | None, Setting(whole(10**12, 0))] = None
    complete_outcomes: Annotated[Sequence[str], Setting(NAMES)] = ()
    alert_urls: Annotated[
        Sequence[str], Setting(NAMES, "--alert URL", "tell this Apprise URL of a failure, as $ISSUARY_ALERT_URLS does")
    ] = ()


class ChangeSettings:
    """Changes"""

    track_changes: Annotated[bool, Setting(ON)] = False
    compare_fields: Annotated[
        Sequence[str], Setting(NAMES, "--compare FIELD", "only this field counts as a change; may be repeated")
    ] = ()
    ignore_fields: Annotated[
        Sequence[str], Setting(NAMES, "--ignore FIELD", "this field counts as no change; may be repeated")
    ] = ()
    tolerances: Annotated[
        Mapping[str, str | float],
        Setting(_TOLERANCES, "--tolerance FIELD=AMOUNT", "overlook smaller moves, as in price=2%% or price=0.05"),
    ] = {}
    loose_fields: Annotated[
        Sequence[str],
        Setting(NAMES, "--loose FIELD", "overlook case, spacing and the order of a list here; may be repeated"),
    ] = ()
    gone_after: Annotated[
        int | str | None,
        Setting(
            _ABSENCES,
            "--gone-after N|never",
            "an id goes once N sound rounds in a row lack it (default: 1 to 3, by how often ids come back)",
        ),
    ] = None
    snapshot_folder: Annotated[str | None, Setting(FOLDER)] = None
