"""`changes` with `against`: both crawls go through a stage whose state is thrown away."""

import os
import time
from datetime import UTC, datetime

from issuary._rounds.crawl_files import CrawlFiles
from issuary._signals import Stopped
from issuary._sources.given_files import Given
from issuary._stages.given import Additions, Watch, given_files, run_given
from issuary._stages.outcome import Outcome
from issuary._stages.settings import Settings
from issuary._state.scratch import temporary_folder
from issuary._storage import Stores

_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC).timestamp()


def compare_two_crawls(earlier: Given, later: Given, settings: Settings, store: Stores, watch: Watch) -> Outcome:
    with temporary_folder() as folder:
        settings = settings.updated(state_folder=os.path.join(folder, "state"), stage_name="changes", restart=False)
        unseen = settings.updated(
            output_folder=os.path.join(folder, "earlier"),
            output_format="jl.zst",
            hold_until_checked=False,
            alert_urls=(),
            has_lasting_state=False,
            dry_run=None,
            accept=False,
            at=_LONG_AGO,
        )
        first = run_given(Additions(given_files(earlier, CrawlFiles)), unseen, store, True, Watch())
        if first.stop_signal:
            raise Stopped
        settings = settings.updated(at=time.time(), replay=True)
        outcome = run_given(Additions(given_files(later, CrawlFiles)), settings, store, False, watch)
    # What the earlier crawl lacks would pass for new.
    outcome.other_crawl_has_faults = first.has_faults or bool(first.unfinished)
    return outcome
