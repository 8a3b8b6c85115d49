"""The part of `CrawlManager` that merges a job's parameters with the manager's options, and starts the job."""

import json
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from issuary._cloud.job_tags import ChildMark
from issuary.errors import ConfigurationError
from shub_workflow._flow.marks import JobStart, starting
from shub_workflow.base import WorkFlowManager
from shub_workflow.crawl._params import JOB_PARAMETERS, JobParams, copied, get_jobseq
from shub_workflow.crawl._protocols import CrawlManagerProtocol
from shub_workflow.script import JobKey, SpiderName
from shub_workflow.utils import hashstr

# The options that say how a manager runs, and not what it crawls.
_NEUTRAL_OPTIONS = (
    *("flow_id", "project_id", "children_tag", "load_sc_settings", "loop_mode", "max_running_time"),
    *("max_running_jobs", "units", "job_settings", "name"),
)


def _json_object(text: str) -> str:
    with suppress(ValueError):
        if isinstance(json.loads(text), dict):
            return text
    raise ArgumentTypeError('it takes a JSON object, such as \'{"name": "value"}\'')


class EndedJob(NamedTuple):
    """The job whose outcome hooks are running."""

    key: JobKey
    spider: SpiderName
    id: str
    has_failed: bool


class SpiderScheduling(WorkFlowManager, CrawlManagerProtocol):
    """The options and methods of `CrawlManager` that start spiders."""

    spider: str | None = None
    """The spider for jobs that name none. If it is None, the command line takes the spider as an argument."""

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._running_job_keys: dict[JobKey, tuple[SpiderName, JobParams]] = {}
        self._scheduled_count = 0
        self._ended_job: EndedJob | None = None
        self._failed_keys: dict[str | int | tuple[str, int], JobKey] = {}
        """The key of the last job that failed, under that job's id and under its `JOBSEQ=` number.

        For a job that was cut short, the number comes with the spider.
        """
        super().__init__(argv)

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        add = self.argparser.add_argument
        if self.spider is None:
            add("spider", help="the spider to run")
        add("--spider-args", type=_json_object, default="{}", metavar="JSON", help="arguments for every job's spider")
        add("--job-settings", type=_json_object, default="{}", metavar="JSON", help="Scrapy settings for every job")
        add("--units", type=int, help="the units of each job")

    def parse_args(self) -> Namespace:
        args = super().parse_args()
        if self.spider is None:
            self.spider = getattr(args, "spider", None)
        return args

    def get_job_settings(self, override: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return a job's Scrapy settings: `--job-settings`, updated with `override`. Called before each start."""
        return {**json.loads(self.args.job_settings), **(override or {})}

    def get_running_jobs(self) -> dict[JobKey, tuple[SpiderName, JobParams]]:
        """A copy of the spider and the parameters of each job that is pending or running."""
        return deepcopy(self._running_job_keys)

    @staticmethod
    def get_job_unique_id(job: Mapping[str, Any]) -> str:
        """Return the job's id. A `GeneratorCrawlManager` skips a job if one with the same id has been started.

        The default is a hash of the spider and its arguments, including `--spider-args`. It is called several times for
        each job, and must give the same id in every run.
        """
        fields = {**(job.get("spider_args") or {}), "spider": job["spider"]}
        return hashstr(json.dumps({name: str(value) for name, value in fields.items()}, sort_keys=True))

    def schedule_spider_with_jobargs(
        self, job_args_override: Mapping[str, Any] | None = None, spider: str | None = None
    ) -> Any:
        """Start and watch a job whose parameters override the manager's options. Return its key, or None."""
        with self._starting_spider(job_args_override, spider) as (start, spider, keywords):
            return start.record_key(self.schedule_spider(spider, **keywords))

    @contextmanager
    def _starting_spider(
        self, override: Mapping[str, Any] | None, spider: str | None
    ) -> Iterator[tuple[JobStart, SpiderName, dict[str, Any]]]:
        """Do all that goes before and after scheduling a job. The caller makes or awaits the call itself."""
        spider, params = self._spider_and_params(spider, override)
        job_id, keywords = self._id_of(spider, params), self._keywords(params)
        keywords["job_settings"] = self.get_job_settings(keywords.get("job_settings"))
        retry_of = self._failure_met_by(spider, params) or self._failed_keys.get(job_id)
        mark: ChildMark = {"id": job_id, "retry_of": retry_of, "command": self._command, "override": {**params}}
        with starting(mark) as start:
            yield start, spider, {"units": self.args.units} | keywords
        if start.key is not None:
            self._running_job_keys[start.key] = spider, params
            self._forget_fault(start.mark["retry_of"])
            self._scheduled_count += 1

    def _counted_stats(self) -> dict[str, float]:
        own = {"crawlmanager/scheduled_jobs": self._scheduled_count} if self._scheduled_count else {}
        return super()._counted_stats() | own

    def _spider_and_params(self, spider: str | None, given: Mapping[str, Any] | None) -> tuple[SpiderName, JobParams]:
        params = dict(given or {})
        named = params.pop("spider", None)
        if not (spider := spider or named or self.spider):
            raise ConfigurationError(f"A job of {self.name} has no spider. Give it the key 'spider', or set `spider`.")
        return SpiderName(spider), copied(params)

    def _keywords(self, params: JobParams) -> dict[str, Any]:
        own: dict[str, Any] = {**copied(params)}
        arguments = own.pop("spider_args", None) or {}
        return {**json.loads(self.args.spider_args), **own, **arguments}

    def _id_of(self, spider: str, params: JobParams) -> str:
        """The job's id, from the arguments that the spider really gets: the client leaves out those that are None."""
        keywords = self._keywords(params).items()
        arguments = {name: value for name, value in keywords if name not in JOB_PARAMETERS and value is not None}
        return self.get_job_unique_id({**params, "spider": spider, "spider_args": arguments})

    def _failure_met_by(self, spider: str, params: JobParams) -> JobKey | None:
        """The key of the failed job that this one retries, if any.

        That is the job of the same spider whose hook is running, or else the one with the same `JOBSEQ=` number.
        """
        if self._ended_job and self._ended_job.has_failed and self._ended_job.spider == spider:
            return self._ended_job.key
        number = get_jobseq(params.get("tags"))[0]
        cut_short = self._failed_keys.get((spider, number))
        return cut_short if cut_short in self._cut_short else self._failed_keys.get(number)

    @cached_property
    def _command(self) -> str:
        """A hash of the options that say what to crawl. A resumed manager adopts only a job with the same hash."""
        given = {name: value for name, value in vars(self.args).items() if value != self.argparser.get_default(name)}
        asked = {name: value for name, value in given.items() if name not in _NEUTRAL_OPTIONS}
        asked |= {"spider": self.spider, "spider_args": json.loads(self.args.spider_args)}
        return hashstr(json.dumps(asked, sort_keys=True, default=str))
