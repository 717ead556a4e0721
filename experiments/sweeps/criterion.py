"""What a sweep ranks: one model in all trials, under one measure. Neither changes a trial."""

from collections.abc import Sequence
from dataclasses import dataclass

from treeheap_jax.errors import InputError
from treeheap_jax.experiments import CalibrationConfig, CodecConfig, SentenceConfig, TranslationConfig
from treeheap_jax.experiments.comparisons import MEASURES, OF_TRANSLATIONS, default_measure
from treeheap_jax.experiments.config import Config
from treeheap_jax.readers.definitions import BASELINE
from treeheap_jax.sentence.catalogue import CONTROLS, NETWORKS
from treeheap_jax.settings import Settings, setting

from .grid import Trial

_WITHOUT_RANKS = ("pyramid", "codec", "distortion", "occurrence")


@dataclass(frozen=True, kw_only=True)
class Criterion(Settings):
    model: str | None = setting(
        str,
        None,
        "The model that is ranked in all trials. By default the first network or arm, the reader chain, "
        "or the learned tree at its leaves.",
    )
    measure: str | None = setting(
        str,
        None,
        "What it is ranked by. By default bleu for translators, and otherwise nll.",
        choices=MEASURES,
    )

    def model_of(self, trial: Trial) -> str | None:
        """Returns the name of the model that is ranked in this trial. None stands for its only headline."""
        return self.model or _default_model(trial.config)

    def measure_of(self, experiment: str) -> str:
        return self.measure or default_measure(experiment)

    def check(self, experiment: str, trials: Sequence[Trial]) -> None:
        """Refuses a measure that the experiment lacks, and a model that no trial will have."""
        measures = ["nll", *["top1"] * (experiment not in _WITHOUT_RANKS)]
        measures += OF_TRANSLATIONS * (experiment == "translation")
        if self.measure_of(experiment) not in measures:
            raise InputError(
                f"{experiment} has no `measure={self.measure}`. Choose from {', '.join(measures)}."
            )
        families = dict.fromkeys(name for trial in trials for name in _families(trial.config))
        if self.model is not None and not any(f"{self.model}-".startswith(f"{name}-") for name in families):
            raise InputError(f"No trial has `model={self.model}`. Choose from {', '.join(families)}.")


def _default_model(config: Config) -> str | None:
    """Follows from the settings alone, so that no score has a say in what is ranked."""
    if isinstance(config, SentenceConfig | TranslationConfig):
        names = [*(config.models or ()), *config.model_names]
        return min(names, key=lambda name: (name not in NETWORKS, name in CONTROLS))
    if isinstance(config, CodecConfig):
        return config.arms[0]
    if isinstance(config, CalibrationConfig):
        return "chain" if "chain" in config.readers else config.readers[0]
    return None


def _families(config: Config) -> Sequence[str]:
    """Returns the words with which the names of a trial's models begin."""
    if isinstance(config, SentenceConfig | TranslationConfig):
        return config.model_names
    if isinstance(config, CodecConfig):
        return config.arms
    if isinstance(config, CalibrationConfig):
        return list(dict.fromkeys([*config.readers, BASELINE]))
    return "learned", "uncompressed"
