"""A state that was deleted, or restored from an older copy, beside manifests that show it."""

import json
import shutil
from itertools import count
from pathlib import Path

import pytest
from support import ROOT, Declared, Killed, names, put, run, urls, variant

from issuary._cli.main import main
from issuary._storage import Stores
from issuary.errors import StateError
from shub_workflow.testing import CRASH_POINTS

Tracker = variant(Declared, track_changes=True, write_manifest=True)
_days = count()


def day(*options, command="changes", to="out"):
    number = next(_days)
    crawl = put(f"crawl/{number}.jl", urls("a", number if command == "dedupe" else "b", price=number + 1000))
    return main([command, str(crawl), "--to", to, "--id", "url", "--manifest", *options])


def manifests():
    return sorted(Path("out").glob("_manifest_*"))


def forget_writers():
    """As release 0.2 wrote them."""
    for path in manifests():
        path.write_text(
            json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "writer"})
        )


def restore(backup="backup"):
    shutil.rmtree("out.state")
    shutil.copytree(backup, "out.state")


@pytest.mark.parametrize("command", ["changes", "dedupe"])
@pytest.mark.parametrize(
    ("spoil", "words"), [(restore, "is older than"), (lambda: shutil.rmtree("out.state"), "is gone")]
)
def test_it_is_refused_until_a_restart(command, spoil, words, capsys):
    assert day(command=command) == 0
    shutil.copytree("out.state", "backup")
    assert day(command=command) == 0
    spoil()
    before = names("out"), names(".")
    assert [day(command=command), day(command=command)] == [1, 1]
    message = capsys.readouterr().err
    assert words in message
    assert "--restart" in message
    assert (names("out"), names(".")) == before
    assert [day("--restart", command=command), day(command=command)] == [0, 0]


def test_the_latest_state_can_be_put_back():
    day()
    shutil.move("out.state", "latest")
    assert day() == 1
    shutil.move("latest", "out.state")
    assert day() == 0


def test_in_a_bucket(buckets):
    to, store = "s3://ours/out", Stores()
    assert [day(to=to), day(to=to)] == [0, 0]
    store.delete(f"{to}.state/changes/head.json")
    assert day(to=to) == 1


def test_manifests_of_the_last_release_show_a_deleted_state(capsys):
    shutil.copytree(ROOT / "tests/released/0.2/withheld/out", "out")
    assert day() == 1
    assert "is gone" in capsys.readouterr().err
    assert [day("--restart"), day()] == [0, 0]


def test_manifests_of_the_last_release_show_a_restored_state(capsys):
    shutil.copytree(ROOT / "tests/released/0.2/withheld", ".", dirs_exist_ok=True)
    later = json.loads(manifests()[-1].read_text())
    later["rounds"][0]["round"] += 1
    Path("out/_manifest_20270105T000000.000000.manifest").write_text(json.dumps(later))
    assert day() == 1
    assert "is older than" in capsys.readouterr().err


@pytest.mark.parametrize("step", CRASH_POINTS)
@pytest.mark.parametrize("commits", [0, 1, 2])
def test_a_kill_is_no_reason(step, commits):
    def kill(reached):
        if reached == step and issuer._stage_driver.ledger.stats["inputs/processed"] and next(passed) == commits:
            issuer._loop_has_started = False
            raise Killed

    put("in/a.jl", urls(1))
    issuer, passed = Tracker([]), count()
    issuer._stage_driver.on_step = kill
    with pytest.raises(Killed):
        issuer.run()
    for _ in range(2):
        run(Tracker)
    assert main(["verify", "out"]) == 0


def test_a_commit_that_is_undone_after_its_manifest_appeared_is_no_reason():
    def lose_the_copy(reached):
        outbox = issuer._stage_driver.run.stage.committed_outbox
        if reached == "committed" and outbox and outbox[0].kind == "manifest":
            state = issuer._stage_driver.run.config.layout
            shutil.move(state.path(outbox[0].staged), Path("out", outbox[0].destination))
            Path(state.path(outbox[1].staged)).unlink()

    put("in/a.jl", urls(1))
    issuer = variant(Tracker, copy_to="copy")([])
    issuer._stage_driver.on_step = lose_the_copy
    with pytest.raises(StateError, match="vanished"):
        issuer.run()
    assert main(["recover", "out"]) == 0
    run(Tracker, copy_to="copy")
    assert main(["verify", "copy"]) == 0


def test_a_redo_is_no_reason():
    assert [day(command="dedupe"), day(command="dedupe")] == [0, 0]
    assert main(["redo", "out", "--round", "2", "--yes"]) == 0
    assert day(command="dedupe") == 0


@pytest.mark.parametrize("are_named", [True, False])
def test_stages_may_share_a_folder(are_named):
    assert [day("--state-folder", "far"), day(command="dedupe")] == [0, 0]
    put("in/1_a.jl", urls(1))
    run(Tracker, "--input-slot", "1")
    put("in/0_a.jl", urls(2))
    run(Tracker, "--input-slot", "0")
    for _ in range(2):
        assert day("--state-folder", "far") == 0
    if not are_named:
        forget_writers()
    put("in/0_a.jl", urls(2, price=1))
    run(Tracker, "--input-slot", "0")
    assert [day(), day(command="dedupe"), day("--state-folder", "far")] == [0, 0, 0]


def test_a_reader_may_take_files_away_and_a_tree_may_move(monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    assert [day(), day()] == [0, 0]
    manifests()[-1].unlink()
    put("out/_manifest_theirs.json", [b"[1]"])
    assert day() == 0
    monkeypatch.chdir("..")
    Path("old").rename("new")
    monkeypatch.chdir("new")
    assert day() == 0
    shutil.copytree("out.state", "backup")
    assert day() == 0
    restore()
    assert day() == 1
    shutil.rmtree("out")
    assert day() == 0


def test_few_of_many_manifests_are_read(monkeypatch):
    day()
    content = manifests()[0].read_text()
    for number in range(2000):
        Path(f"out/_manifest_20000101T000000.{number:06}.manifest").write_text(content)
    read, paths = Stores.read, []
    monkeypatch.setattr(Stores, "read", lambda store, path, *part: paths.append(path) or read(store, path, *part))
    assert [day(), day(), day()] == [0, 0, 0]
    assert 0 < sum("_manifest_" in path for path in paths) < 20
