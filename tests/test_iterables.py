"""Records that a program holds go into the engine, and come out of it as an Arrow table."""

import dataclasses
import json
import subprocess
import threading
import tracemalloc
from collections import OrderedDict, namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path

import attrs
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pydantic
import pytest
import scrapy
from support import ISSUARY, as_lines, output, put, rejected

from issuary._cli.main import main
from issuary._formats.arrow_table import table_of
from issuary._formats.records import decode_record
from issuary._formats.unreadable import unreadable_in
from issuary._sources.iterables import write_records
from issuary.errors import ConfigurationError, InputError, RecordError, StorageError

MOMENT = datetime(2027, 1, 5, 9, 30, 0, 250_000, UTC)


def lines_from(data):
    write_records(data, "data.jl")
    return Path("data.jl").read_bytes().splitlines()


def records_from(data):
    return list(map(json.loads, lines_from(data)))


def lines_of_parquet():
    return subprocess.run([ISSUARY, "cat", "data.parquet"], capture_output=True, check=True).stdout.splitlines()


# Frames


def test_a_pandas_frame_gives_the_records_of_its_parquet_file():
    columns = {
        "text": ['a "b"\n', None, "größe"],
        "objects": pd.Series(["a", np.nan, None], dtype=object),
        "float": [1.5, np.nan, 1e20],
        "int": pd.array([2**60 + 1, None, 3], "Int64"),
        "bool": pd.array([True, None, False], "boolean"),
        "category": pd.Categorical(["x", None, "y"]),
        "numbered": pd.Categorical([7, 8, None]),
        "time": pd.to_datetime([MOMENT, None, MOMENT]).tz_convert("Europe/Berlin"),
        "fine": pd.to_datetime(["2027-01-05 01:02:03.123456789", None, None]),
        "fine_category": pd.Categorical(pd.to_datetime(["2027-01-05 01:02:03.123456789", None, None])),
        "duration": pd.to_timedelta([1, None, 90], "s"),
        "date": [date(2027, 1, 5), None, None],
        "decimal": [Decimal("1.10"), None, Decimal("2.00")],
        "nested": [{"tags": ["a"]}, None, {"tags": []}],
    }
    frame = pd.concat([pd.DataFrame(columns)] * 20, ignore_index=True)
    frame.to_parquet("data.parquet")
    assert lines_from(frame) == lines_of_parquet()
    assert set(records_from(frame)[1].values()) == {None, 8}


def test_a_polars_frame_gives_the_records_of_its_parquet_file():
    columns = {
        "text": ["a text that is longer than a view", None, "\t"],
        "bytes": [b"\xff", None, b""],
        "float": [1e20, 0.1, None],
        "category": pl.Series(["x", None, "y"], dtype=pl.Categorical),
        "enum": pl.Series(["x", None, "y"], dtype=pl.Enum(["y", "x"])),
        "categories": pl.Series([["x"], None, ["y", None]], dtype=pl.List(pl.Categorical)),
        "pair": pl.Series([["a", "b"], ["", ""], ["c", None]], dtype=pl.Array(pl.String, 2)),
        "time": [MOMENT, None, MOMENT],
        "clock": [MOMENT.time(), None, None],
        "duration": [timedelta(hours=1), None, None],
        "nested": [{"Object": [{"name": "a"}, None]}, None, {"Object": []}],
        "nothing": [None, None, None],
    }
    frame = pl.concat([pl.DataFrame(columns)] * 20, rechunk=True).with_row_index()[1:]
    frame.write_parquet("data.parquet")
    assert lines_from(frame) == lines_of_parquet()


@pytest.mark.parametrize(
    "values",
    [
        [*map(chr, range(0x2100)), "\U0001f600", None],
        [sign * 10.0**power for power in range(-320, 16) for sign in (1, -1.2345678901234567)] + [-0.0, None],
        [-(2**63), 2**63 - 1, None],
        [{'a "b"': [1.5, None], "c": {"d": True}}, {'a "b"': [], "c": None}, None],
        [1e16],
        [float("nan")],
        [float("nan"), float("inf")],
        [[{"deep": float("-inf")}]],
        [[MOMENT]],
        [{}],
        pl.Series([0.1], dtype=pl.Float32),
    ],
)
def test_polars_own_writer_is_used_only_where_it_changes_no_byte(values):
    frame = pl.DataFrame({"v": values})
    assert lines_from(frame) == lines_from(frame.to_arrow())


@pytest.mark.parametrize(
    "values",
    [
        [1, "XL", None],
        [1.5, True],
        [MOMENT.date(), MOMENT, MOMENT.replace(tzinfo=None)],
        [[{"sizes": set("abcdefgh")}], []],
        [{"a": 1}, {"a": 1.5, "b": 2**70}, {}],
        [Decimal("1.1"), Decimal("2.25")],
    ],
)
def test_a_pandas_column_of_objects_keeps_each_value_as_it_is(values):
    records = [{"before": 1, "v": value, 7: "after"} for value in values] * 20
    assert lines_from(pd.DataFrame(records)) == lines_from(records)
    assert lines_from(pd.DataFrame(records)[["v"]]) == lines_from([{"v": record["v"]} for record in records])


@pytest.mark.parametrize("zone", [None, "UTC", "Europe/London", "Asia/Kolkata"])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_a_time_is_spelt_alike_whatever_its_unit(unit, zone):
    texts = ["2027-01-05 09:30:00.000", "2027-07-05 09:30:00.250", "2027-01-05 09:30:00.000000100", None]
    times = pd.to_datetime(texts).as_unit(unit).tz_localize(zone)
    frame = pd.DataFrame({"time": times, "wait": pd.to_timedelta([1, 2, 90, None], "s").as_unit(unit)})
    assert lines_from(frame) == lines_from(frame.to_dict("records"))


def test_a_column_s_type_adds_nothing_to_its_values():
    row = "19.99::float as a, 'nan'::double as b, [1.1::decimal(9,3)] as c, interval 90 second as d"
    assert records_from(duckdb.sql(f"select {row}")) == [{"a": 19.99, "b": None, "c": [1.1], "d": "PT90S"}]


@pytest.mark.parametrize(
    "values", [[2**53 - 1, None], [1e17, 0.5], [6e23, None], [np.nan], pd.array([1e17, None], "Float64")]
)
def test_floats_that_are_no_rounded_integers_pass(values):
    assert len(lines_from(pd.DataFrame({"v": values}))) == len(values)


def test_a_duckdb_relation_keeps_its_order_over_many_slices():
    relation = duckdb.sql("select range as id, {'half': range / 2} as more from range(70000)")
    assert records_from(relation) == [{"id": n, "more": {"half": n / 2}} for n in range(70_000)]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (lambda frame: frame, {"id": 1, "v": "a"}),
        (lambda frame: frame.iloc[[3, 0, 1]], {"id": 4, "v": "d"}),
        (lambda frame: pa.table(frame.iloc[[3, 0, 1]]), {"id": 4, "v": "d"}),
        (lambda frame: frame.set_index("v"), {"id": 1, "v": "a"}),
        (lambda frame: frame.set_index("id"), {"id": 1, "v": "a"}),
        (lambda frame: frame.set_index("id", drop=False), {"id": 1, "v": "a"}),
        (lambda frame: frame.set_index("v", append=True), {"id": 1, "v": "a"}),
        (lambda frame: frame.rename_axis("row"), {"id": 1, "v": "a", "row": 0}),
        (lambda frame: frame.set_axis(list("wxyz")), {"id": 1, "v": "a", "__index_level_0__": "w"}),
    ],
)
def test_an_index_is_a_field_unless_it_only_numbers_the_rows(shape, expected):
    assert records_from(shape(pd.DataFrame({"id": [1, 2, 3, 4], "v": list("abcd")})))[0] == expected


@pytest.mark.parametrize("empty", [[], iter(()), pd.DataFrame(), pl.DataFrame(), pd.DataFrame({"a": []})])
def test_no_records_make_an_empty_file(empty):
    assert lines_from(empty) == []


@pytest.mark.parametrize(
    ("data", "error", "words"),
    [
        ({"url": "a"}, ConfigurationError, "put it in a list"),
        (b'{"url": "a"}', ConfigurationError, "Decode it"),
        (7, ConfigurationError, "of type int"),
        (pl.LazyFrame({"a": [1]}), ConfigurationError, "collect"),
        (pl.Series([1]), ConfigurationError, "to_frame"),
        (pd.Series([1]), ConfigurationError, "to_frame"),
        (pd.Series([1, "a"]), ConfigurationError, "to_frame"),
        ([row for _, row in pd.DataFrame({"a": ["x"], "b": [1]}).iterrows()], ConfigurationError, "whole DataFrame"),
        (pd.DataFrame({"thing": [1, object()]}), InputError, "'thing'.*no JSON form.*to_dict"),
        (pa.table({"wait": [pa.MonthDayNano([1, 0, 0])]}), InputError, "'wait'.*months"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), InputError, "several columns named 'a'"),
        (pd.DataFrame({"month": pd.period_range("2027-01", periods=1, freq="M")}), InputError, "'month'.*text"),
        (pd.DataFrame({"id": [2**53 + 1, None]}), InputError, "'id'.*lost their last digits.*as text"),
        (pd.DataFrame({"id": [7, -(2**60), None], "v": 1}).dropna().set_index("id"), InputError, "'id'.*digits"),
        (pd.DataFrame(index=[0, 1]), InputError, "no columns"),
        (pl.DataFrame({"thing": pl.Series([object()], dtype=pl.Object)}), InputError, "'thing'.*text"),
        (pa.table({"day": pa.array([2**30], pa.date32())}), InputError, "'day'.*text"),
    ],
)
def test_what_holds_no_records_is_refused_with_a_remedy(data, error, words):
    with pytest.raises(error, match=words):
        write_records(data, "data.jl")


# Items


@dataclasses.dataclass
class Data:
    url: str
    _more: object = None


@attrs.define
class Attrs:
    url: str
    _more: object = None


class Model(pydantic.BaseModel, extra="allow"):
    url: pydantic.HttpUrl


class Item(scrapy.Item):
    url = scrapy.Field()
    _more = scrapy.Field()


def model(url, more):
    return Model(url=url, _more=more)


def item(url, more):
    return Item(url=url, _more=more)


@pytest.mark.parametrize("make", [Data, Attrs, model, item])
def test_items_of_each_kind_give_all_their_fields_at_any_depth(make):
    url = "https://shop.example/a"
    expected = {"url": url, "_more": [{"url": url, "_more": 1}]}
    assert records_from([make(url, [make(url, 1)])] * 1500) == [expected] * 1500


@pytest.mark.parametrize("collection", [list, iter])
def test_values_are_written_alike_in_early_and_late_items(collection):
    pairs = [
        (MOMENT, '"2027-01-05T09:30:00.250000Z"'),
        (pd.Timestamp(MOMENT), '"2027-01-05T09:30:00.250000Z"'),
        (np.datetime64("2027-01-05T09:30:00", "ns"), '"2027-01-05T09:30:00"'),
        (np.array(["2027-01-05T09:30:00.000000001", "NaT"], "M8[ns]"), '["2027-01-05T09:30:00.000000001",null]'),
        (pd.Timedelta(seconds=90), '"PT90S"'),
        (Decimal("1.10"), '"1.10"'),
        ([np.float32(19.99), np.array([0.1], np.float32)], "[19.99,[0.1]]"),
        ((np.int64(2**60), np.bool_(True), np.float64(0.1), np.str_("a")), '[1152921504606846976,true,0.1,"a"]'),
        ([pd.NA, pd.NaT, np.float64("nan"), float("nan")], "[null,null,null,null]"),
        (decode_record(b'{"v":0.12345678901234567890123}')["v"], "0.12345678901234567890123"),
        ({np.int64(1): 2**70}, '{"1":1180591620717411303424}'),
        (["\ud800", float("nan")], '["\\ud800",null]'),
    ]
    for value, text in pairs:
        assert set(lines_from(collection([{"v": value}] * 1500))) == {b'{"v":%b}' % text.encode()}


@pytest.mark.parametrize("collection", [list, iter])
def test_sets_are_sorted_so_that_their_order_is_no_change(collection):
    letters = list("abcdefghij")
    records = records_from(collection([{"v": [set(letters)], "mixed": {"a", 1}}] * 1500))
    assert records == [{"v": [letters], "mixed": ["a", 1]}] * 1500


@pytest.mark.parametrize("collection", [list, iter])
@pytest.mark.parametrize(
    "holder",
    [dict, OrderedDict, Item, partial(Data, "a"), partial(Attrs, "a"), partial(Model, url="https://a.example")],
)
def test_one_set_is_found_however_late_and_deep_it_lies(collection, holder):
    letters = list("abcdefghij")
    records = [{"v": [{"_more": []}]}] * 3000
    holding = holder(frozenset(letters)) if getattr(holder, "args", ()) else holder(_more=frozenset(letters))
    records[2345] = {"v": (holding,)}
    assert records_from(collection(records))[2345]["v"][0]["_more"] == letters


@pytest.mark.parametrize("collection", [list, iter])
def test_the_engine_rejects_only_the_elements_that_make_no_record(collection):
    circle = {"url": "circle"}
    circle["self"] = circle
    bad = ["a,b", None, namedtuple("Row", "url")("a"), {"url": "x", "v": object()}, circle]
    good = [{"url": str(number)} for number in range(3000)]
    write_records(collection([bad[0], *good[:2000], *bad[1:], *good[2000:]]), "data.jl")
    main(["dedupe", "data.jl", "--to", "out/", "--id", "url"])
    assert output() == good
    assert [(entry["line"], entry["reason"]) for entry in rejected()] == [
        (1, "not a dict or an item but text"),
        (2002, "not a dict or an item but null"),
        (2003, "not a dict or an item but of type Row"),
        (2004, "cannot be written: a value of type object has no JSON form"),
        (2005, "nested too deeply, or holds itself"),
    ]


def test_a_rejected_element_is_shown():
    assert unreadable_in(lines_from([["\ud800", 1]])[0]).original == "['\\ud800', 1]"


def test_a_generator_may_reuse_its_dict_and_needs_little_memory():
    def records():
        record = {"text": "x" * 2000}
        for number in range(10_000):
            record["number"] = number
            yield record

    tracemalloc.start()
    try:
        write_records(records(), "data.jl")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 << 20
    assert [json.loads(line)["number"] for line in Path("data.jl").read_bytes().splitlines()] == list(range(10_000))


@pytest.mark.parametrize("is_arrow", [False, True])
def test_a_source_is_read_on_the_calling_thread_and_its_error_is_passed_on(is_arrow):
    failure, threads = ConnectionResetError("the database went away"), []
    batch = pa.record_batch({"url": ["a"]})

    def source():
        threads.append(threading.current_thread())
        yield batch if is_arrow else {"url": "a"}
        raise failure

    with pytest.raises(ConnectionResetError) as raised:
        write_records(pa.RecordBatchReader.from_batches(batch.schema, source()) if is_arrow else source(), "data.jl")
    assert raised.value is failure
    assert threads == [threading.current_thread()]


def test_a_file_that_cannot_be_written_is_named():
    with pytest.raises(StorageError, match=r"missing/data\.jl"):
        write_records([{"url": "a"}], "missing/data.jl")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no device that is always full")
def test_a_full_disk_leaves_no_thread_of_a_frame():
    with pytest.raises(StorageError) as raised:
        write_records(pa.table({"n": range(100_000)}), "/dev/full")
    assert "/dev/full" in str(raised.value)
    assert [thread.name for thread in threading.enumerate() if thread.name.startswith("issuary-frame")] == []


# Arrow tables


def test_a_table_has_the_columns_and_values_of_the_parquet_output():
    records = [
        {"url": "a", "price": 1, "code": 7, "tags": ["x"], "offer": {"seller": "s"}, "none": None, "day": "2027-01-05"},
        {"url": "b", "price": 1.5, "code": "x7", "offer": {"count": 2**60}, "odd": [1, {"a": 1}], "empty": {}},
    ]
    put("in.jl", records)
    main(["dedupe", "in.jl", "--to", "out.parquet", "--id", "url", "--type", "day=date"])
    table = table_of(lambda: [as_lines([record]) for record in records], {"day": "date"})
    assert table.equals(pq.read_table("out.parquet"))
    assert pl.from_arrow(table)["price"].to_list() == table.to_pandas()["price"].tolist() == [1, 1.5]


def test_a_table_keeps_every_record_and_the_previous_values_as_json():
    lines = as_lines([{"v": "a", "_previous": {"price": 1}}, {"v": ["b"]}])
    table = table_of(lambda: [lines], {"_previous": "json"})
    assert table.to_pydict() == {"v": ['"a"', '["b"]'], "_previous": ['{"price":1}', None]}
    assert pl.from_arrow(table).shape == table.to_pandas().shape == (2, 2)


def test_a_late_record_widens_a_column_of_the_whole_table():
    block = as_lines([{"v": 1, "text": "x" * 1000}] * 3000)
    table = table_of(lambda: [block, as_lines([{"v": "late", "new": True}])])
    assert table["v"].to_pylist() == ["1"] * 3000 + ["late"]
    assert table["new"].null_count == 3000


def test_no_records_make_an_empty_table():
    table = table_of(list, {"_previous": "json"})
    assert table.shape == pl.from_arrow(table).shape == table.to_pandas().shape == (0, 0)


def test_a_value_against_its_declared_type_is_named():
    with pytest.raises(RecordError, match="'day' is text"):
        table_of(lambda: [b'{"day":"soon"}\n'], {"day": "date"})
