import errno
import json
import os

import jax
import numpy as np
import pytest

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.storage import checkpoints, digests

ARRAYS = {
    "big": np.array([2**40 + 1]),
    "odd.values": np.array([np.nan, -0.0, 1e-310]),
    "half": np.ones((2, 3), np.float16),
    "transposed": np.arange(6).reshape(2, 3).T,
    "scalar": np.array(True),
    "empty": np.zeros((0, 3), np.int32),
}


@pytest.fixture(params=[False, True], ids=["orbax", "tables"])
def saved(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    checkpoints.save("relative", ARRAYS, {"kind": "test"}, tables=request.param)
    return tmp_path / "relative"


def test_dtypes_shapes_and_bytes_come_back(saved):
    arrays, about, _ = checkpoints.load(saved)
    assert about == {"kind": "test"}
    assert {k: (v.dtype, v.shape, v.tobytes()) for k, v in arrays.items()} == {
        k: (v.dtype, v.shape, v.tobytes()) for k, v in ARRAYS.items()
    }


def test_damage_to_any_file_is_found(saved):
    files = [file for file in saved.rglob("*") if file.is_file() and file.stat().st_size]
    assert len(files) > 3
    for file in files:
        whole = file.read_bytes()
        for damaged in (whole[: len(whole) // 2], bytes([whole[0] ^ 1]) + whole[1:], None):
            file.unlink() if damaged is None else file.write_bytes(damaged)
            with pytest.raises(IntegrityError, match="relative"):
                checkpoints.load(saved)
        file.write_bytes(whole)


def test_a_failed_read_of_whole_files_is_an_error_of_the_disk(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise ValueError("UNKNOWN: Error reading local file: Input/output error [source locations]")

    checkpoints.save(tmp_path / "model", ARRAYS)
    monkeypatch.setattr("tensorstore.open", fail)
    with pytest.raises(OSError, match=r"(?s)model could not be read: .*Input/output error$"):
        checkpoints.load(tmp_path / "model")


def test_a_folder_that_cannot_be_listed_is_not_hashed_as_empty(tmp_path, monkeypatch):
    def fail(path):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    (tmp_path / "file").write_text("text")
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(os, "scandir", fail)
        digests.folder_sha256(tmp_path)


def test_a_newer_format_is_refused_by_name(saved):
    manifest = saved / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 3}))
    with pytest.raises(InputError, match="relative has format 3"):
        checkpoints.load(saved)


def test_a_checkpoint_is_never_replaced(saved):
    with pytest.raises(FileExistsError):
        checkpoints.save(saved, {"other": np.ones(1)})
    assert "big" in checkpoints.load(saved).arrays


def test_large_tables_are_mapped_and_a_damaged_twin_is_not_shared(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_LARGEST_COPIED", 0)
    first, second, third, arrays = *(tmp_path / name for name in "abc"), {"table": np.arange(1000)}
    for path in (first, second, third):
        checkpoints.save(path, arrays, tables=True)
    (file,) = first.glob("arrays/*")
    checkpoints.link_equal_files(second, [first])
    loaded = checkpoints.load(second).arrays["table"]
    assert file.stat().st_nlink == 2 and isinstance(loaded.base, np.memmap)
    loaded[0] = 7  # It changes no file.
    np.testing.assert_equal(checkpoints.load(first).arrays, arrays)
    file.write_bytes(file.read_bytes()[:-1] + b"x")
    checkpoints.link_equal_files(third, [first])
    np.testing.assert_equal(checkpoints.load(third).arrays, arrays)


def test_pytrees_survive_flattening():
    tree = {"a": (np.ones(2), {"b": np.zeros(1)})}
    back = checkpoints.unflatten(checkpoints.flatten(tree, "state"), "state", tree)
    assert jax.tree.all(jax.tree.map(np.array_equal, back, tree))
