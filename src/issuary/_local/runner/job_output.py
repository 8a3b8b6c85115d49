"""What a job says through its pipe and its standard streams, on the way into the database."""

import asyncio
import logging
from collections.abc import AsyncIterator

from issuary._cloud.pipe import MAX_OUTCOME_LENGTH
from issuary._formats.records import decode_record
from issuary._formats.unreadable import MAX_RECORD_BYTES
from issuary._local.db import Database
from issuary._local.db.streams import Written, log_entry
from issuary.errors import RecordError

PLATFORM_ITEM_BYTES = 1 << 20

_KINDS = {b"ITM": "items", b"LOG": "logs", b"REQ": "requests"}
_FLUSH_SECS = 0.1
_FLUSH_BYTES = 1 << 20


class JobOutput:
    """Gathers one job's messages, and stores them at least every tenth of a second."""

    def __init__(self, database: Database, key: str, secrets: list[str]) -> None:
        self.outcome: str | None = None
        self._database = database
        self._key = key
        self._secrets = [secret.encode() for secret in secrets]
        self._waiting: dict[str, list[Written]] = {}
        self._waiting_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    async def read_pipe(self, pipe: asyncio.StreamReader) -> None:
        async for line in self._lines(pipe):
            command, _, payload = line.partition(b" ")
            try:
                if command in _KINDS:
                    self._add(_KINDS[command], payload)
                elif command == b"STA":
                    self._database.update(self._key, {"scrapystats": decode_record(payload).get("stats")})
                elif command == b"FIN":
                    self.outcome = str(decode_record(payload).get("outcome"))[:MAX_OUTCOME_LENGTH]
                else:
                    raise RecordError("of no known kind")
            except RecordError as error:
                self.log(logging.ERROR, f"A message on the job's pipe was dropped, as it is {error}.")

    async def read_stream(self, stream: asyncio.StreamReader) -> None:
        """Log the output that bypasses the entry point's logging: its own failures, and what other programs print."""
        async for line in self._lines(stream):
            self.log(logging.INFO, "[output] " + line.decode(errors="replace").rstrip())

    def log(self, level: int, message: str) -> None:
        self._add("logs", log_entry(level, message)[0])

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._waiting_bytes = None, 0
        for kind in list(self._waiting):
            self._database.append(self._key, kind, self._waiting[kind])
            del self._waiting[kind]

    async def _lines(self, reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
        while not reader.at_eof():
            try:
                line = await reader.readline()
            except ValueError:
                self.log(logging.ERROR, f"A line of over {MAX_RECORD_BYTES >> 20} MB was dropped.")
            else:
                if line:
                    yield line if line.endswith(b"\n") else line + b"\n"

    def _add(self, kind: str, line: bytes) -> None:
        if kind == "logs":
            for secret in self._secrets:
                line = line.replace(secret, b"[key]")
        elif len(line) > PLATFORM_ITEM_BYTES:
            self.log(logging.WARNING, f"An item of {len(line):,} bytes is kept here, but Scrapy Cloud takes only 1 MB.")
        entry = line, decode_record(line)
        self._waiting.setdefault(kind, []).append(entry)
        self._waiting_bytes += len(line)
        if self._waiting_bytes >= _FLUSH_BYTES:
            self.flush()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_SECS, self.flush)
