import math
from pathlib import Path

import pytest

from treeheap_experiments import catalog
from treeheap_experiments.findings import text_of, verdict
from treeheap_experiments.output.wording import Lead
from treeheap_experiments.subjects.networks import wording
from treeheap_jax.storage.runs import FinishedRun


@pytest.mark.parametrize(
    ("lead", "said", "word"),
    [
        (Lead(0.1, 0.09, 0.11), "0.100 [0.090, 0.110] lower than theirs", "Yes."),
        (Lead(-0.03, -0.05, -0.01), "0.030 [0.010, 0.050] higher than theirs", "No."),
        (
            Lead(-0.01, -0.04, 0.02),
            "0.010 [-0.020, 0.040] higher than theirs (the interval includes zero)",
            "Not clearly.",
        ),
        (Lead(2e-5), "2e-05 lower than theirs", "It seems so."),
        (Lead(-0.2), "0.200 higher than theirs", "It seems not."),
        (Lead(0.0, 0.0, 0.0), "the same as theirs", "No."),
        (
            Lead(math.nan),
            "not known to be lower or higher than theirs, since one of the two is undefined",
            "This run cannot tell.",
        ),
    ],
)
def test_a_lead_is_worded_whichever_way_it_falls(lead, said, word):
    assert (lead.than("theirs"), verdict(lead)) == (said, word)


def test_a_yes_needs_every_lead():
    win = Lead(0.1, 0.09, 0.11)
    assert (verdict(win, Lead(0.1, -0.1, 0.3)), verdict(win, win.reversed())) == ("Not clearly.", "No.")


def test_a_higher_bleu_is_a_lead_and_an_unknown_claim_keeps_its_words():
    claims = {
        "beats_transformer": {"holds": False, "split": "dev", "mean": -0.5, "low": -0.75, "high": -0.25},
        "mine": {"holds": True, "statement": "It works", "gain": 0.5},
    }
    (_, bleu), mine = catalog.experiment("translation").claims({"claims": claims})
    assert "BLEU of `tree` is 0.50 [0.25, 0.75] lower than that of `transformer`" in bleu
    assert mine == ("holds", "It works (gain 0.5000)")


def contest(model, against, measure, mean, seeds=(None, None)):
    row = {"model": model, "against": against, "split": "dev", "measure": measure}
    return row | {
        "mean": mean,
        "low": mean - 0.125,
        "high": mean + 0.125,
        "seeds_low": seeds[0],
        "seeds_high": seeds[1],
    }


def run_of_networks(scores, comparisons, seeds=(0,)):
    """`scores` has each model's NLL and BLEU."""
    runs = [
        {
            "model": name,
            "seed": seed,
            "split": "dev",
            "task": "next",
            "parameters": 9,
            "nll": nll,
            "bleu": bleu,
        }
        | {"top1": 0.5, "ece": 0.1, "chrf": 1.0}
        for name, (nll, bleu) in scores.items()
        for seed in seeds
    ]
    tables = {"runs": runs, "comparisons": comparisons, "audits": [], "training": []}
    return FinishedRun(Path(), {"flags": {"task": "next"}, "tables": tables})


def test_any_other_model_is_a_rival_whichever_side_of_a_comparison_it_stands_on():
    scores = {
        "my_net": (2.5, 0),
        "tree": (3.0, 0),
        "lstm": (3.25, 0),
        "mean_fold": (2.0, 0),
        "tree_chain": (1.0, 0),
    }
    comparisons = [
        contest("my_net", "tree", "nll", 0.5, (0.25, 0.75)),
        contest("tree", "lstm", "nll", 0.25, (-0.25, 0.75)),
        contest("tree", "mean_fold", "nll", -1.0, (-1.5, -0.5)),
        contest("tree", "tree_chain", "nll", -2.0, (-2.5, -1.5)),
    ]
    answer = catalog.experiment("sentence").answer(run_of_networks(scores, comparisons, seeds=(0, 1)))
    assert answer.verdict == "No."
    assert "0.500 [0.375, 0.625] higher than that of its strongest rival here, `my_net`" in answer.finding
    assert "over `my_net` is -0.500 [-0.750, -0.250]" in answer.finding
    assert "lower than that of `lstm`, though the interval over the seeds includes zero" in answer.details[0]
    assert [(row["model"], row["lead"]) for row in answer.main] == [
        ("tree", None),
        ("tree_chain", -2.0),
        ("mean_fold", -1.0),
        ("my_net", -0.5),
        ("lstm", 0.25),
    ]
    claims = {claim.name: claim.record() for claim in wording.judge(comparisons, wording.OF_SENTENCES)}
    assert {name: claim["verdict"] for name, claim in claims.items()} == {
        "beats_my_net": "fails",
        "beats_lstm": "unsettled",
        "chain_adds": "holds",
        "cell_earns": "fails",
    }
    worded = catalog.experiment("sentence").claims({"claims": claims})
    assert [statement for _, statement in worded] == [claim["statement"] for claim in claims.values()]


def test_a_translators_strongest_rival_has_the_highest_bleu():
    scores = {"tree": (2.0, 20.0), "transformer": (1.5, 15.0), "my_net": (2.5, 22.0)}
    comparisons = [
        contest("tree", rival, measure, mean)
        for rival, (nll, bleu) in list(scores.items())[1:]
        for measure, mean in (("nll", nll - 2), ("bleu", 20 - bleu))
    ]
    run, translation = run_of_networks(scores, comparisons), catalog.experiment("translation")
    answer = translation.answer(run)
    assert answer.verdict == "In BLEU: no. In NLL: yes." and "rival here, `my_net`" in answer.finding
    assert {claim.name: claim.holds for claim in wording.judge(comparisons, wording.OF_TRANSLATORS)} == {
        "beats_transformer": True,
        "beats_transformer_nll": False,
        "beats_my_net": False,
        "beats_my_net_nll": True,
    }
    (axes,) = translation.draw(run.results["tables"])["models"].figure.axes
    bars = zip(axes.get_yticklabels(), axes.patches, strict=True)
    assert {label.get_text(): bar.get_width() for label, bar in bars} == {
        name: bleu for name, (_, bleu) in scores.items()
    }


OWN = {"dev_corpus": ["/a/val.txt"], "sealed_corpus": ["/a/test.txt"]}


@pytest.mark.parametrize(
    ("experiment", "flags", "split", "said"),
    [
        ("posterior", {}, "dev", "every tenth line (10 lines)"),
        ("posterior", {"block_lines": 50}, "dev", "every tenth block of 50 lines"),
        ("posterior", OWN, "dev", "`val.txt` (10 lines)"),
        (
            "posterior",
            OWN,
            "sealed",
            "`test.txt` (8 lines), held out from training. Of the scored lines, 25% also",
        ),
        ("translation", {"pair": ["en", "de"]}, "dev", "every tenth pair (5 pairs)"),
        ("codec", {"fit_share": 0.8}, "dev", "a random 20% of the training pairs"),
        ("codec", {}, "test", "every tenth line (10 lines)"),
        ("codec", OWN, "dev", "`val.txt`"),
        ("codec", OWN, "test", "`test.txt`"),
    ],
)
def test_the_split_that_scores_is_named(experiment, flags, split, said):
    data = {"dev_lines": 10, "dev_lines_in_training": 0, "sealed_lines": 8, "sealed_lines_in_training": 2}
    assert said in catalog.experiment(experiment).scoring({"flags": flags, "data": data}, split)


def test_a_text_is_known_by_its_contents_and_not_by_its_name():
    def text(path, digest):
        return text_of(
            {
                "flags": {"corpus": [path]},
                "data": {"lines": 2, "tokens": 9, "cut_tokens": 0, "corpus_sha256": digest},
            }
        )

    assert text("a.txt", "1").identity == text("b.txt", "1").identity != text("a.txt", "2").identity
