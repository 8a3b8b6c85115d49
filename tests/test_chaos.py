from collections import Counter

import chaos
import pytest

from issuary._sources.folder import FolderSource
from issuary._state.claim import HeadFile


@pytest.fixture
def play(buckets, monkeypatch):
    for limit in chaos.SMALL_LIMITS:
        monkeypatch.setattr(*limit)

    def play_seeds(count, **options):
        tally = Counter()
        for seed in range(count):
            chaos.play(seed, buckets, tally, **options)
        return tally

    return play_seeds


def test_a_chain_under_faults_loses_and_repeats_nothing(play):
    tally = +play(7)
    assert set(chaos.FAULTS) - {"cleaner"} <= set(tally)
    assert {"commits undone after their files had vanished", "chains that commit within inputs"} <= set(tally)
    assert tally["chains with copies"] == 3


def test_tracked_changes_under_faults_are_each_delivered_once(play):
    assert play(3, steps=40, kind=chaos.PriceWatch)["days of tracked changes"] > 10


def test_it_notices_a_reader_that_ignores_batch_ids(play, monkeypatch):
    monkeypatch.setattr(FolderSource, "is_repeat", lambda inputs, receipt: False)
    with pytest.raises(AssertionError, match=r"repeated|miscounted"):
        play(30)


def test_it_notices_a_writer_that_ignores_its_claim(play, buckets, monkeypatch):
    buckets.heeds_conditions = False
    monkeypatch.setattr(HeadFile, "check_swaps", lambda head_file: None)
    with pytest.raises((AssertionError, chaos.IssuaryError)):
        play(30)
