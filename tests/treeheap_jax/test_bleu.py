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
