"""The settings of `evaluate`, and what they name: stored models and a text."""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...errors import InputError
from ...models import TextModel
from ...models.loading import StoredRun, require_model, runs_with_models
from ...settings import setting, with_default
from ...storage.digests import json_sha256
from ...text import Source, Splits
from ...text.documents import Documents, DocumentSource
from ...text.pairs import PairSource
from ...text.source import Line, Reading
from ..config import SEED, Config, Paths
from ..identity import EARLIER_DEFAULTS
from ..networks.sentence_config import SentenceConfig
from ..networks.translation_config import TranslationConfig

LEFT_OUT = {"bad_rows": "malformed row(s)", "half_pairs": "pair(s) with a blank side", "repeats": "repeat(s)"}

_ALWAYS_SHORT_ENOUGH = 250  # Characters. Even as bytes, they are within every model's limit.


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig(Documents, Reading):
    """The settings from `max_tokens` to `bleu_pairs` are by default those of each model's run."""

    workdir: Paths = setting(
        str, (), "Finished runs, sweeps or folders of runs. They are only read.", many=True, path=True
    )
    model: Sequence[str] | str | None = setting(
        str, None, "The models to score, in every run that has them. By default all.", many=True
    )
    corpus: Paths = setting(str, (), "Files, folders or globs with the text to score.", many=True, path=True)
    pair: Sequence[str] | None = with_default(TranslationConfig, "pair", None)
    minimal_pairs: Sequence[str] | None = setting(
        str, None, "Two columns or keys: the good sentence's, and then the bad one's.", many=True
    )
    dedupe: bool = with_default(Config, "dedupe", False)
    score_repeats: bool = setting(
        bool, False, "Do not search the runs' training text for these lines, so that compare takes them all."
    )
    max_tokens: int | None = setting(
        int, None, "Cut each line here. By default nll follows its run's cut, and all else is whole.", low=2
    )
    events: int | None = with_default(SentenceConfig, "events", None)
    beam: int | None = with_default(TranslationConfig, "beam", None)
    length_penalty: float | int | None = with_default(TranslationConfig, "length_penalty", None)
    bleu_tokenizer: str | None = with_default(TranslationConfig, "bleu_tokenizer", None)
    bleu_pairs: int | None = with_default(TranslationConfig, "bleu_pairs", None)
    audit_tokens: int = with_default(
        SentenceConfig,
        "audit_tokens",
        SentenceConfig.audit_tokens,
        help="About how many tokens by_context takes.",
    )
    resamples: int = with_default(SentenceConfig, "resamples", SentenceConfig.resamples)
    seed: int = setting(int, 0, "Seeds the bootstrap.", **SEED)

    splits = Splits()  # The whole text is held out.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.workdir and self.corpus):
            raise InputError("Name the stored runs with `workdir`, and the text to score with `corpus`.")
        if self.pair and self.minimal_pairs:
            raise InputError("`pair` is for translators, and `minimal_pairs` for other models. Give one.")
        if (sides := self.pair or self.minimal_pairs) is None:
            return
        name = "pair" if self.pair else "minimal_pairs"
        if len(sides) != 2 or not all(sides):
            raise InputError(f"`{name}` takes two different columns or keys, as in `{name}=1,2`.")
        if self.column or self.split_sentences or self.wrap:
            raise InputError(f"`{name}` reads whole rows. Leave out `column`, `split_sentences` and `wrap`.")

    @property
    def source(self) -> Source:
        if sides := self.pair or self.minimal_pairs:
            return self.build(PairSource, paths=self.corpus, pair=sides, held_out=bool(self.pair))
        return self.build(DocumentSource if self.reads_documents else Source, paths=self.corpus)

    def setting_for(self, model: TextModel, name: str) -> Any:
        """Returns a setting's value here or else in the model's run."""
        of_its_run = model.stored.settings.get(name, EARLIER_DEFAULTS.get(name))
        return of_its_run if getattr(self, name) is None else getattr(self, name)


class ChosenRun(NamedTuple):
    stored: StoredRun
    checkpoints: list[str]
    prefix: str  # It tells the names of its models from those of the other runs.


class Inputs(NamedTuple):
    config: EvaluateConfig  # With the runs' rule for documents, if it had none.
    runs: list[ChosenRun]
    lines: list[Line]  # The lines, the sources or the good sentences. Documents are streamed, and not kept.
    references: list[tuple[str, ...]]  # For each of them, its references or its bad sentence.
    facts: dict[str, Any]  # The hashes that identify the text and the models, and what was left out.

    @property
    def texts(self) -> list[str]:
        return [line.text for line in self.lines]

    @property
    def targets(self) -> list[str]:
        return [texts[0] for texts in self.references]


def read_inputs(config: EvaluateConfig) -> Inputs:
    """Finds the models and reads the text. It refuses what could not be scored, before anything is."""
    by_workdir = [runs_with_models(workdir) for workdir in map(str, config.workdir)]  # type: ignore[arg-type]
    for name in config.model or ():
        require_model([run for runs in by_workdir for run in runs], name)
    chosen = (run for runs in by_workdir for run in runs if any(map(run.named, config.model or [""])))
    config = config.with_documents_of(run.run.results["flags"] for run in chosen)
    config.refuse_windows_on_lines()
    found = {usable[0].run.folder: usable for runs in by_workdir for usable in _usable(config, runs)}
    source, dropped = config.source, Counter[str]()
    lines, references = _read(source, dropped, "`pair" if config.pair else "`minimal_pairs")
    digest, examples = hashlib.sha256(), 0
    for number, line in source.numbered(dropped) if config.reads_documents else enumerate(lines):
        digest.update(f"{line.text}\n".encode())
        examples = (number + 1) // source.SIDES
    if not examples:
        raise InputError("`corpus` holds no text. Check the files.")
    shared, runs = os.path.commonpath([folder.parent for folder in found]), []
    for folder, (run, checkpoints, scorer) in found.items():
        runs.append(ChosenRun(run, checkpoints, f"{folder.relative_to(shared)}/" if len(found) > 1 else ""))
        for line in (line for line in lines if len(line.text) > _ALWAYS_SHORT_ENOUGH):
            try:
                scorer.require_short_enough(line.text, config.max_tokens)
            except InputError as error:
                raise InputError(f"{line.file}, line {line.number}: {error} Or set `max_tokens`.") from None
    digests = [[run.stored.run.results["checkpoints"][name] for name in run.checkpoints] for run in runs]
    facts = {
        "corpus_sha256": digest.hexdigest(),
        "models_sha256": json_sha256(digests),
        "scored_lines": examples,
        **({"documents": examples} if config.reads_documents else {}),
        **{name: dropped[name] for name in LEFT_OUT},
    }
    return Inputs(config, runs, lines[:: source.SIDES], references, facts)


def _read(source: Source, dropped: Counter[str], setting: str) -> tuple[list[Line], list[tuple[str, ...]]]:
    """Returns all lines, with both sides of a pair, and each pair's references. Messages name `setting`."""
    try:
        source.files(warn=True)
        if isinstance(source, PairSource):
            pairs = list(source.pairs(dropped))
            lines = [line for pair in pairs for line in (pair.source, pair.target)]
        else:
            pairs, lines = [], [] if isinstance(source, DocumentSource) else list(source.lines(dropped))
    except InputError as error:
        raise InputError(str(error).replace("`pair", setting)) from None
    return lines, [pair.references for pair in pairs]


def _usable(config: EvaluateConfig, runs: list[StoredRun]) -> list[tuple[StoredRun, list[str], Any]]:
    """Returns each run of one workdir that can score the text, with its checkpoints and one's scorer.

    A folder's other runs are passed over, unless it has no such run.
    """
    usable, refusals = [], []
    for run in runs:
        folder, held = run.run.folder, run.named(None)
        by_default = (config.reads_documents and run.networks()) or held
        wanted = {checkpoint for name in config.model or by_default for checkpoint in run.named(name)}
        if not (checkpoints := [name for name in held if name in wanted]):
            refusals.append(f"{folder} has none of `model`. Choose from {', '.join(held)}.")
        elif (model := run.open(checkpoints[0])).stored.kind == "translator" and not config.pair:
            refusals.append(f"{folder} holds translators. Name the two sides with `pair`.")
        else:
            try:
                if config.reads_documents:
                    model.on_documents(config.context, config.stride)
                usable.append((run, checkpoints, model.translator if config.pair else model.filler))
            except InputError as error:
                refusals.append(str(error))
    if not usable:
        raise InputError(refusals[0])
    return usable
