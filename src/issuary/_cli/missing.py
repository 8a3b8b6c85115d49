"""`issuary trace` and `issuary redo`."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from issuary._cli.arguments import PLACE_OF_STAGES, AddParser, number_up_to
from issuary._cli.wording import aligned
from issuary._exit_statuses import CLEAN, FINISHED_WITH_FAULTS, NOT_SEEN
from issuary._wording import counted, printable
from issuary.errors import ConfigurationError

if TYPE_CHECKING:
    from issuary._pipeline.plan import Pipeline
    from issuary._provenance.redo_plan import RedoPlan
    from issuary._provenance.tracing import Trace
    from issuary._storage import Stores

_MOST_LISTED = 10
_LONGEST_RECORD_SHOWN = 300


def add_commands(add_parser: AddParser) -> None:
    trace = add_parser(
        "trace",
        help="say what became of a record in each stage",
        epilog=f"Exit status: 0 something is known of it, {NOT_SEEN} nothing is, 2 usage, 1 failure.",
    )
    add = trace.add_argument
    add("place", metavar="PLACE", help=PLACE_OF_STAGES)
    add("parts", nargs="+", metavar="ID", help="the id, or the value of each of its fields")
    purpose = "look for the original in the latest N inputs (default: 20)"
    add("--inputs", type=number_up_to(10**6, 0), default=20, metavar="N", help=purpose)
    purpose = "look among N published and N waiting files of each stage (default: 200)"
    add("--batches", type=number_up_to(10**6, 0), default=200, metavar="N", help=purpose)
    add("--json", action="store_true", help="print one object with id, stages and originals")
    trace.set_defaults(run=run_trace)

    redo = add_parser(
        "redo",
        help="withdraw a delivery, and deliver its records again",
        description="After a fix, withdraw files and make them again from the originals. Stop the stages first.",
        epilog="Exit status: 0 done, 3 done but a stage finished with faults, 2 refused or usage, 1 failure.",
    )
    add = redo.add_argument
    add("place", metavar="PLACE", help=PLACE_OF_STAGES)
    add("--job", action="append", default=[], metavar="KEY", help="the records of this job")
    add("--batch", action="append", default=[], metavar="FILE", help="the records of this file")
    add("--round", action="append", default=[], type=number_up_to(10**9, 1), metavar="N", help="those of this round")
    add("--stage", metavar="NAME", help="the stage whose rounds are meant (default: the first)")
    add("--abandon", action="store_true", help="stop waiting for the originals of an earlier redo")
    add("--yes", action="store_true", help="carry out the plan without asking")
    add("--dry-run", action="store_true", help="only show the plan")
    redo.set_defaults(run=run_redo)


def _pipeline_at(store: "Stores", place: str) -> "Pipeline":
    from issuary._api.places import is_pipeline_file
    from issuary._pipeline.status import pipeline_of

    pipeline = pipeline_of(store, [place])
    if is_pipeline_file(place):
        pipeline.root = Path(place).resolve().parent
    return pipeline


def run_trace(args: argparse.Namespace) -> int:
    import msgspec

    from issuary._provenance.tracing import trace
    from issuary._storage import Stores

    store = Stores()
    found = trace(store, _pipeline_at(store, args.place), args.parts, args.inputs, args.batches)
    print(json.dumps(msgspec.to_builtins(found)) if args.json else printable("\n".join(_lines_of(found))))
    return CLEAN if found.is_found else NOT_SEEN


def _lines_of(found: "Trace") -> Iterator[str]:
    yield from aligned([[stage.stage, finding.text] for stage in found.stages for finding in stage.findings])
    for original in found.originals[-_MOST_LISTED:]:
        where = f"{'is' if original.is_certain else 'may be'} in {original.input}, line {original.line:,}"
        yield f"The original {where}: {original.record[:_LONGEST_RECORD_SHOWN]}"
    if not found.originals:
        if found.inputs_searched:
            yield f"The record is in none of the inputs that were searched ({found.inputs_searched:,})."
        if found.inputs_gone:
            yield f"{counted(found.inputs_gone, 'input')} could not be searched, having been deleted or changed."
        if found.inputs_left:
            yield f"To search {counted(found.inputs_left, 'older input')} too, raise --inputs."
    yield from found.notes


def run_redo(args: argparse.Namespace) -> int:
    from issuary._provenance.place import Place
    from issuary._provenance.redo import awaits_reading, carry_out, new_redo, read_again, redo_cut_short
    from issuary._provenance.redo_plan import Request, plan_redo
    from issuary._storage import Stores
    from issuary._storage.paths import canonical

    if args.abandon:
        return _abandon(args)
    if not (args.job or args.batch or args.round):
        raise ConfigurationError("There is nothing to redo. Give --job, --batch or --round.")
    request = Request(args.job, list(map(canonical, args.batch)), args.round, args.stage)
    store = Stores()
    place = Place(store, _pipeline_at(store, args.place))
    with place.reaching_jobs():
        redo = redo_cut_short(place)
        if redo or (place.has_scripts and awaits_reading(place, request)):
            print("An earlier redo was cut short, and is to be finished.")
        else:
            redo = new_redo(place, plan_redo(place, request))
        print(printable("\n".join(_steps_of(redo.plan))) if redo else "Only its reading is left.", flush=True)
        if args.dry_run:
            return CLEAN
        if not (args.yes or _is_confirmed()):
            raise ConfigurationError("Nothing was changed. To carry out this plan, add --yes.")
        if redo:
            carry_out(redo, is_read_here=place.has_scripts)
        is_clean = read_again(place, _log_of) if place.has_scripts else True
    print("Delivered again." if place.has_scripts else "Ready. Run the command or the stage again, with your fix.")
    if redo and redo.plan.request != request:
        raise ConfigurationError("That was the earlier redo. The one that you asked for is not begun: ask again.")
    return CLEAN if is_clean else FINISHED_WITH_FAULTS


def _abandon(args: argparse.Namespace) -> int:
    from issuary._provenance.place import Place
    from issuary._provenance.redo import abandon
    from issuary._storage import Stores

    if args.job or args.batch or args.round or args.dry_run:
        raise ConfigurationError("--abandon is for all earlier redos. Give it with no other option.")
    store = Stores()
    if count := abandon(Place(store, _pipeline_at(store, args.place))):
        print(f"No longer waiting for {counted(count, 'input')}. The files that were withdrawn stay withdrawn.")
    else:
        print("No stage there is waiting for an input of a redo.")
    return CLEAN


def _steps_of(plan: "RedoPlan") -> Iterator[str]:
    def listed(lines: list[str]) -> Iterator[str]:
        yield from (f"  {line}" for line in lines[:_MOST_LISTED])
        if len(lines) > _MOST_LISTED:
            yield f"  and {len(lines) - _MOST_LISTED:,} more"

    for stage in plan.stages:
        if stage.inputs:
            yield f"{stage.name} reads {counted(len(stage.inputs), 'input')} again:"
            yield from listed(list(stage.inputs.values()))
        if stage.forgets:
            yield f"{stage.name} forgets {counted(stage.forgets, 'id')}."
        if files := stage.withdrawals:
            how = "in a manifest" if all(file.is_listed for file in files) else "with no manifest to say so"
            yield f"{stage.name} withdraws {counted(len(files), 'file')}, {how}:"
            copy_of = {file.folder: f", its copy in {os.path.basename(file.folder)}" for file in files if file.folder}
            yield from listed(
                [f"{file.name}{copy_of.get(file.folder, '')} ({counted(file.records, 'record')})" for file in files]
            )
    if plan.is_wider:
        yield (
            "This is more than you named. A file is withdrawn whole, and a stage does not tell apart the inputs that "
            "it read between two commits. All these records come again."
        )


def _is_confirmed() -> bool:
    with suppress(EOFError):
        return sys.stdin.isatty() and input("Go ahead? [y/N] ").strip().lower() in ("y", "yes")
    return False


def _log_of(stage: str) -> Callable[[str], None]:
    from issuary._pipeline.events import events_in

    def log(line: str) -> None:
        for event in events_in(line):
            if event.level >= logging.WARNING or event.kind == "output":
                print(printable(f"{stage}: {event.message}"), file=sys.stderr)

    return log
