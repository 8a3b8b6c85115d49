"""A file that ends in a checksum for each of its pages, so that a reader need only check those that it uses."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import BinaryIO

import numpy as np
from xxhash import xxh3_64_digest

from issuary._formats.spans import Positions
from issuary.errors import StateError

PAGE_BYTES = 8192
_CHECKSUM_BYTES = 8


def append_checksums(file: BinaryIO) -> None:
    file.seek(0)
    checksums = [xxh3_64_digest(page, number) for number, page in enumerate(iter(partial(file.read, PAGE_BYTES), b""))]
    file.write(b"".join(checksums))
    file.flush()


class Pages:
    """Reads a file with page checksums. A damaged page raises `StateError`."""

    def __init__(self, read: Callable[[slice], bytes], stored_size: int, path: str, has_checksums: bool) -> None:
        self._read = read
        self._path = path
        count = -(-stored_size // (PAGE_BYTES + _CHECKSUM_BYTES))
        self.size = stored_size - count * _CHECKSUM_BYTES if has_checksums else stored_size
        """The size of the content, without the checksums."""
        self._is_sound = np.full(self.size // PAGE_BYTES + 1, not has_checksums)
        self._sound_until = 0 if has_checksums else self.size

    def trust(self) -> None:
        """Skip all checks, for a file that this process has just written."""
        self._is_sound[:], self._sound_until = True, self.size

    def read(self, part: slice) -> bytes:
        self.check(part.start, part.stop)
        return self._read(part)

    def check(self, start: int, end: int) -> None:
        if end > self.size:
            raise self._damage()
        if end > self._sound_until:
            self._check_pages(range(start // PAGE_BYTES, -(-end // PAGE_BYTES)))
            if start <= self._sound_until:
                self._sound_until = end

    def check_each(self, starts: Positions, length: int) -> None:
        if self._sound_until < self.size:
            pages = np.concatenate((starts, starts + length - 1)) // PAGE_BYTES
            self._check_pages(pages[~self._is_sound[pages]].tolist())

    def _check_pages(self, numbers: Iterable[int]) -> None:
        read, is_sound = self._read, self._is_sound.data
        for number in numbers:
            if not is_sound[number]:
                page = read(slice(number * PAGE_BYTES, min(self.size, (number + 1) * PAGE_BYTES)))
                at = self.size + number * _CHECKSUM_BYTES
                if xxh3_64_digest(page, number) != read(slice(at, at + _CHECKSUM_BYTES)):
                    raise self._damage()
                is_sound[number] = True

    def _damage(self) -> StateError:
        return StateError(f"{self._path} is damaged. Restore it from a copy, or forget the ids with --restart.")
