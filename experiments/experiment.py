"""Defines one of the library's experiments as a command."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from treeheap_jax.experiments import Execution
from treeheap_jax.experiments.config import Config
from treeheap_jax.models.stored import Saved

from . import flags
from .earlier_defaults import keep_earlier_defaults
from .output.tables import Output
from .running import Destination, launch

ONE_HOST = ("cache_dir",)
HOST_FLAGS = ("coordinator", "processes", "process_id")
SEVERAL_HOSTS = (*ONE_HOST, *HOST_FLAGS)
TRAINING = (*SEVERAL_HOSTS, "checkpoint_seconds")


@dataclass(frozen=True)
class Experiment:
    name: str
    config: type[Config]
    run: Callable[..., Any]  # The library's function.
    present: Callable[[Any, Mapping[str, Saved]], Output]  # From its results and its saved models.
    execution_flags: Collection[str]

    def define_flags(self, values: flags.Values) -> None:
        flags.define(values, Destination, workdir=f"runs/{self.name}")
        flags.define(values, self.config)
        flags.define(values, Execution, self.execution_flags)

    def main(self, values: flags.Values) -> None:
        keep_earlier_defaults(values, values.workdir)
        launch(self, flags.build(values, self.config), flags.build(values, Destination), values)
