"""Which old jobs of the local cloud nobody needs any more."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from issuary._cloud.job_tags import FLOW_TAG, RUN_TAG, tag_value
from issuary._cloud.jobs import ACTIVE, ENDED
from issuary._local.db import Database, Job, JobFilter
from issuary._sources.jobs import USUAL_TAG

_JOBS_AT_ONCE = 200


class JobConsumer(NamedTuple):
    """A stage that reads jobs, and tags them. Without spiders, it may read any."""

    tag: str
    spiders: Sequence[str] = ()


class Pruning:
    """Drops the jobs that ended before a time, except unconsumed ones and those of a flow that may go on."""

    def __init__(self, database: Database, consumers: list[JobConsumer], open_runs: set[str]) -> None:
        self.dropped = 0
        self.kept = Counter[str]()
        """How many old jobs stay, by reason."""
        self._database, self._consumers, self._open_runs = database, consumers, open_runs
        self._active_flows = {_flow_of(job) for job in database.find(JobFilter(states=ACTIVE))}
        self._needed_tags: dict[tuple[int, str], set[str]] = {}

    def run(self, before: int, is_dry: bool) -> None:
        for jobs in self._old_jobs(before):
            reasons = [self._reason_to_keep(job) for job in jobs]
            keys = [job.key for job, reason in zip(jobs, reasons, strict=True) if not reason]
            self.kept.update(filter(None, reasons))
            self.dropped += len(keys)
            for key in () if is_dry else keys:
                self._database.drop(key)  # One at a time, so that the server is never held up for long.
        if not is_dry:
            self._database.activity.drop_job_events(before)

    def _old_jobs(self, before: int) -> Iterator[list[Job]]:
        while jobs := self._database.find(JobFilter(states=ENDED, before=before), count=_JOBS_AT_ONCE):
            yield jobs
            before = jobs[-1].ts

    def _reason_to_keep(self, job: Job) -> str | None:
        flow, run = _flow_of(job)
        if run in self._open_runs or (flow and (flow, run) in self._active_flows):
            return "of a flow that has not ended"
        if job.state == "deleted" or not self._database.totals(job.key, "items").count:
            return None
        lacking = sorted(self._tags_for(job) - set(job.metadata.get("tags") or ()))
        return f"with items, and without the tag {lacking[0]}" if lacking else None

    def _tags_for(self, job: Job) -> set[str]:
        """The tags that a job must have to count as consumed.

        `CONSUMED=True` is one of them, unless only consumers with other tags are known to read the spider.
        """
        if (spider := (job.project, job.spider)) not in self._needed_tags:
            tags = {one.tag for one in self._consumers if not one.spiders or job.spider in one.spiders}
            consumed = JobFilter(job.project, [job.spider], any_tag=[USUAL_TAG])
            is_usual = not tags or self._database.find(consumed, count=1)
            self._needed_tags[spider] = tags | {USUAL_TAG} if is_usual else tags
        return self._needed_tags[spider]


def _flow_of(job: Job) -> tuple[str | None, str | None]:
    tags = job.metadata.get("tags") or ()
    return tag_value(tags, FLOW_TAG), tag_value(tags, RUN_TAG)
