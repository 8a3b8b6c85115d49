"""Real processes, killed at random moments."""

import contextlib
import os
import random
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from support import ISSUARY, batches, names, output, put, script, urls, wait_for, written

STAGE = """
    import support
    from issuary._limits import limits

    limits.block_bytes, limits.encoded_piece_bytes, limits.spool_bytes = 20_000, 2000, 50_000
    limits.backlog_for_workers = 0
    stage = support.variant(
        getattr(support, sys.argv[1]), dedupe=sys.argv[2] == "True", parallel_outputs=3, default_filesize=150,
        commit_interval_secs=1e-9, parallel_workers=2 if sys.argv[1] != "Hooks" else None,
        copy_to="copy" if sys.argv[1:] == ["InWorkers", "False"] else (),
    )([])
    print("ready", flush=True)
    stage.run()
"""
DRAIN = """
    import support

    class Drain(support.Declared):
        input_folder, output_folder, loop_mode = "out", "final", 0.01

        def process_item(self, item, input_source):
            self.issue_item(item)

    Drain([]).run()
"""


def make_inputs(files, size):
    rng, records = random.Random(5), []
    for number in range(files):
        file = [{"url": str(rng.randrange(files * size)), "n": number * size + n, "day": n % 2} for n in range(size)]
        put(f"in/{number:03}.jl.gz", file)
        records += file
    first_of_each = {record["url"]: record["n"] for record in reversed(records)}
    return Counter(record["n"] for record in records), Counter(first_of_each.values())


def numbers_in(folder):
    return Counter(record["n"] for record in output(folder))


@pytest.mark.parametrize("front_end", ["Declared", "Hooks", "InWorkers"])
@pytest.mark.parametrize("dedupe", [True, False])
def test_an_issuer_under_fire(front_end, dedupe):
    everything, distinct = make_inputs(files=30, size=200)
    command, rng, kills = [*script(STAGE), front_end, str(dedupe)], random.Random(front_end), 0
    drain = subprocess.Popen(script(DRAIN, "drain.py"))
    try:
        while True:
            waiting = len(names("in"))
            with subprocess.Popen(command, stdout=subprocess.PIPE) as stage:
                stage.stdout.readline()
                # Every other run gets somewhere first, so the test ends however slow the machine is.
                if kills % 2:
                    wait_for(lambda: len(names("in")) < waiting or stage.poll() is not None)  # noqa: B023
                time.sleep(rng.uniform(0, 0.03))
                stage.send_signal(rng.choice([signal.SIGKILL] * 4 + [signal.SIGTERM]))
            assert stage.returncode in (0, -signal.SIGKILL, -signal.SIGTERM)
            kills += 1
            if not names("in"):
                break
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        wait_for(lambda: not names("out"))
    finally:
        drain.terminate()
    assert drain.wait() == 0
    assert kills > 1
    assert numbers_in("final") == (distinct if dedupe else everything)
    assert numbers_in("copy") == (everything if (front_end, dedupe) == ("InWorkers", False) else {})


def test_the_command_under_fire():
    _, distinct = make_inputs(files=30, size=3000)
    command = [ISSUARY, "dedupe", "in", "--to", "out", "--id", "url", "--slots", "3", "--batch-size", "200"]
    command += ["--copy-to", "copy", "--name", "{record[day]}_{slot}_{timestamp}"]
    rng, head = random.Random(1), Path("out.state/dedupe/head.json")
    for _ in range(8):
        before = head.exists() and head.read_bytes()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            wait_for(lambda: head.exists() and head.read_bytes() != before)  # noqa: B023
            time.sleep(rng.uniform(0, 0.3))
            process.kill()
        assert numbers_in("out") <= distinct
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert numbers_in("out") == distinct
    assert numbers_in("copy") == distinct
    assert {(name[0], record["day"]) for name, batch in batches().items() for record in batch} == {("0", 0), ("1", 1)}


STUCK = """
    import os, time, support

    class Stuck(support.variant(getattr(support, sys.argv[1]), loop_mode=600)):
        def build_item_id(self, item):
            if item["url"] == "stuck" and not os.path.exists("stuck"):
                open("stuck", "w").close()
                time.sleep(600)
            return item["url"]

        def on_close(self):
            super().on_close()
            print("closed")

    Stuck([]).run()
"""


@pytest.mark.parametrize("front_end", ["Hooks", "InWorkers"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_in_mid_file_and_in_the_sleep_closes_cleanly(front_end, number):
    def stop_once(condition):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*script(STUCK), front_end], start_new_session=True, **pipes) as stage:
            try:
                wait_for(condition)
                os.killpg(stage.pid, number)
                assert stage.communicate(timeout=60) == (b"closed\n", b"")
                assert stage.returncode == 0
            finally:
                stage.kill()

    put("in/a.jl", urls(1, 2))
    put("in/b.jl", urls(2, 3, "stuck", 4))
    stop_once(lambda: Path("stuck").exists())
    assert "b.jl" in names("in")
    assert written() == (["1", "2"] if names("in") == ["b.jl"] else [])
    stop_once(lambda: not names("in"))
    assert written() == ["1", "2", "3", "stuck", "4"]


def test_workers_end_with_their_owner_and_a_lost_worker_loses_nothing():
    put("in/a.jl", urls(1, "stuck"))
    with subprocess.Popen([*script(STUCK), "InWorkers"], stderr=subprocess.PIPE) as stage:
        wait_for(lambda: Path("stuck").exists())
        for worker in psutil.Process(stage.pid).children():
            worker.kill()
        assert b"ended unexpectedly" in stage.communicate(timeout=60)[1]
    with subprocess.Popen([*script(STUCK), "InWorkers"]) as stage:
        wait_for(lambda: not names("in"))
        workers = psutil.Process(stage.pid).children()
        stage.kill()

    def has_ended(worker):
        with contextlib.suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    wait_for(lambda: all(map(has_ended, workers)))
    assert len(workers) == 2
    assert written() == ["1", "stuck"]
