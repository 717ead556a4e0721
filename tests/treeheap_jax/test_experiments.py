"""The experiments from Python alone."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

from treeheap_jax import experiments
from treeheap_jax.codec import baselines as low_rank
from treeheap_jax.codec import split_counts
from treeheap_jax.codec.arms import ARMS
from treeheap_jax.data.corpus import HELDOUT, TRAINING
from treeheap_jax.data.counts import count_pairs
from treeheap_jax.data.events import collect_events
from treeheap_jax.errors import InputError
from treeheap_jax.experiments.pyramid import front_loading
from treeheap_jax.models import load_model, save_model
from treeheap_jax.reference import codec as slow
from treeheap_jax.storage.results import plain

CODEC = {"target_vocab": 32, "context_vocab": 16, "arms": "evidence_fold", "dims": [4], "epochs": 4}


@pytest.fixture
def run(corpus_file, cache_dir, tmp_path, monkeypatch, capsys):
    def run(function, config, **settings):
        monkeypatch.chdir(tmp_path)
        results = function(
            config(corpus=corpus_file, pieces=600, **settings), experiments.Execution(cache_dir=cache_dir)
        )
        assert not capsys.readouterr().out and not list(tmp_path.iterdir())
        return results

    return run


def rows(records):
    return plain(pd.DataFrame(records, dtype=object).to_dict("records"))


def test_a_posterior_gives_the_commands_figures_and_a_complete_model(
    run, treeheap, tmp_path, text, vocabulary
):
    sizes = {"target_vocab": 96, "context_vocab": 64, "events": 300, "resamples": 50}
    results = run(experiments.run_posterior, experiments.PosteriorConfig, **sizes)
    command = treeheap.read(treeheap.finished("posterior"))
    assert command["tables"] == {
        "scores": rows(results.scores),
        "margins": rows(results.margins),
        "example": rows(results.example.candidates),
        "example_tokens": rows(results.example.tokens),
    }
    assert results.basis.facts == command["data"] and plain(results.basis.config.record()) == command["flags"]

    assert save_model(tmp_path / "alone", results.models["posterior"]) == (
        command["checkpoints"]["posterior"],
        True,
    )
    stored = load_model(tmp_path / "alone")
    assert (stored.kind, stored.architecture, stored.settings) == (
        "posterior",
        {"depth": 4},
        command["flags"],
    )
    assert stored.tokens == tuple(text.tokenizer.pieces[i] for i in vocabulary.ids)
    assert (stored.targets, stored.contexts, stored.tokenizer_sha256) == (
        96,
        64,
        text.facts["tokenizer_sha256"],
    )
    events, _ = collect_events(text.corpus, vocabulary, 300)
    (nll,) = pd.DataFrame(results.scores).query("arm == 'learned' and bins == 16 and contexts == 4").nll
    assert -stored.model.log_posteriors(events)[np.arange(300), events.gold].mean() == pytest.approx(
        nll, abs=1e-5
    )


def test_a_codec_gives_the_commands_figures_and_keeps_its_architecture(
    run, treeheap, tmp_path, own_registries
):
    results = run(experiments.run_codec, experiments.CodecConfig, **CODEC)
    tables, (name,) = treeheap.read(treeheap.finished("codec"))["tables"], results.models
    saved = save_model(tmp_path / "alone", results.models[name])
    assert [
        row | {"reload_exact": True, "state_sha256": saved.sha256} for row in rows(results.runs)
    ] == tables["runs"]
    for table in ("baselines", "unseen", "comparisons"):
        assert rows(getattr(results, table)) == tables[table]
    assert results.curves[name].loss.tolist() == [row["loss"] for row in tables["training"]]

    # The arm's definition changes, and the stored model does not.
    ARMS._entries["evidence_fold"] = ARMS._entries["a19"]
    stored = load_model(tmp_path / "alone")
    assert stored.model.module == results.models[name].model.module and len(stored.tokens) == 32
    assert json.loads((tmp_path / "alone/manifest.json").read_text())["about"]["architecture"]["evidence"]


@pytest.mark.slow
def test_each_part_of_the_distortion_by_plain_loops(run, text, vocabulary):
    results = run(experiments.run_distortion, experiments.DistortionConfig, **CODEC | {"arms": "addressed"})
    small = vocabulary._replace(targets=32, contexts=16)
    fit, dev, test = split_counts(
        *(count_pairs(text.corpus.chunks(split), small) for split in (TRAINING, HELDOUT))
    )
    p, (name,) = (fit + 0.05) / (fit + 0.05).sum(1, keepdims=True), results.models
    whole, free = results.models[name].model, results.free_roots[name].params["params"]
    logits = {
        "codec": slow.ARCHITECTURES["addressed"].read_levels(whole.params["params"], p, *whole.frame)[-1],
        "free": free["roots"] @ free["inner"]["leaves"].T
        + free["inner"]["bias"].T
        + np.log(whole.frame.background),
        "low_rank": np.asarray(low_rank.choose_low_rank(fit, dev, 4).logits),
        "direct": np.log(p),
    }
    for (found,), counts in ((results.dev_parts, dev), (results.parts, test)):
        nll = dict.fromkeys(logits, 0.0)
        for key, table in logits.items():
            for target, context in np.ndindex(counts.shape):
                surprise = special.logsumexp(table[target]) - table[target, context]
                nll[key] += float(counts[target, context] * surprise / counts.sum())
        expected = nll["codec"] - nll["free"], nll["free"] - nll["low_rank"], nll["low_rank"] - nll["direct"]
        assert (found.fold, found.read, found.capacity) == pytest.approx(expected, abs=1e-5)
        assert found.total == pytest.approx(nll["codec"] - nll["direct"], abs=1e-5) and abs(found.fold) > 1e-4


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        (experiments.PosteriorConfig, {"depth": 0}, "`depth=0`.*whole number from 1 to 18"),
        (experiments.PosteriorConfig, {"depth": 2.5}, "`depth=2.5`"),
        (experiments.PosteriorConfig, {"depth": True}, "`depth=True`"),
        (experiments.PosteriorConfig, {"events": None}, "`events=None`"),
        (experiments.PosteriorConfig, {"alpha": float("nan")}, "`alpha=nan`"),
        (experiments.PosteriorConfig, {"dedupe": "no"}, "True or False"),
        (experiments.PosteriorConfig, {"smoothing": "none"}, "choose from leaf, scale"),
        (experiments.CodecConfig, {"seeds": []}, "`seeds=`"),
        (experiments.CodecConfig, {"context_vocab": 24}, "power of two"),
    ],
)
def test_a_config_refuses_what_its_flags_would(unchecked, config, settings, message):
    with pytest.raises(InputError, match=message):
        config(**settings)


def test_a_config_is_frozen_and_has_one_form(unchecked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one = experiments.CodecConfig(corpus="a.txt", column=2, dims=np.int64(4), seeds=range(2), arms="a19")
    other = experiments.CodecConfig(
        corpus=[tmp_path / "a.txt"], column="2", dims=[4, 4], seeds=(0, 1), arms=["a19"]
    )
    assert one == other and hash(one) == hash(other)
    with pytest.raises(dataclasses.FrozenInstanceError):
        one.seed = 1


@pytest.mark.parametrize(
    ("gains", "share"),
    [
        ([0.1, 0.2, 0.3, 0.4], 0.3),
        ([0.3, 0.3, 0.0, -0.1], 1.2),
        ([0.05, 0.04, -0.03, -0.05], np.nan),
        ([-0.1] * 4, np.nan),
        ([0.0] * 4, np.nan),
    ],
)
def test_front_loading_needs_a_total_gain(gains, share):
    assert front_loading(np.array(gains)) == pytest.approx(share, nan_ok=True)
