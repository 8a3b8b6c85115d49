"""When an id has gone, and what keeps a live one from being delivered as gone."""

import json
from pathlib import Path

import pytest
from crawl_support import aged, changes, command, crawl, products, release, skus, snapshot, take_changes, verdicts
from support import Declared, issuary, put, run

ALL = products(100)


def without(*ranges, among=ALL):
    return [record for record in among if not any(int(record["sku"][1:]) in one for one in ranges)]


def test_a_page_that_is_a_captcha_waits_for_the_next_crawl():
    for day in range(3):
        assert len(crawl(products(range(4 * day, 200 + 4 * day))).gone) == (4 if day else 0)
    site = products(range(12, 212))
    captcha = crawl(without(range(100, 120), among=site))
    assert (captcha.status, captcha.gone, captcha.counts["withheld"]) == (0, [], 24)
    assert "24 ids went missing" in captcha.summary
    assert crawl(site).gone == [8, 9, 10, 11]


@pytest.mark.parametrize("again", [["crawls/2.jl"], ["crawls/2.jl", "--ignore", "price"]])
def test_a_crawl_that_is_replayed_does_not_confirm_its_own_absences(again):
    crawl(ALL)
    assert crawl(ALL[30:]).counts["withheld"] == 30
    for _ in range(3):
        replay = changes(*again, "--replay")
        assert (replay.gone, replay.counts["withheld"]) == ([], 30)
    assert [crawl(ALL[30:]).gone for _ in range(2)] == [[], list(range(30))]


def test_an_issuer_that_reads_a_crawl_again_does_not_confirm_its_absences():
    def track(*options):
        run(Declared, *options, id_field="sku", track_changes=True, processed_folder="done")
        return skus(take_changes(), "gone")

    put("in/1.jl", ALL)
    track()
    put("in/2.jl", products(range(40, 140)))
    assert track() == []
    Path("done/2.jl").rename("in/2.jl")
    assert track("--replay") == []
    put("in/3.jl", products(range(40, 140)))
    assert track() == list(range(40))


def test_a_real_turnover_goes_after_the_next_crawl_and_raises_no_alarm():
    crawl(ALL)
    days = [crawl(products(range(40, 140))) for _ in range(3)]
    assert [(day.status, day.gone) for day in days] == [(0, []), (0, list(range(40))), (0, [])]


def test_a_site_that_shrinks_raises_one_alarm_and_its_ids_go_with_the_third_crawl():
    crawl(ALL)
    shrunk = crawl(ALL[:70])
    assert (shrunk.status, verdicts()) == (3, {"": "shrunk"})
    assert [command(name, "out")[0] for name in ("report", "status")] == [3, 3]
    assert [(day.status, day.gone) for day in (crawl(ALL[:70]), crawl(ALL[:70]))] == [
        (0, []),
        (0, list(range(70, 100))),
    ]


def test_a_short_crawl_counts_no_absence_and_the_next_good_one_clears_it():
    crawl(ALL)
    assert [(day.status, day.gone) for day in [crawl(ALL[:30]) for _ in range(4)]] == [(3, [])] * 4
    assert crawl(ALL[:99])[:2] == (0, {"read": 99, "unchanged": 99, "gone": 1})


def test_ids_that_tend_to_come_back_wait_longer():
    def flaky(day):
        return [record for number, record in enumerate(products(300)) if number % 20 != day]

    gone = [len(crawl(flaky(day)).gone) for day in range(6)]
    assert gone == [0, 15, 0, 0, 0, 0]
    assert crawl(flaky(6), "--gone-after", "1").gone == list(range(6, 300, 20))


def test_nothing_goes_from_a_feed_of_what_is_new():
    days = [crawl(products(range(30 * day, 30 * day + 30)), "--gone-after", "never") for day in range(5)]
    assert [day[:2] for day in days] == [(0, {"read": 30, "new": 30})] * 5


def test_accepting_lets_waiting_ids_go_at_once():
    crawl(ALL)
    assert crawl(products(range(40, 140))).status == 0
    assert release("--accept").gone == list(range(40))
    assert crawl(products(range(40, 140)))[:2] == (0, {"read": 100, "unchanged": 100})


def test_accepting_one_sources_doubt_leaves_anothers_ids_waiting():
    crawl(products(100, source="a") + products(range(100, 200), source="b"))
    crawl(products(30, source="a") + products(range(140, 240), source="b"))
    assert release("--accept").gone == list(range(30, 100))


def test_accepting_lets_no_id_go_that_a_later_held_round_has():
    crawl(ALL)
    crawl(ALL[:30])
    assert crawl(products(100, price=None)).status == 3
    accepted = release("--accept")
    assert (accepted.gone, len(accepted.prices)) == ([], 100)


def test_a_released_level_is_usual_at_once():
    for _ in range(3):
        crawl(products(370), "--hold")
    assert crawl(products(125), "--hold").status == 3
    assert release().gone == []
    assert crawl(products(126), "--hold").status == 0


def test_a_page_that_comes_four_times_is_no_volume():
    crawl(ALL)
    assert (crawl(ALL[:25] * 4).status, verdicts()) == (3, {"": "incomplete"})


# Signs of loss


def as_array(records):
    return ("[\n" + ",\n".join(map(json.dumps, records))).encode()


def as_feed(records):
    items = "".join(f"<item><sku>{one['sku']}</sku><price>{one['price']}</price></item>\n" for one in records)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<items>\n{items}'.encode()


@pytest.mark.parametrize(
    ("name", "opening", "end"), [("shop.json", as_array, b"\n]"), ("shop.xml", as_feed, b"</items>")]
)
def test_a_feed_that_was_never_closed_is_incomplete(name, opening, end):
    changes(put(name, [opening(ALL), end]))
    killed = changes(put(name, [opening(ALL[:95])]))
    assert (killed.status, killed.gone, verdicts()) == (3, [], {"": "incomplete"})
    again = changes(put(name, [opening(ALL[:99]), end]))
    assert (again.status, again.gone) == (0, [99])


def as_table(records):
    return ("sku,price\n" + "".join(f"{one['sku']},{one['price']}\n" for one in records)).encode()


def test_a_table_that_is_cut_in_its_last_cell_changes_no_price():
    changes(put("1.csv", [as_table(products(100, price=lambda n: 1900 + n))]))
    cut = changes(put("2.csv", [as_table(products(100, price=lambda n: 1900 + n))[:-3]]))
    assert (cut.status, cut.records, verdicts()) == (3, [], {"": "incomplete"})


def test_tables_that_never_end_in_a_line_break_are_whole():
    changes(put("1.csv", [as_table(ALL)[:-1]]))
    assert changes(put("2.csv", [as_table(ALL[:99])[:-1]]))[:2] == (0, {"read": 99, "unchanged": 99, "gone": 1})


def test_a_writer_that_stops_ending_its_last_row_needs_a_person_once():
    changes(put("1.csv", [as_table(ALL)]))
    assert changes(put("2.csv", [as_table(ALL)[:-1]])).status == 3
    assert release("--accept").gone == []
    assert changes(put("3.csv", [as_table(ALL)[:-1]])).status == 0


@pytest.mark.parametrize(("name", "content"), [("b.jl", b""), ("b.json", b"[]"), ("b.jl.part", b"{")])
def test_a_crawl_is_incomplete_if_one_of_its_files_is_empty_or_unfinished(name, content):
    put("mon/a.jl", ALL[:95])
    put("mon/b.jl", ALL[95:])
    changes("mon")
    put("tue/a.jl", ALL[:95])
    put(f"tue/{name}", [content])
    assert changes("tue")[::2] == (3, [])
    assert verdicts() == {"": "incomplete"}


@pytest.mark.parametrize(("beside", "gone"), [("b.jl.part", []), ("download.jl.part", [95, 96, 97, 98, 99])])
def test_an_unfinished_file_of_the_crawl_counts_although_the_pattern_does_not_match_it(beside, gone):
    changes(put("mon/a.jl", ALL[:95]), put("mon/b.jl", ALL[95:]))
    put("tue/a.jl", ALL[:95])
    put(f"tue/{beside}", ALL[95:97])
    assert changes("tue/*.jl").gone == gone


def test_a_drained_folders_unfinished_file_counts_against_one_crawl_only():
    def track():
        return run(Declared, id_field="sku", track_changes=True)._ended_with_faults()

    aged(put("in/1.jl", ALL), 2)
    track()
    aged(put("in/2.jl", ALL[:95]), 1)
    aged(put("in/2b.jl.part", ALL[95:]), 1)
    assert track()
    put("in/3.jl", ALL[:99])
    assert not track()
    assert len(snapshot()) == 99


def test_a_file_that_is_always_empty_needs_a_person_once():
    for number in range(3):
        put(f"{number}/a.jl", ALL)
        put(f"{number}/b.jl", [])
        assert changes(str(number)).status == (0 if number else 3)
        if not number:
            release("--accept")


def test_an_error_page_among_pages_makes_the_crawl_incomplete():
    pages = [{"items": ALL[start : start + 5]} for start in range(0, 100, 5)]
    crawl(pages, "--explode", "items")
    assert crawl([*pages[1:], {"error": "try later"}], "--explode", "items")[::2] == (3, [])
    assert crawl([*pages[1:], {"items": []}], "--explode", "items").gone == [0, 1, 2, 3, 4]


def test_records_that_lost_their_id_have_not_gone():
    crawl(ALL)
    assert crawl(ALL[:91] + [{"price": 5}] * 9)[::2] == (3, [])
    assert verdicts() == {"": "incomplete"}


def test_a_cut_line_with_a_resumed_run_after_it_removes_nothing():
    crawl(ALL)
    assert crawl([*ALL[:50], b'{"sk', *ALL[51:]]).gone == []


def test_a_few_unreadable_lines_only_delay_removals():
    crawl(ALL)
    assert [crawl([b"oops\n", *ALL[1:]]).gone for _ in range(3)] == [[], [], [0]]
    assert verdicts() == {"": "ok"}


def test_nothing_goes_after_a_pipe_that_ends_in_half_a_record():
    crawl(products(3))
    lines = '{"sku": "P0", "price": 10}\n{"sku": "P1", "pri'
    done = issuary("changes", "-", "--to", "out", "--id", "sku", "--json", input=lines)
    assert (done.returncode, json.loads(done.stdout)["gone"]) == (3, 0)


def test_an_unusable_file_that_lies_about_counts_only_against_its_own_crawl():
    put("crawls/1.jl", ALL)
    changes("crawls")
    Path("crawls/2.jl.gz").write_bytes(b"\x1f\x8b")
    assert changes("crawls").gone == []
    put("crawls/3.jl", ALL[:99])
    assert changes("crawls").gone == [99]
    assert verdicts() == {"": "ok"}


# Sources


def of_shops(sizes):
    return [
        record
        for shop, size in enumerate(sizes)
        for record in products(range(shop * 1000, shop * 1000 + size), source=f"s{shop}")
    ]


@pytest.mark.parametrize("sizes", [[1] * 100, [10] * 10])
def test_many_small_sources_that_are_blocked_are_incomplete(sizes):
    crawl(of_shops([10] * 100))
    assert [crawl(of_shops(sizes))[::2] for _ in range(3)] == [(3, [])] * 3
    assert crawl(of_shops([10] * 100))[::2] == (0, [])


def test_a_small_source_that_loses_most_of_its_ids_waits():
    crawl(of_shops([10] * 5))
    days = [crawl(of_shops([1, 10, 10, 10, 10])) for _ in range(2)]
    assert [(day.status, len(day.gone)) for day in days] == [(0, 0), (0, 9)]


def test_a_large_source_that_vanishes_needs_a_person_and_can_be_accepted():
    crawl(of_shops([30, 1000]))
    assert [crawl(of_shops([30]))[::2] for _ in range(4)] == [(3, [])] * 4
    assert verdicts() == {"s0": "ok", "s1": "incomplete"}
    assert len(release("--accept").gone) == 1000
    assert crawl(of_shops([30])).status == 0


def test_a_small_source_that_vanishes_goes_after_three_crawls():
    crawl(of_shops([30, 2]))
    days = [crawl(of_shops([30])) for _ in range(4)]
    assert [(day.status, day.gone) for day in days] == [(0, []), (0, []), (0, [1000, 1001]), (0, [])]


@pytest.mark.parametrize("bad", [b'{"source": "{"source": "s0", "sku": "P0"}\n', {"source": "s9"}])
def test_a_source_that_only_a_reject_names_raises_no_lasting_alarm(bad):
    crawl(of_shops([30]))
    crawl([bad, *of_shops([30])])
    assert crawl(of_shops([30])).status == 0


def test_sources_that_are_crawled_in_turn_are_not_missed():
    shops = [products(range(100 * n, 100 * n + 30), source=str(n)) for n in range(3)]
    assert [crawl(shops[number % 3])[::2][0] for number in range(9)] == [0] * 9
    assert len(snapshot()) == 90


def test_sources_that_came_together_once_and_then_take_turns_lose_no_id():
    shops = [products(range(100 * n, 100 * n + 3), source=str(n)) for n in range(5)]
    crawl([record for shop in shops for record in shop])
    assert [crawl(shops[number % 5]).gone for number in range(10)] == [[]] * 10


def test_a_rerun_of_the_broken_source_alone_misses_no_other():
    crawl(of_shops([30, 30]))
    assert crawl(of_shops([30, 5])).status == 3
    assert crawl(of_shops([0, 30])).status == 0


@pytest.mark.parametrize(("name", "content"), [("fires.json", b"[]"), ("fires.csv", b"sku,price\n")])
def test_a_short_list_that_becomes_empty_is_an_ordinary_round(name, content):
    changes(put("first.jl", products(2)))
    empty = changes(put(name, [content]))
    assert (empty.status, empty.gone) == (0, [0, 1])


def test_an_empty_crawl_is_a_round_that_shows_until_the_next():
    crawl(ALL)
    assert crawl([])[:3] == (3, {"withheld": 100}, [])
    status, shown, _ = command("status", "out")
    assert (status, "it has no records" in shown) == (3, True)
    assert crawl(ALL[:99]).gone == [99]
    assert command("status", "out")[0] == 0


def test_accepting_an_empty_crawl_lets_all_ids_go():
    crawl(ALL)
    crawl([])
    assert release("--accept").gone == list(range(100))


def test_a_small_source_may_have_no_records_unless_some_are_required():
    crawl(products(1))
    assert [changes(put(f"{n}.json", [b"[]"]), "--min-records", str(n)).status for n in (0, 1)] == [0, 3]


def test_running_again_does_not_make_a_broken_crawl_pass():
    crawl(ALL)
    crawl(ALL[:30])
    assert [changes("crawls", *options).status for options in ([], ["--accept"])] == [3, 0]


@pytest.mark.parametrize(
    ("suffix", "head", "line"), [("jl", "", '{{"sku": "P{}", "a": 1, "b": 2}}\n'), ("csv", "sku,a,b\n", "P{},1,2\n")]
)
def test_nothing_goes_after_a_file_that_ends_in_half_a_record(suffix, head, line):
    Path(f"1.{suffix}").write_text(head + "".join(map(line.format, range(100))))
    Path(f"2.{suffix}").write_text((head + "".join(map(line.format, range(98))))[:-3])
    changes(f"1.{suffix}")
    assert (changes(f"2.{suffix}").records, verdicts()) == ([], {"": "incomplete"})


def test_a_whole_last_record_without_a_newline_is_no_sign_of_a_cut():
    crawl(products(3))
    assert crawl([*products(1), b'{"sku": "P1"}'], "--require", "price").gone == [2]


def test_a_removal_is_delivered_although_its_record_does_not_fit_a_later_type():
    crawl([*products(3), {"sku": "P3", "price": "on request"}])
    day = crawl(products(3), "--type", "price=float")
    assert (day.status, day.records) == (0, [{"sku": "P3", "_change": "gone"}])
