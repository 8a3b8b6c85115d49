import gzip
import json
from pathlib import Path

import pytest
from support import as_lines, put, urls, written

from issuary._cli.main import main
from issuary._formats import profile


@pytest.fixture
def command(monkeypatch, capfd):
    """Runs one, and gives what it printed."""
    monkeypatch.setattr("gc.freeze", lambda: None)

    def run(words, status=0):
        capfd.readouterr()
        assert main(words.split()) == status
        return capfd.readouterr().out

    return run


def parsed(text):
    return list(map(json.loads, text.splitlines()))


def test_cat_prints_lines_as_they_are_with_their_repeats(command):
    put("a.jl.gz", [b'{ "n" : 1.10 }\r\n', b"\n", b'{ "n" : 1.10 }\n', b'{"n": NaN}'])
    assert command("cat a.jl.gz") == '{ "n" : 1.10 }\n{ "n" : 1.10 }\n{"n": NaN}\n'


@pytest.mark.parametrize("extension", ["jl.zst", "json", "csv.gz", "parquet", "xlsx"])
def test_what_cat_converts_it_prints_back(extension, command, tiny_limits):
    records = urls("a", "b", "a", title="é,\n")
    put("a.jl", records)
    command(f"cat a.jl --to all.{extension}")
    assert parsed(command(f"cat all.{extension}")) == records


@pytest.mark.parametrize("to", ["", "--to -"])
def test_n_counts_across_inputs_and_reads_no_further(to, command, tiny_limits):
    put("in/a.jl", [b"\n", *urls(*range(30))])
    put("in/b.jl", [*urls(*range(30, 40)), b"bad\n"])
    put("in/c.jl.gz", []).write_bytes(b"\x1f\x8b")
    assert parsed(command(f"cat in -n 40 {to}")) == urls(*range(40))


def test_n_is_refused_for_a_folder(command):
    put("a.jl", urls(1, 2))
    command("cat a.jl -n 1 --to out", status=2)
    assert not Path("out.state").exists()


@pytest.mark.parametrize("to", ["", "--to -"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--field size.eu=EU --field url", {"EU": "4", "url": "1"}),
        ("--flatten", {"url": "1", "size.eu": "4"}),
        ("--type url=int --drop size", {"url": 1}),
    ],
)
def test_cat_shapes_records(options, expected, to, command):
    put("a.jl", urls(1, size={"eu": "4"}))
    assert parsed(command(f"cat a.jl {options} {to}")) == [expected]


def test_cat_prints_another_format_and_explodes(command):
    put("a.jl", [{"items": urls(1, 1)}])
    assert command("cat a.jl --explode items --format csv") == '"url"\r\n"1"\r\n"1"\r\n'


def test_cat_to_a_folder_writes_each_line_once(command):
    put("a.jl", urls(1, 1))
    command("cat a.jl --to out")
    with open("a.jl", "ab") as file:
        file.write(as_lines(urls(1)))
    command("cat a.jl --to out")
    assert written() == ["1", "1", "1"]


def test_cat_prints_a_file_that_is_still_being_written(command):
    with put("a.jl", urls(1)).open("ab"):
        assert parsed(command("cat a.jl")) == urls(1)


def test_cat_goes_on_after_a_damaged_input(command, log):
    Path("a.jl.gz").write_bytes(gzip.compress(as_lines(urls(1)))[:-9])
    put("b.jl", urls(2))
    assert parsed(command("cat a.jl.gz b.jl", status=3)) == urls(2)
    assert "a.jl.gz: the compressed data is cut short" in log.text
    command("cat a.jl.gz", status=1)


def inspected(command, words="a.jl", status=0):
    found = json.loads(command(f"inspect {words} --json", status))
    return found | {"fields": {field.pop("name"): field for field in found["fields"]}}


def test_inspect_adds_up_its_blocks(command, tiny_limits):
    put("a.jl", [{"n": n % 50, "a": {"b": [None, "", 1.5, "x"][n % 4]}} for n in range(100)] + [{"late": True}])
    found = inspected(command)
    assert found["records"] == 101
    assert list(found["fields"]) == ["n", "a", "a.b", "late"]
    assert found["fields"]["n"]["distinct"] == 50
    assert found["fields"]["a.b"] == {
        "types": {"null": 25, "text": 50, "float": 25},
        "filled": 50,
        "distinct": 2,
        "distinct_is_exact": True,
        "examples": ["1.5", '"x"'],
    }


def test_an_id_is_filled_and_varied_but_may_have_repeats(command):
    records = [
        {"text": f"t{n}", "url": [f"u{n % 40}"], "shop": f"s{n % 2}", "price": n + 0.5, "ean": n if n % 2 else None}
        for n in range(100)
    ]
    put("a.jl", records)
    assert inspected(command)["possible_ids"] == ["url", "text"]


def test_many_values_are_estimated_and_a_unique_field_shows_no_repeats(command):
    put("a.jl", [{"unique": n, "twice": n // 2} for n in range(100_000)])
    fields = inspected(command)["fields"]
    assert fields["unique"]["distinct"] == 100_000
    assert fields["twice"]["distinct"] == pytest.approx(50_000, rel=0.02)
    assert not fields["twice"]["distinct_is_exact"]


def test_a_sample_says_that_it_is_one(command):
    put("a.jl", urls(1, 2, 3))
    assert command("inspect a.jl -n 2").startswith("A sample: the first 2 records")
    assert command("inspect a.jl -n 4").startswith("3 records in 1 file.")


def test_inspect_names_unreadable_records(command):
    put("a.jl", [b'{"n": NaN, "t": "\\ud800"}\n', b"\n", b"[1]\n"])
    assert "a.jl, line 3: not a JSON object" in command("inspect a.jl", status=3)


def test_inspect_shows_only_so_many_fields(command):
    put("a.jl", [{f"key{n}": n} for n in range(profile.MOST_FIELDS + 1)])
    found = inspected(command)
    assert len(found["fields"]) == profile.MOST_FIELDS
    assert found["has_more_fields"]


def test_scraped_text_does_not_steer_the_terminal(command):
    put("a.jl", [{"\x1b[2J": "\x9b2J"}])
    assert command("inspect a.jl").isascii()
    assert "\x1b" not in command("inspect a.jl")
