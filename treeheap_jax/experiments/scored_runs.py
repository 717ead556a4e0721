"""A finished run as comparisons see it: each model's value under a measure, on any set of lines."""

import shlex
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Integer

from ..errors import InputError, IntegrityError
from ..evaluation import bleu, event_scores, paired
from ..evaluation.common_lines import Overlap
from ..evaluation.event_scores import EventScores, Model, SplitScores
from ..storage.digests import file_sha256, json_sha256
from ..storage.results import Row
from ..storage.runs import FinishedRun
from .results import Results

MEASURES = {"nll": "NLL", "top1": "top-1", "bleu": "BLEU", "chrf": "chrF"}  # With their names in a sentence.
OF_TRANSLATIONS = ("bleu", "chrf")

BySeed = dict[int | None, float]


def sign_of(measure: str) -> int:
    """Returns 1 if higher is better, and otherwise −1."""
    return -1 if measure == "nll" else 1


def default_measure(experiment: str) -> str:
    return "bleu" if experiment == "translation" else "nll"


def lead_over_seeds(measure: str, own: BySeed, other: BySeed) -> paired.Bounds:
    """Returns how much better `own` is, with a 95% interval over the seeds."""
    return paired.over_seeds(*(own, other)[:: sign_of(measure)])


@dataclass(frozen=True, eq=False)
class Measured:
    """The seeds of one model under one measure."""

    measure: str
    models: list[Model]
    events: SplitScores
    values: np.ndarray  # [seeds, events], or [seeds, sentences, counts] if there is a metric.
    metric: bleu.Metric | None = None

    @property
    def by_seed(self) -> BySeed:
        return {
            model.seed: self.metric.score(row) if self.metric else self._mean(row)
            for model, row in zip(self.models, self.values, strict=True)
        }

    @property
    def value(self) -> float:
        return float(np.mean(list(self.by_seed.values())))

    def lead_over(self, other: "Measured", seed: int = 0, resamples: int = 1000) -> paired.Bounds:
        """Returns how much better this model is on the same events, with a 95% interval by line."""
        if self.metric:
            return self.metric.difference(list(self.values), list(other.values), seed, resamples)
        gains = sign_of(self.measure) * (self.values.mean(0) - other.values.mean(0))
        return paired.by_line(jax.random.key(seed), gains, self.events.weight, self.events.line, resamples)

    def _mean(self, row: np.ndarray) -> float:
        return float(np.average(row, weights=self.events.weight))


@dataclass(frozen=True, eq=False)
class ScoredRun:
    scores: EventScores
    facts: Mapping[str, Any] = field(default_factory=dict)  # As under `data` in results.json.
    translations: Sequence[Row] = ()

    @classmethod
    def stored(cls, run: FinishedRun) -> "ScoredRun":
        return cls(stored_scores(run), run.results["data"], run.results["tables"].get("translations", ()))

    @classmethod
    def of(cls, results: Results) -> "ScoredRun":
        translations = [vars(row) for row in getattr(results, "translations", ())]
        return cls(results.event_scores, results.basis.facts, translations)

    def measures(self, split: str) -> list[str]:
        ranks_candidates = self.scores.splits[split].rank is not None
        return ["nll", *["top1"] * ranks_candidates, *OF_TRANSLATIONS * bool(self.translations)]

    @property
    def bleu_tokenizer(self) -> str | None:
        """The tokenizer that sacreBLEU's signature names, for a run of translators."""
        parts = (part.partition(":") for part in self.facts.get("bleu_signature", "").split("|"))
        return next((value for key, _, value in parts if key == "tok"), None)

    def overlap(self, split: str) -> Overlap | None:
        """Returns the share of the split's lines that also occur in training, if the run recorded it."""
        if self.scores.splits[split].unit != "line":
            return None
        # Without sealed files, a codec's test lines are the other experiments' dev lines.
        is_sealed = split == "sealed" or (split == "test" and "sealed_corpus_sha256" in self.facts)
        part = "sealed" if is_sealed else "dev"
        if not (lines := self.facts.get(f"{part}_lines")):
            return None
        return Overlap(self.facts[f"{part}_lines_in_training"] / lines, self.facts["corpus_sha256"])

    def events(self, measure: str, split: str) -> SplitScores:
        """Returns what the measure is taken on.

        For BLEU and chrF an event is a translated sentence, whose token is a hash of its reference. So
        translators compare whatever their tokenizers are.
        """
        tokens = self.scores.splits[split]
        if measure not in OF_TRANSLATIONS:
            return tokens
        references = [row["reference"] for row in self._translated(self.scores.models[0], split)]
        # A run translates evenly spaced pairs, and every pair has an event: its end mark.
        first_events = np.unique(tokens.line, return_index=True)[1]
        chosen = first_events[np.arange(len(references)) * len(first_events) // len(references)]
        return SplitScores(
            line=tokens.line[chosen],
            weight=np.ones(len(chosen), np.float32),
            nll=np.zeros((0, len(chosen)), np.float32),
            sha256=json_sha256([tokens.line[chosen].tolist(), references]),
            defined_by={"task": "translations"}
            | {name: tokens.defined_by[name] for name in ("scored_text_sha256", "block_lines")},
            token=np.array([zlib.crc32(ascii(text).encode()) for text in references]),
            repeated=None if tokens.repeated is None else tokens.repeated[chosen],
        )

    def measured(
        self,
        rows: Sequence[int],
        measure: str,
        split: str,
        lines: Integer[np.ndarray, " lines"],
        bleu_tokenizer: str | None = None,
    ) -> Measured:
        """Measures the models in these rows, which are the seeds of one design, on these lines."""
        models, events = [self.scores.models[row] for row in rows], self.events(measure, split)
        if measure not in OF_TRANSLATIONS:
            events = events.of_models(rows).on_lines(lines)
            values = events.nll if measure == "nll" else events.rank == 1
            return Measured(measure, models, events, np.asarray(values, np.float64))
        kept = np.flatnonzero(np.isin(events.line, lines))
        by_model = [[table[at] for at in kept] for table in (self._translated(one, split) for one in models)]
        references = [row["reference"].split("\t") for row in by_model[0]]
        metric = bleu.metrics(references, bleu_tokenizer or str(self.bleu_tokenizer))[measure]
        statistics = [metric.statistics([row["translation"] for row in table]) for table in by_model]
        return Measured(measure, models, events.on_lines(lines), np.array(statistics), metric)

    def _translated(self, model: Model, split: str) -> list[Row]:
        wanted = model.name, model.seed, split
        return [row for row in self.translations if (row["model"], row["seed"], row["split"]) == wanted]


def stored_scores(run: FinishedRun) -> EventScores:
    """Returns the per-event scores of a finished run, if they are as it wrote them."""
    path, experiment = run.path(event_scores.NAME), run.results["experiment"]
    if experiment == "sweep":
        raise InputError(f"{run.folder} is a sweep. Name two of the folders in its trials/.")
    digest = run.results.get("file_sha256", {}).get(event_scores.NAME)
    if digest is None:
        flagfile, workdir = (shlex.quote(str(one)) for one in (run.path("flags.txt"), run.folder))
        raise InputError(
            f"{run.folder} has no per-event scores, since the first release kept none. Rerun it to add them: "
            f"treeheap {experiment} `flagfile={flagfile}` `workdir={workdir}`"
        )
    if not path.is_file() or file_sha256(path) != digest:
        raise IntegrityError(f"{path} is missing or altered.")
    return EventScores.load(path)
