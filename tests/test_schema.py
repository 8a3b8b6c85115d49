"""A delivery has one schema, and the readers that customers use give its values back at their defaults."""

import csv
import json
import shutil
import signal
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FRONT_ENDS, Declared, each_front_end, killed_after, names, put, rejected, run, urls, variant

from issuary._cli.main import main
from issuary._engine.input_reader import InputReader
from issuary.errors import ConfigurationError, NoUsableInputError

READERS = {
    "DuckDB": lambda paths: duckdb.read_parquet(paths).to_arrow_table().to_pylist(),
    "Polars": lambda paths: pl.read_parquet(paths).to_dicts(),
    "pyarrow": lambda paths: ds.dataset(paths).to_table().to_pylist(),
}
Parquet = variant(Declared, output_format="parquet", drop_fields=("id", "input_source"), default_filesize=2)


def dedupe(*options):
    return main(["dedupe", "in", "--to", "out", "--id", "url", "--batch-size", "2", *options])


def files(pattern="*.parquet"):
    return sorted(map(str, Path("out").glob(pattern)))


def only_lines():
    return Path(*files("*")).read_text().splitlines()


def column(name):
    return pq.read_table("out")[name].to_pylist()


def came_back(value, found, kind):
    """Numbers and booleans fit a text column, and a field that is missing is null."""
    if value is None or found is None:
        return value is found
    if isinstance(kind, pa.JsonType) or (kind == pa.string() and not isinstance(value, str)):
        return json.loads(found) == value and type(json.loads(found)) is type(value)
    if isinstance(value, dict):
        fields = {field.name: field.type for field in kind}
        return value.keys() <= fields.keys() and all(
            came_back(value.get(key), found[key], fields[key]) for key in fields
        )
    if isinstance(value, list):
        return len(value) == len(found) and all(map(came_back, value, found, [kind.value_type] * len(value)))
    return found == value and isinstance(found, bool) == isinstance(value, bool)


scalars = st.sampled_from([None, True, 0, 10, -3, 19.99, 1e300, 2**53 + 1, 2**70, "", "L", "42", '"é"'])
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("wh"), inner), max_leaves=3
)
shapes = st.dictionaries(st.sampled_from("abc"), scalars | values)


@settings(max_examples=60)
@given(st.lists(st.lists(shapes, min_size=1, max_size=7), min_size=1, max_size=3), st.sampled_from([None, *FRONT_ENDS]))
def test_every_value_comes_back_or_was_rejected_aloud(runs, front_end):
    for folder in ("in", "out", "out.state"):
        shutil.rmtree(folder, ignore_errors=True)
    records, earlier_schema = {}, pa.schema([])
    for number, shapes_of_run in enumerate(runs):
        new = {f"{number}-{n}": {"url": f"{number}-{n}", **shape} for n, shape in enumerate([{}, *shapes_of_run])}
        records |= new
        put(f"in/{number}.jl", new.values())
        before = files()
        if front_end:
            run(front_end, output_format="parquet", default_filesize=2, drop_fields=("id", "input_source"))
        else:
            status = dedupe("--format", "parquet")
        turned_away = {json.loads(entry["original"])["url"] for entry in rejected()} & new.keys()
        assert front_end or status == 3 * bool(turned_away)

        paths = sorted(set(files()) - set(before))
        (schema,) = {pq.read_schema(path) for path in paths}
        assert schema.names[: len(earlier_schema)] == earlier_schema.names
        earlier_schema = schema
        for reader, read in READERS.items():
            rows = {row["url"]: row for row in read(paths)}
            assert rows.keys() == new.keys() - turned_away
            assert all(came_back(new[url], row, pa.struct(schema)) for url, row in rows.items()), reader

    # Over all the runs, a reader may pass over later columns or refuse them, but it changes no value.
    first = pq.read_schema(files()[0])
    readers = READERS.keys() - ({"Polars"} if first != earlier_schema else set())
    for row in (row for reader in readers for row in READERS[reader](files())):
        for field in first:
            if "struct" not in str(field.type):
                assert came_back(records[row["url"]].get(field.name), row[field.name], field.type)


def test_whole_numbers_are_doubles_so_that_a_later_fraction_fits():
    for name, price in enumerate([10, 19.99]):
        put(f"in/{name}.jl", urls(name, price=price))
        run(Parquet)
    assert duckdb.sql("select price from 'out/*.parquet'").fetchall() == [(10,), (19.99,)]


@each_front_end
def test_a_value_that_its_column_cannot_hold_rejects_its_record_and_not_its_id(front_end):
    stage = variant(front_end, output_format="parquet")
    put("in/a.jl", urls(1, price=10))
    run(stage)
    put("in/b.jl", urls(2, price="ask us") + urls(2, price=5) + urls(2, price=["a repeat"], other=1))
    run(stage)
    assert column("price") == [10, 5]
    assert [entry["line"] for entry in rejected()] == [1]
    assert "a new folder with --type price=text" in rejected()[0]["reason"]
    assert "other" not in pq.read_schema(files()[-1]).names


def test_all_files_of_a_run_have_its_columns_though_it_is_cut_short():
    put("in/a.jl", urls(1, 2, 3, size=1))
    put("in/b.jl", [{"size": "L", "late": True, "url": "4"}])
    real = InputReader.read

    def stop_at_the_second(reader, name):
        if name.endswith("b.jl"):
            signal.raise_signal(signal.SIGTERM)
        return real(reader, name)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InputReader, "read", stop_at_the_second)
        dedupe("--format", "parquet")
    assert names("out") == []
    dedupe("--format", "parquet")
    assert pl.read_parquet("out/*.parquet").rows() == [*((url, "1", None) for url in "123"), ("4", "L", True)]


def test_an_added_column_comes_last_and_is_noted(log):
    put("in/a.jl", [{"url": "1", "name": "mug", "city": "Lyon"}])
    dedupe("--format", "csv", "--manifest")
    put("in/b.jl", [{"sale": True, "city": "Graz", "url": "2"}])
    dedupe("--format", "csv", "--manifest")
    assert Path(files("*.csv")[1]).read_text() == '"url","name","city","sale"\n"2",,"Graz",true\n'
    assert json.loads(Path(files("*.manifest")[1]).read_text())["added_columns"] == ["sale"]
    assert "also have the columns ['sale']" in log.text


def test_the_slots_of_a_stage_share_their_columns():
    put("in/0_a.jl", urls(1, size="L", colour="red"))
    put("in/1_a.jl", [{"size": 42, "url": "2"}])
    for slot in (0, 1):
        run(Parquet, input_slot=slot)
    assert pl.read_parquet("out/*.parquet").rows() == [("1", "L", "red"), ("2", "42", None)]


def test_queued_records_count_when_the_columns_are_settled():
    put("in/a.jl", urls(1, 2, size=1) + urls(3, size="L"))
    killed_after("committed", Parquet, separate_output_by_source=False)
    run(Parquet)
    assert column("size") == ["1", "1", "L"]


def test_a_declared_type_converts_plain_text_and_rejects_the_rest():
    put("in/a.csv", [b"url,stock,sale\n1,7,true\n2,,FALSE\n3,7.5,true\n4,007,true\n"])
    assert dedupe("--format", "parquet", "--type", "stock=int", "--type", "sale=bool") == 3
    assert pq.read_schema(files()[0]).field("stock").type == pa.int64()
    assert pl.read_parquet("out/*.parquet").rows() == [("1", 7, True), ("2", None, False)]


def test_a_type_cannot_change_under_published_files():
    put("in/a.jl", urls(1, stock=1))
    run(Parquet)
    with pytest.raises(ConfigurationError, match="new folder"):
        run(Parquet, output_types={"stock": int})
    shutil.rmtree("out")
    put("in/b.jl", urls(2, stock=1))
    run(Parquet, output_types={"stock": int})
    assert pq.read_schema(files()[0]).field("stock").type == pa.int64()


def test_merged_keywords_fit_their_column():
    put("in/a.jl", urls(1) + urls(1, search_keywords=["a", 7]) + urls(2, search_keywords="b"))
    run(Parquet)
    assert column("search_keywords") == [["a", "7"], ["b"]]


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_half_a_character_is_replaced_and_counted(kind, capsys):
    put("in/a.jl", urls(1, text="nice \ud83d") + urls(2, text="plain"))
    dedupe("--format", kind)
    assert duckdb.sql(f"select text from 'out/*.{kind}'").fetchall() == [("nice \ufffd",), ("plain",)]
    assert "Changed 1 value" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_long_fraction_keeps_its_digits(kind):
    digits = "0.1234567890123456789012345"
    put("in/a.jl", [*urls(*range(99), n=0.5), b'{"url": "last", "n": %b}\n' % digits.encode()])
    dedupe("--format", kind, "--batch-size", "100")
    found = column("n") if kind == "parquet" else [row["n"] for row in csv.DictReader(only_lines())]
    assert Decimal(found[-1]) == Decimal(digits)


def test_a_number_too_long_for_python_is_rejected_with_its_line():
    put("in/a.jl", [*urls(1), b'{"url": "2", "n": %b}\n' % (b"9" * 5000)])
    assert dedupe("--format", "csv") == 3
    assert rejected()[0]["line"] == 2


def test_a_column_with_a_late_fraction_is_not_rounded_in_csv():
    put("in/a.jl", urls(*range(30_000), price=10) + urls("last", price=19.99))
    dedupe("--format", "csv", "--batch-size", "99999")
    assert duckdb.sql("select max(price) from 'out/*.csv'").fetchall() == [(19.99,)]


@pytest.mark.parametrize(("options", "guard", "remark"), [((), "'", True), (("--no-formula-guard",), "", False)])
def test_only_what_could_be_a_formula_is_guarded(options, guard, remark, capsys):
    put("in/a.jl", urls(1, lon="-71.25", comma="-1,5", phone="+00 555", sum="-1+2"))
    dedupe("--format", "csv", *options)
    row = list(csv.reader(only_lines()))[1]
    assert row == ["1", "-71.25", "-1,5", f"{guard}+00 555", f"{guard}-1+2"]
    assert ("before 2 cells" in capsys.readouterr().out) == remark


def test_json_is_strict_and_its_pattern_takes_in_no_manifest():
    put("in/a.jl", urls(1, price=float("nan"), note='NaN " -Infinity', more=[float("-inf")]))
    dedupe("--format", "json", "--manifest")
    (path,) = files("*.json*")
    records = json.loads(Path(path).read_text(), parse_constant=pytest.fail)
    assert records == urls(1, price=None, note='NaN " -Infinity', more=[None])
    assert main(["verify", "out"]) == 0


def test_an_input_that_is_refused_leaves_no_column_behind():
    put("in/a.jl", [*urls(*range(5), stray=1), *[b"bad\n"] * 100])
    with pytest.raises(NoUsableInputError):
        run(Parquet)
    put("in/b.jl", urls(1))
    run(Parquet)
    assert pq.read_schema(files()[0]).names == ["url"]


@pytest.mark.parametrize("state_folder", [None, "elsewhere"])
def test_another_stage_in_the_same_folder_takes_the_types_that_are_there(state_folder):
    put("in/a.jl", urls(1, n=2**53 + 1, stock=True))
    run(Parquet)
    put("more/a.jl", urls(2, n=19.99, stock=False) + urls(3, n=7, stock=False))
    run(Parquet, input_folder="more", state_folder=state_folder)
    assert duckdb.sql("select n from 'out/*.parquet'").fetchall() == [(2**53 + 1,), (7,)]


def test_text_among_the_numbers_of_a_csv_column_does_not_bring_rounding_back():
    put("in/a.jl", urls(*range(30_000), price=10) + urls("a", price=19.99) + urls("b", price=""))
    dedupe("--format", "csv", "--batch-size", "99999")
    assert duckdb.sql("select max(price) from 'out/*.csv'").fetchall() == [(19.99,)]


@pytest.mark.parametrize("number", [b"123456789012345678901e-3", b"1e-400"])
def test_a_late_number_with_an_exponent_keeps_its_value(number):
    put("in/a.jl", [*urls(*range(300), n=0.5), b'{"url": "last", "n": %b}\n' % number])
    dedupe("--format", "parquet", "--batch-size", "999")
    assert column("n")[-1] == number.decode()


def test_records_that_were_queued_for_another_format_are_all_written():
    put("in/a.jl", urls(1, v=[1]) + urls(2, v="x"))
    killed_after("committed", Declared, separate_output_by_source=False)
    run(Parquet)
    assert column("v") == ["[1]", '"x"']


@pytest.mark.parametrize("output", ["out", "all.parquet"])
def test_columns_that_differ_only_in_case_are_named_once(output, log):
    put("in/a.jl", urls(*range(3), Price=1, price=2, offers=[{"SKU": "a", "sku": "b"}]))
    assert main(["dedupe", "in", "--to", output, "--id", "url", "--format", "parquet"]) == 0
    assert log.text.count("differ only in letter case: offers.SKU and offers.sku; Price and price.") == 1
