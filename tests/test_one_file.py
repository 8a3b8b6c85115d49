"""`--to FILE` and `--to -`, which keep no state."""

import csv
import gzip
import io
import json
import os
import re
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from bucket_support import paths_in
from support import ISSUARY, as_lines, names, put, urls, wait_for, written

from issuary._cli.main import main
from issuary._formats import sheet_limits
from issuary._sinks import one_file as _one_file
from issuary._storage import Stores


@pytest.fixture(autouse=True)
def no_freezing(monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)


def dedupe(words):
    return main(["dedupe", *words.split(), "--id", "url"])


def records_of(content, extension):
    if extension.endswith(".gz"):
        return records_of(gzip.decompress(content), extension.removesuffix(".gz"))
    if extension == "parquet":
        return pq.read_table(io.BytesIO(content)).to_pylist()
    if extension in ("csv", "tsv"):
        text = io.StringIO(content.decode("utf-8-sig"), newline="")
        return list(csv.DictReader(text, delimiter="," if extension == "csv" else "\t"))
    return json.loads(content) if extension == "json" else list(map(json.loads, content.splitlines()))


FORMATS = ["jl", "jl.gz", "json", "json.gz", "csv", "csv.gz", "tsv", "parquet"]
LATE = 'late\n"column"'


@pytest.mark.parametrize("is_stream", [False, True], ids=["file", "stream"])
@pytest.mark.parametrize("extension", FORMATS)
def test_many_parts_make_one_whole_in_input_order(extension, is_stream, tiny_limits, monkeypatch, capfdbinary):
    monkeypatch.setattr(_one_file, "_PART_BYTES", 200)
    put("in/a.jl", [{"url": str(n), "source": f"s{n % 3}"} for n in [*range(30), 3]])
    put("in/b.jl.gz", [*urls(5), {"url": "30", LATE: "x"}])
    assert dedupe(f"in --to - --format {extension}" if is_stream else f"in --to all.{extension}") == 0
    found = records_of(capfdbinary.readouterr().out if is_stream else Path(f"all.{extension}").read_bytes(), extension)
    assert [record["url"] for record in found] == [str(n) for n in range(31)]
    assert found[-1][LATE] == "x"
    assert sorted(os.listdir()) == (["in"] if is_stream else [f"all.{extension}", "in"])


def test_a_stream_that_is_committed_in_parts_counts_each_record_once(tiny_limits, monkeypatch, capfd):
    monkeypatch.setattr(_one_file, "_STREAM_EVERY_SECS", 0)
    put("a.jl", [*urls(*range(60)), b"bad\n", *urls(1)])
    assert dedupe("a.jl --to - --json") == 3
    printed, said = capfd.readouterr()
    assert printed.encode() == as_lines(urls(*range(60)))
    assert '{"read": 62, "written": 60, "duplicates": 1, "filtered": 0, "rejected": 1}' in said


def test_a_byte_order_mark_comes_once(monkeypatch):
    monkeypatch.setattr(_one_file, "_PART_BYTES", 10)
    put("a.jl", urls(1, 2))
    dedupe("a.jl --to all.csv --bom")
    assert Path("all.csv").read_bytes() == b'\xef\xbb\xbf"url"\r\n"1"\r\n"2"\r\n'


@pytest.mark.parametrize("extension", ["jl.gz", "json.gz", "csv", "parquet"])
def test_no_records_make_a_sound_empty_file(extension):
    put("a.jl", [])
    assert dedupe(f"a.jl --to all.{extension} --field url") == 0
    assert records_of(Path(f"all.{extension}").read_bytes(), extension) == []


def test_keywords_merge_across_the_whole_file(monkeypatch):
    monkeypatch.setattr(_one_file, "_PART_BYTES", 10)
    put("a.jl", [*urls(1, 2, 3, search_keywords=["a"]), *urls(1, search_keywords=["b"])])
    dedupe("a.jl --to all.json --stamp")
    assert json.loads(Path("all.json").read_text())[0]["search_keywords"] == ["a", "b"]


def test_a_second_run_replaces_the_file_in_one_step_and_keeps_it_private():
    put("a.jl", urls(1))
    dedupe("a.jl --to all.jl")
    os.chmod("all.jl", 0o600)
    put("a.jl", urls(1, 2))
    with open("all.jl", "rb") as earlier:
        dedupe("a.jl --to all.jl")
        assert earlier.read() == as_lines(urls(1))
    assert Path("all.jl").read_bytes() == as_lines(urls(1, 2))
    assert stat.S_IMODE(os.stat("all.jl").st_mode) == 0o600


def test_a_damaged_input_leaves_the_file_as_it_was(capsys):
    put("all.jl", urls("old"))
    put("in/a.jl", urls(1))
    put("in/b.jl.gz", []).write_bytes(b"\x1f\x8b")
    assert dedupe("in --to all.jl") == 1
    assert "would lack the records of in/b.jl.gz" in capsys.readouterr().err
    assert Path("all.jl").read_bytes() == as_lines(urls("old"))


def test_an_input_that_is_being_written_is_not_left_out_silently():
    put("in/a.jl", urls(1))
    with put("in/b.jl", urls(2)).open("ab"):
        assert dedupe("in --to all.jl") == 1
        assert dedupe("in --to -") == 3


@pytest.mark.parametrize("inputs", ["data", "data/a.jl", "data/*.jl", "link.jl"])
def test_an_input_is_never_replaced(inputs, capsys):
    os.symlink(put("data/a.jl", urls(1, 1)), "link.jl")
    assert dedupe(f"{inputs} --to data/a.jl") == 2
    assert "both an input and the output" in capsys.readouterr().err
    assert Path("data/a.jl").read_bytes() == as_lines(urls(1, 1))


@pytest.mark.parametrize("command", ["dedupe a.jl --id url --to all.csv", "dedupe a.jl --id url --to -", "cat a.jl"])
def test_rejected_records_are_kept_and_named(command, capfd):
    put("a.jl", [*urls(1), b"a bad line\n"])
    assert main(command.split()) == 3
    (kept,) = re.findall(r"kept in (\S+)", "".join(capfd.readouterr()))
    main(["rejects", kept])
    assert "a.jl, line 2: a bad line" in capfd.readouterr().out
    main(command.split())
    assert len(names(os.path.dirname(kept))) == 1


def test_a_bucket_gets_the_file_and_nothing_else(buckets):
    put("a.jl", [*urls(1, 1), b"bad\n"])
    for _ in range(2):
        assert dedupe("a.jl --to s3://theirs/all.jl") == 3
    assert list(buckets.buckets["theirs"]) == ["all.jl"]
    assert Stores().read(paths_in("s3://theirs")[0]) == as_lines(urls(1))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--to all.csv --slots 2", "--slots needs a folder"),
        ("--to all.csv --manifest", "--manifest needs a folder"),
        ("--to - --days 3", "--days needs a folder"),
        ("--to - --retry-rejects", "--retry-rejects needs a folder"),
        ("--to all.csv --format json", "cannot be csv and json at once"),
        *[
            (f"--to all.{extension}", "a format that cannot be written")
            for extension in ("xls", "duckdb", "SQLITE3", "pickle", "tar.gz", "gz", "yaml")
        ],
        ("--to out --copy-to all.csv", "copies go to a folder"),
        ("--to all.jl.bz2", "no output format"),
    ],
)
def test_what_one_file_cannot_do_is_refused(words, message, capsys):
    put("a.jl", urls(1))
    assert dedupe(f"a.jl {words}") == 2
    assert message in capsys.readouterr().err
    assert os.listdir() == ["a.jl"]


def test_more_records_than_a_sheet_holds_are_refused_and_never_cut(monkeypatch, capsys):
    monkeypatch.setattr(sheet_limits, "MOST_RECORDS", 2)
    put("a.jl", urls(1, 2, 3))
    assert dedupe("a.jl --to all.xlsx") == 2
    assert "a sheet of Excel holds only 2 records" in capsys.readouterr().err
    assert os.listdir() == ["a.jl"]


def test_a_workbook_that_overflows_is_refused_before_the_rest_is_read(monkeypatch, caplog):
    monkeypatch.setattr(sheet_limits, "MOST_RECORDS", 2)
    for number in range(3):
        put(f"in/{number}.jl", urls(*(f"{number}-{n}" for n in range(3))))
    put("in/last.jl", [*urls("z"), {"no": "id"}])
    assert dedupe("in --to all.xlsx --workers 1") == 2
    assert "last.jl" not in caplog.text


def test_a_full_sheet_is_written_however_many_repeats_follow(monkeypatch):
    monkeypatch.setattr(sheet_limits, "MOST_RECORDS", 2)
    for number in range(3):
        put(f"in/{number}.jl", urls(1, 2, copy=number))
    assert dedupe("in --to all.xlsx") == 0


def test_a_slash_makes_it_a_folder():
    put("a.jl", urls(1))
    dedupe("a.jl --to out.csv/")
    assert written("out.csv") == ["1"]


def test_a_dry_run_names_the_file_and_writes_none(capsys):
    put("a.jl", urls(1))
    assert dedupe("a.jl --to all.csv --dry-run") == 0
    assert "all.csv:" in capsys.readouterr().err
    assert os.listdir() == ["a.jl"]


def test_a_named_pipe_is_written_to_and_not_replaced():
    put("a.jl", urls(1, 1))
    os.mkfifo("out.jl")
    with ThreadPoolExecutor(1) as reader:
        content = reader.submit(Path("out.jl").read_bytes)
        dedupe("a.jl --to out.jl")
    assert content.result() == as_lines(urls(1))
    assert Path("out.jl").is_fifo()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_cut_short_leaves_the_file_as_it_was_and_nothing_for_good(number):
    put("all.jl", urls("old"))
    with subprocess.Popen([ISSUARY, "dedupe", "-", "--to", "all.jl", "--id", "url"], stdin=subprocess.PIPE) as process:
        process.stdin.write(as_lines(urls(*range(3000), filler="x" * 1000)))
        process.stdin.flush()
        process.send_signal(number)
        assert process.wait() in (128 + number, -number)
    assert Path("all.jl").read_bytes() == as_lines(urls("old"))
    put("a.jl", urls(1))
    assert wait_for(lambda: dedupe("a.jl --to all.jl") == 0 and sorted(os.listdir()) == ["a.jl", "all.jl"])


def test_records_flow_before_the_input_ends_until_the_reader_has_had_enough():
    script = f"""yes '{{"url": "{"x" * 500}"}}' | {ISSUARY} cat - --to - | head -n 1; echo ${{PIPESTATUS[1]}}"""
    result = subprocess.run(["bash", "-c", script], capture_output=True, timeout=120)
    assert result.stdout == as_lines(urls("x" * 500)) + b"141\n"
    assert result.stderr == b""


@pytest.mark.parametrize("folder", ["shop.example", "crawl.2027", "all.duckdb/"])
def test_a_folder_may_have_a_dot_in_its_name(folder):
    put("a.jl", urls(1))
    assert dedupe(f"a.jl --to {folder}") == 0
    assert os.path.isdir(folder)
