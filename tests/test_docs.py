"""Every example in the docs runs, and what users can set is documented."""

import argparse
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from bucket_support import urls_in
from cloud_support import make_project
from manual import PAGES, blocks, broken_links, follow, undocumented
from support import ISSUARY, ROOT, Declared, names, put, rejected, urls, variant, written

from shub_workflow._cli.main import build_parser
from shub_workflow._pipeline.plan import PipelineFile, StageEntry
from shub_workflow._pipeline.status import Status
from shub_workflow.issuer import IssuerScriptWithSCJobInput
from shub_workflow.script import BaseLoopScriptAsyncMixin
from shub_workflow.testing import LocalCloud, Result, Rig
from shub_workflow.utils.futils import FSHelper

FOLLOWED = set()


def follows(page):
    """Gives the test the page's text."""
    FOLLOWED.add(page)
    return pytest.mark.parametrize("page", [PAGES[page]], ids=[page])


def test_every_page_with_examples_has_a_test():
    assert {name for name, text in PAGES.items() if blocks(text)} == FOLLOWED


@pytest.mark.parametrize(
    "page",
    [
        "```sh\nfalse | true\n```",
        "```python\n1 / 0\n```",
        "```sh\necho 1\n```\n```text\n2\n```",
        "```toml\n# unused.toml\n```",
        "```yaml\na: 1\n```",
        "    indented",
    ],
)
def test_an_example_that_fails_or_is_not_run_is_noticed(page):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        follow(page)


@pytest.fixture
def checkout():
    """A copy in which `make` finds these tests' own installation, and installs nothing."""
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, name)
    Path("benchmark").symlink_to(ROOT / "benchmark")
    make_project("example")
    Path(".venv/bin").mkdir(parents=True)
    for name, program in {"python": sys.executable, "issuary": ISSUARY, "pip": "true"}.items():
        Path(".venv/bin", name).write_text(f'#!/bin/sh\nexec "{program}" "$@"\n')
        Path(".venv/bin", name).chmod(0o755)


@follows("README.md")
def test_the_readme(page, checkout):
    put("crawl/a.jl", urls(1, 1, 2))
    printed = follow(page)
    assert {name[:2] for name in names("build/demo/unique")} == {"0_", "1_"}
    assert ("Everything has flowed through." in printed, "all as listed." in printed) == (True, True)
    assert (written("unique"), sorted(written("products")), names("crawl")) == (["1", "2"], ["1", "2"], [])


@follows("docs/tutorial.md")
def test_the_tutorial(page):
    follow(page)
    assert written("unique", "price") == [30, 0, 12]
    assert sorted(written("delivery", "price")) == [8, 12, 30]


@follows("docs/command.md")
def test_the_command(page):
    put("crawl/a.jl.gz", urls(1, 2, 1))
    Path("more.csv").write_text("url,price\n2,5\n3,6\n")
    follow(page)
    assert sorted(written("unique")) == ["1", "2", "3"]


@follows("docs/buckets.md")
def test_buckets(page, buckets):
    buckets.buckets["shop"] = {}
    put("crawl/a.jl", urls(1, 2, 1))
    follow(page)
    assert urls_in("s3://shop/unique") == ["1", "2"]


@follows("docs/history.md")
def test_history(page):
    put("crawl/a.jl", urls("https://shop.example/kettle", "https://shop.example/lamp"))
    follow(page)
    assert [url.rpartition("/")[2] for url in written("unique")] == ["kettle", "lamp", "kettle"]


@follows("docs/rejects.md")
def test_rejects(page):
    follow(page)
    assert (written("unique"), rejected("unique")) == (["a", "b"], [])


@follows("docs/scripts.md")
def test_scripts(page):
    assert follow(page) == "https://shop.example 20\n"


@follows("docs/delivery.md")
def test_the_delivery(page):
    put("unique/a.jl", urls(1, price=2))
    follow(page)
    assert [path.read_bytes() for path in Path("delivery").glob("*/products.csv")] == [b'"url","price"\r\n"1",2\r\n']


@follows("docs/testing.md")
def test_testing(page):
    assert "2 passed" in follow(page)


@follows("docs/local-cloud.md")
def test_the_local_cloud(page):
    make_project(".")
    assert follow(page).count("CONSUMED=True") == 2
    assert sorted(written("work/crawled", "sku")) == ["AD", *(f"P{number:03}" for number in range(1, 121))]
    assert [name[:7] for name in names("work/crawled")] == [f"{slot}_shop_" for slot in range(4)]


@follows("docs/cloud.md")
def test_scheduling(page):
    make_project(".")
    assert "finished ['PARENT_NAME=offers-manager', 'weekly']" in follow(page)


@pytest.mark.parametrize("name", sorted(PAGES))
def test_every_link_leads_somewhere(name):
    assert broken_links(name) == []


def test_only_a_whole_word_of_code_documents_a_name():
    text = "`--dry-run [N]` and `rig.feed()`, but not slots.\n"
    assert undocumented(["--dry-run", "feed", "--dry", "-d", "slots"], [text]) == ["--dry", "-d", "slots"]


def options_of(parser):
    shown = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    return {option for action in shown for option in action.option_strings} - {"-h", "--help"}


(COMMANDS,) = [action.choices for action in build_parser()._actions if action.choices]


@pytest.mark.parametrize("command", ["--version", *COMMANDS])
def test_every_command_is_documented_and_its_options_on_a_page_that_names_it(command):
    pages = [text for name, text in PAGES.items() if name.startswith("docs/") and f"`issuary {command}" in text]
    assert undocumented([command, *options_of(COMMANDS.get(command, argparse.ArgumentParser()))], pages) == []


def members_of(thing):
    kinds = (thing if inspect.isclass(thing) else type(thing)).__mro__
    names = {*vars(thing), *(name for kind in kinds for name in [*vars(kind), *inspect.get_annotations(kind)])}
    return {name for name in names if name[0] != "_"}


@pytest.mark.parametrize(
    "build",
    [
        lambda: Declared([]),
        lambda: variant(IssuerScriptWithSCJobInput)(["spider:any", "--project-id", "1"]),
    ],
    ids=["file input", "job input"],
)
def test_every_attribute_hook_and_option_of_a_script_is_documented(build):
    script = build()
    found = members_of(script) | members_of(BaseLoopScriptAsyncMixin) | options_of(script.argparser)
    assert {"output_folder", "on_close", "--restart", "-g"} <= found
    assert undocumented(found, PAGES.values()) == []


@pytest.mark.parametrize(
    ("page", "found"),
    [
        ("pipelines", PipelineFile.__struct_fields__ + StageEntry.__struct_fields__),
        ("pipelines", Status(stage="", slot=None, state="stopped").as_dict().keys() - {"samples"}),
        ("scripts", members_of(FSHelper)),
        ("testing", members_of(Rig) | members_of(Result) | members_of(LocalCloud)),
    ],
    ids=["pipeline file", "status", "fshelper", "kit"],
)
def test_every_key_and_helper_is_documented(page, found):
    assert undocumented(found, [PAGES[f"docs/{page}.md"]]) == []
