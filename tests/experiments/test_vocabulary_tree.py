"""`sentence` with the vocabulary's tree in its embedding and its output, and joined with `chain`."""

import jax
import numpy as np
import pytest

import treeheap_jax
from treeheap_experiments.output.rows import select
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import Execution, SentenceConfig
from treeheap_jax.experiments.networks.line_task import LineTask
from treeheap_jax.experiments.networks.training import _job
from treeheap_jax.experiments.prepare import read_text
from treeheap_jax.reference import sentence as reference

NEXT, TREE, PATHS = "--task=next", "--models=tree", ("--embedding=path", "--output_layer=path", "--noaudits")
TEXT = "We must ____ the people."
slow = pytest.mark.slow


@pytest.fixture
def on_paths(treeheap):
    return treeheap.finished("sentence", NEXT, "--models=tree_chain,transformer_chain", *PATHS)


def task_of(corpus, cache_dir, **settings):
    config = SentenceConfig(
        corpus=corpus, task="next", pieces=200, dim=8, heads=2, layers=1, embedding="path", **settings
    )
    return LineTask.prepare(config, read_text(config, Execution(cache_dir=str(cache_dir))))


@pytest.mark.parametrize("tree", ["information", "random", "huffman", "flat", "spectral"])
def test_no_tree_count_or_embedding_has_seen_dev_or_sealed_lines(
    corpus_file, cache_dir, with_lines_changed, tree
):
    def first_weights(corpus):
        task = task_of(corpus, cache_dir, tree=tree, output_layer="flat" if tree == "flat" else "path")
        job = _job(task, "tree")
        return jax.tree.leaves(job.initial_variables(0, job.trainer.blank_variables(*job.example)))

    usual = first_weights(corpus_file)
    for residue in (0, 5, 1):
        changed = first_weights(with_lines_changed(residue).removeprefix("--corpus="))
        assert all(map(np.array_equal, usual, changed)) == (residue != 1)


def test_the_controls_differ_from_the_tree_in_one_thing(corpus_file, cache_dir):
    def classes(**settings):
        ancestors = task_of(corpus_file, cache_dir, **settings).trees.ancestors
        return ancestors["rows"][ancestors["lineage"]].T

    def is_nested(rows):
        return len(np.unique(rows[:4], axis=1).T) == len(np.unique(rows[3]))

    learned, random, flat = (classes(tree=tree) for tree in ("information", "random", "flat"))
    assert learned.shape == flat.shape and is_nested(learned) and is_nested(random) and not is_nested(flat)
    assert (np.sort(learned) == np.sort(random)).all() and (learned != random).any()
    identities = {
        task_of(corpus_file, cache_dir, tree="random", seed=seed).identity("tree") for seed in (0, 1)
    }
    assert len(identities) == 2


def test_a_tree_file_is_the_top_of_the_vocabularys_tree(corpus_file, cache_dir, tmp_path):
    (tmp_path / "tree.tsv").write_text("0\tthe\n10\tof\n11\tand\n")
    task = task_of(corpus_file, cache_dir, tree=tmp_path / "tree.tsv", output_layer="path")
    ranks = [task.vocabulary.ranks[task.text.tokenizer.encode(word)[0]] for word in ("the", "of", "and")]
    assert task.trees.chosen.bins(2)[ranks].tolist() == [0, 2, 3]
    assert len(np.unique(task.trees.paths.splits)) == task.symbols - 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tree": "flat", "output_layer": "path"}, "no paths"),
        ({"models": ["scan_chain"]}, "task=next"),
        ({"models": ["chain_chain"]}, "lstm_chain"),
    ],
)
def test_what_does_not_go_together_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        SentenceConfig(**settings)


@slow
def test_any_network_joins_chain_from_left_to_right_and_the_product_beats_its_parts(treeheap, on_paths):
    results = treeheap.read(on_paths)
    nll = {row["model"]: row["nll"] for row in results["tables"]["runs"]}
    assert list(nll) == ["tree_chain", "transformer_chain", "tree", "transformer", "chain"]
    assert all(nll[f"{name}_chain"] < min(nll[name], nll["chain"]) + 1e-4 for name in ("tree", "transformer"))
    assert "beats_transformer_chain" not in results["claims"] and treeheap("verify", on_paths).status == 0


@slow
@pytest.mark.parametrize("name", ["tree", "chain", "transformer_chain"])
def test_a_stored_model_scores_fills_and_writes_by_one_posterior(on_paths, name):
    model = treeheap_jax.load(on_paths, name)
    (every,) = model.fill("It is of ____", top=10_000)["gaps"]
    probability = {listed["token"]: listed["probability"] for listed in every}
    assert sum(listed["probability"] for listed in every) == pytest.approx(1, abs=1e-4)
    the = model.score("It is of the", per_token=True)["per_token"][-2]
    assert the["nll"] == pytest.approx(-np.log(probability["▁the"]), abs=1e-4)
    wanted = "It is of" + every[0]["token"].replace("▁", " ").removeprefix("</s>")
    assert model.generate("It is of", temperature=0, max_tokens=1) == wanted


@slow
def test_predict_narrows_down_the_tree_to_the_likeliest_token(treeheap, on_paths):
    model = treeheap_jax.load(on_paths, "tree")
    ((best,),), (steps,) = model.fill(TEXT, top=1)["gaps"], model.filler.down_the_tree(TEXT)
    sizes = [int(np.isfinite(log_q).sum()) for log_q in steps.values()]
    assert sizes == sorted(set(sizes), reverse=True) and (sizes[0], sizes[-1]) == (
        len(model.filler.tokens),
        1,
    )
    last = treeheap("predict", on_paths, f"--text={TEXT}", "--model=tree").out.strip().splitlines()[-1]
    assert f"1 of the tokens, with {best['probability']:.2f}" in last and last.endswith(
        f"{best['token']} 1.00"
    )


@slow
def test_documents_are_scored_by_a_network_though_a_product_is_best(treeheap, on_paths):
    assert "_chain" in treeheap_jax.load(on_paths).name
    outcome = treeheap("score", on_paths, "--text=We must go.", "--documents=files", "--context=16")
    assert outcome.status == 0 and "chain" not in outcome.err, outcome.err


@slow
def test_a_path_output_trains_further_and_is_probed_on_text_with_other_ranks(
    treeheap, on_paths, sentences, tmp_path
):
    (tmp_path / "other.txt").write_text("\n".join(sentences[:300]), encoding="utf-8")
    flags = (
        f"--init_from={on_paths}",
        f"--corpus={tmp_path / 'other.txt'}",
        "--learning_rate=1e-9",
        "--noaudits",
    )
    treeheap.results("sentence", tmp_path / "run", TREE, "--epochs=1", *flags)
    before, after = (treeheap_jax.load(run, "tree") for run in (on_paths, tmp_path / "run"))
    assert before.stored.tokens != after.stored.tokens
    assert after.score(sentences[1])["nll"] == pytest.approx(before.score(sentences[1])["nll"], rel=1e-5)
    (tmp_path / "rows.tsv").write_text(
        "".join(f"{s[:40]}\t{'xy'[len(s) % 2]}\n" for s in sentences[:100]), "utf-8"
    )
    outcome = treeheap.exactly(
        "probe",
        flags[0],
        f"--corpus={tmp_path / 'rows.tsv'}",
        TREE,
        "--steps=2",
        f"--workdir={tmp_path / 'probe'}",
    )
    assert outcome.status == 0, outcome.err


@slow
@pytest.mark.parametrize(
    "flags",
    [("--max_tokens=14",), (NEXT, "--documents=blank_lines", "--context=16")],
    ids=["gap", "documents"],
)
def test_both_paths_learn_on_gaps_and_on_documents(treeheap, sentences, tmp_path, flags):
    (tmp_path / "text.txt").write_text("\n\n".join(sentences), encoding="utf-8")
    flags = TREE, *PATHS, f"--corpus={tmp_path / 'text.txt'}", "--steps=40", *flags
    small = [flag for flag in treeheap.arguments("sentence", tmp_path / "run") if "max_tokens" not in flag]
    assert treeheap.exactly(*small, *flags).status == 0
    tables = treeheap.read(tmp_path / "run")["tables"]
    assert tables["training"][-1]["dev_nll"] < tables["training"][0]["dev_nll"]
    assert tables["runs"][0]["sample_nll"] == pytest.approx(
        min(row["dev_nll"] for row in tables["training"]), abs=1e-4
    )
    (every,) = treeheap_jax.load(tmp_path / "run").fill(TEXT, top=10_000)["gaps"]
    assert sum(listed["probability"] for listed in every) == pytest.approx(1, abs=1e-4)


@slow
def test_a_sentences_nodes_are_the_references_pyramid(treeheap, on_paths):
    model, text = treeheap_jax.load(on_paths, "tree_chain"), "We must cut the deficit."
    nodes, ids = model.nodes(text), model.tokenizer.encode(text)
    weights, end = (
        jax.tree.map(np.float64, model.stored.model.network.variables["params"]),
        len(model.stored.tokens),
    )
    line = [end, *np.argsort(model.stored.token_ids)[ids].tolist(), end]
    expected = reference._fold(weights["fold"], reference._leaves(weights, line), "cell")
    assert [(node["level"], node["mass"]) for node in nodes] == [(node.level, node.mass) for node in expected]
    np.testing.assert_allclose(
        [node["vector"] for node in nodes], [node.state for node in expected], atol=1e-4
    )
    assert all(node["end"] - node["start"] == node["mass"] for node in nodes) and nodes[-1]["span"] == text
    assert "".join(node["span"] for node in select(nodes, level=1)).replace(" ", "") == text.replace(" ", "")
    assert model.nodes(["", text])[0] == []
    for other in ("transformer", "chain"):
        with pytest.raises(InputError, match="tree"):
            treeheap_jax.load(on_paths, other).nodes(text)
