"""Which spider jobs are one crawl, and what a job that fell short does to it."""

import time

import pytest
from crawl_support import command, dearer, products, release, reports, skus, take_changes, verdicts
from support import run

from issuary import _clock
from shub_workflow.issuer import IssuerScriptWithSCJobInput

ALL = products(100)


class Tracker(IssuerScriptWithSCJobInput):
    output_folder = "out"
    id_field = "sku"
    track_changes = True


def track(**settings):
    """The records that are delivered."""
    run(Tracker, "class:ShopSpider", **settings)
    return take_changes()


def gone(**settings):
    return skus(track(**settings), "gone")


def prices_of(records):
    return {record["sku"]: record["price"] for record in records if record.get("_change") != "gone"}


@pytest.fixture
def first_day(cloud):
    cloud.finished_job(ALL, "catalogue")
    track()


# Jobs that fell short


@pytest.mark.parametrize(
    ("outcome", "stats"),
    [
        ("banned", {}),
        ("cancelled (watchdog)", {}),
        ("cancelled (24h limit)", {}),
        ("zyte_api_suspended_account", {}),
        ("finished", {"finish_reason_error": True}),
    ],
)
def test_a_job_that_did_not_finish_removes_nothing(cloud, first_day, outcome, stats):
    cloud.finished_job(dearer(99), "catalogue", outcome, meta={"scrapystats": stats})
    assert [record["_change"] for record in track()] == ["changed"] * 99
    assert verdicts() == {"shop": "incomplete"}


def test_an_outcome_that_the_user_lists_is_complete(cloud, first_day):
    cloud.finished_job(ALL[:99], "catalogue", "last_page")
    assert gone(complete_outcomes=("last_page",)) == [99]


def test_one_lost_page_among_thousands_only_delays_removals(cloud, first_day):
    stats = {"response_received_count": 5000, "httperror/response_ignored_status_count/403": 1}
    days = []
    for _ in range(3):
        cloud.finished_job(ALL[:99], "catalogue", meta={"scrapystats": stats})
        days.append((gone(), command("report", "out")[0]))
    assert days == [([], 0), ([], 0), ([99], 0)]


def test_a_failed_job_counts_although_the_script_lists_its_own_inputs(cloud, first_day):
    failed = cloud.finished_job(ALL[:99], "catalogue", "failed")

    def get_new_inputs(self):
        for name, arguments in Tracker.get_new_inputs(self):
            if name == failed.key:
                yield name, arguments

    assert gone(get_new_inputs=get_new_inputs) == []
    assert verdicts() == {"shop": "incomplete"}


def test_a_failed_spider_counts_only_against_its_own_source(cloud):
    for outcome, last in (("finished", 100), ("failed", 99)):
        cloud.finished_job(products(last), "catalogue", outcome)
        cloud.finished_job(products(range(100, 100 + last)), "outlet")
        removed = gone()
    assert (removed, verdicts()) == ([199], {"shop": "incomplete", "outlet": "ok"})


@pytest.mark.parametrize("is_tracked_between", [False, True])
def test_a_retry_that_finished_makes_up_for_its_job(cloud, is_tracked_between):
    cloud.finished_job(ALL[:60], "catalogue")
    cloud.finished_job(ALL[60:], "offers")
    track()
    cloud.finished_job(ALL[:60], "catalogue")
    failed = cloud.finished_job(ALL[60:70], "offers", "failed")
    assert not is_tracked_between or gone() == []
    cloud.finished_job(ALL[60:99], "offers", add_tag=[f"RETRIED_FROM={failed.key}"])
    assert (gone(), verdicts()) == ([99], {"shop": "ok"})


def test_a_spider_that_had_no_job_today_delays_its_sources_removals(cloud):
    cloud.finished_job(ALL[:95], "catalogue")
    cloud.finished_job(ALL[95:], "offers")
    track()
    cloud.finished_job(ALL[:95], "catalogue")
    assert gone() == []


@pytest.mark.parametrize("outcome", ["failed", "finished"])
def test_a_round_of_another_source_does_not_hide_an_empty_crawl(cloud, outcome):
    def consume(*job):
        cloud.finished_job(*job)
        run(Tracker, "class:ShopSpider", track_changes=False, check_rounds=True)
        return command("report", "out")[0]

    assert [consume(ALL, "outlet"), consume([], "outlet", outcome), consume(ALL, "catalogue")] == [0, 3, 3]
    assert consume(ALL, "outlet") == 0


def test_a_source_whose_spider_gives_only_filtered_items_needs_a_person(cloud):
    def process_item(self, item, name):
        if item["sku"] != "AD":
            Tracker.process_item(self, item, name)

    for records in (ALL, []):
        cloud.finished_job([{"sku": "AD"}, *records], "outlet")
        assert gone(process_item=process_item) == []
    assert verdicts() == {"outlet": "incomplete"}
    assert release("--accept").gone == list(range(100))


def test_accepting_a_crawl_does_not_accept_the_round_after_it(cloud):
    # With a writer of its own, the stage follows a decision only in its next run.
    own = {"on_published": lambda self, path: None}
    cloud.finished_job(ALL, "catalogue")
    cloud.finished_job(ALL[:40], "catalogue", "failed")
    track(**own)
    assert release("--accept").status == 0
    cloud.finished_job(ALL[:1], "catalogue", "failed")
    assert set(gone(**own)) <= set(range(40, 100))
    assert verdicts() == {"shop": "incomplete"}


# Sources that a hook sets


def in_another_source(self, item, name):
    Tracker.process_item(self, item | {"source": "de"}, name)


@pytest.mark.parametrize("items", [products([98]), []], ids=["with items", "without"])
def test_a_failed_job_counts_against_the_source_that_a_hook_sets(cloud, items):
    cloud.finished_job(ALL, "catalogue")
    track(process_item=in_another_source)
    cloud.finished_job(ALL[:98], "catalogue")
    cloud.finished_job(items, "offers", "failed")
    assert gone(process_item=in_another_source) == []
    cloud.finished_job(ALL[:98], "catalogue")
    cloud.finished_job(products([98]), "offers")
    assert gone(process_item=in_another_source) == [99]
    assert command("report", "out")[0] == 0


def test_the_round_of_a_source_that_a_hook_sets_waits_for_all_jobs(cloud):
    cloud.finished_job(products(2), "catalogue")
    track(process_item=in_another_source)
    cloud.finished_job(products(1), "catalogue")
    cloud.job("offers", "running")
    assert gone(process_item=in_another_source) == []


# Where a crawl ends


@pytest.mark.parametrize("state", ["pending", "running"])
def test_a_round_waits_for_the_jobs_of_its_source(cloud, state):
    cloud.finished_job(products([1, 2, 3]), "catalogue")
    cloud.finished_job(products([4, 5]), "outlet")
    track()
    cloud.finished_job(products([1]), "catalogue")
    cloud.finished_job(products([4]), "outlet")
    slow = cloud.job("offers", state)
    assert gone() == [5]
    cloud.finish(slow, products([2]))
    assert gone() == [3]


def test_a_round_waits_for_a_job_that_finished_after_the_listing(cloud):
    def finish_another(issuer):
        cloud.finished_job(products([1]), "offers")
        Tracker.on_close(issuer)

    cloud.finished_job(products(2), "catalogue")
    track()
    cloud.finished_job(products(1), "catalogue")
    assert track(on_close=finish_another) + track() == []


def test_the_jobs_of_two_days_are_two_crawls_and_the_newer_wins(cloud, first_day):
    cloud.finished_job(dearer(99), "catalogue")
    cloud.finished_job(dearer(99, by=2), "catalogue")
    delivered = track()
    assert (prices_of(delivered), skus(delivered, "gone")) == (prices_of(dearer(99, by=2)), [99])
    assert [report["records"] for report in reports()] == [100, 99, 99]


@pytest.mark.parametrize("tuesdays_rise", [0, 1])
def test_the_newer_wins_also_if_each_days_job_has_its_date_as_an_argument(cloud, first_day, tuesdays_rise):
    cloud.finished_job(dearer(100, by=tuesdays_rise), "catalogue", job_args={"day": "tue"})
    cloud.finished_job(dearer(100, by=2), "catalogue", job_args={"day": "wed"})
    assert prices_of(track()) == prices_of(dearer(100, by=2))


def test_each_run_of_a_pipelines_manager_is_a_crawl_whatever_its_arguments(cloud, first_day):
    for run_id, outcome, records in (("a", "failed", ALL[:5]), ("b", "finished", ALL[:99])):
        tags = ["FLOW_ID=shop", f"FLOW_RUN={run_id}"]
        cloud.finished_job(records, "catalogue", outcome, job_args={"site": run_id}, add_tag=tags)
    assert gone() == [99]
    assert [report["verdict"] for report in reports()] == ["ok", "incomplete", "ok"]


def test_an_old_job_that_is_read_late_changes_nothing(cloud, first_day):
    old = cloud.finished_job(dearer(100), "catalogue", add_tag=["CONSUMED=True"])
    cloud.finished_job(dearer(99, by=2), "catalogue")
    track()
    old.update_tags(remove=["CONSUMED=True"])
    assert track() == []


def test_a_daily_round_waits_for_a_job_that_runs_past_midnight(cloud, monkeypatch):
    def track_at(hours_after_midnight):
        monkeypatch.setattr(_clock, "offset", -time.time() % 86_400 + hours_after_midnight * 3600)
        return gone(round_ends="day")

    monkeypatch.setattr(_clock, "offset", -86_400)
    cloud.finished_job(ALL[:85], "catalogue")
    cloud.finished_job(ALL[85:], "offers")
    track(round_ends="day")
    monkeypatch.setattr(_clock, "offset", 0)
    assert len(track(round_ends="day")) == 100

    cloud.finished_job(ALL[:85], "catalogue")
    slow = cloud.job("offers", "running")
    track(round_ends="day")
    assert (track_at(1), len(reports())) == ([], 1)
    cloud.finish(slow, ALL[85:99])
    assert track_at(2) == [99]
