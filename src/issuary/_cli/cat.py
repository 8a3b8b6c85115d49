"""`issuary cat`."""

import argparse

from issuary._cli.arguments import AddParser, add_record_limit
from issuary._cli.writing import (
    EXIT_STATUSES,
    ONE_FILE,
    add_stage_arguments,
    given_attributes,
    run_stage,
    spare_numpy_threads,
)
from issuary._settings import settings_of
from issuary._settings.reading import ReadingSettings
from issuary.errors import ConfigurationError

_ABOUT_IDS = ("id_field", "LOAD_DELIVERED_IDS_DAYS", "parallel_outputs", "stamp")
_WITHOUT_A_STAGE = {
    "output_fields",
    "drop_fields",
    "output_types",
    "flatten_objects",
    "required_fields",
    *dict(settings_of(ReadingSettings)),
}


def add_command(add_parser: AddParser) -> None:
    parser = add_parser(
        "cat",
        help="print records of any format as JSON lines, or convert them",
        description="Print the records of the inputs as JSON lines. With --to or --format, convert them. "
        "Repeats are not dropped, and the inputs are never changed. " + ONE_FILE,
        epilog=EXIT_STATUSES,
    )
    add_stage_arguments(parser, required=(), without=_ABOUT_IDS)
    add_record_limit(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    spare_numpy_threads()
    needs_a_stage = args.json or args.dry_run or args.retry_rejects
    if not needs_a_stage and given_attributes(args).keys() <= _WITHOUT_A_STAGE:
        from issuary._cli.printing import print_records

        return print_records(args)

    from issuary._storage import Stores
    from shub_workflow.issuer._convert import ConvertStage, first_records
    from shub_workflow.issuer._one_file import is_one_file

    args.output_folder = args.output_folder or "-"
    if args.limit and not is_one_file(Stores(), args.output_folder):
        raise ConfigurationError(
            "-n would leave a folder's inputs half read for good. Write to one file, as in --to few.csv."
        )
    return run_stage(args, first_records(args.limit) if args.limit else ConvertStage)
