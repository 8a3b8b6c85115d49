"""Each storage operation fails in turn, while a second stage drains the output."""

import contextlib
import itertools
import os
import shutil
import threading
from collections import Counter
from pathlib import Path

import pytest
from support import (
    Declared,
    Hooks,
    head,
    head_path,
    names,
    output,
    put,
    rejected,
    remembering,
    run,
    urls,
    variant,
    written,
)

from issuary._engine.history.index import IdIndex
from issuary._engine.output.checkpoint import Checkpoint
from issuary._engine.output.publishing import Publisher
from issuary._engine.stage import Stage
from issuary._storage import local
from issuary._storage.local import LocalStore
from issuary.errors import IssuaryError, StageBusyError, StateError, StorageError

CHANGES = ("write", "adopt", "swap", "move", "delete", "sync")
READS = ("list_folder", "stat", "open", "read", "map", "lock", "being_written", "same_volume")
INPUTS = {
    "in/a.jl.gz": [*urls(1, 2, 1, 3, source="x"), b"bad line\n"],
    "in/b.jl.gz": urls(4, 2, source="y") + urls(5, 6, source="x"),
    "in/c.jl.gz": urls(3, 7, 4, source="y"),
}


def drain():
    run(Declared, input_folder="out", output_folder="final", dedupe=False, process_item=keep_as_it_is)


def keep_as_it_is(self, item, input_source):
    self.issue_item(item)


class Faults:
    """Fails the store's nth operation, before or after it takes effect. A crash fails all later ones too."""

    def __init__(self, monkeypatch):
        self.operations = ()
        self._inside = threading.local()
        self._draining = False
        for name in CHANGES + READS:
            monkeypatch.setattr(LocalStore, name, self._wrap(name, getattr(LocalStore, name)))

    def arm(self, operations, nth, after, crash):
        self.operations, self._nth, self._after, self._crash = operations, nth, after, crash
        self._numbers, self.fired = itertools.count(), False

    def _wrap(self, name, real):
        def operation(store, *args, **kwargs):
            if not self.operations or self._draining or getattr(self._inside, "store", False):
                return real(store, *args, **kwargs)
            dead = self.fired and self._crash
            due = name in self.operations and next(self._numbers) == self._nth
            self.fired = self.fired or due
            if dead or (due and not self._after):
                raise StorageError("injected")
            self._inside.store = True
            try:
                result = real(store, *args, **kwargs)
            finally:
                self._inside.store = False
            if name == "move" and Path(args[1]).parent.name == "out":
                # The next stage takes a batch the moment that it appears.
                shutil.move(args[1], f"taken/{len(names('taken'))}.jl.gz")
            if name == "move" and Path(args[1]).parent.name == "copy":
                shutil.move(args[1], f"copy/{len(names('copy'))}-taken.jl.gz")
            if due:
                raise StorageError("injected")
            return result

        return operation


def outcome(stage, faults=None, *fault):
    """What has come out of the chain once a run with the fault has been followed by a clean one."""
    for folder in ("in", "out", "out.state", "taken", "final", "final.state", "copy"):
        shutil.rmtree(folder, ignore_errors=True)
    os.mkdir("taken")
    for name, records in INPUTS.items():
        put(name, records)
    if faults:
        faults.arm(*fault)
        with contextlib.suppress(IssuaryError):
            run(stage)
        faults.operations = ()
        shutil.copytree("taken", "out", dirs_exist_ok=True)
        drain()
        for scratch in Path("out.state").glob("*/scratch"):
            shutil.rmtree(scratch)
    run(stage)
    drain()
    records = Counter((record["url"], record["input_source"]) for record in output("final"))
    copied = Counter((record["url"], record["input_source"]) for record in output("copy"))
    assert copied == (records if stage.copy_to else {})
    leftovers = [name for folder in ("staging", "carry") for name in names(head_path().with_name(folder))]
    return records, len(rejected()), head()["balance"], head()["committed_state"], names("in"), leftovers


def first_wrong_outcome(stage, faults, operations, after, crash):
    clean = outcome(stage)
    for nth in itertools.count():
        if (found := outcome(stage, faults, operations, nth, after, crash)) != clean:
            return nth, found, clean
        if not faults.fired:
            assert nth > 20
            return None
    raise AssertionError


def stage_of(front_end, dedupe):
    class Counting(front_end):
        default_filesize = 2
        commit_interval_secs = 0

        def process_input(self, inputsrc, args):
            self.committed_state["inputs"] = self.committed_state.get("inputs", 0) + 1
            return super().process_input(inputsrc, args)

    Counting.dedupe = dedupe
    return Counting


@pytest.mark.parametrize("front_end", [Declared, Hooks])
@pytest.mark.parametrize("dedupe", [True, False])
@pytest.mark.parametrize(
    ("operations", "after", "crash"),
    [(CHANGES + READS, False, False), (CHANGES, True, False), (CHANGES, True, True)],
    ids=["fails", "fails after taking effect", "crashes"],
)
def test_no_fault_loses_or_repeats_a_record(front_end, dedupe, operations, after, crash, monkeypatch):
    stage = stage_of(front_end, dedupe)
    records, rejects, _, state, left, leftovers = outcome(stage)
    assert records.total() == (7 if dedupe else 11)
    assert rejects == 1
    assert state == {"inputs": 3}
    assert left == []
    assert leftovers == []
    assert first_wrong_outcome(stage, Faults(monkeypatch), operations, after, crash) is None


def test_no_crash_loses_or_repeats_a_copy(monkeypatch):
    stage = variant(Declared, copy_to="copy", dedupe=False)
    assert first_wrong_outcome(stage, Faults(monkeypatch), CHANGES, True, True) is None


def publishing_first(real):
    def prepare(stage):
        head = real(stage)
        Publisher.publish(stage._publisher, head, stage._sink.publish)
        stage._publisher.publish = lambda head, to_sink: None
        return head

    return prepare


def retiring_first(real):
    def prepare(stage):
        stage._retire(list(stage.inputs.pending))
        return real(stage)

    return prepare


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (Stage, "_prepare", publishing_first),
        (Stage, "_prepare", retiring_first),
        (Checkpoint, "store", lambda real: lambda carry, batches: []),
        (IdIndex, "prepare", lambda real: lambda index: []),
    ],
    ids=["publish before commit", "retire before commit", "no carry", "no ids"],
)
def test_the_check_notices_a_broken_commit_order(owner, name, broken, monkeypatch):
    monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    _, found, clean = first_wrong_outcome(stage_of(Declared, True), Faults(monkeypatch), CHANGES, True, True)
    assert found[0] != clean[0]


def test_each_step_is_on_disk_before_the_next(monkeypatch):
    """A power cut keeps only what was synced, so the syncs must fall between the steps."""
    steps, paths = [], {}

    def spy(name, describe, module=os):
        real = getattr(module, name)

        def call(*args, **kwargs):
            result = real(*args, **kwargs)
            steps.append(describe(result, *args))
            return result

        monkeypatch.setattr(module, name, call)

    def place(path):
        path = Path(path)
        return path.name if path.is_dir() else f"file in {path.parent.name}"

    spy("open", lambda descriptor, path, *_: paths.update({descriptor: path}))
    spy("fsync", lambda _, descriptor: f"sync {place(paths[descriptor])}")
    spy("replace", lambda _, draft, path: Path(path).name)
    spy("rename_without_replacing", lambda _, old, new: f"move into {Path(new).parent.name}", local)
    spy("unlink", lambda _, path: f"delete from {Path(path).parent.name}")
    put("in/a.jl", urls(1))
    run(remembering(Declared), stage_name="stage")
    expected = [
        *("sync file in staging", "sync ids", "sync staging"),
        *("sync file in stage", "head.json", "sync stage"),
        *("sync file in staging", "sync staging"),
        *("move into out", "sync out", "sync staging"),
        *("move into in", "delete from in", "sync in", "head.json", "sync stage"),
    ]
    remaining = iter(steps)
    assert [step for step in expected if step not in remaining] == []


def test_a_writer_that_lost_its_claim_publishes_nothing():
    class Overtaken(Declared):
        def process_input(self, inputsrc, args):
            head_path().write_text(head_path().read_text().replace(head()["tokens"][-1], "another"))
            return super().process_input(inputsrc, args)

    put("in/a.jl", urls(1))
    with pytest.raises(StageBusyError, match="without publishing"):
        run(Overtaken)
    assert names("in") == ["a.jl"]
    assert names("out") == []


def interrupted_with_queued_records(**attributes):
    def die(self):
        raise SystemExit

    with pytest.raises(SystemExit):
        run(Declared, separate_output_by_source=False, on_close=die, **attributes)


def test_queued_records_and_their_keywords_survive_many_restarts():
    for number in range(40):
        put(f"in/{number:02}.jl", urls(0, number, search_keywords=[number]))
        interrupted_with_queued_records()
    assert len(head()["carry"]) <= 6
    wrapped = {"get_new_inputs": lambda self: Declared.get_new_inputs(self)}
    issuer = run(Declared, "--input-folder", os.path.abspath("in"), **wrapped)
    assert issuer.processed_count == 0
    assert written() == [str(number) for number in range(40)]
    assert output()[0]["search_keywords"] == list(range(40))
    assert names("in") == []


def test_restart_first_finishes_what_is_committed():
    put("in/a.jl", urls(1))
    interrupted_with_queued_records()
    put("in/b.jl", urls(1))
    run(Declared, "--restart")
    assert written(field="input_source") == ["in/a.jl", "in/b.jl"]


def test_a_lost_carry_stops_the_start_and_keeps_the_inputs():
    put("in/a.jl", urls(1))
    interrupted_with_queued_records()
    shutil.rmtree(head_path().with_name("carry"))
    with pytest.raises(StateError, match="missing or damaged"):
        run(Declared)
    assert names("in") == ["a.jl"]


def test_unfinished_state_that_nobody_claims_is_named(log):
    put("in/a.jl", urls(1))
    interrupted_with_queued_records(stage_name="old")
    run(Declared, input_folder="other")
    assert "stage_name = 'old'" in log.text


def test_a_hook_after_the_commit_that_fails_is_called_again():
    announced = []

    def announce(self, path):
        announced.append(path)
        assert len(announced) > 1

    put("in/a.jl", urls(1))
    with pytest.raises(AssertionError):
        run(Declared, on_published=announce)
    run(Declared, on_published=announce)
    assert announced == [f"out/{names('out')[0]}"] * 2
    assert written() == ["1"]
    assert names("in") == []
