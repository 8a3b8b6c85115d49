"""The examples in the docs run, and what users can set is documented."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from cloud_support import make_project
from support import ROOT, issuary, names, output, put, urls, written

from shub_workflow.issuer import IssuerScriptWithFileSystemInput, IssuerScriptWithSCJobInput
from shub_workflow.script import BaseLoopScriptAsyncMixin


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


def test_the_delivery():
    put("unique/a.jl", urls(1, price=2))
    subprocess.run([sys.executable, "-c", blocks("docs/delivery.md")[0][1]], check=True)
    assert [path.read_bytes() for path in Path("delivery").glob("*/products.csv")] == [b'"url","price"\r\n"1",2\r\n']


def test_the_page_on_testing():
    follow("docs/testing.md")
    assert b"2 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "test_products.py"])


def test_the_example_project():
    make_project(".")
    assert follow("docs/local-cloud.md").count("CONSUMED=True") == 2
    assert sorted(written("work/crawled", "sku")) == ["AD", *(f"P{number:03}" for number in range(1, 121))]
    assert [name[:7] for name in names("work/crawled")] == [f"{slot}_shop_" for slot in range(4)]
    assert "finished ['PARENT_NAME=offers-manager', 'weekly']" in follow("docs/cloud.md")


MANUAL = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))


def test_every_command_and_option_is_documented():
    commands = re.findall(r"^    (\w+) ", issuary("--help").stdout, re.MULTILINE)
    options = {option for command in commands for option in re.findall(r"--[a-z-]+", issuary(command, "-h").stdout)}
    assert {"dedupe", "--to", "--max-jobs"} <= {*commands, *options}
    assert [command for command in commands if f"issuary {command}" not in MANUAL] == []
    assert [option for option in options - {"--help"} if f"`{option}" not in MANUAL] == []


@pytest.mark.parametrize(
    "kind", [IssuerScriptWithFileSystemInput, IssuerScriptWithSCJobInput, BaseLoopScriptAsyncMixin]
)
def test_every_attribute_and_hook_is_documented(kind):
    defined = {name for base in kind.__mro__ for name in [*vars(base), *inspect.get_annotations(base)]}
    assert [name for name in defined if name[0] != "_" and not re.search(rf"`(self\.)?{name}\b", MANUAL)] == []
