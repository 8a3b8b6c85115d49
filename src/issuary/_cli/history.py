"""`issuary seen` and `issuary forget`."""

import argparse
import json
import sys
from datetime import date

import issuary
from issuary._cli.arguments import PLACE_OF_STAGES, AddParser
from issuary._exit_statuses import CLEAN, NOT_SEEN
from issuary._wording import counted
from issuary.errors import ConfigurationError

_EPOCH = date(1970, 1, 1).toordinal()


def add_commands(add_parser: AddParser) -> None:
    seen = add_parser(
        "seen",
        help="say whether, and on which day, an id was written",
        epilog=f"Exit status: 0 seen, {NOT_SEEN} not seen, 2 usage, 1 failure.",
    )
    seen.add_argument("place", metavar="PLACE", help=PLACE_OF_STAGES)
    seen.add_argument("parts", nargs="+", metavar="ID", help="the id, or the value of each of its fields")
    seen.add_argument("--json", action="store_true", help="print one object with id, seen, day and stage")
    seen.set_defaults(run=run_seen)

    forget = add_parser(
        "forget",
        help="drop ids from the history, so that their records can be written again",
        description="Drop ids from the history of every stage of the folder or pipeline. Stop those stages first.",
    )
    add = forget.add_argument
    add("place", metavar="PLACE", help=PLACE_OF_STAGES)
    add("ids", nargs="*", metavar="ID", help="an id to drop, or the value of each of its fields")
    add("--id", action="append", default=[], dest="more_ids", metavar="ID", help="an id to drop; may be repeated")
    add("--day", action="append", default=[], type=_day, metavar="YYYY-MM-DD", help="drop the ids of this UTC day")
    add("--batch", action="append", default=[], metavar="FILE", help="drop the ids of this file's records")
    forget.set_defaults(run=run_forget)


def _day(text: str) -> int:
    try:
        return date.fromisoformat(text).toordinal() - _EPOCH
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a date such as 2027-01-31") from None


def run_seen(args: argparse.Namespace) -> int:
    sighting = issuary.seen(args.place, *args.parts)
    if args.json:
        day = sighting.day and sighting.day.isoformat()
        print(json.dumps({"id": sighting.id, "seen": sighting.seen, "day": day, "stage": sighting.stage}))
    elif sighting.day:
        print(f"Seen: written on {sighting.day} (UTC), says the stage {sighting.stage}.")
    elif sighting.seen:
        print(f"Seen: it is known and has not gone, says the stage {sighting.stage}, which tracks changes.")
    elif sighting.tracks_changes:
        print("Not seen, or gone since. `issuary trace` tells which.")
    elif sighting.keeps_ids:
        print("Not seen.")
    id_fields = sighting.id_fields
    if not sighting.keeps_ids:
        unknown = "That stage keeps no ids between runs, so it cannot tell. Ask one that sets LOAD_DELIVERED_IDS_DAYS."
        print(unknown, file=sys.stderr if args.json else sys.stdout)
    elif not sighting.seen and id_fields and all(len(fields) != len(args.parts) for fields in id_fields):
        print(f"An id there is made of {', '.join(id_fields[0])}: give one value for each.", file=sys.stderr)
    return CLEAN if sighting.seen else NOT_SEEN


def run_forget(args: argparse.Namespace) -> int:
    from issuary._api.places import stages_at
    from issuary._provenance.batch_ids import ids_for, maker_of_ids
    from issuary._rounds.recall import forget, joined_ids
    from issuary._storage import Stores

    if not (args.ids or args.more_ids or args.day or args.batch):
        raise ConfigurationError("There is nothing to forget. Give ids, --day or --batch.")
    total = 0
    stages, named = stages_at(Stores(), args.place), [*args.ids, *args.more_ids]
    if args.day and (tracking := [name for name, state in stages.items() if state.head.known.runs]):
        raise ConfigurationError(
            f"{tracking[0]} tracks changes, and does not know on which day it wrote an id. "
            "Name the ids, or the files of that day with --batch."
        )
    # First all the ids, so that a file that cannot be read changes no stage.
    in_batches = ids_for(states := list(stages.values()), args.batch)
    makers = [maker_of_ids(state, states) for state in states]
    ids = [[*named, *joined_ids(maker, named), *own] for maker, own in zip(makers, in_batches, strict=True)]
    for (name, state), own_ids in zip(stages.items(), ids, strict=True):
        count = forget(state, own_ids, args.day)
        print(f"{name}: forgot {counted(count, 'id')}.")
        total += count
    if not total:
        print("None of them was remembered.", file=sys.stderr)
    return CLEAN
