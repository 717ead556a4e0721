"""The question that each experiment asks, and a run's answer to it in sentences, from its stored numbers."""

from collections.abc import Callable

from treeheap_jax.storage.runs import FinishedRun

from . import calibration, codec, distortion, networks, numerics, occurrence, posterior, pyramid, sweep
from .base import Answer

__all__ = ["Answer", "answer_of"]

_ANSWERS: dict[str, Callable[[FinishedRun], Answer]] = {
    "posterior": posterior.answer,
    "pyramid": pyramid.answer,
    "numerics": numerics.answer,
    "calibration": calibration.answer,
    "codec": codec.answer,
    "distortion": distortion.answer,
    "occurrence": occurrence.answer,
    "sentence": networks.answer_of_sentence,
    "translation": networks.answer_of_translation,
    "sweep": sweep.answer,
}


def answer_of(run: FinishedRun) -> Answer:
    return _ANSWERS[run.results["experiment"]](run)
