"""`sweep`: the best trial on dev against the next best, for each set of events."""

from collections.abc import Sequence

from treeheap_jax import experiments, settings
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
    declared = settings.declared(getattr(experiments, f"{command.title()}Config"))
    details = [f"`--{axis}`: {declared[axis].help}" for axis in axes if axis in declared]
    if len(finished) > 1:
        details.insert(
            0, "The best is chosen on the events that score it, so its NLL is slightly optimistic."
        )
    return Answer(
        question=f"Which {listed(f'`--{axis}`' for axis in axes)} {'is' if len(axes) == 1 else 'are'} best "
        f"for {_TASKS[command]}?",
        verdict=_verdict(winners, finished, axes),
        finding=" ".join([f"{len(finished)} of {counted(len(trials), 'trial')} finished.", *sentences]),
        details=details,
        main=_ranking(finished, axes),
        headline={"trials": {"best": True}},
    )


def _verdict(winners: Sequence[Row], finished: Sequence[Row], axes: Sequence[str]) -> str:
    if len(winners) != 1:
        return "" if winners else "Every trial failed."
    is_close = any(
        Lead.of(row).includes_zero or Lead.of(row, "seed_mean", "seed_low", "seed_high").includes_zero
        for row in select(finished, best=False)
    )
    return _setting(winners[0], axes) + (", but not clearly." if is_close else ".")


def _ranking(finished: Sequence[Row], axes: Sequence[str]) -> list[Row]:
    """From the best down, without the columns that tell no two trials apart."""
    varied = [
        key
        for key in ("event_set", "model", "nll", "mean", "low", "high", "seed_mean", "seed_low", "seed_high")
        if key == "nll" or len({row[key] for row in finished}) > 1
    ]
    return [
        {f"--{axis}": str(row[axis]) for axis in axes} | {key: row[key] for key in varied}
        for row in sorted(finished, key=lambda row: (row["event_set"], row["nll"]))
    ]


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
