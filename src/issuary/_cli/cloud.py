"""The commands that run the local cloud and its jobs: `serve`, `env`, `run`, `crawl` and `cancel`."""

import argparse
import json
import logging
import shlex
import signal
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from issuary._cli.arguments import AddParser, number_up_to
from issuary._cli.wording import page_address
from issuary._cloud.command_line import join_command_line
from issuary._cloud.jobs import RUN_FIELDS, is_bad_outcome
from issuary._cloud.local_home import MAX_JOBS, LocalHome
from issuary._exit_statuses import CLEAN, FAILURE, FINISHED_WITH_FAULTS, stopped_by
from issuary._wording import printable
from issuary.errors import ConfigurationError

if TYPE_CHECKING:
    from issuary._local.db import Job


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def add_page_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=number_up_to(65535, 0), metavar="N", help="the page's port (default: the last one, or any)")
    add("--host", metavar="ADDRESS", help="serve the page and the metrics there, without actions (default: 127.0.0.1)")
    add("--allow-actions", action="store_true", help="with --host, let the page run jobs and release rounds")


def add_commands(add_parser: AddParser) -> None:
    def add(name: str, run: Any, purpose: str) -> argparse.ArgumentParser:
        parser = add_parser(name, help=purpose, description=purpose[0].upper() + purpose[1:] + ".")
        parser.set_defaults(run=run)
        return parser

    parser = add("serve", serve, "serve the local cloud of this Scrapy project until stopped")
    add_page_options(parser)
    option = parser.add_argument
    option(
        "--max-jobs",
        type=number_up_to(100_000),
        default=MAX_JOBS,
        metavar="N",
        help="jobs that run at once (default: %(default)s)",
    )
    option("--on-demand", action="store_true", help=argparse.SUPPRESS)

    option = add("env", env, "print the variables that point a client at the running local cloud").add_argument
    option("--json", action="store_true", help="as one JSON object, not as shell commands")

    option = add("run", run_script, "run a script as a job, and wait for the jobs that it schedules").add_argument
    option("script", metavar="SCRIPT", help="one that setup.py registers, or in the project's root or scripts/")
    option("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="the script's own arguments")

    option = add("crawl", crawl, "run a spider as a job").add_argument
    option("spider", metavar="SPIDER", help="the name of the spider to run")
    option("-a", type=_pair, action="append", default=[], metavar="NAME=VALUE", help="a spider argument")
    option("-s", type=_pair, action="append", default=[], metavar="NAME=VALUE", help="a Scrapy setting")

    option = add("cancel", cancel, "cancel a pending or running job").add_argument
    option("key", metavar="KEY", help="as `issuary jobs` shows it, such as 1/2/3")


def serve(args: argparse.Namespace) -> int:
    from issuary._local.sharing import require_extra

    require_extra()
    from issuary._local import server
    from issuary._local.keys import CloudKeys
    from issuary._web.app import project_page
    from issuary._web.serving import serving

    home = LocalHome()

    def on_ready(port: int) -> None:
        print(f"The local cloud of {home.project_root} is at http://127.0.0.1:{port}/", flush=True)
        print('Point a script at it with --project-id local, or a shell with: eval "$(issuary env)"', flush=True)
        print(page_address(args.host, page_port or port, home), flush=True)

    logging.getLogger("issuary.local").setLevel(logging.INFO)
    with ExitStack() as held:
        page_port, cloud_port = None, args.port
        if args.host:
            # Only the page goes there. The cloud, which runs code, stays on loopback.
            home.create()
            page = project_page(home, CloudKeys(home.key_file), args.allow_actions)
            cloud_port = None
            page_port = held.enter_context(serving(page, args.host, args.port, home.folder / "page-port"))
        server.serve(
            home, cloud_port, args.max_jobs, args.on_demand, on_ready, lambda keys: project_page(home, keys).routes()
        )
    return CLEAN


def env(args: argparse.Namespace) -> int:
    variables = LocalHome().variables()
    exports = (f"export {name}={shlex.quote(value)}" for name, value in variables.items())
    print(json.dumps(variables) if args.json else "\n".join(exports))
    return CLEAN


def run_script(args: argparse.Namespace) -> int:
    from issuary._local.runner.project import ScrapyProject

    home = LocalHome()
    name = ScrapyProject(home.project_root).job_name_of(args.script)
    return _follow(home, name, cmd_args=join_command_line(args.arguments))


def crawl(args: argparse.Namespace) -> int:
    if reserved := sorted(RUN_FIELDS & dict(args.a).keys()):
        raise ConfigurationError(f"Scrapy Cloud keeps the name {reserved[0]} for itself. Rename that spider argument.")
    return _follow(LocalHome(), args.spider, job_args=dict(args.a), job_settings=dict(args.s))


def cancel(args: argparse.Namespace) -> int:
    from issuary._local.following import cancel_job

    cancel_job(LocalHome(), args.key)
    return CLEAN


def _follow(home: LocalHome, spider: str, **options: Any) -> int:
    from issuary._cloud.job_tags import retried_keys
    from issuary._local.following import run_and_follow

    def show_end(job: "Job") -> None:
        counts = "".join(f", {job.metadata[name]:,} {name}" for name in ("items", "errors") if job.metadata.get(name))
        print(printable(f"Job {job.key} ({job.spider}): {job.metadata.get('close_reason')}{counts}"), file=sys.stderr)

    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, lambda number, frame: sys.exit(stopped_by(number)))
    (job, *children), signal_number = run_and_follow(
        home, spider, options, lambda line: print(printable(line), flush=True), show_end
    )
    if signal_number:
        return stopped_by(signal_number)
    if _ended_badly(job):
        return int(job.metadata.get("exit_status") or FAILURE)
    retried = retried_keys(child.metadata for child in children)
    return FINISHED_WITH_FAULTS if any(_ended_badly(one) for one in children if one.key not in retried) else CLEAN


def _ended_badly(job: "Job") -> bool:
    return bool(job.metadata.get("exit_status")) or is_bad_outcome(job.metadata.get("close_reason") or "")
