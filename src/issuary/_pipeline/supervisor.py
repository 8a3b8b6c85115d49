"""Keeps a pipeline's instances running, and ends them in the right order."""

import logging
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from issuary._exit_statuses import FINISHED_WITH_FAULTS
from issuary._pipeline.events import Event, events_in
from issuary._pipeline.input_folders import reserve_nested_folders
from issuary._pipeline.journal import UpJournal
from issuary._pipeline.launcher import Launcher, Running
from issuary._pipeline.order import Order
from issuary._pipeline.plan import Instance, Pipeline
from issuary._pipeline.runs import Runs
from issuary._rounds.crawl_marks import ask_for_marks
from issuary._signals import Stopped, stop_request
from issuary._state.heartbeat import Beat, read_beat
from issuary._state.layout import Layout
from issuary._state.states import read_state
from issuary._storage import Stores
from issuary._storage.paths import bucket_of
from issuary.errors import IssuaryError, PipelineError

CRASHES_IN_A_ROW = 5
FIRST_PAUSE_SECS = 0.5
_HEALTHY_AFTER_SECS = 60
_TIME_TO_CLOSE_SECS = 300
_LOCAL_POLL_SECS, _BUCKET_POLL_SECS = 1, 10


@dataclass
class _Watched:
    """An instance, and how far it has come."""

    instance: Instance
    before: list["_Watched"]
    running: Running | None = None
    started_at: float = 0
    start_at: float = 0
    crashes: int = 0
    read_so_far: int = 0
    beat_before: float | None = None
    """The time of the last heartbeat of the run before."""
    end_mark: str = ""
    """The file that tells an issuer that its input is complete, if the pipeline is to end."""
    is_draining: bool = False
    """Whether all instances before it have finished, so that it is to read what is left and end."""
    is_finished: bool = False
    retries_rejects: bool = False
    follows: Sequence[str] = ()
    """The states of the stages whose marks it is to read."""


class Supervisor:
    """Starts the instances, restarts them, and tells each when its input is complete."""

    def __init__(
        self,
        pipeline: Pipeline,
        launcher: Launcher,
        journal: UpJournal,
        active_jobs: Callable[[], list[str]],
    ) -> None:
        self._pipeline, self._launcher, self._journal = pipeline, launcher, journal
        self._active_jobs = active_jobs
        self.faults: list[str] = []
        self.finished_with_faults: list[str] = []
        self._store, self._order = Stores(), Order(pipeline.instances)
        self._runs = Runs(pipeline.name)
        self._next_look_at_jobs = 0.0
        self._awaited_job = ""
        by_name = {instance.name: _Watched(instance, []) for instance in pipeline.instances}
        for watched in by_name.values():
            watched.before = [by_name[instance.name] for instance in self._order.waits_for(watched.instance)]
        self._all = list(by_name.values())

    def run(self, until_idle: bool, retry_rejects: bool, check_cloud: Callable[[], None]) -> bool:
        """Run the pipeline. Return whether it ran to its end, rather than until a signal."""
        reserve_nested_folders(self._store, self._order)
        before_trackers = self._order.before_trackers()
        for instance in before_trackers:
            ask_for_marks(self._store, instance.state)
        for watched in self._all:
            watched.retries_rejects = retry_rejects
            if watched.instance.tracks_changes or watched.instance in before_trackers:
                watched.follows = [feeder.state for feeder in self._order.crawl_feeders(watched.instance)]
            if until_idle and watched.instance.kind != "script":
                # The mark lies beside the state, because a stage that was renamed moves its state to that place.
                watched.end_mark = f"{watched.instance.state}.{self._launcher.run_name}.end"
        self._remove_end_marks(self._all)
        with stop_request.listening(interrupts=False):
            try:
                with suppress(Stopped):
                    while not all(watched.is_finished for watched in self._all):
                        check_cloud()
                        for watched in self._all:
                            stop_request.check()
                            self._tend(watched)
                        self._journal.save_if_due()
                        time.sleep(0.05)
                    return True
                return False
            finally:
                stop_request.signal_number = None  # Otherwise the calls that stop the instances would be cut short.
                self._stop_all()
                with suppress(IssuaryError):
                    self._remove_end_marks([watched for watched in self._all if watched.is_draining])

    def abandon_crawls(self) -> None:
        """End the managers' runs, so that the next start does not resume crawls whose jobs are cancelled."""
        for watched in self._all:
            self._runs.end(watched.instance)

    def _remove_end_marks(self, some: list[_Watched]) -> None:
        self._store.each(self._store.delete, [watched.end_mark for watched in some if watched.end_mark])

    def _tend(self, watched: _Watched) -> None:
        if watched.running and (status := watched.running.poll()) is not None:
            watched.running = None
            self._after_end(watched, self._judged(watched, status))
        if watched.end_mark and not watched.is_draining and self._has_all_its_input(watched):
            self._write_end_mark(watched)
        if not watched.running and not watched.is_finished and time.monotonic() >= watched.start_at:
            beat = self._beat(watched)
            watched.beat_before = beat.at if beat else None
            watched.started_at = time.monotonic()
            log = partial(self._log_line, watched.instance)
            self._journal.note_start(watched.instance)
            argv = [*_argv(watched), *self._runs.arguments_for(watched.instance)]
            watched.running = self._launcher.start(watched.instance, argv, log)

    def _log_line(self, instance: Instance, line: str) -> None:
        for event in events_in(line):
            self._journal.add(instance, event)

    def _write_end_mark(self, watched: _Watched) -> None:
        watched.is_draining = True
        self._store.write(watched.end_mark, [b"All stages before this one have closed.\n"])

    def _has_all_its_input(self, watched: _Watched) -> bool:
        if not all(earlier.is_finished for earlier in watched.before):
            return False
        if not _follows_jobs(watched):
            return True
        if time.monotonic() < self._next_look_at_jobs:
            return False
        if active := self._active_jobs():
            self._next_look_at_jobs = time.monotonic() + 1
            if self._awaited_job not in active:
                self._awaited_job = active[-1]
                message = f"goes on until the flow's jobs have ended, such as {active[-1]}."
                self._journal.add(watched.instance, Event(message, kind="waiting"))
        return not active

    def _judged(self, watched: _Watched, status: int) -> int:
        """Correct an issuer's exit status by its state, which tells whether it finished with faults.

        The status alone does not: a hook can exit with 3 too, and a platform can hide it.
        """
        if status == 0 or watched.instance.kind == "script":
            return status
        if self._how_it_ended(watched) not in ("idle", "stopped"):
            return 1 if status == FINISHED_WITH_FAULTS else status
        with suppress(IssuaryError):
            if (state := read_state(self._store, watched.instance.state)) and state.head.refused:
                return FINISHED_WITH_FAULTS
        return status

    def _after_end(self, watched: _Watched, status: int) -> None:
        instance, now = watched.instance, time.monotonic()
        if status in (0, FINISHED_WITH_FAULTS):
            # A limit on an issuer's records or its time may have ended it with inputs left.
            watched.is_finished = instance.kind == "script" or (
                watched.is_draining and self._how_it_ended(watched) in (None, "idle")
            )
            watched.retries_rejects = False
            if watched.is_finished:
                self._runs.end(instance)
                self._journal.note_finish(instance, has_faults=bool(status))
                if status:
                    self.finished_with_faults.append(instance.name)
            # An instance that should drain, and neither does so nor gets further, would be restarted for ever.
            if watched.is_finished or not watched.is_draining or self._has_got_further(watched):
                watched.crashes, watched.start_at = 0, now + FIRST_PAUSE_SECS
                return
        if now - watched.started_at > _HEALTHY_AFTER_SECS or self._has_got_further(watched):
            watched.crashes = 0
        watched.crashes += 1
        crash = self._journal.note_crash(instance, status, is_final=watched.crashes >= CRASHES_IN_A_ROW)
        if watched.crashes >= CRASHES_IN_A_ROW:
            cause = f" ({crash.summary})" if crash.error else ""
            raise PipelineError(
                f"Giving up: {instance.name} has crashed {watched.crashes} times in a row, last with status {status}"
                f"{cause}. Nothing is lost: put that right and start again."
            )
        pause = FIRST_PAUSE_SECS * 2 ** (watched.crashes - 1)
        watched.start_at = now + pause
        message = f"ended with status {status}, and starts again in {pause:g} s."
        self._journal.add(instance, Event(message, logging.WARNING, "crashed"))

    def _how_it_ended(self, watched: _Watched) -> str | None:
        """The state in the instance's last heartbeat, or None if its last run left no heartbeat."""
        beat = self._beat(watched)
        return beat.state if beat and beat.at != watched.beat_before else None

    def _beat(self, watched: _Watched) -> Beat | None:
        with suppress(IssuaryError):
            if watched.instance.state:
                return read_beat(Layout(self._store, watched.instance.state, watched.instance.writes))
        return None

    def _has_got_further(self, watched: _Watched) -> bool:
        before = watched.read_so_far
        with suppress(IssuaryError):
            if watched.instance.state and (state := read_state(self._store, watched.instance.state)):
                watched.read_so_far = state.head.balance.read
        return watched.read_so_far > before

    def _stop_all(self) -> None:
        for watched in self._all:
            if watched.running:
                watched.running.stop()
        deadline = time.monotonic() + _TIME_TO_CLOSE_SECS
        for watched in self._all:
            while watched.running and (status := watched.running.poll()) is None:
                if time.monotonic() > deadline:
                    watched.running.kill()
                    status = 1
                    break
                time.sleep(0.05)
            # An instance that has not begun its work yet dies of the signal.
            if (
                watched.running
                and status
                and self._judged(watched, status) not in (FINISHED_WITH_FAULTS, -signal.SIGTERM)
            ):
                self.faults.append(f"{watched.instance.name} failed while closing")


def _follows_jobs(watched: _Watched) -> bool:
    return not watched.before or any(earlier.instance.kind == "script" for earlier in watched.before)


def _argv(watched: _Watched) -> list[str]:
    instance = watched.instance
    if instance.kind == "script":
        return instance.argv
    poll_secs = _BUCKET_POLL_SECS if bucket_of(instance.state) else _LOCAL_POLL_SECS
    looping = [] if instance.loops else ["--loop-mode", str(poll_secs)]
    retrying = ["--retry-rejects"] if watched.retries_rejects else []
    following = [f"--follows={state}" for state in watched.follows]
    ending = ["--end-mark", watched.end_mark] if watched.end_mark else []
    return [*instance.argv, *looping, *retrying, *following, *ending]
