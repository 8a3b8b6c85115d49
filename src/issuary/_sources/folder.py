"""The files of a folder, which are deleted or moved once their records are published."""

import itertools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from issuary import _loggers
from issuary._engine.files.marks import reserve
from issuary._engine.files.names import numbered
from issuary._engine.source import Listener
from issuary._formats.options import ReadOptions
from issuary._sources.files import FileSource
from issuary._sources.retiring import hidden_name, put_back, take_away
from issuary._state.head import Receipt
from issuary._state.heartbeat import FolderUse
from issuary._state.layout import folder_label
from issuary._state.receipts import content_digest, renew
from issuary._storage import Entry, Stores
from issuary._storage.paths import bucket_of, canonical, shown
from issuary.errors import MissingFileError, NameTakenError, StorageError

_LATE_FOLDER = ".late"
"""Inside the input folder, where its dot keeps readers out."""


class Draining(NamedTuple):
    """How a script treats its input folder."""

    folder: str | None
    """The input folder. It is None if the script finds its files elsewhere."""
    slot: str | None
    processed_folder: str | None
    own_folders: list[str]
    lists_by_itself: bool
    reads_by_itself: bool
    replays: bool
    remove_inputs: Callable[[list[str]], None]


class FolderSource(FileSource):
    """Reads an issuer's input folder, and removes the files that it has finished with."""

    def __init__(self, store: Stores, options: ReadOptions, draining: Draining) -> None:
        # A script that reads files by itself may know other formats.
        super().__init__(store, options, draining.reads_by_itself or bool(options.format), draining.own_folders)
        self.draining, self.folder, self.lists_inputs = draining, draining.folder, not draining.lists_by_itself
        self.reads_all_batches = not (draining.lists_by_itself or draining.reads_by_itself)
        self._left: set[str] = set()
        """The files that `remove` left in place, as it found them changed or in use at the last moment."""

    def stage_name(self, output: str) -> str | None:
        return self.folder and folder_label(self.folder, relative_to=output)

    def other_folders(self) -> list[str]:
        return list(filter(None, (self.folder, self.draining.processed_folder)))

    def start(self, run: Listener) -> None:
        super().start(run)
        inputs, config = self._inputs, run.config
        if not config.is_dry_run:
            for name in itertools.filterfalse(bucket_of, inputs.pending):
                put_back(self._store, name)
            if self.draining.processed_folder:
                reserve(self._store, self.draining.processed_folder)
        for known in (inputs.receipts, inputs.refused):
            names = [name for name in known if name not in inputs.pending]
            for name, entry in zip(names, self._store.each(self._store.stat, names), strict=True):
                if not entry:
                    del known[name]

    def folder_use(self) -> FolderUse:
        processed = self.draining.processed_folder
        return FolderUse(canonical(processed) if processed else "", self.takes_any_name, not self.lists_inputs)

    def list_inputs(self) -> list[str]:
        return [entry.path for entry in self.listed()]

    def listed(self) -> list[Entry]:
        folder, slot = self.folder or "", self.draining.slot
        files = self.files_in(folder, "" if slot is None else f"{slot}_")
        if not files and not bucket_of(folder) and not os.path.isdir(folder):
            if folder not in self._mentioned:
                _loggers.missing_folder.warning("%s has nothing to read: the input folder does not exist yet.", folder)
            self._mentioned.add(folder)
        return self.new_among(files)

    def has_stranded_inputs(self) -> bool:
        """Whether some file's name starts with no slot, so that no instance reads it.

        This is checked only on local disk. In a bucket, an instance lists only the names of its own slot.
        """
        slot = self.draining.slot
        if slot is None or not self.folder or not self.lists_inputs or bucket_of(self.folder):
            return False
        start, of_a_slot = len(os.path.join(self.folder, "")), re.compile(r"\d+_" if slot.isdecimal() else ".+_")
        ways = {entry.path: entry.path[start:] for entry in self.files_in(self.folder)}
        stranded = [
            path for path, way in ways.items() if not (of_a_slot.match(way) or of_a_slot.match(os.path.basename(way)))
        ]
        for path in stranded:
            self.mention(path, f"its name starts with no slot, such as {slot}_", "is read by no instance")
        return bool(stranded)

    def some_are_waiting(self, cycle_read_all: bool) -> bool:
        return bool((self.listed() if self.lists_inputs else not cycle_read_all) or self.unfinished)

    def receipt(self, name: str) -> Receipt | None:
        receipt = super().receipt(name)
        if receipt and self.draining.reads_by_itself and not bucket_of(name):
            return replace(receipt, digest=content_digest(self._store, name))  # A copy of the file must still be known.
        return receipt

    def is_repeat(self, receipt: Receipt | None) -> bool:
        is_known = bool(receipt and receipt.batch_id and receipt.batch_id in self._run.stage.history.batch_ids)
        return is_known and not self.draining.replays

    def keep_late(self, name: str) -> str:
        config = self._run.config
        folder = self.draining.processed_folder or os.path.join(self.folder or os.path.dirname(name), _LATE_FOLDER)
        if not self.draining.processed_folder and not config.is_dry_run:
            wanted = os.path.join(folder, os.path.basename(name))
            places = (numbered(wanted, number) for number in itertools.count(1))
            self._store.copy(name, next(place for place in places if not self._store.stat(place)))
            self._store.sync()
        return f"It is kept in {shown(folder)}. If it is the newest crawl, put it back and run with --replay --at now."

    def retire(self, names: list[str]) -> None:
        """Pass to `remove_inputs` the files that are unchanged since they were read, and that nobody is writing to."""
        inputs, busy, ready = self._inputs, self._store.being_written(names), []
        for name, entry in zip(names, self._store.each(self._store.stat, names), strict=True):
            if entry:
                renew(self._store, inputs.receipts, entry)
            receipt = inputs.receipts.get(name)
            if receipt and not entry:
                self.forget([name])
            elif receipt and entry and (entry.version != receipt.version or receipt.is_partial):
                del inputs.pending[name]  # Its receipt stays, so that only what was added to it is read.
            elif name not in busy:
                ready.append(name)
        if ready:
            self._left = set()
            self.draining.remove_inputs(ready.copy())
            self.forget([name for name in ready if name not in self._left])

    def remove(self, names: list[str], processed_folder: str | None) -> None:
        """What the base `remove_inputs` does."""
        receipts, store = self._inputs.receipts, self._store
        local = {name: receipts[name].version for name in names if name in receipts and not bucket_of(name)}
        places = {name: name for name in names if name not in local}
        places |= {name: hidden_name(name) for name in take_away(store, local)}
        self._left |= {name for name in names if name not in places and store.stat(name)}

        def remove_one(name: str) -> None:
            if not processed_folder:
                return store.delete(places[name])
            wanted = os.path.join(processed_folder, os.path.basename(name))
            with suppress(MissingFileError):
                for number in itertools.count(1):
                    with suppress(NameTakenError):
                        return store.move(places[name], numbered(wanted, number))
            return None

        try:
            store.each(remove_one, places)
        except StorageError:
            for name in local:
                put_back(store, name)
            raise
        self._run.stage.ledger.stats["inputs/moved" if processed_folder else "inputs/removed"] += len(places)
