"""`issuary redo`."""

import itertools
import json
import random
import shutil
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support import Declared, Killed, in_cycles, put, rejected, remembering, run, urls, variant
from test_job_input import Consumer
from test_pipelines import folders, pipeline

from issuary import _clock
from issuary._cli.main import main
from issuary._limits import limits
from issuary._pipeline.status import pipeline_of, statuses
from issuary._provenance.place import Place
from issuary._provenance.redo import carry_out, new_redo, redo_cut_short
from issuary._provenance.redo_plan import Request, plan_redo
from issuary._storage import Stores
from issuary.errors import StateError


def files(folder="out"):
    return sorted(Path(folder).glob("*.jl"))


def records(folder="out"):
    return [json.loads(line) for path in files(folder) for line in path.read_text().splitlines()]


def delivered(folder="out", field="url"):
    return sorted(record[field] for record in records(folder))


def dedupe(*options, name="dedupe", to="out"):
    return main([name, "crawl", "--to", to, "--id", "url", "--format", "jl", "--manifest", *options])


def redo(*options, place="out"):
    return main(["redo", place, "--yes", *map(str, options)])


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refusal(capsys):
    """The message of a redo that must be refused, and change nothing."""

    def refused(*options):
        before = everything()
        assert redo(*options) == 2
        assert everything() == before
        return capsys.readouterr().err

    return refused


def two_rounds(*options):
    put("crawl/1.jl", urls("a", "b", price="1"))
    dedupe(*options)
    put("crawl/2.jl", urls("b", "c", "d", price="2"))
    dedupe(*options)


def test_a_round_comes_again_with_the_fix_and_without_its_repeats():
    two_rounds()
    assert redo("--round", 2) == 0
    dedupe("--type", "price=int")
    assert [(record["url"], record["price"]) for record in records()] == [("a", "1"), ("b", "1"), ("c", 2), ("d", 2)]
    assert main(["verify", "out"]) == 0


def test_a_round_can_be_redone_a_second_time():
    two_rounds()
    for kind in ("int", "text"):
        redo("--round", 1)
        dedupe("--type", f"price={kind}")
    assert [record["price"] for record in records()] == ["2", "2", "1", "1"]


def test_only_the_named_batch_is_withdrawn_from_the_output_and_its_copies():
    options = ["--batch-size", "2", "--copy-to", "copy", "--field", "url=Link"]
    put("crawl/1.jl", urls(*"abcdef"))
    dedupe(*options)
    first, second, third = (path.name for path in files())
    redo("--batch", f"copy/{second}")
    for folder in ("out", "copy"):
        assert [path.name for path in files(folder)] == [first, third]
        assert json.loads(max(Path(folder).glob("_manifest*")).read_text())["withdrawn"] == [second]
    dedupe(*options)
    for folder in ("out", "copy"):
        assert delivered(folder, "Link") == list("abcdef")
        assert main(["verify", folder]) == 0


def test_a_redo_works_in_a_bucket(buckets):
    put("crawl/1.jl", urls("a", "b"))
    dedupe(to="s3://ours/out")
    assert redo("--round", 1, place="s3://ours/out") == 0
    dedupe("--field", "url=Link", to="s3://ours/out")
    main(["cat", "s3://ours/out", "--to", "all/all.jl"])
    assert delivered("all", "Link") == ["a", "b"]
    assert main(["verify", "s3://ours/out"]) == 0


def test_status_is_not_green_until_the_originals_are_read_again(capsys):
    two_rounds()
    redo("--round", 2)
    assert main(["status", "out"]) == 3
    put("other/3.jl", urls("e"))
    main(["dedupe", "other", "--to", "out", "--id", "url", "--format", "jl", "--manifest"])
    capsys.readouterr()
    assert main(["status", "out"]) == 3
    assert "has yet to read crawl/2.jl again" in capsys.readouterr().out
    dedupe()
    assert delivered() == list("abcde")
    assert main(["status", "out"]) == 0


@pytest.mark.parametrize(
    ("name", "content", "status"), [("2.jl", "bcde", 0), ("renamed.jl", "bcd", 0), ("2.jl", "wxyz", 3)]
)
@pytest.mark.parametrize("is_drained", [False, True])
def test_an_original_is_known_by_its_content_and_can_be_given_up(name, content, status, is_drained):
    folder, read = ("in", lambda: run(Keeping)) if is_drained else ("crawl", dedupe)
    put(f"{folder}/2.jl", urls(*"bcd"))
    read()
    redo("--round", 1)
    Path(folder, "2.jl").unlink()
    put(f"{folder}/{name}", urls(*content))
    read()
    assert main(["status", "out"]) == status
    assert main(["redo", "out", "--abandon"]) == 0
    assert main(["status", "out"]) == 0


def test_a_withdrawn_file_that_comes_back_is_a_fault(capsys):
    two_rounds()
    redo("--round", 1)
    shutil.copy(next(Path("out.state").glob("*/withdrawn/*/*")), "out")
    assert main(["verify", "out"]) == 3
    assert "withdrawn, but still there" in capsys.readouterr().out


@pytest.mark.parametrize(("options", "status"), [([], 2), (["--dry-run"], 0)])
def test_without_a_yes_only_the_plan_is_shown(capsys, options, status):
    two_rounds()
    before = everything()
    assert main(["redo", "out", "--round", "2", *options]) == status
    assert "dedupe reads 1 input again:\n  crawl/2.jl\ndedupe forgets 2 ids." in capsys.readouterr().out
    assert everything() == before


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: put(path, urls("b", "c", "x", price="2"))])
def test_an_original_that_has_gone_or_changed_is_named(refusal, harm):
    two_rounds()
    harm(Path("crawl/2.jl"))
    assert "crawl/2.jl, has gone or changed" in refusal("--round", 2)


def test_a_file_that_was_taken_away_cannot_be_withdrawn(refusal):
    two_rounds()
    files()[0].unlink()
    assert "has been taken away" in refusal("--round", 1)


def test_ids_that_are_not_all_accounted_for_are_not_guessed(refusal):
    two_rounds()
    main(["forget", "out", "c"])
    assert "not sure which to forget" in refusal("--round", 2)


def test_ids_that_have_expired_stop_a_redo(refusal, monkeypatch):
    two_rounds("--days", "3")
    monkeypatch.setattr(_clock, "today", lambda today=_clock.today(): today + 4)  # noqa: B008
    assert "expired" in refusal("--round", 2)


@pytest.mark.parametrize(
    "options", [["--keep", "last"], ["--hold"], ["--file-per-round"]], ids=lambda options: options[0]
)
def test_a_stage_that_gathers_its_records_refuses_with_a_remedy_that_works(refusal, options):
    put("crawl/1.jl", urls("a", price="1"))
    dedupe(*options)
    assert "`issuary forget PLACE --batch FILE`" in refusal("--round", 1)
    main(["forget", "out", "--batch", str(files()[0])])
    dedupe(*options, "--replay", "--type", "price=int")
    assert [record["price"] for record in records()] == ["1", 1]


def test_a_stage_that_tracks_changes_refuses_with_a_remedy_that_works(refusal):
    put("crawl/1.jl", urls("a"))
    dedupe(name="changes")
    assert "`issuary snapshot out --to NEW_FOLDER`" in refusal("--round", 1)
    main(["snapshot", "out", "--to", "again", "--format", "jl", "--field", "url=Link"])
    assert records("again") == [{"Link": "a"}]


@pytest.mark.parametrize(("number", "is_wider"), [(0, True), (2, False)])
def test_a_plan_says_when_it_withdraws_more_files_than_were_named(capsys, number, is_wider):
    put("in/1.jl", urls("a", "b"))
    run(Keeping, default_filesize=1)
    put("in/2.jl", urls("c"))
    run(Keeping)
    redo("--batch", files()[number], "--dry-run")
    assert ("more than you named" in capsys.readouterr().out) == is_wider


@pytest.mark.parametrize("is_wider", [True, False])
def test_a_plan_says_when_it_reads_more_jobs_than_were_named(cloud, capsys, is_wider):
    jobs = [cloud.finished_job(urls(name)) for name in "ab"]
    run(Consumer, "spider:plain", flush_on_each_input=not is_wider)
    redo("--job", jobs[0].key, "--dry-run")
    assert ("more than you named" in capsys.readouterr().out) == is_wider


@pytest.mark.parametrize("options", [["--round", 3], ["--job", "1/1/1"], ["--batch", "crawl/1.jl"]])
def test_what_no_stage_has_noted_is_refused(refusal, options):
    two_rounds()
    assert "noted" in refusal(*options)


def test_the_lineage_is_bounded_and_what_it_has_dropped_is_refused(refusal, monkeypatch):
    monkeypatch.setattr(limits, "lineage_in_head", 0)
    monkeypatch.setattr(limits, "lineage_in_file", 0)
    steps = [lambda _, n=n: put(f"in/{n}.jl", urls(n)) for n in range(25)]
    in_cycles(*steps, lambda _: None, output_format="jl", processed_folder="done", dedupe=False)
    assert len(list(Path("out.state").glob("*/records/*"))) <= 41
    assert "noted" in refusal("--batch", files()[0])
    assert redo("--batch", files()[-1]) == 0


class Keeping(Declared):
    processed_folder = "done"
    output_format = "jl"


def test_without_a_history_the_inputs_of_one_run_come_again_together():
    put("in/1.jl", urls("a", "b"))
    in_cycles(lambda _: put("in/2.jl", urls("b", "c")), lambda _: None, base=Keeping)
    redo("--batch", files()[1])
    run(Keeping)
    assert delivered() == ["a", "b", "c"]


def test_rejects_of_a_redone_input_cannot_be_retried_into_a_second_delivery():
    put("in/1.jl", [*urls("a", price=1), *urls("b")])
    run(Keeping, required_fields=("price",))
    redo("--round", 1)
    assert rejected() == []
    run(Keeping, "--retry-rejects")
    assert delivered() == ["a", "b"]


@pytest.mark.parametrize("position", [0, 1])
def test_a_retried_record_goes_and_comes_with_its_input(position):
    put("in/1.jl", [*urls("a", price=1), *urls("b")])
    run(Keeping, required_fields=("price",))
    run(Keeping, "--retry-rejects")
    redo("--batch", files()[position])
    run(Keeping, output_fields={"url": "Link"})
    assert delivered(field="Link") == ["a", "b"]


def test_a_pipeline_whose_fix_fails_finishes_with_the_same_command():
    def write_pipeline(more):
        pipeline(stage=folders("in", "out", f"processed_folder = 'done'; output_format = 'jl'{more}"))

    put("in/1.jl", urls("a"))
    run(Keeping)
    write_pipeline("\n    def on_start(self): 1 / 0")
    assert redo("--round", 1, place="pipeline.toml") == 1
    write_pipeline("; output_fields = {'url': 'Link'}")
    assert redo("--round", 1, place="pipeline.toml") == 0
    assert records() == [{"Link": "a"}]


def test_a_job_is_offered_again(cloud):
    stage = variant(remembering(Consumer), output_format="jl")
    jobs = []
    for items in (urls("a", "b"), urls("b", "c")):
        jobs.append(cloud.finished_job(items))
        run(stage, "spider:plain")
    assert redo("--job", jobs[1].key) == 0
    assert main(["status", "out"]) == 3
    run(stage, "spider:plain", adapt_input_item=lambda _, item: item | {"fixed": True})
    assert main(["status", "out"]) == 0
    assert [(record["url"], "fixed" in record) for record in records()] == [("a", False), ("b", False), ("c", True)]


def test_a_job_that_was_deleted_is_named(cloud, refusal):
    job = cloud.finished_job(urls("a"))
    run(Consumer, "spider:plain")
    job.delete()
    assert f"job {job.key}, has gone" in refusal("--job", job.key)


# Kills


@contextmanager
def dying_at(number, monkeypatch):
    """Nothing is stored from that change on, as after a kill."""
    changes = itertools.count()

    def mortal(method):
        def call(*args, **kwargs):
            if not args[1].endswith("status.json") and next(changes) >= number:
                raise Killed
            return method(*args, **kwargs)

        return call

    with monkeypatch.context() as patch, suppress(Killed):
        for name in ("write", "adopt", "swap", "move", "delete"):
            patch.setattr(Stores, name, mortal(getattr(Stores, name)))
        yield


class Chain:
    """Three stages with random settings. Until the fix, the first marks its records and the last drops some."""

    def __init__(self, rng, monkeypatch):
        self.is_fixed, self._rng, self._monkeypatch = False, rng, monkeypatch
        self.has_history, chain = rng.random() < 0.7, self

        class First(Keeping):
            output_folder = "crawled"
            dedupe = self.has_history and rng.random() < 0.5

            def adapt_input_item(self, item):
                return item | {"fixed": chain.is_fixed}

        class Last(Declared):
            input_folder, output_format, id_field, dedupe = "unique", "jl", "id", False
            output_fields, write_manifest, copy_to = {"url": "Link", "fixed": "fixed"}, True, ("copy",)

            def process_item(self, item, input_source):
                if chain.is_fixed or not item["url"].endswith("7"):
                    super().process_item(item, input_source)

        middle = remembering(Declared, folders=["unique"]) if self.has_history else variant(Declared, dedupe=False)
        middle = variant(middle, input_folder="crawled", output_folder="unique", id_field="id")
        self._stages = [variant(stage, default_filesize=rng.choice([3, 8, 99])) for stage in (First, middle, Last)]

    def run(self):
        for stage in self._stages:
            with dying_at(self._rng.randrange(60), self._monkeypatch):
                run(stage)
            run(stage)

    def redo(self, request):
        """Return once it has been carried out. After each kill, the stages must be held back or not be touched."""
        before = records()
        while True:
            place = Place(store := Stores(), pipeline_of(store, ["crawled", "unique", "out"]))
            redo = redo_cut_short(place) or new_redo(place, plan_redo(place, request))
            with dying_at(self._rng.randrange(45), self._monkeypatch):
                return carry_out(redo, is_read_here=False)
            if redo_cut_short(Place(store, pipeline_of(store, ["crawled", "unique", "out"]))):
                with pytest.raises(StateError, match="cut short"):
                    run(self._stages[0])
                assert "a redo that was cut short" in statuses(store, pipeline_of(store, ["crawled"]))[0].problem
            else:
                assert records() == before


def as_a_customer_has_it(folder):
    """The files that stand, by the manifests alone."""
    standing = {}
    for path in sorted(Path(folder).glob("_manifest*")):
        manifest = json.loads(path.read_text())
        standing = {name: count for name, count in standing.items() if name not in manifest.get("withdrawn", [])}
        standing |= {file["name"]: file["records"] for file in manifest["files"]}
    return standing


@pytest.mark.parametrize("seed", range(4))
def test_kills_lose_no_record_and_leave_none_twice(seed, monkeypatch, tiny_limits):
    monkeypatch.setattr(limits, "backlog_for_workers", 1 << 20)
    chain, crawls = Chain(rng := random.Random(seed), monkeypatch), []
    for day in range(3):
        crawls.append([str(number) for number in rng.sample(range(30), 10)])
        put("in/crawl.jl", urls(*crawls[-1][:6]))
        put(f"in/more-{day}.jl", urls(*crawls[-1][6:]))
        chain.run()
    bad, chain.is_fixed = rng.choice(files()), True
    wanted = set(crawls[0]) if seed % 2 else {json.loads(line)["Link"] for line in bad.read_text().splitlines()}
    chain.redo(Request(rounds=[1]) if seed % 2 else Request(batches=[str(bad)]))
    chain.run()
    assert main(["status", "crawled", "unique", "out"]) == 0

    everywhere = [url for crawl in crawls for url in crawl]
    due = Counter(set(everywhere) if chain.has_history else everywhere)
    for folder in ("out", "copy"):
        found = Counter(delivered(folder, "Link"))
        assert not found - due
        assert all(url.endswith("7") for url in due - found)
        assert wanted <= {record["Link"] for record in records(folder) if record["fixed"]}
        assert list(as_a_customer_has_it(folder)) == [path.name for path in files(folder)]
        assert main(["verify", folder]) == 0
