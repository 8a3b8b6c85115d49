"""How each stage is doing, read from its state folder."""

import fcntl
import os
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, to_builtins
from msgspec.structs import asdict, replace

from issuary import _clock
from issuary._pipeline import plan
from issuary._pipeline.input_folders import Stranded, files_for, stranded_in
from issuary._pipeline.job_input import in_latest_project, waiting_jobs
from issuary._pipeline.plan import Instance, Pipeline
from issuary._rounds.reporting import trouble_with
from issuary._state.counters import Balance
from issuary._state.head import Head, head_of
from issuary._state.heartbeat import Beat, Throughput, read_beat
from issuary._state.inputs import INPUT_FOLDER
from issuary._state.layout import HEAD, Layout
from issuary._state.states import State, states_in, states_named_by
from issuary._storage import Stores
from issuary._storage.local import locked
from issuary._storage.paths import STATE_SUFFIX, bucket_of, is_root, shown
from issuary._wording import counted
from issuary.errors import IssuaryError, StorageError

STUCK_AFTER_SECS = 600
NEVER_STARTED = "never started"
_RATE_SECS = 30
_MOST_UNUSABLE_NAMED = 100


class UnusableInput(Struct):
    """An input that stays where it is until a person acts."""

    input: str
    reason: str


class Status(Balance, kw_only=True):
    """How one instance is doing."""

    stage: str
    slot: str | None
    state: Literal["running", "stopped", "stuck"]
    problem: str | None = None
    records_per_second: float = 0
    inputs_waiting: int = 0
    oldest_waiting_secs: float | None = None
    inputs_unusable: int = 0
    unusable_inputs: list[UnusableInput] = []
    rounds_in_doubt: list[str] = []
    ids_remembered: int = 0
    last_commit_secs_ago: float | None = None
    state_folder: str = ""
    samples: list[Throughput] = []

    @property
    def name(self) -> str:
        return self.stage if self.slot is None else f"{self.stage}.{self.slot}"

    def as_dict(self) -> dict[str, Any]:
        return {"stage": self.stage, "slot": self.slot, **to_builtins(self), "queued": self.queued}


def pipeline_of(store: Stores, places: Iterable[str]) -> Pipeline:
    """Return the pipeline of a pipeline file, or one made of the stages whose states are at these folders."""
    instances: list[Instance] = []
    name = ""
    for place in places:
        if place.endswith(".toml") or os.path.isfile(place):
            loaded = plan.load(Path(place))
            name, knows_project = loaded.name, "PROJECT_ID" in os.environ
            instances += [one if knows_project else in_latest_project(store, one) for one in loaded.instances]
        else:
            instances += store.each(_instance_of, states_named_by(store, place))
    return Pipeline(name, Path.cwd(), instances)


def _instance_of(state: State) -> Instance:
    layout, beat = state.layout, read_beat(state.layout) or Beat(slot=state.head.input_slot)
    reads_files = state.head.input or beat.folder
    reads = layout.path(reads_files) if reads_files else str(beat.jobs or "")
    stage = f"{os.path.basename(reads) if reads_files else reads or state.name} -> {os.path.basename(layout.output)}"
    instance = Instance(stage, "", [], beat.slot, "files" if reads_files else "own inputs", reads=reads)
    instance.writes, instance.state, instance.is_one_of_slots = layout.output, layout.folder, beat.slot is not None
    instance.copies = [layout.path(copy.name) for copy in state.head.copies]
    instance.use = beat.use and replace(beat.use, processed=beat.use.processed and layout.path(beat.use.processed))
    return instance


def statuses(store: Stores, pipeline: Pipeline, only: list[Instance] | None = None) -> list[Status]:
    """What no instance reads of a folder counts against the first that drains it."""
    issuers = [instance for instance in pipeline.instances if instance.kind != "script"]
    store.check_all({bucket_of(instance.state): instance.state for instance in issuers}.values())
    first_readers = {instance.reads: instance for instance in reversed(issuers) if instance.kind == "files"}

    def status_of(instance: Instance) -> Status:
        is_first = first_readers.get(instance.reads) is instance
        return _status_of(store, instance, _stranded(store, instance, issuers) if is_first else [])

    return store.each(status_of, issuers if only is None else only)


def _stranded(store: Stores, reader: Instance, issuers: list[Instance]) -> list[Stranded]:
    stranded = stranded_in(store, reader.reads, issuers)
    if stranded and not reader.script:
        # Without a pipeline file, only their states tell of the stages that read the rest.
        stranded = stranded_in(store, reader.reads, issuers + list(_neighbours(store, reader)))
    return stranded


def _neighbours(store: Stores, instance: Instance) -> Iterator[Instance]:
    roots = {os.path.dirname(instance.state)}
    for parent in {os.path.dirname(folder) for folder in (instance.reads, instance.writes) if not is_root(folder)}:
        with suppress(StorageError):
            roots.update(path for path in store.list_folder(parent).folders if path.endswith(STATE_SUFFIX))
    for root in sorted(roots):
        with suppress(IssuaryError):
            yield from map(_instance_of, states_in(store, [root]))


def _status_of(store: Stores, instance: Instance, stranded: list[Stranded]) -> Status:
    layout, now = Layout(store, instance.state, instance.writes), _clock.now()
    head, stored = head_of(layout), store.stat(layout.path(HEAD))
    beat = read_beat(layout) or Beat("stopped")
    status = Status(stage=instance.stage, slot=instance.slot, state="stopped", **asdict(head.balance))
    status.state_folder, status.samples = layout.folder, beat.samples
    status.ids_remembered = sum(segment.count for segment in head.ids + head.loaded_ids) + head.known.count
    status.last_commit_secs_ago = round(max(0, now - stored.modified), 1) if stored else None
    waiting, oldest = beat.waiting, beat.oldest_waiting
    refused = _still_refused(store, instance, head)

    is_silent = beat.is_silent
    is_alive = beat.state == "running" and _is_alive(layout, is_silent)
    # A stage that is stopped, frozen or busy cannot say what has come since its last listing.
    knows_best = is_alive and instance.use and instance.use.lists_by_itself
    if not knows_best and (listed := _inputs_now(store, instance)) is not None:
        dealt_with = {_path_of(instance, name) for name in head.done} | refused.keys()
        arrivals = sorted(arrival for name, arrival in listed.items() if name not in dealt_with)
        waiting, oldest = len(arrivals), min(arrivals, default=None)
        for sample in beat.samples:
            sample.waiting = max(sample.waiting, bisect(arrivals, sample.at))
    if is_alive:
        silence = now - (beat.at if is_silent else beat.busy_since)
        is_stuck = is_silent or silence > STUCK_AFTER_SECS
        status.state = "stuck" if is_stuck else "running"
        rounds_waiting = {waiting.report.round for waiting in head.rounds.waiting()}
        problems = {
            f"no progress for {silence:.0f} s": is_stuck,
            f"has {len(rounds_waiting)} rounds that wait for the other slots": len(rounds_waiting) > 1,
        }
        recent = [sample for sample in beat.samples if sample.at > now - _RATE_SECS]
        status.records_per_second = round(sum(s.read for s in recent) / max(1, sum(s.seconds for s in recent)), 1)
    else:
        problems = {
            NEVER_STARTED: not stored,
            "died without closing": beat.state == "running",
            "failed": beat.state == "failed",
            "has work left": bool(waiting or head.is_unfinished()),
            "has a round that waits for the other slots": bool(head.rounds.waiting()),
        }
    status.inputs_waiting, status.oldest_waiting_secs = waiting, oldest and round(max(0, now - oldest), 1)

    unusable = [*refused.items(), *stranded]
    status.inputs_unusable = count = len(unusable)
    status.unusable_inputs = [
        UnusableInput(shown(name) if os.path.isabs(name) else name, reason)
        for name, reason in unusable[:_MOST_UNUSABLE_NAMED]
    ]
    problems = {
        f"lost staged files, and needs `issuary recover {shown(layout.folder)}`": head.has_lost_files()
    } | problems
    found = [problem for problem, holds in problems.items() if holds][:1]
    if count:
        found.append(f"has {counted(count, 'unusable input')}")
    if unfinished_redo := _unfinished_redo(layout, instance, head, waiting):
        found.append(unfinished_redo)
    status.rounds_in_doubt = [trouble_with(report) for report in head.rounds.in_doubt()]
    if status.rounds_in_doubt:
        found.append(f"has {counted(len(status.rounds_in_doubt), 'round')} in doubt")
    status.problem = ", and ".join(found) or None
    return status


def _unfinished_redo(layout: Layout, instance: Instance, head: Head, inputs_waiting: int) -> str | None:
    """A clause about records that a redo has withdrawn, and that will not come again unless a person acts."""
    if head.lineage.redo and layout.store.stat(layout.path(head.lineage.redo)):
        return "is in a redo that was cut short; run that `issuary redo` again"
    names = list(dict.fromkeys(original.name for original in head.lineage.awaited))
    if not names or inputs_waiting:
        return None
    first = _path_of(instance, names[0])
    inputs = shown(first) if os.path.isabs(first) else first
    if len(names) > 1:
        inputs += f" and {len(names) - 1:,} more"
    return (
        f"has yet to read {inputs} again, whose records a redo withdrew; "
        f"if they are not to come, run `issuary redo {shown(layout.folder)} --abandon`"
    )


def _inputs_now(store: Stores, instance: Instance) -> dict[str, float] | None:
    """Return the waiting inputs with their times of arrival. None if only the stage can list them."""
    if instance.kind == "files" and _is_in_sight(instance, instance.reads):
        return {entry.path: entry.modified for entry in files_for(store, instance)}
    return waiting_jobs(instance.local_jobs)


def _still_refused(store: Stores, instance: Instance, head: Head) -> dict[str, str]:
    """Return the unusable inputs with their reasons. One that was removed or replaced since needs nobody."""
    unconsumed = waiting_jobs(instance.local_jobs) if head.refused else None

    def is_there(name: str) -> bool:
        path, version = _path_of(instance, name), head.refused[name].version
        is_file = bool(version) and (os.path.isabs(path) or path.startswith(("s3://", "gs://")))
        if unconsumed is not None:
            return name in unconsumed
        with suppress(StorageError):
            if is_file and _is_in_sight(instance, instance.reads or os.path.dirname(path)):
                return (entry := store.stat(path)) is not None and entry.version == version
        return True

    verdicts = zip(head.refused.items(), store.each(is_there, head.refused), strict=True)
    return {_path_of(instance, name): refusal.reason for (name, refusal), holds in verdicts if holds}


def _path_of(instance: Instance, stored_name: str) -> str:
    is_in_folder = stored_name.startswith(INPUT_FOLDER)
    return os.path.join(instance.reads, stored_name.removeprefix(INPUT_FOLDER)) if is_in_folder else stored_name


def _is_in_sight(instance: Instance, folder: str) -> bool:
    """A state in a bucket may be that of another machine's folder."""
    return bool(bucket_of(folder)) or not bucket_of(instance.state) or os.path.isdir(folder)


def _is_alive(layout: Layout, is_silent: bool) -> bool:
    """Whether a stage is running. On local disk its lock tells, tried as a shared one so that askers do not clash."""
    if bucket_of(layout.folder):
        return not is_silent
    try:
        with locked(layout.path("lock"), os.O_RDONLY, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError) or not is_silent
