"""Holds the posterior of one tree with its counted tables, in the form in which a run stores it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import jax
import numpy as np
from jaxtyping import Float, Int

from ..data.counts import pool_counts
from ..data.events import Events
from ..storage.checkpoints import PROBE_INPUT
from . import posterior

_over_events = jax.vmap(posterior.log_posterior, (None, None, 0))


@dataclass(frozen=True, eq=False)
class TreePosterior:
    """Predicts a masked token as the prior times each context's evidence, at the tree's finest scale."""

    leaves: Int[np.ndarray, " contexts"]
    leaf_counts: Int[np.ndarray, "targets leaves"]
    log_prior: Float[np.ndarray, " targets"]
    log_conditionals: Float[np.ndarray, "bins targets"]

    is_counted: ClassVar[bool] = True  # A checkpoint of it holds counted tables, and not weights.

    @classmethod
    def from_counts(
        cls,
        counts: Int[np.ndarray, "targets contexts"],
        leaves: Int[np.ndarray, " contexts"],
        depth: int,
        alpha: float,
    ) -> "TreePosterior":
        """Pools the pair counts into the contexts' `leaves`, and computes the prior and the conditionals."""
        leaf_counts = pool_counts(counts, leaves, 2**depth)
        tables = posterior.log_prior(leaf_counts), posterior.log_conditionals(leaf_counts, alpha=alpha)
        return cls(leaves, leaf_counts, *map(np.asarray, tables))

    @classmethod
    def from_checkpoint(cls, arrays: Mapping[str, np.ndarray], about: Mapping[str, Any]) -> "TreePosterior":
        """Rebuilds a stored posterior."""
        return cls(*(arrays[field.name] for field in fields(cls)))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays that a checkpoint stores."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def describe(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the architecture that a checkpoint records."""
        return {"architecture": {"depth": self.depth}}

    def probe(self, arrays: Mapping[str, np.ndarray]) -> Float[np.ndarray, "events targets"]:
        """Returns the log posteriors of the few events that are stored with the model."""
        return np.asarray(_over_events(self.log_prior, self.log_conditionals, arrays[PROBE_INPUT]))

    @property
    def depth(self) -> int:
        return len(self.log_conditionals).bit_length() - 1

    def log_posteriors(self, events: Events) -> Float[np.ndarray, "events targets"]:
        """Returns each event's log posterior over the targets. A missing context adds no evidence."""
        bins = np.where(events.contexts < 0, len(self.log_conditionals), self.leaves[events.contexts])
        return np.asarray(_over_events(self.log_prior, np.pad(self.log_conditionals, ((0, 1), (0, 0))), bins))
