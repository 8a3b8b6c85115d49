"""The line of a known record: the latest record that was crawled, and any values that were delivered instead.

Those values are in the field `_previous`, which no record keeps from its input.
"""

from issuary._formats.records import encode_line, with_fields
from issuary._formats.shape import PREVIOUS
from issuary._rounds.columns.comparison import RawFields, fields_of

_KEY = b'"%b":' % PREVIOUS.encode()


def has_undelivered_values(line: bytes) -> bool:
    """Whether the line may hold values that were never delivered. A nested key `_previous` also makes it true."""
    return _KEY in line


def with_delivered_values(line: bytes, told: RawFields) -> bytes:
    """The known line for a record whose fields were last delivered with these values. Neither line has a newline."""
    return with_fields(line, {PREVIOUS: told})[:-1] if told else line


def as_crawled(line: bytes) -> bytes:
    if not has_undelivered_values(line):
        return line
    fields = fields_of(line)
    return encode_line(fields)[:-1] if fields.pop(PREVIOUS, None) else line


def as_delivered(line: bytes) -> bytes:
    """The record as it was last delivered."""
    if not has_undelivered_values(line):
        return line
    fields = fields_of(line)
    told = fields.pop(PREVIOUS, None)
    return encode_line(fields | fields_of(bytes(told)))[:-1] if told else line
