"""A job that ends as `shutdown` or `banned` is a success for a manager's hooks and routes, but not for its flow."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from manager_support import Held, closed, cycle, end, listed, mocked, started
from support import ROOT

from shub_workflow.crawl import CrawlManager, GeneratorCrawlManager
from shub_workflow.graph import GraphManager
from shub_workflow.graph.task import SpiderTask

CUT_SHORT = "jobs_cut_short"
FLOW = "--flow-id", "f"
PROGRAM = """
from manager_support import Held
from shub_workflow.crawl import CrawlManager

class Crawl(Held, CrawlManager):
    def running_job_hook(self, jobkey):
        self.get_job(jobkey).finish(close_reason="shutdown")

Crawl().run()
"""


def single(**members):
    return type("Single", (Held, CrawlManager), {"spider": "plain", **members})


def generator(**members):
    members = {"spider": "plain", "MAX_RETRIES": 1, "set_parameters_gen": lambda self: [{}], **members}
    return type("Generator", (Held, GeneratorCrawlManager), members)


def graph(on_finish=None):
    def configure_workflow(self):
        first = SpiderTask("A", "plain", on_finish=on_finish)
        first.add_next_task(SpiderTask("B", "offers"))
        return [first]

    return type("Graph", (Held, GraphManager), {"configure_workflow": configure_workflow})


def ended_after(outcomes, kind, *argv):
    """The closed manager, whose jobs have ended with these outcomes in turn, and were all that it started."""
    manager = mocked(kind, *argv)
    manager.finish = Mock()
    manager.outcomes.update({f"1/1/{number}": outcome for number, outcome in enumerate(outcomes, 1)})
    for _ in outcomes:
        assert cycle(manager) is True
    assert cycle(manager) is False
    assert manager.schedule_spider.call_count == len(outcomes)
    closed(manager)
    return manager


@pytest.mark.parametrize("kind", [single, generator])
@pytest.mark.parametrize(
    "outcome",
    ["shutdown", "start_error", "closespider_errorcount", "banned", "cancelled (24h limit)", "zyte_api_bad_key"],
)
def test_the_hook_for_a_success_is_called_but_the_flow_is_not_good(kind, outcome, log):
    manager = ended_after([outcome], kind(finished_ok_hook=Mock(), bad_outcome_hook=Mock()))
    manager.finished_ok_hook.assert_called_once()
    manager.bad_outcome_hook.assert_not_called()
    assert manager.get_close_reason() == CUT_SHORT
    assert manager.stats.get_value("workflow/jobs_cut_short") == 1
    assert f"Cut short: job 1/1/1 of plain ended with {outcome!r}" in log.text


@pytest.mark.parametrize("outcome", ["closespider_itemcount", "closespider_timeout", "closespider_pagecount", "done"])
def test_a_limit_or_a_projects_own_reason_is_a_success(outcome):
    assert ended_after([outcome], generator()).get_close_reason() == "finished"
    assert ended_after([outcome, "finished"], graph(), "--root-jobs").get_close_reason() == "finished"


def test_a_script_has_the_last_word_through_failed_outcomes():
    assert ended_after(["cancelled"], generator(base_failed_outcomes=["failed"])).get_close_reason() == "finished"
    retrying = generator(base_failed_outcomes=["banned"])
    assert ended_after(["banned", "finished"], retrying).get_close_reason() == "finished"


@pytest.mark.parametrize("outcome", ["shutdown", CUT_SHORT])
def test_a_graph_goes_on_after_it_and_is_not_good(outcome):
    assert ended_after([outcome, "finished"], graph(), "--root-jobs").get_close_reason() == CUT_SHORT


def test_a_retry_by_a_route_makes_up_for_it():
    manager = ended_after(["banned", "finished", "finished"], graph({"banned": ["retry"]}), "--root-jobs")
    assert manager.get_close_reason() == "finished"


@pytest.mark.parametrize(("spider", "reason"), [("plain", "finished"), ("offers", CUT_SHORT)])
def test_only_a_job_of_the_same_spider_makes_up_for_it_also_after_a_resume(cloud, spider, reason):
    def follow_up(self, _, outcome, override, jobkey):
        if outcome == "banned":
            self.add_job(spider, {"tags": override["tags"], "spider_args": {"proxy": "other"}})

    cycle(manager := started(kind := generator(finished_ok_hook=follow_up), *FLOW))
    for outcome in ("banned", "finished"):
        end(cloud, listed(cloud, "key")[-1], outcome)
        cycle(manager)
    assert closed(manager) == reason
    assert cycle(resumed := started(kind, *FLOW)) is False
    assert closed(resumed) == reason


@pytest.mark.parametrize(("kind", "argv"), [(single, ()), (generator, ()), (graph, ("-s", "B"))])
@pytest.mark.parametrize(("outcome", "stats"), [("shutdown", {}), ("blocked", {"finish_reason_error": True})])
def test_a_resumed_flow_is_no_better(cloud, kind, argv, outcome, stats):
    cycle(manager := started(kind(), *FLOW, *argv))
    end(cloud, *listed(cloud, "key"), outcome, scrapystats=stats)
    for one in (manager, started(kind(), *FLOW, *argv)):
        assert cycle(one) is False
        assert closed(one) == CUT_SHORT
    assert len(listed(cloud, "key")) == 1


def test_the_program_exits_with_3(cloud, monkeypatch):
    Path("crawl.py").write_text(PROGRAM)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    assert subprocess.run([sys.executable, "crawl.py", "plain"]).returncode == 3
