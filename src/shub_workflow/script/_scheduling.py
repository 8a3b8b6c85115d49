"""The part of `BaseScript` that starts jobs and passes the workflow's tags on to them."""

import logging
from collections.abc import Sequence
from typing import Any

from issuary._cloud.command_line import join_command_line
from issuary._cloud.job_tags import FLOW_TAG, PARENT_NAME_TAG
from issuary._cloud.jobs import script_job_name, start_job
from shub_workflow.script._jobs import JobQueries, as_tags
from shub_workflow.script._types import JobKey

logger = logging.getLogger("shub_workflow.script")


class Scheduling(JobQueries):
    """The methods of `BaseScript` that start jobs."""

    name = ""
    """The script's own job gets it as the tag `NAME=`, and the jobs that it schedules as `PARENT_NAME=`."""
    children_tags: list[str] | None = None
    """Tags for every job that the script schedules."""
    flow_id: str | None = None
    """The id that the jobs of one workflow share, as the tag `FLOW_ID=`."""

    _inherited_tags: tuple[str, ...] = ()

    def append_flow_tag(self, tag: str) -> None:
        """Add the tag to the script's own job, and to every job that the script schedules from now on."""
        self._inherited_tags += (tag,)
        self.add_job_tags(tags=[tag])

    def schedule_spider(
        self,
        spider: str,
        tags: list[str] | None = None,
        units: int | None = None,
        project_id: int | str | None = None,
        **kwargs: Any,
    ) -> JobKey | None:
        """Schedule a job of the spider. Return its key, or None if the same job is already pending or running.

        The keywords `job_args`, `job_settings`, `priority`, `meta` and `environment` go to Scrapy Cloud as they are.
        Any other keyword becomes an argument of the spider.
        """
        return self._schedule_job(spider, tags, units, project_id, **kwargs)

    def schedule_script(
        self,
        cmd: Sequence[Any],
        tags: list[str] | None = None,
        project_id: int | str | None = None,
        units: int | None = None,
        meta: dict[str, Any] | None = None,
    ) -> JobKey | None:
        """Schedule a script, whose name and arguments are `cmd`. Return the job's key as `schedule_spider` does."""
        name, *arguments = [cmd] if isinstance(cmd, str) else map(str, cmd)
        line = join_command_line(arguments)
        return self._schedule_job(script_job_name(name), tags, units, project_id, cmd_args=line, meta=meta)

    def handle_schedule_duplicate_error(self, **schedule_kwargs: Any) -> None:
        """Called each time a job is not scheduled because the same job is already pending or running.

        The scheduling call then returns None.
        """

    def handle_schedule_error(self, e: Exception, **schedule_kwargs: Any) -> None:
        """Called each time scheduling fails for any other reason, after any retries. By default it raises the error.

        If an override does not raise, the scheduling call returns None.
        """
        raise e

    def _schedule_job(
        self,
        spider: str,
        tags: list[str] | None = None,
        units: int | None = None,
        project_id: int | str | None = None,
        **kwargs: Any,
    ) -> JobKey | None:
        from scrapinghub.client.exceptions import DuplicateJobError

        child_tags = self._child_tags([*as_tags(tags), *as_tags(kwargs.pop("add_tag", None))])
        schedule_kwargs = {"spider": spider, "add_tag": child_tags, "units": units, **kwargs}
        project = self.get_project(project_id)
        try:
            key = self._start_job(project, **schedule_kwargs)
        except DuplicateJobError:
            logger.warning("%s is not scheduled, since the same job is already pending or running.", spider)
            self.handle_schedule_duplicate_error(**schedule_kwargs)
        except Exception as error:
            self.handle_schedule_error(error, **schedule_kwargs)
        else:
            logger.info("Scheduled %s as job %s.", spider, key)
            return JobKey(key)
        return None

    def _start_job(self, project: Any, **options: Any) -> str:
        return start_job(project, **options)

    def _child_tags(self, own: list[str]) -> list[str]:
        tags = {*own, *as_tags(self.children_tags), *self._inherited_tags}
        tags.update(
            f"{prefix}{value}" for prefix, value in ((FLOW_TAG, self.flow_id), (PARENT_NAME_TAG, self.name)) if value
        )
        return sorted(tags)
