"""`issuary dedupe`."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

from shub_workflow._cli.arguments import AddParser, number_up_to
from shub_workflow._cli.statuses import CLEAN, FINISHED_WITH_FAULTS, stopped_by

if TYPE_CHECKING:
    from shub_workflow.issuer._dedupe import DedupeReport

_COUNTS = ("read", "written", "duplicates", "filtered", "rejected")


def add_command(add_parser: AddParser) -> None:
    parser = add_parser(
        "dedupe",
        help="write the first record of each id to batch files",
        description="Write the first record of each id to gzipped batch files. The inputs are never changed. "
        "Ids and inputs are remembered beside the output, so a later run adds only what is new.",
        epilog="Exit status: 0 clean, 3 finished but with rejected records or damaged inputs, 2 usage, 1 failure.",
    )
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a file of JSON lines, plain or gzipped, or a folder of them")
    add(
        "--to",
        required=True,
        type=lambda folder: folder or parser.error("--to is empty"),
        metavar="FOLDER",
        help="where the batch files go",
    )
    add("--id", required=True, action="append", metavar="FIELD", help="a field or dotted path; repeat for several")
    add("--slots", type=number_up_to(100_000), default=1, metavar="N", help="spread the records over N slots, by id")
    add(
        "--batch-size",
        type=number_up_to(10**12),
        default=10_000,
        metavar="N",
        help="records in a file (default: 10000)",
    )
    add("--days", type=number_up_to(36_500), metavar="N", help="forget ids after N days (default: never)")
    add(
        "--workers",
        type=number_up_to(256),
        metavar="N",
        help="processes that read records (default: one for each core)",
    )
    add("--stamp", action="store_true", help="add id and input_source and merge search_keywords, as an issuer does")
    add("--mix-sources", action="store_true", help="do not give each value of the source field its own batches")
    add("--state-folder", metavar="FOLDER", help="where to remember things (default: FOLDER.state, beside --to)")
    add("--restart", action="store_true", help="finish what is committed, then forget the ids and inputs")
    add("--replay", action="store_true", help="read the inputs again, and keep the ids")
    add("--json", action="store_true", help="print the counts as one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    # We do no linear algebra, and the threads that NumPy starts for it cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from shub_workflow.issuer._dedupe import DedupeJob, DedupeStage

    began = time.monotonic()
    with ExitStack() as display:
        job = DedupeJob(
            inputs=args.inputs,
            to=args.to,
            id_fields=args.id,
            slots=args.slots,
            batch_size=args.batch_size,
            days=args.days,
            workers=args.workers,
            stamp=args.stamp,
            mix_sources=args.mix_sources,
            restart=args.restart,
            replay=args.replay,
            state_folder=args.state_folder,
            progress=lambda total: _progress_bar(total, display) if total and sys.stderr.isatty() else None,
        )
        stage = DedupeStage(job)
        stage.run()
    report = stage.report()
    if args.json:
        print(json.dumps({name: getattr(report.balance, name) for name in _COUNTS}))
    summary = "\n".join(_summary(report, args, time.monotonic() - began))
    print(summary.encode(errors="backslashreplace").decode(), file=sys.stderr if args.json else sys.stdout)
    if report.stop_signal:
        return stopped_by(report.stop_signal)
    return FINISHED_WITH_FAULTS if report.balance.rejected or report.refused else CLEAN


def _progress_bar(total: int, display: ExitStack) -> Callable[[int], object]:
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    display.enter_context(logging_redirect_tqdm())
    return display.enter_context(tqdm(total=total, unit="B", unit_scale=True, leave=False)).update


def _summary(report: "DedupeReport", args: argparse.Namespace, seconds: float) -> Iterator[str]:
    counts = report.balance
    if report.inputs_read or not report.inputs_known:
        yield (
            f"Read {_some(counts.read, 'record')} from {_some(report.inputs_read, 'file')} "
            f"in {seconds:.2f} s ({counts.read / seconds:,.0f} a second)."
        )
        yield f"  {counts.written:>11,} written to {args.to} ({_some(report.batches, 'batch file')})"
        yield f"  {counts.duplicates:>11,} duplicate{'s' * (counts.duplicates != 1)}"
    else:
        yield "Nothing new."
    if counts.rejected:
        yield f"  {counts.rejected:>11,} rejected, and kept in {report.rejected_folder}"
    if report.inputs_known:
        yield f"Skipped {_some(report.inputs_known, 'unchanged file')}, already read. --restart reads everything again."
    if report.resumed_records:
        yield f"Also wrote {_some(report.resumed_records, 'record')} that an interrupted run had queued."
    if report.refused:
        yield f"Could not use {_some(len(report.refused), 'file')}: {_names(report.refused)}"
    if report.unfinished:
        yield f"Left for the next run, as still being written: {_names(report.unfinished)}"
    if report.stop_signal:
        yield f"Stopped before the end. Run the same command again{', without --restart,' * args.restart} to go on."


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _names(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (", ..." if len(paths) > 5 else "")
