"""The sentence tree for gaps in PyTorch, with the shortcuts of ours: blocked frontiers and a sampled softmax.

Its parameters have the names of ours. It is given its random draws ready-made, and does not pay for them.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_peers import DEVICE

from treeheap_jax.sentence.cells import LEVELS
from treeheap_jax.sentence.frontier import centres, frontier, level_sizes
from treeheap_jax.sentence.layers import NEAREST, NORM_EPSILON, ROTARY_BASE, bucket
from treeheap_jax.sentence.tree import TreeNetwork
from treeheap_jax.training.recipes import HOLD, MUON_STEP, NEWTON_SCHULZ, WARM_UP, MuonRecipe


class Step(NamedTuple):
    """A batch and its draws."""

    tokens: Tensor  # [lines, length]
    present: Tensor
    inputs: Tensor  # The tokens, some of them hidden.
    finest: Tensor  # The lowest level that each position reads.
    dropout: list[Tensor]  # [lines, length, dim] factors: the leaves', and two for each layer.
    candidates: Tensor  # [parts, candidates]. Each part of the lines has its own.
    log_weights: Tensor


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def _turns(positions: np.ndarray, features: int) -> Tensor:
    """[2, positions, 1, features]: the cosines and signed sines of rotary positions."""
    angles = np.outer(positions, ROTARY_BASE ** (-np.arange(features // 2) / (features // 2)))[:, None]
    signed = np.concatenate([-angles, angles], -1)
    return torch.tensor(np.stack([np.cos(signed), np.sin(signed)]), dtype=torch.float32)


def _rotate(x: Tensor, turns: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.addcmul(x * turns[0], torch.cat([second, first], -1), turns[1])


class GLU(nn.Module):
    def __init__(self, inputs: int, hidden: int, dim: int) -> None:
        super().__init__()
        self.gate, self.value, self.out = (
            _linear(inputs, hidden),
            _linear(inputs, hidden),
            _linear(hidden, dim),
        )

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        return self.out(functional.silu(functional.linear(x, self.gate.weight, shift)) * self.value(x))


class Fold(nn.Module):
    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.detail, self.glu = _linear(dim, dim), GLU(2 * dim, hidden, dim)
        self.norm, self.shifts = nn.RMSNorm(dim, NORM_EPSILON), nn.Parameter(torch.empty(LEVELS, hidden))

    def forward(self, h: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
        """The nodes of all levels below the root, and their masses."""
        levels = [(h, mass)]
        while h.shape[1] > 2:
            if h.shape[1] % 2:
                h, mass = (functional.pad(x, (0, 0, 0, 1)) for x in (h, mass))
            (left, right), (m_left, m_right) = (x.unflatten(1, (-1, 2)).unbind(2) for x in (h, mass))
            mass = m_left + m_right
            a, b = m_left / mass.clamp(min=1), m_right / mass.clamp(min=1)
            common, detail = torch.addcmul(a * left, b, right), (a * b).sqrt() * (left - right)
            mixed = self.glu(torch.cat([common, detail], -1), self.shifts[min(len(levels), LEVELS - 1)])
            h = torch.where(a * b > 0, self.norm(common + self.detail(detail) + mixed), common)
            levels.append((h, mass))
        return torch.cat([h for h, _ in levels], 1), torch.cat([mass for _, mass in levels], 1)


class ReadLayer(nn.Module):
    def __init__(self, sizes: TreeNetwork) -> None:
        super().__init__()
        dim = sizes.dim
        self.query, self.out, self.glu = _linear(dim, dim), _linear(dim, dim), GLU(dim, sizes.hidden, dim)
        self.read_norm, self.glu_norm = nn.RMSNorm(dim, NORM_EPSILON), nn.RMSNorm(dim, NORM_EPSILON)
        self.biases = nn.Parameter(torch.empty(sizes.heads, LEVELS, 2 * sizes.reach + 1))

    def forward(
        self, x: Tensor, nodes: Sequence[Tensor], places: Tensor, turns: Tensor, dropout: Sequence[Tensor]
    ) -> Tensor:
        """`scaled_dot_product_attention` has no fused CPU kernel for a mask that is learned."""
        (keys, values, mask), (heads, block) = nodes, (len(self.biases), len(places))
        bias = functional.pad(8 * self.biases.flatten(1)[:, places], (0, 1))
        queries = _rotate(self.query(self.read_norm(x)).unflatten(2, (heads, -1)), turns)
        scores = queries.unflatten(1, (-1, block)).transpose(2, 3) @ keys.mT + mask + bias
        read = (scores.softmax(-1) @ values).transpose(2, 3).reshape(x.shape)
        x = torch.addcmul(x, self.out(read), dropout[0])
        return torch.addcmul(x, self.glu(self.glu_norm(x)), dropout[1])


class Read(nn.Module):
    """For one length, which is a whole number of blocks."""

    def __init__(self, sizes: TreeNetwork, length: int) -> None:
        super().__init__()
        dim, reach, features = sizes.dim, sizes.reach, sizes.dim // sizes.heads
        self.start, self.key, self.value = (
            _linear(2 * NEAREST * dim, dim),
            _linear(dim, dim),
            _linear(dim, dim),
        )
        self.layer = nn.ModuleList(ReadLayer(sizes) for _ in range(sizes.layers))
        by_level = tuple(level_sizes(length)[:-1])
        plan = frontier(by_level, reach, True)
        levels, offsets = plan.levels.clip(max=LEVELS - 1), plan.offsets.clip(-reach, reach)
        prior = np.multiply.outer(np.linspace(-1, 0, sizes.heads), levels + bucket(abs(offsets) - 1))
        constants = {
            "nodes": torch.tensor(plan.nodes).long(),
            "levels": torch.tensor(plan.levels),
            "reads": torch.tensor(plan.reads),
            "places": torch.tensor(levels * (2 * reach + 1) + offsets + reach).long(),
            "prior": torch.tensor(prior, dtype=torch.float32),
            "node_turns": _turns(centres(by_level), features),
            "query_turns": _turns(np.arange(length), features) * features**-0.5,
        }
        for name, constant in constants.items():
            self.register_buffer(name, constant, persistent=False)

    def forward(self, leaves: Tensor, h: Tensor, mass: Tensor, step: Step) -> Tensor:
        (blocks, block, _), length = self.reads.shape, leaves.shape[1]

        def gather(x: Tensor) -> Tensor:
            if blocks == 1:
                return x[:, None]
            return x.index_select(1, self.nodes.flatten()).unflatten(1, self.nodes.shape)

        finest = step.finest.view(-1, blocks, block, 1)
        visible = self.reads & gather(mass > 0).mT & (self.levels >= finest)
        keys, values = (layer(h).unflatten(2, (len(self.prior), -1)) for layer in (self.key, self.value))
        # One more node has the score 0 and the value 0.
        nodes = [
            functional.pad(gather(x).transpose(2, 3), (0, 0, 0, 1)).contiguous()
            for x in (_rotate(keys, self.node_turns), values)
        ]
        nodes.append(functional.pad(torch.where(visible[:, :, None], self.prior, -1e30), (0, 1)))
        padded = functional.pad(leaves, (0, 0, NEAREST, NEAREST))
        nearest = [padded[:, first : first + length] for first in range(2 * NEAREST + 1) if first != NEAREST]
        x = torch.where(step.finest[..., None] == 0, self.start(torch.cat(nearest, -1)), 1)
        for number, layer in enumerate(self.layer):
            x = layer(x, nodes, self.places, self.query_turns, step.dropout[1 + 2 * number :])
        return x


class Tree(nn.Module):
    def __init__(self, sizes: TreeNetwork, length: int) -> None:
        super().__init__()
        self.embedding = nn.Parameter(torch.empty(sizes.symbols, sizes.dim))
        self.bias = nn.Parameter(torch.empty(sizes.symbols))
        self.fold, self.read = Fold(sizes.dim, sizes.fold_hidden), Read(sizes, length)
        self.last_norm = nn.RMSNorm(sizes.dim, NORM_EPSILON)

    def forward(self, step: Step) -> Tensor:
        """The mean loss. All embeddings are looked up at once, so that one dense gradient is made."""
        (symbols, dim), gold = self.embedding.shape, step.tokens.view(len(step.candidates), -1, 1)
        wanted = step.inputs.flatten(), gold.flatten(), step.candidates.flatten()
        of_inputs, of_gold, of_candidates = functional.embedding(torch.cat(wanted), self.embedding).split(
            [len(own) for own in wanted]
        )
        mass = step.present[..., None].float()
        leaves = of_inputs.view(*step.inputs.shape, dim) * step.dropout[0] * (mass * dim**0.5)
        states = self.last_norm(self.read(leaves, *self.fold(leaves, mass), step)).view(*gold.shape[:2], dim)

        own = (states * of_gold.view_as(states)).sum(-1, keepdim=True) + self.bias[gold]
        shifts = (self.bias[step.candidates] + step.log_weights)[:, None]
        others = torch.baddbmm(shifts, states, of_candidates.view(len(states), -1, dim).mT)
        logits = torch.cat([own, others.masked_fill_(step.candidates[:, None] == gold, -torch.inf)], -1)
        counted = step.present & (step.tokens != symbols - 1)
        return functional.cross_entropy(logits.flatten(0, 1), torch.where(counted, 0, -100).flatten())


class Muon:
    """PyTorch's own Muon works in bfloat16, which is slow on a CPU. This one batches equal shapes."""

    def __init__(self, matrices: Sequence[nn.Parameter], recipe: MuonRecipe, compiled: bool) -> None:
        self.matrices, self.recipe = list(matrices), recipe
        self.means = [torch.zeros_like(matrix) for matrix in matrices]
        self.by_shape = defaultdict(list)
        for number, matrix in enumerate(matrices):
            self.by_shape[matrix.shape].append(number)
        self.orthogonalised = torch.compile(_orthogonalised, dynamic=False) if compiled else _orthogonalised

    @torch.no_grad()
    def step(self, number: int, rate: float) -> None:
        beta, gradients = self.recipe.momentum, [matrix.grad for matrix in self.matrices]
        torch._foreach_lerp_(self.means, gradients, 1 - beta)
        # Nesterov's look ahead, with both terms corrected for their bias.
        ahead = torch._foreach_mul(self.means, beta / (1 - beta ** (number + 2)))
        torch._foreach_add_(ahead, gradients, alpha=(1 - beta) / (1 - beta ** (number + 1)))
        torch._foreach_mul_(self.matrices, 1 - rate * self.recipe.weight_decay)
        for shape, numbers in self.by_shape.items():
            directions = self.orthogonalised(torch.stack([ahead[number] for number in numbers])).unbind()
            size = rate * MUON_STEP * max(shape) ** 0.5
            torch._foreach_add_([self.matrices[number] for number in numbers], directions, alpha=-size)


def _orthogonalised(x: Tensor) -> Tensor:
    if x.shape[1] > x.shape[2]:
        return _orthogonalised(x.mT).mT
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-8)
    for a, b, c in NEWTON_SCHULZ:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def trainer(
    sizes: TreeNetwork,
    weights: Mapping[str, np.ndarray],
    recipe: MuonRecipe,
    steps: Sequence[Step],
    compiled: bool,
) -> Callable[[], tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Returns a function that takes these steps from `weights`, and gives the losses and mean gradients."""
    model = Tree(sizes, steps[0].tokens.shape[1]).to(DEVICE)
    start = {name: torch.tensor(array) for name, array in weights.items()}
    linear = {
        f"{name}.weight": layer.weight for name, layer in model.named_modules() if type(layer) is nn.Linear
    }
    others = {name: parameter for name, parameter in model.named_parameters() if name not in linear}
    muon = Muon([*linear.values()], recipe, compiled)
    adamw = torch.optim.AdamW(
        others.values(), betas=(0.9, recipe.beta2), weight_decay=recipe.weight_decay, fused=True
    )
    forward = torch.compile(model) if compiled else model

    def take(number: int, step: Step) -> Tensor:
        rise, fall = (number + 1) / (WARM_UP * len(steps)), (1 - number / len(steps)) / (1 - HOLD)
        adamw.param_groups[0]["lr"] = rate = recipe.learning_rate * min(rise, fall, 1)
        model.zero_grad()
        loss = forward(step)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), recipe.clip, foreach=True)
        adamw.step()
        muon.step(number, rate)
        return loss.detach()

    def train() -> tuple[np.ndarray, dict[str, np.ndarray]]:
        model.load_state_dict(start)
        adamw.state.clear()
        torch._foreach_zero_(muon.means)
        losses = torch.stack([take(number, step) for number, step in enumerate(steps)])
        means = {name: adamw.state[parameter]["exp_avg"] for name, parameter in others.items()}
        means |= zip(linear, muon.means, strict=True)
        return losses.cpu().numpy(), {name: mean.cpu().numpy() for name, mean in means.items()}

    return train
