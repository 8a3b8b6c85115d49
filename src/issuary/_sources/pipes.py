"""Standard input and named pipes, which can be read only once."""

import fcntl
import io
import os
import select
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from issuary._disk_errors import disk_errors
from issuary._engine.files.reading import End, Event, Lines, Start
from issuary._formats.notes import ReadNotes
from issuary._formats.options import ReadOptions
from issuary._formats.reading import read_blocks
from issuary._state.head import Receipt

STANDARD_INPUT = ("-", "/dev/stdin")
UNKNOWN_SIZE = sys.maxsize

_PIPE_BYTES = 1 << 20


def is_pipe(path: str) -> bool:
    with suppress(OSError):
        return path in STANDARD_INPUT or stat.S_ISFIFO(os.stat(path).st_mode)
    return False


def pipe_name(path: str) -> str:
    """The pipe's name in messages and in `input_source`."""
    return "stdin" if path in STANDARD_INPUT else path


def widen(descriptor: int) -> None:
    """Enlarge a pipe's buffer, which only Linux allows. At the usual 64 kB, its ends keep waiting for each other."""
    with suppress(OSError, AttributeError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


class Pipe(io.RawIOBase):
    """A pipe whose reads fill the buffer, as a file's do. Detecting a format needs the first bytes in one read."""

    def __init__(self, path: str) -> None:
        self._name, self._has_ended = pipe_name(path), False
        with disk_errors("open", self._name):
            self._file = io.FileIO(0, closefd=False) if path in STANDARD_INPUT else io.FileIO(path)
        widen(self._file.fileno())

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        room, size = memoryview(buffer), 0
        with disk_errors("read", self._name):
            while size < len(room) and not self._has_ended:
                # The writer may have left it non-blocking, and no data yet must not pass for the end.
                if (count := self._file.readinto(room[size:])) is None:
                    select.select([self._file], [], [])
                size, self._has_ended = size + (count or 0), count == 0
        return size

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


def read_pipe(path: str, options: ReadOptions, is_blank: bool = False) -> Iterator[Event]:
    """Read a pipe as an input. Its receipt has no version, as a later pipe of the same name is another input."""
    notes = ReadNotes()
    yield Start()
    with Pipe(path) as pipe:
        yield from map(Lines, read_blocks(pipe, UNKNOWN_SIZE, path, options, notes))
    yield End(
        Receipt(""),
        header_rows=notes.header_rows,
        is_unclosed=notes.is_unclosed,
        is_blank=is_blank,
        unclosed_runs=len(notes.unclosed_run_ends),
    )
