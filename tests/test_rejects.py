"""Rejected records: how they arise, and how they get their second chance."""

import json

import botocore.exceptions
import pytest
from bucket_support import urls_in
from support import Declared, Hooks, each_front_end, issuary, names, put, rejected, run, urls, written

from issuary.errors import HookError, StorageError
from shub_workflow.issuer import IssuerScript
from shub_workflow.testing import CRASH_POINTS, Rig


def failing_on(*bad):
    def adapt(self, item):
        item["adapted"] = item.get("adapted", 0) + 1
        if item["url"] in bad:
            raise ValueError(f"cannot take {item['url']!r}")
        return item

    return adapt


def test_they_are_shown_by_reason_until_they_are_dropped(log):
    put("in/a.jl", [*urls(*"123456"), b"\x1b[2J\n", b"{]\n"])
    run(Hooks, adapt_input_item=failing_on("1", "2", "3"))
    assert log.text.count("Traceback") == 1
    groups = json.loads(issuary("rejects", "out", "--json", "--samples", 1).stdout)
    assert [(group["count"], len(group["samples"])) for group in groups] == [(3, 1), (1, 1), (1, 1)]
    shown = issuary("rejects", "out").stdout
    assert "      3  a hook raised ValueError: cannot take …\n         in/a.jl, line 1: {" in shown
    assert "\x1b" not in shown
    assert issuary("rejects", "out", "--drop").stdout == "Dropped 5 rejected records.\n"
    assert rejected() == []
    assert issuary("rejects", "out").stdout == "No rejected records.\n"


@each_front_end
@pytest.mark.parametrize("explodes", [False, True])
def test_a_retry_repeats_no_neighbour(front_end, explodes):
    records = urls(*"12345")
    put("in/a.jl", [b"x\n", *([{"all": records}] if explodes else records)])
    settings = {"dedupe": False, "explode_input_items": "all" if explodes else None}
    run(front_end, adapt_input_item=failing_on("2", "4"), **settings)
    run(front_end, "--retry-rejects", adapt_input_item=failing_on("4"), **settings)
    places = [(1, None), (2, 4) if explodes else (5, None)]
    assert [(entry["line"], entry.get("piece")) for entry in rejected()] == places
    run(front_end, "--retry-rejects", adapt_input_item=failing_on(), **settings)
    assert written() == list("13524")
    assert [entry["original"] for entry in rejected()] == ["x"]
    assert written(field="input_source") == ["in/a.jl"] * 5
    assert written(field="adapted") == [1] * 5


@pytest.mark.parametrize("point", CRASH_POINTS)
def test_a_retry_that_crashes_counts_once(point):
    rig = Rig(Declared, dedupe=False, required_fields=["price"])
    rig.run(urls(1, price=1) + urls(2))
    rig._attributes["required_fields"] = []
    assert rig.run(argv=["--retry-rejects"], crash_after=point).crashed
    assert rig.run(argv=["--retry-rejects"]).rejected == []
    assert [record["url"] for record in rig.records] == ["1", "2"]


def test_a_retry_by_the_command_and_with_an_encoding():
    put("a.jl", [*urls(1), b'{"url": "\xe9"}\n'])
    command = ["dedupe", "a.jl", "--to", "out", "--id", "url"]
    issuary(*command)
    assert issuary(*command, "--retry-rejects", "--encoding", "cp1252").returncode == 0
    assert written() == ["1", "é"]
    assert rejected() == []


def test_the_command_finds_rejects_that_a_bucket_does_not_hold_from_any_directory(buckets):
    put("here/crawl/a.jl", urls(1, price=1) + urls(2))
    put("here/more/a.jl", urls(3, price=1) + urls(4))
    put("crawl/a.jl", urls("of", "others"))
    options = ["--to", "s3://theirs/out", "--id", "url"]
    assert issuary("dedupe", "crawl", "../here/more", *options, "--require", "price", cwd="here").returncode == 3
    assert issuary("dedupe", "here/crawl", *options, "--retry-rejects").returncode == 0
    assert urls_in("s3://theirs/out") == ["1", "2", "3", "4"]


def test_a_retry_of_own_inputs():
    class Own(IssuerScript):
        output_folder, id_field, waiting = "out", "url", ["page"]

        def get_new_inputs(self):
            return [(name, ()) for name in self.waiting]

        def process_input(self, name, args):
            for item in urls(1, price=1) + urls(2):
                self.process_item(item, name)

        def remove_inputs(self, inputs):
            self.waiting.clear()

    run(Own, required_fields=["price"])
    run(Own, "--retry-rejects")
    assert written() == ["1", "2"]
    assert written(field="input_source") == ["page"] * 2
    assert rejected() == []


def test_a_hook_that_fails_on_most_of_three_inputs_in_a_row_stops_the_stage():
    for name in "abcdefg":
        put(f"in/{name}.jl", urls(name) + urls("bad") * (5 if name in "abdef" else 1))
    with pytest.raises(HookError, match=r"3 inputs in a row.*in/f.jl"):
        run(Hooks, adapt_input_item=failing_on("bad"))
    assert written() == ["c"]
    assert names("in") == [f"{name}.jl" for name in "abdefg"]


def test_trouble_with_a_bucket_is_no_records_fault(buckets):
    put("in/a.jl", urls(1))
    with pytest.raises(StorageError):
        run(Hooks, adapt_input_item=lambda self, item: self.fshelper.list_folder("s3://nowhere"))
    assert names("in") == ["a.jl"]
    assert rejected() == []


def test_nor_is_an_error_of_a_hooks_own_client():
    def adapt(self, item):
        raise botocore.exceptions.ClientError({"Error": {"Code": "SlowDown"}}, "GetObject")

    put("in/a.jl", urls(1))
    with pytest.raises(botocore.exceptions.ClientError):
        run(Hooks, adapt_input_item=adapt)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        (
            {"adapt_input_item": lambda self, item: item if item["tags"] != ["x"] else None},
            "Does adapt_input_item return",
        ),
        ({"explode_input_items": "tags"}, "the item is text, not an object"),
    ],
)
def test_an_item_that_is_no_object_is_called_so(attributes, reason):
    put("in/a.jl", [{"url": "a", "tags": [{"url": "b"}]}, {"url": "c", "tags": ["x"]}])
    run(Hooks, **attributes)
    assert [reason in entry["reason"] for entry in rejected()] == [True]
