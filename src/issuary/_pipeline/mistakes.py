"""What is wrong with a pipeline as a whole."""

import os
import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, product

from issuary._pipeline.input_folders import is_of_slot, reads_every_level, stranded_in
from issuary._pipeline.order import Order, is_inside
from issuary._pipeline.plan import Instance, Pipeline
from issuary._rounds.writers import endless_mistake, remembering_mistake
from issuary._state.states import states_in
from issuary._storage import Stores
from issuary._storage.paths import STATE_SUFFIX, bucket_of, shown
from issuary.errors import ConfigurationError

_OF_A_NUMBERED_SLOT = re.compile(r"\d+_")
_SLOT_IN_STATE = re.compile(r"\.slot-\d+(?=$|\.to-)")


def check(pipeline: Pipeline, shares_disk: bool, until_idle: bool) -> None:
    order = Order(pipeline.instances)
    mistakes = list(dict.fromkeys(_mistakes(pipeline, order, shares_disk, until_idle)))
    if not mistakes:
        mistakes = list(dict.fromkeys(_mistakes_in_folders(pipeline, order, until_idle)))
    if mistakes:
        raise ConfigurationError("\n".join(["Nothing was started:", *(f"- {mistake}" for mistake in mistakes[:20])]))


def _mistakes(pipeline: Pipeline, order: Order, shares_disk: bool, until_idle: bool) -> Iterator[str]:
    issuers = [instance for instance in pipeline.instances if instance.kind != "script"]
    for one, other in combinations(issuers, 2):
        same_input = one.kind == other.kind != "own inputs" and one.reads == other.reads
        if same_input and (one.kind == "jobs" or one.slot == other.slot or None in (one.slot, other.slot)):
            who = (
                f"{one.stage} and {other.stage} both drain"
                if one.stage != other.stage
                else f"Several instances of {one.stage} drain"
            )
            yield f"{who} {_input_of(one)}, so each would get only a part. Give each its own input."
        elif one.state == other.state:
            yield f"{one.name} and {other.name} would share one state. Make stage_name differ, or leave it out."
    for folder, readers in order.readers.items():
        if None not in (reader.slot for reader in readers):
            yield from _unmatched_slots(order.writers.get(folder, []), readers)
    yield from _near_misses(order)
    yield from _starved_trackers(issuers, order, until_idle)
    for instance in issuers if not shares_disk else ():
        drained = [instance.reads] if instance.kind == "files" else []
        for folder in (*instance.fills, instance.state, *drained):
            if not bucket_of(folder):
                yield (
                    f"{instance.stage} uses the local folder {shown(folder)}, which other machines lack. Use a bucket."
                )
                break
    graph: dict[str, set[str]] = {}
    for one in issuers:
        graph.setdefault(one.stage, set()).update({feeder.stage for feeder in order.feeders(one)} - {one.stage})
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield f"Records would go round for ever: {' -> '.join(error.args[1])}. Change one of their folders."


def _starved_trackers(issuers: list[Instance], order: Order, until_idle: bool) -> Iterator[str]:
    """Find stages that track changes, and would never get whole rounds.

    Each would refuse by itself, but only once the stages before it had begun to delete their inputs.
    """
    for tracker in (instance for instance in issuers if instance.tracks_changes):
        feeders = order.all_crawl_feeders(tracker)
        yield from (remembering_mistake(one.stage) for one in feeders if one.remembers_ids)
        if not (until_idle or any(one.ends_rounds for one in (tracker, *feeders))):
            yield endless_mistake(tracker.stage)


def _near_misses(order: Order) -> Iterator[str]:
    """Find folders that nobody reads, and that lie inside or around a stage's input without holding its results."""
    feeders = {drained: order.feeders(readers[0]) for drained, readers in order.readers.items()}
    read_in_part = {
        folder
        for drained in feeders.keys() - order.writers.keys()
        for one in feeders[drained]
        for folder in one.outputs
    }
    unread = [folder for folder in order.writers if folder not in order.readers and folder not in read_in_part]
    for folder, drained in product(unread, order.readers):
        writer, reader = order.writers[folder][0], order.readers[drained][0]
        # A stage that does feed the reader may keep its used inputs there.
        if order.leads_to(drained, folder) or any(folder in feeder.fills for feeder in feeders[drained]):
            continue
        if is_inside(folder, drained):
            yield (
                f"{writer.stage} writes to {shown(folder)}, which nobody reads: {reader.stage} drains "
                f"{shown(drained)}, but passes over other stages' folders in it. "
                f"Write to {shown(drained)} itself, or to a folder outside it."
            )
        elif is_inside(drained, folder) and not feeders[drained] and not _starts_inside(order, folder):
            yield (
                f"{writer.stage} writes to {shown(folder)}, which nobody reads: {reader.stage} drains only "
                f"{shown(drained)}. Give both the same folder, or folders that lie apart."
            )


def _starts_inside(order: Order, folder: str) -> bool:
    """Whether the folder gets the results of one of its subfolders, and so is where a whole project lies."""
    return any(is_inside(drained, folder) and order.leads_to(drained, folder) for drained in order.readers)


def _mistakes_in_folders(pipeline: Pipeline, order: Order, until_idle: bool) -> Iterator[str]:
    store = Stores()
    yield from _known_records_in_other_slots(store, pipeline)
    for folder, (reader, *_) in order.readers.items():
        store.check(folder)
        if until_idle and not order.before(reader) and not bucket_of(folder) and not store.is_folder(folder):
            yield f"{reader.stage} reads {shown(folder)}, which is not there and has no writer. Check its name."
        yield from _inputs_inside(store, order, folder)
        if reader.slot is not None and order.feeders(reader):
            relative_paths = (
                os.path.relpath(path, folder)
                for path, _ in stranded_in(store, folder, pipeline.instances)
                if bucket_of(path) or os.path.isfile(path)
            )
            in_slots = (path for path in relative_paths if any(map(_OF_A_NUMBERED_SLOT.match, path.split("/"))))
            if old := next(in_slots, None):
                yield (
                    f"{shown(folder)} has files of slots that no stage reads, such as {old}. "
                    "Keep the old slots until they are empty, or move such files to a stage that reads no slots."
                )


def _known_records_in_other_slots(store: Stores, pipeline: Pipeline) -> Iterator[str]:
    """Find stages that track changes, and whose number of slots has changed.

    Most ids would reach an instance that does not know them, and would go out as new.
    """
    stages: dict[str, list[Instance]] = {}
    for instance in pipeline.instances:
        if instance.tracks_changes and (instance.is_one_of_slots or instance.slot is None):
            stages.setdefault(instance.stage, []).append(instance)
    for stage, own in stages.items():
        root = os.path.dirname(own[0].state)
        store.check(root)
        unslotted = _SLOT_IN_STATE.sub("", own[0].state)
        states = [one for one in states_in(store, [root]) if _SLOT_IN_STATE.sub("", one.layout.folder) == unslotted]
        has_moved = {state.layout.folder for state in states} != {instance.state for instance in own}
        if has_moved and any(state.head.known.count and state.head.rounds.count for state in states):
            yield (
                f"{stage} tracks changes, and its known records lie in other slots ({len(states)}, not {len(own)}), "
                "so it would deliver known ids as new. Go back to those slots, or give it another output_folder "
                "to start afresh."
            )


def _inputs_inside(store: Stores, order: Order, outer: str) -> Iterator[str]:
    """Find input folders inside `outer` that its reader would drain too, because it reads every level."""
    for inner in order.readers:
        if is_inside(inner, outer) and reads_every_level(store, order, outer):
            parts = os.path.relpath(inner, outer).split("/")
            between = [os.path.join(outer, *parts[: depth + 1]) for depth in range(len(parts))]
            if any(folder in order.writers or store.is_folder(folder + STATE_SUFFIX) for folder in between):
                continue
            for one, other in product(order.readers[outer], order.readers[inner]):
                if is_of_slot(os.path.join(*parts, f"{other.slot}_"), one.slot, not bucket_of(outer)):
                    yield (
                        f"{one.stage} and {other.stage} both drain {shown(inner)}, as {one.stage} reads every level "
                        f"of {shown(outer)}. Give each its own input."
                    )


def _unmatched_slots(writers: list[Instance], readers: list[Instance]) -> Iterator[str]:
    read = {reader.slot for reader in readers}
    stage, folder = readers[0].stage, readers[0].reads
    for writer in writers:
        if folder not in writer.outputs:
            if writer.slot not in (None, *read):
                yield (
                    f"{writer.stage} moves the files of slot {writer.slot} to {shown(folder)}, where no stage reads "
                    f"them. Give {stage} the slots of {writer.stage}, or none."
                )
        elif None in (writer.output_slots or ()):
            yield (
                f"{writer.stage} writes no slots to {shown(folder)}, but {stage} reads only slots. "
                "Set parallel_outputs."
            )
        elif unread := [str(slot) for slot in writer.output_slots or () if slot not in read]:
            yield (
                f"{writer.stage} writes slot {', '.join(unread[:10])} to {shown(folder)}, which no stage reads. "
                f"Give {stage} as many slots as {writer.stage} has parallel_outputs."
            )
        for name in writer.sample_names if folder in writer.outputs and readers[0].is_one_of_slots else ():
            if not any(is_of_slot(name, slot, writer.has_subfolders) for slot in read):
                yield (
                    f"{writer.stage} writes files such as {name} to {shown(folder)}, which are in no slot of {stage}. "
                    f"Start their names with {{slot}}_, and give {stage} as many slots as there are parallel_outputs."
                )
                break


def _input_of(instance: Instance) -> str:
    return shown(instance.reads) if instance.kind == "files" else f"the {instance.reads}"
