"""`issuary jobs`, `log`, `items` and `prune`, on the database and through the client."""

import json
import subprocess
from pathlib import Path

import pytest
from cloud_support import make_project
from support import ISSUARY, urls

from issuary._cli.main import main
from issuary._local.db import Database


@pytest.fixture(params=["database", "client"])
def printed(request, cloud, monkeypatch, capsys):
    """The lines of a command, which looks at the shared cloud in one of the two ways."""
    monkeypatch.chdir(cloud.root if request.param == "database" else ".")

    def run(*args):
        assert main([*args, *["--project-id", str(cloud.project_id)] * (request.param == "client")]) == 0
        return capsys.readouterr().out.splitlines()

    return run


def write_log(cloud, job, *entries):
    lines = (json.dumps({"time": time, "level": level, "message": text}) + "\n" for time, level, text in entries)
    assert cloud.request("POST", f"/logs/{job.key}", "".join(lines))[0] == 200


def test_jobs_are_chosen_by_spider_tag_state_outcome_and_time(cloud, printed):
    mine = f"test-{cloud.project_id}"
    failed = cloud.job("offers", add_tag=[mine, "daily"], meta={"close_reason": "failed"}).key
    consumed = cloud.job(add_tag=[mine, "daily", "CONSUMED=True"]).key
    running = cloud.job("outlet", "running", add_tag=[mine]).key

    def keys(*options):
        return [line.split()[0] for line in printed("jobs", "--tag", mine, *options)[1:]]

    assert keys() == [failed, consumed, running]
    assert keys("--spider", "offers", "--spider", "outlet") == [failed, running]
    assert keys("--tag", "daily", "--lacks-tag", "CONSUMED=True") == [failed]
    assert keys("--state", "running") == [running]
    assert keys("--outcome", "failed", "--last", "1") == [failed]
    assert keys("--since", "1h", "--last", "2") == [consumed, running]
    assert keys("--until", "1h") == []


def test_a_log_is_filtered_by_level_time_and_pattern(cloud, printed):
    job, day = cloud.job(state="running"), 86_400_000
    write_log(cloud, job, (day, 40, "early café"), (5 * day, 20, "page 1"), (9 * day, 30, "page 2"), (9 * day, 10, "x"))

    def messages(*options):
        return [line.split(" ", 3)[3] for line in printed("log", job.key, *options)]

    assert messages("--level", "WARNING") == ["early café", "page 2"]
    assert messages("--since", "1970-01-04", "--until", "1970-01-08") == ["page 1"]
    assert messages("--grep", r"page \d", "--last", "1") == ["page 2"]
    assert messages("--last", "2") == ["page 2", "x"]


def test_items_are_the_same_json_with_their_letters_readable(cloud, printed):
    items = [{"name": "Привет 🙂"}, {"name": '\\u00e9 \x9b\u2028\ud800"', "price": 1.5}]
    job = cloud.finished_job(items)
    assert list(map(json.loads, printed("items", job.key))) == items
    assert printed("items", job.key, "--grep", "Привет") == ['{"name": "Привет 🙂"}']
    assert printed("items", job.key, "--last", "1")[0].isascii()


def test_following_ends_with_the_job_and_misses_nothing(cloud):
    job = cloud.job(state="running")
    write_log(cloud, job, (1, 20, "first"))
    with subprocess.Popen([ISSUARY, "log", job.key, "-f"], cwd=cloud.root, stdout=subprocess.PIPE) as following:
        assert following.stdout.readline().endswith(b"first\n")
        write_log(cloud, job, (2, 20, "second"))
        job.finish()
        assert [line.split()[-1] for line in following.stdout] == [b"second"]
    assert following.returncode == 0


def test_a_job_that_is_not_there_is_named(cloud, capsys):
    assert main(["log", f"{cloud.project_id}/1/9", "--project-id", str(cloud.project_id)]) == 2
    assert f"There is no job {cloud.project_id}/1/9" in capsys.readouterr().err


def test_pruning_keeps_what_is_not_consumed_and_flows_that_may_go_on(capsys):
    make_project(".")
    Path("pipeline.toml").write_text('[[stage]]\nscript = "reader.py"\nargs = ["spider:offers"]\n')
    Path("reader.py").write_text(
        "from shub_workflow.issuer import IssuerScriptWithSCJobInput as Jobs\n"
        "class S(Jobs):\n    id_field, output_folder, CONSUMED_TAG = 'url', 'out', 'ARCHIVED'\nS().run()\n"
    )
    Path(".issuary").mkdir()
    Path(".issuary/f.manager.run").write_text("open")
    database = Database(Path(".issuary/cloud.sqlite"))

    def job(spider, *tags, state="finished", items=1):
        key = database.create(1, spider, {}, {"state": state, "tags": list(tags)}).key
        database.append(key, "items", [(json.dumps(item).encode() + b"\n", item) for item in urls(*range(items))])
        return key

    dropped = [job("plain", "CONSUMED=True"), job("plain", items=0), job("offers", "CONSUMED=True", "ARCHIVED")]
    kept = {
        job("plain"),
        job("offers", "CONSUMED=True"),
        job("offers", "ARCHIVED"),
        job("plain", "CONSUMED=True", "FLOW_ID=f", "FLOW_RUN=open"),
        job("plain", "CONSUMED=True", "FLOW_ID=g"),
        job("plain", "FLOW_ID=g", state="pending", items=0),
    }
    main(["prune", "--older-than", "1h"])
    main(["prune", "--older-than", "2999-01-01", "--dry-run"])
    assert all(map(database.job, dropped))
    main(["prune", "--older-than", "2999-01-01"])
    assert {key for key in [*dropped, *kept] if database.job(key)} == kept
    assert list(database.read(dropped[0], "items")) == []
    assert "Kept 1 old job with items, and without the tag ARCHIVED." in capsys.readouterr().out
