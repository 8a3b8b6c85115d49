"""The official client against the local cloud."""

import json
import subprocess

import pytest
import requests
from cloud_support import log_of, outcome_of
from hypothesis import given
from hypothesis import strategies as st
from scrapinghub.client.exceptions import BadRequest, DuplicateJobError, NotFound, ServerError, Unauthorized
from support import wait_for

from shub_workflow._local.app_endpoints import split_command_line


def keys(rows):
    return [row["key"] for row in rows]


def test_a_real_spider_leaves_items_logs_requests_and_stats(cloud):
    from shop.site import serving

    with serving() as site:
        job = cloud.project.jobs.run("offers", job_args={"site": site})
        assert outcome_of(job) == "finished"
    assert job.items.list()[1] == {"sku": "P081", "name": "Product 81", "price": 36.5, "_type": "dict"}
    assert job.items.stats()["counts"]["sku"] == job.items.stats()["totals"]["input_values"] == 42
    assert [request["url"] for request in job.requests.iter()] == [f"{site}/offers/0", f"{site}/offers/1"]
    assert job.metadata.get("scrapystats")["item_scraped_count"] == job.metadata.get("items") == 42
    assert "Spider closed (finished)" in log_of(job)
    assert "Telnet console listening" not in log_of(job)
    assert job.logs.list(level="ERROR") == []


@pytest.mark.parametrize("use_msgpack", [True, False])
def test_items_are_written_and_paged(cloud, use_msgpack):
    client, items = cloud.client(use_msgpack=use_msgpack), [{"n": n, "text": "é\u2028" * 200} for n in range(2500)]
    job = client.get_job(cloud.job().key)
    for item in items:
        job.items.write(item)
    job.items.flush()
    assert job.items.list() == items
    assert job.items.list(offset=998, count=4) == items[998:1002]
    assert job.items.list(startafter=f"{job.key}/2498", meta=["_key"]) == [items[-1] | {"_key": f"{job.key}/2499"}]
    assert [len(page) for page in job.items.list_iter(chunksize=1000)] == [1000, 1000, 500]
    assert job.items.list(filter=[("n", ">", [7])], count=2) == items[8:10]
    client.close()


def test_a_write_that_is_repeated_adds_nothing_and_a_bad_one_is_refused(cloud):
    job = cloud.job()
    path = f"/items/{job.key}?start=0"
    bodies = ('{"a": 1}\n', '{"a": 1}\n', '{"a": 2}\nnot json\n', json.dumps({"a": "x" * 2**20}))
    assert [cloud.request("POST", path, body)[0] for body in bodies] == [200, 200, 400, 413]
    assert job.items.list() == [{"a": 1}]


def test_listing_counting_and_summaries(cloud):
    jobs = cloud.project.jobs
    a, b, c = cloud.job(add_tag=["x"]), cloud.job("offers", add_tag=["y"], k="v"), cloud.job(state="running")
    assert (keys(jobs.iter()), jobs.count()) == ([b.key, a.key], 2)
    assert keys(jobs.iter(state=["running", "finished"], start=1, count=1)) == [b.key]
    assert (
        keys(jobs.iter(has_tag=["x", "z"]))
        == keys(jobs.iter(lacks_tag="y"))
        == keys(jobs.iter(spider="plain"))
        == [a.key]
    )
    ts = next(jobs.iter())["ts"]
    assert keys(jobs.iter(startts=ts)) == keys(jobs.iter(stop=a.key)) == [b.key]
    assert keys(jobs.iter(endts=ts)) == [a.key]
    assert set(next(jobs.iter(meta=["spider_args"]))) == {"key", "state", "ts", "elapsed", "spider_args"}
    assert [(queue["name"], queue["count"]) for queue in jobs.summary()] == [
        ("pending", 0),
        ("running", 1),
        ("finished", 2),
    ]
    assert keys(jobs.summary("running", spider="plain")["summary"]) == [c.key]
    assert keys(cloud.project.spiders.get("offers").jobs.iter()) == [b.key]
    assert [spider["id"] for spider in cloud.project.spiders.list()] == ["catalogue", "offers", "outlet", "plain"]
    assert cloud.project_id in cloud.client().projects.list()
    assert cloud.project.settings.list() == []


def test_metadata_tags_and_states(cloud):
    job = cloud.job(state="running", add_tag=["a"])
    job.metadata.set("mine", {"x": 1})
    job.metadata.update({"more": 2})
    job.metadata.delete("units")
    assert cloud.project.jobs.update_tags(add=["b"], remove=["a"], spider="plain") == 1
    found = dict(job.metadata.iter())
    assert [found.get(name) for name in ("mine", "more", "units", "tags", "spider")] == [
        {"x": 1},
        2,
        None,
        ["b"],
        "plain",
    ]
    assert (job.finish(), job.delete(), job.metadata.get("state")) == ("running", "finished", "deleted")
    with pytest.raises(NotFound):
        cloud.client().get_job("1/99/1").finish()
    with pytest.raises(NotFound):
        cloud.project.spiders.get("nope")


def test_duplicates_and_cancelling(cloud, tmp_path):
    gate = str(tmp_path / "gate")
    job = cloud.project.jobs.run("py:wait.py", cmd_args=gate)
    with pytest.raises(DuplicateJobError):
        cloud.project.jobs.run("py:wait.py", cmd_args=gate)
    other = cloud.project.jobs.run("py:wait.py", cmd_args=gate + "2")
    wait_for((tmp_path / "gate.started").exists)
    job.cancel()
    other.finish(close_reason="mine")
    assert (outcome_of(job), outcome_of(other)) == ("cancelled", "mine")
    assert cloud.project.jobs.cancel([job.key]) == {"count": 0}


def test_a_script_that_fails_says_why_and_never_shows_a_key(cloud):
    cloud.add_script("failing.py", "import os; print(os.environ); os.system('echo from a child'); 1 / 0")
    job = cloud.project.jobs.run("py:failing.py", environment={"MINE": "value"})
    assert (outcome_of(job), job.metadata.get("errors")) == ("failed", 1)
    for text in ("ZeroDivisionError", "from a child", "'MINE': 'value'", f"'SHUB_JOBKEY': '{job.key}'", "[key]"):
        assert text in log_of(job)
    assert cloud.variables["SH_APIKEY"] not in log_of(job)


def test_it_runs_only_the_projects_own_code(cloud, tmp_path):
    (tmp_path / "outside.py").write_text("print('outside')")
    (cloud.root / "link.py").symlink_to(tmp_path / "outside.py")
    for name in (f"py:{tmp_path}/outside.py", "py:../outside.py", "py:link.py", "py:setup.py", "py:spiders.py", "-h"):
        with pytest.raises(BadRequest, match="This project has no"):
            cloud.project.jobs.run(name)
    with pytest.raises(BadRequest, match="PYTHONPATH"):
        cloud.project.jobs.run("plain", environment={"PYTHONPATH": str(tmp_path)})
    job = cloud.project.jobs.run("plain", meta={"job_cmd": ["py:outside.py"], "spider": "offers"})
    assert (outcome_of(job), job.metadata.get("items")) == ("finished", 1)


def test_it_demands_its_key(cloud):
    assert requests.get(cloud.url + "jobq/1/list").status_code == 401
    for key in ("wrong", "1-1-1.wrong", ("1/1/1", "wrong")):
        assert (
            requests.get(cloud.url + "jobq/1/list", auth=key if isinstance(key, tuple) else (key, "")).status_code
            == 401
        )
    with pytest.raises(Unauthorized):
        cloud.client("wrong").get_project(1).jobs.run("plain")
    assert (cloud.root / ".issuary/key").stat().st_mode & 0o077 == 0


def test_an_endpoint_that_it_lacks_says_so(cloud):
    with pytest.raises(ServerError, match="does not have GET /collections"):
        cloud.project.collections.list()
    with pytest.raises(Exception, match="does not have GET /api/v2"):
        cloud.project.spiders.get("plain").list_tags()


@pytest.mark.parametrize(
    "options", [{"units": 7}, {"priority": "high"}, {"meta": "{"}, {"meta": {"state": "odd"}}, {"meta": {"tags": 1}}]
)
def test_bad_requests_are_explained(cloud, options):
    with pytest.raises(BadRequest, match=r"must be|not JSON|one of|list of"):
        cloud.project.jobs.run("plain", **options)
    assert cloud.request("POST", "/api/run.json", "a=" + "x" * 200_000)[0] == 413


@given(st.lists(st.text("a \t\n\"\\'", max_size=6), max_size=4))
def test_a_command_line_splits_into_the_words_that_made_it(words):
    assert split_command_line(subprocess.list2cmdline(words)) == words
