"""`run` with a source, a policy and a sink that the engine has never heard of: those of the architecture's recipes."""

import json
import re
import sqlite3
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from manual import PAGES, blocks
from support import ROOT, Killed, put, urls

import issuary
from issuary._engine.admission import Admission
from issuary._engine.parser import Parser
from issuary._engine.run import RunObserver, run
from issuary._sources.given_files import Given, GivenFiles
from issuary._stages.file_config import read_options
from issuary._stages.plan import id_fields_of, plan_of
from issuary._stages.settings import Settings
from issuary._storage import Stores
from shub_workflow.testing import CRASH_POINTS


@pytest.fixture(scope="module")
def recipes():
    names = {"__name__": __name__}
    for _, code in blocks(PAGES["docs/architecture.md"]):
        if re.match(r"# \w+\.py\n", code):
            exec(code, names)
    return SimpleNamespace(**names)


class Killer(RunObserver):
    """Kills a run the `nth` time that it passes a step."""

    def __init__(self, step, nth):
        self.step, self.nth, self.passed = step, nth, count(1)

    def reach(self, step):
        if step == self.step and next(self.passed) == self.nth:
            raise Killed


def run_into(sink, source, policy, *observers, **more):
    settings = Settings(
        output_folder="shop", id_field="sku", output_format="jl", default_filesize=2, commit_interval_secs=0, **more
    )
    config = plan_of(settings, settings, source, Stores()).config
    return run(config, source, Parser(id_fields_of(settings).of), policy, sink, observers)


def skus_in_table():
    with closing(sqlite3.connect("shop.db")) as database:
        return [json.loads(line)["sku"] for (line,) in database.execute("SELECT line FROM products")]


def letters():
    """The last batch of each stays open over a commit, and each repeats a record of the one before."""
    return {str(day): [{"sku": sku} for sku in range(max(0, 5 * day - 1), 5 * day + 5)] for day in range(3)}


def after_a_kill(recipes, kind_of_sink, step, nth):
    """Kill a run, and the next one at once, and let a third finish. The sink has steps of its own."""
    mailbox, killer = letters(), Killer(step, nth)

    class Sink(kind_of_sink):
        def publish(self, commit, staged):
            killer.reach("before the transaction")
            super().publish(commit, staged)
            killer.reach("after the transaction")

    with pytest.raises(Killed):
        run_into(Sink(), recipes.Mailbox(mailbox), recipes.KeepFirstAndSales(), killer)
    killer = Killer(step, 1)
    with suppress(Killed):
        run_into(Sink(), recipes.Mailbox(mailbox), recipes.KeepFirstAndSales(), killer)
    run_into(kind_of_sink(), recipes.Mailbox(mailbox), recipes.KeepFirstAndSales())
    assert mailbox == {}
    assert not list(Path("shop.state").glob("*/staging/*"))
    return skus_in_table()


@pytest.mark.parametrize("nth", [1, 2, 3, 4])
@pytest.mark.parametrize("step", [*CRASH_POINTS, "before the transaction", "after the transaction"])
def test_a_new_sink_gets_each_record_once_wherever_the_stage_is_killed(recipes, step, nth):
    assert after_a_kill(recipes, recipes.TableSink, step, nth) == list(range(15))


def test_a_sink_that_forgets_its_commits_is_found_out(recipes):
    numbers = count()

    class Forgetful(recipes.TableSink):
        def publish(self, commit, staged):
            super().publish(commit._replace(number=next(numbers)), staged)

    assert len(after_a_kill(recipes, Forgetful, "after the transaction", 1)) > 15


def test_a_sink_that_is_down_fails_the_run_and_the_next_one_catches_up(recipes):
    class Down(recipes.TableSink):
        def publish(self, commit, staged):
            raise issuary.errors.StorageError("The server is down.")

    mailbox = letters()
    with pytest.raises(issuary.errors.StorageError):
        run_into(Down(), recipes.Mailbox(mailbox), recipes.KeepFirstAndSales())
    assert len(mailbox) == 3
    report = run_into(recipes.TableSink(), recipes.Mailbox(mailbox), recipes.KeepFirstAndSales())
    assert (skus_in_table(), report.balance.read) == (list(range(15)), 12)


@pytest.mark.parametrize("way", [{}, {"explode_input_items": "[@]"}, {"output_types": {"sku": "int"}}], ids=str)
def test_a_new_policy_gets_its_key_column_from_either_parser(recipes, way):
    source = recipes.Mailbox({"a": [{"sku": 1}, {"sku": 1}, {"sku": 1, "on_sale": True}, {"sku": 2, "on_sale": 1}]})
    report = run_into(recipes.TableSink(), source, recipes.KeepFirstAndSales(), **way)
    assert (skus_in_table(), report.balance.duplicates) == ([1, 1, 2], 1)


def test_an_observer_never_sees_the_stage_out_of_date(recipes):
    seen = []

    class Looking(RunObserver):
        def start(self, run):
            self.run = run

        def after_input(self):
            seen.append((self.run.stage.ledger.balance.read, len(self.run.stage.ids)))

    for number in range(5):
        put(f"in/{number}.jl", [{"sku": number}, {"sku": 0}])
    source = GivenFiles(Stores(), read_options(Settings(), None), Given(["in"]), [], has_stamps=False, replays=False)
    run_into(recipes.TableSink(), source, recipes.KeepFirstAndSales(), Looking())
    assert seen == [(2, 1), (4, 2), (6, 3), (8, 4), (10, 5)]


@pytest.mark.parametrize("function", [issuary.dedupe, issuary.changes])
def test_small_inputs_are_admitted_together(function, monkeypatch):
    admitted, real = [], Admission._admit
    monkeypatch.setattr("issuary._engine.admission._LONGEST_WAIT_SECS", 3600)
    monkeypatch.setattr(Admission, "_admit", lambda *arguments: admitted.append(len(arguments[2])) or real(*arguments))
    for day in range(2):
        for number in range(50):
            put(f"in/{day}/{number}.jl", urls(number, day=day))
        assert function(f"in/{day}", to="out", id="url").read == 50
    assert len([inputs for inputs in admitted if inputs > 40]) == 2


def test_the_engine_names_neither_changes_nor_keywords():
    their_words = re.compile(r"(?i:keyword|tracks_changes|known records|tracker)|\b(_change|_previous|CHANGE)\b")
    paths = list((ROOT / "src" / "issuary" / "_engine").rglob("*.py"))
    assert paths
    assert [path.name for path in paths if their_words.search(path.read_text())] == []
