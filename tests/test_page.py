"""The web page in a browser, and the metrics."""

import re
import shutil
from pathlib import Path

import pytest
import requests
from cloud_support import make_project, serving
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from support import Declared, put, run, urls, wait_for
from test_pipelines import folders, pipeline, up

MARKUP = "<img src=x onerror=\"document.title='hit'\">"
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@pytest.fixture
def browser():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page()


def test_the_page_needs_the_key_asks_nobody_else_and_shows_text_as_text(browser):
    asked, errors = [], []
    browser.on("request", lambda request: asked.append(request.url))
    browser.on("pageerror", lambda error: errors.append(error))
    expect.set_options(timeout=60_000)
    with serving(make_project(".")) as cloud:
        pipeline(first=folders("in", "mid"), second=folders("mid", "out"))
        put("in/a.jl", [*urls(1, 2, 1, source=MARKUP), MARKUP.encode() + b"\n"])
        run(Declared, output_folder="mid")
        job = cloud.finished_job([{"name": MARKUP}], add_tag=[MARKUP])

        browser.goto(cloud.url)
        for key, shown in (("wrong", "#refused"), (cloud.variables["SH_APIKEY"], "#flow")):
            browser.fill("#key", key)
            browser.keyboard.press("Enter")
            expect(browser.locator(shown)).to_be_visible()
        expect(browser.locator(".node")).to_contain_text(
            [re.compile("first2written to midread4duplicates1"), "never started"]
        )
        for place in ("#rejects", "#jobs", "#duplicates"):
            expect(browser.locator(place)).to_contain_text(MARKUP)
        run(Declared, input_folder="mid")
        expect(browser.locator(".node .figure")).to_have_text(["2", "2"])
        browser.get_by_role("button", name=job.key).click()
        expect(browser.locator("#job-body")).to_contain_text("<img src=x")
        assert (browser.locator("img").count(), browser.title(), errors) == (0, "Issuary", [])
        assert [url for url in asked if not url.startswith(cloud.url) or cloud.variables["SH_APIKEY"] in url] == []


def test_up_serves_the_page_and_the_metrics_to_those_with_the_key():
    pipeline(only=(folders("in", "out"), 2))
    put("in/1_a.jl", urls(1, 2, 1))
    with up():
        url = wait_for(lambda: re.search(r"http://\S+", Path("up.log").read_text()))[0]
        key = Path(".issuary/key").read_text()

        def metrics():
            families = text_string_to_metric_families(requests.get(f"{url}metrics", auth=(key, "")).text)
            return {(s.name, s.labels["slot"]): s.value for family in families for s in family.samples}

        wait_for(lambda: metrics()["issuary_records_written_total", "1"] == 2 and metrics()["issuary_running", "0"])
        assert metrics()["issuary_records_duplicate_total", "1"] == 1
        paths = ("", "metrics", "page/stages", "page/rejects", "page/jobs", "page/job")
        assert {requests.get(url + path, auth=("wrong", "")).status_code for path in paths} == {401}
        assert key not in Path("up.log").read_text()
