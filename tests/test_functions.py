"""The functions of `import issuary`: what they take, what they give back, and how they fail."""

import gc
import inspect
import json
import os
import pydoc
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import keyword_types
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import ROOT, names, put, urls, written

import issuary
from issuary._api.wording import with_keywords
from issuary.errors import ConfigurationError, IssuaryError, NoUsableInputError


@pytest.fixture(autouse=True)
def own_temporary_folder(monkeypatch):
    os.mkdir("temporary")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temporary"))


def numbered(count, **fields):
    return urls(*range(count), **fields)


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def changes_in(result):
    return result.new, result.changed, result.gone


# One crawl by several routes


def products(price=19.99):
    full = {
        "sku": 1,
        "price": price,
        "stock": 3,
        "exact": Decimal("1.1"),
        "brand": "Acme",
        "is_new": True,
        "day": date(2027, 1, 5),
        "listed": datetime(2027, 1, 5, 9, 30),
        "sold": datetime(2027, 1, 5, 9, 30, 0, 250_000, UTC),
        "offer": {"seller": "a", "count": 1},
        "tags": ["x", "y"],
    }
    return [
        full,
        {"sku": 2, "price": float("nan"), "exact": Decimal("2.25"), "brand": None, "offer": {"seller": "b"}},
    ]


def as_file(records):
    def text(value):
        return value.isoformat().replace("+00:00", "Z") if isinstance(value, date) else str(value)

    Path("crawl.jl").write_text("".join(json.dumps(record, default=text) + "\n" for record in records))
    return "crawl.jl"


def as_pandas(records):
    return pd.DataFrame(records).astype({"brand": "category", "sku": float, "listed": "datetime64[ns]"})


def as_polars(records):
    return pl.DataFrame(records).cast({"brand": pl.Categorical, "price": pl.Float32})


def as_duckdb(records):
    connection = duckdb.connect()
    connection.execute("set timezone = 'Asia/Kolkata'")
    return connection.from_arrow(pa.Table.from_pylist(records))


def backwards(records):
    return (dict(reversed(record.items())) for record in reversed(records))


def by_way_of_pandas(records):
    return as_pandas(records).to_dict("records")


ROUTES = [as_file, list, as_pandas, as_polars, as_duckdb, backwards, by_way_of_pandas]


@pytest.mark.parametrize("first", ROUTES[:5])
def test_a_crawl_that_comes_by_another_route_has_no_changes(first):
    assert issuary.changes(first(products()), to="out/", id="sku").new == 2
    for route in (route for route in ROUTES if route is not first):
        result = issuary.changes(route(products()), to="out/", id="sku", at="now")
        assert (list(result.records()), result.unchanged, result.ok) == ([], 2, True), route
    (record,) = issuary.changes(first(products(price=5.5)), to="out/", id="sku", at="now").records()
    assert (record["price"], record["_previous"]) == (5.5, {"price": 19.99})


def test_a_declared_timestamp_is_the_same_in_any_zone_and_spelling():
    moment = datetime(2027, 1, 5, 9, 30, tzinfo=UTC)
    for value in (moment, moment.astimezone(timezone(timedelta(hours=1))), "2027-01-05 09:30:00+00:00"):
        result = issuary.changes(urls(1, at=value), to="out/", id="url", type={"at": "timestamp"})
        assert (result.read, result.changed) == (1, 0)


def test_a_time_in_an_id_is_the_same_in_any_session_s_zone():
    for zone, expected in [("Europe/Berlin", 1), ("UTC", 0), ("Asia/Kolkata", 0)]:
        with duckdb.connect() as connection:
            connection.execute(f"set timezone = '{zone}'")
            flights = connection.sql("select 'LH1' as flight, timestamptz '2027-01-05 09:30:00Z' as leaves").df()
        result = issuary.changes(flights, to="out/", id=["flight", "leaves"])
        assert (*changes_in(result), result.withheld) == (expected, 0, 0, 0)


def read_by_pandas(records):
    return pd.read_json(as_file(records), lines=True)


def test_one_odd_record_changes_no_other_though_pandas_guesses_other_types():
    usual = [{"sku": n, "date": f"2027-01-{n + 1:02}", "sold_at": "2027-01-05T09:30:00.25+01:00"} for n in range(20)]
    usual = [record | {"in_stock": record["sku"] > 5} for record in usual]
    issuary.changes(read_by_pandas(usual), to="out/", id="sku")
    result = issuary.changes(read_by_pandas([*usual, {"sku": 99, "date": "?", "sold_at": "?"}]), to="out/", id="sku")
    assert (result.ok, *changes_in(result)) == (True, 1, 0, 0)


def test_whole_numbers_and_nesting_reach_each_kind_of_frame():
    records = [{"sku": 1, "sizes": [38], "price": 1}, {"sku": 2, "sizes": [], "price": 1.5}]
    table = issuary.dedupe(records * 2, id="sku").to_arrow()
    assert pl.from_arrow(table).schema == {"sku": pl.Int64, "sizes": pl.List(pl.Int64), "price": pl.Float64}
    assert table.to_pandas()["price"].tolist() == [1, 1.5]
    assert duckdb.from_arrow(table).fetchall() == [(1, [38], 1), (2, [], 1.5)]


# The result

OUTPUTS = [
    {},
    {"to": "out/"},
    {"to": "out/", "format": ["csv", "jl"], "batch_size": 1},
    {"to": "out/", "format": "parquet"},
    {"to": "out.json"},
    {"to": "out.csv", "dry_run": True},
    {"to": "out/", "dry_run": True},
    {"to": "s3://ours/out/"},
    {"to": "s3://ours/out.jl.gz"},
]


@pytest.mark.parametrize("output", OUTPUTS, ids=str)
def test_records_and_rejects_are_read_back_from_any_directory(output, request):
    if "s3:" in output.get("to", ""):
        request.getfixturevalue("buckets")
    records = urls(1, 2, price=1.5, note="=1+1", offer={"tags": ["a"]})
    result = issuary.dedupe([*records, {"name": "no id"}, *records], id="url", **output)
    os.chdir("temporary")
    assert list(result.records()) == result.to_arrow().to_pylist() == records
    assert result.rejects() == [issuary.Reject("the id field 'url' is missing", {"name": "no id"}, "records", 3)]
    assert (result.ok, result.read, result.written, result.duplicates, result.rejected) == (False, 5, 2, 2, 1)


@pytest.mark.parametrize(
    "output",
    [
        {"to": "out.csv"},
        {"to": "out/", "format": "tsv.gz"},
        {"to": "out.csv", "bom": True, "decimal_comma": True},
        {"to": "out.csv", "no_formula_guard": True},
        {"to": "out.xlsx"},
    ],
    ids=str,
)
def test_the_formula_guard_does_not_come_back(output):
    records = [{"url": "=1+1", "@type": "-a", "quoted": "'b"}]
    result = issuary.dedupe(records, id="url", **output)
    assert list(result.records()) == result.to_arrow().to_pylist() == records


@pytest.mark.parametrize("extension", ["jl", "csv", "xlsx", "parquet"])
def test_previous_values_come_back_alike_from_each_format(extension):
    issuary.changes(urls("a", price=1), to="out/", id="url", format=extension)
    result = issuary.changes(urls("a", "b", price=2), to="out/", id="url", format=extension)
    assert {one["url"]: one.get("_previous") for one in result.records()} == {"a": {"price": 1}, "b": None}
    assert result.to_arrow().sort_by("url")["_previous"].to_pylist() == ['{"price":1}', None]
    assert [Path(path).suffix for path in result.files if os.path.exists(path)] == [f".{extension}"]


def test_temporary_records_last_as_long_as_their_iterator():
    records = issuary.dedupe(numbered(3), id="url").records()
    gc.collect()
    assert names("temporary") != []
    assert list(records) == numbered(3)
    assert (names("temporary"), names(".")) == ([], ["temporary"])


def test_a_result_has_only_its_own_rejects():
    results = [issuary.dedupe([*urls(n), {"n": n}, n], to="out/", id="url") for n in (1, 2)]
    assert [[one.record for one in result.rejects()] for result in results] == [[{"n": 1}, "1"], [{"n": 2}, "2"]]
    assert issuary.dedupe(urls(3), to="out/", id="url").rejects() == []


def test_a_result_says_what_needs_a_person_in_a_terminal_and_a_notebook():
    issuary.changes(numbered(100), to="<out>/", id="url")
    result = issuary.changes(numbered(10), to="<out>/", id="url", ignore="nope")
    assert repr(result).startswith("Result(ok=False, read=10, new=0, changed=0, unchanged=10, gone=0, withheld=90")
    assert "withholds the removal of 90 ids" in str(result)
    assert "`ignore` names the field 'nope'" in str(result)
    assert "&lt;out&gt;" in result._repr_html_()
    assert "needs a person" in result._repr_html_()


# Inputs


@pytest.mark.parametrize("nothing", [list, pl.DataFrame, lambda: Path().glob("*.nothing")])
def test_an_empty_input_removes_nothing_even_from_a_small_site(nothing):
    assert issuary.dedupe(nothing(), id="url").to_arrow().shape == (0, 0)
    issuary.changes(numbered(2), to="out/", id="url")
    result = issuary.changes(nothing(), to="out/", id="url")
    assert (result.ok, result.gone, result.withheld) == (False, 0, 2)


@pytest.mark.parametrize("failure", [ConnectionResetError("gone"), KeyboardInterrupt()])
def test_none_of_an_iterable_counts_if_it_raises(failure):
    def crawl():
        yield from numbered(20_000, price=2)
        raise failure

    issuary.changes(numbered(3), to="out/", id="url")
    before = files_of(".")
    with pytest.raises(type(failure)) as raised:
        issuary.changes(crawl(), to="out/", id="url")
    assert raised.value is failure
    assert files_of(".") == before


@pytest.mark.parametrize(
    ("function", "keywords", "words"),
    [
        (issuary.changes, {"to": "out/", "id": "name"}, "come from url"),
        (issuary.changes, {"to": "out/", "id": "url", "stamp": True}, "without `stamp`"),
        (issuary.changes, {"to": "out/", "id": "url", "copy_to": "out/copy/"}, "inside"),
        (issuary.changes, {"against": "missing.jl", "id": "url"}, "does not exist"),
        (issuary.dedupe, {"to": "new/", "id": "url", "copy_to": "file/copy/"}, "no folder"),
        (issuary.dedupe, {"id": "url", "schema": "missing.json"}, "missing.json"),
        (issuary.read, {"to": "out.csv", "format": "parquet"}, "at once"),
    ],
)
def test_a_mistake_is_found_before_an_iterator_is_touched(function, keywords, words):
    Path("file").touch()
    issuary.changes(numbered(3), to="out/", id="url")
    before, crawl = files_of("."), iter(numbered(3))
    with pytest.raises(IssuaryError, match=words):
        function(crawl, **keywords)
    assert (list(crawl), files_of(".")) == (numbered(3), before)


def test_a_cursor_is_read_on_its_own_thread():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        rows = database.execute("select 'a' as url union all select 'b' union all select 'a'")
        assert list(issuary.dedupe(rows, id="url").records()) == urls("a", "b")


@pytest.mark.parametrize(
    "inputs",
    [
        lambda: Path("crawl").glob("*.jl"),
        lambda: {1: "crawl/a.jl", 2: Path("crawl/b.jl")}.values(),
        lambda: "~/crawl",
        lambda: [pd.DataFrame(urls(1, 2)), pl.DataFrame(urls(2, 3))],
        lambda: (pd.DataFrame(urls(n)) for n in (1, 2, 2, 3)),
    ],
)
def test_several_files_or_frames_are_one_crawl(inputs):
    put("crawl/a.jl", urls(1, 2))
    put("crawl/b.jl", urls(2, 3))
    result = issuary.changes(inputs(), to="~/out/", id="url")
    assert (result.read, len(result.rounds), sorted(written())) == (4, 1, ["1", "2", "3"])


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_an_open_file_is_refused_unread(mode):
    put("a.jl", urls(1))
    with open("a.jl", mode) as file:
        with pytest.raises(ConfigurationError, match="Give its path"):
            issuary.dedupe(file, id="url")
        assert issuary.dedupe(map(json.loads, file), id="url").written == 1


@pytest.mark.parametrize("with_id", [0, 50])
def test_a_crawl_that_mostly_lacks_the_id_fails_and_does_not_spoil_the_next(with_id):
    issuary.changes(numbered(200), to="out/", id="url")
    with pytest.raises(NoUsableInputError, match=r"'url' is missing.*link"):
        issuary.changes(numbered(with_id, price=1) + [{"link": "a"}] * 200, to="out/", id="url")
    result = issuary.changes(numbered(199), to="out/", id="url")
    assert (result.ok, changes_in(result)) == (True, (0, 0, 1))


def test_two_crawls_are_compared_without_a_state():
    result = issuary.changes(pl.DataFrame(urls(1, 2, price=2)), against=iter(urls(1, price=1)), id="url")
    assert (changes_in(result), names(".")) == ((1, 1, 0), ["temporary"])


# The other functions


def test_a_held_round_is_reported_released_and_then_known():
    issuary.changes(numbered(100, price=1), to="out/", id="url")
    result = issuary.changes(urls("late", price=1), to="out/", id="url", hold=True)
    assert (result.ok, result.held, list(result.records())) == (False, 1, [])
    assert not issuary.seen("out/", "late")
    (stage,) = issuary.report(Path("out"))
    assert [(one.round, one.outcome) for one in stage.in_doubt] == [(2, "held")]
    assert [decided.gone for decided in issuary.release("out/", accept=True)] == [100]
    assert issuary.seen("out/", "late")
    assert list(issuary.snapshot("out/").records()) == urls("late", price=1)


def test_read_converts_and_keeps_repeats():
    assert issuary.read(urls(1, 1, 2), to="all.csv").files == ["all.csv"]
    assert list(issuary.read("all.csv", limit=2).records()) == urls(1, 1)


# Mistakes


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"id": None}, "needs the keyword 'id'"),
        ({"ignor": "a"}, "Is it 'ignore'"),
        ({"workers": "2"}, "workers is '2'"),
        ({"keep": 1}, "keep is 1"),
        ({"to": b"out"}, "to is b'out'"),
        ({"to": "a\0b"}, "Give a path"),
        ({"on_progress": True}, "on_progress is True"),
        ({"to": None}, "needs `to`"),
        ({"to": "all.csv"}, "^`to` all.csv is one file.*add `file_per_round`.*add `against`"),
        ({"to": "all.csv", "against": [], "batch_size": 3}, "^`batch_size` needs a folder"),
        ({"to": "temporary/file/out/"}, "temporary/file"),
    ],
)
def test_a_mistake_is_one_of_our_errors_and_names_the_keyword(keywords, words):
    Path("temporary/file").touch()
    with pytest.raises(IssuaryError, match=words):
        issuary.changes(urls(1), **{"to": "out/", "id": "url"} | keywords)


def test_commands_paths_and_values_in_a_message_keep_their_spelling():
    message = "`issuary release out --accept` for '-n' or 'a --to b', in a--to, --to/a, -r.jl and --unknown."
    assert with_keywords(message) == message


@pytest.mark.parametrize("function", [issuary.snapshot, issuary.report, issuary.release])
@pytest.mark.parametrize("place", [None, "nowhere"])
def test_a_wrong_place_is_refused(function, place):
    with pytest.raises(ConfigurationError, match=str(place)):
        function(place)


def test_a_list_is_not_taken_for_an_id_that_was_never_seen():
    issuary.dedupe(urls(1), to="out/", id="url")
    with pytest.raises(ConfigurationError, match="one id"):
        issuary.seen("out/", ["1"])


# Keywords


def test_the_signature_and_the_help_show_the_keywords():
    parameters = inspect.signature(issuary.changes).parameters
    assert (parameters["id"].default, parameters["gone_after"].default) == (inspect.Parameter.empty, None)
    assert "gone_after" not in inspect.signature(issuary.dedupe).parameters
    assert "ignore: This field counts as no change" in pydoc.render_doc(issuary.changes)


def test_the_types_of_the_keywords_are_those_that_are_declared():
    assert keyword_types.PATH.read_text() == keyword_types.text(), "Run tests/keyword_types.py."


def test_mypy_accepts_a_right_call_and_refuses_wrong_ones():
    calls = [
        'count: int = issuary.changes([{"a": 1}], to="out/", id="a", ignore=["b"], tolerance={"c": "2%"}).new',
        'issuary.changes("in/", id="a", ignor="b")',
        'issuary.dedupe("in/", id="a", workers="2")',
        'issuary.dedupe("in/")',
        'issuary.dedup("in/", id="a")',
    ]
    Path("calls.py").write_text("\n".join(["import issuary", *calls]))
    # Following every import would check the whole engine, and the libraries under it.
    followed = "issuary,issuary._api.keywords,issuary._api.result,issuary._api.signatures,issuary._api.writing"
    Path("mypy.ini").write_text(
        f"[mypy]\nmypy_path = {ROOT / 'src'}\nfollow_imports = skip\n[mypy-{followed}]\nfollow_imports = silent\n"
    )
    printed = subprocess.run([sys.executable, "-m", "mypy", "calls.py"], capture_output=True, text=True).stdout
    refused = {line.partition(": error")[0] for line in printed.splitlines() if ": error" in line}
    assert refused == {f"calls.py:{number}" for number in (3, 4, 5, 6)}, printed
