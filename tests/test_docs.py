"""The examples in the docs run, and what users can set is documented."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, issuary, output, put, urls, written

from shub_workflow.issuer import IssuerScript, IssuerScriptWithFileSystemInput


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(page):
    """Save each program that starts with its file name, run the shell blocks, and return what they print."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = ""
    for language, code in blocks(page):
        if language == "sh":
            printed += subprocess.check_output(["bash", "-ec", code], env=environment, text=True)
        elif named := re.match(r"# (\S+\.py)\n", code):
            Path(named[1]).write_text(code)
    return printed


def test_the_tutorial():
    assert '"read": 2, "written": 1, "duplicates": 1' in follow("docs/tutorial.md")
    assert written("unique", "price") == [30, 0, 12]
    assert sorted(written("delivery", "price")) == [12, 30]


def test_the_page_on_scripts():
    assert "https://shop.example 20\n" in follow("docs/scripts.md")


def test_the_readmes_issuer():
    put("crawl/a.jl", urls(1, 1, 2))
    (code,) = [code for language, code in blocks("README.md") if language == "python"]
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(output("unique")) == 2


def test_every_option_of_the_command_is_documented():
    options = set(re.findall(r"--[a-z-]+", issuary("dedupe", "--help").stdout)) - {"--help"}
    assert len(options) > 5
    assert {option for option in options if f"`{option}" not in (ROOT / "docs/command.md").read_text()} == set()


@pytest.mark.parametrize("kind", [IssuerScript, IssuerScriptWithFileSystemInput])
def test_every_attribute_and_hook_is_documented(kind):
    public = {name for name in [*vars(kind), *inspect.get_annotations(kind)] if not name.startswith("_")}
    manual = (ROOT / "docs/issuers.md").read_text() + (ROOT / "docs/scripts.md").read_text()
    assert {name for name in public if f"`{name}" not in manual} == set()
