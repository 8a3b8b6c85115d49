import logging
from collections.abc import Sequence
from typing import Any, cast

from issuary._cloud.job_tags import mark_of
from issuary._cloud.jobs import is_script, outcome_of
from shub_workflow._flow.children import project_of
from shub_workflow._flow.marks import without_tags_of_one_job
from shub_workflow.crawl._params import JobParams, get_jobseq
from shub_workflow.crawl._scheduling import EndedJob, SpiderScheduling
from shub_workflow.script import JobDict, JobKey, Outcome, SpiderName
from shub_workflow.utils._spider_stats import SpiderStatsAggregatorMixin

logger = logging.getLogger("shub_workflow.crawl")


class CrawlManager(SpiderScheduling, SpiderStatsAggregatorMixin):
    """Runs one job of a spider, and waits for it. If the job fails, so does the manager, with the same reason."""

    running_jobs_reverse_check = False
    """Check the jobs in the reverse order of their keys."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._ended_unseen: dict[JobKey, tuple[SpiderName, JobParams, Outcome]] = {}
        """The jobs of an earlier run whose outcome hooks are still to be called."""
        self._has_found_its_job = False
        super().__init__(argv)

    def workflow_loop(self) -> Any:
        """Start the spider's job, unless it is running. Return False once the job has ended."""
        if self.check_running_jobs():
            return False
        if not self._running_job_keys:
            self.schedule_spider_with_jobargs()
        return True

    def check_running_jobs(self) -> dict[JobKey, Outcome]:
        """Ask `is_finished` for each job and call its hooks. Return the outcomes of those that have ended."""
        outcomes = {}
        with self._watching(self._running_job_keys.keys() - self._ended_unseen.keys()):
            self._running_job_keys.update({key: job[:2] for key, job in self._ended_unseen.items()})
            for key in sorted(self._running_job_keys, reverse=self.running_jobs_reverse_check):
                if key not in self._running_job_keys:  # A hook has taken it out.
                    continue
                outcome = self._ended_unseen.pop(key)[2] if key in self._ended_unseen else self.is_finished(key)
                if outcome:
                    outcomes[key] = outcome
                    self._follow_outcome(key, outcome)
                else:
                    self.running_job_hook(key)
        return outcomes

    def running_job_hook(self, jobkey: JobKey) -> None:
        """Called in each cycle for each job that is pending or running."""

    def finished_metadata_hook(self, jobkey: JobKey, metadata: Any) -> None:
        """Called when a job has ended, with its `JobMeta`, just before `finished_ok_hook` or `bad_outcome_hook`.

        Whenever that hook is called a second time for a job, so is this one.
        """

    def finished_ok_hook(
        self, spider: SpiderName, outcome: Outcome, job_args_override: JobParams, jobkey: JobKey
    ) -> None:
        """Called when a job has ended with an outcome that is not in `failed_outcomes`.

        A resumed `CrawlManager` calls it again for its job. A `GeneratorCrawlManager` does so only if it was killed
        before it had recorded the call.
        """

    def bad_outcome_hook(
        self, spider: SpiderName, outcome: Outcome, job_args_override: JobParams, jobkey: JobKey
    ) -> None:
        """Called when the job has failed, and again at each resume. Its outcome becomes the manager's close reason."""
        if not self.is_closed():
            self.set_close_reason(outcome)

    def on_close(self) -> None:
        """Pass the manager's close reason, if it has one, to `finish`. An override must call this."""
        super().on_close()
        if self.is_closed():
            self.finish(close_reason=self.get_close_reason())

    def resume_running_job_hook(self, job: JobDict) -> None:
        """Watch the active job of an earlier run, instead of starting another. An override must call this."""
        if self._is_its_own(job):
            self._running_job_keys[job["key"]] = self._as_started(job)
            self._has_found_its_job = True

    def resume_finished_job_hook(self, job: JobDict) -> None:
        """Take the outcome of an earlier run's job, instead of running it again. An override must call this."""
        if self._has_found_its_job or not self._is_its_own(job) or not self._is_in_this_flow(job):
            return
        if mark_of(job) or self._id_of_listed(job) == self._id_of(self.spider or "", {}):
            self._has_found_its_job = True
            outcome = Outcome(outcome_of(job))
            # A graph starts its task again in order to have the spider run again.
            if not (self._own_task and self._is_failure(outcome)):
                self._ended_unseen[job["key"]] = *self._as_started(job), outcome

    def _is_its_own(self, job: JobDict) -> bool:
        if is_script(job.get("spider", "")):
            return False
        return self.acquire_all_jobs or (not self._is_of_a_sibling(job) and self._is_of_this_crawl(job))

    def _is_of_this_crawl(self, job: JobDict) -> bool:
        return mark_of(job).get("command", self._command) == self._command

    def _is_in_this_flow(self, job: JobDict) -> bool:
        return not self.acquire_all_jobs or self._flow_tag in job.get("tags", ())

    def _spider_of(self, job: JobDict) -> SpiderName:
        return job.get("spider") or SpiderName(self.spider or "")

    def _id_of_listed(self, job: JobDict) -> str:
        fields = {"spider_args": {}, **job, "spider": self._spider_of(job)}
        return mark_of(job).get("id") or self.get_job_unique_id(fields)

    def _as_started(self, job: JobDict) -> tuple[SpiderName, JobParams]:
        """The spider and the parameters with which an earlier run started the job, and the tags that it got."""
        params: dict[str, Any]
        if (recorded := mark_of(job).get("override")) is not None:
            params = {"spider_args": {}, **recorded, "tags": self._child_tags(recorded.get("tags") or [])}
        else:
            params = {"tags": without_tags_of_one_job(job.get("tags", ())), "spider_args": job.get("spider_args", {})}
            params |= {name: value for name, value in job.items() if name in ("units", "job_settings") and value}
            if project_of(job["key"]) in self._searched_projects - {self.project_id}:
                params["project_id"] = project_of(job["key"])
        return self._spider_of(job), cast(JobParams, params)

    def _follow_outcome(self, key: JobKey, outcome: Outcome) -> None:
        metadata = self.get_job_metadata(key)
        has_failed = self._is_failure(outcome)
        spider, params = self._running_job_keys[key]
        logger.log(logging.WARNING if has_failed else logging.INFO, "Job %s of %s has ended: %s.", key, spider, outcome)
        row = self._ended_rows.get(key)
        stats = self.get_metadata_key(metadata, "scrapystats") if row is None else row.get("scrapystats")
        if has_failed:
            self._record_failure(key, spider, params or {}, outcome)
        elif self._was_cut_short(outcome, stats):
            self._record_cut_short(key, spider, params or {}, outcome)
        self._ended_job = EndedJob(key, spider, self._id_of(spider, params), has_failed)
        try:
            self.finished_metadata_hook(key, metadata)
            self._running_job_keys.pop(key, None)
            hook = self.bad_outcome_hook if has_failed else self.finished_ok_hook
            hook(spider, outcome, params, key)
            self._after_outcome_hooks(self._ended_job)
        finally:
            self._ended_job = None
        self.aggregate_spider_stats({"spider": spider, "key": key, "scrapystats": stats or {}})

    def _record_failure(self, key: JobKey, spider: SpiderName, params: JobParams, outcome: Outcome) -> None:
        self._failures[key] = f"job {key} of {spider} ended with {outcome!r}"
        self._failed_keys[self._id_of(spider, params)] = key
        if number := get_jobseq(params.get("tags"))[0]:
            self._failed_keys[number] = key

    def _record_cut_short(self, key: JobKey, spider: SpiderName, params: JobParams, outcome: Outcome) -> None:
        self._cut_short[key] = f"job {key} of {spider} ended with {outcome!r}"
        self._failed_keys[self._id_of(spider, params)] = key
        # `finished_ok_hook` may pass the job's tags on to a job of another spider, which is no retry.
        if number := get_jobseq(params.get("tags"))[0]:
            self._failed_keys[spider, number] = key

    def _after_outcome_hooks(self, job: EndedJob) -> None:
        pass


class PeriodicCrawlManager(CrawlManager):
    """Runs a job of a spider, and the next as soon as that has ended, whatever its outcome."""

    def workflow_loop(self) -> Any:
        """Start a job of the spider, unless one is running. Always return True."""
        self.check_running_jobs()
        if not self._running_job_keys:
            self.schedule_spider_with_jobargs()
        return True

    def bad_outcome_hook(
        self, spider: SpiderName, outcome: Outcome, job_args_override: JobParams, jobkey: JobKey
    ) -> None:
        """Called once when a job has failed. By default it does nothing, as the next job takes that one's place."""

    def resume_finished_job_hook(self, job: JobDict) -> None:
        """Ignore the ended jobs of earlier runs, which make no difference to the next job."""

    def _record_failure(self, key: JobKey, spider: SpiderName, params: JobParams, outcome: Outcome) -> None:
        pass

    def _record_cut_short(self, key: JobKey, spider: SpiderName, params: JobParams, outcome: Outcome) -> None:
        pass
