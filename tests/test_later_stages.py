"""A record with `_change` is never a repeat, is never merged, and keeps that field, in any stage after its tracker."""

import json

import pytest
from support import (
    Declared,
    counts,
    each_front_end,
    in_cycles,
    issuary,
    names,
    output,
    put,
    remembering,
    run,
    urls,
    written,
)

from issuary._cli.main import main

KINDS = ["new", "changed", "changed", "gone"]


def changes(**fields):
    return [
        {"url": "a", "price": price, "_change": kind, **fields} for price, kind in zip((1, 3, 2, 2), KINDS, strict=True)
    ]


def read_back(path):
    assert main(["cat", path, "--to", "back.jl"]) == 0
    with open("back.jl") as lines:
        return list(map(json.loads, lines))


@each_front_end
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"dedupe": False},
        {"keep": "last", "output_fields": ("url",)},
        {"keep_max": "price"},
        {"hold_until_checked": True},
        {"output_fields": ("url", "search_keywords")},
        {"output_fields": ("url", "seller.name")},
        {"drop_fields": ("_change", "id")},
    ],
    ids=str,
)
def test_each_change_arrives_and_other_records_are_still_repeats(front_end, settings):
    put("in/a.jl", [*changes(search_keywords=["k"]), *urls("b", "b", price=1, search_keywords=["k"])])
    issuer = run(front_end, **settings)
    assert [record.get("_change") for record in output()] == [*KINDS, None]
    assert counts(issuer) == {"read": 6, "written": 5, "duplicates": 1}


@each_front_end
def test_a_history_holds_no_change_back(front_end):
    for record in changes():
        put("in/a.jl", [record])
        run(remembering(front_end))
    assert written(field="_change") == KINDS


def test_an_own_filter_holds_no_change_back():
    class OwnFilter(Declared):
        def __init__(self, argv):
            super().__init__(argv)
            self.seen = {"a", "b"}

    put("in/a.jl", [*changes(), *urls("b")])
    run(OwnFilter)
    assert written(field="_change") == KINDS


def test_a_change_that_a_hook_issues_itself_is_not_merged():
    put("in/a.jl", changes(search_keywords=["k"]))
    run(Declared, process_item=lambda self, item, _: self.issue_item(item | {"id": item["url"]}))
    assert written(field="_change") == KINDS


@pytest.mark.parametrize(
    "options", [["--format", "csv"], ["--format", "parquet"], ["--keep", "last", "--format", "csv"]]
)
def test_a_table_gains_the_column_with_its_first_change(options):
    for day, records in enumerate([urls("a"), changes()[:2], changes()[2:]]):
        crawl = str(put(f"{day}.jl", records))
        assert main(["dedupe", crawl, "--to", "out", "--id", "url", "--field", "url", *options]) == 0
    assert read_back("out") == [{"url": "a"}, *({"url": "a", "_change": kind} for kind in KINDS)]


def test_an_empty_cell_makes_no_change():
    put("a.csv", [b"url,_change\na,\na,\na,gone\n"])
    assert main(["dedupe", "a.csv", "--to", "out", "--id", "url"]) == 0
    assert len(output()) == 2


def test_printed_changes_keep_their_kind():
    printed = issuary("cat", put("a.jl", changes()), "--field", "url").stdout
    assert [json.loads(line)["_change"] for line in printed.splitlines()] == KINDS


@each_front_end
def test_a_tracker_takes_changes_for_plain_records(front_end):
    put("in/a.jl", changes()[1:])
    run(front_end, track_changes=True, output_fields=("url",))
    assert output() == [{"url": "a", "_change": "new"}]


def test_a_hook_is_rid_of_the_field_by_removing_it():
    class OnlyNew(Declared):
        def process_item(self, item, input_source):
            if item.pop("_change") == "new":
                super().process_item(item, input_source)

    put("in/a.jl", changes())
    run(OnlyNew, output_fields=("url",))
    assert output() == [{"url": "a"}]


@pytest.mark.parametrize("settings", [{}, {"keep": "last"}, {"output_fields": ("url", "_previous")}], ids=str)
@pytest.mark.parametrize("dropped", ["email", "seller", "seller.email"])
def test_a_dropped_field_is_not_among_the_old_values(dropped, settings):
    secrets = {"email": "secret"} if dropped == "email" else {"seller": {"email": "secret"}}
    by_path = {} if dropped == "email" else {"seller.email": "secret"}
    put("in/a.jl", urls("a", _change="changed", _previous={"price": 1, **secrets, **by_path}, **secrets))
    run(Declared, drop_fields=(dropped,), **settings)
    assert output()[0]["_previous"]["price"] == 1
    assert "secret" not in str(output())


def test_a_chosen_record_keeps_its_old_values():
    put("in/a.jl", urls("a", _change="changed", _previous={"price": 1}))
    run(Declared, keep="last", output_fields=("url", "_previous"))
    assert output() == [{"url": "a", "_previous": {"price": 1}, "_change": "changed"}]


def test_a_command_passes_on_a_change_that_is_spelt_as_an_earlier_one():
    for price in (1, 2, 1, 2):
        assert main(["changes", str(put("crawl.jl", urls("a", price=price))), "--to", "news", "--id", "url"]) == 0
        assert main(["dedupe", "news", "--to", "out", "--id", "url"]) == 0
    assert written(field="price") == [1, 2, 1, 2]


@each_front_end
def test_a_looping_stage_delivers_changes_once_it_is_idle(front_end):
    put("in/a.jl", urls(1, _change="new"))
    seen = []
    in_cycles(*[lambda _: seen.append(len(names("out")))] * 2, base=front_end, separate_output_by_source=False)
    assert seen == [0, 1]
