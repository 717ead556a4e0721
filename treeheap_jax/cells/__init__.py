"""The parts that networks share: layers, the cells of one tree node, and the walks over a whole tree."""

from .layers import NORM_EPSILON, Affine, Norm, initial_params, normal_param
from .nodes import EvidenceFold, MeanFold, Read, common_and_detail

__all__ = [
    "NORM_EPSILON",
    "Affine",
    "EvidenceFold",
    "MeanFold",
    "Norm",
    "Read",
    "common_and_detail",
    "initial_params",
    "normal_param",
]
