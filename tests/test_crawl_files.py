"""Which files are one crawl, and that an older value never replaces a newer one."""

import os
import shutil
from pathlib import Path

import pytest
from crawl_support import aged, changes, crawl, dearer, products, reports, snapshot, take_changes
from support import Declared, as_lines, killed_after, put, run

ALL = products(100)


def append(path, records):
    with Path(path).open("ab") as file:
        file.write(as_lines(records))
    return path


def prices_of(records):
    return {record["sku"]: record["price"] for record in records}


# Files that grow


@pytest.mark.parametrize("options", [[], ["--hold"]])
def test_a_rerun_of_a_crawl_that_died_is_read_whole(options):
    changes(put("shop.jl", ALL), *options)
    assert changes(put("shop.jl", dearer(15)), *options).status == 3
    rerun = changes(put("shop.jl", dearer(100)), *options)
    assert (rerun.status, rerun.counts["read"], rerun.gone) == (0, 100, [])
    assert prices_of(snapshot()) == prices_of(dearer(100))


def test_a_repeat_at_the_end_of_a_file_is_no_new_crawl_and_wins():
    changes(put("shop.jl", products(8)))
    day = changes(append("shop.jl", dearer([3])))
    assert (day.gone, day.prices) == ([], {"P3": 14})


def test_each_appended_day_is_read_alone():
    changes(put("shop.jl", products(30)))
    assert changes(append("shop.jl", dearer(range(1, 30)))).gone == [0]
    mostly_new = changes(append("shop.jl", dearer(range(2, 130), by=2)))
    assert mostly_new.counts == {"read": 128, "new": 100, "changed": 28, "gone": 1}


def test_an_appended_crawl_that_died_takes_nothing_away_and_brings_nothing_back():
    changes(put("shop.jl", ALL))
    changes(append("shop.jl", dearer(range(1, 100))))
    died = changes(append("shop.jl", dearer(range(1, 10), by=2)))
    assert (died.gone, died.prices) == ([], prices_of(dearer(range(1, 10), by=2)))
    assert changes(append("shop.jl", dearer(range(2, 100), by=2))).gone == [1]


def test_appended_pages_are_told_apart_by_their_items():
    changes(put("pages.jl", [{"items": products(30)}]), "--explode", "items")
    assert changes(append("pages.jl", [{"items": products(29)}]), "--explode", "items").gone == [29]


# Files that are written again


def test_a_file_with_yesterdays_bytes_in_a_new_folder_is_read():
    for day, first in (("mon", products(85)), ("tue", dearer(85))):
        shutil.rmtree("mon", ignore_errors=True)
        put(f"{day}/a/items.jl", first)
        put(f"{day}/b/items.jl", ALL[85:])
        counts = changes(day, "-r").counts
    assert counts == {"read": 100, "changed": 85, "unchanged": 15}


@pytest.mark.parametrize("is_written_again", [True, False])
@pytest.mark.parametrize("piles_up", [True, False])
def test_a_suppliers_file_that_stays_the_same_is_a_part_of_each_crawl(is_written_again, piles_up):
    aged(put("in/supplier.jl", ALL[85:]), 30)
    for number in (1, 2, 3):
        if is_written_again:
            put("in/supplier.jl", ALL[85:])
        today = put(f"in/crawl-0{number}.jl", dearer(85, by=number))
        day = changes("in") if piles_up else changes(today, "in/supplier.jl")
        assert (day.status, day.counts["read"], day.gone) == (0, 100, [])


def test_a_file_that_the_new_crawl_has_no_use_for_does_not_count():
    put("crawl/part-1.jl", ALL[:50])
    put("crawl/part-2.jl", ALL[50:])
    changes("crawl")
    put("crawl/part-1.jl", dearer(99))
    assert changes("crawl").counts == {"read": 99, "changed": 99, "gone": 1}


def test_a_quiet_site_confirms_an_absence():
    changes(put("shop.jl", ALL))
    site = products(range(30, 130))
    assert changes(put("shop.jl", site)).gone == []
    assert changes("shop.jl").records == []
    assert changes(put("shop.jl", site)).gone == list(range(30))


def test_a_file_that_is_crawled_again_brings_the_rest_of_its_day_and_no_earlier_one():
    put("crawl/monday.jl", products(3))
    changes("crawl")
    put("crawl/tuesday-a.jl", dearer([0]))
    put("crawl/tuesday-b.jl", dearer([1]))
    changes("crawl")
    put("crawl/tuesday-b.jl", dearer([1], by=2))
    assert changes("crawl")[:2] == (0, {"read": 2, "changed": 1, "unchanged": 1})


def test_a_partial_run_waits_for_the_files_that_are_yet_to_be_overwritten():
    for number, name in enumerate("abc"):
        put(f"crawl/{name}.jl", products([number]))
    changes("crawl")
    put("crawl/a.jl", dearer([0]))
    assert changes("crawl", "--partial")[:2] == (0, {"read": 1})
    put("crawl/b.jl", dearer([1]))
    assert changes("crawl")[:2] == (0, {"read": 2, "changed": 2, "unchanged": 1})


def test_a_file_that_equals_one_of_a_deleted_crawl_is_a_part_of_the_new_one():
    for number, price in enumerate([10, 5, 10]):
        shutil.rmtree(f"day{number - 1}", ignore_errors=True)
        put(f"day{number}/a.jl", products([0], price=price))
        put(f"day{number}/b.jl", products([1]))
        assert changes(f"day{number}").prices["P0"] == price


def copy_and_delete(old, new):
    shutil.copytree(old, new, copy_function=shutil.copy)
    shutil.rmtree(old)


@pytest.mark.parametrize("move", [os.rename, copy_and_delete])
def test_crawls_that_were_moved_or_copied_are_not_read_again(move):
    for number, price in enumerate([10, 5]):
        put(f"crawls/day{number}/a.jl", products([0], price=price))
        changes("crawls", "-r")
    move("crawls", "archive")
    assert changes("archive", "-r")[:2] == (0, {})


# Several crawls at once


@pytest.mark.parametrize("size", [2, 100])
@pytest.mark.parametrize("tuesdays_rise", [0, 1])
def test_after_a_missed_run_the_newer_prices_win(size, tuesdays_rise):
    aged(put("crawls/mon.jl", products(size)), 3)
    changes("crawls")
    aged(put("crawls/wed.jl", dearer(size, by=tuesdays_rise)), 1)
    put("crawls/thu.jl", dearer(size, by=2))
    day = changes("crawls")
    assert (day.status, day.prices) == (0, prices_of(dearer(size, by=2)))
    assert day.counts == {"read": 2 * size, "changed": size, "duplicates": size}


@pytest.mark.parametrize("sizes", [(100, 3), (3, 100), (100, 100)])
@pytest.mark.parametrize("is_dated_by_name", [True, False])
def test_the_newer_of_two_days_wins_however_short_either_is_and_however_often(sizes, is_dated_by_name):
    def write(day, size):
        path = put(f"crawls/{f'2026-05-{day:02}' if is_dated_by_name else 'x' * day}.jl", dearer(size, by=day // 2))
        aged(path, 0 if is_dated_by_name else 20 - day)

    write(1, 100)
    changes("crawls")
    for day in (3, 5, 7):
        write(day, sizes[0])
        write(day + 1, sizes[1])
        changes("crawls")
        assert prices_of(snapshot())["P0"] == 10 + (day + 1) // 2


@pytest.mark.parametrize("archived_as", ["2026-05-0{}.jl", "shop-old.jl"])
def test_a_crawl_that_is_renamed_to_make_way_for_the_next_is_not_read_again(archived_as):
    changes(aged(put("crawls/shop.jl", ALL), 9).parent)
    for day in (1, 2, 3):
        os.replace("crawls/shop.jl", f"crawls/{archived_as.format(day)}")
        aged(put("crawls/shop.jl", dearer(100 - day, by=day)), 9 - day)
        assert changes("crawls")[:2] == (0, {"read": 100 - day, "changed": 100 - day, "gone": 1})


def test_a_price_that_is_back_by_the_newer_crawl_is_no_change():
    crawl(ALL)
    put("more/1.jl", dearer(100))
    put("more/2.jl", ALL)
    assert changes("more").records == []


@pytest.mark.parametrize("is_overwritten", [True, False])
def test_a_round_that_found_a_file_open_ends_when_the_next_crawl_comes(is_overwritten):
    def write(day, records):
        return put(
            f"crawl/{'' if is_overwritten else day}a.jl", records[:50]
        ), f"crawl/{'' if is_overwritten else day}b.jl"

    put(write(1, ALL)[1], ALL[50:])
    changes("crawl")
    with put(write(2, dearer(100))[1], dearer(range(50, 100))).open("a"):
        assert changes("crawl").records == []
    put(write(3, dearer(range(1, 100), by=2))[1], dearer(range(51, 100), by=2))
    day = changes("crawl")
    assert (day.status, day.gone) == (0, [0])
    assert prices_of(snapshot()) == prices_of(dearer(range(1, 100), by=2))
    assert [report["verdict"] for report in reports()] == ["ok", "incomplete", "ok"]


def test_the_files_of_one_crawl_may_come_while_its_round_is_open():
    crawl(ALL)
    put("today/1.jl", ALL[:30])
    with put("today/2.jl", ALL[30:60]).open("a"):
        changes("today")
    put("today/3.jl", ALL[60:99])
    assert changes("today").gone == [99]
    assert [report["verdict"] for report in reports()] == ["ok", "ok"]


def test_an_issuer_that_was_killed_on_tuesday_delivers_wednesdays_prices():
    settings = {"id_field": "sku", "track_changes": True}
    put("in/mon.jl", ALL)
    run(Declared, **settings)
    put("in/tue.jl", dearer(100))
    killed_after("retired", Declared, **settings)
    put("in/wed.jl", dearer(100, by=2))
    take_changes()
    run(Declared, **settings)
    assert prices_of(take_changes()) == prices_of(dearer(100, by=2))


# Input that comes late


@pytest.mark.parametrize(
    ("names", "age_of_late"),
    [
        (("a.jl", "b.jl", "c.jl"), 2),
        (("day1.jl", "day2.jl", "day3.jl"), None),
        (("2026-05-01.jl", "2026-05-02.jl", "2026-05-03.jl"), 0),
    ],
    ids=["by its time", "by its number", "by its date"],
)
def test_an_old_file_that_is_given_late_changes_nothing(names, age_of_late):
    first, late, last = (
        put(name, records) for name, records in zip(names, [ALL, dearer(100), dearer(99, by=2)], strict=True)
    )
    changes(aged(first, 3))
    changes(last)
    day = changes(late if age_of_late is None else aged(late, age_of_late))
    assert (day.status, day.records, len(reports())) == (3, [], 2)
    assert changes(last).status == 0


@pytest.mark.parametrize("late", ["a-2026-05-02.jl", "20260502/a.jl", "shop_2026-05-02_fixed.jl"])
def test_an_earlier_date_makes_a_file_late_whatever_the_rest_of_its_name(late):
    changes(put("a-2026-05-04.jl", dearer(95)), put("b-2026-05-04.jl", dearer(range(95, 100))))
    assert changes(put(late, ALL[:92]))[::2] == (3, [])


def test_a_suppliers_file_may_lag_behind_the_crawl():
    for day in (4, 5, 6):
        files = (
            put(f"crawl-2026-05-0{day}.jl", ALL[:50]),
            put(f"supplier-2026-05-0{day - 2}.jl", dearer(range(50, 99), day)),
        )
        assert changes(*files).status == 0


def test_an_old_file_is_late_each_time_that_it_is_replayed():
    changes(aged(put("mon.jl", ALL), 3))
    changes(aged(put("tue.jl", dearer(103)), 2))
    assert [changes("mon.jl", "--replay")[::2] for _ in range(2)] == [(3, [])] * 2


@pytest.mark.parametrize(("processed_folder", "kept"), [(None, "in/.late/supplier.jl"), ("done", "done/supplier.jl")])
def test_an_issuer_keeps_a_file_that_it_passes_over(processed_folder, kept, log):
    def track(*options):
        run(Declared, *options, id_field="sku", track_changes=True, processed_folder=processed_folder)
        return len(take_changes())

    put("in/a.jl", ALL)
    track()
    aged(put("in/supplier.jl", products(range(90, 200))), 1)
    assert track() == 0
    assert f"It is kept in {Path(kept).parent}" in log.text
    os.rename(kept, "in/supplier.jl")
    assert track("--replay", "--at", "now") == 100


def test_a_late_file_among_todays_brings_no_gone_id_back():
    changes(aged(put("crawls/b.jl", ALL[:99]), 1))
    aged(put("crawls/a.jl", dearer(100)), 5)
    put("crawls/c.jl", ALL[:99])
    assert changes("crawls").records == []


def test_a_file_is_late_only_for_the_sources_that_have_had_a_later_crawl():
    changes(put("a.jl", products(30, source="a")))
    assert changes(aged(put("b.jl", products(range(30, 60), source="b")), 2))[:2] == (0, {"read": 30, "new": 30})


def test_at_dates_a_crawl_whatever_the_time_of_its_file():
    changes(put("a.jl", ALL), "--at", "2026-05-01")
    assert changes(aged(put("b.jl", dearer(100)), 900), "--at", "2026-05-03").counts["changed"] == 100
    assert changes(put("c.jl", ALL), "--at", "2026-05-02").records == []


def test_a_file_that_is_dated_in_the_future_does_not_make_later_crawls_old():
    changes(aged(put("a.jl", ALL), -400))
    assert changes(put("b.jl", dearer(100))).counts["changed"] == 100


def test_a_damaged_file_that_is_mended_after_the_next_crawl_changes_nothing():
    changes(put("crawls/mon.jl", ALL))
    Path("crawls/tue.jl.gz").write_bytes(b"\x1f\x8b")
    changes("crawls")
    put("crawls/wed.jl", dearer(99, by=2))
    changes("crawls")
    put("crawls/tue.jl.gz", dearer(100))
    assert changes("crawls").records == []
    assert changes("crawls").status == 0


@pytest.mark.parametrize("given", ["today", "today/b.jl.gz"])
def test_a_damaged_file_that_is_mended_in_time_completes_its_round(given):
    crawl(ALL)
    put("today/a.jl", ALL[:20])
    Path("today/b.jl.gz").write_bytes(b"\x1f\x8b")
    assert changes("today")[::2] == (3, [])
    put("today/b.jl.gz", ALL[20:99])
    mended = changes(given)
    assert (mended.status, mended.gone) == (0, [99])


def test_retried_rejects_count_only_if_they_are_of_the_latest_crawl():
    named = products(98, name="x")
    crawl([*named, *products([98, 99], price=1)], "--require", "name")
    crawl([*named, *products([98], price=2, name="x"), *products([100], price=2)], "--require", "name")
    retried = changes("crawls", "--retry-rejects")
    assert (retried.status, retried.prices, len(reports())) == (0, {"P100": 2}, 2)
    assert crawl([*named, *products([98], price=2, name="x")]).gone == [100]
