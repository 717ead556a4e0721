"""Which text a run read, how large it is, and which part of it gave the scores."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from treeheap_jax.storage.results import Record

from ..output.wording import counted, listed, percent

_BUNDLED = "the State of the Union addresses of the US presidents"
_HIDE_TARGETS = ("posterior", "pyramid", "calibration")
_NAMED_FILES = 3
_NOTABLE_SHARE = 0.02


class Text(NamedTuple):
    description: str
    identity: tuple[Any, ...]  # Equal for runs that read the same text, whatever the files' names.


def text_of(results: Record) -> Text:
    flags, data = results["flags"], results["data"]
    if "corpus" not in flags:  # A sweep over it, none of whose trials can be read.
        return Text("not the same in every trial", ())
    name = _files(flags["corpus"]) if flags["corpus"] else _BUNDLED
    if flags.get("pair"):
        name += ", translated from its side `{}` to its side `{}`".format(*flags["pair"])
    elif flags.get("column") is not None and flags["corpus"]:
        name += f", column `{flags['column']}`"
    hashes = tuple(data.get(f"{part}_sha256") for part in ("corpus", "dev_corpus"))
    if "lines" not in data:  # A sweep without a finished trial.
        return Text(name, (name,))
    sides, unit = _unit(flags)
    size = f"{counted(data['lines'] // sides, unit)} and {counted(data['tokens'], 'token')}"
    if data["cut_tokens"] >= _NOTABLE_SHARE * data["tokens"]:
        size += ", after long lines are cut"
    if flags.get("dev_corpus") or flags.get("sealed_corpus"):
        size += ", with the held-out files"
    is_cut_short = flags.get("max_lines") and data["lines"] // sides >= flags["max_lines"]
    limit = f", read up to {unit} {flags['max_lines']:,}" if is_cut_short else ""
    return Text(f"{name}{limit} ({size})", hashes)


def group_by_text(texts: Mapping[str, Text]) -> dict[Text, list[str]]:
    """The names of the runs that read each text, as the first of them describes it."""
    first: dict[tuple[Any, ...], Text] = {}
    groups: dict[Text, list[str]] = {}
    for name, text in texts.items():
        groups.setdefault(first.setdefault(text.identity, text), []).append(name)
    return groups


def scoring(results: Record, split: str) -> str:
    """Where the scores on this split come from, in a sentence or two."""
    flags, data = results["flags"], results["data"]
    experiment = flags.get("command", results["experiment"])
    if experiment == "numerics":
        return "The inputs are real counts and tokens from the text."
    sides, unit = _unit(flags)
    has_own_splits = flags.get("dev_corpus") or flags.get("sealed_corpus")
    if split == "dev" and experiment in ("codec", "distortion") and not has_own_splits:
        share = percent(1 - flags["fit_share"]) if "fit_share" in flags else "part"
        return f"Scored on dev: a random {share} of the training pairs of neighbours, kept out of the fit."

    part = "sealed" if split == "sealed" or (split == "test" and has_own_splits) else "dev"
    block = flags.get("block_lines", 1)
    source = f"every tenth {unit}" if block == 1 else f"every tenth block of {block:,} {unit}s"
    if flags.get(f"{part}_corpus"):
        source = _files(flags[f"{part}_corpus"])
    lines = data.get(f"{part}_lines")
    size = f" ({counted(lines // sides, unit)})" if lines else ""
    events = f"{counted(data['events'], 'token')} from " if split == "dev" and "events" in data else ""
    found = f"Scored on {split}: {events}{source}{size}, held out from training."
    if "target_vocab" in flags and (experiment in _HIDE_TARGETS or flags.get("task") == "gap"):
        found += f" Only the {flags['target_vocab']:,} commonest tokens are ever hidden or guessed."
    if split == "test" and part == "dev":
        found += " The other experiments call these lines dev."
    if left_out := data.get(f"{part}_lines_left_out"):
        found += f" Left out, because they also occur in training: {counted(left_out // sides, unit)}."
    elif lines and (repeats := data[f"{part}_lines_in_training"] / lines) >= _NOTABLE_SHARE:
        found += f" Of the scored lines, {percent(repeats)} also occur in the training text."
    for name in ("tokenizer", "tree"):
        if (seen := data.get(f"{name}_saw_{part}", 0)) >= _NOTABLE_SHARE:
            found += f" The {name} comes from a run that trained on {percent(seen)} of these lines."
    return found


def _unit(flags: Mapping[str, Any]) -> tuple[int, str]:
    """How many of the recorded lines make one of what the user counts, and its name."""
    return (2, "pair") if flags.get("pair") else (1, "line")


def _files(paths: Sequence[str]) -> str:
    names = [f"`{Path(path).name}`" for path in paths[:_NAMED_FILES]]
    return listed(names + ([f"{len(paths) - len(names)} more"] if len(paths) > len(names) else []))
