"""`issuary report` and `issuary release`."""

import argparse
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING

import issuary
from issuary._api.summary import CHANGE_COUNTS
from issuary._cli.arguments import PLACE_OF_STAGES, AddParser, number_up_to
from issuary._exit_statuses import CLEAN, UNHEALTHY
from issuary._signals import stop_request
from issuary._wording import counted, printable

if TYPE_CHECKING:
    from issuary._state.rounds import RoundReport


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
    choose("--discard", action="store_true", help="drop them instead")
    choose(
        "--accept",
        action="store_true",
        help="also let the missing ids go at once, and take a round that failed its checks as the usual one",
    )
    release.set_defaults(run=run_release)


def run_report(args: argparse.Namespace) -> int:
    import msgspec

    stages = issuary.report(args.place, source=args.source)
    if args.json:
        rows = [
            {"stage": stage.stage, **msgspec.to_builtins(report), "passed": report.passed}
            for stage in stages
            for report in stage.rounds
        ]
        print(json.dumps(rows))
    else:
        if not any(stage.rounds for stage in stages):
            print("No round has ended yet." if args.source is None else "No round of that source has ended.")
        for stage in stages:
            _print_rounds(stage, args.last)
    return UNHEALTHY if any(stage.in_doubt for stage in stages) else CLEAN


def _print_rounds(stage: "issuary.StageRounds", last: int) -> None:
    from issuary._rounds.archive import by_source
    from issuary._rounds.reporting import trouble_with

    rounds_of = by_source(stage.rounds)
    for source in sorted({report.source for report in stage.rounds + stage.in_doubt}):
        troubles = [trouble_with(report) for report in stage.in_doubt if report.source == source]
        table = _table(rounds_of[source][-last:]) if source in rounds_of else ()
        lines = [f"{stage.stage}, source {source}" if source else stage.stage, *table, *troubles, ""]
        print("\n".join(printable(line).replace("\n", "\\n") for line in lines))


def _table(reports: "list[RoundReport]") -> Iterator[str]:
    from issuary._rounds.reporting import standing_of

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
    from issuary._rounds.reporting import title_of
    from issuary._stages.process import tuned_process

    with tuned_process(), stop_request.listening():
        decisions = issuary.release(
            args.place, round=args.round, source=args.source, discard=args.discard, accept=args.accept
        )
    for decided in decisions:
        done = {"release": "released", "discard": "discarded", "accept": "accepted"}[decided.action]
        for report in decided.rounds:
            when = f"will be {done} {decided.pending}" if decided.pending else f"is {done}"
            print(printable(f"{decided.stage}: {title_of(report)} {when}."))
        if decided.gone:
            print(f"{decided.stage}: {counted(decided.gone, 'id')} went.")
        if decided.rejected:
            print(f"{decided.stage}: {decided.rejected:,} of the records were rejected. `issuary rejects` says why.")
    return UNHEALTHY if any(decided.rejected for decided in decisions) else CLEAN
