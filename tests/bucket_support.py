"""Servers that stand in for S3 and GCS, and files in their buckets."""

import datetime
import gzip
import ipaddress
import json
import os
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
import botocore.config
import botocore.exceptions
from bucket_server import BucketServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import as_lines, wait_for

from issuary._storage import Stores

KEYS = {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": "dummy-secret", "AWS_REGION": "us-east-1"}


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def _moto(folder):
    (port,) = free_ports(1)
    return port, [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", str(port)]


def _minio(folder):
    port, console = free_ports(2)
    addresses = ["--address", f"127.0.0.1:{port}", "--console-address", f"127.0.0.1:{console}"]
    return port, [shutil.which("minio"), "server", "--quiet", *addresses, folder]


S3_SERVERS = {"moto": _moto, "minio": _minio}


@contextmanager
def s3_server(name, folder):
    """Yields the endpoint, and a function that creates a bucket."""
    port, command = S3_SERVERS[name](folder)
    url, (key, secret, region) = f"http://127.0.0.1:{port}", KEYS.values()
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    client = boto3.client(
        "s3",
        region,
        endpoint_url=url,
        aws_access_key_id=key,
        aws_secret_access_key=secret,
        config=botocore.config.Config(retries={"total_max_attempts": 1}),
    )

    def is_ready():
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return client.list_buckets()
        return False

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | settings, **quiet) as server:
        try:
            wait_for(is_ready, name)
            yield url, lambda bucket: client.create_bucket(Bucket=bucket)
        finally:
            server.kill()


@contextmanager
def server_with_a_private_authority(*buckets):
    """Our own server behind TLS. Its authority, in `authority.pem`, lacks extensions that Python 3.13 would demand."""
    authority_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    authority, name = map(x509.Name.from_rfc4514_string, ("CN=authority", "CN=server"))
    now, day, pem = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1), serialization.Encoding.PEM

    def certificate(subject, subject_key, extension):
        draft = x509.CertificateBuilder(authority, subject, subject_key.public_key(), 1, now - day, now + day)
        return draft.add_extension(extension, False).sign(authority_key, hashes.SHA256()).public_bytes(pem)

    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    Path("authority.pem").write_bytes(certificate(authority, authority_key, x509.BasicConstraints(True, None)))
    Path("server.pem").write_bytes(certificate(name, key, address) + private)
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), BucketServer(*buckets)
    context.load_cert_chain("server.pem")
    server.socket, server.url = (
        context.wrap_socket(server.socket, server_side=True),
        server.url.replace("http", "https"),
    )
    with server:
        yield server


def upload(path, records):
    lines = as_lines(records)
    Stores().write(path, [gzip.compress(lines) if path.endswith(".gz") else lines])


def paths_in(folder):
    return [entry.path for entry in Stores().list_folder(folder).files]


def records_in(folder):
    store = Stores()
    contents = store.each(store.read, paths_in(folder))
    return [json.loads(line) for content in contents for line in gzip.decompress(content).splitlines()]


def urls_in(folder):
    return sorted(record["url"] for record in records_in(folder))
