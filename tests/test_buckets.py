"""Stages whose folders are in buckets."""

import gzip
import itertools
import json
import os
import random
import socket
import subprocess
import time
from pathlib import Path

import pytest
from bucket_server import Reply, error
from bucket_support import paths_in, records_in, upload, urls_in
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support import Declared, InWorkers, each_front_end, issuary, put, remembering, run, script, urls, wait_for

from issuary._cli.main import main
from issuary._storage import Stores, bucket
from issuary.errors import ConfigurationError, StorageError
from shub_workflow.utils.futils import FSHelper

FOLDERS = {"input_folder": "s3://ours/in", "output_folder": "s3://ours/out"}


def watch(server):
    requests = []
    server.intercept = lambda request: requests.append(request) or server.perform(request)
    return requests


def test_a_stage_and_the_command_in_each_store(place):
    folders = {f"{name}_folder": f"{place}/{name}" for name in ("input", "output", "processed")}
    for values in ([1, 2, 1], [2, 3]):
        upload(f"{place}/input/a.jl.gz", [*urls(*values), b"bad\n"])
        run(remembering(Declared, folders=[f"{place}/output"]), parallel_outputs=2, **folders)
    assert urls_in(f"{place}/output") == ["1", "2", "3"]
    assert paths_in(f"{place}/input") == []
    assert paths_in(f"{place}/processed") == [f"{place}/processed/{name}.jl.gz" for name in ("a-2", "a")]

    command = ["dedupe", f"{place}/processed", "--to", f"{place}/again", "--id", "url", "--json"]
    assert [json.loads(issuary(*command).stdout)["read"] for _ in range(2)] == [7, 0]
    assert urls_in(f"{place}/again") == ["1", "2", "3"]
    assert [issuary("seen", f"{place}/again", url).returncode for url in "34"] == [0, 3]


@pytest.mark.parametrize("roots", list(itertools.product([".", "s3://ours", "gs://theirs"], repeat=4))[::2], ids=str)
def test_folders_in_any_mix(buckets, roots):
    kinds = ("input", "output", "processed", "state")
    folders = {f"{kind}_folder": f"{root}/{kind}" for kind, root in zip(kinds, roots, strict=True)}
    for name, values in (("a", [1, 2]), ("b", [2, 3])):
        upload(f"{folders['input_folder']}/{name}.jl", urls(*values))
        run(remembering(Declared, folders=[]), **folders)
    assert urls_in(folders["output_folder"]) == ["1", "2", "3"]
    assert paths_in(folders["input_folder"]) == []
    assert len(paths_in(folders["processed_folder"])) == 2


@pytest.mark.parametrize(("inputs", "processed"), [("in", "s3://ours/done"), ("s3://ours/in", "done")])
def test_inputs_that_want_one_name_in_the_processed_folder_are_all_kept(buckets, inputs, processed):
    for n in range(10):
        for path in (f"{processed}/{n}.jl.gz", f"{inputs}/{n}.jl.gz", f"{inputs}/{n}-2.jl.gz"):
            upload(path, urls(path))
    run(Declared, input_folder=inputs, processed_folder=processed, state_folder="state")
    assert len(set(urls_in(processed))) == 30


def test_an_input_leaves_its_bucket_only_once_its_local_copy_is_synced(buckets, monkeypatch):
    durable, too_early, fsync = set(), [], os.fsync

    def slow_fsync(descriptor):
        is_of_folder = os.path.samestat(os.fstat(descriptor), os.stat("done"))
        present = os.listdir("done") if is_of_folder else []
        time.sleep(0.02 * is_of_folder)
        fsync(descriptor)
        durable.update(present)

    def note(request):
        if request.key.startswith("in/") and request.method == "DELETE":
            too_early.append(request.key[3:] not in durable)
        return buckets.perform(request)

    os.mkdir("done")
    for n in range(12):
        upload(f"s3://ours/in/{n}.jl", urls(n))
    monkeypatch.setattr(os, "fsync", slow_fsync)
    buckets.intercept = note
    run(Declared, input_folder="s3://ours/in", processed_folder="done", state_folder="state")
    assert too_early == [False] * 12


def test_a_start_does_not_sweep_away_what_it_is_writing(buckets, monkeypatch):
    def late(call, seconds):
        return lambda path, *rest: time.sleep(seconds * ("staging" in str(path))) or call(path, *rest)

    # A listing of the staging folder falls between the writing of a draft and its renaming, if the two overlap at all.
    monkeypatch.setattr(os, "listdir", late(os.listdir, 0.1))
    monkeypatch.setattr(os, "replace", late(os.replace, 0.3))
    upload("input/a.jl", urls(1))
    run(Declared, input_folder="input", output_folder="output", state_folder="s3://ours/state")
    assert urls_in("output") == ["1"]


@each_front_end
def test_each_front_end_with_workers_forked_after_the_first_request(buckets, front_end, tiny_limits):
    for number in range(5):
        upload(f"s3://ours/in/{number}.jl.gz", urls(*range(30 * number, 30 * number + 40)))
    run(front_end, default_filesize=25, **FOLDERS)
    assert urls_in("s3://ours/out") == sorted(map(str, range(160)))


@pytest.mark.parametrize("root", ["s3://ours", "gs://ours"])
def test_a_hook_in_a_worker_can_use_the_bucket(buckets, root):
    upload(f"{root}/in/a.jl", urls(1))

    def adapt(self, item):
        return item | {"found": self.fshelper.exists(f"{root}/in/a.jl")}

    folders = {"input_folder": f"{root}/in", "output_folder": f"{root}/out"}
    run(InWorkers, on_start=lambda self: adapt(self, {}), adapt_input_item=adapt, **folders)
    assert [record["found"] for record in records_in(f"{root}/out")] == [True]


@pytest.mark.parametrize(("output", "imported"), [("out", []), ("s3://ours/out", ["botocore"])])
def test_a_vendors_library_is_imported_only_for_its_own_buckets(buckets, output, imported):
    source = f"""
        import sys
        from issuary._cli.main import main

        assert main(["dedupe", "a.jl", "--to", "{output}", "--id", "url"]) == 0
        print([name for name in ("botocore", "google.auth", "google.cloud.storage") if name in sys.modules])
    """
    put("a.jl", urls(1))
    assert subprocess.check_output(script(source), text=True).splitlines()[-1] == str(imported)


@pytest.mark.parametrize("input_folder", ["in", "s3://ours/in"])
def test_an_output_in_another_bucket_gets_nothing_but_its_batches(buckets, input_folder):
    upload(f"{input_folder}/a.jl", [*urls(1), b"secret\n"])
    requests = watch(buckets)
    run(Declared, input_folder=input_folder, output_folder="s3://theirs")
    assert [key[-6:] for key in buckets.buckets["theirs"]] == [".jl.gz"]
    assert {r.key.split("/")[-2] for r in requests if r.bucket == "theirs" and r.body} == {"staging"}
    assert issuary("seen", f"{input_folder}.state", "1").stdout.startswith("That stage keeps no ids")


def test_every_level_of_a_bucket_is_read_but_for_states_and_the_stages_own_folders(buckets):
    for name in ("a", "2027/01/b", "done/c", "other.state/stage/staging/d", "out/e"):
        upload(f"s3://ours/in/{name}.jl.gz", urls(name))
    buckets.put("ours", "in/", b"")
    buckets.put("ours", "in/2027/", b"")
    run(Declared, input_folder="s3://ours/in/", processed_folder="s3://ours/in/done", output_folder="s3://ours/in/out")
    assert urls_in("s3://ours/in/out") == ["2027/01/b", "a", "out/e"]


def test_a_slots_reader_lists_little_of_the_other_slots(buckets):
    for slot, number in itertools.product(range(20), range(30)):
        buckets.put("ours", f"in/{slot}_{number}.jl", b'{"url": "%d %d"}\n' % (slot, number))
    buckets.page_size, requests = 10, watch(buckets)
    run(Declared, input_slot="1", **FOLDERS)
    assert urls_in("s3://ours/out") == sorted(f"1 {number}" for number in range(30))
    assert sum(request.query.get("prefix") == "in/" for request in requests) <= 6


def test_a_batch_that_is_published_twice_is_read_once(buckets, log):
    def next_stage(*argv):
        return run(Declared, *argv, input_folder="s3://ours/out", output_folder="s3://ours/final", dedupe=False)

    def no_deletes_in_staging(request):
        return (
            error(400, "Crash") if request.method == "DELETE" and "staging" in request.key else buckets.perform(request)
        )

    upload("s3://ours/in/a.jl", urls(1))
    buckets.intercept = no_deletes_in_staging
    with pytest.raises(StorageError):
        run(Declared, **FOLDERS)
    buckets.intercept = buckets.perform
    next_stage()
    run(Declared, **FOLDERS)
    (repeat,) = paths_in("s3://ours/out")
    Stores().copy(repeat, "s3://ours/kept")
    assert next_stage().stats.get_value("inputs/repeated") == 1
    assert urls_in("s3://ours/final") == ["1"]
    assert paths_in("s3://ours/out") == []
    assert "--replay" in log.text
    Stores().copy("s3://ours/kept", repeat)
    next_stage("--replay")
    assert urls_in("s3://ours/final") == ["1", "1"]


def test_batches_of_one_name_are_all_kept(buckets):
    for number in range(2):
        upload("s3://ours/in/a.jl", urls(number, number + 2))
        run(Declared, default_filesize=1, compute_destination_filename=lambda *_: "gs://theirs/x.jl.gz", **FOLDERS)
    assert urls_in("gs://theirs") == ["0", "1", "2", "3"]


def test_an_object_that_is_replaced_is_not_retired_unread(buckets):
    def replace_input(self, path):
        if not vars(self).setdefault("published", 0):
            upload("s3://ours/in/a.jl", urls(2))
        self.published += 1

    upload("s3://ours/in/a.jl", urls(1))
    run(Declared, on_published=replace_input, **FOLDERS)
    run(Declared, **FOLDERS)
    assert urls_in("s3://ours/out") == ["1", "2"]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_download_that_breaks_goes_on(buckets, scheme):
    def cut_short(request):
        reply = buckets.perform(request)
        return reply._replace(cut_at=3 << 19) if request.key == "in/a.jl" and request.method == "GET" else reply

    upload("s3://ours/in/a.jl", urls(*range(20_000), padding="x" * 1000))
    buckets.intercept = cut_short
    run(Declared, input_folder=f"{scheme}://ours/in", output_folder="s3://ours/out")
    assert len(records_in("s3://ours/out")) == 20_000


def test_a_batch_that_is_too_large_to_copy_is_sent(buckets, monkeypatch):
    monkeypatch.setattr(bucket, "LARGEST_COPY_BYTES", 10)
    buckets.intercept = lambda r: error(400, "InvalidRequest") if r.copy_source else buckets.perform(r)
    upload("s3://ours/in/a.jl", urls(1))
    run(Declared, **FOLDERS)
    assert urls_in("s3://ours/out") == ["1"]
    assert Stores().stat(paths_in("s3://ours/out")[0]).batch_id


def test_kills_and_a_disk_that_vanishes(buckets):
    source = """
        import support
        stage = support.variant(
            support.remembering(support.Declared, folders=["gs://ours/out"]), input_folder="gs://ours/in",
            output_folder="gs://ours/out", default_filesize=70, commit_interval_secs=0, parallel_outputs=2,
        )
        stage([]).run()
    """
    for number in range(40):
        upload(f"gs://ours/in/{number:02}.jl.gz", urls(*range(50 * number, 50 * number + 80)))
    rng, kills = random.Random(1), 0
    while waiting := len(paths_in("gs://ours/in")):
        os.mkdir(disk := os.path.abspath(f"disk{kills}"))
        with subprocess.Popen(script(source), env=os.environ | {"TMPDIR": disk}) as stage:
            wait_for(lambda: sum(key.startswith("in/") for key in list(buckets.buckets["ours"])) < waiting)
            time.sleep(rng.uniform(0, 0.3))
            stage.kill()
        kills += 1
    subprocess.run(script(source), env=os.environ | {"TMPDIR": disk}, check=True)
    assert urls_in("gs://ours/out") == sorted(map(str, range(2030)))
    assert kills > 1


# Failures at the start


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("kind", ["input", "output", "processed", "state"])
def test_a_missing_bucket(buckets, scheme, kind):
    upload("s3://ours/in/a.jl", urls(1))
    with pytest.raises(StorageError, match=f"{scheme}://nowhere does not exist. Check its name"):
        run(Declared, **FOLDERS | {f"{kind}_folder": f"{scheme}://nowhere/x"})
    assert list(buckets.buckets["ours"]) == ["in/a.jl"]


def test_a_refused_key_is_named_but_not_shown(buckets, monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "secret-token")
    quoted = "<Error><Code>SignatureDoesNotMatch</Code><CanonicalRequest>{}</CanonicalRequest></Error>"
    buckets.intercept = lambda request: Reply(403, quoted.format(request.headers).encode())
    failure = subprocess.run(script(f"import support; support.run(support.Declared, **{FOLDERS})"), capture_output=True)
    assert b"refused (403 SignatureDoesNotMatch). Set AWS_ACCESS_KEY_ID" in failure.stderr
    assert b"secret-token" not in failure.stderr
    assert b"dummy-" not in failure.stderr


def test_an_output_that_may_not_be_written(buckets):
    buckets.intercept = lambda r: (
        error(403, "Denied") if (r.bucket, r.method) == ("theirs", "PUT") else buckets.perform(r)
    )
    with pytest.raises(StorageError, match=r"Cannot write gs://theirs/out.state.*refused"):
        run(Declared, input_folder="gs://ours/in", output_folder="gs://theirs/out")


@pytest.mark.parametrize("how", ["ignores them", "refuses them"])
def test_a_store_without_conditional_writes(buckets, how):
    buckets.heeds_conditions = False
    if how == "refuses them":
        buckets.intercept = lambda r: (
            error(501, "NotImplemented") if "if-none-match" in r.headers else buckets.perform(r)
        )
    with pytest.raises(StorageError, match="lacks conditional writes"):
        run(Declared, **FOLDERS)


def test_a_buckets_root_has_no_place_for_the_state(buckets):
    with pytest.raises(ConfigurationError, match=r"root of a bucket.*state_folder"):
        run(Declared, input_folder="s3://ours/in", output_folder="s3://ours")


def test_a_server_that_is_not_there(monkeypatch, capsys):
    # The near end of a connection refuses others, and keeps its port from any other test's server.
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as near_end:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{near_end.getsockname()[1]}")
        assert main(["dedupe", "s3://ours/in", "--to", "out", "--id", "url"]) == 1
    assert "cannot be reached (connection refused)" in capsys.readouterr().err


# Keys


@pytest.fixture
def no_keys_in_the_environment(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        monkeypatch.delenv(name)


def signers(requests):
    return {r.headers["authorization"].partition("Credential=")[2].split("/")[0] for r in requests if r.key}


def test_the_fshelpers_keys_and_acl_are_the_stages(buckets):
    def init_fshelper(self):
        options = {"upload_file": {"ACL": "bucket-owner-full-control"}}
        return FSHelper("own-key", "own-secret", op_kwargs_by_method_name=options)

    upload("s3://ours/in/a.jl", urls(1))
    requests = watch(buckets)
    run(Declared, init_fshelper=init_fshelper, **FOLDERS)
    (copy,) = [request.headers for request in requests if request.copy_source]
    assert signers(requests) == {"own-key"}
    assert copy["x-amz-acl"] == "bucket-owner-full-control"
    assert "x-amz-acl" in copy["authorization"]


def test_a_profile_and_the_buckets_own_region(buckets, monkeypatch, no_keys_in_the_environment):
    put(".aws/credentials", [b"[work]\naws_access_key_id = profile-key\naws_secret_access_key = secret\n"])
    monkeypatch.setenv("AWS_PROFILE", "work")
    requests = []

    def only_in_its_region(request):
        if "/eu-north-1/s3/" not in request.headers["authorization"]:
            return error(301, "PermanentRedirect")._replace(headers={"x-amz-bucket-region": "eu-north-1"})
        requests.append(request)
        return buckets.perform(request)

    buckets.intercept = only_in_its_region
    FSHelper().touch("s3://ours/a")
    assert signers(requests) == {"profile-key"}
    assert list(buckets.buckets["ours"]) == ["a"]


@pytest.mark.parametrize("given_by", ["profile", "fshelper"])
def test_an_assumed_role(buckets, start_s3_server, monkeypatch, no_keys_in_the_environment, given_by):
    role = "arn:aws:iam::123456789012:role/issuer"
    put(".aws/credentials", [b"[default]\naws_access_key_id = own\naws_secret_access_key = secret\n"])
    put(".aws/config", [f"[profile role]\nrole_arn = {role}\nsource_profile = default\n".encode()])
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", start_s3_server("moto")[0])
    monkeypatch.setenv("AWS_PROFILE", "role" if given_by == "profile" else "default")
    requests = watch(buckets)
    (FSHelper() if given_by == "profile" else FSHelper(aws_role=role, aws_external_id="outside")).touch("s3://ours/a")
    assert [signer[:4] for signer in signers(requests)] == ["ASIA"]


def test_no_keys_at_all(buckets, monkeypatch, no_keys_in_the_environment):
    with pytest.raises(StorageError, match=r"no usable key for s3://ours.*AWS_PROFILE"):
        FSHelper().exists("s3://ours/a")
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "missing.json")
    with pytest.raises(StorageError, match=r"no usable key for gs://ours.*gcloud auth"):
        FSHelper().exists("gs://ours/a")


def test_googles_default_credentials(buckets, monkeypatch):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "client_email": "a@example.test", "private_key": pem.decode()}
    Path("account.json").write_text(json.dumps(account | {"token_uri": f"{buckets.url}/token", "private_key_id": "1"}))
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", os.path.abspath("account.json"))
    monkeypatch.setenv("API_ENDPOINT_OVERRIDE", buckets.url)

    def demand_token(request):
        if request.bucket == "token":
            return Reply(200, b'{"access_token": "granted", "expires_in": 3600}')
        return buckets.perform(request) if request.headers["authorization"] == "Bearer granted" else error(401, "No")

    buckets.intercept = demand_token
    Stores().write("gs://ours/a", [gzip.compress(b"")])
    assert list(buckets.buckets["ours"]) == ["a"]
