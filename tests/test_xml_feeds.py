"""Scrapy's XML feeds as input, written by Scrapy's own exporter."""

import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scrapy.exporters import XmlItemExporter
from support import Declared, counts, each_front_end, output, put, rejected, run, urls, written

from issuary._cli.main import main
from issuary._formats.options import ReadOptions
from issuary._formats.reading import read_blocks
from issuary.errors import InputError


def feed(items, **options):
    exporter = XmlItemExporter(file := io.BytesIO(), **{"indent": 0} | options)
    exporter.start_exporting()
    for item in items:
        exporter.export_item(item)
    exporter.finish_exporting()
    return file.getvalue()


def read(content, name="a.xml"):
    """Each record, and None for each that would be rejected."""
    lines = b"".join(read_blocks(io.BytesIO(content), len(content), name, ReadOptions())).splitlines()
    return [json.loads(line) if line.startswith(b"{") else None for line in lines]


def dedupe(*options):
    return main(["dedupe", "in", "--to", "out", "--id", "url", *options])


texts = st.text(" \t\r\n\0\x0b<>&;#]\"'aé€😀", max_size=5).filter(lambda text: not text.startswith("\n "))
keys = st.sampled_from(["url", "item", "items", "item count", "Screen size", "1", "og:title", "R&D", "größe", "w/h"])
values = st.recursive(
    texts,
    lambda inner: st.lists(inner, min_size=1, max_size=3) | st.dictionaries(keys, inner, min_size=1),
    max_leaves=5,
)


@settings(max_examples=80)
@given(
    st.lists(st.dictionaries(keys, values, max_size=3), max_size=3),
    st.sampled_from([None, 0, 2]),
    st.sampled_from(["utf-8", "iso-8859-1", "utf-16"]),
)
def test_texts_come_back_as_scrapy_got_them(items, indent, encoding):
    assert read(feed(items, indent=indent, encoding=encoding)) == items


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("key", ["<5 kg", "a<b", "1<x<5", "Home > Shoes", "a>b", ">5", "5>", "<>", "/kg", "km/", "?"])
def test_a_key_may_have_the_signs_of_markup(key, indent):
    items = [{"url": "a", key: "x>y"}, {"url": "b", "sizes": {key: ["1", "2"]}}]
    assert read(feed(items, indent=indent)) == items


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "UTF-16BE", "utf-32", "utf-32-be", "shift_jis"])
def test_a_feed_is_read_in_the_encoding_that_it_declares(encoding):
    items = urls("a", name="Café 東京 😀")
    assert read(feed(items, encoding=encoding) * 2) == items * 2


@each_front_end
def test_types_bring_back_what_the_feed_made_text(front_end, tiny_limits):
    items = [{"url": str(n), "price": n / 2 or None, "sale": n > 3, "sizes": [n, 40]} for n in range(20)]
    put("in/a.xml.gz", [feed(items + items[:1], root_element="products", item_element="product")])
    run(front_end, output_types={"price": float, "sale": bool, "sizes": int}, drop_fields=("id", "input_source"))
    assert output() == items


def test_an_empty_list_is_empty_text_however_the_feed_is_indented():
    assert [read(feed([{"a": []}], indent=indent)) for indent in (0, 4)] == [[{"a": ""}]] * 2


def test_a_run_after_one_that_was_killed_anywhere_loses_no_whole_record():
    first, second = urls("a", "b", tags=["x"]), urls("c")
    whole = feed(first)
    for size in range(len(b"<?xml "), len(whole) + 1):
        found = read(whole[:size] + feed(second))
        assert list(filter(None, found)) == first[: whole[:size].count(b"</item>")] + second, size
        assert found.count(None) <= 1, size


def test_a_record_that_is_cut_short_is_read_when_the_file_has_grown():
    whole = feed(urls("a", "b", "c"))
    put("in/a.xml", [whole[: whole.index(b"b</url>")]])
    assert dedupe() == 3
    assert rejected()[0]["reason"] == "the record is cut short"
    put("in/a.xml", [whole])
    assert dedupe() == 0
    assert written() == ["a", "b", "c"]


def test_a_record_that_is_not_well_formed_costs_no_other():
    put("in/a.xml", [feed(urls("a", "b", "c")).replace(b"b</url>", b"b</uri>")])
    assert counts(run(Declared)) == {"read": 3, "written": 2, "rejected": 1}
    assert rejected()[0]["line"] == 2


def test_what_other_programs_write_is_kept():
    content = b"""<!-- <item><a>no</a></item> --><feed xmlns:g="urn:g">\r
      <item n="1>0"><g:id/><img>a</img><img>b</img><img>c</img><p>x><b>y</b></p><c><![CDATA[</item>\r\n&]]></c></item>
      <item/>
    </feed>"""
    fields = {"@n": "1>0", "g:id": "", "img": ["a", "b", "c"], "p": {"b": "y", "#text": "x>"}, "c": "</item>\n&"}
    assert read(content) == [fields, {}]


@pytest.mark.parametrize("before", [b"", feed(urls("a"))])
@pytest.mark.parametrize("entity", ['"text"', 'SYSTEM "secret.txt"'])
def test_a_file_that_declares_entities_is_refused(before, entity):
    Path("secret.txt").write_text("secret")
    with pytest.raises(InputError, match="DOCTYPE"):
        read(before + f"<!DOCTYPE items [<!ENTITY e {entity}>]><items><item><url>&e;</url></item></items>".encode())


@pytest.mark.parametrize(
    "inner", [b"&e;", b'<!DOCTYPE a [<!ENTITY e "x">]>&e;', b"\xff", b"<a>" * 5000 + b"</a>" * 5000], ids=range(4)
)
def test_a_record_with_an_entity_a_bad_byte_or_no_bottom_is_rejected(inner):
    assert read(b"<items><item><url>%b</url></item><item><url>a</url></item></items>" % inner) == [None, {"url": "a"}]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (feed([]), "a.jl", "Give --input-format xml"),
        (gzip.compress(feed([])), "a.csv.gz", "Give --input-format xml"),
        (b'{"url": "a"}\n', "a.xml", "it is not XML"),
        (b"<!DOCTYPE html><title>Not found</title>", "a.xml", "a web page"),
        (b'<?xml version="1.0" encoding="klingon"?><a/>', "a.xml", "is unknown"),
        (feed([], encoding="latin-1") + feed([]), "a.xml", "another encoding"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_as_it_is_named_says_why(content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)
