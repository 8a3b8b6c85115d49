"""The usual sink: a folder of batch files, with its manifests and its copies."""

import os
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from issuary import _loggers
from issuary._engine.blocks.block import QueueKey
from issuary._engine.config import StageConfig
from issuary._engine.files.marks import note_subfolders, reserve_output
from issuary._engine.files.names import BatchNamer, manifest_name
from issuary._engine.output.joining import Finished
from issuary._engine.output.publishing import Commit, destination_of
from issuary._engine.parts import Claim
from issuary._engine.run import Run, RunObserver
from issuary._engine.sink import Sink, Target
from issuary._sinks.batch_names import SafeNames
from issuary._sinks.copies import CopySink, open_copies
from issuary._sinks.destinations import Destinations
from issuary._sinks.manifest import Writer, manifest_of, place_of
from issuary._sinks.outdated_state import Reliance, check_state_against_manifests
from issuary._state.head import Delivery, Head, Listed
from issuary._state.rounds import RoundReport
from issuary._state.state_files import digest_of
from issuary._storage.paths import bucket_of

_MOST_FILES_IN_A_MANIFEST = 1000


class FolderSink(Sink, RunObserver):
    """Moves each staged batch into the output folder, and has a sink for each folder of `copy_to`."""

    def __init__(self, folder: str, names: SafeNames, has_subfolders: bool, reliance: Reliance) -> None:
        """`folder` is the output folder as the user spelt it."""
        self.take_reports: Callable[[], list[RoundReport]] = list
        """Gives the reports of rounds that are to go into the next manifest."""
        self.files: list[str] = []
        """The files of batches that this run has published in the output folder, if `keeps_files` is set."""
        self.files_by_batch: list[list[str]] = []
        """The full paths of those files. A batch has one for each format."""
        self.keeps_files = False
        self._folder, self._batch_names, self._has_subfolders, self._reliance = folder, names, has_subfolders, reliance
        self._manifest_namer, self._checked_manifest = BatchNamer(), ""

    def check(self, config: StageConfig) -> None:
        self._checked_manifest = check_state_against_manifests(config, self._reliance)

    def open(self, claim: Claim) -> list[str]:
        stagings = super().open(claim)
        self._copies: dict[str, CopySink] = open_copies(claim)
        head = claim.head_file.head
        self._destinations = Destinations(self.layout, self.staging, [one for one in head.outbox if not one.folder])
        self._identity, self._has_manifest, self._manifests = (
            head.identity,
            claim.config.output.has_manifest,
            head.manifests,
        )
        self._unlisted, self._unlisted_columns = list(head.unlisted), list(head.unlisted_columns)
        self._checked_manifest = self._checked_manifest or head.checked_manifest
        return stagings + [copy.staging for copy in self._copies.values()]

    def start(self, run: Run) -> None:
        for filled in (self.layout, *self.layout.for_each_copy()):
            reserve_output(filled)
            if self._has_subfolders:
                note_subfolders(filled, has_slots=run.config.output_slots != 1)

    def let_replace(self, names: Mapping[str, list[str]]) -> None:
        """Let new files replace these. A key is the name of a folder of `copy_to`, or empty for the output."""
        self._destinations.replaceable = set(names.get("", ()))
        for name, copy in self._copies.items():
            copy.destinations.replaceable = set(names.get(name, ()))

    # Staging

    def target_of(self, key: QueueKey, records: int) -> Target:
        return Target(self._batch_names.path_of(key))

    def reserve(self, path: str, records: int) -> list[Delivery]:
        self._destinations.check(path)
        listed = Listed(records=records) if self._has_manifest else None
        delivery = Delivery("batch", self.next_staged_name(), self._destinations.reserve(path), listed)
        return [
            delivery,
            *(one for copy in self._copies.values() for one in copy.reserve(delivery.destination, records)),
        ]

    def stage(self, file: Finished, deliveries: list[Delivery]) -> None:
        if listed := deliveries[0].listed:
            listed.bytes, listed.sha256 = file.size, file.sha256
        super().stage(file, deliveries)
        for delivery in deliveries[1:]:
            delivery.listed = listed and replace(listed)
            self._copies[delivery.folder].stage(file, [delivery])

    def cancel(self, delivery: Delivery) -> None:
        if delivery.folder:
            self._copies[delivery.folder].cancel(delivery)
        else:
            self._destinations.free(delivery.destination)

    # Manifests

    def note_columns(self, added: list[str]) -> None:
        if self._has_manifest:
            self._unlisted_columns += added

    def stage_summary(self, at_rest: bool) -> list[Delivery]:
        """Stage a manifest, if one is due. Each folder of copies gets one too, of the files that have arrived there."""
        reports = self.take_reports() if at_rest else []
        if not reports and len(self._unlisted) < (1 if at_rest else _MOST_FILES_IN_A_MANIFEST):
            return []
        self._manifests += 1
        writer = Writer(place_of(self.layout), self._identity, self._manifests)
        name = manifest_name(self._manifest_namer.next_time())
        destination = self._destinations.reserve(os.path.join(self.layout.output, name))
        manifests = [(Delivery("manifest", self.next_staged_name(), destination), self._unlisted)]
        manifests += [(copy.reserve(name, 0)[0], copy.take_unlisted()) for copy in self._copies.values()]
        for delivery, listed in manifests:
            content = manifest_of(listed, self._unlisted_columns, reports, writer)
            delivery.digest = digest_of([content])
            self.layout.store.write(self.staged_path(delivery), [content], os.urandom(16).hex())
        self._unlisted, self._unlisted_columns = [], []
        return [delivery for delivery, _ in manifests]

    # Committing and publishing

    def hand_over(self) -> None:
        self._destinations.start_afresh()
        for copy in self._copies.values():
            copy.hand_over()

    def store_in(self, head: Head) -> None:
        head.unlisted, head.unlisted_columns = list(self._unlisted), list(self._unlisted_columns)
        head.manifests, head.checked_manifest = self._manifests, self._checked_manifest
        head.copies = [copy.stored() for copy in self._copies.values()]

    def publish(self, commit: Commit, staged: Sequence[Delivery]) -> None:
        commit.move([delivery for delivery in staged if not delivery.folder], self._destinations)
        for name, copy in self._copies.items():
            copy.publish(commit, [delivery for delivery in staged if delivery.folder == name])

    def note_published(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            if delivery.is_for_output:
                self.announce(self._as_spelt(destination_of(self.layout, delivery)), delivery)
                if delivery.listed:
                    self._unlisted.append(replace(delivery.listed, name=delivery.destination))
        for name, copy in self._copies.items():
            copy.note_published([delivery for delivery in deliveries if delivery.folder == name])

    def announce(self, path: str, delivery: Delivery) -> None:
        """Tell of a batch's file or a manifest that has appeared in the output folder."""
        _loggers.published.info("Published %s", path)
        if self.keeps_files and delivery.kind == "batch":
            self.files.append(path)
            if delivery.records is not None:
                self.files_by_batch.append([])
            if self.files_by_batch:  # An interrupted run may have published the batch's first file.
                self.files_by_batch[-1].append(destination_of(self.layout, delivery))

    def _as_spelt(self, path: str) -> str:
        """Return a path by way of the output folder as the user spelt it."""
        real_output = self.layout.output + os.sep
        if bucket_of(path):
            return path
        if path.startswith(real_output):
            return os.path.join(self._folder, path.removeprefix(real_output))
        return os.path.join(self._folder, os.path.relpath(path, os.path.realpath(self._folder)))
