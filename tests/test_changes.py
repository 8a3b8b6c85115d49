"""`issuary changes` and `issuary snapshot`."""

import csv
import json
import os
import shutil
from pathlib import Path

import duckdb
import polars
import pytest
from bucket_support import records_in
from support import Declared, Hooks, each_front_end, names, output, put, run, urls

from issuary._cli.main import main
from issuary.errors import ConfigurationError


def prices(*pairs, **fields):
    return [{"url": url, "price": price, **fields} for url, price in pairs]


@pytest.fixture
def day(capsys):
    """Plays a crawl, and gives the exit status, the counts without their zeros, and the records delivered."""

    def play(records, *options, name=None):
        capsys.readouterr()
        shutil.rmtree("out", ignore_errors=True)
        inputs = "crawls" if records is None else put(name or f"crawls/{len(names('crawls')):03}.jl", records)
        status = main(["changes", str(inputs), "--to", "out", "--id", "url", "--json", *options])
        counts = json.loads(capsys.readouterr().out)
        is_lines = "--format" not in options
        return status, {name: count for name, count in counts.items() if count}, output() if is_lines else None

    return play


def test_a_price_that_goes_down_and_up_again_is_two_changes(day):
    assert [day(prices(("a", price)))[2] for price in (10, 5, 10, 10)] == [
        [{"url": "a", "price": 10, "_change": "new"}],
        [{"url": "a", "price": 5, "_change": "changed", "_previous": {"price": 10}}],
        [{"url": "a", "price": 10, "_change": "changed", "_previous": {"price": 5}}],
        [],
    ]


@pytest.mark.parametrize(
    ("before", "after", "is_change"),
    [
        (b'"v":{"x":1,"y":"\\u00e9"}', '"v" : {"y":"é", "x":1.0}'.encode(), False),
        (b'"v":null', b'"w":null', False),
        (b'"v":{"x":null}', b'"v":{}', False),
        (b'"v":1e2', b'"v":100', False),
        (b'"v":NaN', b'"v": NaN', False),
        (b'"v":"\\ud800"', b'"v": "\\ud800"', False),
        (b'"v":1,"input_source":"x","id":"1"', b'"v":1,"input_source":"y","id":"2","search_keywords":["k"]', False),
        (b'"id":1', b'"id":2', True),
        (b'"v":true', b'"v":1', True),
        (b'"v":[0]', b'"v":[false]', True),
        (b'"v":[1,2]', b'"v":[2,1]', True),
        (b'"v":9007199254740993', b'"v":9007199254740992', True),
        (b'"v":0.10000000000000000001', b'"v":0.1', True),
    ],
)
def test_values_are_compared_and_not_bytes(day, before, after, is_change):
    day([b'{"url":"a",%b}\n' % before])
    assert day([b'{"url":"a",%b}\n' % after])[1] == {"read": 1, "changed" if is_change else "unchanged": 1}


def test_nested_fields_can_be_compared_and_ignored(day):
    day(urls("a", offer={"price": 1, "at": 1}))
    assert day(urls("a", offer={"price": 1, "at": 2}), "--ignore", "offer.at")[2] == []
    (record,) = day(urls("a", offer={"price": 2, "at": 3}), "--compare", "offer.price")[2]
    assert record["_previous"] == {"offer.price": 1}


def test_an_id_goes_after_so_many_complete_rounds_in_a_row(day):
    crawls = ["ab", "a", "ab", "a", "a", "ab"]
    found = [day(urls(*crawl), "--gone-after", "2")[2] for crawl in crawls]
    assert [[(record["url"], record["_change"]) for record in records] for records in found[1:]] == [
        *([], [], []),
        [("b", "gone")],
        [("b", "new")],
    ]


@pytest.mark.parametrize(("known", "left", "counts"), [(100, 80, "gone"), (100, 79, "withheld"), (18, 9, "gone")])
def test_removals_are_withheld_past_a_fifth_and_ten(day, known, left, counts):
    day(urls(*range(known)))
    status, found, _ = day(urls(*range(left)))
    assert status == 3 * (counts == "withheld")
    assert found[counts] == known - left


def test_withheld_ids_go_when_accepted_with_no_new_input(day):
    day(urls(*range(40)))
    day(urls(*range(25)))
    status, counts, _ = day(None)
    assert status == 3
    assert counts == {}
    status, counts, _ = day(None, "--accept")
    assert status == 0
    assert counts == {"gone": 15}
    status, counts, _ = day(None)
    assert status == 0
    assert counts == {}


def test_a_good_round_settles_withheld_ids(day):
    day(urls(*range(40)))
    day(urls(*range(5)))
    status, counts, _ = day(urls(*range(39)))
    assert status == 0
    assert counts == {"read": 39, "unchanged": 39, "gone": 1}


def test_a_source_that_was_not_crawled_keeps_its_ids(day):
    day(urls(1, 2, source="a") + urls(3, source="b"))
    assert [record["url"] for record in day(urls(1, source="a"))[2]] == ["2"]


def test_an_id_that_moves_to_another_source_has_not_gone(day):
    day(urls(1, 2, source="a") + urls(3, source="b"))
    assert "gone" not in day(urls(1, source="a") + urls(2, 3, source="b"), "--ignore", "source")[1]
    assert day(urls(1, source="a") + urls(3, source="b"), "--ignore", "source")[2][0]["source"] == "b"


def test_a_partial_run_leaves_all_to_the_end_of_its_round(day):
    day(prices(("a", 1), ("b", 1), ("c", 1)))
    assert day(prices(("a", 2)), "--partial")[1] == {"read": 1}
    assert day(prices(("b", 1)))[1] == {"read": 1, "changed": 1, "unchanged": 1, "gone": 1}


def test_an_id_that_was_rejected_has_not_gone(day):
    day(prices(("a", 1), ("b", 1), ("c", 1)))
    delivered = day([{"url": "b"}, *prices(("a", 1))], "--require", "price")[2]
    assert [record["url"] for record in delivered] == ["c"]


def test_retried_records_are_no_round(day):
    day(urls(1, 2, 3, price=1) + urls(4), "--require", "price")
    assert day(None, "--retry-rejects")[1] == {"read": 1, "new": 1}
    assert day(urls(1, 2, 3, price=1) + urls(4))[1] == {"read": 4, "unchanged": 4}


def test_a_file_that_is_written_again_unchanged_is_a_part_of_its_crawl(day):
    put("crawls/a.jl", urls(1, 2))
    put("crawls/b.jl", urls(3, 4))
    day(None)
    os.utime(put("crawls/a.jl", urls(1, 2)), (1, 1))
    put("crawls/b.jl", urls(3))
    assert day(None)[1] == {"read": 3, "unchanged": 3, "gone": 1}


def test_copies_of_old_crawls_are_not_read_again(day):
    day(prices(("a", 1)))
    day(prices(("a", 2)))
    for path in Path("crawls").iterdir():
        os.utime(path, (1, 1))
    put("crawls/new.jl", prices(("a", 2)))
    assert day(None)[1] == {"read": 1, "unchanged": 1}


@pytest.mark.parametrize(
    ("tail", "counts"),
    [(urls(3), {"read": 3, "unchanged": 2, "new": 1}), (urls(1, price=1), {"read": 1, "changed": 1, "gone": 1})],
    ids=["a longer crawl", "an appended crawl"],
)
def test_a_file_that_has_grown(day, tail, counts):
    day(urls(1, 2), name="crawl.jl")
    assert day(urls(1, 2) + tail, name="crawl.jl")[1] == counts


def test_what_is_not_delivered_is_no_change_and_is_not_shown(day):
    day(prices(("a", 1), cost=1, note=1))
    options = "--field", "url", "--field", "price=Price"
    assert day(prices(("a", 1), cost=2, note=2), *options)[2] == []
    assert day(prices(("a", 2), cost=3), *options, "--compare", "cost", "--compare", "price")[2] == [
        {"url": "a", "Price": 2, "_change": "changed", "_previous": {"Price": 1}}
    ]


@pytest.mark.parametrize("options", [[], ["--flatten"]])
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_tables_of_all_days_read_as_one(kind, options):
    for number, price in enumerate([1.5, 2.5]):
        crawl = put(f"{number}.jl", prices(("a", price), (str(number), 1.0)))
        assert main(["changes", str(crawl), "--to", "out", "--id", "url", "--format", kind, *options]) == 0
    rows = duckdb.sql(f"select _change, _previous from 'out/*.{kind}' order by 1").fetchall()
    assert rows == [("changed", '{"price":1.5}'), ("gone", None), *[("new", None)] * 3]
    assert len(getattr(polars, f"scan_{kind}")(f"out/*.{kind}").collect()) == 5


def test_a_record_that_its_table_refuses_is_not_learnt(day):
    day(prices(("a", 1.5)), "--format", "parquet")
    arguments = "--to", "out", "--id", "url", "--format", "parquet"
    assert main(["changes", str(put("bad.jl", prices(("a", [1]), ("b", 1)))), *arguments]) == 3
    assert day(prices(("a", 1.5), ("b", 1)), "--format", "parquet")[1] == {"read": 2, "unchanged": 2}


def test_a_dry_run_shows_the_changes_and_learns_nothing(day, capsys):
    day(prices(("a", 1), ("b", 1)))
    main(["changes", str(put("crawls/new.jl", prices(("a", 2)))), "--to", "out", "--id", "url", "--dry-run"])
    assert [json.loads(line)["_change"] for line in capsys.readouterr().out.splitlines()] == ["changed", "gone"]
    assert day(None)[1] == {"read": 1, "changed": 1, "gone": 1}


def test_a_snapshot_replaces_the_last_one_and_nothing_else(day):
    day(prices(("a", 1), ("b", 1)))
    Path("now").mkdir()
    Path("now/notes.txt").write_text("mine")
    arguments = ["snapshot", "out", "--to", "now", "--format", "csv", "--name", "shop"]
    main(arguments)
    day(prices(("a", 2)))
    assert main(arguments) == 0
    assert names("now") == ["notes.txt", "shop.csv"]
    assert list(csv.DictReader(Path("now/shop.csv").read_text().splitlines())) == [{"url": "a", "price": "2"}]


def test_a_damaged_state_is_named_and_delivers_nothing(day, capsys):
    day(prices(("a", 1)))
    for path in Path("out.state/changes/records").iterdir():
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert main(["changes", str(put("new.jl", prices(("a", 2)))), "--to", "out", "--id", "url"]) == 1
    assert "is missing or damaged" in capsys.readouterr().err


def test_changes_and_snapshots_in_each_store(place):
    for number, crawl in enumerate([prices(("a", 1), ("b", 1)), prices(("a", 2))]):
        assert main(["changes", str(put(f"{number}.jl", crawl)), "--to", f"{place}/out", "--id", "url"]) == 0
    assert [record["_change"] for record in records_in(f"{place}/out")] == ["new", "new", "changed", "gone"]
    assert main(["snapshot", f"{place}/out", "--to", f"{place}/now"]) == 0
    assert records_in(f"{place}/now") == prices(("a", 2))


def test_a_customers_bucket_gets_no_state_with_hidden_fields(buckets, capsys):
    crawl = str(put("crawl.jl", urls(1, cost=1)))
    assert main(["changes", crawl, "--to", "s3://ours/out", "--id", "url", "--drop", "cost", "--compare", "cost"]) == 2
    assert "--state-folder" in capsys.readouterr().err


def test_the_state_does_not_grow_with_the_days(day, tiny_limits):
    def size():
        return sum(path.stat().st_size for path in Path("out.state/changes/records").iterdir())

    def crawl(number):
        return [{"url": str(n), "text": os.urandom(200).hex() if n % 5 == number % 5 else texts[n]} for n in range(40)]

    texts, sizes = [os.urandom(200).hex() for _ in range(40)], []
    for number in range(12):
        day(crawl(number))
        sizes.append(size())
    assert max(sizes) < 2 * sizes[0]


@each_front_end
def test_an_issuer_keeps_a_snapshot(front_end):
    for crawl in [prices(("a", 1), ("b", 1)), prices(("a", 2))]:
        put("in/a.jl", crawl)
        run(front_end, track_changes=True, snapshot_folder="now", output_fields=("url", "price"))
    assert output("now") == prices(("a", 2))


def test_a_record_on_which_a_hook_fails_has_not_gone():
    def process_item(self, item, input_source):
        Hooks.process_item(self, item | {"half": item["price"] / 2}, input_source)

    for crawl in [prices(("a", 1), ("b", 1), ("c", 1)), prices(("a", 1), ("b", None))]:
        put("in/a.jl", crawl)
        run(Hooks, track_changes=True, process_item=process_item)
    assert [record["url"] for record in output() if record["_change"] == "gone"] == ["c"]


def test_nothing_goes_if_a_hook_fails_before_the_id_is_known():
    def adapt(item):
        return {"url": item["link"], "half": item["price"] / 2}

    for crawl in [[{"link": "a", "price": 1}, {"link": "b", "price": 1}], [{"link": "a", "price": 1}, {"link": "b"}]]:
        put("in/a.jl", crawl)
        run(Declared, track_changes=True, adapt_input_item=staticmethod(adapt))
    assert [record["_change"] for record in output()] == ["new", "new"]


def test_an_instance_refuses_the_ids_of_another_number_of_slots():
    def play(slots):
        put("crawl/a.jl", urls(*range(30)))
        run(Declared, "--new-slots", input_folder="crawl", output_folder="in", parallel_outputs=slots)
        run(Declared, input_slot="0", track_changes=True)

    play(2)
    delivered = output()
    with pytest.raises(ConfigurationError, match="one of 2 slots"):
        play(3)
    assert output() == delivered
