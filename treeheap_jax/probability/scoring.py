"""Runs the per-event functions over many events, in bounded memory and on all devices."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..arithmetic import dot
from ..devices.choices import chunk_rows, tuning, wide_chunk_rows
from ..devices.sharding import map_rows
from ..errors import InputError
from ..evaluation.measures import Scores, score
from .posterior import log_joint
from .recursion import Steps, trace

_GOLDS_PER_GROUP = 16
# With fewer logits, sharing a posterior saves less than its program takes to compile.
_WORTH_SHARING = 1 << 22
_MOST_GROUPS = 32  # That a CPU takes at once. With more, a small run would compute mostly padding.
# A table's bins and an event's contexts are padded to these multiples, so that few shapes are compiled.
_BINS_STEP, _CONTEXTS_STEP = 32, 4
_LOGITS_PER_GPU_CALL = 1 << 21


def score_events(
    log_prior: Float[Array | np.ndarray, " targets"],
    log_conditionals: Float[Array | np.ndarray, "bins targets"],
    bins: Int[np.ndarray, "events seen"],
    gold: Int[np.ndarray, " events"],
) -> Scores:
    """Scores each event's posterior against its gold target, in bounded memory and on all devices."""
    if bins.min() < 0:
        raise InputError(f"Bins must lie in 0..{len(log_conditionals) - 1}.")
    scores = score_under_tables(log_prior, log_conditionals[None], bins, gold)
    return jax.tree.map(lambda field: field[0], scores)


def score_under_tables(
    log_prior: Float[Array | np.ndarray, " targets"],
    tables: Float[Array | np.ndarray, "tables bins targets"],
    bins: Int[np.ndarray, "events seen"],
    gold: Int[np.ndarray, " events"],
) -> Scores:
    """Scores the events under each of several tables of log conditionals. A bin of −1 adds no evidence.

    Each field of the result has the shape [tables, events].
    """
    count, size, targets = tables.shape
    if bins.max() < size:  # Bins of −1 and padding point at the first of some rows of zeros.
        tables = np.pad(tables, ((0, 0), (0, _BINS_STEP - size % _BINS_STEP), (0, 0)))
        bins = np.pad(bins, ((0, 0), (0, -bins.shape[1] % _CONTEXTS_STEP)), constant_values=-1)
        bins = np.where(bins == -1, size, bins)
    (multisets, golds), (group, slot) = _group(bins, gold, tables.shape[1], targets)
    # Each pair of a table and a group is a row of the vmap, so its bits do not depend on the other tables.
    firsts = np.arange(count, dtype=np.int32) * tables.shape[1]
    rows = np.concatenate(multisets[None] + firsts[:, None, None]), np.tile(golds, (count, 1))
    chunk = chunk_rows(2 * targets)
    scores = _map_groups(_score_group, (log_prior, tables.reshape(-1, targets)), rows, chunk, loops=16)
    return jax.tree.map(lambda field: field.reshape(count, *golds.shape)[:, group, slot].copy(), scores)


def _map_groups(
    function: Callable[..., Any], tables: tuple[Any, Any], groups: tuple[Any, Any], chunk: int, loops: int
) -> Any:
    """Applies `function` to each group with `map_rows`. Few groups are padded, so all calls have one size."""
    if tuning().fills_large_calls:
        chunk, loops = max(_LOGITS_PER_GPU_CALL // len(tables[0]), 1), 1
    else:
        chunk = min(chunk, _MOST_GROUPS)
    size = len(groups[0])
    filled = tuple(np.pad(field, ((0, max(chunk + (loops > 1) - size, 0)), (0, 0))) for field in groups)
    return jax.tree.map(lambda field: field[:size], map_rows(function, tables, filled, chunk, loops))


def _group(
    bins: Int[np.ndarray, "events seen"], gold: Int[np.ndarray, " events"], size: int, targets: int
) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Groups the events so that each distinct posterior is computed once.

    Events with the same multiset of bins share a posterior, and with the same gold also a rank. Returns
    each group's (bins, golds), and the (group, slot) at which each event finds its scores.
    """
    if bins.min() < 0 or bins.max() >= size or gold.min() < 0 or gold.max() >= targets:
        raise InputError(f"Bins must lie in 0..{size - 1} and gold targets in 0..{targets - 1}.")
    bins = np.sort(bins, axis=1)
    multiset = np.zeros(len(gold), np.int64)
    for column in bins.T:
        multiset = multiset * size + column
        if (int(multiset.max()) + 1) * max(size, targets) >= 2**63:  # Renumbers them, to make room.
            multiset = np.unique(multiset, return_inverse=True)[1]
    distinct, case_of_event = np.unique(multiset * targets + gold, return_inverse=True)
    example = np.empty(len(distinct), np.int64)
    example[case_of_event] = np.arange(len(gold))

    # Distinct cases are now sorted by multiset. Each group takes up to `width` of one multiset's golds.
    cases = np.unique(multiset[example], return_counts=True)[1]
    width = _GOLDS_PER_GROUP if cases.mean() >= 3 and len(example) * targets >= _WORTH_SHARING else 1
    place = np.arange(len(example)) - np.repeat(np.cumsum(cases) - cases, cases)
    group, slot = np.cumsum(place % width == 0) - 1, place % width
    golds = np.zeros((group[-1] + 1, width), np.int32)
    golds[group, slot] = gold[example]
    return (bins[example[slot == 0]].astype(np.int32), golds), (group[case_of_event], slot[case_of_event])


def _score_group(tables: tuple[Array, Array], group: tuple[Array, Array]) -> Scores:
    bins, golds = group
    return score(log_joint(*tables, bins), golds)


def trace_events(
    log_prior: Float[Array | np.ndarray, " targets"],
    tables: Sequence[Array | np.ndarray],
    leaves: Int[np.ndarray, "events seen"],
    gold: Int[np.ndarray, " events"],
) -> Steps:
    """Refines each event scale by scale with `recursion.trace`. A leaf of −1 adds no evidence."""
    size = len(tables[-1])
    if leaves.max() < size and (leaves == -1).any():  # They go to a second tree, all of whose rows are zero.
        tables = [jnp.pad(table, ((0, len(table)), (0, 0))) for table in tables]
        leaves = np.where(leaves == -1, size, leaves)
    rows, place = _group(leaves, gold, *tables[-1].shape)
    steps = _map_groups(_trace_group, (log_prior, tables), rows, wide_chunk_rows(len(log_prior)), loops=1)
    return jax.tree.map(lambda field: field[place], steps)


def _trace_group(tables: tuple[Array, Sequence[Array]], group: tuple[Array, Array]) -> Steps:
    return jax.vmap(trace, (None, None, None, 0))(*tables, *group)


def retrieve(
    log_prior: Float[Array | np.ndarray, " targets"],
    log_conditionals: Float[Array | np.ndarray, "bins targets"],
    heldout: Int[np.ndarray, "targets bins"],
) -> Scores:
    """Scores how well each target is recognised from all its held-out counts n(b).

    The candidates' logits are log π(t) + Σ_b n(b)·log p(b | t). Targets without such counts are left out.
    """
    gold = np.flatnonzero(heldout.any(1))
    # A constant per bin changes no posterior. Without it, large counts would swamp float32.
    table = np.asarray(log_conditionals) - (log_conditionals * np.exp(log_prior)[None]).sum(1, keepdims=True)
    rows = heldout[gold].astype(table.dtype), gold
    return map_rows(_retrieve, (log_prior, table), rows, wide_chunk_rows(len(log_prior)), loops=1)


def _retrieve(tables: tuple[Array, Array], target: tuple[Array, Array]) -> Scores:
    return score(tables[0] + dot(target[0], tables[1]), target[1])
