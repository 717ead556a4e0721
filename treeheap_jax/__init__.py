"""TreeHeap in JAX: multiscale probability trees over a corpus's word contexts.

`treeheap_jax.load(workdir)` gives a trained model. For the rest, import the modules that you need, as in
`from treeheap_jax import experiments`. The package itself loads none of them, so that its NumPy-only parts
work without JAX. docs/api.md lists what is public.
"""

import os
from typing import Any

from .moved import keep_old_paths

# JAX would reserve 75% of a GPU at its first computation, which in a notebook may come from any module.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def __getattr__(name: str) -> Any:
    if name == "compare":
        from .experiments import compare

        return compare
    if name == "load":
        from .models import load

        return load
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


keep_old_paths(
    __name__,
    {
        "bootstrap": ".evaluation.bootstrap",
        "checkpoints": ".storage.checkpoints",
        "codec.cells": ".cells",
        "codec.walk": ".cells.walk",
        "comparison": ".evaluation.comparison",
        "corpus": ".data.corpus",
        "counts": ".data.counts",
        "digests": ".storage.digests",
        "events": ".data.events",
        "measures": ".evaluation.measures",
        "numerics": ".evaluation.numerics",
        "posterior": ".probability.posterior",
        "pyramid": ".probability.pyramid",
        "recursion": ".probability.recursion",
        "scoring": ".probability.scoring",
        "sharding": ".devices.sharding",
    },
)
