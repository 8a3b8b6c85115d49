"""The watchdog and clones, against the local cloud."""

import os
import subprocess
import sys
import time

import pytest
from scrapinghub.client.exceptions import BadRequest, NotFound
from support import variant

from issuary import _clock
from issuary._cloud import jobs
from shub_workflow.utils.clone_job import CloneJobScript
from shub_workflow.utils.watchdog import WATCHDOG_CHECKED_TAG, WatchdogBaseScript

SCRIPT = "py:wait.py"


class Held:
    """Its clones get no process."""

    def job_params_hook(self, job_params):
        job_params["meta"] = {"state": "running"}


class Cloner(Held, CloneJobScript):
    pass


class Watchdog(Held, WatchdogBaseScript):
    MONITORED_SCRIPTS = (SCRIPT,)
    alerts = ()

    def send_alert(self):
        self.alerts += (self.get_notification_lines(),)


def watch(hours=24, **attributes):
    (watchdog := variant(Watchdog, **attributes)([str(hours)])).run()
    return [line for alert in watchdog.alerts for line in alert]


def ended(cloud, reason="failed", spider=SCRIPT, **options):
    return cloud.job(spider, meta={"close_reason": reason}, **options)


def line_for(job, reason="failed"):
    return f"Failed task: {SCRIPT} (job: {os.environ['SHUB_STORAGE']}#/job/{job.key}) (Reason: {reason})"


def tags_of(job):
    return job.metadata.get("tags") or []


def running(cloud):
    return [cloud.project.jobs.get(row["key"]) for row in cloud.project.jobs.iter(state="running")]


def test_a_spiders_clone_has_all_that_its_source_was_given(cloud):
    given = {"units": 3, "priority": 4, "job_settings": {"COLOUR": "red"}, "environment": {"REGION": "eu"}}
    source = ended(cloud, spider="plain", job_args={"value": "a b"}, add_tag=["FLOW_ID=f", "weekly"], **given)
    Cloner([source.key, "-t", "again"]).run()
    (clone,) = running(cloud)
    assert {name: clone.metadata.get(name) for name in given} == given
    assert clone.metadata.get("spider_args") == {"value": "a b"}
    assert tags_of(clone) == ["FLOW_ID=f", "weekly", f"ClonedFrom={source.key}", "CloneNumber=1", "again"]
    assert tags_of(source)[-1] == f"ClonedTo={clone.key}"


def test_a_scripts_arguments_reach_its_clone_unchanged(cloud):
    words = ["it's", '{"a": "b c"}', "", "back\\slash\\", "$HOME; ls", "größe"]
    source = cloud.job(SCRIPT, meta={"job_cmd": [SCRIPT, *words]})
    assert Cloner([source.key]).clone_job(source.key).metadata.get("job_cmd") == [SCRIPT, *words]


def test_a_hook_edits_the_command_as_a_list(cloud):
    def hook(self, params):
        Held.job_params_hook(self, params)
        params["cmd_args"].append("two words")

    source = ended(cloud, cmd_args="first", units=1)
    variant(Cloner, job_params_hook=hook)([source.key, "--units", "2"]).run()
    (clone,) = running(cloud)
    assert clone.metadata.get("job_cmd") == [SCRIPT, "first", "two words"]
    assert clone.metadata.get("units") == 2


def test_a_clone_lacks_the_tags_that_would_hide_it_from_checks_and_consumers(cloud):
    marks = [WATCHDOG_CHECKED_TAG, "ClonedTo=1/1/2", "ClonedFrom=1/1/1", "CloneNumber=3", "CONSUMED=True", "delivered"]
    source = ended(cloud, add_tag=[*marks, "delivered_to=shop"])
    clone = Cloner([source.key]).clone_job(source.key)
    assert tags_of(clone) == ["delivered_to=shop", f"ClonedFrom={source.key}", "CloneNumber=4"]


@pytest.mark.parametrize(("number", "clones"), [(8, 1), (9, 0)])
def test_no_clone_reaches_the_limit(cloud, number, clones):
    source = ended(cloud, add_tag=[f"CloneNumber={number}"])
    Cloner([source.key]).clone_job(source.key)
    assert len(running(cloud)) == clones


def test_a_job_is_cloned_once_even_if_the_reply_is_lost_and_the_source_is_never_tagged(cloud):
    source = ended(cloud)
    cloud.wrapper.faults = {"run.json": ["lose"], "jobs/update.json": [(400, {}, b'{"status": "error"}')]}
    with pytest.raises(BadRequest):
        Cloner([source.key]).run()
    running(cloud)[0].finish()
    Cloner([source.key]).run()
    assert len(cloud.project.jobs.list(state=jobs.STATES)) == 2


def test_every_key_is_tried_before_a_failure_is_raised(cloud):
    source = ended(cloud)
    with pytest.raises(NotFound, match=f"no job {cloud.project_id}/1/999"):
        Cloner([f"{cloud.project_id}/1/999", source.key]).run()
    assert len(running(cloud)) == 1


def test_the_program_clones_into_the_keys_project_and_fails_if_it_cannot(cloud, monkeypatch):
    def clone(key):
        return subprocess.run([sys.executable, "-m", "shub_workflow.utils.clone_job", key], timeout=60).returncode

    monkeypatch.setenv("PROJECT_ID", "99")
    cloud.add_script("nothing.py", "")
    source = ended(cloud, spider="py:nothing.py")
    assert clone(source.key) == 0
    assert tags_of(source)[0].startswith(f"ClonedTo={cloud.project_id}/")
    assert clone(ended(cloud, add_tag=["CloneNumber=9"]).key) == 1
    assert clone("yesterday's") == 2


def test_each_failure_of_the_period_is_reported_once(cloud):
    old = ended(cloud)
    old.metadata.set("finished_time", int((time.time() - 7200) * 1000))
    fine, failed, _ = ended(cloud, "finished"), ended(cloud, "killed by oom"), ended(cloud, spider="plain")
    assert watch(hours=1) == [line_for(failed, "killed by oom")]
    assert tags_of(fine) == [WATCHDOG_CHECKED_TAG]
    assert watch(hours=1) == []
    assert watch(hours=3, MONITORED_SCRIPTS=["wait.py"]) == [line_for(old)]


def test_a_failure_whose_alert_failed_is_reported_again(cloud):
    failed = ended(cloud)
    with pytest.raises(ZeroDivisionError):
        watch(send_alert=lambda self: 1 / 0)
    assert watch() == [line_for(failed)]


def test_a_close_of_the_scripts_own_does_not_make_alerts_repeat(cloud):
    failed = ended(cloud)
    assert watch(close=Watchdog.send_alert) == [line_for(failed)]
    assert watch() == []


def test_no_job_is_skipped_when_there_are_several_pages(cloud, monkeypatch):
    monkeypatch.setattr(jobs, "PAGE_SIZE", 3)
    made = [ended(cloud, reason) for reason in 4 * ["finished", "finished", "failed"]]
    assert len(watch()) == 4
    assert [tags_of(job) for job in made] == 12 * [[WATCHDOG_CHECKED_TAG]]


def test_a_script_that_keeps_failing_is_cloned_up_to_the_limit_and_then_reported(cloud):
    ended(cloud)
    for _ in range(2):
        assert watch(CLONE_SCRIPTS=[SCRIPT], MAX_CLONES=3) == []
        (clone,) = running(cloud)
        clone.finish(close_reason="failed")
    assert watch(CLONE_SCRIPTS=[SCRIPT], MAX_CLONES=3) == [line_for(clone)]
    assert running(cloud) == []


@pytest.mark.parametrize("reason", ["cancelled", "cancel_timeout"])
def test_a_cancelled_job_is_reported_and_not_cloned(cloud, reason):
    cancelled = ended(cloud, reason)
    assert watch(CLONE_SCRIPTS=[SCRIPT]) == [line_for(cancelled, reason)]
    assert running(cloud) == []


def test_a_job_that_has_a_clone_gets_no_other(cloud):
    ended(cloud, add_tag=["ClonedTo=1/1/1"])
    assert watch(CLONE_SCRIPTS=[SCRIPT]) == []
    assert running(cloud) == []


def test_a_job_whose_cloning_raises_is_reported_and_the_others_are_cloned(cloud):
    ended(cloud, cmd_args="first")
    refused = ended(cloud, cmd_args="second")
    cloud.wrapper.faults = {"run.json": [(400, {}, b'{"status": "error", "message": "No units."}')]}
    watchdog = variant(Watchdog, CLONE_SCRIPTS=[SCRIPT])(["1"])
    with pytest.raises(BadRequest):
        watchdog.run()
    assert watchdog.alerts == ([line_for(refused)],)
    assert [job.metadata.get("job_cmd") for job in running(cloud)] == [[SCRIPT, "first"]]


def test_a_spider_that_runs_a_tenth_over_its_limit_is_ended(cloud, monkeypatch):
    late, *_ = (cloud.job(state="running", job_args={"limit": limit}) for limit in (3000, 3500, 0))
    cloud.job(SCRIPT, "running")
    monkeypatch.setattr(_clock, "offset", 3600)
    limits = {"get_spider_job_max_running_time": lambda self, job: int(job["spider_args"]["limit"])}
    assert watch(**limits) == []
    (line,) = watch(CHECK_RUNNING_SPIDERS=True, **limits)
    assert line.startswith(f"Cancelled job {os.environ['SHUB_STORAGE']}#/job/{late.key} (running for 36")
    assert late.metadata.get("close_reason") == "cancelled (watchdog)"
    assert len(running(cloud)) == 3
