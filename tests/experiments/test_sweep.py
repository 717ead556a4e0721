import contextlib
import dataclasses
import shlex
import shutil
import signal
import time

import jax
import numpy as np
import pandas as pd
import pytest

from treeheap_experiments.output.rows import mean_of, select
from treeheap_experiments.subjects import posterior
from treeheap_jax import allocator
from treeheap_jax.experiments import prepare
from treeheap_jax.storage import checkpoints

slow = pytest.mark.slow
TINY = ("--depth=1", "--contexts=2", "--controls=1")
ALPHAS = "0.01,0.03,0.1,0.3,1,3,10,30"


def trials(treeheap, workdir):
    return treeheap.read(workdir)["tables"]["trials"]


def flat(tables):
    return [value for rows in tables.values() for row in rows for value in row.values()]


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if ".claims" not in path.parts}


@contextlib.contextmanager
def compilations():
    """Collects a mark for each program that is made, whether the cache on disk then has it or not."""
    marks = []

    def listen(event, seconds, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            marks.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield marks
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(
    ("command", "flags", "message"),
    [
        ("sweep posterior", ["--over=alhpa=1,2"], "no setting 'alhpa' to sweep. Did you mean alpha?"),
        ("sweep posterior", ["--over=learning_rate=1,2"], "no setting 'learning_rate'"),
        ("sweep posterior", ["--over=alpha=1,much"], "--alpha=much cannot be used"),
        ("sweep posterior", ["--over=alpha=1,-1"], "--alpha=-1.0 cannot be used"),
        ("sweep posterior", ["--over=alpha=1,,2"], "lacks a value"),
        ("sweep posterior", ["--over=alpha"], "lacks a value"),
        ("sweep posterior", ["--over=depth=2,7"], "too deep"),
        ("sweep posterior", ["--over=dedupe=true,maybe"], "give True or False"),
        ("sweep posterior", ["--over=tree=spectral,/no/tree.tsv"], "tree.tsv does not exist"),
        ("sweep posterior", ["--over=tokenizer=words,/no/a.model"], "a.model does not exist"),
        ("sweep posterior", ["--over=encoding=utf-8,latin-99"], "latin-99 is unknown"),
        ("sweep posterior", ["--over=dev_corpus=/no/dev.txt"], "dev.txt does not exist"),
        ("sweep codec", ["--over=arms=a19,a21"], "choose from a19"),
        ("sweep calibration", ["--over=alpha=1,2", "--open_sealed"], "chooses on dev"),
        ("sweep calibration", ["--over=open_sealed=false,true"], "chooses on dev"),
        (
            "sweep posterior",
            [f"--over={name}={','.join(map(str, range(1, 33)))}" for name in ("seed", "alpha")],
            "1,024 trials",
        ),
        ("sweep posterior", [], "needs an axis"),
        ("sweep posterior", ["--over=alpha=1,2", "--measure=bleu"], "Choose from nll, top1."),
        ("sweep codec", ["--over=alpha=1,2", "--measure=top1"], "Choose from nll."),
        ("sweep sentence", ["--over=epochs=1,2", "--models=tree", "--model=chain"], "Choose from tree."),
        ("sweep verify", [], "choose from posterior"),
        ("sweep", ["--over=alpha=1,2"], "Name the experiment"),
    ],
)
def test_refusals_come_before_any_trial(treeheap, tmp_path, command, flags, message):
    outcome = treeheap(command, tmp_path, *flags)
    assert (outcome.status, outcome.err.count("\n")) == (2, 1) and message in outcome.err
    assert not list(tmp_path.iterdir())


def test_help_lists_the_experiments_flags(treeheap):
    assert "--learning_rate" in treeheap.exactly("sweep", "codec", "--help").out


@slow
def test_the_table_its_best_trial_and_the_command_that_repeats_it(treeheap, tmp_path):
    axes = "--over=alpha=0.05,3", "--over=window=1,4"
    outcome, table = treeheap("sweep posterior", tmp_path, *TINY, *axes), pd.read_csv(tmp_path / "trials.csv")
    assert list(zip(table.alpha, table.window, strict=True)) == [(0.05, 1), (0.05, 4), (3, 1), (3, 4)]
    for row in table.itertuples():
        results = treeheap.read(tmp_path / row.trial)
        assert row.nll == pytest.approx(
            mean_of(results["tables"]["scores"], "nll", arm="learned", bins=2), abs=1e-5
        )
        assert row.mean == pytest.approx(table.nll.min() - row.nll) and row.best == (row.mean == 0)
        assert row.best or row.low < row.mean < row.high
    assert (table.event_set == 1).all(), "The windows must be scored on the same events."
    assert {path.stem for path in tmp_path.glob("*.png")} == {"trials", "by_alpha", "by_window"}

    (best,) = treeheap.read(tmp_path)["best"]
    assert best["command"] in outcome.out and best["trial"] == table.trial[table.nll.idxmin()]
    assert (
        treeheap.exactly(
            *shlex.split(best["command"])[1:], f"--workdir={tmp_path / 'again'}", "--cache_dir="
        ).status
        == 0
    )
    again, trial = (treeheap.read(tmp_path / name)["tables"] for name in ("again", best["trial"]))
    assert flat(again) == pytest.approx(flat(trial), abs=1e-5)

    assert (
        "5 run(s) are intact" in treeheap("verify", tmp_path).out and treeheap("report", tmp_path).status == 0
    )
    assert best["trial"] in (tmp_path / "report.html").read_text("utf-8")
    before = stamps(tmp_path / "trials")
    assert (
        treeheap.exactly("sweep", f"--flagfile={tmp_path / 'flags.txt'}", f"--workdir={tmp_path}").status == 0
    )
    assert stamps(tmp_path / "trials") == before and pd.read_csv(tmp_path / "trials.csv").equals(table)
    shutil.rmtree(tmp_path / best["trial"])
    assert treeheap("verify", tmp_path).status == 1


@pytest.mark.skipif(not allocator._LIMIT.exists(), reason="Only Linux has the limit.")
@pytest.mark.parametrize(("spare", "drops"), [(1.5, 2), (100, 0)])
def test_programs_are_dropped_before_mappings_run_out(treeheap, tmp_path, monkeypatch, spare, drops):
    held, calls = len(allocator._MAPPINGS.read_bytes().splitlines()), []
    (tmp_path / "limit").write_text(f"{int(held * spare)}\n")
    monkeypatch.setattr(allocator, "_LIMIT", tmp_path / "limit")
    monkeypatch.setattr(jax, "clear_caches", lambda: calls.append(1))
    treeheap.results("sweep posterior", tmp_path / "sweep", *TINY, "--over=alpha=1,2")
    assert len(calls) == drops


@slow
def test_eight_alphas_share_their_work_and_a_ninth_leaves_them_untouched(treeheap, tmp_path, monkeypatch):
    calls = []
    for owner, name in ((prepare, "load_corpus"), (prepare, "count_pairs"), (prepare.trees, "spectral_tree")):
        real = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, _real=real, _name=name, **k: calls.append(_name) or _real(*a, **k)
        )
    jax.clear_caches()
    with compilations() as alone:
        treeheap.results("posterior", tmp_path / "alone", *TINY, "--alpha=0.3")
    once, workdir = list(calls), tmp_path / "sweep"
    jax.clear_caches()
    with compilations() as eight:
        treeheap.results("sweep posterior", workdir, *TINY, f"--over=alpha={ALPHAS}")
    assert calls == once * 2
    assert 10 < len(eight) <= len(alone) + 8  # The table's own bootstrap is among the few more.
    with compilations() as others:
        treeheap.results("sweep posterior", tmp_path / "others", *TINY, "--over=alpha=2,4,5,6,7,8,9,11")
    assert not others

    (row,) = select(trials(treeheap, workdir), alpha=0.3)
    vmapped, single = treeheap.read(workdir / row["trial"]), treeheap.read(tmp_path / "alone")
    assert flat(vmapped["tables"]) == pytest.approx(flat(single["tables"]), abs=1e-6)
    assert [vmapped[key] for key in ("flags", "data", "checkpoints")] == [
        single[key] for key in ("flags", "data", "checkpoints")
    ]

    before = stamps(workdir / "trials")
    treeheap.results("sweep posterior", workdir, *TINY, f"--over=alpha={ALPHAS},100")
    assert before.items() < stamps(workdir / "trials").items() and len(trials(treeheap, workdir)) == 9
    treeheap.results("sweep posterior", workdir, *TINY, "--over=alpha=1", "--over=window=2,4")
    assert (
        before.items() < stamps(workdir / "trials").items() and len(list(workdir.glob("trials/[!.]*"))) == 10
    )


@slow
def test_rates_and_seeds_train_under_one_vmap_as_they_do_alone(treeheap, tmp_path):
    axes = "--over=learning_rate=0.002,0.02", "--over=seeds=1,2", "--weight_decay=0.1"
    rows = treeheap.results("sweep codec", tmp_path / "sweep", *axes, "--seed_group=4")["tables"]["trials"]
    for number, row in enumerate(rows):
        flags = f"--learning_rate={row['learning_rate']}", f"--seeds={row['seeds']}", axes[2]
        with compilations() as made:
            alone = treeheap.results("codec", tmp_path / str(number), *flags)
        assert not (number and made), "Another rate or seed must not compile."
        assert treeheap.read(tmp_path / "sweep" / row["trial"])["data"]["seed_group"] == 4
        assert row["nll"] == pytest.approx(alone["tables"]["runs"][0]["dev_nll"], abs=1e-5)
        ours, theirs = (
            checkpoints.load(next(folder.glob("checkpoints/*"))).arrays["probe.output"]
            for folder in (tmp_path / "sweep" / row["trial"], tmp_path / str(number))
        )
        np.testing.assert_allclose(*map(jax.nn.log_softmax, (ours, theirs)), atol=1e-3)
    by_rate = pd.DataFrame(rows).groupby("learning_rate").nll.mean()
    best = by_rate[select(rows, best=True)[0]["learning_rate"]]
    assert [row["seed_mean"] for row in rows] == pytest.approx(
        [best - by_rate[row["learning_rate"]] for row in rows]
    )


@slow
def test_the_test_lines_have_no_say_in_the_choice(treeheap, tmp_path, with_lines_changed):
    found = [
        pd.DataFrame(
            treeheap.results("sweep codec", tmp_path / name, "--over=learning_rate=0.002,0.02", *flags)[
                "tables"
            ]["trials"]
        )
        for name, flags in (("usual", []), ("changed", [with_lines_changed(0)]))
    ]
    assert found[0].drop(columns="trial").equals(found[1].drop(columns="trial"))


@slow
@pytest.mark.parametrize(
    ("command", "axis"),
    [
        ("pyramid", "alpha=0.05,2"),
        ("calibration", "readers=naive,repeat"),
        ("occurrence", "seeds=1,2"),
    ],
)
def test_other_experiments_can_be_swept(treeheap, tmp_path, command, axis):
    rows = treeheap.results(f"sweep {command}", tmp_path, f"--over={axis}")["tables"]["trials"]
    assert [(row["status"], row["event_set"]) for row in rows] == [("finished", 1)] * 2
    assert rows[0]["nll"] != rows[1]["nll"]


@slow
def test_a_failed_trial_is_a_row_and_the_rest_of_its_batch_goes_on(treeheap, tmp_path, monkeypatch):
    def run(config, execution, text):
        tried.append(config.alpha)
        if any(one.alpha == 2 for one in execution.batch):
            raise ZeroDivisionError("a fault")
        return real.run(config, execution, text=text)

    tried, real, flags = (
        [],
        posterior.EXPERIMENT,
        (*TINY, "--over=alpha=1,2,3", "--over=target_vocab=96,5000"),
    )
    with monkeypatch.context() as patch:
        patch.setattr(posterior, "EXPERIMENT", dataclasses.replace(real, run=run))
        results = treeheap.results("sweep posterior", tmp_path, *flags)
        errors, attempts = (
            [row["error"] and row["error"][:15] for row in results["tables"]["trials"]],
            len(tried),
        )
        assert errors == [
            None,
            "Too little text",
            "ZeroDivisionErr",
            "ZeroDivisionErr",
            None,
            "Too little text",
        ]
        assert "4 of 6 trials failed" in results["notes"][0] and treeheap("verify", tmp_path).status == 0
        assert treeheap.results("sweep posterior", tmp_path, *flags)["tables"] == results["tables"]
        assert tried[attempts:] == [2, 2], (
            "Only the errors that nothing ties to their trials are tried again."
        )
    retried = treeheap.results("sweep posterior", tmp_path, *flags, "--retry_failed")["tables"]["trials"]
    assert [row["status"] for row in retried] == ["finished", "failed"] * 3
    outcome = treeheap("sweep posterior", tmp_path / "none", *TINY, "--over=target_vocab=5000")
    assert outcome.status == 2 and "Every trial failed" in outcome.err


@slow
def test_a_trial_that_diverges_is_a_row(treeheap, tmp_path):
    results = treeheap.results(
        "sweep codec", tmp_path, "--over=learning_rate=0.01,1e6", "--weight_decay=1", "--seed_group=2"
    )
    assert [(row["status"], row["best"]) for row in results["tables"]["trials"]] == [
        ("finished", True),
        ("failed", False),
    ]
    assert "1 failed trial(s)" in treeheap("verify", tmp_path).out


@slow
def test_trials_on_other_events_are_not_ranked_against_each_other(treeheap, tmp_path):
    results = treeheap.results(
        "sweep posterior", tmp_path, *TINY, "--over=target_vocab=64,96", "--over=alpha=1,9"
    )
    rows = results["tables"]["trials"]
    assert [row["event_set"] for row in rows] == [1, 1, 2, 2] and [
        row["event_set"] for row in select(rows, best=True)
    ] == [1, 2]
    assert "--target_vocab is 64 and 96" in results["notes"][0]


@slow
def test_other_flags_or_other_text_are_another_sweep(treeheap, tmp_path, sentences):
    (corpus := tmp_path / "text.txt").write_text("\n".join(sentences), "utf-8")
    arguments = "sweep posterior", tmp_path / "sweep", *TINY, "--over=alpha=1", f"--corpus={corpus}"
    (first,) = treeheap.results(*arguments)["tables"]["trials"]
    assert "its --seed was 0" in treeheap(*arguments, "--seed=1").err
    assert "its --max_lines was not given" in treeheap(*arguments, "--max_lines=900").err
    corpus.write_text("\n".join(sentences[1:]), "utf-8")
    assert "corpus files had other contents" in treeheap(*arguments).err
    (second,) = treeheap.results(*arguments, "--overwrite")["tables"]["trials"]
    assert second["nll"] != first["nll"] and (tmp_path / "sweep" / first["trial"] / "results.json").exists()


# The worker stops for good in the middle of its second trial, and leaves a file to say so.
STALL = """
import pathlib, time
from treeheap_jax.storage.workdir import Workdir
publish, published = Workdir.publish, []
def stall(self, results):
    if published:
        pathlib.Path({flag!r}).touch()
        time.sleep(600)
    published.append(publish(self, results))
Workdir.publish = stall
"""


@slow
def test_two_workers_of_which_one_is_killed_give_the_table_of_an_unbroken_sweep(treeheap, tmp_path):
    flags = *TINY, "--over=alpha=0.1,1,10", "--over=window=2,4"
    workdir, stalled = tmp_path / "broken", tmp_path / "stalled"
    doomed = treeheap.start("sweep posterior", workdir, *flags, prelude=STALL.format(flag=str(stalled)))
    survivor = None
    try:
        deadline = time.monotonic() + 300
        while not stalled.exists():
            assert doomed.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)
        survivor = treeheap.start("sweep posterior", workdir, *flags)
        before = "".join(
            iter(lambda: (line := survivor.stderr.readline()) * ("Waiting for 2" not in line), "")
        )
        assert before.count("Trial ") == 3 and len(list(workdir.glob("trials/*/results.json"))) == 4
    finally:
        doomed.send_signal(signal.SIGKILL)
        treeheap.wait(doomed)
        outcome = survivor and treeheap.wait(survivor)
    assert outcome.status == 0 and outcome.err.count("Trial ") == 2, outcome.err
    treeheap.results("sweep posterior", tmp_path / "unbroken", *flags)
    assert (workdir / "trials.csv").read_bytes() == (tmp_path / "unbroken/trials.csv").read_bytes()
    assert treeheap("verify", workdir).status == 0
