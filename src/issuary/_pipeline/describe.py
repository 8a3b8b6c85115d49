"""A program that starts each script of a pipeline, and stops it just before it would do anything."""

import json
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import msgspec

from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary._pipeline.instance import run_script
from issuary._pipeline.plan import Instance, LocalJobs
from issuary._settings import slot_text
from issuary._sources.jobs import JobSource
from issuary._storage.paths import canonical
from issuary.errors import IssuaryError
from shub_workflow.base import WorkFlowManager
from shub_workflow.issuer import IssuerScript
from shub_workflow.issuer._driver import Driver
from shub_workflow.issuer._run import sees_crawls_end
from shub_workflow.script import ArgumentParserScript, BaseScript
from shub_workflow.script._inspection import Inspector, inspecting


class _Described(BaseException):
    """Ends a script once all is known of it."""


def _describe_issuer(driver: Driver, instance: Instance) -> NoReturn:
    script, (plan, kind), overrides = driver.script, driver.plan(), driver.overrides
    config, layout, folder, pattern = plan.config, plan.config.layout, kind.folder, plan.naming.pattern
    instance.kind = "jobs" if kind.jobs else "files" if folder else "own inputs"
    instance.reads = canonical(folder) if folder else str(kind.jobs or "")
    instance.slot = slot_text(script.input_slot)
    instance.writes, instance.state, instance.loops = layout.output, layout.folder, bool(script.args.loop_mode)
    instance.use, instance.has_subfolders = kind.folder_use(), plan.has_subfolders
    instance.copies, instance.tracks_changes = layout.copies, plan.rounds.tracks_changes
    instance.remembers_ids = bool(config.handling.dedupe) and (config.keeps_ids or overrides.has_own_filter)
    instance.ends_rounds = sees_crawls_end(script, kind, plan.rounds)
    instance.names_by_hook = overrides.names_batches
    if not overrides.names_batches and not overrides.chooses_slots:
        routing = config.handling.routing
        slots: list[str | None] = [*map(str, range(routing.slots))] if routing.hashes_ids else [routing.pinned_slot]
        if not pattern:
            instance.output_slots = slots
        elif not pattern.uses_job:
            # Sources may be what names the slots, so the sample is one that does.
            instance.sample_names = [driver.stock_names.of(slot, "0") for slot in slots]
    instance.consumed_tag = kind.jobs.consumed_tag if kind.jobs else ""
    if isinstance(kind, JobSource) and kind.lists_inputs and kind.consuming.sets_source:
        instance.job_sources = {spider: source for spider, (source, _) in kind.spiders.items()}
    # A state with a name of its own may be that of any project.
    is_local = script.project_id == LOCAL_PROJECT_ID and not script.stage_name
    if isinstance(kind, JobSource) and is_local and not instance.use.lists_by_itself:
        database, flow_tags = str(LocalHome(needs_project=False).database), list(filter(None, [kind.flow_tag]))
        instance.local_jobs = LocalJobs(
            database, LOCAL_PROJECT_ID, [*kind.spiders], flow_tags, kind.consuming.consumed_tag
        )
    raise _Described


class _Describer(Inspector):
    """Fills in an instance, and ends its script."""

    def __init__(self, instance: Instance, flow_id: str) -> None:
        self._instance, self._flow_id = instance, flow_id

    def before_construction(self, script: ArgumentParserScript) -> None:
        instance = self._instance
        if isinstance(script, BaseScript) and not any(word.startswith("--flow-id") for word in instance.argv):
            instance.argv += ["--flow-id", self._flow_id]
            sys.argv += instance.argv[-2:]
            instance.needs_a_run = isinstance(script, WorkFlowManager)

    def after_construction(self, script: ArgumentParserScript) -> None:
        self._instance.needs_project = self._instance.needs_project or getattr(script, "project_required", False)
        if not isinstance(script, IssuerScript):
            raise _Described

    def before_claim(self, driver: Driver) -> None:
        _describe_issuer(driver, self._instance)


def _describe(instance: Instance, flow_id: str) -> None:
    try:
        with inspecting(_Describer(instance, flow_id)), suppress(_Described):
            run_script(instance.script, instance.argv)
            sys.exit(f"{instance.script} was run to its end, and constructed no script class or issuer.")
    except SystemExit as error:
        sys.exit(
            error.code if isinstance(error.code, str) else f"That was the stage {instance.stage}. Correct its args."
        )
    except IssuaryError as error:
        sys.exit(f"The stage {instance.stage} cannot start: {error}")
    except Exception:
        sys.exit(f"The stage {instance.stage} cannot start:\n{traceback.format_exc()}")


def main(flow_id: str, answer_path: str) -> None:
    instances = msgspec.json.decode(sys.stdin.buffer.read(), type=list[Instance])
    for instance in instances:
        _describe(instance, flow_id)
    with open(answer_path, "w") as answer:
        json.dump(msgspec.to_builtins(instances), answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
