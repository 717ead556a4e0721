"""`probe` from its flags to its report, on generated tasks and on users' files."""

import shutil

import jax
import numpy as np
import optax
import pytest

import treeheap_jax
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import Execution, ProbeConfig
from treeheap_jax.experiments.networks.label_task import LabelTask
from treeheap_jax.experiments.prepare import read_text
from treeheap_jax.probes.classifier import label_loss
from treeheap_jax.sentence.catalogue import count_parameters
from treeheap_jax.sentence.cells import CELLS
from treeheap_jax.sentence.leaks import random_weights

slow = pytest.mark.slow
PARITY = "--task=parity", "--train_length=9", "--test_lengths=72", "--test_symbols=4000", "--steps=400"
PARITY += "--models=scan,lstm", "--seeds=0,1", "--learning_rate=0.02"


def write_parity(path, lengths, per_row, seed=0):
    rng, rows = np.random.default_rng(seed), []
    for length in lengths:
        bits = rng.integers(2, size=length)
        labels = np.array(["even", "odd"])[bits.cumsum() % 2]
        rows.append(f"{' '.join(map(str, bits))}\t{labels[-1] if per_row else ' '.join(labels)}\n")
    path.write_text("".join(rows))
    return path


def task_of(cache_dir, **settings):
    config = ProbeConfig(**settings)
    return LabelTask.prepare(config, read_text(config, Execution(cache_dir=cache_dir)))


@slow
def test_scan_learns_parity_from_short_rows_and_keeps_it_on_long_ones(treeheap):
    workdir = treeheap.finished("probe", *PARITY)
    results = treeheap.read(workdir)
    runs = results["tables"]["runs"]
    assert {(row["task"], row["chance"]) for row in runs} == {("parity", 0.5)}
    assert {row["length"]: row["labels"] for row in runs} == {9: 2**15 // 9 * 5, 72: 4000 // 72 * 36}
    assert len(runs) == 8 and results["data"]["seed_group"] == 2
    assert all(row["accuracy"] > 0.99 for row in runs if row["model"] == "scan")
    assert [row["agreement"] > 0.99 for row in results["tables"]["associativity"]] == [True, True]
    guesses = treeheap_jax.load(workdir, "scan").classify("1 0 1 1")
    assert [(guess["word"], guess["label"]) for guess in guesses] == [
        *zip("1011", ("odd", "odd", "even", "odd"), strict=True)
    ]


@slow
def test_a_probes_workdir_is_an_ordinary_one(treeheap, tmp_path, records):
    workdir = treeheap.finished("probe", *PARITY)
    assert treeheap("verify", workdir).status == 0 and (workdir / "accuracy.png").exists()
    assert treeheap("report", workdir, f"--output={tmp_path / 'report.html'}").status == 0
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "at 72 symbols" in page and "generated sequences" in page and "State of the Union" not in page
    refusal = treeheap("predict", workdir, "--text=1 ____")
    assert refusal.status == 2 and "fills no gaps" in refusal.err

    rows = records("compare", f"{workdir},{workdir}", "--model=scan,lstm", "--split=length_72")
    lead = next(row for row in rows if (row["measure"], row["unit"]) == ("accuracy", "line"))
    stored = treeheap.read(workdir)["tables"]["comparisons"]
    (expected,) = (row for row in stored if (row["measure"], row["split"]) == ("accuracy", "length_72"))
    assert abs(lead["mean"]) == pytest.approx(abs(expected["mean"]))


@slow
def test_other_test_lengths_change_no_weight(treeheap, tmp_path):
    workdir = shutil.copytree(treeheap.finished("probe", *PARITY), tmp_path / "run")
    before = treeheap.read(workdir)
    after = treeheap.results("probe", workdir, *PARITY, "--test_lengths=9,20")
    assert after["checkpoints"] == before["checkpoints"]
    assert {row["length"] for row in after["tables"]["runs"]} == {9, 20}


@slow
def test_scan_trains_and_writes_as_a_sentence_model(treeheap, tmp_path):
    results = treeheap.results("sentence", tmp_path, "--task=next", "--models=scan", "--noaudits")
    first, *_, last = (row["dev_nll"] for row in results["tables"]["training"])
    assert last < first and results["checks"]["reload_exact"]
    assert treeheap_jax.load(tmp_path).generate("We must", max_tokens=5).startswith("We must")


@slow
def test_a_file_with_longer_dev_rows_is_learned_and_they_choose_nothing(treeheap, tmp_path):
    train = write_parity(tmp_path / "train.tsv", [16] * 300, per_row=False)
    dev = write_parity(tmp_path / "dev.tsv", [128] * 30, per_row=False, seed=1)
    flags = f"--corpus={train}", f"--dev_corpus={dev}", "--models=scan", "--steps=600", "--learning_rate=0.02"
    results = treeheap.results("probe", tmp_path / "run", *flags)
    (row,) = results["tables"]["runs"]
    labels = " ".join(line.split("\t")[1] for line in dev.read_text().splitlines()).split()
    commonest = max(("even", "odd"), key=train.read_text().count)
    assert (row["split"], row["labels"]) == ("dev", 128 * 30) and "length" not in row
    assert row["accuracy"] > 0.99 and row["chance"] == pytest.approx(labels.count(commonest) / len(labels))
    assert "training rows chose" in results["notes"][0]

    train.write_text(train.read_text().replace("odd", "uneven"))
    refusal = treeheap("probe", tmp_path / "run", *flags)
    assert refusal.status == 2 and "overwrite" in refusal.err


@slow
def test_a_sweep_ranks_sentence_classifiers_by_the_accuracy_that_they_have(treeheap, tmp_path, sentences):
    labels = {text: "has of" if " of " in text else "lacks it" for text in sentences if len(text) < 70}
    (tmp_path / "rows.tsv").write_text("".join(map("{}\t{}\n".format, labels, labels.values())), "utf-8")
    flags = f"--corpus={tmp_path / 'rows.tsv'}", "--pieces=300", "--models=tree", "--steps=400"
    results = treeheap.results(
        "sweep probe", tmp_path / "sweep", *flags, "--over=learning_rate=1e-9,0.02", "--measure=accuracy"
    )
    (best,), dev = results["best"], list(labels)[::10]
    guesses = treeheap_jax.load(tmp_path / "sweep").classify(dev)
    hits = [guess["label"] == labels[text] for text, guess in zip(dev, guesses, strict=True)]
    assert "0.02" in best["trial"] and best["accuracy"] == pytest.approx(np.mean(hits))
    assert {guess["label"] for guess in guesses} == {"has of", "lacks it"}


@slow
@pytest.mark.parametrize("per_row", [True, False])
def test_init_from_trains_only_the_last_layer_unless_told_otherwise(per_row, treeheap, tmp_path, sentences):
    origin = treeheap.finished("sentence", "--models=tree")
    texts = [" ".join(text.split()[:4]) for text in sentences[:200]]
    labels = [" ".join(str(len(word) % 2) for word in text.split()[: 1 if per_row else 4]) for text in texts]
    (tmp_path / "rows.tsv").write_text("".join(map("{}\t{}\n".format, texts, labels)), "utf-8")

    def weights_by_token(workdir):
        stored = treeheap_jax.load(workdir).stored
        params = stored.model.variables["params"]
        return [params["embedding"][np.argsort(stored.token_ids)], *jax.tree.leaves(params["fold"])]

    for flags in ([], ["--fine_tune"])[: 1 + per_row]:
        workdir = tmp_path / f"run{len(flags)}"
        given = f"--corpus={tmp_path / 'rows.tsv'}", f"--init_from={origin}", *flags
        results = treeheap.results("probe", workdir, "--dim=8", *given)
        assert [row["model"] for row in results["tables"]["runs"]] == ["tree"]
        assert all(map(np.array_equal, weights_by_token(workdir), weights_by_token(origin))) == (not flags)


@pytest.mark.parametrize("per_row", [True, False])
def test_the_rivals_have_one_size(per_row, tmp_path, cache_dir):
    task = task_of(cache_dir, corpus=write_parity(tmp_path / "rows.tsv", range(2, 40), per_row))
    sizes = [count_parameters(task.network(name)) for name in task.config.model_names]
    assert len(sizes) == 4 and max(sizes) < 1.04 * min(sizes) and task.config.per_row == per_row


@pytest.mark.parametrize("cell", ["bilinear", "linear", "mean"])
def test_the_scan_and_the_tree_get_the_chosen_cell(cell):
    config = ProbeConfig(cell=cell)
    assert {config.network_of(name, 8, np.array([32])).cell for name in ("scan", "tree")} == {CELLS[cell]}


def test_only_dev_rows_within_the_training_length_choose_the_weights(tmp_path, cache_dir):
    train = write_parity(tmp_path / "train.tsv", [5, 8] * 20, per_row=True)
    dev = write_parity(tmp_path / "dev.tsv", [9, 8, 64, 3], per_row=True)
    sample = task_of(cache_dir, corpus=train, dev_corpus=dev, tokenizer="words").sample
    assert sample.split == "dev" and sample.inputs.lines.lengths.tolist() == [8 + 1, 3 + 1]


def test_weights_are_chosen_by_the_loss_of_the_smoothed_labels(tmp_path, cache_dir, rng):
    task = task_of(
        cache_dir, corpus=write_parity(tmp_path / "rows.tsv", [20] * 40, False), label_smoothing=0.3
    )
    network = task.network("lstm")
    variables, batch = jax.device_put((random_weights(network, rng), task.sample.inputs.padded(4, 22)))
    logits, labels = (
        np.asarray(network.apply(variables, *batch[:2]))[batch[2] >= 0],
        task.sample.inputs.target.gold,
    )
    expected = optax.softmax_cross_entropy(logits, optax.smooth_labels(np.eye(3)[labels], 0.3)).mean()
    expected = float(expected)
    assert task.sample_nll(network, variables) == pytest.approx(expected, rel=1e-5)
    total, count, _ = label_loss(network.clone(frozen=True), variables, batch, 0.3, jax.random.key(0))
    assert float(total / count) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("labels", [["same"] * 60, [f"id{number}" for number in range(60)]])
def test_a_column_that_holds_no_classes_is_refused(labels, tmp_path, cache_dir):
    (tmp_path / "rows.tsv").write_text("".join(f"a b {at}\t{label}\n" for at, label in enumerate(labels)))
    with pytest.raises(InputError, match="distinct label"):
        task_of(cache_dir, corpus=tmp_path / "rows.tsv", tokenizer="words").network("scan")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "s3", "corpus": "rows.tsv"}, "`task` is for a generated task"),
        ({"test_lengths": [64], "corpus": "rows.tsv"}, "`test_lengths` is for a generated task"),
        ({"dev_corpus": "rows.tsv"}, "`dev_corpus` is for your own rows"),
        ({"init_from": "runs/sentence"}, "`init_from` is for your own rows"),
        ({"fine_tune": True}, "needs `init_from`"),
        ({"test_lengths": [10_000]}, "to 8,192"),
        ({"task": "s4"}, "choose from parity"),
    ],
)
def test_settings_that_do_not_go_together_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        ProbeConfig(**settings)
