"""The settings of the experiment that trains the sentence models."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...data.events import CONTEXTS_PER_EVENT
from ...errors import InputError
from ...probability.posterior import ALPHA
from ...sentence import catalogue as sizes
from ...sentence.base import TASKS, SentenceNetwork
from ...sentence.batches import ROWS
from ...sentence.lines import MAX_LINE_TOKENS
from ...sentence.loss import CANDIDATES
from ...sentence.tree import TreeNetwork
from ...settings import setting, with_default
from ...storage.architecture import architecture
from ...storage.digests import json_sha256
from ...training import Recipe
from ..codec.config import CodecConfig
from ..config import SEED, Config, open_sealed_setting
from ..tree_config import TreeConfig

# Each is compared with those after it.
MODELS = ("tree_chain", "tree", "transformer", *sizes.CONTROLS, "chain", "kneser_ney")

_ONLY_FOR_GAPS = ("tree_chain", "chain")
RECIPE = Recipe(cosine=True, beta2=0.98, clip=1.0, batch=ROWS)
_TRANSFORMER_LAYERS = {"gap": 2, "next": 3}


def require_whole_heads(dim: int, heads: int) -> None:
    if dim % (2 * heads):
        raise InputError(f"`dim={dim}` must be a multiple of twice `heads={heads}`. Change one.")


@dataclass(frozen=True, kw_only=True)
class SentenceConfig(Config):
    KEEPS_UNKNOWN = True

    task: str = setting(
        str, "gap", "gap predicts a token from both sides, and next from its left.", choices=TASKS
    )
    models: Sequence[str] | None = setting(
        str, None, "By default all that suit the task, but for the two controls.", many=True, choices=MODELS
    )
    seeds: Sequence[int] = setting(int, (0,), "Model seeds.", many=True, **SEED)
    seed_group: int | None = with_default(CodecConfig, "seed_group", None)
    max_tokens: int | None = setting(
        int,
        None,
        "Cut each line after this many tokens. By default nothing is cut.",
        low=2,
        high=MAX_LINE_TOKENS,
    )
    dim: int = setting(int, 128, "The width of a state.", low=2, high=2048)
    layers: int = setting(int, 4, "READ's layers.", low=1, high=32)
    heads: int = setting(int, 4, "Attention heads.", low=1, high=64)
    reach: int = setting(int, 8, "The nodes that READ takes on each side, at each level.", low=1, high=64)
    transformer_layers: int | None = setting(
        int, None, "The layers of one tower. By default 2 for gap, and 3 for next.", low=1, high=32
    )
    dropout: float | int = setting(float, 0.1, "The dropout rate.", low=0, high=0.9)
    coarse_share: float | int = setting(
        float,
        TreeNetwork.coarse_share,
        "The share of training positions that read only upper levels, in the tree and its controls.",
        low=0,
        high=0.9,
    )
    epochs: int = setting(int, 4, "Passes over the training lines.", low=1, high=100_000)
    learning_rate: float | int = setting(float, 0.008, "AdamW's peak rate.", low=1e-12, high=1_000_000)
    weight_decay: float | int = setting(float, 0.1, "AdamW's decay.", low=0, high=1_000)
    batch_size: int = setting(int, 3072, "Tokens in a batch, padding included.", low=1, high=1 << 18)
    candidates: int = setting(
        int, CANDIDATES, "The tokens that training's softmax samples.", low=2, high=1 << 16
    )
    audits: bool = setting(bool, True, "Audit the networks.")
    audit_tokens: int = setting(
        int, 20_000, "About how many scored dev tokens the audits and the learning curves take.", low=1
    )
    events: int = setting(
        int, TreeConfig.events, "For gap: the most held-out events to score.", low=1, high=5_000_000
    )
    event_tokens: int | None = setting(
        int, None, "For gap: draw events from only so many first tokens of a line.", low=2
    )
    resamples: int = with_default(TreeConfig, "resamples", TreeConfig.resamples)
    open_sealed: bool = open_sealed_setting()
    alpha: float | int = dataclasses.field(default=ALPHA, init=False)  # No model here has one.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_sealed_lines(from_the_corpus=True)
        require_whole_heads(self.dim, self.heads)
        for name in self.models or ():
            if self.task == "next" and name in _ONLY_FOR_GAPS:
                raise InputError(f"{name} fills gaps alone. Leave it out of `models`, or set `task=gap`.")

    @property
    def model_names(self) -> list[str]:
        """`tree_chain` brings its two parts along."""
        if self.models is None:
            left_out = (*sizes.CONTROLS, *(_ONLY_FOR_GAPS if self.task == "next" else ()))
            return [name for name in MODELS if name not in left_out]
        parts = ("tree", "chain") if "tree_chain" in self.models else ()
        return [name for name in MODELS if name in (*self.models, *parts)]

    @property
    def network_names(self) -> list[str]:
        return [name for name in self.model_names if name in sizes.NETWORKS]

    @property
    def event_rule(self) -> dict[str, int]:
        """As `calibration`'s."""
        return {"event_window": self.window, "event_contexts": min(CONTEXTS_PER_EVENT, 2 * self.window)}

    @property
    def recipe(self) -> Recipe:
        return dataclasses.replace(
            RECIPE, learning_rate=self.learning_rate, epochs=self.epochs, weight_decay=self.weight_decay
        )

    def network_of(self, name: str, symbols: int, lengths: np.ndarray) -> SentenceNetwork:
        """For training lines of these lengths."""
        tree = self._tree(symbols)
        if name == "transformer":
            return sizes.transformer_like(tree, self.transformer_layers or _TRANSFORMER_LAYERS[self.task])
        if name == "nearest_leaves":
            return sizes.nearest_leaves_like(tree, lengths)
        return sizes.mean_fold_like(tree) if name == "mean_fold" else tree

    def referred_to(self) -> dict[str, Any]:
        recipe = dataclasses.asdict(self.recipe)
        designs = architecture(self._tree(0)), self.transformer_layers or _TRANSFORMER_LAYERS[self.task]
        return {
            "recipe": recipe,
            "recipe_sha256": json_sha256(recipe),
            "architecture_sha256": json_sha256(designs),
        }

    def _tree(self, symbols: int) -> TreeNetwork:
        names = "task", "dim", "layers", "heads", "reach", "dropout", "coarse_share"
        shared = {name: getattr(self, name) for name in names}
        return TreeNetwork(symbols, hidden=5 * self.dim // 2, fold_hidden=self.dim, **shared)
