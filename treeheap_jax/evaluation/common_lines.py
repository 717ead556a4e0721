"""The lines on which several runs are compared: those that all scored and that none saw in training."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from .event_scores import SplitScores

_MOST_NAMED = 3
_PREDICTED = {"pairs": "a token's neighbours"}  # For the stored tasks whose names do not say it.


class Overlap(NamedTuple):
    """Holds the share of a run's held-out lines that occur in training, and its training text's hash.

    It stands in when the run did not mark which lines those are.
    """

    share: float  # Of its held-out lines that also occur in its training text.
    training_sha256: str


class CommonLines:
    """Collects the events of one run after another, so that a large sweep need not hold all their scores."""

    def __init__(self, events: SplitScores) -> None:
        self.events = events.of_models([])  # The first run's, on the lines that all runs scored.
        self._scored = np.unique(events.line)  # By any run.
        self._repeated: dict[str, np.ndarray] = {}  # By run, its lines that occur in its training text.
        self._overlaps: dict[str, Overlap] = {}
        self._tokenizers: set[str | None] = set()
        self.bleu_tokenizer: str | None = None  # The last run's, with which all are scored.

    def accepts(self, events: SplitScores) -> bool:
        """Tells whether these events are the same as the others, but for whole lines that one side lacks."""
        known = self.events
        if events.sha256 == known.sha256:
            return True
        if "group" in (events.unit, known.unit) or _differing(events, known).keys() - {"score_repeats"}:
            return False
        ours, theirs = known.on_lines(events.line), events.on_lines(known.line)
        return len(ours.line) > 0 and all(
            np.array_equal(getattr(ours, name), getattr(theirs, name)) for name in ("line", "token", "weight")
        )

    def add(
        self, name: str, events: SplitScores, overlap: Overlap | None, bleu_tokenizer: str | None
    ) -> None:
        """Adds a run whose events are accepted."""
        self.events = self.events.on_lines(events.line)
        self._scored = np.union1d(self._scored, events.line)
        self.bleu_tokenizer = bleu_tokenizer
        self._tokenizers.add(bleu_tokenizer)
        if overlap:
            self._overlaps[name] = overlap
        if events.repeated is not None:
            self._repeated[name] = np.unique(events.line[events.repeated])
        elif overlap and overlap.share == 1:
            self._repeated[name] = np.unique(events.line)

    @property
    def lines(self) -> Int[np.ndarray, " lines"]:
        """The lines that all runs scored."""
        return np.unique(self.events.line)

    @property
    def new_lines(self) -> Int[np.ndarray, " new"]:
        """The lines that all runs scored, and that no run is known to have seen in training."""
        return np.setdiff1d(self.lines, np.concatenate([self.lines[:0], *self._repeated.values()]))

    @property
    def can_rank(self) -> bool:
        """Whether a ranking is fair: a line is new, and no run saw more without recording which."""
        return len(self.new_lines) > 0 and not any(map(self._saw_more, self._unmarked()))

    def notes(self) -> Iterator[str]:
        """Says which lines are left out, and which should be but cannot."""
        lines, new = self.lines, len(self.new_lines)
        if len(self._tokenizers) > 1:
            yield f"BLEU had different tokens. Here all runs get `bleu_tokenizer={self.bleu_tokenizer}`."
        if unshared := len(self._scored) - len(lines):
            yield f"Not all scored the same lines, so {unshared:,} of {len(self._scored):,} are left out."
        saw = [name for name, repeated in self._repeated.items() if np.isin(repeated, lines).any()]
        texts = {self._overlaps[name].training_sha256 for name in saw if name in self._overlaps}
        saw += [name for name, (_, text) in self._overlaps.items() if text in texts and name not in saw]
        if saw:
            outcome = f"The figures are for the other {new:,}."
            if not new:
                outcome = "No line is left to compare on. Remove the held-out lines from `corpus`."
            yield (
                f"{len(lines) - new:,} of the {len(lines):,} scored lines also occur in the training text "
                f"of {_named(saw)}. {outcome}"
            )
        for overlap, names in list(self._unmarked().items())[: _MOST_NAMED if new else 0]:
            advantage = " That is more than another run saw." if self._saw_more(overlap) else ""
            yield (
                f"{overlap.share:.1%} of the held-out lines also occur in the training text of "
                f"{_named(names)}.{advantage} Release 0.2.0 did not record which, so only a new run can "
                "leave them out."
            )

    def _unmarked(self) -> dict[Overlap, list[str]]:
        """Returns the runs whose repeated lines are unknown, from the largest share down.

        The marks of one run hold for all runs with the same training text.
        """
        marked = {self._overlaps[name].training_sha256 for name in self._repeated if name in self._overlaps}
        unmarked: dict[Overlap, list[str]] = {}
        for name, overlap in self._overlaps.items():
            if overlap.share and overlap.training_sha256 not in marked:
                unmarked.setdefault(overlap, []).append(name)
        return dict(sorted(unmarked.items(), reverse=True))

    def _saw_more(self, overlap: Overlap) -> bool:
        others = (seen for seen in self._overlaps.values() if seen.training_sha256 != overlap.training_sha256)
        return any(other.share < overlap.share for other in others)


def why_events_differ(events: SplitScores, other: SplitScores) -> str:
    """Returns the end of a sentence that says why two runs' events cannot be paired."""
    differing = _differing(events, other)
    if "task" in differing:
        first, second = (_PREDICTED.get(task, task) for task in differing["task"])
        return f"one predicts {first}, and the other {second}."
    causes = [
        f"their {name.removesuffix('_sha256').replace('_', ' ')} differs"
        if name.endswith("_sha256")
        else f"`{name}` is {ours} and {theirs}"
        for name, (ours, theirs) in differing.items()
    ]
    if not causes:
        return "their training text differs, and so do their targets and contexts."
    advice = ""
    if {"event_window", "event_contexts"} & set(differing):
        advice = " Give both the same `event_window` and `event_contexts`, which fix the events."
    return f"{', and '.join(causes)}.{advice}"


def _differing(events: SplitScores, other: SplitScores) -> dict[str, tuple[Any, Any]]:
    """Returns both values of each setting or hash that chose the events, where they differ."""
    # Release 0.2.0 always scored repeated lines, and did not record that.
    ours, theirs = ({"score_repeats": True} | side.defined_by for side in (events, other))
    pairs = {name: (ours.get(name), theirs.get(name)) for name in ours | theirs}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}


def _named(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        return f"{', '.join(names[: _MOST_NAMED - 1])} and {len(names) - _MOST_NAMED + 1} more"
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
