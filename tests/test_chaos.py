from collections import Counter

import chaos
import pytest

from shub_workflow._engine.claim import HeadFile
from shub_workflow.issuer._file_kinds import FolderInputs


@pytest.fixture
def play(buckets, monkeypatch):
    for limit in chaos.SMALL_LIMITS:
        monkeypatch.setattr(*limit)

    def play_seeds(count):
        tally = Counter()
        for seed in range(count):
            chaos.play(seed, buckets, tally)
        return tally

    return play_seeds


def test_a_chain_under_faults_loses_and_repeats_nothing(play):
    assert set(chaos.FAULTS) <= set(play(6))


def test_it_notices_a_reader_that_ignores_batch_ids(play, monkeypatch):
    monkeypatch.setattr(FolderInputs, "is_repeat", lambda inputs, receipt: False)
    with pytest.raises(AssertionError, match=r"repeated|miscounted"):
        play(30)


def test_it_notices_a_writer_that_ignores_its_claim(play, buckets, monkeypatch):
    buckets.heeds_conditions = False
    monkeypatch.setattr(HeadFile, "check_swaps", lambda head_file: None)
    with pytest.raises((AssertionError, chaos.IssuaryError)):
        play(30)
