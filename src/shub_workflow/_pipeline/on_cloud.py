"""Instances as jobs of Scrapy Cloud, and the spiders that a pipeline's scripts have scheduled there."""

import os
import time
from typing import Any
from urllib.parse import urlsplit

from shub_workflow._cloud.jobs import ACTIVE, is_script
from shub_workflow._cloud.retries import retrying
from shub_workflow._pipeline.launcher import Log, Running
from shub_workflow._pipeline.plan import Instance
from shub_workflow._signals import stop_request
from shub_workflow.errors import CloudError
from shub_workflow.script import BaseScript, JobDict, JobKey
from shub_workflow.script._jobs import FLOW_TAG


def is_local_cloud() -> bool:
    return urlsplit(os.environ.get("SHUB_STORAGE", "")).hostname == "127.0.0.1"


def _poll_secs() -> float:
    return 0.3 if is_local_cloud() else 5


class Flow(BaseScript):
    """A pipeline's jobs. They are known by their tags, so a launcher takes over those of an earlier one."""

    def __init__(self, project: str | None, flow_id: str) -> None:
        super().__init__([*(["--project-id", project] if project else []), "--flow-id", flow_id])

    def run(self) -> None:
        """The supervisor does the running."""

    def spiders(self, **filters: Any) -> list[JobDict]:
        jobs = self.get_jobs(has_tag=[f"{FLOW_TAG}{self.flow_id}"], meta=["spider", "close_reason"], **filters)
        return [job for job in jobs if not is_script(job["spider"])]

    def active_spiders(self) -> list[JobDict]:
        return self.spiders(state=ACTIVE)

    def start(self, instance: Instance, argv: list[str], log: Log) -> Running:
        tag = f"INSTANCE={self.flow_id}/{instance.name}"
        command = [os.path.basename(instance.script), *argv]

        def active() -> JobKey | None:
            """One that was started with other arguments is ended instead."""
            for job in self.get_jobs(state=ACTIVE, has_tag=[tag], meta=["job_cmd"]):
                if job.get("job_cmd", [])[1:] == argv:
                    return job["key"]
                log(f"replaces job {job['key']}")
                retrying(self.client.get_job(job["key"]).cancel)
                while self.is_running(job["key"]):
                    stop_request.sleep(_poll_secs())
            return None

        # If another launcher is faster, the platform refuses ours as a duplicate.
        key = active() or self.schedule_script(command, tags=[tag]) or active()
        if not key:
            raise CloudError(f"A job just like {instance.name} is active, but is none of this pipeline's. Cancel it.")
        log(f"is job {key}")
        return _Job(self, key, log)


class _Job:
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
            self._log(str(entry.get("message", "")))
            self._logged += 1
        return int(self._flow.is_finished(self._key) not in self._clean_ends) if is_over else None

    def stop(self) -> None:
        self._clean_ends.append("cancelled")
        retrying(self._job.cancel)

    def kill(self) -> None:
        """The platform kills a job that is slow to close."""
