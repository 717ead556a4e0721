"""`treeheap_jax.load`, and the commands `predict`, `score` and `embed`."""

import json
import re
import shutil
import sys

import numpy as np
import pytest

import treeheap_jax
from treeheap_jax import codec, readers
from treeheap_jax.data.corpus import TRAINING, rank_tokens
from treeheap_jax.data.counts import count_pairs
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation.event_scores import EventScores, Model, SplitScores
from treeheap_jax.models import filler
from treeheap_jax.models.loading import StoredRun
from treeheap_jax.storage.digests import file_sha256
from treeheap_jax.storage.runs import FinishedRun
from treeheap_jax.text import source

slow = pytest.mark.slow
GAPS = ["the people of the ____ States", "____ of the [MASK] <mask> and the", "☃ ＿＿ ☃", "____"]


@pytest.fixture
def posterior(treeheap):
    return treeheap.finished("posterior")


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


@pytest.mark.parametrize(
    "name", ["posterior", *(pytest.param(own, marks=slow) for own in readers.base.READERS)]
)
def test_one_gap_a_batch_and_a_score_agree(treeheap, monkeypatch, name):
    model = treeheap_jax.load(treeheap.finished("posterior" if name == "posterior" else "calibration"), name)

    def table():
        gaps = [gap for filled in model.fill(GAPS, top=96) for gap in filled["gaps"]]
        return [[own["probability"] for own in sorted(gap, key=lambda own: own["token"])] for gap in gaps]

    singly = table()
    monkeypatch.setattr(filler, "ONE_BY_ONE", 0)
    np.testing.assert_allclose(singly, table(), rtol=1e-4, atol=1e-30)
    np.testing.assert_allclose(np.sum(singly, 1), np.ones(6), atol=1e-5)
    (gap,) = model.fill("the people ____ the United States", top=96)["gaps"]
    (scored,) = [
        t
        for t in model.score("the people of the United States", per_token=True)["per_token"]
        if t["token"] == "▁of"
    ]
    assert {own["token"]: own["probability"] for own in gap}["▁of"] == pytest.approx(
        np.exp(-scored["nll"]), rel=1e-4
    )


def test_another_gap_is_no_evidence(posterior):
    model = treeheap_jax.load(posterior)
    assert model.fill("of ____ ____ the")["gaps"][0] == model.fill("of ____ the")["gaps"][0]
    prior = np.exp(model.stored.model.log_prior.max())
    assert (
        model.fill("____ ____", top=1)["gaps"]
        == [[{"token": "▁the", "probability": pytest.approx(prior)}]] * 2
    )


def test_a_loaded_reader_derives_its_discounts_once(release, monkeypatch):
    model = treeheap_jax.load(release.workdirs / "calibration", "kneser_ney")
    first = model.fill(GAPS[0])
    monkeypatch.setattr(sys.modules["treeheap_jax.readers.trie"], "discounts", None)
    assert model.fill(GAPS[0]) == first


@slow
def test_a_query_imports_no_library_that_only_training_needs(treeheap):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    outcome = treeheap.fresh(
        "predict", treeheap.finished("calibration"), f"--text={GAPS[0]}", prelude=listing
    )
    imported = set(outcome.out.splitlines()[-1].split())
    assert outcome.status == 0 and "treeheap_jax.readers.chain" in imported
    slow_to_import = "flax optax orbax pandas matplotlib pyarrow scipy.linalg scipy.special scipy.stats"
    assert not imported & set(slow_to_import.split())


def test_score_accounts_for_every_line_and_token(treeheap, records, posterior, tmp_path):
    lines = ["of the", "", "the", "the ☃☃☃ <unk>", "of the " * 100, "Fellow-Citizens of the Senate"]
    corpus = f"--corpus={write(tmp_path / 'a.txt', lines)}"
    found = records("score", posterior, corpus)
    assert [own["line"] for own in found] == [1, 2, 3, 4, 5, 6]
    assert [own["scored"] for own in found[:3]] == [2, 0, 1] and found[4]["scored"] == 200
    assert found[3]["unknown"] == 2 and found[5]["rare"] > 0
    assert all(own["tokens"] == sum(own[k] for k in ("scored", "rare", "unknown", "cut")) for own in found)
    model = treeheap_jax.load(posterior)
    assert found[2]["nll"] == pytest.approx(-model.stored.model.log_prior[0], abs=1e-6)
    assert [own["nll"] for own in model.score(lines)] == [own["nll"] for own in found]

    shown = treeheap("score", posterior, corpus, "--max_tokens=96").out
    assert re.search(r"6 line\(s\). Scored \d+ of \d+ tokens \(\d+\.\d%\)", shown) and "104 cut" in shown
    assert "2 unknown" in shown and re.search(r"by line: \d\.\d+ \[\d\.\d+, \d\.\d+\]", shown)


def test_score_streams(treeheap, posterior, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_BATCH_LINES", 10)
    path = write(tmp_path / "a.jsonl", ['"of the"'] * 25 + ["{", '"the"'])
    outcome = treeheap("score", posterior, f"--corpus={path}", "--json")
    assert (outcome.status, outcome.out.count("\n")) == (2, 25) and "line 26" in outcome.err
    outcome = treeheap("score", posterior, f"--corpus={path}", "--json", "--skip_bad_rows")
    assert [json.loads(line)["scored"] for line in outcome.out.splitlines()] == [2] * 25 + [0, 1]


def test_predict_takes_a_file_and_several_gaps(treeheap, records, posterior, tmp_path, caplog):
    lines = [*GAPS, "", "no gap \x1b[2J"]
    corpus = f"--corpus={write(tmp_path / 'a.txt', lines)}"
    found = records("predict", posterior, corpus, "--top=3")
    assert [[len(gap) for gap in own["gaps"]] for own in found] == [[3], [3, 3, 3], [3], [3], [], []]
    assert [{key: own[key] for key in ("text", "gaps")} for own in found[:4]] == treeheap_jax.load(
        posterior
    ).fill(GAPS, 3)
    assert "1 line(s) have no gap" in caplog.text and "\x1b" not in treeheap("predict", posterior, corpus).out
    shown = treeheap("predict", posterior, f"--text={GAPS[1]}").out
    assert "gap 3 of 3" in shown and shown.count("by context") == shown.count("by scale") == 3


def test_a_codecs_vector_is_the_root_of_its_counts(treeheap, text):
    model, vocabulary = treeheap_jax.load(treeheap.finished("codec")), rank_tokens(text.corpus, 32, 16)
    with_unseen = count_pairs(text.corpus.chunks(TRAINING), vocabulary._replace(targets=64))
    fit = codec.split_counts(with_unseen, with_unseen).fit[:32]
    roots = model.stored.model.fold(codec.smooth(fit))
    np.testing.assert_allclose(model.embed(model.words), roots, atol=1e-5)
    of, the = (roots[model.stored.tokens.index(piece)] for piece in ("▁of", "▁the"))
    np.testing.assert_allclose(model.embed(["of", "▁the", "of the ☃"]), [of, the, (of + the) / 2], atol=1e-5)
    assert model.embed("of").shape == (4,) and model.embed([]).shape == (0, 4)


def test_a_posteriors_vector_is_its_field_at_every_scale(posterior):
    model = treeheap_jax.load(posterior)
    leaves = model.stored.model.leaf_counts[0] + 0.05
    expected = [leaves.reshape(bins, -1).sum(1) / leaves.sum() for bins in (2, 4, 8, 16)]
    np.testing.assert_allclose(model.embed("the"), np.concatenate(expected), rtol=1e-5)


@pytest.mark.parametrize("command", ["posterior", "codec"])
def test_gensim_loads_the_export_and_finds_the_same_neighbours(treeheap, tmp_path, command):
    gensim = pytest.importorskip("gensim", reason="It has no wheel for this Python.")
    model = treeheap_jax.load(workdir := treeheap.finished(command))
    assert treeheap("embed", workdir, f"--output={tmp_path / 'a.vec'}").status == 0
    loaded = gensim.models.KeyedVectors.load_word2vec_format(str(tmp_path / "a.vec"))
    assert loaded.index_to_key == model.words and "the" in loaded
    np.testing.assert_array_equal(loaded.vectors, model.embed(model.words))
    for word, ours in zip(model.words, model.neighbours(model.words, top=5), strict=True):
        theirs = dict(loaded.most_similar(word, topn=len(loaded)))
        # Equal cosines at equal places: the same neighbours, up to ties within rounding.
        assert [theirs[name] for name, _ in ours] == pytest.approx([*theirs.values()][:5], abs=1e-6)
        assert [cosine for _, cosine in ours] == pytest.approx([*theirs.values()][:5], abs=1e-6)


def test_embed_writes_a_files_lines_and_replaces_nothing_unasked(treeheap, records, posterior, tmp_path):
    corpus = f"--corpus={write(tmp_path / 'in.txt', lines := ['of the', '☃', 'the', 'of the'])}"
    found, expected = records("embed", posterior, corpus), treeheap_jax.load(posterior).embed(lines[2:])
    assert [own["text"] for own in found] == lines and found[1]["vector"] is None
    for name in ("a.npy", "a.tsv", "a.vec"):
        assert treeheap("embed", posterior, corpus, f"--output={tmp_path / name}").status == 0
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy")[1:], [np.full(30, np.nan), *expected])
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "a.tsv", "float32", delimiter="\t")[1:], expected)
    assert (tmp_path / "a.labels.txt").read_text("utf-8").splitlines() == lines
    assert (tmp_path / "a.metadata.tsv").read_text() == "of the\nthe\nof the\n"
    assert [line.split()[0] for line in (tmp_path / "a.vec").read_text().splitlines()] == [
        "2",
        "of_the",
        "the",
    ]

    again = "embed", posterior, f"--output={tmp_path / 'a.npy'}"
    assert "--overwrite" in treeheap(*again).err and len(np.load(tmp_path / "a.npy")) == 4
    assert treeheap(*again, "--overwrite").status == 0 and len(np.load(tmp_path / "a.npy")) == 96


@pytest.mark.parametrize(
    ("command", "run", "flags", "message"),
    [
        ("score", "posterior", [], "--corpus"),
        ("score", "posterior", ["--text=a", "--corpus=b"], "not both"),
        ("score", "codec", ["--text=of the"], "`treeheap calibration`"),
        ("predict", "pyramid", ["--text=of ____"], "holds no model"),
        ("embed", "posterior", [], "--output"),
        ("embed", "posterior", ["--output=a.bin"], ".vec"),
        ("embed", "codec", ["--text=theatre"], "'theatre' has no vector"),
        ("embed", "codec", ["--text=the", "--model=a19"], "Choose from evidence_fold-d4"),
    ],
)
def test_refusals_say_what_to_do(treeheap, command, run, flags, message):
    outcome = treeheap(command, treeheap.finished(run), *flags)
    assert (outcome.status, outcome.out) == (2, "") and message in outcome.err


def test_the_methods_refuse_what_they_cannot_use(posterior, unchecked):
    model = treeheap_jax.load(posterior)
    for call, message in (
        (lambda: model.fill(["of ____", "of the"]), "'of the' has no gap"),
        (lambda: model.fill("of ____", top=0), "`top=0`"),
        (lambda: model.score(["of", float("nan")]), "index 1 is nan"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert model.fill([]) == model.score([]) == []


def test_a_folder_gives_the_run_that_suits_the_question(treeheap, release, records, tmp_path):
    for name in ("posterior", "codec"):
        shutil.copytree(treeheap.finished(name), tmp_path / name)
    shutil.copytree(release.workdirs / "calibration", tmp_path / "calibration")
    names = [treeheap_jax.load(tmp_path, name).name for name in (None, "naive", "posterior", "evidence_fold")]
    assert (
        names[:3] == ["chain", "naive", "posterior"] and names[3] == treeheap_jax.load(tmp_path, "codec").name
    )
    assert len(records("embed", tmp_path, "--text=the")[0]["vector"]) == 4
    with pytest.raises(InputError, match=f"has no vectors.*{re.escape(str(tmp_path / 'codec'))}"):
        treeheap_jax.load(tmp_path).embed("the")
    shutil.copytree(tmp_path / "codec", tmp_path / "other")
    assert "several runs of codec" in treeheap("embed", tmp_path, "--json").err


def test_the_default_is_the_best_seed_of_the_design_that_compare_chooses(tmp_path):
    nll = {"lucky": (1, 5), "steady": (3, 2), "lucky_control": (0, 0), "counts": (2.2,)}
    models = [
        Model(name, {}, name, name != "lucky_control", seed if len(values) > 1 else None)
        for name, values in nll.items()
        for seed in range(len(values))
    ]
    figures = np.array([[value] for values in nll.values() for value in values], float)
    scores = EventScores(models, {"dev": SplitScores(np.zeros(1, int), np.ones(1), figures, "", {})})
    scores.save(path := tmp_path / "event_scores.npz")
    record = {"experiment": "mine", "checkpoints": dict.fromkeys(model.full_name for model in models)}
    run = FinishedRun(tmp_path, record | {"file_sha256": {path.name: file_sha256(path)}})

    def best(name=None, ranked=None, needs_vectors=False):
        return StoredRun(run, ranked).best(StoredRun(run).named(name), needs_vectors)

    assert best() == models[scores.choose()[0]].name == "counts"
    assert (best(needs_vectors=True), best("lucky")) == ("steady-seed1", "lucky-seed0")
    assert (best(ranked="lucky"), best("steady", ranked="lucky")) == ("lucky-seed0", "steady-seed1")
    assert best("lucky_control") == best(ranked="lucky_control") == "lucky_control-seed0"


@slow
def test_a_sweep_gives_its_best_trial(treeheap, tmp_path):
    rows = treeheap.results("sweep posterior", tmp_path, "--over=alpha=0.05,500,3")["tables"]["trials"]
    assert (
        treeheap_jax.load(tmp_path).stored.settings["alpha"] == min(rows, key=lambda row: row["nll"])["alpha"]
    )


def test_a_released_posterior_gives_everything(release):
    model = treeheap_jax.load(release.workdirs / "posterior")
    events = model.filler.gap_events(["of the ____ of the and to"]).nearest(4)
    (gap,) = model.fill("of the ____ of the and to", top=1)["gaps"]
    assert gap[0]["probability"] == pytest.approx(
        np.exp(model.stored.model.log_posteriors(events).max()), rel=1e-5
    )
    assert model.score("of the")["scored"] == 2 and len(model.neighbours("the")) == 10


@slow
def test_a_released_codec_gives_a_few_roots_and_a_rerun_the_rest(treeheap, release, cache_dir):
    runs = treeheap.read(release.workdirs / "codec")["tables"]["runs"]
    best = min(runs, key=lambda run: run["dev_nll"])
    assert treeheap_jax.load(release.workdirs / "codec").stored.labels["arm"] == best["arm"]
    before = treeheap_jax.load(workdir := release.copy("distortion"))
    with pytest.raises(InputError, match="only 8 tokens.*run its command again"):
        before.neighbours("the")
    flags = f"--flagfile={workdir / 'flags.txt'}", f"--workdir={workdir}", f"--cache_dir={cache_dir}"
    assert treeheap.exactly("distortion", *flags).status == 0
    after = treeheap_jax.load(workdir)
    np.testing.assert_allclose(after.embed(before.words), before.embed(before.words), atol=0.01)
    assert len(after.words) == 40 and len(after.neighbours("the")) == 10
