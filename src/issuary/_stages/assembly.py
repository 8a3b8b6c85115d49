"""From a plan to the five things that `run` takes."""

import os
from collections.abc import Callable, Sequence

from issuary._engine.parser import Parser
from issuary._engine.run import Report, RunObserver, run
from issuary._engine.sink import Sink
from issuary._engine.source import Source
from issuary._rounds.caller import Caller
from issuary._rounds.crawl_files import CrawlFiles
from issuary._rounds.round_policy import RoundPolicy, choice_for
from issuary._sinks.batch_names import BatchNames, SafeNames
from issuary._sinks.dry_run import DryRunSink, Preview
from issuary._sinks.folder import FolderSink
from issuary._stages.plan import Plan, id_fields_of
from issuary._stages.settings import Settings


def policy_for(plan: Plan, caller: Caller) -> RoundPolicy:
    return RoundPolicy(plan.rounds, choice_for(plan.rounds), caller)


def folder_sink(plan: Plan, source: Source, kind: type[FolderSink] = FolderSink) -> FolderSink:
    names = BatchNames(plan.naming, source.name_values)

    def path_of(slot: str | None, of_source: str, partition: str) -> str:
        return os.path.join(plan.output_folder, names.of(slot, of_source, partition))

    return kind(plan.output_folder, SafeNames(path_of, lambda: names), plan.has_subfolders, plan.reliance)


def as_planned(sink: Sink, plan: Plan, policy: RoundPolicy, show: Callable[[Preview], object]) -> Sink:
    """Give a folder's manifests the reports of rounds. In a dry run, return a sink that only shows the batches."""
    if isinstance(sink, FolderSink):
        sink.take_reports = policy.take_unlisted_reports
    return DryRunSink(sink, show) if plan.config.is_dry_run else sink


def run_plan(
    plan: Plan,
    settings: Settings,
    source: Source,
    policy: RoundPolicy,
    sink: Sink,
    observers: Sequence[RunObserver] = (),
    show: Callable[[Preview], object] = lambda preview: None,
) -> Report:
    """Run a stage that has no script."""
    limits = [count for count in (settings.dry_run, settings.limit) if count]
    parser = Parser(id_fields_of(settings).of, most_records=min(limits, default=None))
    if isinstance(source, CrawlFiles):
        source.plan_with(policy, parser)
    return run(plan.config, source, parser, policy, as_planned(sink, plan, policy, show), observers)
