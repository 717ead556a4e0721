"""Seeded properties of the translators under random weights, and of their batches and loss."""

from collections import Counter
from functools import cache
from itertools import islice

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy import special

from treeheap_jax.data.corpus import Corpus
from treeheap_jax.errors import InputError
from treeheap_jax.experiments import Execution, TranslationConfig, run_translation
from treeheap_jax.experiments.networks.pair_task import word_starts
from treeheap_jax.reference import sentence as reference
from treeheap_jax.sentence import loss, register_cell
from treeheap_jax.sentence.batches import CorpusLines
from treeheap_jax.sentence.catalogue import Template
from treeheap_jax.sentence.lines import Lines
from treeheap_jax.sentence.loss import Candidates, Shared
from treeheap_jax.translation.networks import TRANSLATORS, TreeTranslator
from treeheap_jax.translation.pairs import PairBatches, Pairs, pair_loss
from treeheap_jax.translation.trained import TrainedTranslator

END = 12
slow = pytest.mark.slow
both_models = pytest.mark.parametrize("name", ["tree", "transformer"])


@cache
def make(name):
    shared = {"symbols": END + 1, "dim": 8, "layers": 2, "heads": 2, "dropout": 0.0}
    tree = TreeTranslator(**shared, hidden=16, reach=2, fold_hidden=8, level_dropout=0.0)
    network = TRANSLATORS[name].build(Template(tree, np.array([20, 30])))
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0), *network.example())
    variables = jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)
    variables["params"]["last_norm"]["scale"] += 2
    return TrainedTranslator(network, variables, END + 1, np.arange(END + 1) != 5)


def random_lines(rng, lengths):
    return Lines.of(rng.integers(END, size=sum(lengths)), np.array(lengths), END)


def each(lines):
    return [own.tolist() for own in np.split(lines.symbols, lines.starts[1:])]


def slow_log_p(model, source, target, only=None):
    """At each symbol of the target."""
    weights, network, line = jax.tree.map(np.float64, model.variables["params"]), model.module, [END, *target]
    if isinstance(network, TreeTranslator):
        design = network.heads, network.reach, network.upper_levels
        nodes = reference.tree_source(weights, source, *design, only)
        logits = reference.tree_logits(weights, line, "next", *design, nodes)
    else:
        nodes = reference.transformer_source(weights, source, network.heads)
        logits = reference.transformer_logits(weights, line, "next", network.heads, nodes)
    return special.log_softmax(logits[1:], 1)


@pytest.mark.parametrize(
    ("name", "long"),
    [
        ("tree", ()),
        ("transformer", ()),
        pytest.param("nearest_leaves", (), marks=slow),
        pytest.param("tree", (70, 2), marks=slow),
    ],
)
def test_padded_pairs_get_the_posteriors_of_the_reference_which_has_no_padding(name, long, rng):
    model = make(name)
    pairs = Pairs(random_lines(rng, [12, *long, 0, 4, 15]), random_lines(rng, [5, *long[::-1], 3, 0, 14]))
    wanted = [slow_log_p(model, *pair) for pair in zip(*map(each, pairs), strict=True)]
    np.testing.assert_allclose(model.log_posteriors(pairs), np.concatenate(wanted), atol=1e-4)


@slow
def test_one_level_alone_covers_the_whole_source(rng):
    model, levels = make("tree"), np.array([0, 1, 2, 3, 4, 1, 2, 3])
    pairs = Pairs(random_lines(rng, [12] * 5 + [4] * 3), random_lines(rng, [3] * 8))
    wanted = [
        -slow_log_p(model, source, target, int(level))[range(4), target]
        for source, target, level in zip(*map(each, pairs), levels, strict=True)
    ]
    np.testing.assert_allclose(
        model.scores(pairs, model.states(pairs, levels)).nll, np.concatenate(wanted), atol=1e-4
    )


@both_models
def test_incremental_logits_are_the_parallel_ones_for_lines_that_share_a_source(name, rng):
    model = make(name)
    sources, targets = random_lines(rng, [6, 11]), random_lines(rng, [13] * 6)
    pairs = Pairs(sources.take(np.repeat([0, 1], 3)), targets)
    source, source_present, tokens, _ = pairs.padded(6, 15)

    @jax.jit
    def decoded(variables, source, source_present):
        def step(memory, latest):
            bound = model.module.bind(variables)
            memory, states = bound.step(memory, latest, nodes)
            return memory, jax.nn.log_softmax(bound.logits(states))

        nodes = model.module.bind(variables).encode(source, source_present)
        return jax.lax.scan(step, model.module.bind(variables).empty_memory(6, 15), tokens.T[:-1])[1]

    found = np.swapaxes(decoded(model.variables, source[::3], source_present[::3]), 0, 1)
    np.testing.assert_allclose(np.concatenate(found), model.log_posteriors(pairs), atol=1e-4)


@slow
@both_models
def test_a_beam_of_one_takes_the_likeliest_writable_symbol_up_to_the_limit(name, rng):
    model, sources = make(name), random_lines(rng, [1, 2, 3, 5, 9, 15])
    found = model.translate(sources, 1, 1.0)
    assert any(found) and len(set(map(tuple, found))) > 1
    for source, target in zip(each(sources), found, strict=True):
        likeliest = np.where(model.writable, slow_log_p(model, source, [*target, END]), -np.inf).argmax(1)
        assert likeliest[:-1].tolist() == target
        assert likeliest[-1] == END or len(target) == 2 * len(source) + 16


@slow
@both_models
def test_a_translation_does_not_depend_on_its_batch(name, rng):
    model, sources = make(name), random_lines(rng, [*rng.integers(1, 16, 40), 20, 25])
    together, order = model.translate(sources, 3, 1.0), rng.permutation(42)
    assert len(set(map(tuple, together))) > 5
    assert model.translate(sources.take(order), 3, 1.0) == [together[row] for row in order]
    for row in (0, 7, 41):
        assert model.translate(sources.take(np.array([row])), 3, 1.0) == [together[row]]


@slow
def test_the_loss_is_the_cross_entropy_of_smoothed_labels(rng, monkeypatch):
    monkeypatch.setattr(loss, "HIDDEN_SHARE", 0.0)
    model, pairs = make("transformer"), Pairs(random_lines(rng, [5, 2]), random_lines(rng, [3, 6]))
    shared = Shared(Candidates.for_counts(np.ones(END + 1, int), 99), np.array(0), np.array(0.2, np.float32))
    found = jax.jit(pair_loss, static_argnums=0)(
        model.module, model.variables, pairs.padded(3, 8), shared, jax.random.key(0)
    )
    labels = 0.8 * np.eye(END + 1)[pairs.target.gold] + 0.2 / (END + 1)
    assert found.weight == 11
    assert found.total == pytest.approx(-(labels * model.log_posteriors(pairs)).sum(), rel=1e-4)


def test_an_epoch_has_every_pair_once_and_whole():
    rng = np.random.default_rng(0)
    lines = [rng.integers(END, size=rng.integers(60)).tolist() for _ in range(300)]
    batches = PairBatches(CorpusLines(Corpus.from_lines(lines, END), np.arange(END)), np.arange(150), 200)
    seen = Counter(
        (tuple(source[in_source]), tuple(target[in_target]))
        for batch in islice(batches(0, 0), batches.steps_per_epoch)
        for source, in_source, target, in_target in zip(*map(np.concatenate, batch), strict=True)
        if in_target.any()
    )
    pairs = zip(lines[::2], lines[1::2], strict=True)
    assert seen == Counter(((*source, END), (END, *target, END)) for source, target in pairs)


@pytest.mark.parametrize(
    ("text", "backwards"),
    [
        ("▁a b c ▁d ▁e f", "▁e f ▁d ▁a b c"),
        ("a b▁ c▁ d e▁", "d e▁ c▁ a b▁"),
        ("▁a b 长 江", "江 长 ▁a b"),
        ("a@@ b c d@@ e", "d@@ e c a@@ b"),
    ],
)
def test_reversing_words_keeps_each_ones_pieces_in_order(text, backwards):
    pieces = np.array([*text.split(), "</s>"])
    end = len(pieces) - 1
    lines = Lines.of(np.tile(np.arange(end), 2), np.array([end, 0, end]), end)
    found = lines.reversed(word_starts(pieces[lines.symbols].tolist(), "@@" not in text))
    assert " ".join(pieces[found.symbols]) == f"{backwards} </s> </s> {backwards} </s>"


class Blurring(nn.Module):
    """A cell that mixes a level's nodes, and so shows the decoder its future."""

    dim: int

    def __call__(self, left, right):
        return left.h + right.h.mean(1, keepdims=True)


def test_a_translator_whose_cell_leaks_is_refused_before_training(tmp_path, own_registries, monkeypatch):
    register_cell("blurring", Blurring)
    monkeypatch.setattr("treeheap_jax.training.fit", lambda *_: pytest.fail("It began to train."))
    (path := tmp_path / "a.tsv").write_text("".join(f"a{n} b\tc d e f g h{n}\n" for n in range(20)))
    sizes = {"dim": 4, "heads": 1, "layers": 1, "reach": 1}
    config = TranslationConfig(corpus=path, pair=("1", "2"), tokenizer="words", cell="blurring", **sizes)
    with pytest.raises(InputError, match="logits of tree depend on the token that it predicts"):
        run_translation(config, Execution(cache_dir=tmp_path / "cache"))
