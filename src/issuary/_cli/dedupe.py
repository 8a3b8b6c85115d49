"""`issuary dedupe`."""

import argparse

from issuary._cli.arguments import AddParser
from issuary._cli.writing import EXIT_STATUSES, ONE_FILE, add_stage_arguments, run_stage, spare_numpy_threads
from issuary._settings.rounds import ChoosingSettings, RoundSettings


def add_command(add_parser: AddParser) -> None:
    parser = add_parser(
        "dedupe",
        help="write the first record of each id to batch files",
        description="Write the first record of each id to batch files. The inputs are never changed. "
        "Ids and inputs are remembered beside the output, so a later run adds only what is new. " + ONE_FILE,
        epilog=EXIT_STATUSES,
    )
    add_stage_arguments(parser, more_groups=(ChoosingSettings, RoundSettings))
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    spare_numpy_threads()
    from shub_workflow.issuer._dedupe import DedupeStage

    return run_stage(args, DedupeStage)
