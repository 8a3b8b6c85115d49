"""Monitors: scripts that add up what the jobs of a span of time did, and alert on the sums."""

import logging
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Protocol

from scrapy import Spider

from issuary._cloud.job_tags import FLOW_TAG
from issuary._cloud.jobs import script_job_name
from issuary.errors import ConfigurationError
from shub_workflow.script import BaseScript, BaseScriptProtocol, JobDict
from shub_workflow.utils import _report
from shub_workflow.utils._ratios import RESPONSE_STATUS_COUNT_RE, ratios, status_rates
from shub_workflow.utils._spider_stats import BASE_TARGET_SPIDER_STATS, SpiderStatsAggregatorMixin, joined, numbers_in
from shub_workflow.utils._steps import try_all
from shub_workflow.utils._window import DAY_SECS, name_of_days, window
from shub_workflow.utils.alert_sender import AlertSenderMixin

__all__ = [
    "BASE_TARGET_SPIDER_STATS",
    "RESPONSE_STATUS_COUNT_RE",
    "BaseMonitor",
    "BaseMonitorProtocol",
    "SpiderStatsAggregatorMixin",
]

logger = logging.getLogger("shub_workflow.script")

_INTEGER = re.compile(r"[+-]?\d+")


class BaseMonitorProtocol(BaseScriptProtocol, Protocol):
    """The base for a mixin of monitors."""

    def close(self) -> None:
        """Called once at the end of a monitor's run."""


class BaseMonitor(AlertSenderMixin, SpiderStatsAggregatorMixin, BaseScript, BaseMonitorProtocol):
    """A script that adds up the stats of the jobs in a window of time, and reports or alerts on the sums.

    It runs once, and calls every `check_*` method with the window's start and end in epoch seconds.
    """

    target_spider_classes: Mapping[type[Spider], str] = {Spider: ""}
    """The spider classes to monitor, each with a prefix for its stats. The first class that fits a spider wins."""
    target_script_stats: Mapping[str, Sequence[tuple[str, str]]] = {}
    """For each script, pairs of a regex for the stats to add up and a prefix for the sums."""
    target_script_logs: Mapping[str, Sequence[tuple[str, str]]] = {}
    """For each script, pairs of a regex for the log lines to count and the stat to count them in."""
    stats_ratios: Sequence[tuple[str, str, str]] = ()
    """Triples of a regex for the numerator's stats, one for the denominator's, and the stat for their ratio."""
    stats_hooks: Sequence[tuple[str, str]] = ()
    """Pairs of a regex and the name of a method, which is called for each stat that the regex finds."""
    report_table: Sequence[Sequence[str]] = ()
    """The report's header, and then its rows."""
    additional_projects: Sequence[int | str] = ()
    """Other projects whose jobs count too."""
    stats_only_total = False

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        add = self.argparser.add_argument
        add("--period", "-p", type=int, default=DAY_SECS, help="the window's length in seconds (default: a day)")
        add("--start-time", "-s", help="the window's start, such as '2 days ago' (default: a period before its end)")
        add("--end-time", "-e", help="the window's end (default: now)")
        add("--generate-report", action="store_true", help="print the report")
        add("--report-format", choices=list(_report.FORMATS), default="pretty", help="how the report is laid out")
        add("--slack-report", action="store_true", help="send the report to Slack instead")
        add("--collection-name", help="the collection that keeps the stats of windows of whole days")

    def parse_args(self) -> Namespace:
        args = super().parse_args()
        try:
            window(args.start_time, args.end_time, args.period)
        except ConfigurationError as error:
            self.argparser.error(str(error))
        return args

    def run(self) -> None:
        """Run the checks, the report and the alert. After an error the alert still goes out, and then this raises."""
        try_all([self._monitor, self.close])

    def _monitor(self) -> None:
        try:
            limits = window(self.args.start_time, self.args.end_time, self.args.period)
            start, end = (limit.timestamp() for limit in limits)
            for name in dir(self):
                if name.startswith("check_") and callable(check := getattr(self, name)):
                    check(start, end)
            self.stats_postprocessing(start, end)
            self.run_stats_ratios()
            # The stats are whole from here on, so one step's failure is no reason to skip the next.
            report = [self.generate_report] if self.args.generate_report or self.args.slack_report else []
            hooks = partial(self.run_stats_hooks, start, end)
            saving = partial(self.save_stats_to_collection, *limits)
            try_all([*report, hooks, saving, self.upload_stats, self.print_stats])
        except Exception as error:
            # Not the error's text, which could hold a key.
            self.append_message(f"{type(self).__name__} failed with {type(error).__name__}. Its log has the details.")
            raise

    def get_jobs_in_window(self, start_limit: float, end_limit: float | None, **kwargs: Any) -> Iterator[JobDict]:
        """Each job of the project and of `additional_projects` that finished in the window, or has not finished.

        The keywords are those of `get_jobs`. An `end_limit` of None sets no end.
        """
        states = kwargs.pop("state", None) or ["finished"]
        if kwargs.get("meta") and "finished_time" not in kwargs["meta"]:
            kwargs["meta"] = [*kwargs["meta"], "finished_time"]
        seen = set()
        for project_id in (self.project_id, *self.additional_projects):
            # In one list of several states, a job that has run for long would come after the row that ends the search.
            for state in [states] if isinstance(states, str) else states:
                until = {"endts": int(end_limit * 1000)} if end_limit is not None and state == "finished" else {}
                for job in self.get_jobs(project_id, state=[state], **(until | kwargs)):
                    finished = job.get("finished_time")
                    if finished and finished / 1000 < start_limit:
                        break
                    if job["key"] not in seen and not (finished and end_limit and finished / 1000 > end_limit):
                        seen.add(job["key"])
                        yield job

    def _jobs_of_flow(self, start: float, end: float | None, **filters: Any) -> Iterator[JobDict]:
        flow = {"has_tag": [FLOW_TAG + self.flow_id]} if self.flow_id else {}
        return self.get_jobs_in_window(start, end, **{"state": ["finished"], **flow, **filters})

    def check_spiders(self, start_limit: float, end_limit: float) -> None:
        """Add up the stats of the finished jobs of the project's spiders that are of `target_spider_classes`."""
        prefixes: dict[str, str] = {}
        for name in self.spider_loader.list():
            for base, prefix in self.target_spider_classes.items():
                if issubclass(self.spider_loader.load(name), base):
                    prefixes.setdefault(name, prefix)
        meta = ["spider", "finished_time", "scrapystats", "spider_args", "close_reason", "tags"]
        for job in self._jobs_of_flow(start_limit, end_limit, meta=meta) if prefixes else ():
            if job["spider"] in prefixes:
                self.spider_job_hook(job)
                self.aggregate_spider_stats(job, prefixes[job["spider"]])

    def spider_job_hook(self, jobdict: JobDict) -> None:
        """Called once for each spider job in the window, before its stats are added."""

    def check_scripts_stats(self, start_limit: float, end_limit: float) -> None:
        """Add up the stats that `target_script_stats` finds in finished jobs."""
        meta = ["finished_time", "scrapystats", "close_reason", "job_cmd", "tags"]
        for script, targets in self.target_script_stats.items():
            for job in self._jobs_of_flow(start_limit, end_limit, spider=script_job_name(script), meta=meta):
                self.script_job_hook(job)
                for key, value in numbers_in(job.get("scrapystats")):
                    for stat in _stats_fed_by(key, targets):
                        self.stats.inc_value(stat, value)

    def script_job_hook(self, jobdict: JobDict) -> None:
        """Called once for each job of `target_script_stats` in the window, before its stats are added."""

    def check_script_logs(self, start_limit: float, end_limit: float) -> None:
        """Count what `target_script_logs` finds in the lines that jobs, running or finished, logged in the window."""
        for script, targets in self.target_script_logs.items():
            filters = {"state": ["running", "finished"], "meta": ["state", "running_time", "finished_time"]}
            for job in self._jobs_of_flow(start_limit, None, spider=script_job_name(script), **filters):
                if job.get("running_time", 0) / 1000 > end_limit:
                    continue
                for line in self.get_job(job["key"]).logs.iter():
                    if start_limit <= line["time"] / 1000 < end_limit:
                        self._count_line(str(line.get("message", "")), targets)

    def _count_line(self, message: str, targets: Sequence[tuple[str, str]]) -> None:
        for pattern, stat in targets:
            if match := re.search(pattern, message):
                labels = [group or "" for group in match.groups()[:2]]
                numbers = list(filter(_INTEGER.fullmatch, labels))
                if numbers:
                    labels.remove(numbers[0])
                for key in {stat, joined(stat, *labels[:1]) if match.re.groups > 1 else stat}:
                    self.stats.inc_value(key, int(numbers[0]) if numbers else 1)

    def stats_postprocessing(self, start_limit: float, end_limit: float) -> None:
        """Called once after the checks, and before the ratios, the report and the hooks."""

    def run_stats_ratios(self) -> None:
        """Set the stats of `stats_ratios`, and each status's share of the responses."""
        for numerator, denominator, target in self.stats_ratios:
            self._set_stats(ratios(self.stats.get_stats(), numerator, denominator, target))
        self._set_stats(status_rates(self.stats.get_stats()))

    def _set_stats(self, values: Mapping[str, float]) -> None:
        for key, value in values.items():
            self.stats.set_value(key, value)

    def generate_report(self) -> None:
        """Print `report_table`, or with `--slack-report` send it."""
        if not self.report_table:
            logger.warning("There is no report, since report_table is empty.")
            return
        text = _report.render(self.report_table, self.args.report_format)
        if self.args.slack_report:
            from shub_workflow.contrib.slack import SlackSender

            SlackSender(self.project_settings).send_slack_messages([f"```\n{text}\n```"], self.args.subject)
        else:
            print(text)

    def run_stats_hooks(self, start_limit: float, end_limit: float) -> None:
        """Call the methods of `stats_hooks` with the window, a stat's value and the regex's groups."""

        def calls() -> Iterator[partial[object]]:
            for pattern, name in self.stats_hooks:
                hook = getattr(self, name)
                for key, value in dict(self.stats.get_stats()).items():
                    if match := re.search(pattern, key):
                        yield partial(hook, start_limit, end_limit, value, *match.groups())

        try_all(calls())

    def save_stats_to_collection(self, start_dt: datetime, end_dt: datetime) -> None:
        """With `--collection-name`, store all stats as one record, whose key names the window's days."""
        if not self.args.collection_name:
            return
        if key := name_of_days(start_dt, end_dt):
            store = self.get_project().collections.get_store(self.args.collection_name)
            store.set({**self.stats.get_stats(), "_key": key})
        else:
            logger.error("The stats are not saved, since the window is not whole days. Pass --end-time 00:00.")

    def close(self) -> None:
        """Send the queued messages. Called once at the end, after an error too."""
        self.send_messages()


def _stats_fed_by(key: str, targets: Sequence[tuple[str, str]]) -> set[str]:
    """The monitor's stats to which a job's stat is added. If two regexes find it, it counts once in their total."""
    stats = set()
    for pattern, prefix in targets:
        if match := re.search(pattern, key):
            stats.add(joined(prefix, (match[1] if match.re.groups else None) or match[0]))
            stats.update([f"{prefix}/total"] if prefix else [])
    return stats
