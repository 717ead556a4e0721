"""No codec is trained twice and no reader is fitted twice, in a run or in a sweep."""

import dataclasses
import shutil
import sys
from collections import Counter

import pytest

from treeheap_experiments.output.rows import select
from treeheap_jax import experiments, readers, training
from treeheap_jax.codec import baselines

pytestmark = pytest.mark.slow

FEW_READERS = "--readers=naive", "--contexts=4"
READER = """
from treeheap_jax import readers
from treeheap_jax.readers.base import READERS

def variants(data):
    return list(READERS["temperature"].variants(data))[:1]

readers.register_reader(readers.ReaderDefinition("mine", READERS["temperature"].make, variants))
"""


@pytest.fixture
def work(monkeypatch):
    """Returns what was really done since it was last called: steps by (dim, seed), and fits by name."""
    done, run, fit, fit_low_rank = Counter(), training.Trainer.run, readers.fit, baselines.fit_low_rank

    def counting(trainer, *arguments):
        for state, losses in run(trainer, *arguments):
            done.update({(trainer.model.dim, seed): losses.shape[1] for seed in state.seed.tolist()})
            yield state, losses

    def since():
        counts = dict(done)
        done.clear()
        return counts

    monkeypatch.setattr(training.Trainer, "run", counting)
    monkeypatch.setattr(readers, "fit", lambda *given: done.update([given[0].name]) or fit(*given))
    monkeypatch.setattr(
        baselines, "fit_low_rank", lambda *given: done.update(["low_rank"]) or fit_low_rank(*given)
    )
    return since


def test_one_more_or_one_fewer_seed_dim_or_arm_trains_only_what_is_new(treeheap, tmp_path, work):
    def run(*flags):
        return treeheap.results("codec", tmp_path, "--penalties=4", *flags)["tables"]

    first = run("--seeds=1")
    assert work() == {(4, 1): 4, "low_rank": 1}  # An epoch is one step.
    run("--seeds=2,1")
    assert work() == {(4, 2): 4}
    run("--seeds=1", "--arms=compact", "--dims=2")
    assert work() == {(2, 1): 4, "low_rank": 1}
    assert run("--seeds=1") == first and not work()


def test_other_dev_pairs_train_again(corpus_file, cache_dir, tmp_path, work):
    """A learned order among the topologies thins the pairs otherwise, for the other orders too."""
    sizes = {"target_vocab": 32, "context_vocab": 16, "arms": ["evidence_fold"], "dims": [4], "epochs": 4}
    config = experiments.CodecConfig(corpus=corpus_file, pieces=600, seeds=[1], penalties=[4], **sizes)
    execution = experiments.Execution(cache_dir=cache_dir, resume_dir=tmp_path)
    for changes, expected in (
        ({}, {(4, 1): 4, "low_rank": 1}),
        ({"seed": 1, "topology": ("frequency", "random")}, {(4, 1): 4}),
        ({"seed": 2, "topology": ("frequency", "random")}, {(4, 1): 4}),  # The random order is another.
        ({"topology": ("frequency", "learned")}, {(4, 1): 8, "low_rank": 1}),
    ):
        experiments.run_codec(dataclasses.replace(config, **changes), execution)
        assert work() == expected


def test_opening_the_sealed_lines_of_occurrence_trains_nothing(treeheap, tmp_path, work):
    workdir = shutil.copytree(treeheap.finished("occurrence"), tmp_path / "run")
    first, _ = treeheap.read(workdir), work()
    opened = treeheap.results("occurrence", workdir, "--open_sealed", "--resamples=20")
    assert select(opened["tables"]["arms"], split="dev") == first["tables"]["arms"]
    assert len(select(opened["tables"]["arms"], split="sealed")) == 3 and not work()


def test_one_more_or_one_fewer_reader_fits_only_what_is_new(treeheap, tmp_path, work):
    def run(*flags):
        return treeheap.results("calibration", tmp_path, *FEW_READERS, *flags)

    first = run()
    assert work() == {"naive": 2, "temperature": 2}  # Each has a variant on the tree and one on the tokens.
    run("--readers=positional", "--open_sealed", "--resamples=20")
    assert work() == {"positional": 1}
    again = run()
    assert (again["tables"], again["checkpoints"]) == (first["tables"], first["checkpoints"]) and not work()
    assert again["data"]["sealed_openings"] == 1
    run("--alpha=1", "--overwrite")
    assert work() == {"naive": 2, "temperature": 2}


def test_an_edited_reader_is_fitted_again_and_no_other(treeheap, tmp_path, work, own_registries):
    for source, fits in ((READER, 3), (READER, 0), (READER.replace("[:1]", "[1:2]"), 1)):
        sys.modules.pop("mine", None)
        readers.base.READERS._entries.pop("mine", None)
        (tmp_path / "mine.py").write_text(source)
        flags = "--contexts=4", "--readers=mine", f"--plugins={tmp_path / 'mine.py'}", "--overwrite"
        treeheap.results("calibration", tmp_path / "run", *flags)
        assert sum(work().values()) == fits


@pytest.mark.parametrize(
    ("command", "flags", "expected"),
    [
        ("calibration", (*FEW_READERS, "--over=resamples=20,50"), {"naive": 2, "temperature": 2}),
        ("occurrence", ("--seeds=1", "--over=mix_weights=0.1,0.2"), {(4, 1): 4}),
    ],
)
def test_a_sweep_over_a_way_of_scoring_trains_once(treeheap, tmp_path, work, command, flags, expected):
    assert len(treeheap.results(f"sweep {command}", tmp_path, *flags)["tables"]["trials"]) == 2
    assert work() == expected
