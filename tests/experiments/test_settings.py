"""Each setting of a method reaches the method, and is recorded."""

import numpy as np
import pytest

from treeheap_experiments.output.rows import distinct, select
from treeheap_jax.data.events import collect_events
from treeheap_jax.models import load_model
from treeheap_jax.reference import posterior as reference

slow = pytest.mark.slow
CHAIN = ("--readers=chain", "--contexts=1", "--window=2", "--orders=3", "--class_depths=3", "--band_cuts=3")


def case(command, flag, table, *base):
    return pytest.param(command, flag, table, base, id=f"{command} {flag}", marks=slow)


@pytest.mark.parametrize(
    ("command", "flag", "table", "base"),
    [
        *(
            case("posterior", flag, "scores")
            for flag in ("tree_alpha=50", "controls=1", "block_lines=25", "max_tokens=12")
        ),
        case("pyramid", "kept_splits=3", "reconstruction"),
        *(
            case("codec", flag, "training")
            for flag in (
                *("alpha=2", "window=2", "fit_share=0.5", "learning_rate=0.01", "weight_decay=5"),
                *("batch_size=8", "beta2=0.5", "clip=0.0001", "schedule=cosine"),
            )
        ),
        case("codec", "penalties=0.5,3", "baselines"),
        case("codec", "passes=1", "training", "--arms=addressed"),
        case("codec", "coarse_weight=1", "training", "--arms=evidence_multiscale"),
        case("occurrence", "mix_weights=0.5", "weights"),
        case("occurrence", "window=2", "arms"),
        case("calibration", "beta=9", "readers", "--readers=backoff", "--contexts=2"),
        case("calibration", "band_cuts=3,5", "parameters", "--readers=backoff", "--contexts=2"),
        case("calibration", "orders=2", "parameters", "--readers=kneser_ney", "--contexts=2", "--window=2"),
        case("calibration", "class_depths=2", "readers", *CHAIN),
    ],
)
def test_a_setting_changes_the_results_and_is_recorded(without_workdir, command, flag, table, base):
    before, after = without_workdir(command, *base), without_workdir(command, *base, f"--{flag}")
    name = flag.partition("=")[0]
    assert after.tables[table] != before.tables[table] and after.flags[name] != before.flags[name]


def test_the_flagfile_and_the_checkpoints_record_every_setting(treeheap):
    recorded = treeheap.read(workdir := treeheap.finished("codec"))["flags"]
    (checkpoint,), flagfile = workdir.glob("checkpoints/*"), (workdir / "flags.txt").read_text()
    assert load_model(checkpoint).settings == recorded
    assert all(f"{name}=" in flagfile for name, value in recorded.items() if value and value is not True)


@slow
def test_a_context_beyond_the_window_adds_no_evidence(treeheap, without_workdir, text, vocabulary):
    flags = "--window=1", "--event_window=4", "--contexts=1,3"
    workdir = treeheap.finished("posterior", *flags)
    model = load_model(workdir / "checkpoints/posterior").model
    events, _ = collect_events(text.corpus, vocabulary, 300, window=1, contexts=3, event_window=4)
    assert (events.contexts < 0).all(1).any()
    log_q = np.array(
        [
            reference.log_posterior(model.log_prior, model.log_conditionals, model.leaves[near[near >= 0]])
            for near in events.contexts
        ]
    )
    np.testing.assert_allclose(model.log_posteriors(events), log_q, atol=1e-5)
    scores = treeheap.read(workdir)["tables"]["scores"]
    nll = reference.scores(log_q, events.gold)["nll"].mean()
    assert select(scores, arm="learned", bins=16, contexts=3)[0]["nll"] == pytest.approx(nll, abs=1e-5)
    gain = without_workdir("pyramid", *flags).tables["topologies"][0]["total_gain"]
    assert gain == pytest.approx(scores[0]["nll"] - nll, abs=1e-5)


@slow
@pytest.mark.parametrize(("window", "contexts"), [(1, 2), (6, 7)])
def test_readers_are_fitted_stored_and_queried_at_another_window(treeheap, window, contexts):
    flags = f"--window={window}", f"--contexts={contexts}", "--orders=3", "--class_depths=3"
    workdir = treeheap.finished("calibration", "--readers=layered_novelty,backoff,chain", *flags)
    for reader, most in (("layered_novelty", contexts), ("backoff", contexts), ("chain", 2 * window)):
        outcome = treeheap(
            "predict", workdir, f"--reader={reader}", f"--text={'of the ' * 4}____{' of the' * 4}"
        )
        assert outcome.out.count(" at +") + outcome.out.count(" at -") == most, outcome.err


@slow
def test_the_flat_control_is_scored_and_judged_but_never_saved(treeheap):
    workdir = treeheap.finished("calibration", *CHAIN, "--chain_controls=random,flat")
    results = treeheap.read(workdir)
    chains = {row["tree"]: row for row in select(results["tables"]["readers"], reader="chain")}
    assert (
        list(chains) == ["information", "random", "flat"]
        and len(distinct(list(chains.values()), "parameters")) == 1
    )
    for claim, control in (("chain_needs_tree_dev", "random"), ("chain_needs_hierarchy_dev", "flat")):
        lead = chains[control]["nll"] - chains["information"]["nll"]
        assert results["claims"][claim]["mean"] == pytest.approx(lead, abs=1e-5)
    assert load_model(workdir / "checkpoints/chain").labels["tree"] == "information"


def test_a_codecs_claims_are_judged_on_dev(treeheap):
    results = treeheap.read(treeheap.finished("codec"))
    claim, (run,) = results["claims"]["beats_prior"], results["tables"]["runs"]
    (prior,) = select(results["tables"]["baselines"], name="prior")
    assert claim["mean"] == prior["dev_nll"] - run["dev_nll"] and claim["statement"].startswith("On dev")


@pytest.mark.parametrize(
    ("command", "flag", "message"),
    [
        ("posterior", "--window=1", "--window=1 has room for 2 contexts"),
        ("posterior", "--contexts=1,9", "an event needs 9"),
        ("codec", "--learning_rate=0", "--learning_rate=0"),
        ("codec", "--penalties=1,x", "give numbers"),
        ("codec", "--passes=2", "would change nothing"),
    ],
)
def test_refusals(treeheap, tmp_path, command, flag, message):
    outcome = treeheap(command, tmp_path, flag)
    assert outcome.status == 2 and message in outcome.err
