"""Instances as jobs of Scrapy Cloud, and the spiders that a pipeline's scripts have scheduled there."""

import logging
import os
import re
import time
from functools import partial
from typing import Any

from issuary._cloud.job_tags import FLOW_TAG, MARK
from issuary._cloud.jobs import ACTIVE
from issuary._cloud.retries import retrying
from issuary._dashboard import is_local_cloud
from issuary._exit_statuses import FINISHED_WITH_FAULTS
from issuary._pipeline.events import Event
from issuary._pipeline.launcher import Log, Running
from issuary._pipeline.plan import Instance
from issuary._pipeline.runs import RUN_OPTION
from issuary._signals import stop_request
from issuary.errors import CloudError
from shub_workflow._flow.verdict import CLOSED_WITH_FAULTS
from shub_workflow.script import BaseScript, JobDict, JobKey

_INSTANCE_TAG = "INSTANCE="
_FIELDS = ["spider", "close_reason", "items", "tags", MARK]


def _poll_secs() -> float:
    return 0.3 if is_local_cloud() else 5


def _but_the_run(argv: list[str]) -> list[str]:
    """The arguments without the manager's run, which a launcher on another machine does not know."""
    return [word for word in argv if not word.startswith(RUN_OPTION)]


def _event_of(entry: dict[str, Any]) -> Event:
    """A job's log entry as an event. The entry point puts the logger's name in brackets before a message."""
    message = str(entry.get("message", ""))
    named = re.match(r"\[([\w.]+)\] ", message)
    logger, message = (named[1], message[named.end() :]) if named else ("", message)
    at = entry.get("time", 0) / 1000 or time.time()
    return Event(message, entry.get("level", logging.INFO), logger=logger, at=at)


class Flow(BaseScript):
    """A pipeline's jobs. They are known by their tags, so a launcher takes over those of an earlier one."""

    run_name = "jobs"

    def __init__(self, project: str | None, flow_id: str) -> None:
        super().__init__([*(["--project-id", project] if project else []), "--flow-id", flow_id])

    def run(self) -> None:
        """Do nothing, as the supervisor does the running."""

    def _scheduled(self, **filters: Any) -> list[JobDict]:
        """The spiders and scripts that instances have started, directly or not."""
        jobs = self.get_jobs(has_tag=[f"{FLOW_TAG}{self.flow_id}"], meta=_FIELDS, **filters)
        others = (job for job in jobs if job["key"] != self.get_own_jobkey_from_env())
        return [job for job in others if not any(tag.startswith(_INSTANCE_TAG) for tag in job.get("tags", ()))]

    def active_jobs(self) -> list[JobDict]:
        return self._scheduled(state=ACTIVE)

    def ended_jobs(self, since_ms: int) -> list[JobDict]:
        """The scheduled jobs that have ended since that time, newest first."""
        return self._scheduled(startts=since_ms)

    def start(self, instance: Instance, argv: list[str], log: Log) -> Running:
        tag = f"{_INSTANCE_TAG}{self.flow_id}/{instance.name}"
        command = [os.path.basename(instance.script), *argv]

        def active() -> JobKey | None:
            """The key of the instance's active job. A job that was started with other arguments is cancelled."""
            for job in self.get_jobs(state=ACTIVE, has_tag=[tag], meta=["job_cmd"]):
                if _but_the_run(job.get("job_cmd", [])[1:]) == _but_the_run(argv):
                    return job["key"]
                log(Event(f"replaces job {job['key']}", kind="job").as_line())
                retrying(self.client.get_job(job["key"]).cancel)
                while self.is_running(job["key"]):
                    stop_request.sleep(_poll_secs())
            return None

        # If another launcher is faster, the platform refuses ours as a duplicate.
        key = active() or self.schedule_script(command, tags=[tag]) or active()
        if not key:
            raise CloudError(f"A job just like {instance.name} is active, but is none of this pipeline's. Cancel it.")
        log(Event(f"is job {key}", kind="job").as_line())
        return _InstanceJob(self, key, log)


class _InstanceJob:
    """An instance as a job."""

    def __init__(self, flow: Flow, key: JobKey, log: Log) -> None:
        self._flow, self._key, self._log = flow, key, log
        self._job = flow.client.get_job(key)
        self._clean_ends = ["finished", "no_reason"]
        self._logged = 0
        self._next_look = 0.0

    def poll(self) -> int | None:
        if time.monotonic() < self._next_look:
            return None
        self._next_look = time.monotonic() + _poll_secs()
        is_over = not self._flow.is_running(self._key)
        for entry in retrying(lambda: list(self._job.logs.iter(offset=self._logged))):
            self._log(_event_of(entry).as_line())
            self._logged += 1
        if not is_over:
            return None
        # Only the local cloud is known to keep a job's exit status.
        field = partial(self._flow.get_metadata_key, self._flow.get_job_metadata(self._key))
        if field("exit_status") == FINISHED_WITH_FAULTS or (field("scrapystats") or {}).get(CLOSED_WITH_FAULTS):
            return FINISHED_WITH_FAULTS
        return 0 if self._flow.is_finished(self._key) in self._clean_ends else 1

    def stop(self) -> None:
        self._clean_ends.append("cancelled")
        retrying(self._job.cancel)

    def kill(self) -> None:
        """Do nothing, as the platform kills a job that is slow to close."""
