import io
import os
from pathlib import Path

import pytest

from shub_workflow.utils.futils import FSHelper


@pytest.fixture
def fs():
    return FSHelper()


def test_files_are_made_copied_moved_and_removed(fs, place):
    fs.upload_file_obj(io.BytesIO(b"text"), f"{place}/a/one")
    fs.cp_file(f"{place}/a/one", f"{place}/b/c/")
    fs.mv_file(f"{place}/a/one", f"{place}/d/two")
    fs.mv_file(f"{place}/d/two", f"{place}/d/")
    fs.download_file(f"{place}/d/two")
    fs.upload_file("two", f"{place}/e/three")
    found = [fs.exists(f"{place}/{path}") for path in ("a/one", "b/c/one", "b/c", "d/two", "e/thr")]
    assert (found, Path("two").read_bytes()) == ([False, True, True, True, False], b"text")
    fs.mv_file(f"{place}/e/three", "local/")
    assert (fs.list_folder(f"{place}/e"), Path("local/three").read_bytes()) == ([], b"text")
    assert fs.empty_folder(f"{place}/d") == [f"{place}/d/two"]
    with pytest.raises(FileNotFoundError):
        fs.rm_file(f"{place}/d/two")


def test_open_files(fs, place):
    fs.touch(path := f"{place}/a")
    for mode, text in (("w", "größe\n"), ("a", "more\n")):
        with fs.get_file(path, mode, encoding="utf-8") as file:
            file.write(text)
    with fs.get_file(path) as text, fs.get_file(path, "rb") as binary:
        assert (list(text), binary.seek(-5, os.SEEK_END), binary.read()) == (["größe\n", "more\n"], 8, b"more\n")
    with pytest.raises(FileNotFoundError):
        fs.get_file(f"{place}/missing")
    assert fs.s3_folder_size(place) == (13 if place.startswith("s3:") else None)
    assert getattr(fs.get_object(path), "size", None) == (13 if place.startswith("gs:") else None)


def test_touch_does_not_overwrite(fs, place):
    fs.touch(f"{place}/a/flag")
    with pytest.raises(ValueError, match="exists"):
        fs.touch(f"{place}/a/flag")


def test_listings(fs, place):
    def under(*names):
        return [f"{place}/f/{name}" for name in names]

    for path in under("1_a", "10_b", "sub/c", "out.state/head.json"):
        fs.touch(path)
    assert fs.list_folder(f"{place}/f") == list(fs.list_path(f"{place}/f")) == under("10_b", "1_a", "sub")
    assert list(fs.list_path(f"{place}/f/1_")) == fs.get_glob(f"{place}/f/*a") == under("1_a")
    assert fs.get_glob(f"{place}/*/s?b/c") == under("sub/c")
    assert list(fs.list_folder_files_recursive(f"{place}/f")) == under("10_b", "1_a", "sub/c")
    assert fs.list_folder(f"{place}/missing") == []


def test_files_by_age(fs, buckets):
    for age, name in enumerate("ab"):
        fs.touch(f"f/{name}")
        os.utime(f"f/{name}", (0, 1000 - age))
        buckets.clock = lambda age=age: 1000 - age
        fs.touch(f"gs://ours/f/{name}")
    for folder in ("f", "gs://ours/f"):
        assert list(fs.list_folder_in_ts_order(folder)) == [f"{folder}/b", f"{folder}/a"]


@pytest.mark.parametrize("path", ["ftp://host/a", Path("s3://bucket/a")])
def test_an_unknown_store_is_not_taken_for_a_folder(fs, path):
    with pytest.raises(ValueError, match="no known store"):
        fs.touch(path)
    assert not list(Path().iterdir())
