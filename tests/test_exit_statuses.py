"""Status 0 means that nothing needs a person."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from bucket_support import urls_in
from support import Declared, issuary, names, output, put, run, script, urls

from issuary._cli.main import main
from issuary._engine.input_reader import InputReader
from issuary.errors import ConfigurationError


def dedupe(*options, to="out"):
    return main(["dedupe", "in", "--to", to, "--id", "url", *options])


def test_an_issuer_exits_with_3_for_as_long_as_an_input_is_unusable():
    program = script("from support import Declared\nDeclared().run()")
    put("in/a.jl", urls(1))
    Path("in/b.jl.gz").write_bytes(b"\x1f\x8b")
    assert [subprocess.run(program).returncode for _ in range(2)] == [3, 3]
    os.unlink("in/b.jl.gz")
    assert subprocess.run(program).returncode == 0


def test_a_resumed_command_tells_of_the_rejects_before_the_stop(capsys):
    def stop_at_the_second(reader, name, real=InputReader.read):
        if name.endswith("b.jl"):
            signal.raise_signal(signal.SIGTERM)
        return real(reader, name)

    put("in/a.jl", [*urls(1), b"bad\n"])
    put("in/b.jl", urls(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InputReader, "read", stop_at_the_second)
        dedupe()
    capsys.readouterr()
    assert dedupe() == 3
    assert "rejected 1 record" in capsys.readouterr().out
    assert dedupe() == 0


def test_rejects_of_a_bucket_output_are_kept_whole_on_this_machine(buckets):
    put("in/a.jl", [*urls(1, price=1), *urls("secret")])
    assert dedupe("--require", "price", to="s3://theirs/out") == 3
    assert not any(b"secret" in stored.content for stored in buckets.buckets["theirs"].values())
    put("in/a.jl", urls(1, price=1))
    assert dedupe("--retry-rejects", to="s3://theirs/out") == 0
    assert urls_in("s3://theirs/out") == ["1", "secret"]
    assert [path for path in Path(".local").rglob("*") if path.is_file()] == []


def test_rejects_that_are_nowhere_to_be_had_are_told_of(buckets, monkeypatch, capsys):
    put("in/a.jl", [*urls(1, price=1), *urls(2)])
    dedupe("--require", "price", to="s3://theirs/out")
    put("in/a.jl", urls(1, price=1))
    monkeypatch.setenv("XDG_STATE_HOME", os.path.abspath("another machine"))
    assert dedupe("--retry-rejects", to="s3://theirs/out") == 3
    assert "Could not retry 1 rejected record" in capsys.readouterr().out


def test_a_retry_writes_as_the_last_run_did():
    put("in/a.jl", urls(1, price=1, cost=1) + urls(2, cost=1))
    dedupe("--require", "price", "--drop", "cost", "--format", "jl")
    dedupe("--retry-rejects")
    assert json.loads(Path("out", names("out")[-1]).read_text()) == {"url": "2"}


def test_seen_says_when_a_stage_keeps_no_ids():
    put("in/a.jl", urls(1))
    run(Declared)
    assert "keeps no ids" in issuary("seen", "out", "1").stdout


@pytest.mark.parametrize("to", ["out.csv", "-", "s3://theirs/all.jl.gz"])
def test_an_issuers_output_that_looks_like_a_file_is_refused(to, buckets):
    put("in/a.jl", urls(1))
    with pytest.raises(ConfigurationError, match="go into a folder"):
        run(Declared, output_folder=to)
    assert os.listdir() == ["in"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"output_fields": {"url": "URL", "link": "URL"}},
        {"parallel_outputs": 2.5},
        {"id_field": {"a", "b"}},
        {"output_types": {"a": complex}},
    ],
)
def test_an_attribute_that_would_be_ignored_is_refused(attributes):
    with pytest.raises(ConfigurationError):
        run(Declared, **attributes)


@pytest.mark.parametrize("attributes", [{"parallel_outputs": 8 / 2}, {"output_slot": 6 / 2}])
def test_a_whole_float_counts_as_its_number(attributes):
    put("in/a.jl", urls(1))
    run(Declared, **attributes)
    assert names("out")[0].startswith("3_")


@pytest.mark.parametrize("options", [(), ("--slots", "2", "--format", "jl.gz")])
def test_the_command_explodes_without_stamping(options):
    put("in/a.json", [{"page": 1, "items": [{"url": "a", "id": 7}, {"url": "a"}]}])
    assert dedupe("--explode", "items", *options) == 0
    assert output() == [{"url": "a", "id": 7}]


@pytest.mark.parametrize(
    ("name", "content", "advice", "options"),
    [
        ("a.json", b'{"page": 1, "items": [{"url": "a"}]}', "--explode items", ("--explode", "items")),
        ("a.txt", b"url,name\na,mug\n", "--input-format", ("--input-format", "csv")),
    ],
)
def test_a_file_that_gives_nothing_names_the_option_that_reads_it(name, content, advice, options, log, capsys):
    put(f"in/{name}", [content])
    assert dedupe() != 0
    assert advice in log.text + capsys.readouterr().err
    assert dedupe(*options) == 0
    assert output()[0]["url"] == "a"


def test_a_skipped_header_is_counted_and_logged(log, capsys):
    put("in/a.csv", [b"url,price\na,1\nprice,url\n2,b\n"])
    dedupe()
    assert "row 3 of in/a.csv" in log.text
    assert "Skipped 1 repeated header row" in capsys.readouterr().out


def test_an_issuer_exits_with_3_beside_a_file_in_no_slot():
    program = [*script("from support import Declared\nDeclared().run()"), "--input-slot", "0"]
    put("in/1_a.jl", urls(1))
    assert subprocess.run(program).returncode == 0
    put("in/b.jl", urls(2))
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 3
    assert "in/b.jl is read by no instance" in done.stderr
