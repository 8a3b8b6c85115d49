"""The queue: which jobs start, and how they end."""

import asyncio
import logging
from typing import Any

from issuary._cloud.jobs import ACTIVE, STATES
from issuary._formats.records import encode_line
from issuary._local.db import Database, Job, JobFilter
from issuary._local.db.jobs import DIED_WITH_SERVER
from issuary._local.db.streams import log_entry
from issuary._local.keys import CloudKeys
from issuary._local.runner.job_process import JobProcess
from issuary._local.runner.project import ScrapyProject
from issuary.errors import CloudError

logger = logging.getLogger("issuary.local")

CANCEL_PATIENCE_SECS = 300
_SHUTDOWN_PATIENCE_SECS = 10
_RUNNER = "jobrunner"


class Runner:
    """Keeps up to `max_jobs` jobs running. While the server runs, only this class changes a job's state."""

    def __init__(self, project: ScrapyProject, database: Database, keys: CloudKeys, port: int, max_jobs: int) -> None:
        self.project = project
        self.database = database
        self.keys = keys
        self._port = port
        self._max_jobs = max_jobs
        self._running: dict[str, tuple[JobProcess, asyncio.Task[None]]] = {}

    def start(self) -> None:
        for job in self.database.find(JobFilter(states=["running"])):
            self.database.append(job.key, "logs", [log_entry(logging.ERROR, DIED_WITH_SERVER)])
            self._end(job.key, "failed")
        self._start_pending()

    async def close(self) -> None:
        """Stop the running jobs, which end as failed. Pending ones wait for the server's next start."""
        self._max_jobs = 0
        for key, (process, _) in self._running.items():
            if not process.imposed_outcome:
                self.database.append(key, "logs", [log_entry(logging.ERROR, DIED_WITH_SERVER)])
            process.stop("failed", _SHUTDOWN_PATIENCE_SECS, "failed")
        await asyncio.gather(*(task for _, task in self._running.values()))

    def is_idle(self) -> bool:
        return not self._running

    def has_room(self) -> bool:
        return len(self._running) < self._max_jobs

    async def schedule(self, project_id: int, spider: str, launch: dict[str, Any], metadata: dict[str, Any]) -> Job:
        if not await self.project.has(spider):
            raise CloudError(f"This project has no {spider}. {self.project.describe_choices(spider)}")
        _check(metadata)
        if self.database.has_active_duplicate(project_id, spider, launch):
            raise CloudError(f"{spider} already scheduled")
        job = self.database.create(project_id, spider, launch, metadata)
        self._start_pending()
        return job

    def change(self, job: Job, changes: dict[str, Any]) -> None:
        """Apply a client's change of metadata or state. A running job that is moved to an end is stopped."""
        _check(changes)
        state = changes.get("state", job.state)
        if state == "pending" and job.state != "pending":
            raise CloudError(f"The local cloud cannot make job {job.key} pending again. Schedule a new one.")
        if state == "finished" and job.state != "finished":
            changes = {"close_reason": job.metadata.get("close_reason", "no_reason"), **changes}
        if state not in ACTIVE and job.state in ACTIVE and job.key in self._running:
            # It ends only with its process, so that nobody takes its items for complete while more arrive.
            outcome = changes.get("close_reason", "cancelled")
            self._running[job.key][0].stop(outcome, CANCEL_PATIENCE_SECS, outcome)
            if state == "finished":
                changes = {**changes, "state": job.state}
        self.database.update(job.key, changes)

    def cancel(self, key: str, caller: str) -> bool:
        job = self.database.job(key)
        if not job or job.state not in ACTIVE:
            return False
        self._record(job, "job:cancelled", caller)
        if key in self._running:
            self._running[key][0].stop("cancelled", CANCEL_PATIENCE_SECS, "cancel_timeout")
        else:
            self._end(key, "cancelled")
        return True

    def _start_pending(self) -> None:
        if (room := self._max_jobs - len(self._running)) > 0:
            for job in self.database.next_to_start(room):
                self.database.update(job.key, {"state": "running", "started_by": _RUNNER})
                self._record(job, "job:started", _RUNNER)
                process = JobProcess(
                    self.database.job(job.key) or job, self.project, self.database, self.keys, self._port
                )
                self._running[job.key] = process, asyncio.create_task(self._run(job, process))

    async def _run(self, job: Job, process: JobProcess) -> None:
        logger.info("%s %s started", job.key, job.spider)
        outcome, status = "failed", 1
        try:
            outcome, status = await process.run()
        except Exception:
            logger.exception("What job %s wrote could not be stored.", job.key)
        del self._running[job.key]
        self._end(job.key, outcome, status)
        logger.info("%s %s ended: %s", job.key, job.spider, outcome)
        self._start_pending()

    def _end(self, key: str, outcome: str, status: int | None = None) -> None:
        if (job := self.database.job(key)) and job.state in ACTIVE:
            self.database.update(key, {"state": "finished", "close_reason": outcome, "exit_status": status})
            self._record(job, "job:completed", _RUNNER)

    def _record(self, job: Job, event: str, user: str) -> None:
        self.database.activity.add(job.project, [encode_line({"event": event, "job": job.key, "user": user})])


def is_list_of_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(member, str) for member in value)


def _check(changes: dict[str, Any]) -> None:
    if changes.get("state", STATES[0]) not in STATES:
        raise CloudError(f"A job's state is one of {', '.join(STATES)}.")
    if not is_list_of_texts(changes.get("tags") or []):
        raise CloudError("A job's tags are a list of texts.")
    if not all(isinstance(changes.get(name) or 0, int) for name in ("items", "logs", "pages", "errors")):
        raise CloudError("A job's items, logs, pages and errors are counts.")
