"""Files as inputs. A file is known by its name and its version."""

import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from shub_workflow._engine.block import Origin
from shub_workflow._engine.bundle import bundles_among
from shub_workflow._engine.feed import files_ahead
from shub_workflow._engine.file_reader import Event, read_file
from shub_workflow._engine.head import Receipt
from shub_workflow._engine.layout import folder_label
from shub_workflow._engine.listing import files_under, holds_records, is_finished
from shub_workflow._engine.manifest import is_manifest
from shub_workflow._engine.names import numbered
from shub_workflow._storage import Entry
from shub_workflow._storage.paths import bucket_of, canonical
from shub_workflow.errors import ConfigurationError, MissingFileError, NameTakenError
from shub_workflow.issuer._input_kind import InputKind
from shub_workflow.issuer._lines import LineInputs
from shub_workflow.issuer._looks import Looks
from shub_workflow.issuer._overrides import overridden
from shub_workflow.issuer._settings import read_options, required_folder

if TYPE_CHECKING:
    from shub_workflow.issuer._driver import Driver

logger = logging.getLogger("shub_workflow.issuer")

INPUT_FORMATS = "JSON lines, JSON, CSV, TSV or Parquet"


class FileInputs(InputKind):
    """What a folder that is drained and the files given to the command have in common."""

    lines: LineInputs
    has_versions = True

    def __init__(self, driver: "Driver", stamps: bool = True) -> None:
        super().__init__(driver)
        self.stamps = stamps
        self.lines = LineInputs(driver, self._read, lambda name: Origin(self.shown_as(name)), stamps)
        self.unfinished: set[str] = set()
        self._store = driver.store
        self._looks = Looks(driver.store)
        self._in_hand: dict[str, Entry | None] = {}
        self._mentioned: set[str] = set()
        self._not_inputs: set[Entry] = set()

    def start(self, restart: bool) -> None:
        inputs = self.driver.inputs
        self._options = read_options(self.script, self.driver.stage.scratch)
        for known in (inputs.receipts, inputs.refused):
            names = [name for name in known if name not in inputs.pending]
            for name, entry in zip(names, self._store.each(self._store.stat, names), strict=True):
                if not entry:
                    del known[name]

    def files_in(self, folder: str, prefix: str = "") -> list[Entry]:
        listing = files_under(self._store, folder, prefix, self.is_own_folder)
        for path in listing.folders:
            self.mention(path, "it is a folder, and only one level is read")
        self._not_inputs = {entry for entry in listing.files if entry in self._not_inputs or not self.is_input(entry)}
        for entry in sorted(self._not_inputs):
            kind = "a manifest" if is_manifest(entry.path) else f"no finished file of {INPUT_FORMATS}"
            self.mention(entry.path, f"it is {kind}")
        return [entry for entry in listing.files if entry not in self._not_inputs]

    def is_input(self, entry: Entry) -> bool:
        return holds_records(self._store, entry)

    def is_own_folder(self, path: str) -> bool:
        own = (self.script.output_folder, self.script.state_folder, getattr(self.script, "processed_folder", None))
        return canonical(path) in [canonical(os.fspath(folder)) for folder in own if folder]

    def mention(self, path: str, reason: str, verdict: str = "is left alone") -> None:
        if path not in self._mentioned:
            self._mentioned.add(path)
            logger.warning("%s %s: %s.", path, verdict, reason)

    def new_among(self, entries: list[Entry]) -> list[Entry]:
        """Those that are to be read now. Reading ahead follows their order."""
        new = [entry for entry in entries if not self._is_known(entry.path, entry.version)]
        unfinished = self._store.being_written([entry.path for entry in new])
        for path in sorted(unfinished - self.unfinished):
            logger.warning("%s is still being written, and waits until it is closed.", self.shown_as(path))
        self.unfinished = unfinished
        ready = [entry for entry in new if entry.path not in unfinished]
        paths = [entry.path for entry in ready]
        bundles = bundles_among(ready, self._may_be_bundled) if self.reads_files_itself() else ()
        self.lines.expect(paths, sum(entry.size for entry in ready), files_ahead(ready), bundles)
        self._looks.expect(paths)
        self.driver.heartbeat.waiting = {entry.path: entry.modified for entry in ready}
        return ready

    def is_settled(self, name: str) -> bool:
        entry = self._looks.at(name)
        is_settled = self._is_known(name, entry.version) if entry else name in self.driver.inputs.pending
        self._in_hand = {} if is_settled else {name: entry}
        return is_settled

    def receipt(self, name: str) -> Receipt | None:
        entry = self._in_hand.pop(name) if name in self._in_hand else self._store.stat(name)
        return Receipt(entry.version, batch_id=entry.batch_id) if entry else None

    def some_are_unfinished(self) -> bool:
        return bool(self.unfinished)

    def stop_reading(self) -> None:
        self.lines.stop()
        self._looks.close()

    def reads_files_itself(self) -> bool:
        """Whether no hook is told of each file."""
        return True

    def _may_be_bundled(self, entry: Entry) -> bool:
        """A file that continues an earlier one has lines to skip, and a bucket's are fetched side by side."""
        return entry.path not in self.driver.inputs.receipts and not bucket_of(entry.path)

    def _is_known(self, name: str, version: str) -> bool:
        receipt = self.driver.inputs.receipts.get(name)
        return bool(receipt and receipt.version == version) or self.driver.refusals.covers(name, version)

    def _read(self, name: str) -> Iterator[Event]:
        return read_file(self._store, name, self.driver.inputs.receipts.get(name), self._options)

    def read_again(self, shown_as: str) -> Iterator[Event]:
        return read_file(self._store, shown_as, None, self._options)


class FolderInputs(FileInputs):
    """The files of `input_folder`, which are removed or moved once they are written."""

    def __init__(self, driver: "Driver") -> None:
        super().__init__(driver)
        self.retires_in_mid_cycle = not overridden(self.script, "get_new_inputs")

    @property
    def folder(self) -> str:
        return required_folder(self.script, "input_folder")

    def default_stage_name(self) -> str:
        if overridden(self.script, "get_new_inputs") and not getattr(self.script, "input_folder", None):
            return super().default_stage_name()
        folder, output = map(canonical, (self.folder, required_folder(self.script, "output_folder")))
        self._check_folders(folder, output)
        return self.with_slot(folder_label(folder, relative_to=output))

    def drained_folder(self) -> str | None:
        return self.folder if getattr(self.script, "input_folder", None) else None

    def other_folders(self) -> list[str]:
        return [os.fspath(f) for f in (self.drained_folder(), getattr(self.script, "processed_folder", None)) if f]

    def name_prefix(self) -> str:
        return os.path.join(self.folder, "") if self.drained_folder() else ""

    def is_repeat(self, receipt: Receipt | None) -> bool:
        is_known = bool(receipt and receipt.batch_id and receipt.batch_id in self.driver.stage.history.batch_ids)
        return is_known and not self.driver.options["replay"]

    def listed(self) -> list[Entry]:
        slot = self.script.input_slot
        files = self.files_in(self.folder, "" if slot is None else f"{slot}_")
        if not files and not bucket_of(self.folder) and not os.path.isdir(self.folder):
            self.mention(self.folder, "the input folder does not exist yet", "has nothing to read")
        return self.new_among(files)

    def is_input(self, entry: Entry) -> bool:
        """A script that reads files by itself may know other formats."""
        return is_finished(entry) if overridden(self.script, "process_input") else super().is_input(entry)

    def reads_files_itself(self) -> bool:
        return not overridden(self.script, "get_new_inputs", "process_input")

    def some_are_waiting(self, cycle_read_all: bool) -> bool:
        if overridden(self.script, "get_new_inputs"):
            return not cycle_read_all or bool(self.unfinished)
        return bool(self.listed() or self.unfinished)

    def retire(self, names: list[str]) -> None:
        """Only a file that is still the version that was read, and that nobody is writing to."""
        inputs, busy, ready = self.driver.inputs, self._store.being_written(names), []
        for name, entry in zip(names, self._store.each(self._store.stat, names), strict=True):
            receipt = inputs.receipts.get(name)
            if receipt and not entry:
                self.forget([name])
            elif receipt and entry and entry.version != receipt.version:
                del inputs.pending[name]  # Its receipt stays, so that only what was added to it is read.
            elif name not in busy:
                ready.append(name)
        if ready:
            super().retire(ready)

    def remove(self, names: list[str], processed_folder: str | None) -> None:
        def move(name: str) -> None:
            wanted = os.path.join(processed_folder or "", os.path.basename(name))
            with suppress(MissingFileError):
                for number in itertools.count(1):
                    with suppress(NameTakenError):
                        return self._store.move(name, numbered(wanted, number))
            return None

        self._store.each(move if processed_folder else self._store.delete, names)
        self.driver.ledger.stats["inputs/moved" if processed_folder else "inputs/removed"] += len(names)

    def _check_folders(self, folder: str, output: str) -> None:
        script = self.script
        slot, processed = script.input_slot, getattr(script, "processed_folder", None)
        reads_other_slot = slot is not None and script.output_slot is not None and str(slot) != str(script.output_slot)
        if folder == output and not reads_other_slot:
            raise ConfigurationError(
                f"{self.folder} is both input and output, so the stage would eat its own batches. Use two folders."
            )
        if processed and canonical(os.fspath(processed)) in (folder, output):
            raise ConfigurationError(
                f"processed_folder {processed} is also the input or the output. Give it its own folder."
            )
