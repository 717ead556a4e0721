"""A change that does not shape training takes no training step, in a run and in a sweep."""

import json
import shutil
import sys
from collections import Counter

import pytest

from treeheap_experiments.output.rows import select
from treeheap_jax import training
from treeheap_jax.codec.arms import ARMS

pytestmark = pytest.mark.slow

ARM = """
import flax.linen as nn
import jax.numpy as jnp
from treeheap_jax import codec

class Mine(codec.Codec):
    def setup(self):
        self.down, self.up = nn.Dense(self.dim), nn.Dense(self.contexts)

    def fold(self, p, frame):
        return self.down(p)

    def read_levels(self, roots, frame):
        background = jnp.tile(jnp.log(frame.background), (len(roots), 1))
        return [background, background + self.up(roots)]

codec.register_arm(codec.Arm("mine", Mine))
"""


@pytest.fixture
def steps(monkeypatch):
    """Counts the steps that the trainer really takes, by seed."""
    run, taken = training.Trainer.run, Counter()

    def counting(*arguments):
        for state, losses in run(*arguments):
            taken.update(dict.fromkeys(state.seed.tolist(), losses.shape[1]))
            yield state, losses

    monkeypatch.setattr(training.Trainer, "run", counting)
    return taken


@pytest.fixture
def copy(treeheap, tmp_path, steps):
    def copy(*arguments):
        workdir = shutil.copytree(treeheap.finished(*arguments), tmp_path / "run")
        steps.clear()
        return workdir, treeheap.read(workdir)

    return copy


def test_other_ways_of_scoring_train_nothing_and_lose_no_sealed_result(
    treeheap, copy, steps, corpus_file, tmp_path
):
    workdir, first = copy("sentence", "--task=next")

    def rerun(*flags):
        return treeheap.results("sentence", workdir, "--task=next", *flags)

    opened = rerun("--open_sealed", f"--corpus={shutil.copy(corpus_file, tmp_path / 'moved.txt')}")
    assert select(opened["tables"]["runs"], split="dev") == first["tables"]["runs"]
    assert opened["tables"]["training"] == first["tables"]["training"] and not list(workdir.glob("earlier*"))

    assert set(rerun("--models=transformer", "--resamples=20", "--noaudits")["checkpoints"]) == {
        "transformer-seed0"
    }
    assert (
        treeheap.read(kept := workdir / "earlier.kept-1") == opened and treeheap("verify", kept).status == 0
    )

    (tmp_path / "test.txt").write_text("The people of the United States.\nIt is the duty of Congress.\n")
    tested = rerun(f"--sealed_corpus={tmp_path / 'test.txt'}", "--open_sealed")
    assert select(tested["tables"]["runs"], split="dev") == first["tables"]["runs"]
    assert (
        tested["data"]["sealed_lines"] == 2 and "--keep_sealed_tenth\n" in (workdir / "flags.txt").read_text()
    )
    assert not steps and tested["checkpoints"] == first["checkpoints"]


def test_a_change_of_training_is_refused_and_overwrite_keeps_what_still_applies(treeheap, copy, steps):
    workdir, first = copy("sentence", "--task=next")
    stored = {path.name for path in workdir.glob(".trained/[!.]*")}
    arguments = "sentence", workdir, "--task=next", "--transformer_layers=2", "--noaudits"
    assert "its --transformer_layers was 1" in treeheap(*arguments).err and not steps
    now = treeheap.results(*arguments, "--overwrite")["checkpoints"]
    assert [name for name in now if now[name] != first["checkpoints"][name]] == ["transformer-seed0"]
    (dropped,) = stored - {path.name for path in workdir.glob(".trained/[!.]*")}
    assert dropped.startswith("transformer")


def test_a_stopped_run_goes_on_with_other_seeds_and_keeps_the_steps_of_those_left_out(
    treeheap, tmp_path, steps, interrupted_training
):
    with interrupted_training():
        assert treeheap("codec", tmp_path, "--seeds=1", "--checkpoint_seconds=0").status == 130
    steps.clear()
    treeheap.results("codec", tmp_path, "--seeds=2")
    treeheap.results("codec", tmp_path, "--seeds=2,1")
    assert steps == {2: 4, 1: 2} and not (tmp_path / ".partial").exists()  # An epoch is one step.


def test_a_moved_plugin_trains_nothing_and_an_edited_one_is_trained_again(
    treeheap, tmp_path, steps, own_registries
):
    def run(folder, source, command, workdir, *flags):
        sys.modules.pop("mine", None)
        ARMS._entries.pop("mine", None)
        (path := tmp_path / folder / "mine.py").parent.mkdir(exist_ok=True)
        path.write_text(source)
        sys.path.insert(0, str(path.parent))
        steps.clear()
        outcome = treeheap(command, tmp_path / workdir, "--arms=mine", f"--plugins={path}", *flags)
        return outcome.err if outcome.status else steps.total()

    edited = ARM.replace("self.down(p)", "nn.tanh(self.down(p))")
    for arguments in (("codec", "run"), ("sweep codec", "sweep", "--over=seeds=1")):
        assert [run("here", ARM, *arguments), run("there", ARM, *arguments)] == [4, 0]
        assert "its plugin mine had other contents" in run("there", edited, *arguments)
        assert run("there", edited, *arguments, "--overwrite") == 4
    # The sweep that overwrote has kept its models, so a trial with one more seed trains only that.
    assert run("there", edited, "sweep codec", "sweep", '--over=seeds="1,2"') == 4


def test_a_network_of_release_0_2_0_is_lent_even_after_a_run_without_it(
    treeheap, second_release, cache_dir, steps
):
    then = treeheap.read(workdir := second_release.copy("unbroken"))
    arguments = second_release.arguments("unbroken", workdir, cache_dir)
    for flag in ("--models=kneser_ney", "--open_sealed"):
        outcome = treeheap.exactly(*arguments, flag)
        assert outcome.status == 0, outcome.err
    now = treeheap.read(workdir)
    assert not steps and now["tables"]["training"] == then["tables"]["training"]
    (dev, sealed), (before,) = now["tables"]["runs"], then["tables"]["runs"]
    for column in ("nll", "best_epoch", "tokens_per_second"):
        assert dev[column] == pytest.approx(before[column], abs=1e-4)
    assert sealed["split"] == "sealed"


def test_a_tokenizer_with_other_bytes_is_the_same_to_a_run_of_0_2_0(
    treeheap, second_release, cache_dir, steps, tmp_path
):
    workdir = second_release.copy("unbroken")
    (tmp_path / "same.model").write_bytes((workdir / "tokenizer.model").read_bytes() + b"\xc2\x3e\x01x")
    arguments = second_release.arguments("unbroken", workdir, cache_dir)
    assert "its --pieces was 300" in treeheap.exactly(*arguments, "--pieces=299").err
    assert treeheap.exactly(*arguments, f"--tokenizer={tmp_path / 'same.model'}").status == 0 and not steps


def test_a_counted_model_is_on_the_disk_once(treeheap):
    workdir = treeheap.finished("sentence", "--task=next")
    largest = max(workdir.glob("checkpoints/kneser_ney/arrays/*"), key=lambda path: path.stat().st_size)
    (twin,) = workdir.glob(f".trained/kneser_ney*/arrays/{largest.name}")
    assert (
        twin.samefile(largest)
        and json.loads((twin.parents[1] / "manifest.json").read_bytes())["about"]["format"] == 1
    )


def test_translators_are_not_trained_again_for_another_beam_or_path(
    treeheap, copy, steps, pairs_file, tmp_path
):
    workdir, first = copy("translation")
    flags = f"--corpus={shutil.copy(pairs_file, tmp_path / 'moved.tsv')}", "--beam=1", "--noaudits"
    greedy = treeheap.results("translation", workdir, *flags)
    assert not steps and greedy["checkpoints"] == first["checkpoints"]
    assert greedy["tables"]["translations"] != first["tables"]["translations"]
