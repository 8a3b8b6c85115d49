"""What a job writes: items, log entries, requests and samples, and the totals that the platform keeps of each."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from issuary._formats.records import encode_line
from issuary._local.db.entries import now_ms

Written = tuple[bytes, Any]
"""A line, and what it decodes to."""


@dataclass
class StreamTotals:
    """How much a job has written of one kind."""

    count: int = 0
    bytes: int = 0
    fields: Counter[str] = field(default_factory=Counter)
    """How many entries have each field. For a log, how many have each level."""

    def add(self, kind: str, entries: Sequence[Written]) -> None:
        self.count += len(entries)
        if kind == "logs":
            # The platform measures a log entry as its message, and one byte for its level.
            self.bytes += sum(len(str(entry.get("message", "")).encode(errors="replace")) + 1 for _, entry in entries)
            self.fields.update(str(entry.get("level", logging.INFO)) for _, entry in entries)
            return
        self.bytes += sum(len(line) for line, _ in entries)
        if kind == "items":
            self.fields.update(name for _, item in entries for name in item)
        elif kind == "requests":
            self.fields.update(name for _, entry in entries for name, value in entry.items() if value is not None)

    def job_fields(self, kind: str) -> dict[str, int]:
        """The counts that stand in the job's metadata."""
        if kind == "logs":
            errors = [count for level, count in self.fields.items() if _is_error(level)]
            return {"logs": self.count, "errors": sum(errors)}
        return {"items": {"items": self.count}, "requests": {"pages": self.count}}.get(kind, {})


def log_entry(level: int, message: str) -> Written:
    entry = {"time": now_ms(), "level": level, "message": message}
    return encode_line(entry), entry


def _is_error(level: str) -> bool:
    return level.isdecimal() and int(level) >= logging.ERROR
