"""Running a job again as it was. As a program: `python -m shub_workflow.utils.clone_job KEY...`."""

import logging
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Sequence
from functools import partial
from typing import Any

from issuary._cloud.command_line import join_command_line
from issuary._cloud.jobs import STATES, is_script, start_job
from issuary.errors import CloudError
from shub_workflow.script import BaseScript
from shub_workflow.utils import get_kumo_loglevel
from shub_workflow.utils._steps import try_all

logger = logging.getLogger("shub_workflow.script")

_FIELDS = {
    "units": "units",
    "job_args": "spider_args",
    "job_settings": "job_settings",
    "priority": "priority",
    "environment": "environment",
}
"""For each parameter of a new job, the field of an old job's metadata that has it."""


class BaseClonner(BaseScript):
    """A script that can clone jobs. A clone keeps the original's flow id, so a cloned manager resumes its flow."""

    MAX_CLONES = 10
    """No clone gets this `CloneNumber=`, so a job that always fails is not cloned for ever."""
    DROPPED_TAGS: Sequence[str] = ("WATCHDOG_CHECKED", "CONSUMED", "delivered")
    """The tags that a clone does not inherit, by their text before any `=`.

    They say that a job was dealt with, so watchdogs and consumers would skip a clone that had them.
    """

    def is_cloned(self, jobkey: str) -> bool:
        """Whether the job has a clone, even if the script that made it died before adding the `ClonedTo=` tag."""
        if self.get_keyvalue_job_tag("ClonedTo", self.get_job_tags(jobkey)) is not None:
            return True
        tag = f"ClonedFrom={jobkey}"
        return any(tag in job.get("tags", ()) for job in self.get_jobs(state=STATES, has_tag=[tag], meta=["tags"]))

    def clone_job(self, job_key: str, units: int | None = None, extra_tags: Sequence[str] | None = None) -> Any:
        """Schedule the job again, and return the clone as a `Job` of python-scrapinghub.

        Return None if the same job is already pending or running, or if `MAX_CLONES` is reached.
        """
        field = partial(self.get_metadata_key, self.get_job_metadata(job_key))
        if not (spider := field("spider")):
            raise CloudError(f"There is no job {job_key}. Check the key.")
        tags = field("tags") or []
        earlier = self.get_keyvalue_job_tag("CloneNumber", tags) or ""
        number = int(earlier) + 1 if earlier.isdecimal() else 1
        if number >= self.MAX_CLONES:
            logger.error(
                "Job %s is not cloned, since clone number %d would reach MAX_CLONES. "
                "Find out why its clones fail, or raise MAX_CLONES.",
                job_key,
                number,
            )
            return None
        dropped = {"ClonedFrom", "ClonedTo", "CloneNumber", *(tag.partition("=")[0] for tag in self.DROPPED_TAGS)}
        kept = [tag for tag in tags if tag.partition("=")[0] not in dropped]
        params = {parameter: field(name) for parameter, name in _FIELDS.items()}
        params["units"] = units or params["units"]
        params["cmd_args"] = field("job_cmd") if is_script(spider) else None
        params["add_tag"] = [*kept, f"ClonedFrom={job_key}", f"CloneNumber={number}", *(extra_tags or ())]
        self.job_params_hook(params)
        if params.get("cmd_args"):
            params["cmd_args"] = join_command_line(map(str, params["cmd_args"][1:]))
        if clone := self.schedule_generic(self.get_project(), spider, **params):
            logger.info("Cloned job %s as %s.", job_key, clone.key)
            self.add_job_tags(job_key, tags=[f"ClonedTo={clone.key}"])
        return clone

    def job_params_hook(self, job_params: dict[str, Any]) -> None:
        """Called once before each clone is scheduled, to change `job_params` in place.

        For a script, `cmd_args` is a list that starts with the script's name.
        """

    def schedule_generic(self, project: Any, spider: str, **job_params: Any) -> Any:
        """Schedule a job in a `Project` of python-scrapinghub, and return the `Job`, or None for a duplicate."""
        from scrapinghub.client.exceptions import DuplicateJobError

        try:
            return project.jobs.get(start_job(project, spider, **job_params))
        except DuplicateJobError:
            logger.warning("%s is not cloned, since the same job is already pending or running.", spider)
            return None


def _job_key(text: str) -> str:
    if not re.fullmatch(r"[0-9]+/[0-9]+/[0-9]+", text):
        raise ArgumentTypeError(f"{text!r} is not a job's key, such as 123/4/56")
    return text


class CloneJobScript(BaseClonner):
    """Run jobs again, with the same arguments, settings and tags. A job that has a clone is skipped."""

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        self.argparser.add_argument("key", nargs="+", type=_job_key, help="a job to clone, such as 123/4/56")
        self.argparser.add_argument("--units", type=int, help="the clones' units (default: those of their sources)")

    def parse_project_id(self, args: Namespace) -> int | str | None:
        """`--project-id`, or else the project of the first key."""
        return super().parse_project_id(args) or str(args.key[0]).partition("/")[0]

    def run(self) -> None:
        """Try to clone every job, and then raise if any is left without a clone."""
        try_all(partial(self._clone_once, key) for key in self.args.key)

    def _clone_once(self, key: str) -> None:
        if self.is_cloned(key):
            logger.warning("Job %s is skipped, since it has a clone.", key)
        elif not self.clone_job(key, self.args.units, self.args.children_tag):
            raise CloudError(f"Job {key} was not cloned. The log says why.")


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s", level=get_kumo_loglevel())
    CloneJobScript().run()
