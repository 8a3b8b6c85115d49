"""The jobs that a generator manager knows of and has not started."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from shub_workflow.crawl._params import FullJobParams


@dataclass(eq=False, slots=True)
class PlannedJob:
    """A job that is still to be started. `id`, `after` and `retry_of` go into the job's `ChildMark`."""

    params: FullJobParams
    id: str
    after: str | None = None
    """What tells a retry from the earlier job that has the same id. It is None for any other job."""
    retry_of: str | None = None
    is_delayed: bool = False
    sequence: tuple[int, int] | None = None
    """The number and the retry for its `JOBSEQ=` tag, assigned when the job is first picked."""
    refusals: int = 0

    def as_note(self) -> dict[str, Any]:
        """The keywords from which a resumed manager builds this object again."""
        return {name: getattr(self, name) for name in ("params", "id", "after", "retry_of", "is_delayed")}


class Backlog:
    """The delayed jobs and then the added ones, each in the order in which they came."""

    def __init__(self) -> None:
        self.delayed: dict[PlannedJob, str] = {}
        """The delayed jobs, each with the spider under which `delayed_counts` counts it."""
        self.delayed_counts: Counter[str] = Counter()
        self._added: dict[PlannedJob, None] = {}

    def __len__(self) -> int:
        return len(self.delayed) + len(self._added)

    def __iter__(self) -> Iterator[PlannedJob]:
        """Iterate over a copy, as hooks may add and remove jobs meanwhile."""
        return iter([*self.delayed, *self._added])

    def add(self, job: PlannedJob) -> None:
        if job.is_delayed:
            self.delayed[job] = job.params["spider"]
            self.delayed_counts[job.params["spider"]] += 1
        else:
            self._added[job] = None

    def delay(self, job: PlannedJob) -> None:
        job.is_delayed = True
        self.add(job)

    def remove(self, job: PlannedJob) -> None:
        if job.is_delayed:
            self.delayed_counts[self.delayed.pop(job)] -= 1
        else:
            del self._added[job]
