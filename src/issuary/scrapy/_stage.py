"""The stage to which a spider delivers, and all that can be found wrong with it before the crawl."""

import os

from issuary._engine.clean_ids import as_stored
from issuary._engine.preparing import checked
from issuary._rounds.caller import Caller
from issuary._rounds.crawl_files import CrawlFiles
from issuary._sources.given_files import Given, GivenFiles
from issuary._stages.assembly import folder_sink, policy_for
from issuary._stages.given import MakeSource, given_files
from issuary._stages.outputs import keeps_state
from issuary._stages.plan import Plan, plan_of
from issuary._stages.settings import Settings
from issuary._state.claim import check_id_fields
from issuary._state.head import read_head
from issuary._state.layout import HEAD, Layout
from issuary._storage import Stores
from issuary._storage.paths import bucket_of, shown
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
    source = spooled_source(settings, [])(store, settings, None)
    plan = plan_of(settings, settings, source, store)
    config, layout = checked(plan.config, source), plan.config.layout
    policy_for(plan, Caller())
    folder_sink(plan, source).check(config)
    if not config.restart:
        head = read_head(store, layout.path(HEAD))[0]
        check_id_fields(layout, head, config.id_fields, as_stored(config.cleaning))
    if not config.is_dry_run:
        _check_is_writable(layout)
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


def _check_is_writable(layout: Layout) -> None:
    """Try the state and each output, and put nothing in a folder that a customer reads."""
    for folder in (layout.folder, layout.output, *layout.copies):
        if not bucket_of(folder):
            _check_local_folder(folder)
    stagings = (own.batch_staging("trial") for own in (layout, *layout.for_each_copy()))
    for folder in filter(bucket_of, {layout.folder, *stagings}):
        layout.store.write(trial := f"{folder}/trial-{os.urandom(6).hex()}", [])
        layout.store.delete(trial)


def _check_local_folder(folder: str) -> None:
    existing = folder
    while not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if not os.path.isdir(existing):
        raise ConfigurationError(f"{shown(folder)} cannot be made, as {shown(existing)} is no folder. Name another.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise ConfigurationError(
            f"{shown(folder)} cannot be written, as this user may not write in {existing}. Allow that, or name another."
        )
