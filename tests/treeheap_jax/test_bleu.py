import textwrap

import numpy as np
import pytest
from sacrebleu import BLEU, CHRF

from treeheap_jax.evaluation import bleu


@pytest.fixture
def systems(sentences, rng):
    """References, and two copies that lack a tenth and a fifth of the words."""
    references = sentences[:40]
    return references, *(
        [" ".join(word for word in line.split() if rng.random() > lost) for line in references]
        for lost in (0.1, 0.2)
    )


@pytest.mark.parametrize("tokenizer", bleu.TOKENIZERS)
def test_scores_and_signatures_are_sacrebleus(systems, tokenizer):
    references, found, _ = systems
    found[3] = ""
    for ours, theirs in zip(
        bleu.metrics(references, tokenizer).values(), (BLEU(tokenize=tokenizer), CHRF()), strict=True
    ):
        assert ours.score(ours.statistics(found)) == theirs.corpus_score(found, [references]).score
        assert ours.signature == str(theirs.get_signature())


@pytest.mark.parametrize(
    "cut",
    [
        lambda word: "@@ ".join(textwrap.wrap(word, 3, break_on_hyphens=False)),
        lambda word: "\u2581" + " ".join(textwrap.wrap(word, 3, break_on_hyphens=False)),
    ],
    ids=["subword-nmt", "sentencepiece"],
)
def test_subwords_are_scored_as_the_whole_words(systems, cut):
    references, found, _ = systems
    cut_references, cut_found = ([" ".join(map(cut, line.split())) for line in text] for text in systems[:2])
    for given in (cut_references, references):
        for ours, theirs in zip(bleu.metrics(given, "13a").values(), (BLEU(), CHRF()), strict=True):
            assert ours.score(ours.statistics(cut_found)) == theirs.corpus_score(found, [references]).score


def test_a_translation_may_end_in_a_mark_and_marks_alone_are_text():
    assert bleu.whole_words("a bicy@@ cl@@") == "a bicycl"
    assert bleu.whole_words("@@ -1 +1 @@ a@@b") == "@@ -1 +1 @@ a@@b"


@pytest.mark.parametrize(("missing", "count"), [(0, "2"), (5, "var")])
def test_several_references_are_scored_as_sacrebleu_scores_them(systems, missing, count):
    first, second, found = systems
    second[:missing] = [None] * missing
    by_line = [tuple(filter(None, line)) for line in zip(first, second, strict=True)]
    for ours, theirs in zip(bleu.metrics(by_line, "13a").values(), (BLEU(), CHRF()), strict=True):
        assert ours.score(ours.statistics(found)) == theirs.corpus_score(found, [first, second]).score
        assert ours.signature.startswith(f"nrefs:{count}|")


def test_the_interval_is_that_of_scoring_each_resample_afresh(systems):
    references, good, bad = systems
    metric, rng = bleu.metrics(references, "none")["bleu"], np.random.default_rng(7)

    def gain(rows):
        own, ours, theirs = ([texts[row] for row in rows] for texts in systems)
        score = BLEU(tokenize="none").corpus_score
        return score(ours, [own]).score - score(theirs, [own]).score

    gains = [gain(rng.integers(40, size=40)) for _ in range(30)]
    good, bad = metric.statistics(good), metric.statistics(bad)
    wanted = np.array([gain(range(40)), *np.percentile(gains, [2.5, 97.5])])
    assert metric.difference([good], [bad], 7, 30) == pytest.approx(wanted)
    assert metric.difference([good, bad], [bad, bad], 7, 30) == pytest.approx(wanted / 2)
    assert metric.difference([good], [good], 7, 30) == (0, 0, 0)
