"""The requests that S3 and GCS refuse for their form alone, whatever the bucket holds."""

import base64
import hashlib
import hmac
import re
from urllib.parse import quote

SMALLEST_PART_BYTES = 5 << 20

_LONGEST_KEY_BYTES = 1024
_AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)")
_ONLY_FOR_CREATION = ("x-amz-acl", "x-amz-grant-", "x-amz-meta-", "x-amz-server-side-encryption", "x-amz-storage-class")
_CANNED_ACLS = {
    "authenticated-read",
    "aws-exec-read",
    "bucket-owner-full-control",
    "bucket-owner-read",
    "private",
    "public-read",
    "public-read-write",
}


def broken_rule(request, secrets):
    """The status and the code of the refusal, or None."""
    if request.method == "PUT" and not request.copy_source and "content-length" not in request.headers:
        return 411, "MissingContentLength"
    if len(request.key.encode()) > _LONGEST_KEY_BYTES:
        return 400, "KeyTooLongError"
    if request.is_for_gcs:
        return None
    digest = base64.b64encode(hashlib.md5(request.body).digest()).decode()
    if request.headers.get("content-md5", digest) != digest:
        return 400, "BadDigest"
    return _broken_signature(request, secrets) or _misplaced_header(request)


def _broken_signature(request, secrets):
    headers = request.headers
    if not (authorization := _AUTHORIZATION.fullmatch(headers.get("authorization", ""))):
        return 403, "AccessDenied"
    key, scope, signed, signature = authorization.groups()
    if {name for name in headers if name == "host" or name.startswith("x-amz-")} - set(signed.split(";")):
        return 403, "AccessDenied"
    if headers.get("x-amz-content-sha256") not in ("UNSIGNED-PAYLOAD", hashlib.sha256(request.body).hexdigest()):
        return 400, "XAmzContentSHA256Mismatch"
    if key in secrets and signature != _signature(request, secrets[key], scope, signed):
        return 403, "SignatureDoesNotMatch"
    return None


def _signature(request, secret, scope, signed):
    """Version 4, from the request as it arrived."""
    headers = request.headers
    query = sorted((quote(name, ""), quote(value, "")) for name, value in request.query.items())
    canonical = [
        request.method,
        request.path,
        "&".join(map("=".join, query)),
        "".join(f"{name}:{' '.join(headers.get(name, '').split())}\n" for name in signed.split(";")),
        signed,
        headers["x-amz-content-sha256"],
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    result = f"AWS4{secret}".encode()
    for text in (*scope.split("/"), "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, digest])):
        result = hmac.digest(result, text.encode(), "sha256")
    return result.hex()


def _misplaced_header(request):
    creates = "uploads" in request.query or (request.method == "PUT" and "uploadId" not in request.query)
    if not creates and any(name.startswith(_ONLY_FOR_CREATION) for name in request.headers):
        return 400, "InvalidArgument"
    if request.headers.get("x-amz-acl", "private") not in _CANNED_ACLS:
        return 400, "InvalidArgument"
    return None
