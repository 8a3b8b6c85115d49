"""The order in which `issuary up --until-idle` ends a pipeline's stages, and the folders that link them."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from bucket_support import paths_in
from support import Declared, batches, issuary, names, put, run, script, urls, wait_for, written
from test_pipelines import dask_cluster, folders, pipeline, plain_script, scrapy_project, statuses

from issuary._cli.main import main
from issuary._storage import Stores

SAYS_CLOSED = "on_close = lambda self: (Files.on_close(self), print('CLOSED', self.output_folder, flush=True))"


def urls_by_batch(folder):
    return [[json.loads(line)["url"] for line in Stores().read(path).splitlines()] for path in sorted(paths_in(folder))]


def put_in_bucket(path, *values):
    Stores().write(path, [json.dumps(record).encode() + b"\n" for record in urls(*values)])


@pytest.mark.parametrize("launcher", ["local", "scrapycloud:local", "dask"])
def test_each_issuer_closes_once_after_its_input_has_drained_and_ends_with_its_faults(launcher, request):
    """The second input comes only once a full batch of the first has passed both stages."""
    root = "s3://ours/" if launcher == "dask" else ""
    more = f"default_filesize = 2; loop_mode = 1; output_format = 'jl'; {SAYS_CLOSED}"
    crawl = f"put('{root}in/a.jl', 1, 2, 3); wait_for('{root}out'); put('{root}in/b.jl', 4, 5)"
    pipeline(
        crawl=plain_script(f"{crawl}; put('{root}in/damaged.parquet', 6); sys.exit(3)"),
        a=folders(f"{root}in", f"{root}mid", more),
        b=folders(f"{root}mid", f"{root}out", more),
    )
    scrapy_project()
    with ExitStack() as held:
        if launcher == "dask":
            request.getfixturevalue("buckets")
            launcher = f"dask:{held.enter_context(dask_cluster(1))[0]}"
        done = issuary("up", "--until-idle", "--on", launcher)
    print(done.stdout, done.stderr)
    assert [line.split()[-1] for line in done.stdout.splitlines() if "CLOSED" in line] == [f"{root}mid", f"{root}out"]
    assert urls_by_batch(f"{root}out") == [[1, 2], [3, 4], [5]]
    assert "a has 1 unusable input; crawl finished with faults." in done.stdout
    assert done.returncode == 3
    assert [path for path in paths_in(f"{root}mid.state") if path.endswith(".end")] == []


def test_a_stage_that_closes_on_no_inputs_waits_for_the_crawl_and_keeps_its_ids(capsys):
    pipeline(
        crawl=plain_script("put('in/a.jl', 1, 2); wait_for('out'); time.sleep(1.5); put('in/b.jl', 2, 3)"),
        a=folders("in", "out", f"close_on_no_inputs = True; default_filesize = 2; {SAYS_CLOSED}"),
    )
    assert main(["up", "--until-idle"]) == 0
    assert capsys.readouterr().out.count("CLOSED") == 1
    assert written() == [1, 2, 3]


def test_ids_outlive_a_close_that_comes_before_the_end_mark():
    class OutOfTime(Declared):
        def workflow_loop(self):
            super().workflow_loop()

    put("in/a.jl", urls(1))
    run(OutOfTime, "--end-mark", "end")
    put("in/b.jl", urls(1, 2))
    Path("end").touch()
    run(Declared, "--end-mark", "end")
    assert written() == ["1", "2"]


def test_the_end_mark_cuts_a_long_pause_short():
    put("in/a.jl", urls(1))
    command = script("from support import Declared\nDeclared().run()")
    with subprocess.Popen([*command, "--end-mark", "end", "--loop-mode", "3600"]) as process:
        try:
            wait_for(lambda: Path("out.state").exists() and any(row["read"] for row in statuses("out")[1]))
            put("in/b.jl", urls(2))
            Path("end").touch()
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert [len(batch) for batch in batches().values()] == [2]


def test_a_script_that_the_flow_scheduled_is_waited_for():
    scrapy_project()
    Path("late.py").write_text(plain_script("time.sleep(2); put('in/a.jl', 1)"))
    pipeline(crawl=plain_script("self.schedule_script(['late.py'])", needs_project=True), a=folders("in", "out"))
    assert issuary("up", "--until-idle").returncode == 0
    assert written() == [1]


SLOW = "on_start = lambda self: time.sleep(1.5)"


def test_a_stage_follows_the_one_whose_processed_folder_it_reads():
    pipeline(archive=folders("in/done", "archived"), a=folders("in", "out", f"processed_folder = 'in/done'; {SLOW}"))
    put("in/a.jl", urls(1))
    assert main(["up", "--until-idle"]) == 0
    assert written("archived") == ["1"]


def test_a_stage_follows_the_one_that_writes_its_folder_as_a_subfolder():
    pipeline(b=folders("mid/shop", "out"), a=folders("in", "mid", f"output_name = '{{source}}/{{timestamp}}'; {SLOW}"))
    put("in/a.jl", urls(1, source="shop"))
    assert main(["up", "--until-idle"]) == 0
    assert written() == ["1"]


OWN_INPUTS = """import glob, gzip, json, os
from shub_workflow.issuer import IssuerScript
class S(IssuerScript):
    id_field, output_folder = "url", "second"
    def get_new_inputs(self):
        return [(path, ()) for path in glob.glob("first/*")]
    def process_input(self, path, args):
        for line in gzip.open(path):
            self.process_item(json.loads(line), path)
        return True
    def remove_inputs(self, paths):
        for path in paths:
            os.remove(path)
S().run()
"""


def test_a_stage_that_finds_its_own_inputs_ends_after_those_that_may_feed_it():
    pipeline(own=OWN_INPUTS, last=folders("second", "out"), a=folders("in", "first", SLOW))
    put("in/a.jl", urls(1))
    assert main(["up", "--until-idle"]) == 0
    assert written() == ["1"]


def test_nested_folders_in_a_bucket_make_a_chain(buckets):
    """The last stage keeps its state in another bucket, and had written a file before."""
    pipeline(
        b=folders("s3://ours/crawl/unique", "s3://ours/crawl/delivery", "output_format = 'jl'; state_folder = 'state'"),
        a=folders("s3://ours/crawl", "s3://ours/crawl/unique", "output_format = 'jl'"),
    )
    put_in_bucket("s3://ours/crawl/delivery/0.jl", "earlier")
    put_in_bucket("s3://ours/crawl/day/a.jl", 1, 2, 1)
    assert main(["up", "--until-idle"]) == 0
    assert urls_by_batch("s3://ours/crawl/delivery") == [["earlier"], ["1", "2"]]
    assert main(["status"]) == 0


def test_batches_in_subfolders_are_counted_and_read_by_slot():
    pipeline(
        a=folders("in", "mid", "output_name = '{date}/{slot}_x'; parallel_outputs = 2"), b=(folders("mid", "out"), 2)
    )
    put("in/a.jl", urls(*range(10)))
    run(Declared, output_folder="mid", output_name="{date}/{slot}_x", parallel_outputs=2)
    assert [(row["inputs_waiting"], row["inputs_unusable"]) for row in statuses()[1]] == [(0, 0), (1, 0), (1, 0)]
    assert main(["up", "--until-idle"]) == 0
    assert sorted(written()) == list("0123456789")


def test_a_local_stage_that_reads_subfolders_passes_over_another_stages():
    pipeline(
        a=folders("in", "mid", "output_name = '{date}/x'"),
        b=folders("mid", "unique"),
        c=folders("unique", "mid/delivery", "state_folder = 'state'"),
    )
    put("mid/delivery/0.jl.gz", urls("earlier"))
    put("in/a.jl", urls(1))
    assert main(["up", "--until-idle"]) == 0
    assert [[record["url"] for record in batch] for batch in batches("mid/delivery").values()] == [["earlier"], ["1"]]


BY_DATE = "output_name = '{date}/x'"


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (
            {"a": folders("s3://ours/in", "s3://ours/mid/a"), "b": folders("s3://ours/mid", "s3://ours/out")},
            "a writes to s3://ours/mid/a, which nobody reads",
        ),
        (
            {"a": folders("in", "x", "processed_folder = 'old/a'"), "b": folders("old", "y")},
            "old/a, which nobody reads",
        ),
        ({"a": folders("in", "mid"), "b": folders("mid/new", "out")}, "b drains only mid/new"),
        (
            {"a": folders("s3://ours/in", "s3://ours/x"), "b": folders("s3://ours/in/books", "s3://ours/y")},
            "a and b both drain s3://ours/in/books",
        ),
        (
            {"a": folders("in", "mid", BY_DATE), "b": folders("mid", "x"), "c": folders("mid/extra", "y")},
            "b and c both drain mid/extra",
        ),
        ({"a": folders("in", "mid", BY_DATE), "b": (folders("mid", "out"), 2)}, "which are in no slot of b"),
        (
            {"a": (folders("in", "x", "processed_folder = 'old'"), 3), "b": (folders("old", "y"), 2)},
            "moves the files of slot 2 to old",
        ),
        ({"a": folders("in", "x", "processed_folder = 'old'"), "b": folders("old", "in")}, "go round for ever"),
        ({"a": folders("in", "x", "parallel_outputs = 8 / 2"), "b": (folders("x", "y"), 3)}, "writes slot 3 to x"),
    ],
)
def test_folders_that_only_seem_to_link_stages_are_refused(stages, message, buckets, capsys):
    pipeline(**stages)
    assert main(["up"]) == 2
    assert message in capsys.readouterr().err


def test_a_local_processed_folder_is_refused_for_other_machines(capsys):
    pipeline(a=folders("s3://ours/in", "s3://ours/out", "processed_folder = 'old'"))
    assert main(["up", "--on", "dask:tcp://127.0.0.1:9"]) == 2
    assert "the local folder old" in capsys.readouterr().err


def test_a_batch_of_a_slot_that_has_gone_is_found_in_a_subfolder(capsys):
    named = "output_name = '{date}/{slot}_x'"
    pipeline(a=folders("in", "mid", f"{named}; parallel_outputs = 2"), b=(folders("mid", "out"), 2))
    put("in/a.jl", urls(*range(20)))
    run(Declared, output_folder="mid", output_name="{date}/{slot}_x", parallel_outputs=3)
    assert main(["up"]) == 2
    assert f"such as {names('mid')[0]}/2_x.jl.gz" in capsys.readouterr().err
