"""`issuary dedupe`."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from shub_workflow._cli.arguments import AddParser, number_up_to
from shub_workflow._cli.exit_statuses import CLEAN, FINISHED_WITH_FAULTS, stopped_by
from shub_workflow._cli.wording import counted

if TYPE_CHECKING:
    from shub_workflow.issuer._dedupe import DedupeReport

_COUNTS = ("read", "written", "duplicates", "filtered", "rejected")


def add_command(add_parser: AddParser) -> None:
    parser = add_parser(
        "dedupe",
        help="write the first record of each id to batch files",
        description="Write the first record of each id to batch files. The inputs are never changed. "
        "Ids and inputs are remembered beside the output, so a later run adds only what is new.",
        epilog="Exit status: 0 clean, 3 finished but with rejected records or damaged inputs, 2 usage, 1 failure.",
    )
    attributes: list[str] = []

    def section(title: str) -> Callable[..., None]:
        """Adds options that set the issuer's attribute of the given name."""
        group = parser.add_argument_group(title)

        def add(option: str, attribute: str, metavar: str, purpose: str, **kwargs: Any) -> None:
            named: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_const", "const": True}
            group.add_argument(option, dest=attribute, help=purpose, **named | kwargs)
            attributes.append(attribute)

        return add

    def folder(text: str) -> str:
        return text or parser.error("--to is empty")

    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="a file of JSON lines, JSON, CSV, TSV or Parquet, or a folder"
    )
    add = section("the job")
    add("--to", "output_folder", "FOLDER", "where the batch files go", required=True, type=folder)
    add("--id", "id_field", "FIELD", "a field or dotted path; repeat for several", required=True, action="append")
    add("--require", "required_fields", "FIELD", "reject records that lack it; may be repeated", action="append")
    add("--days", "LOAD_DELIVERED_IDS_DAYS", "N", "forget ids after N days (default: never)", type=number_up_to(36_500))
    add("--workers", "parallel_workers", "N", "processes (default: one for each core)", type=number_up_to(256))
    add("--state-folder", "state_folder", "FOLDER", "where to remember things (default: FOLDER.state, beside --to)")
    add = section("reading")
    add("--encoding", "input_encoding", "NAME", "of the inputs (default: UTF-8)")
    add("--delimiter", "input_delimiter", "CHARACTER", "between the cells of CSV (default: as the file shows)")
    add("--header-row", "input_header_row", "N", "which row names the columns", type=number_up_to(1000))
    add("--no-quoting", "input_quoting", "", "quotes in tables are just text", const=False)
    add = section("writing")
    add(
        "--format",
        "output_format",
        "FORMAT",
        "jl.gz (the default), jl, jl.zst, json, csv, tsv or parquet; may be repeated",
        action="append",
    )
    add("--field", "output_fields", "FIELD", "write only this field; may be repeated", action="append")
    add("--drop", "drop_fields", "FIELD", "leave this field out; may be repeated", action="append")
    add("--name", "output_name", "PATTERN", "the path of a batch, such as '{source}/{date}_{slot}'")
    add("--slots", "parallel_outputs", "N", "spread the records over N slots, by id", type=number_up_to(100_000))
    add("--batch-size", "default_filesize", "N", "records in a file (default: 10000)", type=number_up_to(10**12))
    add("--batch-bytes", "max_batch_bytes", "N", "most bytes in a file, as plain JSON lines", type=number_up_to(10**15))
    add("--batch-age", "max_batch_age_secs", "SECONDS", "longest wait for a file to fill", type=number_up_to(10**9, 0))
    add("--mix-sources", "separate_output_by_source", "", "let all values of source share batches", const=False)
    add("--manifest", "write_manifest", "", "end with a manifest of the files, for `issuary verify`")

    flag = partial(parser.add_argument, action="store_true")
    flag("--stamp", help="add id and input_source and merge search_keywords, as an issuer does")
    flag("--restart", help="finish what is committed, then forget the ids and inputs")
    flag("--replay", help="read the inputs again, and keep the ids")
    flag("--retry-rejects", help="first feed the rejected records through again")
    purpose = "print what all, or the first N, records would become, and change nothing"
    records = number_up_to(10**15, remedy=". Give one, or put this option last")
    parser.add_argument("--dry-run", nargs="?", type=records, const=10**15, metavar="N", help=purpose)
    flag("--json", help="print the counts as one JSON object")
    parser.set_defaults(run=run, attributes=attributes)


def run(args: argparse.Namespace) -> int:
    # We do no linear algebra, and the threads that NumPy starts for it cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from shub_workflow.issuer._dedupe import DedupeJob, DedupeStage

    began = time.monotonic()
    passed_on = {
        "--restart": args.restart,
        "--retry-rejects": args.retry_rejects,
        f"--dry-run={args.dry_run}": args.dry_run,
    }
    shows_progress = sys.stderr.isatty() and not args.dry_run
    with ExitStack() as display:
        job = DedupeJob(
            inputs=args.inputs,
            attributes={name: value for name in args.attributes if (value := getattr(args, name)) is not None},
            argv=[option for option, is_given in passed_on.items() if is_given],
            stamp=args.stamp,
            replay=args.replay,
            progress=lambda total: _progress_bar(total, display) if total and shows_progress else None,
        )
        stage = DedupeStage(job)
        stage.run()
    report = stage.report()
    if args.json:
        print(json.dumps({name: getattr(report.balance, name) for name in _COUNTS}))
    if not args.dry_run:
        summary = "\n".join(_summary(report, args, time.monotonic() - began))
        print(summary, file=sys.stderr if args.json else sys.stdout)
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
    if counts.read or report.inputs_read or not report.inputs_known:
        yield (
            f"Read {counted(counts.read, 'record')} from {counted(report.inputs_read, 'file')} "
            f"in {seconds:.2f} s ({counts.read / seconds:,.0f} a second)."
        )
        yield f"  {counts.written:>11,} written to {args.output_folder} ({counted(report.batches, 'batch file')})"
        yield f"  {counted(counts.duplicates, 'duplicate', width=11)}"
    else:
        yield "Nothing new."
    if counts.rejected:
        yield f"  {counts.rejected:>11,} rejected, and kept in {report.rejected_folder}"
    if report.inputs_known:
        skipped = counted(report.inputs_known, "unchanged file")
        yield f"Skipped {skipped}, already read. --restart reads everything again."
    if report.resumed_records:
        yield f"Also wrote {counted(report.resumed_records, 'record')} that an interrupted run had queued."
    if report.refused:
        yield f"Could not use {counted(len(report.refused), 'file')}: {_names(report.refused)}"
    if report.unfinished:
        yield f"Left for the next run, as still being written: {_names(report.unfinished)}"
    if report.stop_signal:
        yield f"Stopped before the end. Run the same command again{', without --restart,' * args.restart} to go on."


def _names(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (", ..." if len(paths) > 5 else "")
