import io
import os
from pathlib import Path

import pytest

from shub_workflow.utils.futils import FSHelper

fs = FSHelper()


def test_files_are_made_copied_moved_and_removed():
    fs.upload_file_obj(io.BytesIO(b"text"), "a/one")
    fs.cp_file("a/one", "b/c/")
    fs.mv_file("a/one", "d/two")
    fs.download_file("d/two")
    fs.upload_file("two", "e/three")
    assert [fs.exists(path) for path in ("a/one", "b/c/one", "d/two", "two")] == [False, True, True, True]
    with fs.get_file("e/three", "rb") as file:
        assert file.read() == b"text"
    assert fs.empty_folder("d") == ["d/two"]
    with pytest.raises(FileNotFoundError):
        fs.rm_file("d/two")


def test_touch_does_not_overwrite():
    fs.touch("a/flag")
    with pytest.raises(ValueError, match="exists"):
        fs.touch("a/flag")


def test_listings():
    for age, path in enumerate(["f/1_a", "f/10_b", "f/sub/c", "f/out.state/head.json"]):
        fs.touch(path)
        os.utime(path, (0, 1000 - age))
    assert fs.list_folder("f") == list(fs.list_path("f")) == ["f/10_b", "f/1_a", "f/sub"]
    assert list(fs.list_path("f/1_")) == fs.get_glob("f/*a") == ["f/1_a"]
    assert list(fs.list_folder_in_ts_order("f")) == ["f/10_b", "f/1_a"]
    assert list(fs.list_folder_files_recursive("f")) == ["f/10_b", "f/1_a", "f/sub/c"]
    assert fs.list_folder("missing") == []


def test_an_unknown_store_is_not_taken_for_a_folder():
    with pytest.raises(ValueError, match="ftp://host/a"):
        fs.touch("ftp://host/a")
    assert not list(Path().iterdir())
