"""What a run did, in counts and in words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from issuary._wording import counted

if TYPE_CHECKING:
    from issuary._stages.outcome import Outcome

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


def counts_of(report: "Outcome") -> dict[str, int]:
    """Return the counts that `--json` prints."""
    if not report.tracks_changes:
        return {
            name: getattr(report.balance, name) for name in ("read", "written", "duplicates", "filtered", "rejected")
        }
    counts, changes = report.balance, {name: report.stats[f"changes/{name}"] for name in CHANGE_COUNTS}
    return {"read": counts.read, **changes, "duplicates": counts.duplicates, "rejected": counts.rejected}


def summary_of(report: "Outcome") -> Iterator[str]:
    if report.stop_signal and report.kind_of_output != "folder":
        state = "as it was" if report.kind_of_output == "file" else "incomplete"
        yield f"Stopped before the end, so {report.output} is {state}."
        return
    yield from _counts(report)
    yield from report.remarks
    if report.needs_a_person and report.in_doubt and report.kind_of_output == "folder":
        yield f"A crawl looks broken. `issuary report {report.output}` says why."
    yield from _remarks(report)
    if report.stop_signal:
        how = ", without --restart," if report.is_restart else ""
        yield f"Stopped before the end. Run the same command again{how} to go on."


def _counts(report: "Outcome") -> Iterator[str]:
    counts, inputs_read = report.balance, report.stats["inputs/processed"]
    origins = ["the rejects"] if report.stats["records/retried"] else []
    if inputs_read or not origins:
        origins.append(counted(inputs_read, report.input_noun))
    if counts.read or counts.written or inputs_read or not report.inputs_known:
        yield (
            f"Read {counted(counts.read, 'record')} from {' and '.join(origins)} "
            f"in {report.seconds:.2f} s ({counts.read / report.seconds:,.0f} a second)."
        )
        yield f"  {counts.written:>11,} {_destination(report)}"
        for name in CHANGE_COUNTS if report.tracks_changes else ():
            if (count := report.stats[f"changes/{name}"]) or name != "withheld":
                yield f"  {count:>11,} {name}"
        if report.drops_repeats:
            yield f"  {counted(counts.duplicates, 'duplicate', width=11)}"
    else:
        yield "Nothing new."
    if counts.rejected and report.is_dry_run:
        yield f"  {counts.rejected:>11,} would be rejected"
    elif counts.rejected:
        yield f"  {counts.rejected:>11,} rejected, and kept in {report.rejects_place}"
    if report.gathered:
        is_held = any(round.outcome == "held" for round in report.in_doubt)
        yield f"  {report.gathered:>11,} {'held' if is_held else 'kept until their round ends'}"


def _destination(report: "Outcome") -> str:
    if report.kind_of_output == "memory":
        return "in the result"
    if report.is_dry_run:
        return f"would be written to {report.output}"
    files = f" ({counted(len(report.files), 'batch file')})" if report.kind_of_output == "folder" else ""
    return f"written to {report.output}{files}"


def _remarks(report: "Outcome") -> Iterator[str]:
    if report.earlier_rejects:
        yield f"An interrupted run rejected {counted(report.earlier_rejects, 'record')}, kept in {report.rejects_place}"
    for key, noun, what in _REMARKS:
        if report.stats[key]:
            yield what.format(counted(report.stats[key], noun))
    if report.inputs_known:
        needs_no_advice = report.earlier_output or report.tracks_changes or report.stats["records/retried"]
        advice = "" if needs_no_advice else " --restart reads everything again."
        yield f"Skipped {counted(report.inputs_known, 'unchanged file')}, already read.{advice}"
    if report.earlier_output:
        yield _EARLIER_OUTPUT[report.earlier_output].format(report.output)
    if report.resumed_records:
        yield f"Also wrote {counted(report.resumed_records, 'record')} that an interrupted run had queued."
    if report.refused:
        yield f"Could not use {counted(len(report.refused), report.input_noun)}: {_names(report.refused)}"
    if report.unfinished:
        left = "for the next run" if report.kind_of_output == "folder" else "out"
        yield f"Left {left}, as still being written: {_names(report.unfinished)}"


def _names(paths: list[str]) -> str:
    return ", ".join(paths[:5]) + (", ..." if len(paths) > 5 else "")
