import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

from issuary._cloud.job_tags import HANDLED, RETRIED_FROM_TAG, made_up_for, mark_of
from issuary._cloud.jobs import is_script, outcome_of
from shub_workflow._flow.marks import JobStart, starting
from shub_workflow.crawl._backlog import PlannedJob
from shub_workflow.crawl._params import JobParams, copied, get_jobseq, with_jobseq
from shub_workflow.crawl._picking import JobPicking
from shub_workflow.crawl._scheduling import EndedJob
from shub_workflow.script import JobDict, JobKey, Outcome, SpiderName
from shub_workflow.script._jobs import as_tags

logger = logging.getLogger("shub_workflow.crawl")


class StopRetry(Exception):
    """Raise it in `get_retry_override` to give the job up instead of retrying it."""


class GeneratorCrawlManager(JobPicking):
    """Runs one job for each dict that `set_parameters_gen` yields, up to `max_running_jobs` at a time."""

    MAX_RETRIES = 0
    """How many times the default `bad_outcome_hook` retries a job."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._last_number = 0
        self._retried_keys: set[str] = set()
        self._last_retries: dict[int, int] = {}
        """For each `JOBSEQ=` number, the highest retry that an earlier run started."""
        super().__init__(argv)

    def workflow_loop(self) -> Any:
        """Check which jobs have ended, and start others in their place. Return False once no job is left."""
        jobs = self._begin_cycle()
        for job in jobs:
            with self._sending(job) as (start, params, spider):
                start.record_key(self.schedule_spider_with_jobargs(params, spider))
        return bool(jobs) or any(self._count_jobs_left())

    def bad_outcome_hook(
        self, spider: SpiderName, outcome: Outcome, job_args_override: JobParams, jobkey: JobKey
    ) -> None:
        """Called when a job has failed. It adds a retry, up to `MAX_RETRIES` times, unless the job was cancelled.

        An override is called again for the same job only if the manager is killed before it has recorded the call.
        """
        retry = copied(job_args_override)
        arguments = retry.get("spider_args") or {}
        if self._was_ended_on_purpose(outcome):
            return
        used = int(arguments.get("retry_num", 0))
        if used >= self.MAX_RETRIES:
            return
        retry["spider_args"] = arguments | {"retry_num": str(used + 1)}
        tags = [tag for tag in retry.get("tags") or () if not tag.startswith(RETRIED_FROM_TAG)]
        retry["tags"] = [*tags, f"{RETRIED_FROM_TAG}{jobkey}"]
        try:
            changes = self.get_retry_override(spider, outcome, retry, jobkey) or {}
        except StopRetry as reason:
            logger.warning("Job %s is not retried. %s", jobkey, reason)
            return
        merged = {
            "tags": as_tags([*retry["tags"], *as_tags(changes.get("tags"))]),
            "spider_args": {**retry["spider_args"], **(changes.get("spider_args") or {})},
            "job_settings": {**(retry.get("job_settings") or {}), **(changes.get("job_settings") or {})},
        }
        self.add_job(changes.get("spider", spider), {**retry, **changes, **merged})

    def get_retry_override(
        self, spider: SpiderName, outcome: Outcome, job_args_override: JobParams, jobkey: JobKey
    ) -> Mapping[str, Any]:
        """Return the parameters that differ for a retry, or raise `StopRetry`.

        The default `bad_outcome_hook` calls it before each retry, so a kill can have it called twice, as that hook.
        `tags`, `spider_args` and `job_settings` are merged into the job's, and other keys replace the job's.
        """
        return {}

    def on_close(self) -> None:
        """Close the set from `create_dupe_filter`. An override must call this."""
        self._jobuids.close()
        super().on_close()

    def resume_running_job_hook(self, job: JobDict) -> None:
        """Watch an active job of an earlier run, and do not start it again. An override must call this."""
        super().resume_running_job_hook(job)
        self._remember_listed(job)

    def resume_finished_job_hook(self, job: JobDict) -> None:
        """Note an ended job of an earlier run, so that it is not started again. An override must call this.

        If the earlier run did not get to call the job's outcome hooks, or to start the jobs that they added, this run
        does.
        """
        self._remember_listed(job)
        if not self._is_its_own(job) or not self._is_in_this_flow(job):
            return
        key = job["key"]
        outcome = Outcome(outcome_of(job))
        note = cast(dict[str, Any] | None, job.get(HANDLED))
        has_failed = self._is_failure(outcome)
        if self._was_cut_short(outcome, job.get("scrapystats")) and not self._was_retried(job):
            self._record_cut_short(key, *self._as_started(job), outcome)
        if note is None:
            # A success without a mark was started by shub-workflow, whose hooks have most likely seen it.
            is_unseen = not self._was_retried(job) if has_failed else mark_of(job) and self._has_own_hooks(False)
            if is_unseen:
                self._ended_unseen[key] = *self._as_started(job), outcome
            return
        if has_failed and not self._was_retried(job):
            self._record_failure(key, *self._as_started(job), outcome)
        for planned in (PlannedJob(**keywords) for keywords in note["added"]):
            if self._was_started(planned):
                self._forget_fault(planned.retry_of)
            else:
                self._queue(planned)

    def _is_of_this_crawl(self, job: JobDict) -> bool:
        """Always true: jobs are told apart by their ids, so this manager may be resumed with other arguments."""
        return True

    def _remember_listed(self, job: JobDict) -> None:
        if is_script(job.get("spider", "")):
            return
        self._remember(self._id_of_listed(job), mark_of(job).get("after"))
        number, retry = get_jobseq(job.get("tags"))
        self._last_number = max(self._last_number, number)
        if retry and self._is_in_this_flow(job):
            self._last_retries[number] = max(retry, self._last_retries.get(number, 0))
        for key in made_up_for(job):
            # A retry in another project is found after the job that failed.
            self._retried_keys.add(key)
            self._forget_fault(key)
            self._ended_unseen.pop(JobKey(key), None)

    def _was_retried(self, job: JobDict) -> bool:
        number, retry = get_jobseq(job.get("tags"))
        return job["key"] in self._retried_keys or (not mark_of(job) and self._last_retries.get(number, 0) > retry)

    def _has_own_hooks(self, has_failed: bool) -> bool:
        """Whether the script overrides a hook for this kind of outcome. Ours can safely be called twice."""
        hooks = ("bad_outcome_hook", "get_retry_override") if has_failed else ("finished_ok_hook",)
        return self._overrides(GeneratorCrawlManager, "finished_metadata_hook", *hooks)

    def _after_outcome_hooks(self, job: EndedJob) -> None:
        """Record in the job's metadata that its hooks have returned, and which jobs they added.

        This comes before the added jobs start, so a resume either finds all of them or calls the hooks again.
        """
        added, self._added_by_hooks = self._added_by_hooks, []
        if self._has_own_hooks(job.has_failed):
            self._note_as_handled(job.key, (planned.as_note() for planned in added))

    def _begin_cycle(self) -> list[PlannedJob]:
        self.check_running_jobs()
        jobs = self._pick()
        for job in jobs:
            job.sequence = job.sequence or self._next_sequence(job)
        return jobs

    def _next_sequence(self, job: PlannedJob) -> tuple[int, int]:
        number, retry = get_jobseq(job.params.get("tags"))
        if number:
            return number, retry + 1
        self._last_number += 1
        return self._last_number, 0

    @contextmanager
    def _sending(self, job: PlannedJob) -> Iterator[tuple[JobStart, JobParams, SpiderName]]:
        """Do all that goes before and after scheduling a picked job. The caller makes or awaits the call itself."""
        assert job.sequence is not None
        spider, params = self._spider_and_params(None, job.params)
        params["tags"] = with_jobseq(params.get("tags"), *job.sequence)
        with starting({"id": job.id, "after": job.after, "retry_of": job.retry_of}) as start:
            yield start, params, spider
        del self._picks[job.id, job.after]
        if start.key is not None:
            self._remember(job.id, job.after)
            return
        job.refusals += 1
        if start.is_hopeless(job.refusals):
            self._failures[f"{job.id} {job.after}"] = f"job {job.sequence[0]} of {spider} could not be scheduled"
        else:
            self._backlog.delay(job)

    def _count_jobs_left(self) -> tuple[int, int]:
        """Count the jobs left. An unexhausted generator counts as one, as asking it for more could use up an entry."""
        unstarted = len(self._backlog) + len(self._picks) + len(self._ended_unseen)
        if not self._is_exhausted:
            unstarted += 1
        return unstarted, len(self._running_job_keys)
