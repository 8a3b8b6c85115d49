"""What is wrong with a pipeline as a whole."""

import os
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import combinations

from shub_workflow._engine.listing import holds_records
from shub_workflow._pipeline.plan import Instance, Pipeline
from shub_workflow._storage import Entry, Stores
from shub_workflow._storage.paths import bucket_of, shown
from shub_workflow.errors import ConfigurationError


def check(pipeline: Pipeline, shares_disk: bool, until_idle: bool) -> None:
    found = _mistakes(pipeline, shares_disk), _mistakes_in_folders(pipeline, until_idle)
    if mistakes := list(dict.fromkeys(found[0])) or list(dict.fromkeys(found[1])):
        raise ConfigurationError("\n".join(["Nothing was started:", *(f"- {mistake}" for mistake in mistakes[:20])]))


def _mistakes(pipeline: Pipeline, shares_disk: bool) -> Iterator[str]:
    issuers = [instance for instance in pipeline.instances if instance.kind != "script"]
    for one, other in combinations(issuers, 2):
        same_input = one.kind == other.kind != "own inputs" and one.reads == other.reads
        if same_input and (one.kind == "jobs" or one.slot == other.slot or None in (one.slot, other.slot)):
            who = (
                f"{one.stage} and {other.stage} both drain" if one.stage != other.stage else f"All of {one.stage} drain"
            )
            yield f"{who} {_input_of(one)}, so each would get only a part. Give each its own input."
        elif one.state == other.state:
            yield f"{one.name} and {other.name} would share one state. Make stage_name differ, or leave it out."
    for folder in dict.fromkeys(instance.writes for instance in issuers):
        readers = [instance for instance in issuers if instance.kind == "files" and instance.reads == folder]
        if readers and None not in (reader.slot for reader in readers):
            yield from _unmatched_slots([instance for instance in issuers if instance.writes == folder], readers)
    for instance in issuers if not shares_disk else ():
        for folder in (instance.writes, instance.state, *[instance.reads] * (instance.kind == "files")):
            if not bucket_of(folder):
                yield (
                    f"{instance.stage} uses the local folder {shown(folder)}, which other machines lack. Use a bucket."
                )
                break
    graph = {one.stage: {other.stage for other in pipeline.before(one)} - {one.stage} for one in pipeline.instances}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield f"Records would go round for ever: {' -> '.join(error.args[1])}. Change one of their folders."


def _mistakes_in_folders(pipeline: Pipeline, until_idle: bool) -> Iterator[str]:
    store, readers = Stores(), [instance for instance in pipeline.instances if instance.kind == "files"]
    for reader in {reader.reads: reader for reader in readers}.values():
        folder, slots = reader.reads, {other.slot for other in readers if other.reads == reader.reads}
        store.check(folder)
        if until_idle and not pipeline.before(reader) and not bucket_of(folder) and not store.is_folder(folder):
            yield f"{reader.stage} reads {shown(folder)}, which is not there and has no writer. Check its name."
        if None not in slots and (reader.is_one_of_slots or pipeline.before(reader)):
            starts = tuple(f"{slot}_" for slot in slots)
            others = [file for file in store.list_folder(folder).files if not _name_of(file).startswith(starts)]
            if stranded := next((file for file in others if holds_records(store, file)), None):
                yield (
                    f"{shown(folder)} has files of slots that no stage reads, such as {_name_of(stranded)}. "
                    "Keep the old slots until they are empty, or move such files to a stage that reads no slots."
                )


def _name_of(file: Entry) -> str:
    return os.path.basename(file.path)


def _unmatched_slots(writers: list[Instance], readers: list[Instance]) -> Iterator[str]:
    read, stage, folder = {reader.slot for reader in readers}, readers[0].stage, shown(readers[0].reads)
    for writer in writers:
        if None in (writer.output_slots or ()):
            yield f"{writer.stage} writes no slots to {folder}, but {stage} reads only slots. Set parallel_outputs."
        elif unread := [str(slot) for slot in writer.output_slots or () if slot not in read]:
            yield (
                f"{writer.stage} writes slot {', '.join(unread[:10])} to {folder}, which no stage reads. "
                f"Give {stage} as many slots as {writer.stage} has parallel_outputs."
            )


def _input_of(instance: Instance) -> str:
    return shown(instance.reads) if instance.kind == "files" else f"the {instance.reads}"
