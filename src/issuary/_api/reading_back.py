"""The records that a call has written, and those that it has rejected, read back from their files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from issuary._engine.files.reading import Lines, read_file
from issuary._engine.rejects.stored import Rejected, rejected_in
from issuary._formats.formulas import unguarded
from issuary._formats.kinds import format_of
from issuary._formats.lines import split_lines
from issuary._formats.options import OF_OWN_FILES
from issuary._formats.records import Record, decode_record, encode_lines
from issuary._formats.shape import PREVIOUS
from issuary._stages.outcome import Outcome
from issuary._storage import Stores
from issuary.errors import RecordError


@dataclass(frozen=True)
class Reject:
    """A record that was not written, and why."""

    reason: str
    record: dict[str, Any] | str
    """The record, or its text if it could not be read as one."""
    input: str | None
    """The path of its file, or `records` for an iterable or a DataFrame."""
    line: int | None
    """Its position in that input, from 1."""


def written_blocks(outcome: Outcome) -> Iterator[bytes | memoryview]:
    """Yield the written records as blocks of JSON lines."""
    store = Stores()
    for path in outcome.record_files:
        syntax = kind.syntax if (kind := format_of(path)) else "jl"
        options = OF_OWN_FILES._replace(delimiter=outcome.csv_style.delimiter if syntax == "csv" else None)
        has_guards = syntax in ("csv", "tsv") and bool(outcome.stats["values/guarded"])
        for event in read_file(store, path, None, options):
            if isinstance(event, Lines) and syntax in ("csv", "tsv", "xlsx"):
                yield encode_lines([_record_of_row(row, has_guards) for row in records_in(event.data)])
            elif isinstance(event, Lines):
                yield event.data


def records_in(block: bytes | memoryview) -> Iterator[Record]:
    return (decode_record(line) for line in split_lines(block) if not line.isspace())


def _record_of_row(row: Record, has_guards: bool) -> Record:
    """Undo what a table did to a record, as far as that can be told: formulas are guarded, and `_previous` is text."""
    if has_guards:
        row = {unguarded(name): unguarded(cell) for name, cell in row.items()}
    if PREVIOUS in row and not row[PREVIOUS]:
        del row[PREVIOUS]
    elif isinstance(row.get(PREVIOUS), str):
        with suppress(RecordError):
            row[PREVIOUS] = decode_record(row[PREVIOUS].encode())
    return row


def rejects_of(outcome: Outcome) -> list[Reject]:
    """Return the records that a call has rejected. They are the last ones in its stage's files of rejects."""
    store, count, entries = Stores(), outcome.balance.rejected, list[Rejected]()
    for path in reversed(outcome.reject_files):
        if len(entries) < count:
            entries[:0] = [entry for entry in rejected_in(store, path) if not entry.gzip_part]
    return [Reject(entry.reason, _content_of(entry), entry.input, entry.line) for entry in entries[-count:]]


def _content_of(entry: Rejected) -> dict[str, Any] | str:
    content = entry.content() or b""
    try:
        return decode_record(content)
    except RecordError:
        return content.decode(errors="replace")
