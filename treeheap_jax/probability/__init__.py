"""Computes the posterior of a masked token, its refinement by scale, and the mass pyramid."""
