"""Whatever a crawl, or a person, left in the folder."""

import base64
import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma
import math
import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Declared, Hooks, as_lines, counts, issuary, names, output, put, rejected, run, urls, written

from issuary._formats import arrays, csv_columns, csv_reading, unreadable
from issuary._formats.compression import zstd
from issuary._formats.options import ReadOptions
from issuary._formats.reading import read_blocks
from issuary._limits import limits
from issuary.errors import InputError, NoUsableInputError
from shub_workflow.testing import run_stage

RECORDS = [{"url": "a", "name": 'größe, "XL"'}, {"url": "b", "name": "two\nlines; [here]"}, {"url": "a", "name": "x"}]
PACKERS = {"": bytes, ".gz": gzip.compress, ".zst": zstd.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
both_front_ends = pytest.mark.parametrize("front_end", [Declared, Hooks])


def table(rows=RECORDS, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def parquet(content):
    file = io.BytesIO()
    pq.write_table(content, file, row_group_size=2)
    return file.getvalue()


def unstamped():
    return [{name: value for name, value in r.items() if name not in ("id", "input_source")} for r in output()]


CONTENTS = {
    "jl": as_lines(RECORDS),
    "json": json.dumps(RECORDS).encode(),
    "csv": table().encode(),
    "tsv": table(delimiter="\t").encode(),
    "parquet": parquet(pa.Table.from_pylist(RECORDS)),
}


@pytest.mark.parametrize("packing", PACKERS)
@pytest.mark.parametrize("kind", CONTENTS)
def test_each_format_and_compression_in_any_letter_case(kind, packing):
    content, pack = CONTENTS[kind], PACKERS[packing]
    put("in/" + f"a.{kind}{packing}".upper(), [pack(content[:20]) + pack(content[20:])])
    assert counts(run(Declared)) == {"read": 3, "written": 2, "duplicates": 1}
    assert unstamped() == RECORDS[:2]


@pytest.mark.parametrize("name", ["a.jl.zst", "a.csv.bz2", "a.json.xz", "a.parquet"])
def test_a_file_that_is_cut_short_stays(name, log):
    kind, _, packing = name[2:].partition(".")
    put(f"in/{name}", [PACKERS[packing and f".{packing}"](CONTENTS[kind])[:-1]])
    with pytest.raises(NoUsableInputError, match=r"cut short|cannot be read as Parquet"):
        run(Declared)
    assert names("in") == [name]
    assert output() == []


@pytest.mark.parametrize("packing", [".gz", ".zst", ".bz2", ".xz"])
def test_a_later_stream_that_is_damaged_is_noticed(packing):
    first, second = (PACKERS[packing](as_lines(urls(*range(start, start + 500)))) for start in (0, 500))
    put("in/a.jl", [first, second[:1], b"damage", second[7:]])
    put("in/b.jl", [first, as_lines(urls(*range(500, 600)))])
    with pytest.raises(NoUsableInputError, match="damaged"):
        run(Declared)
    assert len(names("in")) == 2
    assert output() == []


def test_xz_streams_may_be_padded():
    put("in/a.jl.xz", [lzma.compress(as_lines(urls(url))) + bytes(4) for url in (1, 2)])
    run(Declared)
    assert written() == ["1", "2"]


def test_its_own_tsv_is_read_back():
    record = {"url": "a", "text": "Specs\n\tred"}
    issuary("dedupe", put("a.jl", [record]), "--to", "in", "--id", "url", "--format", "tsv", check=True)
    run(Declared)
    assert unstamped() == [record]


def test_parquet_as_data_tools_write_it():
    moment = pa.array([1_700_000_000_123_456_789], pa.timestamp("ns", "+01:00"))
    columns = [
        ["a"],
        [1],
        [2],
        pa.array([decimal.Decimal(0)], pa.decimal128(38, 8)),
        pa.ListArray.from_arrays([0, 1], moment),
    ]
    put("in/a.parquet", [parquet(pa.table(columns, names=["url", "n", "n", "price", "times"]))])
    spark = pa.table({"url": ["b"], "until": [datetime.datetime(9999, 12, 31)]})
    pq.write_table(spark, "in/b.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    run(Declared)
    assert unstamped() == [
        {"url": "a", "n": 1, "n_3": 2, "price": "0.00000000", "times": ["2023-11-14T23:13:20.123456789+01:00"]},
        {"url": "b", "until": "9999-12-31T00:00:00"},
    ]


def test_a_parquet_value_that_json_cannot_hold_is_named():
    headers = pa.array([[("cookie", "a"), ("cookie", "b")]], pa.map_(pa.string(), pa.string()))
    put("in/a.parquet", [parquet(pa.table({"url": ["a"], "headers": headers}))])
    with pytest.raises(NoUsableInputError, match="its column 'headers'"):
        run(Declared)


def test_other_files_are_mentioned_once(log):
    others = ["README.md", "_SUCCESS", ".DS_Store", "a.jl.tmp", "~$sheet.csv"]
    for name in [*others, "a.jl"]:
        put(f"in/{name}", urls(name))
    run(Declared, close_on_no_inputs=True, loop_mode=0.001)
    assert written() == ["a.jl"]
    assert [log.text.count(f"{name} is left alone") for name in others] == [1] * 5


@both_front_ends
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jl", json.dumps(RECORDS, indent=2).replace("\n", "\r\n")),
        ("a.json", "\ufeff" + json.dumps(RECORDS[:1]) + "[\n\n]" + json.dumps(RECORDS[1:])),
        ("a.json", "\n".join(json.dumps(record, indent=1) for record in RECORDS)),
        ("a.json", as_lines(RECORDS).decode()),
        ("a.jl", as_lines(RECORDS).decode().replace("\n", "\r")),
        ("a.csv", "\ufeff" + table(delimiter=";")),
        ("a.csv", "sep=|\r\n" + table(delimiter="|")),
        ("a.csv", "Products of March\n\n" + table(lineterminator="\n\n")),
        ("a.csv", "Products;\r\n;\r\n" + table(delimiter=";") + ";\r\n"),
        ("a.csv", table(lineterminator="\r", quoting=csv.QUOTE_ALL).replace("\r", ",,\r")),
        ("a.csv", table(RECORDS[:1]) + table([dict(reversed(record.items())) for record in RECORDS[1:]])),
        ("a.csv", table().rstrip()),
        ("a.csv", "".join("\ufeff" + table(part, quoting=csv.QUOTE_ALL) for part in (RECORDS[:1], RECORDS[1:]))),
        ("a.csv", "".join("sep=|\r\n" + table(part, delimiter="|") for part in (RECORDS[:1], RECORDS[1:]))),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(front_end, name, text):
    put(f"in/{name}", [text.encode()])
    assert counts(run(front_end)) == {"read": 3, "written": 2, "duplicates": 1}
    assert unstamped() == RECORDS[:2]


@pytest.mark.parametrize(
    ("name", "content", "option"),
    [
        ("a.csv", table().encode("cp1252"), ["--encoding", "cp1252"]),
        ("a.csv", table(delimiter="\t").encode("utf-16"), ["--encoding", "utf-16"]),
        ("a.jl", as_lines(RECORDS).decode().encode("utf-16-le"), ["--encoding", "utf-16-le"]),
        ("a.csv", b"Products, March\nurl,n\na,1\nb,2\n", ["--header-row", "2"]),
        ("a.csv", b"Exported by,url\nurl,n\na,1\nb,2\n", ["--header-row", "2"]),
        ("a.tsv", b'url\tn\na\t"Big\nb\tTV 32"\n', ["--no-quoting"]),
        ("a.csv", b"url;a,url\na;1,a\nb;2,b\n", ["--delimiter", ";"]),
    ],
)
def test_a_message_names_the_option_that_settles_it(name, content, option):
    put(name, [content])
    command = ["dedupe", name, "--to", "out", "--id", "url"]
    assert option[0] in issuary(*command).stderr
    assert issuary(*command, *option).returncode == 0
    assert written() == ["a", "b"]


def test_rows_that_do_not_fit_are_kept_with_their_row_number():
    put("in/a.csv", [b'Title\nurl,name,name,\n1,"x\ny",z,\n2,too,many,,cells\n3\n4,a,b,extra\n'])
    run(Declared)
    assert unstamped() == [
        {"url": "1", "name": "x\ny", "name_3": "z"},
        {"url": "4", "name": "a", "name_3": "b", "column_4": "extra"},
    ]
    assert [(entry["line"], entry["original"]) for entry in rejected()] == [(4, "2,too,many,,cells"), (5, "3")]


def test_a_record_that_holds_the_ids_name_is_no_header():
    put("in/a.csv", [b"URL,kind\n1,page\n2,url\n3,page\n"])
    with pytest.raises(NoUsableInputError, match="URL, kind"):
        run(Declared)


def test_an_appended_run_may_have_other_columns():
    put("in/a.csv", [b"url,name,price\na,x,1\nbrand,price,url\nacme,2,b\n"])
    run(Declared)
    assert unstamped()[1:] == [{"brand": "acme", "price": "2", "url": "b"}]


def test_a_column_may_have_any_name():
    put("in/a.csv", [b'url,"a ""b""\nc"\n1,x\n'])
    run(Declared)
    assert unstamped() == [{"url": "1", 'a "b"\nc': "x"}]


def test_an_open_quote_condemns_the_file():
    put("in/a.csv", [b'url,name\n1,"open\n2,b\n'])
    with pytest.raises(NoUsableInputError, match="quotes are wrong"):
        run(Declared)


def test_a_table_that_grows_in_mid_row_loses_nothing():
    for content in (b"url,n\n1,a\n2", b"url,n\n1,a\n22,b\n3", b"url,n\n1,a\n22,b\n33,c\n"):
        os.utime(put("a.csv", [content]), (0, 0))  # A fresh file's open row would be waited for.
        issuary("dedupe", "a.csv", "--to", "out", "--id", "url")
    assert written() == ["1", "22", "33"]


def messy_table(rng):
    def scrap():
        return "".join(rng.choices('ab1n "",;\r\t\n\\é\0\ufeff', k=rng.randrange(4)))

    header, text = rng.sample(["url", "n", 'a "b"', "é"], rng.randint(1, 4)), io.StringIO()
    writer = csv.writer(text, delimiter=rng.choice(",;\t"), lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerow(header)
    for _ in range(20):
        odd_rows = [header[::-1], [" "] * len(header), ["url", *header[1:], "more"], [], list("wxyz")]
        writer.writerow(rng.choice(odd_rows) if rng.random() < 0.08 else [scrap() for _ in header])
        text.write(scrap() * (rng.random() < 0.01))
    return text.getvalue().encode()[: rng.choice([None, None, -1])]


def test_rows_read_in_bulk_are_those_read_singly(monkeypatch):
    def outcome(content, options, least_bytes):
        monkeypatch.setattr(csv_reading, "_LEAST_BYTES_PER_COLUMN", least_bytes)
        try:
            return b"".join(read_blocks(io.BytesIO(content), len(content), "a.csv", options))
        except InputError as error:
            return str(error)

    for rng in map(random.Random, range(600)):
        monkeypatch.setattr(csv_columns, "_SAMPLED_RECORDS", rng.choice([1, 3]))
        monkeypatch.setattr(csv_reading, "_CHUNK_BYTES", rng.choice([20, 60, 1000]))
        quoting = csv.QUOTE_NONE if rng.random() < 0.2 else csv.QUOTE_MINIMAL
        case = messy_table(rng), ReadOptions(id_keys=("url",), quoting=quoting)
        assert outcome(*case, least_bytes=0) == outcome(*case, least_bytes=math.inf), case


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (b'9,"a"b\n', "at or before line 40002"),
        (b"9,\xff\n", "not UTF-8"),
    ],
)
def test_a_fault_deep_in_a_table_is_found(monkeypatch, fault, message):
    monkeypatch.setattr(csv_reading, "_CHUNK_BYTES", 50_000)
    put("in/a.csv", [b"url,n\n", b'1,"two long\nlines"\n' * 20_000, fault, b"2,b\n" * 3000])
    with pytest.raises(NoUsableInputError, match=message):
        run(Declared)


@both_front_ends
def test_elements_that_are_no_records_are_rejected(front_end):
    put("in/a.json", [b'[{"url": 1}, null, "a, b", {}, [1], {"url": 2, "v": NaN,\n"w": 1e999}, 7]'])
    run(front_end)
    assert written() == [1, 2]
    assert [(e["line"], e["original"]) for e in rejected()] == [
        (2, "null"),
        (3, '"a, b"'),
        (4, "{}"),
        (5, "[1]"),
        (7, "7"),
    ]


@both_front_ends
def test_the_values_of_parquet(front_end):
    columns = {
        "url": [2**63 - 1],
        "odd": [{"inner": [math.inf, 1.0]}],
        "at": [datetime.datetime(2027, 1, 2, 3, 4)],
        "price": [decimal.Decimal("1.10")],
        "raw": [b"\xff"],
        "fine": pa.array([1], pa.timestamp("ns")),
        "map": pa.array([{"k": 1.5}], pa.map_(pa.string(), pa.float64())),
        "none": [None],
    }
    put("in/a.parquet", [parquet(pa.table(columns))])
    run(front_end)
    expected = {
        "at": "2027-01-02T03:04:00",
        "price": "1.10",
        "raw": "/w==",
        "fine": "1970-01-01T00:00:00.000000001",
        "map": {"k": 1.5},
    }
    assert unstamped() == [{name: values[0] for name, values in columns.items()} | expected]


def maybe(strategy):
    return st.none() | strategy


any_text = maybe(st.text('a"\\\n\t\0\x1f\x7fé😀', max_size=4))
point = maybe(st.fixed_dictionaries({'x"': maybe(st.floats()), "tags": maybe(st.lists(any_text, max_size=2))}))
POINT = pa.struct({'x"': pa.float64(), "tags": pa.large_list(pa.large_string())})
COLUMNS = {
    "text": (any_text, pa.string()),
    "kind": (any_text, pa.dictionary(pa.int32(), pa.string())),
    "count": (maybe(st.integers(0, 2**64 - 1)), pa.uint64()),
    "share": (maybe(st.floats(width=32)), pa.float32()),
    "sold": (maybe(st.booleans()), pa.bool_()),
    "point": (point, POINT),
    "points": (maybe(st.lists(point, max_size=2)), pa.list_(POINT)),
}


@settings(max_examples=40)
@given(st.lists(st.fixed_dictionaries({name: cells for name, (cells, _) in COLUMNS.items()}), min_size=1, max_size=5))
def test_any_parquet_rows_come_out_as_they_went_in(rows):
    content = parquet(pa.Table.from_pylist(rows, pa.schema({name: kind for name, (_, kind) in COLUMNS.items()})))
    found = b"".join(read_blocks(io.BytesIO(content), len(content), "a.parquet", ReadOptions()))
    assert json.dumps(list(map(json.loads, found.splitlines())), sort_keys=True) == json.dumps(rows, sort_keys=True)


@both_front_ends
@pytest.mark.parametrize("name", ["a.jl.gz", "a.json.gz"])
def test_a_record_past_the_size_limit_is_rejected_and_kept(front_end, name):
    huge = b'{"url": "huge", "body": "%b"}' % (b"x" * unreadable.MAX_RECORD_BYTES)
    records = [b'{"url": 1}', huge, b'{"url": 2}']
    content = b"\n".join(records) if name == "a.jl.gz" else b"[%b]" % b",".join(records)
    put(f"in/{name}", []).write_bytes(gzip.compress(content))
    assert counts(run(front_end)) == {"read": 3, "written": 2, "rejected": 1}
    entry, *parts = rejected()
    assert entry["line"] == 2
    assert entry["reason"] == "longer than 64 MB"
    assert gzip.decompress(b"".join(base64.b64decode(part["gzip_part"]) for part in parts)).strip() == huge


awkward_text = st.text(st.sampled_from('"\\[]{},: \n\r\t\u2028\x85\ufeffaé😀\ud800'), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=6,
)
generated = st.lists(
    st.dictionaries(awkward_text | st.sampled_from(["id", "input_source"]), values, max_size=3), min_size=1, max_size=5
)


@settings(max_examples=250)
@given(
    generated, st.sampled_from([Declared, Hooks]), st.sampled_from(["lines", "array", "indented"]), st.integers(1, 60)
)
def test_whatever_json_writes_comes_out_as_it_went_in(records, front_end, layout, block_bytes):
    records = [{"url": f'"\\{number}', **record} for number, record in enumerate(records)]
    if layout == "lines":
        text = "\r\n".join(json.dumps(record) + " " * (block_bytes % 2) for record in records)
    else:
        text = json.dumps(records, indent=1 if layout == "indented" else None, ensure_ascii=block_bytes % 2)
    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((arrays, "CHUNK_BYTES"), (limits, "block_bytes"), (limits, "whole_file_bytes")):
            patch.setattr(module, name, block_bytes)
        result = run_stage(front_end, [text.encode(errors="backslashreplace")])
    stamps = {"input_source": result.records[0]["input_source"]}
    expected = [record | stamps | {"id": record["url"]} for record in records]
    for record in result.records:
        record.pop("original_id", None)
    assert json.dumps(result.records) == json.dumps(expected)
    assert not Path("out").exists()
