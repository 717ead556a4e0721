"""`concepts`, on text with planted classes, on the same words shuffled, and on real text."""

import html
import re

import numpy as np
import pytest
from sklearn import metrics

from treeheap_experiments.output.rows import select
from treeheap_jax.data.corpus import UNSEALED
from treeheap_jax.experiments import ConceptsConfig, concepts
from treeheap_jax.trees.files import parse_tree

CLASSES, WORDS = "abcdefgh", 12
SIZES = "--tokenizer=words", "--target_vocab=96", "--context_vocab=96", "--depth=5", "--resamples=200"
LABELS = {f"{name}{number}": name.upper() for name in CLASSES for number in range(WORDS)}


def planted(path, shuffled=False, seed=0):
    """Writes a Markov chain over eight classes, each of which emits its twelve words by Zipf's law."""
    rng, odds = np.random.default_rng(seed), 1 / np.arange(2, 2 + WORDS)
    ends, classes = rng.dirichlet(np.full(8, 0.5), 8).cumsum(1), [rng.integers(8, size=3_000)]
    for _ in range(11):
        classes.append((rng.random((3_000, 1)) > ends[classes[-1], :-1]).sum(1))
    words = np.array(list(LABELS))[
        WORDS * np.array(classes).T + rng.choice(WORDS, (3_000, 12), p=odds / odds.sum())
    ]
    words = rng.permutation(words.ravel()).reshape(words.shape) if shuffled else words
    path.write_text("\n".join(map(" ".join, words)))
    return f"--corpus={path}"


@pytest.fixture(scope="module")
def found(treeheap, tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    labels = {word: "<i>$A" if label == "A" else label for word, label in LABELS.items()}
    (folder / "labels.tsv").write_text("".join(f"{word}\t{label}\n" for word, label in labels.items()))
    flags = planted(folder / "text.txt"), f"--labels={folder / 'labels.tsv'}", *SIZES
    treeheap.results("concepts", folder / "run", *flags, draw=True)
    return folder / "run"


def test_each_planted_class_is_a_concept_and_no_part_of_one_is(treeheap, found):
    nodes = treeheap.read(found)["tables"]["nodes"]
    whole = select(nodes, size=WORDS, purity=1.0)
    assert len({row["label"] for row in whole}) == len(CLASSES) and all(row["concept"] for row in whole)
    assert all(
        row["stability"] > 0.9 and row["null_stability"] < 0.5 and 0 < row["low"] < row["gain"]
        for row in whole
    )
    parts = [row for row in nodes if row["size"] < WORDS]
    assert len(parts) > 20 and not any(row["concept"] for row in parts)


@pytest.mark.parametrize(("tree", "seed"), [("information", 0), ("information", 1), ("spectral", 2)])
def test_on_shuffled_words_at_most_one_node_in_twenty_is_marked(treeheap, tmp_path, tree, seed):
    corpus = planted(tmp_path / "text.txt", shuffled=True, seed=seed)
    nodes = treeheap.results("concepts", tmp_path / "run", corpus, *SIZES, f"--tree={tree}")["tables"][
        "nodes"
    ]
    assert len(nodes) > 40 and "label" not in nodes[0]
    for test in ("gathers", "gains", "concept"):
        assert np.mean([row[test] for row in nodes]) <= 0.05


def test_the_agreement_at_each_depth_is_scikit_learns(treeheap, found):
    paths, rows = parse_tree(found / "tree.tsv"), treeheap.read(found)["tables"]["agreement"]
    assert [row["depth"] for row in rows] == [1, 2, 3, 4, 5]
    for row in rows:
        pair = list(LABELS.values()), [paths[word][0][: row["depth"]] for word in LABELS]
        assert row["adjusted_rand"] == pytest.approx(metrics.adjusted_rand_score(*pair))
        assert row["v_measure"] == pytest.approx(metrics.v_measure_score(*pair))
        assert row["adjusted_mutual_information"] == pytest.approx(metrics.adjusted_mutual_info_score(*pair))


def test_a_gain_is_near_the_information_that_the_chain_puts_into_a_split(treeheap, found):
    """The neighbour's class says all that the neighbour can, so a count of class pairs is independent."""
    sides = {word: bits[0] for word, (bits, _) in parse_tree(found / "tree.tsv").items()}
    lines = [line.split() for line in (found.parent / "text.txt").read_text().splitlines()[::10]]
    pairs = [
        (sides[a], f"{at}{b[0]}")
        for line in lines
        for at in (1, -1)
        for a, b in zip(line[::at], line[::at][1:], strict=False)
    ]
    (row,) = select(treeheap.read(found)["tables"]["nodes"], path="0")
    assert row["gain"] == pytest.approx(metrics.mutual_info_score(*zip(*pairs, strict=True)), rel=0.08)


def test_the_report_marks_every_node_and_keeps_a_label_as_text(treeheap, found, tmp_path):
    assert treeheap("verify", found).status == 0
    assert treeheap("report", found, f"--output={tmp_path / 'a.html'}").status == 0
    page, nodes = (tmp_path / "a.html").read_text("utf-8"), treeheap.read(found)["tables"]["nodes"]
    marks = re.findall(r'</small> <b class="(holds|fails)">', page)
    assert len(marks) == len(nodes) and marks.count("holds") == len(select(nodes, concept=True))
    assert "<i>" not in page and html.escape("100% <i>$A") in page


def test_the_parts_share_out_the_training_lines(text):
    config = ConceptsConfig(replicates=3)
    parts = [concepts._part(config, text.corpus, number) for number in range(4)]
    training = np.concatenate([chunk.tokens for chunk in text.corpus.chunks(UNSEALED)])
    np.testing.assert_array_equal(np.sort(np.concatenate([part.tokens for part in parts])), np.sort(training))
    assert np.ptp([len(part.lengths) for part in parts]) <= 8


@pytest.mark.parametrize("residue", [0, 5])
def test_no_tree_or_count_has_seen_dev_or_sealed_lines(treeheap, with_lines_changed, tmp_path, residue):
    usual = treeheap.finished("concepts")
    changed = treeheap.results("concepts", tmp_path / "run", with_lines_changed(residue))["tables"]["nodes"]
    assert (tmp_path / "run" / "tree.tsv").read_bytes() == (usual / "tree.tsv").read_bytes()
    for column in ("stability", "null_stability", "gain"):
        same = [row[column] for row in changed] == [
            row[column] for row in treeheap.read(usual)["tables"]["nodes"]
        ]
        assert same == (column != "gain" or residue == 5)


def test_words_label_their_whole_tokens_and_a_header_and_a_rarer_label_count_for_nothing(treeheap, tmp_path):
    (tmp_path / "a.csv").write_text('word,tag\nthe,DET\nthe,X\nthe,DET\n",",PUNCT\ntheology,NOUN\n')
    results = treeheap.results("concepts", tmp_path / "run", f"--labels={tmp_path / 'a.csv'}")
    assert {row["label"] for row in results["tables"]["nodes"]} == {"DET", "PUNCT", None}
    assert "2 of the 64 tokens have a label" in results["notes"][-1]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (None, "is not a file"),
        ("the\nof\n", "token and its label"),
        ("the\tDET\nof\t\n", "line 2"),
        ("zebra\tN\n", "No row"),
    ],
)
def test_a_bad_file_of_labels_is_refused_by_its_cause(treeheap, tmp_path, contents, cause):
    if contents:
        (tmp_path / "labels.tsv").write_text(contents)
    outcome = treeheap("concepts", tmp_path / "run", f"--labels={tmp_path / 'labels.tsv'}")
    assert outcome.status == 2 and cause in outcome.err and "--skip_bad_rows" not in outcome.err


def test_it_tests_a_tree_from_a_file_and_goes_through_sweep_and_compare(treeheap, tmp_path):
    tree = treeheap.finished("posterior") / "tree.tsv"
    results = treeheap.results("sweep concepts", tmp_path / "sweep", f"--over=tree={tree},information")
    trials = [tmp_path / "sweep" / row["trial"] for row in results["tables"]["trials"]]
    assert [len(treeheap.read(trial)["tables"]["depths"]) for trial in trials] == [3, 3]
    assert treeheap("compare", ",".join(map(str, trials))).status == 0
