"""The arms by name."""

from collections.abc import Callable
from functools import partial

from ..errors import InputError
from .addressed import AddressedCodec
from .base import Codec, check_contexts
from .compact import CompactCodec
from .published import PublishedCodec
from .training import Recipe

ARMS: dict[str, Callable[..., Codec]] = {
    "a19": partial(PublishedCodec, residual=False, evidence=False),
    "residual_a19": partial(PublishedCodec, evidence=False),
    "evidence_fold": PublishedCodec,
    "evidence_multiscale": partial(PublishedCodec, multiscale=True),
    "compact": CompactCodec,
    "addressed": AddressedCodec,
}
PUBLISHED_ARMS = ("a19", "residual_a19", "evidence_fold", "evidence_multiscale")
RECIPES = ("published", "tuned")


def make_codec(arm: str = "evidence_fold", dim: int = 16, contexts: int = 1024) -> Codec:
    """The Flax module of an arm that folds `contexts` coordinates into a root of `dim` numbers."""
    if arm not in ARMS:
        raise InputError(f"There is no arm {arm!r}. Choose from {', '.join(ARMS)}.")
    check_contexts(contexts)
    return ARMS[arm](dim=dim, contexts=contexts)


def make_recipe(name: str = "published", arm: str = "evidence_fold") -> Recipe:
    """The published recipe, or the one that did best on dev for this kind of arm."""
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. Choose from {', '.join(RECIPES)}.")
    if name == "published":
        return Recipe()
    if arm in PUBLISHED_ARMS:
        return Recipe(0.02, 100, cosine=True, beta2=0.95, batch=32)
    return Recipe(0.02, 200, cosine=True, beta2=0.95)
