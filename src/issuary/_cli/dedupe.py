"""`issuary dedupe`."""

import issuary
from issuary._cli.arguments import AddParser, add_inputs, add_keywords
from issuary._cli.writing import EXIT_STATUSES, ONE_FILE, add_json_option, call
from issuary._settings.functions import DEDUPE


def add_command(add_parser: AddParser) -> None:
    parser = add_parser(
        "dedupe",
        help="write the first record of each id to batch files",
        description="Write the first record of each id to batch files. The inputs are never changed. "
        "Ids and inputs are remembered beside the output, so a later run adds only what is new. " + ONE_FILE,
        epilog=EXIT_STATUSES,
    )
    add_inputs(parser)
    add_keywords(parser, DEDUPE, also_required=["to"])
    add_json_option(parser)
    parser.set_defaults(run=lambda args: call(issuary.dedupe, args.inputs, args))
