"""`issuary changes TODAY --against YESTERDAY`: both crawls go through a stage whose state is thrown away."""

import argparse
import os
import tempfile
import time

from issuary._cli.places import as_inputs
from issuary._cli.writing import given_attributes, run_stage
from issuary._engine.state.scratch import temporary_folder
from issuary._exit_statuses import CLEAN, FINISHED_WITH_FAULTS, stopped_by
from issuary._storage import Stores
from issuary.errors import ConfigurationError
from shub_workflow.issuer._changes import ChangesStage
from shub_workflow.issuer._dedupe import DedupeJob
from shub_workflow.issuer._one_file import is_one_file

_LONG_AGO = "--at=2000-01-01"


def compare_two_crawls(args: argparse.Namespace) -> int:
    store = Stores()
    if not is_one_file(store, args.output_folder):
        raise ConfigurationError(
            f"--against keeps no state, so it writes one file, and --to {args.output_folder} is a folder. "
            "Name a file such as changes.csv, or - for standard output."
        )
    with temporary_folder(tempfile.gettempdir()) as folder:
        state = {"state_folder": os.path.join(folder, "state"), "stage_name": "changes"}
        unseen = {"output_folder": os.path.join(folder, "earlier"), "output_format": "jl.zst", "copy_to": ()}
        attributes = given_attributes(args) | state | unseen | {"hold_until_checked": False, "alert_urls": ()}
        job = DedupeJob(as_inputs(store, args.against), attributes, [_LONG_AGO], False, is_recursive=args.recursive)
        stage = ChangesStage(job)
        stage._has_lasting_state = False
        stage.run()
        if (earlier := stage.report()).stop_signal:
            return stopped_by(earlier.stop_signal)
        args.at, args.replay = time.time(), True
        status = run_stage(args, ChangesStage, **state)
    # What the earlier crawl lacks would pass for new.
    has_faults = earlier.is_in_doubt or earlier.refused or earlier.unfinished or earlier.balance.rejected
    return FINISHED_WITH_FAULTS if status == CLEAN and has_faults else status
