"""Inputs that a writer is still adding to."""

import logging
import os
import subprocess
from pathlib import Path

import pytest
from support import Declared, names, put, run, script, urls, written

from issuary._engine.files import reading as file_reader
from issuary._limits import limits
from issuary._sources import retiring
from issuary.errors import StorageError

# Read before a fixture shortens this pause.
TIME_TO_OPEN_SECS = retiring._TIME_TO_OPEN_SECS


def append(path, line):
    with open(path, "a") as file:
        file.write(line)


def test_no_line_of_a_writer_that_opens_and_closes_is_lost(monkeypatch):
    monkeypatch.setattr(retiring, "_TIME_TO_OPEN_SECS", TIME_TO_OPEN_SECS)
    os.mkdir("in")
    writer = subprocess.Popen(
        script("""
            import time
            for number in range(6000):
                with open(f"in/{number % 200}.jl", "a") as file:
                    file.write('{"url": "%d"}\\n' % number)
                time.sleep(0.0002)
        """)
    )
    while writer.poll() is None or names("in"):
        run(Declared, dedupe=False)
    assert sorted(map(int, written())) == list(range(6000))


@pytest.mark.parametrize("begins_another", [False, True])
def test_a_line_that_comes_at_the_last_moment_is_kept(begins_another):
    def add_lines():
        append(retiring.hidden_name("in/a.jl"), '{"url": "2"}\n')
        if begins_another:
            append("in/a.jl", '{"url": "3"}\n')

    put("in/a.jl", urls(1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retiring, "time", type("Time", (), {"time": lambda: 0, "sleep": lambda _: once.pop()()}))
        once = [lambda: None] * 5 + [add_lines]
        run(Declared, dedupe=False)
    run(Declared, dedupe=False)
    assert sorted(written()) == ["1", "2", "3"][: 2 + begins_another]
    assert os.listdir("in") == []


def test_a_file_that_another_instance_is_retiring_is_not_mentioned(log):
    put(retiring.hidden_name("in/1_a.jl"), urls(1))
    put("in/notes.txt", urls(2))
    run(Declared)
    assert "notes.txt is left alone" in log.text
    assert ".taken" not in log.text


def test_an_input_that_was_taken_away_before_a_crash_is_retired_by_the_next_run():
    def crash(*args):
        raise StorageError("injected")

    put("in/a.jl", urls(1))
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StorageError):
        patch.setattr(retiring, "time", type("Time", (), {"time": crash}))
        run(Declared, processed_folder="done")
    run(Declared, processed_folder="done")
    assert os.listdir("in") == []
    assert names("done") == ["a.jl"]
    assert written() == ["1"]


def test_a_last_row_without_a_line_ending_waits_for_its_rest(monkeypatch):
    class WriterThatGoesOn(logging.Handler):
        def emit(self, record):
            if "no line ending" in record.getMessage():
                append("in/a.csv", "99\n")

    monkeypatch.setattr(limits, "still_after_secs", 5)
    monkeypatch.setattr(file_reader.stop_request, "sleep", lambda seconds: None)
    monkeypatch.setattr(file_reader.logger, "handlers", [WriterThatGoesOn()])
    put("in/a.csv", [b"url,price\na,1\nb,12"])
    run(Declared)
    run(Declared)
    assert written(field="price") == ["1", "1299"]


def test_a_last_row_of_a_file_that_is_still_does_not_wait(monkeypatch, log):
    monkeypatch.setattr(limits, "still_after_secs", 5)
    os.utime(put("in/a.csv", [b"url,price\nb,12"]), (0, 0))
    run(Declared)
    assert written(field="price") == ["12"]
    assert "no line ending" not in log.text


def test_crawlees_metadata_is_left_alone():
    Path("in").mkdir()
    Path("in/000000001.json").write_text('{\n  "id": "p1"\n}')
    Path("in/__metadata__.json").write_text('{\n  "id": "store"\n}')
    run(Declared, id_field="id")
    assert written(field="id") == ["p1"]
    assert names("in") == ["__metadata__.json"]
