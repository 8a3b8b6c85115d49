"""Inputs, stages and outputs for tests."""

import gzip
import json
import shutil
import subprocess
import sys
import textwrap
import time
import tracemalloc
from pathlib import Path

import pytest

from shub_workflow.issuer import IssuerScriptWithFileSystemInput

ROOT = Path(__file__).resolve().parent.parent
ISSUARY = str(Path(sys.executable).with_name("issuary"))
OUR_CODE = [tracemalloc.Filter(True, f"*/src/{package}/*") for package in ("issuary", "shub_workflow")]
TINY_LIMITS = {
    "block_bytes": 300,
    "whole_file_bytes": 600,
    "backlog_for_workers": 0,
    "backlog_for_spawned_workers": 0,
    "direct_pieces": 2,
    "encoded_piece_bytes": 120,
    "member_bytes": 400,
    "gather_bytes": 700,
    "spool_bytes": 2500,
    "recent_ids": 16,
    "queued_ids": 4,
    "merge_step_ids": 8,
    "inline_merge_ids": 40,
    "frame_bytes": 200,
    "plain_parcel_bytes": 900,
    "pack_bytes": 1500,
    "lineage_in_head": 4,
    "lineage_in_file": 30,
}


def copy_tracked(folder, destination, checkout=ROOT):
    """Copy the files of a folder that git tracks, and so nothing that a run has left there."""
    listing = subprocess.check_output(["git", "ls-files", "-z"], cwd=checkout / folder, text=True)
    for name in listing.split("\0")[:-1]:
        if (source := checkout / folder / name).exists():
            Path(destination, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, Path(destination, name))


def as_lines(records):
    return b"".join(record if isinstance(record, bytes) else json.dumps(record).encode() + b"\n" for record in records)


def put(path, records):
    """Write records, or lines given as bytes. A name that ends in .gz is gzipped."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(as_lines(records)) if path.suffix == ".gz" else as_lines(records))
    return path


def urls(*values, **fields):
    return [{"url": str(value), **fields} for value in values]


def names(folder):
    return sorted(path.name for path in Path(folder).glob("*"))


def lines_of(path):
    return gzip.decompress(Path(path).read_bytes()).split(b"\n")[:-1]


def batches(folder="out"):
    return {name: [json.loads(line) for line in lines_of(Path(folder, name))] for name in names(folder)}


def output(folder="out"):
    return [record for records in batches(folder).values() for record in records]


def written(folder="out", field="url"):
    return [record[field] for record in output(folder)]


def rejected(folder="out"):
    paths = sorted(Path(f"{folder}.state").glob("*/rejected/*"))
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def head_path(folder="out"):
    (path,) = Path(f"{folder}.state").glob("*/head.json")
    return path


def head(folder="out"):
    return json.loads(head_path(folder).read_text())


class Declared(IssuerScriptWithFileSystemInput):
    input_folder = "in"
    output_folder = "out"
    id_field = "url"


class Hooks(Declared):
    def build_item_id(self, item):
        return item["url"]


class OneByOne(Hooks):
    """A routing hook makes each record go the whole way before the next."""

    def get_output_slot_for_item(self, item, input_field="id"):
        return super().get_output_slot_for_item(item, input_field)


class InWorkers(Hooks):
    parallel_workers = 2


FRONT_ENDS = [Declared, Hooks, OneByOne, InWorkers]
each_front_end = pytest.mark.parametrize("front_end", FRONT_ENDS)


def variant(base, **attributes):
    return type(base.__name__, (base,), attributes)


def remembering(base, days=30, folders=("out",), **options):
    class Remembering(base):
        LOAD_DELIVERED_IDS_DAYS = days

        def __init__(self, argv):
            super().__init__(argv)
            self.load_last_outputs(folders, **options)

    return Remembering


def run(base, *argv, **attributes):
    issuer = variant(base, **attributes)(list(argv))
    issuer.run()
    return issuer


class Killed(BaseException):
    pass


def killed_after(step, base, *argv, inputs=1, **attributes):
    """Run a stage that dies at that step of the first commit after so many inputs."""

    def kill(reached):
        if reached == step and issuer._stage_driver.ledger.stats["inputs/processed"] >= inputs:
            issuer._loop_has_started = False
            raise Killed

    issuer = variant(base, **attributes)(list(argv))
    issuer._stage_driver.on_step = kill
    with pytest.raises(Killed):
        issuer.run()


def in_cycles(*steps, base=Declared, **attributes):
    """Run a continuous stage that calls one step after each cycle, and ends with the last."""
    remaining = list(steps)

    class Continuous(base):
        loop_mode = 0.001

        def workflow_loop(self):
            assert super().workflow_loop()
            remaining.pop(0)(self)
            return bool(remaining)

    return run(Continuous, **attributes)


def counts(issuer):
    """The run's balance without its zeros, which must add up."""
    stats = issuer.stats.get_stats()
    found = {
        name: stats.get(f"records/{name}", 0) for name in ("read", "created", "duplicates", "filtered", "rejected")
    }
    found["written"] = stats.get("records/wrote", 0)
    assert 2 * (found["read"] + found["created"]) == sum(found.values()), found
    return {name: count for name, count in found.items() if count}


def issuary(*args, **kwargs):
    return subprocess.run([ISSUARY, *map(str, args)], capture_output=True, text=True, timeout=120, **kwargs)


def wait_for(condition, what="the condition"):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.005)
    return result


def script(source, name="stage.py"):
    """The command that runs the source as a program, which can import this module."""
    Path(name).write_text(f"import sys\nsys.path.append({str(ROOT / 'tests')!r})\n{textwrap.dedent(source)}")
    return [sys.executable, name]
