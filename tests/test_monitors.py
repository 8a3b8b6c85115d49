"""`BaseMonitor` against the local cloud."""

import json
import time
from datetime import UTC, datetime

import pytest
from alert_support import as_slack, receiver  # noqa: F401
from cloud_support import outcome_of
from manual import PAGES, undocumented
from support import variant

from shub_workflow.script import BaseScript
from shub_workflow.utils.alert_sender import AlertError, AlertSenderMixin
from shub_workflow.utils.clone_job import BaseClonner
from shub_workflow.utils.hcf import FrontierTool
from shub_workflow.utils.monitor import BaseMonitor, BaseMonitorProtocol, SpiderStatsAggregatorMixin
from shub_workflow.utils.watchdog import WatchdogBaseScript

# ruff: noqa: F811

DAY = 86_400
SCRIPT = "py:wait.py"


def build(*argv, **attributes):
    return variant(BaseMonitor, **attributes)(list(argv))


def stats_of(*argv, **attributes):
    (monitor := build(*argv, **attributes)).run()
    return monitor.stats.get_stats()


def offline(stats, *argv, **attributes):
    """A monitor with these stats, and with no jobs to look at."""
    monitor = build(*argv, project_required=False, **attributes)
    monitor.stats.set_stats(dict(stats))
    return monitor


def ended(cloud, stats=None, spider="plain", ago=0, **options):
    """A job that ended so many seconds ago. Make the oldest first."""
    job = cloud.job(spider, meta={"scrapystats": stats, "close_reason": "finished"}, **options)
    job.metadata.set("finished_time", job.metadata.get("finished_time") - ago * 1000)
    return job


def items(count):
    return {"item_scraped_count": count}


def test_spiders_stats_are_summed_in_all_and_by_canonical_name(cloud):
    ended(cloud, {**items(2), "memusage/max": 9, "spider_exceptions/KeyError": 1}, "catalogue")
    ended(cloud, items(3), "offers")
    ended(cloud, items(4), "outlet")
    ended(cloud, None, "outlet")
    ended(cloud, items(100), SCRIPT)
    assert stats_of() == {
        "item_scraped_count/shop": 5,
        "item_scraped_count/outlet": 4,
        "item_scraped_count/total": 9,
        "spider_exceptions/KeyError/shop": 1,
        "spider_exceptions/KeyError/total": 1,
    }


def test_the_first_class_that_fits_a_spider_gives_its_prefix(cloud):
    from shop.spiders import OutletSpider, ShopSpider

    for count, spider in enumerate(["catalogue", "outlet", "plain"], 1):
        ended(cloud, items(count), spider)
    assert stats_of(target_spider_classes={OutletSpider: "outlet", ShopSpider: "retail"}) == {
        "outlet/item_scraped_count": 2,
        "retail/item_scraped_count/shop": 1,
        "retail/item_scraped_count/total": 1,
    }


def test_a_stat_that_two_patterns_match_is_summed_once_and_text_not_at_all():
    attributes = {"project_required": False, "run": print, "target_spider_stats": ("item_", "item_s", "finish")}
    manager = type("Manager", (SpiderStatsAggregatorMixin, BaseScript), attributes)([])
    manager.aggregate_spider_stats({"spider": "a", "scrapystats": {**items(2), "finish_reason": "x", "an_item_": 1}})
    assert manager.stats.get_stats() == {"item_scraped_count/total": 2}


def test_only_the_jobs_that_finished_in_the_window_count(cloud):
    for count, ago in ((1, 3 * DAY), (10, DAY + 7200), (100, 7200), (1000, 0)):
        ended(cloud, items(count), ago=ago)
    cloud.job(state="running", meta={"scrapystats": items(10_000)})
    total = "item_scraped_count/total"
    assert stats_of()[total] == 1100
    assert stats_of("--period", "60")[total] == 1000
    assert stats_of("-s", "50 hours ago")[total] == 1110
    assert stats_of("-s", "5 days ago", "-e", "in 1 minute")[total] == 1111
    window = build().get_jobs_in_window(time.time() - 2 * DAY, time.time() - 3600, meta=["scrapystats"], endts=None)
    assert [job["scrapystats"] for job in window] == [items(100), items(10)]


def test_a_flow_id_narrows_the_checks_and_more_projects_widen_them(cloud):
    ended(cloud, items(1), add_tag=["FLOW_ID=f"])
    ended(cloud, items(10))
    first = cloud.project_id
    cloud.use_new_project()
    ended(cloud, items(100), add_tag=["FLOW_ID=f"])
    stats = stats_of("--flow-id", "f", additional_projects=[cloud.project_id, first])
    assert stats["item_scraped_count/total"] == 101


def test_job_hooks_get_the_rows(cloud):
    ended(cloud, items(1), job_args={"value": "x"}, add_tag=["weekly"])
    ended(cloud, items(2), SCRIPT, cmd_args="now")
    rows = []
    hooks = dict.fromkeys(["spider_job_hook", "script_job_hook"], lambda self, job: rows.append(job))
    stats_of(target_script_stats={SCRIPT: ()}, **hooks)
    of_script, of_spider = rows
    assert of_script["job_cmd"] == [SCRIPT, "now"]
    assert of_spider.items() >= {"spider": "plain", "spider_args": {"value": "x"}, "close_reason": "finished"}.items()
    assert of_spider["tags"] == ["weekly"]


def test_scripts_stats_are_summed_by_group_or_by_the_text_found(cloud):
    for _ in range(2):
        ended(cloud, {"urls/a/seen": 1, "urls/b/seen": 2, "my/records/wrote": 4, "urls/c/seen": "many"}, SCRIPT)
    targets = [(r"urls/(\w+)/seen", "seen"), (r"urls/(a)", "seen"), ("rec.rds", "")]
    assert stats_of(target_script_stats={"wait.py": targets}) == {
        "seen/a": 2,
        "seen/b": 4,
        "seen/total": 6,
        "records": 8,
    }


def logged(cloud, messages, ago=1, state="finished"):
    job = cloud.job(SCRIPT, "running", cmd_args=str(time.time()))
    lines = [{"time": int((time.time() - ago) * 1000), "level": 20, "message": message} for message in messages]
    assert cloud.request("POST", f"/logs/{job.key}", "\n".join(map(json.dumps, lines)))[0] == 200
    if state == "finished":
        job.finish(close_reason="finished")
    return job


@pytest.mark.parametrize(
    ("pattern", "counted"),
    [
        ("Wrote", {"n": 2}),
        (r"Wrote (\d+)", {"n": 12}),
        (r"to (\w+)", {"n": 2}),
        (r"Wrote (\d+) to (\w+)", {"n": 12, "n/a": 5, "n/b": 7}),
        (r"(Wrote) (\d+)", {"n": 12, "n/Wrote": 12}),
        (r"to (\w+) (\w+)", {"n": 2, "n/a": 1, "n/b": 1}),
        (r"(\d+) to \w+ in (\d+)", {"n": 12, "n/3": 12}),
        (r"Wrote (\d+)( never)?", {"n": 12}),
    ],
)
def test_log_lines_add_their_number_or_one(cloud, pattern, counted):
    logged(cloud, ["Wrote 5 to a in 3", "Idle", "Wrote 7 to b in 3"])
    assert stats_of(target_script_logs={SCRIPT: [(pattern, "n")]}) == counted


def test_the_lines_of_the_window_count_whether_their_job_has_finished_or_not(cloud):
    logged(cloud, ["Wrote 1"], state="running")
    ended(cloud, spider=SCRIPT, ago=2 * DAY)
    logged(cloud, ["Wrote 10"])
    logged(cloud, ["Wrote 100"], ago=2 * DAY)
    logged(cloud, ["Wrote 1000"], ago=-3600)
    assert stats_of(target_script_logs={SCRIPT: [(r"Wrote (\d+)", "n")]}) == {"n": 11}


@pytest.mark.parametrize(
    ("numerator", "denominator", "found"),
    [
        (r"bad/(\w+)", r"all/(\w+)", {"r/a": 0.3333, "r/b": 0.5, "r/c": 0}),
        (r"bad/(\w+)", "all/", {"r/a": 0.1, "r/b": 0.2, "r/z": 0.4}),
        ("bad/", "all/", {"r": 0.7}),
        ("bad/a", r"all/(\w+)", {"r/a": 0.3333, "r/b": 0.25, "r/c": 0.3333}),
        (r"none/(\w+)", "all/", {"r": 0}),
        ("bad/", "all/z", {}),
        ("bad/", "none", {}),
    ],
    ids=["paired", "shared denominator", "no groups", "shared numerator", "no numerator", "zero", "no denominator"],
)
def test_ratios(numerator, denominator, found):
    stats = {"bad/a": 1, "bad/b": 2, "bad/z": 4, "all/a": 3, "all/b": 4, "all/c": 3, "all/z": 0}
    (monitor := offline(stats, stats_ratios=[(numerator, denominator, "r")])).run()
    assert monitor.stats.get_stats() == stats | found


def test_a_status_rate_is_of_its_own_spider_and_prefix_alone():
    monitor = offline({})
    for spider, prefix, refused, responses in (("a", "", 1, 4), ("ab", "", 3, 4), ("a", "p", 1, 10)):
        stats = {"downloader/response_status_count/403": refused, "downloader/response_count": responses}
        monitor.aggregate_spider_stats({"spider": spider, "scrapystats": stats}, prefix)
    monitor.run()
    assert {key: value for key, value in monitor.stats.get_stats().items() if "/rate/" in key} == {
        "downloader/response_count/rate/403/a": 0.25,
        "downloader/response_count/rate/403/ab": 0.75,
        "downloader/response_count/rate/403/total": 0.5,
        "p/downloader/response_count/rate/403/a": 0.1,
        "p/downloader/response_count/rate/403/total": 0.1,
    }


def test_the_order_of_a_run_and_a_mixins_place_in_it():
    calls = []

    class Closing(BaseMonitorProtocol):
        def close(self):
            calls.append("close")
            super().close()

    steps = """check_a check_z stats_postprocessing run_stats_ratios generate_report run_stats_hooks
        save_stats_to_collection upload_stats print_stats close send_messages""".split()  # noqa: SIM905
    noting = {name: lambda self, *args, name=name: calls.append(name) for name in reversed(steps) if name != "close"}
    attributes = {"project_required": False, "check_often": True, **noting}
    type("Monitor", (Closing, BaseMonitor), attributes)(["--generate-report"]).run()
    assert calls == steps


def window_of(*argv):
    limits = []
    offline({}, *argv, check_it=lambda self, *given: limits.extend(given)).run()
    return limits


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@pytest.fixture
def in_central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("argv", "limits"),
    [
        (["-s", "1 March 2026", "-e", "2026-03-02 12:00"], [utc(2026, 2, 28, 23), utc(2026, 3, 2, 11)]),
        (["-e", "2026-03-02 12:00 UTC", "-p", "3600"], [utc(2026, 3, 2, 11), utc(2026, 3, 2, 12)]),
        (["-e", "2026-03-30"], [utc(2026, 3, 28, 23), utc(2026, 3, 29, 22)]),
        (["-e", "2026-03-29 03:30", "-p", "3600"], [utc(2026, 3, 29, 0, 30), utc(2026, 3, 29, 1, 30)]),
    ],
    ids=["local time", "a zone", "a day of 23 hours", "an hour as the clocks change"],
)
def test_the_window(in_central_europe, argv, limits):
    assert window_of(*argv) == limits


@pytest.mark.parametrize(
    ("argv", "cause"),
    [
        (["-e", "2026-13-45"], "--end-time '2026-13-45' is no time"),
        (["-s", "2026-03-02", "-e", "2026-03-01"], "is empty"),
        (["-p", "0"], "--period 0 is no length"),
        (["-p", str(10**15)], "up to 50 years"),
    ],
)
def test_a_window_that_cannot_be_is_a_usage_error(capsys, argv, cause):
    with pytest.raises(SystemExit, match=r"^2$"):
        offline({}, *argv)
    assert cause in capsys.readouterr().err


def alerting(stats, receiver, *argv, **attributes):
    def low(self, start, end, value, spider):
        self.stats.set_value(f"items/{spider}/alerted", True)
        self.append_message(f"{spider}: {10 // value}")

    return offline(
        stats, *argv, "--alert", receiver.url(), stats_hooks=[(r"items/(\w+)", "low")], low=low, **attributes
    )


def test_a_hook_may_create_stats(receiver):
    alerting({"items/a": 1, "items/b": 2}, receiver).run()
    assert receiver.texts() == ["a: 10\nb: 5"]


def test_a_hook_that_raises_stops_neither_the_others_nor_the_alert(receiver):
    with pytest.raises(ZeroDivisionError):
        alerting({"items/a": 0, "items/b": 2}, receiver).run()
    assert receiver.texts() == ["b: 5\nBaseMonitor failed with ZeroDivisionError. Its log has the details."]


def test_after_a_check_that_raises_no_hook_judges_the_partial_stats_and_the_alert_says_so(receiver):
    with pytest.raises(KeyError):
        alerting({"items/a": 1}, receiver, check_it=lambda *args: {}["s3cret"]).run()
    assert receiver.texts() == ["BaseMonitor failed with KeyError. Its log has the details."]


def test_a_stat_that_no_job_set_reaches_its_hook_once_it_is_given_a_zero(cloud):
    seen = []
    hooks = {"stats_hooks": [("item_scraped_count/total", "note")], "note": lambda self, *args: seen.append(args[2])}
    stats_of(**hooks)
    assert seen == []
    stats_of(**hooks, stats_postprocessing=lambda self, *window: self.stats.inc_value("item_scraped_count/total", 0))
    assert seen == [0]


TABLE = [("Spider", "Items, all"), ("a", "3")]


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("pretty", [" Spider  Items, all ", "   a         3      "]),
        ("pretty_with_borders", ["+--------+------------+", "| Spider | Items, all |", "+--------+------------+"]),
        ("pretty_with_tabs", [" Spider \t Items, all  ", "--------+------------", "   a    \t     3       "]),
        ("csv", ['Spider,"Items, all"', "a,3", ""]),
    ],
)
def test_the_report(capsys, name, lines):
    offline({}, "--generate-report", "--report-format", name, report_table=TABLE).run()
    assert capsys.readouterr().out.splitlines()[:3] == lines


def test_no_cell_of_a_csv_report_is_a_formula(capsys):
    offline({}, "--generate-report", "--report-format", "csv", report_table=[("@a", "b"), ("=1+1", "-2.5")]).run()
    assert capsys.readouterr().out.splitlines()[:2] == ["'@a,b", "'=1+1,-2.5"]


def test_a_report_goes_to_slack_in_a_fence_and_without_a_pause(receiver, monkeypatch):
    as_slack(receiver, monkeypatch)
    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("It slept."))
    offline({}, "--generate-report", "--slack-report", "--subject", "Daily", report_table=TABLE).run()
    (post,) = receiver.posted("chat.postMessage")
    assert post["text"] == "shop | Daily\n```\n Spider  Items, all \n   a         3      \n```"


def test_a_report_that_slack_refuses_does_not_stop_the_hooks(receiver, monkeypatch):
    as_slack(receiver, monkeypatch, "#gone")
    as_slack_does = receiver.answer
    receiver.answer = lambda request: (200, "") if request.path == "/hook" else as_slack_does(request)
    with pytest.raises(AlertError):
        alerting({"items/a": 1}, receiver, "--slack-report", report_table=TABLE).run()
    assert receiver.texts()[0].startswith("a: 10\n")


@pytest.mark.parametrize(
    ("argv", "records"),
    [
        (["-e", "2026-03-02"], [{"_key": "2026-03-01", "n": 1}]),
        (["-e", "2026-03-30"], [{"_key": "2026-03-29", "n": 1}]),
        (["-s", "2026-03-01", "-e", "2026-03-08"], [{"_key": "2026-03-01 to 2026-03-08", "n": 1}]),
        (["-e", "2026-03-02 12:00"], []),
    ],
    ids=["a day", "a day of 23 hours", "a week", "no whole days"],
)
def test_the_stats_of_whole_days_are_kept_in_a_collection(cloud, in_central_europe, log, argv, records):
    stats_of("--collection-name", "daily", *argv, check_it=lambda self, *window: self.stats.set_value("n", 1))
    assert cloud.project.collections.get_store("daily").list() == records
    assert ("The stats are not saved" in log.text) == (not records)


@pytest.mark.parametrize(("status", "outcome"), [(200, "finished"), (403, "failed")])
def test_as_a_job_it_uploads_its_stats_and_fails_if_its_alert_does(cloud, receiver, status, outcome):
    source = """
        from issuary import _alerts
        from shub_workflow.utils.monitor import BaseMonitor

        class Monitor(BaseMonitor):
            def stats_postprocessing(self, start, end):
                self.append_message("Few items.")

        _alerts.PAUSES_SECS = [0]
        Monitor().run()
    """
    cloud.add_script("few_items.py", source)
    ended(cloud, items(2))
    receiver.answer = lambda request: (status, "")
    job = cloud.project.jobs.run("py:few_items.py", environment={"ISSUARY_ALERT_URLS": receiver.url()})
    assert outcome_of(job) == outcome
    assert job.metadata.get("scrapystats")["item_scraped_count/total"] == 2
    assert receiver.texts() == [f"Few items.\n{cloud.url}#/job/{job.key}"]


@pytest.mark.parametrize(
    ("page", "script"),
    [
        ("monitors", BaseMonitor),
        ("monitors", AlertSenderMixin),
        ("monitors", WatchdogBaseScript),
        ("utilities", BaseClonner),
        ("utilities", FrontierTool),
    ],
)
def test_every_attribute_and_hook_is_documented(page, script):
    names = [name for name in vars(script) if name[0] != "_" and not hasattr(BaseScript, name)]
    assert undocumented(names, [PAGES[f"docs/{page}.md"]]) == []
