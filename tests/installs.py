"""Real installations, from a package index into clean environments. `make installs` runs these."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest
from bucket_support import server_with_a_private_authority, urls_in
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT, put, urls, written

INCUMBENT = "shub-workflow==1.14.44.3"
# Taken before a test has a home of its own, so that pip finds its settings and its cache.
INSTALLING = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

STACK = ROOT / "tests" / "stack-2.11.txt"
# Those that lean hardest on libraries. The whole suite would take too long.
TESTS_OF_LIBRARIES = [
    "test_bucket_requests.py",
    "test_choosing.py",
    "test_delivery.py",
    "test_id_index.py",
    "test_input_formats.py",
    "test_pipelines.py::test_mistakes_are_caught_before_anything_starts",
    "test_retries.py",
    "test_scrapy_addon.py",
    "test_script.py",
]

STAGE = """
from shub_workflow.issuer import IssuerItem, IssuerScriptWithFileSystemInput


class Stage(IssuerScriptWithFileSystemInput[IssuerItem]):
    input_folder, output_folder, id_field = "unique", "delivery", "url"


(stage := Stage()).run()
"""
SCRIPT = """
from shub_workflow.script import BaseScript

type("Script", (BaseScript,), {"project_required": False, "run": print})().run()
"""
SPIDER = """
import scrapy


class Shop(scrapy.Spider):
    name, start_urls = "shop", ["data:,1 2 1"]

    def parse(self, response):
        yield from ({"url": word} for word in response.text.split())
"""
CONSUMER = """
from shub_workflow.issuer import IssuerScriptWithSCJobInput


class Consumer(IssuerScriptWithSCJobInput):
    output_folder, id_field = "crawled", "url"


Consumer().run()
"""


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """The working tree as a repository of one commit, and as a wheel that is built from a clone of that."""
    folder = tmp_path_factory.mktemp("sources")
    git = ["git", "-c", "user.name=Tests", "-c", "user.email=tests@example.com", f"--git-dir={folder}/issuary.git"]
    subprocess.run([*git, "init", "--quiet", "--bare"], check=True)
    for step in (["add", "--all"], ["commit", "--quiet", "--no-gpg-sign", "--message", "All"]):
        subprocess.run([*git, f"--work-tree={ROOT}", *step], cwd=ROOT, check=True)
    url = f"git+file://{folder}/issuary.git"
    building = ["wheel", "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, url]
    subprocess.run([sys.executable, "-m", "pip", *building], env=INSTALLING, check=True)
    return {"git": url, "wheel": next(folder.glob("*.whl"))}


@pytest.fixture(autouse=True)
def no_other_path(monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)


def create_environment(version):
    # Where pyenv is in use, only that variable makes the command work.
    python, choosing = f"python{version}", INSTALLING | {"PYENV_VERSION": version}
    if not shutil.which(python) or subprocess.run([python, "--version"], env=choosing).returncode:
        pytest.skip(f"There is no {python}")
    subprocess.run([python, "-m", "venv", "--without-pip", "env"], env=choosing, check=True)


def create_conda_environment():
    """conda-forge builds Python for old systems, so it lacks some constants that other builds have."""
    if not shutil.which("micromamba"):
        pytest.skip("There is no micromamba to fetch conda-forge's Python")
    creating = [
        "create",
        "--quiet",
        "--yes",
        "--prefix",
        Path("env").resolve(),
        "--override-channels",
        "--channel",
        "conda-forge",
    ]
    subprocess.run(["micromamba", *creating, "python=3.13"], env=INSTALLING, check=True)


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--python", "env", *args], env=INSTALLING, check=True)


def outcome(program, *args):
    done = subprocess.run([f"env/bin/{program}", *args], capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def answer(program, *args):
    status, printed = outcome(program, *args)
    assert status == 0, printed
    return printed


def complaint(program, *args):
    status, printed = outcome(program, *args)
    assert status, printed
    return printed


@pytest.mark.parametrize(
    ("version", "source"), [("3.11", "wheel"), ("3.11", "git"), ("conda-forge", "wheel"), ("3.13", "git")]
)
def test_a_clean_installation(sources, buckets, monkeypatch, version, source):
    if version == "conda-forge":
        create_conda_environment()
    else:
        create_environment(version)
    pip("install", "--no-compile", sources[source])

    put("crawl/a.jl.gz", urls(1, 2, 1))
    Path("stage.py").write_text(STAGE)
    assert outcome("issuary", "dedupe", "crawl", "--to", "unique", "--id", "url")[0] == 0
    assert answer("python", "stage.py") == ""
    assert written("delivery") == ["1", "2"]

    if source == "wheel":
        check_types()
        check_buckets(monkeypatch)
    else:
        check_missing_extras()
        check_hcf_backend_beside_the_stand_in(sources["git"])


def check_buckets(monkeypatch):
    """From a file to S3, behind a private authority, and from there to GCS, which is the fixture `buckets`."""
    put("shop.jl", urls(1, 2, 1))
    with server_with_a_private_authority("shop") as s3:
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
        monkeypatch.setenv("AWS_CA_BUNDLE", "authority.pem")
        answer("issuary", "dedupe", "shop.jl", "--to", "s3://shop/unique", "--id", "url")
        answer("issuary", "dedupe", "s3://shop/unique", "--to", "gs://ours/again", "--id", "url")
    assert urls_in("gs://ours/again") == ["1", "2"]


def check_types():
    Path("stage.py").write_text(STAGE + "stage.parallel_outputs = 'many'\n")
    checking = [sys.executable, "-m", "mypy", "--strict", "--python-executable", "env/bin/python", "stage.py"]
    printed = subprocess.run(checking, capture_output=True, text=True).stdout
    assert 'variable has type "int"' in printed, printed
    assert "Found 1 error" in printed, printed


def check_missing_extras():
    Path("scrapy.cfg").touch()
    Path("script.py").write_text(SCRIPT)
    Path("pipeline.toml").write_text('[[stage]]\nscript = "script.py"\n')
    for extra, args in {
        "local": ["serve"],
        "dask": ["up", "--on", "dask:tcp://127.0.0.1:9"],
        "xlsx": ["dedupe", "script.py", "--to", "out", "--id", "url", "--format", "xlsx"],
    }.items():
        assert complaint("issuary", *args).endswith(f"pip install '.[{extra}]'\n")


def check_hcf_backend_beside_the_stand_in(url):
    def package_files():
        files = Path("env").glob("lib/*/site-packages/shub_workflow/**/*.py")
        return {path: path.read_bytes() for path in files}

    before = package_files()
    pip("install", "--no-compile", f"{url}#subdirectory=stand-in")
    pip("install", "--no-compile", "--upgrade", "hcf-backend", "shub-workflow")
    assert len(before) == len(list((ROOT / "src" / "shub_workflow").rglob("*.py")))
    assert package_files() == before
    pip("check")
    assert answer("python", "-c", "import hcf_backend.utils.hcfpal") == ""


def stack_pins():
    return dict(line.split("==") for line in STACK.read_text().splitlines() if not line.startswith("#"))


def check_a_spider_job_and_a_script_job():
    Path("scrapy.cfg").write_text("[settings]\ndefault = settings\n")
    Path("settings.py").write_text("SPIDER_MODULES = ['spiders']\n")
    Path("spiders.py").write_text(SPIDER)
    Path("consumer.py").write_text(CONSUMER)
    for job in (["crawl", "shop"], ["run", "consumer.py", "spider:shop"]):
        status, printed = outcome("issuary", *job)
        assert status == 0, printed
    assert written("crawled") == ["1", "2"]


def test_over_scrapy_clouds_stack(sources, buckets, monkeypatch):
    create_environment("3.11")
    pip("install", "--no-compile", "--no-deps", "--requirement", STACK)
    pip("install", "--no-compile", "--report", "report.json", sources["wheel"])
    added = {
        canonicalize_name(entry["metadata"]["name"]) for entry in json.loads(Path("report.json").read_text())["install"]
    }
    assert added & stack_pins().keys() == {"requests", "scrapinghub"}
    pip("check")  # A deployment fails if this does.
    check_buckets(monkeypatch)

    # The local cloud runs jobs through the stack's own entry point.
    pip("install", "--no-compile", f"{sources['wheel']}[local]")
    showing = "from importlib.metadata import version as v; print(v('scrapy'), v('scrapinghub-entrypoint-scrapy'))"
    assert answer("python", "-c", showing) == "2.11.2 0.17.4\n"
    check_a_spider_job_and_a_script_job()


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    return {
        canonicalize_name(needed.name): next(bound.version for bound in needed.specifier if bound.operator == ">=")
        for needed in map(Requirement, project["dependencies"] + extras["local"] + extras["dask"])
        if not needed.marker or needed.marker.evaluate()
    }


def test_the_lowest_declared_versions(sources):
    create_environment(f"{sys.version_info.major}.{sys.version_info.minor}")
    # An old Scrapy needs the libraries of its own time, and the tests need a boto3 that fits botocore.
    pins = stack_pins() | {"twisted": "22.10.0", "boto3": "1.28.62", "s3transfer": "0.7.0"} | lowest_versions()
    Path("pins.txt").write_text("".join(f"{name}=={version}\n" for name, version in pins.items()))
    pip("install", "--no-compile", "--constraint", "pins.txt", f"{sources['wheel']}[local,dask]", "boto3")

    # The tools of the tests come from this environment, after all that the new one has.
    (site,) = Path("env").glob("lib/python*/site-packages")
    (site / "tools.pth").write_text(sysconfig.get_path("purelib"))
    files = [ROOT / "tests" / name for name in TESTS_OF_LIBRARIES]
    options = ["-p", "no:cacheprovider", "--basetemp", "tests", "--tb=short", "-k", "not moto and not minio"]
    subprocess.run(["env/bin/python", "-m", "pytest", *options, *files], check=True)
    (site / "tools.pth").unlink()
    check_a_spider_job_and_a_script_job()


def test_beside_shub_workflow(sources):
    create_environment("3.11")
    for order in ((INCUMBENT, sources["wheel"]), (sources["wheel"], INCUMBENT)):
        for package in order:
            pip("install", "--no-compile", package)
        for module in ("script", "issuer"):
            assert "are both installed" in complaint("python", "-c", f"import shub_workflow.{module}")
        assert "are both installed" in complaint("issuary", "--version")

        pip("uninstall", "--yes", "shub-workflow")
        assert "install it again" in complaint("python", "-c", "import shub_workflow.script")
        assert "install it again" in complaint("issuary", "--version")
        pip("uninstall", "--yes", "issuary")
