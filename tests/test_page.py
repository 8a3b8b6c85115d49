"""The web page in a browser, and the metrics."""

import json
import re
import shutil
import signal
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
import requests
from browsers import chromium, firefox
from cloud_support import make_project, outcome_of, serving
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from support import Declared, issuary, put, run, urls, wait_for, written
from test_pipelines import address_of_up, folders, instances_of, pipeline, plain_script, up

from issuary._cli.main import main
from issuary._local.db import Database
from issuary._local.db.streams import log_entry

MARKUP = "<img src=x onerror=\"document.title='hit'\">"
TRACEBACK = "Traceback:\n" + "  File 'deep.py'\n" * 300 + "KeyError: 'price'"
TOO_WIDE = "all => all.filter((node) => node.scrollWidth > node.clientWidth).map((node) => node.className)"
FAULTY_CONTRAST = """() => [...document.querySelectorAll(".pill, .faint, a, dt, button")].filter((node) => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colour) => ((pen.fillStyle = colour), pen.fillRect(0, 0, 1, 1));
  const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
  const channel = (n) => linear(pen.getImageData(0, 0, 1, 1).data[n]);
  const light = () => 0.2126 * channel(0) + 0.7152 * channel(1) + 0.0722 * channel(2) + 0.05;
  const behind = (one) => one && (behind(one.parentElement), paint(getComputedStyle(one).backgroundColor));
  const ground = (behind(node), light());
  const ink = (paint(getComputedStyle(node).color), light());
  return Math.max(ground / ink, ink / ground) < 4.5;
}).map((node) => node.outerHTML)"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def app():
    with chromium() as tab:
        yield tab


@pytest.fixture
def browser(app):
    """A fresh page, which must end without a script's error, and without having asked anybody but its server."""
    with closing(app.page.context.browser.new_page()) as page:
        asked, errors = [], []
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.clock.install()
        yield page
        assert errors == []
        assert [url for url in asked if not url.startswith("http://127.0.0.1:") or "key=" in url.split("?")[0]] == []


def refresh(browser):
    """Spare the wait for the page's next request."""
    browser.clock.run_for(2000)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A cloud with 300 jobs. The oldest has failed, with a long log, and the next ones are a graph's."""
    (root := make_project(tmp_path_factory.mktemp("shop"))).joinpath("pipeline.toml").unlink()
    (root / ".issuary").mkdir()
    with closing(Database(root / ".issuary/cloud.sqlite")) as database:
        database._sql.execute("PRAGMA synchronous = OFF")

        def job(spider, outcome="finished", launch=None, **metadata):
            metadata |= {"state": "finished", "close_reason": outcome}
            return database.create(1, spider, launch or {}, metadata).key

        def task(name, outcome="finished", **mark):
            tags = ["FLOW_ID=nightly", "PARENT_NAME=night", f"TASK_ID={name}"]
            return job("py:wait.py", outcome, tags=tags, issuary_child={"id": name, "resources": 0, **mark})

        stats = {"start_time": 1_700_000_000_000, "b/count": 12345, "a/rate": float("nan")}
        key = job("offers", "failed", {"spider_args": {"town": "Tromsø"}}, tags=[MARKUP], scrapystats=stats)
        lines = [log_entry(20, f"Line {number}") for number in range(1000)]
        database.append(key, "logs", [*lines[:3], log_entry(40, TRACEBACK), *lines[4:]])
        items = [{"n": number, "name": f"Привет {MARKUP}"} for number in range(120)]
        database.append(key, "items", [(json.dumps(item).encode() + b"\n", item) for item in items])
        routes = {"seeds": {"default": ["crawl"], "failed": ["alarm"]}, "crawl": {}, "alarm": {}}
        task("seeds", retry_of=task("seeds", "failed", graph=routes))
        task("crawl.0")
        task("crawl.1", "memusage_exceeded")
        for name in "ab":
            job("outlet", tags=["FLOW_ID=daily", f"FLOW_RUN={name}", f"PARENT_NAME=run-{name}"])
        for _ in range(293):
            job("outlet")
    with serving(root) as cloud:
        cloud.project, cloud.key = cloud.client().get_project(1), cloud.variables["SH_APIKEY"]
        yield cloud


def visit(browser, url, key, view=""):
    browser.goto(f"{url}#key={key}")
    browser.wait_for_selector("#bar nav")
    browser.goto(f"{url}#/{view}")


@pytest.fixture(params=["chromium", "firefox"])
def tab(request):
    with ExitStack() as held:
        yield request.getfixturevalue("app") if request.param == "chromium" else held.enter_context(firefox())


@pytest.mark.parametrize("given_as", ["user", "password", "bearer token"])
def test_the_metrics_take_the_key_in_each_form_that_prometheus_has(shop, given_as):
    def status_with(key):
        forms = {
            "user": {"auth": (key, "")},
            "password": {"auth": ("prometheus", key)},
            "bearer token": {"headers": {"Authorization": f"Bearer {key}"}},
        }
        return requests.get(f"{shop.url}metrics", **forms[given_as]).status_code

    assert [status_with(key) for key in (shop.key, shop.key[:-1], "wröng", "")] == [200, 401, 401, 401]


def test_a_shared_address_asks_for_the_key_once_and_every_view_works_in_each_browser(tab, shop):
    def wait_for_text(text):
        wait_for(lambda: text in tab.evaluate("() => document.querySelector('main').textContent"), text)

    tab.open(f"{shop.url}#/job/1/1/1")
    tab.wait_until_shown("#login")
    assert tab.evaluate("() => document.activeElement.id") == "key"
    assert not tab.shows("#refused")
    tab.enter("#key", "wröng")
    tab.wait_until_shown("#refused")
    tab.enter("#key", shop.key)
    wait_for_text("KeyError: 'price'")
    tab.enter("input[type=search]", "line 777")
    wait_for_text("Line 777")
    tab.reload()
    wait_for_text("Line 777")
    views = {"jobs": "50 of", "flows": "night", "flow/nightly": "1 retry", "": "no pipeline.toml"}
    for view, text in views.items():
        tab.open(f"{shop.url}#/{view}")
        wait_for_text(text)
    tab.evaluate("() => { sessionStorage.clear(); location.hash = '/jobs' }")
    tab.wait_until_shown("#login")
    tab.open(f"{shop.url}#key={shop.key}")
    tab.wait_until_shown("main")
    assert tab.evaluate("() => location.href") == shop.url


def test_the_failed_job_is_found_among_300_and_all_of_it_can_be_read(browser, shop):
    visit(browser, shop.url, shop.key, "jobs")
    browser.get_by_role("link", name="Next").click()
    expect(browser.locator(".pager")).to_contain_text("51\u2013100 of 30")
    browser.get_by_role("link", name="Failed 3").click()
    expect(browser.locator("tbody tr")).to_have_count(3)
    browser.get_by_role("searchbox").fill("TROMSø")
    expect(browser.locator("tbody tr")).to_have_count(1)
    expect(browser.get_by_role("searchbox")).to_be_focused()

    browser.get_by_role("link", name="1/1/1").click()
    expect(browser.locator("#reason pre")).to_have_text(TRACEBACK)
    expect(browser.locator("#about")).to_contain_text("town=Tromsø")
    browser.get_by_role("link", name="Last").click()
    expect(browser.locator(".entry .message").last).to_have_text("Line 999")
    browser.get_by_role("link", name="Previous").click()
    expect(browser.locator(".entry .message").last).to_have_text("Line 799")
    browser.get_by_label("Level").select_option("Errors")
    expect(browser.locator(".entry .level")).to_have_text(["ERROR"])
    with browser.expect_download() as download:
        browser.get_by_role("button", name="Download").click()
    assert Path(download.value.path()).read_text() == issuary("log", "1/1/1", cwd=shop.root).stdout

    browser.get_by_role("link", name="Items 120").click()
    expect(browser.locator(".entry").first).to_contain_text("Привет <img src=x")
    assert browser.locator("img").count() == 0
    browser.get_by_role("link", name="Stats").click()
    expect(browser.locator(".stats dd")).to_have_text(["NaN", "12,345", re.compile("2023-11-1. ..:..:20")])
    browser.go_back()
    expect(browser.locator(".pager")).to_contain_text("1\u201350 of 120")


def test_a_graphs_tasks_are_drawn_with_their_routes_states_and_retries(browser, shop):
    visit(browser, shop.url, shop.key, "flow/nightly")
    expect(browser.locator(".node[data-key=seeds] .pill")).to_have_text(["1/2/1", "1/2/2", "finished", "1 retry"])
    expect(browser.locator(".node[data-key=crawl] .pill")).to_have_text(["1/2/3", "1/2/4", "memusage_exceeded"])
    expect(browser.locator(".node[data-key=alarm] .pill")).to_have_text(["not started"])
    assert arrows(browser) == {("", "seeds"), ("seeds", "crawl"), ("seeds", "alarm")}


def test_the_address_of_a_flow_with_several_runs_shows_the_latest(browser, shop):
    visit(browser, shop.url, shop.key, "flow/daily")
    expect(browser.locator(".node h3")).to_have_text(["run-b", "outlet"])


def arrows(browser):
    drawn = browser.locator(".arrows g").evaluate_all("all => all.map((one) => [one.dataset.from, one.dataset.to])")
    return set(map(tuple, drawn))


def test_views_fit_a_phone_and_can_be_read(browser, shop):
    browser.set_viewport_size({"width": 390, "height": 800})
    for view, sign in {"flow/nightly": ".node", "job/1/1/1": ".entry"}.items():
        visit(browser, shop.url, shop.key, view)
        browser.wait_for_selector(sign)
        assert browser.locator("html, .table, .scroller").evaluate_all(TOO_WIDE) == []
        for scheme in ("light", "dark"):
            browser.emulate_media(color_scheme=scheme)
            assert browser.evaluate(FAULTY_CONTRAST) == []


def test_a_job_is_run_followed_and_cancelled_after_a_question(browser, shop):
    visit(browser, shop.url, shop.key, "jobs")
    browser.get_by_role("button", name="Run a job").click()
    browser.get_by_label("Spider or script").select_option("plain")
    browser.get_by_label("Arguments").fill("priority=1")
    browser.get_by_role("button", name="Run", exact=True).click()
    expect(browser.locator(".complaint")).to_contain_text("keeps the name priority")
    browser.get_by_label("Spider or script").select_option("py:wait.py")
    browser.get_by_label("Command line").fill("'never there'")
    browser.get_by_role("button", name="Run", exact=True).click()
    expect(browser.locator(".heading .pill")).to_have_text("running")
    job = shop.client().get_job(browser.url.partition("#/job/")[2])
    assert job.metadata.get("job_cmd") == ["py:wait.py", "never there"]

    browser.locator("h1").select_text()
    shop.request("POST", f"/logs/{job.key}", json.dumps({"time": 1, "level": 20, "message": "Later"}) + "\n")
    refresh(browser)
    expect(browser.locator(".entries")).to_contain_text("Later")
    assert browser.evaluate("getSelection().toString()") == f"py:wait.py {job.key}"

    browser.get_by_role("button", name="Cancel").click()
    browser.keyboard.press("Enter")
    expect(browser.get_by_role("dialog")).to_have_count(0)
    assert job.metadata.get("state") == "running"
    browser.get_by_role("button", name="Cancel").click()
    browser.get_by_role("button", name="Cancel the job").click()
    assert outcome_of(job) == "cancelled"


@pytest.mark.parametrize(
    ("has_key", "headers", "status"),
    [
        (False, {"Content-Type": "application/json"}, 401),
        (True, {"Content-Type": "text/plain"}, 403),
        (True, {"Content-Type": "application/json", "Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_an_action_needs_the_key_and_must_come_from_the_page(shop, has_key, headers, status):
    key = shop.key if has_key else "wrong"
    reply = requests.post(f"{shop.url}page/run", '{"spider": "catalogue"}', headers=headers, auth=(key, ""))
    assert reply.status_code == status
    assert shop.project.jobs.count(spider="catalogue", state=["pending", "running", "finished"]) == 0


def test_a_pipeline_at_rest_shows_its_chains_its_rejects_and_its_backlog(browser):
    with serving(make_project(".")) as cloud:
        pipeline(a=folders("in", "mid"), x=folders("other", "far"), b=folders("mid", "out"), y=folders("far", "away"))
        visit(browser, cloud.url, cloud.variables["SH_APIKEY"])
        expect(browser.locator("#start")).to_contain_text("has not run yet")
        expect(browser.locator("#health")).to_have_text("not running")
        assert arrows(browser) == {("a", "b"), ("x", "y")}

        unreadable = [b"[]\n", b"{\n", MARKUP.encode() + b"\n"] * 40
        clean = [{"url": f"{source}{number}", "source": source} for source in "abcdefg" for number in range(50)]
        put("in/a.jl", [*clean, *urls(1, 1, source=f"z{MARKUP}"), *unreadable])
        run(Declared, output_folder="mid")
        (rejects,) = Path("mid.state").glob("*/rejected/*.jl")
        for number in range(22):
            shutil.copy(rejects, rejects.with_stem(f"copy{number}"))
        rejects.with_stem("damaged").write_text("{")
        refresh(browser)
        expect(browser.locator(".node[data-key=b]")).to_contain_text("inputs waiting8")
        expect(browser.locator("#duplicates")).to_contain_text(MARKUP)
        browser.locator(".node[data-key=a]").click()
        expect(browser.locator("#rejects")).to_contain_text("2,760 records are kept in 24 files")
        expect(browser.locator("#rejects")).to_contain_text("damaged.jl is damaged")
        expect(browser.locator("#rejects")).to_contain_text(MARKUP)
        assert browser.locator("img").count() == 0
        rejects.with_stem("damaged").unlink()
        main(["rejects", "mid", "--drop"])
        refresh(browser)
        expect(browser.locator("#rejects")).to_contain_text("None is kept. The 120")


def test_held_rounds_are_shown_and_traced_and_then_discarded_or_released(browser):
    with serving(make_project(".")) as cloud:
        pipeline(a=folders("in", "out", "track_changes = hold_until_checked = True"))
        key = cloud.variables["SH_APIKEY"]
        for number, price in enumerate([10, 10, None, None]):
            put(f"in/{number}.jl", urls(*range(30), source="-a/b?", price=price))
            with suppress(SystemExit):
                run(Declared, track_changes=True, hold_until_checked=True)
        assert 'issuary_rounds_in_doubt{stage="a",slot=""} 2' in cloud.request("GET", "/metrics")[1]
        visit(browser, cloud.url, key)
        expect(browser.locator("#doubts")).to_contain_text("Round 3 of -a/b? is garbled and is held: price is")
        browser.locator("#doubts a").first.click()
        browser.get_by_role("link", name="-a/b?").click()
        expect(browser.locator("#history .pill")).to_have_text(["garbled, held"] * 2 + ["ok"] * 2)
        expect(browser.locator("#filled .legend")).to_contain_text("price 0%")

        browser.get_by_role("link", name="Trace").click()
        browser.get_by_label("url").fill("7")
        browser.keyboard.press("Enter")
        expect(browser.locator("#findings .pill")).to_contain_text(["held"])
        browser.get_by_role("button", name="Find the original").click()
        expect(browser.locator("#originals")).to_contain_text("4 inputs are deleted or changed")
        browser.go_back()
        browser.go_back()

        for number, verb, verdict in ((3, "Discard", "discarded"), (4, "Release", "released")):
            assert len(written()) == 30
            browser.get_by_role("link", name=f"Round {number}").click()
            expect(browser.locator("#fields tr", has_text="price")).to_contain_text("0%100%")
            browser.get_by_role("button", name=verb).click()
            browser.get_by_role("button", name=f"{verb} the round").click()
            browser.get_by_role("button", name="Close").click()
            expect(browser.locator(".heading .pill")).to_have_text(f"garbled, {verdict}")
            browser.go_back()
    assert written(field="_change") == ["new"] * 30 + ["changed"] * 30


def test_crashes_a_frozen_stages_backlog_and_stopped_servers_are_plain_to_see(browser):
    crashes_once = "on_start = lambda self: os.path.exists('crashed') or (os.mkdir('crashed'), {}['price'])"
    pipeline(seed=plain_script("put('in/a.jl', 1)"), a=folders("in", "out", crashes_once))
    with up() as process:
        visit(browser, *address_of_up())
        wait_for(lambda: Path("out").exists() and not any(Path("in").glob("*.jl")))
        (frozen,) = instances_of(process, having=" a.py")
        frozen.suspend()
        for number in range(3):
            put(f"in/{number}.jl", urls(number))
        refresh(browser)
        expect(browser.locator(".node[data-key=a]")).to_contain_text("inputs waiting3")
        expect(browser.locator(".node[data-key=seed] .pill")).to_have_text("finished")
        expect(browser.locator("#crashes")).to_contain_text(re.compile("a crashed once.*status 1.*KeyError: 'price'"))
        frozen.kill()
        expect(browser.locator("#crashes")).to_contain_text(re.compile("2 times.*killed by SIGKILL"))

        with closing(Database(Path(".issuary/cloud.sqlite"))) as database:
            database.create(1, "orphan", {}, {"state": "running"})
        browser.goto(f"{browser.url}jobs?state=failed")
        browser.get_by_role("link", name="1/1/1").click()
        expect(browser.locator("#reason")).to_have_text("The local cloud stopped while this job was running.")
        process.send_signal(signal.SIGINT)
    refresh(browser)
    expect(browser.locator("#trouble")).to_contain_text(re.compile(r"has stopped. These figures are \d+ s old"))
    expect(browser.locator("#trouble")).to_be_in_viewport()


def test_on_another_host_up_serves_the_page_and_the_metrics_but_no_actions():
    pipeline(only=(folders("in", "out"), 2))
    put("in/1_a.jl", urls(1, 2, 1))
    with up("--host", "127.0.0.1"):
        url, key = address_of_up()

        def metrics():
            families = text_string_to_metric_families(requests.get(f"{url}metrics", auth=(key, "")).text)
            return {(s.name, s.labels["slot"]): s.value for family in families for s in family.samples}

        wait_for(lambda: metrics()["issuary_records_written_total", "1"] == 2 and metrics()["issuary_running", "0"])
        assert metrics()["issuary_records_duplicate_total", "1"] == 1
        paths = ("", "metrics", "page/pipeline", "page/rejects/download", "page/jobs", "page/job/entries")
        assert {requests.get(url + path, auth=("wrong", "")).status_code for path in paths} == {401}
        assert "--allow-actions" in requests.post(f"{url}page/run", json={"spider": "any"}, auth=(key, "")).text
        assert key not in Path("up.log").read_text()
