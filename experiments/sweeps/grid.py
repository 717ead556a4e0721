"""Turns `--over` flags into checked trials. All that can be refused is refused before any trial runs."""

import csv
import dataclasses
import difflib
import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from treeheap_jax import settings
from treeheap_jax.data.counts import WINDOW
from treeheap_jax.data.events import CONTEXTS_PER_EVENT
from treeheap_jax.errors import InputError
from treeheap_jax.experiments.comparisons import MEASURES
from treeheap_jax.experiments.config import Config
from treeheap_jax.experiments.identity import first_defaults
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage.digests import file_sha256, json_sha256
from treeheap_jax.storage.results import plain
from treeheap_jax.text.tokenizer import NAMED_TOKENIZERS, read_tokenizer

from .. import flags
from ..experiment import Experiment
from ..process import mode
from ..process.plugins import plugin_facts

MAX_TRIALS = 1_000
KEEP_THE_EVENTS = {"event_window", "event_contexts", "joint_thinning"}  # A trial may be given these.

_NAME_CHARACTERS = 80

Axes = dict[str, list[Any]]


class Trial(NamedTuple):
    point: dict[str, Any]  # Its value on each axis.
    config: Config
    files: dict[str, str]  # By setting, a hash of the files that it names.
    identity: str  # Of all that decides its results. It does not depend on which settings are axes.
    identity_in_0_2_0: str  # That release knew a plugin by its path. Without plugins the two are equal.

    def label(self, without: str | None = None) -> str:
        return " ".join(f"{name}={cell(value)}" for name, value in self.point.items() if name != without)

    @property
    def batch_key(self) -> dict[str, Any]:
        """A value that is equal for trials that can run under one `vmap`."""
        fields = {field.name for field in dataclasses.fields(self.config)}.difference(self.config.VMAPPED)
        return {name: getattr(self.config, name) for name in fields}

    @property
    def folder_name(self) -> str:
        short = "_".join(f"{name}={Path(str(cell(value))).name}" for name, value in self.point.items())
        return f"{re.sub(r'[^A-Za-z0-9_.=-]', '+', short)[:_NAME_CHARACTERS]}-{self.identity}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Criterion(Settings):
    """What a sweep ranks: one model in all trials, under one measure. Neither changes a trial."""

    model: str | None = setting(
        str,
        None,
        "The model that is ranked in all trials. By default the first network or arm, the reader chain, "
        "or the learned tree at its leaves.",
    )
    measure: str | None = setting(
        str, None, "What it is ranked by. By default bleu for translators, otherwise nll.", choices=MEASURES
    )

    def model_of(self, experiment: Experiment, trial: Trial) -> str | None:
        """Returns the name of the model that is ranked in this trial. None stands for its only headline."""
        return self.model or experiment.ranked_model(trial.config)

    def measure_of(self, experiment: Experiment) -> str:
        return self.measure or experiment.measures[0]

    def check(self, experiment: Experiment, trials: Sequence[Trial]) -> None:
        """Refuses a measure that the experiment lacks, and a model that no trial will have."""
        if self.measure_of(experiment) not in experiment.measures:
            choices = ", ".join(experiment.measures)
            raise InputError(f"{experiment.name} has no `measure={self.measure}`. Choose from {choices}.")
        names = dict.fromkeys(name for trial in trials for name in experiment.model_names(trial.config))
        if self.model and names and not any(f"{self.model}-".startswith(f"{name}-") for name in names):
            raise InputError(f"No trial has `model={self.model}`. Choose from {', '.join(names)}.")


def cell(value: Any) -> Any:
    """Returns a value as the table holds it. A list of one becomes its item."""
    if isinstance(value, tuple):
        return value[0] if len(value) == 1 else ",".join(map(str, value))
    return value


def parse_axes(experiment: Experiment, values: flags.Values, texts: Sequence[str]) -> Axes:
    """Returns each axis's values. One that is named twice has those of both, which can extend a flagfile."""
    declared, axes = settings.declared(experiment.config), Axes()
    if not texts:
        raise InputError("A sweep needs an axis, such as --over=alpha=0.05,1.")
    for text in texts:
        name, _, listed = text.partition("=")
        if name not in declared:
            close = difflib.get_close_matches(name, declared, 1)
            raise InputError(
                f"{experiment.name} has no setting {name!r} to sweep. "
                + (f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(sorted(declared))}.")
            )
        try:
            items = next(csv.reader([listed], strict=True, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"--over={text} cannot be read: {error}.") from None
        if not items or not all(items):
            raise InputError(f"--over={text} lacks a value. Write --over={name}=V1,V2.")
        parsed = [flags.parse_value(values, name, declared[name], item) for item in items]
        axes[name] = list(dict.fromkeys(axes.get(name, []) + parsed))
    if (size := math.prod(map(len, axes.values()))) > MAX_TRIALS:
        raise InputError(f"This grid has {size:,} trials, and a sweep takes at most {MAX_TRIALS:,}.")
    return axes


def make_trials(experiment: Experiment, values: flags.Values, axes: Axes) -> list[Trial]:
    """Returns the grid, with the last axis changing fastest."""
    defaults, hash_of, trials = first_defaults(experiment.config), cache(file_sha256), []
    plugin_hashes = sorted(_hashes_in(plugin_facts(values.plugins)).values())
    for point in (dict(zip(axes, chosen, strict=True)) for chosen in product(*axes.values())):
        if point.get("open_sealed") or ("open_sealed" in values and values.open_sealed):
            raise InputError(
                "A sweep chooses on dev and opens nothing. Give `open_sealed` to its best trial."
            )
        config = flags.build(values, experiment.config, **_same_events(values, point) | point)
        record, files = plain(config.record()), _file_hashes(config, hash_of)
        flags.flagfile(record)
        changed = {name: value for name, value in record.items() if value != defaults[name]}
        hashes = _hashes_in(config.referred_to())
        identities = (
            json_sha256([experiment.name, changed, files, hashes, plugins, *mode.recorded(values)])[:12]
            for plugins in (plugin_hashes, values.plugins)
        )
        trials.append(Trial(point, config, files, *identities))
    return trials


def seed_advice(config: Config, axes: Collection[str]) -> str | None:
    """Returns what to tell someone who sweeps `seed` in an experiment whose models have `seeds`."""
    if "seed" in axes and hasattr(config, "seeds"):
        return "`seed` does not seed the models' training. For that, sweep `seeds`, as in `over=seeds=1,2`."
    return None


def _same_events(values: flags.Values, point: dict[str, Any]) -> dict[str, int]:
    """Returns the settings that keep the events the same in all trials, where an axis would change them."""
    if "topology" in point and values.joint_thinning is None and "learned" not in point["topology"]:
        return {"joint_thinning": False}  # As a learned order draws its dev pairs.
    if "event_window" not in values:
        return {}
    names = "window", "event_window", "event_contexts"
    given: dict[str, Any] = {name: values[name].value for name in names} | point
    fixed = {}
    if "window" in point and given["event_window"] is None and point["window"] != WINDOW:
        fixed["event_window"] = WINDOW
    if "contexts" in point and given["event_contexts"] is None:
        reach = fixed.get("event_window", 0) or given["event_window"] or given["window"]
        needed = min(CONTEXTS_PER_EVENT, 2 * reach)
        if needed != max(point["contexts"]):
            fixed["event_contexts"] = needed
    return fixed


def _hashes_in(facts: dict[str, Any]) -> dict[str, str]:
    return {name: value for name, value in facts.items() if name.endswith("_sha256")}


def _file_hashes(config: Config, hash_of: Callable[[Path], str]) -> dict[str, str]:
    config.splits.require_apart(config.source)
    files = {name: source.files() for name, source in config.splits.sources(config.source).items()}
    if config.tokenizer not in (None, *NAMED_TOKENIZERS):
        files["tokenizer"] = [Path(str(config.tokenizer))]
        read_tokenizer(files["tokenizer"][0])
    return {name: json_sha256([hash_of(path) for path in paths]) for name, paths in files.items()}
