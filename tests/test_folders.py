"""Which files a stage takes, and when it lets go of them."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support import (
    Declared,
    as_lines,
    batches,
    counts,
    head,
    in_cycles,
    names,
    put,
    rejected,
    remembering,
    run,
    urls,
    variant,
    written,
)

from issuary._storage import open_files
from issuary.errors import ConfigurationError, StageBusyError


def test_a_slot_takes_only_its_own_files():
    for name in ("1_a", "10_a", "2_a"):
        put(f"in/{name}.jl", urls(name))
    run(Declared, "--input-slot", "1")
    assert written() == ["1_a"]
    assert names("in") == ["10_a.jl", "2_a.jl"]


def test_options_replace_the_folders():
    put("here/a.jl", urls(1))
    run(Declared, "--input-folder", "here", "--output-folder", "there")
    assert written("there") == ["1"]


def test_a_scripts_own_options_win():
    class Own(Declared):
        def add_argparser_options(self):
            super().add_argparser_options()
            self.argparser.add_argument("--output-folder", type=int)
            self.argparser.add_argument("input_slot")
            self.argparser.add_argument("--restart", nargs=2)

    put("in/a.jl", urls(1))
    issuer = run(Own, "x", "--output-folder", "5", "--restart", "a", "b")
    assert issuer.args.output_folder == 5
    assert issuer.input_slot is None
    assert written() == ["1"]


def test_what_is_no_input_is_left_alone_and_mentioned_once(log):
    for name in ("README", "_SUCCESS", ".a.jl", "a.jl.tmp", "sub/a.jl"):
        put(f"in/{name}", urls(name))
    put("in/b.gz", urls("gzip")).rename("in/no-extension")
    put("in/C.JSONL", urls("upper"))
    in_cycles(lambda _: None, lambda _: None)
    assert written() == ["upper", "gzip"]
    assert len(os.listdir("in")) == 5
    assert log.text.count("is left alone") == 5


def test_processed_files_are_moved_and_overwrite_nothing():
    for number in (1, 2):
        put("in/a.jl", urls(number))
        issuer = run(Declared, processed_folder="done")
    assert names("done") == ["a-2.jl", "a.jl"]
    assert issuer.stats.get_value("inputs/moved") == 1
    Path("done/a.jl").rename("in/a.jl")
    run(Declared, processed_folder="done")
    assert written() == ["1", "2", "1"]


def test_an_input_stays_until_its_last_record_is_published():
    def check(issuer):
        assert written() == ["1", "2"]
        assert names("in") == ["b.jl"]
        assert issuer.pending_inputs_to_remove == {"in/b.jl": {(None, "")}}

    put("in/a.jl", urls(1))
    put("in/b.jl", urls(2, 3))
    issuer = in_cycles(check, check, default_filesize=2, separate_output_by_source=False)
    assert counts(issuer) == {"read": 3, "written": 3}
    assert names("in") == []


def test_with_no_project_a_partial_batch_waits_only_for_the_grace_time(monkeypatch):
    now, sizes = [1e9], []
    monkeypatch.setattr("time.time", lambda: now[0])

    def step(_):
        sizes.append(len(written()))
        now[0] += 40

    put("in/a.jl", urls(1, source="shop"))
    in_cycles(step, step, step, min_wait_time_secs_to_flush_stopped_spiders=60)
    assert sizes == [0, 0, 1]


def test_max_inputs_per_loop_and_close_on_no_inputs():
    cycles = []
    for number in range(5):
        put(f"in/{number}.jl", urls(number))
    tasks = {"base_loop_tasks": lambda self: cycles.append(self.processed_count)}
    run(Declared, max_inputs_per_loop=2, close_on_no_inputs=True, loop_mode=0.001, **tasks)
    assert cycles == [0, 2, 4, 5]
    assert len(batches()) == 1


def test_max_items_stops_after_the_input_in_hand():
    for number in range(3):
        put(f"in/{number}.jl", urls(*range(1000 * number, 1000 * number + 1000)))
    run(Declared, MAX_ITEMS=1500, loop_mode=60)
    assert len(set(written())) == 2000
    assert names("in") == ["2.jl"]


@pytest.fixture(params=["lease", "lsof"])
def detection(request, monkeypatch):
    if request.param == "lsof":
        monkeypatch.setattr(open_files, "_ask_kernel", lambda path: None)
    if not (shutil.which("lsof") if request.param == "lsof" else sys.platform == "linux"):
        pytest.skip(f"this system has no {request.param}")


def test_a_file_that_is_open_for_writing_waits(detection):
    put("in/b.jl", urls("other"))
    with open("in/a.jl", "wb", buffering=0) as crawler:
        crawler.write(as_lines(urls(1)))

        def finish(_):
            assert written() == ["other"]
            assert names("in") == ["a.jl"]
            crawler.write(as_lines(urls(2)))
            crawler.close()

        in_cycles(lambda _: None, finish, lambda _: None, close_on_no_inputs=True)
    assert written() == ["other", "1", "2"]
    assert names("in") == []


@pytest.mark.parametrize("name", ["a.jl", "a.jl.gz"])
def test_a_file_that_grows_before_it_is_retired_gives_only_its_new_records(name):
    class Appended(Declared):
        dedupe = False

        def on_published(self, path):
            if len(written()) == 2:
                with open(f"in/{name}", "ab") as file:
                    file.write(put(f"more/{name}", urls(3)).read_bytes())

    put(f"in/{name}", urls(1, 2))
    run(Appended)
    assert names("in") == [name]
    run(Appended)
    assert written() == ["1", "2", "3"]
    assert names("in") == []


def test_a_half_written_line_is_read_when_it_is_whole():
    def complete(_):
        with open("in/a.jl", "ab") as file:
            file.write(b'l": "2"}\n')

    put("in/a.jl", [*urls(1), b'{"ur'])
    in_cycles(complete, lambda _: None, dedupe=False, separate_output_by_source=False)
    assert written() == ["1", "2"]
    assert len(rejected()) == 1


def test_another_file_under_the_same_name_is_a_new_input():
    put("in/a.jl", urls(1))
    replace = lambda _: put("new.jl", urls(2)).replace("in/a.jl")  # noqa: E731
    in_cycles(replace, lambda _: None, separate_output_by_source=False)
    assert written() == ["1", "2"]
    assert names("in") == []


def test_stages_and_slots_in_one_directory_are_independent():
    for path in ("in/0_a.jl", "in/1_a.jl", "other/a.jl"):
        put(path, urls("same"))

    def others(_):
        run(Declared, input_slot="1")
        run(Declared, input_folder="other")

    in_cycles(others, input_slot="0")
    assert written() == ["same"] * 3
    assert len(names("out.state")) == 3


def test_a_second_copy_is_refused():
    def second(_):
        variant(Declared)([])
        with pytest.raises(StageBusyError, match="Another copy"):
            run(Declared, "--input-folder", "./in/")

    put("in/a.jl", urls(1))
    in_cycles(second)
    assert head()["balance"]["written"] == 1


def test_a_constructor_writes_nothing():
    Declared([])
    assert names(".") == []


@pytest.mark.parametrize(
    "attributes",
    [{"output_folder": "./in"}, {"processed_folder": "in"}, {"processed_folder": "out"}, {"output_folder": "in/a.jl"}],
)
def test_folders_that_would_lose_records_are_refused(attributes):
    put("in/a.jl", urls(1))
    with pytest.raises(ConfigurationError):
        run(Declared, **attributes)
    assert names(".") == ["in"]


def test_state_and_processed_files_may_be_on_another_volume(other_volume):
    put("in/a.jl", [*urls(1), b"x\n"])
    run(Declared, state_folder=f"{other_volume}/out.state", processed_folder=f"{other_volume}/done")
    assert written() == ["1"]
    assert names(f"{other_volume}/done") == ["a.jl"]
    assert len(rejected(f"{other_volume}/out")) == 1


def test_a_mount_point_needs_a_state_folder():
    with pytest.raises(ConfigurationError, match="state_folder"):
        run(Declared, output_folder="/")


def test_a_record_added_to_a_last_line_without_a_newline_is_read():
    def append(_):
        with open("in/a.jl", "ab") as file:
            file.write(as_lines([*urls(2), b"bad\n"]))

    put("in/a.jl", [*urls(0), b'{"url": "1"}'])
    in_cycles(append, lambda _: None, dedupe=False, separate_output_by_source=False)
    assert written() == ["0", "1", "2"]
    assert rejected()[0]["line"] == 3


def test_stages_that_share_a_state_folder_stay_apart():
    for place in "ab":
        put(f"{place}/in/a.jl", urls(1))
        stage = remembering(Declared, folders=())
        run(stage, input_folder=f"{place}/in", output_folder=f"{place}/out", state_folder="state")
        assert written(f"{place}/out") == ["1"]


def test_a_queued_input_stays_when_its_folder_is_spelled_another_way():
    class Listing(Declared):
        min_wait_time_secs_to_flush_stopped_spiders = 999

        def get_new_inputs(self):
            return [(str(path), ()) for path in Path("in").absolute().iterdir()]

        def on_close(self):
            pass

    put("in/a.jl", urls(1))
    for folder in ("in", os.path.abspath("in")):
        in_cycles(lambda issuer: None, base=Listing, input_folder=folder)
        assert names("in") == ["a.jl"]
        assert names("out") == []
