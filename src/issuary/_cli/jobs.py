"""`issuary jobs`, `items`, `log` and `prune`. The local cloud need not be running for any of them."""

import argparse
import json
import logging
import re
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from datetime import datetime
from typing import Any

from issuary._cli.arguments import AddParser, number_up_to
from issuary._cli.wording import aligned
from issuary._cloud.jobs import ACTIVE, STATES
from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary._cloud.retries import is_cloud_error, single_attempt
from issuary._exit_statuses import CLEAN
from issuary._wording import counted, printable
from issuary.errors import CloudError

_UNIT_SECS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_LEVELS = ("debug", "info", "warning", "error", "critical")


def _time_ms(text: str) -> int:
    """Parse an age or a time. A time without a zone is local, as are those that the commands print."""
    if ago := re.fullmatch(r"(\d{1,9})([smhd])", text):
        return int(1000 * (time.time() - int(ago[1]) * _UNIT_SECS[ago[2]]))
    try:
        return int(1000 * datetime.fromisoformat(text).timestamp())
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is no time. Give an age, such as 90s, 15m, 6h or 30d, or a date, such as 2027-01-31T18:00"
        ) from None


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no regular expression: {error}") from None


def add_commands(add_parser: AddParser) -> None:
    def add(name: str, run: Callable[[argparse.Namespace], int], purpose: str) -> argparse.ArgumentParser:
        parser = add_parser(name, help=purpose, description=purpose[0].upper() + purpose[1:] + ".")
        parser.set_defaults(run=run)
        return parser

    listing = add("jobs", jobs, "list jobs, oldest first")
    option = listing.add_argument
    option("--spider", action="append", default=[], metavar="NAME", help="of this spider or py:script; may be repeated")
    option("--tag", action="append", default=[], help="with this tag; if repeated, with all")
    option("--lacks-tag", action="append", default=[], metavar="TAG", help="without this tag; may be repeated")
    option("--state", action="append", default=[], choices=STATES, help="in this state; may be repeated")
    option("--outcome", action="append", default=[], help="closed for this reason, such as failed; may be repeated")
    option("--json", action="store_true", help="their metadata, as one JSON object a line")

    of_items = add("items", items, "print a job's items as JSON lines")
    of_log = add("log", log, "print a job's log")
    of_log.add_argument("--level", type=str.lower, choices=_LEVELS, help="only entries of this level or above")
    for option in (of_items.add_argument, of_log.add_argument):
        option("key", metavar="KEY", help="as `issuary jobs` shows it, such as 1/2/3")
        option("--grep", type=_pattern, metavar="PATTERN", help="only those in which this regular expression is found")
        option("--follow", "-f", action="store_true", help="go on printing until the job has ended")
    for option in (listing.add_argument, of_log.add_argument):
        option("--since", type=_time_ms, metavar="TIME", help="from this time: an age such as 6h, or a date and time")
        option("--until", type=_time_ms, metavar="TIME", help="before this time")
    for option in (listing.add_argument, of_items.add_argument, of_log.add_argument):
        option("--last", type=number_up_to(10**9), metavar="N", help="only the last N")
        option("--project-id", metavar="PROJECT", help="a project of Scrapy Cloud (default: the local cloud)")

    option = add("prune", prune, "drop the local cloud's old jobs, but none that is still to be consumed").add_argument
    option("--older-than", type=_time_ms, required=True, metavar="TIME", help="an age such as 30d, or a date")
    option(
        "--consumed-tag",
        action="append",
        default=[],
        metavar="TAG",
        help="the CONSUMED_TAG of a consumer that is not in pipeline.toml; may be repeated",
    )
    option("--dry-run", action="store_true", help="only count them")


@contextmanager
def _asking(is_patient: bool = False) -> Iterator[None]:
    """Report a cloud's failure as `CloudError`. Somebody waits for the answer, so only `is_patient` allows retries."""
    try:
        with nullcontext() if is_patient else single_attempt():
            yield
    except Exception as error:
        if not is_cloud_error(error):
            raise
        raise CloudError(f"Scrapy Cloud did not answer as it should: {error}") from None


@_asking()
def jobs(args: argparse.Namespace) -> int:
    from issuary._cli.job_sources import source_for
    from issuary._local.db import JobFilter

    wanted = JobFilter(spiders=args.spider, states=args.state, outcomes=args.outcome)
    wanted.all_tags, wanted.no_tag = args.tag, args.lacks_tag
    wanted.since, wanted.before = args.since, args.until
    found = sorted(source_for(args.project_id).find(wanted, args.last), key=lambda job: job.get("pending_time", 0))
    if args.json:
        sys.stdout.writelines(json.dumps(job) + "\n" for job in found)
        return CLEAN
    rows = [["KEY", "SPIDER", "STATE", "OUTCOME", "SINCE", "ITEMS", "ERRORS", "TAGS", "ARGUMENTS"]]
    for job in found:
        since = f"{datetime.fromtimestamp(job['ts'] / 1000):%Y-%m-%d %H:%M:%S}"
        field = job.get
        cells = field("close_reason", "-"), since, field("items", 0), field("errors", 0), " ".join(field("tags", ()))
        texts = map(str, (job["key"], job["spider"], job["state"], *cells, _arguments_of(job)))
        rows.append([printable(text).replace("\n", "\\n") for text in texts])
    print(*aligned(rows), sep="\n")
    return CLEAN


def _arguments_of(job: Mapping[str, Any]) -> str:
    """A job's spider arguments, which tell apart the jobs of one spider."""
    return " ".join(f"{name}={value}" for name, value in (job.get("spider_args") or {}).items())


def items(args: argparse.Namespace) -> int:
    from issuary._local.browsing import EntryFilter

    wanted = EntryFilter(args.grep and args.grep.search)
    return _print(args, "items", lambda chunks: (text for _, text in wanted.of_items(chunks)), bool(args.grep))


def log(args: argparse.Namespace) -> int:
    from issuary._local.browsing import EntryFilter

    level = logging.getLevelNamesMapping()[args.level.upper()] if args.level else 0
    wanted = EntryFilter(args.grep and args.grep.search, level, args.since, args.until)

    def lines(chunks: Iterable[bytes]) -> Iterator[str]:
        return (printable(entry.as_text()) for _, entry in wanted.of_log(chunks))

    return _print(args, "logs", lines, wanted != EntryFilter())


def _print(
    args: argparse.Namespace, kind: str, lines_of: Callable[[Iterable[bytes]], Iterable[str]], skips_some: bool
) -> int:
    from issuary._cli.job_sources import source_for

    source, last = source_for(args.project_id), args.last
    with _asking():
        # The state is read first, so that nothing that an ended job wrote is missed.
        state = source.state_of(args.key)
        position = max(0, source.size(args.key, kind) - last) if last and not skips_some else 0

    def chunks() -> Iterator[bytes]:
        nonlocal position
        for chunk in source.read(args.key, kind, position):
            position += chunk.count(b"\n")
            yield chunk

    with _asking(is_patient=True):
        while True:
            for line in deque(lines_of(chunks()), last) if last else lines_of(chunks()):
                sys.stdout.buffer.write(f"{line}\n".encode())  # JSON lines are UTF-8 in any locale.
            if not args.follow or state not in ACTIVE:
                return CLEAN
            sys.stdout.buffer.flush()
            time.sleep(source.poll_secs)
            state, last = source.state_of(args.key), None


def prune(args: argparse.Namespace) -> int:
    from issuary._local.db import Database
    from issuary._local.pruning import JobConsumer, Pruning
    from issuary._pipeline.plan import PIPELINE_FILE, load

    home, consumers = LocalHome(), [JobConsumer(tag) for tag in args.consumed_tag]
    if not home.database.exists():
        print("The local cloud has no jobs.")
        return CLEAN
    if (path := home.project_root / PIPELINE_FILE).exists():
        readers = (instance for instance in load(path, str(LOCAL_PROJECT_ID)).instances if instance.consumed_tag)
        consumers += [
            JobConsumer(one.consumed_tag, one.local_jobs.spiders if one.local_jobs else ()) for one in readers
        ]
    with closing(Database(home.database)) as database:
        pruning = Pruning(database, consumers, home.open_runs())
        pruning.run(args.older_than, args.dry_run)
    print(f"{'Would drop' if args.dry_run else 'Dropped'} {counted(pruning.dropped, 'job')}.")
    for reason, count in pruning.kept.items():
        print(printable(f"Kept {counted(count, 'old job')} {reason}."))
    return CLEAN
