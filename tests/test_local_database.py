"""The local cloud's database from release to release."""

import json
import shutil
import signal
import sqlite3
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from cloud_support import make_project, outcome_of, serving
from support import ROOT, issuary, script

from issuary._local.db import Database, JobFilter, migrations
from issuary.errors import StateError

PATH = Path(".issuary/cloud.sqlite")
NEXT = max(migrations.STEPS) + 1


@pytest.fixture(autouse=True)
def database_of_release_0_1():
    PATH.parent.mkdir()
    shutil.copy(ROOT / "tests/released/0.1/cloud.sqlite", PATH)


def query(statement, path=PATH):
    with closing(sqlite3.connect(path)) as sql:
        return sql.execute(statement).fetchall()


def add_notes(sql):
    sql.execute("CREATE TABLE notes (text TEXT)")
    sql.execute("INSERT INTO notes VALUES ('one')")


def test_the_commands_show_all_that_release_0_1_stored():
    make_project(".")
    jobs = [json.loads(line) for line in issuary("jobs", "--json").stdout.splitlines()]
    assert [(job["key"], job["spider"], job["state"], job.get("close_reason"), job["tags"]) for job in jobs] == [
        ("1/1/1", "plain", "finished", "finished", ["weekly", "CONSUMED=True"]),
        ("1/2/1", "py:fail.py", "finished", "failed", ["FLOW_ID=f"]),
        ("1/3/1", "offers", "finished", "closespider_itemcount", []),
        ("1/3/2", "offers", "deleted", None, []),
        ("1/4/1", "catalogue", "finished", "failed", []),
        ("7/1/1", "outlet", "finished", None, []),
        ("1/5/1", "py:wait.py", "finished", "failed", []),
        ("1/1/2", "plain", "pending", None, []),
        ("1/6/1", "outlet", "finished", "cancelled", []),
    ]
    assert jobs[0]["scrapystats"]["item_scraped_count"] == 1
    assert jobs[1]["job_cmd"] == ["py:fail.py", "--name", "two words"]
    assert json.loads(issuary("items", "1/1/1").stdout) == {"value": "crème", "colour": "red", "_type": "dict"}
    assert issuary("log", "1/2/1").stdout.endswith("ERROR [root] It broke.\n")


def test_a_cloud_goes_on_from_the_database_of_release_0_1():
    with serving(make_project(".")) as cloud:
        job = cloud.client().get_job
        assert list(job("1/3/1").items.iter(offset=2)) == [{"n": 2}, {"n": 3}, {"n": 4}]
        assert job("1/3/1").items.stats()["counts"] == {"n": 5}
        assert [request["url"] for request in job("1/3/1").requests.iter()] == ["https://shop.example/1"]
        assert job("1/4/1").metadata.get("note") == "kept"
        assert outcome_of(job("1/1/2")) == "finished"
        assert job("1/1/2").items.list() == [{"value": "later", "colour": "blue", "_type": "dict"}]
        assert cloud.client().get_project(1).jobs.run("offers", meta={"state": "finished"}).key == "1/3/3"


def test_what_release_0_1_stored_is_served_like_new_jobs():
    with serving(make_project(".")) as cloud:
        project = cloud.client().get_project(1)
        assert [row["key"] for row in project.jobs.iter(has_tag="weekly")] == ["1/1/1"]
        assert project.jobs.get("1/1/1").metadata.get("spider_type") == "manual"
        log = project.jobs.get("1/2/1").logs
        assert log.stats()["counts"] == Counter(str(entry["level"]) for entry in log.iter())
        items = project.jobs.get("1/3/1").items
        assert next(items.iter(meta=["_ts"]))["_ts"] == project.jobs.get("1/3/1").metadata.get("finished_time")


def test_a_pending_job_is_cancelled_with_no_cloud_serving():
    make_project(".")
    issuary("cancel", "1/1/2", check=True)
    with closing(Database(PATH)) as database:
        assert database.job("1/1/2").metadata["close_reason"] == "cancelled"


def test_a_migrated_database_has_the_tables_of_a_new_one():
    for path in (PATH, Path("new.sqlite")):
        Database(path).close()
    columns = "SELECT master.name, info.* FROM sqlite_master master LEFT JOIN pragma_table_info(master.name) info"
    assert query(columns) == query(columns, "new.sqlite")


def test_steps_are_numbered_without_a_gap():
    assert list(migrations.STEPS) == list(range(1, NEXT))


def test_a_kill_in_a_step_undoes_that_step_and_the_next_start_takes_it_again(monkeypatch):
    jobs = query("SELECT key FROM jobs")
    source = f"""
        import os, signal
        from issuary._local.db import database, migrations

        def killed(sql):
            sql.execute("PRAGMA cache_size = 1")
            sql.execute("DELETE FROM jobs")
            sql.execute("CREATE TABLE notes AS SELECT zeroblob(1000000)")
            os.kill(os.getpid(), signal.SIGKILL)

        migrations.STEPS |= {{{NEXT}: lambda sql: sql.execute("CREATE TABLE earlier (a)"), {NEXT + 1}: killed}}
        database.Database("{PATH}")
    """
    assert subprocess.run(script(source)).returncode == -signal.SIGKILL
    assert query("PRAGMA user_version") == [(NEXT,)]
    assert query("SELECT key FROM jobs") == jobs

    monkeypatch.setitem(migrations.STEPS, NEXT, lambda sql: pytest.fail("This step was complete."))
    monkeypatch.setitem(migrations.STEPS, NEXT + 1, add_notes)
    with closing(Database(PATH)) as database:
        assert database.count(JobFilter()) == len(jobs)
    assert query("SELECT * FROM notes") == [("one",)]


def test_of_many_that_open_it_at_once_one_takes_the_step(monkeypatch):
    monkeypatch.setitem(migrations.STEPS, NEXT, add_notes)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: Database(PATH).close(), range(8)))
    assert query("SELECT * FROM notes") == [("one",)]


def test_a_step_cannot_commit_half_of_itself(monkeypatch):
    monkeypatch.setitem(migrations.STEPS, NEXT, lambda sql: (add_notes(sql), sql.commit()))
    with pytest.raises(StateError, match="not authorized"):
        Database(PATH)
    assert query("SELECT name FROM sqlite_master WHERE name = 'notes'") == []


def test_a_newer_format_is_refused_and_left_as_it_is():
    query(f"PRAGMA user_version = {NEXT}")
    before = PATH.read_bytes()
    with pytest.raises(StateError, match=f"has format {NEXT}.*Upgrade"):
        Database(PATH)
    assert PATH.read_bytes() == before
