"""Which records count as the same, which of them is kept, and which fail a schema."""

import json
import re
from pathlib import Path

import pytest
from spidermon.contrib.validation.utils import is_valid_url
from support import Declared, counts, each_front_end, output, put, rejected, run, urls, written

from issuary._cli.main import main
from issuary.errors import ConfigurationError


def dedupe(records, *options):
    return main(["dedupe", str(put("crawl.jl", records)), "--to", "out", "--id", "url", *options])


@each_front_end
def test_the_last_record_of_a_round_wins(front_end, tiny_limits):
    for number in range(3):
        put(f"in/{number}.jl", urls(*range(20), version=number))
    assert counts(run(front_end, keep="last")) == {"read": 60, "written": 20, "duplicates": 40}
    assert written(field="version") == [2] * 20


def test_an_id_of_an_earlier_round_stays_a_repeat():
    dedupe(urls(1, version=1), "--keep", "last")
    dedupe(urls(1, 2, version=2), "--keep", "last")
    assert output() == [*urls(1, version=1), *urls(2, version=2)]


@pytest.mark.parametrize(
    ("lower", "higher"),
    [
        (9, 10),
        (-2.5, -1),
        ("9", "10"),
        (2**60, 2**60 + 1),
        (None, -1),
        ("n/a", 0),
        ("a", "ab"),
        ([1], [2]),
        ("2027-01-01T12:00:00+02:00", "2027-01-01T11:00:00Z"),
        ("2027-01-01", "2027-01-01 00:00:00.000001"),
    ],
)
def test_the_highest_value_wins_wherever_it_comes(lower, higher):
    records = [{"url": "a", "v": lower}, {"url": "a", "v": higher}, {"url": "b", "v": higher}, {"url": "b", "v": lower}]
    dedupe(records, "--keep-max", "v")
    assert written(field="v") == [higher, higher]


def test_of_equal_values_the_first_wins_and_the_field_may_be_dropped():
    dedupe([{"url": "a", "v": v, "n": n} for n, v in enumerate([1, 2, 2.0])], "--keep-max", "v", "--drop", "v")
    assert output() == [{"url": "a", "n": 1}]


@pytest.mark.parametrize(
    "spelling",
    [
        "HTTPS://Shop.Example:443/a~b/c?x=1&y=%C3%A9+z",
        "https://shop.example/a%7eb/./d/../c?y=é%20z&x=%31#top",
        "https://shop.example/a~b/c?utm_source=mail&x=1&gclid=7&y=%c3%a9+z&FBCLID=8&ref_id=9",
    ],
)
def test_spellings_of_a_url_are_one_id(spelling):
    first = "https://shop.example/a~b/c?x=1&y=%C3%A9+z"
    dedupe(urls(first, spelling), "--clean-id", "url", "--tracking", "ref_*")
    assert written() == [first]


def test_plain_and_odd_spellings_of_a_simple_url_agree():
    spellings = [
        "http://a.example/",
        "http://a.example",
        "http://A.example/?",
        "http://a.example/#x",
        "http://a.example/.",
    ]
    dedupe(urls(*spellings, "http://a.example/?utm_term=x"), "--clean-id", "url")
    assert written() == spellings[:1]


def test_urls_that_differ_stay_apart():
    paths = [
        "/a",
        "/A",
        "/a/",
        "/a/b",
        "/a%2Fb",
        "/a?x=1",
        "/a?x=2",
        "/a?x=1%26y=2",
        "/a?x=1&y=2",
        "/a?x=%2B",
        "/a?x=+",
    ]
    paths += ["/a?utm_source=x;id=1", "/a?utm_source=x;id=2", "/a#/product/1", "/a#/product/2", "/a#/?id=1"]
    paths += ["/a#!product-1", "/a#!product-2", "/a#product/1", "/a#product/2"]
    distinct = [*(f"https://s.example{path}" for path in paths), "http://s.example/a", "https://s.example:8443/a"]
    distinct += ["SKU-1", "sku-1", "https://[broken", "mailto:A@s.example"]
    dedupe(urls(*distinct), "--clean-id", "url")
    assert written() == distinct


def test_only_routes_and_parameters_that_are_no_tracking_stay_in_an_id():
    ids = {
        "?utm_source=x;id=1;gclid=2;size=3": "?id=1;size=3",
        "?id=1;utm_source=x": "?id=1;utm_source=x",
        "?b=1;a=2": "?b=1;a=2",
        "?utm_source=x;utm_medium=y&utm_term=a;b": "",
        "?utm_id=1#/caf%c3%a9?b=1&utm_id=2&a=2": "#/caf%C3%A9?a=2&b=1",
        **dict.fromkeys(["#/", "#!", "#!/", "#/?utm_id=1", "#reviews", "#tab=a/b", "#:~:text=a/b"], ""),
    }
    put("in/a.jl", urls(*(f"https://s.example/{n}{ending}" for n, ending in enumerate(ids))))
    run(Declared, clean_id="url")
    assert written(field="id") == [f"https://s.example/{n}{ending}" for n, ending in enumerate(ids.values())]


@each_front_end
def test_the_stamp_is_the_clean_id_and_the_record_keeps_its_own(front_end):
    put("in/a.jl", urls("https://S.example/a?utm_id=1", "https://s.example/a"))
    run(front_end, clean_id="url")
    assert [(r["url"], r["id"]) for r in output()] == [("https://S.example/a?utm_id=1", "https://s.example/a")]


def test_text_is_the_same_in_any_case_spacing_and_form():
    dedupe(
        urls("Café  Straße ﬁn", " CAFE\u0301\nSTRASSE\u00a0FIN", "Cafe Strasse fin"), "--clean-id", "text", "--stamp"
    )
    assert written() == ["Café  Straße ﬁn", "Cafe Strasse fin"]
    assert {len(stamp) for stamp in written(field="id")} == {32}


def test_seen_and_forget_take_any_spelling():
    dedupe(urls("https://s.example/a"), "--clean-id", "url")
    assert main(["seen", "out", "https://S.example/a#b"]) == 0
    main(["forget", "out", "https://s.example/a?gclid=1"])
    assert main(["seen", "out", "https://s.example/a"]) == 3


def test_another_cleaning_is_refused_while_ids_are_remembered():
    dedupe(urls("a"))
    assert dedupe(urls("b"), "--clean-id", "text") == 2


def test_new_tracking_parameters_are_no_change():
    for number in range(2):
        crawl = put(f"{number}.jl", urls(f"https://s.example/a?utm_id={number}"))
        main(["changes", str(crawl), "--to", "out", "--id", "url", "--clean-id", "url"])
    assert written(field="_change") == ["new"]


SCHEMA = {
    "required": ["url"],
    "additionalProperties": False,
    "properties": {"url": {"type": "string"}, "offer": {"properties": {"price": {"type": "number", "minimum": 0}}}},
}


@each_front_end
def test_a_record_that_fails_its_schema_is_rejected_with_the_path_and_the_rule(front_end):
    stamped = {"url": "c", "source": "s", "input_source": "x", "id": "c"}
    put("in/a.jl", [*urls("a", offer={"price": -1}), *urls("a", offer={"price": 0.5}), stamped, *urls("d", more=1)])
    run(front_end, item_schema=SCHEMA)
    assert written() == ["a", "c"]
    assert [entry["reason"].partition(":")[0] for entry in rejected()] == [
        "offer.price breaks the schema's rule 'minimum'",
        "the record breaks the schema's rule 'additionalProperties'",
    ]


@each_front_end
def test_the_format_url_is_checked_as_spidermon_does(front_end):
    good = ["https://s.example", "HTTP://localhost:8000/a?b=é#c", "ftp://192.0.2.1/a"]
    bad = [
        "/a",
        "s.example/a",
        "//s.example",
        "https://",
        "https://shop/a",
        "https://s.example/a b",
        "mailto:a@s.example",
    ]
    assert list(filter(is_valid_url, good + bad)) == good
    put("in/a.jl", urls(*good, *bad))
    run(front_end, item_schema={"properties": {"url": {"format": "url"}}})
    assert written() == good


def test_each_format_that_is_not_checked_is_named_once(log):
    formats = {"url": "ulr", "count": "int32", "link": "url", "day": "date"}
    properties = {field: {"format": name} for field, name in formats.items()}
    put("in/a.jl", urls("a"))
    put("in/b.jl", urls("b"))
    run(Declared, item_schema={"properties": properties, "examples": [{"format": "paperback"}]})
    assert re.findall(r"format '(\w+)' is unknown", log.text) == ["int32", "ulr"]
    assert written() == ["a", "b"]


def test_the_command_reads_a_schema_as_people_save_it():
    Path("schema.json").write_text(json.dumps(SCHEMA), "utf-8-sig")
    assert dedupe([*urls("a"), b"broken\n", *urls("b", more=1), *urls("c", "d")], "--schema", "schema.json") == 3
    assert written() == ["a", "c", "d"]


@pytest.mark.parametrize("schema", [{"type": 7}, {"$ref": "http://127.0.0.1:9/item.json"}, "missing.json"])
def test_a_schema_that_cannot_be_used_is_refused_before_anything_is_read(schema):
    put("in/a.jl", urls(1))
    with pytest.raises(ConfigurationError, match=r"JSON Schema .* cannot be used"):
        run(Declared, item_schema=schema)
