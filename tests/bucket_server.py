"""A small server for S3's XML API and GCS's JSON API, with each one's conditions, metadata and refusals.

As a program: bucket_server.py DELAY_SECONDS BUCKET...
"""

import gzip
import hashlib
import itertools
import json
import re
import sys
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote_plus, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import gcs_json
from bucket_rules import SMALLEST_PART_BYTES, broken_rule


class Stored(NamedTuple):
    content: bytes
    metadata: dict
    e_tag: str
    generation: int
    modified: float


class Request(NamedTuple):
    client: str
    """What an endpoint of the form /as/CLIENT says."""
    method: str
    bucket: str
    key: str
    query: dict
    headers: dict
    body: bytes
    path: str = ""
    """As it was sent. The other fields of a request to GCS are as `gcs_json` restates them."""

    @property
    def is_for_gcs(self):
        return self.headers.get("authorization", "").startswith("Bearer ")

    @property
    def copy_source(self):
        return self.headers.get("x-amz-copy-source") or self.headers.get("x-goog-copy-source")


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict = {}
    cut_at: int | None = None


def xml(tag, *parts, **fields):
    inner = "".join(parts) + "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{tag}>{inner}</{tag}>"


def error(status, code):
    return Reply(status, xml("Error", Code=code).encode())


def as_json(document):
    return Reply(200, json.dumps(document).encode())


class BucketServer(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, *buckets):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.buckets = {name: {} for name in buckets}
        self.page_size = 1000
        self.heeds_conditions = True
        self.clock = time.time
        self.secrets = {"dummy-key": "dummy-secret"}
        """Signatures are checked for these keys. Any other key is taken on trust."""
        self.gcs_write_interval_secs = 0
        """The real one takes a write a second to each object, which would make most tests slow."""
        self.intercept = self.perform
        """Tests put their faults here."""
        self.uploads = {}
        """The uploads in parts that are under way."""
        self._resumable = {}
        self._numbers = itertools.count(2)
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def receive(self, stream, size):
        """A request's body. Tests put a slow link here."""
        return stream.read(size)

    def put(self, bucket, key, content, metadata=None, e_tag=None):
        e_tag = e_tag or f'"{hashlib.md5(content).hexdigest()}"'
        self.buckets[bucket][key] = stored = Stored(content, metadata or {}, e_tag, next(self._numbers), self.clock())
        return {"ETag": stored.e_tag, "x-goog-generation": stored.generation}

    def perform(self, request):
        if refusal := broken_rule(request, self.secrets):
            return error(*refusal)
        with self._lock:
            if (objects := self.buckets.get(request.bucket)) is None:
                return error(404, "NoSuchBucket")
            if not request.key:
                return self._list(objects, request)
            if "uploads" in request.query or "uploadId" in request.query:
                return self._resumable_upload(request) if request.is_for_gcs else self._upload_in_parts(request)
            if request.method == "PUT":
                return self._put(objects, request)
            if request.key not in objects:
                is_fine = request.method == "DELETE" and not request.is_for_gcs
                return Reply(204) if is_fine else error(404, "NoSuchKey")
            if request.method == "DELETE":
                del objects[request.key]
                return Reply(204)
            return self._get(objects[request.key], request)

    def _list(self, objects, request):
        query = request.query
        prefix = query.get("prefix", "")
        after = bytes.fromhex(query.get("continuation-token", "")).decode() or query.get("start-after", "")
        names = {key for key in objects if key.startswith(prefix)}
        if "delimiter" in query:
            names = {prefix + "".join(name[len(prefix) :].partition("/")[:2]) for name in names}
        names = sorted(name for name in names if name > after)
        page = names[: min(self.page_size, int(query.get("max-keys", 1000)))]
        folders = [name for name in page if name.endswith("/") and name != prefix and "delimiter" in query]
        token = page[-1].encode().hex() if len(page) < len(names) else None
        if request.is_for_gcs:
            items = [gcs_json.resource(request, name, objects[name]) for name in page if name not in folders]
            listing = {"items": items, "prefixes": folders, "nextPageToken": token}
            return as_json({name: value for name, value in listing.items() if value})
        more, parts = {"EncodingType": "url"} if query.get("encoding-type") == "url" else {}, []
        for name in page:
            shown = quote_plus(name, "/") if "EncodingType" in more else name
            if name in folders:
                parts.append(xml("CommonPrefixes", Prefix=shown))
            else:
                stored = objects[name]
                modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(stored.modified))
                size = len(stored.content)
                parts.append(xml("Contents", Key=shown, Size=size, ETag=stored.e_tag, LastModified=modified))
        more |= {"IsTruncated": "true", "NextContinuationToken": token} if token else {"IsTruncated": "false"}
        return Reply(200, xml("ListBucketResult", *parts, **more).encode())

    def _get(self, stored, request):
        headers, size = request.headers, len(stored.content)
        if request.is_for_gcs and request.method == "HEAD":
            return as_json(gcs_json.resource(request, request.key, stored))
        if int(request.query.get("generation", stored.generation)) != stored.generation:
            return error(404, "NoSuchKey")
        about = {"ETag": stored.e_tag, "x-goog-generation": stored.generation, **stored.metadata}
        about["Last-Modified"] = formatdate(stored.modified, usegmt=True)
        if request.is_for_gcs and about.get("Content-Encoding") == "gzip":
            about |= {"x-goog-stored-content-encoding": "gzip", "x-goog-stored-content-length": size}
            about["Transfer-Encoding"] = "chunked"
            if "gzip" not in headers.get("accept-encoding", "") or about.get("Content-Type") == "application/gzip":
                del about["Content-Encoding"]
                return Reply(200, gzip.decompress(stored.content), about | {"ETag": f"W/{stored.e_tag}"})
        if part := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("range", "")):
            start, end = int(part[1]), min(int(part[2] or size), size - 1)
            if start >= size:
                return error(416, "InvalidRange")
            about["Content-Range"] = f"bytes {start}-{end}/{size}"
            return Reply(206, stored.content[start : end + 1], about)
        return Reply(200, stored.content, about)

    def _put(self, objects, request):
        headers, there = request.headers, objects.get(request.key)
        if request.is_for_gcs and there and 0 <= self.clock() - there.modified < self.gcs_write_interval_secs:
            return error(429, "SlowDown")
        conditions = {
            "if-none-match": "" if there else "*",
            "if-match": there and there.e_tag.strip('"'),
            "x-goog-if-generation-match": str(there.generation if there else 0),
        }
        if self.heeds_conditions and any(
            headers[name].strip('"') != conditions[name] for name in conditions.keys() & headers
        ):
            return error(404, "NoSuchKey") if "if-match" in headers and not there else error(412, "PreconditionFailed")
        if not request.copy_source:
            about = self.put(request.bucket, request.key, request.body, _metadata(headers))
            return as_json(self._resource(request)) if request.is_for_gcs else Reply(200, b"", about)
        bucket, _, key = unquote(request.copy_source).lstrip("/").partition("/")
        if not (source := self.buckets[bucket].get(key)):
            return error(404, "NoSuchKey")
        if source is there and not request.is_for_gcs:
            return error(400, "InvalidRequest")
        size = len(source.content)
        progress = {"done": False, "totalBytesRewritten": 0, "objectSize": size}
        if request.is_for_gcs and size > SMALLEST_PART_BYTES and "token" not in request.query:
            return as_json(progress | {"rewriteToken": "half-way"})
        about = self.put(request.bucket, request.key, source.content, source.metadata, source.e_tag)
        if request.is_for_gcs:
            return as_json(progress | {"done": True, "totalBytesRewritten": size, "resource": self._resource(request)})
        return Reply(200, xml("CopyObjectResult", ETag=source.e_tag).encode(), about)

    def _resource(self, request):
        return gcs_json.resource(request, request.key, self.buckets[request.bucket][request.key])

    def _resumable_upload(self, request):
        if "uploads" in request.query:
            number = str(next(self._numbers))
            self._resumable[number] = _metadata(request.headers), bytearray()
            return Reply(200, b"", {"Location": gcs_json.upload_link(request, number)})
        metadata, received = self._resumable[request.query["uploadId"]]
        start, total = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", request.headers["content-range"]).groups()
        if total == "*" and len(request.body) % (256 << 10):
            return error(400, "invalid")
        received += request.body[len(received) - int(start or 0) :]  # What has arrived before is ignored.
        if total != str(len(received)):
            return Reply(308, b"", {"Range": f"bytes=0-{len(received) - 1}"})
        self.put(request.bucket, request.key, bytes(received), metadata)
        return as_json(self._resource(request))

    def _upload_in_parts(self, request):
        if "uploads" in request.query:
            number = str(next(self._numbers))
            self.uploads[number] = _metadata(request.headers), {}
            return Reply(200, xml("InitiateMultipartUploadResult", UploadId=number).encode())
        if (number := request.query["uploadId"]) not in self.uploads:
            return error(404, "NoSuchUpload")
        metadata, received = self.uploads[number]
        if request.method == "PUT":
            e_tag = f'"part-{next(self._numbers)}"'
            received[int(request.query["partNumber"])] = e_tag, request.body
            return Reply(200, b"", {"ETag": e_tag})
        if request.method == "DELETE":
            del self.uploads[number]
            return Reply(204)
        listed = [
            (int(part.findtext("{*}PartNumber")), part.findtext("{*}ETag"))
            for part in ElementTree.fromstring(request.body)
        ]
        if listed != sorted(listed):
            return error(400, "InvalidPartOrder")
        if not listed or any(received.get(position, [None])[0] != e_tag for position, e_tag in listed):
            return error(400, "InvalidPart")
        parts = [received[position][1] for position, _ in listed]
        if any(len(part) < SMALLEST_PART_BYTES for part in parts[:-1]):
            return error(400, "EntityTooSmall")
        del self.uploads[number]
        about = self.put(request.bucket, request.key, b"".join(parts), metadata, f'"{number}-{len(parts)}"')
        return Reply(200, xml("CompleteMultipartUploadResult", ETag=about["ETag"]).encode(), about)


def _metadata(headers):
    return {name: value for name, value in headers.items() if name.startswith(("x-amz-meta-", "x-goog-meta-"))}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        client, path = re.fullmatch(r"(?:/as/([^/]+))?(.*)", url.path).groups("")
        virtual_host = re.fullmatch(r"(.+)\.store\.test", self.headers["Host"])
        bucket, _, key = (virtual_host[1] + path if virtual_host else path[1:]).partition("/")
        headers = {name.lower(): value for name, value in self.headers.items()}
        query, body = dict(parse_qsl(url.query, keep_blank_values=True)), self.server.receive(self.rfile, size)
        reply = None
        if len(body) == size:
            request = Request(client, self.command, bucket, unquote(key), query, headers, body, url.path)
            reply = self.server.intercept(gcs_json.restated(request, path))
            if reply and request.is_for_gcs:
                reply = gcs_json.restated_error(reply)
        self.close_connection = reply is None or reply.cut_at is not None
        if reply:
            content, length = reply.body, {"Content-Length": len(reply.body)}
            if "Transfer-Encoding" in reply.headers:
                content, length = b"%x\r\n%b\r\n" % (len(content), content) + b"0\r\n\r\n" * bool(content), {}
            self.send_response_only(reply.status)
            for name, value in (reply.headers | length).items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content[: reply.cut_at])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


if __name__ == "__main__":
    server, delay = BucketServer(*sys.argv[2:]), float(sys.argv[1])
    server.intercept = lambda request: time.sleep(delay) or server.perform(request)
    print(server.url, flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()
