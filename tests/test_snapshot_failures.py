"""The last good snapshot stays until the new one is whole."""

import json
import signal
from pathlib import Path

import pytest
from support import Declared, put, run, urls
from test_redo import dying_at

from issuary._cli.main import main
from issuary._engine.run import Run
from issuary._storage import Stores
from issuary.errors import IssuaryError

FOLDERS = "now", "copy"


def crawl(*ids, price):
    assert (
        main(["changes", str(put("crawl.jl", urls(*ids, price=price))), "--to", "out", "--id", "url", "--accept"]) == 0
    )


def snapshot(*options):
    return main(["snapshot", "out", "--to", "now", "--copy-to", "copy", "--manifest", *options])


def contents(folder):
    files = [path for path in Path(folder).rglob("[!.]*") if path.is_file()]
    return {path.name: path.read_bytes() for path in files}


def rows(folder):
    """Of CSV files, without their headers."""
    tables = [content.decode() for name, content in contents(folder).items() if name.endswith(".csv")]
    return sorted(row.replace('"', "") for table in tables for row in table.splitlines()[1:])


@pytest.mark.parametrize("name", [[], ["--name", "shop"]], ids=str)
@pytest.mark.parametrize("mistake", [["--require", "absent"], ["--type", "url=int"], ["--drop", "pirce"]], ids=str)
def test_a_failed_snapshot_changes_nothing(name, mistake):
    options = ["--format", "csv", "--batch-size", "1", *name]
    crawl("a", "b", "c", price=1)
    assert snapshot(*options) == 0
    before = list(map(contents, FOLDERS))
    crawl("b", "c", price=2)
    assert snapshot(*options, *mistake) in (1, 2, 3)
    assert list(map(contents, FOLDERS)) == before
    assert snapshot(*options) == 0
    for folder in FOLDERS:
        assert rows(folder) == ["b,2", "c,2"]
        assert main(["verify", folder]) == 0
        assert len(contents(folder)) == 3
        assert not name or {"shop.csv", "shop-2.csv"} < contents(folder).keys()


def test_a_failed_snapshot_leaves_one_file_as_it_was():
    crawl("a", price=1)
    assert main(["snapshot", "out", "--to", "shop.csv"]) == 0
    before = Path("shop.csv").read_bytes()
    assert main(["snapshot", "out", "--to", "shop.csv", "--require", "absent"]) == 1
    assert Path("shop.csv").read_bytes() == before


def test_an_issuers_snapshot_stays_if_the_next_cannot_be_written(monkeypatch):
    settings = {"track_changes": True, "snapshot_folder": "now", "output_format": "csv", "output_name": "shop"}
    put("in/a.jl", urls("a", price=1))
    run(Declared, output_fields=("url", "price"), **settings)
    put("in/a.jl", urls("a", price=2))

    def adopt_but_for_snapshots(store, local_path, path, batch_id=""):
        if "/snapshot/staging/" in path:
            raise IssuaryError("The disk is full.")
        adopt(store, local_path, path, batch_id)

    adopt = Stores.adopt
    with monkeypatch.context() as patched, pytest.raises(IssuaryError, match="full"):
        patched.setattr(Stores, "adopt", adopt_but_for_snapshots)
        run(Declared, output_fields=("url", "price"), **settings)
    assert rows("now") == ["a,1"]
    run(Declared, output_fields=("url", "price"), **settings)
    assert (list(contents("now")), rows("now")) == (["shop.csv"], ["a,2"])


@pytest.mark.parametrize("changes_made", range(4, 46, 3))
def test_after_a_kill_each_record_is_there_and_the_next_snapshot_is_right(changes_made, monkeypatch):
    options = ["--format", "csv", "--batch-size", "1", *(["--name", "shop"] if changes_made % 2 else [])]
    crawl("a", "b", "c", price=1)
    snapshot(*options)
    crawl("a", "b", price=2)
    with dying_at(changes_made, monkeypatch):
        snapshot(*options)
    for folder in FOLDERS:
        assert {"a", "b"} <= {row[0] for row in rows(folder)}
    assert snapshot(*options, "--require", "absent") in (1, 3)
    for folder in FOLDERS:
        assert rows(folder) in (["a,1", "b,1", "c,1"], ["a,2", "b,2"])
        assert main(["verify", folder]) == 0
    crawl("b", price=3)
    assert snapshot(*options) == 0
    for folder in FOLDERS:
        assert (rows(folder), len(contents(folder))) == (["b,3"], 2)
        assert main(["verify", folder]) == 0


def test_tables_that_a_stop_left_waiting_are_no_part_of_the_next_snapshot(monkeypatch):
    crawl("a", price=1)
    snapshot("--format", "csv")
    crawl("a", price=2)
    with monkeypatch.context() as patched:
        patched.setattr(Run, "rest", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert snapshot("--format", "csv") == 128 + signal.SIGTERM
    assert rows("now") == ["a,1"]
    crawl("a", price=3)
    assert snapshot("--format", "csv") == 0
    assert rows("now") == rows("copy") == ["a,3"]


def test_a_fixed_name_is_replaced_in_each_store(place):
    for price in (1, 2):
        crawl("a", price=price)
        assert main(["snapshot", "out", "--to", f"{place}/now", "--name", "shop", "--format", "jl"]) == 0
    store = Stores()
    (entry,) = store.list_folder(f"{place}/now").files
    assert entry.path.endswith("/shop.jl")
    assert json.loads(store.read(entry.path))["price"] == 2
