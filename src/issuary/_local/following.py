"""Running a job from the command line: start it, show its log, and wait for all that it sets off."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from issuary._cloud.client import build_client
from issuary._cloud.jobs import ACTIVE, start_job
from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary._cloud.retries import is_cloud_error, single_attempt
from issuary._local.browsing import EntryFilter
from issuary._local.db import Database, Job, JobFilter
from issuary._local.sharing import lock_file, try_lock, using_cloud
from issuary._signals import stop_request
from issuary.errors import CloudError, ConfigurationError

_POLL_SECS = 0.05


def run_and_follow(
    home: LocalHome,
    spider: str,
    options: dict[str, Any],
    show_log: Callable[[str], None],
    show_end: Callable[[Job], None],
) -> tuple[list[Job], int | None]:
    """Run a job, and return it and its descendants once they have ended, with the number of any signal.

    If this is cut short in any way, those jobs are cancelled.
    """
    with using_cloud(home), closing(Database(home.database)) as database:
        os.environ.update(home.variables())
        client = build_client()
        with stop_request.listening(interrupts=False), single_attempt():
            key = _start(client.get_project(LOCAL_PROJECT_ID), spider, options)
            ended: set[str] = set()
            cancelled: set[str] = set()
            shown = 0

            def cancel_the_rest(family: list[Job]) -> None:
                for job in family:
                    if job.state in ACTIVE and job.key not in cancelled and home.serving_port():
                        cancelled.add(job.key)
                        client.get_job(job.key).cancel()

            try:
                while True:
                    is_served = home.serving_port() is not None
                    family = _family(database, key)
                    for _, entry in EntryFilter().of_log(database.read(key, "logs", shown)):
                        show_log(entry.as_text())
                        shown += 1
                    for job in family:
                        if job.state not in ACTIVE and job.key not in ended:
                            ended.add(job.key)
                            show_end(job)
                    if len(ended) == len(family):
                        return family, stop_request.signal_number
                    if not is_served:
                        raise CloudError(f"The local cloud ended before job {key} and its children. Run it again.")
                    if stop_request.signal_number:
                        cancel_the_rest(family)
                    time.sleep(_POLL_SECS)
            finally:
                cancel_the_rest(_family(database, key))


def cancel_job(home: LocalHome, key: str) -> None:
    """Cancel a job. With no cloud serving, this ends a pending job, which the next cloud would otherwise start."""
    no_such_job = ConfigurationError(f"The local cloud has no pending or running job {key}. See `issuary jobs`.")
    if not home.database.exists():
        raise no_such_job
    with closing(Database(home.database)) as database, lock_file(home) as lock:
        is_served = not try_lock(lock)
        job = database.job(key)
        if job is None or job.state not in (ACTIVE if is_served else ["pending"]):
            raise no_such_job
        if is_served:
            os.environ.update(home.variables())
            build_client().get_job(key).cancel()
        else:
            database.update(key, {"state": "finished", "close_reason": "cancelled"})


def _family(database: Database, key: str) -> list[Job]:
    """The job, and then those that it scheduled, directly or not."""
    first = database.job(key)
    assert first is not None
    family = {key: first}
    later = database.find(JobFilter(since=first.metadata["pending_time"]))
    for job in sorted(later, key=lambda job: job.metadata.get("pending_time", 0)):
        if job.metadata.get("scheduled_by") in family:
            family[job.key] = job
    return list(family.values())


def _start(project: Any, spider: str, options: dict[str, Any]) -> str:
    try:
        return start_job(project, spider, **options)
    except Exception as error:
        if not is_cloud_error(error):
            raise
        if "already scheduled" in str(error):
            raise CloudError(
                f"{spider} is already pending or running with these arguments: see `issuary jobs` and `issuary cancel`."
            ) from None
        raise ConfigurationError(str(error)) from None
