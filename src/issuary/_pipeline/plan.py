"""`pipeline.toml`, and what its scripts say of themselves."""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from issuary._cloud.local_home import LOCAL_PROJECT_ID
from issuary._pipeline.plain_scripts import is_plain
from issuary._state.heartbeat import FolderUse
from issuary.errors import ConfigurationError

PIPELINE_FILE = "pipeline.toml"
_TIME_TO_CONSTRUCT_SECS = 120

_Name = Annotated[str, Meta(pattern=r"^\w[\w.-]{0,59}\Z")]


class StageEntry(Struct, forbid_unknown_fields=True):
    """A `[[stage]]` table."""

    script: str
    name: _Name | None = None
    args: list[str] = []
    slots: Annotated[int, Meta(ge=1, le=1000)] | None = None


class PipelineFile(Struct, forbid_unknown_fields=True):
    """The content of `pipeline.toml`."""

    stage: Annotated[list[StageEntry], Meta(min_length=1)]
    name: _Name | None = None


class LocalJobs(Struct):
    """The jobs of the local cloud that a stage reads."""

    database: str
    project: int
    spiders: list[str]
    flow_tags: list[str]
    consumed_tag: str


class Instance(Struct):
    """One process of a stage."""

    stage: str
    script: str
    argv: list[str]
    slot: str | None = None
    kind: Literal["script", "files", "jobs", "own inputs"] = "script"
    needs_project: bool = False
    needs_a_run: bool = False
    """Whether it is a manager with the pipeline's flow id, which would take every earlier crawl for its own."""
    loops: bool = False
    tracks_changes: bool = False
    remembers_ids: bool = False
    """Whether it drops the ids that it wrote in earlier runs."""
    ends_rounds: bool = False
    """Whether it sees the end of a crawl by itself while it loops."""
    reads: str = ""
    """The folder that it drains, or else its jobs in words."""
    writes: str = ""
    copies: list[str] = []
    output_slots: list[str | None] | None = None
    """The slots that it writes. It is None if a hook or a pattern decides."""
    sample_names: list[str] = []
    """What its pattern would call a batch of each slot."""
    has_subfolders: bool = False
    names_by_hook: bool = False
    use: FolderUse | None = None
    local_jobs: LocalJobs | None = None
    consumed_tag: str = ""
    job_sources: dict[str, str] = {}
    """For each spider whose jobs it reads, the `source` that it gives to their records."""
    state: str = ""
    is_one_of_slots: bool = False
    """Whether its stage has `slots`, and so is meant to read all of its folder."""

    @property
    def name(self) -> str:
        return self.stage if self.slot is None else f"{self.stage}.{self.slot}"

    @property
    def outputs(self) -> list[str]:
        """The folders that get its batches."""
        return [self.writes, *self.copies]

    @property
    def fills(self) -> list[str]:
        """Its outputs, and the one to which it retires its inputs."""
        return [folder for folder in (*self.outputs, self.use and self.use.processed) if folder]

    def may_write_subfolders(self, folder: str) -> bool:
        return folder in self.outputs and (self.has_subfolders or self.names_by_hook)


class Pipeline(Struct):
    """The instances of a pipeline file, or of the states that were found in some folders."""

    name: str
    root: Path
    instances: list[Instance]
    file: Path | None = None


def _read(path: Path) -> PipelineFile:
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), PipelineFile)
    except FileNotFoundError:
        raise ConfigurationError(
            f"There is no {path}. Name a pipeline file, or write one with `issuary init`."
        ) from None
    except ValueError as error:
        raise ConfigurationError(
            f"{path} cannot be used: {error}. It needs [[stage]] tables with script, and perhaps name, args and slots."
        ) from None


def times_of_change(path: Path) -> tuple[float, ...]:
    """Return when a pipeline file and its scripts, which name the folders, were last changed."""
    files = [path, *(path.resolve().parent / entry.script for entry in _read(path).stage)]
    return tuple(file.stat().st_mtime for file in files if file.exists())


def load(path: Path, project: str | None = None) -> Pipeline:
    """Constructs each script in another process, and runs none. The states of job input are named by the project."""
    file, root = _read(path), path.resolve().parent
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
    return Pipeline(name, root, _described(name, root, instances, project), path.resolve())


def _described(flow_id: str, root: Path, instances: list[Instance], project: str | None) -> list[Instance]:
    environment = {"PROJECT_ID": str(LOCAL_PROJECT_ID), **os.environ, **({"PROJECT_ID": project} if project else {})}
    with tempfile.NamedTemporaryFile() as answer:
        command = [sys.executable, "-P", "-m", "issuary._pipeline.describe", flow_id, answer.name]
        try:
            asked = msgspec.json.encode(instances)
            done = subprocess.run(
                command,
                input=asked,
                cwd=root,
                env=environment,
                capture_output=True,
                check=False,
                timeout=_TIME_TO_CONSTRUCT_SECS,
            )
        except subprocess.TimeoutExpired:
            raise ConfigurationError(
                f"The pipeline's scripts were not constructed within {_TIME_TO_CONSTRUCT_SECS} s. "
                "Each must be a script class or an issuer, and do its work in run."
            ) from None
        if done.returncode:
            raise ConfigurationError(done.stderr.decode(errors="replace").strip())
        return msgspec.convert(json.load(answer), list[Instance])
