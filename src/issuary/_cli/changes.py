"""`issuary changes` and `issuary snapshot`."""

import argparse

from issuary._cli.arguments import PLACE_OF_STAGES, AddParser, add_settings
from issuary._cli.writing import EXIT_STATUSES, ONE_FILE, add_stage_arguments, run_stage, spare_numpy_threads
from issuary._settings.batching import BatchingSettings
from issuary._settings.job import JobSettings
from issuary._settings.rounds import ChangeSettings, ChoosingSettings, RoundSettings
from issuary._settings.run_options import RUN_OPTIONS
from issuary._settings.writing import WritingSettings
from issuary.errors import ConfigurationError

_NOT_FOR_SNAPSHOTS = ("id_field", "explode_input_items", "LOAD_DELIVERED_IDS_DAYS", "max_batch_age_secs")


def add_commands(add_parser: AddParser) -> None:
    changes = add_parser(
        "changes",
        help="write what is new, changed or gone since the last crawl",
        description="Compare a crawl with the known records, and write what is new, changed or gone. "
        "Each run that has new input is one round. The known records are kept beside the output.",
        epilog=EXIT_STATUSES,
    )
    groups = ChangeSettings, ChoosingSettings, RoundSettings
    add_stage_arguments(changes, without=("LOAD_DELIVERED_IDS_DAYS",), more_groups=groups)
    changes.add_argument(
        "--against",
        action="append",
        metavar="INPUT",
        help="compare with this earlier crawl, write one file, and keep no state; may be repeated",
    )
    changes.set_defaults(run=run_changes)

    snapshot = add_parser(
        "snapshot",
        help="write the last known record of each id that has not gone",
        description="Write the last known record of each id that has not gone. It replaces the last snapshot that "
        "was written to the same place. " + ONE_FILE,
        epilog=EXIT_STATUSES,
    )
    snapshot.add_argument("place", metavar="PLACE", help=f"where changes are tracked: {PLACE_OF_STAGES}")
    groups_of_snapshot = JobSettings, WritingSettings, BatchingSettings
    attributes = add_settings(snapshot, groups_of_snapshot, ("output_folder",), _NOT_FOR_SNAPSHOTS)
    snapshot.add_argument("--dry-run", **RUN_OPTIONS["--dry-run"])
    snapshot.add_argument("--json", action="store_true", help="print the counts as one JSON object")
    snapshot.set_defaults(
        run=run_snapshot, attributes=attributes, inputs=[], replay=False, recursive=False, restart=False
    )


def run_changes(args: argparse.Namespace) -> int:
    spare_numpy_threads()
    from issuary._storage import Stores
    from shub_workflow.issuer._changes import ChangesStage
    from shub_workflow.issuer._one_file import is_one_file

    if args.against:
        from issuary._cli.two_crawls import compare_two_crawls

        return compare_two_crawls(args)
    if is_one_file(Stores(), args.output_folder):
        raise ConfigurationError(
            f"--to {args.output_folder} is one file, which keeps no state, so every record would be new. "
            "Name a folder. For one file a day in it, add --file-per-round. To compare just two crawls, add --against."
        )
    return run_stage(args, ChangesStage)


def run_snapshot(args: argparse.Namespace) -> int:
    spare_numpy_threads()
    from issuary._cli.places import stages_at
    from issuary._storage import Stores
    from shub_workflow.issuer._changes import snapshot_of

    states = [state for state in stages_at(Stores(), args.place).values() if state.head.known.sources]
    if not states:
        raise ConfigurationError(f"No stage of {args.place} knows any records. Name the output of `issuary changes`.")
    if len(outputs := {state.layout.output for state in states}) > 1:
        raise ConfigurationError(f"Changes are tracked for {' and '.join(sorted(outputs))}. Name one of those folders.")
    return run_stage(args, snapshot_of(states))
