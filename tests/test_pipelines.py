"""`issuary up`, `status` and `init`, with real processes."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from browsers import chromium
from bucket_support import free_ports
from example_support import changes_between, example_with, shop_on, take_delivery
from support import ISSUARY, issuary, names, put, urls, wait_for, written

from issuary._cli.main import main
from issuary._pipeline import status, supervisor


def pipeline(**stages):
    """Each stage is the body of an issuer's class, perhaps with its number of slots, or a whole program."""
    entries = []
    for name, stage in stages.items():
        body, slots = stage if isinstance(stage, tuple) else (stage, None)
        head = "import os, time\nfrom shub_workflow.issuer import IssuerScriptWithFileSystemInput as Files\n"
        issuer = f"{head}class S(Files):\n    id_field = 'url'\n    {body}\nS().run()\n"
        Path(f"{name}.py").write_text(body if body.startswith("import") else issuer)
        entries.append(f'[[stage]]\nscript = "{name}.py"\n' + (f"slots = {slots}\n" if slots else ""))
    Path("pipeline.toml").write_text("\n".join(entries))


def folders(reads, writes, more=""):
    return f"input_folder = {reads!r}; output_folder = {writes!r}; {more}"


def plain_script(work, needs_project=False):
    """A stage that is no issuer. Its work can call `put`, and `wait_for` the files of a folder."""
    return f"""import json, sys, time
from issuary._storage import Stores
from shub_workflow.script import BaseScript
def put(path, *urls):
    Stores().write(path, [json.dumps(dict(url=url)).encode() + b"\\n" for url in urls])
def wait_for(folder):
    while not Stores().list_folder(folder).files:
        time.sleep(0.05)
class S(BaseScript):
    project_required = {needs_project}
    def run(self):
        {work}
if __name__ == "__main__":
    S().run()
"""


def scrapy_project():
    Path("scrapy.cfg").write_text("[settings]\ndefault = settings\n")
    Path("settings.py").touch()


def statuses(*places):
    done = issuary("status", "--json", *places)
    return done.returncode, json.loads(done.stdout)


@contextmanager
def up(*args):
    with Path("up.log").open("w") as log, subprocess.Popen([ISSUARY, "up", *args], stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.terminate()
            print(Path("up.log").read_text())


def address_of_up():
    """That of its page, and the key."""
    url = wait_for(lambda: re.search(r"http://\S+", Path("up.log").read_text()))[0]
    return url, Path(".issuary/key").read_text()


def wait_for_page_to_show(tab, text):
    tab.open("{}#key={}".format(*address_of_up()))
    wait_for(lambda: text in tab.evaluate("() => document.body.textContent"), text)


def instances_of(process, having="", lacking=None):
    """Chosen by a part of their command line. That is read once, as a child may end at any moment."""
    found = []
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children():
            with suppress(psutil.Error):
                line = " ".join(child.cmdline())
                if "issuary._pipeline.instance" in line and having in line and not (lacking and lacking in line):
                    found.append(child)
    return found


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({"a": folders("in", "x", "parallel_outputs = 3"), "b": (folders("x", "y"), 2)}, "writes slot 2 to x"),
        ({"a": folders("in", "x"), "b": (folders("x", "y"), 2)}, "a writes no slots to x"),
        ({"a": folders("in", "x"), "b": folders("./in/", "y")}, "a and b both drain in"),
        ({"a": folders("in", "x"), "b": folders("x", "in")}, "go round for ever"),
        ({"a": (folders("in", "x", "stage_name = 's'"), 2)}, "would share one state"),
        ({"a": folders("in", "x", "output_format = 'xls'")}, "stage a cannot start: 'xls' is no output format"),
        ({"a": "1 / 0"}, "ZeroDivisionError"),
        ({"a": (folders("in", "x"), -1)}, "$.stage[0].slots"),
    ],
)
def test_mistakes_are_caught_before_anything_starts(stages, message, capsys):
    pipeline(**stages)
    before = names(".")
    assert main(["up"]) == 2
    assert message in capsys.readouterr().err
    assert names(".") == before


def test_a_plain_script_is_refused_without_being_run(capsys):
    pipeline(a=folders("in", "out"))
    Path("a.py").write_text("import os, requests\nfrom shub_workflow.utils import hashstr\nos.mkdir('ran')\n")
    assert main(["up"]) == 2
    assert "a.py imports no script" in capsys.readouterr().err
    assert not Path("ran").exists()


def test_a_stage_may_come_from_a_package(tmp_path_factory, monkeypatch):
    pipeline(a=folders("in", "out"))
    site = tmp_path_factory.mktemp("site")
    (site / "stages").mkdir()
    Path("a.py").rename(site / "stages/unique.py")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    Path("a.py").write_text("import os, neighbour")
    Path("neighbour.py").write_text("from stages import unique")
    assert [row["problem"] for row in statuses()[1]] == ["never started"]


def test_local_folders_are_refused_for_other_machines(capsys):
    pipeline(a=folders("in", "out"))
    assert main(["up", "--on", "dask:tcp://127.0.0.1:9"]) == 2
    assert "Use a bucket" in capsys.readouterr().err


def test_it_runs_until_ctrl_c_and_status_follows_it(monkeypatch, capsys):
    hanging = "adapt_input_item = lambda self, item: time.sleep(600 * (item['url'] == 'hang')) or item"
    pipeline(a=folders("in", "mid", "parallel_outputs = 2"), b=(folders("mid", "out", hanging), 2))
    assert [row["problem"] for row in statuses()[1]] == ["never started"] * 3
    with up() as process:
        put("in/a.jl", [*urls(1, 2, 1, 3), b"x\n"])
        wait_for(lambda: sum(row["written"] for row in statuses("out")[1]) == 3 if Path("out").exists() else False)
        wait_for(lambda: all(row["problem"] != "never started" for row in statuses()[1]), "each slot to start")
        code, (first, *rest) = statuses()
        assert code == 0
        assert {row["state"] for row in (first, *rest)} == {"running"}
        assert [row["slot"] for row in rest] == ["0", "1"]
        assert first["read"] == 5
        assert first["written"] == 3
        assert first["duplicates"] == 1
        assert first["rejected"] == 1
        assert first["ids_remembered"] == 3

        put("in/b.jl", urls("hang"))
        wait_for(lambda: any(row["inputs_waiting"] for row in statuses("out")[1]))
        monkeypatch.setattr(status, "STUCK_AFTER_SECS", 0)
        assert main(["status"]) == 3
        assert "stuck: no progress" in capsys.readouterr().out
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    code, rows = statuses()
    assert code == 3
    assert {row["state"] for row in rows} == {"stopped"}
    assert {row["problem"] for row in rows} == {None, "has work left"}
    assert "a   | WARNING Rejected in in/a.jl, line 5" in Path("up.log").read_text()


def test_instances_end_with_a_killed_launcher():
    pipeline(a=folders("in", "out"))
    with up() as process:
        wait_for(lambda: statuses()[0] == 0)
        process.kill()
        wait_for(lambda: statuses()[1][0]["state"] == "stopped", "the instance to stop")


def test_it_gives_up_on_a_stage_that_keeps_crashing(monkeypatch, capsys):
    monkeypatch.setattr(supervisor, "FIRST_PAUSE_SECS", 0.01)
    pipeline(a=folders("in", "mid", "on_start = lambda self: os._exit(7)"), b=folders("mid", "out"))
    assert main(["up"]) == 1
    out, err = capsys.readouterr()
    assert out.count("ended with status 7") == 4
    assert "again in 0.08 s" in out
    assert "Giving up: a has crashed 5" in err
    assert [row["problem"] for row in statuses()[1]] == ["died without closing", None]


def test_until_idle_outlasts_a_stages_own_limits():
    pipeline(a=folders("in", "mid", "MAX_ITEMS = 1"), b=folders("mid", "out", "separate_output_by_source = False"))
    for number in range(3):
        put(f"in/{number}.jl", urls(number))
    assert issuary("up", "--until-idle").returncode == 0
    assert sorted(written()) == ["0", "1", "2"]
    assert names("in") == []
    assert names("mid") == []
    assert statuses()[0] == 0


@pytest.mark.parametrize(
    ("more", "code", "message"),
    [
        ("process_input = lambda *_: False", 3, "but a has work left"),
        ("on_start = lambda _: exit(0)", 1, "Giving up"),
        ("input_folder = 'misspelt'", 2, "misspelt, which is not there"),
    ],
)
def test_until_idle_claims_no_success_with_records_left(more, code, message, monkeypatch, capsys):
    monkeypatch.setattr(supervisor, "FIRST_PAUSE_SECS", 0.01)
    pipeline(a=folders("in", "out", more))
    put("in/a.jl", urls(1))
    assert main(["up", "--until-idle"]) == code
    assert message in "".join(capsys.readouterr())


def test_files_of_a_slot_that_has_gone_are_a_mistake(capsys):
    pipeline(a=folders("in", "mid", "parallel_outputs = 2"), b=(folders("mid", "out"), 2))
    put("mid/3_old.jl", urls(1))
    assert main(["up"]) == 2
    assert "such as 3_old.jl" in capsys.readouterr().err


def issuers_of(process):
    """The example's crawl manager also serves the shop, so to kill it is to take the site down."""
    return instances_of(process, lacking="crawlmanager")


@contextmanager
def killing(victims):
    """At random moments, but never so often that a stage cannot get anywhere."""
    is_over, rng, killed = threading.Event(), random.Random(1), []

    def kill_now_and_then():
        while not is_over.wait(rng.uniform(0.2, 1)):
            with suppress(psutil.Error, IndexError):
                victim = rng.choice(victims())
                if killed.count(name := victim.cmdline()[5:8]) < 2:
                    victim.kill()
                    killed.append(name)

    (thread := threading.Thread(target=kill_now_and_then)).start()
    try:
        yield killed
    finally:
        is_over.set()
        thread.join()


def test_as_jobs_of_a_cloud_with_one_job_for_each_slot():
    scrapy_project()
    pipeline(a=folders("in", "mid", "parallel_outputs = 2"), b=(folders("mid", "out"), 2))
    put("in/a.jl", urls(1, 2, 3, 1))
    with chromium() as tab, up("--on", "scrapycloud:local") as first:
        wait_for(lambda: Path("up.log").read_text().count("is job") == 3)
        wait_for_page_to_show(tab, "written to mid")
        first.kill()
    second = issuary("up", "--until-idle", "--on", "scrapycloud:local")
    assert second.returncode == 0, second.stdout
    assert sorted(written()) == ["1", "2", "3"], second.stdout
    jobs = sorted(map(json.loads, issuary("jobs", "--json").stdout.splitlines()), key=lambda job: job["pending_time"])
    assert {tag for job in jobs for tag in job["tags"] if tag.startswith("FLOW_ID")} == {f"FLOW_ID={Path.cwd().name}"}
    for name in ("a", "b.0", "b.1"):
        earlier, later = [job for job in jobs if f"INSTANCE={Path.cwd().name}/{name}" in job["tags"]]
        assert earlier["finished_time"] < later["pending_time"]


@contextmanager
def dask_cluster(count):
    """Each worker has a directory of its own, with none of the pipeline's files."""
    dask, (port,) = Path(sys.executable).with_name("dask"), free_ports(1)
    address, on_loopback = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )
    commands = [[dask, "scheduler", "--port", str(port), *on_loopback]]
    commands += [[dask, "worker", address, "--no-nanny", "--nthreads", "1", *on_loopback]] * count
    with ExitStack() as held:
        processes = []
        for number, command in enumerate(commands):
            os.makedirs(folder := os.path.abspath(f".machine{number}"))
            environment = os.environ | {"TMPDIR": folder, "HOME": folder}
            processes.append(
                held.enter_context(subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL))
            )
            held.callback(processes[-1].kill)
        yield address, processes[1:]


def a_worker_with_only_issuers(workers):
    """The worker and its issuers, or None."""
    for worker in workers:
        if (issuers := issuers_of(worker)) and not instances_of(worker, having="crawlmanager"):
            return worker, issuers
    return None


def test_the_example_on_dask_with_a_worker_lost_and_stages_killed(buckets, local_cloud_of_example):
    for path in Path("scripts").iterdir():
        path.write_text(
            path.read_text().replace('"work/', '"s3://ours/').replace('= "delivery"', '= "s3://ours/delivery"')
        )
    with (
        chromium() as tab,
        dask_cluster(2) as (address, workers),
        up("--until-idle", "--on", f"dask:{address}") as process,
        killing(lambda: issuers_of(workers[0]) + issuers_of(workers[1])) as killed,
    ):
        wait_for_page_to_show(tab, "written to s3://ours/")
        wait_for(lambda: any(key.startswith("crawled/") for key in list(buckets.buckets["ours"])))
        without_shop, lost = wait_for(lambda: a_worker_with_only_issuers(workers))
        for victim in (without_shop, *lost):
            with suppress(psutil.Error):
                victim.kill()
        assert process.wait(300) == 0
    assert take_delivery("s3://ours/delivery") == changes_between({}, shop_on(1, 240))
    assert killed


@pytest.fixture
def local_cloud_of_example(request):
    example_with(240)
    return request.getfixturevalue("local_cloud")


def test_init_writes_a_pipeline_that_runs_and_overwrites_nothing():
    subprocess.run([sys.executable, "-m", "scrapy", "startproject", "mine", "."], check=True, capture_output=True)
    spider = "import scrapy\nclass S(scrapy.Spider):\n    name = 's'\n    async def start(self):\n"
    Path("mine/spiders/s.py").write_text(
        spider + "        for n in (1, 2, 1):\n            yield {'url': n, 'id': 7}\n"
    )
    assert issuary("init").stdout.count("Wrote") == 7
    Path("scripts/filter.py").write_text(own := Path("scripts/filter.py").read_text() + "# mine\n")
    assert issuary("init").stdout.count("Kept") == 7
    assert Path("scripts/filter.py").read_text() == own
    assert issuary("up", "--until-idle").returncode == 0
    (table,) = Path("delivery").glob("*.csv")
    assert sorted(table.read_text().split()) == ['"url","item_id","source"', '1,7,"s"', '2,7,"s"']
    Path("mine/spiders/s.py").write_text(spider + "        yield\n    def __init__(self, **_):\n        1 / 0\n")
    assert issuary("redo", "pipeline.toml", "--job", "1/1/1", "--yes").returncode == 0  # It starts no crawl.
    (redone,) = set(Path("delivery").glob("*.csv")) - {table}
    assert len(redone.read_text().split()) == 3
    assert main(["verify", "delivery"]) == 0
    again = issuary("up", "--until-idle")
    assert again.returncode == 3
    assert "the spider s failed" in again.stdout
