import io

import numpy as np
import pytest
import sentencepiece

from treeheap_jax import trees
from treeheap_jax.data.corpus import Corpus, rank_tokens
from treeheap_jax.errors import InputError
from treeheap_jax.text.tokenizer import load_tokenizer


@pytest.fixture
def read(tmp_path, text, vocabulary):
    def read(content, depth, counts=None):
        (tmp_path / "paths").write_bytes(content if isinstance(content, bytes) else content.encode())
        counts = np.ones((96, 64), int) if counts is None else counts
        return trees.read_tree(tmp_path / "paths", depth, vocabulary, text.tokenizer, counts)

    return read


@pytest.fixture
def rank(text, vocabulary):
    return lambda piece: vocabulary.ranks[text.tokenizer.pieces.index(piece)]


@pytest.mark.parametrize("seed", range(12))
def test_a_written_tree_comes_back_however_it_was_saved(read, tmp_path, text, vocabulary, seed):
    rng = np.random.default_rng(seed)
    depth, asked = map(int, rng.integers(1, 9, 2))
    tree = trees.Tree(rng.integers(2**depth, size=64), depth)
    trees.write_tree(tmp_path / "tree.tsv", tree, vocabulary, text.tokenizer)
    rows = rng.permutation((tmp_path / "tree.tsv").read_text(encoding="utf-8").splitlines())
    content = "\ufeff" * (seed % 2) + ["\n", "\r\n", " \n\n"][seed % 3].join(rows)
    found, lacking = read(content, asked)
    np.testing.assert_array_equal(found.leaves, (tree.leaves << asked) >> depth)
    assert lacking == 0


def test_brown_clusters_of_words(read, rank):
    counts = np.ones((96, 64), int)
    counts[0, [rank("▁the"), rank("▁and")]] = counts[1, [rank("▁of"), rank("▁to")]] = 500
    tree, lacking = read("1\tthe\t9\n01101\tof\t5\n000\tthe☃xq\t99\n", 3, counts)
    assert [tree.leaves[rank(piece)] for piece in ("▁the", "▁and", "▁of", "▁to")] == [4, 4, 3, 3]
    assert lacking == 62


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("01\tthe\t3\n012\tof\t1\n", "line 2"),
        ("0\tthe\t3\n1\tthe\t3\n", "line 2.*another path"),
        ("0\t▁zzz\t3\n", "none of this corpus's contexts"),
        (b"0\tcaf\xe9\t3\n", "UTF-8"),
    ],
)
def test_refusals_name_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, 2)


def test_paths_that_lost_their_leading_zeros_are_refused(read):
    rows = "".join(f"{int(f'{leaf:04b}')}\tword{leaf}\t1\n" for leaf in range(16))
    with pytest.raises(InputError, match="not prefix-free: 1 is a leaf, and also begins 10. A spreadsheet"):
        read(rows, 4)


def test_a_word_that_starts_like_a_piece_leaves_it_a_file_of_words(read, rank):
    tree, _ = read("0\tthe\t9\n10\tof\t5\n11\t▁odd\t1\n11\t,\t7\n", 2)
    assert [tree.leaves[rank(piece)] for piece in ("▁the", "▁of")] == [0, 2]


def test_words_match_under_a_model_without_a_dummy_prefix(tmp_path, sentences):
    options = {"vocab_size": 300, "add_dummy_prefix": False, "num_threads": 1, "minloglevel": 2}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences[:300]), model_writer=model, **options
    )
    tokenizer = load_tokenizer(model.getvalue())
    vocabulary = rank_tokens(Corpus.from_lines([*map(tokenizer.encode, sentences[:300])], 300), 16, 16)
    (tmp_path / "paths").write_text("0\tthe\t9\n1\tof\t5\n")
    tree, lacking = trees.read_tree(tmp_path / "paths", 1, vocabulary, tokenizer, np.ones((16, 16), int))
    ranks = vocabulary.ranks[[tokenizer.pieces.index(piece) for piece in ("▁the", "▁of")]]
    assert (tree.leaves[ranks].tolist(), lacking) == ([0, 1], 14)
