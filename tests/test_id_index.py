"""Cases that real fingerprints would take centuries to produce."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from shub_workflow._engine.id_index import IdIndex
from shub_workflow._engine.ids import Fingerprints

# Few values, so that fingerprints often share their high part, their bucket, or all but their lowest bits.
pairs = st.tuples(
    st.sampled_from([0, 1, 2, 32, 64, 2**63, 2**63 + 1, 2**64 - 1]), st.sampled_from([0, 1, 2, 2**32 - 1])
)
steps = st.lists(
    st.tuples(st.sampled_from(["add", "reserve", "abandon"]), st.lists(pairs, max_size=12))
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
        elif verb == "abandon":
            index.reserve(prints)
        else:
            reservation = index.reserve(prints) if verb == "reserve" else None
            is_new = reservation.is_new if reservation and index.confirm(reservation) else index.add_many(prints)
            assert is_new.tolist() == [pair not in known and pair not in batch[:n] for n, pair in enumerate(batch)]
            known.update(batch)
        assert len(index) == len(known)
