"""The entry point: finds the command, parses its flags, and turns failures into exit statuses."""

import importlib
import sys
from collections.abc import Sequence
from types import ModuleType

from absl import flags

from treeheap_jax.errors import InputError, IntegrityError

from . import runtime, terminal

COMMANDS = {
    "demo": "posterior, then one evidence_fold codec, and a report",
    "posterior": "the posterior of a masked token, by scale and number of contexts",
    "pyramid": "retrieval, the mass pyramid and the coarse-to-fine recursion",
    "numerics": "JAX against the float64 reference",
    "calibration": "remedies for correlated evidence, and stronger readers",
    "predict": "fills the ____ in a sentence from a saved reader",
    "codec": "trains and measures the FOLD and READ codecs",
    "distortion": "where a codec loses information",
    "occurrence": "roots of tokens in their sentences",
    "verify": "checks a workdir's checkpoints",
    "report": "draws workdirs as one HTML page",
    "gpu_check": "checks numerics, checkpoints and speed on a CUDA GPU",
}


def command_module(name: str) -> ModuleType:
    """Each has `define_flags(values)` and `main(config)`. An experiment also has `figures(tables)`."""
    if name not in COMMANDS:
        raise InputError(f"There is no command {name!r}. Choose from {', '.join(COMMANDS)}.")
    return importlib.import_module(f".{name}", __package__)


def parse(name: str, arguments: Sequence[str]) -> flags.FlagValues:
    """A command's own flag set, filled from `--flag=value` arguments."""
    config = flags.FlagValues()
    config.set_gnu_getopt()
    command_module(name).define_flags(config)
    try:
        stray = config([name, *arguments])[1:]
    except (flags.Error, UnicodeError) as error:
        cause = str(error).removeprefix("ERROR:: ").rstrip(".")
        raise InputError(f"{cause}. See `treeheap {name} --help`.") from None
    if stray:
        raise InputError(f"Unexpected argument {stray[0]!r}. Write --name=value, with commas in lists.")
    return config


def run(arguments: Sequence[str], own_process: bool = False) -> int:
    """Runs a command line and returns its exit status. `own_process` also sets up JAX and logging."""
    try:
        if not arguments or {"-h", "--help"} & set(arguments) or arguments[0] == "help":
            print(_help(next((word for word in arguments if word in COMMANDS), None)))
            return 0 if arguments else 2
        config = parse(arguments[0], arguments[1:])
        if own_process:
            runtime.configure(config)
        command_module(arguments[0]).main(config)
    except IntegrityError as error:
        return _fail(1, str(error))
    except InputError as error:
        return _fail(2, str(error))
    except BrokenPipeError:
        return 141
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        return _fail(2, f"{cause}. Check the space and permissions of --workdir and --cache_dir, then rerun.")
    except MemoryError:
        return _fail(2, "Out of memory. Lower --target_vocab, --context_vocab or --max_lines.")
    except KeyboardInterrupt:
        return _fail(130, "Interrupted. Earlier results are intact. Run the same command to go on.")
    return 0


def main() -> None:
    sys.exit(run(sys.argv[1:], own_process=True))


def _fail(status: int, message: str) -> int:
    print(f"treeheap: {terminal.printable(message)}", file=sys.stderr)
    return status


def _help(name: str | None) -> str:
    if name is None:
        lines = [f"  {command:12} {purpose}" for command, purpose in COMMANDS.items()]
        return "\n".join(["Usage: treeheap COMMAND [--flag=value ...] [--help]", "", *lines])
    config = flags.FlagValues()
    command_module(name).define_flags(config)
    lines = [f"treeheap {name}: {COMMANDS[name]}", ""]
    for flag in (config[key] for key in config):
        default = f" (default: {flag.default_as_str})" if flag.default not in (None, [], False) else ""
        lines.append(f"  --{flag.name:18} {flag.help}{default}")
    return "\n".join([*lines, f"  --{'flagfile':18} Read flags from a file, such as a run's flags.txt."])
