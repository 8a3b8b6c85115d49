"""Every front end writes what a plain model of the rules does."""

import hashlib
import json
import math
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    FRONT_ENDS,
    Declared,
    InWorkers,
    batches,
    each_front_end,
    head,
    killed_after,
    lines_of,
    names,
    output,
    put,
    rejected,
    run,
    urls,
    variant,
    written,
)

from issuary._engine.blocks.ids import id_text
from issuary.errors import ConfigurationError

texts = st.text(st.sampled_from('ab"\\\n\r}{é\u2028\ud800한😀'), max_size=3)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
records = st.fixed_dictionaries(
    {
        "url": st.integers(0, 25)
        | st.integers(0, 25).map(str)
        | texts
        | st.sampled_from([None, 1.0, 1.5, 1e22, [1], [1, 2]])
    },
    optional={
        "source": st.sampled_from(["a", "b", None]),
        "search_keywords": st.lists(st.sampled_from("xyz"), max_size=2, unique=True),
        "id": values | st.just("~~draft~~") | st.just("~~" + 32 * "0"),
        "input_source": values,
        "value": values,
    },
)
plain_records = st.fixed_dictionaries({"url": st.integers(0, 60).map(str), "source": st.sampled_from("ab")})
keywords = st.lists(st.sampled_from("xyz"), min_size=1, max_size=2, unique=True)
stamp_texts = st.sampled_from(["", "a", "\\", '"', '","id":"', '"}'])
alike_records = st.sampled_from(
    [{}, {"search_keywords": keywords}, {"input_source": stamp_texts, "id": stamp_texts}, {"id": values}]
).map(
    lambda fields: st.tuples(plain_records, *fields.values()).map(
        lambda v: v[0] | dict(zip(fields, v[1:], strict=True))
    )
)
alike_files = alike_records.flatmap(lambda alike: st.lists(alike, min_size=10, max_size=40))
files = st.lists(st.lists(records, max_size=25) | alike_files, min_size=1, max_size=4)


def text_of(value):
    """That of an id, or None if the value is none."""
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value) if math.isfinite(value) else None


def stamped(record, name, id_fields):
    """None if the record has no id."""
    own_id, was_stamped = record.get("id"), "input_source" in record and isinstance(record.get("id"), str)
    record = record | {"input_source": name}
    parts = [text_of(record.get(field)) for field in id_fields]
    if len(parts) > 1:
        values = [record.get(field) for field in id_fields]
        parts = ["" if value in (None, "") else part for value, part in zip(values, parts, strict=True)]
    if None in parts or not any(parts):
        return None
    record["id"] = parts[0] if len(parts) == 1 else id_text(tuple(parts))
    if own_id not in (None, "") and not was_stamped and text_of(own_id) != record["id"]:
        record["original_id"] = own_id
    return record


def model(inputs, id_fields, dropped, dedupe, slots, size):
    sealed, queues, seen, bad = defaultdict(list), defaultdict(list), set(), 0
    for name, file in inputs.items():
        for read in json.loads(json.dumps(file)):
            if not (record := stamped(read, name, id_fields)):
                bad += 1
                continue
            firsts = [next((r for r in queue if r["id"] == record["id"]), None) for queue in queues.values()]
            if record.get("search_keywords") and any(firsts) and "search_keywords" not in dropped:
                for first in filter(None, firsts):
                    merged = first.get("search_keywords", []) + record["search_keywords"]
                    first["search_keywords"] = list(dict.fromkeys(merged))
            elif not (dedupe and record["id"] in seen):
                slot = int(hashlib.md5(record["id"].encode(errors="surrogatepass")).hexdigest(), 16) % slots
                key = "_".join(filter(None, [str(slot) if slots > 1 else "", record.get("source")]))
                queues[key].append(record)
                if len(queues[key]) == size:
                    sealed[key].append(queues.pop(key))
            seen.add(record["id"])
    for key, queue in queues.items():
        sealed[key].append(queue)

    def kept(record):
        return {field: value for field, value in record.items() if field not in dropped}

    return {key: [list(map(kept, batch)) for batch in of_key] for key, of_key in sealed.items()}, bad


def with_id_fields(front_end, id_fields):
    if front_end is Declared:
        return variant(front_end, id_field=id_fields)
    return variant(front_end, id_field=id_fields, build_item_id=lambda self, item: Declared.build_item_id(self, item))


@settings(max_examples=70)
@given(
    files,
    st.sampled_from([("url",), ("url",), ("input_source", "url"), ("url", "kind")]),
    st.sampled_from([(), (), ("id",), ("id", "input_source"), ("value", "search_keywords")]),
    st.booleans(),
    st.sampled_from([1, 3]),
    st.sampled_from([1, 4, 1000]),
    st.sampled_from([None, 0, 1, 2]),
)
def test_front_ends_agree_with_the_model(tiny_limits, files, id_fields, dropped, dedupe, slots, size, killed_at):
    inputs = {
        f"in/{n}.jl{'.gz' * (n % 2)}": [{"kind": "k", **record} for record in [*file, {"url": f"last {n}"}]]
        for n, file in enumerate(files)
    }
    expected, bad = model(inputs, id_fields, dropped, dedupe, slots, size)
    stats = []
    for front_end in FRONT_ENDS:
        for folder in ("in", "out", "out.state"):
            shutil.rmtree(folder, ignore_errors=True)
        for number, (name, file) in enumerate(inputs.items()):
            separators = (",", ":") if number % 3 < 2 else None
            put(name, [json.dumps(record, separators=separators).encode() + b"\n" for record in file])
        stage = variant(
            with_id_fields(front_end, id_fields),
            dedupe=dedupe,
            drop_fields=dropped,
            parallel_outputs=slots,
            default_filesize=size,
            commit_interval_secs=60 if killed_at is None else 0,
        )
        if killed_at and killed_at < len(inputs):
            killed_after("committed", stage, inputs=killed_at)
        issuer = run(stage)
        found = defaultdict(list)
        for name, batch in batches().items():
            found[name.rpartition("_")[0]].append(batch)
        # As text, so that NaN equals itself and the order of keys counts.
        assert json.dumps(sorted(found.items())) == json.dumps(sorted(expected.items())), front_end
        assert len(rejected()) == bad
        assert head()["balance"]["rejected"] == bad
        stats.append(issuer.stats.get_stats())
    assert stats == stats[:1] * len(FRONT_ENDS)


@each_front_end
def test_only_a_records_own_stamps_are_replaced(front_end):
    stamps = '"input_source":"old","id":"old"'
    lines = [
        f'{{"url":"1",{stamps}}}',
        f'{{"url":"2","id":"own","inner":{{"a":1,{stamps}}}}}',
        f'{{"url":"3","id":"own","text":{json.dumps("," + stamps)}}}',
        f'{{"url":"4",{stamps},"last":5}}',
        f'{{{stamps},"url":"5"}} ',
    ]
    put("in/a.jl", [line.encode() + b"\n" for line in lines])
    run(front_end)
    expected = [json.loads(line) | {"input_source": "in/a.jl", "id": str(n)} for n, line in enumerate(lines, 1)]
    for record in expected[1:3]:
        record["original_id"] = "own"
    assert json.dumps(output()) == json.dumps(expected)
    assert [line.count(b'"input_source":') for line in lines_of(Path("out", *names("out")))] == [1, 2, 1, 1, 1]


@each_front_end
def test_a_records_own_id_is_kept_through_a_chain(front_end):
    put("in/a.jl", [{"id": 4711, "url": "a"}, {"id": "b", "url": "b"}, {"id": 5, "original_id": 6, "url": "c"}])
    run(front_end)
    run(front_end, input_folder="out", output_folder="final", build_item_id=lambda self, item: item["url"].upper())
    kept = [{name: value for name, value in record.items() if "original" in name} for record in output("final")]
    assert kept == [{"original_id": 4711}, {}, {"original_id": 6, "original_original_id": 5}]


@each_front_end
def test_a_list_of_one_counts_as_its_element(front_end):
    put("in/a.jl", [{"url": ["a"]}, {"url": "a"}, {"url": [7]}, {"url": ["a", "b"]}, {"url": []}])
    run(front_end)
    assert written(field="id") == ["a", "7"]
    assert "as in url.0" in rejected()[0]["reason"]


@each_front_end
def test_an_id_can_have_a_position_and_a_boolean(front_end):
    images = [{"url": "a"}, {"url": "b"}]
    put("in/a.jl", [{"images": images, "sale": sale} for sale in (True, False, True)])
    run(with_id_fields(front_end, ("images.1.url", "sale")))
    assert written(field="id") == ['["b","true"]', '["b","false"]']


@each_front_end
def test_a_long_fraction_keeps_its_digits(front_end):
    put("in/a.jl", [b'{"url":"a","n":[0.1234567890123456789012345,1e400,1e-400,0.30000000000000004]}\n'])
    run(front_end)
    assert b"[0.1234567890123456789012345,1e400,1e-400,0.30000000000000004]" in lines_of(Path("out", *names("out")))[0]


@each_front_end
def test_stats_are_counted_alike(front_end, tiny_limits):
    def adapt(self, item):
        number = int(item["url"])
        self.stats.inc_value("sum", 1.5)
        self.stats.inc_value("count", start=10)
        self.stats.max_value("most", number)
        self.stats.min_value("least", number)
        self.stats.set_value("last", number)
        return item

    put("in/a.jl", urls(*range(99, -1, -1), 7))
    stats = run(front_end, adapt_input_item=adapt).stats.get_stats()
    assert stats["sum"] == 151.5
    assert stats["count"] == 111
    assert stats["most"] == 99
    assert stats["least"] == 0
    assert stats["last"] == 7


@pytest.mark.parametrize(
    "change",
    [
        lambda self: self.stats.set_value("n", self.stats.get_value("n", 0) + 1),
        lambda self: self.committed_state.update(n=1),
    ],
    ids=["a stat that was read", "committed_state"],
)
def test_a_change_that_a_worker_would_lose_is_refused(change):
    put("in/a.jl", urls(1))
    with pytest.raises(ConfigurationError, match="unset parallel_workers"):
        run(InWorkers, adapt_input_item=lambda self, item: change(self) or item)
    assert names("in") == ["a.jl"]


@each_front_end
def test_a_record_is_one_line_and_a_line_one_record(front_end):
    put("in/a.jl", [*urls(1, 2, 3, 4), b'{"url":"a"}{"url":"b"}\n', b'{"url":"c","inner":\n', b'{"url":"d"}}\n'])
    run(front_end)
    assert written() == ["1", "2", "3", "4"]
    assert [entry["line"] for entry in rejected()] == [5, 6, 7]
