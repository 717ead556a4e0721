"""The flags that several commands share, their limits, and a run's record of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs
from absl import flags

from treeheap_jax.errors import InputError

Config = flags.FlagValues

MAX_SEED = 2**31 - 1
MAX_VOCABULARY = 1 << 18
MAX_POSTERIOR_CELLS = 1 << 28
BUILT_TREES = ("spectral", "information")

# These say where and how a run happens. They change none of its results.
_INCIDENTAL = (
    "workdir",
    "overwrite",
    "cache_dir",
    "checkpoint_seconds",
    "coordinator",
    "processes",
    "process_id",
)


class _ListParser(flags.ArgumentParser):
    """Comma-separated values without repeats: some of `choices`, or else integers within `bounds`."""

    def __init__(self, choices: Sequence[str], bounds: Sequence[int]) -> None:
        self.choices, self.bounds = choices, bounds

    def parse(self, argument: Any) -> list[Any]:
        items = [str(item).strip() for item in flags.ListParser().parse(argument)]
        values = [int(item) if self.bounds and item.isdecimal() else item for item in items]
        if self.bounds:
            low, high = self.bounds
            if not values or not all(isinstance(value, int) and low <= value <= high for value in values):
                raise ValueError(f"give whole numbers from {low} to {high}, with commas between them")
        elif not values or not set(values) <= set(self.choices):
            raise ValueError(f"choose from {', '.join(self.choices)}")
        return list(dict.fromkeys(values))


def define_list(
    values: Config,
    name: str,
    default: Sequence[Any],
    meaning: str,
    choices: Sequence[str] = (),
    bounds: tuple[int, ...] = (),
) -> None:
    meaning += f" Any of {', '.join(choices)}." if choices else ""
    parser = _ListParser(tuple(choices), bounds)
    flags.DEFINE(parser, name, list(default), meaning, values, flags.ListSerializer(","))


def define_count(
    values: Config, name: str, default: int | None, meaning: str, low: int, high: int | None
) -> None:
    flags.DEFINE_integer(name, default, meaning, low, high, flag_values=values)


def define_switch(values: Config, name: str, meaning: str) -> None:
    flags.DEFINE_bool(name, False, meaning, flag_values=values)


def define_cache(values: Config) -> None:
    default = platformdirs.user_cache_dir("treeheap_jax")
    flags.DEFINE_string("cache_dir", default, "Keeps tokens and compiled code. Empty for none.", values)


def define_run(values: Config, command: str) -> None:
    """Where a run goes, and how its corpus is read."""
    flags.DEFINE_string("workdir", f"runs/{command}", "The folder for the results.", values)
    define_switch(values, "overwrite", "Replace the results of a different run in the workdir.")
    define_count(values, "seed", 0, "Seeds the control trees, shuffles and bootstrap.", 0, MAX_SEED)
    define_cache(values)
    flags.DEFINE_list("corpus", [], "Files or folders. The State of the Union addresses if absent.", values)
    flags.DEFINE_string(
        "column", None, "The text's column: a number from 1, or a header or key name.", values
    )
    flags.DEFINE_string("encoding", "utf-8", "The corpus's text encoding.", values)
    define_count(values, "max_lines", None, "Read only this many lines.", 1, 2**31 - 1)
    define_switch(values, "split_sentences", "Cut each record into sentences.")
    define_switch(values, "dedupe", "Drop lines that stood earlier in the corpus.")
    define_switch(values, "skip_bad_rows", "Skip and count malformed rows.")
    flags.DEFINE_string("tokenizer", None, "A SentencePiece model. One is trained if absent.", values)
    define_count(
        values, "pieces", 16_000, "The most pieces of a tokenizer that is trained.", 8, MAX_VOCABULARY
    )


def define_hosts(values: Config) -> None:
    flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, for a run over several hosts.", values)
    define_count(values, "processes", 1, "How many processes count the corpus.", 1, 4096)
    define_count(values, "process_id", 0, "This process's number, from 0.", 0, 4095)


def define_vocabulary(values: Config, targets: int, contexts: int) -> None:
    define_count(
        values, "target_vocab", targets, "How many of the top tokens are targets.", 2, MAX_VOCABULARY
    )
    define_count(values, "context_vocab", contexts, "How many of them are contexts.", 2, MAX_VOCABULARY)


def define_events(values: Config, events: int) -> None:
    define_count(values, "events", events, "The most held-out events to score.", 1, 5_000_000)
    define_count(values, "resamples", 1000, "Bootstrap resamples.", 1, 1_000_000)


def define_epochs(values: Config) -> None:
    define_count(values, "epochs", None, "Epochs, in place of the recipe's own number.", 1, 1_000_000)


def define_open_sealed(values: Config) -> None:
    define_switch(values, "open_sealed", "Also score the sealed lines. The workdir records each opening.")


def define_posterior(values: Config, command: str, events: int = 50_000) -> None:
    """The flags of every command that takes a context tree."""
    define_run(values, command)
    define_vocabulary(values, 8192, 4096)
    define_events(values, events)
    define_count(values, "depth", 4, "The tree's depth. It has 2^depth leaves.", 1, 18)
    flags.DEFINE_string("tree", "spectral", "spectral, information, or a tree or Brown-cluster file.", values)
    flags.DEFINE_enum("smoothing", "leaf", ("leaf", "scale"), "How α is spread over the scales.", values)


def check_posterior(config: Config) -> None:
    check_cells(config, MAX_POSTERIOR_CELLS)
    deepest = (config.context_vocab - 1).bit_length()
    if config.depth > deepest:
        raise InputError(
            f"--depth={config.depth} is too deep: at depth {deepest} each of the {config.context_vocab} "
            "contexts can have a leaf of its own. Lower --depth."
        )


def check_cells(config: Config, most: int) -> None:
    if config.target_vocab * config.context_vocab > most:
        raise InputError(f"--target_vocab times --context_vocab may be at most {most:,} here. Lower one.")


def recorded(config: Config) -> dict[str, Any]:
    """The flags that decide a run's results, with absolute paths. It also sets those paths in `config`."""
    config["corpus"].value = [_absolute(path) for path in config.corpus if path]
    if config.tokenizer is not None:
        config["tokenizer"].value = _absolute(config.tokenizer)
    if "tree" in config and config.tree not in BUILT_TREES:
        config["tree"].value = _absolute(config.tree)
    return {name: config[name].value for name in sorted(config) if name not in _INCIDENTAL}


def flagfile(config: Config) -> str:
    """Lines for `--flagfile` that repeat the run, wherever it is started."""
    return "".join(
        f"{config[name].serialize()}\n" for name, value in recorded(config).items() if value is not None
    )


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())
