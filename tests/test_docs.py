"""Every example in the docs runs, and what users can set is documented."""

import argparse
import inspect
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from bucket_support import urls_in
from cloud_support import make_project
from manual import PAGES, blocks, broken_links, follow, spans, undocumented
from support import ISSUARY, ROOT, Declared, copy_tracked, issuary, names, put, rejected, urls, variant, written

import issuary as package
from issuary._cli.main import build_parser
from issuary._pipeline.plan import PipelineFile, StageEntry
from issuary._pipeline.status import Status
from issuary._web.metrics import metric_lines
from shub_workflow.base import CachedFinishedJobsMixin
from shub_workflow.crawl import GeneratorCrawlManager
from shub_workflow.graph import GraphManager
from shub_workflow.graph.task import SpiderTask, Task
from shub_workflow.issuer import IssuerScriptWithSCJobInput
from shub_workflow.script import BaseLoopScriptAsyncMixin
from shub_workflow.testing import LocalCloud, Result, Rig
from shub_workflow.utils import resolve_project_id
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
    for name in ("benchmark", "example-graph", "stand-in"):
        copy_tracked(name, name)
    make_project("example")
    Path(".venv/bin").mkdir(parents=True)
    for name, program in {"python": sys.executable, "issuary": ISSUARY, "pip": "true"}.items():
        Path(".venv/bin", name).write_text(f'#!/bin/sh\nexec "{program}" "$@"\n')
        Path(".venv/bin", name).chmod(0o755)


def test_what_a_run_leaves_in_the_checkout_reaches_no_test():
    put("checkout/example/shop/spiders.py", [])
    for step in (["init", "--quiet"], ["add", "--all"]):
        subprocess.run(["git", *step], cwd="checkout", check=True)
    put("checkout/example/delivery.state/head.json", [])
    copy_tracked("example", "copy", checkout=Path("checkout"))
    assert (names("copy"), names("copy/shop")) == (["shop"], ["spiders.py"])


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


@follows("docs/installing.md")
def test_installing(page):
    assert follow(page).count("/kettle") == 1


@follows("docs/scrapy.md")
def test_the_scrapy_addon(page):
    follow(page)
    assert len(names("changes/shop")) == 2


@follows("docs/moving.md")
def test_moving(page):
    follow(page)
    assert written("unique") == ["/kettle", "/lamp"]


@follows("docs/command.md")
def test_the_command(page):
    follow(page)
    assert sorted(written("unique")) == ["/kettle", "/lamp", "/mug"]
    assert len(Path("all.csv").read_text().splitlines()) == 4


@follows("docs/python.md")
def test_the_functions(page):
    follow(page)
    assert sorted(written("changes", "_change")) == ["changed", "gone", "new", "new", "new", "new"]


def test_every_part_of_a_result_is_documented():
    found = members_of(package.dedupe([], id="url")) | members_of(package.Reject) | {*package.__all__}
    assert undocumented(found, [PAGES["docs/python.md"]]) == []


@follows("docs/issuers.md")
def test_issuers(page):
    follow(page)
    assert names("crawl") == []


@follows("docs/hooks.md")
def test_hooks(page):
    follow(page)
    assert len(rejected("clean")) == 1
    assert names("lists") == []


@follows("docs/spider-jobs.md")
def test_spider_jobs(page):
    make_project(".")
    assert follow(page).count("CONSUMED=True") == 1
    assert '"_change":"gone"' in issuary("cat", "delivery/globex").stdout


@follows("docs/export.md")
def test_export(page):
    follow(page)
    assert issuary("cat", "products.xlsx", "--field", "price").stdout.splitlines()[0] == '{"price":19.9}'


@follows("docs/formats.md")
def test_formats(page):
    assert json.loads(follow(page)) == {"sku": "007", "name": "Café"}


@follows("docs/pipelines.md")
def test_pipelines(page):
    follow(page)
    assert [len(path.read_text().splitlines()) for path in Path("delivery").glob("*.csv")] == [3]


@follows("docs/looking.md")
def test_looking(page):
    follow(page)
    assert Path("products.parquet").exists()


@follows("docs/buckets.md")
def test_buckets(page, buckets):
    buckets.buckets["shop"] = {}
    follow(page)
    assert urls_in("s3://shop/unique") == ["/kettle", "/lamp"]


@follows("docs/history.md")
def test_history(page):
    put("crawl/a.jl", urls("https://shop.example/kettle", "https://shop.example/lamp"))
    follow(page)
    assert [url.rpartition("/")[2] for url in written("unique")] == ["kettle", "lamp", "kettle"]


@follows("docs/missing.md")
def test_missing(page):
    follow(page)
    assert [path.read_text().count("\n") for path in Path("unique").glob("*.jl")] == [2]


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


@follows("docs/customers.md")
def test_customers(page):
    follow(page)
    assert [path.read_bytes().count(b",5\r\n") for path in Path("delivery/acme").glob("*.csv")] == [2]
    assert [path.suffix for path in Path("delivery/globex").iterdir()] == [".parquet"]
    assert names("lake") == ["date=2027-01-01", "date=2027-01-02"]


@follows("docs/testing.md")
def test_testing(page):
    assert "2 passed" in follow(page)


@follows("docs/local-cloud.md")
def test_the_local_cloud(page):
    make_project(".")
    assert follow(page).count("CONSUMED=True") == 2
    assert set(written("work/crawled", "sku")) == {f"P{number:03}" for number in range(1, 121)}
    assert [name[:7] for name in names("work/crawled")] == [f"{slot}_shop_" for slot in range(2)]


@follows("docs/deploying.md")
def test_deploying(page):
    make_project(".")
    follow(page)
    assert resolve_project_id() == 12345


@follows("docs/frontiers.md")
def test_the_graph_example(page):
    pytest.importorskip("hcf_backend", reason="`make test` installs it, with the stand-in")
    copy_tracked("example-graph", ".")
    follow(page)
    jobs = [json.loads(line) for line in issuary("jobs", "--json").stdout.splitlines()]
    items = "".join(issuary("items", job["key"]).stdout for job in jobs if job["spider"] == "books")
    assert sorted(json.loads(line)["title"] for line in items.splitlines()) == sorted(f"Book {n}" for n in range(40))
    assert {job["close_reason"] for job in jobs} == {"finished"}
    assert [job["key"] for job in jobs if job.get("errors")] == []


@follows("docs/cloud.md")
def test_scheduling(page):
    make_project(".")
    assert "finished ['PARENT_NAME=offers-manager', 'weekly']" in follow(page)


@follows("docs/monitors.md")
def test_monitors(page, monkeypatch):
    monkeypatch.delenv("ISSUARY_ALERT_URLS", raising=False)
    make_project(".")
    assert "shop gave only" not in follow(page)


@follows("docs/utilities.md")
def test_utilities(page, buckets):
    buckets.buckets["shop"] = {}
    make_project(".")
    follow(page)
    assert buckets.buckets["shop"]["seeds/seeds.txt"].content == b"https://shop.example/\n"


@follows("docs/managers.md")
def test_managers(page):
    make_project(".")
    printed = follow(page)
    assert printed.count("JOBSEQ=") == 3
    assert printed.index("TASK_ID=count.1") < printed.index("TASK_ID=report")


@follows("docs/production.md")
def test_production(page):
    follow(page)
    assert sorted(written("work/unique")) == ["kettle", "lamp", "mug"]
    files = {path.name: yaml.safe_load(path.read_text()) for path in Path().glob("*.y*ml")}
    served = set(re.findall(r"issuary_\w+", "".join(metric_lines([]))))
    assert set(re.findall(r"issuary_\w+", str(files["shop-alerts.yml"]))) <= served
    if shutil.which("systemd-analyze"):
        Path("shop.service").write_text(Path("shop.service").read_text().replace("/srv/shop/.venv", sys.prefix))
        assert "shop.service" not in subprocess.getoutput("systemd-analyze verify ./shop.service")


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


def test_every_attribute_hook_and_option_of_a_manager_is_documented():
    crawl = type("Crawl", (CachedFinishedJobsMixin, GeneratorCrawlManager), {"set_parameters_gen": lambda self: ()})
    graph = type("Graph", (GraphManager,), {"configure_workflow": lambda self: ()})
    managers = crawl(["name", "spider", "--project-id", "1"]), graph(["name", "--project-id", "1"])
    found = {name for one in managers for name in members_of(one) | options_of(one.argparser)}
    found |= members_of(Task("a", "a.py")) | members_of(SpiderTask("a", "spider"))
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


@follows("docs/changes.md")
def test_the_page_on_changes(page):
    follow(page)
    assert len(written("current", "sku")) == 2
    assert len(Path("difference.csv").read_text().splitlines()) == 4


@follows("docs/rounds.md")
def test_the_page_on_rounds(page):
    follow(page)
    assert written("news", "sku") == ["A", "B"]


@follows("docs/checks.md")
def test_the_page_on_checks(page):
    follow(page)
    assert written("news", "price") == list(range(1, 51))


@follows("docs/comparing.md")
def test_the_page_on_comparing(page):
    assert "kettle" not in follow(page)


@follows("docs/architecture.md")
def test_the_files_that_the_architecture_names_exist(page):
    named = {span.content for span in spans(page, "code_inline") if span.content.endswith(".py")}
    assert named
    assert [name for name in named if not (any((ROOT / "src").rglob(name)) or (ROOT / name).exists())] == []


@follows("docs/architecture.md")
def test_the_recipes_of_the_architecture(page):
    assert follow(page[page.index("## Recipes") :]).count("sku") == 2
