"""`{record[FIELD]}` in a name pattern."""

import gzip
import json
from datetime import date
from pathlib import Path

import duckdb
import polars
import pyarrow.dataset
import pyarrow.parquet
import pytest
from bucket_support import urls_in
from support import Declared, Hooks, OneByOne, each_front_end, in_cycles, killed_after, names, put, run, urls, written

from issuary._cli.main import main
from issuary._engine.output import queues
from issuary.errors import ConfigurationError

BY_DAY = "day={record[day]}/part"
NULL = "__HIVE_DEFAULT_PARTITION__"


def tree(folder="out", field="url"):
    return {
        str(path.relative_to(folder)).removesuffix(".jl.gz"): [
            json.loads(line)[field] for line in gzip.decompress(path.read_bytes()).splitlines()
        ]
        for path in Path(folder).rglob("*.gz")
    }


def days(*values, first=0):
    return [{"url": str(number), "day": value} for number, value in enumerate(values, first)]


def dedupe(*options):
    return main(["dedupe", "in", "--to", "out", "--id", "url", *options])


@each_front_end
@pytest.mark.parametrize("drop_fields", [(), ("day",)])
def test_each_partition_fills_batches_of_its_own(front_end, drop_fields, tiny_limits):
    put("in/a.jl", [*days(*"abaaba"), *urls(0, day="c")])
    put("in/b.jl", days(*"ba", first=6))
    run(front_end, output_name=BY_DAY, default_filesize=3, drop_fields=drop_fields)
    assert tree() == {"day=a/part": ["0", "2", "3"], "day=a/part-2": ["5", "7"], "day=b/part": ["1", "4", "6"]}


@each_front_end
def test_partitions_go_with_slots_sources_and_a_limit_of_bytes(front_end):
    put("in/a.jl", [{"url": str(n), "source": "xy"[n % 2], "at": {"day": n % 3}} for n in range(60)])
    run(front_end, output_name="{record[at.day]}/{source}/{slot}_x", parallel_outputs=2, max_batch_bytes=250)
    places = {url: name[:4] for name, batch in tree().items() for url in batch}
    assert places == {str(n): f"{n % 3}/{'xy'[n % 2]}/" for n in range(60)}
    assert max(map(len, tree().values())) == 3


@each_front_end
@pytest.mark.parametrize("step", ["prepared", "committed"])
def test_open_batches_keep_their_partitions_across_a_kill(front_end, step):
    attributes = {"output_name": BY_DAY, "separate_output_by_source": False, "commit_interval_secs": 0}
    put("in/a.jl", days(*"aba"))
    killed_after(step, front_end, **attributes)
    put("in/b.jl", days(*"bc", first=3))
    run(front_end, **attributes)
    assert tree() == {"day=a/part": ["0", "2"], "day=b/part": ["1", "3"], "day=c/part": ["4"]}


def test_the_format_may_change_while_partitions_are_queued():
    put("in/a.jl", days(*"aab"))
    killed_after("committed", Declared, output_name=f"{BY_DAY}.csv", commit_interval_secs=0)
    run(Declared, output_name=f"{BY_DAY}.tsv")
    assert sorted(map(str, Path("out").glob("*/*"))) == ["out/day=a/part.tsv", "out/day=b/part.tsv"]


@pytest.mark.parametrize(("later", "expected"), [("{record[url]}", "1"), ("all", "all")])
def test_a_queued_batch_keeps_the_pattern_under_which_it_was_queued(later, expected):
    put("in/a.jl", days("a"))
    killed_after("committed", Declared, output_name=BY_DAY, commit_interval_secs=0)
    put("in/b.jl", days("a", first=1))
    run(Declared, output_name=later)
    assert tree() == {"day=a/part": ["0"], expected: ["1"]}


def test_records_that_were_queued_without_partitions_stop_the_start():
    put("in/a.jl", days(*"ab"))
    killed_after("committed", Declared, commit_interval_secs=0)
    with pytest.raises(ConfigurationError, match="earlier name"):
        run(Declared, output_name=BY_DAY)
    run(Declared)
    assert written() == ["0", "1"]


@pytest.mark.parametrize("front_end", [Declared, OneByOne])
def test_a_value_stays_text_inside_the_folder(front_end):
    values = {
        "../up": "%2E.%2Fup",
        "..": "%2E.",
        "/etc": "%2Fetc",
        "{slot}": "%7Bslot%7D",
        "_temporary": "%5Ftemporary",
        "a.state": "a%2Estate",
        "a.csv": "a.csv",
        "50% \\\0\n": "50%25%20%5C%00%0A",
        "Köln": "Köln",
        "\ud800": "%EF%BF%BD",
        "": "no-value",
        None: "no-value",
        7: "7",
        1.5: "1.5",
        False: "false",
    }
    put("in/a.jl", days(*values, [1]))
    run(front_end, output_name="{record[day]}/{record[day]}")
    assert set(tree()) == {f"{name}/{name}" for name in [*values.values(), "%5B1%5D"]}
    run(Declared, input_folder="out", output_folder="final")
    assert len(written("final")) == len(values) + 1


def test_long_values_are_cut_and_stay_apart():
    put("in/a.jl", days("é/" * 500 + "1", "é/" * 500 + "2"))
    run(Declared, output_name="{record[day]}{record[day]}/{record[day]}-{record[day]}")
    assert len(names("out")) == 2


@pytest.mark.parametrize("front_end", [Declared, OneByOne])
def test_a_time_is_formatted_in_utc(front_end, log):
    same_day = ["2027-01-02", "2027-01-02 23:59:59", "2027-01-01T23:30:00-02:00", "20270102", 20270102]
    same_day += [1798848000, 1798848000.5, "1798848000", 1798848000123, 1798848000123456, 1798848000123456789]
    unusable = ["yesterday", "2027-02-30", None, 5, True, "0001-01-01T00:00+05:00", 202701021200, 20270102112, {}]
    put("in/a.jl", days(*same_day, *unusable))
    run(front_end, output_name="year={record[day]:%Y/day=%m-%d}/part")
    assert tree(field="day") == {"year=2027/day=01-02/part": same_day, f"year={NULL}/day={NULL}/part": unusable}
    assert log.text.count("no usable value") == 1


def test_a_format_may_have_the_hour():
    put("in/a.jl", days("2027-01-02T03:04:05Z", "2027-01-02T04:00:00Z"))
    dedupe("--name", "{record[day]:%d-%H}")
    assert tree() == {"02-03": ["0"], "02-04": ["1"]}


@pytest.mark.parametrize("options", [(), ("--drop", "shop")])
def test_duckdb_polars_and_pyarrow_read_the_tree_back(options):
    shops = ["a/b c", "50%", "x=y", "Köln", "NULL", ".hidden", "a+b", None]
    put("in/a.jl", [{"url": str(n), "shop": shop, "at": f"2027-01-0{n + 1}T10:00Z"} for n, shop in enumerate(shops)])
    dedupe("--name", "date={record[at]:%Y-%m-%d}/shop={record[shop]}/part.parquet", "--manifest", *options)
    expected = [(shop, date(2027, 1, n + 1)) for n, shop in enumerate(shops)]
    assert duckdb.sql("select shop, date from 'out/**/*.parquet' order by url").fetchall() == expected
    by_polars = polars.read_parquet("out/**/*.parquet", hive_partitioning=True)
    assert by_polars.sort("url").select("shop", "date").rows() == expected
    by_pyarrow = pyarrow.dataset.dataset("out", partitioning="hive").to_table().sort_by("url").to_pylist()
    assert [(row["shop"], date.fromisoformat(row["date"])) for row in by_pyarrow] == expected
    assert main(["verify", "out"]) == 0


def test_the_warning_of_a_key_that_is_also_a_column_has_a_remedy_that_works(log):
    put("in/a.jl", days("2027-01-01"))
    run(Declared, "--dry-run", output_name=f"{BY_DAY}.parquet")
    assert "--drop day" in log.text
    log.clear()
    run(Declared, output_name=f"{BY_DAY}.parquet", drop_fields="day")
    assert "--drop day" not in log.text
    assert pyarrow.parquet.read_table("out")["day"].to_pylist() == ["2027-01-01"]


def test_partitions_reach_a_bucket_and_its_copy(buckets):
    put("in/a.jl", days("a b", "c"))
    run(Declared, output_folder="s3://ours/out", copy_to="gs://theirs/copy", output_name=BY_DAY)
    assert urls_in("s3://ours/out/day=a%20b") == ["0"]
    assert urls_in("gs://theirs/copy/day=a%20b") == ["0"]


@each_front_end
def test_too_many_partitions_are_refused_and_nothing_is_lost(front_end, monkeypatch):
    monkeypatch.setattr(queues, "MAX_OPEN_PARTITIONS", 3)
    put("in/a.jl", days(*"abcd"))
    with pytest.raises(ConfigurationError, match="fewer values"):
        run(front_end, output_name=BY_DAY)
    run(front_end)
    assert written() == ["0", "1", "2", "3"]


def test_partitions_that_are_closed_do_not_count_against_the_limit(monkeypatch):
    monkeypatch.setattr(queues, "MAX_OPEN_PARTITIONS", 3)
    for number in range(4):
        put(f"in/{number}.jl", days(f"{number}a", f"{number}b", first=2 * number))
    run(Declared, output_name=BY_DAY, max_batch_age_secs=0)
    assert len(tree()) == 8


def test_hooks_see_all_partitions_of_a_slot_and_source_as_one_queue():
    def look(issuer):
        queue = issuer.items_queue[None]["x"]
        seen.append((list(issuer.items_queue[None]), len(queue), sorted(queue), "1" in queue))
        seen.append(dict(issuer.pending_inputs_to_remove))
        issuer.send_file(None, "x")

    seen = []
    put("in/a.jl", [record | {"source": "x"} for record in days(*"aba")])
    never_stops = {"min_wait_time_secs_to_flush_stopped_spiders": 999, "output_name": BY_DAY}
    in_cycles(look, lambda issuer: seen.append(len(issuer.items_queue)), **never_stops)
    assert seen == [(["x"], 3, ["0", "1", "2"], True), {"in/a.jl": {(None, "x")}}, 0]
    assert tree() == {"day=a/part": ["0", "2"], "day=b/part": ["1"]}


def test_send_file_is_called_for_each_batch_and_sees_only_its_records():
    class Sending(Hooks):
        def send_file(self, slot, source):
            sent.append(list(self.items_queue[slot][source]))
            super().send_file(slot, source)

    sent = []
    put("in/a.jl", days(*"aba"))
    run(Sending, output_name=BY_DAY, default_filesize=2)
    assert sent == [["0", "2"], ["1"]]


@each_front_end
def test_keywords_reach_the_first_record_in_any_partition(front_end):
    put("in/a.jl", [*urls(1, day="a", search_keywords=["x"]), *urls(1, day="b", search_keywords=["y"])])
    run(front_end, output_name=BY_DAY)
    assert tree(field="search_keywords") == {"day=a/part": [["x", "y"]]}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("{record}", "none of its fields"), ("{record[n]:03}", "no format of a time"), ("{record[t]:../%Y}", "inside")],
)
def test_a_pattern_that_cannot_work_is_refused(pattern, message):
    with pytest.raises(ConfigurationError, match=message):
        run(Declared, output_name=pattern)
