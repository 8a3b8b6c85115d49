"""`issuary rejects`, `issuary verify` and `issuary recover`."""

import argparse
import json
import sys
from dataclasses import asdict
from itertools import groupby
from operator import itemgetter

from issuary._cli.arguments import PLACE_OF_STAGES, AddParser, number_up_to
from issuary._exit_statuses import CLEAN, FINISHED_WITH_FAULTS, USAGE
from issuary._wording import counted, printable
from issuary.errors import ConfigurationError


def add_commands(add_parser: AddParser) -> None:
    rejects = add_parser("rejects", help="show the rejected records, grouped by reason")
    add = rejects.add_argument
    add("place", metavar="PLACE", help=f"{PLACE_OF_STAGES}; or the file that a command without state named")
    add(
        "--samples",
        type=number_up_to(10**6, 0),
        default=3,
        metavar="N",
        help="records to show of each reason (default: 3)",
    )
    add("--drop", action="store_true", help="delete them for good")
    add("--json", action="store_true", help="print a list of objects with reason, count and samples")
    rejects.set_defaults(run=run_rejects)

    verify = add_parser(
        "verify",
        help="check a folder against its manifests",
        epilog="Exit status: 0 all is as listed, 3 something is not, 2 usage or no manifest, 1 failure.",
    )
    verify.add_argument("place", metavar="PLACE", help="a folder, or a pipeline file for all that it delivers")
    verify.set_defaults(run=run_verify)

    recover = add_parser(
        "recover",
        help="go on after batch files were deleted before they could be published",
        description="Undo the commit whose staged files vanished, so that the stage's next run reads its inputs again.",
    )
    recover.add_argument("place", metavar="PLACE", help=PLACE_OF_STAGES)
    recover.add_argument("--arrived", action="store_true", help="take the files as published instead")
    recover.set_defaults(run=run_recover)


def run_recover(args: argparse.Namespace) -> int:
    from issuary._api.places import stages_at
    from issuary._engine.output.publishing import recover
    from issuary._storage import Stores

    states = {name: state for name, state in stages_at(Stores(), args.place).items() if state.head.has_lost_files()}
    for name, state in states.items():
        for path in recover(state.layout, args.arrived):
            print(printable(f"{path} did arrive, and its records will be written again. Withdraw it."))
        print(f"{name}: {'taken as published' if args.arrived else 'undone'}. Start the stage again.")
    if not states:
        print("No stage there has lost a file.")
    return CLEAN


def run_rejects(args: argparse.Namespace) -> int:
    from issuary._api.places import is_pipeline_file, stages_at
    from issuary._engine.rejects.loose import is_loose
    from issuary._engine.rejects.stored import grouped, read_rejected, rejected_files, rejected_in, whole_copy_of
    from issuary._storage import Stores

    store = Stores()
    if has_no_stage := is_loose(args.place):
        paths = [args.place]
        groups = [("", group) for group in grouped(rejected_in(store, args.place), args.samples)]
    else:
        # A pipeline's stages differ, so each has its own groups. Those of one folder are slots of one stage.
        by_stage = is_pipeline_file(args.place)
        files = [
            (name if by_stage else "", state, path)
            for name, state in stages_at(store, args.place).items()
            for path in rejected_files(state.layout)
        ]
        paths = [copy for _, state, path in files for copy in (path, whole_copy_of(state.head, path))]
        groups = [
            (name, group)
            for name, own in groupby(files, itemgetter(0))
            for group in grouped(
                (entry for _, state, path in own for entry in read_rejected(*state, path)), args.samples
            )
        ]
    total = sum(group.count for _, group in groups)
    records = counted(total, "rejected record")
    if args.drop:
        store.each(store.delete, paths)
        store.sync()
    if args.json:
        print(json.dumps([asdict(group) | ({"stage": name} if name else {}) for name, group in groups]))
    elif args.drop:
        print(f"Dropped {records}.")
    else:
        for name, group in groups:
            stage = f"{name}: " if name else ""
            print(printable(f"{group.count:>7,}  {stage}{group.reason}"))
            for sample in group.samples:
                place = f"{sample['input']}, line {sample['line']}" if sample["line"] else sample["input"]
                print(printable(f"{'':9}{place}: {sample['original']}"))
        remedy = "run the command again" if has_no_stage else "run the stage with --retry-rejects"
        print(f"{records}. After a fix, {remedy}." if total else "No rejected records.")
    return CLEAN


def run_verify(args: argparse.Namespace) -> int:
    from issuary._api.places import deliveries_at, is_pipeline_file
    from issuary._sinks.manifest import verify
    from issuary._storage import Stores

    store, statuses = Stores(), []
    folders = deliveries_at(store, args.place)
    for folder in folders:
        start = f"{folder}: " if is_pipeline_file(args.place) else ""
        try:
            verdict = verify(store, folder)
        except ConfigurationError as error:
            if len(folders) == 1:
                raise
            print(f"issuary: {error}", file=sys.stderr)  # The other deliveries are still worth checking.
            statuses.append(USAGE)
            continue
        for fault in verdict.faults:
            print(printable(start + fault))
        outcome = counted(len(verdict.faults), "fault") if verdict.faults else "all as listed"
        counts = f"Manifests: {verdict.manifests:,}, files: {verdict.files:,}, records: {verdict.records:,}"
        print(printable(f"{start}{counts}; {outcome}."))
        statuses.append(FINISHED_WITH_FAULTS if verdict.faults else CLEAN)
    return max(statuses)
