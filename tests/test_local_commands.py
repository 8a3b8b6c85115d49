"""The local cloud's commands and its life, each in a project of its own."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from cloud_support import make_project, outcome_of, serving
from support import ISSUARY, issuary, wait_for, written

from shub_workflow.script import BaseScript
from shub_workflow.testing import LocalCloud


@pytest.fixture
def project():
    root = make_project(".")
    yield root
    wait_for(lambda: not processes_in(root), "the project's processes to end")


def processes_in(root):
    others = [process for process in psutil.process_iter(["cwd"]) if process.pid != os.getpid()]
    return [process for process in others if process.info["cwd"] == str(root)]


def listed_jobs():
    return [json.loads(line) for line in issuary("jobs", "--json").stdout.splitlines()]


def test_run_waits_for_the_jobs_that_its_script_sets_off(project):
    source = "from shub_workflow.script import BaseScript\nclass S(BaseScript):\n def run(s): s.{}\nS().run()\n"
    Path("tools").mkdir()
    Path("setup.py").write_text("from glob import glob\nTOOLS = glob('tools/*.py')\nsetup(scripts=TOOLS)")
    Path("tools/middle.py").write_text(source.format("schedule_spider('plain')"))
    Path("top.py").write_text(source.format("schedule_script(['middle'])") + "print('\\x1b[2J'); raise SystemExit(7)")
    result = issuary("run", "top", "--project-id", "local")
    assert result.returncode == 7
    assert "[stdout] \\x1b[2J" in result.stdout
    assert [(job["spider"], job["close_reason"]) for job in listed_jobs()] == [
        ("py:top.py", "failed"),
        ("py:middle.py", "finished"),
        ("plain", "finished"),
    ]


def test_run_does_not_exit_with_zero_when_a_job_that_it_set_off_failed(project):
    Path("child.py").write_text("raise SystemExit(1)")
    source = "from shub_workflow.script import BaseScript\nclass S(BaseScript):\n def run(s): s.{}\nS().run()\n"
    Path("top.py").write_text(source.format("schedule_script(['child'])"))
    assert issuary("run", "top").returncode == 3


def test_within_a_local_cloud_the_environment_points_at_it(monkeypatch):
    monkeypatch.setenv("SHUB_JOBKEY", "7/7/7")
    before = dict(os.environ)
    with LocalCloud() as cloud:
        assert cloud.variables.items() <= os.environ.items()
        key = cloud.add_job("shop")
        script = type("Script", (BaseScript,), {"run": None})([])
        assert script.get_own_jobkey_from_env() is None
        assert [job["key"] for job in script.get_jobs()] == [key]
    assert dict(os.environ) == before


def test_a_tests_cloud_runs_the_projects_scripts_beside_jobs_that_were_added(project):
    Path("scripts/hello.py").write_text("print('hello')")
    with LocalCloud() as cloud:
        added = [cloud.client.get_job(cloud.add_job("plain", state=state)) for state in ("pending", "running")]
        jobs = cloud.client.get_project(1).jobs
        assert outcome_of(jobs.run("py:hello.py")) == "finished"
        assert outcome_of(jobs.run("plain", job_args={"value": "other"})) == "finished"
        assert [job.metadata.get("state") for job in added] == ["pending", "running"]
        assert jobs.cancel([job.key for job in added]) == {"count": 2}


def test_crawl_and_look(project):
    result = issuary("crawl", "plain", "-a", "value=a=b", "-s", "COLOUR=red")
    assert result.returncode == 0
    assert result.stderr == "Job 1/1/1 (plain): finished, 1 items\n"
    assert json.loads(issuary("items", "1/1/1").stdout) == {"value": "a=b", "colour": "red", "_type": "dict"}
    assert issuary("log", "1/1/1").stdout == result.stdout
    assert issuary("jobs").stdout.splitlines()[1].split()[:4] == ["1/1/1", "plain", "finished", "finished"]


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("crawl plian", 2, "Its spiders are: catalogue, offers, outlet, plain"),
        ("run nope.py", 2, "py:schedule.py, py:tracker.py, py:wait.py"),
        ("run shop/wait.py", 2, "not a script of this project"),
        ("crawl plain -a value", 2, "NAME=VALUE"),
        ("crawl plain -a project=acme", 2, "keeps the name project"),
        ("items 1/2/3", 2, "no job 1/2/3"),
        ("env", 1, "issuary serve"),
    ],
)
def test_mistakes(project, args, status, message):
    result = issuary(*args.split())
    assert result.returncode == status
    assert "Traceback" not in result.stderr
    assert message in result.stderr


def test_a_port_that_is_taken(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusal = issuary("serve", "--port", taken.getsockname()[1])
    assert refusal.returncode == 2
    assert "Choose another with --port" in refusal.stderr


def test_up_can_have_the_port_that_serve_had(project):
    Path("idle.py").write_text(
        "from shub_workflow.script import BaseScript\nclass Idle(BaseScript):\n def run(self): pass\nIdle().run()\n"
    )
    Path("pipeline.toml").write_text('[[stage]]\nscript = "idle.py"\n')
    with serving(project) as cloud:
        port = urlsplit(cloud.url).port
    done = issuary("up", "--until-idle", "--port", port)
    assert done.returncode == 0, done.stderr
    assert f"The page is at http://127.0.0.1:{port}/" in done.stdout + done.stderr
    assert int(Path(".issuary/port").read_text()) != port


def test_outside_a_project_or_with_broken_spiders():
    assert "no scrapy.cfg" in issuary("serve").stderr
    make_project(".")
    Path("shop/spiders.py").write_text("import not_installed")
    assert "No module named 'not_installed'" in issuary("crawl", "plain").stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGHUP, 129), (None, 143)])
def test_cancelling(project, number, status):
    with subprocess.Popen([ISSUARY, "run", "wait.py", "gate"], stdout=subprocess.DEVNULL) as command:
        wait_for(Path("gate.started").exists)
        command.send_signal(number) if number else issuary("cancel", "1/1/1", check=True)
    assert command.returncode == status
    assert wait_for(lambda: listed_jobs()[0].get("close_reason")) == "cancelled"


def test_scripts_import_their_neighbours_but_hide_no_standard_module(project):
    Path("scripts/email.py").write_text("raise SystemExit('not me')")
    Path("scripts/helper.py").write_text("print('helped')")
    Path("scripts/hello.py").write_text("import helper, email.parser")
    assert "helped" in issuary("run", "hello.py", check=True).stdout


def test_a_cloud_on_demand_outlives_the_command_that_started_it(project):
    first = subprocess.Popen([ISSUARY, "run", "wait.py", "one"], stdout=subprocess.DEVNULL)
    second = subprocess.Popen([ISSUARY, "run", "wait.py", "two"], stdout=subprocess.DEVNULL)
    wait_for(lambda: Path("one.started").exists() and Path("two.started").exists())
    for gate, command in (("one", first), ("two", second)):
        Path(gate).touch()
        assert command.wait(60) == 0


def test_project_id_local_reaches_the_running_cloud_and_nothing_else_does(project):
    consumer = [sys.executable, "scripts/consumer.py", "spider:plain"]
    assert b"issuary serve" in subprocess.run([*consumer, "--project-id", "local"], capture_output=True).stderr
    with serving(project) as cloud:
        cloud.project = cloud.client().get_project(1)
        cloud.finished_job([{"sku": "a"}])
        assert b"no API key" in subprocess.run([*consumer, "--project-id", "1"], capture_output=True).stderr
        subprocess.run([*consumer, "--project-id", "local"], check=True)
        assert "already serves" in issuary("serve").stderr
        shell = subprocess.check_output(["sh", "-c", f'eval "$({ISSUARY} env)"; echo $SHUB_JOBQ'], text=True)
        addresses = {connection.laddr.ip for connection in psutil.Process(cloud.process.pid).net_connections()}
    assert written("work/crawled", "sku") == ["a"]
    assert shell.strip() == cloud.url
    assert addresses == {"127.0.0.1"}


def test_priorities_and_the_limit(project):
    with serving(project, "--max-jobs", "1") as cloud:
        first = cloud.project.jobs.run("py:wait.py", cmd_args="gate")
        wait_for(Path("gate.started").exists)
        waiting = [cloud.project.jobs.run("py:wait.py", cmd_args=f"gate {n}", priority=n % 5) for n in (1, 4, 6, 3)]
        waiting.pop().cancel()
        assert cloud.project.jobs.count(state="running") == 1
        assert cloud.project.jobs.count(state="pending") == 3
        Path("gate").touch()
        outcome_of(waiting[2])
        order = sorted([first, *waiting], key=lambda job: job.metadata.get("running_time"))
        assert order == [first, waiting[1], waiting[0], waiting[2]]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_keeps_everything_and_leaves_no_process(project, number):
    Path("parent.py").write_text(
        "import subprocess, sys; subprocess.run([sys.executable, 'wait.py', 'never'], start_new_session=True)"
    )
    with serving(project, "--max-jobs", "1") as cloud:
        done = cloud.finished_job([{"a": 1}], add_tag=["kept"])
        running, pending = cloud.project.jobs.run("py:parent.py"), cloud.project.jobs.run("plain")
        wait_for(Path("never.started").exists)
        cloud.process.send_signal(number)
        wait_for(lambda: not processes_in(project), "every process to end")
    assert [job.get("close_reason") for job in listed_jobs()] == ["finished", "failed", None]
    with serving(project) as again:
        assert again.variables == cloud.variables
        assert done.items.list() == [{"a": 1}]
        assert done.metadata.get("tags") == ["kept"]
        assert outcome_of(running) == "failed"
        assert outcome_of(pending) == "finished"


def test_a_newer_database_is_refused(project):
    Path(".issuary").mkdir()
    with closing(sqlite3.connect(".issuary/cloud.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    for command in (["serve"], ["jobs"], ["crawl", "plain"]):
        assert "has format 99" in issuary(*command).stderr
