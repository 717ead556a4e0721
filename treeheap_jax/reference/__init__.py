"""The formulas in plain float64 NumPy. Nothing here imports JAX or shares code with the fast path."""

from . import codec, posterior, pyramid, sentence

__all__ = ["codec", "posterior", "pyramid", "sentence"]
