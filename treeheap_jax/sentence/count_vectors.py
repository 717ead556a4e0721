"""Word vectors from counts alone, from which a network's embedding can start (Levy and Goldberg, 2014)."""

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg, sparse

from ..data.corpus import UNSEALED, Corpus
from ..data.counts import count_offsets

_OFFSETS = -2, -1, 1, 2
_NEIGHBOURS = 4_096  # Only so many of the commonest tokens count as neighbours.
_FLATTENING = 0.75  # Of the neighbours' frequencies, so that rare ones do not get the highest PMI.
_SPARE_DIRECTIONS, _POWER_ITERATIONS = 32, 3
_TINY = 1e-6


def count_vectors(
    corpus: Corpus, ranks: Int[np.ndarray, " pieces"], dim: int
) -> Float[np.ndarray, "pieces dim"]:
    """Returns a unit vector for each rank. Tokens with like neighbours in the training lines get like ones.

    They are the leading singular vectors of the positive PMI at each offset, weighted by the square roots
    of the singular values. The first, which all tokens share, is left out.
    """
    shape = min(_NEIGHBOURS, len(ranks)), len(ranks)
    tables = count_offsets(corpus.chunks(UNSEALED), ranks, shape, _OFFSETS)
    features = sparse.hstack([positive_pmi(table.T) for table in tables], format="csr")
    features = sparse.diags_array((features.power(2).sum(1) + _TINY) ** -0.5) @ features
    random = np.random.default_rng(0).standard_normal((len(ranks), dim + _SPARE_DIRECTIONS), np.float32)
    directions, values = (found[..., 1 : dim + 1] for found in _leading_directions(features, random))
    # This rotation spreads them over all features, and undoes the signs that the SVD happened to choose.
    vectors = (directions * values**0.5) @ linalg.polar(directions.T @ random[:, :dim])[0]
    vectors -= vectors.mean(0)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + _TINY)


def positive_pmi(counts: sparse.sparray) -> sparse.csr_array:
    """Returns max(0, log p(column | row) − log q(column)), where q is the columns' flattened frequency."""
    cells, expected = counts.tocoo(), counts.sum(0) ** _FLATTENING
    ratios = cells.data / counts.sum(1)[cells.row] * expected.sum() / expected[cells.col]
    return sparse.csr_array((np.log(ratios).clip(min=0).astype(np.float32), cells.coords), counts.shape)


def _leading_directions(table: sparse.csr_array, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns left singular vectors and their values, by subspace iteration. ARPACK is far slower."""
    basis = start
    for _ in range(_POWER_ITERATIONS):
        basis = linalg.qr(table @ (table.T @ basis), mode="economic")[0]
    turn, values, _ = linalg.svd((table.T @ basis).T, full_matrices=False)
    return basis @ turn, values
