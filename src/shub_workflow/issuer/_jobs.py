"""The issuer that reads spider jobs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

from issuary._cloud.gaps import GapRule
from issuary._settings import value_of
from issuary._sources.jobs import USUAL_TAG, Consuming, JobSource, parse_target
from issuary._storage import Stores
from shub_workflow.issuer._base import IssuerScript
from shub_workflow.issuer._overrides import overridden, stock
from shub_workflow.issuer._types import ITEMTYPE, InputSource
from shub_workflow.script import JobDict, SpiderName

if TYPE_CHECKING:
    from scrapy import Spider

JobArgs = tuple[JobDict, SpiderName, SpiderName, "type[Spider]"]
"""The job's row of the listing, and its spider's name, canonical name and class."""


class IssuerScriptWithSCJobInput(IssuerScript[ITEMTYPE, JobArgs]):
    """An issuer that reads the items of finished spider jobs, and tags each job once they are published."""

    project_required = True

    CONSUMED_TAG = USUAL_TAG
    """The tag that a job gets once it has been read. Jobs that have it are skipped."""
    set_item_source = True
    """Set each item's `source` to its spider's canonical name."""
    flush_on_each_input = False
    """After each job, seal every queue, commit, and tag the job."""
    scope_input_to_flow_id = False
    """Read only the jobs that have this script's flow id."""

    def add_argparser_options(self) -> None:
        super().add_argparser_options()
        self.argparser.add_argument(
            "target", type=parse_target, help="whose jobs to read: spider:NAME, canonical:NAME or class:NAME"
        )

    @stock
    def get_new_inputs(self) -> Iterable[tuple[InputSource, JobArgs]]:
        """Yield the target spiders' finished jobs that lack `CONSUMED_TAG`. Called once in each cycle.

        They come oldest first, whatever their close reason.
        """
        for args in self._job_source.listed():
            yield InputSource(args[0]["key"]), cast(JobArgs, args)

    @stock
    def process_input(self, inputsrc: InputSource, args: JobArgs, /) -> bool:
        """Read one job's items. Return False if the cloud does not give all of them.

        After a crash, this is called again for each job that was not committed.
        """

        def after_items() -> None:
            self.post_process_input_items(self.get_job(inputsrc), args)
            if self._job_source.commits_after_each_input():
                self.flush_files()

        reader, source = self._stage_driver.claimed_run().reader, self._job_source
        source.make_current(inputsrc, args[1], args[0].get("spider_args", {}))
        if source.set_source(inputsrc, args[2] if self.set_item_source else None):
            reader.drop_read_ahead()
        return reader.read(inputsrc, after_items)

    @stock
    def post_process_input_items(self, spider_job: Any, args: JobArgs, /) -> None:
        """Called after a job's last item, with the job as a `Job` of python-scrapinghub.

        Items that it issues are committed with that job. If a crash comes before the commit, it is called again.
        """

    def remove_inputs(self, inputs: list[InputSource], /) -> None:
        """Add `CONSUMED_TAG` to the jobs. After a crash it can get the same jobs again."""
        self._job_source.tag(list(inputs))

    @property
    def _job_source(self) -> JobSource:
        return cast(JobSource, self._stage_driver.claimed_run().source)

    def _make_source(self, store: Stores) -> JobSource:
        def commits_after_each() -> bool:
            pattern = self._stage_driver.stock_names.naming.pattern
            return self.flush_on_each_input or bool(pattern and pattern.uses_job)

        consuming = Consuming(
            target=self.args.target,
            consumed_tag=self.CONSUMED_TAG,
            is_scoped_to_flow=self.scope_input_to_flow_id,
            sets_source=self.set_item_source,
            gap_rule=GapRule(value_of(self, "complete_outcomes"), value_of(self, "max_lost_pages")),
            lists_by_itself=bool(overridden(self, "get_new_inputs")),
            commits_after_each=commits_after_each,
            remove_inputs=lambda keys: self.remove_inputs(list(map(InputSource, keys))),
            flush_files=lambda: self.flush_files(),
        )
        return JobSource(self, consuming)
