"""A codec FOLDs a token's context distribution up a tree into one root vector, and READs it back."""

from ..training import Recipe
from .arms import Arm, make_codec, make_recipe, register_arm
from .base import Codec, make_frame, pair_nll, smooth, split_counts
from .projection import ProjectingCodec
from .trained import TrainedCodec, load_codec
from .training import init_state, train

__all__ = [
    "Arm",
    "Codec",
    "ProjectingCodec",
    "Recipe",
    "TrainedCodec",
    "init_state",
    "load_codec",
    "make_codec",
    "make_frame",
    "make_recipe",
    "pair_nll",
    "register_arm",
    "smooth",
    "split_counts",
    "train",
]
