"""Computes the counts, the conditionals, the posterior, its measures, the recursion and the bootstrap."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float, Int, Real


def count_pairs(
    lines: Iterable[Sequence[int]], targets: int, contexts: int, window: int = 4
) -> Int[np.ndarray, "targets contexts"]:
    """Counts n(t, c): how often context c stands within `window` places of target t, in lines of ranks."""
    counts = np.zeros((targets, contexts), np.int64)
    for line in lines:
        for i, target in enumerate(line):
            for j in range(max(i - window, 0), min(i + window + 1, len(line))):
                if j != i and target < targets and line[j] < contexts:
                    counts[target, line[j]] += 1
    return counts


def log_softmax(logits: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, "*batch size"]:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def log_prior(counts: Real[np.ndarray, "targets bins"]) -> Float[np.ndarray, " targets"]:
    """Returns the targets' log prior, where π(t) ∝ max(Σ_b n(t, b), 1)."""
    totals = np.maximum(counts.sum(1), 1)
    return np.log(totals / totals.sum())


def bin_counts(
    counts: Real[np.ndarray, "targets contexts"], bins: Int[np.ndarray, " contexts"], size: int
) -> Real[np.ndarray, "targets bins"]:
    """Returns n_K(t, b), the sum of n(t, c) over the contexts in bin b."""
    return np.stack([counts[:, bins == b].sum(1) for b in range(size)], 1)


def log_conditionals(
    leaf_counts: Real[np.ndarray, "targets leaves"], size: int, alpha: float = 0.05, smoothing: str = "leaf"
) -> Float[np.ndarray, "bins targets"]:
    """Returns the log of p_K(b | t) = (n_K(t, b) + α_K) / (Σ_j n_K(t, j) + K·α_K), for K = `size` bins."""
    leaves = leaf_counts.shape[1]
    n = bin_counts(leaf_counts, np.arange(leaves) * size // leaves, size)
    alpha_k = {"leaf": alpha * leaves / size, "scale": alpha}[smoothing]
    return np.log((n + alpha_k) / (n.sum(1, keepdims=True) + size * alpha_k)).T


def log_posterior(
    log_prior: Float[np.ndarray, " targets"],
    log_conditionals: Float[np.ndarray, "bins targets"],
    bins: Int[np.ndarray, "*events seen"],
) -> Float[np.ndarray, "*events targets"]:
    """Returns log q(t | b_1..m) = log π(t) + Σ_r log p(b_r | t) − log Z."""
    return log_softmax(log_prior + log_conditionals[bins].sum(-2))


def refine(
    log_q: Float[np.ndarray, "*events targets"],
    coarse: Float[np.ndarray, "bins targets"],
    fine: Float[np.ndarray, "2*bins targets"],
    fine_bins: Int[np.ndarray, "*events seen"],
) -> Float[np.ndarray, "*events targets"]:
    """Returns log q_2K = log q_K + Σ_r log[p_2K(b_r | t) / p_K(parent of b_r | t)] − log Z."""
    return log_softmax(log_q + (fine[fine_bins] - coarse[fine_bins // 2]).sum(-2))


def scores(
    logits: Float[np.ndarray, "events targets"], gold: Int[np.ndarray, " events"]
) -> dict[str, np.ndarray]:
    """Returns each event's NLL, entropy, confidence and rank. A tie ranks the earlier candidate first."""
    if np.isnan(logits).any() or ((gold < 0) | (gold >= logits.shape[1])).any():
        raise ValueError("The logits must be numbers, and each gold target one of their columns.")
    log_q = log_softmax(logits)
    ranks = [
        1 + (row > row[g]).sum() + (row[:g] == row[g]).sum() for row, g in zip(logits, gold, strict=True)
    ]
    return {
        "nll": -log_q[np.arange(len(gold)), gold],
        "entropy": -(np.exp(log_q) * np.where(log_q > -np.inf, log_q, 0)).sum(1),
        "confidence": np.exp(log_q.max(1)),
        "rank": np.array(ranks),
    }


def summary(scores: dict[str, np.ndarray]) -> dict[str, float]:
    """Averages the scores over events. ECE = Σ over 15 confidence bins of share·|confidence − top-1|."""
    confidence, rank, ece = scores["confidence"], scores["rank"], 0.0
    for i in range(15):
        inside = (confidence > i / 15) & (confidence <= (i + 1) / 15)
        if inside.any():
            ece += inside.mean() * abs(confidence[inside].mean() - (rank[inside] == 1).mean())
    means = {
        "nll": scores["nll"],
        "entropy": scores["entropy"],
        "top1": rank == 1,
        "top5": rank <= 5,
        "mrr": 1 / rank,
    }
    return {name: values.mean() for name, values in means.items()} | {"ece": ece}


def bootstrap_means(
    values: Float[np.ndarray, "events statistics"],
    groups: Int[np.ndarray, " events"],
    indices: Int[np.ndarray, "resamples drawn"],
) -> Float[np.ndarray, "resamples statistics"]:
    """Returns, for each row of drawn groups, the mean of `values` over all events of those groups."""
    members = {group: np.flatnonzero(groups == group) for group in np.unique(groups)}
    resamples = (values[np.concatenate([members[group] for group in drawn])] for drawn in indices)
    # Summed exactly, since NumPy's rounding errors pile up when few groups repeat many times.
    return np.array([[math.fsum(column) / len(column) for column in resample.T] for resample in resamples])
