"""What a command can be pointed at: subfolders, patterns, pipes and pipeline files."""

import gzip
import json
import os
import subprocess
import threading
import time
from pathlib import Path

import pytest
from bucket_support import upload
from support import ISSUARY, Declared, as_lines, issuary, names, put, rejected, run, urls, wait_for, written

from issuary._cli.main import main


@pytest.fixture(autouse=True)
def no_freezing(monkeypatch):
    monkeypatch.setattr("gc.freeze", lambda: None)


def dedupe(words):
    return main(["dedupe", *words.split(), "--id", "url"])


def pipe(name, *chunks):
    def write():
        with open(name, "wb", buffering=0) as file:
            for chunk in chunks:
                file.write(chunk)
                time.sleep(0.01)

    if not os.path.exists(name):
        os.mkfifo(name)
    threading.Thread(target=write, daemon=True).start()


def test_r_reads_subfolders_but_never_the_output_or_a_state():
    for name in ("a", "x/b", "x/y/c", ".hidden/d"):
        put(f"in/{name}.jl", [*urls(name), b"bad\n"])
    dedupe("in -r --to in/x/out")
    assert written("in/x/out") == ["a", "x/b", "x/y/c"]
    assert dedupe("in -r --to in/x/out") == 0


@pytest.mark.parametrize("inputs", ["**/*.jl", "data -r"])
def test_batches_in_subfolders_of_the_output_and_their_copies_are_not_converted_again(inputs):
    put("data/a.jl", urls(1))
    for _ in range(2):
        assert main(["cat", *inputs.split(), "--to", "data", "--copy-to", "copy", "--name", "{date}/all.jl"]) == 0
    assert len(list(Path("data").glob("*/*"))) == 1


def test_without_r_the_error_names_it(capsys):
    put("in/x/a.jl", urls(1))
    assert dedupe("in --to out") == 2
    assert "add -r" in capsys.readouterr().err


@pytest.mark.parametrize("root", ["top", "s3://ours/top", "gs://ours/top"])
def test_patterns(root, buckets, capfd):
    for name in ("a1.jl", "a2.jl.gz", "b.jl", "d1/a.jl", "d2/e/a.jl", ".a.jl", "d1.state/a.jl", "_manifest_1.json"):
        upload(f"{root}/{name}", urls(name))
    for pattern, expected in {
        "*.jl": ["a1.jl", "b.jl"],
        "a?.*": ["a1.jl", "a2.jl.gz"],
        "[b-c_]*": ["b.jl"],
        "d*/a.jl": ["d1/a.jl"],
        "d*/e/": ["d2/e/a.jl"],
        "**/a.jl": ["d1/a.jl", "d2/e/a.jl"],
        "d2/**": ["d2/e/a.jl"],
    }.items():
        assert main(["cat", f"{root}/{pattern}"]) == 0
        assert capfd.readouterr().out.encode() == as_lines(urls(*expected)), pattern
    assert main(["cat", f"{root}/*.csv"]) == 2
    assert "Nothing matches" in capfd.readouterr().err


def test_a_name_that_looks_like_a_pattern_is_itself():
    put("a[1].jl", urls("itself"))
    put("a1.jl", urls("match"))
    dedupe("a[1].jl --to out")
    assert written() == ["itself"]


def test_a_pattern_finds_only_new_files_on_a_second_run(capsys):
    put("a.jl", urls(1))
    dedupe("*.jl --to out")
    put("b.jl", urls(2))
    dedupe("*.jl --to out")
    assert "Skipped 1 unchanged file" in capsys.readouterr().out
    assert written() == ["1", "2"]


def test_a_pipe_takes_its_turn_among_files_even_after_an_unusable_one(tiny_limits):
    put("a.jl", urls(*range(30)))
    put("bad.jl", [b"bad\n"])
    packed = gzip.compress(as_lines(urls(*range(20, 60))))
    pipe("pipe", packed[:1], packed[1:])
    put("z.jl", urls(*range(50, 90)))
    assert dedupe("a.jl bad.jl pipe z.jl --to out --format csv") == 3
    assert Path("out", names("out")[0]).read_text().split() == ['"url"', *(f'"{n}"' for n in range(90))]


def test_each_run_reads_the_pipe_anew_and_remembers_its_ids():
    for values in ((1, 2), (2, 3)):
        pipe("pipe", as_lines([*urls(*values), b"bad\n"]))
        assert dedupe("pipe --to out") == 3
    assert written() == ["1", "2", "3"]
    assert [entry["line"] for entry in rejected()] == [3, 3]


def test_a_table_comes_from_standard_input():
    result = issuary("dedupe", "-", "--input-format", "csv", "--to", "-", "--id", "url", "--json", input="url\na\na")
    assert result.stdout == '{"url":"a"}\n'
    assert json.loads(result.stderr.splitlines()[0])["duplicates"] == 1


def test_what_a_long_pipe_gave_outlasts_a_kill():
    command, count = [ISSUARY, "dedupe", "-", "--to", "out", "--id", "url", "--batch-size", "1000"], 0
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:

        def feed():
            nonlocal count
            process.stdin.write(as_lines(urls(*range(count, count := count + 100), filler="x" * 500)))
            return names("out")

        wait_for(feed)
        process.kill()
    pipe("pipe", as_lines(urls(0, "last")))
    assert dedupe("pipe --to out") == 0
    assert written() == [*map(str, range(len(written()) - 1)), "last"]


def test_the_file_that_it_prints_to_is_no_input():
    put("in/a.jl", urls(1))
    with open("in/z.jl", "wb") as file:
        subprocess.run([ISSUARY, "cat", "in"], stdout=file, check=True, timeout=120)
    assert Path("in/z.jl").read_bytes() == as_lines(urls(1))


@pytest.mark.parametrize(
    ("options", "advice"),
    [("--format csv", "another format"), ("--field url", "other fields"), ("--batch-size 5", "--restart reads")],
)
def test_nothing_new_says_how_to_get_another_form(options, advice, capsys):
    put("a.jl", urls(1))
    dedupe("a.jl --to out")
    dedupe(f"a.jl --to out {options}")
    assert advice in capsys.readouterr().out.partition("Nothing new.")[2]
    dedupe("a.jl --to out")
    assert "Earlier runs" not in capsys.readouterr().out


def test_nothing_new_says_how_to_get_a_deleted_output_again(capsys):
    put("a.jl", urls(1))
    dedupe("a.jl --to out --manifest")
    next(Path("out").glob("*.gz")).unlink()
    dedupe("a.jl --to out --manifest")
    assert "no longer in out. To write it again, add --restart" in capsys.readouterr().out
    dedupe("a.jl --to out --restart")
    assert len(list(Path("out").glob("*.gz"))) == 1


def test_a_pipeline_file_stands_for_its_stages_and_its_deliveries(capfd):
    def said(words, status=0):
        capfd.readouterr()
        assert main(words.split()) == status
        return "".join(capfd.readouterr())

    stages = {
        "unique": {"input_folder": "in", "output_folder": "middle", "LOAD_DELIVERED_IDS_DAYS": 9},
        "delivery": {"input_folder": "middle", "required_fields": ["price"], "write_manifest": True, "copy_to": "copy"},
    }
    for name, attributes in stages.items():
        Path(f"{name}.py").write_text(
            "from shub_workflow.issuer import IssuerScriptWithFileSystemInput as Files\n"
            f"type('S', (Files,), {{'id_field': 'url', 'output_folder': 'out', **{attributes!r}}})().run()\n"
        )
    Path("pipeline.toml").write_text("".join(f'[[stage]]\nscript = "{name}.py"\n' for name in stages))
    assert "has run yet" in said("rejects pipeline.toml", 2)
    put("in/a.jl", [*urls(1, price=2), *urls(2)])
    for attributes in stages.values():
        run(Declared, **attributes, on_start=lambda self: None)

    assert "says the stage unique" in said("seen pipeline.toml 1")
    assert "delivery: the required field 'price' is missing" in said("rejects pipeline.toml")
    verdict = "Manifests: 1, files: 1, records: 1; all as listed."
    assert said("verify pipeline.toml") == f"out: {verdict}\ncopy: {verdict}\n"
    assert said("cat pipeline.toml --field url").count('{"url":"1"}\n') == 1
    assert "unique: forgot 1 id." in said("forget pipeline.toml 1")
