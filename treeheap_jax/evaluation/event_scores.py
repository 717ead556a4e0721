"""The score of every event under every model of a run, which is what lets two runs be compared."""

import json
import shlex
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Integer

from ..errors import InputError, IntegrityError, require_format
from ..storage.digests import file_sha256, json_sha256
from ..storage.runs import FinishedRun

FORMAT = 1
NAME = "event_scores.npz"
LABELS = "labels"  # The task of a probe's events.

_ARRAYS = ("line", "weight", "nll", "token", "rank", "repeated")


class Model(NamedTuple):
    """Names the model that a row of scores belongs to."""

    name: str  # The seeds of one design have the same.
    labels: dict[str, Any]  # As in the run's tables, without the seed.
    family: str  # A shorter name, such as the reader or the arm, which stands for its best model on dev.
    headline: bool = True  # Whether it may stand for the whole run.
    seed: int | None = None

    @property
    def full_name(self) -> str:
        return self.name if self.seed is None else f"{self.name}-seed{self.seed}"


class SplitScores(NamedTuple):
    """An event is one hidden token, a stretch of a document or, for a codec, all the pairs of one line."""

    line: Int[np.ndarray, " events"]  # What is resampled.
    weight: Float[np.ndarray, " events"]  # 1, or the number of tokens or pairs.
    nll: Float[np.ndarray, "models events"]
    sha256: str  # Equal for the same events.
    defined_by: dict[str, Any]  # The settings and hashes that chose the events, to say why two differ.
    token: Int[np.ndarray, " events"] | None = None  # The hidden token's id.
    rank: Int[np.ndarray, "models events"] | None = None
    # Or `document` or `block`. It is `group` where pairs have no lines, and were dealt into groups at random.
    unit: str = "line"
    # Whether the event's line also occurs in the training text. Release 0.2.0 did not record it.
    repeated: Bool[np.ndarray, " events"] | None = None

    @classmethod
    def of_tokens(
        cls,
        lines: Integer[np.ndarray, " events"],
        ids: Integer[np.ndarray, " events"],
        pieces: Sequence[str],
        nll: Sequence[Any],
        defined_by: dict[str, Any],
    ) -> "SplitScores":
        """Packs events that are single tokens. Their hash is of the tokens' texts, whatever their ids."""
        sha256 = json_sha256([defined_by["task"], lines.tolist(), [pieces[i] for i in ids]])
        weight, nlls = np.ones(len(lines), np.float32), np.array(nll, np.float32)
        return cls(lines.astype(np.int32), weight, nlls, sha256, defined_by, ids.astype(np.int32))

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
    # The models of `evaluate` need not share a tokenizer. There an event of `dev` is a whole line, and this
    # holds each model's scores of single tokens.
    tokens_by_model: Sequence[SplitScores] = ()
    by_byte: Mapping[str, SplitScores] = field(
        default_factory=dict
    )  # By split, each document's bits per byte.

    def by_design(self, rows: Iterable[int]) -> list[list[int]]:
        """Groups rows into designs. The rows of a design differ only in their seeds."""
        designs: dict[str, list[int]] = {}
        for row in rows:
            designs.setdefault(json.dumps([self.models[row].name, self.models[row].labels]), []).append(row)
        return list(designs.values())

    def designs(self, name: str | None = None) -> list[list[int]]:
        """Returns the rows of each design that fits the name or, without one, of each headline."""
        designs = self.by_design(
            row
            for row, model in enumerate(self.models)
            if (model.headline if name is None else name in (model.name, model.full_name, model.family))
        )
        if not designs:
            names = dict.fromkeys([m.family for m in self.models] + [m.name for m in self.models])
            raise InputError(f"There is no model {name!r}. Choose from {', '.join(names)}.")
        return designs

    def best(self, designs: Iterable[list[int]]) -> list[int]:
        """Returns the rows, one for each seed, of the design with the lowest mean NLL on dev.

        Lines that also occur in training are left out, unless all do.
        """
        dev = self.splits["dev"]
        if dev.repeated is not None and not dev.repeated.all():
            dev = dev._replace(weight=dev.weight * ~dev.repeated)
        return min(designs, key=lambda rows: np.nan_to_num(dev.mean_nll(rows), nan=np.inf))

    def choose(self, name: str | None = None) -> list[int]:
        """Returns the rows of the best of `designs`."""
        return self.best(self.designs(name))

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {"models": np.array([model.full_name for model in self.models])}

        def put(prefix: str, scores: SplitScores) -> dict[str, Any]:
            fields = {name: value for name, value in scores._asdict().items() if value is not None}
            arrays.update({f"{prefix}_{name}": value for name, value in fields.items() if name in _ARRAYS})
            return {name: value for name, value in fields.items() if name not in _ARRAYS}

        about = {
            "models": [model._asdict() for model in self.models],
            "splits": {split: put(split, scores) for split, scores in self.splits.items()},
            "tokens_by_model": [
                put(f"model{row}", scores) for row, scores in enumerate(self.tokens_by_model)
            ],
            "by_byte": {split: put(f"{split}_bytes", scores) for split, scores in self.by_byte.items()},
        }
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

        def get(prefix: str, fields: dict[str, Any]) -> SplitScores:
            found = {name: arrays[key] for name in _ARRAYS if (key := f"{prefix}_{name}") in arrays}
            return SplitScores(**fields, **found)

        return cls(
            [Model(**model) for model in about["models"]],
            {split: get(split, fields) for split, fields in about["splits"].items()},
            [get(f"model{row}", fields) for row, fields in enumerate(about.get("tokens_by_model", ()))],
            {split: get(f"{split}_bytes", fields) for split, fields in about.get("by_byte", {}).items()},
        )

    @classmethod
    def of_run(cls, run: FinishedRun) -> "EventScores":
        """Loads the scores of a finished run, if they are as it wrote them."""
        path, experiment = run.path(NAME), run.results["experiment"]
        if experiment == "sweep":
            raise InputError(f"{run.folder} is a sweep. Name two of the folders in its trials/.")
        if not are_stored(run):
            flagfile, workdir = (shlex.quote(str(place)) for place in (run.path("flags.txt"), run.folder))
            raise InputError(
                f"{run.folder} has no per-event scores, since the first release kept none. Rerun it to add "
                f"them: treeheap {experiment} `flagfile={flagfile}` `workdir={workdir}`"
            )
        if not path.is_file() or file_sha256(path) != run.results["file_sha256"][NAME]:
            raise IntegrityError(f"{path} is missing or altered.")
        return cls.load(path)


def are_stored(run: FinishedRun) -> bool:
    """Tells whether a run kept per-event scores. Those of release 0.1.0 did not."""
    return NAME in run.results.get("file_sha256", {})
