"""When rounds end, their reports and checks, alerts, and holding."""

import json
import time
from pathlib import Path

import pytest
from alert_support import receiver  # noqa: F401
from support import (
    Declared,
    Hooks,
    each_front_end,
    in_cycles,
    killed_after,
    names,
    output,
    put,
    remembering,
    run,
    urls,
    written,
)

from issuary import _clock
from issuary._cli.main import main
from shub_workflow.issuer import IssuerScriptWithSCJobInput


def dedupe(records, *options):
    return main(
        ["dedupe", str(put(f"crawls/{len(names('crawls'))}.jl", records)), "--to", "out", "--id", "url", *options]
    )


@pytest.fixture
def reports(capsys):
    def stored(*fields):
        capsys.readouterr()
        main(["report", "out", "--json"])
        return [tuple(report[name] for name in fields) for report in json.loads(capsys.readouterr().out)]

    return stored


@each_front_end
def test_each_source_gets_a_report(front_end, reports):
    put(
        "in/a.jl",
        [*urls(1, 2, 2, source="a", name="x"), *urls(3, source="a", name=""), {"source": "b"}, *urls(4, source="b")],
    )
    told = []
    run(front_end, on_round_end=lambda self, report: told.append((report.source, len(output()))))
    assert reports("source", "records", "rejected", "filled") == [
        ("a", 4, 0, {"url": 1, "source": 1, "name": 0.75}),
        ("b", 1, 1, {"url": 1, "source": 1}),
    ]
    assert told == [("a", 4), ("b", 4)]


@each_front_end
def test_a_large_round_is_sampled_fairly(front_end, reports):
    put("in/a.jl", [{"url": str(n), "even": n % 2 or None, "late": n >= 4500 or None} for n in range(6000)])
    run(front_end)
    ((filled,),) = reports("filled")
    assert filled == pytest.approx({"url": 1, "even": 0.5, "late": 0.25}, abs=0.08)


def test_a_quiet_round_gets_its_manifest_and_a_run_without_input_none():
    dedupe(urls(1), "--manifest")
    dedupe(urls(1), "--manifest")
    main(["dedupe", "crawls", "--to", "out", "--id", "url", "--manifest"])
    manifests = [json.loads(path.read_text()) for path in sorted(Path("out").glob("_manifest*"))]
    assert [(len(manifest["files"]), manifest["rounds"][0]["round"]) for manifest in manifests] == [(1, 1), (0, 2)]
    assert main(["verify", "out"]) == 0


def test_a_round_stays_open_while_input_is_left(reports):
    put("in/a.jl", urls(1))
    put("in/b.jl", urls(2))
    run(Declared, max_inputs_per_loop=1)
    assert reports() == []
    run(Declared)
    assert reports("records") == [(2,)]


def test_a_hook_ends_one_sources_round_when_its_input_has_ended(reports):
    def process_item(self, item, input_source):
        Hooks.process_item(self, item, input_source)
        if item["url"] == "end":
            self.end_round("a")

    put("in/1.jl", urls("end", 1, source="a") + urls(2, source="b"))
    put("in/2.jl", urls(3, source="a") + urls(4, source="b"))
    run(Hooks, process_item=process_item, keep="last")
    assert reports("round", "source", "records") == [(1, "a", 2), (2, "a", 1), (2, "b", 2)]
    assert sorted(written()) == ["1", "2", "3", "4", "end"]


def test_a_daily_round_ends_in_the_first_idle_cycle_of_the_next_day(reports, monkeypatch):
    put("in/a.jl", urls(1))
    run(Declared, round_ends="day")
    put("in/b.jl", urls(2))
    seen = []
    in_cycles(
        lambda _: None,
        lambda _: (seen.append(reports()), monkeypatch.setattr(_clock, "now", lambda: time.time() + 86_400)),
        lambda _: seen.append(reports("records")),
        round_ends="day",
    )
    assert seen == [[], [(2,)]]


class Tracker(IssuerScriptWithSCJobInput):
    output_folder = "out"
    id_field = "url"
    track_changes = True


def test_each_job_can_be_a_round_and_a_failed_one_removes_nothing(cloud, reports):
    cloud.finished_job(urls(1, 2, 3))
    cloud.finished_job(urls(1, 2))
    cloud.finished_job(urls(1), close_reason="memusage_exceeded")
    run(Tracker, "spider:plain", round_ends="job")
    assert [(changes["gone"], changes["withheld"]) for (changes,) in reports("changes")] == [(0, 0), (1, 0), (0, 1)]


def shop(count, priced=None, broken=0, start=0):
    records = [
        {"url": str(start + n), "price": 1 if n < (count if priced is None else priced) else None} for n in range(count)
    ]
    return records + [b"broken\n"] * broken


@pytest.mark.parametrize(
    ("crawl", "options", "failures"),
    [
        (shop(50), [], []),
        (shop(49), [], ["it has 49 ids, where 100 are usual"]),
        (shop(49), ["--min-volume", "40"], []),
        (shop(100, priced=71), [], []),
        (shop(100, priced=70), [], ["price is filled in 70% of its records, where 100% is usual"]),
        (shop(100, priced=70), ["--max-filling-drop", "50"], []),
        (shop(90, broken=10), [], []),
        (shop(89, broken=11), [], ["11 of its 100 records were rejected"]),
        (shop(89, broken=11), ["--max-rejected", "20"], []),
        (shop(100), ["--min-records", "101"], ["it has 100 records, and needs at least 101"]),
    ],
)
def test_the_limits_of_a_round(crawl, options, failures, reports):
    dedupe(shop(100))
    assert dedupe(crawl, "--check", *options) == 3 * bool(failures or b"broken\n" in crawl)
    assert reports("failures")[-1] == (failures,)


def test_failed_rounds_do_not_become_usual_until_one_is_accepted():
    assert [dedupe(shop(count), "--check") for count in (100, 30, 30, 30)] == [0, 3, 3, 3]
    assert main(["status", "out"]) == 3
    assert main(["release", "out", "--accept"]) == 0
    assert main(["status", "out"]) == 0
    assert dedupe(shop(30), "--check") == 0


@each_front_end
@pytest.mark.parametrize("size", [100, 2000])
def test_repeats_are_no_volume_and_do_no_harm(front_end, size, reports):
    for crawl in (shop(size), shop(size) + shop(1) * size, shop(size // 4) * 4):
        put("in/a.jl", crawl)
        run(front_end, check_rounds=True)
    assert reports("verdict") == [("ok",), ("ok",), ("incomplete",)]


def test_a_small_source_passes():
    assert [dedupe(shop(count), "--check") for count in (19, 1)] == [0, 0]


def test_an_alert_outlives_a_refusal_and_its_url_stays_secret(receiver, log):  # noqa: F811
    url = receiver.url("s3cret")
    receiver.answer = lambda request: (500, "")
    assert dedupe(shop(5), "--min-records", "9", "--alert", url) == 3
    receiver.requests, receiver.answer = [], lambda request: (200, "")
    again = ["dedupe", "crawls", "--to", "out", "--id", "url", "--alert", url]
    assert main(again) == 3
    assert main(again) == 3
    (text,) = receiver.texts("s3cret")
    assert "needs at least 9" in text
    assert "s3cret" not in log.text + "".join(
        p.read_text("latin-1") for p in Path("out.state").rglob("*") if p.is_file()
    )


def test_an_alert_and_the_hook_follow_a_kill(receiver):  # noqa: F811
    put("in/a.jl", shop(5))
    told = []
    settings = {"min_records": 9, "alert_urls": [receiver.url()], "on_round_end": lambda self, r: told.append(r.round)}
    killed_after("committed", Declared, "--partial", **settings)
    killed_after("committed", Declared, inputs=0, **settings)
    run(Declared, **settings)
    assert len(receiver.texts()) == 1
    assert told == [1]


def test_a_held_round_teaches_nothing_and_its_release_repeats_nothing():
    dedupe(shop(100), "--hold")
    assert dedupe(shop(10, start=100), "--hold") == 3
    assert len(written()) == 100
    dedupe(shop(100, start=5), "--hold")
    assert len(written()) == 105
    assert main(["release", "out"]) == 0
    assert written() == list(map(str, range(110)))


def test_a_discarded_round_stays_read(reports):
    dedupe(shop(5), "--hold", "--min-records", "9")
    assert main(["release", "out", "--discard"]) == 0
    assert main(["dedupe", "crawls", "--to", "out", "--id", "url"]) == 0
    assert names("out") == []
    assert reports("outcome") == [("discarded",)]
    assert main(["release", "out"]) == 2


def test_only_the_broken_source_is_held():
    dedupe(urls(*range(9), source="a") + urls("x", source="b"), "--hold", "--min-records", "9")
    assert {record["source"] for record in output()} == {"a"}


def test_a_release_writes_as_the_issuer_does_and_keeps_its_history():
    settings = {"hold_until_checked": True, "output_format": "csv", "output_fields": {"url": "URL"}, "copy_to": "copy"}
    put("in/a.jl", urls(1, 1))
    run(remembering(Hooks), min_records=9, **settings)
    assert names("in") == []
    assert names("out") == []
    main(["release", "out"])
    put("in/a.jl", urls(1, 2))
    run(remembering(Hooks), **settings)
    assert [path.read_text().replace('"', "").split() for path in sorted(Path("copy").iterdir())] == [
        ["URL", "1"],
        ["URL", "2"],
    ]


def test_a_running_stage_follows_a_release_itself(capsys):
    put("in/a.jl", urls(1))
    settings = {"hold_until_checked": True, "min_records": 9}
    run(Declared, **settings)
    in_cycles(lambda _: main(["release", "out"]), lambda _: None, **settings)
    assert "by the running stage" in capsys.readouterr().out
    assert written() == ["1"]


def test_a_record_that_a_hook_issues_is_held_too():
    def process_item(self, item, input_source):
        Hooks.process_item(self, item, input_source)
        self.issue_item({"id": "extra", "url": "extra"})

    put("in/a.jl", urls(1))
    run(Hooks, process_item=process_item, hold_until_checked=True, min_records=9)
    assert names("out") == []
    main(["release", "out"])
    assert written() == ["1", "extra"]


@each_front_end
def test_one_file_for_each_round(front_end):
    for number in range(2):
        put(f"in/{number}.jl", urls(*range(number * 5, number * 5 + 5)))
        run(front_end, *["--partial"] * (not number), file_per_round=True, default_filesize=2)
    assert len(names("out")) == 1
    assert len(output()) == 10


def test_a_script_may_have_its_own_keep():
    put("in/a.jl", urls(1))
    run(Declared, keep=lambda self, item: True, item_schema=dict)
    assert written() == ["1"]
