import subprocess
import sys
import zipfile
from pathlib import Path

from support import ROOT, put, urls, written


def test_the_wheel_works_outside_the_checkout():
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index"]
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", ROOT], check=True)
    (wheel,) = Path().glob("issuary-*.whl")
    assert "shub_workflow/py.typed" in zipfile.ZipFile(wheel).namelist()
    subprocess.run([*pip, "install", *offline, "--target", "site", wheel], check=True)

    put("a.jl", urls(1, 1))
    environment = {"PYTHONPATH": str(Path("site").resolve())}
    subprocess.run(["site/bin/issuary", "dedupe", "a.jl", "--to", "out", "--id", "url"], env=environment, check=True)
    assert written() == ["1"]
    where = subprocess.check_output([sys.executable, "-c", "import shub_workflow as s; print(s)"], env=environment)
    assert b"/site/shub_workflow/" in where
