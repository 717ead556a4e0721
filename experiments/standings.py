"""Words and draws the rows of a ranking, for a sweep's trials and for a report's runs alike."""

from collections.abc import Callable, Sequence
from itertools import groupby

from treeheap_jax.experiments.comparisons import MEASURES, sign_of
from treeheap_jax.experiments.ranking import BY_LINE, OVER_SEEDS, loss_of, measure_of
from treeheap_jax.storage.results import Row

from .output.wording import Lead, as_float, number
from .plotting import plots
from .plotting.drawing import Drawing

Label = Callable[[Row], str]

_COLUMNS = "status", "event_set", "model", *MEASURES, *BY_LINE, *OVER_SEEDS, "same_as", "best"
_BARS = (
    " A bar is the paired 95% interval of the difference from the best, from resampling the dev lines. If it "
    "reaches the best score, the two cannot be told apart."
)
_EVENT_SETS = " Each event set has other tokens, so between sets a better score need not mean a better model."


def ranked(rows: Sequence[Row]) -> list[list[Row]]:
    """Returns the rows of each event set that have a rank, from the best down."""
    rows = [row for row in rows if row["mean"] is not None]
    rows.sort(key=lambda row: (row["event_set"], not row["best"], loss_of(row)))
    return [list(of_set) for _, of_set in groupby(rows, lambda row: row["event_set"])]


def table(rows: Sequence[Row], labels: Callable[[Row], Row]) -> list[Row]:
    """Returns each row's labels, its model and score, and the other columns in which the rows differ."""
    always = {"model", *map(measure_of, rows)}
    shown = [key for key in _COLUMNS if key in always or len({row.get(key) for row in rows}) > 1]
    return [labels(row) | {key: row.get(key) for key in shown} for row in rows]


def about_best(rows: Sequence[Row], name: Label) -> str:
    """Words the best of one set's ranked rows, and its lead over the next."""
    best, *others = rows
    measure = measure_of(best)
    better, extreme = _direction(measure)
    found = f"{name(best)} has the {extreme} {MEASURES[measure]}, {number(best[measure])}, "
    found += f"with `{best['model']}`."
    if second := next(iter(others), None):
        found += f" That is {Lead.of(second).reversed().than(f'that of {name(second)}', better)}."
        if second["seed_low"] is not None:
            found += f" Over the seeds, its lead is {Lead.of(second, *OVER_SEEDS).reversed().figures()}."
    return found


def dots(rows: Sequence[Row], label: Label, measure: str, caption: str) -> Drawing:
    """Draws each row's score with its bar. The caption goes on to explain them."""
    points = [{"label": label(row), "value": row[measure]} | bar(row, measure) for row in rows]
    return plots.dots(points, axis_label(measure), caption + explanation(rows, measure))


def bar(row: Row, measure: str) -> Row:
    """Returns the interval of the row's difference from the best, moved to lie around its score."""
    if not (lead := Lead.of(row)).has_interval:
        return {"low": None, "high": None}
    low, high = sorted(as_float(row[measure]) + sign_of(measure) * (end - lead.mean) for end in lead[1:])
    return {"low": low, "high": high}


def axis_label(measure: str) -> str:
    return f"{MEASURES[measure]} on dev{', nats' * (measure == 'nll')} ({_direction(measure)[0]} is better)"


def explanation(rows: Sequence[Row], measure: str) -> str:
    """Returns what a caption says of these rows' measure, bars and event sets, with a space before it."""
    has_bars, has_sets = any(row["low"] is not None for row in rows), have_several_sets(rows)
    return f" {plots.NLL}" * (measure == "nll") + _BARS * has_bars + _EVENT_SETS * has_sets


def have_several_sets(rows: Sequence[Row]) -> bool:
    return len({row["event_set"] for row in rows}) > 1


def _direction(measure: str) -> tuple[str, str]:
    return ("higher", "highest") if sign_of(measure) > 0 else ("lower", "lowest")
