"""Every front end writes what a plain model of the rules does."""

import hashlib
import json
import shutil
from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st
from support import FRONT_ENDS, batches, counts, put, rejected, run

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
files = st.lists(
    st.lists(records, max_size=25) | st.lists(plain_records, min_size=10, max_size=40), min_size=1, max_size=4
)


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


@settings(max_examples=80)
@given(files, st.booleans(), st.sampled_from([1, 3]), st.sampled_from([1, 4, 1000]), st.sampled_from([0, 60]))
def test_front_ends_agree_with_the_model(tiny_limits, files, dedupe, slots, size, commit_interval):
    inputs = {f"in/{n}.jl{'.gz' * (n % 2)}": [{"url": f"first {n}"}, *file] for n, file in enumerate(files)}
    expected, bad = model(inputs, dedupe, slots, size)
    stats = []
    for front_end in FRONT_ENDS:
        for folder in ("in", "out", "out.state"):
            shutil.rmtree(folder, ignore_errors=True)
        for name, file in inputs.items():
            put(name, file)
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
