"""A state or staged files that vanish or are damaged stop the stage, with nothing lost or repeated."""

import os
import shutil
from pathlib import Path

import pytest
from bucket_support import urls_in
from support import Declared, head, head_path, issuary, killed_after, names, put, remembering, run, urls, written

from issuary._limits import limits
from issuary._storage import Stores
from issuary.errors import StateError, StorageError


def staged():
    return sorted(head_path().with_name("staging").iterdir())


@pytest.mark.parametrize("dedupe", [True, False])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda: shutil.rmtree(staged()[0].parent),
        lambda: staged()[0].unlink(),
        lambda: staged()[0].write_bytes(bytes(staged()[0].stat().st_size)),
    ],
    ids=["all vanish", "one vanishes", "one is zeroed"],
)
def test_lost_batches_are_written_again_after_a_recovery(spoil, dedupe):
    stage = remembering(Declared)
    put("in/a.jl", urls(0))
    run(stage)
    put("in/b.jl", urls(1, 2, 3, 4))
    killed_after("committed", stage, default_filesize=2, dedupe=dedupe)
    spoil()
    for _ in range(2):
        with pytest.raises(StateError, match="issuary recover"):
            run(stage, dedupe=dedupe)
    assert names("in") == ["b.jl"]
    assert issuary("recover", "out").returncode == 0
    run(stage, dedupe=dedupe)
    assert written() == ["0", "1", "2", "3", "4"]


def test_a_batch_that_a_second_run_published_before_it_was_killed_too_was_not_lost():
    put("in/a.jl", urls(1))
    killed_after("committed", Declared)
    killed_after("published", Declared, inputs=0)
    assert written() == ["1"]
    shutil.rmtree("out")
    run(Declared)
    assert names("in") == []
    assert written() == []


def test_a_bucket_that_is_emptied_in_mid_run_is_noticed(buckets):
    def empty_bucket(step):
        if step == "committed":
            buckets.buckets["theirs"].clear()

    put("in/a.jl", urls(1))
    issuer = Declared(["--output-folder", "s3://theirs/out"])
    issuer._stage_driver.on_step = empty_bucket
    with pytest.raises(StateError, match="vanished"):
        issuer.run()
    issuary("recover", "in.state", check=True)
    run(Declared, output_folder="s3://theirs/out")
    assert urls_in("s3://theirs/out") == ["1"]


def test_batches_that_are_still_at_their_destination_were_not_lost():
    put("in/a.jl", urls(1))
    killed_after("published", Declared)
    shutil.rmtree(head_path().with_name("staging"))
    run(Declared)
    assert written() == ["1"]


def test_a_person_can_say_that_the_batches_arrived():
    put("in/a.jl", urls(1))
    killed_after("published", Declared)
    shutil.rmtree(head_path().with_name("staging"))
    shutil.rmtree("out")
    with pytest.raises(StateError, match="--arrived"):
        run(Declared)
    issuary("recover", "out", "--arrived", check=True)
    run(Declared)
    assert names("in") + names("out") == []


def test_a_history_without_its_head_is_an_error():
    put("in/a.jl", urls(1))
    run(remembering(Declared))
    head_path().unlink()
    with pytest.raises(StateError, match=r"head\.json is gone"):
        run(remembering(Declared))


def test_a_changed_digit_in_the_head_is_an_error():
    put("in/a.jl", urls(1))
    run(Declared)
    head_path().write_text(head_path().read_text().replace('"read":1', '"read":7'))
    with pytest.raises(StateError, match="checksum"):
        run(Declared)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.999])
@pytest.mark.parametrize("checked_at_once", [0, 1 << 30])
def test_zeroed_bytes_in_a_segment_are_an_error(share, checked_at_once, monkeypatch):
    monkeypatch.setattr(limits, "checked_segment_bytes", checked_at_once)
    put("in/a.jl", urls(*range(20_000)))
    run(remembering(Declared))
    shutil.rmtree("out")
    with head_path().parent.joinpath(head()["ids"][0]["name"]).open("r+b") as segment:
        segment.seek(int(share * (segment.seek(0, 2) - 4096)))
        segment.write(bytes(4096))
    put("in/b.jl", urls(*range(20_000)))
    with pytest.raises(StateError, match="--restart"):
        run(remembering(Declared))
    assert names("out") == []


def test_a_changed_keyword_in_the_carry_is_an_error():
    put("in/a.jl", urls(1) + urls(1, search_keywords=["kettle"]))
    killed_after("committed", Declared, separate_output_by_source=False)
    (carry,) = Path(head_path().with_name("carry")).iterdir()
    carry.write_bytes(carry.read_bytes().replace(b"kettle", b"kittle"))
    with pytest.raises(StateError, match="checksum"):
        run(Declared)


def test_a_disk_that_is_wiped_during_a_commit_is_named_and_nothing_is_lost(monkeypatch):
    def adopt_and_wipe(self, local_path, path, adopt=Stores.adopt, **options):
        adopt(self, local_path, path, **options)
        if "/records/" in path:
            os.unlink(local_path)

    put("in/a.jl", urls(1))
    with monkeypatch.context() as patched, pytest.raises(StorageError, match="Cannot read"):
        patched.setattr(Stores, "adopt", adopt_and_wipe)
        run(Declared, track_changes=True)
    run(Declared, track_changes=True)
    assert written() == ["1"]
