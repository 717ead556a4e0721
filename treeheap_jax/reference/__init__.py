"""States the formulas in plain float64 NumPy. Nothing here imports JAX or shares code with the rest."""

from . import codec, posterior, pyramid, sentence

__all__ = ["codec", "posterior", "pyramid", "sentence"]
