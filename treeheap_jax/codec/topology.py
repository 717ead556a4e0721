"""Which context stands at which leaf of the codec's tree."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from ..errors import InputError
from ..trees import information_tree

TOPOLOGIES = ("frequency", "random", "learned")


def leaf_order(
    topology: str, fit: Float[np.ndarray, "targets contexts"], seed: int
) -> Int[np.ndarray, " contexts"]:
    """The context at each leaf: by rank, shuffled, or as in a balanced information tree of the fit counts."""
    contexts = fit.shape[1]
    if topology == "frequency":
        return np.arange(contexts)
    if topology == "random":
        return np.random.default_rng(seed).permutation(contexts)
    if topology == "learned":
        return np.argsort(information_tree(sparse.csr_array(fit.T), (contexts - 1).bit_length()).leaves)
    raise InputError(f"There is no topology {topology!r}. Choose from {', '.join(TOPOLOGIES)}.")
