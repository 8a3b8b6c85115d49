"""A job, and a choice of jobs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from issuary._cloud.job_tags import FLOW_TAG, RUN_TAG, tag_value

DIED_WITH_SERVER = "The local cloud stopped while this job was running."


@dataclass
class Job:
    """One run of a spider or a script."""

    key: str
    project: int
    spider: str
    state: str
    ts: int
    """When it entered its state, in milliseconds."""
    launch: dict[str, Any]
    """What to run. It is kept apart from the metadata, which clients may change at will."""
    metadata: dict[str, Any]

    def described(self) -> dict[str, Any]:
        return {**self.metadata, "key": self.key, "project": self.project, "spider": self.spider, "state": self.state}


@dataclass
class JobFilter:
    """Which jobs to list. An empty field matches all."""

    project: int | None = None
    spiders: Sequence[str] = ()
    states: Sequence[str] = ()
    keys: Sequence[str] = ()
    any_tag: Sequence[str] = ()
    no_tag: Sequence[str] = ()
    since: int | None = None
    before: int | None = None
    all_tags: Sequence[str] = ()
    outcomes: Sequence[str] = ()
    flow: str | None = None
    run: str | None = None
    text: str | None = None
    """A text to find in the key, the spider, a tag or the arguments, in upper or lower case."""
    running_have_died: bool = False
    """Whether jobs that are stored as running count as failed, as no server is there to run them."""

    def as_sql(self) -> tuple[str, list[Any]]:
        listed = "(SELECT value FROM json_each(?))"
        tagged = f"EXISTS (SELECT 1 FROM json_each(tags) WHERE value IN {listed})"
        state, outcome = state_and_outcome_sql(self.running_have_died)
        lacking = "SELECT 1 FROM json_each(?) AS tag WHERE tag.value NOT IN (SELECT value FROM json_each(jobs.tags))"
        text = self.text and json.dumps(self.text)[1:-1]  # Tags and arguments are stored as JSON.
        values = {
            "project = ?": self.project,
            "ts >= ?": self.since,
            "ts < ?": self.before,
            "flow = ?": self.flow,
            "run = ?": self.run,
            "instr(lower(key || ' ' || spider || tags || arguments), lower(?))": text,
        }
        lists = {
            f"spider IN {listed}": self.spiders,
            f"{state} IN {listed}": self.states,
            f"{outcome} IN {listed}": self.outcomes,
            f"key IN {listed}": self.keys,
            tagged: self.any_tag,
            f"NOT {tagged}": self.no_tag,
            f"NOT EXISTS ({lacking})": self.all_tags,
        }
        used: dict[str, Any] = {test: value for test, value in values.items() if value is not None}
        used |= {test: json.dumps(list(choices)) for test, choices in lists.items() if choices}
        return " AND ".join(used) or "TRUE", list(used.values())


class FlowTotals(NamedTuple):
    """How many jobs one run of a flow has. Outside `issuary up`, the run is empty."""

    flow: str
    run: str
    jobs: int
    active: int
    failed: int
    changed_at: int


def state_and_outcome_sql(running_have_died: bool) -> tuple[str, str]:
    if running_have_died:
        return "iif(state = 'running', 'finished', state)", "iif(state = 'running', 'failed', outcome)"
    return "state", "outcome"


def searched_by(metadata: dict[str, Any]) -> tuple[str | None, ...]:
    """The tags, outcome, flow and run. They have columns, as SQLite cannot search metadata that holds a NaN."""
    tags = metadata.get("tags") or []
    texts = metadata.get("close_reason"), tag_value(tags, FLOW_TAG), tag_value(tags, RUN_TAG) or ""
    return json.dumps(tags), *(None if text is None else str(text).encode(errors="replace").decode() for text in texts)


def arguments_of(launch: dict[str, Any]) -> str:
    """A text that two jobs of one spider share if one is a duplicate of the other."""
    return json.dumps([launch.get("spider_args") or {}, launch.get("job_cmd")], sort_keys=True)
