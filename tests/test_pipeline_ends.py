"""What `issuary up --until-idle` tells its caller about a crawl that fell short."""

import os
from pathlib import Path
from unittest.mock import patch

from cloud_support import serving
from support import Declared, issuary, output, put, run, urls, written
from test_pipelines import folders, pipeline, plain_script, scrapy_project

from issuary._cli import up
from issuary._cli.main import main
from issuary._pipeline import mistakes, plan

SPIDERS = "import scrapy\n" + "".join(
    f"class {name}(scrapy.Spider):\n    name = {name!r}\n" for name in ("patchy", "empty", "broken", "slow")
)


def test_a_crawl_that_fell_short_fails_and_says_why():
    scrapy_project()
    Path("settings.py").write_text("SPIDER_MODULES = ['spiders']")
    Path("spiders.py").write_text(SPIDERS)
    jobs = [
        ("patchy", "finished", 3),
        ("patchy", "finished", 0),
        ("empty", "finished", 0),
        ("broken", "start_error", 0),
        ("slow", "closespider_timeout", 5),
        ("py:a.py", "finished", 0),
    ]
    schedule = (
        "[self.schedule_spider(name, meta=dict(state='finished', close_reason=outcome, items=items))"
        f" for name, outcome, items in {jobs}]"
    )
    pipeline(crawl=plain_script(schedule, True), a=folders("in", "mid"), b=folders("mid", "out"))
    put("in/a.jl", urls(1))
    Path("in/damaged.jl.gz").write_bytes(b"\x1f\x8b not gzip at all")
    done = issuary("up", "--until-idle")
    assert done.returncode == 3
    for reason in ("the spider empty gave no item", "the spider broken ended with 'start_error'", "1 unusable input"):
        assert reason in done.stdout


def test_rejects_are_retried_on_request():
    picky = "adapt_input_item = lambda self, item: item if item['url'] != '2' or os.path.exists('fixed') else 1 / 0"
    pipeline(a=folders("in", "out", picky))
    put("in/a.jl", urls(1, 2, 3))
    assert "The stages rejected 1 record." in issuary("up", "--until-idle").stdout
    Path("fixed").touch()
    assert issuary("up", "--until-idle", "--retry-rejects").returncode == 0
    assert written() == ["1", "3", "2"]


CONSUMER = """import sys
from shub_workflow.issuer import IssuerScriptWithSCJobInput
class S(IssuerScriptWithSCJobInput):
    output_folder, id_field = "mid", "url"
S(["spider:patchy", *sys.argv[1:]]).run()
"""


def test_a_tracker_is_told_of_a_flawed_job_that_somebody_else_scheduled():
    scrapy_project()
    Path("settings.py").write_text("SPIDER_MODULES = ['spiders']")
    Path("spiders.py").write_text(SPIDERS)
    pipeline(a=CONSUMER, b=folders("mid", "out", "track_changes = True"))
    with serving(Path.cwd()) as cloud:
        cloud.project = cloud.client().get_project(1)
        for count, outcome, status in ((5, "finished", 0), (3, "failed", 3), (4, "finished", 0)):
            cloud.finished_job(urls(*range(count)), "patchy", outcome)
            assert issuary("up", "--until-idle").returncode == status
    assert [(record["url"], record["_change"]) for record in output()[5:]] == [("4", "gone")]


def test_a_stage_that_tracks_changes_keeps_its_slots(capsys):
    put("in/0_a.jl", urls(1))
    put("in/1_a.jl", urls(2))
    for slot in "01":
        run(Declared, "--input-slot", slot, track_changes=True)
    pipeline(a=(folders("in", "out", "track_changes = True"), 3))
    assert main(["up", "--until-idle"]) == 2
    assert "lie in other slots (2, not 3)" in capsys.readouterr().err
    pipeline(a=(folders("in", "out", "track_changes = True"), 2))
    mistakes.check(plan.load(Path("pipeline.toml")), shares_disk=True, until_idle=True)


def test_up_does_not_outlive_its_local_cloud(monkeypatch, capsys):
    monkeypatch.setattr(up, "CLOUD_PATIENCE_SECS", 0)
    scrapy_project()
    with serving(Path.cwd()) as cloud, patch.dict(os.environ):
        pipeline(crawl=plain_script(f"__import__('os').kill({cloud.process.pid}, 9); time.sleep(600)", True))
        assert main(["up", "--until-idle"]) == 1
    assert "The local cloud has stopped" in capsys.readouterr().err
