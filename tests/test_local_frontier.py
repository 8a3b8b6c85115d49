"""Frontiers in the local cloud."""

import json
import random
import sqlite3
from contextlib import closing

import pytest
from cloud_support import make_project, serving

from issuary._local.db import Database, fingerprints
from issuary._local.db.frontiers import FrontierRequest, Slot


@pytest.fixture
def slot(cloud):
    """The client sends what is added at `flush`."""
    yield cloud.project.frontiers.get("shop-1.example").get("pages.0")
    cloud.project.frontiers.close()


def add(slot, *requests):
    slot.q.add([request if isinstance(request, dict) else {"fp": request} for request in requests])
    slot.flush()


def queued(slot, **options):
    return [[fp for fp, _ in batch["requests"]] for batch in slot.q.iter(**options)]


def path_of(cloud):
    return f"/hcf/{cloud.project_id}/shop-1.example/s/pages.0"


def count(cloud):
    return json.loads(cloud.request("GET", path_of(cloud) + "/q/count")[1])["count"]


def test_frontiers_and_slots_appear_at_their_first_write(cloud, slot):
    frontiers = cloud.project.frontiers
    assert frontiers.list() == []
    assert frontiers.get("shop-1.example").list() == []
    assert slot.q.list() == []
    assert slot.f.list() == []
    add(slot, "a")
    assert frontiers.list() == ["shop-1.example"]
    assert frontiers.get("shop-1.example").list() == ["pages.0"]
    assert cloud.client().get_project(1).frontiers.list() == []


def test_a_known_fingerprint_is_dropped_even_after_its_batch_is_deleted(cloud, slot):
    add(slot, "b", "a", "b")
    slot.q.delete([batch["id"] for batch in slot.q.iter()])
    add(slot, "a", "c")
    assert slot.newcount == 3
    assert queued(slot) == [["c"]]
    assert slot.f.list() == ["a", "b", "c"]


def test_each_slot_has_fingerprints_of_its_own(cloud, slot):
    other = cloud.project.frontiers.get("shop-1.example").get("pages.1")
    add(slot, "a")
    add(other, "a")
    slot.q.delete([batch["id"] for batch in other.q.iter()])
    assert queued(other) == [["a"]]


def test_batches_come_by_priority_and_then_by_age(cloud, slot):
    many = [f"page {n}" for n in range(250)]
    add(slot, {"fp": "late", "p": 5}, *many, {"fp": "urgent", "p": -1})
    add(slot, "next")
    assert queued(slot) == [["urgent"], many[:100], many[100:200], many[200:], ["next"], ["late"]]
    assert [len(batch) for batch in queued(slot, mincount=101)] == [1, 100]
    assert count(cloud) == 253


def test_a_long_queue_is_read_whole_and_in_order(cloud, slot):
    order = random.Random(1).sample(range(2500), 2500)
    add(slot, *({"fp": f"{n:04}", "p": n // 2} for n in order))
    assert [sorted(batch) for batch in queued(slot)] == [[f"{n:04}", f"{n + 1:04}"] for n in range(0, 2500, 2)]
    assert slot.f.list() == [f"{n:04}" for n in range(2500)]


def test_ids_are_stable_and_never_used_again(cloud, slot):
    add(slot, "a")
    (first,) = slot.q.list()
    assert slot.q.list() == [first]
    slot.delete()
    add(slot, "a")
    slot.q.delete([first["id"], "no id"])
    assert queued(slot) == [["a"]]


def test_deleting_batches_twice_or_as_a_list_counts_each_once(cloud, slot):
    add(slot, {"fp": "a", "p": 1}, {"fp": "b", "p": 2}, {"fp": "c", "p": 3})
    ids = [batch["id"] for batch in slot.q.iter()]
    slot.q.delete([ids[:2], ids[0]])
    assert count(cloud) == 1


def test_a_deleted_slot_leaves_the_list(cloud, slot):
    slot.delete()
    add(slot, "a")
    slot.delete()
    assert cloud.project.frontiers.list() == []
    assert slot.f.list() == []
    assert count(cloud) == 0


def test_any_text_and_any_qdata_come_back_unchanged(cloud, slot):
    qdata = [None, {}, 0, {"request": {"meta": {"price": 1e-7, "id": 2**70}}}, float("inf"), "\ud83d"]
    requests = [[fp, data] for fp, data in zip(["", "a\0b", "a\0c", "\ud83d", "é\u2028", "😀"], qdata, strict=True)]
    add(slot, *({"fp": fp, "qdata": data, "fdata": data} for fp, data in requests))
    assert slot.q.list()[0]["requests"] == requests
    assert slot.f.list() == sorted(fp for fp, _ in requests)
    assert json.loads(cloud.request("GET", path_of(cloud) + "/f")[1].split("\n")[1]) == {"fp": "a\0b", "fdata": {}}


@pytest.mark.parametrize("line", ['{"qdata": 1}', '{"fp": 1}', '{"fp": "b", "p": "high"}', '"b"', "{"])
def test_a_direct_write_with_a_bad_line_stores_nothing(cloud, line):
    status, text = cloud.request("POST", path_of(cloud), '{"fp": "a"}\n' + line)
    assert status == 400
    assert text.startswith("Line 2 is refused: ")
    assert count(cloud) == 0


def test_what_was_acknowledged_outlives_a_kill_of_the_server():
    with serving(make_project(".")) as cloud:
        project_id = cloud.project_id
        cloud.request("POST", path_of(cloud), '{"fp": "a", "qdata": 1}\n{"fp": "b"}')
        cloud.project.collections.get_store("kept").set({"_key": "a", "n": 1})
        cloud.project.settings.set("job_runtime_limit", 2)
        cloud.project.activity.add([{"event": "mine"}])
        cloud.project.spiders.get("plain").update_tags(add=["weekly"])
        cloud.process.kill()
    with serving(cloud.root) as cloud:
        cloud.project_id, project = project_id, cloud.client().get_project(project_id)
        assert json.loads(cloud.request("POST", path_of(cloud), '{"fp": "b"}\n{"fp": "c"}')[1]) == {"newcount": 1}
        assert queued(project.frontiers.get("shop-1.example").get("pages.0")) == [["a", "b"], ["c"]]
        assert project.collections.get_store("kept").get("a") == {"n": 1}
        assert project.settings.get("job_runtime_limit") == 2
        assert project.activity.list() == [{"event": "mine"}]
        assert project.spiders.get("plain").list_tags() == ["weekly"]


@pytest.mark.parametrize("seed", range(4))
def test_fingerprints_are_exact_through_generations_restarts_and_deletions(monkeypatch, seed):
    monkeypatch.setattr(fingerprints, "GENERATION_BYTES", 4000)
    monkeypatch.setattr(fingerprints, "_LEAST_MOVED", 3)
    rng, database = random.Random(seed), Database("cloud.sqlite")
    known = {Slot(1, "frontier", name): set() for name in "abc"}
    for _ in range(400):
        slot, luck = rng.choice(list(known)), rng.random()
        if luck < 0.04:
            database.close()
            database = Database("cloud.sqlite")
        elif luck < 0.06:
            database.frontiers.delete_slot(slot)
            known[slot].clear()
        elif luck < 0.08:
            database.frontiers.purge()
        sent = [str(rng.randrange(600)) for _ in range(rng.randint(1, 9))]
        newcount = database.frontiers.add(slot, [FrontierRequest(fp, None, None, 0) for fp in sent])
        assert newcount == len(set(sent) - known[slot])
        known[slot].update(sent)
        if rng.random() < 0.7:
            database.frontiers.keep_up(newcount)
        if luck > 0.98:
            assert [fp for page in database.frontiers.fingerprints(slot) for fp, _ in page] == sorted(known[slot])
        assert database.frontiers.waiting(slot) == len(known[slot])

    with closing(database), closing(sqlite3.connect("cloud.sqlite")) as sql:
        assert sql.execute("SELECT count(DISTINCT generation) FROM fingerprint_log").fetchone()[0] <= 2
        for slot in known:
            database.frontiers.delete_slot(slot)
        while database.frontiers.purge():
            pass
        for table in ("slots", "batches", "fingerprints", "fingerprint_log"):
            assert sql.execute(f"SELECT * FROM {table}").fetchall() == []
