import heapq
import math
from collections import defaultdict
from typing import cast

from issuary._cloud.job_tags import mark_of
from issuary._cloud.jobs import ENDED
from shub_workflow.graph.task import TaskId
from shub_workflow.script import JobDict

_Order = tuple[float, int]


class EarlierJobs:
    """The jobs of earlier runs. A resume replays them in the order in which they ended, instead of starting jobs."""

    def __init__(self) -> None:
        self._jobs: dict[TaskId, list[tuple[_Order, JobDict]]] = defaultdict(list)
        self._count = 0
        self._due: list[tuple[_Order, TaskId, list[JobDict]]] = []

    def add(self, job_id: TaskId, job: JobDict) -> None:
        """Add a job of this task or part. Jobs without a time must be added newest first."""
        self._count += 1
        ended_at = job.get("finished_time", job.get("ts", 0)) if job["state"] in ENDED else math.inf
        self._jobs[job_id].append(((cast(float, ended_at), -self._count), job))

    def claim(self, job_id: TaskId) -> None:
        """Set aside for `take_due` the oldest job of a task or part that has become pending, with its retries."""
        if jobs := self._jobs.get(job_id):
            jobs.sort(reverse=True)
            tries = [jobs.pop()]
            while jobs and _is_another_try(jobs[-1][1]):
                tries.append(jobs.pop())
            heapq.heappush(self._due, (tries[-1][0], job_id, [job for _, job in tries]))

    def take_due(self) -> tuple[TaskId, list[JobDict]] | None:
        """Of the jobs that `claim` set aside, remove and return the task and the tries that ended first."""
        return heapq.heappop(self._due)[1:] if self._due else None


def _is_another_try(job: JobDict) -> bool:
    """Whether the job is a retry. If it is not, a route has led back to its task, which then ran anew."""
    mark = mark_of(job)
    return not mark or bool(mark.get("retry_of"))
