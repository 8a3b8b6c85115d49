"""Which fields a record must have, which it keeps, and in what form."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from issuary._formats.declared_types import TypedField
from issuary._formats.fields import ABSENT, value_at
from issuary._formats.flattening import flattened, parents_of
from issuary._formats.lines import as_lines
from issuary._formats.records import (
    DECODE_ERRORS,
    Record,
    Verbatim,
    decode_exactly,
    encode_line,
    encode_lines,
)
from issuary._formats.sheet_limits import LONGEST_CELL, check_cells
from issuary._formats.spans import Spans
from issuary.errors import RecordError

KEYWORDS = "search_keywords"
CHANGE, PREVIOUS = "_change", "_previous"

_ALIAS = re.compile(rb'{"id":"~~[0-9a-f]{32}"')
_ALIAS_BYTES = len(b'{"id":"~~"') + 32

_decode_value = msgspec.json.Decoder(float_hook=Verbatim).decode
_decode_raw_lines = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode_lines
_decode_all_but_fractions = msgspec.json.Decoder(dict, float_hook=msgspec.Raw).decode_lines


def keyword_list(value: Any) -> list[Any]:
    """A value of the field `search_keywords` as a list."""
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value] if value else []


def names_a_change(value: Any) -> bool:
    """Whether this value of the field `_change` makes its record a change. A table's empty cell does not."""
    return isinstance(value, str) and value != ""


def check_required(record: Record, required: Sequence[str]) -> None:
    for name in required:
        if (value := value_at(record, name)) is ABSENT or value is None or value == "":
            state = "missing" if value is ABSENT else "null" if value is None else "empty"
            raise RecordError(f"the required field {name!r} is {state}")


class Shape(NamedTuple):
    """What becomes of a record's fields. All names but the `titles` are those of the record as it came.

    Fields go, and get their types, before a record is queued, so that no stored state ever holds what was dropped.
    They are renamed and flattened only on the way into a file, so that a queued record's id and keywords can be found.
    """

    chosen: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    has_stamps: bool = True
    """Whether records gain `id` and `input_source`, and merge their keywords."""
    titles: tuple[tuple[str, str], ...] = ()
    """The chosen fields that are renamed, each with its new name."""
    flattens: bool = False
    types: tuple[tuple[str, str], ...] = ()
    """Dotted paths, each with its declared type."""
    required: tuple[str, ...] = ()
    """No conversion may leave these null."""
    is_for_sheets: bool = False
    """Whether each value must fit a cell of Excel."""
    passes_changes: bool = False
    """Whether a record with `_change` is an earlier stage's change, which is never a repeat and keeps that field."""

    @property
    def changes_records(self) -> bool:
        """Whether records are queued in another form than they came in."""
        return bool(self.chosen or self.dropped or self.types)

    @property
    def changes_names(self) -> bool:
        """Whether fields have other names in a file than in the queue."""
        return bool(self.titles or self.flattens)

    @property
    def columns(self) -> list[str]:
        return list(filter(self.keeps, self.chosen))

    @property
    def _chosen_or_spared(self) -> tuple[str, ...]:
        """The chosen fields, and `_change`. That is not among `columns`, as most records never have it."""
        return (*self.chosen, CHANGE) if self.passes_changes else self.chosen

    def keeps(self, name: str) -> bool:
        return name not in self.dropped and (not self.chosen or name in self._chosen_or_spared)

    def leaves_alone(self, name: str) -> bool:
        """Whether a file has the field under its own name, and with the value that it came with."""
        return self.keeps(name) and name not in dict(self.titles + self.types)

    def title_of(self, name: str) -> str:
        return dict(self.titles).get(name, name)

    def places_of(self, path: str) -> list[str]:
        """The paths at which a file has the value that a record has at `path`. There may be none."""
        if self._is_dropped(path):
            return []
        return [self.title_of(step) + path[len(step) :] for step in (*parents_of(path), path) if self.keeps(step)]

    def may_give(self, column: str) -> bool:
        """Whether a file can have a column of that name."""
        steps = [*(parents_of(column) if self.flattens else ()), column]
        if self.chosen:
            return any(self.title_of(name) in steps for name in filter(self.keeps, self._chosen_or_spared))
        return not any(step in self.dropped for step in steps)

    @property
    def uses_aliases(self) -> bool:
        """Keywords find their queued record by its id. If that is dropped, a hash of it stays in the queue."""
        return self.has_stamps and self.changes_records and self.keeps(KEYWORDS) and not self.keeps("id")

    @property
    def amended_column(self) -> str:
        """The column of a table that amendments go into."""
        return self.title_of(KEYWORDS)

    def implied_types(self) -> dict[str, str]:
        """The types that columns of a typed table have without being declared, as amendments need them."""
        return dict.fromkeys(self.places_of(KEYWORDS) if self.has_stamps else (), "keywords")

    # Checking

    @property
    def has_checks(self) -> bool:
        """Whether the shape can reject a record."""
        return bool(self.types) or self.is_for_sheets

    @property
    def typed_keys(self) -> list[str]:
        """The keys of a record under which values with declared types can lie."""
        return [key for field in _typed_fields(self.types, self.required) for key, _ in field.readings]

    def check(self, line: bytes) -> None:
        """Raises `RecordError` if the record cannot be given this shape."""
        if self.types:
            self._converted(_record(line, _decode_raw_lines))
        if self.is_for_sheets and len(line) > LONGEST_CELL:
            check_cells(decode_exactly(self.for_file(self.with_kept_fields(line), has_aliases=False)))

    def check_many(self, lines: Spans, column_of: Callable[[str], list[Any]], errors: dict[int, str]) -> None:
        """Check each line, given the decoded values of each of the `typed_keys`. Errors are added by position."""
        for field in _typed_fields(self.types, self.required):
            for key, rest in field.readings:
                for position, value in enumerate(column_of(key)):
                    try:
                        value is ABSENT or field.converted(value, rest)
                    except RecordError as error:
                        errors.setdefault(position, str(error))
        if self.is_for_sheets:
            long = (lines.ends - lines.starts > LONGEST_CELL).nonzero()[0]
            for position, line in zip(long.tolist(), lines.take(long).texts(), strict=True):
                try:
                    if position not in errors:
                        self.check(line)
                except RecordError as error:
                    errors[position] = str(error)

    # Applying. Lines that were not checked may raise `RecordError`.

    def for_queue(self, lines: bytes, ids: Iterable[str]) -> bytes:
        if not self.uses_aliases:
            return self.with_kept_fields(lines)
        pairs = zip(records_in(lines), map(_alias, ids), strict=True)
        return encode_lines([{"id": alias} | self._kept(record) for record, alias in pairs])

    def with_kept_fields(self, lines: bytes) -> bytes:
        """Choose, drop and convert the fields of each line. Doing this a second time changes nothing."""
        if not self.changes_records:
            return lines
        is_nested = any("." in name for name in (*self.chosen, *self.dropped))
        if self.chosen and not (self.types or is_nested or (self.dropped and PREVIOUS in self.chosen)):
            with suppress(*DECODE_ERRORS, ValueError):
                return encode_lines(_decoder_of(tuple(filter(self.keeps, self._chosen_or_spared)))(lines))
        return encode_lines(list(map(self._kept, records_in(lines))))

    def for_file(self, queued: bytes, has_aliases: bool) -> bytes:
        lines = b"".join(without_aliases(as_lines(queued))) if has_aliases else queued
        if not self.changes_names:
            return lines
        records = records_in(lines, _decode_all_but_fractions if self.flattens else _decode_raw_lines)
        if titles := dict(self.titles):
            records = [dict(zip(map(titles.get, record, record), record.values(), strict=True)) for record in records]
        if self.flattens:
            whole = {place for path, name in self.types if name == "json" for place in self.places_of(path)}
            records = list(map(flattened, records, repeat(whole)))
        return encode_lines(records)

    def _converted(self, record: Record) -> Record:
        for field in _typed_fields(self.types, self.required):
            for key, rest in field.readings:
                if key in record:
                    record[key] = field.converted(decoded_value(record[key]), rest)
        return record

    def _kept(self, record: Record) -> Record:
        if self.types:
            self._converted(record)
        for name in self.dropped:
            record.pop(name, None)
            if "." in name:
                _drop(_opened(record, name), name)
        if PREVIOUS in record and self.passes_changes:
            self._drop_old_values(record)
        if not self.chosen:
            return record
        kept = {}
        for name in self.chosen:
            if name in record:
                kept[name] = record[name]
            elif "." in name and (value := value_at(_opened(record, name), name)) is not ABSENT:
                kept[name] = value
        if CHANGE in record and self.passes_changes:
            kept[CHANGE] = record[CHANGE]
        return kept

    def _drop_old_values(self, record: Record) -> None:
        """Take the dropped fields out of a change's `_previous` too, whose keys may be dotted paths."""
        if self.dropped and isinstance(previous := _opened(record, PREVIOUS)[PREVIOUS], dict):
            for name in self.dropped:
                _drop(previous, name)
            record[PREVIOUS] = {path: value for path, value in previous.items() if not self._is_dropped(path)}

    def _is_dropped(self, path: str) -> bool:
        return any(step in self.dropped for step in (*parents_of(path), path))


@lru_cache(8)
def _typed_fields(types: tuple[tuple[str, str], ...], required: tuple[str, ...]) -> list[TypedField]:
    return [TypedField(path, name, path in required) for path, name in types]


@lru_cache(8)
def _decoder_of(names: tuple[str, ...]) -> Callable[[bytes], list[Any]]:
    """A decoder whose rows encode as records of just these fields. A name that JSON must escape raises ValueError."""
    renamed = {f"field_{number}": name for number, name in enumerate(dict.fromkeys(names))}
    row = msgspec.defstruct("Row", [(field, msgspec.Raw, ABSENT) for field in renamed], rename=renamed, gc=False)
    return msgspec.json.Decoder(row).decode_lines


def digest_of(queued_id: str, is_alias: bool) -> bytes:
    """The hash of an id, from the `id` that a queued record has."""
    return bytes.fromhex(queued_id[2:]) if is_alias else _digest(queued_id)


def look_like_aliases(lines: list[bytes]) -> bool:
    return all(map(_ALIAS.match, lines))


def without_aliases(lines: list[bytes]) -> list[bytes]:
    return [b"{" + line[_ALIAS_BYTES:].removeprefix(b",") for line in lines]


def _digest(item_id: str) -> bytes:
    return xxh3_128_digest(item_id.encode(errors="surrogatepass"))


def _alias(item_id: str) -> str:
    return f"~~{_digest(item_id).hex()}"


def _opened(record: Record, path: str) -> Record:
    """The record, with the value in which the path starts decoded."""
    if (first := path.partition(".")[0]) in record:
        record[first] = decoded_value(record[first])
    return record


def decoded_value(value: Any) -> Any:
    """A value of one of the `records_in` some lines."""
    try:
        return _decode_value(value) if isinstance(value, msgspec.Raw) else value
    except DECODE_ERRORS:
        return decode_exactly(encode_line({"": value}))[""]


def records_in(lines: bytes, decode: Callable[[bytes], list[Any]] = _decode_raw_lines) -> list[Record]:
    """The records of the lines. By default their values are mostly `msgspec.Raw`, and so keep their bytes."""
    try:
        return decode(lines)
    except DECODE_ERRORS:
        return list(map(_record, as_lines(lines), repeat(decode)))


def _record(line: bytes, decode: Callable[[bytes], list[Record]]) -> Record:
    try:
        return decode(line)[0]
    except DECODE_ERRORS:
        return decode_exactly(line)


def _drop(value: Any, path: str) -> None:
    """Remove what lies at the path. A dot may also be part of a key, and every reading of the path counts."""
    if isinstance(value, list):
        first, dot, rest = path.partition(".")
        for element in value:
            _drop(element, path)
        if first.isdecimal() and int(first) < len(value):
            _drop(value[int(first)], rest) if dot else value.pop(int(first))
    elif isinstance(value, dict):
        value.pop(path, None)
        first, dot, rest = path.partition(".")
        if dot:
            _drop(value.get(first), rest)
