"""Reads and writes tree files. A line has a bit path, a token and a frequency, as for Brown clusters."""

import re
from collections.abc import Set
from itertools import pairwise
from pathlib import Path

import numpy as np
from jaxtyping import Int
from scipy import sparse

from ..data.corpus import Vocabulary
from ..errors import InputError
from ..probability.posterior import ALPHA
from ..text.lines import read_lines
from ..text.tokenizer import SPACE, AnyTokenizer, WordTokenizer
from .tree import Tree, require_counts

_ROWS_AT_ONCE = 256
_ROW = re.compile(r"([01]+)[\t ]+([^\t ]+)(?:[\t ]+([0-9]{1,18}))?")


def write_tree(path: Path, tree: Tree, vocabulary: Vocabulary, tokenizer: AnyTokenizer) -> None:
    """Writes a line for each context, in the order of the leaves."""
    rows = (
        f"{tree.leaves[rank]:0{tree.depth}b}\t{tokenizer.pieces[vocabulary.ids[rank]]}\t"
        f"{vocabulary.frequencies[rank]}\n"
        for rank in np.argsort(tree.leaves, kind="stable")
    )
    path.write_text("".join(rows), encoding="utf-8", newline="\n")


def read_tree(
    path: Path,
    depth: int,
    vocabulary: Vocabulary,
    tokenizer: AnyTokenizer,
    counts: Int[np.ndarray, "targets contexts"] | sparse.sparray,
) -> tuple[Tree, int]:
    """Reads a file's tree over the vocabulary's contexts. Also returns how many contexts the file lacks.

    Paths are cut or zero-padded to `depth`. A missing context joins the leaf that fits its counts best.
    """
    require_counts(counts)
    rows = parse_tree(path)
    contexts = [tokenizer.pieces[i] for i in vocabulary.ids[: vocabulary.contexts]]
    frequencies = dict(zip(contexts, vocabulary.frequencies.tolist(), strict=False))
    paths = _paths_by_piece(rows, frequencies, tokenizer)
    leaves = np.array(
        [int(paths[c].ljust(depth, "0")[:depth], 2) if c in paths else -1 for c in contexts], np.int32
    )
    lacking = leaves < 0
    if lacking.all():
        raise InputError(f"{path} names none of this corpus's contexts. Check `tree` and `tokenizer`.")
    if lacking.any():
        used, members = np.unique(leaves[~lacking], return_inverse=True)
        by_context = sparse.csr_array(sparse.csr_array(counts).T, dtype=np.float64)
        leaves[lacking] = used[_likeliest_bins(by_context[lacking], by_context[~lacking], members)]
    return Tree(leaves, depth), int(lacking.sum())


def _likeliest_bins(
    new: sparse.csr_array, known: sparse.csr_array, bins: Int[np.ndarray, " known"]
) -> Int[np.ndarray, " new"]:
    """Returns, for each `new` row of counts, the bin of `known` rows under which it is likeliest."""
    pooled = sparse.csr_array((np.ones(len(bins)), (bins, np.arange(len(bins))))) @ known
    # A count's log probability is that of an unseen target, plus a sparse part.
    unseen, seen = np.log(ALPHA / (pooled.sum(1) + ALPHA * pooled.shape[1])), (pooled / ALPHA).log1p().T
    blocks = (new[start : start + _ROWS_AT_ONCE] for start in range(0, new.shape[0], _ROWS_AT_ONCE))
    return np.concatenate([(rows @ seen + np.outer(rows.sum(1), unseen)).argmax(1) for rows in blocks])


def parse_tree(path: Path) -> dict[str, tuple[str, int]]:
    """Returns each token's bit path and frequency, and refuses a file that does not describe a tree."""
    rows: dict[str, tuple[str, int]] = {}
    for number, line in read_lines(path, "utf-8", "Save the tree as UTF-8."):
        if not line.strip():
            continue
        match = _ROW.fullmatch(line.strip(" \t\r\n"))
        if match is None:
            raise InputError(
                f"{path}, line {number}: expected a path of 0s and 1s, a token and a frequency, with tabs "
                f"between them, but found {line.strip()[:60]!r}. Correct or remove the line."
            )
        bits, token, frequency = match.groups("0")
        if rows.setdefault(token, (bits, int(frequency)))[0] != bits:
            raise InputError(f"{path}, line {number}: {token!r} already has another path. Keep one.")
    if not rows:
        raise InputError(f"{path} is empty. Give a tree file, or `tree=spectral`.")
    for above, below in pairwise(sorted({bits for bits, _ in rows.values()})):
        if below.startswith(above):
            raise InputError(
                f"The paths of {path} are not prefix-free: {above} is a leaf, and also begins {below}. A "
                "spreadsheet drops leading zeros. Use the original file, or open its first column as text."
            )
    return rows


def _paths_by_piece(
    rows: dict[str, tuple[str, int]], contexts: dict[str, int], tokenizer: AnyTokenizer
) -> dict[str, str]:
    """Returns the bit path of each of the tokenizer's pieces. `contexts` maps a piece to its frequency."""
    if isinstance(tokenizer, WordTokenizer) or holds_pieces(rows.keys(), contexts):
        return {token: bits for token, (bits, _) in rows.items()}
    # A file of words. Each stands for its first piece: a whole word wins it, or else the most frequent.
    claims = []
    for word, (bits, frequency) in rows.items():
        if ids := tokenizer.encode_word(word):
            claims.append((len(ids) == 1, frequency, word, tokenizer.pieces[ids[0]], bits))
    return {piece: bits for *_, piece, bits in sorted(claims)}


def holds_pieces(listed: Set[str], contexts: dict[str, int]) -> bool:
    """Tells whether a file lists the tokenizer's pieces, and not whole words. `contexts` has frequencies."""
    as_pieces = sum(contexts.get(token, 0) for token in listed)
    as_words = sum(contexts.get(SPACE + token, 0) + contexts.get(token + SPACE, 0) for token in listed)
    return listed == contexts.keys() or (any(SPACE in token for token in listed) and as_pieces >= as_words)
