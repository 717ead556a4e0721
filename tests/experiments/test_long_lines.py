"""No line takes a network's batch past `--batch_size`, and saved training goes on as it began."""

import re

import jax
import numpy as np
import pytest

from treeheap_jax import training
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import (
    Execution,
    SentenceConfig,
    TranslationConfig,
    run_sentence,
    run_translation,
)
from treeheap_jax.experiments.networks import engine

EXPERIMENTS = {
    "sentence": (SentenceConfig, run_sentence),
    "translation": (TranslationConfig, run_translation),
}
both = pytest.mark.parametrize("experiment", EXPERIMENTS)


class ReachedTraining(Exception):  # noqa: N818
    pass


@pytest.fixture
def first_job(tmp_path, monkeypatch, rng):
    """Returns the job that a run would train first. Line 0 is in dev, and line 1 is in training."""

    def stop(job, *arguments):
        raise ReachedTraining(job)

    monkeypatch.setattr(training, "fit", stop)
    monkeypatch.setattr(engine, "require_no_leak", lambda *_: None)  # It would compile each length.
    short = [" ".join(rng.choice([*"abcdefgh"], 9)) for _ in range(60)]

    def first_job(experiment, long_line, words, **settings):
        lines = [" ".join("a" * words) if n == long_line else line for n, line in enumerate(short)]
        (tmp_path / "a.tsv").write_text("".join(f"{line}\t{line}\n" for line in lines))
        config, run = EXPERIMENTS[experiment]
        reading = {"pair": ("1", "2")} if experiment == "translation" else {"column": 1, "task": "next"}
        settings = {"optimizer": "adamw"} | settings  # Release 0.2.0 had no other.
        config = config(corpus=tmp_path / "a.tsv", tokenizer="words", dim=8, **reading, **settings)
        with pytest.raises(ReachedTraining) as reached:
            run(config, Execution(cache_dir=tmp_path / "cache", resume_dir=tmp_path / "resume"))
        return reached.value.args[0]

    return first_job


@pytest.fixture
def as_if_begun_by_0_2_0(tmp_path, monkeypatch):
    """After a call, every job finds steps in the folder in which that release saved them."""

    def begin():
        (tmp_path / "resume/released/1").mkdir(parents=True)
        monkeypatch.setattr(training.Job, "folder", lambda *_: tmp_path / "resume/released")

    return begin


def largest_batch(job):
    steps = zip(range(job.trainer.steps_per_epoch), job.batches(0, 0), strict=False)
    return max(batch[0].size for _, batch in steps)


@both
@pytest.mark.parametrize(("line", "words", "kind"), [(1, 700, "training"), (0, 1_023, "held-out")])
def test_a_line_past_the_batch_is_refused_and_each_remedy_works(first_job, experiment, line, words, kind):
    with pytest.raises(InputError, match=rf"1 {kind} line\(s\) are too long.*has {words:,}") as refusal:
        first_job(experiment, line, words, batch_size=1_200)
    _, *remedies = re.findall(r"`(\w+)=(\d+)`", str(refusal.value))
    assert len(remedies) == (3 if experiment == "sentence" else 2)
    for name, value in remedies:
        settings = {"batch_size": 1_200, name: int(value), "score_repeats": True}
        assert largest_batch(first_job(experiment, line, words, **settings)) <= settings["batch_size"]


@both
def test_the_longest_line_that_fits_loses_only_its_padding(first_job, experiment):
    job = first_job(experiment, 1, 298, batch_size=1_200)
    assert largest_batch(job) == 1_200
    steps = zip(range(job.trainer.steps_per_epoch), job.batches(0, 0), strict=False)
    assert max(batch[-1].sum(-1).max() for _, batch in steps) == 300
    with pytest.raises(InputError, match="allows 298 tokens"):
        first_job(experiment, 1, 299, batch_size=1_200)


@both
@pytest.mark.parametrize("words", [298, 400])
def test_training_that_was_saved_in_larger_batches_keeps_them(
    first_job, experiment, words, as_if_begun_by_0_2_0
):
    as_if_begun_by_0_2_0()
    assert largest_batch(first_job(experiment, 1, words, batch_size=1_200)) == 4 * 512


@pytest.mark.slow
def test_a_control_that_was_saved_without_coarse_reading_goes_on_without(first_job, as_if_begun_by_0_2_0):
    def job(**settings):
        return first_job("sentence", 1, 9, models=["nearest_leaves"], layers=1, **settings)

    def loss(job):
        model, key = job.trainer.model, jax.random.key(0)
        shapes = jax.eval_shape(model.init, key, *job.example)
        weights = jax.tree.map(
            lambda x: np.random.default_rng(0).normal(size=x.shape).astype(x.dtype), shapes
        )
        batch = next(without.batches(0, 0))
        return jax.jit(job.trainer.loss, static_argnums=0)(model, weights, batch, job.shared, key).total

    begun_today, without = job(), job(coarse_share=0)
    as_if_begun_by_0_2_0()
    assert loss(job()) == loss(without) != loss(begun_today)
