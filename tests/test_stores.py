"""One contract for every store."""

import io
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from issuary._storage import Stores
from issuary._storage.transfer import chunks_of
from issuary.errors import MissingFileError, NameTakenError, StorageError


@pytest.fixture
def store(place):
    return Stores()


def base_names(paths):
    return [os.path.basename(getattr(path, "path", path)) for path in paths]


@pytest.mark.parametrize("content", [b"", b"0123456789"])
@pytest.mark.parametrize("name", ["plain.jl", "a b+c%2F&=?#1.jl", "größe 価格"])
def test_what_is_written_is_read(store, place, name, content):
    store.write(path := f"{place}/f/{name}", [content[:4], memoryview(content[4:])])
    (listed,) = store.list_folder(f"{place}/f").files
    with store.open(path) as file:
        assert file.read() == content
        assert file.is_intact()
        assert store.read(path) == content
    assert listed.path == path
    assert {(entry.size, entry.version) for entry in (listed, file.entry, store.stat(path))} == {
        (len(content), listed.version)
    }
    store.copy(path, f"{place}/g/{name}")
    assert store.read(f"{place}/g/{name}") == content


def test_parts_and_maps(store, place):
    Path("local").write_bytes(b"0123456789")
    store.adopt("local", path := f"{place}/a")
    mapped = store.map(path, None)
    assert store.read(path, slice(2, 5)) == b"234"
    assert store.read(path, slice(10, 15)) == b""
    store.delete(path)
    assert mapped[:] == b"0123456789"


def test_a_large_file_streams_and_a_failure_in_mid_write_shows_nothing(store, place):
    chunks, listings = [random.Random(n).randbytes(1 << 20) for n in range(19)], []

    def failing():
        yield from chunks
        listings.append(store.list_folder(f"{place}/f", "big").files)
        raise StorageError("injected")

    with pytest.raises(StorageError):
        store.write(f"{place}/f/big", failing())
    assert store.list_folder(f"{place}/f").files == []
    assert listings[0] == []
    store.write(f"{place}/f/big", chunks, batch_id="b1")
    store.move(f"{place}/f/big", f"{place}/g/big")
    assert list(chunks_of(store, f"{place}/g/big")) == chunks
    assert store.stat(f"{place}/g/big").batch_id == ("b1" if "://" in place else "")


def test_missing_things(store, place):
    path = f"{place}/nothing/here"
    store.check(path)
    store.delete(path)
    assert store.stat(path) is None
    assert store.list_folder(path) == ([], [])
    assert not store.is_folder(path)
    for action in (store.read, store.open, lambda path: store.move(path, f"{place}/there")):
        with pytest.raises(MissingFileError):
            action(path)


def test_listings_are_one_level_sorted_and_fresh(store, place):
    for name in ("1_b", "10_a", "1_a", "1", "2_a", "1_sub/x", "sub/y", "0_a", "1_"):
        store.write(f"{place}/f/{name}", [b"x"])
    store.write(f"{place}/f2/other", [b"x"])
    files, folders = store.list_folder(f"{place}/f")
    assert base_names(files) == ["0_a", "1", "10_a", "1_", "1_a", "1_b", "2_a"]
    assert folders == [f"{place}/f/1_sub", f"{place}/f/sub"]
    Stores().delete(f"{place}/f/1_a")
    assert list(map(base_names, store.list_folder(f"{place}/f/", "1_"))) == [["1_", "1_b"], ["1_sub"]]
    assert store.is_folder(f"{place}/f")
    assert not store.is_folder(f"{place}/f/1")


def test_a_swap_needs_the_content_that_is_there(store, place):
    path, other = f"{place}/head.json", Stores()
    assert not store.swap(path, b"one", b"zero")
    assert store.swap(path, b"one", None)
    store.check_swaps(path, b"one")
    assert not other.swap(path, b"other", None)
    assert other.swap(path, b"two", b"one")
    assert not store.swap(path, b"three", b"one")
    assert store.read(path) == b"two"


def test_one_of_many_claims_wins(store, place):
    def claim(number):
        rival = Stores()
        with rival.lock(place) as held:
            return held and rival.swap(f"{place}/head.json", b"%d" % number, b"start")

    store.write(f"{place}/head.json", [b"start"])
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(claim, range(4))) == 1


def test_a_move_overwrites_nothing(store, place):
    store.write(f"{place}/a", [b"mine"], batch_id="a")
    store.write(f"{place}/out/taken", [b"ours"], batch_id="b")
    with pytest.raises(NameTakenError):
        store.move(f"{place}/a", f"{place}/out/taken")
    store.move(f"{place}/a", f"{place}/out/free")
    assert [store.read(entry.path) for entry in store.list_folder(f"{place}/out").files] == [b"mine", b"ours"]
    assert store.stat(f"{place}/a") is None


def test_files_move_between_stores(store, place):
    Path("a").write_bytes(b"text")
    store.move("a", f"{place}/a")
    store.move(f"{place}/a", "back/a")
    assert not os.path.exists("a")
    assert store.stat(f"{place}/a") is None
    assert Path("back/a").read_bytes() == b"text"


def test_a_version_changes_with_the_content(store, place):
    store.write(path := f"{place}/a", [b"one"])
    before = store.stat(path).version
    store.write(path, [b"two"])
    assert store.stat(path).version != before
    assert io.BufferedReader(store.open(path)).readline() == b"two"
