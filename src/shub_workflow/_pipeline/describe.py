"""A program that starts each script of a pipeline, and stops it just before it would do anything."""

import json
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn
from unittest.mock import patch

import msgspec

from shub_workflow._pipeline.instance import run_script
from shub_workflow._pipeline.plan import Instance
from shub_workflow._storage.paths import canonical
from shub_workflow.errors import IssuaryError
from shub_workflow.issuer import IssuerScript
from shub_workflow.issuer._driver import Driver
from shub_workflow.issuer._overrides import SLOT_HOOKS, overridden
from shub_workflow.issuer._settings import stage_settings
from shub_workflow.script import ArgumentParserScript, BaseScript


class _Described(BaseException):
    pass


def _describe_issuer(driver: Driver, instance: Instance) -> NoReturn:
    script, kind = driver.script, driver.input_kind
    driver.sealing.pattern  # noqa: B018  A faulty one raises.
    layout, folder = stage_settings(driver).layout, kind.drained_folder()
    instance.kind = "jobs" if kind.has_jobs else "files" if folder else "own inputs"
    instance.reads = canonical(folder) if folder else kind.what_it_reads()
    instance.slot = None if script.input_slot is None else str(script.input_slot)
    instance.writes, instance.state, instance.loops = layout.output, layout.folder, bool(script.args.loop_mode)
    if not script.output_name and not overridden(script, *SLOT_HOOKS, "compute_destination_filename"):
        hashed = [str(slot) for slot in range(script.parallel_outputs)] if script.parallel_outputs > 1 else [None]
        instance.output_slots = list(hashed if script.output_slot is None else [str(script.output_slot)])
    raise _Described


@contextmanager
def _stopping_short(instance: Instance, flow_id: str) -> Iterator[None]:
    """A script builds and runs its own object, so the only way in is through the classes that it derives from."""
    construct = ArgumentParserScript.__init__

    def constructed(script: ArgumentParserScript, *args: Any, **kwargs: Any) -> None:
        if isinstance(script, BaseScript) and not any(word.startswith("--flow-id") for word in instance.argv):
            instance.argv += ["--flow-id", flow_id]
            sys.argv += instance.argv[-2:]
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
    os.environ.setdefault("PROJECT_ID", "1")
    instances = msgspec.json.decode(sys.stdin.buffer.read(), type=list[Instance])
    for instance in instances:
        _describe(instance, flow_id)
    with open(answer_path, "w") as answer:
        json.dump(msgspec.to_builtins(instances), answer)


if __name__ == "__main__":
    main(*sys.argv[1:])
