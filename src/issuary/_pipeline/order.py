"""Which instances of a pipeline give work to which."""

import os
from collections import defaultdict

from issuary._pipeline.plan import Instance


def is_inside(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, "")) and path != folder


class Order:
    """The instances of a pipeline, linked by the folders that they fill and drain."""

    def __init__(self, instances: list[Instance]) -> None:
        self._instances = instances
        self.readers: dict[str, list[Instance]] = defaultdict(list)
        self.writers: dict[str, list[Instance]] = defaultdict(list)
        """For each folder, the instances that publish batches there or retire their inputs to it."""
        for instance in instances:
            if instance.kind == "files":
                self.readers[instance.reads].append(instance)
            for folder in instance.fills:
                self.writers[folder].append(instance)
        self.readers, self.writers = dict(self.readers), dict(self.writers)
        self._onward = {folder: self._reached_from({folder}) for folder in self.readers}

    def _reached_from(self, folders: set[str]) -> set[str]:
        further = {filled for folder in folders for one in self.readers.get(folder, ()) for filled in one.fills}
        return folders if further <= folders else self._reached_from(folders | further)

    def leads_to(self, drained: str, folder: str) -> bool:
        """Whether records get from the one folder to the other."""
        return folder in self._onward[drained]

    def feeders(self, reader: Instance) -> list[Instance]:
        """The issuers that fill the reader's folder, or else write subfolders of a folder above it."""
        if reader.kind != "files":
            return []
        if writers := [one for one in self.writers.get(reader.reads, ()) if not _passes_by(one, reader)]:
            return writers
        above = [
            folder
            for folder in self.writers
            if is_inside(reader.reads, folder) and not self.leads_to(reader.reads, folder)
        ]
        return [one for folder in above for one in self.writers[folder] if one.may_write_subfolders(folder)]

    def crawl_feeders(self, reader: Instance) -> list[Instance]:
        """The reader's feeders whose batches are a crawl, and not its changes or their own used inputs."""
        return [one for one in self.feeders(reader) if reader.reads in one.outputs and not one.tracks_changes]

    def all_crawl_feeders(self, reader: Instance) -> list[Instance]:
        """The reader's crawl feeders, their crawl feeders, and so on."""
        found: dict[str, Instance] = {}
        readers = [reader]
        while readers:
            new = [one for one in self.crawl_feeders(readers.pop()) if one.name not in found]
            found |= {one.name: one for one in new}
            readers += new
        return list(found.values())

    def before_trackers(self) -> list[Instance]:
        """The instances whose records go on to a stage that tracks changes."""
        trackers = [instance for instance in self._instances if instance.tracks_changes]
        return list({one.name: one for tracker in trackers for one in self.all_crawl_feeders(tracker)}.values())

    def before(self, instance: Instance) -> list[Instance]:
        """The instances that give work to this one. Scripts may do so for any issuer that no other issuer feeds."""
        scripts = (other for other in self._instances if other.kind == "script" and instance.kind != "script")
        return self.feeders(instance) or list(scripts)

    def waits_for(self, instance: Instance) -> list[Instance]:
        """The instances that must have finished for this one's input to be complete.

        An issuer that finds its own inputs may read what any other writes. So it waits for all but those that follow
        it, or follow another of its kind that is later in the file.
        """
        if instance.kind != "own inputs":
            return self.before(instance)
        own = [other for other in self._instances if other.kind == "own inputs"]
        first = next(place for place, other in enumerate(own) if other.stage == instance.stage)
        later = {other.name for other in own[first:]}
        while following := {
            other.name
            for other in self._instances
            if other.name not in later and any(feeder.name in later for feeder in self.feeders(other))
        }:
            later |= following
        return [other for other in self._instances if other.name not in later]


def _passes_by(writer: Instance, reader: Instance) -> bool:
    """Whether a writer in the reader's own folder gives it nothing.

    Stages may share one folder, each reading one slot of it and writing another.
    """
    if writer.reads != writer.writes or writer.writes != reader.reads:
        return False
    reads_other_slot = writer.output_slots is not None and reader.slot not in (None, *writer.output_slots)
    return writer.stage == reader.stage or reads_other_slot
