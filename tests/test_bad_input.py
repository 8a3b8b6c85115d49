import base64
import gzip
import math
from pathlib import Path

import pytest
from support import (
    Declared,
    as_lines,
    counts,
    each_front_end,
    in_cycles,
    lines_of,
    names,
    output,
    put,
    rejected,
    run,
    urls,
    written,
)

from issuary.errors import NoUsableInputError

BOM = b"\xef\xbb\xbf"
CLEAN = as_lines(urls(1, 2, 3))


@each_front_end
@pytest.mark.parametrize(
    "content",
    [
        BOM + CLEAN,
        BOM + CLEAN.replace(b"\n", b"\n" + BOM, 1),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b" \t\n\n  \r\n"),
        CLEAN[:-1],
        # Without a time, since the content names the test, and parallel test processes must agree on that.
        gzip.compress(CLEAN, mtime=0),
        b"".join(gzip.compress(part, mtime=0) for part in (CLEAN[:20], b"", CLEAN[20:])),
        gzip.compress(CLEAN, mtime=0) + b"\0" * 50,
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(front_end, content):
    put("in/a.jl", [content])
    assert counts(run(front_end)) == {"read": 3, "written": 3}
    assert output() == [{"url": url, "input_source": "in/a.jl", "id": url} for url in "123"]


def test_gzip_members_that_are_equal_are_all_read():
    put("in/a.jl", [gzip.compress(CLEAN, mtime=0) * 2])
    assert counts(run(Declared, dedupe=False)) == {"read": 6, "written": 6}


@each_front_end
@pytest.mark.parametrize("stamps", [b"", b',"id":0'])
def test_values_come_out_as_they_went_in(front_end, stamps):
    values = [
        '"a\u2028b\u2029c\x85d"'.encode(),
        *(b"NaN", b"Infinity", b"-Infinity", b"1e999", b"18446744073709551617", rb'"\ud800"'),
    ]
    put("in/a.jl", [b'{"url":"%d","v":%b%b}\n' % (n, value, stamps) for n, value in enumerate(values)])
    run(front_end)
    for line, value in zip(lines_of(f"out/{names('out')[0]}"), values, strict=True):
        assert b'"v":%b,' % value in line
    assert math.isnan(output()[1]["v"])


@each_front_end
def test_a_bad_line_is_kept_with_its_place_and_reason(front_end, log):
    bad = {
        b"x": "not JSON",
        b"[1]": "not a JSON object but a list",
        b"null": "not a JSON object but null",
        b'{"url": "a"} {"url": "b"}': "not JSON",
        b'{"url": null}': "null",
        b'{"url": ""}': "empty",
        b'{"url": true}': "true or false",
        b'{"url": NaN}': "finite",
        b'{"other": 1}': "'url'",
        b'{"url": "2", "deep": ' + b"[" * 100_000 + b"]" * 100_000 + b"}": "nested too deeply",
        b'{"url": "2", "latin": "\xe9"}': "not UTF-8",
    }
    put("in/a.jl.gz", [*urls(1), b"\n", *(line + b"\n" for line in bad), *urls(2)])
    assert counts(run(front_end)) == {"read": 2 + len(bad), "written": 2, "rejected": len(bad)}
    for number, (entry, (line, reason)) in enumerate(zip(rejected(), bad.items(), strict=True), 3):
        original = entry["original"].encode() if "original" in entry else base64.b64decode(entry["original_base64"])
        assert entry["input"] == "in/a.jl.gz"
        assert entry["line"] == number
        assert original == line
        assert reason in entry["reason"]
    assert "in/a.jl.gz, line 3: not JSON" in log.text
    assert names("in") == []


@each_front_end
def test_lines_are_numbered_across_blocks(front_end, tiny_limits):
    put("in/a.jl", [b"x\n" if n % 37 == 0 else {"url": n} for n in range(1, 200)])
    run(front_end)
    assert [entry["line"] for entry in rejected()] == [37, 74, 111, 148, 185]


MANY = as_lines(urls(*range(500)))
PACKED = gzip.compress(MANY)


@each_front_end
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (PACKED[:-200], "cut short"),
        (PACKED[:-4], "cut short"),
        (PACKED[:-8] + b"\0\0\0\0" + PACKED[-4:], "damaged"),
        (PACKED + b"followed by plain text", "damaged"),
        (b"", "empty"),
        (CLEAN.decode().encode("utf-16"), "UTF-16"),
        (b'[\n{"url": "1"}},\n{"url": "2"}\n]', "do not match"),
        (b"x\n", "1 of its 1 records were rejected"),
        (as_lines(urls(*range(99))) + b"x\n" * 100, "100 of its 199 records were rejected"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_named_and_left_and_contributes_nothing(front_end, content, cause, log, tiny_limits):
    put("in/a.jl", urls("before"))
    Path("in/b.jl.gz").write_bytes(content)
    put("in/c.jl", urls(1))
    assert counts(run(front_end, default_filesize=50)) == {"read": 2, "written": 2}
    assert written(field="input_source") == ["in/a.jl", "in/c.jl"]
    assert rejected() == []
    assert names("in") == ["b.jl.gz"]
    assert Path("in/b.jl.gz").read_bytes() == content
    assert any("in/b.jl.gz" in message and cause in message for message in log.messages)


@pytest.mark.parametrize(("good", "bad"), [(1, 99), (100, 100)])
def test_fewer_rejects_do_not_condemn_a_file(good, bad):
    put("in/a.jl", urls(*range(good)) + [b"x\n"] * bad)
    assert counts(run(Declared)) == {"read": good + bad, "written": good, "rejected": bad}


@each_front_end
def test_a_record_larger_than_a_block_passes(front_end):
    put("in/a.jl", [*urls(1), *urls(2, body="x" * (9 << 20)), *urls(3)])
    run(front_end)
    assert [len(record.get("body", "")) for record in output()] == [0, 9 << 20, 0]


def test_a_file_cut_short_is_read_once_when_it_is_whole(log):
    put("in/a.jl", [PACKED[:-200]])
    idle = lambda _: None  # noqa: E731
    in_cycles(idle, lambda _: put("in/a.jl", [PACKED]), idle, dedupe=False)
    assert len(written()) == 500
    assert names("in") == []
    assert log.text.count("cut short") == 1


@each_front_end
@pytest.mark.parametrize("loop_mode", [0, 60])
def test_a_misspelt_id_fails_the_run_and_lists_the_fields(front_end, loop_mode):
    put("in/a.jl", [{"link": "1", "title": "t"}])
    put("in/b.jl", [{"link": "2", "price": 1}])
    for _ in range(2):
        with pytest.raises(NoUsableInputError, match="link, title, price"):
            run(front_end, loop_mode=loop_mode)
    run(Declared, id_field="link")
    assert written(field="link") == ["1", "2"]


def test_an_old_unusable_file_does_not_fail_a_stage_that_has_worked():
    put("in/a.jl", urls(1))
    put("in/b.jl", [b"x\n"])
    run(Declared)
    assert run(Declared).stats.get_value("inputs/refused") == 1


@pytest.mark.parametrize("line", [b'[{"url": "z"}]\n', b"{\n"])
def test_one_odd_first_line_does_not_condemn_a_file(line):
    put("in/a.jl", [line, CLEAN])
    assert counts(run(Declared)) == {"read": 4, "written": 3, "rejected": 1}


def test_a_stage_that_loops_outlasts_half_a_first_line():
    put("in/a.jl", [CLEAN[:5]])
    in_cycles(lambda _: put("in/a.jl", [CLEAN]), lambda _: None)
    assert written() == ["1", "2", "3"]
