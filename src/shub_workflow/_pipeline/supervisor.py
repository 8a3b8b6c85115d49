"""Keeps a pipeline's instances running, and ends them in the right order."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from shub_workflow._engine.heartbeat import read_beat
from shub_workflow._engine.layout import Layout
from shub_workflow._engine.states import read_state
from shub_workflow._pipeline.launcher import Launcher, Running
from shub_workflow._pipeline.plan import Instance, Pipeline
from shub_workflow._signals import Stopped, stop_request
from shub_workflow._storage import Stores
from shub_workflow._storage.paths import bucket_of
from shub_workflow.errors import IssuaryError, PipelineError

CRASHES_IN_A_ROW = 5
FIRST_PAUSE_SECS = 0.5
_HEALTHY_AFTER_SECS = 60
_TIME_TO_CLOSE_SECS = 300
_LOCAL_POLL_SECS, _BUCKET_POLL_SECS = 1, 10


@dataclass
class _Watched:
    instance: Instance
    before: list["_Watched"]
    running: Running | None = None
    started_at: float = 0
    start_at: float = 0
    crashes: int = 0
    read_so_far: int = 0
    is_stopping: bool = False
    is_draining: bool = False
    """All before it have finished, so its next run is to read what is left and end."""
    is_finished: bool = False


class Supervisor:
    def __init__(
        self,
        pipeline: Pipeline,
        launcher: Launcher,
        say: Callable[[str, str], None],
        has_active_spiders: Callable[[], bool],
    ) -> None:
        self._launcher, self._say, self._has_active_spiders = launcher, say, has_active_spiders
        self.faults: list[str] = []
        self._store = Stores()
        self._next_look_at_spiders = 0.0
        by_name = {instance.name: _Watched(instance, []) for instance in pipeline.instances}
        for watched in by_name.values():
            watched.before = [by_name[instance.name] for instance in pipeline.before(watched.instance)]
        self._all = list(by_name.values())

    def run(self, until_idle: bool) -> bool:
        """Say whether it ran to its end, rather than until a signal."""
        with stop_request.listening(interrupts=False):
            try:
                with suppress(Stopped):
                    while not all(watched.is_finished for watched in self._all):
                        for watched in self._all:
                            stop_request.check()
                            self._tend(watched, until_idle)
                        time.sleep(0.05)
                    return True
                return False
            finally:
                stop_request.signal_number = None  # Or the calls that stop the instances would be cut short.
                self._stop_all()

    def _tend(self, watched: _Watched, until_idle: bool) -> None:
        if watched.running and (status := watched.running.poll()) is not None:
            watched.running = None
            self._after_end(watched, status)
        if until_idle and not watched.is_draining and self._has_all_its_input(watched):
            watched.is_draining = True
            self._stop(watched)
        if not watched.running and not watched.is_finished and time.monotonic() >= watched.start_at:
            watched.started_at, log = time.monotonic(), partial(self._say, watched.instance.name)
            watched.running = self._launcher.start(watched.instance, _argv(watched), log)

    def _has_all_its_input(self, watched: _Watched) -> bool:
        if watched.instance.kind == "script" or not all(earlier.is_finished for earlier in watched.before):
            return False
        if not any(earlier.instance.kind == "script" for earlier in watched.before):
            return True
        if time.monotonic() < self._next_look_at_spiders:
            return False
        if self._has_active_spiders():
            self._next_look_at_spiders = time.monotonic() + 1
            return False
        return True

    def _after_end(self, watched: _Watched, status: int) -> None:
        instance, now = watched.instance, time.monotonic()
        was_stopped, watched.is_stopping = watched.is_stopping, False
        if was_stopped:
            return
        if status == 0:
            watched.is_finished = instance.kind == "script" or (watched.is_draining and self._ended_idle(instance))
            if watched.is_finished:
                self._say(instance.name, "has finished.")
            # One that is to drain, and neither does so nor gets anywhere, would go round for ever.
            if watched.is_finished or not watched.is_draining or self._has_got_further(watched):
                watched.crashes, watched.start_at = 0, now + FIRST_PAUSE_SECS
                return
        if now - watched.started_at > _HEALTHY_AFTER_SECS or self._has_got_further(watched):
            watched.crashes = 0
        watched.crashes += 1
        if watched.crashes >= CRASHES_IN_A_ROW:
            raise PipelineError(
                f"Giving up: {instance.name} has crashed {watched.crashes} times in a row. "
                "Its log above says why. Nothing is lost: put that right and start again."
            )
        pause = FIRST_PAUSE_SECS * 2 ** (watched.crashes - 1)
        watched.start_at = now + pause
        self._say(instance.name, f"ended with status {status}, and starts again in {pause:g} s.")

    def _ended_idle(self, instance: Instance) -> bool:
        """A limit on its records or its time may have ended it with inputs left."""
        with suppress(IssuaryError):
            beat = read_beat(Layout(self._store, instance.state, instance.writes))
            return beat is None or beat.state == "idle"
        return True

    def _has_got_further(self, watched: _Watched) -> bool:
        before = watched.read_so_far
        with suppress(IssuaryError):
            if watched.instance.state and (state := read_state(self._store, watched.instance.state)):
                watched.read_so_far = state.head.balance.read
        return watched.read_so_far > before

    def _stop(self, watched: _Watched) -> None:
        if watched.running and not watched.is_stopping:
            watched.is_stopping = True
            watched.running.stop()

    def _stop_all(self) -> None:
        for watched in self._all:
            self._stop(watched)
        deadline = time.monotonic() + _TIME_TO_CLOSE_SECS
        for watched in self._all:
            while watched.running and (status := watched.running.poll()) is None:
                if time.monotonic() > deadline:
                    watched.running.kill()
                    status = 1
                    break
                time.sleep(0.05)
            if watched.running and status and status > 0:
                self.faults.append(f"{watched.instance.name} failed while closing")


def _argv(watched: _Watched) -> list[str]:
    instance = watched.instance
    if instance.kind == "script":
        return instance.argv
    poll_secs = _BUCKET_POLL_SECS if bucket_of(instance.state) else _LOCAL_POLL_SECS
    looping = [] if instance.loops else ["--loop-mode", str(poll_secs)]
    return [*instance.argv, *looping, *["--until-idle"] * watched.is_draining]
