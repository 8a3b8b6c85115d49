"""The functions inside other people's programs. Each test starts real workers, and notes how."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from jupyter_client.manager import KernelManager
from support import put, urls, written

HOST = """
import os, sys, threading
import issuary
from issuary._limits import limits

limits.backlog_for_workers = limits.backlog_for_spawned_workers = 0
starts = []

def note(event, arguments):
    if event == "os.fork":
        starts.append("fork")
    elif event == "subprocess.Popen" and "issuary._engine" in str(arguments[1]):
        starts.append("spawn")

sys.addaudithook(note)

def crawl(price=1):
    return ({"url": str(n), "price": price if n < 5 else 1} for n in range(200))

def call(to="out/", inputs=None, **more):
    return issuary.changes(inputs or crawl(), to=to, id="url", workers=2, **more)

def show(*results):
    print(*(len(list(result.records())) for result in results), *sorted(set(starts)))
"""


@pytest.fixture(autouse=True)
def host(monkeypatch, empty_surroundings):
    Path("host.py").write_text(HOST)
    os.mkdir("temporary")
    monkeypatch.delenv("ARROW_DEFAULT_MEMORY_POOL", raising=False)
    monkeypatch.setenv("TMPDIR", os.path.abspath("temporary"))


def printed_by(program):
    Path("program.py").write_text("from host import *\n" + textwrap.dedent(program))
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr, os.listdir("temporary")) == (0, "", [])
    return done.stdout.strip()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows that a process has no other threads")
def test_a_plain_script_forks_its_workers():
    assert printed_by("show(call())") == "200 fork"


def test_a_thread_that_the_iterable_starts_rules_out_forking():
    program = """
        def fetched():
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            yield from crawl()

        show(call(inputs=fetched()))
    """
    assert printed_by(program) == "200 spawn"


def test_two_calls_at_once_on_threads_each_have_their_own_records_and_warnings():
    program = """
        from concurrent.futures import ThreadPoolExecutor

        both = threading.Barrier(2, timeout=60)

        def run(name):
            has_met = []
            return call(f"{name}/", ignore=name, on_progress=lambda *_: has_met or has_met.append(both.wait()))

        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(run, ["first", "second"])
        assert ["'first'" in line for line in first.warnings + second.warnings] == [True, False]
        show(first, second)
    """
    assert printed_by(program) == "200 200 spawn"


def test_under_a_running_event_loop():
    program = """
        import asyncio

        async def main():
            show(await asyncio.to_thread(call), call(inputs=crawl(price=2)))

        asyncio.run(main())
    """
    assert printed_by(program) == "200 5 spawn"


def test_in_a_daemonic_process():
    program = """
        import multiprocessing

        def task():
            first = call()
            threading.Thread(target=threading.Event().wait, daemon=True).start()
            starts.clear()
            show(first, call(inputs=crawl(price=2)))

        process = multiprocessing.get_context("fork").Process(target=task, daemon=True)
        process.start()
        process.join()
    """
    assert printed_by(program) == "200 5 spawn"


def test_a_forked_copy_of_the_program_leaves_a_result_whole():
    program = """
        result = issuary.dedupe(crawl(), id="url", workers=1)
        if not os.fork():
            sys.exit()
        os.wait()
        print(len(list(result.records())))
    """
    assert printed_by(program) == "200"


def test_in_a_jupyter_kernel():
    kernel = KernelManager(transport="tcp", ip="127.0.0.1", connection_file=os.path.abspath("kernel.json"))
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel()
    client, messages = kernel.blocking_client(), []
    try:
        client.start_channels()
        client.wait_for_ready(60)
        cell = "from host import *\nresult = call(ignore='nope')\nshow(result)\nresult"
        reply = client.execute_interactive(cell, output_hook=messages.append, timeout=120)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    contents = [message["content"] for message in messages]
    assert reply["content"]["status"] == "ok", reply["content"]
    assert "".join(content.get("text", "") for content in contents) == "200 spawn\n"
    (shown,) = [content["data"] for content in contents if "data" in content]
    assert "200 new" in shown["text/html"]
    assert shown["text/plain"].startswith("Result(ok=True")


SURROUNDINGS = """
        import gc, logging, signal, psutil

        def surroundings():
            gc.collect()
            loggers = [logging.root, *logging.root.manager.loggerDict.values()]
            return {
                "signals": [signal.getsignal(number) for number in signal.valid_signals()],
                "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, []),
                "handlers": [handler for logger in loggers for handler in getattr(logger, "handlers", ())],
                "interpreter": (sys.getswitchinterval(), gc.isenabled(), gc.get_freeze_count(), os.getcwd()),
                "environment": dict(os.environ),
                "threads": threading.enumerate(),
                "children": psutil.Process().children(),
                "descriptors": psutil.Process().num_fds(),
                "temporary": os.listdir("temporary"),
            }

        def check_unchanged(before=surroundings()):
            changed = {name: now for name, now in surroundings().items() if now != before[name]}
            assert not changed, changed
"""


def test_the_functions_print_nothing_and_leave_nothing_behind():
    put("crawl.jl", [*urls(1, 2, 2), {}])
    program = """
        class Unreadable(list):
            def __iter__(self, *_):
                raise AssertionError("sys.argv was read")

            __getitem__ = __len__ = __iter__

        import warnings

        warnings.simplefilter("always", ResourceWarning)
        sys.argv = Unreadable()
        call(format=["csv", "parquet"])
        assert not call(inputs=[{"url": "1"}], hold=True).ok
        issuary.report("out/"), issuary.release("out/", accept=True), issuary.seen("out/", 1)
        issuary.snapshot("out/", to="now.csv", workers=1), issuary.read("crawl.jl", dry_run=True)
        assert issuary.dedupe("crawl.jl", id="url", drop="_change", workers=2).rejected == 1
        check_unchanged()
        assert starts and "shub_workflow" not in sys.modules
    """
    assert printed_by(SURROUNDINGS + program) == ""


@pytest.mark.parametrize("moment", ["reading", "publishing"])
def test_after_ctrl_c_nothing_is_left_and_the_next_call_delivers_each_change_once(moment):
    program = f"""
        def interrupt(moment):
            if moment == {moment!r} and is_armed:
                is_armed.clear()
                assert starts
                signal.raise_signal(signal.SIGINT)

        from issuary._sinks.folder import FolderSink

        def publish_unless_interrupted(sink, commit, staged, publish=FolderSink.publish):
            if staged:
                interrupt("publishing")
            publish(sink, commit, staged)

        issuary.changes(crawl(), to="out/", id="url", workers=1)
        is_armed = [True]
        FolderSink.publish = publish_unless_interrupted
        try:
            call(inputs=crawl(price=2), on_progress=lambda *_: interrupt("reading"))
        except KeyboardInterrupt:
            print("interrupted")
        check_unchanged()
        result = issuary.changes(crawl(price=2), to="out/", id="url", workers=1)
        print(result.ok, len(list(result.records())))
    """
    assert printed_by(SURROUNDINGS + program) == "interrupted\nTrue 5"
    assert sorted(written("out", "_change")) == ["changed"] * 5 + ["new"] * 200
