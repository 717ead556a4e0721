import re
import shutil

import pytest

from treeheap_experiments.output.rows import mean_of, select
from treeheap_jax import readers
from treeheap_jax.data.events import collect_events

pytestmark = pytest.mark.slow  # Each reader compiles programs of its own.


@pytest.fixture
def workdir(treeheap):
    return treeheap.finished("calibration")


def test_every_reader_is_fitted_and_sealed_stays_shut(treeheap, workdir):
    results = treeheap.read(workdir)
    rows = results["tables"]["readers"]
    assert {row["reader"] for row in rows} == set(results["checkpoints"]) == set(readers.base.READERS)
    assert {row["split"] for row in rows} == {"dev"} and not (workdir / "sealed_openings.log").exists()
    nll = {name: min(row["nll"] for row in select(rows, reader=name)) for name in readers.base.READERS}
    assert nll["chain"] < nll["kneser_ney"] < nll["backoff"] < nll["temperature"] <= nll["naive"]
    for row in select(results["tables"]["comparisons"], measure="nll"):
        own = mean_of(rows, "nll", reader=row["reader"], tree=row["tree"], contexts=row["contexts"])
        rival = mean_of(
            rows, "nll", reader=row["against"], tree=row["against_tree"], contexts=row["against_contexts"]
        )
        assert row["mean"] == pytest.approx(rival - own, abs=1e-5)


def test_changed_sealed_lines_change_no_tree_table_or_parameter(
    treeheap, workdir, tmp_path, with_lines_changed
):
    before = treeheap.read(workdir)
    after = treeheap.results("calibration", tmp_path, with_lines_changed(5), "--open_sealed")
    assert after["data"]["corpus_sha256"] != before["data"]["corpus_sha256"]
    assert after["checkpoints"] == before["checkpoints"]
    assert after["tables"]["parameters"] == before["tables"]["parameters"]
    assert (tmp_path / "tree.tsv").read_bytes() == (workdir / "tree.tsv").read_bytes()
    assert select(after["tables"]["readers"], split="dev") == before["tables"]["readers"]
    assert len(select(after["tables"]["readers"], split="sealed")) == len(before["tables"]["readers"])


def test_each_opening_is_recorded_and_outlives_overwriting(treeheap, tmp_path):
    for flags, openings in (([], None), (["--open_sealed"], 1), (["--open_sealed"], 2), (["--overwrite"], 2)):
        results = treeheap.results("calibration", tmp_path, "--readers=naive", *flags)
        assert results["data"].get("sealed_openings") == openings


@pytest.mark.parametrize("name", ["layered_novelty", "backoff", "chain"])
def test_a_saved_reader_gives_its_recorded_score(treeheap, workdir, text, vocabulary, name):
    rows = [
        row
        for row in select(treeheap.read(workdir)["tables"]["readers"], reader=name)
        if row["tree"] != "random"
    ]
    best = min(rows, key=lambda row: row["nll"])
    events = collect_events(text.corpus, vocabulary, 300)[0].nearest(best["contexts"])
    nll = readers.load_reader(workdir / "checkpoints" / name).score(events).nll
    assert nll.mean() == pytest.approx(best["nll"], abs=1e-5)


def test_saved_readers_reload_bitwise_in_a_fresh_process(treeheap, workdir):
    outcome = treeheap.fresh("verify", workdir, "--bitwise", devices=1)
    assert (outcome.status, outcome.out.count("bitwise")) == (0, len(readers.base.READERS))


def test_predict_uses_the_best_reader(treeheap, workdir):
    outcome = treeheap("predict", workdir, "--text=the people of ____ United States.")
    assert outcome.out.lstrip().startswith("chain:") and re.search(r"\n +1  ▁the ", outcome.out)
    assert "by scale" in outcome.out and "▁of at -1" in outcome.out


@pytest.mark.parametrize("name", ["naive", "layered", "backoff", "kneser_ney"])
def test_predict_with_a_gap_at_the_start_and_control_characters(treeheap, workdir, name):
    outcome = treeheap("predict", workdir, f"--reader={name}", "--top=999", "--text=____ of the \x1b[2J")
    probabilities = [float(p) for p in re.findall(r"^ +\d+  \S+ +(\S+)$", outcome.out, re.MULTILINE)]
    assert len(probabilities) == 96 and sum(probabilities) == pytest.approx(1, abs=0.01)
    assert "\x1b" not in outcome.out


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--text=of the people", "no gap"),
        ("--text=____", "No token near the gap"),
        ("--text=☃ ____ ☃", "No token near the gap"),
        ("--reader=oracle", "no reader 'oracle'"),
    ],
)
def test_predict_refusals(treeheap, workdir, flag, message):
    outcome = treeheap("predict", workdir, "--text=of ____ people", flag)
    assert outcome.status == 2 and message in outcome.err


def test_predict_needs_an_intact_reader(treeheap, workdir, tmp_path):
    assert "treeheap calibration" in treeheap("predict", treeheap.finished("codec"), "--text=a ____").err
    shutil.copytree(workdir, tmp_path / "copy", ignore=shutil.ignore_patterns("chain"))
    outcome = treeheap("predict", tmp_path / "copy", "--text=of ____ people")
    assert outcome.status == 1 and "checkpoints/chain" in outcome.err
