"""What went wrong with the jobs that a pipeline's scripts scheduled, as clauses for a sentence."""

from collections import Counter
from typing import NamedTuple

from shub_workflow._cloud.gaps import GapRule, gap_in
from shub_workflow._cloud.jobs import BAD_OUTCOMES, FAILED_OUTCOMES, LIMIT_PREFIX, is_script
from shub_workflow._flow.marks import retried_keys
from shub_workflow.script import JobDict


class CrawlFaults(NamedTuple):
    """The ways in which a crawl fell short. A job that was retried is judged by its retry."""

    failed: list[str]
    cancelled: list[str]
    empty: list[str]
    """Spiders none of whose jobs gave an item."""
    partial: list[str]
    """Jobs that saw only a part of their site: they lost pages, or reached a limit such as `CLOSESPIDER_TIMEOUT`."""

    @property
    def of_a_whole_run(self) -> list[str]:
        """Those that fail `up --until-idle`."""
        return [*self.failed, *self.cancelled, *self.empty]

    @property
    def gaps(self) -> list[str]:
        """Those after which a missing record says nothing about the site."""
        return [*self.of_a_whole_run, *self.partial]


def faults_of(ended: list[JobDict], max_lost_pages: int) -> CrawlFaults:
    faults, retried = CrawlFaults([], [], [], []), retried_keys(ended)
    items, explained = Counter[str](), set[str]()
    for job in reversed(ended):
        outcome = job.get("close_reason") or ""
        items[job["spider"]] += job.get("items") or 0
        if job["key"] in retried:
            continue
        clause = f"{called(job)} {'failed' if outcome == 'failed' else f'ended with {outcome!r}'}, as job {job['key']}"
        if outcome in BAD_OUTCOMES:
            (faults.failed if outcome in FAILED_OUTCOMES else faults.cancelled).append(clause)
            explained.add(job["spider"])
        elif outcome.startswith(LIMIT_PREFIX):
            faults.partial.append(clause)
        elif not is_script(job["spider"]):
            gap = gap_in(job, GapRule(max_lost_pages=max_lost_pages), errors_logged=list)
            if gap and not gap.is_small:
                faults.partial.append(gap.reason)
    latest = {job["spider"]: job["key"] for job in reversed(ended)}
    faults.empty.extend(
        f"the spider {spider} gave no item (see the log of job {latest[spider]})"
        for spider, count in items.items()
        if not (count or is_script(spider) or spider in explained)
    )
    return faults


def called(job: JobDict) -> str:
    return f"the {'script' if is_script(job['spider']) else 'spider'} {job['spider']}"
