"""Fits a reader's parameters to events by stochastic scoring (Berndt, Hall, Hall and Hausman, 1974).

The mean outer product of the events' gradients stands in for the Hessian, so one schedule suits every
reader and no learning rate has to be tuned.
"""

import logging
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..data.events import Events
from ..errors import InputError, IntegrityError
from ..progress import track
from .base import Reader
from .lookup import place

AnyReader = TypeVar("AnyReader", bound=Reader)

_BATCH = 512
_FULL_STEPS = 12
_AVERAGED_STEPS = 28  # These shrink as 1/k, which averages over their batches.
_LONGEST_STEP = 0.3
_RIDGE = 1e-3
_AMPLE_EVENTS = 10  # For each weight.

_log = logging.getLogger(__name__)


def require_events(weights: Mapping[str, int], events: int, limit: int) -> None:
    """Refuses a run with fewer dev events than one of its readers has weights, and warns if it has few more.

    `weights` maps each reader to its number of weights, and `limit` is the run's setting `events`.
    """
    name, most = max(weights.items(), key=lambda item: item[1], default=("", 0))
    advice = "Raise `events`" if events == limit else "Add dev lines, or text to take them from"
    if events < most:
        raise InputError(
            f"Too few dev events: {name} fits {most} weights on them, and there are {events:,}. It needs at "
            f"least {most}, and {_AMPLE_EVENTS * most:,} for a dev score that can be trusted. {advice}."
        )
    if events < _AMPLE_EVENTS * most:
        _log.warning(
            f"{name} fits {most} weights on only {events:,} dev events, so its dev score flatters it. "
            f"It should have {_AMPLE_EVENTS * most:,}. {advice}."
        )


def fit(reader: AnyReader, events: Events, prepared: Any = None) -> AnyReader:
    """Returns the reader with the parameters, within their bounds, that minimise the NLL of `events`."""
    free = reader.free_params
    if not free:
        return reader
    targets = len(reader.arrays.get("log_prior", ()))
    if targets and ((events.gold < 0) | (events.gold >= targets)).any():
        raise InputError(f"Gold targets must lie in 0..{targets - 1}.")
    values = np.concatenate([value.ravel() for value in free.values()], dtype=np.float64)
    if len(events.gold) < len(values):  # The events' gradients would not span the weights.
        raise InputError(
            f"Too few events: {reader.name} fits {len(values)} weights on them, and there are "
            f"{len(events.gold)}. Give it at least {len(values)}."
        )
    placed = place(prepared or reader.inputs(events))
    edges = np.cumsum([value.size for value in free.values()])[:-1]
    low, high = np.repeat([reader.bounds(name) for name in free], [v.size for v in free.values()], axis=0).T
    order = np.resize(
        np.random.default_rng(0).permutation(len(events.gold)), (_FULL_STEPS + _AVERAGED_STEPS, _BATCH)
    )
    curvature = np.zeros((len(values), len(values)))
    for step, rows in enumerate(track(order, f"fitting {reader.name}")):
        by_name = reader.map(_nll, placed.take(rows), events.gold[rows], gradient=True)
        gradients = np.hstack([by_name[name].reshape(_BATCH, -1) for name in free]).astype(np.float64)
        if not np.isfinite(gradients).all():
            raise IntegrityError(f"A gradient of {reader.name} is not finite at step {step + 1} of its fit.")
        rate = 1 / max(step - _FULL_STEPS + 2, 1)
        curvature += max(rate / 2, 1 / (step + 1)) * (gradients.T @ gradients / _BATCH - curvature)
        limits = np.maximum(low - values, -_LONGEST_STEP), np.minimum(high - values, _LONGEST_STEP)
        values = (values + _bounded_step(curvature, rate * gradients.mean(0), limits)).clip(low, high)
        parts = zip(free, np.split(values, edges), strict=True)
        reader = reader.with_params(**{name: part.reshape(free[name].shape) for name, part in parts})
    return reader


def _nll(logits: Array, gold: Array) -> Array:
    return jax.nn.logsumexp(logits) - jnp.where(jnp.arange(len(logits)) == gold, logits, 0).sum()


def _bounded_step(
    curvature: np.ndarray, gradient: np.ndarray, limits: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Returns the step x within `limits` that minimises g·x + xᵀHx/2, for the gradient g and curvature H."""
    from scipy import linalg, optimize  # They are slow to import, and a query does not need them.

    root = linalg.cholesky(curvature + _RIDGE * np.eye(len(gradient)))
    return optimize.lsq_linear(root, -linalg.solve_triangular(root, gradient, trans="T"), limits, "bvls").x
