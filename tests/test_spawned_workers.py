"""Workers that are fresh interpreters, for a program that must not be forked."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import closing
from functools import partial
from pathlib import Path

import openpyxl
import psutil
import pytest
from support import output, put, rejected, urls

from issuary import _clock
from issuary._cli.main import main
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.pool import Pool
from issuary._limits import limits
from issuary.errors import WorkerError

PRELUDE = """
import os, signal, sys, time
from issuary._engine.blocks.declared import parse_declared
from issuary._engine.blocks.pool import Pool

def started():
    pool = Pool(1, may_fork=False)
    pool.start_processes(1, parse_declared, False)
    return pool
"""


def started(count=1):
    pool = Pool(count, may_fork=False)
    pool.start_processes(count, parse_declared, False)
    return closing(pool)


def evaluated(pool, expression):
    return pool.run(eval, expression, {}).result(30)


def program(text):
    Path("program.py").write_text(PRELUDE + textwrap.dedent(text))
    return [sys.executable, "-X", "dev", "program.py"]


def run_program(text):
    done = subprocess.run(program(text), capture_output=True, text=True, start_new_session=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def spawning(monkeypatch, tiny_limits):
    """Each stage spawns its workers, and cannot fork. The list gets the number of workers of each start."""
    counts, start = [], Pool.start_processes

    def start_spawned(pool, count, parser, runs_hooks):
        counts.append(count)
        pool._may_fork = False
        start(pool, count, parser, runs_hooks)

    monkeypatch.setattr(Pool, "start_processes", start_spawned)
    monkeypatch.setattr(limits, "backlog_for_spawned_workers", 0)
    monkeypatch.delattr(os, "fork")
    return counts


def issuary(*arguments):
    main([*arguments, "--id", "url", "--workers", "2"])


def test_they_dedupe_small_files_and_streams(spawning):
    put("in/a.jl", urls(1, 2, 1))
    put("in/b.jl.gz", urls(*range(300)))
    issuary("dedupe", "in/", "--to", "out/")
    assert spawning == [2]
    assert output() == urls(1, 2, 0, *range(3, 300))


def test_they_track_changes(spawning):
    put("1.jl", urls(*range(100), price=1))
    put("2.jl", urls(*range(99), price=1) + urls(99, price=2))
    issuary("changes", "1.jl", "--to", "out/")
    issuary("changes", "2.jl", "--to", "out/")
    assert spawning == [2, 2]
    assert output()[100:] == urls(99, price=2, _change="changed", _previous={"price": 1})


def test_the_owner_gets_the_reasons_and_the_warnings_of_their_readers(spawning, monkeypatch, caplog):
    monkeypatch.setattr(limits, "whole_file_bytes", 1 << 20)
    monkeypatch.setattr(limits, "block_bytes", 1 << 20)
    put("in/a.csv", [b"url,v\n", *(b"%d,1\n" % number for number in range(30)), b"x,1,2,3\n"])
    book = openpyxl.Workbook()
    book.active.append(["url"])
    book.active.append(["y"])
    book.create_sheet("secret").sheet_state = "hidden"
    book.save("in/b.xlsx")
    issuary("dedupe", "in/", "--to", "out/")
    (entry,) = rejected()
    assert "cells" in entry["reason"]
    (warning,) = [record for record in caplog.records if "hidden sheets" in record.getMessage()]
    assert warning.process != os.getpid()


def test_they_have_the_owners_paths_limits_and_clock(monkeypatch):
    put("modules/of_the_owner.py", [b"VALUE = 7\n"])
    put("numpy.py", [b"raise SystemExit('The working directory is not on the path.')\n"])
    monkeypatch.setattr(sys, "path", [os.path.abspath("modules"), *filter(None, sys.path)])
    monkeypatch.setattr(limits, "frame_bytes", 123)
    monkeypatch.setattr(_clock, "offset", 86_400.0)
    with started() as pool:
        ask = partial(evaluated, pool)
        assert ask("__import__('of_the_owner').VALUE") == 7
        assert ask("__import__('os').getcwd()") == os.getcwd()
        assert ask("__import__('issuary')._limits.limits") == limits
        assert ask("__import__('issuary')._clock.offset") == 86_400
        assert not {"pytest", "pyarrow", "scrapy", "shub_workflow"} & ask("set(__import__('sys').modules)")


def test_they_leave_no_process_descriptor_thread_or_blocked_signal():
    def traces():
        process = psutil.Process()
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        return process.children(), process.num_fds(), threading.enumerate(), blocked

    gc.collect()
    before = traces()
    with started(2) as pool:
        still_referenced = list(pool._workers)
        assert evaluated(pool, "1") == 1
    assert traces() == before
    assert len(still_referenced) == 2


def test_a_daemonic_process_starts_them_from_a_thread_and_its_program_is_not_run_again():
    text = """
        import multiprocessing, threading
        print("begun", flush=True)
        with open("runs", "a") as runs:
            runs.write("x")

        def use():
            pool = started()
            pool.run(print, "from the worker").result()
            print(pool.run(os.getppid).result() == os.getpid(), flush=True)
            pool.close()

        def on_a_thread():
            thread = threading.Thread(target=use)
            thread.start()
            thread.join()

        daemon = multiprocessing.get_context("fork").Process(target=on_a_thread, daemon=True)
        daemon.start()
        daemon.join()
    """
    assert run_program(text) == "begun\nTrue\n"
    assert Path("runs").read_text() == "x"


def test_ctrl_c_does_not_harm_them_at_any_point_of_their_start():
    text = """
        signal.signal(signal.SIGINT, lambda *_: None)
        pool = started()
        answer = pool.run(abs, -1)
        while not answer.done():
            os.killpg(0, signal.SIGINT)
            pool.drop_parsing()
            time.sleep(0.002)
        os.killpg(0, signal.SIGINT)
        print(answer.result(), pool.run(abs, -2).result())
        pool.close()
    """
    assert run_program(text) == "1 2\n"


@pytest.mark.parametrize("moment", ["pass", "pool.run(abs, 1).result(); pool.run(time.sleep, 600); time.sleep(0.1)"])
def test_they_end_quietly_with_an_owner_that_is_killed(moment):
    text = f"""
        pool = started()
        {moment}
        os.kill(os.getpid(), signal.SIGKILL)
    """
    # The worker has the owner's standard error, so that pipe ends only when the worker does.
    done = subprocess.run(program(text), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (-signal.SIGKILL, "")


def test_one_that_dies_fails_its_tasks():
    with started() as pool, pytest.raises(WorkerError, match="ended unexpectedly"):
        pool.run(signal.raise_signal, signal.SIGKILL).result(30)


def test_one_that_cannot_import_says_that_it_did_not_start(monkeypatch):
    put("modules/numpy.py", [b"raise ImportError\n"])
    monkeypatch.syspath_prepend("modules")
    with started() as pool, pytest.raises(WorkerError, match="could not be started"):
        evaluated(pool, "1")


def test_a_missing_interpreter_is_named(monkeypatch):
    monkeypatch.setattr(sys, "executable", os.path.abspath("python"))
    with pytest.raises(WorkerError, match=r"could not be started with .*python .*No such file"):
        started()


def test_spawning_takes_a_larger_backlog_than_forking_and_a_real_interpreter(monkeypatch):
    forking, spawning = Pool(2), Pool(2, may_fork=False)
    assert not forking.is_worth_starting(limits.backlog_for_workers - 1)
    assert forking.is_worth_starting(limits.backlog_for_workers)
    assert not spawning.is_worth_starting(limits.backlog_for_workers)
    assert spawning.is_worth_starting(limits.backlog_for_spawned_workers)
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert not spawning.is_worth_starting(limits.backlog_for_spawned_workers)
