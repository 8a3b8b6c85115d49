"""Which settings name fields of the records. A stage says so if no record has one of those fields."""

import logging
from collections.abc import Iterator

from issuary._engine.checks.named_fields import NamedField
from issuary._formats.shape import CHANGE, PREVIOUS, Shape
from issuary._settings import GROUPS, settings_of, value_of
from issuary._stages.file_config import as_it_came
from issuary._stages.settings import AnySettings

logger = logging.getLogger("issuary")

_NAMING_SETTINGS = ("output_fields", "keep_max")
_NAMING_SETTINGS_OF_TRACKERS = ("compare_fields", "ignore_fields", "tolerances", "loose_fields")
"""The value of each of these is a field, several fields, or a dict with fields as its keys."""


def named_fields(
    settings: AnySettings, shape: Shape, id_fields: list[str], has_own_writer: bool
) -> tuple[NamedField, ...]:
    if shape.passes_changes and CHANGE in value_of(settings, "drop_fields"):
        logger.warning(
            "%s names %s, but a change keeps that field, or a record that has gone would look like a live one. "
            "To be rid of it, remove it from the item in process_item.",
            *(_title("drop_fields"), CHANGE),
        )
    named = [NamedField(_title("drop_fields"), path, "leak") for path in shape.dropped]
    if len(id_fields) > 1:  # Without its only id field, a record is rejected.
        named += [NamedField(_title("id_field"), path, "false repeats") for path in id_fields]
    if not has_own_writer:  # That may add the fields.
        named += [
            NamedField(_title("output_types"), as_it_came(path, shape)) for path in _paths(settings, "output_types")
        ]
    for setting in _NAMING_SETTINGS + (_NAMING_SETTINGS_OF_TRACKERS if value_of(settings, "track_changes") else ()):
        named += [NamedField(_title(setting), path) for path in _paths(settings, setting)]
    # A tracker adds these itself, and the records after it have `_previous` only when something has changed.
    return tuple(field for field in named if field.path.partition(".")[0] not in (CHANGE, PREVIOUS))


def _paths(settings: AnySettings, setting: str) -> Iterator[str]:
    value = value_of(settings, setting)
    yield from [value] if isinstance(value, str) else value or ()


def _title(setting: str) -> str:
    option = next(declared.option for group in GROUPS for name, declared in settings_of(group) if name == setting)
    return f"{option.split()[0]} ({setting})"
