"""What release 0.1 stored opens whole."""

import base64
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from bucket_support import records_in
from support import (
    ROOT,
    Declared,
    head,
    head_path,
    issuary,
    killed_after,
    names,
    output,
    put,
    rejected,
    remembering,
    run,
    urls,
    variant,
    written,
)

from issuary._state.migrations import FORMAT
from issuary.errors import StateError
from shub_workflow.testing import CRASH_POINTS

RELEASED = ROOT / "tests" / "released" / "0.1"
Killable = variant(Declared, default_filesize=3, separate_output_by_source=False)
Remembering = remembering(Declared, 36_500, ["out", "older"])


def restore(name):
    shutil.copytree(RELEASED / name, ".", dirs_exist_ok=True)


def keywords_by_url(records):
    return sorted((record["url"], record.get("search_keywords")) for record in records)


WHOLE = [("1", None), ("2", None), ("3", None), ("4", ["a", "b"]), ("5", None)]


def test_a_killed_stage_finishes():
    restore("killed")
    issuer = run(Killable)
    assert keywords_by_url(output()) == WHOLE
    assert [entry["original"] for entry in rejected()] == ["bad"]
    assert issuer.committed_state == {"inputs": 1}
    assert names("in") == []
    assert head()["format"] == FORMAT


@pytest.mark.parametrize("dropped", [("id", "input_source"), ()])
def test_a_killed_stage_that_dropped_its_ids_finishes(dropped):
    restore("killed_without_id")
    run(Killable, drop_fields=dropped)
    assert keywords_by_url(output()) == WHOLE
    assert not any("id" in record for record in output())


@pytest.mark.parametrize("step", CRASH_POINTS)
def test_a_kill_in_mid_migration_loses_nothing(step):
    restore("killed")
    killed_after(step, Killable, inputs=0)
    put("in/b.jl", urls(1, 5, 6))
    run(Killable)
    assert keywords_by_url(output()) == [*WHOLE, ("6", None)]


def test_a_killed_stage_in_a_bucket_finishes(buckets):
    for key, content in json.loads((RELEASED / "bucket" / "objects.json").read_text()).items():
        buckets.put("ours", key, base64.b64decode(content))
    run(Killable, input_folder="s3://ours/in", output_folder="s3://ours/out")
    assert keywords_by_url(records_in("s3://ours/out")) == WHOLE
    assert [key for key in buckets.buckets["ours"] if key.startswith("in/")] == []


def test_a_history_keeps_what_was_written_loaded_and_forgotten():
    restore("history")
    assert issuary("seen", "out", "loaded").returncode == 0
    assert head()["format"] == 1
    before = set(written())
    for folder in ("out", "older"):
        shutil.rmtree(folder)
    put("in/b.jl", urls(*before, "loaded", "loaded and forgotten"))
    run(Remembering)
    assert sorted(written()) == ["loaded and forgotten", "written and forgotten"]
    assert {segment["has_checksums"] for segment in head()["ids"] + head()["loaded_ids"]} == {True}


def test_the_command_knows_its_inputs_its_rejects_and_its_manifest():
    restore("command")
    Path("crawl/damaged.jl.gz").unlink()
    assert "the required field 'price' is missing" in issuary("rejects", "out").stdout
    done = issuary("dedupe", "crawl", "--to", "out", "--id", "url", "--retry-rejects", "--manifest", "--json")
    assert json.loads(done.stdout) == {"read": 1, "written": 1, "duplicates": 0, "filtered": 0, "rejected": 0}
    assert issuary("verify", "out").stdout == "Manifests: 2, files: 2, records: 4; all as listed.\n"


def test_a_parquet_delivery_keeps_its_whole_numbers():
    restore("parquet")
    put("crawl/b.jl", urls(3, price=30) + urls(4, price=19.99))
    assert issuary("dedupe", "crawl", "--to", "out", "--id", "url", "--format", "parquet").returncode == 3
    assert pq.read_table("out")["price"].to_pylist() == [10, 10, 30]
    assert "is a fraction" in rejected()[0]["reason"]


def test_staged_files_that_vanished_are_noticed():
    restore("killed")
    shutil.rmtree(head_path().with_name("staging"))
    with pytest.raises(StateError, match="vanished"):
        run(Killable)
    assert names("in") == ["a.jl"]
