"""`{record[FIELD]}` in a name pattern: which partition a record belongs to.

A partition is the pattern with the record's values filled in. It is a part of its queue's key, so a queued batch knows
its place even if the pattern changes.
"""

import re
import string
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from xxhash import xxh3_64_hexdigest

from issuary._formats.fields import ABSENT, FieldReader, top_level_keys, values_at
from issuary._formats.records import encode_line
from issuary._formats.spans import Positions, Spans

RECORD_FIELD = re.compile(r'record\[([^\]"\\\x00-\x1f]+)\]')
NULL = "__HIVE_DEFAULT_PARTITION__"
"""What readers of Hive partitions take for null."""
NO_VALUE = "no-value"
"""Stands for it where no `KEY=` comes before, as readers pass over names that start with `_`."""

_MOST_VALUE_BYTES = 200
# The last three would hide a name from readers, or make DuckDB see null.
_TO_ESCAPE = re.compile(r"[^\w.-]|^[._]|\.(?=state$)|^n(?=ull$)", re.IGNORECASE)
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")
_TIME_SINCE_1970 = re.compile(r"(\d{10})(\d{3}){0,3}(\.\d*)?", re.ASCII)
"""A time as a number. Its length tells its unit, for the years from 2001 to 2286."""
_DAY_DIRECTIVE = re.compile(r"%-?[YymdjGVUWuwaAbBF%]")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def shortened(text: str, most_bytes: int) -> str:
    """Texts that differ stay different, and no escape is cut in two."""
    if len(encoded := text.encode(errors="surrogatepass")) <= most_bytes:
        return text
    start = re.sub(r"(%[0-9A-F]{0,2})+$", "", encoded[: most_bytes - 17].decode(errors="ignore"))
    return f"{start}-{xxh3_64_hexdigest(encoded)}"


def _text_of(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if value is None or value is ABSENT else encode_line(value)[:-1].decode()


def _escaped(text: str) -> str:
    """Escape a value with percent signs, which readers of Hive partitions undo."""

    def escape(match: re.Match[str]) -> str:
        return f"%{ord(match[0]):02X}" if match[0].isascii() else quote(match[0])

    return shortened(_TO_ESCAPE.sub(escape, _HALF_CHARACTER.sub("\ufffd", text)), _MOST_VALUE_BYTES)


def _time_of(text: str) -> datetime | None:
    """ISO 8601, or seconds since 1970 or their thousandths, millionths or billionths."""
    try:
        if match := _TIME_SINCE_1970.fullmatch(text):
            return _EPOCH + timedelta(seconds=int(match[1]))
        if text.isdecimal() and len(text) != len("YYYYMMDD"):
            return None  # Python would take a digit for the T between a date and a time.
        time = datetime.fromisoformat(text.strip())
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def _as_literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _missing(before: str, time_format: str) -> str:
    """Stand in for a missing time, and keep the folders and keys that a format such as `%Y/month=%m` makes."""
    parts = []
    for part in time_format.split("/"):
        key = part[: part.find("=") + 1]
        parts.append(part if part and "%" not in part else key + (NULL if key or before.endswith("=") else NO_VALUE))
        before = ""
    return _as_literal("/".join(parts))


def _namer(before: str, time_format: str) -> Callable[[str], str]:
    """What turns a value's text into its part of a name."""
    missing = _missing(before, time_format)
    if not time_format:
        return lambda text: _escaped(text) or missing

    # Formatting takes far longer than parsing, and most patterns ask only for the day.
    @lru_cache(4096)
    def formatted(time: date) -> str:
        return _as_literal(format(time, time_format))

    is_by_day = "%" not in _DAY_DIRECTIVE.sub("", time_format)
    return lambda text: formatted(time.date() if is_by_day else time) if (time := _time_of(text)) else missing


class _Field(NamedTuple):
    """One `{record[FIELD]}`, with the stretch of the pattern before it."""

    before: str
    name: str
    namer: Callable[[str], str]


class Partitioning:
    """Tells the partitions of records from their lines."""

    def __init__(self, pattern: str) -> None:
        self.fields: list[_Field] = []
        self._rest = ""
        for literal, name, spec, _ in string.Formatter().parse(pattern):
            self._rest += _as_literal(literal)
            if match := RECORD_FIELD.fullmatch(name or ""):
                self.fields.append(_Field(self._rest, match[1], _namer(self._rest, spec or "")))
                self._rest = ""
            elif name:
                self._rest += f"{{{name}:{spec}}}" if spec else f"{{{name}}}"
        self._keys = top_level_keys(field.name for field in self.fields)
        self._reader = FieldReader(self._keys)

    def of_lines(self, lines: Spans) -> tuple[list[str], Positions]:
        """The distinct partitions, and each record's position among them."""
        rows = self._reader.read_block(lines, known_utf8=True)[0]
        numbers: defaultdict[tuple[str, ...], int] = defaultdict(count().__next__)
        numbered = np.fromiter(map(numbers.__getitem__, self._parts_of(rows)), np.intp, len(rows))
        return list(map(self._joined, numbers)), numbered

    def of_line(self, line: bytes) -> str:
        return self._joined(*self._parts_of(self._reader.read([line])[0]))

    def _parts_of(self, rows: list[Any]) -> Iterable[tuple[str, ...]]:
        columns, parts = {key: self._reader.column(rows, key) for key in self._keys}, []
        for field in self.fields:
            values = values_at(columns, field.name)
            texts = values if set(map(type, values)) == {str} else list(map(_text_of, values))
            parts.append(map({text: field.namer(text) for text in set(texts)}.__getitem__, texts))
        return zip(*parts, strict=True)

    def _joined(self, parts: Sequence[str]) -> str:
        return "".join([field.before + part for field, part in zip(self.fields, parts, strict=True)]) + self._rest


partitioning_of = lru_cache(8)(Partitioning)
