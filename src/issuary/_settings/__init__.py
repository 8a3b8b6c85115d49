"""A stage's settings. Each is declared once, which gives its attribute, its option, its check and its help.

This package imports little, so that `--help` is quick.
"""

from collections.abc import Iterator
from typing import Any

from issuary._settings.batching import BatchingSettings
from issuary._settings.job import JobSettings
from issuary._settings.kinds import FOLDER as FOLDER
from issuary._settings.kinds import (
    NAMES,
    SLOT,
    Setting,
    slot_name,
)
from issuary._settings.kinds import OFF as OFF
from issuary._settings.kinds import ON as ON
from issuary._settings.kinds import SECONDS as SECONDS
from issuary._settings.kinds import TEXT as TEXT
from issuary._settings.kinds import Kind as Kind
from issuary._settings.kinds import period as period
from issuary._settings.kinds import whole as whole
from issuary._settings.reading import ReadingSettings
from issuary._settings.rounds import ChangeSettings, ChoosingSettings, RoundSettings
from issuary._settings.writing import WritingSettings
from issuary.errors import ConfigurationError


def settings_of(group: type) -> Iterator[tuple[str, Setting]]:
    """The settings that a class and its bases declare, each with the name of its attribute."""
    for base in reversed(group.__mro__):
        for name, annotation in getattr(base, "__annotations__", {}).items():
            yield from ((name, mark) for mark in getattr(annotation, "__metadata__", ()) if isinstance(mark, Setting))


GROUPS = (
    JobSettings,
    ReadingSettings,
    WritingSettings,
    BatchingSettings,
    ChoosingSettings,
    RoundSettings,
    ChangeSettings,
)
_ALL = {name: setting for group in GROUPS for name, setting in settings_of(group)}
_DEFAULTS = {name: getattr(group, name, None) for group in GROUPS for name, _ in settings_of(group)}


def value_of(script: object, name: str) -> Any:
    """A setting as the engine takes it. It is None if that is its default, and it is unset or empty."""
    kind, value = _ALL[name].kind, getattr(script, name, _DEFAULTS[name])
    if _DEFAULTS[name] is None and kind is not NAMES and (value is None or (value == "" and kind is not SLOT)):
        return None
    try:
        return kind.normal(value)
    except (ValueError, TypeError):
        shown = "of the wrong type" if name == "alert_urls" else repr(value)  # They hold secrets.
        raise ConfigurationError(f"{name} is {shown}. Give {kind.wanted}.") from None


def slot_text(slot: object) -> str | None:
    return None if slot is None else slot_name(slot)
