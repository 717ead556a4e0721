"""TreeHeap in JAX: multiscale probability trees over a corpus's word contexts.

Import the modules that you need, as in `from treeheap_jax import posterior`. The package itself
imports nothing, so that its NumPy-only parts load without JAX. docs/api.md lists what is public.
"""
