"""The example and the samples that a run stores are what its models give on real dev lines."""

import numpy as np
import pytest

import treeheap_jax
from treeheap_experiments import figures
from treeheap_experiments.output.rows import distinct, select
from treeheap_jax.data.events import collect_events
from treeheap_jax.reference import posterior as slow
from treeheap_jax.sentence.frontier import frontier, level_sizes
from treeheap_jax.storage import checkpoints
from treeheap_jax.text.gaps import with_gap


def assert_candidates(rows, p, names, hidden):
    """They are the four likeliest tokens and the hidden one."""
    order = [names[rank] for rank in np.argsort(-p, kind="stable")]
    assert [row["token"] for row in rows] == list(dict.fromkeys([*order[:4], hidden]))
    for row in rows:
        assert (row["rank"], row["is_hidden"]) == (order.index(row["token"]) + 1, row["token"] == hidden)
        assert row["probability"] == pytest.approx(p[names.index(row["token"])], abs=1e-5)


def test_the_posteriors_example_is_the_references_on_the_best_dev_gap(treeheap, text, vocabulary):
    tables = treeheap.read(workdir := treeheap.finished("posterior"))["tables"]
    leaves = checkpoints.load(workdir / "checkpoints/posterior").arrays["leaves"]
    names = [text.tokenizer.pieces[i] for i in vocabulary.ids]
    lines = np.split(vocabulary.ranks[text.corpus.tokens], np.cumsum(text.corpus.lengths, dtype=int)[:-1])
    counts = slow.count_pairs([line.tolist() for number, line in enumerate(lines) if number % 10], 96, 64)
    events, _ = collect_events(text.corpus, vocabulary, 300)

    def posteriors(depth):
        table = slow.log_conditionals(slow.bin_counts(counts, leaves, 16), 2**depth)
        return np.exp(slow.log_posterior(slow.log_prior(counts), table, leaves[events.contexts] >> 4 - depth))

    first, last = posteriors(0), posteriors(4)

    def merit(row):
        gold, name = events.gold[row], names[events.gold[row]]
        is_short, is_right = 6 <= len(lines[events.line[row]]) <= 14, last[row].argmax() == gold
        return (
            is_short,
            name.strip("▁").isalpha(),
            name[0] == "▁",
            is_right,
            last[row, gold] / first[row, gold],
        )

    best = max(range(300), key=merit)
    assert distinct(tables["example"], "line") == [events.line[best]] and events.line[best] % 10 == 0
    assert tables["example"][0]["chosen_from"] == sum(merit(row)[:3] == merit(best)[:3] for row in range(300))
    hidden, tokens = names[events.gold[best]], tables["example_tokens"]
    for depth in range(5):
        assert_candidates(select(tables["example"], depth=depth), posteriors(depth)[best], names, hidden)

    assert all(row["token"] == names[lines[events.line[best]][row["place"]]] for row in tokens)
    assert [row["token"] for row in select(tokens, is_hidden=True)] == [hidden]
    clues = select(tokens, read_to=4)
    assert sorted(names.index(row["token"]) for row in clues) == sorted(events.contexts[best])
    paths = {names[rank]: f"{leaf:04b}" for rank, leaf in enumerate(leaves)}
    for row in clues:
        assert {paths[name] for name in [row["token"], *row["alike"].split()]} == {row["path"]}
        sizes = [sum(path[:depth] == row["path"][:depth] for path in paths.values()) for depth in range(5)]
        assert row["sizes"].split() == [*map(str, sizes)]
    assert "picked because it went best" in figures.draw("posterior", tables)["idea"].caption


@pytest.fixture
def gap(treeheap):
    return treeheap.finished("sentence", "--seeds=1,2", "--events=100000")


@pytest.mark.slow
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
        assert_candidates(select(example, depth=depth), np.exp(log_q), model.stored.tokens, hidden["token"])

    sizes = level_sizes(len(tokens))[:-1]
    plan = frontier(tuple(sizes), model.stored.model.module.reach, True)
    read = set(plan.nodes[0, plan.reads[0, hidden["place"]]])
    for row in tokens:
        levels = [
            level for level in range(len(sizes)) if sum(sizes[:level]) + (row["place"] >> level) in read
        ]
        assert row["read_to"] == (len(sizes) - min(levels) if levels else None)
    assert (gap / "idea.pdf").exists()


@pytest.mark.slow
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


@pytest.mark.slow
def test_each_written_sample_is_what_generate_gives(treeheap, sentences):
    results = treeheap.read(workdir := treeheap.finished("sentence", "--task=next"))
    tables, options = (
        results["tables"],
        {"temperature": 0.8, "max_tokens": 30, "seed": results["flags"]["seed"]},
    )
    assert not tables["example"] and not (workdir / "idea.png").exists()
    for run in tables["runs"]:
        own = select(tables["samples"], model=run["model"])
        written = treeheap_jax.load(workdir, run["checkpoint"]).generate(
            [row["prompt"] for row in own], **options
        )
        assert len(own) == 8 and written == [row["output"] for row in own]
        for row in own:
            assert row["line"] % 10 == 0 and sentences[row["line"]].startswith(row["reference"])
            assert row["reference"].startswith(row["prompt"])


@pytest.mark.slow
def test_the_nll_on_the_sample_is_the_lowest_point_of_the_learning_curve(treeheap, tmp_path):
    flags = "--task=next", "--models=tree", "--audit_tokens=200", "--noaudits"
    tables = treeheap.results("sentence", tmp_path, *flags)["tables"]
    (run,), lowest = tables["runs"], min(row["dev_nll"] for row in tables["training"])
    assert run["sample_nll"] == pytest.approx(lowest, abs=1e-5) != run["nll"]
