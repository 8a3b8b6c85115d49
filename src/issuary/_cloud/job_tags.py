"""The tags and metadata that say why a job was started. A manager keeps no other state than these."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict, cast

FLOW_TAG, NAME_TAG, PARENT_NAME_TAG = "FLOW_ID=", "NAME=", "PARENT_NAME="
TASK_TAG = "TASK_ID="
RETRIED_FROM_TAG = "RETRIED_FROM="
RUN_TAG = "FLOW_RUN="
"""The tag that tells apart the runs of a flow whose id is reused. A manager with it owns only jobs that have it."""

MARK = "issuary_child"
"""The metadata field for a `ChildMark`. It is sent with the request that starts the job, so no child lacks it."""
HANDLED = "issuary_handled"
"""The metadata field that says that the script's outcome hooks have returned, and lists the jobs they added."""


class ChildMark(TypedDict, total=False):
    """Why a child was started."""

    id: str
    """The unique id of a spider's job, or the id of a graph's task or part."""
    after: str | None
    """The job before this one, which tells apart jobs that have the same id."""
    retry_of: str | None
    """The key of the failed job that this one makes up for."""
    manager_task: str | None
    """The manager's own task id, if a graph started it."""
    command: str
    """A hash of the arguments of a `CrawlManager`."""
    override: dict[str, Any]
    """The parameters of a spider's job, as the manager's hooks get them."""
    resources: int
    """The index of the set of resources that the job holds, among its task's alternatives."""
    graph: dict[str, dict[str, list[str]]]
    """The tasks that follow each outcome of each task, for the web page. It is left out while it has not changed."""


def mark_of(job: Mapping[str, Any]) -> ChildMark:
    """The job's `ChildMark`. It is empty for a clone, and for a job that shub-workflow started."""
    return cast(ChildMark, job.get(MARK) or {})


def made_up_for(job: Mapping[str, Any]) -> set[str]:
    """The keys of the jobs that this one retries or is a clone of."""
    keys = {tag.partition("=")[2] for tag in job.get("tags", ()) if tag.startswith((RETRIED_FROM_TAG, "ClonedFrom="))}
    return {key for key in (*keys, mark_of(job).get("retry_of")) if key}


def retried_keys(jobs: Iterable[Mapping[str, Any]]) -> set[str]:
    """The keys of the jobs whose failure is not final, as one of these took their place."""
    return {key for job in jobs for key in made_up_for(job)}


def tag_value(tags: Iterable[str], prefix: str) -> str | None:
    """The rest of the first tag that starts with a prefix such as `FLOW_ID=`."""
    return next((tag.removeprefix(prefix) for tag in tags if tag.startswith(prefix)), None)
