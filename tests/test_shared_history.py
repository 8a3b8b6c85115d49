"""Histories that other stages borrow, and that the commands ask and change."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from bucket_support import paths_in, records_in, upload
from support import Declared, Hooks, issuary, names, put, remembering, run, urls, written

from issuary import _clock
from issuary._storage import Stores

DAY = 86_400


def test_going_from_4_slots_to_8_repeats_nothing(place):
    def through_the_chain(slots, values):
        upload(f"{place}/crawl/a.jl", urls(*values))
        run(Declared, input_folder=f"{place}/crawl", output_folder=f"{place}/slots", parallel_outputs=slots)
        for slot in range(slots):
            stage = remembering(Declared, folders=[f"{place}/unique"])
            run(stage, input_folder=f"{place}/slots", input_slot=str(slot), output_folder=f"{place}/unique")
        found = sorted(int(record["url"]) for record in records_in(f"{place}/unique"))
        Stores().each(Stores().delete, paths_in(f"{place}/unique"))
        return found

    assert through_the_chain(4, range(100)) == list(range(100))
    assert through_the_chain(8, range(50, 150)) == list(range(100, 150))


def lend(*values, base=Declared, **attributes):
    put("theirs/a.jl", urls(*values))
    run(remembering(base, folders=[]), input_folder="theirs", output_folder="lent", **attributes)


def borrow(*values, **options):
    put("in/a.jl", urls(*values))
    run(remembering(Declared, folders=["lent"], **options))
    return written()


def test_batches_whose_ids_are_borrowed_are_not_read():
    lend(1)
    Path("lent", names("lent")[0]).write_bytes(b"\x1f\x8b damaged")
    put("lent/other.jl", [{"id": "2"}])
    assert borrow(1, 2, 3) == ["3"]


def test_with_a_filter_only_files_count():
    lend(1)
    assert borrow(1, prefix="other") == ["1"]


class DropsLate(Hooks):
    def issue_item(self, item):
        if item["url"] != "2":
            super().issue_item(item)


class AddsToSeen(Hooks):
    def process_item(self, item, input_source):
        self.seen.add("2")
        super().process_item(item, input_source)


class DropsInWriting(Hooks):
    def write_items_file(self, items, destfile):
        return super().write_items_file((item for item in items if item["url"] != "2"), destfile)


@pytest.mark.parametrize("base", [DropsLate, AddsToSeen, DropsInWriting])
def test_an_id_that_was_never_published_is_not_borrowed(base):
    lend(1, 2, base=base)
    assert borrow(1, 2) == ["2"]


def test_records_that_are_only_queued_are_not_borrowed():
    def die(self):
        raise SystemExit

    with pytest.raises(SystemExit):
        lend(1, 2, 3, default_filesize=2, separate_output_by_source=False, on_close=die)
    shutil.rmtree("lent")
    assert borrow(1, 2, 3) == ["3"]


def test_files_older_than_the_lenders_window_are_read(monkeypatch):
    lend(1)
    monkeypatch.setattr(_clock, "offset", 40 * DAY)
    lend(2)
    assert borrow(1, 2, 3, days=60) == ["3"]


def today():
    return f"{datetime.fromtimestamp(_clock.now(), UTC):%Y-%m-%d}"


def test_seen_gives_the_day(monkeypatch):
    days = []
    for offset, value in ((-40, "expired"), (-3, "old"), (0, "new")):
        monkeypatch.setattr(_clock, "offset", offset * DAY)
        lend(value)
        days.append(today())
    answers = [issuary("seen", "lent", value, "--json") for value in ("expired", "old", "new")]
    assert [answer.returncode for answer in answers] == [3, 0, 0]
    assert [json.loads(answer.stdout)["day"] for answer in answers] == [None, days[1], days[2]]
    assert days[1] in issuary("seen", "lent.state", "old").stdout
    assert "No stage keeps its state" in issuary("seen", "elsewhere", "old").stderr


def test_seen_takes_the_parts_of_an_id():
    put("a.jl", [{"shop": "x", "sku": 17}])
    issuary("dedupe", "a.jl", "--to", "out", "--id", "shop", "--id", "sku")
    assert [issuary("seen", "out", "x", sku).returncode for sku in (17, 18)] == [0, 3]


def test_forgotten_ids_and_days_are_written_again_though_their_files_remain(monkeypatch, tiny_limits):
    def feed(*values):
        put("in/a.jl", urls(*values))
        run(remembering(Declared, folders=["out", "delivered"]))
        found = written()
        for name in names("out"):
            shutil.move(f"out/{name}", put(f"delivered/{name}", []))
        return found

    monkeypatch.setattr(_clock, "offset", -2 * DAY)
    feed(*range(100))
    monkeypatch.setattr(_clock, "offset", -DAY)
    feed("a", "b")
    bad_day = today()
    monkeypatch.setattr(_clock, "offset", 0)
    assert "forgot 3 ids" in issuary("forget", "out", "7", "unknown", "--day", bad_day).stdout
    assert feed(*range(100), "a", "b") == ["7", "a", "b"]
    assert feed(7, "a") == []


def test_a_bad_batch_is_delivered_again(buckets):
    put("a.jl", urls(1, 2, 3))
    command = ["dedupe", "a.jl", "--to", "gs://ours/out", "--id", "url", "--batch-size", "2"]
    issuary(*command)
    bad = paths_in("gs://ours/out")[0]
    assert "forgot 2 ids" in issuary("forget", "gs://ours/out", "--batch", bad).stdout
    issuary(*command, "--replay")
    assert [record["url"] for record in records_in("gs://ours/out")] == ["1", "2", "3", "1", "2"]
    assert issuary("forget", "gs://ours/out").returncode == 2


def test_a_batch_that_is_moved_back_is_read_once_its_ids_are_forgotten(buckets):
    folders = {f"{name}_folder": f"s3://ours/{name}" for name in ("input", "output", "processed")}
    Stores().write("s3://ours/input/a.jl", [b'{"url": "-1"}\n'], batch_id="a")
    run(remembering(Declared, folders=[]), output_format="csv", **folders)
    issuary("forget", "s3://ours/output", "--batch", *paths_in("s3://ours/output"))
    Stores().move("s3://ours/processed/a.jl", "s3://ours/input/a.jl")
    run(remembering(Declared, folders=[]), output_format="csv", **folders)
    assert len(paths_in("s3://ours/output")) == 2


def test_batches_in_the_folders_of_a_name_pattern_are_loaded():
    lend(1, output_name="{date}/part")
    put("in/a.jl", urls(1, 2))
    run(remembering(Declared, folders=["lent"]), output_name="{date}/part")
    assert written(f"out/{today()}") == ["2"]


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (["seen", "s3://ours/out", "1"], "Seen"),
        (["dedupe", "b.jl", "--to", "s3://ours/out", "--id", "url", "--dry-run"], '{"url":"2"}\n'),
    ],
)
def test_a_reader_keeps_up_with_a_commit_that_deletes_the_segments_it_wants(buckets, question, answer):
    def forget_first(request):
        if "/ids/" in request.key:
            buckets.intercept = buckets.perform
            changes.append(issuary("forget", "s3://ours/out", "2").stdout)
        return buckets.perform(request)

    issuary("dedupe", put("a.jl", urls(1, 2)), "--to", "s3://ours/out", "--id", "url", check=True)
    put("b.jl", urls(1, 2))
    buckets.intercept, changes = forget_first, []
    assert issuary(*question, check=True).stdout.startswith(answer)
    assert changes == ["dedupe: forgot 1 id.\n"]


def test_forget_takes_the_parts_of_ids():
    put("a.jl", [{"shop": "x", "sku": sku} for sku in (1, 2, 3)])
    issuary("dedupe", "a.jl", "--to", "out", "--id", "shop", "--id", "sku", check=True)
    assert "forgot 2 ids" in issuary("forget", "out", "x", "1", "x", "2").stdout
    assert [issuary("seen", "out", "x", sku).returncode for sku in "123"] == [3, 3, 0]
    assert "made of shop, sku" in issuary("seen", "out", "3").stderr


def test_ids_that_csv_guards_against_a_spreadsheet_are_loaded_as_they_were():
    issuary(
        "dedupe", put("a.jl", urls("@ann", "+4412", "bob")), "--to", "old", "--id", "url", "--format=csv", "--stamp"
    )
    put("in/a.jl", urls("@ann", "+4412", "bob", "new"))
    run(remembering(Declared, folders=["old"]))
    assert written() == ["new"]
    run(remembering(Declared, folders=["old"]), input_folder=shutil.copytree("old", "again"), output_folder="chained")
    assert written("chained") == []


def test_a_missing_folder_of_earlier_outputs_is_named(log):
    run(remembering(Declared, folders=["out", "typo"]))
    assert [message for message in log.messages if "load_last_outputs" in message] == [
        "load_last_outputs names typo, which does not exist, or not yet."
    ]


def test_a_widened_window_has_the_expired_ids_of_files_that_remain(monkeypatch):
    def feed(day, days, *values):
        monkeypatch.setattr(_clock, "offset", day * DAY)
        put("in/a.jl", urls(*values))
        run(remembering(Declared, days))

    feed(0, 5, *range(1000))
    for number in range(5):  # The first batch's mark is merged with theirs, and so outlives its ids.
        feed(4, 5, f"later {number}")
    feed(7, 5, "latest")
    feed(7, 30, *range(1000), "new")
    assert len(written()) == 1007
    assert len(set(written())) == 1007
