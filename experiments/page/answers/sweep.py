"""`sweep`: the best trial on dev against the next best, for each set of events."""

from collections.abc import Sequence

from treeheap_jax.storage.results import Row
from treeheap_jax.storage.runs import FinishedRun

from ...output.rows import select
from ...output.wording import Lead, counted, listed, number
from .base import Answer, lowest

_TASKS = {
    "posterior": "guessing a hidden token from its neighbours' bins in a tree",
    "pyramid": "guessing a hidden token from its neighbours' bins in a tree",
    "numerics": "guessing a hidden token from its neighbours' bins in a tree",
    "calibration": "guessing a hidden token from its neighbours with a fitted reader",
    "codec": "predicting a token's neighbours from a few numbers",
    "distortion": "predicting a token's neighbours from a few numbers",
    "occurrence": "predicting the words to a token's right from those to its left",
    "sentence": "predicting a line's tokens with a network or its rivals",
    "translation": "translating",
}
_MOST_SETS = 3


def axes_of(trials: Sequence[Row]) -> list[str]:
    columns = list(trials[0])
    return columns[: columns.index("trial")]


def answer(run: FinishedRun) -> Answer:
    trials, command = run.results["tables"]["trials"], run.results["flags"]["command"]
    axes, winners = axes_of(trials), select(trials, best=True)
    finished = select(trials, status="finished")
    sentences = [_about_set(best, finished, axes, len(winners) > 1) for best in winners[:_MOST_SETS]]
    if len(winners) > 1:
        sentences.insert(0, f"The trials scored {len(winners)} sets of events, whose NLLs do not compare.")
    only = winners[0] if len(winners) == 1 else None
    return Answer(
        question=f"Which {listed(f'`--{axis}`' for axis in axes)} {'is' if len(axes) == 1 else 'are'} best "
        f"for {_TASKS[command]}?",
        verdict=f"{_setting(only, axes)}." if only else "" if winners else "Every trial failed.",
        finding=" ".join([f"{len(finished)} of {counted(len(trials), 'trial')} finished.", *sentences]),
        details=["The best trial was chosen on the lines that score it, so its NLL is slightly optimistic."]
        if len(finished) > 1
        else [],
        headline={"trials": {"best": True}},
    )


def _about_set(best: Row, finished: Sequence[Row], axes: Sequence[str], is_one_of_several: bool) -> str:
    subject = f"In set {best['event_set']}, {_setting(best, axes)}" if is_one_of_several else "The best"
    found = f"{subject} has an NLL of {number(best['nll'])}."
    others = select(finished, event_set=best["event_set"], best=False)
    if not others:
        return found
    second = lowest(others, lambda row: row["nll"])
    found += f" That is {Lead.of(second).reversed().than(f'with the next best, {_setting(second, axes)}')}."
    if second["seed_low"] is not None:
        over_seeds = Lead.of(second, "seed_mean", "seed_low", "seed_high").reversed()
        found += f" Over the seeds, its setting's lead is {over_seeds.figures()}."
    return found


def _setting(trial: Row, axes: Sequence[str]) -> str:
    return "`" + " ".join(f"--{axis}={trial[axis]}" for axis in axes) + "`"
