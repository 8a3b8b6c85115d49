"""What the store sends to a bucket's server, and what it does about the answers."""

import gzip
import hashlib
import itertools
import json
import logging
import random
import socket
import struct
import time
from datetime import timedelta
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
import pytest
from bucket_server import BucketServer, Reply, error
from bucket_support import paths_in, server_with_a_private_authority, upload, urls_in
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support import Declared, as_lines, put, run, urls

from issuary._storage import Access, Stores, bucket, bucket_listing, s3
from issuary._storage.bucket_client import Patience
from issuary.errors import ConfigurationError, StorageError
from shub_workflow.utils.futils import FSHelper

FOLDERS = {"input_folder": "s3://ours/in", "output_folder": "s3://ours/out"}
LARGE = random.Random(0).randbytes(1 << 20) * 17


def fail(server, faults, when=lambda request: True):
    """The next requests that fit meet the faults: a reply, None for a hang-up, or "lose" for done but unanswered."""
    faults = list(faults)

    def intercept(request):
        if not faults or not when(request):
            return server.perform(request)
        if (fault := faults.pop(0)) == "lose":
            server.perform(request)
            return None
        return fault

    server.intercept = intercept
    return faults


@pytest.fixture
def google_key(buckets, monkeypatch):
    """A service account, whose tokens our server gives out. Returns the list of those that it has given."""
    pem = rsa.generate_private_key(65537, 1024).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    tokens = []

    def grant(request):
        tokens.append(f"secret-{len(tokens)}")
        return Reply(200, json.dumps({"access_token": tokens[-1], "expires_in": 3600}).encode())

    with BucketServer() as authority:
        authority.intercept = grant
        account = {"client_email": "a@example.test", "private_key": pem.decode(), "token_uri": f"{authority.url}/token"}
        monkeypatch.setenv("API_ENDPOINT_OVERRIDE", buckets.url)
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
        monkeypatch.delenv("STORAGE_EMULATOR_HOST")
        yield tokens


# The test server is as strict as S3, judged with Amazon's own client.


@pytest.mark.parametrize(
    ("operation", "event", "header", "code"),
    [
        ("list_objects_v2", "before-send", "x-amz-acl", "AccessDenied"),
        ("put_object", "before-send", "x-amz-meta-a", "AccessDenied"),
        ("list_objects_v2", "before-sign", "x-amz-acl", "InvalidArgument"),
        ("upload_part", "before-sign", "x-amz-acl", "InvalidArgument"),
        ("put_object", "before-send", "Content-Type", "SignatureDoesNotMatch"),
    ],
)
def test_the_test_server_refuses_headers_that_are_unsigned_misplaced_or_changed(
    buckets, operation, event, header, code
):
    client = boto3.client("s3", endpoint_url=buckets.url, config=botocore.config.Config(retries={"max_attempts": 0}))
    started = client.create_multipart_upload(Bucket="ours", Key="a b", ACL="private")
    arguments = {
        "list_objects_v2": {"Prefix": "a b/ü"},
        "put_object": {"Key": "a b", "ContentType": "text/plain"},
        "upload_part": {"Key": "a b", "UploadId": started["UploadId"], "PartNumber": 1},
    }[operation]
    getattr(client, operation)(Bucket="ours", **arguments)
    client.meta.events.register(f"{event}.s3", lambda request, **_: request.headers.__setitem__(header, "private"))
    with pytest.raises(botocore.exceptions.ClientError, match=code):
        getattr(client, operation)(Bucket="ours", **arguments)


# Access


def test_an_acl_and_encryption_go_with_exactly_the_requests_that_create_an_object(buckets):
    requests = []
    buckets.intercept = lambda request: requests.append(request) or buckets.perform(request)
    options = {"upload_file": {"ACL": "bucket-owner-full-control", "ServerSideEncryption": "aws:kms"}}
    helper = FSHelper(op_kwargs_by_method_name=options)
    Path("large").write_bytes(LARGE)
    helper.upload_file("large", "s3://ours/f/large")
    helper.touch("s3://ours/f/small")
    helper.mv_file("s3://ours/f/small", "s3://ours/f/moved")
    assert helper.list_folder("s3://ours/f") == ["s3://ours/f/large", "s3://ours/f/moved"]
    for header in ("x-amz-acl", "x-amz-server-side-encryption"):
        sent = [(request.method, request.key) for request in requests if header in request.headers]
        assert sent == [("POST", "f/large"), ("PUT", "f/small"), ("PUT", "f/moved")]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_no_key_reaches_a_debug_log(buckets, google_key, monkeypatch, caplog, scheme):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "secret-token")
    caplog.set_level(logging.DEBUG)
    FSHelper().touch(f"{scheme}://ours/a")
    assert "/ours/" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize("named_by", ["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "the profile"])
def test_a_private_authority_is_trusted_only_once_it_is_named(monkeypatch, named_by):
    with server_with_a_private_authority("ours") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        with pytest.raises(StorageError, match="certificate is refused"):
            Stores().write("s3://ours/a", [b"text"])
        if named_by == "the profile":
            put(".aws/config", [b"[default]\nca_bundle = authority.pem\n"])
        else:
            monkeypatch.setenv(named_by, "authority.pem")
        Stores().write("s3://ours/a", [b"text"])
        assert server.buckets["ours"]["a"].content == b"text"
        Path("authority.pem").unlink()
        with pytest.raises(StorageError, match=r"certificates is missing.*AWS_CA_BUNDLE"):
            Stores().write("s3://ours/a", [b"text"])


@pytest.mark.parametrize(
    "config",
    ["[default]\nendpoint_url = {}\n", "[default]\nservices = own\n[services own]\ns3 =\n  endpoint_url = {}\n"],
    ids=["the profile", "a section of services"],
)
def test_keys_from_the_environment_go_to_the_endpoint_in_the_default_profile(buckets, monkeypatch, config):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")  # So that a failure does not reach AWS.
    put(".aws/config", [config.format(buckets.url).encode()])
    Stores().write("s3://ours/a", [])
    assert list(buckets.buckets["ours"]) == ["a"]


def test_an_endpoint_that_is_no_url(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9")
    with pytest.raises(ConfigurationError, match="must start with https://"):
        Stores().check("s3://ours")


def test_a_store_that_needs_virtual_hosts(buckets, monkeypatch):
    # As a proxy, the server gets the requests for a name that does not resolve.
    monkeypatch.setenv("http_proxy", buckets.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://store.test")
    put(".aws/config", [b"[default]\ns3 =\n  addressing_style = virtual\n"])
    fail(buckets, [error(403, "SecondLevelDomainForbidden")], lambda request: request.headers["host"] == "store.test")
    upload("s3://ours/in/a.jl", urls(1))
    run(Declared, **FOLDERS)
    assert urls_in("s3://ours/out") == ["1"]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_the_environments_proxy_is_used_unless_the_host_is_exempt(buckets, monkeypatch, scheme):
    with BucketServer("ours") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for name, exempt in (("through", "other.test"), ("direct", "127.0.0.1")):
            monkeypatch.setenv("no_proxy", exempt)
            Stores().write(f"{scheme}://ours/{name}", [])
        assert list(proxy.buckets["ours"]) == ["through"]
    assert list(buckets.buckets["ours"]) == ["direct"]


# Stores with ways of their own


def test_a_bucket_with_object_lock_gets_a_checksum_with_each_body(buckets):
    def lacks_checksum(request):
        return request.method == "PUT" and not request.copy_source and "content-md5" not in request.headers

    fail(buckets, [error(400, "InvalidRequest")], lacks_checksum)
    Stores().write("s3://ours/large", [LARGE])
    upload("s3://ours/in/a.jl", urls(1))
    run(Declared, **FOLDERS)
    assert urls_in("s3://ours/out") == ["1"]


def test_a_store_that_takes_an_etag_only_without_its_quotes(buckets):
    left = fail(buckets, [error(412, "PreconditionFailed")] * 9, lambda r: '"' in r.headers.get("if-match", ""))
    upload("s3://ours/in/a.jl", urls(1))
    run(Declared, **FOLDERS)
    assert urls_in("s3://ours/out") == ["1"]
    assert len(left) == 8

    ours, rival = Stores(), Stores()
    assert ours.swap("s3://ours/head", b"one", None)
    assert rival.swap("s3://ours/head", b"two", b"one")
    assert not ours.swap("s3://ours/head", b"three", b"one")


@pytest.mark.parametrize(
    ("without_quotes", "message"),
    [("refused", "although its condition holds"), ("ignored", "lacks conditional writes")],
)
def test_a_store_that_heeds_no_spelling_of_an_etag_is_refused_at_the_start(buckets, without_quotes, message):
    def misjudge(request):
        if '"' in (tag := request.headers.get("if-match", "")) or (tag and without_quotes == "refused"):
            return error(412, "PreconditionFailed")
        return Reply(200, b"", {"ETag": f'"{tag}"'}) if tag else buckets.perform(request)

    upload("s3://ours/in/a.jl", urls(1))
    buckets.intercept = misjudge
    with pytest.raises(StorageError, match=message):
        run(Declared, **FOLDERS)
    assert paths_in("s3://ours/in") == ["s3://ours/in/a.jl"]


@pytest.mark.parametrize(("size", "is_known"), [(100 * 10**9, True), (5 * 10**12, True), (950 * 10**9, False)])
def test_a_huge_object_fits_the_limits_of_s3_on_parts(size, is_known):
    client = s3.S3Client("s3://ours", Access(), Patience(0, 0, 1))
    sizes = list(itertools.islice(client.part_sizes(size if is_known else 0), 10_000))
    assert sum(sizes) >= size
    needed = sizes[: next(count for count, sent in enumerate(itertools.accumulate(sizes), 1) if sent >= size)]
    assert 5 << 20 <= min(needed) <= max(needed) <= 5 << 30
    assert (len(set(needed)) == 1) == is_known


def test_parts_are_larger_for_a_large_file_and_grow_in_a_long_stream(buckets, monkeypatch):
    monkeypatch.setattr(s3, "EVEN_PARTS", 1)
    parts = []
    buckets.intercept = lambda r: (r.method == "PUT" and parts.append(len(r.body) >> 20)) or buckets.perform(r)
    Path("large").write_bytes(LARGE)
    Stores().adopt("large", "s3://ours/file")
    Stores().write("s3://ours/stream", [LARGE])
    assert sorted(parts) == [8, 9, 17]
    assert [stored.content == LARGE for stored in buckets.buckets["ours"].values()] == [True, True]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_version_is_the_size_and_the_md5_that_stored_receipts_have(buckets, scheme):
    buckets.put("ours", "a", b"text")
    assert Stores().stat(f"{scheme}://ours/a").version == f"4-{hashlib.md5(b'text').hexdigest()}"


# Failures that pass


@pytest.mark.parametrize(
    "fault",
    [None, "lose", "timeout", error(503, "SlowDown"), error(401, "Unauthorized")],
    ids=["hang-up", "lost reply", "timeout", "503", "401"],
)
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_every_kind_of_request_is_tried_again(buckets, google_key, scheme, fault):
    if fault == "timeout":
        fault = error(400 if scheme == "s3" else 408, "RequestTimeout")
    store, root, struck = Stores(), f"{scheme}://ours", set()
    store.check(root)

    def once_each(request):
        kind = request.method, request.key, tuple(request.query), bool(request.copy_source)
        return kind not in struck and not struck.add(kind)

    fail(buckets, [fault] * 99, once_each)
    store.write(f"{root}/large", [LARGE])
    store.write(f"{root}/small", [b"text"])
    assert store.swap(f"{root}/head", b"one", None)
    store.move(f"{root}/small", f"{root}/moved")
    assert store.read(f"{root}/large") == LARGE
    with store.open(f"{root}/moved") as file:
        assert file.read() == b"text"
    assert [entry.path[len(root) :] for entry in store.list_folder(root).files] == ["/head", "/large", "/moved"]
    assert {kind[0] for kind in struck} == {"GET", "HEAD", "PUT", "POST", "DELETE"}


def test_a_reset_on_a_delete_is_tried_again(buckets):
    accept, connections = buckets.get_request, []
    buckets.get_request = lambda: connections.append(accept()) or connections[-1]

    def reset(request):
        buckets.intercept, connection = buckets.perform, connections[-1][0]
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()

    buckets.put("ours", "a", b"")
    buckets.intercept = reset
    Stores().delete("s3://ours/a")
    assert buckets.buckets["ours"] == {}


def test_an_error_that_comes_with_status_200_is_no_success(buckets):
    buckets.put("ours", "a", b"text")
    fail(buckets, [error(200, "InternalError")], lambda request: request.copy_source)
    Stores().move("s3://ours/a", "s3://ours/b")
    assert list(buckets.buckets["ours"]) == ["b"]


@pytest.mark.parametrize(("has_worked", "attempts"), [(False, 1), (True, 5)])
def test_a_key_that_stays_refused_is_given_up_soon(buckets, has_worked, attempts):
    store = Stores()
    if has_worked:
        store.check("gs://ours")
    left = fail(buckets, [error(401, "Unauthorized")] * 20)
    with pytest.raises(StorageError, match="key was refused"):
        store.write("gs://ours/a", [])
    assert 20 - len(left) == attempts


def test_a_google_token_that_is_refused_is_renewed(buckets, google_key):
    store = Stores()
    store.write("gs://ours/first", [])
    fail(buckets, [error(401, "No")] * 9, lambda request: request.headers["authorization"] == f"Bearer {google_key[0]}")
    store.write("gs://ours/second", [])
    assert list(buckets.buckets["ours"]) == ["first", "second"]
    assert len(google_key) == 2


@pytest.mark.parametrize("scheme", ["s3", "gs"])
@pytest.mark.parametrize("meanwhile", [LARGE[::-1], b"short"], ids=["as long", "shorter"])
def test_a_download_does_not_go_on_in_another_version(buckets, scheme, meanwhile):
    buckets.put("ours", "a", LARGE)
    buckets.intercept = lambda request: buckets.perform(request)._replace(cut_at=1 << 20)
    with Stores().open(f"{scheme}://ours/a") as file:
        buckets.put("ours", "a", meanwhile)
        with pytest.raises(StorageError, match="Start again"):
            file.read()
        assert not file.is_intact()


def test_a_gcs_object_that_is_replaced_as_it_is_opened_is_not_taken_for_missing(buckets):
    def replace_once(request):
        buckets.intercept, reply = buckets.perform, buckets.perform(request)
        buckets.put("ours", "a", b"newer")
        return reply

    buckets.put("ours", "a", b"old")
    buckets.intercept = replace_once
    with Stores().open("gs://ours/a") as file:
        assert (file.entry.size, file.read()) == (5, b"newer")


def test_gcs_taking_one_write_a_second_to_an_object_fails_no_stage(buckets):
    buckets.gcs_write_interval_secs, statuses = 1, []

    def note(request):
        statuses.append((reply := buckets.perform(request)).status)
        return reply

    buckets.intercept = note
    upload("gs://ours/in/a.jl", urls(1))
    run(Declared, input_folder="gs://ours/in", output_folder="gs://ours/out")
    assert urls_in("gs://ours/out") == ["1"]
    assert 429 in statuses


def test_an_upload_that_fails_leaves_no_parts(buckets):
    fail(buckets, [error(403, "AccessDenied")], lambda request: request.query.get("partNumber") == "2")
    with pytest.raises(StorageError, match="refused"):
        Stores().write("s3://ours/a", [LARGE])
    assert buckets.uploads == {}


@pytest.mark.parametrize(
    "page", [b"<html>Sign in</html>", b"", b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"]
)
@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_reply_that_is_no_whole_listing_is_not_an_empty_folder(buckets, page, scheme):
    fail(buckets, [Reply(200, page)])
    with pytest.raises(StorageError, match="Cannot list"):
        Stores().list_folder(f"{scheme}://ours/in")


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_proxys_page_does_not_pass_for_a_write_a_copy_or_an_object(buckets, scheme):
    buckets.intercept = lambda request: Reply(200, b"<html>Sign in</html>")
    store, path = Stores(), f"{scheme}://ours/a"
    for action in (lambda: store.write(path, []), lambda: store.copy(path, f"{path}2"), lambda: store.read(path)):
        with pytest.raises(StorageError, match="not that of a bucket"):
            action()


# Silence


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_slow_and_steady_upload_outlasts_the_limit_on_silence(buckets, monkeypatch, scheme):
    monkeypatch.setattr(bucket, "SILENCE_LIMIT", timedelta(seconds=1))
    buckets.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
    step = 64 << 10
    buckets.receive = lambda stream, size: b"".join(
        time.sleep(0.02) or stream.read(min(step, size - start)) for start in range(0, size, step)
    )
    Stores().write(f"{scheme}://ours/a", [LARGE[: 6 << 20]])
    assert buckets.buckets["ours"]["a"].content == LARGE[: 6 << 20]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_silent_server_is_given_up(buckets, monkeypatch, scheme):
    monkeypatch.setattr(bucket, "SILENCE_LIMIT", timedelta(seconds=0.05))
    buckets.intercept = lambda request: time.sleep(5)
    with pytest.raises(StorageError, match="timed out"):
        Stores().write(f"{scheme}://ours/a", [b"text"])


# Odd objects


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_key_that_no_path_leads_to_is_named_once_and_left(buckets, scheme, log):
    odd = ["in//a.jl", "in/./b.jl", "in/../c.jl", "in/day//deep/d.jl", "in/..", "in/day/"]
    for key in (*odd, "in/a.jl", "in/day/b.jl", "in/bell\a+ .jl"):
        buckets.put("ours", key, as_lines(urls(key)))
    buckets.page_size = 2
    run(Declared, input_folder=f"{scheme}://ours/in", output_folder="out")
    assert [log.text.count(f"'{scheme}://ours/{key}' is left unread") for key in odd] == [1] * len(odd)
    assert [key for key in buckets.buckets["ours"] if key.startswith("in/")] == odd
    assert urls_in("out") == ["in/a.jl", "in/bell\a+ .jl", "in/day/b.jl"]


def test_the_naming_of_odd_keys_levels_off(buckets, log, monkeypatch):
    monkeypatch.setattr(bucket_listing, "MOST_ODD_KEYS_NAMED", 3)
    store = Stores()
    for number in range(10):
        buckets.put("ours", f"in//{number}", b"text")
        store.list_folder("s3://ours/in")
    assert log.text.count("is left unread") == 3
    assert log.text.count("are not named") == 1


@pytest.mark.parametrize("content_type", ["application/json", "application/gzip"])
def test_a_gcs_object_with_a_content_encoding_is_read(buckets, content_type):
    lines = as_lines(urls(*range(100)))
    buckets.put("ours", "in/a.jl", gzip.compress(lines), {"Content-Encoding": "gzip", "Content-Type": content_type})
    FSHelper().download_file("gs://ours/in/a.jl")
    assert Path("a.jl").read_bytes() == lines
    with FSHelper().get_file("gs://ours/in/a.jl", "rb") as file:
        assert file.read() == lines
    run(Declared, input_folder="gs://ours/in", output_folder="out")
    assert len(urls_in("out")) == 100
    assert paths_in("gs://ours/in") == []


def test_an_archived_object_is_named_and_left(buckets, log):
    for name in "ab":
        upload(f"s3://ours/in/{name}.jl", urls(name))
    fail(buckets, [error(403, "InvalidObjectState")] * 9, lambda r: (r.method, r.key) == ("GET", "in/a.jl"))
    run(Declared, **FOLDERS)
    assert urls_in("s3://ours/out") == ["b"]
    assert "it is archived" in log.text
