"""What an issuer writes, and under which names."""

import hashlib
import json
import re
from pathlib import Path

import pytest
from support import (
    Declared,
    Hooks,
    batches,
    counts,
    each_front_end,
    in_cycles,
    lines_of,
    names,
    output,
    put,
    rejected,
    run,
    urls,
    written,
)

from issuary._engine.output import queues
from issuary.errors import ConfigurationError
from shub_workflow.issuer import hash_mod

TIME = r"\d{8}T\d{6}\.\d{6}"


@each_front_end
def test_the_first_record_of_an_id_wins_in_the_order_of_file_names(front_end):
    put("in/b.jl.gz", urls(2, 3, n="b"))
    put("in/a.jl.gz", urls(1, 2, 1, n="a"))
    issuer = run(front_end)
    assert [list(record.items()) for record in output()] == [
        [("url", url), ("n", n), ("input_source", f"in/{n}.jl.gz"), ("id", url)] for url, n in ("1a", "2a", "3b")
    ]
    assert counts(issuer) == {"read": 5, "written": 3, "duplicates": 2}
    assert names("in") == []


@each_front_end
def test_stamps_are_replaced_in_place(front_end):
    put("in/a.jl", [{"id": None, "input_source": "old", "url": 'a"b', "inner": {"id": 1}}])
    run(front_end)
    assert lines_of(f"out/{names('out')[0]}")[0].replace(b" ", b"") == (
        rb'{"id":"a\"b","input_source":"in/a.jl","url":"a\"b","inner":{"id":1}}'
    )


@each_front_end
def test_slots_are_the_md5_of_the_id(front_end):
    put("in/a.jl", urls(*(f"é{n}" for n in range(100)), source="shop"))
    run(front_end, parallel_outputs=7)
    assert len(batches()) == 7
    for name, records in batches().items():
        slot = int(re.fullmatch(rf"(\d)_shop_{TIME}\.jl\.gz", name)[1])
        assert {int(hashlib.md5(r["id"].encode()).hexdigest(), 16) % 7 for r in records} == {slot}
        assert hash_mod(records[0]["id"], 7) == slot


@each_front_end
def test_batches_are_cut_at_their_size(front_end):
    put("in/a.jl", urls(*range(5)))
    put("in/b.jl", urls(*range(5, 11)))
    run(front_end, default_filesize=4)
    assert [len(records) for records in batches().values()] == [4, 4, 3]
    assert written() == [str(n) for n in range(11)]


@each_front_end
@pytest.mark.parametrize(
    ("record", "attributes", "pattern"),
    [
        ({}, {}, TIME),
        ({"source": None}, {}, TIME),
        ({"source": {"name": "x"}}, {}, TIME),
        ({"source": 7}, {}, f"7_{TIME}"),
        ({"source": "s"}, {"input_slot": "1"}, f"s_{TIME}_1"),
        ({"source": "s"}, {"output_slot": 0, "parallel_outputs": 5}, f"0_s_{TIME}"),
        ({"source": "s"}, {"separate_output_by_source": False}, TIME),
        ({"source": "../x"}, {}, rf"-\.-x_{TIME}"),
        ({"source": "a/b\0"}, {}, f"a-b-_{TIME}"),
        ({"source": "é" * 300}, {}, f"é+-[0-9a-f]{{16}}_{TIME}"),
    ],
)
def test_names(front_end, record, attributes, pattern):
    put("in/1_a.jl", [{"url": "u", **record}])
    run(front_end, **attributes)
    ((name, (found,)),) = batches().items()
    assert re.fullmatch(pattern + r"\.jl\.gz", name)
    assert record.items() <= found.items()


def test_a_scripts_own_naming_gets_a_source_that_stays_in_the_folder():
    put("in/a.jl", urls(1, source="../escaped"))
    run(Declared, compute_destination_filename=lambda self, slot, source: f"out/{source}.jl.gz")
    assert written() == ["1"]


def test_a_name_that_is_taken_gets_a_number():
    put("out/all.jl.gz", urls("earlier"))
    put("in/a.jl", urls(1, 2))
    run(Declared, default_filesize=1, compute_destination_filename=lambda *_: "out/all.jl.gz")
    found = {name: records[0]["url"] for name, records in batches().items()}
    assert found == {"all.jl.gz": "earlier", "all-2.jl.gz": "1", "all-3.jl.gz": "2"}


def test_a_name_that_is_taken_after_sealing_gets_a_number_too():
    announced = []

    class Racing(Declared):
        def compute_destination_filename(self, output_slot, source):
            return "out/all.jl.gz"

        def send_file(self, output_slot, source):
            super().send_file(output_slot, source)
            put("out/all.jl.gz", urls("other"))

        def on_published(self, path):
            announced.append(path)

    put("in/a.jl", urls(1))
    run(Racing)
    assert sorted(written()) == ["1", "other"]
    assert announced == ["out/all-2.jl.gz"]


@each_front_end
def test_without_dedupe_every_record_is_written(front_end):
    put("in/a.jl", urls(*["same"] * 5000))
    issuer = run(front_end, dedupe=False)
    assert counts(issuer) == {"read": 5000, "written": 5000}
    assert len(output()) == 5000
    assert issuer.stats.get_value("urls/dupes") == 4999


@each_front_end
def test_stats(front_end):
    put("in/a.jl", urls(1, 2, 1, source="x") + urls(1, 3, source="y"))
    issuer = run(front_end, output_slot="4")
    assert issuer.stats.get_stats() == {
        "inputs/processed": 1,
        "inputs/removed": 1,
        "records/read": 5,
        "records/duplicates": 2,
        "records/wrote": 3,
        "records/x/wrote": 2,
        "records/y/wrote": 1,
        "records/4/x/wrote": 2,
        "records/4/y/wrote": 1,
        "urls/issued": 3,
        "urls/issued/x": 2,
        "urls/issued/y": 1,
        "urls/seen": 3,
        "urls/seen/x": 2,
        "urls/seen/y": 1,
        "urls/dupes": 2,
        "urls/dupesrate": 0.4,
        "urls/dupesrate/x": 0.33,
        "urls/dupesrate/y": 0.5,
    }
    assert issuer.processed_count == 5
    assert issuer.totalcounters == {"x": 3, "y": 2}
    assert issuer.dupescounters == {"x": 1, "y": 1}


@pytest.mark.parametrize("front_end", [Declared, Hooks])
@pytest.mark.parametrize(
    ("id_field", "records", "ids"),
    [
        ("a.b", [{"a": {"b": 1}}, {"a": {"b": "1"}}, {"a.b": "flat"}, {"a": 5}], ["1", "flat"]),
        (("a", "b"), [{"a": "x,", "b": "y"}, {"a": "x", "b": ",y"}, {"c": "x"}], ['["x,","y"]', '["x",",y"]']),
        ("id", [{"id": 2**64}, {"id": 2**64 + 1}, {"id": 1.5}, {"id": "1.5"}], [str(2**64), str(2**64 + 1), "1.5"]),
        ("source", [{"source": "a"}, {"source": "a"}], ["a"]),
    ],
)
def test_declared_ids(front_end, id_field, records, ids):
    put("in/a.jl", records)
    hooks = {"adapt_input_item": staticmethod(lambda item: item)} if front_end is Hooks else {}
    run(Declared, id_field=id_field, **hooks)
    assert written(field="id") == ids


def test_a_source_for_each_record_is_refused(monkeypatch):
    monkeypatch.setattr(queues, "MAX_OPEN_QUEUES", 10)
    put("in/a.jl", [{"url": n, "source": f"s{n}"} for n in range(11)])
    with pytest.raises(ConfigurationError, match="separate_output_by_source"):
        run(Declared)
    assert names("in") == ["a.jl"]
    assert not Path("out").exists()


class TestKeywords:
    @each_front_end
    @pytest.mark.parametrize("dedupe", [True, False])
    def test_they_merge_into_the_queued_first_record(self, front_end, dedupe):
        put("in/a.jl", urls(1, search_keywords=["a"]) + urls(2) + urls(1, search_keywords=["b", "a"], source="other"))
        put("in/b.jl", urls(1, 2, search_keywords="c"))
        issuer = run(front_end, dedupe=dedupe)
        assert written(field="search_keywords") == [["a", "b", "c"], ["c"]]
        assert counts(issuer) == {"read": 5, "written": 2, "duplicates": 3}

    @each_front_end
    @pytest.mark.parametrize(("dedupe", "expected"), [(True, [["a"], ["x"]]), (False, [["a"], ["x"], ["b"]])])
    def test_a_sealed_record_takes_no_more(self, front_end, dedupe, expected):
        put("in/a.jl", [{"url": url, "search_keywords": [word]} for url, word in ("1a", "2x", "1b")])
        run(front_end, dedupe=dedupe, default_filesize=2)
        assert written(field="search_keywords") == expected

    def test_a_hook_may_give_them_as_a_set(self):
        put("in/a.jl", urls(1, word="a") + urls(1, word="b"))
        run(Hooks, adapt_input_item=staticmethod(lambda item: item | {"search_keywords": {item["word"]}}))
        assert written(field="search_keywords") == [["a", "b"]]


def test_a_name_follows_a_link_as_it_is_when_the_batch_is_sealed():
    numbers = iter("12")

    def through_a_new_link(self, slot, source):
        Path("out", number := next(numbers)).mkdir(parents=True)
        Path("out/current").unlink(missing_ok=True)
        Path("out/current").symlink_to(number)
        return "out/current/batch.jl.gz"

    put("in/a.jl", urls(1, 2))
    run(Declared, default_filesize=1, compute_destination_filename=through_a_new_link)
    assert written("out/1") == ["1"]
    assert written("out/2") == ["2"]


def test_keywords_that_cannot_be_read_reject_their_record():
    first = b'{"url":"1","search_keywords":["own",%b]' % (b"9" * 5000)
    put("in/a.jl", [first + b"}\n", *urls(1, search_keywords=["more"])])
    run(Declared)
    assert [entry["original"].encode() for entry in rejected()] == [first + b"}"]


def test_a_queued_record_keeps_each_keyword_once():
    put("in/a.jl", [{"url": "1", "search_keywords": [keyword]} for keyword in "abcdef" * 100])
    carried = []

    def look(issuer):
        (path,) = Path("out.state").glob("*/carry/*")
        carried.extend(json.loads(path.read_bytes().partition(b"\n")[0])[0]["merges"])

    in_cycles(look, min_wait_time_secs_to_flush_stopped_spiders=999)
    assert sorted(carried) == [[0, f'"{keyword}"'] for keyword in "abcdef"]


@pytest.mark.parametrize("front_end", [Declared, Hooks])
def test_keywords_reach_an_ids_first_record_in_each_open_batch(front_end, tiny_limits):
    sources = ["a", "b", "c"]
    put("in/1.jl", [{"url": str(url), "source": source} for source in sources * 2 for url in range(20)])
    put("in/2.jl", [{"url": f"filler {n}", "source": "b"} for n in range(20)])
    put("in/3.jl", [{"url": str(url), "search_keywords": [f"for {url}"]} for url in range(20)])

    class Tracking(front_end):
        def process_input(self, name, args):
            self.dedupe = name == "in/3.jl"
            assert ("7" in self.items_queue[None]["b"]) == (name == "in/2.jl")
            return super().process_input(name, args)

    run(Tracking, default_filesize=60)
    gained = [(r["source"], r["url"], r["search_keywords"]) for r in output() if "search_keywords" in r]
    assert sorted(gained) == sorted((source, str(url), [f"for {url}"]) for source in "ac" for url in range(20))


@each_front_end
@pytest.mark.parametrize("dedupe", [True, False])
def test_keywords_find_records_that_were_queued_after_a_batch_hook_looked_for_an_id(front_end, dedupe):
    class Looking(front_end):
        def compute_destination_filename(self, slot, source):
            assert "x" not in self.items_queue[slot][source]
            return super().compute_destination_filename(slot, source)

    put("in/1.jl", urls(*range(5)))
    put("in/2.jl", urls(4, search_keywords=["k"]))
    run(Looking, default_filesize=3, dedupe=dedupe)
    assert [record.get("search_keywords") for record in output()] == [None, None, None, None, ["k"]]
