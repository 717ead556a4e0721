"""Finds the command, parses its flags, and turns failures into exit statuses."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

from absl import flags as absl_flags

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.stopping import Stopped

from . import flagfiles, flags
from .output import terminal
from .process import mode, signals
from .process.plugins import Plugins

COMMANDS = {
    "demo": "posterior, one evidence_fold codec and the reader chain, then a report and a filled gap",
    "posterior": "the posterior of a masked token, by scale and number of contexts",
    "pyramid": "retrieval, the mass pyramid and the coarse-to-fine recursion",
    "numerics": "JAX against the float64 reference",
    "calibration": "remedies for correlated evidence, and stronger readers",
    "predict": "fills each ____ in a sentence or a file, from a stored model",
    "score": "the NLL of each line of a file, under a stored model",
    "embed": "writes a stored model's vectors, or lists a word's neighbours",
    "codec": "trains and measures the FOLD and READ codecs",
    "distortion": "where a codec loses information",
    "occurrence": "roots of tokens in their sentences",
    "sentence": "trains the sentence model and its rivals, to fill gaps or to write",
    "generate": "writes lines with a stored model of the next token",
    "translation": "trains the tree pair and a Transformer on pairs of sentences",
    "translate": "translates a sentence or a file, with a stored translator",
    "sweep": "runs an experiment over a grid of settings, as in `sweep posterior --over=alpha=0.05,1`",
    "compare": "paired intervals for the difference between runs",
    "verify": "checks all that a run wrote",
    "report": "draws workdirs as one HTML page",
    "gpu_check": "checks numerics, checkpoints and speed on a CUDA GPU",
}

_HELP = ("-h", "--help")
# `verify` first reads its runs' mode, `gpu_check` leaves the card to its steps, and `report` needs no card.
_START_NO_DEVICE = ("verify", "gpu_check", "report")
_DECIDE_DEVICE_MEMORY = (
    "seed_group",
    "batch_size",
    "dims",
    "dim",
    "max_tokens",
    "target_vocab",
    "context_vocab",
)


def command_module(name: str) -> ModuleType:
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}. Choose from {', '.join(COMMANDS)}.")
    return importlib.import_module(f".commands.{name}", __package__)


def parse(name: str, arguments: Sequence[str]) -> flags.Values:
    """A command's own flag set, filled from `--flag=value` arguments."""
    arguments = _with_subject_as_flag(name, arguments)
    expanded, files = flagfiles.expand(arguments)
    values = _flag_set(name, expanded)
    plugins = values.plugins
    if stray := _fill(values, name, expanded):
        raise InputError(f"Unexpected argument {stray[0]!r}. Write --name=value, with commas in lists.")
    values.plugins = plugins
    values["flagfile"].value = [str(file) for file in files]
    flags.refuse_empty_corpus(values, arguments)
    return values


def run(arguments: Sequence[str]) -> int:
    """Runs a command line within this process, whose settings stay as they are. Returns its exit status."""
    return _report(*_outcome(arguments, own_process=False))


def main() -> None:
    signals.watch()
    try:
        outcome = _outcome(sys.argv[1:], own_process=True)
    finally:
        signals.stop_watching()
    sys.exit(_report(*outcome))


def _outcome(arguments: Sequence[str], own_process: bool) -> tuple[int, str]:
    """The exit status, and the message if there is one."""
    names = {"plugins", "command", "flagfile", "corpus"}

    def reword(message: str) -> str:
        return terminal.printable(flags.with_flags(message, names))

    try:
        if not arguments or set(_HELP) & set(arguments) or arguments[0] == "help":
            print(_help(arguments))
            return 0 if arguments else 2, ""
        if own_process:
            from treeheap_jax.devices import configure_devices  # Late, since these import JAX.
            from treeheap_jax.devices.startup import start_devices

            from .process import runtime

            configure_devices()  # Before a plugin can compute anything.
            runtime.configure_terminal(reword)
        values = parse(arguments[0], arguments[1:])
        names.update(values)
        mode.enter(values)
        if own_process:
            runtime.repair_compile_cache()
            if "cache_dir" in values and values.cache_dir:
                runtime.use_compile_cache(values.cache_dir)
            joins_hosts = "coordinator" in values and values.coordinator  # They start theirs once connected.
            if arguments[0] not in _START_NO_DEVICE and not joins_hosts:
                start_devices()
        command_module(arguments[0]).main(values)
    except IntegrityError as error:
        return 1, reword(str(error))
    except InputError as error:
        return 2, reword(str(error))
    except BrokenPipeError:
        return 141, ""
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return 2, reword(
            f"{cause}. Check the space and permissions of --workdir and --cache_dir, then rerun."
        )
    except MemoryError:
        return 2, "Out of memory. Lower --target_vocab, --context_vocab or --max_lines."
    except (Stopped, KeyboardInterrupt) as stop:
        return signals.outcome(saved=isinstance(stop, Stopped))
    except (RuntimeError, ValueError) as error:  # JAX raises either when XLA cannot allocate.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sizes = ", ".join(f"--{name}" for name in _DECIDE_DEVICE_MEMORY if name in names)
        return (
            2,
            f"The device is out of memory. End other jobs on it{sizes and f', or lower one of {sizes}'}.",
        )
    return 0, ""


def _report(status: int, message: str) -> int:
    if message:
        print(f"treeheap: {message}", file=sys.stderr)
    return status


def _with_subject_as_flag(name: str, arguments: Sequence[str]) -> Sequence[str]:
    """`sweep posterior` is short for `sweep --command=posterior`, which a flagfile can hold."""
    if arguments and not arguments[0].startswith("-") and hasattr(command_module(name), "Subject"):
        return [f"--command={arguments[0]}", *arguments[1:]]
    return arguments


def _flag_set(name: str, arguments: Sequence[str]) -> flags.Values:
    """The command's flags. Plugins are imported first, since what they register is among the choices."""
    module, values = command_module(name), flags.Values()
    values.set_gnu_getopt()
    flags.define(values, Plugins)
    flags.define(values, mode.Mode)
    if hasattr(module, "Subject"):
        flags.define(values, module.Subject)
    _fill(values, name, arguments, known_only=True)
    values["plugins"].value = Plugins(plugins=values.plugins or None).load()
    module.define_flags(values)
    absl_flags.DEFINE_multi_string(
        "flagfile", [], "Read flags from a file, such as a run's flags.txt.", values
    )
    return values


def _fill(values: flags.Values, name: str, arguments: Sequence[str], known_only: bool = False) -> list[str]:
    try:
        return values([name, *arguments], known_only)[1:]
    except (absl_flags.Error, UnicodeError) as error:
        cause = str(error).removeprefix("ERROR:: ").rstrip(".")
        subject = f" {values.command}" if "command" in values and values.command else ""
        raise InputError(f"{cause}. See `treeheap {name}{subject} --help`.") from None


def _help(arguments: Sequence[str]) -> str:
    name = next((word for word in arguments if word in COMMANDS), None)
    if name is None:
        lines = [f"  {command:12} {purpose}" for command, purpose in COMMANDS.items()]
        return "\n".join(["Usage: treeheap COMMAND [--flag=value ...] [--help]", "", *lines])
    rest = _with_subject_as_flag(name, [word for word in arguments if word not in (*_HELP, "help", name)])
    values = _flag_set(name, flagfiles.expand(rest)[0])
    lines = [f"treeheap {name}: {COMMANDS[name]}", ""]
    for flag in sorted(
        (values[key] for key in values), key=lambda flag: flag.name in ("plugins", "flagfile")
    ):
        unset = flag.default is None or flag.default is False or flag.default == []
        lines.append(f"  --{flag.name:18} {flag.help}{'' if unset else f' (default: {flag.default_as_str})'}")
    return "\n".join(lines)
