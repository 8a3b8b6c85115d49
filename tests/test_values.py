"""What is a change, and which values are too garbled to be delivered."""

import json
from pathlib import Path

import pytest
from crawl_support import changes, command, crawl, dearer, products, release, reports, snapshot, take_changes, verdicts
from support import each_front_end, put, run

ALL = products(100)


# Garbled crawls


@pytest.mark.parametrize(
    "price",
    [0, "N/A", None, "", lambda n: 100 * (10 + n % 37), lambda n: None if n % 4 == 0 else 10 + n % 37],
    ids=["0", "N/A", "null", "empty", "a hundredfold", "a quarter null"],
)
def test_broken_prices_are_held_until_a_good_crawl_supersedes_them(price):
    crawl(ALL)
    broken = crawl(products(range(1, 101), price=price))
    assert (broken.status, broken.records, verdicts()) == (3, [], {"": "garbled"})
    assert "--ignore" not in broken.summary
    assert crawl(ALL)[:2] == (0, {"read": 100, "unchanged": 100})
    assert [report["outcome"] for report in reports()] == ["published", "superseded", "published"]


@pytest.mark.parametrize(
    ("before", "after", "is_garbled"),
    [
        ("{},99", "{}99", True),
        ("1.{:03},50 €", "1,{:03}.50 €", False),
        ("1 {:03}", "1{:03}00", True),
        ("{}", "<b>{}</b>", True),
        ("{}", "USD {}", False),
        ("1.5.20{}", "1.5.2027", False),
    ],
)
def test_numbers_in_text_are_checked_however_a_shop_prints_them(before, after, is_garbled):
    crawl(products(30, price=lambda n: before.format(10 + n)))
    assert crawl(products(30, price=lambda n: after.format(10 + n))).status == 3 * is_garbled


@pytest.mark.parametrize("price", [False, "2027-01-01", lambda n: ("N/A", "Call", "Sold out")[n % 3]])
def test_numbers_that_all_give_way_to_something_else_are_held(price):
    crawl(ALL)
    assert crawl(products(100, price=price))[::2] == (3, [])


@pytest.mark.parametrize(
    "options", [["--drop", "email"], ["--ignore", "email"], ["--field", "sku", "--field", "price"]]
)
def test_a_field_that_is_left_out_from_now_on_is_not_missed(options):
    crawl(products(30, email=str))
    assert crawl(products(30, email=str), *options)[::2] == (0, [])


@pytest.mark.parametrize("field", ["offer", "offer=Offer", "offer.price", "offer.price=Price"])
def test_a_chosen_field_is_checked_under_any_name(field):
    options = "--field", "sku", "--field", field
    crawl(products(30, offer=lambda n: {"price": n + 1}), *options)
    assert crawl(products(range(30, 60), offer={"price": None}), *options)[::2] == (3, [])


@pytest.mark.parametrize("offer", [lambda price: {"price": price}, lambda price: [{"price": price}]])
@pytest.mark.parametrize("price", [None, 0])
def test_nested_fields_are_checked(offer, price):
    crawl(products(100, offer=lambda n: offer(n + 1)))
    assert crawl(products(100, offer=offer(price)))[::2] == (3, [])
    assert "offer.price" in reports()[-1]["failures"][0]


@each_front_end
def test_an_issuer_holds_a_garbled_round(front_end, tiny_limits):
    for price in (lambda n: n + 1, 0):
        put("in/a.jl", products(100, url=str, price=price))
        issuer = run(front_end, track_changes=True)
        delivered = take_changes()
    assert (delivered, issuer._ended_with_faults()) == ([], True)


def test_a_large_round_is_judged_by_a_sample():
    crawl(products(20_000))
    assert crawl(products(20_000, price=lambda n: None if n % 4 == 0 else 11 + n % 37)).status == 3
    assert crawl(products(20_000, price=lambda n: None if n % 7 == 0 else 11 + n % 37)).status == 0


def test_no_hold_delivers_a_garbled_round_but_no_removal():
    crawl(ALL)
    day = crawl(products(99, price=0), "--no-hold")
    assert (day.status, len(day.prices), day.gone) == (3, 99, [])


def test_what_was_released_once_is_not_held_again():
    crawl(ALL)
    crawl(products(99, price=None))
    released = release()
    assert (len(released.prices), released.gone) == (99, [99])
    assert [crawl(records).status for records in (ALL, ALL, ALL, products(100, price=None))] == [0] * 4


def test_of_two_held_rounds_the_later_one_has_the_last_word():
    crawl(ALL, "--hold")
    crawl(products(100, price=0), "--hold")
    crawl(ALL[:30], "--hold")
    release()
    assert {one["sku"]: one["price"] for one in snapshot()}.items() >= {
        one["sku"]: one["price"] for one in ALL[:30]
    }.items()


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ({"sale": lambda n: n if n < 79 else None}, {"sale": lambda n: n if n < 30 else None}, []),
        ({"seen": lambda n: f"2026-04-{n % 28 + 1:02}"}, {"seen": "2026-05-01"}, []),
        ({"seen": lambda n: 1_770_000_000 + n}, {"seen": 1_770_090_000}, []),
        ({"in_stock": 1}, {"in_stock": 0}, []),
        ({"token": str}, {"token": None}, ["--ignore", "token"]),
        ({"cost": str}, {"cost": None}, ["--compare", "price", "--drop", "cost"]),
    ],
    ids=["an optional field", "a date", "a time in seconds", "a flag", "an ignored field", "a dropped field"],
)
def test_healthy_moves_raise_no_alarm(before, after, options):
    assert [crawl(products(100, **fields), *options).status for fields in [before] * 3 + [after] * 3] == [0] * 6


def test_a_site_that_turns_over_to_dearer_products_is_not_garbled():
    crawl(ALL)
    assert crawl(ALL[:20] + products(range(100, 180), price=5000)).status == 0


# Changes


@pytest.mark.parametrize(
    ("before", "after", "options", "is_change"),
    [
        ("", None, [], False),
        ("caf\u00e9", "cafe\u0301", [], False),
        (10, "10.0", [], False),
        ({"a": [1.5]}, {"a": ["1.5"], "b": ""}, [], False),
        ("2027-01-05T09:30:00Z", "2027-01-05 10:30+01", [], False),
        (["2027-01-05T09:30:00.25+00:00"], ["2027-01-05T09:30:00.250000000Z"], [], False),
        ("2027-01-05", "2027-01-05T00:00:00", [], False),
        (["2027-01-05", "2027-01-05T09:30"], ["2027-01-05 09:30", "2027-01-05"], ["--loose", "v"], False),
        ("2027-01-05T09:30:00Z", "2027-01-05T09:30:00+01:00", [], True),
        ("2027-01-05T09:30:00Z", "2027-01-05T09:30:00", [], True),
        ("2027-01-05T09:30:00.000000001", "2027-01-05T09:30:00.000000002", [], True),
        ("2027-13-05", "2027-14-05", [], True),
        ("0001-01-01T00:00+01", "0001-01-01T00:00+02", [], True),
        ([True, 0.0], [1.0, False], [], False),
        (True, 0.0, [], True),
        (7, "007", [], True),
        (1000, "1,000", [], True),
        ("1.1", "1.10", [], True),
        (0, "", [], True),
        (True, "true", [], True),
        ("Red  Kettle", " red kettle", [], True),
        ("Red  Kettle", " red kettle", ["--loose", "v"], False),
        (["b", "A", {"x": 1}], [{"x": 1.0}, "a", "B"], ["--loose", "v"], False),
        (["a", "a", "b"], ["a", "b", "b"], ["--loose", "v"], True),
        (100, 101.9, ["--tolerance", "v=2%"], False),
        (100, 102, ["--tolerance", "v=2%"], True),
        ("9.99", "10.03", ["--tolerance", "v=0.05"], False),
        (9.99, None, ["--tolerance", "v=20"], True),
    ],
)
def test_what_is_a_change(before, after, options, is_change):
    crawl([{"sku": "P1", "v": before}], *options)
    assert bool(crawl([{"sku": "P1", "v": after}], *options).records) == is_change


@pytest.mark.parametrize("path", ["offers.price", "offers.0.price"])
@pytest.mark.parametrize(
    ("option", "amount", "changed"),
    [("--compare", "", ["P0"]), ("--ignore", "", ["P1"]), ("--tolerance", "=5", ["P1"]), ("--drop", "", ["P1"])],
)
def test_a_path_into_a_list_is_spelt_the_same_way_in_each_option(path, option, amount, changed):
    crawl(products(2, offers=[{"price": 1, "shop": "a"}]), option, path + amount)
    records = products([0], offers=[{"price": 2, "shop": "a"}]) + products([1], offers=[{"price": 1, "shop": "b"}])
    assert list(crawl(records, option, path + amount).prices) == changed


@pytest.mark.parametrize(("path", "count"), [("pages.0.items", 2), ("pages.items", 3)])
def test_explode_takes_a_path_as_other_options_do(path, count):
    pages = [{"items": products(2)}, {"items": products([2])}]
    assert crawl([{"pages": pages}], "--explode", path).counts["new"] == count


def test_a_slow_drift_is_reported_from_the_last_delivered_value():
    days = [crawl(products(1, price=price), "--tolerance", "price=5%") for price in (100, 102, 104, 106)]
    assert [day.records for day in days[1:3]] == [[], []]
    assert days[3].records == [{"sku": "P0", "price": 106, "_change": "changed", "_previous": {"price": 100}}]


def test_a_snapshot_is_current_in_the_fields_that_are_not_compared():
    for stock in (1, 2, 3):
        day = crawl(products(2, stock=stock, seen=stock), "--compare", "price", "--ignore", "seen")
    assert day.records == []
    assert [record["stock"] for record in snapshot()] == [3, 3]
    assert set(snapshot()[0]) == {"sku", "price", "stock", "seen"}
    later = crawl(products(1, stock=3, seen=3), "--ignore", "seen").records
    assert [record.get("_previous") for record in later] == [{"stock": 1}, None]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["--drop", "source", "--drop", "cost"], None),
        (["--drop", "source", "--drop", "cost", "--compare", "cost"], None),
        ([], ["--drop", "source", "--drop", "cost"]),
        ([], ["--field", "sku", "--field", "price", "--compare", "cost"]),
    ],
)
def test_a_snapshot_has_no_field_that_the_stage_drops(first, later):
    for options in (first, later or first):
        crawl(products(2, source="a", cost=1), *options)
    assert sorted(snapshot(), key=str) == sorted(products(2), key=str)


def test_a_column_that_a_table_gains_changes_only_the_rows_with_a_value():
    changes(put("1.csv", [b"sku,price\nP0,1\nP1,2\n"]))
    assert list(changes(put("2.csv", [b"sku,price,note\nP0,1,\nP1,2,new\n"])).prices) == ["P1"]


def test_the_same_data_as_a_table_and_as_a_workbook_is_no_change():
    source = put("source.jl", products(30, price=lambda n: n + 0.5, note=lambda n: "x" if n % 2 else None))
    for name in ("1.csv", "2.xlsx"):
        command("cat", source, "--to", name)
        day = changes(name)
    assert day[:2] == (0, {"read": 30, "unchanged": 30})


@pytest.mark.parametrize(
    ("fields", "option"),
    [
        (lambda day: {"crawled at": day}, "--ignore 'crawled at'"),
        (lambda day: {"meta": {"at": day, "x": 1}}, "--ignore meta.at"),
    ],
)
def test_a_field_that_explains_the_changes_is_named_with_its_option(fields, option):
    crawl(products(9, **fields(1)))
    assert option in crawl(products(9, **fields(2))).summary


@pytest.mark.parametrize(
    ("later", "options"),
    [
        (dearer(30), ["--compare", "price"]),
        (products(30, price=0), ["--no-hold"]),
        (dearer(9) + products(range(9, 30)), []),
    ],
)
def test_nobody_is_advised_to_ignore_the_price(later, options):
    crawl(products(30), *options)
    assert "--ignore" not in crawl(later, *options).summary


def test_nobody_is_advised_to_ignore_a_field_that_was_garbled_before():
    crawl(ALL)
    crawl(products(100, price=0))
    assert "--ignore" not in crawl(dearer(100)).summary


# Repeats that disagree


@pytest.mark.parametrize("options", [[], ["--compare", "price"]])
@pytest.mark.parametrize("is_split", [False, True])
def test_two_rows_of_one_id_that_swap_places_are_no_change(options, is_split):
    rows = products([0], price=1), products([0], price=2)
    for number in range(4):
        first, second = (
            [row | {"at": number if options else 0} for row in own] for own in (rows[number % 2], rows[1 - number % 2])
        )
        put(f"{number}/a.jl", first + ALL[1:50] + ([] if is_split else second))
        put(f"{number}/b.jl", ALL[50:] + (second if is_split else []))
        day = changes(str(number), *options)
        assert day.counts == {"read": 101, "unchanged" if number else "new": 100, "duplicates": 1}
        assert '1 id came more than once with different values, such as "P0"' in day.summary


def test_more_repeats_than_usual_are_no_second_crawl():
    days = [crawl(ALL + dearer(count, by=5)) for count in (5, 20, 5)]
    assert [day.records for day in days[1:]] == [[], []]


def test_an_id_none_of_whose_rows_is_as_known_has_changed():
    crawl(products([0], price=1) + products([0], price=2))
    assert crawl(products([0], price=3) + products([0], price=2)).prices == {"P0": 3}


@pytest.mark.parametrize(("keep", "expected"), [("first", {}), ("last", {"P0": 2})])
def test_keep_says_which_row_counts(keep, expected, tiny_limits):
    crawl(products([0], price=1) + ALL[1:], "--keep", keep)
    day = crawl(products([0], price=1) + ALL[1:] + products([0], price=2), "--keep", keep)
    assert (day.prices, day.counts["duplicates"], day.counts["unchanged"]) == (expected, 1, 100 - len(expected))


TWO_SHOPS = products(30, source="a") + dearer(30, source="b")


def test_two_shops_with_the_same_skus_are_held_with_both_remedies(log):
    assert crawl(TWO_SHOPS)[::2] == (3, [])
    assert "--id source" in log.text
    assert "--keep first" in log.text


@pytest.mark.parametrize(("remedy", "count"), [(["--id", "source", "--id", "sku"], 60), (["--keep", "first"], 30)])
def test_each_remedy_for_two_shops_works(remedy, count):
    crawl(TWO_SHOPS)
    day = changes("crawls", "--restart", *remedy)
    assert (day.status, len(day.records)) == (0, count)
    assert crawl(TWO_SHOPS, *remedy)[::2] == (0, [])


def test_two_shops_that_are_released_pass_with_keep_first():
    crawl(TWO_SHOPS)
    assert len(release().records) == 30
    assert crawl(TWO_SHOPS, "--keep", "first")[::2] == (0, [])


def test_two_shops_that_are_crawled_in_turn_are_held_too():
    crawl(TWO_SHOPS[:30])
    assert crawl(TWO_SHOPS[30:])[::2] == (3, [])


def test_sources_that_agree_on_an_id_may_swap_places():
    both = products(30, source="a") + products(30, source="b")
    crawl(both)
    assert crawl(both[::-1])[::2] == (0, [])


# Two crawls, and no state


def against(today, *options):
    files = put("today.jl", today), "--against", put("yesterday.jl", ALL)
    status = command("changes", *files, "--id", "sku", "--to", "news.jl", *options)[0]
    written = Path("news.jl").exists() and Path("news.jl").read_text().splitlines()
    return status, written and sorted(json.loads(line)["_change"] for line in written)


def test_two_crawls_are_compared_without_a_state():
    assert against(dearer([30]) + products(range(31, 130))) == (0, ["changed"] + ["gone"] * 30 + ["new"] * 30)
    assert sorted(path.name for path in Path().iterdir()) == ["news.jl", "today.jl", "yesterday.jl"]


def test_a_broken_one_of_two_crawls_is_judged_as_usual():
    assert against(products(100, price=0)) == (3, False)
    assert against(dearer(10)) == (3, ["changed"] * 10)
    assert against(ALL[:10], "--accept") == (0, ["gone"] * 90)
