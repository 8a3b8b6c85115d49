"""Which ids a stage remembers, and for how long."""

import gc
import json
import os
import shutil
import time
import tracemalloc
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support import (
    OUR_CODE,
    Declared,
    Hooks,
    as_lines,
    each_front_end,
    head,
    head_path,
    in_cycles,
    names,
    put,
    remembering,
    run,
    urls,
    written,
)

from issuary.errors import ConfigurationError, StateError

DAY = 86_400


def dated(days_ago):
    return f"{datetime.now(UTC) - timedelta(days=days_ago):%Y%m%dT%H%M%S}.000000"


def feed(issuer_class, *values, argv=(), **attributes):
    """What one run over these ids writes. The output is then taken away, as a next stage would."""
    put("in/a.jl", urls(*values))
    run(issuer_class, *argv, **attributes)
    found = written()
    shutil.rmtree("out", ignore_errors=True)
    return found


@pytest.fixture
def clock(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr("time.time", lambda: now[0])
    return now


def test_without_days_a_clean_close_forgets():
    assert feed(Declared, 1) == ["1"]
    assert feed(Declared, 1) == ["1"]
    assert head()["ids"] == []
    assert names(head_path().with_name("ids")) == []


def test_without_days_an_early_stop_remembers():
    put("in/b.jl", urls(1, 2))
    assert feed(Declared, 1, max_inputs_per_loop=1) == ["1"]
    run(Declared)
    assert written() == ["2"]


@each_front_end
def test_with_days_the_history_outlives_the_output(front_end, tiny_limits):
    stage = remembering(front_end)
    for start in range(0, 100, 25):
        assert feed(stage, *range(start + 25)) == [str(n) for n in range(start, start + 25)]


@each_front_end
def test_a_dropped_repeat_does_not_renew_an_id(front_end, clock):
    stage, found = remembering(front_end), []
    for days in (0, 20, 10, 1):
        clock[0] += days * DAY
        found.append(feed(stage, "x", f"day {clock[0]}").count("x"))
    assert found == [1, 0, 0, 1]


def test_ids_expire_while_the_stage_runs(clock):
    def next_day(issuer):
        clock[0] += DAY
        put(f"in/{clock[0]}.jl", urls("daily"))

    in_cycles(*[next_day] * 21, base=remembering(Declared, days=5))
    assert written().count("daily") == 4


def test_after_90_days_with_a_window_of_30_the_state_has_levelled_off(buckets, clock):
    objects, figures = buckets.buckets["ours"], []

    def bytes_held():
        gc.collect()
        memory = tracemalloc.take_snapshot().filter_traces(OUR_CODE)
        return sum(trace.size for trace in memory.traces)

    def next_day(issuer):
        state = [stored for key, stored in objects.items() if key.startswith("final.state/")]
        for key in [key for key in objects if key.startswith("final/")]:
            del objects[key]
        # A snapshot is slow, and the first 30 days are not compared.
        figures.append((len(state), sum(len(s.content) for s in state), bytes_held() if len(figures) >= 30 else None))
        clock[0] += DAY
        for part in range(3):
            lines = as_lines(urls(*(f"{len(figures)} {part} {n}" for n in range(300))))
            buckets.put(
                "ours", f"in/{len(figures)}-{part}.jl", lines, {"x-amz-meta-issuary-batch": str(clock) + str(part)}
            )

    tracemalloc.start()
    try:
        stage = remembering(Declared, folders=["s3://ours/final"])
        in_cycles(*[next_day] * 90, base=stage, input_folder="s3://ours/in", output_folder="s3://ours/final")
    finally:
        tracemalloc.stop()
    for series in zip(*figures, strict=True):
        assert max(series[65:]) <= 1.15 * max(series[30:65])
    assert max(size for _, size, _ in figures) < 31 * 900 * 14.5 * 1.5


def test_the_guard():
    with pytest.raises(AssertionError, match="load_last_outputs"):
        run(Declared, LOAD_DELIVERED_IDS_DAYS=3)
    with pytest.raises(ConfigurationError, match="LOAD_DELIVERED_IDS_DAYS"):
        Declared([]).load_last_outputs(("out",))


def test_other_programs_batches_are_loaded_by_their_date():
    put(f"old/0_shop_{dated(1)}.jl.gz", [{"id": "recent", "source": "shop"}, {"no": "id"}])
    put(f"old/{dated(2)}.jl.gz", [{"id": "time first"}])
    put(f"old/0_shop_{dated(40)}.jl.gz", [{"id": "expired"}])
    put("old/undated.jl.gz", [{"id": "undated"}])
    os.utime(put("old/undated-old.jl.gz", [{"id": "undated and old"}]), (0, time.time() - 40 * DAY))
    put("in/a.jl", urls("recent", "time first", "expired", "undated", "undated and old"))
    issuer = run(remembering(Declared, folders=("out", "old")))
    assert written() == ["expired", "undated and old"]
    assert issuer.stats.get_value("urls/seen") == 5
    assert issuer.stats.get_value("urls/seen/shop") == 1


def test_loading_is_narrowed_by_prefix_pattern_and_fields():
    for name in ("1_a", "1_b", "2_a"):
        put(f"old/{name}_{dated(0)}.jl.gz", [{"key": name, "link": "second"}, {"link": f"{name} link"}])
    stage = remembering(Declared, folders=("old",), prefix="1_", basename_re=r"\d_a", id_field=("key", "link"))
    assert feed(stage, "1_a", "1_a link", "second", "1_b", "2_a") == ["second", "1_b", "2_a"]


def test_a_file_is_loaded_once_and_the_stages_own_never():
    stage = remembering(Declared)
    put(f"out/old_{dated(1)}.jl.gz", [{"id": "1"}])
    put("in/a.jl", urls(2))
    run(stage)
    for name in names("out"):
        Path("out", name).write_bytes(b"\x1f\x8b would fail a start")
    put("in/b.jl", urls(1, 2, 3))
    assert run(stage).stats.get_value("records/wrote") == 1


def test_a_file_that_cannot_be_loaded_stops_the_start():
    path = put(f"out/old_{dated(1)}.jl.gz", [{"id": "1"}])
    path.write_bytes(path.read_bytes()[:-5])
    put("in/a.jl", urls(1))
    with pytest.raises(StateError, match=path.name):
        run(remembering(Declared))
    assert names("in") == ["a.jl"]


def test_a_constructor_may_ask_and_add_without_writing():
    put(f"old/{dated(1)}.jl.gz", [{"id": "loaded"}])
    put("in/a.jl", urls("loaded", "added", "new"))
    issuer = remembering(Hooks, folders=("old",))([])
    issuer.seen.add("added")
    assert [text in issuer.seen for text in ("loaded", "added", "new")] == [True, True, False]
    assert names(".") == ["in", "old"]
    issuer.run()
    assert written() == ["new"]


def test_restart_forgets_for_good():
    stage = remembering(Declared)
    put("in/a.jl", urls(1, 2))
    run(stage)
    put("in/a.jl", urls(1))
    run(stage, "--restart")
    assert feed(stage, 1, 2) == ["1", "2", "1", "2"]


def test_changed_id_fields_are_refused():
    stage = remembering(Declared)
    feed(stage, 1)
    put("in/a.jl", urls(1, other="x"))
    with pytest.raises(ConfigurationError, match=r"come from url, not from other.*--restart"):
        run(stage, id_field="other")
    run(stage, "--restart", id_field="other")
    assert written(field="id") == ["x"]


def test_a_users_filter_is_asked_and_told_after_the_commit():
    class Filter(set):
        closed = False

        def add(self, item_id):
            assert head()["outbox"]
            super().add(item_id)

        def close(self):
            self.closed = True

    class Own(Declared):
        def __init__(self, argv):
            super().__init__(argv)
            self.seen = Filter({"known"})

        def process_input(self, inputsrc, args):
            return super().process_input(inputsrc, args) and inputsrc != "in/b.jl"

    put("in/a.jl", urls("known", 1, 1))
    put("in/b.jl", urls("declined"))
    issuer = run(Own)
    assert written() == ["1"]
    assert issuer.seen == {"known", "1"}
    assert issuer.seen.closed is True


def test_a_tree_that_is_moved_keeps_its_history(monkeypatch, tmp_path):
    Path("first").mkdir()
    monkeypatch.chdir("first")
    feed(remembering(Declared), 1)
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "second"))
    assert feed(remembering(Declared), 1, 2) == ["2"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: head_path().write_text(json.dumps(head() | {"format": 99})), "format 99.*Upgrade"),
        (lambda: head_path().write_text("{"), "head.json is damaged"),
        (lambda: shutil.rmtree(head_path().with_name("ids")), "is missing or cut short"),
    ],
)
def test_state_that_cannot_be_trusted_is_refused(damage, message):
    feed(remembering(Declared), 1)
    damage()
    with pytest.raises(StateError, match=message):
        feed(remembering(Declared), 1)
    assert names("in") == ["a.jl"]
