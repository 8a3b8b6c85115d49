"""What needs a person is shown by `up`, `status`, the page and the metrics, and nothing else is."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
import requests
from browsers import chromium
from cloud_support import make_project, serving
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from support import Declared, in_cycles, issuary, put, run, script, urls, wait_for, written
from test_pipelines import folders, pipeline, plain_script, scrapy_project, up

from issuary._cli.main import main
from issuary._state import heartbeat
from issuary._storage import Stores
from issuary.errors import StateError

DAMAGED = b"\x1f\x8b\x08 cut short"
each_place = pytest.mark.parametrize("place", ["pipeline.toml", "out"])


@pytest.fixture
def status(capsys):
    """Gives the rows of `issuary status`, whose exit status must agree with them."""

    def rows_of(*places):
        capsys.readouterr()
        code = main(["status", "--json", *places])
        rows = json.loads(capsys.readouterr().out)
        assert code == (3 if any(row["problem"] for row in rows) else 0)
        return rows

    return rows_of


def unusable(rows):
    return {one["input"]: one["reason"] for row in rows for one in row["unusable_inputs"]}


def problems(rows):
    return [row["problem"] for row in rows]


def refuse_one():
    pipeline(a=folders("in", "out"))
    put("in/good.jl", urls(1))
    Path("in/bad.jl.gz").write_bytes(DAMAGED)
    run(Declared)


@each_place
def test_a_stopped_stage_shows_a_refused_file_for_as_long_as_it_is_there(place, status):
    refuse_one()
    (row,) = status(place)
    assert row["problem"] == "has 1 unusable input"
    assert "damaged" in unusable([row])["in/bad.jl.gz"]
    assert row["inputs_waiting"] == 0
    put("in/bad.jl.gz", urls(2))
    assert problems(status(place)) == ["has work left"]
    os.remove("in/bad.jl.gz")
    assert problems(status(place)) == [None]


def test_the_table_gives_the_reason_on_one_line(capsys):
    put("in/good.jl", urls(1))
    Path("in/bad\n\x1b.jl.gz").write_bytes(DAMAGED)
    run(Declared)
    capsys.readouterr()
    assert main(["status", "out"]) == 3
    assert re.fullmatch(
        r"in -> out cannot use in/bad\\n\\x1b.jl.gz: .*damaged.*", capsys.readouterr().out.splitlines()[-1]
    )


def test_a_running_stage_shows_a_refused_file_until_it_is_removed(status):
    seen = []

    def look_and_remove(issuer):
        seen.extend(status("out"))
        os.remove("in/bad.jl.gz")
        seen.extend(status("out"))

    put("in/good.jl", urls(1))
    Path("in/bad.jl.gz").write_bytes(DAMAGED)
    in_cycles(look_and_remove)
    assert [(row["state"], row["problem"]) for row in seen] == [("running", "has 1 unusable input"), ("running", None)]


def test_the_commands_refused_file_shows_too(status):
    put("in/good.jl", urls(1))
    Path("in/bad.jl.gz").write_bytes(DAMAGED)
    main(["dedupe", "in", "--to", "out", "--id", "url"])
    assert list(unusable(status("out"))) == ["in/bad.jl.gz"]
    os.remove("in/bad.jl.gz")
    assert problems(status("out")) == [None]


def test_a_refused_file_of_another_machine_is_not_taken_for_removed(buckets, status):
    put("in/good.jl", urls(1))
    Path("in/bad.jl.gz").write_bytes(DAMAGED)
    run(Declared, output_folder="s3://ours/out", state_folder="s3://ours/state")
    shutil.rmtree("in")
    assert problems(status("s3://ours/state")) == ["has 1 unusable input"]


def test_rejected_records_and_files_that_hold_none_are_no_problem(status):
    pipeline(a=folders("in", "out", "processed_folder = 'in/done'"))
    put("in/a.jl", [*urls(1, 2), b"x\n"])
    for name in ("_SUCCESS", "b.jl.tmp", "pictures/a.png", ".old/a.jl"):
        put(f"in/{name}", urls(3))
    assert main(["up", "--until-idle"]) == 0
    assert [(row["rejected"], row["problem"]) for row in status("out")] == [(1, None)]


@pytest.mark.parametrize("content", [DAMAGED, b'{"other": 1}\n'])
def test_an_instance_that_gets_only_a_bad_input_lets_the_rest_flow(content, capsys):
    pipeline(a=(folders("in", "mid"), 2), b=folders("mid", "out"))
    put("in/0_a.jl", urls(1))
    put("in/1_a.jl", [content])
    assert main(["up", "--until-idle"]) == 3
    out = capsys.readouterr().out
    assert "a.1 cannot use in/1_a.jl: " in out
    assert "starts again" not in out
    assert written() == ["1"]


def test_an_issuers_faults_are_no_crash_whatever_status_they_end_in(capsys):
    """A platform may tell no more than that a job failed."""
    refuse_one()
    Path("a.py").write_text(Path("a.py").read_text().replace("S().run()", "try: S().run()\nexcept SystemExit: exit(1)"))
    assert main(["up", "--until-idle"]) == 3
    assert "starts again" not in capsys.readouterr().out


def test_files_in_no_slot_are_shown_whenever_they_arrive(status):
    pipeline(
        crawl=plain_script("wait_for('out'); put('in/late.jl', 2)"), a=(folders("in", "out", "default_filesize = 1"), 2)
    )
    for name in ("0_a.jl", "_SUCCESS", "feed.jl", "5_a.jl"):
        put(f"in/{name}", urls(1))
    assert main(["up", "--until-idle"]) == 3
    assert written() == ["1"]
    for place in ("pipeline.toml", "out"):
        found = unusable(status(place))
        assert list(found) == ["in/5_a.jl", "in/feed.jl", "in/late.jl"]
        assert "in no slot" in found["in/late.jl"]


@pytest.mark.parametrize("folder", ["in", "s3://ours/in"])
def test_files_in_subfolders_that_no_slot_reads_are_shown(folder, buckets, status):
    run(Declared, input_folder=folder, input_slot=0)
    Stores().write(f"{folder}/monday/0_a.jl", [b'{"url": 1}\n'])
    (name,) = unusable(status("out"))
    assert name.startswith(f"{folder}/monday")


def test_a_local_subfolder_that_nobody_reads_is_no_success(capsys):
    pipeline(a=folders("in", "out"))
    put("in/books/monday/a.jl", urls(1))
    assert main(["up", "--until-idle"]) == 3
    assert "a cannot use in/books: it is a subfolder" in capsys.readouterr().out


def test_what_a_neighbouring_stage_reads_is_no_problem(status):
    run(Declared, input_slot="us")
    run(Declared, input_slot="eu", output_folder="europe")
    run(Declared, input_folder="in/books", output_folder="books")
    put("in/eu_a.jl", urls(1))
    put("in/books/a.jl", urls(1))
    assert problems(status("out")) == [None]


def test_any_name_counts_in_the_backlog_of_a_stage_with_an_input_format(status):
    run(Declared, input_format="jl")
    put("in/a.txt", urls(1))
    assert [row["inputs_waiting"] for row in status("out")] == [1]


def test_the_backlog_of_a_stopped_stage_is_what_it_would_read(status):
    run(Declared, input_folder="mid")
    for source in ("a", "b"):
        put("in/a.jl", urls(source, source=source))
        run(Declared, output_folder="mid", output_name="{source}/x")
    put("mid/packed.gz", urls("c"))
    assert [row["inputs_waiting"] for row in status("out")] == [3]
    run(Declared, input_folder="mid")
    assert sorted(written()) == ["a", "b", "c"]


CONSUMER = """import sys
from shub_workflow.issuer import IssuerScriptWithSCJobInput
class S(IssuerScriptWithSCJobInput):
    output_folder, id_field = "out", "url"
    {}
S().run()
"""


def test_a_job_whose_items_are_gone_gives_status_3(cloud, status):
    job = cloud.finished_job(urls(1))
    cloud.wrapper.faults[f"/items/{job.key}"] = [404]
    assert subprocess.run([*script(CONSUMER.format("")), "spider:plain"]).returncode == 3
    assert unusable(status("out")) == {job.key: "its items are not there"}


@pytest.mark.parametrize(
    ("more", "faults", "message"),
    [("", [404] * 20, "its items are not there"), ("process_input = lambda *_: False", [], "consumer has work left")],
)
def test_up_claims_no_success_with_a_job_left(more, faults, message, cloud, monkeypatch, status):
    """The project is not the one that `up` would assume, and its stage's state is named by it."""
    cloud.add_script(
        name := f"consumer{cloud.project_id}.py",
        CONSUMER.format(f"{more}\n    output_folder = {os.path.abspath('out')!r}"),
    )
    shutil.copy(cloud.root / name, name)
    Path("pipeline.toml").write_text(f'[[stage]]\nscript = "{name}"\nname = "consumer"\nargs = ["spider:plain"]\n')
    job = cloud.finished_job(urls(1))
    if faults:
        # Jobs reach the cloud directly, unless they are sent through the wrapper.
        through_wrapper = f"import os; os.environ['SHUB_STORAGE'] = {cloud.wrapper.url!r}\n"
        (cloud.root / name).write_text(through_wrapper + Path(name).read_text())
        cloud.wrapper.faults[f"/items/{job.key}"] = list(faults)
    monkeypatch.delenv("PROJECT_ID")
    done = issuary("up", "--until-idle", "--on", f"scrapycloud:{cloud.project_id}")
    assert message in done.stdout.partition("crashes")[2], done.stdout + done.stderr
    assert done.returncode == 3
    assert status()[0]["problem"] in ("has 1 unusable input", "has work left")


def test_a_stopped_stage_shows_the_local_clouds_jobs_that_have_finished_since(status):
    make_project(".")
    pipeline(consumer=CONSUMER.format(""))
    Path("pipeline.toml").write_text(Path("pipeline.toml").read_text() + 'args = ["spider:plain"]')
    with serving(Path.cwd()) as cloud:
        cloud.project = cloud.client().get_project(1)
        cloud.finished_job(urls(1))
        assert issuary("up", "--until-idle").returncode == 0
        cloud.finished_job(urls(2))
        cloud.finished_job(urls(3), "offers")
    assert [(row["inputs_waiting"], row["problem"]) for row in status()] == [(1, "has work left")]


def test_a_job_of_the_flow_that_ran_out_of_memory_is_a_fault():
    scrapy_project()
    Path("child.py").write_text(plain_script("self.finish(close_reason='memusage_exceeded')"))
    pipeline(crawl=plain_script("self.schedule_script(['child.py'])", needs_project=True), a=folders("in", "out"))
    done = issuary("up", "--until-idle")
    assert "py:child.py ended with 'memusage_exceeded'" in done.stdout
    assert done.returncode == 3


def test_lost_files_name_their_remedy(status):
    class Cleaned(Declared):
        def on_start(self):
            self._stage_driver.on_step = self.clean

        def clean(self, step):
            for path in Path().glob("out.state/*/staging/*") if step == "committed" else ():
                path.unlink()

    put("in/a.jl", urls(1))
    with pytest.raises(StateError):
        run(Cleaned)
    assert "issuary recover out.state/" in status("out")[0]["problem"]


def test_a_close_that_fails_is_a_problem(status):
    with pytest.raises(ZeroDivisionError):
        run(Declared, on_close=lambda self: (Declared.on_close(self), 1 / 0))
    assert problems(status("out")) == ["failed"]


def test_a_stage_that_gets_on_within_one_long_input_is_not_stuck(monkeypatch, status):
    monkeypatch.setattr(heartbeat, "LOCAL_INTERVAL_SECS", 0.01)
    monkeypatch.setattr(heartbeat, "MISSED_BEATS", 10**6)
    seen = []

    class Slow(Declared):
        def process_input(self, name, args):
            self._stage_driver.run.heartbeat.note_progress(-3600)
            wait_for(lambda: status("out")[0]["state"] == "stuck")
            self.process_item({"url": "1"}, name)
            seen.append(wait_for(lambda: status("out")[0]["state"] == "running"))
            return True

    put("in/a.jl", urls(1))
    run(Slow)
    assert seen == [True]


def test_the_page_the_metrics_and_the_end_of_up_show_unusable_inputs():
    markup = '<img src=x onerror="alert(1)">.jl'
    pipeline(a=(folders("in", "out"), 2))
    with up() as process, chromium() as tab:
        url = wait_for(lambda: re.search(r"http://\S+", Path("up.log").read_text()))[0]
        key, page = Path(".issuary/key").read_text(), tab.page
        tab.open(f"{url}#key={key}")
        expect(page.locator("#health .good")).to_have_text("2 running", timeout=60_000)
        assert page.locator("#unusable").count() == 0

        put(f"in/{markup}", urls(1))
        put("in/1_a.jl", [DAMAGED])
        expect(page.locator("#health .bad")).to_contain_text("2 of 2 with a problem", timeout=60_000)
        expect(page.locator("#unusable tr")).to_contain_text([f"in/{markup}it is in no slot", "in/1_a.jl"])

        families = text_string_to_metric_families(requests.get(f"{url}metrics", auth=(key, "")).text)
        samples = {family.name: family.samples for family in families}
        assert [sample.value for sample in samples["issuary_healthy"]] == [0, 0]
        assert [sample.value for sample in samples["issuary_inputs_unusable"]] == [1, 1]
        reasons = {sample.labels["input"]: sample.labels["reason"] for sample in samples["issuary_unusable_input"]}
        assert "in no slot" in reasons[f"in/{markup}"]

        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 3
    assert "but a.0 has 1 unusable input; a.1 has 1 unusable input." in Path("up.log").read_text()
