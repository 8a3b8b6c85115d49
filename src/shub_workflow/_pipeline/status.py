"""How each stage is doing, read from its state folder."""

import fcntl
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import asdict

from shub_workflow import _clock
from shub_workflow._engine.head import Head, read_head
from shub_workflow._engine.heartbeat import Beat, Sample, read_beat
from shub_workflow._engine.layout import HEAD, Layout
from shub_workflow._engine.ledger import Balance
from shub_workflow._engine.listing import files_under, is_finished
from shub_workflow._engine.states import State, states_named_by
from shub_workflow._formats.kinds import format_of
from shub_workflow._pipeline import plan
from shub_workflow._pipeline.plan import Instance, Pipeline
from shub_workflow._storage import Stores
from shub_workflow._storage.local import locked
from shub_workflow._storage.paths import bucket_of

STUCK_AFTER_SECS = 600
_MISSED_BEATS = 5
_RATE_SECS = 30


class Status(Balance, kw_only=True):
    stage: str
    slot: str | None
    state: Literal["running", "stopped", "stuck"]
    problem: str | None = None
    records_per_second: float = 0
    inputs_waiting: int = 0
    oldest_waiting_secs: float | None = None
    ids_remembered: int = 0
    last_commit_secs_ago: float | None = None
    state_folder: str = ""
    samples: list[Sample] = []

    def as_dict(self) -> dict[str, Any]:
        return {"stage": self.stage, "slot": self.slot, **asdict(self), "queued": self.queued}


def pipeline_of(store: Stores, places: Iterable[str]) -> Pipeline:
    """That of a pipeline file, or one made of the stages whose states are found at these folders."""
    instances: list[Instance] = []
    name = ""
    for place in places:
        if place.endswith(".toml") or os.path.isfile(place):
            loaded = plan.load(Path(place))
            name, instances = loaded.name, instances + loaded.instances
        else:
            instances += store.each(_instance_of, states_named_by(store, place))
    return Pipeline(name, Path.cwd(), instances)


def _instance_of(state: State) -> Instance:
    layout, beat = state.layout, read_beat(state.layout) or Beat()
    reads_files = bool(beat.reads) and not beat.reads.startswith("jobs of ")
    reads = layout.path(beat.reads) if reads_files else beat.reads
    stage = f"{os.path.basename(reads) if reads_files else reads or state.name} -> {os.path.basename(layout.output)}"
    kind: Literal["files", "own inputs"] = "files" if reads_files else "own inputs"
    return Instance(stage, "", [], beat.slot, kind, reads=reads, writes=layout.output, state=layout.folder)


def statuses(store: Stores, pipeline: Pipeline) -> list[Status]:
    issuers = [instance for instance in pipeline.instances if instance.kind != "script"]
    store.check_all({bucket_of(instance.state): instance.state for instance in issuers}.values())
    return store.each(lambda instance: _status_of(store, instance), issuers)


def _status_of(store: Stores, instance: Instance) -> Status:
    layout, now = Layout(store, instance.state, instance.writes), _clock.now()
    head, stored = read_head(store, layout.path(HEAD))[0], store.stat(layout.path(HEAD))
    beat = read_beat(layout) or Beat("stopped")
    status = Status(stage=instance.stage, slot=instance.slot, state="stopped", **asdict(head.balance))
    status.state_folder, status.samples = layout.folder, beat.samples
    status.ids_remembered = sum(segment.count for segment in head.ids + head.loaded_ids)
    status.last_commit_secs_ago = round(max(0, now - stored.modified), 1) if stored else None
    waiting, oldest = beat.waiting, beat.oldest_waiting

    is_silent = now - beat.at > _MISSED_BEATS * beat.interval
    if beat.state == "running" and _is_alive(layout, is_silent):
        silence = now - (beat.at if is_silent else beat.busy_since)
        is_stuck = is_silent or silence > STUCK_AFTER_SECS
        status.state = "stuck" if is_stuck else "running"
        status.problem = f"no progress for {silence:.0f} s" if is_stuck else None
        recent = [sample for sample in beat.samples if sample.at > now - _RATE_SECS]
        status.records_per_second = round(sum(s.read for s in recent) / max(1, sum(s.seconds for s in recent)), 1)
    else:
        if instance.kind == "files":
            arrivals = _arrivals(store, instance, head)
            waiting, oldest = len(arrivals), min(arrivals, default=None)
        problems = {
            "never started": not stored,
            "died without closing": beat.state == "running",
            "failed": beat.state == "failed",
            "has work left": bool(waiting or head.is_unfinished()),
        }
        status.problem = next((problem for problem, holds in problems.items() if holds), None)
    status.inputs_waiting, status.oldest_waiting_secs = waiting, oldest and round(max(0, now - oldest), 1)
    return status


def _is_alive(layout: Layout, is_silent: bool) -> bool:
    """On local disk the lock tells. It is tried as a shared one, so that two who ask do not see each other."""
    if bucket_of(layout.folder):
        return not is_silent
    try:
        with locked(layout.path("lock"), os.O_RDONLY, fcntl.LOCK_SH | fcntl.LOCK_NB):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError) or not is_silent


def _arrivals(store: Stores, instance: Instance, head: Head) -> list[float]:
    """A stage that is not running cannot say what has come since."""
    done = set(map(os.path.basename, head.done))
    listing = files_under(store, instance.reads, "" if instance.slot is None else f"{instance.slot}_", lambda _: False)
    files = (entry for entry in listing.files if is_finished(entry) and format_of(entry.path))
    return [entry.modified for entry in files if os.path.basename(entry.path) not in done]
