"""Which fields a record must have, and which it keeps."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_128_digest

from shub_workflow._formats.fields import ABSENT, value_at
from shub_workflow._formats.records import DECODE_ERRORS, Record, decode_exactly, decode_raw_values, encode_line
from shub_workflow.errors import RecordError

KEYWORDS = "search_keywords"

_ALIAS = re.compile("~~[0-9a-f]{32}")
_ALIAS_START = b'{"id":"~~'
_ALIAS_BYTES = len(_ALIAS_START) + 32 + len(b'"')

_decode_all_but_fractions = msgspec.json.Decoder(float_hook=msgspec.Raw).decode


def check_required(record: Record, required: Sequence[str]) -> None:
    for name in required:
        if (value := value_at(record, name)) is ABSENT or value is None or value == "":
            state = "missing" if value is ABSENT else "null" if value is None else "empty"
            raise RecordError(f"the required field {name!r} is {state}")


class Shape(NamedTuple):
    """Fields go before a record is queued, so that no stored state ever holds them."""

    chosen: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()

    @property
    def changes_records(self) -> bool:
        return bool(self.chosen or self.dropped)

    @property
    def columns(self) -> list[str]:
        return list(filter(self.keeps, self.chosen))

    def keeps(self, name: str) -> bool:
        return name not in self.dropped and (not self.chosen or name in self.chosen)

    @property
    def uses_aliases(self) -> bool:
        """Keywords find their queued record by its id. If that is dropped, a hash of it stays in the queue."""
        return self.changes_records and self.keeps(KEYWORDS) and not self.keeps("id")

    def digest_of(self, queued_id: str) -> bytes:
        """The hash of an id, from the `id` that a queued record has."""
        if self.uses_aliases and _ALIAS.fullmatch(queued_id):
            return bytes.fromhex(queued_id[2:])
        return _digest(queued_id)

    def for_queue(self, lines: Iterable[bytes], ids: Iterable[str]) -> list[bytes]:
        if not self.uses_aliases:
            return [encode_line(self._applied(line)) for line in lines]
        aliases = map(_alias, ids)
        return [encode_line({"id": alias} | self._applied(line)) for line, alias in zip(lines, aliases, strict=True)]

    def for_file(self, lines: list[bytes], from_earlier_run: bool) -> list[bytes]:
        """An earlier run may have queued the records with other fields in mind."""
        lines = [
            b"{" + line[_ALIAS_BYTES:].removeprefix(b",") if line.startswith(_ALIAS_START) else line for line in lines
        ]
        return (
            [encode_line(self._applied(line)) for line in lines] if from_earlier_run and self.changes_records else lines
        )

    def _applied(self, line: bytes) -> Record:
        try:
            record: Record = decode_raw_values(line)
        except DECODE_ERRORS:
            record = decode_exactly(line)
        for name in self.dropped:
            record.pop(name, None)
            if "." in name:
                _drop(_opened(record, name), name)
        if not self.chosen:
            return record
        kept = {}
        for name in self.chosen:
            if name in record:
                kept[name] = record[name]
            elif "." in name and (value := value_at(_opened(record, name), name)) is not ABSENT:
                kept[name] = value
        return kept


def _digest(item_id: str) -> bytes:
    return xxh3_128_digest(item_id.encode(errors="surrogatepass"))


def _alias(item_id: str) -> str:
    return f"~~{_digest(item_id).hex()}"


def _opened(record: Record, path: str) -> Record:
    """The record, with the value in which the path starts decoded."""
    first = path.partition(".")[0]
    if isinstance(value := record.get(first), msgspec.Raw):
        try:
            record[first] = _decode_all_but_fractions(value)
        except DECODE_ERRORS:
            record[first] = decode_exactly(encode_line({"": value}))[""]
    return record


def _drop(value: Any, path: str) -> None:
    """A dot may also be part of a key, and every reading of the path counts."""
    if isinstance(value, list):
        for element in value:
            _drop(element, path)
    elif isinstance(value, dict):
        value.pop(path, None)
        first, dot, rest = path.partition(".")
        if dot:
            _drop(value.get(first), rest)
