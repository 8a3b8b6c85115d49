"""What a last stage writes for a customer."""

import csv
import gzip
import io
import json
import math
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bucket_support import paths_in, records_in
from hypothesis import given, settings
from hypothesis import strategies as st
from support import Declared, Hooks, counts, each_front_end, issuary, names, output, put, run, urls

from issuary._formats import csv_writing, schema, writing
from issuary._formats.compression import zstd
from issuary.errors import ConfigurationError, RecordError
from shub_workflow.issuer import IssuerScriptWithSCJobInput
from shub_workflow.testing import CRASH_POINTS, Rig, run_stage

INTERNAL = ("id", "input_source")
VARIED = [
    {"url": "1", "n": 1, "varies": 1, "tags": ["a"], "seller": {"name": "x"}, "huge": 2**70},
    {"url": "2", "n": 2.5, "varies": "one", "tags": [], "seller": {"stars": 4}, "nothing": {}},
    {"url": "3", "n": None, "varies": [True], "late": 'größe "XL",\nnext line'},
]


def deliver(records, front_end=Declared, **attributes):
    put("in/a.jl", records)
    run(front_end, drop_fields=INTERNAL, **attributes)
    (name,) = names("out")
    return Path("out", name)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("jl", lambda content: list(map(json.loads, content.splitlines()))),
        ("jl.gz", lambda content: list(map(json.loads, gzip.decompress(content).splitlines()))),
        ("jsonl.zst", lambda content: list(map(json.loads, zstd.decompress(content).splitlines()))),
        ("json", json.loads),
        ("json.gz", lambda content: json.loads(gzip.decompress(content))),
    ],
)
def test_the_json_forms(name, read, tiny_limits):
    path = deliver(VARIED, output_format=name)
    assert path.name.endswith(f".{name}")
    assert read(path.read_bytes()) == VARIED


@pytest.fixture(params=["one chunk", "many chunks"])
def chunks(request, monkeypatch):
    if request.param == "many chunks":
        request.getfixturevalue("tiny_limits")
        monkeypatch.setattr(writing, "_CHUNK_BYTES", 1)
        monkeypatch.setattr(writing, "_ROW_GROUP_BYTES", 1)
        monkeypatch.setattr(csv_writing, "_CELLS_AT_ONCE", 10)
        monkeypatch.setattr(schema, "_ROWS_EXAMINED_TOGETHER", 1)


def test_csv_loses_no_field(chunks):
    assert list(csv.reader(io.StringIO(deliver(VARIED, output_format="csv").read_bytes().decode()))) == [
        ["url", "n", "varies", "tags", "seller", "huge", "nothing", "late"],
        ["1", "1.0", "1", '["a"]', '{"name":"x"}', str(2**70), "", ""],
        ["2", "2.5", "one", "[]", '{"stars":4}', "", "{}", ""],
        ["3", "", "[true]", "", "", "", "", VARIED[2]["late"]],
    ]


def test_csv_cells_stay_text():
    path = deliver([{"url": "=1+1", "@a": "+1+1", "b": "-x", "c": -1, "d": "\t=1"}], output_format="csv")
    assert list(csv.reader(path.read_text().splitlines())) == [
        ["url", "'@a", "b", "c", "d"],
        ["'=1+1", "'+1+1", "'-x", "-1", "'\t=1"],
    ]


def test_parquet_loses_no_field(chunks):
    path = deliver([*VARIED, {"url": "4", "n": math.inf}], output_format="parquet", output_types={"varies": "json"})
    found = pq.read_table(path).to_pydict()
    assert found["n"] == [1, 2.5, None, math.inf]
    assert found["tags"] == [["a"], [], None, None]
    assert found["seller"][:2] == [{"name": "x", "stars": None}, {"name": None, "stars": 4}]
    assert found["late"][2] == VARIED[2]["late"]
    assert found["varies"] == ["1", '"one"', "[true]", None]
    assert found["huge"][0] == str(2**70)
    assert found["nothing"][1] == "{}"


def test_parquet_keeps_values_of_plain_columns_exactly(chunks):
    records = [
        {"url": "2027-01-01", "n": 2**63 - 1, "x": 0.1 + 0.2, "tags": []},
        {"url": "\0é", "n": None, "x": 3, "tags": [None]},
    ]
    assert pq.read_table(deliver(records, output_format="parquet")).to_pylist() == records


@pytest.mark.parametrize(
    ("earlier", "last", "expected"),
    [
        (None, 1, pa.float64()),
        (1, 0.5, pa.float64()),
        (1, 2**53 + 1, pa.int64()),
        (2**53 + 1, 0.5, pa.string()),
        (0.5, 2**53 + 1, pa.string()),
        (1, -(2**63), pa.string()),
        (1, True, pa.string()),
        ("1", 1, pa.string()),
        ([], [[1]], pa.list_(pa.list_(pa.float64()))),
        ([1], {"a": 1}, pa.json_()),
        ({"a": 1}, {"é": "x"}, pa.struct({"a": pa.float64(), "é": pa.string()})),
        ({"a": 1}, {'"': 1}, pa.struct({"a": pa.float64(), '"': pa.float64()})),
    ],
)
def test_the_last_record_can_change_a_columns_type(chunks, earlier, last, expected):
    path = deliver(urls(*range(99), v=earlier) + urls(99, v=last), output_format="parquet")
    assert pq.read_schema(path).field("v").type == expected


def csv_cell(value):
    if isinstance(value, str):
        text = "'" * value.startswith(tuple("=+-@\t\r")) + value
    else:
        text = "" if value is None else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return '"' + text.replace('"', '""') + '"' if isinstance(value, str | list | dict) else text


awkward_text = st.text('n"\\,[{=-\t\r\n\0é😀', max_size=3)
cell_values = st.recursive(
    st.none() | st.booleans() | st.integers() | awkward_text,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(awkward_text, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=60)
@given(st.lists(st.dictionaries(awkward_text, cell_values, max_size=4), min_size=1, max_size=5))
def test_any_records_as_csv(records):
    records = [record | {"url": number} for number, record in enumerate(records)]
    columns = list({name: None for record in records for name in record})
    rows = [columns, *(map(record.get, columns) for record in records)]
    rig = Rig(Declared, output_format="csv", drop_fields=INTERNAL)
    rig.run(records)
    (path,) = (rig.folder / "out").iterdir()
    assert path.read_bytes().decode() == "".join(",".join(map(csv_cell, row)) + "\r\n" for row in rows)


def test_an_empty_cell_alone_makes_no_blank_line():
    path = deliver(urls(1) + urls(2, n=math.nan), output_format="csv", output_fields=["n"])
    assert path.read_bytes() == b'"n"\r\n""\r\nNaN\r\n'


def test_an_own_writer_can_fall_back_on_the_format():
    def write(self, items, destfile):
        return Declared.write_items_file(self, (item | {"own": 1} for item in items), destfile)

    assert json.loads(deliver(urls(1), output_format="json", write_items_file=write).read_text()) == urls(1, own=1)


@each_front_end
def test_fields_are_chosen_dropped_and_required(front_end):
    seller = {"name": "x", "contacts": [{"mail": "m", "kind": "k"}]}
    records = [
        {"url": "1", "price": None},
        {"url": "1", "price": 0, "seller": seller, "cost": 1},
        {"url": "2", "price": 1},
    ]
    shared = {"required_fields": ("price", "seller.name", "id")}
    result = run_stage(front_end, records, drop_fields=("cost", "seller.contacts.mail", *INTERNAL), **shared)
    assert result.records == [{"url": "1", "price": 0, "seller": {"name": "x", "contacts": [{"kind": "k"}]}}]
    assert [entry["reason"] for entry in result.rejected] == [
        "the required field 'price' is null",
        "the required field 'seller.name' is missing",
    ]
    (record,) = run_stage(front_end, records, output_fields=("seller.name", "id", "absent"), **shared).records
    assert list(record.items()) == [("seller.name", "x"), ("id", "1")]


def test_a_value_at_the_end_of_a_path_keeps_its_digits():
    put("in/a.jl", [b'{"url": 1, "a": {"b": [1.10, 1e999, 123456789012345678901234567890], "c": 0}}\n'])
    run(Declared, output_fields=["a.b"], output_format="jl")
    assert Path("out", *names("out")).read_text() == '{"a.b":[1.10,1e999,123456789012345678901234567890]}\n'


def test_a_dropped_field_is_nowhere():
    record = {"url": "1", "source": "secret", "a.b.c": "secret", "a": {"b.c": "secret", "b": {"c": "secret"}}}
    assert "secret" not in str(run_stage(Declared, [record], drop_fields=("source", "a.b.c")).batches)


@each_front_end
def test_keywords_are_merged_though_the_id_is_dropped_and_the_stage_crashes(front_end):
    rig = Rig(front_end, output_fields=["search_keywords"], separate_output_by_source=False)
    assert rig.run(urls("a", "b") + urls("a", search_keywords=["x"]), crash_after="committed").crashed
    assert rig.run(urls("a", search_keywords=["y"])).records == [{"search_keywords": ["x", "y"]}, {}]


def test_a_field_that_is_dropped_later_leaves_the_queued_records_too():
    rig = Rig(Declared, separate_output_by_source=False)
    rig.run(urls(1, cost=1), crash_after="committed")
    rig._attributes["drop_fields"] = ("cost", *INTERNAL)
    assert rig.run().records == urls(1)


@each_front_end
def test_batches_close_by_bytes(front_end):
    put("in/a.jl", [{"url": str(n), "pad": "x" * size} for n, size in enumerate([10, 10, 10, 200, 10])])
    run(front_end, max_batch_bytes=62, output_format="jl", drop_fields=("input_source", "id", "search_keywords"))
    assert [Path("out", name).stat().st_size for name in names("out")] == [62, 31, 221, 31]


def test_a_partial_batch_appears_while_idle_once_it_is_old():
    class Idle(Declared):
        default_filesize, max_batch_age_secs, separate_output_by_source, loop_mode = 5, 0.2, False, 3600

        def on_published(self, path):
            raise KeyboardInterrupt

    put("in/a.jl", urls(1, 2, 3))
    run(Idle)
    assert len(output()) == 3


def test_a_young_batch_waits_and_its_age_outlives_a_crash():
    def published_before_the_close(issuer):
        issuer.committed_state["files"] = len(names(issuer.output_folder))
        Declared.on_close(issuer)

    rig = Rig(Declared, max_batch_age_secs=600, separate_output_by_source=False, on_close=published_before_the_close)
    assert rig.run(urls(1)).issuer.committed_state == {"files": 0}
    rig.run(urls(2), crash_after="committed")
    rig.move_clock(minutes=11)
    assert rig.run().issuer.committed_state == {"files": 2}


def test_no_value_leaves_the_folder_and_no_name_is_used_twice():
    sources = ["../../x", "/etc", ".", "a.state", "s", "s", None]
    records = [{"url": str(n), "source": source} for n, source in enumerate(sources)]
    result = run_stage(Declared, records, output_name="{source}/{date:%Y}/part.csv", default_filesize=1)
    assert sorted(re.sub(r"20\d\d", "Y", name) for name in result.batches) == [
        *("-.---x/Y/part.csv", "-/Y/part.csv", "-etc/Y/part.csv", "Y/part.csv"),
        *("a-state/Y/part.csv", "s/Y/part-2.csv", "s/Y/part.csv"),
    ]
    assert len(result.records) == 7
    assert len(result.batches) == 7


@pytest.mark.parametrize(
    "attributes",
    [
        *(
            {"output_name": name}
            for name in ("../{source}", "/{source}", "{job}", "{source.__class__}", "{", "{slot:d}")
        ),
        {"output_name": "a.csv", "output_format": "json"},
        {"output_format": "xml"},
        {"max_batch_age_secs": -1},
        {"input_encoding": "klingon"},
    ],
)
def test_settings_that_cannot_work_leave_nothing_behind(attributes):
    with pytest.raises(ConfigurationError):
        run(Declared, **attributes)
    assert names(".") == []


class FromJobs(IssuerScriptWithSCJobInput):
    id_field = "url"
    output_folder = "s3://theirs/daily"
    separate_output_by_source = False


def test_names_from_a_jobs_key_and_arguments(cloud):
    jobs = [cloud.finished_job(urls(country), job_args={"country": country}) for country in ("de", "../us")]
    result = Rig(FromJobs, output_name="{args[country]}/{spider}_{job}{args[none]}").run(argv=["spider:plain"])
    keys = [job.key.replace("/", "-") for job in jobs]
    assert set(result.batches) == {f"de/plain_{keys[0]}.jl.gz", f"-.-us/plain_{keys[1]}.jl.gz"}


def strip_in_writing(self, items, destfile):
    return FromJobs.write_items_file(self, ({"name": item["name"]} for item in items), destfile)


@pytest.mark.parametrize(
    "how", [{"drop_fields": ("url", "cost", "source", *INTERNAL)}, {"write_items_file": strip_in_writing}]
)
@pytest.mark.parametrize("error", [ValueError, RecordError])
def test_nothing_dropped_or_rejected_reaches_the_customers_bucket(cloud, buckets, how, error):
    def adapt(self, item):
        if item["name"] == "secret 3" and not fixed:
            raise error(item["name"])
        return item | {"name": item["name"].removeprefix("secret ")}

    bodies, fixed = [], False
    buckets.intercept = lambda request: bodies.append(request.body) or buckets.perform(request)
    items = [{"url": f"secret {n}", "name": f"secret {n}", "cost": "secret"} for n in (1, 2, 3)]
    cloud.finished_job([*items, items[0] | {"search_keywords": ["k"]}])
    run(FromJobs, "spider:plain", adapt_input_item=adapt, **how)
    members = [body[body.find(b"\x1f\x8b\x08") :] for body in bodies if b"\x1f\x8b\x08" in body]
    assert [body for body in bodies + list(map(gzip.decompress, members)) if b"secret" in body] == []
    fixed = True
    run(FromJobs, "spider:plain", "--retry-rejects", adapt_input_item=adapt, **how)
    assert [record["name"] for record in records_in("s3://theirs/daily")] == ["1", "2", "3"]
    assert len(paths_in("s3://theirs/daily")) == 2


@pytest.mark.parametrize("point", CRASH_POINTS)
def test_a_manifest_lists_each_file_once_whenever_the_stage_crashes(point):
    rig = Rig(Hooks, write_manifest=True, default_filesize=2, output_name="{source}/part", output_format="csv")
    rig.run(urls(1, 2, 3, source="s"), crash_after=point)
    rig.run()
    assert issuary("verify", rig.folder / "out").stdout == "Manifests: 1, files: 2, records: 3; all as listed.\n"


def test_the_manifest_comes_last_and_verify_finds_each_fault(log):
    put("in/a.jl", urls(*range(5)))
    order = []
    run(
        Declared,
        write_manifest=True,
        default_filesize=1,
        output_name="p",
        output_format="jl",
        on_published=lambda _, path: order.append(path),
    )
    assert [path.startswith("out/_manifest_") for path in order] == [False] * 5 + [True]
    Path("out/p.jl").unlink()
    Path("out/p-2.jl").write_bytes(Path("out/p-3.jl").read_bytes())
    Path("out/p-4.jl").write_bytes(b"")
    put("out/stray.jl", [])
    verdict = issuary("verify", "out")
    assert verdict.returncode == 3
    assert [line.split()[:2] for line in verdict.stdout.splitlines()[:-1]] == [
        *(["p.jl:", "missing"], ["p-2.jl:", "its"], ["p-4.jl:", "0"], ["stray.jl:", "in"])
    ]
    assert counts(run(Declared, input_folder="out", output_folder="next"))["read"] == 3
    assert issuary("verify", "next").returncode == 2


def test_verify_vouches_for_no_manifest_of_a_later_format():
    put("out/_manifest_1.json", [{"format": 99, "files": []}])
    verdict = issuary("verify", "out")
    assert verdict.returncode == 3
    assert "newer Issuary" in verdict.stdout


def test_the_commands_options(buckets):
    put("a.jl", [*VARIED, {"url": "4", "varies": ""}])
    options = [
        "--format",
        "csv",
        "--field",
        "url",
        "--field",
        "n",
        "--require",
        "varies",
        "--name",
        "x/{slot}",
        "--manifest",
    ]
    assert issuary("dedupe", "a.jl", "--to", "gs://theirs/out", "--id", "url", *options).returncode == 3
    assert buckets.buckets["theirs"]["out/x/batch.csv"].content == b'"url","n"\r\n"1",1.0\r\n"2",2.5\r\n"3",\r\n'
    assert issuary("verify", "gs://theirs/out").returncode == 0
