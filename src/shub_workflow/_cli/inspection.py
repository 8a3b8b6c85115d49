"""`issuary rejects` and `issuary verify`."""

import argparse
import json
from dataclasses import asdict

from shub_workflow._cli.arguments import FOLDER_OF_STAGES, AddParser, number_up_to
from shub_workflow._cli.exit_statuses import CLEAN, FINISHED_WITH_FAULTS
from shub_workflow._cli.wording import counted, printable


def add_commands(add_parser: AddParser) -> None:
    rejects = add_parser("rejects", help="show the rejected records, grouped by reason")
    add = rejects.add_argument
    add("folder", metavar="FOLDER", help=FOLDER_OF_STAGES)
    add("--samples", type=number_up_to(10**6, 0), default=3, metavar="N", help="shown for each reason (default: 3)")
    add("--drop", action="store_true", help="delete them for good")
    add("--json", action="store_true", help="print a list of objects with reason, count and samples")
    rejects.set_defaults(run=run_rejects)

    verify = add_parser(
        "verify",
        help="check a folder against its manifests",
        epilog="Exit status: 0 all is as listed, 3 something is not, 2 usage or no manifest, 1 failure.",
    )
    verify.add_argument("folder", metavar="FOLDER")
    verify.set_defaults(run=run_verify)


def run_rejects(args: argparse.Namespace) -> int:
    from shub_workflow._engine.rejected_files import grouped, read_rejected, rejected_files
    from shub_workflow._engine.states import states_named_by
    from shub_workflow._storage import Stores

    store = Stores()
    files = [(layout, path) for layout, _ in states_named_by(store, args.folder) for path in rejected_files(layout)]
    groups = grouped((entry for file in files for entry in read_rejected(*file)), args.samples)
    total = sum(group.count for group in groups)
    records = counted(total, "rejected record")
    if args.drop:
        store.each(store.delete, [path for _, path in files])
        store.sync()
    if args.json:
        print(json.dumps(list(map(asdict, groups))))
    elif args.drop:
        print(f"Dropped {records}.")
    else:
        for group in groups:
            print(printable(f"{group.count:>7,}  {group.reason}"))
            for sample in group.samples:
                place = f"{sample['input']}, line {sample['line']}" if sample["line"] else sample["input"]
                print(printable(f"{'':9}{place}: {sample['original']}"))
        print(f"{records}. After a fix, run the stage with --retry-rejects." if total else "No rejected records.")
    return CLEAN


def run_verify(args: argparse.Namespace) -> int:
    from shub_workflow._engine.manifest import verify
    from shub_workflow._storage import Stores

    verdict = verify(Stores(), args.folder)
    for fault in verdict.faults:
        print(printable(fault))
    outcome = counted(len(verdict.faults), "fault") if verdict.faults else "all as listed"
    print(f"Manifests: {verdict.manifests:,}, files: {verdict.files:,}, records: {verdict.records:,}; {outcome}.")
    return FINISHED_WITH_FAULTS if verdict.faults else CLEAN
