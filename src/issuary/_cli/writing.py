"""What the commands that write have in common: their options, and running their stage."""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable, Container, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from issuary._cli.arguments import add_inputs, add_settings
from issuary._cli.summary import counts_of, summary_of
from issuary._cli.wording import printable
from issuary._exit_statuses import CLEAN, FINISHED_WITH_FAULTS, stopped_by
from issuary._settings import GROUPS, settings_of
from issuary._settings.batching import BatchingSettings
from issuary._settings.job import JobSettings
from issuary._settings.reading import ReadingSettings
from issuary._settings.rounds import RoundSettings
from issuary._settings.run_options import ROUND_OPTIONS, RUN_OPTIONS
from issuary._settings.writing import WritingSettings
from issuary.errors import ConfigurationError

if TYPE_CHECKING:
    from shub_workflow.issuer._dedupe import DedupeStage

EXIT_STATUSES = (
    "Exit status: 0 clean, 3 finished but with rejected records, damaged inputs or a round in doubt, "
    "2 usage, 1 failure."
)
ONE_FILE = "--to also takes one file, such as all.csv, or - for standard output. Then no state is kept."

_SWITCHES = ("--restart", "--retry-rejects", "--partial", "--accept")


def add_stage_arguments(
    parser: argparse.ArgumentParser,
    required: Container[str] = ("output_folder", "id_field"),
    without: Container[str] = (),
    more_groups: Sequence[type] = (),
) -> None:
    """Add the options of a command that reads inputs and writes records.

    `required` and `without` name attributes. `args.attributes` will list the attributes that the stage is given.
    """
    add_inputs(parser)
    groups = [JobSettings, ReadingSettings, WritingSettings, BatchingSettings, *more_groups]
    attributes = add_settings(parser, groups, required, without)
    flag = partial(parser.add_argument, action="store_true")
    if "stamp" not in without:
        flag("--stamp", default=None, help="add id and input_source and merge search_keywords, as an issuer does")
        attributes.append("stamp")
    flag("--replay", help="read the inputs again, and keep the ids")
    for option, argument in (RUN_OPTIONS | (ROUND_OPTIONS if RoundSettings in groups else {})).items():
        parser.add_argument(option, **argument)
    flag("--json", help="print the counts as one JSON object")
    parser.set_defaults(attributes=attributes)


def spare_numpy_threads() -> None:
    """Call it before the engine is imported. We do no linear algebra, and NumPy's threads for that cost time."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def run_stage(args: argparse.Namespace, kind: "type[DedupeStage]", **more_attributes: Any) -> int:
    """Run the command's stage, print its summary, and return the exit status."""
    from issuary._cli.places import as_inputs
    from issuary._storage import Stores
    from shub_workflow.issuer._dedupe import DedupeJob
    from shub_workflow.issuer._one_file import OneFile, check_copies_are_folders, is_one_file

    began, store, one_file = time.monotonic(), Stores(), None
    passed_on = [option for option in _SWITCHES if _is_given(args, option)]
    if getattr(args, "at", None) is not None:
        passed_on.append(f"--at={datetime.fromtimestamp(args.at, UTC).isoformat()}")
    attributes = given_attributes(args) | more_attributes
    check_copies_are_folders(store, attributes.get("copy_to", ()))
    with ExitStack() as held:
        if is_one_file(store, args.output_folder):
            _check_needs_no_folder(args)
            one_file = held.enter_context(OneFile(store, args.output_folder, attributes, bool(args.dry_run)))
            attributes |= one_file.stage_attributes()
        is_stream = bool(one_file and one_file.is_stream)
        shows_progress = sys.stderr.isatty() and not args.dry_run and not is_stream

        def follow_progress(total: int) -> Callable[[int], None]:
            advance = _progress_bar(total, held) if total and shows_progress else None

            def on_progress(bytes_read: int) -> None:
                if advance:
                    advance(bytes_read)
                if one_file:
                    one_file.check_fits(stage)

            return on_progress

        job = DedupeJob(
            inputs=as_inputs(store, args.inputs),
            attributes=attributes,
            argv=passed_on + [f"--dry-run={args.dry_run}"] * bool(args.dry_run),
            replay=args.replay,
            progress=follow_progress,
            is_recursive=args.recursive,
            one_file=one_file,
        )
        stage = kind(job)
        stage.run()
        report = stage.report()
    if args.json:
        print(json.dumps(counts_of(report)), file=sys.stderr if is_stream else sys.stdout)
    if not args.dry_run:
        summary = "\n".join(summary_of(report, args, time.monotonic() - began, one_file))
        print(printable(summary), file=sys.stderr if args.json or is_stream else sys.stdout)
    if report.stop_signal:
        return stopped_by(report.stop_signal)
    left_rejects = report.balance.rejected or report.earlier_rejects or report.stats["records/unretried"]
    has_faults = left_rejects or report.refused or report.is_in_doubt or (one_file and report.unfinished)
    return FINISHED_WITH_FAULTS if has_faults else CLEAN


def given_attributes(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in args.attributes if (value := getattr(args, name)) is not None}


def _is_given(args: argparse.Namespace, switch: str) -> bool:
    return getattr(args, switch[2:].replace("-", "_"), False)


def _check_needs_no_folder(args: argparse.Namespace) -> None:
    given = given_attributes(args).keys() - {"separate_output_by_source"}
    about_folders = given & {*dict(settings_of(BatchingSettings)), "LOAD_DELIVERED_IDS_DAYS", "state_folder"}
    options = [setting.option for group in GROUPS for name, setting in settings_of(group) if name in about_folders]
    switches = _SWITCHES[1:-1] if getattr(args, "against", None) else _SWITCHES[1:]
    if options := options + [switch for switch in switches if _is_given(args, switch)]:
        raise ConfigurationError(
            f"{options[0].split()[0]} needs a folder, but --to {args.output_folder} is one file, and keeps no state. "
            "Leave that option out, or name a folder. One whose name looks like a file's needs a / at its end."
        )


def _progress_bar(total: int, display: ExitStack) -> Callable[[int], object]:
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    display.enter_context(logging_redirect_tqdm())
    return display.enter_context(tqdm(total=total, unit="B", unit_scale=True, leave=False)).update
