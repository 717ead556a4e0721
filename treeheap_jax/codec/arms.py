"""Defines each arm, which is a design of the codec, and the table to which users add theirs."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..errors import InputError
from ..reference.codec import ARCHITECTURES, Architecture
from ..registry import Registry
from ..training import Recipe
from .base import Codec, check_contexts
from .projection import AddressedCodec, CompactCodec
from .published import PublishedCodec

RECIPES = ("published", "tuned")
BASELINES = ("uniform", "prior", "direct", "smoothed", "low_rank")


@dataclass(frozen=True)
class Arm:
    """Describes one design of the codec: how to build it, how to train it, and what to compare it with."""

    name: str
    module: Callable[..., Codec]  # Takes the keywords `dim` and `contexts`.
    rivals: tuple[str, ...] = ("prior",)  # The arms and `BASELINES` that it is compared with.
    tuned_recipe: Recipe = Recipe(0.02, 200, cosine=True, beta2=0.95)
    adds_background: bool = True  # READ's level 0 gives the background. If false, it gives equal odds.
    reference: Architecture | None = None  # Its forward pass in float64, for `numerics`.


ARMS: Registry[Arm] = Registry("arm")


def register_arm(arm: Arm) -> None:
    """Makes an arm known to the experiments and to the loaders. Call it when your module is imported."""
    if arm.name in BASELINES:
        raise InputError(f"{arm.name!r} is the name of a baseline. Choose another name.")
    ARMS.add(arm.name, arm)


def _published(name: str, rivals: tuple[str, ...] = (), residual: bool = True, **parts: Any) -> Arm:
    return Arm(
        name,
        partial(PublishedCodec, residual=residual, **parts),
        rivals,
        tuned_recipe=Recipe(0.02, 100, cosine=True, beta2=0.95, batch=32),
        adds_background=residual,
        reference=ARCHITECTURES[name],
    )


register_arm(_published("a19", residual=False, evidence=False))
register_arm(_published("residual_a19", rivals=("a19",), evidence=False))
register_arm(_published("evidence_fold", rivals=("prior", "residual_a19", "evidence_multiscale")))
register_arm(_published("evidence_multiscale", multiscale=True))
PUBLISHED_ARMS = tuple(ARMS)
register_arm(Arm("compact", CompactCodec, rivals=("evidence_fold",), reference=ARCHITECTURES["compact"]))
register_arm(Arm("addressed", AddressedCodec, rivals=("low_rank",), reference=ARCHITECTURES["addressed"]))


def make_codec(arm: str = "evidence_fold", dim: int = 16, contexts: int = 1024) -> Codec:
    """Builds an arm's Flax module, which folds `contexts` probabilities into a root of `dim` numbers."""
    definition = ARMS.require(arm)
    check_contexts(contexts)
    return definition.module(dim=dim, contexts=contexts)


def make_recipe(name: str = "published", arm: str = "evidence_fold") -> Recipe:
    """Returns the training recipe `published`, or `tuned`, which did best on dev for this arm."""
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    definition = ARMS.require(arm)
    return Recipe() if name == "published" else definition.tuned_recipe
