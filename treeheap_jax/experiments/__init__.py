"""The experiments as functions. Each takes a frozen config and returns what its command would report."""

from .calibration import CalibrationResults, run_calibration
from .codec import CodecResults, run_codec
from .codec_config import CodecConfig, DistortionConfig, OccurrenceConfig
from .config import Execution
from .differences import Difference, compare
from .distortion import DistortionResults, run_distortion
from .numerics import NumericsResults, run_numerics
from .occurrence import OccurrenceResults, run_occurrence
from .posterior import PosteriorResults, run_posterior
from .pyramid import PyramidResults, run_pyramid
from .results import Results
from .sentence import SentenceResults, run_sentence
from .sentence_config import SentenceConfig
from .translation import TranslationResults, run_translation
from .translation_config import TranslationConfig
from .tree_config import CalibrationConfig, NumericsConfig, PosteriorConfig, PyramidConfig

__all__ = [
    "CalibrationConfig",
    "CalibrationResults",
    "CodecConfig",
    "CodecResults",
    "Difference",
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
    "SentenceConfig",
    "SentenceResults",
    "TranslationConfig",
    "TranslationResults",
    "compare",
    "run_calibration",
    "run_codec",
    "run_distortion",
    "run_numerics",
    "run_occurrence",
    "run_posterior",
    "run_pyramid",
    "run_sentence",
    "run_translation",
]
