"""Looking into inputs without a stage. Nothing is remembered, and a file that is still growing is read as it is."""

import io
import logging
from collections.abc import Iterator
from typing import NamedTuple

from issuary._disk_errors import disk_errors
from issuary._engine.files.names import is_batch_name
from issuary._formats.lines import as_lines, tidy_lines
from issuary._formats.options import ReadOptions
from issuary._formats.reading import read_blocks
from issuary._sources.given_files import Given, GivenFiles, check_given
from issuary._sources.pipes import UNKNOWN_SIZE, Pipe, is_pipe
from issuary._storage import Entry, Stores
from issuary._storage.paths import bucket_of
from issuary.errors import InputError, StorageError

logger = logging.getLogger("issuary")


class Stretch(NamedTuple):
    """Some whole lines of one input."""

    name: str
    first_line: int
    data: bytes


class Browser:
    """Gives the lines of the inputs in order. A damaged input gives the lines before the damage."""

    def __init__(self, store: Stores, given: Given, options: ReadOptions, most_records: int | None) -> None:
        check_given(store, given.paths)
        files = GivenFiles(store, options, given, own_folders=[], has_stamps=False, replays=False)
        self._inputs: dict[str, Entry] = {}
        for path, entry in files.named_files():
            self._inputs.setdefault(path, entry)
        if not self._inputs:
            raise files.nothing_to_read()
        self.opened = 0
        """How many inputs have been begun."""
        self.unusable: list[str] = []
        self.left = most_records
        """How many more records are wanted, or None for all."""
        self._store, self._options = store, options

    @property
    def stored_bytes(self) -> int:
        return sum(entry.size for entry in self._inputs.values())

    def stretches(self) -> Iterator[Stretch]:
        for path, entry in self._inputs.items():
            self.opened += 1
            line = 1
            try:
                for data in self._blocks_of(path, entry):
                    yield Stretch(entry.path, line, data := self._wanted_of(data))
                    line += data.count(b"\n")
                    if self.left == 0:
                        return
            except (InputError, StorageError) as error:
                self.unusable.append(entry.path)
                logger.error("Cannot read %s%s: %s.", entry.path, f" past line {line - 1:,}" if line > 1 else "", error)

    def _blocks_of(self, path: str, entry: Entry) -> Iterator[bytes]:
        options = self._options
        if is_batch_name(path) and not options.header_row:
            options = options._replace(header_row=1)
        with self._opened(path) as file:
            size = UNKNOWN_SIZE if isinstance(file, Pipe) else entry.size
            for block in read_blocks(file, size, path, options):
                is_whole = isinstance(block.obj, bytes) and len(block.obj) == len(block)
                yield tidy_lines(block.obj if is_whole else bytes(block))  # type: ignore[arg-type]

    def _opened(self, path: str) -> io.RawIOBase:
        if bucket_of(path):
            return self._store.open(path)
        with disk_errors("open", path):
            return Pipe(path) if is_pipe(path) else io.FileIO(path)

    def _wanted_of(self, data: bytes) -> bytes:
        if self.left is None:
            return data
        lines = as_lines(data)
        ends = [number for number, line in enumerate(lines, 1) if not line.isspace()][: self.left]
        self.left -= len(ends)
        return data if self.left else b"".join(lines[: ends[-1]])
