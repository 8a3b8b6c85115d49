"""Every front end writes what a plain model of the rules does."""

import hashlib
import json
import shutil
from collections import defaultdict
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    FRONT_ENDS,
    batches,
    counts,
    each_front_end,
    lines_of,
    names,
    output,
    put,
    rejected,
    run,
    urls,
    written,
)

texts = st.text(st.sampled_from('ab"\\\n\r}{é\u2028\ud800한😀'), max_size=3)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
records = st.fixed_dictionaries(
    {"url": st.integers(0, 25) | st.integers(0, 25).map(str) | texts | st.sampled_from([None, 1.5, 1e22, [1]])},
    optional={
        "source": st.sampled_from(["a", "b", None]),
        "search_keywords": st.lists(st.sampled_from("xyz"), max_size=2, unique=True),
        "id": values,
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


def model(inputs, dedupe, slots, size):
    sealed, queues, seen, bad = defaultdict(list), defaultdict(list), set(), 0
    for name, file in inputs.items():
        for record in json.loads(json.dumps(file)):
            url = record["url"]
            if url in (None, "", [1]):
                bad += 1
                continue
            record |= {"input_source": name, "id": url if isinstance(url, str) else json.dumps(url)}
            firsts = [next((r for r in queue if r["id"] == record["id"]), None) for queue in queues.values()]
            if record.get("search_keywords") and any(firsts):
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
    return sealed, bad


@settings(max_examples=100)
@given(files, st.booleans(), st.sampled_from([1, 3]), st.sampled_from([1, 4, 1000]), st.sampled_from([0, 60]))
def test_front_ends_agree_with_the_model(tiny_limits, files, dedupe, slots, size, commit_interval):
    inputs = {f"in/{n}.jl{'.gz' * (n % 2)}": [*file, {"url": f"last {n}"}] for n, file in enumerate(files)}
    expected, bad = model(inputs, dedupe, slots, size)
    stats = []
    for front_end in FRONT_ENDS:
        for folder in ("in", "out", "out.state"):
            shutil.rmtree(folder, ignore_errors=True)
        for number, (name, file) in enumerate(inputs.items()):
            separators = (",", ":") if number % 3 < 2 else None
            put(name, [json.dumps(record, separators=separators).encode() + b"\n" for record in file])
        issuer = run(
            front_end,
            dedupe=dedupe,
            parallel_outputs=slots,
            default_filesize=size,
            commit_interval_secs=commit_interval,
        )
        found = defaultdict(list)
        for name, batch in batches().items():
            found[name.rpartition("_")[0]].append(batch)
        # As text, so that NaN equals itself and the order of keys counts.
        assert json.dumps(sorted(found.items())) == json.dumps(sorted(expected.items())), front_end
        assert len(rejected()) == counts(issuer).get("rejected", 0) == bad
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
    assert json.dumps(output()) == json.dumps(expected)
    assert [line.count(b'"input_source":') for line in lines_of(Path("out", *names("out")))] == [1, 2, 1, 1, 1]


@each_front_end
def test_a_record_is_one_line_and_a_line_one_record(front_end):
    put("in/a.jl", [*urls(1, 2, 3, 4), b'{"url":"a"}{"url":"b"}\n', b'{"url":"c","inner":\n', b'{"url":"d"}}\n'])
    run(front_end)
    assert (written(), [entry["line"] for entry in rejected()]) == (["1", "2", "3", "4"], [5, 6, 7])
