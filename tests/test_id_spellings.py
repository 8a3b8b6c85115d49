"""Which values are one id: whole numbers however they are spelt, and the empty parts of compound ids."""

import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from support import (
    ROOT,
    Declared,
    OneByOne,
    counts,
    each_front_end,
    head,
    output,
    put,
    rejected,
    remembering,
    run,
    written,
)

from issuary import _clock
from issuary._cli.main import main
from issuary._state.head import Head, dump_head, read_head
from issuary._storage import Stores


def products(*ids):
    return [{"url": value, "price": 1} for value in ids]


def command(name, records, *options, to="out"):
    """Run it on a new crawl, and return the records that it has added."""
    before, crawl = len(output(to)), put(f"crawl/day-{len(list(Path('crawl').glob('*')))}.jl", records)
    assert main([name, str(crawl), "--to", to, "--id", "url", *options]) == 0
    return output(to)[before:]


def kinds(records):
    return [(record["url"], record["_change"]) for record in records]


@each_front_end
def test_a_whole_number_is_one_id_however_it_is_spelt(front_end):
    spellings = "7.0", "7", "7.00", "0.7e1", '"7"', '"7.0"', "7.5", "-0.0", "0", "7.0000000000000000001", "1e300"
    put("in/a.jl", [b'{"url": %b}\n' % spelling.encode() for spelling in spellings])
    run(front_end)
    assert written(field="id")[:5] == ["7", "7.0", "7.5", "0", "7.0000000000000000001"]
    assert len(output()) == 6


@pytest.mark.parametrize(
    "hooks", [{}, {"adapt_input_item": staticmethod(lambda item: item)}], ids=["declared", "hooks"]
)
@pytest.mark.parametrize(
    ("kind", "ids"),
    [("int", ["7", "9"]), ("float", ["7", "9"]), ("decimal(4,2)", ["7", "9"]), ("text", ["7", "7.0", "9.0", "9"])],
)
def test_a_declared_type_decides_what_is_a_number(kind, ids, hooks):
    put("in/a.jl", products(7, 7.0, "7.0"))
    put("in/b.jl", products("9.0", "9"))
    run(Declared, output_types={"url": kind}, **hooks)
    assert written(field="id") == ids


@pytest.mark.parametrize("options", [[], ["--type", "url=int"]])
def test_a_record_whose_id_gains_a_point_is_unchanged(options):
    command("changes", products(7, 8.0), *options)
    assert command("changes", products(7.0, 8), *options) == []


@pytest.mark.parametrize("way", ["parquet", "xlsx", "csv", "parquet csv", "parquet xlsx", "xlsx parquet csv"])
def test_whole_ids_are_the_same_after_our_own_tables(way):
    path = put("a.jl", products(7, 8.0, 9.5, 10**12))
    assert main(["dedupe", str(path), "--to", "out", "--id", "url"]) == 0
    for number, extension in enumerate(way.split()):
        source, path = str(path), f"{number}.{extension}"
        assert main(["dedupe", source, "--to", path, "--id", "url"]) == 0
    assert main(["dedupe", path, "--to", "out", "--id", "url"]) == 0
    assert len(output()) == 4


@pytest.mark.parametrize("clean_id", [None, "text"])
@pytest.mark.parametrize(
    "way",
    [
        {},
        {"adapt_input_item": staticmethod(lambda item: item)},
        {"build_item_id": lambda self, item: (item.get("sku"), item.get("size"))},
    ],
    ids=["declared", "hooks", "tuple"],
)
def test_a_part_of_an_id_may_be_empty_unless_all_are(way, clean_id):
    empties = [{"sku": "a", "size": empty} for empty in (None, "", [], [""])]
    others = [{"sku": "a", "size": 0}, {"sku": "a", "size": False}, {"size": "a"}]
    put("in/a.jl", [{"sku": "a"}, *empties, *others, {"sku": "", "size": None}])
    issuer = run(Declared, id_field=("sku", "size"), clean_id=clean_id, **way)
    assert counts(issuer) == {"read": 9, "written": 4, "duplicates": 4, "rejected": 1}
    assert "is missing, null or empty" in rejected()[0]["reason"]
    assert clean_id or output()[0]["id"] == '["a",""]'


def test_an_id_with_an_empty_part_is_tracked_and_can_be_forgotten():
    sized = {"url": "a", "size": "L"}
    assert len(command("changes", [sized, {"url": "a"}], "--id", "size")) == 2
    assert command("changes", [sized, {"url": "a", "size": None}], "--id", "size") == []
    assert main(["seen", "out", "a", ""]) == 0
    assert main(["forget", "out", "a", ""]) == 0
    assert command("changes", [{"url": "a"}, sized], "--id", "size") == [{"url": "a", "_change": "new"}]


# States in which the number 7.0 has the id `7.0`


def restore():
    """Both stages have stored 7.0, 8 and the text "9.0"."""
    shutil.copytree(ROOT / "tests/released/0.2/fractional_ids", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("options", [[], ["--dry-run"], ["--explode", "[@]"]])
@pytest.mark.parametrize("seven", [7, 7.0])
def test_a_released_state_knows_its_id_in_both_spellings(seven, options, capsys):
    restore()
    for crawl in (products(seven, 8.0, "9.0"), products(8, "9.0", 7), products("9.0", 7.0, 8)):
        assert command("changes", crawl, *options) == command("dedupe", crawl, *options, to="unique") == []
    assert '"url"' not in capsys.readouterr().out


def test_text_is_its_own_id_among_released_records():
    restore()
    assert kinds(command("changes", products(7, 8, 9))) == [(9, "new"), ("9.0", "gone")]
    assert kinds(command("changes", products(8, 9))) == [(7.0, "gone")]


def test_text_that_a_released_history_learns_later_is_its_own_id(monkeypatch):
    restore()
    monkeypatch.setattr(_clock, "offset", (head("unique")["ids"][0]["last_day"] + 1.5) * 86_400 - _clock.now())
    assert command("dedupe", products("10.0"), to="unique")
    assert command("dedupe", products(10, 7), to="unique") == products(10)


def test_a_released_history_answers_and_forgets_in_the_present_spelling():
    restore()
    assert main(["seen", "unique", "7"]) == 0
    assert main(["forget", "unique", "7"]) == 0
    assert command("dedupe", products(7.0, 8), to="unique") == products(7.0)


def as_released(first_run):
    """Leave the state that this run left when every number kept its point."""
    with patch("issuary._engine.blocks.ids.whole_number", return_value=None):
        first_run()
    for path in Path().glob("*.state/*/head.json"):
        stored = read_head(Stores(), str(path))[0]
        stored.pointed_until, stored.has_pointed_records = Head().pointed_until, Head().has_pointed_records
        path.write_bytes(dump_head(stored))


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        (Declared, {}),
        (OneByOne, {}),
        (Declared, {"id_field": ("url", "price")}),
        (Declared, {"id_field": ("shop", "url")}),
        (Declared, {"output_fields": ("id", "price")}),
        (Declared, {"output_types": {"url": "int"}}),
        (Declared, {"keep": "last"}),
    ],
    ids=str,
)
@pytest.mark.parametrize("tracks", [True, False])
def test_an_issuer_knows_its_pointed_ids(base, settings, tracks):
    def day(*ids):
        put("in/a.jl", [record | {"shop": "a"} for record in products(*ids)])
        run(base if tracks else remembering(base), track_changes=tracks, **settings)

    as_released(lambda: day(7.0, -8.0, 9))
    assert "7.0" in output()[0]["id"]
    day(7, -8.0, 9.0)
    assert len(output()) == 3


@pytest.mark.parametrize(("value", "stamp"), [(7.0, "7"), ("7.0", "7.0")])
def test_a_tracker_follows_the_stamps_of_an_earlier_stage(value, stamp):
    def day(item_id):
        put("in/a.jl", [{"url": value, "input_source": "x", "id": item_id}])
        run(Declared, track_changes=True, id_field="id")

    as_released(lambda: day("7.0"))
    day(stamp)
    assert len(output()) == 1


def test_a_hook_that_makes_text_of_a_number_keeps_its_ids():
    def day():
        put("in/a.jl", products(7.0))
        run(Declared, track_changes=True, build_item_id=lambda self, item: str(item["url"]))

    as_released(day)
    day()
    assert len(output()) == 1


def test_an_id_that_was_known_in_both_spellings_is_known_once():
    as_released(lambda: command("changes", products(7, 7.0, 8)))
    assert command("changes", products(7.0, 8)) == []
    assert kinds(command("changes", products(8))) == [(7, "gone")]


def test_records_that_wait_in_an_open_round_get_their_present_ids():
    def begin():
        command("changes", products(7.0, 8.0), "--keep", "last")
        command("changes", products(7.0), "--keep", "last", "--partial")

    as_released(begin)
    assert command("changes", products(8), "--keep", "last") == []
