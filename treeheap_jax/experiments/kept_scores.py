"""Each kind of experiment's per-event scores, with what tells its events from those of another run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from ..data.corpus import Corpus
from ..data.counts import list_pairs
from ..data.events import Events
from ..evaluation.event_scores import SplitScores
from ..evaluation.measures import Scores
from ..sentence.lines import END_MARK
from ..storage.digests import arrays_sha256, json_sha256
from .prepare import Prepared
from .results import Basis
from .tree_config import TreeConfig

_GROUPS = 2_000  # For pairs without lines.

Pairs = Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]  # Targets, contexts, and the unit of each pair.
Logits = Sequence[Float[np.ndarray, "targets contexts"]]  # One table for each model.


def of_tokens(
    basis: Basis,
    corpus: Corpus,
    split: str,
    gold: Int[np.ndarray, " events"],
    lines: Int[np.ndarray, " events"],
    nll: Sequence[Any],
    rank: Sequence[Any] | None = None,
    *,
    rule: Mapping[str, int | None],
    task: str = "hidden tokens",
    settings: Sequence[str] = ("events",),
) -> SplitScores:
    """For events that are single tokens. `rule` and the named `settings` make a token an event."""
    pieces = [*basis.tokenizer.pieces, END_MARK]
    ids = np.append(basis.vocabulary.ids, len(pieces) - 1)
    repeated = corpus.is_repeated(lines)
    lines, tokens = corpus.line_in_source(lines), ids[gold].astype(np.int32)
    return SplitScores(
        line=lines,
        weight=np.ones(len(lines), np.float32),
        nll=np.array(nll, np.float32),
        sha256=json_sha256([task, lines.tolist(), [pieces[i] for i in tokens]]),
        defined_by=_defined_by(basis, task, f"{split}_corpus_sha256", settings) | dict(rule),
        token=tokens,
        rank=None if rank is None else np.array(rank, np.int32),
        repeated=repeated,
    )


def of_posteriors(
    config: TreeConfig, data: Prepared, split: str, events: Events, scores: Iterable[Scores]
) -> SplitScores:
    """`of_tokens` for the scores of several posteriors of these events."""
    nll, _, _, rank = zip(*scores, strict=True)
    return of_tokens(
        data.basis, data.corpus, split, events.gold, events.line, nll, rank, rule=config.event_rule
    )


def of_pairs_in_lines(
    basis: Basis, corpus: Corpus, split: str, parts: Sequence[int], logits: Logits
) -> SplitScores:
    """A codec's mean NLL over the pairs of each line."""
    numbers = corpus.lines_of(parts)
    pairs = (
        (target, context, np.searchsorted(numbers, lines))
        for chunk in corpus.chunks(parts)
        for target, context, lines in list_pairs(chunk, basis.vocabulary, basis.config.window)
    )
    source = "dev_corpus_sha256" if split == "dev" else "sealed_corpus_sha256"
    defined_by = _defined_by(basis, "pairs", source, ("window",))
    in_source = corpus.line_in_source(numbers)
    scores = _of_pairs(basis, pairs, in_source, logits, defined_by)
    return scores._replace(repeated=corpus.is_repeated(numbers[np.isin(in_source, scores.line)]))


def of_thinned_pairs(
    basis: Basis, counts: Float[np.ndarray, "targets contexts"], seed: int, logits: Logits
) -> SplitScores:
    """As `of_pairs_in_lines`, for counts that were thinned at random. Random groups take the lines' place."""

    def pairs() -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        rng = np.random.default_rng([seed, _GROUPS])
        for target, row in enumerate(counts.astype(np.int64)):
            contexts = np.repeat(np.arange(len(row)), row)
            yield np.full_like(contexts, target), contexts, rng.integers(_GROUPS, size=len(contexts))

    defined_by = _defined_by(basis, "pairs", "corpus_sha256", ("window", "split_seed", "fit_share"))
    return _of_pairs(basis, pairs(), np.arange(_GROUPS, dtype=np.int32), logits, defined_by)._replace(
        unit="group"
    )


def _of_pairs(
    basis: Basis, pairs: Pairs, units: np.ndarray, logits: Logits, defined_by: dict[str, Any]
) -> SplitScores:
    tables = [-special.log_softmax(table.astype(np.float64), axis=1) for table in logits]
    sums, sizes = np.zeros((len(tables), len(units))), np.zeros(len(units), np.int64)
    counts = np.zeros(tables[0].shape, np.int64)
    for target, context, unit in pairs:
        np.add.at(sizes, unit, 1)
        np.add.at(counts, (target, context), 1)
        for total, table in zip(sums, tables, strict=True):
            np.add.at(total, unit, table[target, context])
    used, tokens = sizes > 0, basis.vocabulary.ids[: max(counts.shape)]
    contents = arrays_sha256({"counts": counts, "units": units[used], "sizes": sizes[used]})
    return SplitScores(
        line=units[used],
        weight=sizes[used].astype(np.float32),
        nll=(sums[:, used] / sizes[used]).astype(np.float32),
        sha256=json_sha256([contents, [basis.tokenizer.pieces[i] for i in tokens]]),
        defined_by=defined_by,
    )


def _defined_by(basis: Basis, task: str, source: str, settings: Sequence[str]) -> dict[str, Any]:
    names = ("block_lines", "score_repeats", "max_tokens", "target_vocab", "context_vocab", *settings)
    return {
        "task": task,
        "scored_text_sha256": basis.facts.get(source, basis.facts["corpus_sha256"]),
        "tokenizer_sha256": basis.facts["tokenizer_sha256"],
        **{name: getattr(basis.config, name) for name in names},
    }
