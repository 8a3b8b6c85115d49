"""Looking through a job's log and items, for the commands and the page."""

import json
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct

from issuary._local.db import Job

_ESCAPES = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")


class LogEntry(Struct, gc=False):
    """One entry of a job's log. A traceback is part of its message."""

    time: float = 0
    level: int = logging.INFO
    message: str = ""

    def as_text(self) -> str:
        when = datetime.fromtimestamp(self.time / 1000)
        return f"{when:%Y-%m-%d %H:%M:%S} {logging.getLevelName(self.level)} {self.message}"


_decoder = msgspec.json.Decoder(LogEntry)


def log_entries(chunk: bytes) -> list[LogEntry]:
    """Decode a chunk of a log, one entry for each line."""
    with suppress(ValueError):
        return _decoder.decode_lines(chunk)
    return [_odd_entry(json.loads(line)) for line in chunk.split(b"\n")[:-1]]


def _odd_entry(fields: dict[str, Any]) -> LogEntry:
    """Make an entry from fields of unexpected types. A client may write any JSON to a log."""
    time, level = fields.get("time"), fields.get("level")
    return LogEntry(
        time if isinstance(time, int | float) else 0,
        level if isinstance(level, int) else logging.INFO,
        str(fields.get("message", "")),
    )


def item_texts(chunk: bytes) -> list[str]:
    """The items of a chunk as JSON text, with printable letters unescaped. Numbers stay as they were written."""

    def letters(found: re.Match[str]) -> str:
        text = json.loads(f'"{found[0]}"')
        return "".join(
            letter if letter.isprintable() and not letter.isascii() else json.dumps(letter)[1:-1] for letter in text
        )

    text = chunk.decode(errors="replace")
    return (_ESCAPES.sub(letters, text) if "\\u" in text else text).split("\n")[:-1]


@dataclass
class EntryFilter:
    """Which entries of a log, or which items, to show."""

    has_text: Callable[[str], object] | None = None
    level: int = 0
    since: int | None = None
    before: int | None = None

    def of_log(self, chunks: Iterable[bytes], start: int = 0) -> Iterator[tuple[int, LogEntry]]:
        """The matching entries, each with its number. The chunks begin with the entry numbered `start`."""
        level, has_text, since, before = self.level, self.has_text, self.since, self.before
        for number, entry in enumerate((entry for chunk in chunks for entry in log_entries(chunk)), start):
            if entry.level < level or (since and entry.time < since) or (before and entry.time >= before):
                continue
            if not has_text or has_text(entry.message):
                yield number, entry

    def of_items(self, chunks: Iterable[bytes], start: int = 0) -> Iterator[tuple[int, str]]:
        for number, text in enumerate((text for chunk in chunks for text in item_texts(chunk)), start):
            if not self.has_text or self.has_text(text):
                yield number, text


def as_it_stands(job: Job, is_served: bool) -> Job:
    """The job, shown as failed if it is stored as running but no server is. The next server records that."""
    if job.state == "running" and not is_served:
        job.state = "finished"
        job.metadata["close_reason"] = "failed"
    return job
