"""`output_name`: a pattern for the paths of batch files. No value in it can leave the output folder."""

import re
import string
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from issuary._engine.blocks.partitions import RECORD_FIELD, shortened
from issuary._engine.files.names import TIMESTAMP_FORMAT, readable, safe_part
from issuary._formats.kinds import Format, format_of
from issuary.errors import ConfigurationError

_TIME_FORMATS = {"date": "%Y-%m-%d", "time": "%H%M%S", "timestamp": TIMESTAMP_FORMAT}
_FIELD = re.compile(r"source|slot|input_slot|date|time|timestamp|(?P<of_job>job|spider|args\[[^\]]+\])")
_FIELDS = (
    "source, slot, input_slot, date, time, timestamp, record[FIELD] and, with job input, job, spider and args[NAME]"
)
_MOST_PART_BYTES = 230
"""The longest name in a path. It leaves room for an extension and a number."""

_Part = tuple[str, str | None, str | None, str | None]
_parse = string.Formatter().parse


class NamePattern:
    """A pattern that has been checked."""

    def __init__(self, pattern: str, output: Format, has_jobs: bool) -> None:
        self._extension = f".{output.extension}"
        self.uses_job = False
        try:
            self._parts = list(_parse(pattern))
            for _, name, spec, _ in self._parts:
                if name and RECORD_FIELD.fullmatch(name):
                    if spec and "%" not in spec:
                        raise ValueError(f"{spec!r} is no format of a time, such as %Y-%m-%d")
                elif name is not None:
                    if not (match := _FIELD.fullmatch(name)) or (match["of_job"] and not has_jobs):
                        raise ValueError(f"{{{name}}} is none of its fields, which are {_FIELDS}")
                    self.uses_job = self.uses_job or bool(match["of_job"])
            sample = _filled(self._parts, datetime.now(UTC), {}, "x")
            if sample.startswith("/") or ".." in sample.split("/") or "://" in sample:
                raise ValueError("it must stay inside the output folder")
            if (named := format_of(sample)) and named[1:] != output[1:]:
                raise ValueError(f"it ends in .{named.extension}, but the format is {output.extension}")
        except ValueError as error:
            raise ConfigurationError(f"The name pattern {pattern!r} cannot be used: {error}.") from None
        self._extension = "" if named else self._extension

    def path(self, time: datetime, values: Mapping[str, Any]) -> str:
        """A value that is missing is left out."""
        return _path(_filled(self._parts, time, values, ""), self._extension)


def partitioned_name(pattern: str | None) -> str:
    """The pattern, if it has fields of the record. Its extension goes, as the format may change while batches wait."""
    with suppress(ValueError):  # `NamePattern` tells what is wrong.
        if pattern and any(RECORD_FIELD.fullmatch(name or "") for _, name, _, _ in _parse(pattern)):
            return pattern.removesuffix(f".{named.extension}") if (named := format_of(pattern)) else pattern
    return ""


def path_in(partition: str, time: datetime, values: Mapping[str, Any], extension: str) -> str:
    """Return a batch's path, from a pattern in which the values of a batch's records are filled in already."""
    parts = _filled(_parse(partition), time, values, "").split("/")
    return _path("/".join(shortened(part, _MOST_PART_BYTES) for part in parts), f".{extension}")


def _path(filled: str, extension: str) -> str:
    *folders, name = filled.split("/")
    return "/".join(map(readable, [*filter(None, folders), (name or "batch") + extension]))


def _filled(parts: Iterable[_Part], time: datetime, values: Mapping[str, Any], missing: str) -> str:
    text = ""
    for literal, name, spec, _ in parts:
        text += literal
        if name in _TIME_FORMATS:
            text += format(time, spec or _TIME_FORMATS[name])
        elif name and name.startswith("record["):
            text += format(time, spec) if spec else "x"  # Only a sample is named without a record.
        elif name:
            value = values.get(name)
            text += format(missing if value is None else safe_part(str(value)), spec or "")
    return text
