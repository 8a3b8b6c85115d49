"""The setting `ISSUARY`, checked."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from issuary._cloud.gaps import GapRule
from issuary._settings import value_of
from issuary._settings.functions import CHANGES, DEDUPE
from issuary._settings.kinds import FOLDER, NAMES, Kind, whole
from issuary._stages.settings import Settings
from issuary.errors import ConfigurationError
from issuary.scrapy._placeholders import filled_in

_JOBS = {"changes": CHANGES, "dedupe": DEDUPE}
_OWN_KEYS = (
    *("job", "skip_known", "item_classes"),
    *("max_lost_pages", "complete_outcomes", "ignore_args", "spool_folder"),
)
_KEYS_WITH_PLACEHOLDERS = ("to", "state_folder", "copy_to", "name", "spool_folder")
_KEYS_FOR_FILES = (
    *("against", "at", "partial", "recursive", "replay"),
    *("input_format", "encoding", "delimiter", "header_row", "sheet", "no_quoting"),
)


class Options(NamedTuple):
    """What the setting `ISSUARY` asks for."""

    stage: Settings
    gap_rule: GapRule
    skip_days: int | None
    ignored_arguments: tuple[str, ...]
    """The spider's arguments that make no difference to what it crawls."""
    spool_folder: str | None
    item_classes: tuple[type, ...]
    """The classes of the items to deliver. If there are none, all items are delivered, and must be of one class."""


def keys_in(settings: BaseSettings) -> dict[str, Any]:
    """The setting as a dict. It is empty if the add-on is turned off."""
    try:
        return dict(settings.getdict("ISSUARY")) if settings.get("ISSUARY") else {}
    except (ValueError, TypeError):
        raise ConfigurationError(
            'ISSUARY is not a dict, nor JSON for one. Write it as in {"to": "changes/%(name)s/", "id": "sku"}.'
        ) from None


def options_of(given: Mapping[str, Any], spider: object) -> Options:
    """Check the keys, and fill in the spider's attributes."""
    keys = {
        key: filled_in(key, value, spider) if key in _KEYS_WITH_PLACEHOLDERS else value for key, value in given.items()
    }
    job = keys.get("job") or "changes"
    if not isinstance(job, str) or job not in _JOBS:
        raise ConfigurationError(f"job is {job!r}. Give 'changes' or 'dedupe'.")
    keywords = {key: value for key, value in keys.items() if key not in _OWN_KEYS}
    for key in keywords:
        if key in _KEYS_FOR_FILES:
            raise ConfigurationError(f"{key} is for inputs that are files, and here each crawl is one. Leave it out.")
        if key not in _JOBS[job].declared() and (near := get_close_matches(str(key), _OWN_KEYS, 1, 0.7)):
            raise ConfigurationError(f"There is no key {key!r}. Is it {near[0]!r}?")
    stage = Settings(**_JOBS[job].attributes_for(keywords), may_fork=False, may_commit_in_parts=False)
    if not keys.get("to"):
        raise ConfigurationError("The key 'to' is missing. Name the folder to deliver to, as in 'changes/%(name)s/'.")
    limits = Settings(max_lost_pages=keys.get("max_lost_pages"), complete_outcomes=keys.get("complete_outcomes"))
    return Options(
        stage=stage.updated(track_changes=True) if job == "changes" else stage,
        gap_rule=GapRule(value_of(limits, "complete_outcomes"), value_of(limits, "max_lost_pages")),
        skip_days=_checked(keys, "skip_known", whole(36_500)._replace(wanted="a whole number of days, such as 7")),
        ignored_arguments=_checked(keys, "ignore_args", NAMES) or (),
        spool_folder=_checked(keys, "spool_folder", FOLDER),
        item_classes=_item_classes(keys.get("item_classes") or ()),
    )


def _item_classes(given: Any) -> tuple[type, ...]:
    """As in `FEEDS`, each is a class or its import path."""
    classes = []
    for one in given if isinstance(given, list | tuple) else [given]:
        try:
            found = load_object(one)
        except (ImportError, NameError, TypeError, ValueError):
            found = None
        if not isinstance(found, type):
            raise ConfigurationError(f"item_classes has {one!r}, which is no class. Write as in 'shop.items.Product'.")
        classes.append(found)
    return tuple(classes)


def _checked(keys: Mapping[str, Any], key: str, kind: Kind) -> Any:
    """The value of one of the add-on's own keys, or None if it is unset, 0 or False."""
    if not (value := keys.get(key)):
        return None
    try:
        if value is True:
            raise TypeError
        return kind.normal(value)
    except (ValueError, TypeError):
        raise ConfigurationError(f"{key} is {value!r}. Give {kind.wanted}.") from None
