"""The posterior and the `evidence_fold` codec in PyTorch, on a GPU if it has one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DEVICE_NAME = torch.cuda.get_device_name() if DEVICE == "cuda" else "cpu"


def scores(leaf_counts: np.ndarray, bins: np.ndarray, gold: np.ndarray) -> np.ndarray:
    """[4, events]: NLL, entropy, confidence and rank. Each distinct posterior is computed once."""
    counts, all_bins, all_gold = (torch.as_tensor(x, device=DEVICE) for x in (leaf_counts, bins, gold))
    log_prior = counts.sum(1).clamp(min=1).log()
    table = nn.functional.normalize(counts + 0.05, p=1).log().T.contiguous()
    # One number for each multiset, since `unique` over rows is slow.
    seen = all_bins.long().sort(1).values
    digits = len(table) ** torch.arange(seen.shape[1], device=DEVICE)
    codes, posterior = (seen * digits).sum(1).unique(return_inverse=True)
    size = 64 if DEVICE == "cpu" else 8192
    found = torch.empty(4, len(gold), device=DEVICE)
    for chunk, distinct in enumerate((codes[:, None] // digits % len(table)).split(size)):
        log_q = (log_prior + nn.functional.embedding_bag(distinct, table, mode="sum")).log_softmax(1)
        q = log_q.exp()
        (events,) = torch.where((posterior >= chunk * size) & (posterior < (chunk + 1) * size))
        row, hidden = posterior[events] - chunk * size, all_gold[events]
        entropy, confidence = -(q * log_q).sum(1), q.amax(1)
        ranks = torch.cat(
            [_ranks(log_q, *part) for part in zip(row.split(size), hidden.split(size), strict=True)]
        )
        found[:, events] = torch.stack([-log_q[row, hidden], entropy[row], confidence[row], ranks])
    return found.cpu().numpy()


def _ranks(log_q: Tensor, row: Tensor, hidden: Tensor) -> Tensor:
    """Counted as ours are, which is quicker than sorting. PyTorch adds floats faster than booleans."""
    signs = log_q.index_select(0, row).sub_(log_q[row, hidden][:, None]).sign_()
    balance, unequal = signs.sum(1), signs.abs_().sum(1)
    ranks = 1 + (balance + unequal) / 2
    (tied,) = torch.where(unequal < log_q.shape[1] - 1)
    earlier = torch.arange(log_q.shape[1], device=DEVICE) < hidden[tied, None]
    return ranks.index_add_(0, tied, ((1 - signs[tied]) * earlier).sum(1))


def _linear(weights: Any) -> nn.Linear:
    layer = nn.Linear(*weights["kernel"].shape[::-1])
    layer.load_state_dict({"weight": torch.tensor(weights["kernel"]), "bias": torch.tensor(weights["bias"])})
    return layer


class EvidenceCodec(nn.Module):
    def __init__(self, weights: Any) -> None:
        super().__init__()
        self.leaf, self.head = _linear(weights["leaf"]), _linear(weights["head"])
        self.mix, self.common, self.detail = (
            _linear(weights["fold"][k]) for k in ("gate", "common", "detail")
        )
        self.gate, self.candidate = (_linear(weights["read"][k]) for k in ("gate", "candidate"))
        self.fold_norm, self.read_norm = (nn.RMSNorm(self.leaf.out_features, 1e-5) for _ in range(2))

    def forward(self, features: Tensor, p: Tensor, log_background: Tensor, counts: Tensor) -> Tensor:
        h, mass = self.leaf(features).tanh(), p[..., None]
        while h.shape[1] > 1:
            (left, right), (m_left, m_right) = (x.unflatten(1, (-1, 2)).unbind(2) for x in (h, mass))
            mass = m_left + m_right
            a, b = m_left / mass, m_right / mass
            common, detail = a * left + b * right, (a * b).sqrt() * (left - right)
            for_common, for_detail = self.mix(torch.cat([common, detail, common * detail], 2)).chunk(2, 2)
            gate = (for_common - for_detail).sigmoid()
            h = self.fold_norm(gate * self.common(common) + (1 - gate) * self.detail(detail))
        while h.shape[1] < p.shape[1]:
            update = (self.gate(h).sigmoid() * self.candidate(h).tanh()).unflatten(2, (2, -1))
            h = self.read_norm(h[:, :, None] + update).flatten(1, 2)
        return -(counts * (self.head(h)[..., 0] + log_background).log_softmax(1)).sum() / counts.sum()


def trainer(
    weights: Any,
    p: np.ndarray,
    counts: np.ndarray,
    background: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
    steps: int,
    compiled: bool,
) -> Callable[[], np.ndarray]:
    """A function that trains `steps` steps from `weights` by the published recipe, and gives the losses."""
    features = np.stack([np.log(p / background), np.sign(p - background) * abs(p - background) ** 0.5], -1)
    inputs = (features - mean[2:]) / deviation[2:], p, np.log(background), counts
    batch = [torch.as_tensor(x, device=DEVICE) for x in inputs]
    model, start = EvidenceCodec(weights).to(DEVICE), EvidenceCodec(weights).state_dict()
    optimizer = torch.optim.AdamW(model.parameters(), 0.002, weight_decay=1e-5, fused=True)
    forward = torch.compile(model) if compiled else model

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = forward(*batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        return loss.detach()

    def train() -> np.ndarray:
        model.load_state_dict(start)
        optimizer.state.clear()
        return torch.stack([step() for _ in range(steps)]).cpu().numpy()

    return train
