"""What a stage holds, stores and logs levels off, and its workers end with it."""

import gc
import gzip
import heapq
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import OUR_CODE, Declared, as_lines, head, head_path, in_cycles, put, run, script, urls, wait_for

from issuary._engine.blocks import cores
from issuary._limits import limits
from issuary._state.user_state import UserState


def test_a_damaged_input_is_not_held_in_memory():
    put("in/whole.jl", urls(1))
    for number in range(20):
        Path(f"in/{number}.jl.gz").write_bytes(gzip.compress(as_lines(urls(1, pad=os.urandom(250_000).hex())))[:-20])
    tracemalloc.start()
    try:
        issuer = run(Declared, parallel_workers=1)
        gc.collect()
        held = tracemalloc.take_snapshot().filter_traces(OUR_CODE)
    finally:
        tracemalloc.stop()
    assert issuer.stats.get_value("inputs/refused") == 20
    assert sum(trace.size for trace in held.traces if trace.size > 100_000 and "id_table" not in str(trace)) < 1_000_000


def test_ever_new_damaged_files_temporary_names_and_sources_level_off(log, monkeypatch):
    monkeypatch.setattr(limits, "sources_counted", 10)
    sizes = []

    def replace_the_inputs(issuer):
        cycle = len(sizes)
        lines = sum(record.levelname != "INFO" for record in log.records)
        sizes.append((head_path().stat().st_size, len(issuer.stats.get_stats()), len(issuer.totalcounters), lines))
        shutil.rmtree("in", ignore_errors=True)
        put(f"in/{cycle:02}.jl", [{"url": f"{cycle}-{n}", "source": f"{cycle}-{n}"} for n in range(10)])
        for number in range(10):
            put(f"in/{cycle:02}-{number}.jl.gz", []).write_bytes(b"\x1f\x8b")
            put(f"in/{cycle:02}-{number}.tmp", [])

    issuer = in_cycles(*[replace_the_inputs] * 44)
    assert all(late < 1.3 * early for early, late in zip(sizes[21], sizes[-1], strict=True)), sizes
    assert issuer.stats.get_value("urls/issued") == 430


def test_an_input_costs_nothing_for_committed_state_that_it_leaves_alone():
    def peak_bytes_with(entries):
        state = UserState()
        state.values["prices"] = {str(number): {"price": [number]} for number in range(entries)}
        state.savepoint()
        tracemalloc.start()
        state.values["prices"]["1"]["price"].append(2)
        state.values["prices"]["new"] = {"price": []}
        state.savepoint()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes_with(10_000) < 2 * peak_bytes_with(10)


CHANGES = [
    lambda state, held: state.update(a={"b": [1, {"c": 2}]}),
    lambda state, held: state.setdefault("a", {}).setdefault("b", []).append({"c": 1}),
    lambda state, held: state.get("a", {}).get("b", []).reverse(),
    lambda state, held: state.get("a", {}).get("b", []).insert(0, [3]),
    lambda state, held: [
        inner.update(c=len(state)) for inner in state.get("a", {}).get("b", []) if isinstance(inner, dict)
    ],
    lambda state, held: state.pop("a", None),
    lambda state, held: heapq.heappush(state.setdefault("heap", []), -len(state["heap"])),
    lambda state, held: [heapq.heappush(value, 0) for key, value in dict(state).items() if key == "heap"],
    lambda state, held: state.get("a", {}).clear(),
    lambda state, held: state.update(n=state.get("n", 0) + 1),
    lambda state, held: state.update(outer={"held": held}),
    lambda state, held: held.append(len(held)) if state.get("outer") else None,
]


@settings(max_examples=500)
@given(st.lists(st.tuples(st.lists(st.sampled_from(CHANGES), max_size=4), st.booleans()), max_size=8))
def test_committed_state_rolls_back_to_its_savepoint(inputs):
    state, held, saved = UserState(), [], {}
    for changes, counts in inputs:
        for change in changes:
            change(state.values, held)
        if counts:
            saved = json.loads(json.dumps(state.values))
            state.savepoint()
        else:
            state.rollback()
        assert json.loads(bytes(state.encoded())) == saved


def test_committed_state_keeps_what_a_hook_changes_through_its_own_reference():
    def on_start(self):
        self.committed_state["urls"] = self.urls = []

    put("in/a.jl", urls(1))
    put("in/b.jl", urls(2))
    run(Declared, on_start=on_start, adapt_input_item=lambda self, item: self.urls.append(item["url"]) or item)
    assert head()["committed_state"] == {"urls": ["1", "2"]}


def test_workers_end_with_their_killed_owner():
    put("in/a.jl", urls(1))
    owner = subprocess.Popen(
        script("""
            import pathlib, time
            from support import InWorkers, run
            run(InWorkers, adapt_input_item=lambda self, item: pathlib.Path("began").touch() or time.sleep(600))
        """)
    )
    wait_for(Path("began").exists)
    children = psutil.Process(owner.pid).children()
    owner.kill()
    owner.wait()
    assert len(children) == 2
    wait_for(lambda: not any(Path(f"/proc/{child.pid}/fd/0").exists() for child in children), "the workers' end")


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "150000 100000"}, 2),
        ({"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_number_of_workers_follows_a_cpu_quota(files, expected, monkeypatch):
    for name, content in {**files, "own": "0::/pod/job"}.items():
        put(Path("groups", name), [content.encode() + b"\n"])
    monkeypatch.setattr(cores, "CGROUPS", Path("groups"))
    monkeypatch.setattr(cores, "OWN_CGROUPS", Path("groups/own"))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    assert cores.usable_cores() == expected
