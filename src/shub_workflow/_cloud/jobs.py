"""Listing and starting jobs, and reading their metadata, around the traps of the protocol."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shub_workflow._cloud.retries import Backoff, is_transient, retrying, status_of

ACTIVE = ("pending", "running")
STATES = (*ACTIVE, "finished", "deleted")
PAGE_SIZE = 1000
RUN_FIELDS = {"project", "spider", "add_tag", "units", "priority", "cmd_args", "job_settings", "meta", "environment"}
"""The fields of a request to run a job. Any other becomes a spider argument."""
REQUEST_MARK = "issuary_request"
"""A key of a job's metadata, with a random value that tells which request started it."""

_CLOCK_TOLERANCE_SECS = 3600


def is_script(job_name: str) -> bool:
    return job_name.startswith("py:")


def script_job_name(name: str) -> str:
    return f"py:{name.removeprefix('py:').removesuffix('.py')}.py"


def list_jobs(project: Any, start: int = 0, count: int | None = None, **filters: Any) -> Iterator[dict[str, Any]]:
    """Each matching job once, newest first, even if the caller changes jobs so that they no longer match.

    Pages are addressed by offset, and offsets then shift. So each page must begin with a row that was seen before,
    or else an earlier page is asked for.
    """
    seen: set[str] = set()
    offset = start
    while count is None or len(seen) < count:
        size = PAGE_SIZE if count is None or seen else min(PAGE_SIZE, count)
        page = retrying(lambda: list(project.jobs.iter(start=offset, count=size, **filters)))  # noqa: B023
        if offset > start and not (page and page[0]["key"] in seen):
            offset = max(start, offset - PAGE_SIZE + 1)
            continue
        for row in page:
            if row["key"] not in seen and len(seen) != count:
                seen.add(row["key"])
                yield row
        if len(page) < size:
            return
        offset += len(page) - 1


def start_job(project: Any, spider: str, meta: dict[str, Any] | str | None = None, **options: Any) -> str:
    """The protocol has no idempotency key, so after a failure that may have been a lost reply we look for our mark."""
    from scrapinghub.client.exceptions import DuplicateJobError

    mark, began, backoff, may_have_started = os.urandom(8).hex(), time.time(), Backoff(), False
    marked = {**(json.loads(meta) if isinstance(meta, str) else meta or {}), REQUEST_MARK: mark}

    def marked_job() -> str | None:
        since = int((began - _CLOCK_TOLERANCE_SECS) * 1000)
        rows = list_jobs(project, spider=spider, state=STATES, startts=since, meta=[REQUEST_MARK])
        return next((row["key"] for row in rows if row.get(REQUEST_MARK) == mark), None)

    while True:
        try:
            return str(project.jobs.run(spider, meta=marked, **options).key)
        except DuplicateJobError:
            if may_have_started and (key := marked_job()):
                return key
            raise
        except Exception as error:
            may_have_started = may_have_started or (is_transient(error) and status_of(error) != 429)
            backoff.wait_after(error)
        if may_have_started and (key := marked_job()):
            return key


def read_metadata(metadata: Any, key: str) -> Any:
    """None for a field that the job lacks, which the service may say with null, an empty reply or a 404."""
    from scrapinghub.client.exceptions import NotFound

    def read() -> Any:
        with suppress(StopIteration):
            try:
                return metadata.get(key)
            except NotFound:
                # Every job has a state, so this raises again if it is the job that is missing.
                if key == "state" or metadata.get("state") is None:
                    raise
        return None

    return retrying(read)
