import math

import pytest

from treeheap_experiments import catalog
from treeheap_experiments.findings import text_of, verdict
from treeheap_experiments.output.wording import Lead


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
