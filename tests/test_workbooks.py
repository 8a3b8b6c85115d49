"""Excel workbooks, written for openpyxl to read, and read as openpyxl wrote them."""

import io
import json
import sys
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
from support import (
    Declared,
    Hooks,
    counts,
    each_front_end,
    names,
    output,
    put,
    rejected,
    remembering,
    run,
    urls,
)

from issuary._cli.main import main
from issuary._formats import sheet_limits, xlsx_size
from issuary._formats.options import ReadOptions
from issuary._formats.reading import read_blocks
from issuary.errors import InputError, MissingExtraError

AS_WORKBOOK = {"output_format": "xlsx", "drop_fields": ("id", "input_source")}


def books():
    return [openpyxl.load_workbook(Path("out", name)) for name in names("out")]


def rows():
    (book,) = books()
    return list(book.active.values)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, own in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in own:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def read(content, name="a.xlsx", **options):
    blocks = read_blocks(io.BytesIO(content), len(content), name, ReadOptions(id_keys=("url",), **options))
    return [json.loads(line) for line in b"".join(blocks).splitlines() if line]


# Writing


def test_text_stays_text():
    texts = ["007", "=1+1", "@a", "1e3", "2027-01-31", "TRUE", "#N/A", " a\nb ", "https://shop.example", "<b>&ö😀"]
    put("in/a.jl", [{"url": 1, "=title": 0}, *urls(*texts)])
    run(Declared, **AS_WORKBOOK)
    header, _, *cells = books()[0].active.rows
    assert [(row[0].value, row[0].data_type) for row in cells] == [(text, "s") for text in texts]
    assert header[1].data_type == "s"


def test_no_number_loses_a_digit():
    cells = {
        "true": True,
        "null": None,
        "999999999999999": 999999999999999,
        "1234567890123456": "1234567890123456",
        "0.30000000000000004": 0.1 + 0.2,
        "0.12345678901234567890": "0.12345678901234567890",
        "NaN": "NaN",
        "1e999": "1e999",
        '[1.10,{"a":null}]': '[1.10,{"a":null}]',
        '"a\\ud800"': "a\N{REPLACEMENT CHARACTER}",
    }
    put("in/a.jl", [f'{{"url":{n},"v":{value}}}\n'.encode() for n, value in enumerate(cells)])
    run(Declared, **AS_WORKBOOK)
    assert [row[1] for row in rows()[1:]] == list(cells.values())


def test_declared_types_give_cells_of_their_kind_where_excel_has_one():
    usual = urls(1, day="2027-01-31", at="2027-01-31T10:30:00+01:00", price="19.90")
    odd = urls(2, day="1899-12-31", at="2027-01-31T09:30:00.5Z", price="1234567890.1234567")
    put("in/a.jl", usual + odd + urls(3))
    run(Declared, output_types={"day": "date", "at": "timestamp", "price": "decimal"}, **AS_WORKBOOK)
    assert rows()[1:] == [
        ("1", datetime(2027, 1, 31), datetime(2027, 1, 31, 9, 30), 19.9),
        ("2", "1899-12-31", "2027-01-31T09:30:00.500000Z", "1234567890.1234567"),
        ("3", None, None, None),
    ]


@each_front_end
def test_a_value_that_no_cell_holds_rejects_its_record(front_end):
    values = ["x" * 32_767, "x" * 32_768, "😀" * 16_384, ["x" * 20_000] * 2]
    put("in/a.jl", [{"url": str(n), "v": value, "page": "x" * 40_000} for n, value in enumerate(values)])
    run(front_end, output_format="xlsx", output_fields=("url", "v"))
    assert rows()[1:] == [("0", values[0])]
    assert ["32,767 characters" in entry["reason"] for entry in rejected()] == [True] * 3


@each_front_end
def test_a_full_sheet_starts_a_new_file(front_end, monkeypatch):
    monkeypatch.setattr(sheet_limits, "MOST_RECORDS", 2)
    put("in/a.jl", urls(*range(5)))
    run(front_end, **AS_WORKBOOK)
    assert [[sheet.max_row for sheet in book] for book in books()] == [[3], [3], [2]]


def test_rows_that_an_own_writer_adds_go_on_in_another_sheet(monkeypatch):
    def write(self, items, destfile):
        return Declared.write_items_file(self, [*items, *urls("own")], destfile)

    monkeypatch.setattr(sheet_limits, "MOST_RECORDS", 2)
    put("in/a.jl", urls(1, 2))
    run(Declared, write_items_file=write, **AS_WORKBOOK)
    assert [list(sheet.values) for sheet in books()[0]] == [[("url",), ("1",), ("2",)], [("url",), ("own",)]]


def test_a_workbook_without_records_has_its_header():
    def write(self, items, destfile):
        return Declared.write_items_file(self, [], destfile)

    put("in/a.jl", urls(1))
    run(Declared, output_format="xlsx", output_fields=["url"], write_items_file=write)
    assert rows()[0] == ("url",)


def test_keywords_that_outgrow_their_cell_go_on_in_further_columns():
    keywords = [letter * 20_000 for letter in "ab"]
    put("in/a.jl", [{"url": "1", "search_keywords": [keyword]} for keyword in keywords] + urls(2))
    run(Declared, **AS_WORKBOOK)
    header, merged, _ = rows()
    assert header == ("url", "search_keywords", "search_keywords (2)", "search_keywords (3)")
    assert json.loads("".join(merged[1:])) == keywords


def test_the_next_stage_reads_what_was_written():
    records = urls("007", "=a", "a\r\n\x01_x0041_", n=1.5, whole=3, flag=False, nothing=None)
    put("first/a.jl", records)
    assert main(["dedupe", "first", "--to", "in", "--id", "url", "--format", "xlsx"]) == 0
    run(Declared, drop_fields=("id", "input_source"))
    assert output() == records


def test_the_ids_of_delivered_workbooks_can_be_loaded():
    put("in/a.jl", urls(1))
    run(Declared, output_format="xlsx", output_folder="earlier")
    put("in/b.jl", urls(1, 2))
    assert counts(run(remembering(Hooks, folders=["earlier"])))["duplicates"] == 1


def test_a_missing_extra_is_named_before_anything_is_done(monkeypatch):
    content = workbook(a=[["url"]])
    monkeypatch.setitem(sys.modules, "rustpy_xlsxwriter", None)
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(MissingExtraError, match=r"\[xlsx\]"):
        run(Declared, **AS_WORKBOOK)
    assert names(".") == []
    with pytest.raises(InputError, match=r"\[xlsx\]"):
        read(content)


# Reading


def test_cells_keep_their_types():
    cells = ["007", 7, 7.5, True, None, "#N/A", date(2027, 1, 31), datetime(2027, 1, 31, 9), time(9), timedelta(2)]
    found = [record["v"] for record in read(workbook(a=[["url", "v"], *(["a", cell] for cell in cells)]))]
    assert json.dumps(found) == json.dumps([*cells[:6], "2027-01-31", "2027-01-31T09:00:00", "09:00:00", "P2D"])


@each_front_end
def test_a_sheet_as_people_keep_it(front_end):
    header = ["url", "price", "price", None]
    kept = [["Spring prices"], [], header, ["a/1", 1, 2], [], header, ["a/2", 3, 4, "note"], ["Total", 4, 6]]
    put("in/a.xlsx", [workbook(a=kept)])
    run(front_end, drop_fields=("id", "input_source"))
    assert output() == urls("a/1", price=1, price_3=2) + urls("a/2", price=3, price_3=4, column_4="note")
    assert [(entry["line"], entry["reason"]) for entry in rejected()] == [(8, "it is a row of totals")]


def test_every_sheet_that_shows_is_read_unless_one_is_named(log):
    content = workbook(a=[["url"], ["a"]], empty=[], hidden=[["url"], ["h"]], b=[*[[]] * 60, ["n", "url"], [1, "b"]])
    assert read(content) == [{"url": "a"}, {"n": 1, "url": "b"}]
    assert "['hidden']" in log.text
    assert "in common" not in log.text
    put("in/a.xlsx", [content])
    assert main(["dedupe", "in", "--to", "out", "--id", "url", "--sheet", "hidden"]) == 0
    assert output() == urls("h")


def test_a_sheet_of_notes_does_not_pass_for_records_in_silence(log):
    read(workbook(about=[["Exported by the shop"], ["Prices include tax"]], prices=[["url", "price"], ["a", 1]]))
    assert "The sheets ['about', 'prices'] of a.xlsx have no column in common" in log.text


def test_the_header_row_can_be_given():
    assert read(workbook(a=[[], ["x", "y"], ["a", "b"], [1, 2]]), header_row=3) == [{"a": 1, "b": 2}]


@pytest.mark.parametrize(
    ("damage", "options", "message"),
    [
        (lambda content: content[:-30], {}, "cannot be read as a workbook"),
        (lambda content: b"url\na\n", {}, "cannot be read as a workbook"),
        (lambda content: b"", {}, "it is empty"),
        (lambda content: b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", {}, "without a password"),
        (bytes, {"sheet": "b"}, "no sheet 'b', but .'a'."),
        (bytes, {"name": "a.csv"}, "Give --input-format xlsx"),
    ],
)
def test_a_workbook_that_cannot_be_read_says_why(damage, options, message):
    with pytest.raises(InputError, match=message):
        read(damage(workbook(a=[["url"], ["a"]])), **options)


def test_a_sheet_that_would_not_fit_in_memory_is_refused(monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD2000"] = "url", 1
    book.save(file := io.BytesIO())
    with pytest.raises(InputError, match="spans over"):
        read(file.getvalue())
    monkeypatch.setattr(xlsx_size, "MOST_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="when unpacked"):
        read(workbook(a=[["url"]] * 100))


def edited(content, part, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as book, zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        assert old in book.read(part)
        for name in book.namelist():
            copy.writestr(name, book.read(name).replace(old, new) if name == part else book.read(name))
    return file.getvalue()


SHEET = "xl/worksheets/sheet1.xml"


def test_a_shared_text_counts_for_each_cell_that_has_it():
    long_text, short_text = b'<c t="s"><v>1</v></c>', b'<c t="s"><v>2</v></c>'
    texts = "".join(f"<si><t>{text}</t></si>" for text in ("", "x" * 30_000, "y"))
    with zipfile.ZipFile(file := io.BytesIO(workbook(a=[["url"]])), "a") as book:
        book.writestr("xl/sharedStrings.xml", f"<sst>{texts}</sst>")
    content = file.getvalue()

    def with_rows(cell):
        return edited(content, SHEET, b"</sheetData>", b"<row>%b</row>" % cell * 10_000 + b"</sheetData>")

    assert read(with_rows(short_text))[-1] == {"url": "y"}
    with pytest.raises(InputError, match="over 256 MB of text"):
        read(with_rows(long_text))


@pytest.mark.parametrize("part", ["xl/styles.xml", "xl/workbook.xml", "xl/_rels/workbook.xml.rels"])
def test_any_part_that_is_too_large_is_named(part, monkeypatch):
    monkeypatch.setattr(xlsx_size, "MOST_UNPACKED_BYTES", 100_000)
    with pytest.raises(InputError, match=f"its part {part} is over"):
        read(edited(workbook(a=[["url"], ["a"]]), part, b"><", b">%b<" % (b" " * 100_000)))


def test_the_cells_with_values_count_and_not_the_extent_that_a_sheet_declares():
    content = workbook(a=[["url"], ["a"]])
    stray = b'<row r="2000"><c r="XFD2000"><v>1</v></c></row></sheetData>'
    with pytest.raises(InputError, match="spans over"):
        read(edited(content, SHEET, b"</sheetData>", stray))
    styled = edited(content, SHEET, b"</sheetData>", b'<row r="2000"><c r="XFD2000" s="0"/></row></sheetData>')
    assert read(edited(styled, SHEET, b"A1:A2", b"A1:XFD2000")) == urls("a")
