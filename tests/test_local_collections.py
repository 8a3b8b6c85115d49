"""Collections in the local cloud."""

from contextlib import closing

import pytest
from scrapinghub.client.exceptions import BadRequest, NotFound, ValueTooLarge

from issuary import _clock
from issuary._local.db import Database
from issuary._local.db.collections import Collection, KeyRange

KEYS = ["a", "a1", "a2", "ab", "b1", "b2", "é"]


@pytest.fixture
def store(cloud):
    store = cloud.project.collections.get_store("prices")
    store.set([{"_key": key, "n": n} for n, key in reversed(list(enumerate(KEYS)))])
    return store


@pytest.mark.parametrize("use_msgpack", [True, False])
@pytest.mark.parametrize("key", ["plain", "2026-01-01 00:00:00 to 2026-01-03 00:00:00", "https://shop.example/a/"])
def test_a_record_is_set_replaced_and_deleted(cloud, key, use_msgpack):
    store = cloud.client(use_msgpack=use_msgpack).get_project(cloud.project_id).collections.get_store("prices")
    store.set({"_key": key, "old": 1})
    store.set({"_key": key, "price": 1.5, "tags": ["é"]})
    assert store.get(key) == {"price": 1.5, "tags": ["é"]}
    store.delete(key)
    with pytest.raises(NotFound, match="has no record"):
        store.get(key)


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({}, KEYS),
        ({"key": ["b2", "a", "none"]}, ["a", "b2"]),
        ({"prefix": ["b", "a", "ab"]}, KEYS[:-1]),
        ({"prefix": ["a", "b"], "prefixcount": 1}, ["a", "b1"]),
        ({"prefix": "a", "startafter": "a1"}, ["a2", "ab"]),
        ({"start": "ab", "count": 2}, ["ab", "b1"]),
        ({"filter": [("n", ">", [1])], "count": 2}, ["a2", "ab"]),
        ({"startts": 2**50}, []),
        ({"endts": 2**50}, KEYS),
    ],
)
def test_scanning_and_counting(store, options, keys):
    assert [record["_key"] for record in store.iter(**options)] == keys
    if "filter" not in options:  # The client's `count` does not encode filters.
        assert store.count(**options) == len(keys)


def test_a_record_has_its_key_and_time_only_if_asked(cloud, store):
    assert cloud.request("GET", f"/collections/{cloud.project_id}/s/prices?count=1") == (200, '{"n":0}\n')
    assert set(store.get("a", meta=["_key", "_ts"])) == {"n", "_key", "_ts"}


@pytest.mark.parametrize("encoding", ["gzip", "identity"])
def test_a_writer_fills_a_collection_of_many_pages(cloud, encoding):
    store = cloud.project.collections.get_store("many")
    records = [{"_key": f"{n:04}", "text": "x" * 200} for n in range(2500)]
    with closing(store.create_writer(content_encoding=encoding, size=5000)) as writer:
        for record in records:
            writer.write(record)
    assert store.list() == records
    assert store.count() == 2500


def test_each_type_has_its_own_records_and_truncating_drops_them_all(cloud, store):
    collections = cloud.project.collections
    collections.get_versioned_store("prices").set({"_key": "v"})
    collections.get_cached_store("other").set({"_key": "c"})
    assert collections.get_versioned_store("prices").list() == [{"_key": "v"}]
    assert len(collections.list()) == 3
    store.truncate()
    assert collections.list() == [{"type": "cs", "name": "other"}]
    assert store.list() == []


def test_bad_records_are_refused(store):
    for record in ({"n": 1}, {"_key": []}, {"_key": ""}):
        with pytest.raises(BadRequest, match="`_key` must be text"):
            store.set([{"_key": "good"}, record])
    with pytest.raises(ValueTooLarge):
        store.set({"_key": "large", "text": "x" * 2**20})
    assert store.count() == len(KEYS)


@pytest.mark.parametrize(("kind", "left"), [("s", 1), ("vs", 1), ("cs", 0), ("vcs", 0)])
def test_only_a_cached_store_forgets_after_a_month(monkeypatch, kind, left):
    collection = Collection(1, kind, "prices")
    with closing(Database("cloud.sqlite")) as database:
        database.collections.put(collection, [("a", b"{}\n")])
        for days, expected in ((29, 1), (31, left)):
            monkeypatch.setattr(_clock, "offset", days * 86_400)
            assert sum(map(len, database.collections.pages(collection, KeyRange()))) == expected
