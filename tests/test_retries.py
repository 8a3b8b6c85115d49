import asyncio
import email.utils
import time

import pytest
import requests
from scrapinghub.client.exceptions import NotFound, ScrapinghubAPIError, ServerError, Unauthorized
from test_cloud_scripts import HELD, Plain

from issuary._signals import stop_request
from shub_workflow.utils import dash_retry_decorator

ALL_STATES = ["pending", "running", "finished"]


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(stop_request, "sleep", waited.append)
    monkeypatch.setenv("DASH_RETRY_WAIT_SECS", "6")
    monkeypatch.setenv("DASH_RETRY_MAX", "8")
    return waited


CALLS = {
    "list": lambda script, key: list(script.get_jobs()),
    "/state": lambda script, key: script.is_running(key),
    "update.json": lambda script, key: script.add_job_tags(key, ["a"]),
    "run.json": lambda script, key: script.schedule_spider("plain", **HELD),
    "/update": lambda script, key: script.finish(key),
    "listprojects": lambda script, key: script.client.projects.list(),
    "count": lambda script, key: script.get_project().jobs.count(),
}


@pytest.mark.parametrize("path", CALLS)
def test_passing_failures_are_waited_out(cloud, waits, path):
    later = email.utils.formatdate(time.time() + 1000, usegmt=True)
    cloud.wrapper.faults[path] = [429, (429, {"Retry-After": 30}), 503, 500, (502, {"Retry-After": later})]
    CALLS[path](Plain(), cloud.job().key)
    assert cloud.wrapper.count(path) == 6
    assert waits == [pytest.approx(wait, rel=0.26) for wait in (1, 30, 4, 6, 1000)]
    assert waits[1] == 30


@pytest.mark.parametrize("path", CALLS)
@pytest.mark.parametrize(("status", "error"), [(404, NotFound), (401, Unauthorized), (403, ScrapinghubAPIError)])
def test_a_lasting_failure_is_not_repeated(cloud, waits, path, status, error):
    cloud.wrapper.faults[path] = [status]
    with pytest.raises(error):
        CALLS[path](Plain(), cloud.job().key)
    assert cloud.wrapper.count(path) == 1
    assert waits == []


@pytest.mark.parametrize("path", CALLS)
def test_a_401_is_tried_a_few_times_once_the_key_has_worked(cloud, waits, path):
    script, key = Plain(), cloud.job().key
    script.get_job_tags(key)
    cloud.wrapper.faults[path] = [401] * 2
    CALLS[path](script, key)
    assert len(waits) == 2

    cloud.wrapper.faults[path] = [401] * 20
    with pytest.raises(Unauthorized):
        dash_retry_decorator(CALLS[path])(script, key)
    assert 20 - len(cloud.wrapper.faults[path]) == 6


@pytest.mark.parametrize("count", [None, 60])
@pytest.mark.parametrize("fault", [("break", 1500), ("end", 1501), ("break", 0)])
def test_the_clients_own_iterator_gives_each_item_once_after_a_break(cloud, fault, count):
    items = [{"n": n} for n in range(200)]
    key = cloud.finished_job(items).key
    cloud.wrapper.faults["items/"] = [fault]
    assert list(Plain().get_job(key).items.iter(offset=3, count=count)) == items[3:][:count]
    assert cloud.wrapper.count("items/") == 2


def test_the_clients_own_iterator_never_ends_short(cloud):
    key = cloud.finished_job([{"n": 1}]).key
    cloud.wrapper.faults["items/"] = [("break", 3)] * 20
    with pytest.raises(requests.RequestException):
        list(Plain().get_job(key).items.iter())


def test_retries_end_and_do_not_multiply(cloud, waits):
    cloud.wrapper.faults["list"] = [500] * 100
    with pytest.raises(ServerError):
        dash_retry_decorator(lambda: list(Plain().get_jobs()))()
    assert cloud.wrapper.count("list") == 8


def test_a_refused_key_is_named_and_no_key_is_logged(cloud, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("SH_APIKEY", "0123-a-wrong-key")
    cloud.wrapper.faults["run.json"] = [429]
    with pytest.raises(Unauthorized, match="Check SH_APIKEY") as refusal:
        Plain().schedule_spider("plain")
    assert "Attempt 2" in caplog.text
    assert "a-wrong-key" not in caplog.text + str(refusal.value)


@pytest.mark.parametrize("state", ["running", "finished"])
@pytest.mark.parametrize("faults", [["lose"], [503, "lose"], [("break", 5)]])
def test_a_lost_reply_does_not_start_a_job_twice(cloud, state, faults):
    earlier = cloud.job()
    cloud.wrapper.faults |= {"run.json": list(faults), "list": [500]}
    key = Plain().schedule_spider("plain", meta={"state": state})
    assert [row["key"] for row in cloud.project.jobs.iter(state=ALL_STATES)] == [key, earlier.key]


def test_a_request_that_lands_late_is_not_taken_for_a_duplicate(cloud):
    cloud.wrapper.faults |= {"run.json": ["lose"], "list": [("end", 0)]}
    assert Plain().schedule_spider("plain", **HELD) == next(cloud.project.jobs.iter(state="running"))["key"]


def test_a_missing_field_is_none_however_the_service_says_so(cloud):
    plain, job = Plain(), cloud.job()
    cloud.wrapper.faults["/absent"] = [None, 404, ("end", 0)]
    assert [plain.get_metadata_key(plain.get_job_metadata(job.key), "absent") for _ in range(3)] == [None] * 3
    with pytest.raises(NotFound):
        plain.get_job_tags(f"{cloud.project_id}/9/9")


def test_the_decorator_covers_generators_and_coroutines(monkeypatch):
    monkeypatch.setenv("DASH_RETRY_WAIT_SECS", "0")
    failures = [requests.ConnectionError(), requests.ReadTimeout(), ServerError("down")]

    @dash_retry_decorator
    def numbers():
        yield 1
        if len(failures) > 1:
            raise failures.pop()
        yield 2

    @dash_retry_decorator
    async def answer():
        if failures:
            raise failures.pop()
        return 3

    assert list(numbers()) == [1, 2]
    assert asyncio.run(answer()) == 3
    assert numbers.__name__ == "numbers"


def test_the_decorator_covers_async_generators(monkeypatch):
    monkeypatch.setenv("DASH_RETRY_WAIT_SECS", "0")
    failures = [ServerError("down")]

    @dash_retry_decorator
    async def numbers():
        yield 1
        if failures:
            raise failures.pop()
        yield 2

    async def collect():
        return [number async for number in numbers()]

    assert asyncio.run(collect()) == [1, 2]
