"""A script that looks for failed scripts and for spiders that run too long."""

import abc
import logging
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any

from issuary import _clock
from issuary._cloud.jobs import is_script, script_job_name
from issuary._dashboard import job_link
from shub_workflow.script import JobDict
from shub_workflow.utils._steps import try_all
from shub_workflow.utils.clone_job import BaseClonner

__all__ = ["WATCHDOG_CHECKED_TAG", "WatchdogBaseScript"]

logger = logging.getLogger("shub_workflow.script")

WATCHDOG_CHECKED_TAG = "WATCHDOG_CHECKED=True"

_CANCELLED_BY_WATCHDOG = "cancelled (watchdog)"
_STOPPED_ON_PURPOSE = ("cancelled", "cancel_timeout", _CANCELLED_BY_WATCHDOG)
# A spider that closes itself at its limit needs a while to do so.
_GRACE_FACTOR = 1.1


def _job_name(name: str) -> str:
    """A script's name may lack `py:`. A name without `.py` is a spider's."""
    return script_job_name(name) if name.endswith(".py") else name


class WatchdogBaseScript(BaseClonner):
    """A script that clones or reports failed script jobs, and can end spider jobs that run too long.

    Each failure is cloned or reported at least once, even if the watchdog is killed.
    """

    MONITORED_SCRIPTS: Sequence[str] = ()
    """The scripts whose failed jobs are reported, such as `py:deliver.py`."""
    CLONE_SCRIPTS: Sequence[str] = ()
    """Those of `MONITORED_SCRIPTS` whose failed jobs are cloned."""
    CHECK_RUNNING_SPIDERS = False
    """Whether to end the spider jobs that run for longer than `get_spider_job_max_running_time`."""
    DEFAULT_SPIDER_MAX_RUNNING_TIME_SECS: float = 365 * 86_400

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.failed_jobs: list[Any] = []
        """A list for a subclass's own use."""
        self._notification_lines: list[str] = []
        self._jobs_in_alert: list[str] = []
        super().__init__(*args, **kwargs)

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        self.argparser.add_argument("period", type=int, help="how many hours to look back")

    @abc.abstractmethod
    def send_alert(self) -> None:
        """Send `get_notification_lines()` to a person. Called once at the end of a run, if there are any lines.

        If it raises, the next run reports the same failed scripts again.
        """

    def append_notification_line(self, line: str) -> None:
        """Add a line to the alert."""
        logger.warning("%s", line)
        self._notification_lines.append(line)

    def get_notification_lines(self) -> list[str]:
        """The lines of the alert so far."""
        return list(self._notification_lines)

    def run(self) -> None:
        """Run the checks, and then send the alert. An error in one check stops neither the other nor the alert."""

        def close_and_tag() -> None:
            self.close()
            self._tag_jobs_in_alert()  # An override of `close` may not have called ours.

        spiders = [self.check_running_spider_jobs] if self.CHECK_RUNNING_SPIDERS else []
        try_all([self.check_failed_scripts, *spiders, close_and_tag])

    def check_failed_scripts(self) -> None:
        """Clone or report each job of `MONITORED_SCRIPTS` that failed in the period, and that no run has checked."""
        since = (_clock.now() - self.args.period * 3600) * 1000
        checks = []
        for script in dict.fromkeys(map(_job_name, self.MONITORED_SCRIPTS)):
            meta = ["finished_time", "close_reason"]
            jobs = self.get_jobs(spider=script, state=["finished"], meta=meta, lacks_tag=WATCHDOG_CHECKED_TAG)
            recent = takewhile(lambda job: job.get("finished_time", since) >= since, jobs)
            # All are listed first, since tagging a job takes it off the list and shifts the pages.
            checks += [partial(self._check_job, script, job) for job in recent]
        try_all(checks)

    def _check_job(self, script: str, job: JobDict) -> None:
        key, reason = job["key"], job.get("close_reason", "no_reason")
        needs_a_person = reason != "finished"
        try:
            if needs_a_person and reason not in _STOPPED_ON_PURPOSE and script in map(_job_name, self.CLONE_SCRIPTS):
                needs_a_person = not (self.is_cloned(key) or self.clone_job(key))
        finally:
            if needs_a_person:
                self.append_notification_line(f"Failed task: {script} (job: {job_link(key)}) (Reason: {reason})")
                self._jobs_in_alert.append(key)
        if not needs_a_person:
            self.add_job_tags(key, tags=[WATCHDOG_CHECKED_TAG])

    def get_spider_job_max_running_time(self, job: JobDict) -> float:
        """Return how many seconds a spider's job may run, or 0 for no limit. Called once for each running job.

        `job` has `spider`, and `spider_args` and `job_settings` if there are any.
        """
        return self.DEFAULT_SPIDER_MAX_RUNNING_TIME_SECS

    def check_running_spider_jobs(self) -> None:
        """End and report each spider job that has run a tenth longer than its limit."""
        jobs = list(self.get_jobs(state=["running"], meta=["spider", "spider_args", "running_time", "job_settings"]))
        try_all(partial(self._check_running_time, job) for job in jobs if not is_script(job["spider"]))

    def _check_running_time(self, job: JobDict) -> None:
        limit = self.get_spider_job_max_running_time(job)
        seconds = _clock.now() - job["running_time"] / 1000 if "running_time" in job else 0
        if limit and seconds > limit * _GRACE_FACTOR:
            self.finish(job["key"], close_reason=_CANCELLED_BY_WATCHDOG)
            self.append_notification_line(f"Cancelled job {job_link(job['key'])} (running for {seconds:.0f} seconds)")

    def close(self) -> None:
        """Call `send_alert` if there are lines to send. Only then are the failed jobs in them tagged as checked."""
        if self.get_notification_lines():
            self.send_alert()
        self._tag_jobs_in_alert()

    def _tag_jobs_in_alert(self) -> None:
        while self._jobs_in_alert:
            self.add_job_tags(self._jobs_in_alert.pop(), tags=[WATCHDOG_CHECKED_TAG])
