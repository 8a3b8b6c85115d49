"""What a sheet of Excel holds."""

from typing import Any

from issuary._formats.records import Record, encode_line
from issuary.errors import RecordError

MOST_RECORDS = 1_048_575
"""The most records in a sheet. The header takes one more row."""
LONGEST_CELL = 32_767
"""The most UTF-16 units in a cell. An emoji takes two. A line of no more bytes than this has no longer cell."""


def text_in_cell(value: Any) -> str:
    return value if isinstance(value, str) else encode_line(value)[:-1].decode()


def is_too_long(text: str) -> bool:
    return 2 * len(text) > LONGEST_CELL and len(text.encode("utf-16-le", "surrogatepass")) > 2 * LONGEST_CELL


def check_cells(record: Record) -> None:
    for name, value in record.items():
        if is_too_long(name) or is_too_long(text_in_cell(value)):
            raise RecordError(
                f"the field {name[:100]!r} is longer than the {LONGEST_CELL:,} characters that a cell of Excel holds. "
                "Shorten it, leave it out with --drop (drop_fields), or write another format"
            )
