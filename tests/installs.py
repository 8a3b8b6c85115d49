"""Real installations, from a package index into clean environments. `make installs` runs these."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, put, urls, written

INCUMBENT = "shub-workflow==1.14.44.3"
# Taken before a test has a home of its own, so that pip finds its settings and its cache.
INSTALLING = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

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


def pip(*args):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--python", "env", *args], env=INSTALLING, check=True)


def outcome(program, *args):
    done = subprocess.run([f"env/bin/{program}", *args], capture_output=True, text=True, timeout=120)
    return done.returncode, done.stdout + done.stderr


def complaint(program, *args):
    status, printed = outcome(program, *args)
    assert status, printed
    return printed


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_a_clean_installation(sources, version, source):
    create_environment(version)
    pip("install", "--no-compile", sources[source])

    put("crawl/a.jl.gz", urls(1, 2, 1))
    Path("stage.py").write_text(STAGE)
    assert outcome("issuary", "dedupe", "crawl", "--to", "unique", "--id", "url")[0] == 0
    assert outcome("python", "stage.py") == (0, "")
    assert written("delivery") == ["1", "2"]

    if source == "wheel":
        check_types()
    else:
        check_missing_extras()


def check_types():
    Path("stage.py").write_text(STAGE + "stage.parallel_outputs = 'many'\n")
    checking = [sys.executable, "-m", "mypy", "--strict", "--python-executable", "env/bin/python", "stage.py"]
    printed = subprocess.run(checking, capture_output=True, text=True).stdout
    assert ('variable has type "int"' in printed, "Found 1 error" in printed) == (True, True), printed


def check_missing_extras():
    Path("scrapy.cfg").touch()
    Path("script.py").write_text(SCRIPT)
    Path("pipeline.toml").write_text('[[stage]]\nscript = "script.py"\n')
    for extra, args in {
        "local": ["serve"],
        "dask": ["up", "--on", "dask:tcp://127.0.0.1:9"],
    }.items():
        assert complaint("issuary", *args).endswith(f"pip install '.[{extra}]'\n")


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
