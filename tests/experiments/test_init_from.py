"""`--init_from` trains a stored network further, and knows which lines that network has seen."""

import shutil

import numpy as np
import pytest

import treeheap_jax
from treeheap_jax.evaluation.event_scores import EventScores
from treeheap_jax.experiments import SentenceConfig
from treeheap_jax.models import load_model
from treeheap_jax.storage.runs import read_run

pytestmark = pytest.mark.slow

TREE = "--task=next", "--models=tree", "--noaudits"
STANDING_STILL = "--epochs=1", "--learning_rate=1e-12"


@pytest.fixture(scope="module")
def first(treeheap):
    return treeheap.finished("sentence", *TREE)


@pytest.fixture
def shifted(tmp_path, sentences):
    """The first run's text without its first line, so dev and sealed lines were training lines there."""
    new = [f"Number {number} of the people is new ." for number in range(500)]
    (tmp_path / "shifted.txt").write_text("\n".join([*sentences[1:501], *new]), encoding="utf-8")
    return f"--corpus={tmp_path / 'shifted.txt'}"


def test_on_other_text_it_starts_as_the_same_model_under_other_ranks(treeheap, first, shifted, tmp_path):
    results = treeheap.results(
        "sentence", tmp_path / "run", *TREE, shifted, f"--init_from={first}", *STANDING_STILL
    )
    before, after = treeheap_jax.load(first), treeheap_jax.load(tmp_path / "run")
    assert (before.stored.token_ids != after.stored.token_ids).mean() > 0.5
    texts = ["The people of the United States .", "Number 7 is new"]
    now, then = ([line["total_nll"] for line in model.score(texts)] for model in (after, before))
    np.testing.assert_allclose(now, then, rtol=1e-4)
    (origin,) = results["data"]["origins"]
    assert (origin["workdir"], origin["checkpoints"]) == (str(first), treeheap.read(first)["checkpoints"])
    assert treeheap("verify", tmp_path / "run").status == treeheap("report", tmp_path / "run").status == 0


def test_on_the_same_text_it_goes_on_and_needs_no_sizes(treeheap, first, corpus_file, cache_dir, tmp_path):
    flags = "--max_tokens=14", "--batch_size=512", "--candidates=128", "--noaudits", "--resamples=50"
    paths = (
        f"--corpus={corpus_file}",
        f"--cache_dir={cache_dir}",
        f"--workdir={tmp_path}",
        f"--init_from={first}",
    )
    outcome = treeheap.exactly("sentence", *flags, *paths, "--epochs=4")
    assert outcome.status == 0, outcome.err
    now, then = treeheap.read(tmp_path), treeheap.read(first)
    assert [now["flags"][name] for name in ("task", "dim", "layers", "models")] == ["next", 8, 1, ["tree"]]
    (run,), (earlier,) = now["tables"]["runs"], then["tables"]["runs"]
    assert run["tokens"] == earlier["tokens"] and run["nll"] < earlier["nll"]
    again = treeheap.exactly("sentence", f"--flagfile={tmp_path / 'flags.txt'}", *paths[1:3])
    assert again.status == 0 and treeheap.read(tmp_path)["checkpoints"] == now["checkpoints"]


def test_lines_that_any_earlier_run_saw_are_not_scored(treeheap, first, shifted, tmp_path):
    (tmp_path / "other.txt").write_text("".join(f"We met {number} times .\n" for number in range(300)))
    other = f"--corpus={tmp_path / 'other.txt'}"
    treeheap.results("sentence", tmp_path / "second", *TREE, other, f"--init_from={first}", *STANDING_STILL)
    flags = *TREE, shifted, f"--init_from={tmp_path / 'second'}", *STANDING_STILL, "--open_sealed"
    data = treeheap.results("sentence", tmp_path / "third", *flags)["data"]
    assert [origin["workdir"] for origin in data["origins"]] == [str(tmp_path / "second"), str(first)]
    scored = EventScores.of_run(read_run(tmp_path / "third")).splits
    for split in ("dev", "sealed"):
        assert scored[split].line.min() >= 500 and data[f"{split}_lines_left_out"] >= 50

    evaluated = treeheap.exactly(
        "evaluate", f"--workdir={tmp_path / 'second'}", shifted, f"--output={tmp_path / 'scores'}"
    )
    assert evaluated.status == 0 and "also occur in the training text" in evaluated.out

    (tmp_path / "other.txt").unlink()
    refused = treeheap("sentence", tmp_path / "fourth", *flags)
    assert refused.status == 2 and "Cannot tell whether" in refused.err


def test_own_sealed_lines_that_it_saw_are_not_new(treeheap, first, sentences, tmp_path):
    for name, lines in ("train", [f"We met {n} times ." for n in range(300)]), ("test", sentences[1:4]):
        (tmp_path / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
    files = f"--corpus={tmp_path / 'train.txt'}", f"--sealed_corpus={tmp_path / 'test.txt'}"
    flags = *TREE, *files, f"--init_from={first}", *STANDING_STILL, "--open_sealed"
    _, sealed = treeheap.results("sentence", tmp_path / "run", *flags)["tables"]["runs"]
    assert sealed["tokens"] > 0 and sealed["new_tokens"] == 0


def test_a_translator_can_still_write_what_its_new_targets_lack(treeheap, tmp_path):
    first = treeheap.finished("translation")
    rows = {" ".join(np.random.default_rng(seed).choice([*"abc"], 6)) for seed in range(300)}
    (tmp_path / "few.tsv").write_text("".join(f"{row}\t{row}\n" for row in sorted(rows)))
    flags = f"--corpus={tmp_path / 'few.tsv'}", f"--init_from={first}", "--models=tree", "--noaudits"
    treeheap.results("translation", tmp_path / "run", *flags, *STANDING_STILL)
    before, after = (treeheap_jax.load(run, "tree") for run in (first, tmp_path / "run"))
    assert after.translate(["p o n m"]) == before.translate(["p o n m"])
    assert load_model(tmp_path / "run/checkpoints/tree-seed0").model.writable.sum() > 16


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--dim=16", "--dim is that run's (8)"),
        ("--dim=128", "--dim is that run's (8)"),
        ("--task=gap", "--task is that run's (next)"),
        ("--tokenizer=words", "--tokenizer is that run's"),
        ("--models=transformer", "has no transformer, only tree-seed0"),
        ("--models=kneser_ney", "this run has none"),
    ],
)
def test_what_the_weights_do_not_fit_is_refused(treeheap, first, tmp_path, flag, message):
    outcome = treeheap("sentence", tmp_path, *TREE, f"--init_from={first}", flag)
    assert outcome.status == 2 and message in outcome.err


def test_it_refuses_another_experiment_and_its_own_workdir(treeheap, first, tmp_path, contents):
    outcome = treeheap("sentence", tmp_path / "run", f"--init_from={treeheap.finished('posterior')}")
    assert outcome.status == 2 and "must name one run of sentence" in outcome.err
    before = contents(copy := shutil.copytree(first, tmp_path / "copy"))
    outcome = treeheap("sentence", copy, *TREE, f"--init_from={copy}", "--overwrite")
    assert outcome.status == 2 and "would replace" in outcome.err and contents(copy) == before
    assert SentenceConfig(init_from=first).dim == 8
