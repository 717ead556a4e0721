"""The multiscale embedding: a token's vector is its own plus one for each ancestor in the vocabulary's tree.

Only training keeps the parts apart. A trained network holds their sums, as an ordinary embedding.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from ..devices.lookups import take
from ..training import Loss
from ..training.trainer import LossFunction

ANCESTORS = "ancestors"  # The name of their vectors among the parameters, and of their tree's collection.
DEPTH = 10  # Deeper nodes hold so few tokens that they have little to share.
WEIGHT = 0.12  # Of each ancestor's vector. All ten together then move about as fast as a token's own.


def lineages(classes: Int[np.ndarray, "depths tokens"], most: int) -> dict[str, Int[np.ndarray, "..."]]:
    """Returns the collection `ANCESTORS`, given each token's node at depths 1, 2, ….

    Tokens with the same ancestors share one of `most` lineages, for which the sum is made once.
    """
    rows = classes + (2 << np.arange(len(classes)))[:, None] - 2  # Depth d has 2^d rows of the table.
    distinct, of_token = np.unique(rows.T, axis=0, return_inverse=True)
    return {"rows": np.pad(distinct, ((0, most - len(distinct)), (0, 0))), "lineage": of_token.ravel()}


def summed(variables: Any) -> Any:
    """Returns the variables with the ancestors added into the embedding. The end mark has none."""
    if ANCESTORS not in variables:
        return variables
    params, others = dict(variables["params"]), dict(variables)
    tree = others.pop(ANCESTORS)
    by_lineage = WEIGHT * take(params.pop(ANCESTORS), tree["rows"]).sum(1)
    lineage = jnp.append(tree["lineage"], len(by_lineage))
    params["embedding"] = params["embedding"] + take(jnp.pad(by_lineage, ((0, 1), (0, 0))), lineage)
    return others | {"params": params}


def loss_with_ancestors(
    loss: LossFunction, network: Any, variables: Any, batch: Any, shared: Any, key: PRNGKeyArray
) -> Loss:
    """Returns the loss of the ordinary network whose embedding holds the sums."""
    return loss(network.clone(ancestors=None), summed(variables), batch, shared, key)
