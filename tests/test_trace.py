"""`issuary trace`, and `seen` and `forget` where ids are not simply in the history or in the files."""

import json
import shutil
from pathlib import Path

import pytest
from example_support import example_with
from support import Declared, in_cycles, issuary, output, put, run, urls, written
from test_pipelines import folders, pipeline

from issuary._cli.main import main


@pytest.fixture
def traced(capsys):
    def trace(*args):
        capsys.readouterr()
        main(["trace", *args, "--json"])
        return json.loads(capsys.readouterr().out)

    return trace


def kinds(trace):
    return {stage["stage"]: [finding["kind"] for finding in stage["findings"]] for stage in trace["stages"]}


def command(name, records, *options, file="crawl/a.jl"):
    put(file, records)
    return main([name, "crawl", "--to", "out", "--id", "url", *options])


def test_a_record_that_came_twice_was_written_and_then_a_repeat(traced):
    command("dedupe", urls("a", "b", "a"))
    trace = traced("out", "a")
    assert kinds(trace) == {"dedupe": ["written", "repeat"]}
    assert [(original["input"], original["line"]) for original in trace["originals"]] == [
        ("crawl/a.jl", 1),
        ("crawl/a.jl", 3),
    ]


def test_an_id_that_never_came_gives_status_3(capsys):
    command("dedupe", urls("ab"))
    assert main(["trace", "out", "a"]) == 3
    assert "dedupe  never seen\nThe record is in none" in capsys.readouterr().out


def test_a_rejected_record_is_told_with_its_reason_and_line(traced):
    command("dedupe", [*urls("a", price=1), *urls("b")], "--require", "price")
    (finding,) = traced("out", "b")["stages"][0]["findings"]
    assert finding["kind"] == "rejected"
    assert finding["line"] == 2
    assert "price" in finding["reason"]


def test_any_spelling_of_a_cleaned_id_is_traced(traced):
    command("dedupe", urls("https://S.example/a?utm_id=1"), "--clean-id", "url")
    trace = traced("out", "https://s.example/a#b")
    assert kinds(trace) == {"dedupe": ["written"]}
    assert len(trace["originals"]) == 1


@pytest.mark.parametrize("dropped", [(), ("id", "url")])
def test_a_record_in_an_open_batch_is_queued_and_not_written(traced, dropped):
    put("in/a.jl", urls("a", price=1))
    found = []
    waiting = {"drop_fields": dropped, "min_wait_time_secs_to_flush_stopped_spiders": 3600}
    in_cycles(lambda _: found.extend(kinds(traced("out", "a")).values()), **waiting)
    assert found == [["queued"]]


def test_a_stage_without_a_history_does_not_claim_that_it_never_saw_the_id(traced):
    put("in/a.jl", urls("a"))
    run(Declared)
    next(Path("out").iterdir()).unlink()
    trace = traced("out", "a")
    assert list(kinds(trace).values()) == [["not remembered"]]
    assert trace["inputs_gone"] == 1


def files_named(trace):
    return [file for stage in trace["stages"] for finding in stage["findings"] for file in finding.get("files", [])]


@pytest.mark.parametrize("extension", ["jl.gz", "csv", "parquet", "xlsx"])
def test_the_file_that_holds_the_record_is_named_with_its_copy(traced, extension):
    options = ["--format", extension, "--name", "part", "--batch-size", "1", "--field", "url=Link", "--copy-to", "copy"]
    command("dedupe", urls("ab", "a", "abc"), *options)
    assert files_named(traced("out", "a")) == [f"out/part-2.{extension}", f"copy/part-2.{extension}"]


def test_a_stage_without_a_history_finds_the_record_in_its_files(traced):
    put("in/a.jl", urls("a"))
    run(Declared, output_name="part.jl")
    trace = traced("out", "a")
    assert list(kinds(trace).values()) == [["written"]]
    assert files_named(trace) == ["out/part.jl"]


@pytest.mark.parametrize("second_crawl", [urls("a", price=2), urls("b")], ids=["changed", "gone"])
def test_a_stage_that_tracks_changes_names_the_file_of_the_last_change(traced, second_crawl):
    command("changes", urls("a", price=1), "--name", "monday.jl")
    command("changes", second_crawl, "--name", "tuesday.jl", "--accept", file="crawl/b.jl")
    assert files_named(traced("out", "a")) == ["out/tuesday.jl"]


def test_after_a_redo_the_new_file_is_named(traced):
    command("dedupe", urls("a"), "--name", "part.jl")
    main(["redo", "out", "--round", "1", "--yes"])
    command("dedupe", urls("a"), "--name", "part.jl")
    assert files_named(traced("out", "a")) == ["out/part.jl"]


def test_a_file_that_was_taken_away_is_not_named(traced):
    command("dedupe", urls("a"), "--name", "part.jl")
    Path("out/part.jl").unlink()
    trace = traced("out", "a")
    assert files_named(trace) == []
    assert "may have been taken away" in trace["notes"][0]


def test_a_search_that_ends_at_its_limit_says_how_to_go_on(traced):
    command("dedupe", urls("a", "b"), "--batch-size", "1")
    assert "raise --batches" in traced("out", "b", "--batches", "1")["notes"][0]


def test_a_removal_that_is_withheld_is_told(traced):
    command("changes", urls(*range(30)))
    command("changes", urls(*range(15)), file="crawl/b.jl")
    assert kinds(traced("out", "20")) == {"changes": ["known", "withheld"]}
    assert kinds(traced("out", "2")) == {"changes": ["known"]}


@pytest.mark.parametrize(("options", "kind"), [(["--partial"], "gathered"), (["--min-records", "5"], "held")])
def test_a_record_that_waits_with_its_round_is_told(traced, options, kind):
    command("dedupe", urls("a"), "--hold", *options)
    assert kinds(traced("out", "a")) == {"dedupe": [kind]}


def test_the_original_is_run_dry_to_the_stage_that_filters_it(traced):
    filtering = "\n    def process_item(self, item, name): item['url'] == 'b' or super().process_item(item, name)"
    pipeline(
        first=folders("in", "mid", "processed_folder = 'done'; parallel_outputs = 2"),
        picky=(folders("mid", "out", "dedupe = False") + filtering, 2),
    )
    put("in/a.jl", urls("a", "b"))
    main(["up", "--until-idle"])
    before = {path: path.read_bytes() for path in Path().glob("*.state/*/head.json")}
    assert kinds(traced("pipeline.toml", "b")) == {
        "first": ["passes"],
        "picky.0": ["not remembered"],
        "picky.1": ["filtered"],
    }
    assert {path: path.read_bytes() for path in before} == before


def test_the_example_is_traced_although_its_consumer_adds_a_part_of_the_id(traced):
    example_with(50)
    for _ in range(2):
        assert issuary("up", "--until-idle").returncode == 0
    assert kinds(traced("pipeline.toml", "shop", "AD"))["consumer"] == ["filtered"]

    # The shop has this SKU too, but that is another product. Both have gone on the second day.
    trace = traced("pipeline.toml", "outlet", "P001")
    assert [original["record"].count("P001") for original in trace["originals"]] == [1]
    assert kinds(trace)["tracker"] == ["gone"]
    assert kinds(trace)["delivery"] == ["gone", "passes"]
    assert "never seen" not in str(kinds(trace))


def test_a_part_of_the_id_that_a_hook_adds_is_checked_by_running_the_original_dry(traced):
    adding = "\n    def adapt_input_item(self, item): return item | {'shop': item['host'].partition('.')[0]}"
    pipeline(first=folders("in", "out", "id_field = 'shop', 'url'; processed_folder = 'done'") + adding)
    for shop in ("north", "south"):
        put(f"in/{shop}.jl", urls("a", "b", host=f"{shop}.example"))
    main(["up", "--until-idle"])
    [original] = traced("pipeline.toml", "north", "a")["originals"]
    assert (original["input"], original["line"], original["is_certain"]) == ("done/north.jl", 1, True)
    assert [one["is_certain"] for one in traced("out", "west", "a")["originals"]] == [False, False]
    assert main(["trace", "out", "west", "a"]) == 3


@pytest.mark.parametrize(("item_id", "change"), [("a", "changed"), ("b", "gone")])
def test_a_change_is_waiting_until_the_next_stage_has_delivered_it(traced, item_id, change):
    def finding(stage):
        trace = traced("pipeline.toml", item_id, "--inputs", "0")
        return next(one["findings"][-1] for one in trace["stages"] if one["stage"] == stage)

    tracking = {"output_folder": "mid", "track_changes": True}
    delivering = "id_field = 'id'; dedupe = False; output_fields = {'url': 'Link', '_change': 'Status'}"
    pipeline(tracker=folders("in", "mid", "track_changes = True"), delivery=folders("mid", "out", delivering))
    for name, records in enumerate([urls("a", "b", price=1), urls("a", price=2)]):
        put(f"in/{name}.jl", records)
        run(Declared, **tracking)
    assert (finding("delivery")["kind"], finding("delivery")["change"]) == ("waiting", change)
    assert finding("tracker")["kind"] == ("gone" if change == "gone" else "known")
    assert "delivered" not in finding("tracker")["text"]

    main(["up", "--until-idle"])
    delivered = finding("delivery")
    assert (delivered["kind"], delivered["change"]) == ("gone" if change == "gone" else "written", change)
    assert finding("tracker").get("day") == (delivered["day"] if change == "gone" else None)


def test_a_record_in_a_file_that_the_first_stage_has_not_read_is_waiting(traced):
    put("in/a.jl", urls("a"))
    run(Declared)
    put("in/b.jl", urls("b"))
    assert list(kinds(traced("out", "b")).values()) == [["waiting"]]


def test_an_id_that_has_gone_is_told_by_its_removal_or_else_by_its_last_original(traced):
    command("changes", urls("a", "b"))
    command("changes", urls("a"), file="crawl/b.jl")
    [finding] = traced("out", "b")["stages"][0]["findings"]
    assert finding["text"].startswith(f"gone: its removal was written on {finding['day']} (UTC), to out/")
    shutil.rmtree("out")
    [finding] = traced("out.state", "b")["stages"][0]["findings"]
    assert finding["kind"] == "gone"
    assert finding["text"].endswith("in crawl/a.jl")
    assert kinds(traced("out.state", "c")) == {"changes": ["never seen"]}


@pytest.mark.parametrize(
    ("name", "content", "others"),
    [
        ("a.jl", '{"url": "P1"}\n{"url": "P99999", "price": 77, "like": "P5", "na\n', ["P999", "P9999", "77", "P5"]),
        ("a.jl", '{"url": "P1"}\n{"url": "P99999", "na{"url": "P999\n', ["P999"]),
        ("a.csv", "url,price\nP1,1\nP99999,2,too many\nP2,3\n", ["P999", "9999"]),
    ],
)
def test_a_broken_line_is_blamed_only_for_its_own_id(traced, name, content, others):
    Path("crawl").mkdir()
    Path("crawl", name).write_text(content)
    main(["dedupe", "crawl", "--to", "out", "--id", "url"])
    assert kinds(traced("out", "P99999")) == {"dedupe": ["rejected"]}
    for other in others:
        assert main(["trace", "out", other]) == 3


@pytest.mark.parametrize("place", ["pipeline.toml", "out"])
@pytest.mark.parametrize(
    ("making", "asked"), [("clean_id = 'text'", [" Red  KETTLE"]), ("id_field = 'url', 'size'", ["Red Kettle", "L"])]
)
def test_trace_seen_and_forget_spell_an_id_as_the_stage_that_made_it(traced, capsys, place, making, asked):
    remembering = "id_field = 'id'; LOAD_DELIVERED_IDS_DAYS = 30\n    def on_start(self): self.load_last_outputs(())"
    pipeline(first=folders("in", "mid", making), second=folders("mid", "out", remembering))
    put("in/a.jl", urls("Red Kettle", size="L"))
    main(["up", "--until-idle"])
    assert ["written"] in kinds(traced(place, *asked)).values()
    assert main(["seen", place, *asked]) == 0
    main(["forget", place, *asked])
    assert "forgot 1 id" in capsys.readouterr().out
    assert main(["seen", place, *asked]) == 3


def test_seen_knows_the_records_of_a_stage_that_tracks_changes():
    command("changes", urls("a", "b"))
    command("changes", urls("a"), file="crawl/b.jl")
    assert main(["seen", "out", "a"]) == 0
    assert main(["seen", "out", "b"]) == 3


def test_a_known_record_that_is_forgotten_comes_as_new():
    command("changes", urls("a", "b"))
    main(["forget", "out", "a"])
    command("changes", urls("a", "b"), file="crawl/b.jl")
    assert [(record["url"], record["_change"]) for record in output()[2:]] == [("a", "new")]


def test_known_records_cannot_be_forgotten_by_their_day():
    command("changes", urls("a"))
    assert main(["forget", "out", "--day", "2027-01-01"]) == 2


@pytest.mark.parametrize("fields", [["url=Link"], ["url=n", "n=url"], ["url=Link", "n=id"]])
def test_forget_undoes_the_renames_of_a_batch(fields):
    command("dedupe", urls("a", n="other"), "--stamp", "--format", "csv", *(f"--field={field}" for field in fields))
    main(["forget", "out", "--batch", str(next(Path("out").glob("*.csv")))])
    assert main(["seen", "out", "a"]) == 3


def test_forget_finds_the_ids_of_a_later_stages_batch_that_lacks_the_stamp():
    put("crawl/a.jl", urls("a"))
    main(["dedupe", "crawl", "--to", "in", "--id", "url", "--stamp"])
    run(Declared, id_field="id", output_fields={"url": "Link"})
    assert written(field="Link") == ["a"]
    main(["forget", "in", "--batch", str(next(Path("out").iterdir()))])
    assert main(["seen", "in", "a"]) == 3
