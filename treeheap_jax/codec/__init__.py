"""The recursive codec: FOLD a context distribution into one root, and READ it back."""

from ..training import Recipe
from .arms import ARMS, PUBLISHED_ARMS, Arm, make_codec, make_recipe, register_arm
from .base import Codec, pair_nll
from .data import CodecData, Frame, make_frame, smooth, split_counts
from .projection import ProjectingCodec
from .trained import TrainedCodec, load_codec
from .training import TrainState, init_state, train

__all__ = [
    "ARMS",
    "PUBLISHED_ARMS",
    "Arm",
    "Codec",
    "CodecData",
    "Frame",
    "ProjectingCodec",
    "Recipe",
    "TrainState",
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
