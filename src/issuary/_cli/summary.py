"""What a command that writes says at its end."""

import argparse
from collections.abc import Iterator
from typing import TYPE_CHECKING

from issuary._cli.wording import counted

if TYPE_CHECKING:
    from shub_workflow.issuer._dedupe import DedupeReport
    from shub_workflow.issuer._one_file import OneFile

CHANGE_COUNTS = ("new", "changed", "unchanged", "gone", "withheld")
_REMARKS = [
    (
        "records/unretried",
        "rejected record",
        "Could not retry {}: not readable as a record, or no longer in its input.",
    ),
    ("records/stale", "record", "Passed over {}, as a newer crawl has been delivered."),
    ("rows/headers", "repeated header row", "Skipped {}."),
    ("values/guarded", "cell", "Put an apostrophe before {} that a spreadsheet would run. See --no-formula-guard."),
    ("values/replaced", "value", "Changed {} that the format cannot hold: half a character to U+FFFD, NaN to null."),
]
_EARLIER_OUTPUT = {
    "gone": "What earlier runs wrote is no longer in {0}. To write it again, add --restart, which forgets the ids and "
    "reads all the inputs.",
    "other": "Earlier runs wrote {0} in another format or with other fields, and their files stay as they are. "
    "To get all records in this form, give another --to, or move the files of {0} away and add --restart.",
}


def counts_of(report: "DedupeReport") -> dict[str, int]:
    """What `--json` prints."""
    if not report.tracks_changes:
        return {
            name: getattr(report.balance, name) for name in ("read", "written", "duplicates", "filtered", "rejected")
        }
    counts, changes = report.balance, {name: report.stats[f"changes/{name}"] for name in CHANGE_COUNTS}
    return {"read": counts.read, **changes, "duplicates": counts.duplicates, "rejected": counts.rejected}


def summary_of(
    report: "DedupeReport", args: argparse.Namespace, seconds: float, one_file: "OneFile | None"
) -> Iterator[str]:
    counts = report.balance
    if one_file and report.stop_signal:
        yield f"Stopped before the end, so {one_file.name} is {'incomplete' if one_file.is_stream else 'as it was'}."
        return
    is_retry = report.stats["records/retried"] > 0
    origin = " and ".join(
        ["the rejects"] * is_retry + [counted(report.inputs_read, "file")] * bool(report.inputs_read or not is_retry)
    )
    if counts.read or counts.written or report.inputs_read or not report.inputs_known:
        yield (
            f"Read {counted(counts.read, 'record')} from {origin} "
            f"in {seconds:.2f} s ({counts.read / seconds:,.0f} a second)."
        )
        place = one_file.name if one_file else f"{args.output_folder} ({counted(report.batches, 'batch file')})"
        yield f"  {counts.written:>11,} written to {place}"
        for name in CHANGE_COUNTS if report.tracks_changes else ():
            if (count := report.stats[f"changes/{name}"]) or name != "withheld":
                yield f"  {count:>11,} {name}"
        if "id_field" in args.attributes:
            yield f"  {counted(counts.duplicates, 'duplicate', width=11)}"
    else:
        yield "Nothing new."
    if counts.rejected:
        yield f"  {counts.rejected:>11,} rejected, and kept in {report.rejected_folder}"
    if report.gathered:
        is_held = any(round.outcome == "held" for round in report.rounds)
        yield f"  {report.gathered:>11,} {'held' if is_held else 'kept until their round ends'}"
    yield from report.remarks
    if report.is_in_doubt and report.rounds and not one_file:
        yield f"A crawl looks broken. `issuary report {args.output_folder}` says why."
    if report.earlier_rejects:
        earlier = counted(report.earlier_rejects, "record")
        yield f"An interrupted run rejected {earlier}, kept in {report.rejected_folder}"
    for key, noun, what in _REMARKS:
        if report.stats[key]:
            yield what.format(counted(report.stats[key], noun))
    if report.inputs_known:
        skipped = counted(report.inputs_known, "unchanged file")
        yield f"Skipped {skipped}, already read." + " --restart reads everything again." * (
            not (report.earlier_output or report.tracks_changes or is_retry)
        )
    if report.earlier_output:
        yield _EARLIER_OUTPUT[report.earlier_output].format(args.output_folder)
    if report.resumed_records:
        yield f"Also wrote {counted(report.resumed_records, 'record')} that an interrupted run had queued."
    if report.refused:
        yield f"Could not use {counted(len(report.refused), 'file')}: {_names(report.refused)}"
    if report.unfinished:
        yield f"Left {'out' if one_file else 'for the next run'}, as still being written: {_names(report.unfinished)}"
    if report.stop_signal:
        yield f"Stopped before the end. Run the same command again{', without --restart,' * args.restart} to go on."


def _names(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (", ..." if len(paths) > 5 else "")
