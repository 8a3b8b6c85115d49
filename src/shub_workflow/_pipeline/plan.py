"""`pipeline.toml`, and what its scripts say of themselves."""

import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from shub_workflow._pipeline.plain_scripts import is_plain
from shub_workflow.errors import ConfigurationError

PIPELINE_FILE = "pipeline.toml"
_TIME_TO_CONSTRUCT_SECS = 120

_Name = Annotated[str, Meta(pattern=r"^\w[\w.-]{0,59}\Z")]


class StageEntry(Struct, forbid_unknown_fields=True):
    script: str
    name: _Name | None = None
    args: list[str] = []
    slots: Annotated[int, Meta(ge=1, le=1000)] | None = None


class PipelineFile(Struct, forbid_unknown_fields=True):
    stage: Annotated[list[StageEntry], Meta(min_length=1)]
    name: _Name | None = None


class Instance(Struct):
    """One process of a stage."""

    stage: str
    script: str
    argv: list[str]
    slot: str | None = None
    kind: Literal["script", "files", "jobs", "own inputs"] = "script"
    needs_project: bool = False
    loops: bool = False
    reads: str = ""
    """For files, the folder."""
    writes: str = ""
    output_slots: list[str | None] | None = None
    """None if a hook decides."""
    state: str = ""
    is_one_of_slots: bool = False
    """Whether its stage has `slots`, and so is meant to read all of its folder."""

    @property
    def name(self) -> str:
        return self.stage if self.slot is None else f"{self.stage}.{self.slot}"


class Pipeline(Struct):
    name: str
    root: Path
    instances: list[Instance]

    def before(self, instance: Instance) -> list[Instance]:
        """Those that give it work. Scripts may do so for any stage that no other stage feeds."""
        feeding = [other for other in self.instances if instance.kind == "files" and other.writes == instance.reads]
        feeding = [other for other in feeding if other is not instance]
        return feeding or [other for other in self.instances if other.kind == "script" and instance.kind != "script"]


def load(path: Path) -> Pipeline:
    """Constructs each script in another process, and runs none."""
    try:
        file = msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), PipelineFile)
    except FileNotFoundError:
        raise ConfigurationError(
            f"There is no {path}. Name a pipeline file, or write one with `issuary init`."
        ) from None
    except ValueError as error:
        raise ConfigurationError(
            f"{path} cannot be used: {error}. It needs [[stage]] tables with script, and perhaps name, args and slots."
        ) from None
    root = path.resolve().parent
    instances: list[Instance] = []
    name = file.name or root.name
    for entry in file.stage:
        stage = entry.name or Path(entry.script).stem
        if not (root / entry.script).is_file():
            raise ConfigurationError(f"The script {entry.script} of {path} is not in {root}. Correct its path.")
        if is_plain(root / entry.script, root):
            raise ConfigurationError(
                f"{entry.script} imports no script class or issuer, and a stage needs one. "
                "Put its work in the run method of a BaseScript."
            )
        if any(instance.stage == stage for instance in instances):
            raise ConfigurationError(f"{path} has two stages called {stage}. Give one another name.")
        slots = [["--input-slot", str(slot)] for slot in range(entry.slots)] if entry.slots else [[]]
        instances += [
            Instance(stage, entry.script, [*entry.args, *slot], is_one_of_slots=bool(entry.slots)) for slot in slots
        ]
    return Pipeline(name, root, _described(name, root, instances))


def _described(flow_id: str, root: Path, instances: list[Instance]) -> list[Instance]:
    with tempfile.NamedTemporaryFile() as answer:
        command = [sys.executable, "-P", "-m", "shub_workflow._pipeline.describe", flow_id, answer.name]
        try:
            asked = msgspec.json.encode(instances)
            done = subprocess.run(
                command, input=asked, cwd=root, capture_output=True, check=False, timeout=_TIME_TO_CONSTRUCT_SECS
            )
        except subprocess.TimeoutExpired:
            raise ConfigurationError(
                f"The pipeline's scripts were not constructed within {_TIME_TO_CONSTRUCT_SECS} s. "
                "Each must be a script class or an issuer, and do its work in run."
            ) from None
        if done.returncode:
            raise ConfigurationError(done.stderr.decode(errors="replace").strip())
        return msgspec.convert(json.load(answer), list[Instance])
