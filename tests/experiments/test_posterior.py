import csv

import numpy as np
import pytest

from treeheap_experiments import catalog
from treeheap_experiments.output.rows import distinct, mean_of, select
from treeheap_jax.data.events import collect_events
from treeheap_jax.reference import posterior as slow
from treeheap_jax.storage import checkpoints


@pytest.mark.parametrize(
    ("alpha", "window"),
    [(0.05, 4), *(pytest.param(*pair, marks=pytest.mark.slow) for pair in ((0.001, 2), (3.0, 4)))],
)
def test_scores_are_those_of_the_reference_on_real_text(treeheap, tmp_path, text, vocabulary, alpha, window):
    treeheap.results("posterior", workdir := tmp_path, f"--alpha={alpha}", f"--window={window}")
    results, leaves = (
        treeheap.read(workdir),
        checkpoints.load(workdir / "checkpoints/posterior").arrays["leaves"],
    )
    lines = np.split(vocabulary.ranks[text.corpus.tokens], np.cumsum(text.corpus.lengths, dtype=int)[:-1])
    counts = slow.count_pairs(
        [line.tolist() for number, line in enumerate(lines) if number % 10], 96, 64, window
    )
    events, eligible = collect_events(text.corpus, vocabulary, 300, window=window)
    assert (results["data"]["train_pairs"], results["data"]["eligible_events"]) == (counts.sum(), eligible)
    rows = [row for row in results["tables"]["scores"] if row["arm"] != "random"]
    assert len(rows) == 6 * 3
    for row in rows:
        table, bins = counts, events.contexts[:, : row["contexts"]]
        if row["arm"] == "learned":
            table, bins = slow.bin_counts(counts, leaves, 16), leaves[bins] * row["bins"] // 16
        log_q = slow.log_posterior(
            slow.log_prior(counts), slow.log_conditionals(table, row["bins"], alpha), bins
        )
        expected = slow.summary(slow.scores(log_q, events.gold))
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-4)


def test_margins_and_claims_follow_from_the_scores(treeheap):
    results = treeheap.read(treeheap.finished("posterior"))
    scores, margins = results["tables"]["scores"], results["tables"]["margins"]
    assert len(margins) == 5 * 3 * 2
    for row in margins:
        same = select(scores, bins=row["bins"], contexts=row["contexts"])
        gap = mean_of(same, "nll", arm="random") - mean_of(same, "nll", arm="learned")
        assert row["mean"] == pytest.approx(gap, abs=1e-5)
        assert row["low"] < row["mean"] < row["high"] if row["bins"] > 1 else row["low"] == row["high"] == 0
    (row,) = select(margins, bins=16, contexts=4, unit="line")
    assert results["claims"]["margin_at_16"]["holds"] == (row["mean"] >= 0.02 and row["low"] > 0)


def test_csv_files_hold_the_tables(treeheap):
    workdir = treeheap.finished("posterior")
    for name, rows in treeheap.read(workdir)["tables"].items():
        with (workdir / f"{name}.csv").open(newline="", encoding="utf-8") as stream:
            expected = [{k: "" if v is None else str(v) for k, v in row.items()} for row in rows]
            assert list(csv.DictReader(stream)) == expected


def test_a_changed_heldout_line_changes_nothing_trained(treeheap, tmp_path, with_lines_changed):
    workdir = treeheap.finished("posterior")
    before, after = treeheap.read(workdir), treeheap.results("posterior", tmp_path, with_lines_changed(0))
    assert after["tables"]["scores"] != before["tables"]["scores"]
    assert after["checkpoints"] == before["checkpoints"]
    for name in ("tree.tsv", "tokenizer.model"):
        assert (tmp_path / name).read_bytes() == (workdir / name).read_bytes()


def test_a_runs_tree_and_tokenizer_can_be_given_to_another(treeheap, tmp_path):
    first = treeheap.finished("posterior")
    given = f"--tree={first / 'tree.tsv'}", f"--tokenizer={first / 'tokenizer.model'}"
    assert treeheap.results("posterior", tmp_path, *given)["tables"] == treeheap.read(first)["tables"]


@pytest.mark.slow
def test_flags_txt_repeats_a_run_from_another_directory(treeheap, tmp_path, monkeypatch, sentences):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "my, text.tsv").write_text(
        "".join(f"x\t{line}\n" for line in ["The Text", *sentences]), "utf-8"
    )
    monkeypatch.chdir(tmp_path)
    flags = '--corpus="my, text.tsv"', "--column=the text", "--dedupe", "--seed=5", "--tree=information"
    first = treeheap.results("posterior", tmp_path / "first", *flags)
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert treeheap.exactly("posterior", "--flagfile=../first/flags.txt", "--cache_dir=").status == 0
    second = treeheap.read(tmp_path / "elsewhere/runs/posterior")
    assert [second[key] for key in ("flags", "data", "tables")] == [
        first[key] for key in ("flags", "data", "tables")
    ]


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
            len(set(leaves[events.contexts[row]])) > 1,
            is_right,
            last[row, gold] / first[row, gold],
        )

    best = max(range(300), key=merit)
    assert distinct(tables["example"], "line") == [events.line[best]] and events.line[best] % 10 == 0
    assert tables["example"][0]["chosen_from"] == sum(merit(row)[:4] == merit(best)[:4] for row in range(300))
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
    assert "picked because it went best" in catalog.experiment("posterior").draw(tables)["idea"].caption
