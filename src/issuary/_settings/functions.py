"""Which settings each function takes as keywords. Its command takes the same as options."""

import os
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from issuary._settings import settings_of
from issuary._settings.batching import BatchingSettings
from issuary._settings.job import JobSettings
from issuary._settings.kinds import FLAG, FOLDER, OFF, ON, Setting
from issuary._settings.reading import ReadingSettings
from issuary._settings.rounds import ChangeSettings, ChoosingSettings, RoundSettings
from issuary._settings.run_options import InputOptions, RoundOptions, RunOptions
from issuary._settings.writing import WritingSettings
from issuary.errors import ConfigurationError


class Keywords(NamedTuple):
    """The keywords of one function. `required` and `without` name keywords."""

    function: str
    groups: tuple[type, ...]
    required: tuple[str, ...] = ()
    without: tuple[str, ...] = ()

    def of_group(self, group: type) -> Iterator[tuple[str, Setting]]:
        """Yield the group's settings that the function takes, each after the name of its attribute."""
        return ((name, one) for name, one in settings_of(group) if one.option and one.keyword not in self.without)

    def declared(self) -> dict[str, tuple[str, Setting]]:
        """Return each keyword with its attribute and its declaration."""
        return {one.keyword: (name, one) for group in self.groups for name, one in self.of_group(group)}

    def attributes_for(self, keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Check the keywords of a call, and return the attributes that they set. One that is None is not given."""
        declared, attributes = self.declared(), {}
        for keyword, value in keywords.items():
            if keyword not in declared:
                near = get_close_matches(keyword, declared, 1)
                remedy = f"Is it {near[0]!r}?" if near else f"See help(issuary.{self.function})."
                raise ConfigurationError(f"{self.function} has no keyword {keyword!r}. {remedy}")
            name, setting = declared[keyword]
            is_default_of_switch = value is False and (setting.kind in (ON, OFF, FLAG) or keyword == "dry_run")
            if value is not None and not is_default_of_switch:
                attributes[name] = _checked(setting, value)
        for keyword in self.required:
            if not attributes.get(declared[keyword][0]):
                raise ConfigurationError(f"{self.function} needs the keyword {keyword!r}: {declared[keyword][1].help}.")
        return attributes


def _checked(setting: Setting, value: Any) -> Any:
    is_switch = setting.kind.normal is ON.normal
    try:
        if (is_switch and not isinstance(value, bool)) or (isinstance(value, str) and not value):
            raise ValueError
        if (normal := setting.kind.normal(value)) is None:
            raise ValueError
    except (ValueError, TypeError):
        shown = "of the wrong type" if setting.keyword == "alert" else repr(value)  # Its URLs hold secrets.
        raise ConfigurationError(f"{setting.keyword} is {shown}. Give {setting.kind.wanted}.") from None
    if setting.kind is FOLDER:
        return path_of(normal, setting.keyword)
    if setting.keyword == "copy_to":
        return tuple(path_of(folder, setting.keyword) for folder in normal)
    return False if setting.turns_off else normal


def path_of(value: object, title: str) -> str:
    """Check a path that a function is given, and expand `~` as a shell would. An error calls it by the `title`."""
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path or "\0" in path:
        raise ConfigurationError(f"{title} is {value!r}. Give a path, as text or as a Path.")
    return os.path.expanduser(path)


_OF_FILES = JobSettings, ReadingSettings, WritingSettings, BatchingSettings
_OF_ROUNDS = ChoosingSettings, RoundSettings, InputOptions, RunOptions, RoundOptions

DEDUPE = Keywords("dedupe", (*_OF_FILES, *_OF_ROUNDS), required=("id",), without=("limit", "against"))
CHANGES = Keywords("changes", (*_OF_FILES, ChangeSettings, *_OF_ROUNDS), required=("id",), without=("limit", "days"))
READ = Keywords("read", (*_OF_FILES, InputOptions, RunOptions), without=("id", "days", "slots", "stamp", "against"))
SNAPSHOT = Keywords(
    "snapshot",
    (JobSettings, WritingSettings, BatchingSettings, RunOptions),
    without=("id", "explode", "days", "batch_age", "restart", "retry_rejects"),
)
