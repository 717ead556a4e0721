"""The settings of the experiments that train a codec."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ...codec import Codec, Recipe, make_codec, make_recipe
from ...codec.arms import ARMS, PUBLISHED_ARMS, RECIPES
from ...codec.base import COARSE_WEIGHT, FIT_SHARE, SPLIT_SEED, TOPOLOGIES, check_contexts
from ...codec.baselines import PENALTIES
from ...codec.training import MODEL_SEED
from ...devices.choices import tuning
from ...errors import InputError
from ...settings import setting, with_default
from ...storage.architecture import architecture
from ...storage.digests import json_sha256
from ..config import SEED, Config

_MAX_CELLS = 1 << 24
_MAX_STATE = 1 << 21  # Contexts × dim × seeds in a group.
_MAX_BATCH_STATE = 1 << 27  # That, times the targets in a batch.


@dataclass(frozen=True, kw_only=True)
class CodecConfig(Config):
    """The settings of `codec`, which `distortion` and `occurrence` extend."""

    TRAINS_ON_SEALED = True
    VMAPPED = ("learning_rate", "weight_decay", "seeds")

    target_vocab: int = with_default(Config, "target_vocab", 512)
    context_vocab: int = with_default(Config, "context_vocab", 1024)
    arms: Sequence[str] = setting(
        str, PUBLISHED_ARMS, "The codecs to train.", many=True, choices=ARMS, trains=False
    )
    dims: Sequence[int] = setting(
        int, (4, 8, 16), "Sizes of the root.", many=True, low=1, high=256, trains=False
    )
    seeds: Sequence[int] = setting(int, (MODEL_SEED,), "Model seeds.", many=True, **SEED, trains=False)
    topology: Sequence[str] = setting(
        str, ("frequency",), "Orders of the contexts.", many=True, choices=TOPOLOGIES, trains=False
    )
    recipe: Sequence[str] = setting(
        str, ("published",), "Training settings.", many=True, choices=RECIPES, trains=False
    )
    seed_group: int | None = setting(
        int, None, "Seeds under one vmap. By default 1, or up to 8 on a GPU.", low=1, high=256, trains=False
    )
    epochs: int | None = setting(
        int, None, "Epochs, in place of the recipe's own number.", low=1, high=1_000_000
    )
    learning_rate: float | int | None = setting(
        float, None, "AdamW's rate, in place of the recipe's.", low=1e-12, high=1_000_000
    )
    batch_size: int | None = setting(
        int, None, "Targets in a batch, in place of the recipe's.", low=1, high=65_536
    )
    weight_decay: float | int | None = setting(
        float, None, "AdamW's decay, in place of the recipe's.", low=0, high=1_000
    )
    beta2: float | None = setting(float, None, "AdamW's β₂, in place of the recipe's.", low=0, high=0.999999)
    clip: float | int | None = setting(
        float, None, "The gradient's largest norm, in place of the recipe's.", low=1e-6, high=1_000_000_000
    )
    schedule: str | None = setting(
        str, None, "The rate's course, in place of the recipe's.", choices=("constant", "cosine")
    )
    passes: int | None = setting(
        int, None, "Passes of a projecting FOLD, in place of the arm's.", low=1, high=16
    )
    coarse_weight: float | int = setting(
        float, COARSE_WEIGHT, "The weight of the coarse depths in a multiscale loss.", low=0, high=1_000
    )
    penalties: Sequence[float | int] = setting(
        float,
        PENALTIES,
        "The penalties among which low_rank chooses on dev.",
        many=True,
        low=0,
        high=1_000_000,
        trains=False,
    )
    fit_share: float = setting(
        float, FIT_SHARE, "The share of the training pairs that is fit, and not dev.", low=0.01, high=0.99
    )
    split_seed: int = setting(int, SPLIT_SEED, "Seeds the thinning into fit and dev.", **SEED)
    joint_thinning: bool | None = setting(
        bool,
        None,
        "Thin all training pairs in one draw. By default, unless a learned order would then see dev.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_contexts(self.context_vocab)
        self._limit_cells(_MAX_CELLS)
        group = min(self.seed_group or 1, len(self.seeds))
        if self._seed_state * group > _MAX_STATE:
            raise InputError(
                f"`context_vocab` × `dims` × `seed_group` may be at most {_MAX_STATE:,}. Lower one."
            )
        if self._seed_state * group * (self.batch_size or 1) > _MAX_BATCH_STATE:
            raise InputError(
                f"`context_vocab` × `dims` × `seed_group` × `batch_size` may be at most "
                f"{_MAX_BATCH_STATE:,}. Lower one."
            )
        if self.passes and not any("passes" in architecture(make_codec(arm)) for arm in self.arms):
            raise InputError("None of these `arms` has a projecting FOLD, so `passes` would change nothing.")

    @property
    def thins_jointly(self) -> bool:
        return "learned" not in self.topology if self.joint_thinning is None else self.joint_thinning

    @property
    def scores_sealed(self) -> bool:
        """Tells whether there are sealed files. They are the codec's test, which every run scores."""
        return self.sealed_corpus is not None

    def trials_at_once(self) -> int:
        return max(1, self.seeds_in_a_group() // len(self.seeds))

    def seeds_in_a_group(self) -> int:
        """Returns `seed_group`, or as many as suit the device, within the limits on memory."""
        fitting = min(_MAX_STATE, _MAX_BATCH_STATE // (self.batch_size or 1)) // self._seed_state
        return min(self.seed_group or tuning().seeds_at_once, fitting)

    def recipe_of(self, name: str, arm: str) -> Recipe:
        """Returns the arm's recipe of this name, with the values that the settings replace."""
        given: dict[str, Any] = {
            "epochs": self.epochs,
            "learning_rate": self.learning_rate,
            "batch": self.batch_size,
            "weight_decay": self.weight_decay,
            "beta2": self.beta2,
            "clip": self.clip,
            "cosine": None if self.schedule is None else self.schedule == "cosine",
        }
        changes = {field: value for field, value in given.items() if value is not None}
        return dataclasses.replace(make_recipe(name, arm), **changes)

    def module_of(self, arm: str, dim: int) -> Codec:
        """Builds the arm's module, with those of this run's settings that it has as fields."""
        module = make_codec(arm, dim, self.context_vocab)
        given: dict[str, Any] = {"passes": self.passes, "coarse_weight": self.coarse_weight}
        return module.clone(**{k: v for k, v in given.items() if v is not None and k in architecture(module)})

    def referred_to(self) -> dict[str, Any]:
        recipes = {
            f"{arm}, {name}": dataclasses.asdict(self.recipe_of(name, arm))
            for arm, name in product(self.arms, self.recipe)
        }
        modules = [self.module_of(arm, dim) for arm, dim in product(self.arms, self.dims)]
        return {
            "recipes": recipes,
            "recipe_sha256": json_sha256(recipes),
            "architecture_sha256": json_sha256([architecture(module) for module in modules]),
        }

    @property
    def _seed_state(self) -> int:
        return self.context_vocab * max(self.dims)
