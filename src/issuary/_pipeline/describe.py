"""A program that starts each script of a pipeline, and stops it just before it would do anything."""

import json
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn
from unittest.mock import patch

import msgspec

from issuary._cloud.local_home import LOCAL_PROJECT_ID, LocalHome
from issuary._pipeline.instance import run_script
from issuary._pipeline.plan import Instance, LocalJobs
from issuary._settings import slot_text
from issuary._sources.jobs import JobReader
from issuary._storage.paths import canonical
from issuary.errors import IssuaryError
from shub_workflow.base import WorkFlowManager
from shub_workflow.issuer import IssuerScript
from shub_workflow.issuer._driver import Driver, folder_use
from shub_workflow.issuer._overrides import SLOT_HOOKS, overridden
from shub_workflow.issuer._round_config import needs_marks
from shub_workflow.script import ArgumentParserScript, BaseScript


class _Described(BaseException):
    """Ends a script once all is known of it."""


def _describe_issuer(driver: Driver, instance: Instance) -> NoReturn:
    script, (config, kind), pattern = driver.script, driver.plan(), driver.stock_names.pattern
    layout, folder = config.layout, kind.folder
    instance.kind = "jobs" if kind.has_jobs else "files" if folder else "own inputs"
    instance.reads = canonical(folder) if folder else kind.description
    instance.slot = slot_text(script.input_slot)
    instance.writes, instance.state, instance.loops = layout.output, layout.folder, bool(script.args.loop_mode)
    instance.use, instance.has_subfolders = folder_use(kind), "/" in (script.output_name or "")
    instance.copies, instance.tracks_changes = layout.copies, config.rounds.tracks_changes
    instance.remembers_ids = bool(script.dedupe) and (config.keeps_ids or driver.seen.is_replaced)
    instance.ends_rounds = not needs_marks(script, kind, config.rounds)
    instance.names_by_hook = bool(overridden(script, "compute_destination_filename"))
    if not instance.names_by_hook and not overridden(script, *SLOT_HOOKS):
        hashed = [str(slot) for slot in range(int(script.parallel_outputs))] if script.parallel_outputs > 1 else [None]
        slots: list[str | None] = list(hashed if script.output_slot is None else [slot_text(script.output_slot)])
        if not pattern:
            instance.output_slots = slots
        elif not pattern.uses_job:
            # Sources may be what names the slots, so the sample is one that does.
            instance.sample_names = [driver.stock_names.of(slot, "0") for slot in slots]
    instance.consumed_tag = kind.consuming.consumed_tag if isinstance(kind, JobReader) else ""
    if isinstance(kind, JobReader) and kind.lists_inputs and kind.consuming.sets_source:
        instance.job_sources = {spider: source for spider, (source, _) in kind.spiders.items()}
    # A state with a name of its own may be that of any project.
    is_local = script.project_id == LOCAL_PROJECT_ID and not script.stage_name
    if isinstance(kind, JobReader) and is_local and not instance.use.lists_by_itself:
        database, flow_tags = str(LocalHome(needs_project=False).database), list(filter(None, [kind.flow_tag]))
        instance.local_jobs = LocalJobs(
            database, LOCAL_PROJECT_ID, [*kind.spiders], flow_tags, kind.consuming.consumed_tag
        )
    raise _Described


@contextmanager
def _stopping_short(instance: Instance, flow_id: str) -> Iterator[None]:
    """A script builds and runs its own object, so the only way in is through the classes that it derives from."""
    construct = ArgumentParserScript.__init__

    def constructed(script: ArgumentParserScript, *args: Any, **kwargs: Any) -> None:
        if isinstance(script, BaseScript) and not any(word.startswith("--flow-id") for word in instance.argv):
            instance.argv += ["--flow-id", flow_id]
            sys.argv += instance.argv[-2:]
            instance.needs_a_run = isinstance(script, WorkFlowManager)
        construct(script, *args, **kwargs)
        instance.needs_project = instance.needs_project or getattr(script, "project_required", False)
        if not isinstance(script, IssuerScript):
            raise _Described

    with (
        patch.object(ArgumentParserScript, "__init__", constructed),
        patch.object(Driver, "_claim", lambda driver: _describe_issuer(driver, instance)),
        suppress(_Described),
    ):
        yield


def _describe(instance: Instance, flow_id: str) -> None:
    try:
        with _stopping_short(instance, flow_id):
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
