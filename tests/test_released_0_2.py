"""What release 0.2 stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest
from cloud_support import make_project, serving
from support import ROOT, Declared, head, issuary, killed_after, names, put, run

from issuary._cli.main import main
from issuary._state.migrations import FORMAT
from shub_workflow.testing import CRASH_POINTS

RELEASED = ROOT / "tests" / "released" / "0.2"
WITH_COPIES = {"track_changes": True, "copy_to": ("acme", "globex"), "write_manifest": True, "snapshot_folder": "now"}


def restore(name):
    shutil.copytree(RELEASED / name, ".", dirs_exist_ok=True)


def products(numbers, **fields):
    return [{"url": str(number), "price": 10 + number, **fields} for number in numbers]


def changes(records, *options):
    return main(
        ["changes", str(put(f"crawl/{len(names('crawl')) + 1}.jl", records)), "--to", "out", "--id", "url", *options]
    )


def delivered(change, folder="out"):
    batches = [path for path in Path(folder).iterdir() if path.suffix == ".gz"]
    lines = issuary("cat", *batches).stdout.splitlines()
    return sorted(int(record["url"]) for record in map(json.loads, lines) if record["_change"] == change)


def test_withheld_ids_go_when_a_person_accepts():
    restore("withheld")
    assert main(["status", "out"]) == 3
    assert main(["release", "out", "--accept"]) == 0
    assert delivered("gone") == list(range(70, 100))
    assert main(["verify", "out"]) == 0
    assert main(["status", "out"]) == 0


def test_withheld_ids_stay_if_they_come_back():
    restore("withheld")
    assert changes(products(range(99)), "--manifest") == 0
    assert delivered("new") == list(range(100))
    assert delivered("gone") == [99]
    assert head()["format"] == FORMAT


def test_earlier_rounds_are_still_reported(capsys):
    restore("withheld")
    main(["report", "out", "--json"])
    reports = json.loads(capsys.readouterr().out)
    assert [(report["records"], report["changes"]["withheld"]) for report in reports] == [(100, 0), (70, 30)]


def test_an_absence_still_counts():
    restore("missed_once")
    assert changes(products(range(28)), "--gone-after", "2") == 0
    assert delivered("gone") == [29]


def test_a_held_round_is_released():
    restore("held")
    assert main(["status", "out"]) == 3
    assert main(["release", "out"]) == 0
    assert delivered("changed") == list(range(29))
    assert changes(products(range(29), price=None)) == 0
    assert delivered("gone") == [29]


def test_a_held_round_is_superseded():
    restore("held")
    assert changes(products(range(30))) == 0
    assert delivered("changed") == []
    assert main(["status", "out"]) == 0


def test_an_open_round_goes_on_with_what_it_gathered():
    restore("open_round")
    assert changes(products(range(10, 29)), "--keep", "last") == 0
    assert delivered("changed") == list(range(10))
    assert delivered("gone") == [29]


def test_an_empty_crawl_needs_a_person_until_a_good_one_follows():
    restore("empty_crawl")
    assert main(["status", "out"]) == 3
    assert changes(products(range(30))) == 0
    assert delivered("gone") == []


@pytest.mark.parametrize("step", [None, *CRASH_POINTS])
def test_a_killed_stage_finishes_its_copies(step):
    restore("copies")
    if step:
        killed_after(step, Declared, inputs=0, **WITH_COPIES)
    run(Declared, **WITH_COPIES)
    for folder in ("out", "acme", "globex"):
        assert delivered("new", folder) == list(range(6))
        assert delivered("gone", folder) == [0]
        assert main(["verify", folder]) == 0
    assert sorted(json.loads(line)["url"] for line in issuary("cat", "now").stdout.splitlines()) == list("12345")


def test_batches_that_waited_for_a_slot_are_its_round():
    restore("slots")
    run(Declared, "--input-slot", "1", track_changes=True)
    assert delivered("new") == list(range(41))
    assert delivered("gone") == [0]


def test_a_redo_delivers_again():
    restore("redo")
    assert main(["dedupe", "crawl", "--to", "out", "--id", "url", "--manifest", "--copy-to", "copy"]) == 0
    for folder in ("out", "copy"):
        assert issuary("verify", folder).stdout == "Manifests: 3, files: 1, records: 3; all as listed.\n"


def test_a_cloud_has_its_jobs_its_frontier_and_its_collection():
    root = make_project("project")
    (root / ".issuary").mkdir()
    shutil.copy(RELEASED / "cloud.sqlite", root / ".issuary")
    with serving(root) as cloud:
        project = cloud.client().get_project(1)
        (job,) = project.jobs.list(has_tag="weekly")
        assert project.jobs.get(job["key"]).items.list() == products(range(2))
        slot = project.frontiers.get("shop").get("pages0")
        assert [batch["requests"] for batch in slot.q.iter()] == [[["crème", {"depth": 2}]], [["later", None]]]
        assert slot.f.list() == ["crème", "later", "read"]
        assert project.collections.get_store("prices").list() == [
            {"_key": "a", "price": 1.5},
            {"_key": "é", "tags": ["x"]},
        ]
