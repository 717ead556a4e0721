"""No tree leaks, baselines are strong, and a run says what went wrong or is undefined."""

import csv

import numpy as np
import pytest
from scipy import special

from treeheap_experiments import catalog
from treeheap_experiments.output.rows import mean_of, select
from treeheap_jax import codec
from treeheap_jax.data.corpus import HELDOUT, TRAINING
from treeheap_jax.data.counts import count_pairs

slow = pytest.mark.slow
LEARNED = ("--topology=learned", "--arms=addressed", "--epochs=1", "--context_vocab=64")
TREES = [
    pytest.param("codec", LEARNED),
    pytest.param("distortion", LEARNED, marks=slow),
    pytest.param("occurrence", LEARNED, marks=slow),
    pytest.param("posterior", (), marks=slow),
    pytest.param("posterior", ("--tree=information",), marks=slow),
    pytest.param("pyramid", ("--tree=information",), marks=slow),
    pytest.param("concepts", ("--tree=spectral",), marks=slow),
    pytest.param("numerics", (), marks=slow),
    pytest.param("calibration", ("--tree=information", "--readers=naive"), marks=slow),
]


def test_every_experiment_has_its_tree_checked():
    assert {case.values[0] for case in TREES} == set(catalog.EXPERIMENTS) - {
        "sentence",
        "translation",
        "probe",
    }


@pytest.mark.slow
@pytest.mark.parametrize(("command", "flags"), TREES)
def test_no_exported_tree_depends_on_dev_or_sealed_lines(
    without_workdir, tmp_path, sentences, command, flags
):
    changed = {0: "of the of the people , and the , to", 5: "to the people of the , and of the"}
    lines = [changed.get(number % 10, line) for number, line in enumerate(sentences)]
    (tmp_path / "changed.txt").write_text("\n".join(lines), encoding="utf-8")
    before = without_workdir(command, *flags)
    after = without_workdir(command, *flags, f"--corpus={tmp_path / 'changed.txt'}")
    assert after.tables != before.tables and after.tree == before.tree


def test_the_smoothed_baseline_is_chosen_on_dev_and_has_its_own_share(treeheap, text, vocabulary):
    tables, small = (
        treeheap.read(treeheap.finished("codec"))["tables"],
        vocabulary._replace(targets=32, contexts=16),
    )
    splits = (count_pairs(text.corpus.chunks(split), small) for split in (TRAINING, HELDOUT))
    fit, dev, test = (part.astype(float) for part in codec.split_counts(*splits))
    background = (fit.sum(0) + 0.05) / (fit.sum(0) + 0.05).sum()

    def nll(strength, counts):
        return -(counts * special.log_softmax(np.log(fit + strength * background), 1)).sum() / counts.sum()

    best = min(np.geomspace(0.1, 1e4, 2000), key=lambda strength: nll(strength, dev))
    (smoothed,), (run,) = select(tables["baselines"], name="smoothed"), tables["runs"]
    assert (smoothed["dev_nll"], smoothed["test_nll"]) == pytest.approx(
        (nll(best, dev), nll(best, test)), abs=1e-4
    )
    assert smoothed["dev_nll"] < mean_of(tables["baselines"], "dev_nll", name="direct")
    prior = mean_of(tables["baselines"], "test_nll", name="prior")
    assert run["smoothed_share"] == pytest.approx(run["gain"] / (prior - smoothed["test_nll"]))


@pytest.fixture(scope="module")
def shuffled(sentences, tmp_path_factory):
    """A --corpus flag for a short text whose words stand in random order, so that counts only overfit."""
    words = np.random.default_rng(0).permutation(" ".join(sentences[:120]).split())
    path = tmp_path_factory.mktemp("shuffled") / "words.txt"
    path.write_text("\n".join(" ".join(line) for line in np.array_split(words, 400)), encoding="utf-8")
    return f"--corpus={path}"


@pytest.mark.slow
def test_a_posterior_that_loses_to_the_prior_says_so_and_its_advice_helps(treeheap, shuffled, tmp_path):
    outcome, results = treeheap("posterior", tmp_path, shuffled), treeheap.read(tmp_path)
    prior, *_, learned = (
        row["nll"] for row in select(results["tables"]["scores"], arm="learned", contexts=4)
    )
    assert learned > prior and f"loses to the prior by {learned - prior:.3f}" in outcome.out
    assert "--alpha=1," in outcome.out and not results["claims"]["beats_prior"]["holds"]
    assert treeheap("report", tmp_path).status == 0
    assert "loses to the prior" in (tmp_path / "report.html").read_text("utf-8")
    advised = treeheap.results("posterior", tmp_path / "advised", shuffled, "--alpha=1")
    assert advised["claims"]["beats_prior"]["gain"] > prior - learned


@pytest.mark.slow
@pytest.mark.parametrize("command", ["posterior", "pyramid"])
def test_splits_that_do_harm_are_named_while_the_tree_still_beats_the_prior(without_workdir, command):
    flags = ("--max_lines=200", "--depth=5", "--tree=information", "--alpha=0.001")
    flags += ("--lossy_tokenizer", "--max_tokens=96", "--score_repeats")  # These counts are sparse enough.
    scores = without_workdir("posterior", *flags).tables["scores"]
    prior, *nlls = (row["nll"] for row in select(scores, arm="learned", contexts=4))
    assert min(nlls) + 0.01 < nlls[-1] < prior
    said = f"gains {prior - min(nlls):.3f} nat over the prior at K = {2 << int(np.argmin(nlls))}, and only"
    assert said in " ".join(without_workdir(command, *flags).notes)
    assert "Sparse counts" not in " ".join(without_workdir(command, *flags, "--alpha=1").notes)


@pytest.mark.slow
def test_front_loading_without_a_gain_is_undefined_and_says_why(treeheap, shuffled, tmp_path):
    outcome, results = treeheap("pyramid", tmp_path, shuffled), treeheap.read(tmp_path)
    (learned,) = select(results["tables"]["topologies"], arm="learned")
    assert learned["total_gain"] < 0 and learned["front_loading"] is None
    assert "front_loading is undefined" in outcome.out and not results["claims"]["front_loading"]["holds"]


def test_a_blank_share_says_why_and_its_figure_shows_the_gain(treeheap, shuffled, tmp_path):
    outcome, (run,) = treeheap("codec", tmp_path, shuffled), treeheap.read(tmp_path)["tables"]["runs"]
    assert run["share"] is None and "direct baseline is no better than the prior" in outcome.out
    shares = catalog.experiment("codec").draw(treeheap.read(tmp_path)["tables"])["shares"]
    assert shares.figure.axes[0].lines[0].get_ydata().tolist() == [run["gain"]]


@pytest.mark.slow
def test_a_table_without_rows_has_its_header(treeheap, tmp_path):
    assert treeheap.results("codec", tmp_path, "--arms=compact", "--epochs=1")["tables"]["comparisons"] == []
    with (tmp_path / "comparisons.csv").open(newline="") as stream:
        full = treeheap.read(treeheap.finished("codec"))["tables"]["comparisons"]
        assert list(csv.reader(stream)) == [list(full[0])]
