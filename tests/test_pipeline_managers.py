"""Managers under `issuary up`."""

import json
from pathlib import Path

import pytest
from cloud_support import make_project
from support import issuary

from issuary._pipeline.on_cloud import Flow
from issuary._pipeline.plan import Instance

MANAGER = """import os, signal
from shub_workflow.crawl import GeneratorCrawlManager

def ended(outcome):
    return dict(meta=dict(state="finished", close_reason=outcome, items=1))

class Crawl(GeneratorCrawlManager):
    name = "crawl"
    spider = "plain"
    loop_mode = 0.05
    default_max_jobs = 1

    def set_parameters_gen(self):
        yield dict(page=1, **ended({outcome!r}))
        if os.path.exists("kill"):
            victim = open("kill").read()
            os.remove("kill")
            os.kill(os.getppid() if victim == "up" else os.getpid(), signal.SIGKILL)
            os._exit(1)
        yield dict(page=2, **ended("finished"))

    def get_retry_override(self, *args):
        return dict(spider_args=ended("finished"))

    MAX_RETRIES = {retries}

Crawl().run()
"""


def write_pipeline(outcome="finished", retries=0):
    make_project(".")
    Path("manager.py").write_text(MANAGER.format(outcome=outcome, retries=retries))
    Path("pipeline.toml").write_text('[[stage]]\nscript = "manager.py"\n')


def pages():
    jobs = map(json.loads, issuary("jobs", "--json").stdout.splitlines())
    return [job["spider_args"]["page"] for job in jobs if job["spider"] == "plain"]


def test_a_killed_manager_resumes_and_the_next_up_crawls_anew():
    write_pipeline()
    Path("kill").write_text("manager")
    assert "starts again" in issuary("up", "--until-idle").stdout
    assert pages() == ["1", "2"]
    assert issuary("up", "--until-idle").returncode == 0
    assert pages() == ["1", "2"] * 2


def test_the_crawl_of_a_killed_up_is_resumed():
    write_pipeline()
    Path("kill").write_text("up")
    assert issuary("up", "--until-idle").returncode == -9
    assert issuary("up", "--until-idle").returncode == 0
    assert pages() == ["1", "2"]


@pytest.mark.parametrize(
    ("retries", "status", "summary"), [(0, 3, "manager finished with faults"), (1, 0, "Everything has flowed through")]
)
def test_only_a_final_failure_is_a_fault(retries, status, summary):
    write_pipeline("failed", retries)
    done = issuary("up", "--until-idle")
    assert done.returncode == status
    assert summary in done.stdout


def test_a_managers_job_is_taken_over_in_its_run_and_its_stats_tell_of_faults(cloud):
    job = cloud.job("py:wait.py", "running", cmd_args="--children-tag=FLOW_RUN=a", add_tag=["INSTANCE=f/wait"])
    running = Flow(None, "f").start(Instance("wait", "wait.py", []), ["--children-tag=FLOW_RUN=b"], print)
    job.finish(close_reason="failed", scrapystats={"workflow/closed_with_faults": 1})
    assert running.poll() == 3
