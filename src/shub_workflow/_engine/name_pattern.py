"""`output_name`: a pattern for the paths of batch files. No value in it can leave the output folder."""

import re
import string
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from shub_workflow._engine.names import TIMESTAMP_FORMAT, safe_part
from shub_workflow._formats.kinds import Format, format_of
from shub_workflow._storage.paths import STATE_SUFFIX
from shub_workflow.errors import ConfigurationError

_TIME_FORMATS = {"date": "%Y-%m-%d", "time": "%H%M%S", "timestamp": TIMESTAMP_FORMAT}
_FIELD = re.compile(r"source|slot|input_slot|date|time|timestamp|(?P<of_job>job|spider|args\[[^\]]+\])")
_FIELDS = "source, slot, input_slot, date, time, timestamp and, with job input, job, spider and args[NAME]"


class NamePattern:
    def __init__(self, pattern: str, output: Format, has_jobs: bool) -> None:
        self._extension = f".{output.extension}"
        self.uses_job = False
        try:
            self._parts = list(string.Formatter().parse(pattern))
            for _, name, _, _ in self._parts:
                if name is not None:
                    if not (match := _FIELD.fullmatch(name)) or (match["of_job"] and not has_jobs):
                        raise ValueError(f"{{{name}}} is none of its fields, which are {_FIELDS}")
                    self.uses_job = self.uses_job or bool(match["of_job"])
            sample = self._filled(datetime.now(UTC), {}, "x")
            if sample.startswith("/") or ".." in sample.split("/") or "://" in sample:
                raise ValueError("it must stay inside the output folder")
            if (named := format_of(sample)) and named[1:] != output[1:]:
                raise ValueError(f"it ends in .{named.extension}, but the format is {output.extension}")
        except ValueError as error:
            raise ConfigurationError(f"The name pattern {pattern!r} cannot be used: {error}.") from None
        self._extension = "" if named else self._extension

    def path(self, time: datetime, values: Mapping[str, Any]) -> str:
        """A value that is missing is left out."""
        *folders, name = self._filled(time, values, "").split("/")
        parts = [*filter(None, folders), (name or "batch") + self._extension]
        # Hidden names and state folders are passed over by readers.
        return "/".join(re.sub(rf"^\.|^_(?=manifest_)|\.(?={STATE_SUFFIX[1:]}$)", "-", part) for part in parts)

    def _filled(self, time: datetime, values: Mapping[str, Any], missing: str) -> str:
        text = ""
        for literal, name, spec, _ in self._parts:
            text += literal
            if name in _TIME_FORMATS:
                text += format(time, spec or _TIME_FORMATS[name])
            elif name:
                value = values.get(name)
                text += format(missing if value is None else safe_part(str(value)), spec or "")
        return text
