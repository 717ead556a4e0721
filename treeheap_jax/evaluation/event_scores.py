"""The score of every event under every model of a run, which is what lets two runs be compared."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Integer

from ..errors import InputError, IntegrityError, require_format

FORMAT = 1
NAME = "event_scores.npz"

_ARRAYS = ("line", "weight", "nll", "token", "rank", "repeated")


class Model(NamedTuple):
    """What one row of scores belongs to."""

    name: str  # The seeds of one design have the same.
    labels: dict[str, Any]  # As in the run's tables, without the seed.
    family: str  # A shorter name, such as the reader or the arm, which stands for its best model on dev.
    headline: bool = True  # Whether it may stand for the whole run.
    seed: int | None = None

    @property
    def full_name(self) -> str:
        return self.name if self.seed is None else f"{self.name}-seed{self.seed}"


class SplitScores(NamedTuple):
    """An event is one hidden token or, for a codec, all the pairs of one line."""

    line: Int[np.ndarray, " events"]  # What is resampled.
    weight: Float[np.ndarray, " events"]  # 1, or the number of pairs.
    nll: Float[np.ndarray, "models events"]
    sha256: str  # Equal for the same events.
    defined_by: dict[str, Any]  # The settings and hashes that chose the events, to say why two differ.
    token: Int[np.ndarray, " events"] | None = None  # The hidden token's id.
    rank: Int[np.ndarray, "models events"] | None = None
    unit: str = "line"  # `group` where the pairs have no lines, and were dealt into groups at random.
    # Whether the event's line also occurs in the training text. Release 0.2.0 did not record it.
    repeated: Bool[np.ndarray, " events"] | None = None

    def of_models(self, rows: Sequence[int]) -> "SplitScores":
        """Keeps the scores of these models."""
        return self._replace(
            nll=self.nll[list(rows)], rank=None if self.rank is None else self.rank[list(rows)]
        )

    def on_lines(self, lines: Integer[np.ndarray, " lines"]) -> "SplitScores":
        """Keeps the events of these lines. `sha256` still stands for all that the run scored."""
        kept = np.isin(self.line, lines)
        arrays = {name: value[..., kept] for name in _ARRAYS if (value := getattr(self, name)) is not None}
        return self._replace(**arrays)

    def mean_nll(self, rows: Sequence[int]) -> float:
        return float(np.average(self.nll[list(rows)].mean(0, np.float64), weights=self.weight))


@dataclass(frozen=True, eq=False)
class EventScores:
    models: list[Model]
    splits: Mapping[str, SplitScores]  # `dev`, and `test` or `sealed` if the run scored it.

    def designs(self, name: str | None = None) -> list[list[int]]:
        """Returns the rows of each design, one for each seed. It takes the named, or else the headlines."""
        designs: dict[str, list[int]] = {}
        for row, model in enumerate(self.models):
            if model.headline if name is None else name in (model.name, model.full_name, model.family):
                designs.setdefault(json.dumps(model.labels), []).append(row)
        if not designs:
            names = dict.fromkeys([m.family for m in self.models] + [m.name for m in self.models])
            raise InputError(f"There is no model {name!r}. Choose from {', '.join(names)}.")
        return list(designs.values())

    def choose(self, name: str | None = None) -> list[int]:
        """Returns the rows of the best of `designs`, by the NLL on the dev lines that training lacks."""
        dev = self.splits["dev"]
        if dev.repeated is not None and not dev.repeated.all():
            dev = dev._replace(weight=dev.weight * ~dev.repeated)
        return min(self.designs(name), key=lambda rows: np.nan_to_num(dev.mean_nll(rows), nan=np.inf))

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"models": np.array([model.full_name for model in self.models])}
        about: dict[str, Any] = {"models": [model._asdict() for model in self.models], "splits": {}}
        for split, scores in self.splits.items():
            fields = {name: value for name, value in scores._asdict().items() if value is not None}
            arrays |= {f"{split}_{name}": value for name, value in fields.items() if name in _ARRAYS}
            about["splits"][split] = {name: value for name, value in fields.items() if name not in _ARRAYS}
        np.savez_compressed(path, format=FORMAT, about=json.dumps(about), **arrays)

    @classmethod
    def load(cls, path: Path) -> "EventScores":
        try:
            with np.load(path) as stored:
                arrays = dict(stored)
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise IntegrityError(f"{path} is damaged ({error}).") from None
        require_format(arrays["format"].item(), FORMAT, path)
        about = json.loads(arrays["about"].item())
        splits = {
            split: SplitScores(
                **fields, **{name: arrays[key] for name in _ARRAYS if (key := f"{split}_{name}") in arrays}
            )
            for split, fields in about["splits"].items()
        }
        return cls([Model(**model) for model in about["models"]], splits)
