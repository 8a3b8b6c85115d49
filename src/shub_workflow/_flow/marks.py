"""How a manager gives its `ChildMark` to the jobs that it starts."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from issuary._cloud.job_tags import ChildMark
from shub_workflow.script import JobKey
from shub_workflow.utils.clone_job import BaseClonner

_MOST_UNEXPLAINED_REFUSALS = 10


def without_tags_of_one_job(tags: Iterable[str]) -> list[str]:
    """Drop the tags which say that a job was dealt with. Consumers and watchdogs would skip a job that got them."""
    return [tag for tag in tags if tag.partition("=")[0] not in (*BaseClonner.DROPPED_TAGS, "ClonedTo")]


def as_metadata(value: Any) -> Any:
    """The value in JSON's types. Other types become what the client would send for them as a spider argument."""

    def plain(other: Any) -> Any:
        if isinstance(other, bytes):
            return other.decode()
        return list(other) if isinstance(other, set) else str(other)

    return json.loads(json.dumps(value, default=plain))


@dataclass
class JobStart:
    """One try at starting a child.

    It is passed in a context variable, as scripts override and mock the methods that the call goes through.
    """

    mark: ChildMark
    key: JobKey | None = None
    refusal: Literal["duplicate", "error"] | None = None

    def record_key(self, returned: JobKey | None) -> JobKey | None:
        """Keep and return the job's key, even if an override of the scheduling call forgot to return it."""
        self.key = returned or self.key
        return self.key

    def is_hopeless(self, refusals: int) -> bool:
        """Whether to give up a job that has been refused this often. A duplicate is always worth waiting for."""
        return self.refusal == "error" or (self.refusal is None and refusals >= _MOST_UNEXPLAINED_REFUSALS)


current_start: ContextVar[JobStart | None] = ContextVar("current_start", default=None)


@contextmanager
def starting(mark: ChildMark) -> Iterator[JobStart]:
    """Give this mark to the jobs that are scheduled within the block. The fields of an enclosing mark win."""
    outer = current_start.get()
    start = JobStart((mark | outer.mark) if outer else mark)
    token = current_start.set(start)
    try:
        yield start
    finally:
        current_start.reset(token)
        if outer:
            outer.key, outer.refusal = start.key, start.refusal
