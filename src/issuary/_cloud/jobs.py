"""Listing and starting jobs, and reading their metadata, around the traps of the protocol."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from issuary._cloud.retries import Backoff, is_transient, retrying, status_of

ACTIVE = ("pending", "running")
ENDED = ("finished", "deleted")
STATES = (*ACTIVE, *ENDED)
PAGE_SIZE = 1000
RUN_FIELDS = {"project", "spider", "add_tag", "units", "priority", "cmd_args", "job_settings", "meta", "environment"}
"""The fields of a request to run a job. Any other becomes a spider argument."""
REQUEST_MARK = "issuary_request"
"""A key of a job's metadata, with a random value that tells which request started it."""

_CLOCK_TOLERANCE_SECS = 3600

JOBS_CUT_SHORT = "jobs_cut_short"
"""The close reason of a manager that took an outcome such as `shutdown` for a success, and went on."""
FAILED_OUTCOMES = (
    "failed",
    "start_error",
    "killed by oom",
    "cancel_timeout",
    "memusage_exceeded",
    "diskusage_exceeded",
    "closespider_errorcount",
    "robotstxt_denied",
    "banned",
    JOBS_CUT_SHORT,
    # scrapy-zyte-api closes a spider with these.
    "zyte_api_bad_key",
    "zyte_api_suspended_account",
    "failed_forbidden_domain",
    "plugin_conflict",
)
CANCELLED_OUTCOMES = ("cancelled", "cancelled (stalled)", "shutdown")
BAD_OUTCOMES = FAILED_OUTCOMES + CANCELLED_OUTCOMES
"""The close reasons of a job that was cut short by an error or from outside.

Managers have their own list, `failed_outcomes`, which is public and which a script may change.
"""


def is_bad_outcome(outcome: str) -> bool:
    """Whether an error or somebody else ended the job. A cancel may name any cause, as in `cancelled (24h limit)`."""
    return outcome in BAD_OUTCOMES or outcome.startswith("cancelled (")


def is_script(job_name: str) -> bool:
    return job_name.startswith("py:")


def script_job_name(name: str) -> str:
    return f"py:{name.removeprefix('py:').removesuffix('.py')}.py"


def outcome_of(ended_job: Mapping[str, Any]) -> str:
    """The close reason of an ended job, or `deleted` if it was deleted before it got one."""
    return ended_job.get("close_reason") or ("deleted" if ended_job.get("state") == "deleted" else "no_reason")


def recent_past() -> int:
    """A `startts` that is before the present on the platform's clock too."""
    return int((time.time() - _CLOCK_TOLERANCE_SECS) * 1000)


def list_jobs(project: Any, start: int = 0, count: int | None = None, **filters: Any) -> Iterator[dict[str, Any]]:
    """Yield each matching job once, newest first, even if jobs change meanwhile.

    A job that enters another of the wanted states moves to the front, where a listing of several pages has already
    been. Such jobs come last.
    """
    states = filters.get("state") or ()
    seen = set()
    newest = None
    for row in _paged(project, start, count, filters):
        seen.add(row["key"])
        newest = newest or row.get("ts")
        yield row
    if len(seen) >= PAGE_SIZE and not (start or count or isinstance(states, str)) and len(states) > 1 and newest:
        yield from (row for row in _paged(project, 0, None, filters | {"startts": newest}) if row["key"] not in seen)


def _paged(project: Any, start: int, count: int | None, filters: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """List jobs page by page, without missing any when offsets shift because jobs stop matching.

    Pages overlap by one row. If a page does not begin with a row that was seen before, an earlier page is fetched.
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


def as_fields(meta: dict[str, Any] | str | None) -> dict[str, Any]:
    """A new job's metadata as a dict. The client takes either a dict or JSON."""
    return dict(json.loads(meta) if isinstance(meta, str) else meta or {})


def start_job(
    project: Any,
    spider: str,
    meta: dict[str, Any] | str | None = None,
    _find_twin: Callable[[], str | None] = lambda: None,
    **options: Any,
) -> str:
    """Start a job exactly once, and return its key.

    The protocol has no idempotency key. So after a failure that may have been a lost reply, we look for a job with this
    request's random mark. If an earlier run of the caller may have asked for the same job, `_find_twin` returns that
    job's key.
    """
    from scrapinghub.client.exceptions import DuplicateJobError

    mark = os.urandom(8).hex()
    since = recent_past()
    backoff = Backoff()
    may_have_started = False
    marked = as_fields(meta) | {REQUEST_MARK: mark}

    def marked_job() -> str | None:
        rows = list_jobs(project, spider=spider, state=STATES, startts=since, meta=[REQUEST_MARK])
        return next((row["key"] for row in rows if row.get(REQUEST_MARK) == mark), None)

    while True:
        try:
            return str(project.jobs.run(spider, meta=marked, **options).key)
        except DuplicateJobError:
            key = marked_job() if may_have_started else None
            if key := key or _find_twin():
                return key
            raise
        except Exception as error:
            may_have_started = may_have_started or (is_transient(error) and status_of(error) != 429)
            backoff.wait_after(error)
        # The reply that was lost may have been a refusal.
        if may_have_started and (key := marked_job() or _find_twin()):
            return key


def read_metadata(metadata: Any, key: str) -> Any:
    """One field of a job's metadata, or None. The service reports a missing field as null, no reply or a 404."""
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
