"""What `status` can learn of a stage that reads jobs, without asking Scrapy Cloud."""

import os
import re
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from issuary._local.db import Database, JobFilter
from issuary._pipeline.plan import Instance, LocalJobs
from issuary._state.layout import HEAD
from issuary._storage import Stores


def waiting_jobs(jobs: LocalJobs | None) -> dict[str, float] | None:
    """The keys of the jobs that are not consumed, with the times at which they finished. None without a local cloud."""
    if not jobs or not os.path.exists(jobs.database):
        return None
    wanted = JobFilter(jobs.project, jobs.spiders, ["finished"], any_tag=jobs.flow_tags, no_tag=[jobs.consumed_tag])
    with closing(Database(Path(jobs.database))) as database:
        return {job.key: job.ts / 1000 for job in database.find(wanted)}


def in_latest_project(store: Stores, instance: Instance) -> Instance:
    """The instance with the state of the project that was used last.

    A state's name starts with its project, which only `up --on` was told.
    """
    root, name = os.path.split(instance.state)
    project, dot, rest = name.partition(".")
    if instance.kind != "jobs" or not project.isdecimal():
        return instance
    store.check(root)
    alike = re.compile(rf"\d+{re.escape(dot + rest)}")
    folders = [folder for folder in store.list_folder(root).folders if alike.fullmatch(os.path.basename(folder))]
    heads = filter(None, store.each(store.stat, [os.path.join(folder, HEAD) for folder in folders]))
    latest = max(heads, key=lambda head: head.modified, default=None)
    if not latest or (state := os.path.dirname(latest.path)) == instance.state:
        return instance
    return replace(instance, state=state, local_jobs=None)
