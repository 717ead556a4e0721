"""The settings that all experiments on networks share."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...errors import InputError
from ...models.loading import StoredRun, runs_with_models
from ...registry import Registry
from ...sentence.base import SentenceNetwork
from ...sentence.batches import ROWS
from ...sentence.catalogue import NETWORKS, NetworkDefinition, Template
from ...sentence.cells import CELLS, DEFAULT_CELL
from ...sentence.loss import CANDIDATES
from ...sentence.tree import TreeNetwork
from ...settings import declared, defaults, inherited, setting, with_default
from ...storage.architecture import architecture
from ...storage.digests import json_sha256
from ...training import MuonRecipe, Recipe
from ..codec.config import CodecConfig
from ..config import SEED, Config, open_sealed_setting
from ..tree_config import TreeConfig

OF_THE_WEIGHTS = "task", "dim", "layers", "heads", "reach", "cell", "hidden", "transformer_layers"
_RECIPES = {"muon": MuonRecipe, "adamw": Recipe}


def _holds(path: Any, contents: bytes) -> bool:
    return Path(path).is_file() and Path(path).read_bytes() == contents


def not_a_setting(value: Any) -> Any:
    """Declares that a base class's setting has no use here, and keeps this value."""
    return dataclasses.field(default=value, init=False)


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config):
    """The settings of any experiment on networks. A subclass names its models and builds its tree."""

    KEEPS_UNKNOWN = True
    EXPERIMENT: ClassVar[str]  # Of the runs that `init_from` may name.
    INHERITED: ClassVar[tuple[str, ...]] = OF_THE_WEIGHTS  # The settings that come from such a run.
    REGISTRY: ClassVar[Registry[NetworkDefinition]] = NETWORKS
    ONLY_FOR_NETWORKS: ClassVar[tuple[str, ...]] = (
        *("dim", "layers", "heads", "reach", "cell", "dropout", "transformer_layers", "coarse_share"),
        *("epochs", "learning_rate", "weight_decay", "batch_size", "candidates", "audit_tokens"),
        *("optimizer", "embedding", "output_layer", "tree", "steps", "leaves"),
    )

    models: Sequence[str] | None  # Each subclass declares its choices.
    seed: int = with_default(Config, "seed", Config.seed, trains=False)
    seeds: Sequence[int] = setting(int, (0,), "Model seeds.", many=True, trains=False, **SEED)
    seed_group: int | None = with_default(CodecConfig, "seed_group", None, trains=False)
    dim: int = setting(int, 128, "The width of a state.", low=2, high=2048)
    layers: int | None = setting(
        int, None, "READ's layers. By default 3 for gap, and 2 for next.", low=1, high=32
    )
    heads: int = setting(int, 4, "Attention heads.", low=1, high=64)
    reach: int = setting(int, 8, "The nodes that READ takes on each side, at each level.", low=1, high=64)
    cell: str = setting(str, DEFAULT_CELL, "The cell with which FOLD makes a parent.", choices=CELLS)
    dropout: float | int = setting(float, 0.06, "The dropout rate.", low=0, high=0.9)
    epochs: int = setting(int, 3, "Passes over the training lines.", low=1, high=100_000)
    embedding: str = setting(
        str,
        "counts",
        "The embedding starts from the training counts, or at random if free.",
        choices=("counts", "free"),
    )
    optimizer: str = setting(
        str, "muon", "What moves the layers' matrices. AdamW moves the rest.", choices=_RECIPES
    )
    learning_rate: float | int = setting(float, 0.01, "The peak learning rate.", low=1e-12, high=1_000_000)
    weight_decay: float | int = setting(float, 0.15, "The decay of the weights.", low=0, high=1_000)
    batch_size: int = setting(int, 3072, "Tokens in a batch, padding included.", low=1, high=1 << 18)
    candidates: int = setting(
        int, CANDIDATES, "The tokens that training's softmax samples.", low=2, high=1 << 16
    )
    audits: bool = setting(bool, True, "Audit the networks.", trains=False)
    audit_tokens: int = setting(
        int, 20_000, "About how many scored dev tokens the audits and the learning curves take.", low=1
    )
    resamples: int = with_default(TreeConfig, "resamples", TreeConfig.resamples, trains=False)
    init_from: str | Path | None = setting(
        str,
        None,
        "A finished run. Its networks are trained further, with their sizes and tokenizer.",
        path=True,
    )
    open_sealed: bool = open_sealed_setting()
    alpha: float | int = not_a_setting(Config.alpha)
    # Subclasses make settings of these.
    steps: int | None = not_a_setting(None)
    equal_time: bool = not_a_setting(False)
    leaves: int | None = not_a_setting(None)
    output_layer: str = not_a_setting("flat")
    tree: str | Path = not_a_setting("information")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.init_from:
            self._inherit()
        self._require_sealed_lines(from_the_corpus=True)
        if self.dim % (2 * self.heads):
            raise InputError(
                f"`dim={self.dim}` must be a multiple of twice `heads={self.heads}`. Change one."
            )

    @cached_property
    def earlier_run(self) -> StoredRun:
        """Returns the run that `init_from` names. For a sweep, that is its best trial."""
        runs = runs_with_models(self.init_from)
        runs = [found for found in runs if found.run.results["experiment"] == self.EXPERIMENT]
        if len(runs) != 1:
            raise InputError(
                f"`init_from` must name one run of {self.EXPERIMENT}, and {self.init_from} holds {len(runs)}."
            )
        return runs[0]

    def _inherit(self) -> None:
        """Takes the sizes, the tokenizer and by default the models from `init_from`."""
        run, default = self.earlier_run.run, defaults(self)
        flags, tokenizer = run.results["flags"], run.folder / "tokenizer.model"
        for name in default.keys() & self.INHERITED:
            given, stored = getattr(self, name), flags.get(name, default[name])
            if given not in (default[name], stored):
                raise InputError(inherited(name, stored))
            object.__setattr__(self, name, stored)
        is_another = self.tokenizer not in (None, flags["tokenizer"])
        if is_another and not _holds(self.tokenizer, run.tokenizer_model()):
            raise InputError(inherited("tokenizer", tokenizer))
        object.__setattr__(self, "tokenizer", str(tokenizer))
        if self.models == default["models"] and (models := self._inherited_models()):
            object.__setattr__(self, "models", declared(self)["models"].checked("models", models))
        if not self.network_names:
            raise InputError("`init_from` is for networks, and this run has none. Name one in `models`.")
        if lacking := [name for name in self.network_names if not self.earlier_run.named(name)]:
            held = ", ".join(self.earlier_run.named(None))
            raise InputError(f"The run of `init_from` has no {lacking[0]}, only {held}. Change `models`.")

    def _inherited_models(self) -> Sequence[str] | None:
        return self.earlier_run.run.results["flags"]["models"]

    @property
    def model_names(self) -> list[str]:
        """Returns the run's models in the order of its tables. Each is compared with those after it."""
        raise NotImplementedError

    @property
    def network_names(self) -> list[str]:
        return [name for name in self.model_names if name in self.REGISTRY]

    @property
    def controls(self) -> list[str]:
        """Returns the names of all registered controls, whether or not the run has them."""
        return [name for name, definition in self.REGISTRY.items() if definition.control]

    @property
    def recipe(self) -> Recipe:
        rates = {"learning_rate": self.learning_rate, "weight_decay": self.weight_decay}
        return _RECIPES[self.optimizer](
            **rates, epochs=self.epochs, cosine=True, beta2=0.98, clip=1.0, batch=ROWS
        )

    @property
    def tower_layers(self) -> int | None:
        """Returns the layers of a Transformer's tower, or None if it has as many as the tree."""
        return None

    def tree_network(self, symbols: int) -> TreeNetwork:
        raise NotImplementedError

    def network_of(
        self, name: str, symbols: int, lengths: np.ndarray, source_lengths: np.ndarray | None = None
    ) -> SentenceNetwork:
        """Builds the named network, sized to match the tree on training lines of these lengths."""
        template = Template(
            self.tree_network(symbols), lengths, source_lengths, self.tower_layers, self.leaves
        )
        return self.REGISTRY[name].build(template)

    def referred_to(self) -> dict[str, Any]:
        recipe, tree = dataclasses.asdict(self.recipe), architecture(self.tree_network(0))
        facts = {
            "recipe": recipe,
            "recipe_sha256": json_sha256(recipe),
            "architecture_sha256": json_sha256([tree, self.tower_layers] if self.tower_layers else tree),
        }
        if self.init_from:
            facts["init_from_file_sha256"] = json_sha256(self.earlier_run.run.results["checkpoints"])
        return facts

    def _networks_in_order(self) -> list[str]:
        return sorted(self.REGISTRY, key=lambda name: self.REGISTRY[name].control)

    def _tree_fields(self, *more: str) -> dict[str, Any]:
        names = "dim", "layers", "heads", "reach", "dropout", *more
        return {name: getattr(self, name) for name in names} | {"cell": CELLS[self.cell]}
