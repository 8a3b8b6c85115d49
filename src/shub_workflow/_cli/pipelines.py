"""`issuary up` and `issuary init`."""

import argparse
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from shub_workflow._cli.arguments import AddParser, number_up_to
from shub_workflow._cli.exit_statuses import CLEAN, FINISHED_WITH_FAULTS, stopped_by
from shub_workflow._cli.wording import page_address, printable
from shub_workflow._cloud.local_home import LocalHome
from shub_workflow.errors import MissingExtraError

if TYPE_CHECKING:
    from shub_workflow._pipeline.launcher import Launcher
    from shub_workflow._pipeline.on_cloud import Flow
    from shub_workflow._pipeline.plan import Pipeline


def _place(text: str) -> tuple[str, str]:
    kind, _, detail = text.partition(":")
    if text != "local" and not (kind in ("scrapycloud", "dask") and detail):
        raise argparse.ArgumentTypeError(f"{text!r} is none of local, scrapycloud:PROJECT and dask:ADDRESS")
    return kind, detail


def add_commands(add_parser: AddParser) -> None:
    parser = add_parser("up", help="run all the stages of a pipeline", description="Run all the stages of a pipeline.")
    add = parser.add_argument
    add("file", nargs="?", type=Path, default="pipeline.toml", metavar="FILE", help="(default: pipeline.toml)")
    add("--until-idle", action="store_true", help="end once everything has flowed through")
    add(
        "--on",
        type=_place,
        default="local",
        metavar="PLACE",
        help="local (default), scrapycloud:PROJECT or dask:ADDRESS",
    )
    add("--port", type=number_up_to(65535, 0), default=0, metavar="N", help="of the page, on 127.0.0.1 (default: any)")
    parser.set_defaults(run=up)
    add_parser("init", help="write a starter pipeline into this Scrapy project").set_defaults(run=init)


def up(args: argparse.Namespace) -> int:
    from shub_workflow._local.sharing import using_cloud
    from shub_workflow._pipeline import mistakes, plan
    from shub_workflow._pipeline.launcher import LocalLauncher
    from shub_workflow._pipeline.on_cloud import Flow, is_local_cloud
    from shub_workflow._pipeline.status import statuses
    from shub_workflow._pipeline.supervisor import Supervisor
    from shub_workflow._storage import Stores

    pipeline, (place, detail) = plan.load(args.file), args.on
    needs_project = place == "scrapycloud" or any(instance.needs_project for instance in pipeline.instances)
    is_own_cloud = (place == "local" and needs_project) or args.on == ("scrapycloud", "local")
    shares_disk = place == "local" or (place == "scrapycloud" and (is_own_cloud or is_local_cloud()))
    mistakes.check(pipeline, shares_disk, args.until_idle)
    began = int(time.time() * 1000)
    os.chdir(pipeline.root)
    flow = cache(lambda: Flow(detail if place == "scrapycloud" else None, pipeline.name))
    with ExitStack() as held:
        if is_own_cloud:
            held.enter_context(using_cloud(home := LocalHome(), len(pipeline.instances) * (place != "local")))
            home.point_this_process_here()
        launcher: Launcher = flow() if place == "scrapycloud" else LocalLauncher(pipeline.root)
        if place == "dask":
            from shub_workflow._pipeline.on_dask import dask_launcher

            launcher = held.enter_context(dask_launcher(detail, pipeline.root))
        _serve_page(pipeline, args.port, held)
        supervisor = Supervisor(
            pipeline, launcher, _merged_log(pipeline), lambda: needs_project and bool(flow().active_spiders())
        )
        try:
            is_through = supervisor.run(args.until_idle)
        finally:
            if needs_project:
                _settle_spiders(flow(), is_own_cloud)
        finished = flow().spiders(startts=began) if needs_project else []
    faults = supervisor.faults + [
        f"the spider {job['spider']} failed, as job {job['key']}"
        for job in finished
        if job.get("close_reason") == "failed"
    ]
    if is_through:
        unwell = [status for status in statuses(Stores(), pipeline) if status.problem]
        faults += [" ".join(filter(None, (status.stage, status.slot, status.problem))) for status in unwell]
    if faults:
        print(printable(f"All stages have stopped, but {'; '.join(faults)}."))
        return FINISHED_WITH_FAULTS
    print("Everything has flowed through." if is_through else "All stages have stopped.")
    return stopped_by(signal.SIGINT) if args.until_idle and not is_through else CLEAN


def _settle_spiders(flow: "Flow", is_own_cloud: bool) -> None:
    """A crawl on the platform may be worth days, so it is not ended for the sake of a launcher."""
    for job in flow.active_spiders():
        if is_own_cloud:
            flow.client.get_job(job["key"]).cancel()
        print(
            printable(f"The spider {job['spider']}, job {job['key']}, {'is cancelled' if is_own_cloud else 'goes on'}.")
        )


def _merged_log(pipeline: "Pipeline") -> Callable[[str, str], None]:
    width, turn = max(len(instance.name) for instance in pipeline.instances), threading.Lock()

    def say(name: str, text: str) -> None:
        with turn, suppress(BrokenPipeError):
            for line in text.splitlines():
                print(f"{name:{width}} | {printable(line)}", flush=True)

    return say


def _serve_page(pipeline: "Pipeline", port: int, held: ExitStack) -> None:
    from shub_workflow._local.keys import Keys
    from shub_workflow._local.sharing import require_extra

    try:
        require_extra("It")
    except MissingExtraError as error:
        print(f"There is no page. {error}", flush=True)
        return
    from shub_workflow._web.app import Page
    from shub_workflow._web.serving import serving

    home = LocalHome(needs_project=False)
    home.create()
    port = held.enter_context(serving(Page(Keys(home.key_file), home.database, lambda: pipeline), port))
    print(page_address(port, home), flush=True)


def init(args: argparse.Namespace) -> int:
    from shub_workflow._pipeline.starting import write_starter

    for path, is_new in write_starter(LocalHome().project_root):
        print(f"Wrote {os.path.relpath(path)}" if is_new else f"Kept your own {os.path.relpath(path)}")
    print("Set id_field in scripts/consumer.py to a field of your items, and run: issuary up --until-idle")
    return CLEAN
