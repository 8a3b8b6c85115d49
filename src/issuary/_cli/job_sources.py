"""Where `issuary jobs`, `log` and `items` look: the local cloud's database, or a project of Scrapy Cloud."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol

from issuary._cloud.client import build_client
from issuary._cloud.jobs import STATES, list_jobs, read_metadata
from issuary._cloud.local_home import LocalHome
from issuary._cloud.retries import retrying, status_of
from issuary._local.browsing import as_it_stands
from issuary._local.db import Database, JobFilter
from issuary.errors import ConfigurationError
from shub_workflow.utils import resolve_project_id

_LISTED_FIELDS = ["spider", "tags", "close_reason", "items", "errors", "spider_args", "job_cmd"]
_LISTED_FIELDS += [f"{state}_time" for state in STATES]


class JobStore(Protocol):
    """The jobs of one cloud."""

    poll_secs: float

    def find(self, wanted: JobFilter, count: int | None) -> list[dict[str, Any]]:
        """The metadata of the jobs that changed their state last, with the time of that change as `ts`."""

    def state_of(self, key: str) -> str:
        """The job's state. Raises `ConfigurationError` if there is no such job."""

    def size(self, key: str, kind: str) -> int: ...

    def read(self, key: str, kind: str, start: int) -> Iterator[bytes]:
        """Yield the job's items or log entries from `start` on, in chunks of whole JSON lines."""


def source_for(project: str | None) -> JobStore:
    return _DatabaseJobs(LocalHome()) if project in (None, "local") else _CloudJobs(resolve_project_id(project))


class _DatabaseJobs:
    """The local cloud's database, which needs no server."""

    poll_secs = 0.1

    def __init__(self, home: LocalHome) -> None:
        self._home = home
        self._database = Database(home.database) if home.database.exists() else None

    def find(self, wanted: JobFilter, count: int | None) -> list[dict[str, Any]]:
        is_served = self._home.serving_port() is not None
        wanted = replace(wanted, running_have_died=not is_served)
        jobs = self._database.find(wanted, count=count or -1) if self._database else []
        return [as_it_stands(job, is_served).described() | {"ts": job.ts} for job in jobs]

    def state_of(self, key: str) -> str:
        is_served = self._home.serving_port() is not None
        if not self._database or not (job := self._database.job(key)):
            raise ConfigurationError(f"The local cloud has no job {key}. See `issuary jobs`.")
        return as_it_stands(job, is_served).state

    def size(self, key: str, kind: str) -> int:
        assert self._database
        return self._database.totals(key, kind).count

    def read(self, key: str, kind: str, start: int) -> Iterator[bytes]:
        assert self._database
        return self._database.read(key, kind, start)


class _CloudJobs:
    """A project, through the official client and the endpoints of the environment."""

    poll_secs = 3.0

    def __init__(self, project_id: int) -> None:
        self._project_id, self._client = project_id, build_client()

    def find(self, wanted: JobFilter, count: int | None) -> list[dict[str, Any]]:
        """List jobs, and filter here what the platform cannot: several spiders, all of several tags, and outcomes."""
        project = self._client.get_project(self._project_id)
        found: list[dict[str, Any]] = []
        filters = {"has_tag": wanted.all_tags[:1], "lacks_tag": wanted.no_tag, "state": wanted.states or STATES[:3]}
        asked = {name: list(values) for name, values in filters.items() if values}
        times = {name: time for name, time in (("startts", wanted.since), ("endts", wanted.before)) if time}
        for spider in [{"spider": name} for name in dict.fromkeys(wanted.spiders)] or [{}]:
            parameters: dict[str, Any] = {**asked, **times, **spider}
            rows = list_jobs(project, meta=_LISTED_FIELDS, **parameters)
            tagged = (row for row in rows if set(wanted.all_tags) <= set(row.get("tags", ())))
            chosen = (row for row in tagged if not wanted.outcomes or row.get("close_reason") in wanted.outcomes)
            found += islice(chosen, count)
        return sorted(found, key=lambda job: -job["ts"])[:count]

    def state_of(self, key: str) -> str:
        if not re.fullmatch(rf"{self._project_id}/\d+/\d+", key):
            raise ConfigurationError(f"{key} is no key of this project. One looks like {self._project_id}/2/3.")
        try:
            state = read_metadata(self._client.get_job(key).metadata, "state")
        except Exception as error:
            if status_of(error) != 404:
                raise
            state = None
        if not state:
            raise ConfigurationError(f"There is no job {key}. See `issuary jobs --project-id {self._project_id}`.")
        return str(state)

    def size(self, key: str, kind: str) -> int:
        stats = retrying(getattr(self._client.get_job(key), kind).stats)
        return int(stats.get("totals", {}).get("input_values", 0))

    def read(self, key: str, kind: str, start: int) -> Iterator[bytes]:
        for entry in getattr(self._client.get_job(key), kind).iter(start=f"{key}/{start}"):
            entry.pop("_key", None)
            yield json.dumps(entry).encode() + b"\n"
