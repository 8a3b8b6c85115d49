"""`issuary seen` and `issuary forget`."""

import argparse
import json
import sys
from datetime import date

from shub_workflow._cli.arguments import FOLDER_OF_STAGES, AddParser
from shub_workflow._cli.exit_statuses import CLEAN, NOT_SEEN
from shub_workflow._cli.wording import counted
from shub_workflow.errors import ConfigurationError, RecordError

_EPOCH = date(1970, 1, 1).toordinal()


def add_commands(add_parser: AddParser) -> None:
    seen = add_parser(
        "seen",
        help="say whether, and on which day, an id was written",
        epilog=f"Exit status: 0 seen, {NOT_SEEN} not seen, 2 usage, 1 failure.",
    )
    seen.add_argument("folder", metavar="FOLDER", help=FOLDER_OF_STAGES)
    seen.add_argument("parts", nargs="+", metavar="ID", help="the id, or the value of each of its fields")
    seen.add_argument("--json", action="store_true", help="print one object with id, seen, day and stage")
    seen.set_defaults(run=run_seen)

    forget = add_parser(
        "forget",
        help="drop ids from the history, so that their records can be written again",
        description="Drop ids from the history of every stage of the folder. Stop those stages first.",
    )
    add = forget.add_argument
    add("folder", metavar="FOLDER", help=FOLDER_OF_STAGES)
    add("ids", nargs="*", metavar="ID", help="an id to drop, or the value of each of its fields")
    add("--id", action="append", default=[], dest="more_ids", metavar="ID", help="the same; may be repeated")
    add("--day", action="append", default=[], type=_day, metavar="YYYY-MM-DD", help="drop the ids of this UTC day")
    add("--batch", action="append", default=[], metavar="FILE", help="drop the ids of this file's records")
    forget.set_defaults(run=run_forget)


def _day(text: str) -> int:
    try:
        return date.fromisoformat(text).toordinal() - _EPOCH
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2027-01-31") from None


def run_seen(args: argparse.Namespace) -> int:
    from shub_workflow._engine.ids import id_text
    from shub_workflow._engine.recall import day_seen
    from shub_workflow._engine.states import states_named_by
    from shub_workflow._storage import Stores

    try:
        item_id = id_text(args.parts[0] if len(args.parts) == 1 else tuple(args.parts))
    except RecordError as error:
        raise ConfigurationError(f"That is no id: {error}.") from None
    store = Stores()
    states = states_named_by(store, args.folder)
    days = store.each(lambda state: day_seen(state, item_id) or 0, states)
    day, stage = max(zip(days, (state.name for state in states), strict=True))
    text = date.fromordinal(day + _EPOCH).isoformat() if day else None
    if args.json:
        print(json.dumps({"id": item_id, "seen": bool(day), "day": text, "stage": stage if day else None}))
    else:
        print(f"Seen: written on {text} (UTC), says the stage {stage}." if day else "Not seen.")
    if not day and (fields := states[0].head.id_fields) and len(fields) != len(args.parts):
        print(f"An id there is made of {', '.join(fields)}: give one value for each.", file=sys.stderr)
    return CLEAN if day else NOT_SEEN


def run_forget(args: argparse.Namespace) -> int:
    from shub_workflow._engine.recall import forget, ids_in_batches, joined_ids
    from shub_workflow._engine.states import states_named_by
    from shub_workflow._storage import Stores

    if not (args.ids or args.more_ids or args.day or args.batch):
        raise ConfigurationError("There is nothing to forget. Give ids, --day or --batch.")
    total = 0
    for state in states_named_by(Stores(), args.folder):
        named = [*args.ids, *args.more_ids]
        count = forget(state, [*named, *joined_ids(state, named), *ids_in_batches(state, args.batch)], args.day)
        print(f"{state.name}: forgot {counted(count, 'id')}.")
        total += count
    if not total:
        print("None of them was remembered.", file=sys.stderr)
    return CLEAN
