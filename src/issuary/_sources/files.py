"""Files as inputs. A file is known by its name and its version."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from issuary._engine.blocks.chunks import SmallFile
from issuary._engine.files.listing import files_under, holds_records
from issuary._engine.files.names import is_for_readers, is_manifest, is_temporary
from issuary._engine.files.reading import End, Event, Lines, files_ahead, read_file
from issuary._engine.rejects.notices import Notices
from issuary._engine.source import Dating, Listener, Source, Waiting
from issuary._formats.foreign import foreign_name
from issuary._formats.options import ReadOptions
from issuary._sources.retiring import is_hidden_name
from issuary._sources.versions import Versions
from issuary._state.head import Receipt
from issuary._state.receipts import renew
from issuary._storage import Entry, Stores
from issuary._storage.paths import STATE_SUFFIX, bucket_of, canonical

INPUT_FORMATS = "JSON lines, JSON, CSV, TSV, Parquet, xlsx or XML"
_MOST_MENTIONS_OF_GONE_FILES = 1000
_MARGIN_OF_TIMES_SECS = 3600
"""Files that were copied or downloaded together get their times in any order."""


class FileSource(Source):
    """The base for reading an issuer's input folder, and the files that are named to a command."""

    has_versions = has_lines = lists_inputs = True
    reads_subfolders = False
    about_subfolders = "it is a folder, and only one level is read"

    def __init__(self, store: Stores, options: ReadOptions, takes_any_name: bool, own_folders: Iterable[str]) -> None:
        """No listing descends into the stage's `own_folders`."""
        self.unfinished: set[str] = set()
        self.takes_any_name = takes_any_name
        self.arrange: Callable[[list[Entry]], list[Entry]] = lambda entries: entries
        """Puts the files that are ready into the order in which they are read. It may leave some for later."""
        self.crawled_at: float | None = None
        """The time of the crawl, if a person has given it."""
        self.has_writers = False
        """Whether the files are an earlier stage's batches. Their times then say nothing of the crawl."""
        self._store, self._options = store, options
        self._own_folders = set(map(canonical, own_folders))
        self._versions = Versions(store)
        self._listed: dict[str, Entry] = {}
        self._current: dict[str, Entry | None] = {}
        self._mentioned: set[str] = set()
        self._notices = Notices(logging.WARNING, "files were left alone")
        self._not_inputs: set[Entry] = set()
        self._temporary: dict[str, list[Entry]] = {}

    def start(self, run: Listener) -> None:
        super().start(run)
        self._options = self._options._replace(scratch=run.scratch)

    def input_folders(self) -> list[str]:
        return [self.folder] if self.folder else []

    def expect_line_breaks(self, are_expected: bool) -> None:
        self._options = self._options._replace(needs_line_break=are_expected)

    # Listing

    def files_in(self, folder: str, prefix: str = "") -> list[Entry]:
        listing = files_under(
            self._store,
            folder,
            prefix,
            lambda path: canonical(path) in self._own_folders,
            self.reads_subfolders,
            drains=bool(self.folder),
        )
        for path in listing.folders:
            is_a_stages = self.folder and (bucket_of(path) or os.path.isdir(path + STATE_SUFFIX))
            self.mention(path, "it is another stage's" if is_a_stages else self.about_subfolders)
        self._not_inputs = {entry for entry in listing.files if entry in self._not_inputs or not self._is_input(entry)}
        self._temporary[folder] = sorted(entry for entry in self._not_inputs if is_temporary(entry.path))
        # The instance of another slot may just be retiring a file.
        for entry in sorted(entry for entry in self._not_inputs if not is_hidden_name(entry.path)):
            if is_manifest(entry.path) and not self.folder:
                continue  # It is worth a line only where the folder is drained, and the manifest stays behind.
            kind = "a manifest" if is_manifest(entry.path) else f"no finished file of {INPUT_FORMATS}"
            self.mention(entry.path, (is_for_readers(entry.path) and foreign_name(entry.path)) or f"it is {kind}")
        there = {folder, *listing.folders, *(entry.path for entry in self._not_inputs)}
        if len(self._mentioned) > 2 * len(there) + _MOST_MENTIONS_OF_GONE_FILES:
            self._mentioned &= there
        return [entry for entry in listing.files if entry not in self._not_inputs]

    def _is_input(self, entry: Entry) -> bool:
        return is_for_readers(entry.path) if self.takes_any_name else holds_records(self._store, entry)

    def mention(self, path: str, reason: str, verdict: str = "is left alone") -> None:
        if path not in self._mentioned:
            self._mentioned.add(path)
            self._notices.log(f"{path} {verdict}: {reason}.")

    def new_among(self, entries: list[Entry]) -> list[Entry]:
        """The entries that are ready and unread. The run reads ahead in their order."""
        self._run.refusals.keep_only({entry.path for entry in entries}.__contains__)
        new = [entry for entry in entries if not self._is_known(entry)]
        unfinished = self._store.being_written([entry.path for entry in new])
        for path in sorted(unfinished - self.unfinished):
            self._notices.log(f"{self.origin(path).input_source} is still being written, and waits until it is closed.")
        ready = self.arrange([entry for entry in new if entry.path not in unfinished])
        self.unfinished, self._listed = unfinished, {entry.path: entry for entry in ready}
        waiting = [Waiting(entry.path, entry.size, entry.modified) for entry in ready]
        self._run.expect(waiting, files_ahead(ready, self._run.config.cores))
        self._versions.expect(list(self._listed))
        return ready

    def is_done(self, name: str) -> bool:
        entry = self._versions.at(name)
        is_done = self._is_known(entry) if entry else name in self._inputs.pending
        self._current = {} if is_done else {name: entry}
        return is_done

    def _is_known(self, entry: Entry) -> bool:
        renew(self._store, self._inputs.receipts, entry)
        receipt = self._inputs.receipts.get(entry.path)
        is_read = receipt and receipt.version == entry.version and not receipt.is_partial
        return bool(is_read) or self._run.refusals.covers(entry.path, entry.version)

    def some_are_unfinished(self) -> bool:
        return bool(self.unfinished)

    def temporary_files(self) -> list[Entry]:
        return [entry for entries in self._temporary.values() for entry in entries]

    # Reading

    def dating(self, name: str) -> Dating | None:
        if self.crawled_at is not None:
            return Dating(self.crawled_at)
        entry = self._listed.get(name)
        return Dating(entry.modified, _MARGIN_OF_TIMES_SECS) if entry and not self.has_writers else None

    def receipt(self, name: str) -> Receipt | None:
        entry = self._current.pop(name) if name in self._current else self._store.stat(name)
        return Receipt(entry.version, entry.size, batch_id=entry.batch_id) if entry else None

    def read(self, name: str) -> Iterator[Event]:
        return read_file(self._store, name, self._inputs.receipts.get(name), self._options)

    def small_file(self, name: str) -> SmallFile | None:
        if bucket_of(name) or not (entry := self._listed.get(name)):
            return None
        return SmallFile(name, entry.size, self.origin(name), self._inputs.receipts.get(name), self._options)

    def check(self, name: str) -> Receipt:
        lines = 0
        for event in read_file(self._store, name, None, self._options._replace(scratch=None)):
            lines += bytes(event.data).count(b"\n") if isinstance(event, Lines) else 0
        assert isinstance(event, End)
        return replace(event.receipt, lines=lines)

    def read_again(self, shown_as: str) -> Iterator[Iterator[Event]]:
        yield read_file(self._store, shown_as, None, self._options)

    def close(self) -> None:
        self._versions.close()
