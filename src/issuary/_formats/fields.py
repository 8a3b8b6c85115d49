"""A few fields out of many lines, without building the records."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from operator import attrgetter, is_not, itemgetter
from typing import Any

import msgspec
import numpy as np

from issuary._formats.lines import as_lines
from issuary._formats.records import DECODE_ERRORS, Verbatim, decode_exactly
from issuary._formats.spans import Mask, Spans
from issuary.errors import ConfigurationError, RecordError

ABSENT = msgspec.UNSET

_WITH_FLOATS = int | float | str | bool | list[Any] | dict[str, Any] | None


def value_at(record: dict[str, Any], name: str) -> Any:
    """The value of that key or, failing that, at the end of that dotted path.

    In a list, a number picks one element. A name picks from each element, and so gives a list.
    """
    value = record.get(name, ABSENT)
    return _along(record, name.split(".")) if value is ABSENT else value


def _along(value: Any, steps: list[str]) -> Any:
    for number, key in enumerate(steps):
        if isinstance(value, list) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else ABSENT
        elif isinstance(value, list):
            found = [_along(element, steps[number:]) if isinstance(element, dict) else ABSENT for element in value]
            return [None if one is ABSENT else one for one in found] if found.count(ABSENT) < len(found) else ABSENT
        else:
            value = value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def values_at(columns: Mapping[str, list[Any]], name: str) -> list[Any]:
    """`value_at` of many records, given the column of each of its `top_level_keys`."""
    values, (first, *path) = columns[name], name.split(".")
    if not path:
        return values
    if values.count(ABSENT) == len(values):
        with suppress(KeyError, TypeError):
            found: Iterable[Any] = columns[first]
            for key in path:
                found = map(itemgetter(key), found)
            return list(found)
    return [value_at({name: value, first: outer}, name) for value, outer in zip(values, columns[first], strict=True)]


def top_level_keys(names: Iterable[str]) -> list[str]:
    """The keys of a record that `value_at` looks at to find these fields."""
    return list(dict.fromkeys(key for name in names for key in (name, name.partition(".")[0])))


def decode_each_line(decoder: msgspec.json.Decoder[Any], lines: Spans) -> list[Any]:
    """Decode all the lines of a buffer in one call. Raises one of `DECODE_ERRORS` unless each is just one object."""
    # msgspec takes no notice of lines. But no value has `}` and then `{` in it, so none goes on in the next line.
    if (lines.codes[lines.starts] == ord("{")).all() and (lines.codes[lines.ends - 2] == ord("}")).all():
        rows = decoder.decode_lines(lines.data)
        if len(rows) == len(lines.ends):
            return rows
    raise msgspec.DecodeError("not one object on each line")


class FieldReader:
    """Reads rows that have just the named fields."""

    def __init__(self, names: Iterable[str], undecoded: Iterable[str] = (), rounded: Iterable[str] = ()) -> None:
        """Of the `undecoded` fields one can only ask whether they are there.

        A fraction in one of the `rounded` fields need not keep its text, which is quicker.
        """
        self._kinds: dict[str, Any] = dict.fromkeys(undecoded, msgspec.Raw) | dict.fromkeys(rounded, _WITH_FLOATS)
        self._kinds |= dict.fromkeys(names, Any)
        self._attributes = {name: f"field_{number}" for number, name in enumerate(self._kinds)}
        self._decoder_without = lru_cache(16)(self._make_decoder)
        self._decoder = self._decoder_without(frozenset())

    def _make_decoder(self, lacking: frozenset[str]) -> msgspec.json.Decoder[Any]:
        """A decoder of rows that fails on a record with one of the `lacking` fields."""
        kinds = self._kinds | dict.fromkeys(lacking, msgspec.UnsetType)
        try:
            row_type = msgspec.defstruct(
                "Row",
                [(attribute, kinds[name], ABSENT) for name, attribute in self._attributes.items()],
                rename={attribute: name for name, attribute in self._attributes.items()},
                namespace={"lacking": lacking},
                gc=False,
            )
        except ValueError:
            raise ConfigurationError(
                f"One of the field names {list(self._attributes)} has a quote, a backslash or a control character. "
                "Read such a field in build_item_id."
            ) from None
        return msgspec.json.Decoder(row_type, float_hook=Verbatim)

    def read_block(self, lines: Spans, known_utf8: bool) -> tuple[list[Any], dict[int, str]]:
        """Do what `read` does, for all the lines of a buffer."""
        if known_utf8 and len(lines.ends):
            # What the first record lacks, the others mostly do too. The decoder proves that at no cost.
            first = self.read([bytes(lines.data[: lines.ends[0]])])[0]
            lacking = frozenset(name for name in self._kinds if not self.any_has(first, name))
            for decoder in dict.fromkeys([self._decoder_without(lacking), self._decoder]):
                with suppress(*DECODE_ERRORS):
                    return decode_each_line(decoder, lines), {}
        return self.read(as_lines(lines.data), known_utf8)

    def read(self, lines: list[bytes], known_utf8: bool = True) -> tuple[list[Any], dict[int, str]]:
        """One row for each line, and the errors by position. The row of a bad or blank line has no fields.

        msgspec does not check the encoding of the values that it skips, so doubtful lines are checked here.
        """
        rows: list[Any] = []
        errors: dict[int, str] = {}
        decode = self._decoder.decode if known_utf8 else lambda line: self._decoder.decode(line.decode())
        remaining = iter(lines)
        while len(rows) < len(lines):
            try:
                rows.extend(map(decode, remaining))
            except DECODE_ERRORS:
                try:
                    record = decode_exactly(lines[len(rows)])
                except RecordError as error:
                    errors[len(rows)] = str(error)
                    record = {}
                rows.append(self._decoder.type(*[record.get(name, ABSENT) for name in self._attributes]))
        return rows, errors

    def column(self, rows: list[Any], name: str) -> list[Any]:
        if not rows or name in rows[0].lacking:
            return [ABSENT] * len(rows)
        return list(map(attrgetter(self._attributes[name]), rows))

    def any_has(self, rows: list[Any], name: str) -> bool:
        if not rows or name in rows[0].lacking:
            return False
        return any(map(is_not, map(attrgetter(self._attributes[name]), rows), repeat(ABSENT)))

    def which_have(self, rows: list[Any], names: Iterable[str]) -> Mask | None:
        """The rows that have any of these fields, or None if there are no such rows."""
        found = np.zeros(len(rows), bool)
        for name in names:
            if not found.all() and self.any_has(rows, name):
                found |= np.frombuffer(bytes(map(is_not, self.column(rows, name), repeat(ABSENT))), bool)
        return found if found.any() else None


_id_reader = FieldReader(["id"])


def stamped_ids(lines: list[bytes]) -> list[str]:
    return list(map(str, _id_reader.column(_id_reader.read(lines)[0], "id")))
