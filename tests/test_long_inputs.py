"""An input that takes long is committed in parts, and a later run goes on from there."""

import gzip
import itertools
import subprocess
from pathlib import Path

import pytest
from support import (
    Declared,
    Hooks,
    Killed,
    as_lines,
    each_front_end,
    head,
    names,
    put,
    rejected,
    run,
    script,
    urls,
    variant,
    written,
)

from issuary._limits import limits
from issuary.errors import NoUsableInputError
from shub_workflow.issuer import IssuerScriptWithSCJobInput

RECORDS = 60


@pytest.fixture(autouse=True)
def every_input_takes_long(tiny_limits, monkeypatch):
    monkeypatch.setattr(limits, "commit_in_parts_after_secs", 0)
    monkeypatch.setattr(limits, "hook_step_secs", 1e-9)


def run_until_second_commit(stage, *argv):
    """Say whether it was killed there, rather than coming to its end first."""
    commits = itertools.count(1)

    def kill(step):
        if step == "committed" and issuer._stage_driver.ledger.balance.read and next(commits) == 2:
            issuer._loop_has_started = False
            raise Killed

    issuer = variant(stage, dedupe=False, commit_interval_secs=0, default_filesize=7)(list(argv))
    issuer._stage_driver.on_step = kill
    try:
        issuer.run()
    except Killed:
        return True
    return False


def runs_needed(stage, *argv):
    return next(count for count in range(1, 200) if not run_until_second_commit(stage, *argv))


@each_front_end
@pytest.mark.parametrize("name", ["a.jl", "a.jl.gz", "a.csv"])
def test_a_run_that_is_killed_again_and_again_finishes_its_input(front_end, name):
    numbers = [f"record {number}" for number in range(RECORDS)]
    lines = [b"url\n", *(f"{url}\n".encode() for url in numbers)] if "csv" in name else urls(*numbers)
    put(f"in/{name}", [*lines[:50], b"a,bad line\n", *lines[50:]])
    assert runs_needed(front_end) > 2
    assert written() == numbers
    assert [entry["line"] for entry in rejected()] == [51]
    assert head()["balance"]["read"] == RECORDS + 1
    assert names("in") == []


def test_a_job_is_read_on_from_its_position(cloud):
    class Consumer(IssuerScriptWithSCJobInput):
        output_folder = "out"

        def build_item_id(self, item):
            return item["url"]

    job = cloud.finished_job(urls(*range(600)), "plain")
    assert runs_needed(Consumer, "spider:plain") > 2
    assert written() == list(map(str, range(600)))
    assert "CONSUMED=True" in job.metadata.get("tags")


def test_an_input_that_is_damaged_at_its_end_gives_nothing():
    Path("in").mkdir()
    Path("in/a.jl.gz").write_bytes(gzip.compress(as_lines(urls(*range(5000))))[:-9])
    with pytest.raises(NoUsableInputError):
        run(Declared, commit_interval_secs=0, default_filesize=1)
    assert names("out") == []


def test_an_input_that_grows_after_a_kill_is_read_on():
    path = put("in/a.jl", urls(*range(RECORDS)))
    run_until_second_commit(Declared)
    with path.open("ab") as file:
        file.write(as_lines(urls(RECORDS)))
    run(Declared, dedupe=False)
    assert written() == list(map(str, range(RECORDS + 1)))


def test_an_input_stays_whole_where_the_script_may_gather_records():
    class Gathering(Hooks):
        def process_input(self, name, args):
            return super().process_input(name, args)

    put("in/a.jl", urls(*range(RECORDS)))
    run_until_second_commit(Gathering)
    assert head()["balance"]["read"] == RECORDS


def test_a_stop_keeps_the_part_that_was_read():
    put("in/a.jl", urls(*range(1000)))
    program = script("""
        import os, signal
        from issuary._limits import limits
        from support import Hooks, run
        limits.commit_in_parts_after_secs = 0
        run(Hooks, adapt_input_item=lambda self, item: item["url"] == "900" and os.kill(os.getpid(), 15) or item)
    """)
    subprocess.run(program, check=True)
    assert 0 < len(written()) < 900
    run(Hooks)
    assert written() == list(map(str, range(1000)))
