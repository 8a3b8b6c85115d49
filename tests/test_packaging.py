import subprocess
import sys
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
from support import ROOT, put, urls, written


def test_the_wheel_works_outside_the_checkout():
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", ROOT], check=True)
    (wheel,) = Path().glob("issuary-*.whl")
    data = {f"issuary/{name}" for name in ("py.typed", "_web/static/main.js", "_pipeline/starter/pipeline.toml")}
    assert data | {"shub_workflow/py.typed"} <= set(zipfile.ZipFile(wheel).namelist())
    subprocess.run([*pip, "install", *offline, "--target", "site", wheel], check=True)

    put("a.jl", urls(1, 1))
    environment = {"PYTHONPATH": str(Path("site").resolve())}
    subprocess.run(["site/bin/issuary", "dedupe", "a.jl", "--to", "out", "--id", "url"], env=environment, check=True)
    assert written() == ["1"]
    where = subprocess.check_output([sys.executable, "-c", "import shub_workflow as s; print(s)"], env=environment)
    assert b"/site/shub_workflow/" in where

    Path("site/shub_workflow/script.py").touch()
    clash = subprocess.run([sys.executable, "-c", "import shub_workflow.issuer"], env=environment, capture_output=True)
    assert b"both installed" in clash.stderr


def test_the_stand_in_has_no_code():
    building = ["wheel", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", ROOT / "stand-in"]
    subprocess.run([sys.executable, "-m", "pip", *building], check=True)
    (wheel,) = Path().glob("shub_workflow-*+issuary-*.whl")
    assert [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name] == []


def test_a_module_that_only_the_incumbent_has_is_explained():
    with pytest.raises(ModuleNotFoundError, match="this is Issuary"):
        import_module("shub_workflow.deliver.base")


@pytest.mark.parametrize(
    ("statement", "way_forward"),
    [
        ("from shub_workflow.deliver.base import BaseDeliverScript", "IssuerScriptWithSCJobInput"),
        ("from shub_workflow.utils import scanjobs", "BaseMonitor"),
        ("from shub_workflow.utils.futils import S3Helper", "Use FSHelper"),
    ],
)
def test_what_is_not_built_names_the_way_forward(statement, way_forward):
    with pytest.raises(ImportError, match=way_forward):
        exec(statement)


def test_a_missing_extra_gives_its_install_command():
    source = "import sys; sys.modules['uvicorn'] = None; from issuary._cli.main import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", source, "serve"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "pip install '.[local]'" in done.stderr
