"""What a trained model is known by, and the store that keeps it."""

import dataclasses
import importlib
import sys
import threading

import numpy as np
import pytest

from treeheap_jax import sources
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import Execution, SentenceConfig
from treeheap_jax.experiments.identity import model_identity
from treeheap_jax.experiments.prepare import read_text
from treeheap_jax.registry import Registry
from treeheap_jax.settings import setting
from treeheap_jax.storage import checkpoints
from treeheap_jax.storage.trained import TrainedModels

FACTS = {"tokens_sha256": "0"}


@pytest.fixture
def identity(corpus_file, cache_dir):
    def identity(**settings):
        config = SentenceConfig(**{"corpus": corpus_file, "pieces": 600} | settings)
        return model_identity(config, read_text(config, Execution(cache_dir=cache_dir)).facts, "tree")

    return identity


def test_only_what_shapes_training_changes_an_identity(identity, text, tmp_path):
    (tmp_path / "test.txt").write_text("A line of the test.\nAnother line.\n")
    # An unknown field at the end gives other bytes for the same pieces, as another SentencePiece would.
    (tmp_path / "same.model").write_bytes(text.tokenizer.model + b"\xc2\x3e\x01x")
    sealed = {"sealed_corpus": tmp_path / "test.txt"}
    same = [
        {"open_sealed": True, "resamples": 7, "seeds": [3], "models": ["transformer"]},
        {"tokenizer": tmp_path / "same.model", "pieces": 9},
        sealed | {"keep_sealed_tenth": True},
    ]
    others = [{"epochs": 5}, {"max_lines": 1400}, {"tokenizer": "words"}, {"score_repeats": True}, sealed]
    assert {identity(**settings) for settings in same} == {identity()}
    assert len({identity(**settings) for settings in [{}, *others]}) == 6


def test_a_new_setting_changes_no_identity_until_it_is_used():
    fields = [("novelty", int, setting(int, 3, "It is new.", low=0))]
    later = dataclasses.make_dataclass(
        "SentenceConfig", fields, bases=(SentenceConfig,), frozen=True, kw_only=True
    )
    now = model_identity(SentenceConfig(), FACTS, "tree")
    assert model_identity(later(), FACTS, "tree") == now != model_identity(later(novelty=4), FACTS, "tree")
    assert model_identity(later(novelty=4), FACTS, "tree", without=["novelty"]) == now


def test_a_helper_plugin_counts_only_for_the_models_of_plugins():
    def identities(source):
        facts = (FACTS | {"helper_plugins": [helper]} for helper in "ab")
        return {model_identity(SentenceConfig(), known, "a", sources=[source]) for known in facts}

    assert (len(identities("")), len(identities("1"))) == (1, 2)


def test_a_plugin_is_known_by_the_source_that_was_imported_and_by_its_helpers(tmp_path, monkeypatch):
    def imported(folder, width):
        (folder := tmp_path / folder).mkdir()
        (folder / "widths.py").write_text(f"WIDTH = {width}\n")
        (folder / "my_model.py").write_text(
            "import numpy\nfrom widths import WIDTH\nfrom treeheap_jax.registry import Registry\n"
            "TABLE = Registry('model')\nTABLE.add('mine', WIDTH)\n"
        )
        monkeypatch.syspath_prepend(folder)
        try:
            table = importlib.import_module("my_model").TABLE
            (folder / "widths.py").write_text("WIDTH = 0\n")  # This edit is not imported.
            return sources.definition_sha256(table, "mine")
        finally:
            del sys.modules["my_model"], sys.modules["widths"]

    assert imported("here", 4) == imported("there", 4) != imported("edited", 5)


def test_a_helper_that_only_a_function_imports_counts_too(tmp_path, monkeypatch):
    (tmp_path / "my_layers").mkdir()
    (tmp_path / "my_model.py").write_text("def build():\n    from my_layers import widths\n")
    monkeypatch.syspath_prepend(tmp_path)
    digests = set()
    for source in ("WIDTH = 4", "WIDTH = 5", "WIDTH ="):
        (tmp_path / "my_layers/widths.py").write_text(source)
        digests.add(sources.source_sha256("my_model"))
    assert len(digests) == 3 and "my_layers" not in sys.modules


NOTEBOOK = """
import types
import flax.linen as nn
SCALE = 2
OPTIONS = types.SimpleNamespace(shift=5)
class Power:
    def __init__(self, exponent):
        self.exponent = exponent
    def of(self, x):
        return x**self.exponent
power = Power(6).of
def squash(x, *, gain=7):
    return SCALE * nn.tanh(gain * power(x)) + OPTIONS.shift
class Mine(nn.Module):
    width: int = 3
    @nn.compact
    def __call__(self, x):
        return squash(nn.Dense(self.width)(x))
def main():
    return "dev"
table.add("mine", lambda: Mine())
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("tanh", "relu", True),
        ("= 2", "= 3", True),
        ("= 3", "= 4", True),
        ("squash(nn", "-squash(nn", True),
        ("shift=5", "shift=1", True),
        ("Power(6)", "Power(1)", True),
        ("x**self", "x*self", True),
        ("gain=7", "gain=1", True),
        ('"dev"', '"sealed"', False),
        ("SCALE = 2", "# A comment.\nSCALE = 2", False),
    ],
)
def test_in_a_notebook_only_the_code_behind_the_definition_counts(old, new, counts):
    def digest(cells):
        exec(cells, {"__name__": "__main__", "table": (table := Registry("model"))})
        return sources.definition_sha256(table, "mine")

    assert (digest(NOTEBOOK) != digest(NOTEBOOK.replace(old, new))) == counts


def test_two_workers_that_want_one_model_train_it_once(tmp_path):
    def train():
        trainings.append(1)
        other.start()
        other.join(0.3)  # It would finish in this time if it did not wait.
        return {"counts": np.arange(3)}, {"seconds": 2.0}

    trainings, found = [], []
    other = threading.Thread(target=lambda: found.append(TrainedModels(tmp_path).fetch("a", "1", train)))
    first = TrainedModels(tmp_path).fetch("a", "1", train)
    other.join()
    assert len(trainings) == 1
    np.testing.assert_equal(found, [first])


def test_two_workers_may_commit_a_model_that_neither_has_claimed(tmp_path, monkeypatch):
    def commit(value):
        TrainedModels(tmp_path).save("a", "1", {"x": np.array(value)}, {})

    def load_while_the_other_commits(path):
        monkeypatch.undo()
        other.start()
        other.join(0.3)  # It would replace the draft in this time if it did not wait.
        return checkpoints.load(path)

    other = threading.Thread(target=commit, args=[2])
    monkeypatch.setattr(checkpoints, "load", load_while_the_other_commits)
    commit(1)
    other.join()
    assert TrainedModels(tmp_path).load("a", "1")[0]["x"] == 1


def test_a_newer_store_is_refused_by_name(tmp_path):
    checkpoints.save(tmp_path / ".trained/a-1", {}, {"format": 2}, tables=True)
    with pytest.raises(InputError, match="a-1 has format 2"):
        TrainedModels(tmp_path).load("a", "1")
