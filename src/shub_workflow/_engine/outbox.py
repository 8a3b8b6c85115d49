"""Sealed batches between their queue and their destination."""

import logging
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from shub_workflow._disk_errors import disk_errors
from shub_workflow._engine.batch import Batch, Output
from shub_workflow._engine.head import Delivery, Listed
from shub_workflow._engine.layout import Layout, ObjectNames
from shub_workflow._engine.manifest import PREFIX, manifest_of, size_and_checksum
from shub_workflow._engine.names import BatchNamer, numbered
from shub_workflow._engine.spooler import Spooler
from shub_workflow._formats.kinds import Format
from shub_workflow._formats.records import Record, decode_record
from shub_workflow._storage.local import SYNCED_LATER_BYTES, read_chunks
from shub_workflow._storage.paths import bucket_of
from shub_workflow.errors import ConfigurationError

logger = logging.getLogger("shub_workflow.issuer")

_MAX_NAME_BYTES = 245
"""File systems take 255, and a number may yet be added."""

BatchWriter = Callable[[Iterator[Record], str], int | None]
"""Writes the records to the path in a format of its own, and returns how many it wrote."""


class Outbox:
    def __init__(
        self, layout: Layout, names: ObjectNames, spooler: Spooler, output: Output, due: list[Delivery], scratch: str
    ) -> None:
        self._output = output
        self._manifest_namer = BatchNamer()
        self.deliveries = list(due)
        self.waiting_since: float | None = None
        self._layout = layout
        self._names = names
        self._spooler = spooler
        self._stages_by_link = layout.store.same_volume(scratch, layout.batch_staging)
        self._sealed: list[Batch] = []
        self._taken = {delivery.destination for delivery in due}
        # Following links takes longer than all else for a small batch, so it is done once for a folder and commit.
        self._folder_names: dict[str, str] = {}
        self._checked_folders: set[str] = set()
        self._last_numbers: Counter[str] = Counter()
        self.savepoint()

    def seal(self, batch: Batch, destination: str, writer: BatchWriter | None) -> tuple[int, list[str]]:
        """Stage the batch. Return how many records it has in the end, and where its files will appear."""
        if max(map(len, os.fsencode(destination).split(b"/"))) > _MAX_NAME_BYTES:
            raise ConfigurationError(f"The batch name {destination} is over {_MAX_NAME_BYTES} bytes. Shorten it.")
        self._check_volume(destination)
        self._sealed.append(batch)
        self.waiting_since = self.waiting_since or time.monotonic()
        first = len(self.deliveries)
        if writer:
            count = self._stage_through(writer, batch, destination)
        else:
            count, (main, *others) = batch.records, self._output.formats
            stem = destination.removesuffix(f".{main.extension}")
            for kind, path in [(main, destination), *((other, f"{stem}.{other.extension}") for other in others)]:
                task = partial(self._stage_as, batch, kind, self._add(path, count))
                self._spooler.after_appends(task, self._needs_only_a_link(batch, kind))
        return count, [delivery.destination for delivery in self.deliveries[first:]]

    def free_name(self, destination: str, look: bool = True) -> str:
        """The name itself, or with a number if another batch has it or, with `look`, a file."""
        number = 1
        while True:
            name = self._name_of(numbered(destination, number))
            if name not in self._taken and not (look and self._layout.store.stat(self._layout.path(name))):
                break
            number = self._last_numbers[destination] = max(number, self._last_numbers[destination]) + 1
        self._taken.add(name)
        return name

    def savepoint(self) -> None:
        self._saved = len(self.deliveries), len(self._sealed)

    def rollback(self) -> None:
        """The spooler must be idle."""
        deliveries, sealed = self._saved
        store, undone = self._layout.store, self.deliveries[deliveries:]
        store.each(
            store.delete, [self._layout.path(delivery.staged) for delivery in undone if delivery.kind != "retried"]
        )
        self._taken -= {delivery.destination for delivery in undone}
        for batch in self._sealed[sealed:]:
            batch.discard_finished_file()
        del self.deliveries[deliveries:], self._sealed[sealed:]
        if not self._sealed:
            self.waiting_since = None

    def hand_over(self) -> list[Delivery]:
        """Give all that is staged to a commit. The spooler must be idle."""
        for batch in self._sealed:
            batch.discard_files()
        deliveries, self.deliveries, self._sealed, self.waiting_since = self.deliveries, [], [], None
        self._taken, self._folder_names, self._checked_folders = set(), {}, set()
        self.savepoint()
        return deliveries

    def add_manifest(self, files: list[Listed]) -> None:
        name = self._manifest_namer.name((PREFIX.removesuffix("_"),), None, "json")
        delivery = self._add(os.path.join(self._layout.output, name), 0)
        delivery.kind, delivery.listed = "manifest", None
        self._layout.store.write(self._layout.path(delivery.staged), [manifest_of(files)], os.urandom(16).hex())

    def _check_volume(self, destination: str) -> None:
        folder, staging = os.path.dirname(destination), self._layout.batch_staging
        if folder in self._checked_folders or (bucket_of(destination) and bucket_of(staging)):
            return
        if not self._layout.store.same_volume(folder, staging):
            raise ConfigurationError(
                f"{destination} is on another volume than the output folder, so it cannot appear in one step. "
                "Make compute_destination_filename return a path inside output_folder."
            )
        self._checked_folders.add(folder)

    def _name_of(self, path: str) -> str:
        folder, base = os.path.split(path)
        if folder not in self._folder_names:
            self._folder_names[folder] = self._layout.name(path).removesuffix(base)
        return self._folder_names[folder] + base

    def _add(self, destination: str, records: int) -> Delivery:
        staged = os.path.join(self._layout.batch_staging, self._names.next())
        # A look into a bucket takes long, and publishing looks anyway.
        name = self.free_name(destination, look=not bucket_of(destination))
        listed = Listed(records=records) if self._output.has_manifest else None
        self.deliveries.append(Delivery("batch", self._name_of(staged), name, listed))
        return self.deliveries[-1]

    def _needs_only_a_link(self, batch: Batch, output_format: Format) -> bool:
        is_small = batch.spooled_bytes <= SYNCED_LATER_BYTES
        return self._stages_by_link and is_small and batch.spool_is_finished(output_format, self._output.shape)

    def _stage_as(self, batch: Batch, output_format: Format, delivery: Delivery) -> None:
        path, shape = batch.path, self._output.shape
        if not batch.spool_is_finished(output_format, shape):
            path = self._spooler.converting.submit(batch.write_finished_file, output_format, shape).result()
        self._stage(path, delivery)

    def _stage(self, local_path: str, delivery: Delivery) -> None:
        if listed := delivery.listed:
            with disk_errors("read", local_path):
                listed.bytes, listed.sha256 = size_and_checksum(read_chunks(local_path))
        self._layout.store.adopt(local_path, self._layout.path(delivery.staged), batch_id=os.urandom(16).hex())

    def _stage_through(self, writer: BatchWriter, batch: Batch, destination: str) -> int:
        """Whatever the writer leaves beside the path that it was given is published beside the destination."""
        self._spooler.wait()
        folder, name = os.path.split(destination)
        workplace = batch.path + ".written"
        with disk_errors("write", workplace):
            os.mkdir(workplace)
        try:
            records = (decode_record(line) for lines in batch.final_blocks(self._output.shape) for line in lines)
            count = writer(records, os.path.join(workplace, name))
            written = sorted(os.path.join(parent, file) for parent, _, files in os.walk(workplace) for file in files)
            if not written:
                logger.warning("write_items_file left no file at the path that it got, so %s will not appear.", name)
            count = batch.records if count is None else count
            # Of several files, the one with the batch's name is taken to hold the records.
            for position, path in enumerate(sorted(written, key=lambda path: os.path.basename(path) != name)):
                self._stage(
                    path, self._add(os.path.join(folder, os.path.relpath(path, workplace)), 0 if position else count)
                )
        finally:
            shutil.rmtree(workplace, ignore_errors=True)
        return count
