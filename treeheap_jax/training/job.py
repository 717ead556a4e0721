"""A job names what to train: a trainer, its seeds, its batches and the weights that they start from."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ..errors import InputError
from ..storage import checkpoints
from ..storage.architecture import architecture
from ..storage.digests import arrays_sha256, json_sha256
from .recipes import Rates
from .trainer import Batches, State, Trainer


class Progress(NamedTuple):
    """A group's state and its curves so far. What has not been reached or measured is NaN."""

    state: State
    losses: Float[np.ndarray, "seeds epochs"]
    dev: Float[np.ndarray, "seeds epochs"]
    step_losses: Float[np.ndarray, "seeds steps_per_epoch"]  # Of the epoch that is under way.
    # These two are kept only for a job with `keep_best`.
    best: Any = None  # The variables of each seed's best epoch on dev.
    seconds: Float[np.ndarray, " epochs"] | None = None  # Spent on the group's steps.


class Fitted(NamedTuple):
    seed: int
    variables: Any
    losses: Float[np.ndarray, " epochs"]  # The mean over each epoch's steps.
    dev: Float[np.ndarray, " epochs"]  # What `evaluate` gave after an epoch, or NaN if it was not called.
    group: int  # How many seeds were trained at once. It can change the low bits of the weights.
    seconds: Float[np.ndarray, " epochs"] | None = None  # With `keep_best`: its group's time per seed.


@dataclasses.dataclass(frozen=True, eq=False)
class Job:
    """One model to train from several seeds."""

    name: str  # For messages, and for the folders of its saved progress.
    trainer: Trainer
    seeds: Sequence[int]
    example: tuple[Any, ...]  # The arguments of `model.init` after its key.
    batches: Batches
    shared: Any = None  # Arrays that every call of the loss gets.
    evaluate: Callable[[Any], Any] | None = None  # From one seed's variables to its loss on dev.
    evaluations: int = 20  # At most this many, evenly spaced and ending with the last epoch.
    data_identity: str = ""  # Such as a hash. Progress that was saved under another is not resumed.
    rates: Sequence[Rates] = ()  # One for each of `seeds`, which may then repeat. By default the recipe's.
    keep_best: bool = False  # Keep each seed's variables at its lowest finite dev loss, and time the epochs.
    identity: str = ""  # An experiment's `model_identity`. It takes the place of `data_identity`.
    # What all seeds start from, or a function from a seed and its random variables to what it starts from.
    initial_variables: Any = None
    tokens_per_epoch: int | None = None  # For the speed in the log.

    def __post_init__(self) -> None:
        if self.keep_best and self.evaluate is None:
            raise InputError("A job with `keep_best` needs `evaluate`.")

    @property
    def seed_rates(self) -> Sequence[Rates]:
        return self.rates or [self.trainer.recipe.hyperparams()] * len(self.seeds)

    def key(self, seed: int, rates: Mapping[str, Any] | None = None) -> tuple[str, str]:
        """Returns the name and the identity of one seed's model, which the other seeds do not change."""
        trainer = self.trainer
        rates = rates or trainer.recipe.hyperparams()
        recipe = dataclasses.asdict(trainer.recipe) | {k: float(np.float32(v)) for k, v in rates.items()}
        model = architecture(trainer.model), recipe, trainer.steps_per_epoch, self.keep_best, self.evaluations
        name = f"{self.name} seed {seed}"
        return name, json_sha256(
            [name, model, trainer.parts, self.identity or self.data_identity, *self._origin]
        )

    @cached_property
    def _origin(self) -> list[str]:
        """Returns the hash of the initial variables, if they are given as arrays."""
        given = self.initial_variables
        return (
            [] if given is None or callable(given) else [arrays_sha256(checkpoints.flatten(given, "initial"))]
        )

    def start(self, seeds: Sequence[int], rates: Sequence[Rates] = ()) -> Progress:
        """Returns a group's progress before its first step."""
        progress = self.random_start(seeds, rates)
        if (given := self.initial_variables) is None:
            return progress
        fresh = [of_seed(progress.state.variables, index) for index in range(len(seeds))]
        initial = [*map(given, seeds, fresh)] if callable(given) else [given] * len(seeds)
        variables = jax.tree.map(lambda *leaves: np.stack(leaves), *map(self._fitting, initial, fresh))
        return progress._replace(state=progress.state._replace(variables=variables))

    def _fitting(self, initial: Any, fresh: Any) -> Any:
        """Returns the initial variables in the model's types, and refuses those of another model."""
        given, wanted = (checkpoints.flatten(variables, "variables") for variables in (initial, fresh))
        for name in sorted({*given, *wanted}):
            ours, theirs = (side[name].shape if name in side else "nothing" for side in (wanted, given))
            if ours != theirs:
                raise InputError(
                    f"The initial variables do not fit {self.name}: "
                    f"as {name} it needs {ours}, and gets {theirs}."
                )
        typed = {name: array.astype(wanted[name].dtype) for name, array in given.items()}
        return checkpoints.unflatten(typed, "variables", fresh)

    def random_start(self, seeds: Sequence[int], rates: Sequence[Rates] = ()) -> Progress:
        trainer = self.trainer
        losses, dev = np.full((2, len(seeds), trainer.recipe.epochs), np.nan)
        step_losses = np.full((len(seeds), trainer.steps_per_epoch), np.nan, np.float32)
        progress = Progress(trainer.init(seeds, *self.example, rates=rates), losses, dev, step_losses)
        if not self.keep_best:
            return progress
        best = jax.tree.map(np.array, progress.state.variables)
        return progress._replace(best=best, seconds=np.zeros(trainer.recipe.epochs))

    def folder(self, resume_dir: Path, first_seed: int, place: int = 0) -> Path:
        """Returns the folder in which release 0.2.0 saved a group's progress. `fit` takes it over."""
        trainer = self.trainer
        model = architecture(trainer.model), dataclasses.asdict(trainer.recipe), trainer.steps_per_epoch
        identity = [*model, [int(seed) for seed in self.seeds], self.data_identity]
        identity += self._origin
        if self.keep_best:
            identity.append("keep_best")
        if self.rates:  # The seed alone may not tell the groups apart.
            identity += [list(self.rates), place]
        return resume_dir / f"{self.name}-seed-{first_seed}-{json_sha256(identity)[:12]}".replace(" ", "-")


def steps_done(state: State) -> int:
    return int(np.asarray(state.step)[0])


def of_seed(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda x: np.asarray(x)[index], tree)
