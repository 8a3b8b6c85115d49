"""What `issuary up` prints, and where it listens."""

import json
import re
import sys

import pytest
import requests
from cloud_support import make_project, serving
from support import issuary, put, urls
from test_pipelines import address_of_up, folders, pipeline, up

from issuary._cli.main import main

OWN_FORMAT = "__import__('logging').basicConfig(level='INFO', format='%(asctime)s [%(name)s] %(message)s')"


def test_the_log_has_one_timed_line_for_each_event_that_matters():
    pipeline(a=folders("in", "mid", OWN_FORMAT), b=folders("mid", "out", f"{OWN_FORMAT}; print('Hello')"))
    put("in/a.jl", urls(1, 2, 1))
    lines = re.findall(r"^[\d-]{10} [\d:]{8} (\w+) +\| (\w+)", issuary("up", "--until-idle").stdout, re.MULTILINE)
    assert sorted(lines) == [
        ("a", "has"),
        ("b", "Hello"),
        ("b", "Published"),
        ("b", "has"),
        ("up", "Everything"),
        ("up", "The"),
    ]


def test_as_json_a_crash_is_one_event_and_the_totals_are_of_this_run():
    crashes_once = "on_start = lambda self: os.path.exists('crashed') or (os.mkdir('crashed'), 1 / 0)"
    pipeline(a=folders("in", "out", f"{OWN_FORMAT}; {crashes_once}"))
    put("in/a.jl", urls(1, 2, 1))
    done = issuary("up", "--until-idle", "--log-format", "json", "--verbose")
    events = [json.loads(line) for line in done.stdout.splitlines()]
    (error,) = [event["message"] for event in events if event["level"] == "ERROR"]
    (totals,) = [event for event in events if event["event"] == "totals"]
    assert re.search("Traceback.*ZeroDivisionError", error, re.DOTALL)
    assert any(event["message"].startswith("Stats:\n") for event in events)
    assert totals.items() >= {"stage": "a", "read": 3, "written": 2, "duplicates": 1, "crashes": 1}.items()


def test_as_json_a_refusal_is_an_event_too(capsys):
    assert main(["up", "--log-format", "json"]) == 2
    assert "There is no pipeline.toml" in json.loads(capsys.readouterr().out)["message"]


def test_a_second_up_is_refused_and_a_later_one_takes_the_same_port():
    pipeline(a=folders("in", "out"))
    with up():
        first = address_of_up()
        assert "Another `issuary up` is running" in issuary("up").stderr
    with up():
        assert address_of_up() == first


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a second loopback address by default")
def test_on_another_host_only_the_page_is_served():
    with serving(make_project("."), "--host", "127.0.0.2") as cloud:
        url = re.search(r"http://\S+", b"".join(cloud.process.stdout.readline() for _ in range(2)).decode())[0]
        key = cloud.variables["SH_APIKEY"], ""
        assert requests.get(f"{url}metrics", auth=key).ok
        assert requests.post(f"{url}api/run.json", {"project": 1, "spider": "plain"}, auth=key).status_code == 404
        with pytest.raises(requests.ConnectionError):
            requests.get(cloud.url.replace("127.0.0.1", "127.0.0.2"))
