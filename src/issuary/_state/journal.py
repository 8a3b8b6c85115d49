"""Lines that gather on local disk until a commit takes them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from issuary._disk_errors import disk_errors


class Journal:
    """A file that is only appended to, and that can be cut back to a savepoint."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._file: BinaryIO | None = None
        self._size = self._saved = 0

    def append(self, lines: bytes) -> None:
        with disk_errors("write", self.path):
            self._file = self._file or open(self.path, "wb")  # noqa: SIM115
            self._file.write(lines)
        self._size += len(lines)

    def savepoint(self) -> None:
        self._saved = self._size

    def rollback(self) -> None:
        if self._file:
            with disk_errors("write", self.path):
                self._file.truncate(self._file.seek(self._saved))
        self._size = self._saved

    def hand_over(self) -> Iterator[str]:
        """Yield the file's path if it has any lines, and then start an empty file."""
        if self._size:
            with disk_errors("write", self.path):
                assert self._file
                self._file.flush()
                self.close()
                yield self.path
                os.unlink(self.path)
            self._size = self._saved = 0

    def close(self) -> None:
        if self._file:
            file, self._file = self._file, None
            with suppress(OSError):  # Lines that were not handed over are of no use.
                file.close()
