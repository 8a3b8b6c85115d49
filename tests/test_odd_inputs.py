"""Files that were cut short, appended to, misnamed or saved in another encoding."""

import base64
import codecs
import csv
import datetime
import gzip
import io
import json
import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Declared, counts, issuary, output, put, rejected, run, written

from issuary._cli.main import main
from issuary._formats import csv_reading, csv_text, unreadable
from issuary._formats.foreign import foreign_name
from issuary._formats.notes import ReadNotes
from issuary._formats.options import ReadOptions, input_format_named
from issuary._formats.reading import read_blocks
from issuary._formats.wrappers import explode_advice
from issuary.errors import ConfigurationError, InputError


def converted(content, name, notes=None, **options):
    content = content.encode() if isinstance(content, str) else content
    options = ReadOptions(**{"id_keys": ("url", "word")} | options)
    return b"".join(read_blocks(io.BytesIO(content), len(content), name, options, notes))


def read(content, name, **options):
    """Each record, and None for each line that would be rejected."""

    def record(line):
        try:
            return json.loads(line)
        except ValueError:
            return None

    return [record(line) for line in converted(content, name, **options).split(b"\n") if line.strip()]


def whole(content, name, **options):
    return list(filter(None, read(content, name, **options)))


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(params=["singly", "in bulk"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(csv_reading, "_LEAST_BYTES_PER_COLUMN", 0 if request.param == "in bulk" else float("inf"))


PRODUCTS = "url,name,price\n" + "".join(f"https://shop.example/{n},mug,{n}\n" for n in range(30))
WORDS = "word,lemma,count\n" + "dogs,dog,7\n" * 30


@pytest.mark.parametrize(
    "text",
    [
        WORDS + "word,lemma,5\ncats,cat,2\n",
        WORDS + "lemma,word,5\ncats,cat,2\n",
        WORDS + "keyword,lemma,5\n",
        "word,lemma,count\nword,lemma,5\ncats,cat,2\n",
        PRODUCTS + "https://shop.example/a,url,4\n",
        "url,name,kind\nu1,mug,page\nu2,name,url\n",
        "word,2019,2020\nfrance,1,2\nspain,2020,2019\n",
        "url\n" + "https://shop.example/curl\n" * 30,
        'url,text\nu1,"url,text\nu8,a\nu9,b"\nu2,c\n',
    ],
)
def test_a_record_that_holds_names_of_columns_is_a_record(either_way, text):
    assert read(text, "a.csv") == rows_of(text)


@pytest.mark.parametrize("id_keys", [("url",), ()])
@pytest.mark.parametrize(
    "later",
    [
        "url,name,price\nu2,pan,4\n",
        "title,rating,url\npan,5 stars,u2\n",
        "url,name,brand\nu2,pan,acme\n",
        "url,size\nu2,XL\n",
        "brand,stock,colour,url\nacme,4,red,u2\n",
        "URL,Name,Price\nu2,pan,4\n",
    ],
)
def test_the_header_of_an_appended_run_names_its_columns_and_is_reported(either_way, later, id_keys):
    notes = ReadNotes()
    assert read(PRODUCTS + later, "a.csv", notes=notes, id_keys=id_keys) == [
        *rows_of(PRODUCTS),
        *rows_of(later),
    ]
    assert notes.header_rows == [32]


@pytest.mark.parametrize(
    "text",
    [
        PRODUCTS + "link,title,cost\nu2,pan,4\n",
        PRODUCTS + "url,name,2024\nu2,pan,4\n",
        PRODUCTS + "u1,platitle,rating,url\npan,5,u2\n",
        "word,lemma,kind\n" + "dogs,dog,noun\n" * 30 + "word,lemma,noun\n",
    ],
)
def test_a_row_that_may_be_a_record_or_a_header_is_named(either_way, text):
    with pytest.raises(InputError, match=r"row 32 may be a record, or the header.*--header-row"):
        read(text, "a.csv")


def test_naming_the_header_row_makes_an_unclear_row_a_record():
    text = "word,lemma,kind\ndogs,dog,noun\nword,lemma,noun\n"
    assert read(text, "a.csv", header_row=1) == rows_of(text)


def test_a_row_of_totals_is_rejected_unless_it_may_be_a_record(either_way):
    assert read(PRODUCTS + "Total,,435\n", "a.csv") == [*rows_of(PRODUCTS), None]
    assert read(WORDS + "total,,4\n", "a.csv") == rows_of(WORDS + "total,,4\n")


def products(*numbers):
    nested = {"variants": [{"url": "nested", "name": "]}"}], "seller": {"url": "nested"}}
    return [{"url": f"u{n}", "name": 'größe "[{x}]", \\', "price": n, **nested} for n in numbers]


LAYOUTS = {
    "as Scrapy writes it": ("[\n", ",\n", "\n]", None),
    "as Scrapy indents it": ("[\n", ",\n", "\n]", 4),
    "on one line": ("[", ", ", "]", None),
    "as indented objects": ("", "\n", "\n", 2),
}


def json_run(records, layout):
    """The text, and the offset at which each record ends."""
    opening, separator, closing, indent = LAYOUTS[layout]
    texts = [json.dumps(record, indent=indent, ensure_ascii=False) for record in records]
    ends = [len((opening + separator.join(texts[: n + 1])).encode()) for n in range(len(texts))]
    return (opening + separator.join(texts) + closing).encode(), ends


@pytest.mark.parametrize("later", [[], products(8, 9)], ids=["alone", "with a later run"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_json_that_is_cut_anywhere_gives_every_whole_record_and_no_other(layout, later):
    text, ends = json_run(records := products(1, 2), layout)
    for cut in range(1 if text.startswith(b"[") else 10, len(text)):
        content = text[:cut] + (json_run(later, layout)[0] if later else b"")
        expected = [record for record, end in zip(records, ends, strict=True) if end <= cut]
        assert whole(content, "a.json") == expected + later, content


def test_each_cut_record_is_rejected_alone():
    killed = b'[\n{"url": "a"},\n{"url": "cut", "na'
    put("in/a.json", [killed, killed.replace(b'"a"', b'"b"'), b'[\n{"url": "c"}\n]'])
    run(Declared)
    assert written() == ["a", "b", "c"]
    assert [entry["original"] for entry in rejected()] == ['{"url": "cut", "na'] * 2


def test_a_list_of_objects_in_an_array_is_one_element():
    assert read('[{"url": 1}, [{"url": 2}], {"url": 3}]', "a.json") == [{"url": 1}, [{"url": 2}], {"url": 3}]


def test_json_that_was_never_escaped_spoils_only_its_record():
    text = '[\n{"url": 1, "data": "[{"id":7}]"},\n{"url": 2}\n]'
    assert read(text, "a.json") == [None, {"url": 2}]


def csv_run(rows, **options):
    text, ends = io.StringIO(), []
    writer = csv.DictWriter(text, list(rows[0]), **options)
    writer.writeheader()
    for row in rows:
        writer.writerow(row)
        ends.append(len(text.getvalue().encode()) - len("\n"))
    return text.getvalue().encode(), ends


def table_rows(*numbers):
    return [{"url": f"u{n}", "text": '\ngröße, "XL"\nand more', "price": f"{n}.50"} for n in numbers]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(
    "later", [table_rows(8, 9), [dict(reversed(row.items())) for row in table_rows(8, 9)]], ids=["same", "reordered"]
)
def test_a_table_that_is_cut_anywhere_and_appended_to_gives_every_whole_row_and_no_other(quoting, later):
    text, ends = csv_run(rows := table_rows(1, 2), quoting=quoting)
    for cut in range(text.index(b"\n") + 1, len(text)):
        content = text[:cut] + csv_run(later, quoting=quoting)[0]
        expected = [row for row, end in zip(rows, ends, strict=True) if end <= cut]
        assert whole(content, "a.csv") == expected + later, content


def test_a_table_that_is_cut_anywhere_inside_quotes_rejects_that_row():
    text, ends = csv_run(rows := table_rows(1, 2))
    for cut in range(ends[0] + len('\nu2,"'), text.rindex(b'"')):
        assert read(text[:cut], "a.csv") == [rows[0], None], text[:cut]


@pytest.mark.parametrize(
    ("name", "start", "rest"),
    [("a.json", b'[\n{"url": "a"},\n{"url": "b', b'c"}\n]'), ("a.csv", b'n,url\n1,a\n"x\ny', b'z",bc\n')],
)
def test_a_cut_record_is_read_once_the_file_has_grown(name, start, rest):
    for content in (start, start + rest):
        os.utime(put(name, [content]), (0, 0))  # A fresh file's open row would be waited for.
        issuary("dedupe", name, "--to", "out", "--id", "url")
    assert written() == ["a", "bc"]


def test_a_cut_quote_does_not_swallow_a_long_run_without_quotes():
    later = "url,name\n" + "u2,pan\n" * 2000
    assert read('url,name\nu1,"cut' + later, "a.csv") == [None, *rows_of(later)]


def test_a_carriage_return_in_a_bare_cell_spoils_only_its_row():
    assert read("url,n\n1,a\rb\n2,c\r3,d\n", "a.csv")[0] is None
    assert whole("url,n\n1,a\rb\n2,c\r3,d\n", "a.csv") == rows_of("url,n\n2,c\n3,d\n")


@pytest.mark.parametrize("cell", [b"x" * 5000, b'"%b"' % (b'say ""x"", \n' * 500), b'a 32" TV' + b"x" * 5000])
def test_a_row_past_the_size_limit_is_rejected_alone_and_kept(monkeypatch, cell):
    monkeypatch.setattr(unreadable, "MAX_RECORD_BYTES", 1000)
    monkeypatch.setattr(csv_text, "_LONGEST_LINE", 1003)
    put("in/a.csv", [b"url,text\nu1,a\nu2,", cell, b'\nu3,"b"\n'])
    assert counts(run(Declared)) == {"read": 3, "written": 2, "rejected": 1}
    entry, *parts = rejected()
    assert entry["line"] == 3
    assert gzip.decompress(b"".join(base64.b64decode(part["gzip_part"]) for part in parts)) == b"u2,%b\n" % cell


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"url": "a"},\n{"url": "b"},\n'),
        ("a.jl", '{"url": "a"},\r\n{"url": "b"}\r\n]'),
        ("a.json", '{"url": "a"}{"url": "b"}'),
        ("a.json", '{"url": "a"}, {"url": "b"},'),
        ("a.json", '{"url":\n"a"}\n{"url": "b"}'),
        ("a.json", '[\n{"url": "a"}\n]{"url": "b"}\n'),
        ("a.json", '[{"url": "a"}, {"url": "b"}]\r\n\x1a'),
        ("a.jl", '{"url": "a"}\n{"url": "b"}\n\x1a'),
        ("a.csv", "url\r\na\r\nb\r\n\x1a"),
        ("a.csv", "url\r\na\r\nb\x1a"),
        ("a.csv", "url\r\na\r\n\x1aurl\r\nb\r\n\x1a\r\n"),
    ],
)
def test_commas_between_records_and_ctrl_z_make_no_difference(name, text):
    assert read(text, name) == [{"url": "a"}, {"url": "b"}]


def test_a_damaged_line_among_lines_with_commas_spoils_no_other():
    assert read('{"url": "a"},\n{"url": "b}},\n{"url": "c"},\n', "a.json") == [{"url": "a"}, None, {"url": "c"}]


TEXT = "url,name\nu1,crème\n"


@pytest.mark.parametrize(
    ("content", "encoding", "advice"),
    [
        (codecs.BOM_UTF8 + TEXT.encode(), "cp1252", "without --encoding"),
        (codecs.BOM_UTF8 + b"url\nu1\n", "utf-16", "without --encoding"),
        (TEXT.encode(), "cp1252", "without --encoding"),
        (TEXT.encode() * 9 + b"u2,\xff\n", "latin-1", "without --encoding"),
        ("url,name\nu1,”\n".encode(), "cp1252", "without --encoding"),
        (TEXT.encode("utf-16"), "cp1252", "of its own.*utf-16"),
        (codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), "utf-16-le", "of its own.*utf-16"),
        (TEXT.encode("utf-32"), "utf-16", "of its own.*utf-32"),
        (TEXT.encode("utf-16-be"), None, "of its own.*utf-16-be"),
        (TEXT.encode("cp1252"), None, "of its own.*cp1252"),
    ],
)
def test_an_encoding_that_the_file_contradicts_is_refused_with_advice_for_that_file(content, encoding, advice):
    with pytest.raises(InputError, match=f"Read in/a.csv in a run {advice}"):
        read(content, "in/a.csv", encoding=encoding)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("crème", "cp1252"), ("CAFÉ®", "cp1252"), ("plain", "cp1252"), ("цена", "cp1251"), ("価格", "shift_jis")],
)
def test_text_in_the_encoding_that_is_given_is_read(name, encoding):
    assert read(f"url\n{name}\n".encode(encoding), "a.csv", encoding=encoding) == [{"url": name}]


@pytest.mark.parametrize(
    ("name", "content", "right"),
    [
        ("table_1.gz", gzip.compress(TEXT.encode()), "csv"),
        ("a.txt", TEXT.replace(",", "\t"), "tsv"),
        ("a.json", TEXT.replace(",", ";"), "csv"),
        ("a.csv", json.dumps(rows_of(TEXT)), "json"),
    ],
)
def test_a_file_under_another_name_is_read_with_the_format_that_the_message_gives(name, content, right):
    with pytest.raises(InputError, match=f"it looks like .* --input-format {right} "):
        read(content, name)
    assert read(content, name, format=input_format_named(right.upper())) == rows_of(TEXT)


@pytest.mark.parametrize("name", ["xls", "", "a.csv", 3])
def test_an_unknown_input_format_is_refused(name):
    with pytest.raises(ConfigurationError, match="is no input format"):
        input_format_named(name)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("record", "option"),
    [
        ({"page": 1, "tags": [{"n": 1}], "items": [{}, {"url": "a"}]}, "--explode items "),
        ({"A": {"url": "a"}, "B": {"url": "b"}}, "--explode '*' "),
        ({"page": 1, "data": {"A": {"url": "a"}, "B": {"url": "b"}}}, "--explode 'data.*' "),
        ({"mugs": [{"url": "a"}], "pots": [], "cups": [{"url": "b"}]}, "--explode '*[]' "),
        ({"A": {"sizes": [{"url": "a"}]}, "B": {"sizes": [{"url": "b"}]}}, "--explode '*.sizes[]' "),
        ({"data": {"all items": [{"url": "a"}]}}, """--explode 'data."all items"' """),
    ],
)
def test_the_list_that_holds_the_records_is_named(record, option, indent):
    assert option in explode_advice(converted(json.dumps(record, indent=indent), "a.json"), ["url"])


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_that_is_keyed_by_id_is_read_as_the_error_says(indent):
    put("a.json", [json.dumps({"A": {"price": 1}, "B": {"price": 2}}, indent=indent).encode()])
    refusal = issuary("dedupe", "a.json", "--to", "out", "--id", "sku").stderr
    assert "Give --explode 'with_keys(@)' (explode_input_items) and --id _key" in refusal
    assert main(["dedupe", "a.json", "--to", "out", "--explode", "with_keys(@)", "--id", "_key"]) == 0
    assert output() == [{"_key": "A", "price": 1}, {"_key": "B", "price": 2}]


def test_an_object_further_down_is_no_sign_of_keys_until_it_is_selected():
    record = {"url": "a", "prices": {"eur": {"amount": 1}, "usd": {"amount": 2}}}
    assert explode_advice(json.dumps(record).encode(), ["sku"]) is None
    refusal = issuary("cat", put("a.jl", [record]), "--explode", "prices").stderr
    assert "give with_keys(prices)" in refusal


def test_with_keys_loses_no_value():
    pages = [{"A": 1, "B": {"_key": "B"}}, [], None, {"C": {"_key": "other"}}, "text"]
    put("in/a.jl", [{"prices": page} for page in pages])
    run(Declared, explode_input_items="with_keys(prices)", id_field="_key", drop_fields=("id", "input_source"))
    assert output() == [{"_key": "A", "value": 1}, {"_key": "B"}]
    assert [entry["line"] for entry in rejected()] == [4, 5]


def test_a_record_with_an_id_of_its_own_is_no_wrapper():
    assert explode_advice(b'{"url": "", "variants": [{"url": "a"}]}', ["url"]) is None


def zipped(member):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(member, TEXT)
    return file.getvalue()


def tarred():
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("a.jl")
        member.size = len(lines := b'{"url": "a"}\n' * 9)
        archive.addfile(member, io.BytesIO(lines))
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.html", "<!DOCTYPE html><title>Not found</title>", "a web page"),
        ("a.xlsb", zipped("xl/workbook.bin"), "a binary Excel workbook"),
        ("a.zip", zipped("a.csv"), "a zip archive"),
        ("a.tar.gz", tarred(), "a tar archive"),
    ],
)
def test_a_kind_of_file_that_is_not_read_is_named(name, content, kind):
    assert foreign_name(name).startswith(f"it is {kind}")
    for any_name in (name, "a.csv", "a.jl"):
        with pytest.raises(InputError, match=f"^it is {kind}"):
            read(content, any_name)


def test_a_database_of_duckdb_is_named():
    duckdb.connect("a.duckdb").close()
    with pytest.raises(InputError, match=r"^it is a DuckDB database"):
        read(Path("a.duckdb").read_bytes(), "a.jl")


def test_sparks_times_keep_their_nanoseconds():
    times = pa.array([1_700_000_000_123_456_789, None, 0], pa.timestamp("ns"))
    columns = {
        "at": times,
        "nested": pa.StructArray.from_arrays([pa.ListArray.from_arrays([0, 2, 2, 3], times)], ["all"]),
        "until": [datetime.datetime(9999, 12, 31)] * 3,
    }
    pq.write_table(pa.table(columns), file := io.BytesIO(), use_deprecated_int96_timestamps=True)
    fine, epoch, until = "2023-11-14T22:13:20.123456789", "1970-01-01T00:00:00", "9999-12-31T00:00:00"
    assert read(file.getvalue(), "a.parquet") == [
        {"at": fine, "nested": {"all": [fine, None]}, "until": until},
        {"at": None, "nested": {"all": []}, "until": until},
        {"at": epoch, "nested": {"all": [epoch]}, "until": until},
    ]


def test_text_in_a_column_of_json_adds_no_field():
    pq.write_table(pa.table({"v": pa.array(["[1]", '1,"url":2'], pa.json_())}), file := io.BytesIO())
    assert read(file.getvalue(), "a.parquet") == [{"v": [1]}, {"v": '1,"url":2'}]


def test_a_small_table_is_read_without_arrow():
    put("a.csv", [b"url,n\n", *(b"%d,a\n" % n for n in range(20_000))])
    code = "import sys; from issuary._cli.main import main; main(); print('pyarrow' in sys.modules)"
    command = [sys.executable, "-c", code, "dedupe", "a.csv", "--to", "out", "--id", "url"]
    assert subprocess.run(command, capture_output=True, text=True).stdout.endswith("False\n")
