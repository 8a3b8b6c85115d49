"""`issuary status`."""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from issuary._cli.arguments import AddParser
from issuary._cli.wording import aligned
from issuary._exit_statuses import CLEAN, UNHEALTHY
from issuary._wording import printable

if TYPE_CHECKING:
    from issuary._pipeline.status import Status

_COUNTS = ("read", "created", "written", "duplicates", "filtered", "rejected", "queued")
_TITLES = ("stage", "slot", *_COUNTS, "a second", "waiting", "oldest", "ids", "commit", "state")
_MOST_REASONS_SHOWN = 10
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def add_command(add_parser: AddParser) -> None:
    parser = add_parser(
        "status",
        help="show how each stage is doing",
        epilog=f"Exit status: 0 all is well, {UNHEALTHY} some stage has a problem, 2 usage, 1 failure.",
    )
    add = parser.add_argument
    add(
        "places",
        nargs="*",
        default=["pipeline.toml"],
        metavar="PLACE",
        help="a pipeline file, or output or state folders",
    )
    add("--watch", action="store_true", help="show it again every two seconds")
    add("--json", action="store_true", help="print a list with an object for each instance")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from issuary._pipeline.status import pipeline_of, statuses
    from issuary._storage import Stores

    store = Stores()
    pipeline = pipeline_of(store, args.places)
    while True:
        found = statuses(store, pipeline)
        if args.json:
            rows = [{name: value for name, value in status.as_dict().items() if name != "samples"} for status in found]
            print(json.dumps(rows), flush=True)
        else:
            text = "\n".join([_table(found), *unusable_lines(found)])
            if args.watch and sys.stdout.isatty():
                text = _CLEAR_SCREEN + text
            print(text, flush=True)
        if not args.watch:
            return UNHEALTHY if any(status.problem for status in found) else CLEAN
        time.sleep(2)


def unusable_lines(found: list["Status"]) -> Iterator[str]:
    for status in found:
        for unusable in status.unusable_inputs[:_MOST_REASONS_SHOWN]:
            line = f"{status.name} cannot use {unusable.input}: {unusable.reason}."
            yield printable(line).replace("\n", "\\n")
        if (more := status.inputs_unusable - _MOST_REASONS_SHOWN) > 0:
            yield printable(f"{status.name} cannot use {more:,} more.")
        for trouble in status.rounds_in_doubt[:_MOST_REASONS_SHOWN]:
            yield printable(f"{status.name}: {trouble}").replace("\n", "\\n")


def _period(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    size, unit = next((pair for pair in ((86_400, "d"), (3600, "h"), (60, "min")) if seconds >= pair[0]), (1, "s"))
    return f"{seconds // size:.0f} {unit}"


def _cells(status: "Status") -> list[str]:
    numbers = [*(getattr(status, name) for name in _COUNTS), status.records_per_second, status.inputs_waiting]
    return [
        *map(printable, (status.stage, status.slot or "")),
        *(f"{number:,.0f}" for number in numbers),
        *(_period(status.oldest_waiting_secs), f"{status.ids_remembered:,}", _period(status.last_commit_secs_ago)),
        printable(f"{status.state}: {status.problem}") if status.problem else status.state,
    ]


def _table(found: list["Status"]) -> str:
    return "\n".join(aligned([list(_TITLES), *map(_cells, found)], range(1, len(_TITLES) - 1)))
