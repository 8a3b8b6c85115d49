"""The end of a crawl travels down a pipeline, so that each later stage and slot judges it on the same evidence."""

from pathlib import Path

import pytest
from crawl_support import command, dearer, products, release, reports, skus, take_changes
from support import Declared, in_cycles, killed_after, names, put, remembering, run

from issuary.errors import ConfigurationError
from shub_workflow.issuer import IssuerScriptWithSCJobInput, hash_mod
from shub_workflow.testing import CRASH_POINTS

ALL = products(100)
SPLITTING = {"id_field": "sku", "output_folder": "split", "parallel_outputs": 2, "dedupe": False}
TRACKING = {"id_field": "sku", "input_folder": "split", "track_changes": True}


def track(*slots, **settings):
    for slot in slots or "01":
        run(Declared, "--input-slot", slot, **TRACKING | settings)
    return take_changes()


def split(records):
    put("in/crawl.jl", records)
    run(Declared, **SPLITTING)


def standings():
    """The verdict and the outcome of each slot's last round."""
    by_slot = {report["stage"]: (report["verdict"], report["outcome"]) for report in reports()}
    return list(by_slot.values())


@pytest.fixture
def first_day():
    split(ALL)
    track()
    split(ALL)
    assert track() == []


def in_slot(slot, records=ALL):
    return [record for record in records if hash_mod(record["sku"], 2) == slot]


def test_stages_that_are_run_by_hand_hear_of_a_failed_job(cloud):
    def day(records, outcome):
        cloud.finished_job(records, "catalogue", outcome)
        run(
            IssuerScriptWithSCJobInput, "class:ShopSpider", **SPLITTING | {"output_folder": "in", "parallel_outputs": 1}
        )
        run(Declared, **SPLITTING)
        return skus(track(), "gone")

    assert [day(ALL, "finished"), day(ALL[:97], "failed")] == [[], []]
    assert standings() == [("incomplete", "published")] * 2
    assert day(ALL[:99], "finished") == [99]


def test_two_crawls_that_wait_are_two_rounds(first_day):
    split(dearer(99))
    split(dearer(99, by=2))
    delivered = track()
    assert (len(skus(delivered, "changed")), skus(delivered, "gone")) == (198, [99])
    assert {record["sku"]: record["price"] for record in delivered}["P0"] == 12


def test_a_round_stays_open_while_the_stage_before_is_in_mid_crawl(first_day):
    put("in/1.jl", ALL[:95])
    put("in/2.jl", ALL[95:99])
    run(Declared, max_inputs_per_loop=1, **SPLITTING)
    assert track() == []
    run(Declared, **SPLITTING)
    assert skus(track(), "gone") == [99]


def test_a_batch_that_never_arrived_makes_the_crawl_incomplete(first_day):
    put("in/crawl.jl", ALL)
    run(Declared, default_filesize=5, **SPLITTING)
    Path("split", names("split")[0]).unlink()
    assert track() == []
    assert standings() == [("incomplete", "published")] * 2


@pytest.mark.parametrize("step", CRASH_POINTS)
def test_a_mark_outlives_a_kill_of_its_writer(first_day, step):
    put("in/crawl.jl", dearer(99))
    killed_after(step, Declared, **SPLITTING)
    delivered = track()
    run(Declared, **SPLITTING)
    delivered += track()
    assert (skus(delivered, "changed"), skus(delivered, "gone")) == (list(range(99)), [99])
    assert command("report", "out")[0] == 0


def test_slots_get_one_verdict_however_the_loss_is_spread(first_day):
    split(dearer([int(record["sku"][1:]) for record in in_slot(0)[:5] + in_slot(1)[:40]]))
    assert track(hold_until_checked=True) == []
    assert standings() == [("incomplete", "held")] * 2


def test_a_slot_that_gets_nothing_of_a_crawl_shares_its_verdict(first_day):
    split(in_slot(1)[:30])
    assert track() == []
    assert standings() == [("incomplete", "published")] * 2


def test_a_slot_delivers_once_the_other_has_caught_up(first_day):
    split(dearer(100))
    assert track("0") == []
    assert len(track("1")) == 100


def test_one_decision_covers_all_slots(first_day):
    split(products(100, price=0))
    assert track() == []
    released = release(place=Path("out.state", names("out.state")[0]))
    assert (released.status, len(released.records)) == (0, 100)


def test_a_stage_that_drops_repeats_passes_on_each_crawl_whole():
    for records in (ALL, dearer(99)):
        put("in/crawl.jl", records + records)
        run(Declared, **SPLITTING | {"dedupe": True})
        delivered = track()
    assert (len(skus(delivered, "changed")), skus(delivered, "gone")) == (99, [99])


def test_a_tracker_refuses_to_follow_a_stage_that_remembers_ids():
    put("in/crawl.jl", ALL)
    run(remembering(Declared, folders=("split",)), **SPLITTING | {"dedupe": True})
    with pytest.raises(ConfigurationError, match="Set dedupe = False"):
        track()


def test_a_looping_tracker_that_no_mark_reaches_refuses_to_start():
    put("in/crawl.jl", ALL)
    with pytest.raises(ConfigurationError, match="nothing tells it when a crawl has ended"):
        in_cycles(lambda _: None, id_field="sku", track_changes=True)
    assert names("in") == ["crawl.jl"]
