"""The part of `BaseScript` that looks at jobs and tags them. A `jobkey` of None means the script's own job."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, cast

from issuary._cloud import pipe
from issuary._cloud.job_tags import FLOW_TAG, NAME_TAG, PARENT_NAME_TAG, tag_value
from issuary._cloud.jobs import ACTIVE, ENDED, list_jobs, outcome_of, read_metadata
from issuary._cloud.retries import retrying
from shub_workflow.script._project import SCProjectClass
from shub_workflow.script._threads import in_thread
from shub_workflow.script._types import JobDict, JobKey, Outcome
from shub_workflow.utils import resolve_shub_jobkey

logger = logging.getLogger("shub_workflow.script")


def as_tags(tags: Iterable[str] | None) -> list[str]:
    return [tags] if isinstance(tags, str) else list(dict.fromkeys(tags or ()))


class JobQueries(SCProjectClass):
    """The methods of `BaseScript` that list, tag and finish jobs."""

    close_reason: str | None = None
    """The outcome that the script's own job is to end with."""

    def get_own_jobkey_from_env(self) -> JobKey | None:
        """The key of the job that this script runs as, or None off the cloud."""
        return cast(JobKey | None, resolve_shub_jobkey())

    def get_job(self, jobkey: str | None = None) -> Any:
        """The job as a `Job` of python-scrapinghub, by default the script's own.

        If the script is not running as a job and gives no key, this logs a warning and returns None.
        """
        if jobkey := jobkey or self.get_own_jobkey_from_env():
            # A script may override `get_project`, to give each project its own client.
            return self.get_project(jobkey.partition("/")[0]).jobs.get(jobkey)
        logger.warning(
            "This script is not running as a job, so it has no job of its own to look at or change. "
            "Give the key of another job, or run the script with `issuary run`."
        )
        return None

    def get_job_metadata(self, jobkey: str | None = None) -> Any:
        """The job's metadata as a `JobMeta` of python-scrapinghub, or None where `get_job` gives None."""
        job = self.get_job(jobkey)
        return None if job is None else job.metadata

    def get_metadata_key(self, metadata: Any, key: str) -> Any:
        """One field of a job's metadata, or None if it has no such field."""
        return None if metadata is None else read_metadata(metadata, key)

    def _update_metadata(self, metadata: Any, data: Mapping[str, Any]) -> None:
        """Set the fields one by one. The client's own `update` reads all fields and writes them back."""
        for key, value in data.items():
            retrying(partial(metadata.set, key, value))

    def get_jobs(self, project_id: int | str | None = None, **kwargs: Any) -> Iterator[JobDict]:
        """Yield each matching job once, newest first, however many there are.

        The keywords are the filters of python-scrapinghub's `jobs.iter`. Without `state`, finished jobs are listed.
        """
        if kwargs.get("meta") and (kwargs.get("has_tag") or kwargs.get("lacks_tag")):
            kwargs["meta"] = as_tags([*as_tags(kwargs["meta"]), "tags"])
        yield from cast(Iterator[JobDict], list_jobs(self.get_project(project_id), **kwargs))

    def get_jobs_with_tags(
        self, spider: str, tags: Iterable[str], project_id: int | str | None = None, **kwargs: Any
    ) -> Iterator[Any]:
        """Yield the spider's jobs that have all the tags, as `Job` objects of python-scrapinghub."""
        wanted, count = as_tags(tags), kwargs.pop("count", None)
        rows = self.get_jobs(project_id, spider=spider, **{"has_tag": wanted[:1] or None, **kwargs, "meta": ["tags"]})
        for row in islice((row for row in rows if set(wanted) <= set(row.get("tags", ()))), count):
            yield self.get_job(row["key"])

    def is_running(self, jobkey: str) -> bool:
        """Whether the job is running or pending."""
        return self.get_metadata_key(self.get_job_metadata(jobkey), "state") in ACTIVE

    def is_finished(self, jobkey: str) -> Outcome | None:
        """The job's close reason, or None while the job is pending or running."""
        return self._ask_for_outcome(jobkey)

    def _ask_for_outcome(self, jobkey: str) -> Outcome | None:
        metadata = self.get_job_metadata(jobkey)
        return self._outcome_in_state(metadata, self.get_metadata_key(metadata, "state"))

    def _outcome_in_state(self, metadata: Any, state: str | None) -> Outcome | None:
        if state not in ENDED:
            return None
        return Outcome(outcome_of({"state": state, "close_reason": self.get_metadata_key(metadata, "close_reason")}))

    def finish(self, jobkey: str | None = None, close_reason: str | None = None) -> None:
        """End another job with this close reason, or set the close reason of the script's own job.

        The script's own job is not stopped: it goes on until the script returns.
        """
        close_reason = close_reason or "finished"
        if jobkey in (None, self.get_own_jobkey_from_env()):
            self.close_reason = close_reason
            pipe.send_outcome(close_reason)
            if pipe.has_pipe() or close_reason == "finished" or not self.get_own_jobkey_from_env():
                return
        if job := self.get_job(jobkey):
            retrying(lambda: job.finish(close_reason=close_reason))

    def get_job_tags(self, jobkey: str | None = None) -> list[str]:
        """The tags of a job, by default the script's own. A script that is not running as a job has none."""
        if not jobkey and not self.get_own_jobkey_from_env():
            return []
        return list(self.get_metadata_key(self.get_job_metadata(jobkey), "tags") or ())

    def get_keyvalue_job_tag(self, key: str, tags: Iterable[str]) -> str | None:
        """The value of the first tag `key=value`."""
        return tag_value(tags, f"{key}=")

    def add_job_tags(self, jobkey: str | None = None, tags: Iterable[str] | None = None) -> None:
        """Add tags to a job, by default the script's own. A `FLOW_ID=` tag goes first, and the others last."""
        new = as_tags(tags)
        if not new or not (job := self.get_job(jobkey)):
            return
        if flow_tags := [tag for tag in new if tag.startswith(FLOW_TAG)]:
            present = self.get_job_tags(jobkey)
            if (ordered := as_tags([*flow_tags, *present, *new])) != present:
                self._update_metadata(job.metadata, {"tags": ordered})
        else:
            retrying(lambda: job.update_tags(add=new))

    async def async_add_job_tags(self, jobkey: str | None = None, tags: Iterable[str] | None = None) -> None:
        """Call `add_job_tags` on a thread."""
        await in_thread(lambda: self.add_job_tags(jobkey, tags))

    def remove_job_tags(self, tags: Iterable[str], jobkey: str | None = None) -> None:
        """Remove tags from a job, by default the script's own. `FLOW_ID=`, `NAME=` and `PARENT_NAME=` tags stay."""
        removable = [tag for tag in as_tags(tags) if not tag.startswith((FLOW_TAG, NAME_TAG, PARENT_NAME_TAG))]
        if removable and (job := self.get_job(jobkey)):
            retrying(lambda: job.update_tags(remove=removable))
