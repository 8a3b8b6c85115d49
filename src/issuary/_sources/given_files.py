"""The files that are named to a command. They are remembered instead of being retired."""

import os
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from itertools import filterfalse
from stat import S_ISREG
from typing import NamedTuple

from issuary import _clock
from issuary._engine.blocks.block import Origin
from issuary._engine.files.names import is_batch_name
from issuary._engine.files.reading import Event, files_ahead
from issuary._engine.history.importing import published_mark
from issuary._engine.source import Dating, Listener, Waiting
from issuary._formats.options import ReadOptions
from issuary._sources.files import INPUT_FORMATS, FileSource
from issuary._sources.patterns import is_pattern, matches
from issuary._sources.pipes import STANDARD_INPUT, UNKNOWN_SIZE, is_pipe, pipe_name, read_pipe
from issuary._state.head import Receipt
from issuary._state.receipts import follow_moves
from issuary._storage import Entry, Stores
from issuary._storage.paths import bucket_of, canonical
from issuary.errors import ConfigurationError, InputError

_GIVEN_RECORDS = "records"
"""What messages and `input_source` call the records that a program gives to a function."""


class Given(NamedTuple):
    """The inputs of a command."""

    paths: list[str]
    """Files, folders, patterns and pipes."""
    is_recursive: bool = False
    output_file: str = ""
    """The file that the command is to replace, if it writes one file."""
    are_streamed: bool = False
    """Whether records go out while their input is being read."""
    is_spooled: bool = False
    """Whether the only path is a scratch file with a caller's own records. Like a pipe, it is not remembered."""
    is_blank: bool = False
    """Whether the caller gave no records, and nothing says why. That counts against the crawl as an empty file does."""
    has_started_threads: bool = False
    """Whether taking the caller's records has left new threads running, which rules out forking."""


def check_given(store: Stores, paths: list[str]) -> None:
    store.check_all(filter(bucket_of, paths))
    for path in filterfalse(is_pipe, paths):
        if not store.stat(path) and not store.is_folder(path):
            if not is_pattern(path):
                raise ConfigurationError(f"The input {path} does not exist. Check its spelling.")
            if not matches(store, path):
                raise ConfigurationError(f"Nothing matches {path}. Check its spelling. Only ** goes into subfolders.")
        elif not bucket_of(path) and not os.path.isdir(path) and not os.path.isfile(path):
            raise ConfigurationError(f"The input {path} is not a file, a folder or a pipe. Save it as a file first.")


class GivenFiles(FileSource):
    """Reads a command's inputs. A file is known by its real path, so the working directory makes no difference."""

    keeps_history = is_one_delivery = True
    command = "dedupe"
    """The stage's name, so that each command has a state of its own."""
    about_subfolders = "it is a subfolder, which only -r reads, and never through a link"

    def __init__(
        self,
        store: Stores,
        options: ReadOptions,
        given: Given,
        own_folders: list[str],
        has_stamps: bool,
        replays: bool,
    ) -> None:
        super().__init__(store, options, bool(options.format), own_folders)
        self.has_stamps = has_stamps
        self.known = 0
        """How many files were read by an earlier run, and are unchanged."""
        self.listed_bytes = 0
        """The size of the inputs that this run has set out to read."""
        self.reads_subfolders, self.is_spooled = given.is_recursive, given.is_spooled
        self._given, self._paths, self._replays = given, given.paths, replays
        self._pipes = {_one_spelling(path): False for path in given.paths if self._is_pipe(path)}
        """For each pipe, whether reading it has begun."""
        self._as_typed: dict[str, str] = {}
        self._files: dict[str, Entry] = {}
        """All the files that the last listing found, read or not."""

    def _is_pipe(self, path: str) -> bool:
        return self.is_spooled or is_pipe(path)

    def stage_name(self, output: str) -> str:
        return self.command

    def input_folders(self) -> list[str]:
        return [path for path in self._paths if not is_pipe(path) and self._store.is_folder(path)]

    def outlasts_reading(self, bucket: str) -> bool:
        return any(bucket_of(path) != bucket for path in self._paths)

    def start(self, run: Listener) -> None:
        super().start(run)
        if run.config.restart or self._replays:
            self._inputs.receipts.clear()
        for name in [name for name, receipt in self._inputs.receipts.items() if not receipt.version]:
            del self._inputs.receipts[name]  # It belongs to a pipe whose run was cut short.

    def list_inputs(self) -> Iterable[str]:
        return self.in_turn(self.listed())

    def listed(self) -> list[Entry]:
        """The new files and the pipes."""
        run, entries = self._run, {}
        for path, entry in self.named_files():
            if self._is_own_batch(path):
                self.mention(os.path.dirname(entry.path) or ".", "batches in the output folder are never read")
            elif not path.startswith(run.config.layout.folder + os.sep) and path not in entries:
                entries[path], self._as_typed[path] = entry._replace(path=path), entry.path
        if not entries and not self._inputs.receipts and not run.head_at_start.balance.read:
            raise self.nothing_to_read()
        files = [entry for path, entry in entries.items() if path not in self._pipes]
        self._files = {entry.path: entry for entry in files}
        self._follow_moves(entries)
        new = self.new_among(files)
        self.known = len(files) - len(new) - len(self.unfinished)
        self._run.refusals.some_input_was_usable = self.known > 0
        in_order = iter(new)
        return [
            entry if path in self._pipes else next(in_order)
            for path, entry in entries.items()
            if path in self._pipes or path in self._listed
        ]

    def _follow_moves(self, listed: Container[str]) -> None:
        follow_moves(self._store, self._inputs.receipts, self._files.values(), listed)

    def _is_own_batch(self, path: str) -> bool:
        """Whether this stage wrote the file, into its output folder or under the same name into a `copy_to` folder."""
        stage = self._run.stage
        layout = stage.config.real_layout
        ways = (path[len(folder) + 1 :] for folder in (layout.output, *layout.copies) if path.startswith(f"{folder}/"))
        return any(
            ("/" not in way and is_batch_name(way)) or published_mark(f"{layout.output}/{way}") in stage.history.files
            for way in ways
        )

    def nothing_to_read(self) -> ConfigurationError:
        advice = "" if self.reads_subfolders else " For subfolders, add -r."
        return ConfigurationError(
            f"There is nothing to read in {', '.join(self._paths)}. Name files of {INPUT_FORMATS}, or folders "
            f"that have some, outside the output folder.{advice}"
        )

    def in_turn(self, entries: list[Entry]) -> Iterator[str]:
        """Yield the paths in order. A pipe is never read ahead: that data may be dropped, and cannot be read again."""
        self.listed_bytes += sum(entry.size for entry in entries)
        for position, entry in enumerate(entries):
            if entry.path in self._pipes:
                size = entry.size if self.is_spooled else UNKNOWN_SIZE
                self._run.expect([Waiting(entry.path, size, _clock.now())], 1)
            yield entry.path
            if entry.path in self._pipes:
                if entry.path in self._run.refusals.of_this_run and not self.is_spooled:
                    self.mention(pipe_name(entry.path), "its writer must run again", "is a pipe, and has kept nothing")
                files = [later for later in entries[position:] if later.path not in self._pipes]
                waiting = [Waiting(file.path, file.size, file.modified) for file in files]
                self._run.expect(waiting, files_ahead(files, self._run.config.cores))

    def named_files(self) -> Iterator[tuple[str, Entry]]:
        """Each input's real path and entry, except a file that standard output is redirected to."""
        printed_to = _standard_output()
        for path, entry in self._all_named():
            if path == self._given.output_file:
                raise ConfigurationError(
                    f"{entry.path} is both an input and the output, and inputs are never changed. "
                    "Write to another folder or name, or delete that file first if it is an earlier output."
                )
            if printed_to and S_ISREG(printed_to.st_mode) and _is_file(path, printed_to):
                self.mention(entry.path, "it is this command's output")
            else:
                yield path, entry

    def _all_named(self) -> Iterable[tuple[str, Entry]]:
        for path in self._paths:
            if self.is_spooled:
                yield path, Entry(_GIVEN_RECORDS, os.path.getsize(path), 0, "")
            elif is_pipe(path):
                yield _one_spelling(path), Entry(pipe_name(path), 0, 0, "")
            elif self._store.is_folder(path):
                yield from self._files_of(path)
            elif found := self._store.stat(path):
                yield canonical(path), found
            elif is_pattern(path):
                for match in matches(self._store, path):
                    yield from [(canonical(match.path), match)] if isinstance(match, Entry) else self._files_of(match)

    def _files_of(self, folder: str) -> Iterable[tuple[str, Entry]]:
        real, start = canonical(folder), len(os.path.join(folder, ""))
        for entry in self.files_in(folder):
            way = entry.path[start:]
            is_plain = "/" not in way and not os.path.islink(entry.path)
            yield os.path.join(real, way) if is_plain else canonical(entry.path), entry

    def is_done(self, name: str) -> bool:
        return name not in self._pipes and super().is_done(name)

    def is_streamed(self, name: str) -> bool:
        return self._given.are_streamed or name in self._pipes

    def dating(self, name: str) -> Dating | None:
        return super().dating(name) or (Dating(_clock.now()) if self.is_spooled else None)

    def receipt(self, name: str) -> Receipt | None:
        return None if name in self._pipes else super().receipt(name)

    def read(self, name: str) -> Iterator[Event]:
        if name not in self._pipes:
            return super().read(name)
        if self._pipes[name]:
            raise InputError("it is a pipe, and cannot be read twice. Save it as a file first")
        self._pipes[name] = True
        return read_pipe(name, self._options, self._given.is_blank)

    def origin(self, name: str) -> Origin:
        return Origin(self._as_typed.get(name, name))

    def read_again(self, shown_as: str) -> Iterator[Iterator[Event]]:
        """Read each file that an earlier run, perhaps in another directory, may have shown by this name."""
        way = os.path.normpath(os.path.join(os.sep, shown_as))
        namesakes = [path for path in self._inputs.receipts if os.path.basename(path) == os.path.basename(way)]
        for path in dict.fromkeys([canonical(shown_as), *sorted(namesakes, key=lambda path: not path.endswith(way))]):
            yield from super().read_again(path)

    def keep_late(self, name: str) -> str:
        return "If it is the newest crawl, give it again with --replay --at now."

    def retire(self, names: list[str]) -> None:
        for name in names:
            del self._inputs.pending[name]
            if name in self._pipes:
                self._inputs.receipts.pop(name, None)


def _standard_output() -> os.stat_result | None:
    """A daemon may have closed it."""
    with suppress(OSError):
        return os.fstat(1)
    return None


def _one_spelling(pipe: str) -> str:
    return STANDARD_INPUT[0] if pipe in STANDARD_INPUT else pipe


def _is_file(path: str, status: os.stat_result) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(path), status)
    return False
