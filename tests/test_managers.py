"""What all managers share: names, owned jobs, resuming, and the verdict on a flow."""

import subprocess
import sys
from unittest.mock import Mock, patch

import pytest
from cloud_support import make_project, outcome_of
from manager_support import HELD, Held, cycle, end, started
from support import issuary, script

from issuary._cloud import jobs
from shub_workflow.base import CachedFinishedJobsMixin, WorkFlowManager
from shub_workflow.utils.contexts import script_args

OURS = ["FLOW_ID=f", "PARENT_NAME=manager"]


class Nameless(WorkFlowManager):
    def workflow_loop(self):
        return True


class Manager(Held, Nameless):
    def __init__(self, argv):
        super().__init__(argv)
        self.resumed = []

    def resume_running_job_hook(self, job):
        self.resumed.append(("running", job["key"]))

    def resume_finished_job_hook(self, job):
        self.resumed.append(("finished", job["key"]))


def keys(rows):
    return [row["key"] for row in rows]


def test_without_a_name_attribute_the_name_is_the_first_argument(capsys):
    with script_args(["nightly", "--project-id", "1"]):
        assert Nameless().name == "nightly"
    with pytest.raises(SystemExit):
        Nameless(["--project-id", "1"])
    assert "required: name" in capsys.readouterr().err


def test_the_own_jobs_tags_are_read_off_the_cloud_too():
    with patch.object(Nameless, "get_job_tags", side_effect=[["FLOW_ID=tagged"], []]):
        assert Nameless(["n", "--project-id", "1", "--flow-id", "typed"]).flow_id == "tagged"


def test_each_manager_has_its_own_list_of_failed_outcomes():
    Manager(["--project-id", "1"]).failed_outcomes.append("banned")
    assert Manager(["--project-id", "1"]).failed_outcomes == list(Manager.base_failed_outcomes)


def test_the_limit_comes_from_the_option():
    assert Manager(["--project-id", "1"]).max_running_jobs == 1000
    assert Manager(["--project-id", "1", "--max-running-jobs", "3"]).max_running_jobs == 3


class TestOwnedJobs:
    @pytest.fixture
    def children(self, cloud):
        tags = OURS, ["FLOW_ID=other", "PARENT_NAME=manager"], ["FLOW_ID=f", "PARENT_NAME=other"]
        return [cloud.job(add_tag=some).key for some in tags]

    def test_they_have_its_flow_and_its_name(self, children):
        assert keys(Manager(["--flow-id", "f"]).get_owned_jobs(state="finished", meta=["spider"])) == children[:1]

    def test_those_of_all_flows_can_be_acquired(self, children, monkeypatch):
        monkeypatch.setattr(Manager, "acquire_all_jobs", True)
        assert started(Manager).resumed == [("finished", children[1]), ("finished", children[0])]

    def test_finished_ones_can_be_left_out(self, children, monkeypatch):
        assert keys(Manager(["--flow-id", "f"]).get_finished_owned_jobs()) == children[:1]
        monkeypatch.setattr(Manager, "dont_acquire_finished_jobs", True)
        assert keys(Manager(["--flow-id", "f"]).get_finished_owned_jobs()) == []

    @pytest.mark.parametrize("filters", [{}, {"state": "running", "has_tag": ["a"]}])
    def test_a_state_is_required_and_a_tag_refused(self, filters):
        with pytest.raises(AssertionError, match="needs `state`, and takes no `has_tag`"):
            Manager(["--project-id", "1"]).get_owned_jobs(**filters)

    def test_a_run_of_a_flow_owns_only_its_own_jobs(self, children, cloud):
        key = started(Manager, "--flow-id", "f", "-t", "FLOW_RUN=1").schedule_spider("plain")
        assert started(Manager, "--flow-id", "f", "-t", "FLOW_RUN=1").resumed == [("running", key)]
        assert started(Manager, "--flow-id", "f", "-t", "FLOW_RUN=2").resumed == []

    def test_a_manager_passes_its_own_jobs_run_on(self, cloud, monkeypatch):
        monkeypatch.setenv("SHUB_JOBKEY", cloud.job("py:wait.py", "running", add_tag=["FLOW_RUN=1"]).key)
        manager = started(Manager)
        assert "FLOW_RUN=1" in manager.get_job_tags(manager.schedule_spider("plain"))


class TestResuming:
    def test_a_generated_flow_id_needs_no_search(self, cloud):
        assert not started(Manager).is_resumed
        assert cloud.wrapper.requests == []

    def test_a_flow_id_from_the_scripts_own_hook_is_searched_for(self, cloud, monkeypatch):
        cloud.job(add_tag=OURS)
        monkeypatch.setattr(Manager, "generate_flow_id", lambda manager: "f")
        assert started(Manager).is_resumed

    def test_another_managers_flow_is_not_resumed(self, cloud):
        cloud.job("py:wait.py", add_tag=["FLOW_ID=f", "NAME=other"])
        assert not started(Manager, "--flow-id", "f").is_resumed

    def test_children_alone_are_enough_and_reach_the_hooks_in_order(self, cloud):
        old, new, running = (cloud.job(state=s, add_tag=OURS).key for s in ("finished", "finished", "running"))
        assert started(Manager, "--flow-id", "f").resumed == [
            ("running", running),
            ("finished", new),
            ("finished", old),
        ]

    def test_a_child_that_ends_between_the_two_lists_is_resumed_once(self, cloud):
        key = cloud.job(state="running", add_tag=OURS).key
        cloud.wrapper.before_forwarding = lambda path: "running" not in path and end(cloud, key)
        assert started(Manager, "--flow-id", "f").resumed == [("running", key)]

    def test_a_child_that_starts_running_between_two_pages_is_not_missed(self, cloud, monkeypatch):
        monkeypatch.setattr(jobs, "PAGE_SIZE", 3)
        oldest, *others = (cloud.job(state="running", add_tag=OURS, n=n) for n in range(6))
        rows = Manager(["--flow-id", "f"]).get_owned_jobs(state=["running", "finished"])
        first = next(rows)
        oldest.finish()
        assert sorted(keys([first, *rows])) == [job.key for job in (oldest, *others)]

    def test_the_earlier_jobs_tags_pass_on_but_for_those_of_one_job(self, cloud, monkeypatch):
        earlier = ["FLOW_ID=f", "NAME=manager", "DAY=3", "plain", "a=b=c", "TASK_ID=x", "WATCHDOG_CHECKED=True"]
        cloud.job("py:wait.py", add_tag=[*earlier, "ClonedTo=1/1/1"])
        monkeypatch.setenv("SHUB_JOBKEY", cloud.job("py:wait.py", "running", add_tag=["FLOW_ID=f", "TASK_ID=y"]).key)
        manager = started(Manager)
        assert manager.is_resumed
        assert manager.get_job_tags() == ["FLOW_ID=f", "TASK_ID=y", "NAME=manager", "DAY=3"]

    def test_the_earlier_job_may_be_in_another_project_than_its_children(self, cloud, monkeypatch):
        cloud.job("py:wait.py", add_tag=["FLOW_ID=f", "NAME=manager", "DAY=3"])
        monkeypatch.setenv("SHUB_JOBKEY", cloud.job("py:wait.py", "running", add_tag=["FLOW_ID=f"]).key)
        cloud.use_new_project()
        child = cloud.job(add_tag=OURS).key
        manager = started(Manager, "--project-id", str(cloud.project_id))
        assert manager.resumed == [("finished", child)]
        assert "DAY=3" in manager.get_job_tags()

    def test_it_takes_three_lists_whose_rows_may_be_bare(self):
        manager = Manager(["--flow-id", "f", "--project-id", "1"])
        lists = [{"tags": ["FLOW_ID=f", "NAME=manager", "A=b"]}], [{"key": "1/1/2", "tags": OURS}], []
        manager.get_jobs, manager.add_job_tags = Mock(side_effect=lists), Mock()
        manager._on_start()
        assert manager.resumed == [("running", "1/1/2")]
        manager.add_job_tags.assert_called_once_with(tags=["FLOW_ID=f", "NAME=manager", "A=b"])


class TestWaiting:
    def test_it_returns_once_all_have_ended(self, cloud, log):
        first, second = (cloud.job(state="running", n=n).key for n in range(2))
        ends = iter([second, None, first])
        with patch("time.sleep", side_effect=lambda seconds: (key := next(ends)) and end(cloud, key)) as sleep:
            Manager([]).wait_for([first, second], interval=5, heartbeat=10)
        assert sleep.call_count == 3
        assert log.text.count("Still waiting") == 1

    def test_a_timeout_is_silent(self, cloud):
        key = cloud.job(state="running").key
        with patch("time.sleep") as sleep:
            Manager([]).wait_for(key, timeout=120)
        assert sleep.call_count == 2


class TestCachedFinishedJobs:
    class Cached(CachedFinishedJobsMixin, Manager):
        pass

    def test_the_lists_are_fetched_once_a_cycle(self, cloud):
        manager = started(self.Cached)
        children = [manager.schedule_spider("plain", n=n) for n in range(3)]
        end(cloud, children[0], "enough")
        cloud.wrapper.requests.clear()
        assert [*map(manager.is_finished, children)] == ["enough", None, None]
        end(cloud, children[1])
        assert manager.is_finished(children[1]) is None
        assert len(cloud.wrapper.requests) == 2
        cycle(manager)
        assert [*map(manager.is_finished, children)] == ["enough", "finished", None]

    def test_a_job_that_is_deleted_missing_or_not_owned_has_an_outcome(self, cloud):
        manager = started(self.Cached)
        cloud.project.jobs.get(deleted := manager.schedule_spider("plain")).delete()
        foreign = cloud.job(meta={"close_reason": "theirs"}).key
        outcomes = map(manager.is_finished, [deleted, f"{cloud.project_id}/9/9", foreign])
        assert list(outcomes) == ["deleted", "deleted", "theirs"]


FAILING = """
    import asyncio, sys
    from shub_workflow.crawl import AsyncSchedulerCrawlManagerMixin, GeneratorCrawlManager

    class Crawl(GeneratorCrawlManager):
        name = "crawl"
        spider = "plain"
        loop_mode = 0.05

        def set_parameters_gen(self):
            yield {"meta": {"state": "finished", "close_reason": "failed"}}

        def get_retry_override(self, *args):
            return {"spider_args": {"meta": {"state": "finished", "close_reason": "finished"}}}

    class Async(AsyncSchedulerCrawlManagerMixin, Crawl):
        pass
"""


class TestTheVerdict:
    @pytest.mark.parametrize("start", ["Crawl().run()", "asyncio.run(Async().run())"])
    def test_a_program_whose_flow_failed_exits_with_3(self, cloud, start):
        script(FAILING, "crawls.py")
        script(f"from crawls import *\n{start}", "manager.py")
        assert subprocess.run([sys.executable, "manager.py"]).returncode == 3

    def test_the_script_can_overrule_it(self, cloud):
        overruling = "Crawl.on_close = lambda self: self.set_close_reason('finished')"
        assert subprocess.run(script(f"{FAILING}\n    {overruling}\n    Crawl().run()")).returncode == 0

    def test_a_job_says_so_in_its_close_reason_and_stats(self, cloud):
        cloud.add_script("failing_flow.py", FAILING + "\n    Crawl().run()")
        job = cloud.project.jobs.run("py:failing_flow.py")
        assert outcome_of(job) == "failed"
        assert job.metadata.get("scrapystats")["workflow/failed_jobs"] == 1
        assert job.metadata.get("scrapystats")["workflow/closed_with_faults"] == 1

    @pytest.mark.parametrize(("retries", "status"), [(0, 3), (1, 0)])
    def test_only_a_final_failure_fails_issuary_run(self, retries, status):
        make_project(".")
        script(FAILING + f"\n    Crawl.MAX_RETRIES = {retries}\n    Crawl().run()", "manager.py")
        assert issuary("run", "manager.py").returncode == status

    def test_a_signal_leaves_the_children_running_and_is_no_fault(self, cloud):
        source = FAILING.replace('{"state": "finished", "close_reason": "failed"}', repr(HELD))
        stopping = "Crawl.running_job_hook = lambda *args: __import__('signal').raise_signal(15)"
        script(f"{source}\n    {stopping}\n    (crawl := Crawl()).run()\n    print(crawl.close_reason)", "manager.py")
        assert subprocess.check_output([sys.executable, "manager.py"], text=True) == "cancelled\n"
        assert cloud.project.jobs.count(state="running") == 1
