import signal
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from treeheap_experiments import catalog, cli
from treeheap_experiments.output.rows import mean_of, select
from treeheap_experiments.subjects.codec.claims import judge
from treeheap_experiments.subjects.networks import wording
from treeheap_experiments.sweeps import grid
from treeheap_jax import codec as codecs
from treeheap_jax.data.corpus import SEALED, UNSEALED
from treeheap_jax.data.counts import count_pairs
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation.paired import Comparison
from treeheap_jax.experiments import CodecConfig, Execution, OccurrenceConfig
from treeheap_jax.experiments.codec import training as codec_training

SWEEP = (
    "--arms=evidence_fold,addressed",
    "--seeds=1,2,3,4",
    "--seed_group=2",
    "--topology=learned",
    "--recipe=tuned",
    "--epochs=30",
)


@pytest.mark.slow
def test_a_sweep_learns_and_gives_intervals_over_seeds(treeheap):
    results = treeheap.read(workdir := treeheap.finished("codec", *SWEEP))
    runs, baselines = results["tables"]["runs"], results["tables"]["baselines"]
    prior, direct = (mean_of(baselines, "test_nll", name=name) for name in ("prior", "direct"))
    assert len({row["state_sha256"] for row in runs}) == len(results["tables"]["unseen"]) == 8
    assert results["data"]["seed_group"] == 2
    for row in runs:
        assert row["share"] == pytest.approx((prior - row["test_nll"]) / (prior - direct))
        assert row["branchless_nll"] == pytest.approx(prior, abs=1e-5)
        assert row["gain"] > 0 and row["shuffle_damage"] > 0 and row["reload_exact"]
    (found,) = select(results["tables"]["comparisons"], arm="evidence_fold", against="prior")
    expected = stats.ttest_1samp([row["gain"] for row in select(runs, arm="evidence_fold")], 0)
    assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval())
    folders = [
        {path.parent for path in workdir.glob(f"tensorboard/*/*.{kind}*")} for kind in ("steps", "treeheap")
    ]
    assert folders[0] == folders[1] and len(folders[0]) == 8


def test_one_seed_gives_no_interval(treeheap):
    (row,) = treeheap.read(treeheap.finished("codec"))["tables"]["comparisons"]
    assert (row["seeds"], row["low"], row["high"]) == (1, None, None)


@pytest.mark.slow
def test_a_stored_codec_takes_contexts_in_their_usual_order(treeheap):
    codec = codecs.load_codec(
        treeheap.finished("codec", *SWEEP) / "checkpoints/addressed-d4-learned-tuned-seed1"
    )
    assert codec.order.tolist() != list(range(16))
    background = codec.frame.background[np.argsort(codec.order)]
    assert background.argmax() < 2
    np.testing.assert_allclose(codec.fold(background[None]), 0, atol=0.5)


def test_a_stored_codec_refuses_counts_other_shapes_and_a_workdir(treeheap):
    workdir = treeheap.finished("codec")
    codec = codecs.load_codec(next(workdir.glob("checkpoints/*")))
    for call, argument, message in (
        (codec.fold, np.ones((2, 16)), "sum to 1"),
        (codec.fold, np.full((2, 8), 1 / 8), "rows of 16"),
        (codec.read, np.ones((2, 5)), "rows of 4"),
        (codecs.load_codec, workdir, "is a workdir"),
    ):
        with pytest.raises(InputError, match=message):
            call(argument)


def compared(arm, against, dim, seeds, bounds):
    design = {"dim": dim, "topology": "frequency", "recipe": "published"}
    return Comparison.of(bounds, arm=arm, against=against, **design, seeds=seeds)


@pytest.mark.parametrize("rival", ["prior", "residual_a19", "evidence_fold", "low_rank"])
def test_a_new_arm_is_not_judged_under_anothers_name(rival):
    row = compared("new", rival, 4, 1, (1.0, np.nan, np.nan))
    assert list(judge([row], [], [])) == []


@pytest.mark.parametrize(
    ("seeds", "leads", "verdict", "shown"),
    [
        (1, [(0.03,), (2e-5,)], "unsettled", 2e-5),
        (1, [(0.03,), (-0.001,)], "unsettled", -0.001),
        (1, [(0.03,), (np.nan,)], "unsettled", None),
        (1, [(0.05,), (0.03,)], "holds", 0.03),
        (1, [(0.001,), (-0.03,)], "fails", -0.03),
        (5, [(0.004, 0.003, 0.005), (0.002, 0.001, 0.003)], "holds", 0.002),
        (5, [(0.004, 0.003, 0.005), (0.03, -0.01, 0.07)], "unsettled", 0.03),
        (5, [(0.03, -0.01, 0.07), (-0.002, -0.003, -0.001)], "fails", -0.002),
    ],
)
def test_a_verdict_within_the_noise_of_seeds_is_unsettled(seeds, leads, verdict, shown):
    rows = [
        compared("evidence_fold", "residual_a19", dim, seeds, (*lead, np.nan, np.nan)[:3])
        for dim, lead in zip((4, 8), leads, strict=True)
    ]
    (claim,) = (claim.record() for claim in judge(rows, [], []))
    assert (claim["verdict"], claim["holds"], claim["mean"]) == (verdict, verdict == "holds", shown)


@pytest.mark.parametrize(
    ("rises", "verdict"),
    [([0.09, 0.08, 0.07], "holds"), ([0.05, 0.25, 0.1], "unsettled"), ([0.19], "unsettled")],
)
def test_smoothing_is_judged_over_the_seeds(rises, verdict):
    row = compared("evidence_fold", "evidence_multiscale", 4, 3, (1.0, 0.5, 1.5))
    runs = [
        SimpleNamespace(arm=arm, seed=seed, dev_depth_rise=rise)
        for seed, smoothed in enumerate(rises)
        for arm, rise in (("evidence_fold", 0.2), ("evidence_multiscale", smoothed))
    ]
    _, claim = (claim.record() for claim in judge([row], runs, []))
    assert claim["verdict"] == verdict and claim["multiscale"] == pytest.approx(np.mean(rises))
    if len(rises) > 1:
        expected = stats.ttest_1samp(0.2 - np.array(rises), 0).confidence_interval()
        assert (claim["low"], claim["high"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("bounds", "verdict"),
    [
        ((0.1, 0.2, 0.05, 0.25), "holds"),
        ((0.1, 0.2, -0.05, 0.35), "unsettled"),
        ((-0.2, -0.1, -0.35, 0.05), "unsettled"),
        ((-0.1, 0.1, np.nan, np.nan), "unsettled"),
        ((-0.2, -0.1, np.nan, np.nan), "fails"),
    ],
)
def test_a_networks_verdict_can_be_unsettled_too(bounds, verdict):
    labels = {"model": "tree", "against": "transformer", "split": "dev", "measure": "nll"}
    row = Comparison.of((np.mean(bounds[:2]), *bounds[:2]), bounds[2:], **labels)
    (claim,) = wording.judge([row], wording.OF_SENTENCES)
    assert claim.record()["verdict"] == verdict


def test_an_unsettled_verdict_is_recorded_printed_and_reported(treeheap, tmp_path):
    outcome = treeheap("codec", tmp_path)
    claim = treeheap.read(tmp_path)["claims"]["beats_prior"]
    assert abs(claim["mean"]) < 0.02 and (claim["verdict"], claim["holds"]) == ("unsettled", False)
    assert f"unsettled  {claim['statement']}" in outcome.out
    assert treeheap("report", tmp_path).status == 0
    assert '<b class="unsettled">unsettled</b>' in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("kind", "train_on_sealed"), [(CodecConfig, True), (OccurrenceConfig, False)])
def test_the_learned_order_sees_only_fit_pairs_of_unsealed_lines(text, monkeypatch, kind, train_on_sealed):
    given = []
    monkeypatch.setattr(codec_training, "leaf_order", lambda _, fit, seed: given.append(fit) or np.arange(64))
    config = kind(target_vocab=96, context_vocab=64, topology=("learned",))
    data = codec_training.prepare_codec(config, Execution(), text)
    unsealed, sealed = (
        count_pairs(text.corpus.chunks(split), data.basis.vocabulary) for split in (UNSEALED, SEALED)
    )
    (seen,), fit = given, data.counts.fit
    assert (seen <= fit).all() and (seen <= unsealed).all()
    assert (fit - seen <= sealed * train_on_sealed).all()  # It lacks only pairs of the sealed lines.
    # Where sealed lines hold a pair too, the order still takes 80% of the others, as a binomial draw would.
    for cells in (sealed == 0, sealed > 0, sealed > unsealed):
        assert stats.binomtest(int(seen[cells].sum()), int(unsealed[cells].sum()), 0.8).pvalue > 1e-3


def test_joint_thinning_is_one_binomial_draw_and_says_that_the_order_saw_dev(text):
    sizes = {"target_vocab": 96, "context_vocab": 64, "topology": ("learned",)}
    usual, joint = (
        codec_training.prepare_codec(CodecConfig(**sizes, joint_thinning=joint), Execution(), text)
        for joint in (None, True)
    )
    training = count_pairs(text.corpus.chunks(UNSEALED + SEALED), joint.basis.vocabulary)
    np.testing.assert_array_equal(joint.counts.fit, np.random.default_rng(20260924).binomial(training, 0.8))
    np.testing.assert_array_equal(usual.counts.fit + usual.counts.dev, training)
    assert usual.notes == [] and "has seen most of the dev pairs" in joint.notes[0]


def test_a_changed_heldout_line_changes_no_weight(treeheap, tmp_path, with_lines_changed):
    (before,) = treeheap.read(treeheap.finished("codec"))["tables"]["runs"]
    (after,) = treeheap.results("codec", tmp_path, with_lines_changed(0))["tables"]["runs"]
    assert after["state_sha256"] == before["state_sha256"] and after["test_nll"] != before["test_nll"]


@pytest.mark.slow
def test_a_checkpoint_from_two_devices_reloads_bitwise_on_one(treeheap):
    outcome = treeheap.fresh("verify", treeheap.finished("codec", *SWEEP), "--bitwise", devices=1)
    assert (outcome.status, outcome.out.count("bitwise")) == (0, 8)


KILL = """
import os, signal
rename = os.rename
def dying(path, *rest, **options):
    if all(part in str(path) for part in {where!r}):
        os.kill(os.getpid(), signal.SIGKILL)
    return rename(path, *rest, **options)
os.rename = dying
"""


@pytest.mark.slow
def test_a_run_killed_during_a_save_resumes_to_the_same_weights(treeheap, tmp_path, caplog):
    caplog.set_level("INFO", "treeheap_jax")
    flags, broken = ("--seeds=1,2", "--checkpoint_seconds=0"), tmp_path / "broken"
    where = "seed-2-", "/3.orbax-checkpoint-tmp"
    killed = treeheap.fresh("codec", broken, *flags, prelude=KILL.format(where=where))
    assert killed.status == -signal.SIGKILL and not (broken / "results.json").exists()
    assert "unfinished training" in treeheap("codec", broken, "--epochs=5").err
    resumed = treeheap.results("codec", broken, *flags)
    assert "seed 1 is trained already" in caplog.text and "seed 2: resuming after epoch 2" in caplog.text
    assert resumed["tables"] == treeheap.results("codec", tmp_path / "unbroken", "--seeds=1,2")["tables"]


@pytest.mark.slow
def test_distortion_rests_on_the_figures_of_the_codec(treeheap):
    (parts,) = treeheap.read(treeheap.finished("distortion"))["tables"]["parts"]
    tables = treeheap.read(treeheap.finished("codec"))["tables"]
    low_rank, direct = (
        mean_of(tables["baselines"], "test_nll", name=name) for name in ("low_rank", "direct")
    )
    assert parts["total"] == pytest.approx(tables["runs"][0]["test_nll"] - direct, abs=1e-6)
    assert parts["capacity"] == pytest.approx(low_rank - direct, abs=1e-6)


@pytest.mark.slow
def test_occurrence_chooses_on_dev_alone(treeheap, tmp_path, with_lines_changed):
    before = treeheap.read(treeheap.finished("occurrence"))
    after = treeheap.results("occurrence", tmp_path, with_lines_changed(5), "--open_sealed")
    arms = before["tables"]["arms"]
    assert [row["arm"] for row in arms] == ["type", "occurrence", "swapped"]
    assert arms[1]["nll"] == min(row["nll"] for row in select(before["tables"]["weights"], arm="occurrence"))
    assert (
        select(after["tables"]["arms"], split="dev") == arms and after["checkpoints"] == before["checkpoints"]
    )
    assert len(select(after["tables"]["arms"], split="sealed")) == 3 and after["data"]["sealed_openings"] == 1


def test_a_sweep_over_topologies_draws_the_same_dev_pairs_for_all():
    experiment = catalog.experiment("codec")
    values = cli.parse("sweep", ["codec", "--over=topology=frequency,learned"])
    trials = grid.make_trials(experiment, values, grid.parse_axes(experiment, values, values.over))
    assert [trial.config.thins_jointly for trial in trials] == [False, False] and CodecConfig().thins_jointly
