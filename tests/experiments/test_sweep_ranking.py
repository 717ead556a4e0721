"""What a sweep, `compare` and the report name best, and which failures a sweep holds against a trial."""

import csv
import dataclasses
import json

import numpy as np
import pytest
import sacrebleu

from treeheap_experiments import catalog, cli
from treeheap_experiments.output.rows import mean_of, select
from treeheap_experiments.page import joint
from treeheap_experiments.page.section import section_of
from treeheap_experiments.subjects import posterior
from treeheap_experiments.sweeps import grid
from treeheap_experiments.sweeps.grid import Criterion
from treeheap_experiments.sweeps.worker import TrialFolder
from treeheap_jax import training
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.storage.runs import read_run

slow = pytest.mark.slow
TINY = ("--depth=1", "--contexts=2", "--controls=1")
NGRAM = ("--task=next", "--models=kneser_ney", "--tokenizer=words")


def trials_of(command, *flags):
    values, experiment = cli.parse("sweep", [command, *flags]), catalog.experiment(command)
    return grid.make_trials(experiment, values, grid.parse_axes(experiment, values, values.over))


def stamps(workdir):
    return {path: path.stat().st_mtime_ns for path in workdir.glob("trials/*/results.json")}


def side_by_side(*workdirs):
    sections = [section_of(path.name, read_run(path)) for path in workdirs]
    together = joint.together(sections)
    return together, list(csv.DictReader(together.table.csv.decode().splitlines()))


@pytest.mark.parametrize(
    ("command", "flags", "models"),
    [
        ("sentence", ["--over=epochs=1"], ["tree"]),
        ("sentence", ["--models=kneser_ney,mean_fold,transformer,tree", "--over=epochs=1"], ["transformer"]),
        ("sentence", ["--over=models=tree_chain,kneser_ney,mean_fold"], ["tree", "kneser_ney", "mean_fold"]),
        ("codec", ['--over=arms="compact,a19",addressed'], ["compact", "addressed"]),
        ("calibration", ['--over=readers="naive,chain","backoff,naive"'], ["chain", "backoff"]),
    ],
)
def test_the_default_model_follows_from_the_settings(command, flags, models):
    assert [
        Criterion().model_of(catalog.experiment(command), trial) for trial in trials_of(command, *flags)
    ] == models


EARLIER_RECIPE = (
    *("--optimizer=adamw", "--embedding=free", "--layers=4"),
    *("--learning_rate=0.008", "--weight_decay=0.1", "--dropout=0.1"),
)


@pytest.mark.parametrize(
    ("command", "axis", "cut", "stored_as"),
    [
        ("posterior", "alpha=1", ["--max_tokens=96"], "75e2640043f8"),
        ("sentence", "epochs=1", ["--event_tokens=96", *EARLIER_RECIPE], "0426447108f7"),
    ],
)
def test_a_trial_of_release_0_2_0_is_found_under_its_own_rules_alone(command, axis, cut, stored_as):
    rules = *cut, "--lossy_tokenizer", "--score_repeats"
    assert trials_of(command, f"--over={axis}", *rules)[0].identity == stored_as
    assert trials_of(command, f"--over={axis}")[0].identity != stored_as


def test_a_trial_that_release_0_2_0_ran_with_a_plugin_is_kept_until_the_plugin_is_edited(tmp_path):
    (trial,) = trials_of("posterior", "--over=alpha=1")
    trial, edited = (
        trial._replace(identity=digest, identity_in_0_2_0="path") for digest in ("first", "edited")
    )
    (tmp_path / "trials/alpha=1-path").mkdir(parents=True)
    (tmp_path / "trials/alpha=1-path/results.json").touch()
    for version, has_ended in ((trial, True), (edited, False), (trial, True)):
        (folder := TrialFolder(tmp_path)).adopt(version)
        assert folder.has_ended(version) == has_ended


@slow
@pytest.mark.parametrize("has_table", [True, False])
def test_a_sweep_under_the_earlier_rules_continues_without_naming_them(treeheap, tmp_path, has_table):
    flags = *NGRAM, "--over=epochs=1"
    treeheap.results("sweep sentence", tmp_path, *flags, "--lossy_tokenizer", "--score_repeats")
    before = stamps(tmp_path)
    if not has_table:
        for path in tmp_path.glob("[!.]*.*"):
            path.unlink()
    assert treeheap.results("sweep sentence", tmp_path, *flags)["flags"]["score_repeats"]
    assert stamps(tmp_path) == before


@slow
def test_the_network_is_ranked_though_an_ngram_is_better_and_another_model_reruns_nothing(treeheap, tmp_path):
    flags = "--task=next", "--models=tree,kneser_ney", "--noaudits", "--epochs=1"
    flags += ("--over=learning_rate=0.000001,0.02",)
    outcome = treeheap("sweep sentence", tmp_path, *flags)
    rows = treeheap.read(tmp_path)["tables"]["trials"]
    assert [(row["model"], row["best"]) for row in rows] == [("tree", False), ("tree", True)]
    for row in rows:
        runs = treeheap.read(tmp_path / row["trial"])["tables"]["runs"]
        assert mean_of(runs, "nll", model="kneser_ney") < row["nll"]
        assert row["nll"] == pytest.approx(mean_of(runs, "nll", model="tree"), abs=1e-5)
    assert " tree " in outcome.out

    before = stamps(tmp_path)
    results = treeheap.results("sweep sentence", tmp_path, *flags, "--model=kneser_ney")
    first, second = results["tables"]["trials"]
    assert not results["best"] and (second["same_as"], second["mean"]) == (first["trial"], None)
    assert "Changing --learning_rate made no difference to the NLL of kneser_ney" in results["notes"][0]
    assert stamps(tmp_path) == before and "--model=kneser_ney\n" in (tmp_path / "flags.txt").read_text()


@slow
def test_an_axis_of_seed_names_no_best_and_points_to_seeds(treeheap, tmp_path):
    results = treeheap.results("sweep sentence", tmp_path, *NGRAM, "--over=seed=1,2")
    assert [(row["best"], row["low"]) for row in results["tables"]["trials"]] == [(False, None)] * 2
    assert "--over=seeds=1,2" in results["notes"][0]
    assert section_of("sweep", read_run(tmp_path)).answer.verdict == "This sweep cannot tell."


@slow
def test_a_run_that_trained_on_dev_lines_is_not_named_best(treeheap, records, tmp_path, rng):
    steps = rng.choice([1, 2, 5], (1260, 14), p=[0.5, 0.3, 0.2])
    lines = [" ".join("abcdefghijklmnop"[at % 16] for at in row) for row in steps.cumsum(1)]
    dev, rest = lines[:60], [line for line in lines[60:] if line not in lines[:60]]
    texts = {"dev": dev, "clean": rest, "half": dev[:30] * 5 + rest[:40], "all": dev + rest}
    for name, text in texts.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(text))
    flags = *NGRAM, f"--dev_corpus={tmp_path / 'dev.txt'}"
    flags += (f"--over=corpus={tmp_path / 'half.txt'},{tmp_path / 'clean.txt'}",)
    results = treeheap.results("sweep sentence", workdir := tmp_path / "sweep", *flags)
    rows, expected = results["tables"]["trials"], []
    half, clean = (workdir / row["trial"] for row in rows)
    for trial in (half, clean):
        with np.load(trial / "event_scores.npz") as kept:
            expected.append(kept["dev_nll"][0, kept["dev_line"] >= 30].mean(dtype=np.float64))
    assert [row["nll"] for row in rows] == pytest.approx(expected) and rows[1]["best"]
    assert "30 of the 60 scored lines also occur in the training text" in results["notes"][0]
    found = records("compare", f"{half},{clean}")[0]
    assert [found["value"], found["against_value"]] == pytest.approx(expected) and found["lines"] == 30
    together, table = side_by_side(half, clean)
    assert [float(row["nll"]) for row in table] == pytest.approx(expected[::-1])
    assert "30 of the 60" in together.findings[0]

    results = treeheap.results("sweep sentence", workdir, *flags, f"--over=corpus={tmp_path / 'all.txt'}")
    assert not results["best"] and "No line is left" in results["notes"][0]
    saw_all = workdir / results["tables"]["trials"][2]["trial"]
    outcome = treeheap("compare", f"{saw_all},{clean}")
    assert (outcome.status, outcome.out) == (2, "") and "No line is left" in outcome.err
    assert side_by_side(saw_all, clean)[0].findings[0].startswith("None of the 2 runs")


@slow
def test_translators_are_ranked_by_bleu_and_another_measure_reruns_nothing(
    treeheap, records, tmp_path, monkeypatch
):
    fits, run = [], training.Trainer.run
    monkeypatch.setattr(training.Trainer, "run", lambda *arguments: fits.append(1) or run(*arguments))
    flags = "--models=transformer", "--noaudits", "--epochs=1", "--bleu_pairs=60", "--over=beam=1,3"
    flags += "--pair=1,3", "--learning_rate=0.01"  # It is left unsure, so that the beam matters.
    rows, expected = treeheap.results("sweep translation", tmp_path, *flags)["tables"]["trials"], []
    trials = [tmp_path / row["trial"] for row in rows]
    assert len(fits) == 1, "Both beams search with one network."
    for trial in trials:
        table = treeheap.read(trial)["tables"]["translations"]
        translations, references = ([row[key] for row in table] for key in ("translation", "reference"))
        expected.append(sacrebleu.corpus_bleu(translations, [references]).score)
    assert expected[0] != expected[1] and [row["bleu"] for row in rows] == pytest.approx(expected)
    assert [row["mean"] for row in rows] == pytest.approx(np.array(expected) - max(expected))
    assert [row["best"] for row in rows] == [value == max(expected) for value in expected]
    (found,) = select(records("compare", ",".join(map(str, trials))), measure="bleu")
    assert found["mean"] == pytest.approx(expected[0] - expected[1])
    assert "has the highest BLEU" in side_by_side(*trials)[0].findings[0]
    assert f"highest BLEU, {max(expected):.3f}" in section_of("sweep", read_run(tmp_path)).answer.finding

    before = stamps(tmp_path)
    results = treeheap.results("sweep translation", tmp_path, *flags, "--measure=nll")
    assert not results["best"] and "Changing --beam made no difference to the NLL" in results["notes"][0]
    assert stamps(tmp_path) == before


def test_a_sweeps_lines_go_through_its_values_in_order_with_bars_around_the_scores():
    columns = "alpha", "window", "trial", "measure", "bleu", "mean", "low", "high", "event_set", "best"
    rows = [
        (3, 1, "a", "bleu", 20.0, 0.0, 0.0, 0.0, 1, True),
        (1, 1, "b", "bleu", 18.0, -2.0, -3.0, -1.5, 1, False),
    ]
    trials = [dict(zip(columns, row, strict=True)) for row in rows]
    (axes,) = catalog.presentation("sweep").draw({"trials": trials})["by_alpha"].figure.axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1", "3"]
    assert axes.lines[0].get_xydata().tolist() == [[0, 18], [1, 20]]
    assert axes.collections[0].get_segments()[0].tolist() == [[0, 17], [0, 18.5]]


def raises(error):
    def fault():
        raise error

    return fault


@pytest.mark.parametrize(
    ("fault", "is_tried_again"),
    [
        (raises(RuntimeError("Unable to initialize backend 'cuda'")), True),
        (raises(MemoryError()), True),
        (raises(ImportError("libcudnn.so.9")), True),
        (raises(OSError(28, "No space left on device")), True),
        (raises(InputError("Too little text.")), False),
        (raises(IntegrityError("The loss is not finite.")), False),
    ],
)
def test_only_a_fault_of_the_trial_is_held_against_it(treeheap, tmp_path, monkeypatch, fault, is_tried_again):
    def run(config, execution, text):
        tried.append(config.alpha)
        fault()

    tried = []
    monkeypatch.setattr(posterior, "EXPERIMENT", dataclasses.replace(posterior.EXPERIMENT, run=run))
    for _ in range(2):
        assert treeheap("sweep posterior", tmp_path, *TINY, "--over=alpha=1").status == 2
    assert tried == [1] * (1 + is_tried_again)
    failures = [json.loads(path.read_bytes()) for path in tmp_path.glob("trials/*/failure.json")]
    assert len(failures) == (not is_tried_again)
