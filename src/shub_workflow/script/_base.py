import pprint
import uuid
from argparse import Namespace
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from issuary import _loggers
from issuary._cloud import pipe
from issuary._cloud.client import fetch_scrapy_settings
from issuary._cloud.job_tags import FLOW_TAG, NAME_TAG
from issuary._cloud.jobs import is_script
from issuary.errors import ConfigurationError
from shub_workflow.script._arguments import ArgumentParserScript
from shub_workflow.script._protocols import BaseScriptProtocol
from shub_workflow.script._scheduling import Scheduling
from shub_workflow.script._stats import build_collector
from shub_workflow.script._types import SpiderName
from shub_workflow.utils import get_project_settings, resolve_project_id
from shub_workflow.utils._environment import find_project_id
from shub_workflow.utils.futils import FSHelper

if TYPE_CHECKING:
    from scrapy.settings import Settings
    from scrapy.spiderloader import SpiderLoader
    from scrapy.statscollectors import StatsCollector


class BaseScript(ArgumentParserScript, Scheduling, BaseScriptProtocol):
    """A script that runs once, with a Scrapy Cloud client, Scrapy's settings and stats, and file helpers.

    Scrapy is slow to import, so the attributes that need it are built at first use.
    """

    project_required = True
    """Whether it is an error to start the script without a project id."""
    default_project_id: int | str | None = None
    """The default of `--project-id`."""
    flow_id_required = False
    """Whether to generate a flow id if the script is given none."""

    fshelper: FSHelper
    _tags_at_start: Sequence[str] = ()

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self._folded_stats: dict[str, float] = {}
        super().__init__(argv)
        if self.args.load_sc_settings and not self.get_own_jobkey_from_env():
            self.project_settings.setdict(self.get_sc_project_settings(), priority="project")
        self._inherited_tags = tuple(self.args.children_tag or ())
        self.set_flow_id_name(self.args)
        self._take_fshelper(self.init_fshelper())

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        add = self.argparser.add_argument
        add(
            "--project-id",
            default=self.default_project_id,
            help="the project to schedule and query jobs in: a number, a keyword of scrapinghub.yml, or local",
        )
        add("--flow-id", help="the id that the jobs of one workflow share")
        add("--children-tag", "-t", action="append", default=[], help="a tag for scheduled jobs; may be repeated")
        add("--load-sc-settings", action="store_true", help="off the cloud, use the project's live settings")

    def parse_args(self) -> Namespace:
        args = super().parse_args()
        resolve = resolve_project_id if self.project_required else find_project_id
        self.project_id = resolve(self.parse_project_id(args))
        self._own_project_id = find_project_id() or self.project_id
        return args

    def parse_project_id(self, args: Namespace) -> int | str | None:
        """Return the id of the project to schedule and query jobs in. Called once, by the constructor."""
        project_id: int | str | None = args.project_id
        return project_id

    def set_flow_id_name(self, args: Namespace) -> None:
        """Set `flow_id` and `name`, and add them as tags to the script's own job. Called once, by the constructor.

        If that job already has the tag `FLOW_ID=` or `NAME=`, the tag wins over the option or the attribute.
        """
        self._tags_at_start = tags = self.get_job_tags()
        self.name = self.get_keyvalue_job_tag(NAME_TAG.removesuffix("="), tags) or self.name
        self.flow_id = self.get_keyvalue_job_tag(FLOW_TAG.removesuffix("="), tags) or args.flow_id
        if not self.flow_id and self.flow_id_required:
            self.flow_id = self.generate_flow_id()
        own = [f"{prefix}{value}" for prefix, value in ((FLOW_TAG, self.flow_id), (NAME_TAG, self.name)) if value]
        if self.get_own_jobkey_from_env() and (missing := [tag for tag in own if tag not in tags]):
            self.add_job_tags(tags=missing)

    def generate_flow_id(self) -> str:
        """Return a new flow id. The constructor calls it once, if `flow_id_required` is set and no id was given."""
        return str(uuid.uuid4())

    def init_fshelper(self) -> FSHelper | None:
        """Return the `FSHelper` that the script is to use, or set `self.fshelper`. Called once, by the constructor."""
        self.fshelper = FSHelper()
        return self.fshelper

    def _take_fshelper(self, returned: FSHelper | None) -> None:
        if returned is not None:
            self.fshelper = returned
        elif getattr(self, "fshelper", None) is None:
            # A default helper would reach buckets with keys that the script did not mean.
            raise ConfigurationError(f"{type(self).__name__}.init_fshelper gave no helper. Return an FSHelper from it.")

    @cached_property
    def project_settings(self) -> "Settings":
        """The Scrapy project's settings, overridden by those that Scrapy Cloud gave this job."""
        return get_project_settings()

    @cached_property
    def spider_loader(self) -> "SpiderLoader":
        """Scrapy's loader of the project's spiders."""
        from scrapy.spiderloader import SpiderLoader

        return SpiderLoader.from_settings(self.project_settings)

    def get_canonical_spidername(self, spidername: str) -> SpiderName:
        """The spider's `canonical_name` if it has one, else the name as given."""
        if spidername not in self.spider_loader.list():
            return SpiderName(spidername)
        return SpiderName(getattr(self.spider_loader.load(spidername), "canonical_name", None) or spidername)

    def get_project_running_spiders(
        self, canonical: bool = False, crawlmanagers: Sequence[str] = (), only_crawlmanagers: bool = False
    ) -> set[SpiderName]:
        """The names of the spiders that have a running job, or with `canonical` their canonical names.

        A spider also counts if it is the first one named on the command line of a running script in `crawlmanagers`,
        such as `py:crawlmanager.py`. With `only_crawlmanagers`, no others count.
        """
        names: list[str] = []
        for job in self.get_jobs(state=["running"], meta=["spider", "job_cmd"]):
            if job["spider"] in crawlmanagers:
                names += [word for word in job.get("job_cmd", [])[1:] if word in self.spider_loader.list()][:1]
            elif not only_crawlmanagers and not is_script(job["spider"]):
                names.append(job["spider"])
        return set(map(self.get_canonical_spidername if canonical else SpiderName, names))

    def get_sc_project_settings(self) -> dict[str, Any]:
        """The Scrapy settings that the dashboard now has for the script's own project."""
        return fetch_scrapy_settings(self.client, resolve_project_id(self._own_project_id))

    @cached_property
    def stats(self) -> "StatsCollector":
        """Scrapy's stats collector, of the project's `STATS_CLASS`."""
        return build_collector(self.project_settings, self._fold_counted_stats)

    def upload_stats(self) -> None:
        """Send the stats to the page of the script's job. If the script is not running as a job, do nothing."""
        if pipe.has_pipe():
            pipe.send_stats(self._current_stats())

    def print_stats(self) -> None:
        """Log the stats."""
        _loggers.routine.info("Stats:\n%s", pprint.pformat(self._current_stats()))

    def _counted_stats(self) -> dict[str, float]:
        """The stats that a subclass counts in plain numbers, which is cheaper than calling the collector."""
        return {}

    def _current_stats(self) -> dict[str, Any]:
        if "stats" not in vars(self):
            return self._counted_stats()
        self._fold_counted_stats()
        return dict(self.stats.get_stats())

    def _fold_counted_stats(self) -> None:
        previous, self._folded_stats = self._folded_stats, self._counted_stats()
        # Counts go in as differences, so what a script adds under the same key is kept.
        for key, value in (dict.fromkeys(previous, 0) | self._folded_stats).items():
            if isinstance(value, float):
                self.stats.set_value(key, value)
            elif key not in previous or value != previous[key]:
                self.stats.inc_value(key, value - int(previous.get(key, 0)))
