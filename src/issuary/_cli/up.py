"""What `issuary up` does, from reading the pipeline's file to its last word."""

import argparse
import logging
import os
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from functools import cache

from msgspec.structs import asdict

from issuary._cli.status import unusable_lines
from issuary._cli.up_log import UpLog
from issuary._cli.wording import page_address
from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary._dashboard import is_local_cloud
from issuary._exit_statuses import CLEAN, FAILURE, FINISHED_WITH_FAULTS, USAGE, stopped_by
from issuary._local.keys import CloudKeys
from issuary._local.sharing import require_extra, using_cloud
from issuary._pipeline import mistakes, plan
from issuary._pipeline.crawl_faults import CrawlFaults, called, faults_of
from issuary._pipeline.events import Event
from issuary._pipeline.journal import UpJournal, keeping_journal
from issuary._pipeline.launcher import Launcher, LocalLauncher
from issuary._pipeline.on_cloud import Flow
from issuary._pipeline.plan import Instance, Pipeline
from issuary._pipeline.runs import Runs
from issuary._pipeline.status import statuses
from issuary._pipeline.supervisor import Supervisor
from issuary._signals import stop_request
from issuary._state.counters import Balance
from issuary._state.states import read_state
from issuary._storage import Stores
from issuary._wording import counted
from issuary.errors import CloudError, ConfigurationError, IssuaryError, MissingExtraError

CLOUD_PATIENCE_SECS = 30


def run(args: argparse.Namespace) -> int:
    log = UpLog(args.log_format == "json", args.verbose)
    try:
        return _Up(args, log).run()
    except (IssuaryError, OSError) as error:
        if args.log_format != "json":
            raise
        status = USAGE if isinstance(error, ConfigurationError) else FAILURE
        log.show(None, Event(str(error), logging.ERROR, "end"), exit_status=status, faults=[str(error)])
        return status


class _Up:
    """One run of a pipeline that has been loaded and checked."""

    def __init__(self, args: argparse.Namespace, log: UpLog) -> None:
        self._args, self._log, self._store = args, log, Stores()
        place, detail = args.on
        project = detail if place == "scrapycloud" else None
        is_here = place == "local" or project == "local"
        self._pipeline = pipeline = plan.load(args.file, str(LOCAL_PROJECT_ID) if is_here else project)
        self._needs_project = bool(project) or any(instance.needs_project for instance in pipeline.instances)
        self._is_own_cloud = is_here and self._needs_project
        mistakes.check(pipeline, is_here or (bool(project) and is_local_cloud()), args.until_idle)
        os.chdir(pipeline.root)
        self._began_ms = int(Runs(pipeline.name).began_at(pipeline.instances) * 1000)
        self._flow = cache(lambda: Flow(project, pipeline.name))
        log.follow(pipeline)

    def run(self) -> int:
        with keeping_journal(self._pipeline, self._log.show) as journal:
            try:
                return self._run_with(journal)
            except IssuaryError as error:
                journal.stored.faults = [str(error)]
                raise

    def _run_with(self, journal: UpJournal) -> int:
        args, pipeline, before = self._args, self._pipeline, self._balances()
        with ExitStack() as held:
            # The page comes first: a cloud that starts here prefers its last port, which may be the page's now.
            self._serve_page(held)
            launcher = self._launcher(held)
            supervisor = Supervisor(pipeline, launcher, journal, self._active_jobs)
            try:
                is_through = supervisor.run(args.until_idle, args.retry_rejects, self._wait_for_lost_cloud)
            finally:
                if self._is_own_cloud:
                    supervisor.abandon_crawls()
                self._cancel_or_leave_jobs()
            if self._has_lost_cloud():
                failed = ["the local cloud stopped before them"]
            else:
                failed = self._crawl_faults().of_a_whole_run if is_through else self._crawl_faults().failed
        # Work that a signal left is no fault, as the next start does it.
        found = statuses(self._store, pipeline)
        unwell = [one for one in found if (one.problem if is_through else one.inputs_unusable or one.rounds_in_doubt)]
        explained = {status.name for status in unwell}
        journal.stored.faults = faults = [
            *supervisor.faults,
            *failed,
            *(f"{status.name} {status.problem}" for status in unwell),
            *(f"{name} finished with faults" for name in supervisor.finished_with_faults if name not in explained),
        ]
        totals = _totals(pipeline, before, self._balances(), journal)
        self._log.show_totals(totals)
        if rejected := sum(counts["rejected"] for counts in totals.values()):
            advice = f"The stages rejected {counted(rejected, 'record')}. `issuary rejects {args.file}` says why."
            self._log.show(None, Event(advice, logging.WARNING))
        for line in unusable_lines(unwell):
            self._log.show(None, Event(line, logging.ERROR, "unusable"))
        if args.until_idle and not is_through:
            exit_status = stopped_by(signal.SIGINT)
        else:
            exit_status = FINISHED_WITH_FAULTS if faults else CLEAN
        if faults:
            end = Event(f"All stages have stopped, but {'; '.join(faults)}.", logging.ERROR, "end")
        else:
            end = Event("Everything has flowed through." if is_through else "All stages have stopped.", kind="end")
        self._log.show(None, end, exit_status=exit_status, faults=faults)
        return exit_status

    def _balances(self) -> dict[str, Balance]:
        def balance_of(instance: Instance) -> tuple[str, Balance]:
            state = read_state(self._store, instance.state)
            return instance.name, state.head.balance if state else Balance()

        return dict(self._store.each(balance_of, [one for one in self._pipeline.instances if one.kind != "script"]))

    def _launcher(self, held: ExitStack) -> Launcher:
        place, detail = self._args.on
        pipeline = self._pipeline
        if self._is_own_cloud:
            home = LocalHome()
            instances_as_jobs = 0 if place == "local" else len(pipeline.instances)
            held.enter_context(using_cloud(home, instances_as_jobs))
            home.point_this_process_here()
        if place == "dask":
            from issuary._pipeline.on_dask import dask_launcher

            return held.enter_context(dask_launcher(detail, pipeline.root))
        return self._flow() if place == "scrapycloud" else LocalLauncher(pipeline.root)

    def _has_lost_cloud(self) -> bool:
        return self._is_own_cloud and LocalHome().serving_port() is None

    def _wait_for_lost_cloud(self) -> None:
        """Give a local cloud that has stopped time to be restarted, and then raise.

        The stages would call it for a day.
        """
        deadline = time.monotonic() + CLOUD_PATIENCE_SECS
        while self._has_lost_cloud():
            if time.monotonic() >= deadline:
                raise CloudError("The local cloud has stopped, and its running jobs with it. Start the pipeline again.")
            stop_request.sleep(0.2)

    def _active_jobs(self) -> list[str]:
        return [job["key"] for job in self._flow().active_jobs()] if self._needs_project else []

    def _crawl_faults(self) -> CrawlFaults:
        return faults_of(self._flow().ended_jobs(self._began_ms) if self._needs_project else [])

    def _cancel_or_leave_jobs(self) -> None:
        """Cancel the flow's active jobs on the local cloud.

        On the platform they go on, as a crawl may be worth days.
        """
        for job in self._flow().active_jobs() if self._needs_project and not self._has_lost_cloud() else ():
            if self._is_own_cloud:
                self._flow().client.get_job(job["key"]).cancel()
            fate = "is cancelled" if self._is_own_cloud else "goes on"
            self._log.show(None, Event(f"Job {job['key']}, {called(job)}, {fate}.", kind="job"))

    def _serve_page(self, held: ExitStack) -> None:
        try:
            require_extra("It")
        except MissingExtraError as error:
            self._log.show(None, Event(f"There is no page. {error}", kind="page"))
            return
        from issuary._web.app import Page
        from issuary._web.serving import serving

        args, home = self._args, LocalHome(needs_project=False)
        page = Page(home, CloudKeys(home.key_file), lambda: self._pipeline, args.allow_actions or not args.host)
        port = held.enter_context(serving(page, args.host, args.port, home.folder / f"{self._pipeline.name}.up.port"))
        self._log.show(None, Event(page_address(args.host, port, home), kind="page"))


def _totals(
    pipeline: Pipeline, before: dict[str, Balance], after: dict[str, Balance], journal: UpJournal
) -> dict[str, dict[str, int]]:
    """The counts of this run, for each issuer's stage."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for instance in pipeline.instances:
        if (name := instance.name) in after:
            crashes = course.crashes if (course := journal.stored.courses.get(name)) else 0
            # `--restart` sets a balance back.
            gained = after[name] - before[name] if after[name].read >= before[name].read else after[name]
            totals[instance.stage].update(asdict(gained), queued=after[name].queued, crashes=crashes)
    return {stage: dict(counts) for stage, counts in totals.items()}
