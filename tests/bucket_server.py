"""A small server for the XML API that S3 and GCS share, with each one's conditions and metadata.

As a program: bucket_server.py DELAY_SECONDS BUCKET...
"""

import hashlib
import itertools
import re
import sys
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape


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
        self.intercept = self.perform
        """Tests put their faults here."""
        self._uploads = {}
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

    def put(self, bucket, key, content, metadata=None, e_tag=None):
        e_tag = e_tag or f'"{hashlib.md5(content).hexdigest()}"'
        self.buckets[bucket][key] = stored = Stored(content, metadata or {}, e_tag, next(self._numbers), self.clock())
        return {"ETag": stored.e_tag, "x-goog-generation": stored.generation}

    def perform(self, request):
        with self._lock:
            if (objects := self.buckets.get(request.bucket)) is None:
                return error(404, "NoSuchBucket")
            if not request.key:
                return self._list(objects, request.query)
            if "uploads" in request.query or "uploadId" in request.query:
                return self._upload_in_parts(request)
            if request.method == "PUT":
                return self._put(objects, request)
            if request.key not in objects:
                is_fine = request.method == "DELETE" and "x-amz-date" in request.headers
                return Reply(204) if is_fine else error(404, "NoSuchKey")
            if request.method == "DELETE":
                del objects[request.key]
                return Reply(204)
            return self._get(objects[request.key], request.headers)

    def _list(self, objects, query):
        prefix, after = query.get("prefix", ""), query.get("continuation-token") or query.get("start-after", "")
        names = {key for key in objects if key.startswith(prefix)}
        if "delimiter" in query:
            names = {prefix + "".join(name[len(prefix) :].partition("/")[:2]) for name in names}
        names = sorted(name for name in names if name > after)
        page, parts = names[: self.page_size], []
        for name in page:
            if name.endswith("/") and name != prefix and "delimiter" in query:
                parts.append(xml("CommonPrefixes", Prefix=name))
            else:
                stored = objects[name]
                modified = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(stored.modified))
                size = len(stored.content)
                parts.append(xml("Contents", Key=name, Size=size, ETag=stored.e_tag, LastModified=modified))
        more = {"NextContinuationToken": page[-1]} if len(page) < len(names) else {}
        return Reply(200, xml("ListBucketResult", *parts, **more).encode())

    def _get(self, stored, headers):
        if headers.get("if-match", stored.e_tag) != stored.e_tag:
            return error(412, "PreconditionFailed")
        about = {"ETag": stored.e_tag, "x-goog-generation": stored.generation, **stored.metadata}
        about["Last-Modified"] = formatdate(stored.modified, usegmt=True)
        if part := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("range", "")):
            start, end = int(part[1]), int(part[2] or len(stored.content) - 1)
            about["Content-Range"] = f"bytes {start}-{end}/{len(stored.content)}"
            return Reply(206, stored.content[start : end + 1], about)
        return Reply(200, stored.content, about)

    def _put(self, objects, request):
        headers, there = request.headers, objects.get(request.key)
        conditions = {
            "if-none-match": "" if there else "*",
            "if-match": there and there.e_tag,
            "x-goog-if-generation-match": str(there.generation if there else 0),
        }
        if self.heeds_conditions and any(headers.get(name, met) != met for name, met in conditions.items()):
            return error(412, "PreconditionFailed")
        if not request.copy_source:
            return Reply(200, b"", self.put(request.bucket, request.key, request.body, _metadata(headers)))
        bucket, _, key = unquote(request.copy_source).lstrip("/").partition("/")
        if not (source := self.buckets[bucket].get(key)):
            return error(404, "NoSuchKey")
        about = self.put(request.bucket, request.key, source.content, source.metadata, source.e_tag)
        return Reply(200, xml("CopyObjectResult", ETag=source.e_tag).encode(), about)

    def _upload_in_parts(self, request):
        if "uploads" in request.query:
            number = str(next(self._numbers))
            self._uploads[number] = _metadata(request.headers), {}
            return Reply(200, xml("InitiateMultipartUploadResult", UploadId=number).encode())
        if (number := request.query["uploadId"]) not in self._uploads:
            return error(404, "NoSuchUpload")
        if request.method == "PUT":
            self._uploads[number][1][int(request.query["partNumber"])] = request.body
            return Reply(200, b"", {"ETag": '"part"'})
        metadata, parts = self._uploads.pop(number)
        if request.method == "DELETE":
            return Reply(204)
        content = b"".join(parts[position] for position in sorted(parts))
        about = self.put(request.bucket, request.key, content, metadata, f'"{number}-{len(parts)}"')
        return Reply(200, xml("CompleteMultipartUploadResult", ETag=about["ETag"]).encode(), about)


def _metadata(headers):
    return {name: value for name, value in headers.items() if name.startswith(("x-amz-meta-", "x-goog-meta-"))}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url, size = urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        client, bucket, key = re.fullmatch(r"(?:/as/([^/]+))?/([^/]*)/?(.*)", url.path).groups("")
        headers = {name.lower(): value for name, value in self.headers.items()}
        query, body = dict(parse_qsl(url.query, keep_blank_values=True)), self.rfile.read(size)
        reply = None
        if len(body) == size:
            reply = self.server.intercept(Request(client, self.command, bucket, unquote(key), query, headers, body))
        self.close_connection = reply is None or reply.cut_at is not None
        if reply:
            self.send_response_only(reply.status)
            for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(reply.body[: reply.cut_at])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer


if __name__ == "__main__":
    server, delay = BucketServer(*sys.argv[2:]), float(sys.argv[1])
    server.intercept = lambda request: time.sleep(delay) or server.perform(request)
    print(server.url, flush=True)
    with suppress(KeyboardInterrupt):
        server.serve_forever()
