import json
import os
import pty
import signal
import subprocess
import termios
from pathlib import Path

import pytest
from support import (
    ISSUARY,
    Declared,
    as_lines,
    batches,
    issuary,
    lines_of,
    names,
    put,
    rejected,
    run,
    urls,
    wait_for,
    written,
)


def dedupe(*args, status=0):
    result = issuary("dedupe", *args, *(() if "--to" in args else ("--to", "out")), "--id", "url", "--json")
    assert result.returncode == status, result.stderr
    return {name: count for name, count in json.loads(result.stdout).items() if count}, result.stderr


def test_records_pass_byte_for_byte_and_the_inputs_stay():
    lines = [b'{ "url" : "1", "x": 1.10 , "id": 5}\n', b'{"url":"\\u0031"}\n', '{"url":"é", "n": NaN}\n'.encode()]
    inputs = {put("a.data", lines[:2]), put("folder/b.jl.gz", lines[1:])}
    before = {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in inputs}
    result = issuary("dedupe", "a.data", "folder", "./a.data", "--to", "out", "--id", "url", "--json")
    assert json.loads(result.stdout) == {"read": 4, "written": 2, "duplicates": 2, "filtered": 0, "rejected": 0}
    assert lines_of(f"out/{names('out')[0]}") == [lines[0][:-1], lines[2][:-1]]
    assert {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in inputs} == before


def test_with_stamp_it_writes_what_an_issuer_does():
    put("in/a.jl", urls(*range(9), 1, source="s", search_keywords=["a"]) + urls(8, source="s", search_keywords=["b"]))
    dedupe("in", "--stamp", "--slots", "2", "--batch-size", "4")
    run(Declared, output_folder="other", parallel_outputs=2, default_filesize=4)
    assert list(batches().values()) == list(batches("other").values())
    assert ["a", "b"] in written(field="search_keywords")


def test_several_id_fields_and_mixed_sources():
    put("a.jl", [{"url": "1", "size": {"eu": n}, "source": f"s{n}"} for n in (1, 2, 1)])
    assert dedupe("a.jl", "--id", "size.eu", "--mix-sources")[0] == {"read": 3, "written": 2, "duplicates": 1}
    assert len(batches()) == 1


def test_a_second_run_adds_only_what_is_new(monkeypatch):
    put("in/grows.jl", [*urls(1, 2), b"bad\n"])
    put("in/changes.jl.gz", urls(3))
    put("in/stays.jl", urls(4))
    dedupe("in", status=3)
    found, said = dedupe("in")
    assert found == {}
    assert said.startswith("Nothing new")

    with open("in/grows.jl", "ab") as file:
        file.write(as_lines(urls(1, 5)))
    put("in/changes.jl.gz", urls(6, 3))
    put("in/new.jl", urls(4, 7))
    monkeypatch.chdir("in")
    found, said = dedupe(".", "--to", "../out")
    assert found == {"read": 6, "written": 3, "duplicates": 3}
    assert "Skipped 1 unchanged file" in said
    assert sorted(written("../out")) == list("1234567")
    assert len(rejected("../out")) == 1


def test_restart_reads_everything_again():
    put("a.jl", urls(1))
    dedupe("a.jl")
    assert dedupe("a.jl", "--restart")[0] == {"read": 1, "written": 1}


def test_days(monkeypatch):
    from issuary._cli.main import main

    monkeypatch.setattr("gc.freeze", lambda: None)
    for day in (0, 7, 8):
        monkeypatch.setattr("time.time", lambda day=day: 2e9 + day * 86_400)
        put(f"in/{day}.jl", urls(1, day=day))
        assert main(["dedupe", "in", "--to", "out", "--id", "url", "--days", "7"]) == 0
    assert written(field="day") == [0, 8]


@pytest.mark.parametrize("folder", ["data/out", "data"])
def test_it_never_reads_its_own_output(folder):
    put("data/a.jl", [*urls(1), b"bad\n"])
    dedupe("data", "--to", folder, status=3)
    everything = [path for path in Path().rglob("*") if path.is_dir() or path.suffix in (".gz", ".jl")]
    assert dedupe(*everything, "--to", folder)[0] == {}
    assert dedupe(*everything, "--to", folder, "--restart", status=3)[0]["read"] == 2


def test_the_summary_says_where_the_faults_are():
    put("in/a.jl", [*urls(1, 1), b"bad\n"])
    put("in/b.jl.gz", []).write_bytes(b"\x1f\x8b")
    result = issuary("dedupe", "in", "--to", "out", "--id", "url")
    assert result.returncode == 3
    for text in ("3 records", "a second", "1 written to out", "1 duplicate", "out.state/dedupe/rejected", "in/b.jl.gz"):
        assert text in result.stdout
    assert "Rejected in in/a.jl, line 3" in result.stderr
    assert rejected()[0]["input"] == "in/a.jl"
    assert dedupe("in", status=3)[0] == {}


def test_a_file_that_is_being_written_waits_for_the_next_run():
    with put("a.jl", urls(1)).open("ab"):
        assert "still being written" in dedupe("a.jl")[1]
    assert dedupe("a.jl")[0] == {"read": 1, "written": 1}


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        ("a.jl --to out --id ulr", 1, "records have: url, title"),
        ("missing.jl --to out --id url", 2, "missing.jl does not exist"),
        ("empty --to out --id url", 2, "nothing to read in empty"),
        ("a.jl --to a.jl --id url", 2, "a.jl is both an input and the output"),
        ("a.jl --to a.jl/out --id url", 1, "a.jl/out"),
        ("a.jl --to out --id url --slots 0", 2, "--slots"),
        ("a.jl --to out", 2, "--id"),
        ("/dev/null --to out --id url", 2, "not a file"),
    ],
)
def test_mistakes(args, status, message):
    put("a.jl", urls(1, title="t"))
    os.mkdir("empty")
    result = issuary("dedupe", *args.split())
    assert result.returncode == status
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    assert message in result.stderr


def test_a_terminal_gets_a_progress_bar():
    put("a.jl", urls(1))
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [ISSUARY, "dedupe", "a.jl", "--to", "out", "--id", "url"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"%|" in os.read(screen, 1000)
    assert dedupe("a.jl", "--restart")[1].startswith("Read 1 record")


def test_a_signal_is_no_success_and_the_next_run_goes_on():
    for number in range(40):
        put(f"in/{number:02}.jl", urls(*range(number * 500, number * 500 + 1000)))
    command = [ISSUARY, "dedupe", "in", "--to", "out", "--id", "url", "--batch-size", "10"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        wait_for(lambda: names("out.state/dedupe/staging"))
        process.terminate()
        assert b"Run the same command again" in process.communicate()[0]
    assert process.returncode == 128 + signal.SIGTERM
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert written() == [str(n) for n in range(20_500)]


def test_a_state_folder_may_serve_several_outputs_and_hold_inputs():
    put("data/a.jl", urls(1))
    for folder in ("one", "two"):
        assert dedupe("data", "--to", folder, "--state-folder", "data")[0] == {"read": 1, "written": 1}
