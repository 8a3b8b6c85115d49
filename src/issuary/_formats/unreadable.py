"""A record that a reader cannot turn into a JSON line travels as a stand-in, which is then rejected in its place."""

import json
import os
import tempfile
from typing import NamedTuple

from issuary._disk_errors import disk_errors
from issuary._formats.compression import encoded
from issuary.errors import InputError

MAX_RECORD_BYTES = 64 << 20
MAX_KEPT_BYTES = 1 << 30

# Random, so that no input can pass for a stand-in.
_MARK = b"\0%b" % os.urandom(12).hex().encode()


class Unreadable(NamedTuple):
    """The stand-in for a record that could not be read: why not, and its text as the file had it."""

    reason: str
    original: str = ""
    original_file: str = ""
    """A gzip file with a record that is too large for memory. Whoever rejects the record deletes it."""

    def as_line(self) -> bytes:
        return b"%b%b\n" % (_MARK, json.dumps(self).encode())


def unreadable_in(line: bytes) -> Unreadable | None:
    return Unreadable(*json.loads(line[len(_MARK) :])) if line.startswith(_MARK) else None


class GrowingRecord:
    """The parts of one record: in memory up to the limit, and past it on disk, or nowhere without a folder."""

    def __init__(self, scratch: str | None) -> None:
        self.size = 0
        self._scratch = scratch
        self._parts: list[bytes] = []
        self._path = ""

    def add(self, part: bytes) -> None:
        self.size += len(part)
        self._parts.append(part)
        if self.size > MAX_KEPT_BYTES:
            raise InputError(f"a record is longer than {MAX_KEPT_BYTES >> 30} GB. Write one record on each line")
        if self.size > MAX_RECORD_BYTES + len(b"\r\n"):
            parts, self._parts = self._parts, []
            if self._scratch:
                self._spill(parts, self._scratch)

    def take(self) -> bytes:
        """Return the record, or its stand-in if it is too long, and start a new one."""
        parts, path, size = self._parts, self._path, self.size
        self._parts, self._path, self.size = [], "", 0
        if parts or not size:
            return b"".join(parts)
        return Unreadable(f"longer than {MAX_RECORD_BYTES >> 20} MB", original_file=path).as_line()

    def _spill(self, parts: list[bytes], scratch: str) -> None:
        with disk_errors("write in", scratch):
            if not self._path:
                descriptor, self._path = tempfile.mkstemp(prefix="record-", dir=scratch)
                os.close(descriptor)
            with open(self._path, "ab") as file:
                file.writelines(encoded(part, "gz") for part in parts)
