"""`sentence`, and its models in use. Short lines keep the compiled shapes few."""

import numpy as np
import pytest
from scipy import special

import treeheap_jax
from treeheap_experiments.output.rows import distinct, mean_of, select
from treeheap_jax.errors import InputError
from treeheap_jax.reference import sentence as reference
from treeheap_jax.sentence.frontier import frontier, level_sizes
from treeheap_jax.text.gaps import with_gap

pytestmark = pytest.mark.slow
NEXT, TREE = "--task=next", "--models=tree"


@pytest.fixture
def gap(treeheap):
    return treeheap.finished("sentence", "--seeds=1,2", "--events=100000")


@pytest.fixture
def writer(treeheap):
    return treeheap.finished("sentence", NEXT)


def test_the_tables_agree_with_each_other_and_sealed_stays_shut(treeheap, gap):
    results = treeheap.read(gap)
    runs, comparisons, audits, curves = map(
        results["tables"].get, ("runs", "comparisons", "audits", "training")
    )
    assert [run["model"] for run in runs] == [
        *("tree_chain", "tree_chain", "tree", "tree", "transformer", "transformer", "chain", "kneser_ney")
    ]
    assert {run["split"] for run in runs} == {"dev"} and not (gap / "sealed_openings.log").exists()
    assert len({run["tokens"] for run in runs}) == 1 and all(run["reload_exact"] for run in runs)
    size, nll = (
        {run["model"]: mean_of(runs, key, model=run["model"]) for run in runs}
        for key in ("parameters", "nll")
    )
    assert size["transformer"] == pytest.approx(size["tree"], rel=0.05)
    assert nll["tree_chain"] < min(nll["tree"], nll["chain"]) + 1e-4
    for row in select(comparisons, measure="nll"):
        assert row["mean"] == pytest.approx(nll[row["against"]] - nll[row["model"]], abs=1e-5)
        assert row["low"] < row["mean"] < row["high"]
    for model in ("tree", "transformer"):
        own = {row["audit"]: row for row in select(audits, model=model, seed=1)}
        kept = min(row["dev_nll"] for row in select(curves, model=model, seed=1))
        assert own["intact"]["nll"] == pytest.approx(kept, abs=1e-6)
        assert min(own[name]["damage"] for name in ("shuffled_states", "reversed_order")) > 0.02
    levels = [row for row in select(audits, model="tree", seed=1) if row["audit"].startswith("levels_up")]
    assert levels[-1]["damage"] == pytest.approx(0, abs=1e-6) != levels[0]["damage"]
    assert any((gap / "tensorboard").rglob("*tfevents*"))


def test_the_gaps_are_calibrations_events_also_beside_unknown_characters(
    treeheap, records, sentences, tmp_path
):
    lines = [" ".join(line.split()[:6]) for line in sentences]
    lines[::20] = [f"{chr(0x4E00 + at)} {line}" for at, line in enumerate(lines[::20])]
    (tmp_path / "short.txt").write_text("\n".join(lines), "utf-8")
    shared = f"--corpus={tmp_path / 'short.txt'}", "--max_tokens=96"
    gap, calibration = tmp_path / "gap", tmp_path / "calibration"
    (run, _) = treeheap.results("sentence", gap, *shared, "--models=kneser_ney,chain")["tables"]["runs"]
    treeheap.results(
        "calibration", calibration, *shared, "--readers=kneser_ney,chain", "--chain_controls=none"
    )
    assert run["unknown"] >= 75
    for name in ("kneser_ney", "chain"):
        nll, _ = records("compare", f"{gap},{calibration}", f"--model={name}")
        assert (nll["low"], nll["high"]) == pytest.approx((0, 0), abs=1e-4)


def test_a_stored_tree_gives_the_references_posterior_beside_another_gap(gap):
    model = treeheap_jax.load(gap, "tree-seed1")
    network, ranks = model.stored.model, np.argsort(model.stored.token_ids)
    the, of = (ranks[model.tokenizer.encode(word)].item() for word in ("the", "of"))
    line = [len(ranks), the, network.unknown, of, the, network.unknown, len(ranks)]
    logits = reference.tree_logits(
        network.variables["params"], line, "gap", network.module.heads, network.module.reach
    )
    gaps = model.fill("the ____ of the ____", top=3)["gaps"]
    for candidates, p in zip(gaps, special.softmax(logits[[2, 5], :96], 1), strict=True):
        assert [one["token"] for one in candidates] == [model.stored.tokens[i] for i in np.argsort(-p)[:3]]
        assert [one["probability"] for one in candidates] == pytest.approx(np.sort(p)[::-1][:3], abs=1e-5)


@pytest.mark.parametrize("task", ["gap", "next"])
def test_score_repeats_the_runs_nll_for_every_model(treeheap, gap, writer, sentences, task):
    workdir = gap if task == "gap" else writer
    tokenizer = treeheap_jax.load(workdir).tokenizer
    training = {tuple(tokenizer.encode(line)[:14]) for at, line in enumerate(sentences) if at % 5}
    dev = [line for line in sentences[::10] if tuple(tokenizer.encode(line)[:14]) not in training]
    for run in treeheap.read(workdir)["tables"]["runs"]:
        lines = treeheap_jax.load(workdir, run["checkpoint"]).score(dev, max_tokens=14)
        events, total = (sum(line[key] for line in lines) for key in ("events", "events_nll"))
        assert (events, total / events) == (run["tokens"], pytest.approx(run["nll"], abs=1e-5))
    assert treeheap("verify", workdir, "--bitwise").status == 0


@pytest.mark.parametrize(
    ("flags", "models"),
    [
        (("--seeds=1", "--events=100000", "--models=tree_chain,kneser_ney"), 4),
        ((NEXT, "--models=transformer,kneser_ney"), 2),
    ],
    ids=["gap", "next"],
)
def test_sealed_lines_change_no_model(treeheap, gap, writer, tmp_path, with_lines_changed, flags, models):
    before = treeheap.read(writer if NEXT in flags else gap)
    after = treeheap.results(
        "sentence", tmp_path, *flags, with_lines_changed(5), "--open_sealed", "--noaudits"
    )
    assert len(after["checkpoints"]) == models
    assert after["checkpoints"].items() <= before["checkpoints"].items()
    nll = {run["checkpoint"]: run["nll"] for run in before["tables"]["runs"]}
    assert all(run["nll"] == nll[run["checkpoint"]] for run in select(after["tables"]["runs"], split="dev"))
    assert len(select(after["tables"]["runs"], split="sealed")) == len(after["checkpoints"])
    assert len((tmp_path / "sealed_openings.log").read_text().splitlines()) == 1


def test_long_unknown_and_repeated_lines_are_counted_and_the_sample_is_the_curves(treeheap, tmp_path, rng):
    def line(words):
        return " ".join(f"w{n}" for n in rng.integers(20, size=words))

    training = [line(120), *(line(9) for _ in range(30))]
    dev = [f"{line(60)} zebra {line(60)}", training[3], "zebra", line(5)]
    for name, lines in (("train", training), ("dev", dev)):
        (tmp_path / f"{name}.txt").write_text("\n".join(lines))
    flags = [
        f"--corpus={tmp_path / 'train.txt'}",
        f"--dev_corpus={tmp_path / 'dev.txt'}",
        "--tokenizer=words",
    ]
    small = NEXT, "--models=lstm,kneser_ney", "--dim=8", "--layers=1", "--epochs=2", "--noaudits"
    flags.append("--audit_tokens=60")
    outcome = treeheap.exactly("sentence", f"--workdir={tmp_path / 'run'}", "--cache_dir=", *flags, *small)
    assert outcome.status == 0, outcome.err
    tables = treeheap.read(tmp_path / "run")["tables"]
    lstm, lowest = tables["runs"][0], min(row["dev_nll"] for row in tables["training"])
    assert lstm["sample_nll"] == pytest.approx(lowest, abs=1e-5) != lstm["nll"]
    for run in tables["runs"]:
        assert (run["tokens"], run["unknown"], run["new_tokens"]) == (120 + 9 + 5 + 4, 2, 120 + 5 + 3)
        model = treeheap_jax.load(tmp_path / "run", run["checkpoint"])
        new = model.score([dev[0], *dev[2:]])
        assert sum(one["nll"] for one in new) / 128 == pytest.approx(run["new_nll"], abs=1e-5)
        with pytest.raises(InputError, match="8,193 tokens.* at most 8,192"):
            model.score(line(8_193))


def test_seeds_under_one_vmap_are_those_trained_alone(treeheap, gap, tmp_path):
    flags = "--seeds=1,2,3,4", "--seed_group=4", "--events=100000", TREE, "--noaudits"
    results = treeheap.results("sentence", tmp_path, *flags)
    runs, alone = results["tables"]["runs"], treeheap.read(gap)["tables"]["runs"]
    assert results["data"]["seed_group"] == 4 and len({run["state_sha256"] for run in runs}) == 4
    for seed in (1, 2):
        wanted = mean_of(alone, "nll", model="tree", seed=seed)
        assert mean_of(runs, "nll", seed=seed) == pytest.approx(wanted, abs=1e-3)


def test_a_sweep_ranks_its_trials_and_a_report_draws_the_runs(treeheap, gap, writer, tmp_path):
    results = treeheap.results(
        "sweep sentence", tmp_path / "sweep", NEXT, TREE, "--noaudits", "--over=learning_rate=1e-6,0.02"
    )
    nll = {row["learning_rate"]: row["nll"] for row in results["tables"]["trials"]}
    assert nll[0.02] == pytest.approx(mean_of(treeheap.read(writer)["tables"]["runs"], "nll", model="tree"))
    assert nll[0.02] < nll[1e-6] - 0.1
    assert treeheap("report", f"{gap},{writer}", f"--output={tmp_path / 'a.html'}").status == 0
    assert "shuffled_upper_states" in (tmp_path / "a.html").read_text("utf-8")


def test_predict_shows_each_resolution_and_ends_at_the_posterior(treeheap, gap, records):
    text = "--text=the people of the ____ States and of the world"
    outcome = treeheap("predict", gap, text)
    ((best, *_),) = records("predict", gap, text)[0]["gaps"]
    steps = outcome.out.split("by resolution")[1].strip().splitlines()
    assert "tree_chain" in outcome.out and "spans of 4 and more" in outcome.out and "every level" in steps[-2]
    assert f"{best['token']} {best['probability']:.2f}" in steps[-1]
    for other in ("transformer", "chain"):
        assert treeheap("predict", gap, text, f"--model={other}").status == 0


def test_a_tokens_vector_depends_on_its_sentence_and_a_sentences_on_its_order(gap, records):
    model, texts = treeheap_jax.load(gap), ["the state of the people", "the people of the state"]
    first, second = model.embed(texts, per_token=True)
    assert first["tokens"][0] == second["tokens"][0] and (first["vectors"][0] != second["vectors"][0]).any()
    both = model.embed(texts)
    assert np.abs(both[0] - both[1]).max() > 1e-3 and (model.embed(texts[1]) == both[1]).all()
    found = records("embed", gap, f"--text={texts[0]}", "--per_token")
    assert [one["text"] for one in found] == first["tokens"]
    np.testing.assert_allclose([one["vector"] for one in found], first["vectors"], atol=1e-6)
    assert len(records("embed", gap)) == 96 and len(model.neighbours("the", top=3)) == 3


@pytest.mark.parametrize("name", ["tree", "transformer", "kneser_ney"])
def test_generate_follows_its_seed_and_at_temperature_0_the_likeliest_token(writer, records, name):
    model = treeheap_jax.load(writer, name)
    lines = model.generate("We ☃ the", count=4, seed=1, max_tokens=8)
    assert all(line.startswith("We ☃ the") for line in lines) and len(set(lines)) > 1
    assert lines != model.generate("We ☃ the", count=4, seed=2, max_tokens=8)
    flags = f"--model={name}", "--text=We ☃ the", "--count=2", "--seed=1", "--max_tokens=8"
    assert records("generate", writer, *flags) == [{"text": line} for line in lines[:2]]
    ((best,),) = model.fill("It is of ____", top=1)["gaps"]
    wanted = "It is of" + best["token"].replace("▁", " ").removeprefix("</s>")
    assert model.generate("It is of", temperature=0, max_tokens=1) == wanted


def test_a_model_says_which_run_gives_what_it_lacks(treeheap, gap, writer):
    assert "`treeheap sentence` with `task=next`" in treeheap("generate", gap).err
    assert "treeheap sentence" in treeheap("generate", treeheap.finished("posterior")).err
    assert "counts n-grams" in treeheap("embed", writer, "--text=the", "--model=kneser_ney").err
    assert "--top_p" in treeheap("generate", writer, "--top_p=2").err


def test_the_trees_example_is_what_its_checkpoint_gives_for_that_sentence(treeheap, gap, sentences):
    tables, model = treeheap.read(gap)["tables"], treeheap_jax.load(gap, "tree-seed1")
    example, tokens, (line,) = (
        tables["example"],
        tables["example_tokens"],
        distinct(tables["example"], "line"),
    )
    ids, (hidden,) = model.tokenizer.encode(sentences[line])[:14], select(tokens, is_hidden=True)
    assert [row["token"] for row in tokens] == ["</s>", *(model.tokenizer.pieces[i] for i in ids), "</s>"]
    stages = model.filler.by_resolution(with_gap(model.tokenizer, ids, hidden["place"] - 1))
    assert line % 10 == 0 and distinct(example, "depth") == list(range(len(stages) + 1))
    for depth, (log_q,) in enumerate(stages.values(), 1):
        ranked = model.filler.candidates(log_q, len(log_q))
        rows = select(example, depth=depth)
        assert [row["rank"] for row in rows[:4]] == [1, 2, 3, 4]
        assert [row["token"] for row in select(rows, is_hidden=True)] == [hidden["token"]]
        for row in rows:
            assert ranked[row["rank"] - 1] == {
                "token": row["token"],
                "probability": pytest.approx(row["probability"], abs=1e-5),
            }

    sizes = level_sizes(len(tokens))[:-1]
    plan = frontier(tuple(sizes), model.stored.model.module.reach, True)
    read = set(plan.nodes[0, plan.reads[0, hidden["place"]]])
    for row in tokens:
        levels = [
            level for level in range(len(sizes)) if sum(sizes[:level]) + (row["place"] >> level) in read
        ]
        assert row["read_to"] == (len(sizes) - min(levels) if levels else None)
    assert (gap / "idea.pdf").exists()


def test_each_filled_sample_is_what_fill_gives(treeheap, gap, sentences):
    tables = treeheap.read(gap)["tables"]
    samples = tables["samples"]
    assert distinct(samples, "model") == distinct(tables["runs"], "model") and len(samples) == 8 * 5
    for row in samples:
        whole = row["prompt"].replace("____", row["reference"].lstrip("▁"))
        assert row["line"] % 10 == 0 and sentences[row["line"]].startswith(whole)
    for run in (run for run in tables["runs"] if run["seed"] != 2):
        own = select(samples, model=run["model"], seed=run["seed"])
        filled = treeheap_jax.load(gap, run["checkpoint"]).fill([row["prompt"] for row in own], top=1)
        assert [one["gaps"][0][0] for one in filled] == [
            {"token": row["output"], "probability": pytest.approx(row["probability"], abs=1e-4)}
            for row in own
        ]


def test_each_written_sample_is_what_generate_gives(treeheap, writer, sentences):
    results = treeheap.read(writer)
    tables, options = (
        results["tables"],
        {"temperature": 0.8, "max_tokens": 30, "seed": results["flags"]["seed"]},
    )
    assert not tables["example"] and not (writer / "idea.png").exists()
    for run in tables["runs"]:
        own = select(tables["samples"], model=run["model"])
        written = treeheap_jax.load(writer, run["checkpoint"]).generate(
            [row["prompt"] for row in own], **options
        )
        assert len(own) == 8 and written == [row["output"] for row in own]
        for row in own:
            assert row["line"] % 10 == 0 and sentences[row["line"]].startswith(row["reference"])
            assert row["reference"].startswith(row["prompt"])
