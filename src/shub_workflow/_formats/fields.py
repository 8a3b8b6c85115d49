"""A few fields out of many lines, without building the records."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import msgspec

from shub_workflow._formats.records import DECODE_ERRORS, Verbatim, decode_exactly
from shub_workflow.errors import ConfigurationError, RecordError

ABSENT = msgspec.UNSET


def value_at(record: dict[str, Any], name: str) -> Any:
    """The value of the key of that name or, failing that, at the end of that dotted path."""
    if (value := record.get(name, ABSENT)) is ABSENT:
        value = record
        for key in name.split("."):
            value = value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def top_level_keys(names: Iterable[str]) -> list[str]:
    """Those that `value_at` looks at."""
    return list(dict.fromkeys(key for name in names for key in (name, name.partition(".")[0])))


class FieldReader:
    def __init__(self, names: Iterable[str]) -> None:
        self._attributes = {name: f"field_{number}" for number, name in enumerate(dict.fromkeys(names))}
        try:
            self._row_type = msgspec.defstruct(
                "Row",
                [(attribute, Any, ABSENT) for attribute in self._attributes.values()],
                rename={attribute: name for name, attribute in self._attributes.items()},
                gc=False,
            )
        except ValueError:
            raise ConfigurationError(
                f"One of the field names {list(self._attributes)} has a quote, a backslash or a control character. "
                "Read such a field in build_item_id."
            ) from None
        self._decode = msgspec.json.Decoder(self._row_type, float_hook=Verbatim).decode

    def read(self, lines: list[bytes], known_utf8: bool = True) -> tuple[list[Any], dict[int, str]]:
        """One row for each line, and the errors by position. The row of a bad or blank line has no fields.

        msgspec does not check the encoding of the values that it skips, so doubtful lines are checked here.
        """
        rows: list[Any] = []
        errors: dict[int, str] = {}
        decode = self._decode if known_utf8 else lambda line: self._decode(line.decode())
        remaining = iter(lines)
        while len(rows) < len(lines):
            try:
                rows.extend(map(decode, remaining))
            except DECODE_ERRORS:
                try:
                    record = decode_exactly(lines[len(rows)])
                except RecordError as error:
                    errors[len(rows)], record = str(error), {}
                rows.append(self._row_type(*[record.get(name, ABSENT) for name in self._attributes]))
        return rows, errors

    def column(self, rows: list[Any], name: str) -> list[Any]:
        return list(map(attrgetter(self._attributes[name]), rows))
