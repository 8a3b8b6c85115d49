import logging
import pprint
import uuid
from argparse import Namespace
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shub_workflow.script._arguments import ArgumentParserScript
from shub_workflow.script._stats import build_collector
from shub_workflow.script._types import SpiderName
from shub_workflow.utils import get_project_settings, resolve_project_id
from shub_workflow.utils._environment import find_project_id
from shub_workflow.utils.futils import FSHelper

if TYPE_CHECKING:
    from scrapy.settings import Settings
    from scrapy.spiderloader import SpiderLoader
    from scrapy.statscollectors import StatsCollector

logger = logging.getLogger("shub_workflow.script")


class BaseScript(ArgumentParserScript):
    """A script that runs once, with a project, Scrapy's settings and stats, and file helpers.

    Scrapy takes a while to import, so what needs it is built at first use.
    """

    name = ""
    project_required = True
    default_project_id: int | str | None = None
    flow_id_required = False
    children_tags: list[str] | None = None

    project_id: int | None
    flow_id: str | None
    fshelper: FSHelper

    def __init__(self, argv: Sequence[str] | None = None) -> None:
        self.close_reason: str | None = None
        self._folded_stats: dict[str, float] = {}
        super().__init__(argv)
        self.set_flow_id_name(self.args)
        self.init_fshelper()

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        add = self.argparser.add_argument
        add("--project-id", default=self.default_project_id, help="the project to schedule and query jobs in")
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
        """The target project as the command line names it."""
        project_id: int | str | None = args.project_id
        return project_id

    def set_flow_id_name(self, args: Namespace) -> None:
        """Settle `flow_id` and `name`. Runs inside the constructor."""
        self.flow_id = args.flow_id or (self.generate_flow_id() if self.flow_id_required else None)

    def generate_flow_id(self) -> str:
        """A new flow id, for a script that requires one and was given none."""
        return str(uuid.uuid4())

    def init_fshelper(self) -> None:
        """Set `self.fshelper`. Runs inside the constructor."""
        self.fshelper = FSHelper()

    @cached_property
    def project_settings(self) -> "Settings":
        return get_project_settings()

    @cached_property
    def spider_loader(self) -> "SpiderLoader":
        from scrapy.spiderloader import SpiderLoader

        return SpiderLoader.from_settings(self.project_settings)

    def get_canonical_spidername(self, spidername: SpiderName) -> SpiderName:
        """The spider's `canonical_name` if it has one, else the name as given."""
        if spidername not in self.spider_loader.list():
            return spidername
        return SpiderName(getattr(self.spider_loader.load(spidername), "canonical_name", None) or spidername)

    @cached_property
    def stats(self) -> "StatsCollector":
        return build_collector(self.project_settings, self._fold_counted_stats)

    def upload_stats(self) -> None:
        """Send the stats to the job's page. Off the cloud there is none, and nothing happens."""

    def print_stats(self) -> None:
        """Log the stats."""
        logger.info("Stats:\n%s", pprint.pformat(self._current_stats()))

    def _counted_stats(self) -> dict[str, float]:
        """Totals that a subclass keeps as plain numbers."""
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
