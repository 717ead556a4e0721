"""`sweep`: the best trial on dev against the next best, for each set of events."""

from collections.abc import Sequence

from treeheap_jax import experiments, settings
from treeheap_jax.experiments.comparisons import MEASURES, sign_of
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
    ranked = [row for row in finished if row["mean"] is not None]
    sentences = [_about_set(best, ranked, axes, len(winners) > 1) for best in winners[:_MOST_SETS]]
    if len(winners) > 1:
        sentences.insert(0, f"The trials scored {len(winners)} sets of events, whose scores do not compare.")
    if finished and not winners:
        sentences += run.results["notes"]
    declared = settings.declared(getattr(experiments, f"{command.title()}Config"))
    details = [f"`--{axis}`: {declared[axis].help}" for axis in axes if axis in declared]
    if len(ranked) > 1:
        details.insert(
            0, "The best is chosen on the events that score it, so its score is slightly optimistic."
        )
    return Answer(
        question=f"Which {listed(f'`--{axis}`' for axis in axes)} {'is' if len(axes) == 1 else 'are'} best "
        f"for {_TASKS[command]}?",
        verdict=_verdict(winners, finished, axes),
        finding=" ".join([f"{len(finished)} of {counted(len(trials), 'trial')} finished.", *sentences]),
        details=details,
        main=_ranking(ranked, axes),
        headline={"trials": {"best": True}},
    )


def _measure(trial: Row) -> str:
    return trial.get("measure", "nll")  # Release 0.2.0 ranked by NLL alone.


def _loss(trial: Row) -> float:
    return -sign_of(_measure(trial)) * trial[_measure(trial)]


def _verdict(winners: Sequence[Row], finished: Sequence[Row], axes: Sequence[str]) -> str:
    if not winners:
        return "This sweep cannot tell." if finished else "Every trial failed."
    if len(winners) > 1:
        return ""
    (best,) = winners
    is_close = any(
        Lead.of(row).includes_zero or Lead.of(row, "seed_mean", "seed_low", "seed_high").includes_zero
        for row in select(finished, best=False)
    )
    twins = [row for row in finished if row.get("same_as") == best["trial"]]
    deciding = [axis for axis in axes if all(row[axis] == best[axis] for row in twins)] or axes
    verdict = _setting(best, deciding) + (", but not clearly." if is_close else ".")
    return verdict + f" {counted(len(twins), 'other trial')} gave the very same scores." * bool(twins)


def _ranking(ranked: Sequence[Row], axes: Sequence[str]) -> list[Row]:
    """Lists the trials from the best down, without the columns that tell no two apart."""
    if not ranked:
        return []
    always = "model", _measure(ranked[0])
    shown = [
        key
        for key in ("event_set", *always, "mean", "low", "high", "seed_mean", "seed_low", "seed_high")
        if key in always or len({row[key] for row in ranked}) > 1
    ]
    return [
        {f"--{axis}": str(row[axis]) for axis in axes} | {key: row[key] for key in shown}
        for row in sorted(ranked, key=lambda row: (row["event_set"], _loss(row)))
    ]


def _about_set(best: Row, ranked: Sequence[Row], axes: Sequence[str], is_one_of_several: bool) -> str:
    measure = _measure(best)
    which = f"In set {best['event_set']}, with {_setting(best, axes)}" if is_one_of_several else "In the best"
    found = f"{which}, the {MEASURES[measure]} of `{best['model']}` is {number(best[measure])}."
    others = select(ranked, event_set=best["event_set"], best=False)
    if not others:
        return found
    second, better = lowest(others, _loss), "higher" if sign_of(measure) > 0 else "lower"
    lead = Lead.of(second).reversed().than(f"with the next best, {_setting(second, axes)}", better)
    found += f" That is {lead}."
    if second["seed_low"] is not None:
        over_seeds = Lead.of(second, "seed_mean", "seed_low", "seed_high").reversed()
        found += f" Over the seeds, its setting's lead is {over_seeds.figures()}."
    return found


def _setting(trial: Row, axes: Sequence[str]) -> str:
    return "`" + " ".join(f"--{axis}={trial[axis]}" for axis in axes) + "`"
