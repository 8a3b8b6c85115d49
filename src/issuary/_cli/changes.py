"""`issuary changes` and `issuary snapshot`."""

import issuary
from issuary._cli.arguments import PLACE_OF_STAGES, AddParser, add_inputs, add_keywords
from issuary._cli.writing import EXIT_STATUSES, ONE_FILE, add_json_option, call
from issuary._settings.functions import CHANGES, SNAPSHOT


def add_commands(add_parser: AddParser) -> None:
    changes = add_parser(
        "changes",
        help="write what is new, changed or gone since the last crawl",
        description="Compare a crawl with the known records, and write what is new, changed or gone. "
        "Each run that has new input is one round. The known records are kept beside the output.",
        epilog=EXIT_STATUSES,
    )
    add_inputs(changes)
    add_keywords(changes, CHANGES, also_required=["to"])
    add_json_option(changes)
    changes.set_defaults(run=lambda args: call(issuary.changes, args.inputs, args))

    snapshot = add_parser(
        "snapshot",
        help="write the last known record of each id that has not gone",
        description="Write the last known record of each id that has not gone. It replaces the last snapshot that "
        "was written to the same place. " + ONE_FILE,
        epilog=EXIT_STATUSES,
    )
    snapshot.add_argument("place", metavar="PLACE", help=f"where changes are tracked: {PLACE_OF_STAGES}")
    add_keywords(snapshot, SNAPSHOT, also_required=["to"])
    add_json_option(snapshot)
    snapshot.set_defaults(run=lambda args: call(issuary.snapshot, args.place, args, has_inputs=False))
