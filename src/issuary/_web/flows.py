"""The views of the flows, and of one flow: what each of its managers has started."""

import re
from collections import defaultdict
from typing import Any

from starlette.exceptions import HTTPException

from issuary._cloud.job_tags import NAME_TAG, PARENT_NAME_TAG, RUN_TAG, TASK_TAG, mark_of, retried_keys, tag_value
from issuary._cloud.jobs import FAILED_OUTCOMES
from issuary._cloud.local_home import LocalHome
from issuary._local.browsing import as_it_stands
from issuary._local.db import Job, JobFilter
from issuary._web.outcomes import standing_of
from issuary._web.replies import ROWS_ON_A_PAGE, Query, database_of, start_in

_MOST_JOBS_DRAWN = 5000
_MOST_JOBS_ON_A_CARD = 12
_TONES = ("good", "plain", "bad", "warning", "done")
"""The colours of a task's card, by precedence: one that still runs or waits shows that, else its worst outcome."""

Routes = dict[str, dict[str, list[str]]]
"""For each task and each of its outcomes, the tasks that follow."""


class Flows:
    """The views of flows. A flow is the jobs that share a flow id, and under `issuary up` also a run."""

    def __init__(self, home: LocalHome) -> None:
        self._home = home

    def listing(self, query: Query) -> dict[str, Any]:
        start = start_in(query)
        is_served = self._home.serving_port() is not None
        if not self._home.database.exists():
            return {"rows": [], "total": 0, "start": 0}
        with database_of(self._home) as database:
            flows = database.flows(FAILED_OUTCOMES, running_have_died=not is_served)
            page = flows[start : start + ROWS_ON_A_PAGE]
            latest = [database.find(JobFilter(flow=flow.flow, run=flow.run), count=5) for flow in page]
        rows = [flow._asdict() | {"managers": _manager_names(jobs)} for flow, jobs in zip(page, latest, strict=True)]
        return {"rows": rows, "total": len(flows), "start": start}

    def flow(self, query: Query) -> dict[str, Any]:
        """The managers of one run of a flow. If no run is named and all the flow's jobs have one, it is the latest."""
        is_served = self._home.serving_port() is not None
        flow, run = query.get("flow", ""), query.get("run", "")
        with database_of(self._home) as database:
            if not run and not database.count(JobFilter(flow=flow, run="")):
                latest = database.find(JobFilter(flow=flow), count=1)
                run = (tag_value(latest[0].metadata["tags"], RUN_TAG) if latest else None) or ""
            wanted = JobFilter(flow=flow, run=run)
            jobs = [as_it_stands(job, is_served) for job in database.find(wanted, count=_MOST_JOBS_DRAWN)]
            total = database.count(wanted)
        if not jobs:
            raise HTTPException(404, f"The local cloud has no job of the flow {wanted.flow}.")
        jobs.sort(key=lambda job: job.metadata.get("pending_time", 0))
        children: dict[str, list[Job]] = defaultdict(list)
        managers: dict[str, Job] = {}
        for job in jobs:
            tags = job.metadata.get("tags") or ()
            if parent := tag_value(tags, PARENT_NAME_TAG):
                children[parent].append(job)
            if name := tag_value(tags, NAME_TAG):
                managers[name] = job
        drawn = [_manager(name, managers.get(name), own) for name, own in children.items()]
        return {"run": run, "managers": drawn, "undrawn_jobs": total - len(jobs)}


def _manager_names(jobs: list[Job]) -> list[str]:
    """The names of a flow's managers. A flow's id is often random, so these tell a person which flow it is."""
    tagged = (job.metadata["tags"] for job in jobs)
    return sorted({tag_value(tags, PARENT_NAME_TAG) or tag_value(tags, NAME_TAG) or "" for tags in tagged} - {""})


def _manager(name: str, own_job: Job | None, children: list[Job]) -> dict[str, Any]:
    """A manager as the page draws it, with a card for each task of its graph, or else for each spider."""
    routes: Routes = {}
    for job in children:
        marked: Any = mark_of(job.metadata)
        routes |= marked.get("graph") or {}
    by_card: dict[str, list[Job]] = {task: [] for task in routes}
    for job in children:
        by_card.setdefault(_card_of(job, routes), []).append(job)
    retried = retried_keys(job.metadata for job in children)
    links = [
        {"from": task, "to": target, "outcome": outcome}
        for task, by_outcome in routes.items()
        for outcome, targets in by_outcome.items()
        for target in targets
        if target in by_card
    ]
    cards = [_card(card, jobs, retried) for card, jobs in by_card.items()]
    return {"name": name, "job": _link_to(own_job) if own_job else None, "cards": cards, "links": links}


def _card_of(job: Job, routes: Routes) -> str:
    """The task or the spider on whose card the job is shown.

    The children of a manager that is itself a task inherit its `TASK_ID=` tag. Only the jobs of a graph's own tasks
    have `resources` in their mark.
    """
    mark = mark_of(job.metadata)
    if "resources" in mark:
        task = mark.get("id")
    elif mark:
        task = None
    else:
        task = tag_value(job.metadata["tags"], TASK_TAG)
    if not task:
        return job.spider
    return task if task in routes else re.sub(r"\.\d+$", "", task)


def _card(name: str, jobs: list[Job], retried: set[str]) -> dict[str, Any]:
    standings = [standing_of(job) for job in jobs if job.key not in retried]
    unstarted = {"label": "not started", "tone": "plain"}
    notable = sorted(jobs, key=lambda job: _TONES.index(standing_of(job)["tone"]))[:_MOST_JOBS_ON_A_CARD]
    shown = {job.key for job in notable}
    return {
        "name": name,
        **min(standings, key=lambda standing: _TONES.index(standing["tone"]), default=unstarted),
        "count": len(jobs),
        "retries": len(jobs) - len(standings),
        "items": sum(job.metadata.get("items") or 0 for job in jobs),
        "jobs": [_link_to(job) for job in jobs if job.key in shown],
    }


def _link_to(job: Job) -> dict[str, str]:
    return {"key": job.key, **standing_of(job)}
