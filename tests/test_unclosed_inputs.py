"""The end of an input tells whether its crawl closed the feed. The feeds are written by Scrapy's own exporters."""

import io
import json
import os
from functools import partial
from pathlib import Path

import pytest
from scrapy.exporters import JsonItemExporter, XmlItemExporter
from support import put, urls

from issuary._engine.blocks.block import Origin
from issuary._engine.blocks.chunks import SmallFile, read_small_files
from issuary._engine.files.reading import Lines, read_file
from issuary._formats.options import ReadOptions
from issuary._sources.pipes import read_pipe
from issuary._storage import Stores

EXPORTERS = {
    "a.json": partial(JsonItemExporter, indent=0),
    "indented.json": partial(JsonItemExporter, indent=2),
    "one-line.json": partial(JsonItemExporter, indent=None),
    "a.xml": partial(XmlItemExporter, indent=0),
    "indented.xml": partial(XmlItemExporter, indent=2),
}
each_feed = pytest.mark.parametrize("name", EXPORTERS)


def feed(name, *values, is_killed=False):
    exporter = EXPORTERS[name](file := io.BytesIO())
    exporter.start_exporting()
    for item in urls(*values, tags=["x"]):
        exporter.export_item(item)
    if not is_killed:
        exporter.finish_exporting()
    return file.getvalue()


def findings(end):
    return end.is_unclosed, end.unclosed_runs


def findings_in(name, content):
    *_, end = read_file(Stores(), str(put(name, [content])))
    return findings(end)


@each_feed
def test_a_feed_is_unclosed_wherever_it_is_cut(name):
    whole = feed(name, "a", "b").rstrip()
    for size in range(len(b"<?xml ") if name.endswith("xml") else 1, len(whole)):
        assert findings_in(name, whole[:size]) == (True, 0), whole[:size]


@each_feed
def test_a_run_that_is_cut_anywhere_counts_once_another_is_appended(name):
    whole, later = feed(name, "a", "b").rstrip(), feed(name, "c")
    for size in range(len(b"<?xml ") if name.endswith("xml") else 1, len(whole)):
        assert findings_in(name, whole[:size] + later) == (False, 1), whole[:size]


@each_feed
def test_only_the_runs_that_were_killed_count(name, tiny_limits):
    whole, killed = feed(name, "a", "b"), feed(name, "c", "d", is_killed=True)
    empty, killed_at_once = feed(name), feed(name, is_killed=True)
    assert findings_in(name, empty) == (False, 0)
    assert findings_in(name, whole + empty + whole) == (False, 0)
    assert findings_in(name, whole + killed) == (True, 0)
    assert findings_in(name, killed + empty) == (False, 1)
    assert findings_in(name, killed + whole + killed + killed) == (True, 2)
    assert findings_in(name, killed_at_once * 3 + whole) == (False, 3)


@each_feed
def test_a_run_is_reported_by_only_one_reading_of_a_growing_file(name):
    whole, killed = feed(name, "a", "b"), feed(name, "c", "d", is_killed=True)
    receipt, lines, found = None, 0, []
    for appended in (killed, whole, killed + whole, whole):
        with Path(name).open("ab") as file:
            file.write(appended)
        *events, end = read_file(Stores(), name, receipt)
        lines += sum(bytes(event.data).count(b"\n") for event in events if isinstance(event, Lines))
        receipt = end.receipt_after(lines, ends_in_reject=False)
        found.append(findings(end))
    assert found == [(True, 0), (False, 0), (False, 1), (False, 0)]


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_around_the_records_is_unclosed_wherever_it_is_cut(indent):
    whole = json.dumps({"page": 1, "items": urls("a", "b}]")}, indent=indent).encode()
    assert findings_in("a.json", whole) == (False, 0)
    for size in range(1, len(whole)):
        if not (indent and size < 5):  # Nothing shows yet that it is no line.
            assert findings_in("a.json", whole[:size]) == (True, 0), whole[:size]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jl", b'{"url": "a"}\n{"url": "{["}'),
        ("a.jl", b'{"url": "cut\n{"url": "b"}\n'),
        ("a.json", b'[[{"url": "a"}], {"url": "b", "sizes": [{"url": "c"}]}]'),
        ("a.json", b'[\n{"url": "a" "b"},\n{"url": "c"}\n]'),
        ("a.csv", b"url\na"),
        ("a.xml", b"<items/>"),
    ],
)
def test_other_oddities_leave_an_input_closed(name, content):
    assert findings_in(name, content) == (False, 0)


@pytest.mark.parametrize("name", ["a.json", "a.xml"])
def test_pipes_and_small_files_tell_it_too(name):
    content = feed(name, "a", is_killed=True) * 2
    options = ReadOptions(format=name.rpartition(".")[2])
    put(name, [content])
    (text,) = read_small_files([SmallFile(name, len(content), Origin(name), None, options)], most_bytes=1000)
    assert findings(text.part.end) == (True, 1)

    reading_end, writing_end = os.pipe()
    with open(writing_end, "wb") as pipe:
        pipe.write(content)
    with open(reading_end, "rb"):
        *_, end = read_pipe(f"/dev/fd/{reading_end}", options)
    assert findings(end) == (True, 1)
