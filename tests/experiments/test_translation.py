"""`translation`, and its models in use. The pairs are letters to copy or to reverse."""

import json

import pytest
import sacrebleu

import treeheap_jax
from treeheap_experiments.output.rows import select
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import Execution, TranslationConfig
from treeheap_jax.experiments.networks import pair_task
from treeheap_jax.experiments.prepare import read_text

slow = pytest.mark.slow
LONGER = "--epochs=12"
QUICKEST = "--models=transformer", "--noaudits"


@pytest.fixture
def brief(treeheap):
    return treeheap.finished("translation")


@pytest.fixture
def reverser(treeheap):
    return treeheap.finished("translation", "--pair=1,3", LONGER)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "no default parallel text"),
        (("--corpus=a.tsv",), "--pair takes two"),
        (("--corpus=a.tsv", "--pair=en,en"), "--pair takes two"),
        (("--corpus=a.tsv", "--pair=1,2,3"), "--pair takes two"),
        (("--corpus=a.tsv", "--pair=1,2", "--split_sentences"), "split_sentences"),
    ],
)
def test_it_says_what_it_needs(treeheap, tmp_path, flags, message):
    outcome = treeheap.exactly("translation", f"--workdir={tmp_path / 'run'}", *flags)
    assert outcome.status == 2 and message in outcome.err and not (tmp_path / "run").exists()


def test_a_side_past_the_limit_is_refused_before_training(treeheap, tmp_path):
    (tmp_path / "long.tsv").write_text("a b\tc d\n" * 20 + "a\t" + "b " * 1025)
    outcome = treeheap("translation", tmp_path / "run", f"--corpus={tmp_path / 'long.tsv'}")
    assert outcome.status == 2 and "1,025 tokens, and a translator takes at most 1,024" in outcome.err


@pytest.mark.parametrize(
    ("tokenizer", "reference"),
    [
        ("13a", "the river is called 长江 in china , and it is very long ."),
        ("13a", "오늘 아침에 강가를 걸었다 ."),
        ("zh", "今天早上，我们在河边用 Python 和 JAX 写程序。"),
        ("char", "今朝は川のそばを散歩しました。"),
        ("char", "เช้านี้เราเดินเล่นริมแม่น้ำ"),
        ("char", "ព្រឹកនេះយើងដើរតាមមាត់ទន្លេ"),
    ],
)
def test_bleus_tokens_suit_the_script(tokenizer, reference):
    assert pair_task.suited_tokenizer([reference]) == tokenizer


def test_held_out_texts_are_those_of_the_pairs_that_are_scored(tmp_path):
    rows = [(f"a {'b ' * n}c", f"d {'e ' * n}f") for n in range(40)]
    rows[10], rows[25] = (rows[1][0], "d d"), rows[2]
    (tmp_path / "a.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in rows))
    config = TranslationConfig(corpus=tmp_path / "a.tsv", pair=("1", "2"), tokenizer="words")
    task = pair_task.PairTask.prepare(config, read_text(config, Execution(cache_dir=tmp_path / "cache")))
    for split, numbers in (("dev", [0, 20, 30]), ("sealed", [5, 15, 35])):
        texts = task.held_out(split).translated
        assert [(pair.line, pair.source, *pair.references) for pair in texts] == [
            (n + 1, *rows[n]) for n in numbers
        ]
    (tmp_path / "a.tsv").write_text("a\tb\n" * 39)
    with pytest.raises(InputError, match="`corpus` has changed"):
        task.held_out("sealed")


@slow
def test_thai_subwords_with_two_references_get_sacrebleus_figures(treeheap, pairs_file, tmp_path):
    into_thai = str.maketrans("abcdefghijklmnop", "กขคงจฉชซญดตถทธนบ")
    sources = [line.split("\t")[0] for line in pairs_file.read_text().splitlines()[:340]]
    firsts = [line.translate(into_thai).replace(" ", "@@ ") for line in sources]
    seconds = [line.replace("@@ ", "")[::-1] for line in firsts]
    both = [*map("\t".join, zip(firsts, seconds, strict=True))]
    files = {
        "train.en": sources[:300],
        "train.th": firsts[:300],
        "dev.en": sources[300:],
        "dev.th": both[300:],
    }
    for name, lines in (files | {"test-src.en": sources[300:320], "test-ref.th": firsts[300:320]}).items():
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    corpora = {"corpus": "train", "dev_corpus": "dev", "sealed_corpus": "test-*"}
    flags = [f"--{name}={tmp_path / stem}" for name, stem in corpora.items()]
    flags += ["--pair=en,th", *QUICKEST, "--open_sealed"]
    results = treeheap.results("translation", tmp_path / "run", *flags)

    (run,), rows = (select(results["tables"][name], split="dev") for name in ("runs", "translations"))
    found = [row["translation"].replace("@@ ", "").removesuffix("@@") for row in rows]
    references = [[line.replace("@@ ", "") for line in firsts[300:]], seconds[300:]]
    assert run["bleu"] == sacrebleu.corpus_bleu(found, references, tokenize="char").score > 0
    assert run["chrf"] == sacrebleu.corpus_chrf(found, references).score
    assert run["length_ratio"] == len("".join(found)) / len("".join(references[0]))
    assert run["tokens"] == sum(len(line.split()) + 1 for line in firsts[300:])
    assert [row["reference"] for row in rows] == both[300:]
    assert results["data"]["bleu_signature"].startswith("nrefs:2|case:mixed|eff:no|tok:char")
    assert results["data"]["sealed_bleu_signature"].startswith("nrefs:1|case:mixed|eff:no|tok:char")
    refused = treeheap("translation", tmp_path / "other", f"--corpus={tmp_path / 'dev'}", "--pair=en,th")
    assert refused.status == 2 and "dev.th has tabs within its lines" in refused.err


@slow
def test_both_models_learn_to_reverse(treeheap, reverser):
    results = treeheap.read(reverser)
    for model in ("tree", "transformer"):
        rows = select(results["tables"]["translations"], model=model)
        assert sum(row["translation"] == row["reference"] for row in rows) > 0.9 * len(rows) > 200
        damage = {row["audit"]: row["damage"] for row in select(results["tables"]["audits"], model=model)}
        assert min(damage[name] for name in ("shuffled_sources", "empty_sources", "reversed_order")) > 1
        assert model != "tree" or damage["root_only"] > damage["leaves_only"] + 0.5
    assert results["claims"]["reads_the_source"]["holds"]


@slow
def test_the_figures_are_sacrebleus_for_what_translate_gives(treeheap, brief, pairs_file):
    results, lines = treeheap.read(brief), pairs_file.read_text().splitlines()
    sources, references, _ = zip(*(line.split("\t") for line in lines[::10]), strict=True)
    tree, transformer = runs = results["tables"]["runs"]
    for run in runs:
        found = treeheap_jax.load(brief, run["model"]).translate(sources)
        rows = select(results["tables"]["translations"], model=run["model"])
        assert [(row["line"], row["translation"]) for row in rows] == [
            *zip(range(1, len(lines), 10), found, strict=False)
        ]
        assert run["bleu"] == sacrebleu.corpus_bleu(found, [references]).score
        assert run["chrf"] == sacrebleu.corpus_chrf(found, [references]).score
        assert run["distinct"] == len(set(found)) / len(found) and run["reload_exact"]
        assert run["tokens"] == sum(len(line.split()) + 1 for line in references)
    assert transformer["parameters"] == pytest.approx(tree["parameters"], rel=0.05)
    assert "tok:13a" in results["data"]["bleu_signature"] and "nc:6" in results["data"]["chrf_signature"]
    assert [row["measure"] for row in results["tables"]["comparisons"]] == ["nll", "bleu", "chrf"]
    for row in results["tables"]["comparisons"]:
        lead = (tree[row["measure"]] - transformer[row["measure"]]) * (-1 if row["measure"] == "nll" else 1)
        assert row["low"] <= row["mean"] <= row["high"] and row["mean"] == pytest.approx(lead, abs=1e-5)


@slow
def test_sealed_pairs_change_no_model(treeheap, brief, pairs_file, tmp_path):
    lines = pairs_file.read_text().splitlines()
    lines[5::10] = [f"zebra {line}" for line in lines[5::10]]
    (tmp_path / "changed.tsv").write_text("\n".join(lines))
    flags = f"--corpus={tmp_path / 'changed.tsv'}", "--open_sealed", "--bleu_pairs=7", "--bleu_tokenizer=char"
    before = treeheap.read(brief)
    after = treeheap.results("translation", tmp_path / "run", *flags, *QUICKEST)
    assert after["checkpoints"] == {"transformer-seed0": before["checkpoints"]["transformer-seed0"]}
    assert "tok:char" in after["data"]["bleu_signature"]
    assert {row["split"] for row in before["tables"]["translations"]} == {"dev"}
    sealed = select(after["tables"]["translations"], split="sealed")
    assert len(sealed) == 7 and all(row["source"].startswith("zebra") for row in sealed)
    assert after["data"]["sealed_openings"] == 1 and not (brief / "sealed_openings.log").exists()


@slow
def test_translate_gives_one_line_for_each_line(treeheap, reverser, records, tmp_path):
    lines = ["a b c d", "", "e f zebra g h", "  ", "p o n m l", ""]
    (path := tmp_path / "in.txt").write_bytes("".join(f"{line}\r\n" for line in lines).encode())
    printed = treeheap("translate", reverser, f"--corpus={path}").out.split("\n")[:-1]
    assert printed[:2] == ["d c b a", ""] and printed[3:] == ["", "l m n o p", ""] and printed[2]
    found = records("translate", reverser, f"--corpus={path}")
    assert [(one["text"], one["translation"]) for one in found] == [
        *zip(map(str.strip, lines), printed, strict=True)
    ]
    assert treeheap("translate", reverser, "--text=a b c", "--beam=1", "--model=tree").out == "c b a\n"
    assert treeheap("translate", reverser, "--text=").out == "\n"
    model = treeheap_jax.load(reverser)
    assert (model.translate(lines), model.translate(lines[0]), model.translate([])) == (
        printed,
        printed[0],
        [],
    )
    with pytest.raises(InputError, match="`beam=0`"):
        model.translate("a", beam=0)


@slow
def test_a_model_says_which_run_gives_what_it_lacks(treeheap, brief):
    assert "treeheap translation" in treeheap("translate", treeheap.finished("posterior"), "--text=a").err
    for command in ("predict", "score", "embed", "generate"):
        outcome = treeheap(command, brief, "--text=a ____")
        assert outcome.status == 2 and "The translator" in outcome.err
    assert "--corpus" in treeheap("translate", brief).err


@slow
def test_chinese_in_pieces_with_the_control_and_two_seeds(treeheap, tmp_path, pairs_file):
    into_chinese = str.maketrans("abcdefghijklmnop", "一二三四五六七八九十百千万年月，", " ")
    sources = [line.split("\t")[0] for line in pairs_file.read_text().splitlines()[:400]]
    pairs = [json.dumps({"en": line, "zh": line.translate(into_chinese)}) for line in sources]
    (tmp_path / "a.jsonl").write_text("\n".join(pairs))
    own = f"--corpus={tmp_path / 'a.jsonl'}", "--pair=en,zh", "--models=tree,nearest_leaves", "--seeds=1,2"
    flags = [
        flag for flag in treeheap.arguments("translation", tmp_path / "run", *own) if "words" not in flag
    ]
    assert treeheap.exactly(*flags, "--pieces=52").status == 0
    results = treeheap.read(tmp_path / "run")
    written = "".join(row["translation"] for row in results["tables"]["translations"])
    assert written and set(written) <= set("一二三四五六七八九十百千万年月， ")
    assert "tok:zh" in results["data"]["bleu_signature"] and not results["notes"]
    assert all(row["seeds_low"] <= row["mean"] + 1e-9 for row in results["tables"]["comparisons"])
    nll = {(run["model"], run["seed"]): run["nll"] for run in results["tables"]["runs"]}
    (control,) = select(results["tables"]["audits"], audit="nearest_leaves", seed=2)
    assert control["damage"] == pytest.approx(nll["nearest_leaves", 2] - nll["tree", 2], abs=1e-5)
    assert treeheap_jax.load(tmp_path / "run").name.startswith("tree")


@slow
def test_sweep_compare_and_report_take_its_runs(treeheap, brief, records, tmp_path):
    flags = *QUICKEST, "--over=learning_rate=1e-6,0.02"
    poor, good = treeheap.results("sweep translation", tmp_path / "sweep", *flags)["tables"]["trials"]
    assert good["nll"] == pytest.approx(treeheap.read(brief)["tables"]["runs"][1]["nll"]) and good["best"]
    nll, *_ = records("compare", f"{brief},{tmp_path / 'sweep' / poor['trial']}", "--model=transformer")
    assert abs(nll["mean"]) == pytest.approx(poor["nll"] - good["nll"], abs=1e-5)
    assert treeheap("report", brief, f"--output={tmp_path / 'a.html'}").status == 0
    assert "shuffled_sources" in (tmp_path / "a.html").read_text("utf-8")
