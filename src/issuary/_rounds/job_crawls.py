"""Which spider jobs make up one crawl, and when that crawl is over."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from issuary import _clock
from issuary._cloud.gaps import Gap
from issuary._cloud.job_tags import FLOW_TAG, MARK, NAME_TAG, PARENT_NAME_TAG, RUN_TAG, made_up_for
from issuary._cloud.local_home import LocalHome
from issuary._engine.attempt import Attempt
from issuary._engine.run import Run, RunObserver
from issuary._rounds.open_rounds import OpenRounds
from issuary._sources.jobs import JobSource
from issuary._state.figures import Signs, loss
from issuary._state.rounds import ReadJob
from issuary.errors import ConfigurationError

QUIET_SECS = 600
"""If a crawl may go on although no job is active, it is over once no job has finished for this long."""

_FIELDS = ["spider", "spider_args", "tags", "pending_time", "finished_time", MARK]
_DAY_SECS = 86_400


class ComingJob(NamedTuple):
    """A job that is pending, running, or finished and unread."""

    key: str
    kind: str
    source: str | None
    scheduled_at: float
    retries: set[str]
    is_finished: bool


def kind_of(job: Mapping[str, Any]) -> str:
    """Jobs of one kind crawl the same pages: they have the same spider and the same arguments."""
    arguments = json.dumps(job.get("spider_args") or {}, sort_keys=True, default=str)
    return f"job of {job.get('spider')} with {xxh3_64_hexdigest(arguments.encode())}"


class JobCrawls(RunObserver):
    """Notes each job in the rounds of its sources. A crawl ends before a job that begins the next one."""

    def __init__(
        self,
        run: Run,
        rounds: OpenRounds,
        source: JobSource,
        late: list[str],
        end: Callable[[list[str] | None], object],
    ) -> None:
        """`late` has the jobs that were passed over, as they are older than a crawl that was delivered."""
        self._run, self._rounds, self._job_source, self._late, self._end = run, rounds, source, late, end
        self._tells_crawls_apart = self._rounds.config.ends == "crawl"
        self._coming: list[ComingJob] | None = None
        self._job: Mapping[str, Any] = {}
        self._gap: Gap | None = None
        self._records_before: dict[str, int] = {}
        source.more_fields, source.are_judged = _FIELDS, lambda: rounds.is_judged

    # Reading

    def look_again(self) -> None:
        self._coming = None

    def before_input(self, name: str) -> None:
        self._job, self._gap = self._job_source.job_and_gap(name)
        if self._tells_crawls_apart and (of_last_run := self._job_of_earlier_run()):
            group = self._group_of(of_last_run.source)
            self._end(None if group is None else [group])
        earlier = self._rounds.state.jobs.get(kind_of(self._job))
        if not (earlier and earlier.key != name and self._tells_crawls_apart) or earlier.key in made_up_for(self._job):
            return
        group = self._group_of(earlier.source)
        had = {kind for kind, job in self._rounds.state.jobs.items() if self._group_of(job.source) == group}
        coming = [job for job in self._jobs_to_come() if self._group_of(job.source) == group and job.key != name]
        # If only some of the crawl's jobs come again, they are a rerun of that part of it.
        if had <= {kind_of(self._job), *(job.kind for job in coming)}:
            for job in coming:
                if job.kind not in had and job.scheduled_at < _scheduled_at(self._job):
                    self._rounds.note(loss(f"job {job.key} had not been read when the next crawl came"), group)
            self._end(None if group is None else [group])

    def _job_of_earlier_run(self) -> ReadJob | None:
        """Find a job that an earlier run of the same manager started. Each run is a crawl, whatever its arguments."""
        tags = set(_flow_tags(self._job))
        for job in self._rounds.state.jobs.values():
            differing = tags.symmetric_difference(job.tags)
            is_other_run = len(differing) == 2 and all(tag.startswith(RUN_TAG) for tag in differing)
            if is_other_run and job.spider == self._job.get("spider") and job.key not in made_up_for(self._job):
                return job
        return None

    def begin(self, attempt: Attempt) -> None:
        if self._gap or self._rounds.is_judged:
            self._records_before = self._rounds.records_by_source()

    def finish(self, attempt: Attempt) -> None:
        if self._coming:
            self._coming = [job for job in self._coming if job.key != attempt.name]
        if self._gap or self._rounds.is_judged:
            records = self._rounds.records_by_source()
            fed = [source for source, count in records.items() if count > self._records_before.get(source, 0)]
            if attempt.name not in self._late or fed:
                self._note_job(attempt.name, self._gap, fed)
        if self._rounds.config.ends == "job":
            self._rounds.set_due([None])

    def refuse(self, attempt: Attempt) -> None:
        is_known = any(lack.reason == _unusable(attempt.name) for lack in self._rounds.state.lacked.values())
        if not is_known and (self._rounds.config.ends != "job" or attempt.committed_lines):
            self._note_job(attempt.name, Gap(_unusable(attempt.name), is_small=False), [])

    def _note_job(self, key: str, gap: Gap | None, fed: list[str]) -> None:
        """Note a job in its rounds. A gap counts against the sources that it `fed`, as a hook may have set others."""
        rounds, job, source = self._rounds, self._job, self._job_source.origin(key).source
        state, kind, retried = rounds.state, kind_of(job), made_up_for(job)
        replaced = [kind, *(other for other, one in state.jobs.items() if one.key in retried)] if retried else [kind]
        is_again = any(other in state.jobs and state.jobs[other].key != key for other in replaced)
        for other in replaced:
            rounds.make_up_for(other)
        signs = Signs(
            inputs=0 if is_again else 1, mended_inputs=1 if rounds.note_mended(kind) else 0, is_doubled=is_again
        )
        if gap:
            signs += Signs(small_losses=[gap.reason]) if gap.is_small else Signs({kind: gap.reason})
        for name in (fed or [source]) if source is not None else [None]:
            rounds.note(signs, name)
        if not rounds.is_judged:
            return
        if source is not None:
            rounds.tally(source).is_announced = True
        finished_at = dating.time if (dating := self._job_source.dating(key)) else _clock.now()
        has_gap = bool(gap and not gap.is_small)
        read = ReadJob(key, job.get("spider") or "", source, _scheduled_at(job), finished_at, has_gap, _flow_tags(job))
        state.jobs = {other: one for other, one in state.jobs.items() if other not in replaced} | {kind: read}

    # Ending

    def _group_of(self, source: str | None) -> str | None:
        """The jobs of a group end together. Records that name their own sources may come from any job."""
        return source if all(tally.is_announced for tally in self._rounds.state.open.values()) else None

    def before_end(self, sources: list[str] | None) -> None:
        """Date the crawls of these sources, and note the spiders that they lack."""
        state = self._rounds.state
        ending = {kind: job for kind, job in state.jobs.items() if sources is None or job.source in sources}
        by_group: dict[str | None, list[ReadJob]] = {}
        for job in ending.values():
            by_group.setdefault(self._group_of(job.source), []).append(job)
        state.jobs = {kind: job for kind, job in state.jobs.items() if kind not in ending}
        is_rerun = any(lack.is_mended for lack in state.lacked.values())
        for group, jobs in by_group.items():
            self._rounds.note(Signs(crawled_at=min(job.scheduled_at for job in jobs)), group)
            usual = self._usual_jobs(jobs)
            counts = Counter(job.spider for job in jobs if job.spider in usual or not job.has_gap)
            if self._tells_crawls_apart and not (is_rerun and usual.keys() - counts.keys()):
                absent = [f"the spider {spider} had no job" for spider in usual if spider not in counts]
                self._rounds.note(Signs(small_losses=absent), group)
                state.usual_jobs = {name: n for name, n in state.usual_jobs.items() if name not in usual} | counts

    def _usual_jobs(self, jobs: list[ReadJob]) -> dict[str, int]:
        """How many jobs each spider had in the last crawl of these jobs' sources."""
        usual = self._rounds.state.usual_jobs
        return {spider: usual[spider] for spider in self._spiders_beside(jobs) if spider in usual}

    def _spiders_beside(self, jobs: list[ReadJob]) -> list[str]:
        sources = {job.source for job in jobs}
        return [spider for spider, source in self._spiders().items() if source in sources]

    def crawls_that_go_on(self, will_look_again: bool) -> set[str | None]:
        """The sources of which more jobs are to be read, or may be. None stands for all.

        A stage that `will_look_again` also gives time to the jobs that are usual, and have not been scheduled yet.
        """
        state, going_on = self._rounds.state, set[str | None]()
        self.look_again()
        overtaken = set[str | None]()
        for job in self._jobs_to_come():
            earlier = state.jobs.get(job.kind)
            is_of_next_crawl = earlier and not (earlier.has_gap or job.is_finished or earlier.key in job.retries)
            (overtaken if is_of_next_crawl else going_on).add(self._group_of(job.source))
        by_group: dict[str | None, list[ReadJob]] = {}
        for read in state.jobs.values():
            by_group.setdefault(self._group_of(read.source), []).append(read)
        for group, jobs in by_group.items():
            is_recent = _clock.now() - max(job.finished_at for job in jobs) < QUIET_SECS
            if not is_recent or group in going_on | overtaken:
                continue
            if (will_look_again and self._lacks_usual_jobs(jobs)) or self._is_manager_at_work(jobs):
                going_on.add(group)
        return going_on

    def crawls_from_before(self, day: int) -> set[str | None]:
        """The sources that have an unread job from the day before. None stands for all."""
        self.look_again()
        jobs = self._jobs_to_come()
        return {self._group_of(job.source) for job in jobs if job.scheduled_at < day * _DAY_SECS}

    def _lacks_usual_jobs(self, jobs: list[ReadJob]) -> bool:
        counts = Counter(job.spider for job in jobs)
        usual = self._usual_jobs(jobs) or dict.fromkeys(self._spiders_beside(jobs), 1)
        has_manager = any(tag.startswith(PARENT_NAME_TAG) for job in jobs for tag in job.tags)
        is_first = not self._rounds.state.usual_jobs
        return not (is_first and has_manager) and any(counts[spider] < count for spider, count in usual.items())

    def _is_manager_at_work(self, jobs: list[ReadJob]) -> bool:
        """Between two of its jobs, a crawl that a manager runs has no active one."""
        runs = {tag.removeprefix(RUN_TAG) for job in jobs for tag in job.tags if tag.startswith(RUN_TAG)}
        if runs and not runs.isdisjoint(LocalHome(needs_project=False).open_runs()):
            return True
        for tags in {frozenset(job.tags) for job in jobs}:
            names = [NAME_TAG + tag.removeprefix(PARENT_NAME_TAG) for tag in tags if tag.startswith(PARENT_NAME_TAG)]
            flows = {tag for tag in tags if tag.startswith(FLOW_TAG)}
            managers = (
                self._job_source.project.get_jobs(state=["running"], has_tag=names, meta=["tags"]) if names else ()
            )
            own = self._job_source.project.get_own_jobkey_from_env()
            if any(flows <= set(manager.get("tags", ())) and manager["key"] != own for manager in managers):
                return True
        return False

    def _jobs_to_come(self) -> list[ComingJob]:
        if self._coming is None:
            self._coming = list({job.key: job for job in self._list_unread()}.values())
        refused = self._run.refusals.of_this_run
        return [job for job in self._coming if not (self._job_source.is_done(job.key) or job.key in refused)]

    def _list_unread(self) -> Iterator[ComingJob]:
        """List the unread jobs in the order of a job's states, so that none slips between two listings.

        A script that lists by itself may pass over finished jobs for good.
        """
        for state in ("pending", "running", "finished") if self._job_source.lists_inputs else ("pending", "running"):
            for spider, source in self._spiders().items():
                for job in self._job_source.project.get_jobs(
                    spider=spider, state=[state], meta=_FIELDS, **self._job_source.tag_filters
                ):
                    retries, is_finished = made_up_for(job), state == "finished"
                    yield ComingJob(job["key"], kind_of(job), source, _scheduled_at(job), retries, is_finished)

    def _spiders(self) -> dict[str, str | None]:
        """Return the target's spiders with their sources. A script that lists by itself may ignore its target."""
        with suppress(ConfigurationError):
            sets_source = self._job_source.consuming.sets_source
            return {name: source if sets_source else None for name, (source, _) in self._job_source.spiders.items()}
        return {}


def _flow_tags(job: Mapping[str, Any]) -> list[str]:
    return [tag for tag in job.get("tags") or () if tag.startswith((FLOW_TAG, PARENT_NAME_TAG, RUN_TAG))]


def _scheduled_at(job: Mapping[str, Any]) -> float:
    return float(job.get("pending_time") or 0) / 1000


def _unusable(key: str) -> str:
    return f"{key} is unusable"
