"""What went wrong with the jobs that a pipeline's scripts scheduled, as clauses for a sentence."""

from collections import Counter
from typing import NamedTuple

from issuary._cloud.job_tags import retried_keys
from issuary._cloud.jobs import FAILED_OUTCOMES, is_bad_outcome, is_script
from shub_workflow.script import JobDict


class CrawlFaults(NamedTuple):
    """The ways in which a crawl fell short. A job that was retried is judged by its retry."""

    failed: list[str]
    cancelled: list[str]
    empty: list[str]
    """The spiders none of whose jobs gave an item."""

    @property
    def of_a_whole_run(self) -> list[str]:
        """The faults that make `up --until-idle` fail."""
        return [*self.failed, *self.cancelled, *self.empty]


def faults_of(ended: list[JobDict]) -> CrawlFaults:
    faults = CrawlFaults([], [], [])
    retried = retried_keys(ended)
    items: Counter[str] = Counter()
    explained: set[str] = set()
    for job in reversed(ended):
        outcome = job.get("close_reason") or ""
        items[job["spider"]] += job.get("items") or 0
        if job["key"] in retried:
            continue
        clause = f"{called(job)} {'failed' if outcome == 'failed' else f'ended with {outcome!r}'}, as job {job['key']}"
        if is_bad_outcome(outcome):
            (faults.failed if outcome in FAILED_OUTCOMES else faults.cancelled).append(clause)
            explained.add(job["spider"])
    latest = {job["spider"]: job["key"] for job in reversed(ended)}
    faults.empty.extend(
        f"the spider {spider} gave no item (see the log of job {latest[spider]})"
        for spider, count in items.items()
        if not (count or is_script(spider) or spider in explained)
    )
    return faults


def called(job: JobDict) -> str:
    return f"the {'script' if is_script(job['spider']) else 'spider'} {job['spider']}"
