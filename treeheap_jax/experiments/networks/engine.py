"""The models that a run of `sentence` or `translation` compares, and the audits of its networks."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import jax
import numpy as np
from jaxtyping import Integer

from ... import allocator, training
from ...devices.hosts import Hosts
from ...errors import InputError
from ...sentence.batches import ROWS
from ...sentence.catalogue import CONTROLS
from ...sentence.trained import SYMBOLS_PER_CALL
from ...storage.runs import has_saved_steps
from ...text import Tokenized
from ..config import Config, Execution
from ..prepare import data_identity_in_0_2_0
from ..results import Curve
from .config import SentenceConfig
from .translation_config import TranslationConfig

REVISED = "-revised"  # Ends the data identity of a job whose batches or loss were others in release 0.2.0.

_SIZE_TOLERANCE = 0.05
_PATHS = "corpus", "dev_corpus", "sealed_corpus", "tokenizer"  # Hosts may keep the same files anywhere.
_MARKS = 2  # A line stands between two end marks.
_log = logging.getLogger(__name__)

M = TypeVar("M", covariant=True)


@dataclass(frozen=True, eq=False)
class Entrant(Generic[M]):
    """One model of a run."""

    name: str
    seed: int | None  # The n-gram models have none.
    model: M
    tokens_per_second: float  # Of training, or of counting and fitting.
    curve: Curve | None = None
    group: int = 1  # How many seeds were trained at once.

    @property
    def full_name(self) -> str:
        return self.name if self.seed is None else f"{self.name}-seed{self.seed}"

    @property
    def best_epoch(self) -> int | None:
        return int(np.nanargmin(self.curve.dev_nll)) + 1 if self.curve else None


@dataclass(frozen=True)
class Audit:
    """A network's NLL on the sample of dev, and how far that is above its `intact` one."""

    model: str
    seed: int | None
    audit: str
    nll: float
    damage: float


@contextmanager
def training_together(config: Config, text: Tokenized, hosts: Hosts) -> Iterator[dict[str, int]]:
    """The hosts share the training within this block, and only process 0 goes on after it.

    It gives the facts that the run records about them.
    """
    settings = [name for name in config.record() if name not in _PATHS]
    hosts.meet(data_identity_in_0_2_0(text, config, settings))
    several = hosts.processes > 1
    yield {"processes": hosts.processes, "training_devices": jax.device_count()} if several else {}
    hosts.part()


def require_batches_fit(
    config: SentenceConfig | TranslationConfig,
    execution: Execution,
    trained: Integer[np.ndarray, " training_lines"],
    scored: Integer[np.ndarray, " scored_lines"],
) -> None:
    """Refuses lines of these lengths if one would take a batch past `batch_size`.

    Training that has been saved goes on, since each remedy would start it again.
    """
    if execution.resume_dir and has_saved_steps(Path(execution.resume_dir).expanduser()):
        return
    size = config.batch_size
    most_trained = size // ROWS - _MARKS
    most_scored = max(1 << (size.bit_length() - 1), SYMBOLS_PER_CALL) - _MARKS
    needed = ROWS * (int(trained.max()) + _MARKS)
    if scored.max() > most_scored:
        needed = max(needed, 1 << (int(scored.max()) + _MARKS - 1).bit_length())
    if needed <= size:
        return
    kind, lengths, most = (
        ("training", trained, most_trained)
        if trained.max() > most_trained
        else ("held-out", scored, most_scored)
    )
    remedies = [f"Cut the lines with `max_tokens={most}`"] if most >= 2 else []
    if most_trained >= 2 and isinstance(config, SentenceConfig):
        # Any part may fall to training, and it has at most one more token than characters.
        remedies.append(f"break them with `wrap={most_trained - 1}`")
    remedies.append(f"{'or set' if remedies else 'Set'} `batch_size={needed}`, which takes more memory")
    raise InputError(
        f"{(lengths > most).sum():,} {kind} line(s) are too long for `batch_size={size}`, which allows "
        f"{max(most, 0):,} tokens a line. The longest has {lengths.max():,}. {', '.join(remedies)}."
    )


def unless_begun(job: training.Job, released: training.Job, execution: Execution) -> training.Job:
    """Returns `job`, unless training is saved for `released`, which is how release 0.2.0 defined it."""
    if execution.resume_dir is None:
        return job
    root = Path(execution.resume_dir).expanduser()
    folder, released_folder = (one.folder(root, job.seeds[0]) for one in (job, released))
    if folder == released_folder or not released_folder.exists():
        return job
    _log.warning("Release 0.2.0 began to train %s, so it goes on by that release's rules.", job.name)
    return released


def trained_entrants(
    job: training.Job,
    execution: Execution,
    seed_group: int | None,
    with_weights: Callable[[Any], M],
    tokens_per_epoch: int,
) -> Iterator[Entrant[M]]:
    """One for each seed of the job."""
    with allocator.keeping_freed_memory():
        by_seed = training.fit(
            job, execution.resume_dir, execution.checkpoint_seconds, seed_group, execution.hosts
        )
    for fitted in by_seed:
        assert fitted.seconds is not None
        speed = tokens_per_epoch / float(np.median(fitted.seconds))
        curve = Curve(fitted.losses, fitted.dev)
        yield Entrant(job.name, fitted.seed, with_weights(fitted.variables), speed, curve, fitted.group)


def audits_of(
    networks: Iterable[Entrant[Any]],
    audit: Callable[[Any], Iterable[tuple[str, float]]],
    mean_nll: Callable[[Any], float],
) -> Iterator[Audit]:
    """`audit` gives a model's `intact` NLL first. A control, trained apart, audits the tree of its seed."""
    intact: dict[tuple[str, int | None], float] = {}
    for one in networks:
        if one.name not in CONTROLS:
            for name, nll in audit(one.model):
                yield Audit(one.name, one.seed, name, nll, nll - intact.setdefault((one.name, one.seed), nll))
        elif ("tree", one.seed) in intact:
            nll = mean_nll(one.model)
            yield Audit("tree", one.seed, one.name, nll, nll - intact["tree", one.seed])


def size_notes(parameters: Mapping[str, int]) -> Iterator[str]:
    for name, own in parameters.items():
        if abs(own / parameters.get("tree", own) - 1) > _SIZE_TOLERANCE:
            yield f"{name} has {own:,} parameters, and tree {parameters['tree']:,}. Compare with care."
