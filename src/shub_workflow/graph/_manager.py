import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from issuary._cloud.job_tags import HANDLED, TASK_TAG, ChildMark, mark_of
from issuary._cloud.jobs import ACTIVE, outcome_of
from shub_workflow import graph
from shub_workflow._flow.marks import starting
from shub_workflow.graph._definition import GraphDefinition
from shub_workflow.graph._history import EarlierJobs
from shub_workflow.graph._types import PendingJobDict
from shub_workflow.graph.task import RETRY, GraphManagerProtocol, ResourcesDict, TaskId
from shub_workflow.script import JobDict, JobKey, Outcome

logger = logging.getLogger("shub_workflow.graph")

_MOST_TASKS_DRAWN, _LONGEST_ROUTES = 200, 15_000
"""The limits on the routes that go into a job's mark. The request that starts the job has a limited size."""


@dataclass
class _ActiveTask:
    """A task that has started, until its last part has ended."""

    open_jobs: set[TaskId]
    demand_of_a_job: list[ResourcesDict]
    after_success: list[str] = field(default_factory=list)
    after_failure: list[str] | None = None
    """The tasks that follow the failure. None unless a part has failed for good."""


class GraphManager(GraphDefinition, GraphManagerProtocol):
    """Runs the tasks of `configure_workflow` in their order, with retries, waits and shared resources."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self.pending_jobs: dict[TaskId, PendingJobDict] = {}
        self._running_jobs: dict[TaskId, JobKey] = {}
        self._active_tasks: dict[TaskId, _ActiveTask] = {}
        self._ended_tasks: set[TaskId] = set()
        self._last_keys: dict[TaskId, JobKey] = {}
        self._waiting_since: dict[TaskId, float] = {}
        self._refusals: Counter[TaskId] = Counter()
        self._history = EarlierJobs()
        self._marked_routes: dict[str, dict[str, list[str]]] = {}
        super().__init__(argv)

    def on_start(self) -> None:
        """Make the starting tasks pending, and replay any earlier run. Called once. An override must call this."""
        if not self.jobs_graph:
            self.argparser.error("the graph is empty. Return the root tasks from configure_workflow.")
        if not self.args.starting_job:
            self.argparser.error("say where to start, with --root-jobs or --starting-job.")
        for task_id in self.args.starting_job:
            self.get_jobdict(task_id)
            self._progress.reach(task_id)
        super().on_start()
        self._advance()

    def workflow_loop(self) -> bool:
        """Check which jobs have ended, and start those that can. Return False once none is pending or running."""
        self.check_running_jobs()
        self.run_pending_jobs()
        return bool(self.pending_jobs or self._running_jobs)

    def check_running_jobs(self) -> None:
        """Ask `is_finished` for each running job. The tasks that follow those that have ended become pending."""
        with self._watching(self._running_jobs.values()):
            for job, key in list(self._running_jobs.items()):
                if (outcome := self.is_finished(key)) is not None:
                    del self._running_jobs[job]
                    self._resources.release(job)
                    logger.info('Job "%s/%s" (%s) has ended: %s.', self.name, job, key, outcome)
                    self._follow_outcome(job, key, outcome, self._ended_rows.get(key, {}))
        self._advance()

    def run_pending_jobs(self) -> None:
        """Start each pending job that has nothing to wait for, in the order of their ids, up to the limit."""
        self._start_what_can()
        while self.pending_jobs and not self._running_jobs and all(p["wait_for"] for p in self.pending_jobs.values()):
            self._stop_waiting_in_vain()
            self._start_what_can()

    def run_job(self, job: TaskId, is_retry: bool = False) -> JobKey | None:
        """Schedule a task or one of its parts, and return the job's key. Called for each try.

        If it returns None, the task stays pending and is tried in a later cycle, until the manager gives it up.
        """
        return self._task_of(job).run(self, is_retry, self.get_jobdict(job).get("index"))

    def handle_retry(self, job: TaskId, outcome: str) -> bool:
        """Make a task or a part pending again if it has a retry left, and return whether it did.

        Called when a job ends with an outcome that `on_finish` routes to `retry`. A resume can call it again for the
        task's last job.
        """
        entry = self.get_jobdict(job)
        if entry["retries"] <= 0 or (self._was_ended_on_purpose(outcome) and outcome not in entry["on_finish"]):
            return False
        entry["retries"] -= 1
        logger.warning('Job "%s/%s" is retried. Retries left after this: %d.', self.name, job, entry["retries"])
        self._make_pending(job, is_retry=True)
        return True

    def bad_outcome_hook(self, task_id: TaskId, jobid: JobKey, outcome: Outcome) -> None:
        """Called when a task or a part has failed and is not retried.

        A resume calls it again only if the manager was killed before it had recorded the call.
        """

    def get_running_jobid(self, task_id: str) -> JobKey:
        """The key of the running job of a task or a part. Raises `KeyError` if it has none."""
        return self._running_jobs[TaskId(task_id)]

    def get_job_taskid(self, job: JobDict) -> TaskId | None:
        """The id of the task or part that a job from `get_jobs` ran for, or None."""
        tagged = self.get_keyvalue_job_tag(TASK_TAG.removesuffix("="), job.get("tags", ()))
        # A task of the script's own class may not tag its jobs.
        return TaskId(found) if (found := tagged or mark_of(job).get("id")) else None

    def resume_running_job_hook(self, job: JobDict) -> None:
        """Keep an active job of an earlier run, for `on_start` to replay. An override must call this."""
        self._remember(job | {"state": "running"})

    def resume_finished_job_hook(self, job: JobDict) -> None:
        """Keep an ended job of an earlier run, for `on_start` to replay. An override must call this."""
        self._remember(job | {"state": job.get("state", "finished")})

    def _remember(self, job: JobDict) -> None:
        if (job_id := self.get_job_taskid(job)) and not self._is_of_a_sibling(job):
            self._history.add(job_id, job)

    def _advance(self) -> None:
        """Make the due tasks pending. Where an earlier run has started one, its job is taken instead."""
        while True:
            if (task_id := self._progress.take_due()) is not None:
                self._begin(task_id)
            elif earlier := self._history.take_due():
                self._replay(*earlier)
            else:
                return

    def _begin(self, task_id: TaskId) -> None:
        task = self._tasks[task_id]
        jobs = self._jobs_of(task)
        self._resume_before_using(task.project_id)
        wanted = [job for job in jobs if job not in self.args.skip_job]
        self._active_tasks[task_id] = _ActiveTask(set(wanted), task.get_required_resources(partial=True))
        self._ended_tasks.discard(task_id)
        for job in wanted:
            self._forget_fault(job)
            self._make_pending(job)
            self._history.claim(job)
        if not jobs:
            self._fail(task_id, task_id, "has no command, as its template gave no line")
        if not wanted:
            self._end_task(task_id)

    def _make_pending(self, job: TaskId, is_retry: bool = False) -> None:
        entry = self.jobs_graph[job]
        self.pending_jobs[job] = {
            "wait_for": set() if is_retry else {task for task in entry["wait_for"] if task not in self._ended_tasks},
            "is_retry": is_retry,
            "wait_time": None if is_retry else entry["wait_time"],
        }
        if "origin" in entry:
            self.pending_jobs[job]["origin"] = entry["origin"]

    def _replay(self, job: TaskId, tries: list[JobDict]) -> None:
        del self.pending_jobs[job]
        entry, last = self.jobs_graph[job], tries[-1]
        entry["retries"] = max(0, entry["retries"] - len(tries) + 1)
        for one in tries:
            self._record(job, one["key"])
        if last["state"] in ACTIVE:
            demand = self._demand_of(job)
            held = mark_of(last).get("resources")
            if held is None:
                held = self._resources.first_that_fits(demand) or 0
            self._hold(job, last["key"], held)
        else:
            self._follow_outcome(job, last["key"], Outcome(outcome_of(last)), last)

    def _record(self, job: TaskId, key: JobKey) -> None:
        self._last_keys[job] = key
        self._task_of(job).append_jobid(key)

    def _demand_of(self, job: TaskId) -> list[ResourcesDict]:
        return self._active_tasks[self._task_of(job).task_id].demand_of_a_job

    def _hold(self, job: TaskId, key: JobKey, alternative: int) -> None:
        self._running_jobs[job] = key
        self._resources.take(job, self._demand_of(job), alternative)

    def _start_what_can(self) -> None:
        limit = self.max_running_jobs
        for job in sorted(self.pending_jobs):
            if self._has_waited(job) and len(self._running_jobs) < limit:
                alternative = self._resources.first_that_fits(self._demand_of(job))
                if alternative is not None:
                    self._start(job, alternative)
        self._advance()

    def _has_waited(self, job: TaskId) -> bool:
        pending = self.pending_jobs[job]
        if pending["wait_for"]:
            return False
        if pending["wait_time"]:
            if job not in self._waiting_since:
                self._waiting_since[job] = graph.time()
            if graph.time() - self._waiting_since[job] < pending["wait_time"]:
                return False
            pending["wait_time"] = None
            del self._waiting_since[job]
        return True

    def _start(self, job: TaskId, alternative: int) -> None:
        is_retry = self.pending_jobs[job]["is_retry"]
        last = self._last_keys.get(job)
        mark: ChildMark = {"id": job, "after": last, "retry_of": last if is_retry else None, "resources": alternative}
        routes = self._routes() if len(self._tasks) <= _MOST_TASKS_DRAWN else {}
        if routes != self._marked_routes and len(str(routes)) <= _LONGEST_ROUTES:
            mark["graph"] = routes
        with starting(mark) as start:
            key = start.record_key(self.run_job(job, is_retry))
        if key:
            self._marked_routes = routes
        if key is None:
            self._refusals[job] += 1
            if not start.is_hopeless(self._refusals[job]):
                return
        del self.pending_jobs[job], self._refusals[job]
        if key is None:
            self._fail(self._task_of(job).task_id, job, "could not be scheduled")
            self._end_job(job, self.jobs_graph[job]["on_finish"].get("failed", []))
        else:
            self._record(job, key)
            self._hold(job, key, alternative)

    def _stop_waiting_in_vain(self) -> None:
        """End the waits of one task. No job is running, so the tasks that it waits for would never end."""
        waits = {job: pending["wait_for"] for job, pending in self.pending_jobs.items()}
        if not (free := [job for job, awaited in waits.items() if awaited.isdisjoint(self._active_tasks)]):
            cycle = ", ".join(f"{job} waits for {sorted(awaited)}" for job, awaited in waits.items())
            raise RuntimeError(f"Tasks wait in a cycle: {cycle}. Remove one of these waits.")
        ahead = self._progress.ahead()  # These may still run once another task is freed, so prefer other waits.
        first = min(free, key=lambda job: (not waits[job].isdisjoint(ahead), job))
        logger.warning("Task %s stops waiting for %s, as nothing runs.", first, ", ".join(sorted(waits[first])))
        for job in self._active_tasks[self._task_of(first).task_id].open_jobs:
            waits[job].clear()

    def _follow_outcome(self, job: TaskId, key: JobKey, outcome: Outcome, row: Mapping[str, Any]) -> None:
        """Retry an ended job, or follow its route. `row` is what a listing gave for it, and may be empty."""
        routes = self.jobs_graph[job]["on_finish"]
        has_failed = self._is_failure(outcome)
        targets = routes.get(outcome, routes.get("failed" if has_failed else "default", []))
        if RETRY in targets:
            if self.handle_retry(job, outcome):
                if job not in self.pending_jobs:
                    self._end_job(job, [])  # The script has dealt with it in a way of its own.
                return
            has_failed = True
            if targets == [RETRY]:
                targets = routes.get("failed", [])
        if has_failed:
            self._fail(self._task_of(job).task_id, job, f"ended with {outcome!r}, as job {key}")
            if HANDLED not in row:
                self.bad_outcome_hook(job, key, outcome)
                if self._overrides(GraphManager, "bad_outcome_hook"):
                    self._note_as_handled(key)
        elif self._was_cut_short(outcome, row.get("scrapystats")):
            self._cut_short[job] = f"task {job} ended with {outcome!r}, as job {key}"
        self._end_job(job, targets)

    def _fail(self, task_id: TaskId, job: TaskId, what_happened: str) -> None:
        self._failures[job] = f"task {job} {what_happened}"
        logger.error("Task %s %s.", job, what_happened)
        active = self._active_tasks[task_id]
        active.after_failure = active.after_failure or []

    def _end_job(self, job: TaskId, targets: list[str]) -> None:
        task_id = self._task_of(job).task_id
        active = self._active_tasks[task_id]
        if job in self._failures and active.after_failure is not None:
            active.after_failure += targets
        else:
            active.after_success += targets
        active.open_jobs.remove(job)
        if not active.open_jobs:
            self._end_task(task_id)

    def _end_task(self, task_id: TaskId) -> None:
        active = self._active_tasks.pop(task_id)
        self._ended_tasks.add(task_id)
        for pending in self.pending_jobs.values():
            pending["wait_for"].discard(task_id)
        named = active.after_success if active.after_failure is None else active.after_failure
        targets = [TaskId(name) for name in dict.fromkeys(named) if name != RETRY and not self.args.only_starting_jobs]
        for unknown in (target for target in targets if target not in self._tasks):
            self._failures[unknown] = f"on_finish of task {task_id} names {unknown!r}, which is not in the graph"
        known = [target for target in targets if target in self._tasks]
        self._progress.end(task_id, known, has_failed=active.after_failure is not None)

    def _count_jobs_left(self) -> tuple[int, int]:
        return len(self.pending_jobs) + len(self._progress.ahead()), len(self._running_jobs)
