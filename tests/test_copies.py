"""`copy_to`. The kill, fault and chaos tests have stages with copies too."""

import json
import os
import shutil
from pathlib import Path

import pytest
from bucket_support import paths_in, upload, urls_in
from support import Declared, batches, each_front_end, head, killed_after, names, put, run, urls, written
from test_pipelines import folders, pipeline
from test_redo import dying_at

from issuary._cli.main import main
from issuary._storage import Stores
from issuary._storage.local import LocalStore
from issuary.errors import ConfigurationError, StateError, StorageError


def dedupe(*options):
    return main(["dedupe", "in", "--to", "out", "--id", "url", *options])


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@each_front_end
def test_each_folder_gets_the_same_files_and_manifests(front_end, other_volume):
    put("in/a.jl", urls(1, 2, 1, 3))
    copies = (Path("near"), f"{other_volume}/far")
    run(front_end, copy_to=copies, default_filesize=2, output_format=("jl", "csv"), write_manifest=True)
    assert len(contents("out")) == 5
    assert contents("near") == contents("out")
    assert contents(f"{other_volume}/far") == contents("out")


def test_a_change_to_one_folders_file_does_not_reach_the_others():
    put("in/a.jl", urls(1))
    run(Declared, "--copy-to", "one", "--copy-to", "two")
    next(Path("one").iterdir()).write_bytes(b"")
    assert written("out") == ["1"]
    assert written("two") == ["1"]


def test_the_files_of_a_scripts_own_writer_are_copied():
    def write(self, items, path):
        Path(path).write_text(" ".join(item["url"] for item in items))
        Path(f"{path}.note").write_text("note")

    put("in/a.jl", urls(1, 2))
    run(Declared, copy_to="copy", write_items_file=write)
    assert sorted(contents("copy").values()) == [b"1 2", b"note"]


def test_a_damaged_input_leaves_nothing_in_a_copy(tiny_limits):
    damaged = put("in/a.jl.gz", urls(*range(2000)))
    damaged.write_bytes(damaged.read_bytes()[:-20])
    put("in/b.jl", urls("good"))
    run(Declared, copy_to="copy", default_filesize=400, output_name="part")
    assert batches("copy") == batches("out")
    assert written("copy") == ["good"]


@pytest.mark.parametrize("step", ["prepared", "committed", "published"])
def test_a_kill_leaves_each_store_with_each_record_once(step, buckets, other_volume):
    copies = ("s3://theirs", "gs://ours/copy", f"{other_volume}/copy")
    put("in/a.jl", urls(1, 2, 3))
    killed_after(step, Declared, copy_to=copies, default_filesize=1)
    run(Declared, copy_to=copies, default_filesize=1)
    assert [urls_in(folder) for folder in ("out", *copies)] == [["1", "2", "3"]] * 4
    assert len(buckets.buckets["ours"]) == 3
    assert len(buckets.buckets["theirs"]) == 3
    assert len(contents(other_volume)) == 3


@pytest.mark.parametrize("copy", ["copy", "s3://theirs/copy"])
def test_a_name_that_is_taken_in_one_folder_is_numbered_there_and_in_its_manifest(copy, buckets):
    Stores().write(f"{copy}/products.jl", [b"theirs"])
    put("in/a.jl", urls(1))
    dedupe("--copy-to", copy, "--name", "products.jl", "--manifest")
    assert Stores().read(f"{copy}/products.jl") == b"theirs"
    assert "products.jl" in names("out")
    Stores().delete(f"{copy}/products.jl")
    assert main(["verify", copy]) == 0
    assert [os.path.basename(path) for path in paths_in(copy)][1:] == ["products-2.jl"]


def test_a_folder_that_is_added_after_a_kill_has_only_its_own_files_in_its_manifest():
    put("in/a.jl", urls(1))
    killed_after("committed", Declared, copy_to="old", default_filesize=1, write_manifest=True)
    put("in/b.jl", urls(2))
    run(Declared, copy_to=("old", "new"), write_manifest=True)
    assert [len(list(Path(folder).glob("*.gz"))) for folder in ("old", "new")] == [2, 1]
    assert [main(["verify", folder]) for folder in ("out", "old", "new")] == [0, 0, 0]


def test_a_folder_that_is_left_out_does_not_hold_up_the_others(buckets, log):
    put("in/a.jl", urls(1))
    killed_after("committed", Declared, copy_to=("s3://theirs/gone", "kept"), default_filesize=1)
    del buckets.buckets["theirs"]
    run(Declared, copy_to="kept")
    assert written("out") == ["1"]
    assert written("kept") == ["1"]
    assert "s3://theirs/gone got copies until this run" in log.text


def test_copies_that_are_due_follow_a_move_of_the_tree(monkeypatch, tmp_path):
    put("project/in/a.jl", urls(1))
    copies = ("inside", tmp_path / "outside")
    monkeypatch.chdir("project")
    killed_after("committed", Declared, copy_to=copies, default_filesize=1)
    os.renames(tmp_path / "project", tmp_path / "deeper/project")
    monkeypatch.chdir(tmp_path / "deeper/project")
    run(Declared, copy_to=copies)
    assert [written(folder) for folder in copies] == [["1"], ["1"]]


def test_staged_copies_that_vanish_stop_the_stage_and_are_written_again(other_volume):
    copy = f"{other_volume}/copy"
    put("in/a.jl", urls(1))
    killed_after("committed", Declared, copy_to=copy, default_filesize=1)
    shutil.rmtree(f"{copy}.state")
    with pytest.raises(StateError, match="issuary recover"):
        run(Declared, copy_to=copy)
    main(["recover", "out"])
    run(Declared, copy_to=copy)
    assert written("out") == ["1"]
    assert written(copy) == ["1"]


def test_a_copy_that_vanishes_once_publishing_has_begun_is_not_taken_as_arrived(other_volume, monkeypatch):
    def fail(store, source, destination):
        raise StorageError("injected")

    copy = f"{other_volume}/copy"
    put("in/a.jl", urls(1))
    with monkeypatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(LocalStore, "move", fail)
        run(Declared, copy_to=copy)
    shutil.rmtree(f"{copy}.state")
    with pytest.raises(StateError, match="issuary recover"):
        run(Declared, copy_to=copy)
    assert names("in") == ["a.jl"]


def test_a_bucket_that_is_not_there_stops_the_start(buckets):
    put("in/a.jl", urls(1))
    with pytest.raises((StorageError, ConfigurationError), match="missing"):
        run(Declared, copy_to="s3://missing/copy")
    assert names(".") == ["in"]


@pytest.mark.parametrize(
    ("copy_to", "message"),
    [
        ("./out/", "is the output folder"),
        ("in", "is the input folder"),
        ("done", "is processed_folder"),
        ("out/copy", "out/copy is inside out"),
        (("a", "a/b"), "a/b is inside a"),
        ("in/a.jl", "a file"),
        ("all.csv", "looks like a file"),
        (("a", ""), "Give a folder"),
        (5, "Give a folder"),
    ],
)
def test_a_folder_that_cannot_take_copies_is_refused(copy_to, message):
    put("in/a.jl", urls(1))
    with pytest.raises(ConfigurationError, match=message):
        run(Declared, copy_to=copy_to, processed_folder="done")
    assert names(".") == ["in"]


def test_a_batch_outside_the_output_folder_is_refused():
    put("in/a.jl", urls(1))
    with pytest.raises(ConfigurationError, match="no place in copy"):
        run(Declared, copy_to="copy", compute_destination_filename=lambda *_: "elsewhere/a.jl.gz")
    assert names("in") == ["a.jl"]


def test_the_root_of_a_bucket_is_noted_as_that_and_not_as_a_local_path(buckets):
    put("in/a.jl", urls(1))
    run(Declared, output_folder="s3://theirs", state_folder="out.state")
    assert head()["output"] == "s3://theirs"


def test_a_dry_run_copies_nothing():
    put("in/a.jl", urls(1))
    run(Declared, "--dry-run", copy_to="copy")
    assert names(".") == ["in"]


def test_the_command_never_reads_its_copies(buckets, capsys):
    upload("s3://ours/in/a.jl", urls(1))
    for _ in range(2):
        main(["dedupe", "s3://ours/in", "--to", "out", "--id", "url", "--copy-to", "s3://ours/in/copy", "--json"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["read"] == 0


def test_a_retry_copies_to_the_same_folders_from_anywhere(monkeypatch, tmp_path):
    put("in/a.jl", [*urls(1, price=1), *urls(2)])
    dedupe("--copy-to", "copy", "--require", "price")
    monkeypatch.chdir("in")
    main(["dedupe", ".", "--to", "../out", "--id", "url", "--retry-rejects"])
    assert written(tmp_path / "copy") == ["1", "2"]


def test_slots_do_not_change_while_batches_wait_in_a_copy():
    put("in/a.jl", urls(*range(10)))
    run(Declared, copy_to="copy", parallel_outputs=2)
    shutil.rmtree("out")
    with pytest.raises(ConfigurationError, match="out or copy"):
        run(Declared, copy_to="copy", parallel_outputs=3)


def test_a_stage_that_reads_a_copy_is_fed_by_the_stage_that_copies(capsys):
    slow = "on_start = lambda self: time.sleep(0.5)"
    pipeline(
        globex=(folders("copy", "globex"), 2),
        unique=folders("in", "mid", f"copy_to = 'copy'; parallel_outputs = 2; output_name = 'a/{{slot}}_x'; {slow}"),
    )
    put("in/a.jl", urls(*range(10)))
    assert main(["up", "--until-idle"]) == 0
    assert sorted(written("globex")) == list("0123456789")
    assert main(["status", "mid", "globex"]) == 0


@pytest.mark.parametrize(
    ("reader", "message"),
    [((folders("copy", "out"), 2), "writes slot 2 to copy"), (folders("copy", "in"), "go round for ever")],
)
def test_mistakes_around_a_copy_are_found(reader, message, capsys):
    pipeline(a=folders("in", "mid", "copy_to = 'copy'; parallel_outputs = 3"), b=reader)
    assert main(["up"]) == 2
    assert message in capsys.readouterr().err


def snapshot_after(crawl, *options):
    put("crawl.jl", crawl)
    main(["changes", "crawl.jl", "--to", "changes", "--id", "url", "--accept"])
    return main(["snapshot", "changes", "--to", "now", "--name", "all", *options])


def test_a_snapshot_replaces_its_last_copy():
    for crawl in (urls("a", "b"), urls("b", "c")):
        snapshot_after(crawl, "--copy-to", "copy", "--manifest")
    (batch,) = Path("copy").glob("*.jl.gz")
    assert batch.read_bytes() == Path("now/all.jl.gz").read_bytes()
    assert main(["verify", "copy"]) == 0


def test_a_snapshot_leaves_a_file_that_had_taken_the_name_of_its_copy():
    put("copy/all.jl.gz", urls("theirs"))
    for crawl in (urls("a"), urls("b")):
        snapshot_after(crawl, "--copy-to", "copy")
    assert sorted(written("copy")) == ["b", "theirs"]


def test_a_snapshot_leaves_its_last_copy_in_a_folder_that_is_not_named_again():
    snapshot_after(urls("a"), "--copy-to", "copy")
    snapshot_after(urls("b"))
    assert written("copy") == ["a"]


@pytest.mark.parametrize("changes_made", range(10, 28, 3))
def test_after_a_kill_the_manifest_of_a_snapshot_lists_no_deleted_file(changes_made, monkeypatch):
    options = ["--copy-to", "copy", "--manifest", "--batch-size", "1"]
    snapshot_after(urls("a", "b"), *options)
    with dying_at(changes_made, monkeypatch):
        main(["snapshot", "changes", "--to", "now", *options])
    snapshot_after(urls("b", "c"), *options)
    assert main(["verify", "now"]) == 0
    assert main(["verify", "copy"]) == 0


def test_a_snapshot_is_not_copied_among_the_changes():
    assert snapshot_after(urls("a"), "--copy-to", "changes") == 2
