"""How a job stands, in the page's words."""

import json
from typing import Any

from issuary._cloud.job_tags import FLOW_TAG, RUN_TAG, made_up_for, tag_value
from issuary._cloud.jobs import ACTIVE, FAILED_OUTCOMES, JOBS_CUT_SHORT, outcome_of
from issuary._local.db import Job

MEANINGS = {
    "start_error": "The spider raised an exception while it made its first requests.",
    "memusage_exceeded": "It used more memory than MEMUSAGE_LIMIT_MB allows.",
    "diskusage_exceeded": "It used more disk than it may.",
    "killed by oom": "It was killed for lack of memory.",
    "cancel_timeout": "It was cancelled, did not close in time, and was killed.",
    "closespider_errorcount": "It had as many errors as CLOSESPIDER_ERRORCOUNT allows.",
    "closespider_itemcount": "It stopped at the limit CLOSESPIDER_ITEMCOUNT.",
    "closespider_pagecount": "It stopped at the limit CLOSESPIDER_PAGECOUNT.",
    "closespider_timeout": "It stopped at the limit CLOSESPIDER_TIMEOUT.",
    "cancelled": "It was cancelled before its end.",
    "shutdown": "A signal stopped it before its end.",
    JOBS_CUT_SHORT: "One of this manager's jobs was cut short, and was not retried. Its log names that job.",
    "deleted": "It was deleted, so no consumer reads it.",
}


def standing_of(job: Job) -> dict[str, str]:
    if job.state in ACTIVE:
        return {"label": job.state, "tone": "good" if job.state == "running" else "plain"}
    outcome = "deleted" if job.state == "deleted" else str(outcome_of(job.described()))
    if outcome in ("finished", "no_reason"):
        return {"label": "finished", "tone": "done"}
    return {"label": outcome, "tone": "bad" if outcome in FAILED_OUTCOMES else "warning"}


def row_of(job: Job) -> dict[str, Any]:
    field, tags = job.metadata.get, job.metadata.get("tags") or []
    row = {name: field(name) for name in ("items", "errors", "pages", "pending_time", "running_time", "finished_time")}
    return for_browsers(
        {
            **row,
            **standing_of(job),
            "key": job.key,
            "spider": job.spider,
            "state": job.state,
            "tags": tags,
            "arguments": job.launch.get("spider_args") or {},
            "command": (job.launch.get("job_cmd") or [])[1:],
            "flow": tag_value(tags, FLOW_TAG),
            "run": tag_value(tags, RUN_TAG),
            "retry_of": sorted(made_up_for(job.metadata)),
        }
    )


def for_browsers(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields as strict JSON. A NaN, which metadata may hold, becomes text."""
    return dict(json.loads(json.dumps(fields), parse_constant=str))
