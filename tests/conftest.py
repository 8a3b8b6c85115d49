import compileall
import logging
import os
import re
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta
from functools import cache

import pytest
from bucket_server import BucketServer
from bucket_support import KEYS, s3_server
from cloud_support import Wrapper, make_project, serving
from hypothesis import HealthCheck, settings
from support import ROOT, TINY_LIMITS

from issuary._formats import arrays
from issuary._limits import limits
from issuary._sources import retiring
from issuary._storage import bucket

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A background job ignores Ctrl-C, and nohup ignores a hang-up. The processes that tests stop would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the whole package again."""
    compileall.compile_dir(ROOT / "src", rx=re.compile("/_pipeline/starter/"), quiet=2)


@pytest.fixture(autouse=True)
def within_one_day():
    """Names, rounds and histories go by the UTC day, so no test starts in its last seconds."""
    if (secs_left := -time.time() % 86_400) < 20:
        time.sleep(secs_left)


@pytest.fixture(autouse=True)
def empty_surroundings(tmp_path, monkeypatch):
    """Each test has a working directory of its own, with no project, job or key of whoever runs it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith(
            ("SHUB_", "SH_", "SCRAPY_", "DASH_", "AWS_", "GOOGLE_", "CLOUDSDK_", "XDG_", "ISSUARY_")
        ) or name in ("PROJECT_ID", "API_ENDPOINT_OVERRIDE", "REQUESTS_CA_BUNDLE"):
            monkeypatch.delenv(name)
    for name in ("SHUB_APIURL", "SHUB_STORAGE", "SHUB_JOBQ", "AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"):
        monkeypatch.setenv(name, "http://127.0.0.1:9/")
    for name, value in (KEYS | {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(bucket, "FIRST_PAUSE", timedelta(milliseconds=1))
    monkeypatch.setattr(limits, "still_after_secs", 0)
    monkeypatch.setattr(retiring, "_TIME_TO_OPEN_SECS", 0.005)


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO)
    return caplog


@pytest.fixture
def other_volume():
    if not os.path.ismount("/dev/shm") or os.stat("/dev/shm").st_dev == os.stat(".").st_dev:
        pytest.skip("this system has no second volume")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield folder


@pytest.fixture
def tiny_limits(monkeypatch):
    """A few dozen records then take the paths of millions: many blocks, workers, spools, and spilled ids."""
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 7)
    for name, value in TINY_LIMITS.items():
        monkeypatch.setattr(limits, name, value)


@pytest.fixture(scope="session")
def shared_cloud(tmp_path_factory):
    with serving(make_project(tmp_path_factory.mktemp("project"))) as cloud:
        yield cloud


@pytest.fixture
def cloud(shared_cloud, monkeypatch):
    """The environment points at an empty project of the cloud, through `cloud.wrapper`, and knows its spiders."""
    shared_cloud.use_new_project()
    with Wrapper(shared_cloud) as shared_cloud.wrapper:
        url = shared_cloud.wrapper.url
        for name, value in {
            **shared_cloud.variables,
            "SHUB_APIURL": url + "api/",
            "SHUB_STORAGE": url,
            "SHUB_JOBQ": url,
            "PROJECT_ID": str(shared_cloud.project_id),
            "SCRAPY_SETTINGS_MODULE": "shop.settings",
            "PYTHONPATH": str(shared_cloud.root),
            "DASH_RETRY_WAIT_SECS": "0.001",
            "DASH_RETRY_MAX": "5",
        }.items():
            monkeypatch.setenv(name, value)
        monkeypatch.syspath_prepend(shared_cloud.root)
        yield shared_cloud
        shared_cloud.wrapper.shutdown()


@pytest.fixture
def buckets(monkeypatch):
    """Our own server, with the buckets `ours` and `theirs`, which are the same under s3:// and gs://."""
    with BucketServer("ours", "theirs") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture(scope="session")
def start_s3_server(tmp_path_factory):
    with ExitStack() as servers:
        yield cache(lambda name: servers.enter_context(s3_server(name, tmp_path_factory.mktemp(name))))


@pytest.fixture(params=["disk", "moto", "minio", "s3", "gs"])
def place(request, monkeypatch, start_s3_server):
    """An empty folder in each kind of store."""
    if request.param == "disk":
        return "place"
    if request.param in ("s3", "gs"):
        request.getfixturevalue("buckets").page_size = 2
        return f"{request.param}://ours/place"
    if request.param == "minio" and not shutil.which("minio"):
        pytest.skip("conda-forge has no MinIO for this platform, or there is no micromamba to fetch it")
    url, create_bucket = start_s3_server(request.param)
    monkeypatch.setenv("AWS_ENDPOINT_URL", url)
    create_bucket(name := f"bucket-{os.urandom(6).hex()}")
    return f"s3://{name}/place"


def pytest_make_parametrize_id(val, argname):
    """Packed bytes hold the time, and the workers of xdist must all collect the same names."""
    return argname if isinstance(val, bytes) else None
