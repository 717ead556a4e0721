"""What a run says about its text: its size, what was lost, and what is not truly held out."""

import logging
from collections.abc import Iterator

from ..data.corpus import UNSEALED
from ..text import Tokenized, words
from ..text.splits import how_to_break_lines
from .config import Config

_NOTABLE_SHARE = 0.05
_log = logging.getLogger(__name__)


def report_text(text: Tokenized, config: Config) -> None:
    facts = text.facts
    repeated = " and ".join(
        f"{facts[f'{split}_lines_in_training']:,} of {facts[f'{split}_lines']:,} {split} lines"
        for split in ("dev", "sealed")
        if facts[f"{split}_lines"]
    )
    sizes = f"{facts['lines']:,} lines, {facts['tokens']:,} tokens"
    if files := sum(len(facts[f"{name}_files"]) for name in config.splits.sources(config.source)):
        sizes += f" from {files:,} file{'s' if files > 1 else ''}"
    _log.info("%s; %s also stand in training", sizes, repeated)
    for share, message in (*_lost(text, config), *_repeated(text, config)):
        if share > _NOTABLE_SHARE:
            _log.warning("%.0f%% %s", 100 * share, message)
    if facts["bad_rows"]:
        _log.warning("Skipped %d malformed row(s).", facts["bad_rows"])
    if facts.get("half_pairs"):
        _log.warning("Left out %d pair(s) with a blank side.", facts["half_pairs"])
    if config.sealed_corpus and facts["sealed_corpus_sha256"] == facts.get("dev_corpus_sha256"):
        _log.warning("`sealed_corpus` has the same text as `dev_corpus`, so it tests nothing new.")


def _lost(text: Tokenized, config: Config) -> Iterator[tuple[float, str]]:
    facts, corpus = text.facts, text.corpus
    whole = facts["tokens"] + facts["cut_tokens"] + facts["unknown_tokens"]
    advice = f"Raise `max_tokens`, or {how_to_break_lines(config.source)}."
    yield facts["cut_tokens"] / whole, f"of the tokens lie past a line's first {config.max_tokens}. {advice}"
    unit = "tokens" if isinstance(text.tokenizer, words.WordTokenizer) else "characters"
    for name in ("dev_corpus", "sealed_corpus"):
        yield facts.get(f"{name}_unknown", 0), f"of the {unit} of `{name}` are unknown, and are not scored."
    if unit == "characters":
        fate = "not scored" if config.KEEPS_UNKNOWN else "left out"
        yield (
            facts["unknown_characters"] / facts["characters"],
            f"of the characters are unknown to the tokenizer, and are {fate}. Check `tokenizer`.",
        )
        yield (
            facts["unk_marks"] / (whole + facts["unk_marks"]),
            "of the tokens are a literal <unk>, and are left out. With `tokenizer=words` it is a word.",
        )
    elif not config.dev_corpus:  # Only held-out lines can have unknown words.
        heldout = facts["tokens"] - int(corpus.lengths[corpus.lines_of(UNSEALED)].sum())
        yield (
            facts["unknown_tokens"] / heldout,
            "of the held-out words are not in training, and are not scored.",
        )


def _repeated(text: Tokenized, config: Config) -> Iterator[tuple[float, str]]:
    facts = text.facts
    advice = "Remove them from `corpus`." if config.dev_corpus else "Try `dedupe`."
    yield facts["heldout_in_training"], f"of the held-out lines repeat training lines. {advice}"
    if config.sealed_corpus:
        share = facts["sealed_lines_in_training"] / facts["sealed_lines"]
        yield share, "of the sealed lines repeat training lines. Remove them from `corpus`."
