"""TreeHeap in JAX: multiscale probability trees over a corpus's word contexts.

`treeheap_jax.load(workdir)` gives a trained model. For the rest, import the modules that you need, as in
`from treeheap_jax import experiments`. The package itself loads none of them, so that its NumPy-only parts
work without JAX. docs/api.md lists what is public.
"""

import os
from typing import Any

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
