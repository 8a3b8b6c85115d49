"""The views of the pipeline and of one stage."""

import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException

from issuary._cloud.local_home import LocalHome
from issuary._pipeline.journal import Course, read_journal
from issuary._pipeline.order import Order
from issuary._pipeline.plan import Instance, Pipeline
from issuary._pipeline.status import NEVER_STARTED, Status, statuses
from issuary._state.counters import Balance
from issuary._state.heartbeat import BUCKET_INTERVAL_SECS
from issuary._storage import Stores
from issuary._storage.paths import bucket_of, shown
from issuary._web.plots import Backlogs, plots_of
from issuary._web.replies import Query
from issuary.errors import IssuaryError

_LOCAL_INTERVAL_SECS = 1
_TIME_TO_START_SECS = 120
_SUMMED = (*Balance.__struct_fields__, "queued", "records_per_second", "inputs_waiting")
_TONES = ("bad", "warning", "good", "done", "plain")
"""The colours of a stage's health, with the one that matters most first."""


class Health(NamedTuple):
    """A state in a few words, and the colour that goes with it."""

    label: str
    tone: str


class InstanceView(NamedTuple):
    """All that is known of one instance. A plain script has no status, and one that `up` never started no course."""

    instance: Instance
    status: Status | None
    course: Course | None

    @property
    def health(self) -> Health:
        status = self.status
        course = self.course.state if self.course else None
        if status and status.state != "stopped":
            return Health(status.problem, "bad") if status.problem else Health("running", "good")
        if course in ("given up", "restarting"):
            return Health("crashed", "bad") if course == "given up" else Health("restarting", "warning")
        if course == "running" and not status:
            return Health("running", "good")
        if self.course and course == "running":
            is_late = time.time() - self.course.started_at > _TIME_TO_START_SECS
            return Health("started, but has no heartbeat", "bad") if is_late else Health("starting", "plain")
        if status and status.problem not in (None, NEVER_STARTED):
            return Health(str(status.problem), "bad")
        if course == "finished" or (course == "finished with faults" and status):
            return Health("finished", "done")  # An issuer's status tells whether a fault is still there.
        if course == "finished with faults":
            return Health(course, "bad")
        return Health("stopped" if course or (status and not status.problem) else "not started", "plain")

    def described(self) -> dict[str, Any]:
        figures = self.status.as_dict() | {"samples": None} if self.status else {}
        note = None
        if self.course and (crash := self.course.last_crash):
            note = {"at": crash.at, "end": _end_by(crash.status), "error": crash.error, "summary": crash.summary}
        crashes = self.course.crashes if self.course else 0
        return figures | self.health._asdict() | {"name": self.instance.name, "crashes": crashes, "last_crash": note}


def _end_by(status: int) -> str:
    with suppress(ValueError):
        return f"killed by {signal.Signals(-status).name}"
    return f"exit status {status}"


class Snapshot(NamedTuple):
    """The pipeline at one moment."""

    at: float
    pipeline: Pipeline
    stages: dict[str, list[InstanceView]]
    faults: list[str]
    is_up: bool


class Stages:
    """The views of stages. All requests share one reading of the states, which is renewed at intervals."""

    def __init__(self, home: LocalHome, store: Stores, pipeline: Callable[[], Pipeline]) -> None:
        self._home, self._store, self._pipeline = home, store, pipeline
        self._backlogs = Backlogs()
        self._turn = threading.Lock()
        self._latest: Snapshot | IssuaryError | None = None
        self._next_look = 0.0

    def snapshot(self) -> Snapshot:
        with self._turn:
            if self._latest is None or time.monotonic() >= self._next_look:
                began, interval = time.monotonic(), _LOCAL_INTERVAL_SECS
                try:
                    self._latest = self._look()
                    if any(bucket_of(instance.state) for instance in self._latest.pipeline.instances):
                        interval = BUCKET_INTERVAL_SECS
                except IssuaryError as error:
                    self._latest = error
                # However large the pipeline, looking at it takes at most a quarter of the time.
                self._next_look = began + max(interval, 4 * (time.monotonic() - began))
            if isinstance(self._latest, IssuaryError):
                raise self._latest.with_traceback(None)
            return self._latest

    def look_again(self) -> None:
        """Have the next request read the states again, so that an action's effect shows at once."""
        self._next_look = 0

    def _look(self) -> Snapshot:
        pipeline = self._pipeline()
        stages: dict[str, list[InstanceView]] = {}
        journal, is_up = read_journal(self._home, pipeline)
        found = {status.name: status for status in statuses(self._store, pipeline)}
        for instance in pipeline.instances:
            seen = InstanceView(instance, found.get(instance.name), journal.courses.get(instance.name))
            stages.setdefault(instance.stage, []).append(seen)
        now = time.time()
        self._backlogs.note(now, list(found.values()))
        return Snapshot(now, pipeline, stages, journal.faults, is_up)

    def instances_of(self, stage: str) -> list[InstanceView]:
        if not (found := self.snapshot().stages.get(stage)):
            raise HTTPException(404, f"The pipeline has no stage {stage}.")
        return found

    def summary(self) -> dict[str, Any]:
        snapshot = self.snapshot()
        tones = [seen.health.tone for own in snapshot.stages.values() for seen in own]
        running, troubled = tones.count("good"), tones.count("bad") + tones.count("warning")
        if troubled:
            health = Health(f"{troubled} of {len(tones)} with a problem", "bad")
        elif running or snapshot.is_up:
            finished = f", {tones.count('done')} finished" if "done" in tones else ""
            health = Health(f"{running} running{finished}", "good")
        else:
            health = Health("ended with faults", "warning") if snapshot.faults else Health("not running", "plain")
        return {"name": snapshot.pipeline.name, **(health._asdict() if tones else {})}

    def overview(self, query: Query) -> dict[str, Any]:
        snapshot = self.snapshot()
        order = Order(snapshot.pipeline.instances)
        everyone = [seen for own in snapshot.stages.values() for seen in own]
        return {
            "stages": [_stage(own, order) for own in snapshot.stages.values()],
            "notes": [seen.described() for seen in everyone if _needs_a_note(seen)],
            "faults": snapshot.faults,
            "plots": self._plots(snapshot.at, snapshot.stages),
        }

    def stage(self, query: Query) -> dict[str, Any]:
        own, snapshot = self.instances_of(query.get("name", "")), self.snapshot()
        events = [(event, seen.instance.name) for seen in own if seen.course for event in seen.course.events]
        return {
            **_stage(own, Order(snapshot.pipeline.instances)),
            "instances": [seen.described() for seen in own],
            "events": [
                {"time": event.at * 1000, "level": event.level, "message": event.message, "origin": name}
                for event, name in sorted(events, key=lambda pair: pair[0].at)[-100:]
            ],
            "plots": self._plots(snapshot.at, {seen.instance.name: [seen] for seen in own}),
        }

    def _plots(self, now: float, groups: dict[str, list[InstanceView]]) -> dict[str, Any] | None:
        found = {name: [seen.status for seen in own if seen.status] for name, own in groups.items()}
        with self._turn:
            return plots_of(now, {name: own for name, own in found.items() if own}, self._backlogs)


def _needs_a_note(seen: InstanceView) -> bool:
    needs_a_person = seen.status and (seen.status.inputs_unusable or seen.status.rounds_in_doubt)
    return bool((seen.course and seen.course.crashes) or needs_a_person)


def _stage(own: list[InstanceView], order: Order) -> dict[str, Any]:
    first = own[0].instance
    found = [seen.status for seen in own if seen.status]
    oldest = [status.oldest_waiting_secs for status in found if status.oldest_waiting_secs is not None]
    return {
        "name": first.stage,
        "kind": first.kind,
        "command": [first.script, *first.argv],
        "reads": shown(first.reads) if first.kind == "files" else first.reads,
        "writes": first.writes and ", ".join(map(shown, first.outputs)),
        "after": sorted({other.stage for seen in own for other in order.before(seen.instance)} - {first.stage}),
        "count": len(own),
        "crashes": sum(seen.course.crashes for seen in own if seen.course),
        "oldest_waiting_secs": max(oldest, default=None),
        **min((seen.health for seen in own), key=lambda health: _TONES.index(health.tone))._asdict(),
        **{name: sum(getattr(status, name) for status in found) for name in _SUMMED},
    }
