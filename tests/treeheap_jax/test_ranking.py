"""Which lines runs are compared on, and which is named best, for scores that are made up."""

import numpy as np
import pytest
import sacrebleu

import treeheap_jax
from treeheap_jax.errors import InputError
from treeheap_jax.evaluation.event_scores import EventScores, Model, SplitScores
from treeheap_jax.experiments.comparisons import ScoredRun
from treeheap_jax.experiments.ranking import Entry, rank

LINE = np.repeat(np.arange(40), 3)
TOKEN = np.arange(len(LINE)) % 7
RULE = {"task": "next tokens", "scored_text_sha256": "dev", "block_lines": 1}


def scores(nll, repeated=None, kept=slice(None), token=TOKEN, **rule):
    """`nll` has a value, or one for each event, by the name of a design. All designs are of one family."""
    by_design = nll if isinstance(nll, dict) else {"tree": nll}
    rows = np.array([np.broadcast_to(row, LINE.shape)[kept] for row in by_design.values()], np.float32)
    line, token = LINE[kept], token[kept]
    dev = SplitScores(line, np.ones(len(line)), rows, f"{line}{token}", RULE | rule, token)
    models = [Model(name, {"design": name}, "tree") for name in by_design]
    return EventScores(models, {"dev": dev._replace(repeated=None if repeated is None else repeated[kept])})


def ranked(*runs, measure="nll"):
    runs = [run if isinstance(run, ScoredRun) else ScoredRun(run) for run in runs]
    return rank(
        [Entry(f"run{at}", lambda run=run: run, "tree", measure, f"{at}") for at, run in enumerate(runs)]
    )


def column(found, key):
    return [row[key] for row in found.rows]


def best(found):
    return next((row["name"] for row in found.rows if row["best"]), None)


def notes(found):
    return list(found.common.notes())


def of_an_earlier_release(nll, seen, text):
    return ScoredRun(scores(nll), {"dev_lines": 40, "dev_lines_in_training": seen, "corpus_sha256": text})


def test_compare_takes_the_lines_that_neither_run_saw(rng, caplog):
    own, other = rng.normal(4, 0.1, len(LINE)), rng.normal(3, 0.1, len(LINE))
    own[LINE < 20], other[LINE >= 35] = 0.1, 0.1
    (found,) = treeheap_jax.compare(scores(own, LINE < 20), scores(other, LINE >= 35))
    new = (LINE >= 20) & (LINE < 35)
    assert own.mean() < other.mean() and found.high < 0
    assert (found.value, found.against_value) == pytest.approx((own[new].mean(), other[new].mean()))
    assert (found.lines, found.repeated_lines) == (15, 25)
    assert "25 of the 40 scored lines also occur in the training text of run and against" in caplog.text


def test_a_run_is_not_represented_by_the_model_that_memorised_best():
    run = scores({"memory": np.where(LINE < 30, 0.1, 5.0), "general": 3.0}, LINE < 30)
    assert treeheap_jax.compare(run, run)[0].model == "general"


def test_without_a_new_line_nothing_is_compared_or_named_best():
    runs = scores(0.1, LINE >= 0), scores(3.0, LINE < 0)
    with pytest.raises(InputError, match="training text of run. No line is left"):
        treeheap_jax.compare(*runs)
    for group in (runs, runs[:1], (of_an_earlier_release(0.1, 40, "a"), of_an_earlier_release(3.0, 0, "b"))):
        (found,) = ranked(*group)
        assert best(found) is None and "No line is left" in notes(found)[0]


def test_all_of_a_set_are_ranked_on_the_lines_that_none_saw():
    first, second = np.where(LINE < 10, 0.0, 2.5), np.where(LINE < 10, 9.0, 2.0)
    (found,) = ranked(scores(first, LINE < 0), scores(second, LINE < 0), scores(3.0, LINE < 10))
    assert column(found, "nll") == [2.5, 2, 3] and best(found) == "run1"


@pytest.mark.parametrize("rule", [{}, {"score_repeats": False}])
def test_runs_that_differ_by_whole_lines_compare_on_those_that_both_scored(rng, rule):
    own, other = rng.normal(4, 1, (2, len(LINE)))
    runs = scores(own, kept=LINE != 3, **rule), scores(other, kept=LINE != 8)
    (found,) = treeheap_jax.compare(*runs)
    assert found.mean == pytest.approx((other - own)[(LINE != 3) & (LINE != 8)].mean(), abs=1e-6)
    assert found.lines == 38 and len(ranked(*runs)) == 1


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"kept": np.arange(len(LINE)) != 4}, "training text differs"),
        ({"kept": LINE != 3, "token": TOKEN[::-1] + 1}, "training text differs"),
        ({"kept": LINE != 3, "block_lines": 2}, "`block_lines` is 1 and 2"),
    ],
)
def test_other_events_on_a_line_are_still_refused(other, reason):
    with pytest.raises(InputError, match=reason):
        treeheap_jax.compare(scores(1.0), scores(2.0, **other))


def test_unmarked_repeats_are_reported_and_stop_a_ranking_only_if_they_are_unequal():
    (equal,) = ranked(of_an_earlier_release(2.0, 4, "a"), of_an_earlier_release(3.0, 4, "a"))
    assert best(equal) == "run0" and "10.0% of the held-out lines" in notes(equal)[0]
    (unequal,) = ranked(of_an_earlier_release(2.0, 30, "a"), of_an_earlier_release(3.0, 4, "b"))
    assert best(unequal) is None and "75.0%" in notes(unequal)[0] and "more than another" in notes(unequal)[0]
    facts = {"dev_lines": 40, "dev_lines_in_training": 3, "corpus_sha256": "a"}
    (mixed,) = ranked(of_an_earlier_release(2.0, 4, "a"), ScoredRun(scores(3.0, LINE < 3), facts))
    assert best(mixed) == "run0" and len(mixed.common.new_lines) == 37 and len(notes(mixed)) == 1
    assert "training text of run1 and run0" in notes(mixed)[0]


def test_the_same_scores_are_never_ranked_against_each_other():
    assert best(*ranked(scores(2.0), scores(2.0))) is None
    (found,) = ranked(scores(3.0), scores(3.0), scores(2.0), scores(2.0))
    assert column(found, "same_as") == [None, "run0", None, "run2"] and best(found) == "run2"
    assert column(found, "mean") == [-1, None, 0, None]


def test_a_family_stands_for_one_design_unless_the_runs_have_different_ones():
    (same,) = ranked(scores({"d4": 3.0, "d8": 4.0}), scores({"d4": 2.5, "d8": 2.0}))
    assert (column(same, "model"), column(same, "nll")) == (["d8", "d8"], [4, 2])
    (different,) = ranked(scores({"d4": 3.0}), scores({"d4": 3.0, "d8": 2.0}))
    assert column(different, "model") == ["d4", "d8"]


@pytest.mark.parametrize(
    ("measure", "score"), [("bleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf)]
)
def test_translators_are_ranked_as_sacrebleu_scores_their_new_lines_whatever_their_tokens(
    rng, measure, score
):
    references = [" ".join(rng.choice([*"abcdefgh"], 9)) for _ in range(20)]  # Of every second line.
    memorised = references[:12] + [f"{text[:9]} x y" for text in references[12:]]
    general = [f"{text[:13]} x" for text in references]

    def run(translations, **events):
        rows = [
            {
                "model": "tree",
                "seed": None,
                "split": "dev",
                "reference": reference,
                "translation": translation,
            }
            for reference, translation in zip(references, translations, strict=True)
        ]
        return ScoredRun(scores(1.0, **events), {"bleu_signature": "nrefs:1|tok:13a|smooth:exp"}, rows)

    (found,) = ranked(
        run(memorised, repeated=LINE < 24),
        run(general, token=TOKEN + 1, tokenizer_sha256="b"),
        measure=measure,
    )
    expected = [score(side[12:], [references[12:]]).score for side in (memorised, general)]
    assert column(found, measure) == pytest.approx(expected)
    assert best(found) == "run1"


def test_a_tab_parts_two_references():
    first, second, translations = ["a b c d e"] * 40, ["f g h i j k"] * 40, ["f g h i j e"] * 40
    rows = [
        {"model": "tree", "seed": None, "split": "dev", "reference": f"{one}\t{two}", "translation": text}
        for one, two, text in zip(first, second, translations, strict=True)
    ]
    (found,) = ranked(ScoredRun(scores(1.0), {"bleu_signature": "tok:13a"}, rows), measure="bleu")
    assert found.rows[0]["bleu"] == pytest.approx(sacrebleu.corpus_bleu(translations, [first, second]).score)
