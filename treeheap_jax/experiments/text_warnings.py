"""Logs the size of a run's text, what was lost of it, and what is not truly held out."""

import logging
from collections.abc import Iterator
from typing import Any

from ..data.corpus import UNSEALED
from ..text import Tokenized
from ..text.source import how_to_break_lines
from ..text.tokenizer import WordTokenizer
from .config import Config

NOTABLE_SHARE = 0.05
_log = logging.getLogger(__name__)


def report_text(text: Tokenized, config: Config) -> None:
    facts = text.facts
    sizes = f"{facts['lines']:,} {config.source.UNIT}s, {facts['tokens']:,} tokens"
    if files := sum(len(facts[f"{name}_files"]) for name in config.splits.sources(config.source)):
        sizes += f" from {files:,} file{'s' if files > 1 else ''}"
    _log.info("%s", "; ".join([sizes, *_repeats(config, facts)]))
    for share, message in (*_lost(text, config), *_scored_repeats(config, facts)):
        if share > NOTABLE_SHARE:
            _log.warning("%.0f%% %s", 100 * share, message)
    if facts["bad_rows"]:
        _log.warning("Skipped %d malformed row(s).", facts["bad_rows"])
    if facts.get("half_pairs"):
        _log.warning("Left out %d pair(s) with a blank side.", facts["half_pairs"])
    if config.sealed_corpus and facts["sealed_corpus_sha256"] == facts.get("dev_corpus_sha256"):
        _log.warning("`sealed_corpus` has the same text as `dev_corpus`, so it tests nothing new.")


def _lost(text: Tokenized, config: Config) -> Iterator[tuple[float, str]]:
    """Yields each share of the text that was cut or is unknown, with the words that warn of it."""
    facts, corpus = text.facts, text.corpus
    whole = facts["tokens"] + facts["cut_tokens"] + facts["unknown_tokens"]
    advice = f"Raise `max_tokens`, or {how_to_break_lines(config.source)}."
    yield facts["cut_tokens"] / whole, f"of the tokens lie past a line's first {config.max_tokens}. {advice}"
    unit = "tokens" if isinstance(text.tokenizer, WordTokenizer) else "characters"
    kept = "not scored" if config.PREDICTS_TOKENS else "all read as one token"
    for name in ("dev_corpus", "sealed_corpus"):
        yield facts.get(f"{name}_unknown", 0), f"of the {unit} of `{name}` are unknown, and are {kept}."
    if unit == "characters":
        fate = kept if config.KEEPS_UNKNOWN or text.tokenizer.left_out is None else "left out"
        yield (
            facts["unknown_characters"] / facts["characters"],
            f"of the characters are unknown to the tokenizer, and are {fate}. Check `tokenizer`.",
        )
        yield (
            facts["unk_marks"] / (whole + facts["unk_marks"]),
            "of the tokens are a literal <unk>, and are left out. With `tokenizer=words` it is a word.",
        )
    elif not config.splits.dev:  # Only held-out lines can have unknown words.
        heldout = facts["tokens"] - int(corpus.lengths[corpus.lines_of(UNSEALED)].sum())
        yield (
            facts["unknown_tokens"] / heldout,
            f"of the held-out words are not in training, and are {kept}.",
        )


def _repeats(config: Config, facts: dict[str, Any]) -> Iterator[str]:
    """Says of each held-out split how many of its lines are repeated, and what becomes of them."""
    sides = config.source.SIDES
    for split, seen in (("dev", "training"), ("sealed", "training or dev")):
        is_trained_on = split == "sealed" and config.TRAINS_ON_SEALED and not config.sealed_corpus
        if facts[f"{split}_lines"] and not is_trained_on:
            repeated, lines = (facts[f"{split}_{name}"] // sides for name in ("lines_in_training", "lines"))
            unit = f"{config.source.UNIT}s" if sides == 1 else "sources"
            fate = " and are not scored" if facts[f"{split}_lines_left_out"] else ""
            yield f"{repeated:,} of {lines:,} {split} {unit} also occur in {seen}{fate}"


def _scored_repeats(config: Config, facts: dict[str, Any]) -> Iterator[tuple[float, str]]:
    beside = "They are scored, and the table new_lines has the figures without them."
    if not facts["dev_lines_left_out"]:
        advice = beside if config.dev_corpus else "Without `score_repeats` they are not scored."
        yield facts["heldout_in_training"], f"of the held-out lines repeat training lines. {advice}"
    if config.sealed_corpus:
        share = facts["sealed_lines_in_training"] / facts["sealed_lines"]
        yield share, f"of the sealed lines repeat training or dev lines. {beside}"
