"""Fields with the names, the types and the nesting that a customer asks for."""

import json
import shutil
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from support import Declared, counts, each_front_end, names, put, rejected, run, urls

from issuary._cli.main import main
from issuary.errors import ConfigurationError
from shub_workflow.testing import Rig, run_stage

STAMPS = ("id", "input_source")


def dedupe(*options):
    return main(["dedupe", "in", "--to", "out", "--id", "url", *options])


def texts():
    return [Path("out", name).read_text() for name in names("out")]


def headers():
    return [text.splitlines()[0].replace('"', "") for text in texts()]


# Renaming


@each_front_end
@pytest.mark.parametrize("kind", ["jl", "csv", "parquet"])
def test_fields_are_renamed_converted_and_flattened_in_each_format(front_end, kind):
    put("in/a.jl", urls("a", price="2.50", seller={"name": "x", "stars": "4"}) + urls("b", price="ask"))
    issuer = run(
        front_end,
        output_format=kind,
        output_fields={"seller": "Shop", "url": "Link", "price": "Price"},
        output_types={"price": float, "Shop.stars": int},
        flatten_objects=True,
    )
    found = duckdb.sql(f"from {'read_json' if kind == 'jl' else f'read_{kind}'}('out/*')")
    assert found.columns == ["Shop.name", "Shop.stars", "Link", "Price"]
    assert found.fetchall() == [("x", 4, "a", 2.5)]
    assert counts(issuer) == {"read": 2, "written": 1, "rejected": 1}


def test_the_option_renames_and_a_retry_remembers_that():
    put("in/a.jl", [{"url": "1", "a=b": 1}, {"url": "2", "a=b": "x"}])
    assert dedupe("--format", "jl", "--field", "a=b=c", "--field", "url", "--type", "c=int") == 3
    assert texts() == ['{"c":1,"url":"1"}\n']
    dedupe("--retry-rejects")
    assert "'a=b' is text" in rejected()[0]["reason"]


@pytest.mark.parametrize("kind", ["jl.gz", "parquet"])
def test_swapped_names_are_swapped_once_though_the_stage_crashes(kind):
    rig = Rig(Declared, output_fields={"a": "b", "b": "a"}, output_format=kind, separate_output_by_source=False)
    assert rig.run(urls(1, a="A", b="B"), crash_after="committed").crashed
    assert rig.run(urls(2, a="C", b="D")).records == [{"b": "A", "a": "B"}, {"b": "C", "a": "D"}]


@pytest.mark.parametrize("kind", ["jl.gz", "parquet"])
def test_keywords_are_merged_though_they_and_the_id_are_renamed(kind):
    fields = {"id": "key", "search_keywords": "tags", "sku": "id"}
    records = urls("a", sku="s") + urls("a", search_keywords=["x"])
    result = run_stage(Declared, records, output_fields=fields, output_format=kind)
    assert result.records == [{"key": "a", "tags": ["x"], "id": "s"}]


@pytest.mark.parametrize(
    "attributes",
    [
        {"output_fields": {"a": "x", "b": "x"}},
        {"output_fields": [("a", "x"), ("a", "y")]},
        {"output_fields": {"a": ""}},
        {"output_fields": {"a": 1}},
        {"output_types": {"a": "money"}},
        {"output_types": {"a": "decimal(2,3)"}},
        {"output_types": {"a": list}},
        {"output_delimiter": ";"},
        {"output_delimiter": ".", "output_format": "csv"},
        {"write_bom": True, "output_format": "json"},
        {"decimal_comma": True, "output_format": "json"},
        {"decimal_comma": True, "output_format": "csv", "output_delimiter": ","},
    ],
)
def test_a_setting_that_cannot_work_is_refused(attributes):
    with pytest.raises(ConfigurationError):
        run(Declared, **attributes)


# Types

CONVERSIONS = {
    "text": ({"1.10": '"1.10"', "true": '"true"', '""': '""', '"None"': '"None"', "[1]": '["1"]'}, ["{}"]),
    "int": (
        {'" +7 "': "7", '"7.0"': "7", "1e3": "1000", '""': "null", '"None"': "null", '["1",null]': "[1,null]"},
        ['"007"', "7.5", '"1,000"', '"1_0"', '"1\u0667"', "true", "NaN", "1.00000000000000000001", str(2**63)],
    ),
    "float": ({"7": "7.0", '"-1e3"': "-1e3"}, ['"7,5"', '"$7"', '"nan"', '"1e999"', str(2**53 + 1), "false"]),
    "decimal": (
        {'"19.90"': "19.90", "1e3": "1000", "12345678901234567890.123456789": "12345678901234567890.123456789"},
        ["0.1234567891", "1e29", "NaN", "1e99999999999999999999"],
    ),
    "decimal(4,2)": ({"7": "7.00", '"-19.900"': "-19.90", "0": "0.00"}, ["100", "19.999"]),
    "bool": ({'"TRUE"': "true", "false": "false"}, ["1", '"yes"']),
    "date": (
        {'"2027-01-31"': '"2027-01-31"', '"2027-01-31 00:00:00"': '"2027-01-31"'},
        ['"2027-02-30"', '"01/02/2027"', '"2027-01-31T09:00"', '"20270131"', "20270131"],
    ),
    "timestamp": (
        {
            '"2027-01-31 09:30:00"': '"2027-01-31T09:30:00Z"',
            '"2027-01-01T00:30:00.500000000+01:00"': '"2026-12-31T23:30:00.500000Z"',
            '"2027-01-31 09:30 -0500"': '"2027-01-31T14:30:00Z"',
            '"2027-01-31"': '"2027-01-31T00:00:00Z"',
        },
        ['"2027-01-31T09:30:00.123456789Z"', '"2027-01-31T25:00"', '"0001-01-01T00:00+01:00"', "1800000000"],
    ),
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_a_type_takes_what_plainly_is_one_and_rejects_the_rest(kind):
    taken, refused = CONVERSIONS[kind]
    put("in/a.jl", [f'{{"url":{n},"v":{value}}}\n'.encode() for n, value in enumerate([*refused, *taken], 1)])
    assert dedupe("--format", "jl", "--field", "v", "--type", f"v={kind}") == 3
    assert texts()[0].splitlines() == [f'{{"v":{value}}}' for value in taken.values()]
    assert [entry["line"] for entry in rejected()] == list(range(1, len(refused) + 1))


TYPES = {"day": date, "at": datetime, "price": "decimal(20,2)", "offers.until": date, "offers.fee": Decimal}
TYPED = {"day": "1500-01-31", "at": "2027-01-31T10:30:00.25+01:00", "price": "123456789012345678.91"}


@pytest.mark.parametrize("odd", [{}, {"half": "\ud800"}], ids=["by Arrow's parser", "value by value"])
def test_parquet_has_real_dates_times_and_decimals(odd):
    put("in/a.jl", urls(1, **TYPED, offers=[{"until": "2027-02-01", "fee": 0.1}]) + urls(2, day="", **odd))
    run(Declared, output_format="parquet", output_types=TYPES)
    expected = {
        "day": date(1500, 1, 31),
        "at": datetime(2027, 1, 31, 9, 30, 0, 250000, UTC),
        "price": Decimal("123456789012345678.91"),
        "offers": [{"until": date(2027, 2, 1), "fee": Decimal("0.1")}],
    }
    assert pq.read_table("out", columns=list(expected)).to_pylist() == [expected, dict.fromkeys(expected)]
    assert pl.read_parquet("out/*", columns=list(expected)).to_dicts()[0] == expected
    types = duckdb.sql('select day, "at", price from read_parquet("out/*")').types
    assert list(map(str, types)) == ["DATE", "TIMESTAMP WITH TIME ZONE", "DECIMAL(20,2)"]


def test_a_reader_of_csv_finds_the_types():
    put("in/a.jl", urls(1, **TYPED | {"price": "20"}))
    run(Declared, output_format="csv", output_types=TYPES | {"price": "decimal"}, output_fields=list(TYPED))
    assert list(map(str, duckdb.read_csv("out/*").types)) == ["DATE", "TIMESTAMP WITH TIME ZONE", "DOUBLE"]


@pytest.mark.parametrize("loses_state", [False, True])
def test_a_published_type_holds_when_it_is_declared_no_more(loses_state):
    put("in/a.jl", urls(1, **TYPED))
    run(Declared, output_format="parquet", output_types=TYPES)
    if loses_state:
        shutil.rmtree("out.state")
    put("in/b.jl", urls(2, price=1.5) + urls(3, price=1.555) + urls(4, at="2027-01-01T00:00:00.0000001Z"))
    run(Declared, output_format="parquet")
    assert pq.read_table("out")["price"].to_pylist()[1:] == [Decimal("1.50")]
    assert len(rejected()) == 2


@each_front_end
def test_a_record_of_the_wrong_type_does_not_use_up_its_id(front_end):
    records = urls(1, n="x") + urls(1, n="2") + urls(1, n="y") + urls(2, n="None")
    result = run_stage(front_end, records, output_types={"n": int}, required_fields=["n"], drop_fields=STAMPS)
    assert result.records == urls(1, n=2)
    assert [entry["line"] for entry in result.rejected] == [1, 3, 4]


def test_a_stamp_can_have_a_type_and_a_dropped_field_needs_none():
    types = {"id": int, "cost": int}
    result = run_stage(Declared, urls(1, "x", cost="?"), output_types=types, output_fields=["id"])
    assert result.records == [{"id": 1}]


def test_a_queued_record_that_does_not_fit_a_later_type_is_not_lost():
    rig = Rig(Declared, separate_output_by_source=False, drop_fields=STAMPS)
    rig.run(urls(1, n="x"), crash_after="committed")
    rig._attributes["output_types"] = {"n": int}
    with pytest.raises(ConfigurationError, match="leave the declared type out"):
        rig.run()
    del rig._attributes["output_types"]
    assert rig.run().records == urls(1, n="x")


def test_an_own_writer_may_mend_a_value_for_its_type():
    def write(self, items, destfile):
        return Declared.write_items_file(self, ({"n": item["n"].lstrip("$")} for item in items), destfile)

    put("in/a.jl", urls(1, n="$5"))
    run(Declared, output_format="parquet", output_types={"n": "decimal(3,1)"}, write_items_file=write)
    assert pq.read_table("out").to_pylist() == [{"n": Decimal("5.0")}]


# Flattening


def test_flattening_does_not_take_true_for_1(capfd):
    put("a.jl", [{"a": {"b": True}, "a.b": 1}])
    main(["cat", "a.jl", "--flatten"])
    assert capfd.readouterr().out == '{"a.b_2":true,"a.b":1}\n'


def test_flattening_loses_no_value():
    put("in/a.jl", [b'{"url":1,"a":{"b":1.10,"c":{"d":[{"e":NaN}]},"f":{}},"a.b":2,"raw":{"k":1}}\n'])
    dedupe("--format", "jl", "--flatten", "--type", "raw=json")
    assert texts() == ['{"url":1,"a.b_2":1.10,"a.c.d":[{"e":NaN}],"a.f":null,"a.b":2,"raw":{"k":1}}\n']


@pytest.mark.parametrize("options", [[], ["--field", "url", "--field", "seller", "--field", "note"]])
def test_an_objects_columns_stand_in_its_place_and_later_ones_at_the_end(options):
    put("in/a.jl", urls(1, seller=None, note=None) + urls(2, seller={"name": "x"}))
    dedupe("--format", "csv", "--flatten", *options)
    put("in/b.jl", urls(3, seller={"city": "y"}) + urls(4, seller=None))
    dedupe("--format", "csv", "--flatten", *options)
    put("in/c.jl", urls(5, seller="just a name"))
    dedupe("--format", "csv", "--flatten", *options)
    first = "url,seller.name,note"
    assert headers() == [first, f"{first},seller.city", f"{first},seller.city,seller"]
    assert texts()[2].splitlines()[1] == '"5",,,,"just a name"'


def test_a_null_object_leaves_no_column_in_parquet():
    put("in/a.jl", urls(1, seller=None) + urls(2, seller={"name": "x"}))
    dedupe("--format", "parquet", "--flatten")
    assert pl.read_parquet("out/*").to_dicts() == [{"url": "1", "seller.name": None}, {"url": "2", "seller.name": "x"}]


# CSV for Excel


@pytest.mark.parametrize(("option", "delimiter"), [(";", ";"), ("tab", "\t"), ("|", "|")])
def test_another_delimiter_and_a_byte_order_mark(option, delimiter):
    put("in/a.jl", records := urls("ä;|\t,", n=1.5))
    dedupe("--format", "csv", "--bom", "--out-delimiter", option)
    assert texts()[0].startswith(f'\ufeff"url"{delimiter}"n"\n')
    assert pl.read_csv("out/*", separator=delimiter).to_dicts() == records
    assert duckdb.read_csv("out/*").to_arrow_table().to_pylist() == records
    assert main(["dedupe", "out", "--to", "again", "--id", "url", "--format", "json"]) == 0
    assert json.loads(Path("again", *names("again")).read_text()) == urls("ä;|\t,", n="1.5")


def test_a_decimal_comma_goes_only_into_numbers():
    put("in/a.jl", urls("a.b", price=-19.5, fee="0.5", sizes=[1.5], code="1.5") + urls("c", price=2, fee=1))
    dedupe("--format", "csv", "--decimal-comma", "--type", "fee=decimal")
    assert texts()[0].splitlines()[1:] == ['"a.b";-19,5;0,5;"[1.5]";"1.5"', '"c";2,0;1,0;;']
    assert pl.read_csv("out/*", separator=";", decimal_comma=True)["price"].to_list() == [-19.5, 2]


@pytest.mark.parametrize("name", ["dedupe", "changes", "snapshot", "cat"])
def test_each_command_that_writes_has_the_options_of_a_delivery(name, capsys):
    options = "--format --field --drop --require --type --flatten --out-delimiter --bom --no-formula-guard "
    options += "--batch-size --batch-bytes --name --copy-to --manifest --decimal-comma"
    with suppress(SystemExit):
        main([name, "--help"])
    assert set(options.split()) - set(capsys.readouterr().out.split()) == set()
