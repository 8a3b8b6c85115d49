"""The official client against the local cloud."""

import json
import shlex
import subprocess
import time

import pytest
import requests
from cloud_support import log_of, outcome_of
from hypothesis import given
from hypothesis import strategies as st
from scrapinghub.client.exceptions import BadRequest, DuplicateJobError, NotFound, Unauthorized
from scrapinghub.legacy import APIError, Connection
from scrapinghub.legacy import Job as LegacyJob
from support import wait_for

from issuary._cloud.command_line import join_command_line, split_command_line


def keys(rows):
    return [row["key"] for row in rows]


def test_a_real_spider_leaves_items_logs_requests_and_stats(cloud):
    from shop.site import serving

    with serving() as site:
        job = cloud.project.jobs.run("offers", job_args={"site": site})
        assert outcome_of(job) == "finished"
    assert job.items.list()[1] == {"sku": "P081", "name": "Product 81", "price": 34.5, "_type": "dict"}
    assert job.items.stats()["counts"]["sku"] == 42
    assert job.items.stats()["totals"]["input_values"] == 42
    assert [request["url"] for request in job.requests.iter()] == [f"{site}/offers/0", f"{site}/offers/1"]
    assert job.metadata.get("scrapystats")["item_scraped_count"] == 42
    assert job.metadata.get("items") == 42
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


def test_log_stats_count_by_level(cloud):
    job = cloud.job(state="running")
    for level, message in ((10, "a"), (20, "bb"), (20, "ccc"), (40, "dddd"), (50, "e")):
        job.logs.log(message, level)
    job.logs.close()
    assert job.logs.stats() == {
        "counts": {"10": 1, "20": 2, "40": 1, "50": 1},
        "totals": {"input_bytes": 16, "input_values": 5},
    }
    assert job.metadata.get("errors") == 2


def test_requests_have_no_null_fields(cloud):
    job = cloud.job(state="running")
    first = job.requests.add("https://shop.example/", 200, "GET", 10, 5, 1000)
    job.requests.add("https://shop.example/2", 404, "GET", 0, 5, 2000, parent=first, fp="ab")
    job.requests.close()
    usual = {"method": "GET", "duration": 5}
    assert job.requests.list() == [
        {"url": "https://shop.example/", "status": 200, "rs": 10, "time": 1000, **usual},
        {"url": "https://shop.example/2", "status": 404, "rs": 0, "time": 2000, "parent": 0, "fp": "ab", **usual},
    ]
    assert job.requests.stats()["counts"]["parent"] == 1


@pytest.mark.parametrize("use_msgpack", [True, False])
def test_items_have_the_time_of_their_writing(cloud, use_msgpack):
    job = cloud.client(use_msgpack=use_msgpack).get_job(cloud.job().key)
    before = int(time.time() * 1000)
    cloud.request("POST", f"/items/{job.key}", '{"n": 0}')
    (first,) = job.items.list(meta=["_ts"])
    assert before <= first["_ts"] <= time.time() * 1000
    wait_for(lambda: time.time() * 1000 > first["_ts"] + 1)
    cloud.request("POST", f"/items/{job.key}", '{"n": 1}\n{"n": 2}')
    assert job.items.list(startts=first["_ts"] + 1, count=1) == [{"n": 1}]
    assert job.items.list(endts=first["_ts"] + 1) == [{"n": 0}]


def test_items_by_index_or_without_their_data(cloud):
    job = cloud.finished_job([{"n": n} for n in range(5)])
    assert job.items.get(3) == {"n": 3}
    assert job.items.list(index=[4, 1, 9]) == [{"n": 1}, {"n": 4}]
    assert job.items.list(meta=["_key"], nodata=1, count=1) == [{"_key": f"{job.key}/0"}]


def test_a_log_is_read_by_the_times_of_its_entries(cloud):
    job = cloud.job(state="running")
    for ts in (1000, 2000, 3000):
        job.logs.log("text", ts=ts)
    job.logs.close()
    assert [entry["_ts"] for entry in job.logs.iter(startts=2000, meta=["_ts"])] == [2000, 3000]


@pytest.mark.parametrize("use_msgpack", [True, False])
def test_samples(cloud, use_msgpack):
    job = cloud.client(use_msgpack=use_msgpack).get_job(cloud.job().key)
    assert job.samples.list() == []
    job.samples.write([1000, 1, 2])
    job.samples.write([2000, 3, 4])
    job.samples.close()
    assert job.samples.list() == [[1000, 1, 2], [2000, 3, 4]]
    assert job.samples.list(startts=1001) == [[2000, 3, 4]]


def test_metadata_has_the_environment_and_the_spider_type(cloud):
    job = cloud.job(environment={"COLOUR": "red"})
    assert job.metadata.get("environment") == {"COLOUR": "red"}
    assert job.metadata.get("spider_type") == "manual"


def test_a_stat_that_is_not_a_number_does_not_break_the_search_for_tags(cloud):
    job = cloud.job(add_tag=["x"], meta={"scrapystats": {"ratio": float("nan")}})
    assert keys(cloud.project.jobs.iter(has_tag="x")) == [job.key]


@pytest.mark.parametrize("cancel", [lambda cloud, job: job.cancel(), lambda c, job: c.project.jobs.cancel([job.key])])
def test_a_job_with_no_process_is_cancelled_at_once(cloud, cancel):
    job = cloud.job(state="running")
    cancel(cloud, job)
    assert job.metadata.get("state") == "finished"
    assert job.metadata.get("close_reason") == "cancelled"


def test_jobs_are_filtered_by_their_metadata(cloud):
    wanted, _, _ = (cloud.job(units=units, add_tag=tags) for units, tags in ((3, []), (1, []), (3, ["old"])))
    filters = [json.dumps(["units", ">", [2]]), json.dumps(["tags", "hasnotelement", ["old"]])]
    assert keys(cloud.project.jobs.iter(filter=filters)) == [wanted.key]
    assert cloud.project.jobs.count(filter=filters) == 1


def test_listing_counting_and_summaries(cloud):
    jobs = cloud.project.jobs
    a, b, c = cloud.job(add_tag=["x"]), cloud.job("offers", add_tag=["y"], k="v"), cloud.job(state="running")
    assert keys(jobs.iter()) == [b.key, a.key]
    assert jobs.count() == 2
    assert keys(jobs.iter(state=["running", "finished"], start=1, count=1)) == [b.key]
    assert keys(jobs.iter(has_tag=["x", "z"])) == [a.key]
    assert keys(jobs.iter(lacks_tag="y")) == [a.key]
    assert keys(jobs.iter(spider="plain")) == [a.key]
    ts = next(jobs.iter())["ts"]
    assert keys(jobs.iter(startts=ts)) == [b.key]
    assert keys(jobs.iter(stop=a.key)) == [b.key]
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
    assert found.get("mine") == {"x": 1}
    assert found.get("more") == 2
    assert found.get("units") is None
    assert found.get("tags") == ["b"]
    assert found.get("spider") == "plain"
    assert job.finish() == "running"
    assert job.delete() == "finished"
    assert job.metadata.get("state") == "deleted"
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
    assert outcome_of(job) == "cancelled"
    assert outcome_of(other) == "mine"
    assert cloud.project.jobs.cancel([job.key]) == {"count": 0}


def test_a_script_that_fails_says_why_and_never_shows_a_key(cloud):
    cloud.add_script("failing.py", "import os; print(os.environ); os.system('echo from a child'); 1 / 0")
    job = cloud.project.jobs.run("py:failing.py", environment={"MINE": "value"})
    assert outcome_of(job) == "failed"
    assert job.metadata.get("errors") == 1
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
    assert outcome_of(job) == "finished"
    assert job.metadata.get("items") == 1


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
    assert cloud.request("GET", "/reports/1") == (
        501,
        "The local cloud does not have GET /reports/1. Only Scrapy Cloud does.",
    )
    connection = Connection(cloud.variables["SH_APIKEY"], url=cloud.url + "api/")
    with pytest.raises(APIError, match="does not have GET /api/jobs/count"):
        connection[1].jobs().count()
    with pytest.raises(APIError):
        list(LegacyJob(connection[1], "1/1/1", {}).log())


@pytest.mark.parametrize(
    "options", [{"units": 7}, {"priority": "high"}, {"meta": "{"}, {"meta": {"state": "odd"}}, {"meta": {"tags": 1}}]
)
def test_bad_requests_are_explained(cloud, options):
    with pytest.raises(BadRequest, match=r"must be|not JSON|one of|list of"):
        cloud.project.jobs.run("plain", **options)
    assert cloud.request("POST", "/api/run.json", "a=" + "x" * 200_000)[0] == 413


WORDS = st.lists(st.text("a= \t\n\"\\'$#é", max_size=6), max_size=4)


@given(WORDS)
def test_a_shell_and_the_local_cloud_read_our_command_lines_alike(words):
    line = join_command_line(words)
    assert shlex.split(line) == words
    assert split_command_line(line) == words


@given(WORDS)
def test_a_command_line_that_is_quoted_for_a_shell_is_split(words):
    assert split_command_line(shlex.join(words)) == words


@given(st.lists(st.text('a= \t\n"\\', max_size=6), max_size=4))
def test_a_command_line_that_is_joined_for_windows_is_split(words):
    assert split_command_line(subprocess.list2cmdline(words)) == words


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--name 'two words' x", ["--name", "two words", "x"]),
        ("""--args='{"a": 1}'""", ['--args={"a": 1}']),
        ("it's Bob's", ["it's", "Bob's"]),
        ("'tis", ["'tis"]),
        ("\"say 'hi'\" a\\b", ["say 'hi'", "a\\b"]),
    ],
)
def test_single_quotes_group_words_and_apostrophes_do_not(cloud, line, words):
    assert cloud.job("py:wait.py", cmd_args=line).metadata.get("job_cmd") == ["py:wait.py", *words]
