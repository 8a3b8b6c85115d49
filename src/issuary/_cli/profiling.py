"""`issuary inspect`."""

import argparse
import json
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from issuary._cli.arguments import AddParser, add_inputs, add_keywords
from issuary._cli.writing import EXIT_STATUSES, spare_numpy_threads
from issuary._exit_statuses import CLEAN, FAILURE, FINISHED_WITH_FAULTS
from issuary._futures import ahead
from issuary._settings.functions import Keywords
from issuary._settings.reading import ReadingSettings
from issuary._settings.run_options import InputOptions
from issuary._wording import counted, printable

if TYPE_CHECKING:
    from issuary._formats.profile import FieldProfile, Profile
    from issuary._sources.browsing import Browser

_MOST_WORKERS = 8
_SLOW_TO_READ_BYTES = 100 << 20
_IDS_SHOWN = 5
_WIDEST_NAME = 40
_LEAST_ROOM_FOR_EXAMPLES = 30


def add_command(add_parser: AddParser) -> None:
    parser = add_parser(
        "inspect",
        help="show what records hold, and which fields could be their id",
        description="Count the records, and show each field's types, how often it is filled, how many distinct "
        "values it has, and examples. With -n it looks at a sample, and answers at once however large the inputs are.",
        epilog=EXIT_STATUSES,
    )
    add_inputs(parser)
    add_keywords(parser, Keywords("inspect", (ReadingSettings, InputOptions), without=("against", "stamp", "replay")))
    parser.add_argument("--json", action="store_true", help="print one object with records, fields and possible_ids")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    spare_numpy_threads()
    from issuary._cli.browsing import browser_for

    browser = browser_for(args)
    if not args.limit and browser.stored_bytes > _SLOW_TO_READ_BYTES and sys.stderr.isatty():
        print(f"Reading {browser.stored_bytes / 1e6:,.0f} MB. For a quick look, add -n 1000.", file=sys.stderr)
    profile = _profile_of_all(browser)
    print(json.dumps(_as_object(profile, browser)) if args.json else printable("\n".join(_report(profile, browser))))
    if browser.unusable or profile.unreadable:
        return FINISHED_WITH_FAULTS if profile.records else FAILURE
    return CLEAN


def _profile_of_all(browser: "Browser") -> "Profile":
    from issuary._engine.blocks.cores import usable_cores
    from issuary._engine.blocks.declared import parse_declared
    from issuary._engine.blocks.pool import Pool
    from issuary._formats.profile import Profile, profile_of
    from issuary._limits import limits

    profile, cores = Profile(), min(usable_cores(), _MOST_WORKERS)
    with closing(Pool(1)) as pool:
        if cores > 1 and not 0 < browser.stored_bytes < limits.backlog_for_workers:
            pool.start_processes(cores, parse_declared, runs_hooks=False)
        for future in ahead((pool.run(profile_of, *stretch) for stretch in browser.stretches()), cores):
            profile.add(future.result())
    return profile


def _as_object(profile: "Profile", browser: "Browser") -> dict[str, Any]:
    fields = [
        {"name": name, "types": dict(one.types.most_common()), "filled": one.filled, "distinct": one.distinct}
        | {"distinct_is_exact": one.is_exact, "examples": one.examples}
        for name, one in profile.fields.items()
    ]
    return {
        "records": profile.records,
        "is_sample": browser.left == 0,
        "unreadable": profile.unreadable,
        "fields": fields,
        "has_more_fields": profile.has_more_fields,
        "possible_ids": profile.possible_ids(),
    }


def _report(profile: "Profile", browser: "Browser") -> Iterator[str]:
    records, files = counted(profile.records, "record"), counted(browser.opened, "file")
    yield f"A sample: the first {records}, from {files}." if browser.left == 0 else f"{records} in {files}."
    if profile.fields:
        yield from ("", *_table(profile), "")
        if profile.has_more_fields:
            yield f"There are more fields than these {len(profile.fields)}."
        if not (names := profile.possible_ids()[:_IDS_SHOWN]):
            yield "No one field could be the id. Repeat --id for an id of several fields."
        else:
            yield "Could be the id:"
            yield from (
                f"  --id {shlex.quote(name)}: {_as_id(profile.fields[name], profile.records)}" for name in names
            )
    if profile.unreadable:
        yield f"Could not read {counted(profile.unreadable, 'more record')}, such as:"
        yield from (f"  {fault}" for fault in profile.faults)


def _table(profile: "Profile") -> Iterator[str]:
    from issuary._formats.profile import shortened

    rows = [("field", "types", "filled", "distinct", "examples")]
    for name, one in profile.fields.items():
        kinds, total = one.types.most_common(), one.types.total()
        types = ", ".join(f"{kind} {_share(count, total)}" for kind, count in kinds) if kinds[1:] else kinds[0][0]
        distinct = f"{one.distinct:,}" if one.is_exact else f"~{one.distinct:,}"
        shown_name = printable(name).replace("\n", "\\n").replace("\t", "\\t")
        rows.append((shown_name, types, _share(one.filled, profile.records), distinct, ", ".join(one.examples)))
    widths = [min(_WIDEST_NAME, max(len(row[column]) for row in rows)) for column in range(4)]
    room = max(_LEAST_ROOM_FOR_EXAMPLES, shutil.get_terminal_size((120, 0)).columns - sum(widths) - 2 * len(widths))
    for name, types, filled, distinct, examples in rows:
        cells = name.ljust(widths[0]), types.ljust(widths[1]), filled.rjust(widths[2]), distinct.rjust(widths[3])
        yield "  ".join([*cells, shortened(examples, room)]).rstrip()


def _as_id(one: "FieldProfile", records: int) -> str:
    if repeats := one.filled - one.distinct:
        text = counted(repeats, "repeat") if one.is_exact else f"about {counted(repeats, 'repeat')}"
    else:
        text = "no repeats" if one.is_exact else "no repeats found"
    lacking = records - one.fit_for_id
    return f"{text}, and {counted(lacking, 'record')} without a usable one" if lacking > 0 else text


def _share(count: int, total: int) -> str:
    """A percentage that is never rounded to 100% or to 0%."""
    percent = round(100 * count / total)
    if percent == 100 and count < total:
        return ">99%"
    return "<1%" if count and not percent else f"{percent}%"
