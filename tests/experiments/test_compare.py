import shlex
import shutil

import numpy as np
import pytest

import treeheap_jax
from treeheap_experiments.output.rows import mean_of, select
from treeheap_jax import codec
from treeheap_jax.reference.posterior import log_softmax

slow = pytest.mark.slow
SMOOTHER = ("--alpha=3.0", "--window=4")


@pytest.fixture
def compared(records):
    return lambda *workdirs, flags=(): records("compare", ",".join(map(str, workdirs)), *flags)


def test_the_difference_is_that_of_the_tables_and_python_gives_the_same(treeheap, compared):
    runs = treeheap.finished("posterior", *SMOOTHER), treeheap.finished("posterior")
    own, other = (
        select(treeheap.read(run)["tables"]["scores"], arm="learned", bins=16, contexts=4)[0] for run in runs
    )
    nll, top1 = compared(*runs)
    assert (nll["workdir"], nll["against"], nll["bins"], nll["against_arm"]) == (
        *map(str, runs),
        16,
        "learned",
    )
    assert (
        nll["mean"] == pytest.approx(other["nll"] - own["nll"], abs=1e-5)
        and nll["low"] < nll["mean"] < nll["high"]
    )
    assert top1["mean"] == pytest.approx(own["top1"] - other["top1"], abs=1e-6)
    assert [(d.mean, d.low) for d in treeheap_jax.compare(*runs)] == [
        (r["mean"], r["low"]) for r in (nll, top1)
    ]
    assert f"{nll['against_value']:.4f}" in treeheap("compare", f"{runs[0]},{runs[1]}").out


def test_numpy_alone_opens_the_scores(treeheap, text):
    workdir = treeheap.finished("posterior")
    with np.load(workdir / "event_scores.npz") as kept:
        means = dict(zip(kept["models"], kept["dev_nll"].mean(1), strict=True))
        assert kept["format"] == 1 and not (kept["dev_line"] % 10).any()
        lines = np.split(text.corpus.tokens, np.cumsum(text.corpus.lengths))
        assert all(
            token in lines[line] for token, line in zip(kept["dev_token"], kept["dev_line"], strict=True)
        )
    rows = [row for row in treeheap.read(workdir)["tables"]["scores"] if row["arm"] != "random"]
    assert means == pytest.approx(
        {"{arm}-K{bins}-m{contexts}".format(**row): row["nll"] for row in rows}, abs=1e-5
    )


def test_two_models_of_one_run(treeheap, compared):
    workdir = treeheap.finished("posterior")
    found = compared(workdir, flags=["--model=learned-K16-m4,learned-K1-m4"])[0]
    assert found["mean"] == pytest.approx(treeheap.read(workdir)["claims"]["beats_prior"]["gain"], abs=1e-5)


def test_a_codecs_lines_match_plain_loops(treeheap, text, vocabulary):
    workdir = treeheap.finished("codec")
    (run,), (path,) = treeheap.read(workdir)["tables"]["runs"], (workdir / "checkpoints").iterdir()
    with np.load(workdir / "event_scores.npz") as stored:
        kept = dict(stored)
    for split in ("dev", "test"):
        mean = np.average(kept[f"{split}_nll"][0], weights=kept[f"{split}_weight"])
        assert mean == pytest.approx(run[f"{split}_nll"], abs=1e-5)
    probe = treeheap_jax.models.load_model(path).probe["probe.input"]  # The first eight targets' inputs.
    trained = codec.load_codec(path)
    log_q, checked = log_softmax(trained.read(trained.fold(probe))), 0
    lines = np.split(vocabulary.ranks[text.corpus.tokens], np.cumsum(text.corpus.lengths))
    for number, weight, nll in zip(kept["test_line"], kept["test_weight"], kept["test_nll"][0], strict=True):
        line = lines[number]
        pairs = [
            (t, c)
            for i, t in enumerate(line)
            for j, c in enumerate(line)
            if 0 < abs(i - j) <= 4 and t < 32 and c < 16
        ]
        assert weight == len(pairs)
        if max(pairs)[0] < 8:
            assert nll == pytest.approx(-np.mean([log_q[pair] for pair in pairs]), abs=1e-5)
            checked += 1
    assert checked


@pytest.mark.parametrize(
    ("run", "reasons"),
    [
        ("codec", ["one predicts a token's neighbours, and the other hidden tokens"]),
        pytest.param(
            "posterior --events=200 --window=2 --pieces=500",
            ["`events` is 200 and 300", "Give both the same `event_window`", "their tokenizer differs"],
            marks=slow,
        ),
    ],
)
def test_other_events_are_refused_with_the_reason(treeheap, run, reasons):
    runs = f"{treeheap.finished(*run.split())},{treeheap.finished('posterior')}"
    outcome = treeheap("compare", runs, "--json")
    assert (outcome.status, outcome.out) == (2, "") and all(reason in outcome.err for reason in reasons)


@pytest.mark.parametrize(
    ("runs", "flag", "message"),
    [
        (1, "--nojson", "Name two runs"),
        (2, "--split=sealed", "no scores on sealed"),
        (2, "--model=a,b,c", "3 names"),
    ],
)
def test_bad_flags(treeheap, runs, flag, message):
    outcome = treeheap("compare", ",".join([str(treeheap.finished("posterior"))] * runs), flag)
    assert outcome.status == 2 and message in outcome.err


def test_altered_scores_are_found(treeheap, tmp_path):
    workdir = shutil.copytree(treeheap.finished("posterior"), tmp_path / "copy")
    shutil.copy(treeheap.finished("posterior", *SMOOTHER) / "event_scores.npz", workdir)
    outcome = treeheap("compare", f"{workdir},{workdir}")
    assert outcome.status == 1 and "missing or altered" in outcome.err


@slow
def test_a_released_workdir_says_how_to_get_its_scores_and_that_works(treeheap, compared, release, cache_dir):
    workdir = release.copy("posterior")
    outcome = treeheap("compare", f"{workdir},{workdir}")
    assert outcome.status == 2 and "no per-event scores" in outcome.err
    advice = shlex.split(outcome.err.partition(": treeheap ")[2])
    assert treeheap.exactly(*advice, f"--cache_dir={cache_dir}").status == 0
    assert compared(workdir, workdir)[0]["high"] == 0


@slow
def test_seeds_get_their_own_interval(treeheap, compared):
    runs = [treeheap.finished("codec", "--seeds=1,2,3", *more) for more in (["--learning_rate=0.02"], [])]
    own, other = (mean_of(treeheap.read(run)["tables"]["runs"], "test_nll") for run in runs)
    by_line, by_seed = compared(*runs, flags=["--split=test"])
    assert (by_line["unit"], by_seed["unit"], by_seed["seeds"]) == ("line", "seed", [1, 2, 3])
    assert [by_line["mean"], by_seed["mean"]] == pytest.approx([other - own] * 2, abs=1e-5)


@slow
@pytest.mark.parametrize("command", ["pyramid", "numerics"])
def test_the_other_commands_keep_the_posteriors_scores(treeheap, compared, command):
    sizes = ("--context_vocab=8", "--depth=2") if command == "numerics" else ()
    found = compared(treeheap.finished(command), treeheap.finished("posterior", *sizes))[0]
    assert max(abs(found["low"]), abs(found["high"])) < 1e-5


@slow
def test_a_run_that_trains_on_the_sealed_tenth_compares_on_the_lines_that_both_scored(
    treeheap, compared, sentences, tmp_path
):
    lines = [sentences[i - 5] if i % 10 == 5 and i < 300 else line for i, line in enumerate(sentences)]
    (tmp_path / "text.txt").write_text("\n".join(lines), "utf-8")
    flags, kept = (f"--corpus={tmp_path / 'text.txt'}", "--depth=1", "--contexts=2", "--controls=1"), []
    for command, more, model in (
        ("posterior", (), "learned-K2"),
        ("calibration", ("--readers=naive",), "naive"),
    ):
        treeheap.results(command, tmp_path / command, *flags, *more)
        with np.load(tmp_path / command / "event_scores.npz") as stored:
            rows = np.char.startswith(stored["models"], model)
            kept.append((stored["dev_line"], stored["dev_nll"][rows]))
    (fewer, own), (more, other) = kept
    assert more.min() < 300 <= fewer.min()
    found = compared(tmp_path / "posterior", tmp_path / "calibration")[0]
    expected = other[:, np.isin(more, fewer)].mean(1).min() - own.mean()
    assert found["mean"] == pytest.approx(expected, abs=1e-5) and found["lines"] == len(set(fewer))


@pytest.mark.slow
def test_a_sweep_is_compared_by_its_best_trial(treeheap, records):
    sweep, other = treeheap.finished("sweep posterior", "--over=alpha=0.05,3"), treeheap.finished("posterior")
    (best,) = treeheap.read(sweep)["best"]
    of_sweep, of_trial = (records("compare", f"{run},{other}")[0] for run in (sweep, sweep / best["trial"]))
    assert of_sweep == of_trial | {"workdir": str(sweep)} and of_sweep["value"] == pytest.approx(best["nll"])
