"""The base of managers: loop scripts that start jobs, watch them, and carry on where an earlier run stopped."""

import logging
import math
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from issuary import _loggers
from issuary._cloud.job_tags import HANDLED, MARK, NAME_TAG, PARENT_NAME_TAG, RUN_TAG
from issuary._cloud.jobs import ACTIVE, ENDED, STATES, outcome_of
from shub_workflow._flow.children import Children, project_of
from shub_workflow._flow.marks import without_tags_of_one_job
from shub_workflow._flow.verdict import FlowOutcome
from shub_workflow.script import BaseLoopScriptProtocol, JobDict, JobKey, Outcome
from shub_workflow.utils import resolve_project_id

__all__ = ["CachedFinishedJobsMixin", "WorkFlowManager", "WorkFlowManagerProtocol"]

logger = logging.getLogger("shub_workflow.script")

_FIELDS_OF_CHILDREN = (
    *("spider", "spider_args", "job_cmd", "tags", "close_reason", "units", "job_settings", "finished_time"),
    *("scrapystats", MARK, HANDLED),
)


class WorkFlowManagerProtocol(BaseLoopScriptProtocol, Protocol):
    """The base for a mixin of managers. It is empty when the program runs, so that `super()` passes through."""

    if TYPE_CHECKING:
        failed_outcomes: list[str] = ...  # type: ignore[assignment]

        @property
        def max_running_jobs(self) -> int: ...
        @property
        def is_resumed(self) -> bool: ...
        def get_owned_jobs(self, project_id: int | str | None = None, **kwargs: Any) -> Iterator[JobDict]: ...
        def get_finished_owned_jobs(self, project_id: int | str | None = None, **kwargs: Any) -> Iterator[JobDict]: ...
        def resume_running_job_hook(self, job: JobDict) -> None: ...
        def resume_finished_job_hook(self, job: JobDict) -> None: ...


class WorkFlowManager(Children, FlowOutcome, WorkFlowManagerProtocol):
    """A loop script that starts jobs, called its children, and keeps track of them.

    If it is started again with the same name and flow id, it finds its children and resumes.
    """

    flow_id_required = True
    default_max_jobs = 1000
    """The default of `--max-running-jobs`."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._is_new_flow = self._is_resumed = self._may_have_earlier_children = False
        self._searched_projects: set[int | None] = set()
        super().__init__(argv)

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        if not self.name:
            self.argparser.add_argument("name", help="tells this manager's jobs from those of others in the flow")
        self.argparser.add_argument(
            "--max-running-jobs",
            type=int,
            default=self.default_max_jobs,
            metavar="N",
            help="how many jobs may be pending or running at once (default: %(default)s)",
        )

    def parse_args(self) -> Namespace:
        args = super().parse_args()
        self.name = self.name or args.name
        return args

    def set_flow_id_name(self, args: Namespace) -> None:
        super().set_flow_id_name(args)
        self._inherited_tags += tuple(tag for tag in self._tags_at_start if tag.startswith(RUN_TAG))

    def generate_flow_id(self) -> str:
        self._is_new_flow = True
        return super().generate_flow_id()

    @property
    def max_running_jobs(self) -> int:
        """How many jobs may be pending or running at once. It is read in every cycle."""
        limit: int = self.args.max_running_jobs
        return limit

    @property
    def is_resumed(self) -> bool:
        """Whether a manager of this name has run in this flow before."""
        return self._is_resumed

    def wait_for(
        self,
        jobs_keys: str | Iterable[str],
        interval: float = 60,
        timeout: float = math.inf,
        heartbeat: float | None = None,
    ) -> None:
        """Block until the jobs have ended, or for `timeout` seconds.

        It asks every `interval` seconds, and logs a line every `heartbeat` seconds (600 by default).
        """
        keys = [jobs_keys] if isinstance(jobs_keys, str) else list(jobs_keys)
        waited = logged = 0.0
        while keys and waited < timeout:
            time.sleep(interval)
            waited += interval
            while keys and not self.is_running(keys[-1]):
                keys.pop()
            # The platform cancels a job that has logged nothing for an hour.
            if keys and waited - logged >= (heartbeat or 600):
                _loggers.routine.info("Still waiting for job %s.", keys[-1])
                logged = waited

    def resume_workflow(self) -> None:
        """Pass the children of earlier runs to the two resume hooks.

        Called once, before `on_start`, if the manager is resumed or sets `acquire_all_jobs`.
        """
        self._resume_project(self.project_id)

    def resume_running_job_hook(self, job: JobDict) -> None:
        """Called for each pending or running child of an earlier run: once in each run that resumes the flow."""

    def resume_finished_job_hook(self, job: JobDict) -> None:
        """Called for each ended child of an earlier run: once in each run that resumes the flow.

        A project's ended children come newest first, after its running ones.
        """

    def _on_start(self) -> None:
        if not self._is_new_flow:
            self._check_resume_workflow()
        if self.is_resumed or self.acquire_all_jobs:
            self._may_have_earlier_children = True
            self.resume_workflow()
        self._searched_projects.add(self.project_id)
        logger.info("%s %s the flow %s.", self.name, "resumes" if self.is_resumed else "starts", self.flow_id)
        super()._on_start()

    def _check_resume_workflow(self) -> None:
        """Look for an earlier job of this manager, and for children: a run off the cloud leaves no job of its own."""
        self._may_have_earlier_children = True
        own_key = self.get_own_jobkey_from_env()
        for project_id in dict.fromkeys([project_of(own_key) if own_key else self.project_id, self.project_id]):
            for job in self.get_jobs(project_id, state=list(STATES), has_tag=[self._flow_tag], meta=["tags"]):
                tags = job.get("tags", [])
                is_earlier_manager = f"{NAME_TAG}{self.name}" in tags and job.get("state") not in ACTIVE
                self._is_resumed |= is_earlier_manager or f"{PARENT_NAME_TAG}{self.name}" in tags
                if is_earlier_manager:
                    self.add_job_tags(tags=self._tags_to_inherit(tags))
                    return

    def _tags_to_inherit(self, tags: list[str]) -> list[str]:
        """The `key=value` tags of the manager's earlier job, except where its present job has another value."""
        taken = {tag.partition("=")[0] for tag in self._tags_at_start if tag not in tags}
        pairs = (tag for tag in without_tags_of_one_job(tags) if tag.count("=") == 1)
        return [tag for tag in pairs if tag.partition("=")[0] not in taken]

    def _resume_before_using(self, project_id: int | str | None) -> None:
        """Resume the children in another project, before the first job is started there.

        The manager cannot know sooner which other projects an earlier run has used.
        """
        if project_id and self._may_have_earlier_children:
            number = resolve_project_id(project_id)
            if number not in self._searched_projects:
                self._is_resumed |= self._resume_project(number) and not self.acquire_all_jobs

    def _resume_project(self, project_id: int | None) -> bool:
        """Pass the project's children to the resume hooks, and return whether there were any.

        The active ones are listed first, so that a job which ends between the two listings is not missed.
        """
        self._searched_projects.add(project_id)
        known = len(self._is_marked)
        for list_jobs, states, hook in (
            (self.get_owned_jobs, ACTIVE, self.resume_running_job_hook),
            (self.get_finished_owned_jobs, ENDED, self.resume_finished_job_hook),
        ):
            for job in list_jobs(project_id, state=list(states), meta=list(_FIELDS_OF_CHILDREN)):
                if job["key"] not in self._is_marked:
                    self._is_marked[job["key"]] = MARK in job
                    hook(job)
        return len(self._is_marked) > known


class CachedFinishedJobsMixin(WorkFlowManagerProtocol):
    """Makes `is_finished` answer from lists of the children, fetched once for each cycle and project.

    List it before the manager's class among the bases.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._cached_outcomes: dict[JobKey, Outcome] = {}
        self._cached_active_keys: set[JobKey] = set()
        self._cached_projects: set[int] = set()
        super().__init__(*args, **kwargs)

    def update_finished_cache(self, project_id: int) -> None:
        """List the project's children, unless that was done in this cycle."""
        if project_id in self._cached_projects:
            return
        self._cached_projects.add(project_id)
        for job in self.get_owned_jobs(project_id, state=["finished"], meta=["close_reason"]):
            if job["key"] in self._cached_outcomes:
                break
            self._cached_outcomes[job["key"]] = Outcome(outcome_of(job))
        active = self.get_owned_jobs(project_id, state=list(ACTIVE), meta=["tags"])
        self._cached_active_keys.update(job["key"] for job in active)

    def is_finished(self, jobkey: str) -> Outcome | None:
        """The job's close reason, or None. A job that is in no list, such as a deleted one, costs a request."""
        self.update_finished_cache(project_of(jobkey))
        if jobkey in self._cached_outcomes or jobkey in self._cached_active_keys:
            return self._cached_outcomes.get(JobKey(jobkey))
        return super().is_finished(jobkey)

    def base_loop_tasks(self) -> None:
        """Expire the cached lists at the start of each cycle. An override must call this."""
        self._cached_projects.clear()
        self._cached_active_keys.clear()
        super().base_loop_tasks()
