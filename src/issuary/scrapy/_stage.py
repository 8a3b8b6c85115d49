"""The stage to which a spider delivers, and all that can be found wrong with it before the crawl."""

from issuary._rounds.crawl_files import CrawlFiles
from issuary._sources.given_files import Given, GivenFiles
from issuary._stages.early_check import check_early
from issuary._stages.given import MakeSource, given_files
from issuary._stages.outputs import keeps_state
from issuary._stages.plan import Plan
from issuary._stages.settings import Settings
from issuary._storage import Stores
from issuary.errors import ConfigurationError
from issuary.scrapy._options import Options


def spooled_source(settings: Settings, paths: list[str]) -> MakeSource:
    """The source that `issuary.changes` or `issuary.dedupe` has for a program's own records."""
    return given_files(Given(paths, is_spooled=True), CrawlFiles if settings.track_changes else GivenFiles)


def checked_plan(options: Options) -> Plan:
    """Plan the stage, and raise whatever would otherwise stop the delivery after the crawl."""
    store, settings = Stores(), options.stage
    if not keeps_state(store, settings):
        raise ConfigurationError(
            f"'to' is {settings.output_folder}, which is one file and keeps no state. "
            "Name a folder. For one file a crawl in it, set 'file_per_round'."
        )
    plan = check_early(spooled_source(settings, []), settings, store, keeps_state=True)
    if options.skip_days:
        _check_can_skip(plan)
    return plan


def _check_can_skip(plan: Plan) -> None:
    if plan.config.handling.explodes:
        raise ConfigurationError(
            "skip_known needs one record for each page, and explode makes several. Leave one of them out."
        )
    if plan.rounds.checks and not plan.rounds.tracks_changes:
        raise ConfigurationError(
            "The job dedupe keeps no records, so its checks would take the pages of skip_known for lost. "
            "Use the job changes, or leave out skip_known or the checks."
        )
