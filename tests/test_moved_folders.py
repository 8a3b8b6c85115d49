"""Folders that are renamed, copied, nested, or the same on two machines."""

import fcntl
import json
import os
import shutil
from pathlib import Path

import pytest
from bucket_support import upload, urls_in
from support import Declared, issuary, killed_after, names, put, remembering, run, urls, variant, written

from issuary import _clock
from issuary._cli.main import main
from issuary.errors import ConfigurationError
from shub_workflow.testing import CRASH_POINTS


def copy_and_delete(old, new):
    shutil.copytree(old, new, copy_function=shutil.copy)
    shutil.rmtree(old)


each_way_to_move = pytest.mark.parametrize("move", [os.rename, copy_and_delete])


@pytest.mark.parametrize("is_a_copy", [False, True], ids=["set up apart", "from one image"])
def test_two_machines_with_the_same_paths_share_a_bucket_folder(buckets, is_a_copy):
    stage = variant(Declared, input_folder="app/crawl", output_folder="s3://theirs/out")
    if is_a_copy:
        run(stage)
        shutil.copytree("app", "second")
    put("app/crawl/a.jl", urls(1))
    put("second/crawl/a.jl", urls(2))
    killed_after("committed", stage)
    os.rename("app", "first")
    os.rename("second", "app")
    run(stage)
    shutil.rmtree("app")
    os.rename("first", "app")
    run(stage)
    assert urls_in("s3://theirs/out") == ["1", "2"]


@each_way_to_move
@pytest.mark.parametrize("step", CRASH_POINTS)
def test_a_project_with_a_bucket_output_is_moved_after_a_kill(buckets, move, step):
    put("old/in/a.jl", urls(1, 2, 3))
    stage = variant(Declared, output_folder="s3://theirs/out", dedupe=False, default_filesize=2)
    killed_after(step, stage, input_folder="old/in")
    move("old", "new")
    run(stage, input_folder="new/in")
    assert urls_in("s3://theirs/out") == ["1", "2", "3"]
    assert names("new/in") == []


@each_way_to_move
def test_a_script_that_reads_files_itself_knows_them_after_a_move(move):
    def process_input(self, path, args):
        self.process_item({"url": Path(path).read_text()}, path)

    stage = variant(Declared, process_input=process_input, dedupe=False)
    put("old/in/a.txt", [b"one"])
    killed_after("committed", stage, input_folder="old/in", output_folder="old/out")
    move("old", "new")
    run(stage, input_folder="new/in", output_folder="new/out")
    assert written("new/out") == ["one"]


@pytest.mark.parametrize("state_folder", [None, "states"])
def test_batches_go_to_the_folder_that_this_run_names(state_folder):
    put("in/a.jl", urls(1))
    killed_after("committed", Declared, state_folder=state_folder, dedupe=False)
    if not state_folder:
        os.rename("out.state", "renamed.state")
    run(Declared, output_folder="renamed", state_folder=state_folder, dedupe=False)
    assert written("renamed") == ["1"]
    assert names("out") == []
    assert len(names(state_folder or "renamed.state")) == 1


def test_a_history_follows_its_renamed_input_folder():
    stage = variant(remembering(Declared), output_format="csv", drop_fields=("id", "input_source"))
    put("in/a.jl", urls(1))
    run(stage)
    os.rename("in", "crawl")
    put("crawl/b.jl", urls(1, 2))
    assert run(stage, input_folder="crawl").stats.get_value("records/wrote") == 1


def test_a_history_that_may_be_another_stages_is_not_passed_over():
    stage = variant(remembering(Declared), output_format="csv", drop_fields=("id", "input_source"))
    put("in/a.jl", urls(1))
    run(stage)
    put("crawl/b.jl", urls(1, 2))
    (name,) = names("out.state")
    with pytest.raises(ConfigurationError, match=f"stage_name = '{name}'"):
        run(stage, input_folder="crawl")
    assert run(stage, input_folder="crawl", stage_name=name).stats.get_value("records/wrote") == 1


def records_read(capsys, project):
    main(["dedupe", f"{project}/crawl", "--to", f"{project}/out", "--id", "url", "--days", "30", "--json"])
    return json.loads(capsys.readouterr().out)["read"]


@each_way_to_move
def test_the_command_knows_its_inputs_after_a_move(move, capsys, monkeypatch):
    put("old/crawl/a.jl", urls(1, 2))
    put("old/crawl/grows.jl", urls(3))
    records_read(capsys, "old")
    move("old", "new")
    put("new/crawl/grows.jl", urls(3, 4))
    monkeypatch.setattr(_clock, "offset", 40 * 86_400)
    assert records_read(capsys, "new") == 1


def test_the_command_knows_an_input_that_was_away(capsys):
    put("shop/crawl/a.jl", urls(1))
    put("shop/crawl/b.jl", urls(2))
    records_read(capsys, "shop")
    os.rename("shop/crawl/a.jl", "away")
    records_read(capsys, "shop")
    shutil.copy("away", "shop/crawl/a.jl")
    assert records_read(capsys, "shop") == 0


@pytest.mark.parametrize("state_folder", [None, "s3://ours/crawl/states", "s3://ours/states"])
def test_no_stage_drains_the_folders_of_another_inside_its_own(buckets, state_folder):
    first = variant(Declared, input_folder="s3://ours/crawl", output_folder="s3://ours/crawl/unique")
    folders = {"input_folder": "s3://ours/crawl/unique", "output_folder": "s3://ours/crawl/delivery"}
    second = variant(Declared, **folders, processed_folder="s3://ours/crawl/done", state_folder=state_folder)
    upload("s3://ours/crawl/day/a.jl", urls(1))
    run(first)
    run(second)
    assert run(first).processed_count == 0
    assert urls_in("s3://ours/crawl/delivery") == ["1"]
    assert urls_in("s3://ours/crawl/done") == ["1"]


@pytest.mark.parametrize("source", ["_manifest", "~$x", ".hidden", "_temporary", "a.state", "__metadata__"])
@pytest.mark.parametrize(
    "naming",
    [
        {},
        {"output_name": "{date}/x"},
        {"output_name": "{source}/{source}.json"},
        {"output_name": "{source}_x.json", "state_folder": "states"},
        {"compute_destination_filename": lambda self, slot, source: f"out/{source}/{source}_x.jl.gz"},
    ],
    ids=["stock", "by date", "by source", "json", "a hook"],
)
def test_whatever_a_stage_writes_the_next_one_reads(naming, source):
    put("in/a.jl", urls(1, source=source))
    run(Declared, **naming)
    run(Declared, input_folder="out", output_folder="final")
    assert written("final") == ["1"]


def test_a_slots_reader_finds_its_batches_in_subfolders():
    put("in/a.jl", urls(*range(20)))
    run(Declared, output_name="{date}/{slot}_x", parallel_outputs=2)
    counts = [run(Declared, input_folder="out", output_folder="final", input_slot=n).processed_count for n in (0, 1)]
    assert min(counts) > 0
    assert sum(counts) == 20


def test_the_number_of_slots_changes_only_once_the_old_batches_are_drained():
    put("in/a.jl", urls(*range(50)))
    run(Declared, parallel_outputs=4)
    put("in/b.jl", urls(*range(50)))
    with pytest.raises(ConfigurationError, match="Drain them first"):
        run(Declared, parallel_outputs=6)
    shutil.rmtree("out")
    assert run(Declared, parallel_outputs=6).processed_count == 50
    run(Declared, "--new-slots", parallel_outputs=8)


def test_another_stages_file_under_a_name_of_ours_is_loaded():
    stage = variant(remembering(Declared), output_name="today")
    put("in/a.jl", urls(1))
    run(stage)
    put("out/today.jl.gz", [{"id": "2"}])
    put("in/b.jl", urls(1, 2, 3))
    assert run(stage).stats.get_value("records/wrote") == 1


def test_a_lock_on_the_output_folder_holds_nothing_up():
    put("a.jl", urls(1))
    os.mkdir("out")
    descriptor = os.open("out", os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    assert issuary("dedupe", "a.jl", "--to", "out", "--id", "url").returncode == 0
    os.close(descriptor)


def test_a_delivery_is_not_drained_though_its_state_is_on_another_store(buckets):
    first = variant(Declared, input_folder="s3://ours/crawl", output_folder="unique")
    upload("s3://ours/crawl/a.jl", urls(1))
    run(first)
    run(Declared, input_folder="unique", output_folder="s3://ours/crawl/delivery")
    run(first)
    assert urls_in("s3://ours/crawl/delivery") == ["1"]


def test_slots_in_subfolders_of_a_bucket_are_read_though_the_writers_state_is_local(buckets):
    put("in/a.jl", urls(*range(20)))
    run(Declared, output_folder="s3://ours/out", output_name="{date}/{slot}_x", parallel_outputs=2)
    for slot in (0, 1):
        run(Declared, input_folder="s3://ours/out", output_folder="final", input_slot=slot)
    assert len(written("final")) == 20


@pytest.mark.parametrize("attributes", [{"drop_fields": ["id"]}, {"output_name": "{date}/{slot}_x"}])
def test_waiting_batches_of_any_shape_hold_up_a_change_of_slots(attributes):
    put("in/a.jl", urls(*range(9)))
    run(Declared, parallel_outputs=4, **attributes)
    with pytest.raises(ConfigurationError, match="Drain them first"):
        run(Declared, parallel_outputs=6, **attributes)


def test_a_history_follows_when_both_folders_are_renamed():
    stage = variant(remembering(Declared, folders=()), output_format="csv")
    put("in/a.jl", urls(1))
    run(stage)
    for old, new in (("in", "crawl"), ("out", "done"), ("out.state", "done.state")):
        os.rename(old, new)
    put("crawl/b.jl", urls(1, 2))
    assert run(stage, input_folder="crawl", output_folder="done").stats.get_value("records/wrote") == 1


def test_a_state_follows_its_inputs_though_their_old_folder_is_made_again():
    put("in/a.jl", urls(1))
    killed_after("published", Declared)
    os.rename("in", "crawl")
    os.mkdir("in")
    run(Declared, input_folder="crawl")
    assert written() == ["1"]
