"""What each override means."""

import contextlib
import csv
import datetime
import decimal
import json
import os
from pathlib import Path

import pytest
from support import (
    Declared,
    Hooks,
    InWorkers,
    batches,
    counts,
    head,
    in_cycles,
    names,
    output,
    put,
    rejected,
    run,
    urls,
    written,
)

from issuary.errors import ConfigurationError, HookError, IssuaryError
from shub_workflow.issuer import IssuerItem, IssuerScript, IssuerScriptWithFileSystemInput


def test_the_order_of_the_calls():
    calls = []
    order = """get_new_inputs process_input explode_input_record adapt_input_item process_item build_item_id issue_item
        get_output_slot_for_item enqueue_item add_item_to_queue get_filesize_from_item send_file
        compute_destination_filename write_items_file on_published remove_inputs""".split()  # noqa: SIM905

    def spy(name):
        def hook(self, *args):
            calls.append(name)
            return getattr(super(type(self), self), name)(*args)

        return hook

    put("in/a.jl", urls(1))
    run(Hooks, default_filesize=1, **{name: spy(name) for name in order})
    assert calls == order
    assert written() == ["1"]


@pytest.mark.parametrize("base", [Hooks, InWorkers])
def test_filtering_and_adding_are_counted(base):
    class Picky(base):
        def process_item(self, item, input_source):
            self.stats.inc_value("mine")
            for copy in range(item["copies"]):
                item["url"] += str(copy)
                super().process_item(item, input_source)

    put("in/a.jl", urls("a", copies=0) + urls("b", copies=3) + urls("c", copies=1))
    issuer = run(Picky)
    assert written() == ["b0", "b01", "b012", "c0"]
    assert counts(issuer) == {"read": 3, "created": 2, "filtered": 1, "written": 4}
    assert issuer.stats.get_value("mine") == 3


def test_hooks_see_the_effect_of_the_records_before():
    observed = {}

    class Watching(Hooks):
        def process_item(self, item, input_source):
            if item["url"] == "look":
                queue = self.items_queue[None][""]
                observed.update(queue_length=len(queue), queued_ids=list(queue), queued_url=queue["2"]["url"])
                observed.update(processed=self.processed_count, is_seen="1" in self.seen)
                observed.update(duplicates=self.stats.get_value("urls/dupes"))
            super().process_item(item, input_source)

    put("in/a.jl", urls(1, 2, 1, "look", 2, 3))
    run(Watching)
    assert observed["processed"] == 3
    assert observed["is_seen"]
    assert observed["queue_length"] == 2
    assert observed["queued_ids"] == ["1", "2"]
    assert observed["queued_url"] == "2"
    assert observed["duplicates"] == 1
    assert written() == ["1", "2", "look", "3"]


def test_exploding():
    put("in/a.jl", [{"page": {"items": [*urls(1, 2), {"no": "id"}]}}, {"page": {}}, {"page": {"items": urls(2)}}])
    issuer = run(Declared, explode_input_items="page.items")
    assert output() == [{"url": url, "input_source": "in/a.jl", "id": url} for url in "12"]
    assert counts(issuer) == {"read": 3, "created": 2, "written": 2, "duplicates": 1, "filtered": 1, "rejected": 1}
    assert [(entry["line"], entry["piece"]) for entry in rejected()] == [(1, 3)]


def test_an_input_that_explodes_into_nothing_is_named(log):
    put("in/a.jl", urls(1, 2))
    assert counts(run(Declared, explode_input_items="misspelt")) == {"read": 2, "filtered": 2}
    assert "in/a.jl gave no items" in log.text


def test_values_that_hooks_add():
    extras = {"a": datetime.datetime(2027, 1, 2, 3, 4), "b": decimal.Decimal("1.10"), "c": {1}, "d": object()}
    put("in/a.jl", [*urls(*"abcd"), {"url": "d", "plain": True}])
    run(Hooks, adapt_input_item=lambda self, item: item if "plain" in item else item | {"x": extras[item["url"]]})
    assert [record.get("x") for record in output()] == ["2027-01-02T03:04:00", "1.10", [1], None]
    assert [(entry["line"], "type object" in entry["reason"]) for entry in rejected()] == [(4, True)]


@pytest.mark.parametrize("base", [Hooks, InWorkers])
def test_a_hook_that_raises_costs_its_record_and_is_logged_once(base, log):
    put("in/a.jl", urls(1, "x", 2, "y", 3))
    run(base, build_item_id=lambda self, item: int(item["url"]))
    assert written(field="id") == ["1", "2", "3"]
    assert [entry["original"] for entry in rejected()] == ['{"url": "x"}', '{"url": "y"}']
    assert log.text.count("Traceback") == 1


def test_trouble_with_the_disk_in_a_hook_is_not_blamed_on_a_record():
    put("in/a.jl", urls(1))
    with pytest.raises(FileNotFoundError):
        run(Hooks, adapt_input_item=lambda self, item: Path("missing").read_text())
    assert names("in") == ["a.jl"]
    assert rejected() == []


def test_one_item_in_several_slots_batched_by_hand():
    class Fanning(Hooks):
        def issue_item(self, item):
            for slot in "ab":
                item["slot"] = slot
                self.enqueue_item(item, slot)
            for slot, by_source in self.items_queue.items():
                for source, queue in by_source.items():
                    if len(queue) == 2:
                        self.send_file(slot, source)

    put("in/a.jl", urls(1, 2, 1, 3))
    issuer = run(Fanning)
    found = [(name[0], [record["url"] + record["slot"] for record in records]) for name, records in batches().items()]
    assert found == [("a", ["1a", "2a"]), ("a", ["3a"]), ("b", ["1b", "2b"]), ("b", ["3b"])]
    assert counts(issuer) == {"read": 4, "created": 3, "written": 6, "duplicates": 1}


def test_batch_sizes_by_item():
    put("in/a.jl", urls(1, 2, source="a") + urls(3, 4, source="b"))
    run(Hooks, get_filesize_from_item=lambda self, item: 1 if item["source"] == "a" else 5)
    assert [len(records) for records in batches().values()] == [1, 1, 2]


@pytest.mark.parametrize("base", [Declared, Hooks])
def test_a_scripts_own_format_is_staged_and_then_published(base):
    class Delivery(base):
        def compute_destination_filename(self, output_slot, source):
            return os.path.join(self.output_folder, "day", "all.csv")

        def write_items_file(self, items, destfile):
            assert os.path.basename(destfile) == "all.csv"
            with open(destfile, "w") as file:
                csv.writer(file, lineterminator=";").writerows([item["url"]] for item in items)
            Path(destfile + ".done").touch()
            assert not Path("out").exists()
            return 2

    put("in/a.jl", urls(1, 2))
    assert counts(run(Delivery)) == {"read": 2, "written": 2}
    assert names("out/day") == ["all.csv", "all.csv.done"]
    assert Path("out/day/all.csv").read_text() == "1;2;"


def test_stripping_fields_through_the_base_writer():
    class Stripping(Declared):
        def write_items_file(self, items, destfile):
            return super().write_items_file(({"url": item["url"]} for item in items if item["url"] != "2"), destfile)

    put("in/a.jl", urls(1, 2))
    assert counts(run(Stripping)) == {"read": 2, "written": 1, "filtered": 1}
    assert output() == urls(1)


def test_a_writer_that_fails_stops_the_stage_even_if_a_hook_swallows_the_error():
    class Careless(Hooks):
        default_filesize = 1

        def process_item(self, item, input_source):
            with contextlib.suppress(Exception):
                super().process_item(item, input_source)

        def write_items_file(self, items, destfile):
            raise KeyError("price")

    put("in/a.jl", urls(1, 2))
    with pytest.raises(IssuaryError):
        run(Careless)
    with pytest.raises(HookError, match="write_items_file raised KeyError"):
        run(Careless, process_item=Hooks.process_item)
    assert names("in") == ["a.jl"]
    assert names("out") == []
    assert rejected() == []


@pytest.mark.usefixtures("tiny_limits")
@pytest.mark.parametrize("base", [Declared, Hooks])
def test_an_input_that_is_declined_leaves_no_trace(base):
    class Declining(base):
        default_filesize = 30

        def process_input(self, inputsrc, args):
            self.committed_state.setdefault("inputs", []).append(inputsrc)
            return super().process_input(inputsrc, args) and inputsrc != "in/b.jl"

    put("in/a.jl", urls(*range(20)))
    put("in/b.jl", urls(*range(100), search_keywords=["from b"]))
    put("in/c.jl", urls(*range(15, 40)))
    issuer = run(Declining)
    assert [(record["url"], record["input_source"], len(record)) for record in output()] == [
        (str(n), "in/a.jl" if n < 20 else "in/c.jl", 3) for n in range(40)
    ]
    assert counts(issuer) == {"read": 45, "written": 40, "duplicates": 5}
    assert names("in") == ["b.jl"]
    assert issuer.committed_state == {"inputs": ["in/a.jl", "in/c.jl"]}


def test_an_input_that_an_override_skips_does_not_disturb_those_read_ahead(tiny_limits):
    class Skipping(Declared):
        def process_input(self, inputsrc, args):
            return inputsrc != "in/1.jl" and super().process_input(inputsrc, args)

    for number in range(4):
        put(f"in/{number}.jl", urls(*range(3 * number, 3 * number + 5), padding="." * 20))
    run(Skipping)
    assert written() == [str(n) for n in range(14) if n != 5]


def test_an_override_that_raises_stops_the_stage_after_the_inputs_before():
    class Failing(Hooks):
        def process_input(self, inputsrc, args):
            super().process_input(inputsrc, args)
            if inputsrc == "in/b.jl":
                raise LookupError
            return True

    put("in/a.jl", urls(1))
    put("in/b.jl", urls(1, 2))
    with pytest.raises(LookupError):
        run(Failing)
    assert written() == ["1"]
    assert names("in") == ["b.jl"]
    run(Hooks)
    assert written() == ["1", "2"]


def test_committed_state_outlives_the_run():
    class Pairing(Hooks):
        def process_item(self, item, input_source):
            if (held := self.committed_state.pop("held", None)) is None:
                self.committed_state["held"] = item["url"]
            else:
                super().process_item({"url": held + item["url"]}, input_source)

    put("in/a.jl", urls(1, 2, 3))
    run(Pairing)
    put("in/b.jl", urls(4))
    run(Pairing)
    assert written() == ["12", "34"]


def test_committed_state_refuses_what_would_come_back_changed():
    put("in/a.jl", urls(1))
    with pytest.raises(ConfigurationError, match=r"committed_state\['a'\]\[0\] is of type set"):
        run(Hooks, adapt_input_item=lambda self, item: self.committed_state.update(a=[{1}]) or item)
    assert names("in") == ["a.jl"]


def test_hooks_in_workers_run_elsewhere_and_may_not_touch_the_queues():
    put("in/a.jl", urls(1))
    run(InWorkers, adapt_input_item=lambda self, item: item | {"pid": os.getpid()})
    assert written(field="pid") != [os.getpid()]
    put("in/b.jl", urls(2))
    with pytest.raises(ConfigurationError, match="parallel_workers"):
        run(InWorkers, build_item_id=lambda self, item: self.processed_count)


def test_hooks_can_be_called_without_run():
    put("in/a.jl", urls(1, 1))
    issuer = Hooks([])
    issuer.on_start()
    assert issuer.process_input("in/a.jl", ())
    assert issuer.pending_inputs_to_remove == {"in/a.jl": {(None, "")}}
    issuer.on_close()
    assert written() == ["1"]
    assert names("in") == []


class Item(IssuerItem):
    url: str


class OwnInputs(IssuerScript[Item, tuple[list]]):
    output_folder = "out"
    id_field = "url"

    def get_new_inputs(self):
        for name, records in self.waiting.items():
            yield name, (records,)

    def process_input(self, name, args):
        for record in json.loads(json.dumps(args[0])):
            self.process_item(record, name)
        return True

    def remove_inputs(self, names):
        assert len(output()) >= 2
        for name in names:
            del self.waiting[name]


def test_a_direct_subclass_has_its_own_inputs():
    waiting = {"x": [*urls(1, 2), {"no": "id"}], "y": urls(2, 3)}
    issuer = run(OwnInputs, waiting=waiting, commit_interval_secs=0, default_filesize=2)
    assert written() == ["1", "2", "3"]
    assert written(field="input_source") == ["x", "x", "y"]
    assert waiting == {}
    assert counts(issuer) == {"read": 5, "written": 3, "duplicates": 1, "rejected": 1}
    assert [(entry["input"], entry["line"]) for entry in rejected()] == [("x", None)]


def test_a_script_with_no_id_or_no_folder_is_told_so():
    with pytest.raises(ConfigurationError, match="Set id_field, or define build_item_id"):
        run(Declared, id_field=None)
    with pytest.raises(ConfigurationError, match="--input-folder"):
        run(IssuerScriptWithFileSystemInput, output_folder="out", id_field="url")


def test_looking_at_the_pending_inputs_retires_nothing():
    class Looking(OwnInputs):
        def process_input(self, name, args):
            self.pending_inputs_to_remove[name].add((None, ""))
            self.pending_inputs_to_remove[name] = set()
            return False

    waiting = {"x": urls(1)}
    assert run(Looking, waiting=waiting).pending_inputs_to_remove == {}
    assert list(waiting) == ["x"]


def test_what_remove_inputs_notes_is_committed_with_the_retirement():
    def note(self, names):
        self.committed_state["retired"] = names

    def die(self):
        assert head()["done"] == []
        assert head()["committed_state"] == {"retired": ["x"]}
        raise SystemExit

    def cycle(self):
        OwnInputs.workflow_loop(self)
        die(self)

    with pytest.raises(SystemExit):
        run(OwnInputs, waiting={"x": urls(1)}, remove_inputs=note, workflow_loop=cycle)


def test_a_record_whose_hook_raises_late_is_not_both_rejected_and_written():
    class Late(Hooks):
        def process_item(self, item, input_source):
            super().process_item(item, input_source)
            item["price"]

    put("in/a.jl", urls(1) + urls(1, price=5))
    with pytest.raises(HookError, match="already queued"):
        run(Late, get_filesize_from_item=lambda self, item: 10)
    assert names("in") == ["a.jl"]
    assert names("out") == []
    assert counts(run(Late)) == {"read": 2, "rejected": 1, "written": 1}
    assert written(field="price") == [5]


def test_a_hook_may_change_the_slot_from_record_to_record():
    put("in/a.jl", urls("a", "b"))
    run(Hooks, adapt_input_item=lambda self, item: setattr(self, "output_slot", item["url"]) or item)
    assert [(name[0], records[0]["url"]) for name, records in batches().items()] == [("a", "a"), ("b", "b")]


def test_a_scripts_own_reader_gets_files_of_any_format():
    def read_words(self, name, args):
        for word in Path(name).read_text().split():
            self.process_item({"url": word}, name)
        return True

    put("in/words.txt", [b"one two"])
    run(Declared, process_input=read_words)
    assert written() == ["one", "two"]


def test_a_name_that_no_file_can_have_is_refused_before_it_is_committed():
    put("in/a.jl", urls(1, source="s" * 300))
    with pytest.raises(ConfigurationError, match="Shorten it"):
        run(Declared, compute_destination_filename=lambda *_: "out/" + "n" * 300)
    run(Declared, compute_destination_filename=lambda self, slot, source: f"out/{source}.jl.gz")
    assert written() == ["1"]


def test_a_retirement_that_broke_off_is_finished_by_the_next_run():
    class Files(OwnInputs):
        fails_on = None

        def get_new_inputs(self):
            self.folder = "in"
            return [(name, (urls(name),)) for name in names("in")]

        def remove_inputs(self, inputs):
            for name in inputs:
                if name == self.fails_on:
                    raise ConnectionError
                self.fshelper.rm_file(f"{self.folder}/{name}")

    for name in "abc":
        put(f"in/{name}", [])
    with pytest.raises(ConnectionError):
        run(Files, fails_on="b")
    put("in/d", [])
    run(Files)
    assert written() == ["a", "b", "c", "d"]
    assert names("in") == []


def test_a_name_that_is_used_again_does_not_end_the_run_early():
    chunks = [urls(1), urls(2), urls(3)]

    class Queue(OwnInputs):
        loop_mode, close_on_no_inputs, min_wait_time_secs_to_flush_stopped_spiders = 0.001, True, 999

        def get_new_inputs(self):
            return [("queue", ())] if chunks else []

        def process_input(self, name, args):
            return super().process_input(name, (chunks.pop(0),))

        def remove_inputs(self, inputs):
            pass

    run(Queue)
    assert written() == ["1", "2", "3"]


def test_a_queues_views_have_a_length():
    def look(issuer):
        queue = issuer.items_queue[None][""]
        assert len(queue.values()) == 2
        assert len(queue.items()) == 2
        assert [item["url"] for item in queue.values()] == ["1", "2"]

    put("in/a.jl", urls(1, 2))
    in_cycles(look, separate_output_by_source=False)


@pytest.mark.parametrize("base", [Declared, OwnInputs])
def test_a_missing_folder_to_retire_to_fails_every_run(base):
    def archive(self, inputs):
        for name in inputs:
            os.rename(name, "archive/a.jl")

    put("in/a.jl", urls(1))
    for _ in range(3):
        with pytest.raises(FileNotFoundError):
            run(base, waiting={"in/a.jl": urls(1)}, remove_inputs=archive, dedupe=False)
    assert written() == ["1"]
