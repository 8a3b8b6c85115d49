"""The part of `WorkFlowManager` that starts, lists and watches its children."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from issuary._cloud.job_tags import FLOW_TAG, HANDLED, MARK, PARENT_NAME_TAG, RUN_TAG, TASK_TAG, ChildMark, mark_of
from issuary._cloud.jobs import ACTIVE, ENDED, STATES, as_fields, outcome_of, recent_past
from issuary._cloud.retries import is_cloud_error, status_of
from shub_workflow._flow.marks import as_metadata, current_start
from shub_workflow.script import BaseLoopScript, JobDict, JobKey, Outcome

logger = logging.getLogger("shub_workflow.script")

_KEYS_PER_REQUEST = 100  # The keys go into the URL, whose length is limited.


def project_of(jobkey: str) -> int:
    return int(jobkey.partition("/")[0])


class Children(BaseLoopScript):
    """The methods of `WorkFlowManager` that deal with the jobs that it owns."""

    acquire_all_jobs = False
    """Adopt the jobs that managers of this name started in any flow, and not only in this one."""
    dont_acquire_finished_jobs = False
    """Ignore the jobs that ended before the manager started."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._is_marked: dict[str, bool] = {}
        """For each child that was started or resumed, by key, whether its metadata has a `ChildMark`."""
        self._unlisted: set[str] = set()
        self._listed: dict[str, JobDict] = {}
        self._ended_rows: dict[str, JobDict] = {}
        super().__init__(argv)

    def get_owned_jobs(self, project_id: int | str | None = None, **kwargs: Any) -> Iterator[JobDict]:
        """The jobs that managers of this name started in this flow. The keywords are those of `get_jobs`."""
        if "state" not in kwargs or "has_tag" in kwargs:
            raise AssertionError("get_owned_jobs needs `state`, and takes no `has_tag`. For other lists use get_jobs.")
        parent_tag = f"{PARENT_NAME_TAG}{self.name}"
        tag = parent_tag if self.acquire_all_jobs else self._flow_tag
        return (job for job in self.get_jobs(project_id, has_tag=[tag], **kwargs) if parent_tag in job.get("tags", ()))

    def get_finished_owned_jobs(self, project_id: int | str | None = None, **kwargs: Any) -> Iterator[JobDict]:
        """The finished jobs of `get_owned_jobs`, newest first. It is empty with `dont_acquire_finished_jobs`."""
        if self.dont_acquire_finished_jobs:
            return iter(())
        return self.get_owned_jobs(project_id, **{"state": ["finished"], **kwargs})

    @property
    def _flow_tag(self) -> str:
        return next((tag for tag in self._inherited_tags if tag.startswith(RUN_TAG)), f"{FLOW_TAG}{self.flow_id}")

    @property
    def _own_task(self) -> str | None:
        return self.get_keyvalue_job_tag(TASK_TAG.removesuffix("="), self._tags_at_start)

    def _is_of_a_sibling(self, job: JobDict) -> bool:
        """Whether the job belongs to a manager of the same name that runs as another task of the same graph."""
        return self._own_task is not None and mark_of(job).get("manager_task") not in (None, self._own_task)

    def _start_job(self, project: Any, **options: Any) -> str:
        from scrapinghub.client.exceptions import DuplicateJobError

        if (start := current_start.get()) is None:
            return super()._start_job(project, **options)
        fields = start.mark | {"manager_task": self._own_task}
        mark = as_metadata({name: value for name, value in fields.items() if value is not None})
        options["meta"] = as_fields(options.get("meta")) | {MARK: mark}
        find_twin = partial(self._twin, project.key, options["spider"], mark)
        try:
            key = super()._start_job(project, _find_twin=find_twin, **options)
        except Exception as error:
            start.refusal = "duplicate" if isinstance(error, DuplicateJobError) else "error"
            raise
        start.key = JobKey(key)
        self._is_marked[key] = True
        return key

    def _twin(self, project_id: str, spider: str, mark: ChildMark) -> JobKey | None:
        """The key of an unknown child that has this mark.

        A killed manager's last request to start a job may arrive after the next manager has listed the children.
        """
        for filters in ({"state": list(ACTIVE)}, {"state": list(ENDED), "startts": recent_past()}):
            for job in self.get_owned_jobs(project_id, spider=spider, meta=[MARK], **filters):
                is_same = all(mark_of(job).get(field) == mark.get(field) for field in ("id", "after"))
                if is_same and job["key"] not in self._is_marked and not self._is_of_a_sibling(job):
                    return job["key"]
        return None

    def _note_as_handled(self, jobkey: str, added: Iterable[Any] = ()) -> None:
        """Record in a child's metadata that the script's outcome hooks have returned, so a resume skips them."""
        if not self._is_marked.get(jobkey):
            return
        try:
            self._update_metadata(self.get_job_metadata(jobkey), {HANDLED: {"added": as_metadata([*added])}})
        except Exception as error:
            if not is_cloud_error(error):
                raise
            logger.warning(
                "The metadata of job %s takes no note (%s) that its outcome hooks have run, so a resume may call them "
                "again. Check that the API key may write to that job.",
                jobkey,
                status_of(error),
            )

    def _overrides(self, stock: type, *hooks: str) -> bool:
        return any(getattr(getattr(self, hook), "__func__", None) is not getattr(stock, hook) for hook in hooks)

    @contextmanager
    def _watching(self, jobkeys: Iterable[str]) -> Iterator[None]:
        """Within the block, answer the first `is_finished` for each of these jobs from listings of many jobs.

        The listings are fetched at the first such call, so a script that replaces `is_finished` sends no request.
        """
        self._unlisted = set(jobkeys)
        try:
            yield
        finally:
            self._unlisted, self._listed, self._ended_rows = set(), {}, {}

    def _ask_for_outcome(self, jobkey: str) -> Outcome | None:
        from scrapinghub.client.exceptions import NotFound

        if jobkey in self._unlisted:
            neighbours = {key for key in self._unlisted if project_of(key) == project_of(jobkey)}
            self._unlisted -= neighbours
            self._list(project_of(jobkey), neighbours)
        if not (job := self._listed.pop(jobkey, None)):
            with suppress(NotFound):
                metadata = self.get_job_metadata(jobkey)
                if (state := self.get_metadata_key(metadata, "state")) is not None:
                    return self._outcome_in_state(metadata, state)
            job = {"state": "deleted"}
        if job["state"] in ACTIVE:
            return None
        self._ended_rows[jobkey] = job
        return Outcome(outcome_of(job))

    def _list(self, project_id: int, missing: set[str]) -> None:
        def take(jobs: Iterable[JobDict], unless_given: JobDict) -> None:
            """Keep the jobs that are sought. A listing is lazy, so no page is fetched once all are found."""
            jobs = iter(jobs)
            while missing and (job := next(jobs, None)) is not None:
                if job["key"] in missing:
                    missing.remove(job["key"])
                    self._listed[job["key"]] = unless_given | job

        for state in ("running", "pending"):
            take(self.get_owned_jobs(project_id, state=[state], meta=["tags"]), {"state": state})
        keys, fields = sorted(missing), ["close_reason", "scrapystats"]
        for first in range(0, len(keys), _KEYS_PER_REQUEST):
            some = keys[first : first + _KEYS_PER_REQUEST]
            jobs = self.get_jobs(project_id, key=some, count=len(some), state=list(STATES), meta=fields)
            take(jobs, {"state": "finished"})
