"""`issuary report` and `issuary release`."""

import argparse
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

from issuary._cli.arguments import PLACE_OF_STAGES, AddParser, number_up_to
from issuary._cli.summary import CHANGE_COUNTS
from issuary._cli.wording import counted, printable
from issuary._exit_statuses import CLEAN, UNHEALTHY
from issuary.errors import ConfigurationError

if TYPE_CHECKING:
    from issuary._engine.state.rounds import RoundReport
    from issuary._engine.state.states import State


_LONGEST_FIELD_NAME = 40


def add_commands(add_parser: AddParser) -> None:
    report = add_parser(
        "report",
        help="show each source's latest rounds side by side",
        epilog=f"Exit status: 0 all is well, {UNHEALTHY} a round needs a person, 2 usage, 1 failure.",
    )
    add = report.add_argument
    add("place", metavar="PLACE", nargs="?", default="pipeline.toml", help=PLACE_OF_STAGES)
    add("--source", help="only this source")
    add("--last", type=number_up_to(100), default=5, metavar="N", help="rounds shown of each source (default: 5)")
    add("--json", action="store_true", help="print a list with an object for each stored report, oldest first")
    report.set_defaults(run=run_report)

    release = add_parser(
        "release",
        help="publish a held round, or drop it",
        description="Publish the rounds that are held. A stage that is running does that itself, in its next cycle.",
        epilog=f"Exit status: 0 done, {UNHEALTHY} some of the records were rejected, 2 usage, 1 failure.",
    )
    release.add_argument("place", metavar="PLACE", help=PLACE_OF_STAGES)
    release.add_argument("--round", type=number_up_to(10**12), metavar="N", help="only this round")
    release.add_argument("--source", help="only the rounds of this source")
    choose = release.add_mutually_exclusive_group().add_argument
    choose("--discard", action="store_const", const="discard", dest="action", help="drop them instead")
    choose(
        "--accept",
        action="store_const",
        const="accept",
        dest="action",
        help="also let the missing ids go at once, and take a round that failed its checks as the usual one",
    )
    release.set_defaults(run=run_release, action="release")


def run_report(args: argparse.Namespace) -> int:
    import msgspec

    from issuary._cli.places import stages_at
    from issuary._engine.rounds.archive import by_source, stored_reports
    from issuary._engine.rounds.reporting import trouble_with
    from issuary._engine.state.rounds import for_others
    from issuary._storage import Stores

    store = Stores()
    stages = stages_at(store, args.place)
    found = dict(zip(stages, store.each(stored_reports, stages.values()), strict=True))
    found = {name: [r for r in reports if args.source in (None, r.source)] for name, reports in found.items()}
    in_doubt = {n: [r for r in s.head.rounds.in_doubt() if args.source in (None, r.source)] for n, s in stages.items()}
    if args.json:
        rows = [
            {"stage": n, **msgspec.to_builtins(for_others(r)), "passed": r.passed}
            for n, own in found.items()
            for r in own
        ]
        print(json.dumps(rows))
    elif not any(found.values()):
        print("No round has ended yet." if args.source is None else "No round of that source has ended.")
    for name, reports in found.items() if not args.json else ():
        rounds_of = by_source(reports)
        for source in sorted({report.source for report in reports + in_doubt[name]}):
            troubles = [trouble_with(report) for report in in_doubt[name] if report.source == source]
            table = _table(rounds_of[source][-args.last :]) if source in rounds_of else ()
            lines = [f"{name}, source {source}" if source else name, *table, *troubles, ""]
            print("\n".join(printable(line).replace("\n", "\\n") for line in lines))
    return UNHEALTHY if any(in_doubt.values()) else CLEAN


def _table(reports: "list[RoundReport]") -> Iterator[str]:
    from issuary._engine.rounds.reporting import standing_of

    rows = [
        ["round", *(str(report.round) for report in reports)],
        ["ended (UTC)", *(report.ended_at[:16].replace("T", " ") for report in reports)],
        ["verdict", *map(standing_of, reports)],
        *([name, *(f"{getattr(report, name):,}" for report in reports)] for name in ("records", "rejected")),
    ]
    for name in CHANGE_COUNTS if any(report.changes for report in reports) else ():
        rows.append([name, *(f"{getattr(report.changes, name):,}" if report.changes else "-" for report in reports)])
    for name in dict.fromkeys(name for report in reversed(reports) for name in report.filled):
        rows.append(
            [f"with {name[:_LONGEST_FIELD_NAME]}", *(f"{report.filled.get(name, 0):.0%}" for report in reports)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)


def run_release(args: argparse.Namespace) -> int:
    from issuary._engine.rounds.reporting import title_of
    from shub_workflow.issuer._release import decide

    exit_status, done = CLEAN, {"release": "released", "discard": "discarded", "accept": "accepted"}[args.action]
    for name, state, reports in _rounds_meant(args):
        outcome = decide(state, args.action, reports)
        for report in reports:
            when = f"will be {done} {outcome.when}" if outcome.when else f"is {done}"
            print(printable(f"{name}: {title_of(report)} {when}."))
        if outcome.gone:
            print(f"{name}: {counted(outcome.gone, 'id')} went.")
        if outcome.rejected:
            print(f"{name}: {outcome.rejected:,} of the records were rejected. `issuary rejects` says why.")
            exit_status = UNHEALTHY
    return exit_status


def _rounds_meant(args: argparse.Namespace) -> "list[tuple[str, State, list[RoundReport]]]":
    """Of each instance, with its name. Ids that merely wait are meant only if no round is in doubt."""
    from issuary._cli.places import stages_at
    from issuary._storage import Stores
    from shub_workflow.issuer._release import in_other_slots, open_to_decision

    stages = stages_at(Stores(), args.place)
    for is_in_doubt in (True, False):
        meant = {}
        for name, state in stages.items():
            reports = open_to_decision(state, args.action, is_in_doubt)
            if chosen := [r for r in reports if args.round in (None, r.round) and args.source in (None, r.source)]:
                meant[state.layout.folder] = name, state, chosen
        for _, state, chosen in list(meant.values()):
            for other, shares in in_other_slots(state, args.action, chosen):
                meant.setdefault(other.layout.folder, (other.name, other, shares))
        if meant:
            return list(meant.values())
    wanted = "is in doubt, or has ids that wait" if args.action == "accept" else "is held"
    raise ConfigurationError(f"No such round of {args.place} {wanted}. `issuary report {args.place}` shows its rounds.")
