"""Products on pages that a spider did not get have not gone, although Scrapy calls its job finished."""

import json
import subprocess
import sys

import pytest
from cloud_support import outcome_of
from support import ROOT, output, run, urls

from issuary._cloud.gaps import Gap, GapRule, errors_logged_by, gap_in
from shub_workflow.issuer import IssuerScriptWithSCJobInput

REFUSED = "httperror/response_ignored_status_count/"
CHOKING = """
class Choking:
    def process_item(self, item):
        raise ValueError
"""


@pytest.fixture(scope="module")
def crawls(tmp_path_factory):
    command = [sys.executable, ROOT / "tests/lossy_crawls.py"]
    return json.loads(subprocess.check_output(command, cwd=tmp_path_factory.mktemp("crawls"), env={}, timeout=120))


def gap_of(crawl, **rule):
    job = {"key": "1/2/3", "close_reason": crawl["stats"]["finish_reason"], "scrapystats": crawl["stats"]}
    return gap_in(job, GapRule(**rule), lambda: crawl["errors"])


@pytest.mark.parametrize(
    "name",
    ["healthy", "retried", "robots refused", "robots silent", "404 retried", "files", "complaint", "zyte sessions"],
)
def test_a_crawl_that_got_its_pages_in_the_end_leaves_no_gap(crawls, name):
    assert crawls[name]["stats"]["item_scraped_count" if name != "complaint" else "log_count/ERROR"] > 0
    assert gap_of(crawls[name]) is None


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("each way", "4 of 6 pages (1 with status 403, 1 with status 503, 1 with no answer, 1 whose callback raised)"),
        ("errbacks", "3 of 5 pages (1 with status 403, 1 with status 503, 1 with no answer)"),
        ("no retries", "2 of 3 pages (1 with status 503, 1 with no answer)"),
        ("no retry left", "2 of 3 pages (1 with status 503, 1 with no answer)"),
        ("browser", "2 of 3 pages (2 with no answer)"),
        ("broken gzip", "1 of 2 pages (1 with no answer)"),
        ("pipeline", "1 of 3 pages (1 where an item pipeline raised)"),
        ("zyte", "2 of 3 pages (2 with no answer)"),
        ("captcha", "(1 given up after retries)"),
        ("zyte sessions given up", "(1 with no answer)"),
    ],
)
def test_each_lost_page_is_counted_once(crawls, name, loss):
    gap = gap_of(crawls[name])
    assert gap.reason.endswith(loss)
    assert not gap.is_small


def test_an_exception_among_the_start_requests_leaves_a_gap_of_unknown_size(crawls):
    assert not gap_of(crawls["start"], max_lost_pages=100).is_small
    # Scrapy 2.11 calls that job finished, and only logs the exception.
    old = {"finish_reason": "finished", "log_count/ERROR": 1}
    gap = gap_of({"stats": old, "errors": ["[scrapy.core.engine] Error while obtaining start requests"]})
    assert gap == Gap("job 1/2/3 raised an exception while it made its start requests", is_small=False)


def test_up_to_two_percent_of_the_pages_are_a_few_unless_a_number_is_set(crawls):
    assert gap_of(crawls["one of 50"]) == Gap("job 1/2/3 lost 1 of 50 pages (1 with status 403)", is_small=True)
    assert not gap_of(crawls["one of 49"]).is_small
    assert not gap_of(crawls["one of 50"], max_lost_pages=0).is_small
    assert gap_of(crawls["each way"], max_lost_pages=4).is_small
    assert gap_of(crawls["each way"], max_lost_pages=3).reason.endswith(", and max_lost_pages is 3")


@pytest.mark.parametrize("name", ["healthy", "retried", "robots silent", "each way", "no retries", "zyte"])
def test_the_log_is_not_fetched_if_the_stats_explain_its_errors(crawls, name):
    job = {"key": "1/2/3", "close_reason": "finished", "scrapystats": crawls[name]["stats"]}
    assert gap_in(job, GapRule(), lambda: pytest.fail("The log was fetched.")) == gap_of(crawls[name])


@pytest.mark.parametrize(
    ("outcome", "stats", "reason"),
    [
        ("finished", None, None),
        ("last_page", {"finish_reason": "last_page", "finish_reason_error": False}, None),
        ("banned", None, "banned"),
        ("cancelled (24h limit)", {"finish_reason": "shutdown"}, "cancelled (24h limit)"),
        ("closespider_itemcount", None, "closespider_itemcount"),
        (None, None, "no_reason"),
        ("finished", {"finish_reason": "shutdown"}, "shutdown"),
        ("finished", {"finish_reason_error": True}, "finished, but Scrapy marked it as failed"),
        ("last_page", {"finish_reason_error": True}, "last_page, but Scrapy marked it as failed"),
    ],
)
def test_only_a_job_that_finished_or_has_a_listed_outcome_is_complete(outcome, stats, reason):
    gap = gap_in({"key": "1/2/3", "close_reason": outcome, "scrapystats": stats}, GapRule(["last_page"]), list)
    assert gap == (reason and Gap(f"job 1/2/3 ended as {reason}", is_small=False))


def test_the_errors_of_a_job_in_the_cloud_tell_of_a_pipeline_that_raised(cloud):
    cloud.add_script("choking.py", CHOKING)
    job = cloud.project.jobs.run("plain", job_settings={"ITEM_PIPELINES": {"choking.Choking": 1}})
    assert outcome_of(job) == "finished"
    [row] = cloud.project.jobs.iter(meta=["close_reason", "scrapystats"])
    errors = list(errors_logged_by(cloud.client(), job.key))
    assert len(errors) == 1
    assert gap_in(row, GapRule(), lambda: errors).reason.endswith("(1 where an item pipeline raised)")
    assert list(errors_logged_by(cloud.client(), f"{cloud.project_id}/9/9")) == []


def gone_after_a_job_with(cloud, stats, **settings):
    for items, meta in (urls(1, 2), {}), (urls(1), {"scrapystats": stats}):
        cloud.finished_job(items, "catalogue", meta=meta)
        tracking = {"output_folder": "out", "id_field": "url", "track_changes": True, **settings}
        run(IssuerScriptWithSCJobInput, "spider:catalogue", **tracking)
    return [record["url"] for record in output() if record["_change"] == "gone"]


def test_lost_pages_withhold_removals(cloud, crawls, log):
    assert gone_after_a_job_with(cloud, crawls["each way"]["stats"]) == []
    assert "lost 4 of 6 pages" in log.text


@pytest.mark.parametrize("stats", [{REFUSED + "404": 3, REFUSED + "410": 1}, None])
def test_ids_go_if_their_pages_are_no_more(cloud, stats):
    assert gone_after_a_job_with(cloud, stats) == ["2"]


def test_a_loss_that_is_allowed_delays_removals_and_raises_no_alarm(cloud, log):
    assert gone_after_a_job_with(cloud, {REFUSED + "403": 2}, max_lost_pages=2) == []
    assert "ERROR" not in log.text
