"""`compare`: prints paired intervals for the difference between finished runs."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from treeheap_jax.errors import InputError
from treeheap_jax.experiments import compare
from treeheap_jax.experiments.config import SEED
from treeheap_jax.experiments.tree_config import TreeConfig
from treeheap_jax.settings import Settings, setting, with_default

from .. import flags
from ..output import terminal

_SHOWN = ("workdir", "model", "measure", "unit", "value", "against_value", "mean", "low", "high")


@dataclass(frozen=True, kw_only=True)
class CompareConfig(Settings):
    workdir: Sequence[str] = setting(
        str, (), "Two or more finished runs. Each is compared with the last.", many=True, path=True
    )
    model: str | None = setting(
        str, None, "A reader, arm or model of all runs, or one for each. By default each run's best on dev."
    )
    reader: str | None = setting(str, None, "The same as --model.")
    split: str = setting(
        str, "dev", "The events to compare on: dev, test, sealed, or a probe's as in length_512."
    )
    resamples: int = with_default(TreeConfig, "resamples", TreeConfig.resamples)
    seed: int = setting(int, 0, "Seeds the bootstrap.", **SEED)
    json: bool = setting(bool, False, "Print JSON Lines, and nothing else.")


def define_flags(values: flags.Values) -> None:
    flags.define(values, CompareConfig)


def main(values: flags.Values) -> None:
    config = flags.build(values, CompareConfig)
    named = config.model or config.reader
    models: Sequence[str | None] = named.split(",") if named else [None]
    workdirs = list(config.workdir) * (len(models) if len(config.workdir) == 1 else 1)
    if len(workdirs) < 2:
        raise InputError("Name two runs, as in --workdir=A,B, or one run and two of its models in --model.")
    if len(models) not in (1, len(workdirs)):
        raise InputError(f"--model has {len(models)} names for {len(workdirs)} runs. Give one, or one each.")
    *runs, (against, against_model) = zip(workdirs, cycle(models))
    options = {"split": config.split, "resamples": config.resamples, "seed": config.seed}
    rows = [
        difference.record()
        for workdir, model in runs
        for difference in compare(workdir, against, model=model, against_model=against_model, **options)  # type: ignore[arg-type]
    ]
    if config.json:
        print(*map(json.dumps, rows), sep="\n")
        return
    title = f"On {config.split}, how much better than {rows[0]['against_model']} of {against}, "
    title += "with 95% intervals over each unit"
    counts = ("lines", "repeated_lines") if any(row["repeated_lines"] for row in rows) else ()
    terminal.print_table(title + ", on the lines that neither run saw" * bool(counts), rows, _SHOWN + counts)
