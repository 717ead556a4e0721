"""The experiments as functions. Each takes a frozen config and returns what its command would report."""

from .calibration import CalibrationResults, run_calibration
from .codec import CodecResults, run_codec
from .config import (
    CalibrationConfig,
    CodecConfig,
    DistortionConfig,
    Execution,
    NumericsConfig,
    OccurrenceConfig,
    PosteriorConfig,
    PyramidConfig,
)
from .distortion import DistortionResults, run_distortion
from .numerics import NumericsResults, run_numerics
from .occurrence import OccurrenceResults, run_occurrence
from .posterior import PosteriorResults, run_posterior
from .pyramid import PyramidResults, run_pyramid
from .results import Results

__all__ = [
    "CalibrationConfig",
    "CalibrationResults",
    "CodecConfig",
    "CodecResults",
    "DistortionConfig",
    "DistortionResults",
    "Execution",
    "NumericsConfig",
    "NumericsResults",
    "OccurrenceConfig",
    "OccurrenceResults",
    "PosteriorConfig",
    "PosteriorResults",
    "PyramidConfig",
    "PyramidResults",
    "Results",
    "run_calibration",
    "run_codec",
    "run_distortion",
    "run_numerics",
    "run_occurrence",
    "run_posterior",
    "run_pyramid",
]
