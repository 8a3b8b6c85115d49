"""The part of `GeneratorCrawlManager` that chooses a cycle's jobs: delayed ones, added ones, and then new ones."""

import abc
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, cast

from shub_workflow.crawl._backlog import Backlog, PlannedJob
from shub_workflow.crawl._manager import CrawlManager
from shub_workflow.crawl._params import FullJobParams, from_generator, get_jobseq
from shub_workflow.crawl._protocols import GeneratorCrawlManagerProtocol
from shub_workflow.script import SpiderName
from shub_workflow.utils.dupefilter import DupesFilterProtocol

logger = logging.getLogger("shub_workflow.crawl")


class _JobIds(set[str]):
    """The default set of the ids of started jobs: exact, and in memory."""

    def close(self) -> None:
        """Do nothing, as there is nothing to release."""


class JobPicking(CrawlManager, GeneratorCrawlManagerProtocol):
    """The methods of `GeneratorCrawlManager` that keep its backlog and pick from it."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._backlog = Backlog()
        self._picks: dict[tuple[str, str | None], PlannedJob] = {}
        """The jobs that were picked in this cycle and are not scheduled yet, by `id` and `after`."""
        self._added_by_hooks: list[PlannedJob] = []
        self._started_retries: set[tuple[str, str]] = set()
        self._running_counts: Counter[str] | None = None
        """The running jobs by spider. It is cached only while picking, when a hook may ask for each delayed job."""
        self._is_exhausted = False
        super().__init__(argv)
        self._jobuids = self.create_dupe_filter()
        self._parameters = iter(self.set_parameters_gen())

    @abc.abstractmethod
    def set_parameters_gen(self) -> Iterable[Mapping[str, Any]]:
        """Yield a dict for each job, with its parameters and its spider's arguments.

        The constructor calls it once, and the manager takes the next dict when it has room for a job. A resumed manager
        starts from the first dict again, and skips the jobs that were started before.
        """

    @classmethod
    def create_dupe_filter(cls) -> DupesFilterProtocol:
        """Return the set that is to hold the ids of started jobs. Called once, by the constructor."""
        return _JobIds()

    def can_schedule_job_with_params(self, params: FullJobParams) -> bool:
        """Called before a job is picked. Return False to delay the job: it is then asked about again and again.

        The jobs that were already picked in this cycle count as running.
        """
        return True

    def get_max_next_params(self) -> int:
        """Return how many jobs may start now. Called once in each cycle."""
        return max(0, self.max_running_jobs - len(self._running_job_keys))

    def add_job(self, spider: str | None, job_args_override: Mapping[str, Any] | None) -> None:
        """Add a job, which starts before the next one from `set_parameters_gen`."""
        self._add(self._plan(spider, job_args_override))

    def add_delayed_jobs(self, params: Mapping[str, Any]) -> None:
        """Add one job to the delayed jobs, which are picked before all others."""
        job = self._plan(None, params)
        job.is_delayed = True
        self._add(job)

    def get_delayed_jobs(self) -> list[FullJobParams]:
        """A copy of the parameters of the delayed jobs."""
        return deepcopy([job.params for job in self._backlog.delayed])

    def get_delayed_spiders(self) -> set[SpiderName]:
        """The spiders that have a delayed job."""
        return set(map(SpiderName, +self._backlog.delayed_counts))

    def get_running_spiders(self) -> set[SpiderName]:
        """The spiders that have a job which is pending, running, or picked in this cycle."""
        return set(map(SpiderName, self._running_counts or self._count_running()))

    def spider_delayed_count(self, spider: str) -> int:
        """How many of the spider's jobs are delayed."""
        return self._backlog.delayed_counts[spider]

    def spider_running_count(self, spider: str) -> int:
        """How many of the spider's jobs are pending, running, or picked in this cycle."""
        return (self._running_counts or self._count_running())[spider]

    def _count_running(self) -> Counter[str]:
        picked = (job.params["spider"] for job in self._picks.values())
        return Counter([*picked, *(spider for spider, _ in self._running_job_keys.values())])

    def _plan(self, spider: str | None, override: Mapping[str, Any] | None) -> PlannedJob:
        spider, params = self._spider_and_params(spider, override)
        return PlannedJob(cast(FullJobParams, {**params, "spider": spider}), self._id_of(spider, params))

    def _add(self, job: PlannedJob) -> None:
        """Put a job into the backlog. A retry gets `after`, so that it is not skipped for having a known id."""
        ended = self._ended_job
        number, retry = get_jobseq(job.params.get("tags"))
        # The hook of a job that succeeded may pass its tags on to a job of another kind.
        if number and (not ended or ended.has_failed or ended.id == job.id):
            job.after = f"{number}.{retry}"
        elif ended and ended.has_failed and ended.id == job.id:
            job.after = ended.key
        job.retry_of = self._failure_met_by(job.params["spider"], job.params)
        self._queue(job)
        if ended:
            self._added_by_hooks.append(job)

    def _queue(self, job: PlannedJob) -> None:
        self._forget_fault(job.retry_of)
        self._backlog.add(job)

    def _remember(self, job_id: str, after: str | None) -> None:
        self._jobuids.add(job_id)
        if after:
            self._started_retries.add((job_id, after))

    def _was_started(self, job: PlannedJob) -> bool:
        return (job.id, job.after) in self._started_retries if job.after else job.id in self._jobuids

    def _pick(self) -> list[PlannedJob]:
        for unsent in self._picks.values():  # An error has cut the last cycle short.
            self._backlog.delay(unsent)
        self._picks = {}
        limit = len(self._running_job_keys) + self.get_max_next_params()

        def has_room() -> bool:
            return len(self._running_job_keys) + len(self._picks) < limit

        accepted = self._accepted_jobs()
        self._running_counts = self._count_running()
        try:
            while has_room() and (job := next(accepted, None)):
                if has_room():
                    self._picks[job.id, job.after] = job
                    self._running_counts[job.params["spider"]] += 1
                else:  # Children that were just resumed in this job's project have taken the room.
                    self._backlog.delay(job)
        finally:
            self._running_counts = None
        return list(self._picks.values())

    def _accepted_jobs(self) -> Iterator[PlannedJob]:
        # Picking one job may let a delayed job start, so go through the backlog until a pass picks nothing.
        picks_before = -1
        while picks_before != len(self._picks):
            picks_before = len(self._picks)
            for job in self._backlog:
                if self._is_repeat(job):
                    self._backlog.remove(job)
                elif self.can_schedule_job_with_params(job.params):
                    self._backlog.remove(job)
                    yield job
        for entry in self._parameters:
            job = self._plan(None, from_generator(entry))
            if not self._is_repeat(job):
                if self.can_schedule_job_with_params(job.params):
                    yield job
                else:
                    self._backlog.delay(job)
        self._is_exhausted = True

    def _is_repeat(self, job: PlannedJob) -> bool:
        running = len(self._running_job_keys)
        self._resume_before_using(job.params.get("project_id"))
        if len(self._running_job_keys) != running:
            self._running_counts = self._count_running()
        is_repeat = self._was_started(job) or (job.id, job.after) in self._picks
        if is_repeat:
            logger.warning(
                "A job of %s is skipped, as this flow already has a job with its id, %s. "
                "To run it again, give it other arguments or use a new flow id.",
                job.params["spider"],
                job.id,
            )
        return is_repeat
