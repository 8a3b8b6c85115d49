"""`issuary cat`."""

import argparse

import issuary
from issuary._cli.arguments import AddParser, add_inputs, add_keywords, given_keywords
from issuary._cli.writing import EXIT_STATUSES, ONE_FILE, add_json_option, call, spare_numpy_threads
from issuary._settings.functions import READ
from issuary._settings.reading import ReadingSettings

_WITHOUT_A_STAGE = {
    *("field", "drop", "type", "flatten", "require", "recursive", "limit", "replay", "restart"),
    *(setting.keyword for _, setting in READ.of_group(ReadingSettings)),
}


def add_command(add_parser: AddParser) -> None:
    parser = add_parser(
        "cat",
        help="print records of any format as JSON lines, or convert them",
        description="Print the records of the inputs as JSON lines. With --to or --format, convert them. "
        "Repeats are not dropped, and the inputs are never changed. " + ONE_FILE,
        epilog=EXIT_STATUSES,
    )
    add_inputs(parser)
    add_keywords(parser, READ)
    add_json_option(parser)
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    if not args.json and given_keywords(args).keys() <= _WITHOUT_A_STAGE:
        spare_numpy_threads()
        from issuary._cli.printing import print_records

        return print_records(args)
    args.to = args.to or "-"
    return call(issuary.read, args.inputs, args)
