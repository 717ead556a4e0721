"""The experiments as functions. Each takes a frozen config and returns what its command would report."""

from .calibration import CalibrationConfig, CalibrationResults, run_calibration
from .codec.config import CodecConfig
from .codec.distortion import DistortionConfig, DistortionResults, run_distortion
from .codec.occurrence import OccurrenceConfig, OccurrenceResults, run_occurrence
from .codec.run import CodecResults, run_codec
from .comparisons import Difference, compare
from .concepts import ConceptsConfig, ConceptsResults, run_concepts
from .config import Execution
from .evaluate.inputs import EvaluateConfig
from .evaluate.run import EvaluateResults, run_evaluate
from .networks.probe import ProbeResults, run_probe
from .networks.probe_config import ProbeConfig
from .networks.sentence import SentenceResults, run_sentence
from .networks.sentence_config import SentenceConfig
from .networks.translation import TranslationResults, run_translation
from .networks.translation_config import TranslationConfig
from .numerics.run import NumericsConfig, NumericsResults, run_numerics
from .posterior import PosteriorConfig, PosteriorResults, run_posterior
from .pyramid import PyramidConfig, PyramidResults, run_pyramid
from .results import Results

__all__ = [
    "CalibrationConfig",
    "CalibrationResults",
    "CodecConfig",
    "CodecResults",
    "ConceptsConfig",
    "ConceptsResults",
    "Difference",
    "DistortionConfig",
    "DistortionResults",
    "EvaluateConfig",
    "EvaluateResults",
    "Execution",
    "NumericsConfig",
    "NumericsResults",
    "OccurrenceConfig",
    "OccurrenceResults",
    "PosteriorConfig",
    "PosteriorResults",
    "ProbeConfig",
    "ProbeResults",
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
    "run_concepts",
    "run_distortion",
    "run_evaluate",
    "run_numerics",
    "run_occurrence",
    "run_posterior",
    "run_probe",
    "run_pyramid",
    "run_sentence",
    "run_translation",
]
