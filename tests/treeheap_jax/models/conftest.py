"""Tiny models on strings. They are counted or have random weights, so that nothing is trained."""

import io
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
import sentencepiece

from treeheap_jax.data.corpus import UNSEALED, Corpus, rank_tokens
from treeheap_jax.models import StoredModel, TextModel
from treeheap_jax.readers.chain import chain
from treeheap_jax.readers.ngrams import count_ngrams
from treeheap_jax.readers.positional import offset_counts
from treeheap_jax.sentence import TreeNetwork
from treeheap_jax.sentence import catalogue as sizes
from treeheap_jax.sentence.counted import NetworkChain, NextNgrams
from treeheap_jax.sentence.trained import TrainedNetwork
from treeheap_jax.text.tokenizer import list_words, load_tokenizer
from treeheap_jax.text.tokenizer_training import train_tokenizer
from treeheap_jax.translation.networks import TransformerTranslator
from treeheap_jax.translation.trained import TrainedTranslator
from treeheap_jax.trees import Tree

TARGETS = 12

_PHRASES = ["a dog", "a cat", "an owl", "the dog"], ["is", "was"], ["running", "asleep", "about"], ["."]
_LINES = [" ".join(map(np.random.default_rng(n).choice, _PHRASES)) for n in range(200)]
_LINES[1], _LINES[2] = "a jay was flying .", "the fox hid ."
_GIVEN = {
    "characters": {"model_type": "char"},
    "bpe": {"model_type": "bpe"},
    "unigram": {"model_type": "unigram"},
    "bytes": {"model_type": "bpe", "byte_fallback": True, "vocab_size": 296},
    "suffix": {"model_type": "bpe", "treat_whitespace_as_suffix": True},
    "bare_suffix": {"model_type": "bpe", "treat_whitespace_as_suffix": True, "add_dummy_prefix": False},
}


def _tokenizer(name):
    """`words`, the one that a run trains, or a SentencePiece model such as a user gives."""
    if name in ("words", "trained"):
        return load_tokenizer(list_words(_LINES) if name == "words" else train_tokenizer(_LINES, 100))
    options = {"vocab_size": 40, "hard_vocab_limit": False, "character_coverage": 1.0} | _GIVEN[name]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_LINES), model_writer=(model := io.BytesIO()), minloglevel=2, **options
    )
    return load_tokenizer(model.getvalue())


def _random_weights(network):
    rng, shapes = (
        np.random.default_rng(0),
        jax.eval_shape(network.init, jax.random.key(0), *network.example()),
    )
    return jax.tree.map(lambda leaf: rng.normal(0, 0.4, leaf.shape).astype(np.float32), shapes)


@cache
def _text_model(name, task, tokenizer_name):
    tokenizer = _tokenizer(tokenizer_name)
    size = len(tokenizer.pieces)
    corpus = Corpus.from_lines([tokenizer.encode(line) for line in _LINES], size)
    vocabulary = rank_tokens(corpus, TARGETS, TARGETS)
    ngrams = count_ngrams(corpus.chunks(UNSEALED), vocabulary.ranks, 3 if task == "gap" else 5)
    shared = {"symbols": size + 1, "dim": 8, "layers": 1, "heads": 2}
    tree = TreeNetwork(**shared, task=task, hidden=8, reach=2, fold_hidden=8)

    def network(module):
        targets, unknown = TARGETS if task == "gap" else size + 1, int(vocabulary.ranks[tokenizer.unknown_id])
        return TrainedNetwork(module, _random_weights(module), targets, unknown)

    def reader():
        counts = offset_counts(corpus, vocabulary._replace(contexts=size), 2)
        return chain(ngrams, counts, Tree(np.arange(size) % 4, 2), depths=[2], cuts=[2])

    def translator():
        module = TransformerTranslator(**shared, hidden=8)
        return TrainedTranslator(module, _random_weights(module), size + 1, np.ones(size + 1, bool))

    model = {
        "tree": lambda: network(tree),
        "transformer": lambda: network(
            sizes.NETWORKS["transformer"].build(sizes.Template(tree, np.zeros(0, int), None, 1))
        ),
        "kneser_ney": lambda: NextNgrams.from_counts(ngrams),
        "chain": reader,
        "tree_chain": lambda: NetworkChain(network(tree), reader(), tokenizer.left_out is None),
        "translator": translator,
    }[name]()
    stored = StoredModel(
        kind={"chain": "reader", "translator": "translator"}.get(name, "sentence"),
        model=model,
        labels={"task": task},
        tokenizer_sha256="",
        tokens=tuple(tokenizer.pieces[i] for i in vocabulary.ids),
        token_ids=vocabulary.ids,
        targets=TARGETS if task == "gap" else size,
        contexts=TARGETS,
        settings={"window": 2, "beam": 1, "length_penalty": 1.0},
        probe={},
    )
    return TextModel(Path("run"), name, stored, tokenizer)


@pytest.fixture
def text_model():
    """Makes a `TextModel` from a model's name, its task and the kind of its tokenizer."""
    return _text_model
