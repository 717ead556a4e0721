"""The question that each experiment asks, and a run's answer to it in sentences, from its stored numbers."""

from collections.abc import Callable

from treeheap_jax.storage.runs import FinishedRun

from . import calibration, codec, distortion, networks, numerics, occurrence, posterior, pyramid, sweep
from .base import Answer

__all__ = ["Answer", "answer_of", "reading_order"]

_ANSWERS: dict[str, Callable[[FinishedRun], Answer]] = {
    "posterior": posterior.answer,
    "pyramid": pyramid.answer,
    "codec": codec.answer,
    "distortion": distortion.answer,
    "occurrence": occurrence.answer,
    "calibration": calibration.answer,
    "sentence": networks.answer_of_sentence,
    "translation": networks.answer_of_translation,
    "numerics": numerics.answer,
    "sweep": sweep.answer,
}


def reading_order(run: FinishedRun) -> int:
    """The simplest experiments come first, since the others build on them."""
    experiment = run.results["experiment"]
    return list(_ANSWERS).index(experiment) if experiment in _ANSWERS else len(_ANSWERS)


def answer_of(run: FinishedRun) -> Answer:
    return _ANSWERS[run.results["experiment"]](run)
