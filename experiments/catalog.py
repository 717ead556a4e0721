"""Names every command. A module is imported only when its command is used, which keeps start-up quick."""

import pkgutil
from collections import ChainMap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from treeheap_jax.errors import InputError
from treeheap_jax.registry import Registry

if TYPE_CHECKING:
    from .experiment import Experiment, Presentation


class Listing(NamedTuple):
    """A command's entry. A place is `module` or `module:NAME`, within this package."""

    definition: "str | Experiment"  # The place of the command, or the experiment that a plugin registered.
    purpose: str  # Its line in `treeheap --help`.
    one_heap: bool = False  # Its networks train faster after `use_one_heap`, which precedes all imports.


EXPERIMENTS = Registry[Listing]("experiment")


def _add(name: str, place: str, purpose: str) -> None:
    EXPERIMENTS.add(name, Listing(f"subjects.{place}", purpose, one_heap=place.startswith("networks.")))


# A report shows runs in this order, in which later experiments build on earlier ones.
_add("posterior", "posterior:EXPERIMENT", "the posterior of a masked token, by scale and number of contexts")
_add("pyramid", "pyramid:EXPERIMENT", "retrieval, the mass pyramid and the coarse-to-fine recursion")
_add("concepts", "concepts:EXPERIMENT", "which nodes of the tree gather again and predict on other text")
_add("codec", "codec.codec:EXPERIMENT", "trains and measures the FOLD and READ codecs")
_add("distortion", "codec.distortion:EXPERIMENT", "where a codec loses information")
_add("occurrence", "codec.occurrence:EXPERIMENT", "roots of tokens in their sentences")
_add("calibration", "calibration:EXPERIMENT", "remedies for correlated evidence, and stronger readers")
_add("sentence", "networks.commands:SENTENCE", "trains the sentence model and its rivals, to fill or write")
_add("translation", "networks.commands:TRANSLATION", "trains the tree pair and its rivals to translate")
_add("probe", "networks.probe:PROBE", "trains networks on a generated task, or on your own labels")
_add("numerics", "numerics:EXPERIMENT", "JAX against the float64 reference")

# The other commands. Each module or class has `define_flags(values)` and `main(values)`.
# One that writes a workdir also has a `PRESENTATION`.
TOOLS = {
    "demo": Listing("commands.demo", "posterior, one codec and the reader chain, a report and a filled gap"),
    "predict": Listing("commands.predict:Predict", "fills each ____ in a text or file, from a stored model"),
    "score": Listing("commands.score:Score", "the NLL of each line of a file, under a stored model"),
    "embed": Listing("commands.embed:Embed", "writes a stored model's vectors, or lists a word's neighbours"),
    "generate": Listing("commands.writing:Generate", "writes lines with a stored model of the next token"),
    "translate": Listing("commands.writing:Translate", "translates a text or file, with a stored model"),
    "evaluate": Listing("commands.evaluate", "scores stored models on new text or on minimal pairs"),
    "sweep": Listing("commands.sweep", "runs a grid of settings, as in `sweep posterior --over=alpha=1,3`"),
    "compare": Listing("commands.compare", "paired intervals for the difference between runs"),
    "verify": Listing("commands.verify", "checks all that a run wrote"),
    "report": Listing("commands.report", "draws workdirs as one HTML page"),
    "gpu_check": Listing("commands.gpu_check", "checks numerics, checkpoints and speed on a CUDA GPU"),
}
COMMANDS: Mapping[str, Listing] = ChainMap(TOOLS, EXPERIMENTS)  # type: ignore[arg-type]


def register_experiment(experiment: "Experiment", purpose: str) -> None:
    """Adds a plugin's experiment as a command. `purpose` is its line in `treeheap --help`."""
    if experiment.name in TOOLS:
        raise InputError(f"{experiment.name!r} is already a command. Give the experiment another name.")
    EXPERIMENTS.add(experiment.name, Listing(experiment, purpose))


def command(name: str) -> Any:
    """Returns the experiment or the module that has this command's `define_flags` and `main`."""
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}. Choose from {', '.join(COMMANDS)}.")
    return _load(COMMANDS[name].definition)


def experiment(name: str) -> "Experiment":
    return _load(EXPERIMENTS.require(name).definition)


def presentation(name: str) -> "Presentation":
    """Returns how the runs of this command are shown. An unknown command gets the defaults."""
    if name in EXPERIMENTS:
        return experiment(name)
    return command(name).PRESENTATION if name in TOOLS else _load("experiment:DEFAULTS")


def _load(place: "str | Experiment") -> Any:
    if not isinstance(place, str):
        return place
    module, _, name = place.partition(":")
    return pkgutil.resolve_name(f"{__package__}.{module}:{name}")
