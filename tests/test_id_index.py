"""Cases that real fingerprints would take centuries to produce."""

import os
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from issuary._engine.blocks.ids import Fingerprints
from issuary._engine.history.index import IdIndex
from issuary._engine.history.segments import build_segment, days_in, runs_of
from issuary._engine.history.tiers import FEW_SEGMENTS

# Few values, so that fingerprints often share their high part, their bucket, or all but their lowest bits.
pairs = st.tuples(
    st.sampled_from([0, 1, 2, 32, 64, 2**63, 2**63 + 1, 2**64 - 1]), st.sampled_from([0, 1, 2, 2**32 - 1])
)
steps = st.lists(
    st.tuples(st.sampled_from(["add", "ask"]), st.lists(pairs, max_size=12))
    | st.tuples(st.sampled_from(["savepoint", "rollback"]), st.just([])),
    max_size=25,
)


@settings(max_examples=300)
@given(steps)
def test_the_index_is_a_set_with_savepoints(steps):
    index, known, saved = IdIndex(None, None, capacity=8), set(), set()
    for verb, batch in steps:
        prints = Fingerprints(np.array([h for h, _ in batch], np.uint64), np.array([lo for _, lo in batch], np.uint32))
        if verb == "savepoint":
            index.savepoint()
            saved = set(known)
        elif verb == "rollback":
            index.rollback()
            known = set(saved)
        else:
            is_new = index.add_many(prints) if verb == "add" else index.would_be_new(prints)
            assert is_new.tolist() == [pair not in known and pair not in batch[:n] for n, pair in enumerate(batch)]
            known.update(batch if verb == "add" else ())
        assert len(index) == len(known)


def random_prints(rng, count):
    return Fingerprints(rng.integers(0, 2**64, count, np.uint64), rng.integers(0, 2**32, count, np.uint32))


@pytest.mark.parametrize("count", [1, 33, 5000, 2**17 - 1, 2**17, 2**22])
def test_a_segment_tells_apart_ids_that_differ_in_any_one_bit(count):
    prints = random_prints(np.random.default_rng(count), count)
    (segment,) = build_segment(prints, 9, None)
    some = prints.take(np.arange(min(count, 50)))
    assert (days_in([segment], prints) == 9).all()
    assert np.array_equal(np.concatenate([run.high for run in runs_of([segment])]), np.sort(prints.high))
    near = [some._replace(high=some.high ^ np.uint64(1 << bit)) for bit in range(64)]
    for batch in near + [some._replace(low=some.low ^ np.uint32(1 << bit)) for bit in range(32)]:
        assert not days_in([segment], batch).any()
        assert not segment.day_of(int(batch.high[0]), int(batch.low[0]))
    assert segment.day_of(int(some.high[0]), int(some.low[0])) == 9
    assert count < 2**22 or os.path.getsize(segment.local_path) <= 12.5 * count


def test_a_large_merge_keeps_nobody_waiting(tiny_limits):
    rng, may_finish = np.random.default_rng(1), threading.Event()
    index = IdIndex(None, None, store=lambda segment: may_finish.wait())
    batches = [random_prints(rng, 15) for _ in range(60)]
    for batch in batches:
        assert index.add_many(batch).all()
        index.savepoint()
    assert len(index.prepare()) > FEW_SEGMENTS
    may_finish.set()
    index.catch_up()
    assert len(index.prepare()) <= FEW_SEGMENTS + 1
    assert not any(index.add_many(batch).any() for batch in batches)
