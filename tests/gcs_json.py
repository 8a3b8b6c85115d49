"""The JSON API of GCS, for the tests' server.

Each request is restated in the terms of the XML API, so that one fault in a test fits both stores.
"""

import base64
import json
import re
from datetime import UTC, datetime
from urllib.parse import quote, unquote

import google_crc32c

_PATH = re.compile(r"(/upload|/download)?/storage/v1/b/([^/]+)/o(?:/([^/]+)(?:/rewriteTo/b/([^/]+)/o/([^/]+))?)?")
_LISTING = {"prefix": "prefix", "delimiter": "delimiter", "maxResults": "max-keys", "pageToken": "continuation-token"}
_METADATA = "x-goog-meta-"


def restated(request, path):
    """The request as the XML API would have it. One that is not for the JSON API stays as it is."""
    if not (match := _PATH.fullmatch(path)):
        return request
    kind, bucket, key, to_bucket, to_key = map(unquote, match.groups(""))
    query, headers = request.query, dict(request.headers)
    if "ifGenerationMatch" in query:
        headers["x-goog-if-generation-match"] = query["ifGenerationMatch"]
    request = request._replace(bucket=bucket, key=key, query={}, headers=headers)
    if to_key:
        headers["x-goog-copy-source"] = quote(f"{bucket}/{key}")
        token = {"token": query["rewriteToken"]} if "rewriteToken" in query else {}
        return request._replace(method="PUT", bucket=to_bucket, key=to_key, query=token, body=b"")
    if kind == "/upload":
        return _restated_upload(request, query)
    if kind == "/download":
        return request._replace(query={"generation": query["generation"]} if "generation" in query else {})
    if not key:
        return request._replace(query={name: query[own] for own, name in _LISTING.items() if own in query})
    return request._replace(method="HEAD") if request.method == "GET" else request


def _restated_upload(request, query):
    if "upload_id" in query:
        return request._replace(key=query["name"], query={"uploadId": query["upload_id"]})
    if query["uploadType"] == "resumable":
        about, changes = json.loads(request.body), {"query": {"uploads": ""}, "body": b""}
    else:
        boundary = re.search(r'boundary="?([^"]+)', request.headers["content-type"])[1].encode()
        _, first, second, _ = (b"\r\n" + request.body).split(b"\r\n--" + boundary)
        about = json.loads(first.partition(b"\r\n\r\n")[2])
        changes = {"method": "PUT", "body": second.partition(b"\r\n\r\n")[2]}
    request.headers.update({_METADATA + name: value for name, value in about.get("metadata", {}).items()})
    return request._replace(key=about["name"], **changes)


def _origin(request):
    return f"http://{request.headers['host']}" + (f"/as/{request.client}" if request.client else "")


def upload_link(request, number):
    query = f"uploadType=resumable&name={quote(request.key, '')}&upload_id={number}"
    return f"{_origin(request)}/upload/storage/v1/b/{request.bucket}/o?{query}"


def resource(request, key, stored):
    link = f"{_origin(request)}/download/storage/v1/b/{request.bucket}/o/{quote(key, '')}"
    about = {
        "name": key,
        "size": str(len(stored.content)),
        "generation": str(stored.generation),
        "updated": datetime.fromtimestamp(stored.modified, UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z"),
        "mediaLink": f"{link}?generation={stored.generation}&alt=media",
        "crc32c": base64.b64encode(google_crc32c.value(stored.content).to_bytes(4)).decode(),
    }
    if re.fullmatch(r'"[0-9a-f]{32}"', stored.e_tag):
        about["md5Hash"] = base64.b64encode(bytes.fromhex(stored.e_tag[1:-1])).decode()
    if own := {name[len(_METADATA) :]: value for name, value in stored.metadata.items() if name.startswith(_METADATA)}:
        about["metadata"] = own
    if "Content-Encoding" in stored.metadata:
        about["contentEncoding"] = stored.metadata["Content-Encoding"]
    return about


def restated_error(reply):
    """An error of the XML API as the JSON API would give it. Any other reply stays as it is."""
    if not (match := re.match(rb"<Error><Code>(\w+)</Code>", reply.body)):
        return reply
    code = match[1].decode()
    message = "The specified bucket does not exist." if code == "NoSuchBucket" else code
    errors = [{"message": message, "domain": "global", "reason": "notFound" if reply.status == 404 else code}]
    return reply._replace(
        body=json.dumps({"error": {"code": reply.status, "message": message, "errors": errors}}).encode()
    )
