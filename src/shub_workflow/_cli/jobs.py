"""The commands that show what the local cloud has: `jobs`, `items` and `log`. It need not be running."""

import argparse
import json
import sys
from datetime import datetime
from typing import TYPE_CHECKING

from shub_workflow._cli.arguments import AddParser
from shub_workflow._cli.exit_statuses import CLEAN
from shub_workflow._cli.wording import printable
from shub_workflow._cloud.local_home import LocalHome
from shub_workflow.errors import ConfigurationError

if TYPE_CHECKING:
    from shub_workflow._local.database import Database


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("jobs", help="list the local cloud's jobs, oldest first")
    parser.add_argument("--json", action="store_true", help="all their metadata, as one JSON object a line")
    parser.set_defaults(run=jobs)
    for name, run, purpose in (
        ("items", items, "print a job's items as JSON lines"),
        ("log", log, "print a job's log"),
    ):
        parser = add_parser(name, help=purpose)
        parser.add_argument("key", metavar="KEY", help="as `issuary jobs` shows it, such as 1/2/3")
        parser.set_defaults(run=run)


def jobs(args: argparse.Namespace) -> int:
    from shub_workflow._local.database import Database, JobFilter

    home = LocalHome()
    found = Database(home.database).find(JobFilter()) if home.database.exists() else []
    if home.serving_port() is None:
        # They died with the server, which records that when it starts again.
        for job in found:
            if job.state == "running":
                job.state, job.metadata["close_reason"] = "finished", "failed"
    found.sort(key=lambda job: job.metadata.get("pending_time", 0))
    if args.json:
        sys.stdout.writelines(json.dumps(job.described()) + "\n" for job in found)
        return CLEAN
    rows = [["KEY", "SPIDER", "STATE", "OUTCOME", "SINCE", "ITEMS", "ERRORS", "TAGS"]]
    for job in found:
        since, field = f"{datetime.fromtimestamp(job.ts / 1000):%Y-%m-%d %H:%M:%S}", job.metadata.get
        cells = field("close_reason", "-"), since, field("items", 0), field("errors", 0), " ".join(field("tags", ()))
        rows.append([printable(str(cell)).replace("\n", "\\n") for cell in (job.key, job.spider, job.state, *cells)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return CLEAN


def items(args: argparse.Namespace) -> int:
    sys.stdout.buffer.writelines(_database_with(args.key).read(args.key, "items"))
    return CLEAN


def log(args: argparse.Namespace) -> int:
    from shub_workflow._local.following import log_lines

    for line in log_lines(_database_with(args.key), args.key):
        print(printable(line))
    return CLEAN


def _database_with(key: str) -> "Database":
    from shub_workflow._local.database import Database

    path = LocalHome().database
    if not path.exists() or not (database := Database(path)).job(key):
        raise ConfigurationError(f"The local cloud has no job {key}. See `issuary jobs`.")
    return database
