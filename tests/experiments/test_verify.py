import json
import shutil

import pytest

from treeheap_jax.models import StoredModel
from treeheap_jax.storage import checkpoints


@pytest.fixture
def workdir(treeheap, tmp_path):
    return shutil.copytree(treeheap.finished("posterior"), tmp_path / "copy")


@pytest.mark.slow
def test_a_moved_workdir_passes_and_a_truncated_one_fails(treeheap, workdir):
    assert treeheap.fresh("verify", workdir, "--bitwise").status == 0
    largest = max(
        (f for f in workdir.glob("checkpoints/*/arrays/**/*") if f.is_file()), key=lambda f: f.stat().st_size
    )
    largest.write_bytes(largest.read_bytes()[:-1])
    outcome = treeheap("verify", workdir)
    assert outcome.status == 1 and "checkpoints/posterior is truncated" in outcome.err


def test_a_whole_checkpoint_with_other_values_fails(treeheap, workdir):
    arrays, about, _ = checkpoints.load(path := workdir / "checkpoints/posterior")
    shutil.rmtree(path)
    checkpoints.save(path, arrays | {"leaf_counts": arrays["leaf_counts"] + 1}, about)
    outcome = treeheap("verify", workdir)
    assert outcome.status == 1 and "not the one whose SHA-256" in outcome.err


@pytest.mark.parametrize(
    ("shift", "flags", "status"), [(1e-5, [], 0), (1e-5, ["--bitwise"], 1), (0.1, [], 1)]
)
def test_outputs_that_drift(treeheap, workdir, monkeypatch, shift, flags, status):
    compute = StoredModel.probe_output
    monkeypatch.setattr(StoredModel, "probe_output", lambda model: compute(model) + shift)
    assert treeheap("verify", workdir, *flags).status == status


@pytest.mark.parametrize(
    ("name", "content", "status", "message"),
    [
        ("tokenizer.model", "x", 1, "tokenizer.model is truncated or altered"),
        ("results.json", '{"format": 1, "exp', 1, "results.json is damaged"),
        ("results.json", json.dumps({"format": 2}), 2, "results.json has format 2"),
    ],
)
def test_other_stored_files(treeheap, workdir, name, content, status, message):
    (workdir / name).write_text(content)
    outcome = treeheap("verify", workdir)
    assert outcome.status == status and message in outcome.err
