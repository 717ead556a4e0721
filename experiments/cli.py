"""Finds the command, parses its flags, and turns failures into exit statuses."""

import gc
import re
import sys
from collections.abc import Sequence

from absl import flags as absl_flags

from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.settings import empty_path
from treeheap_jax.stopping import Stopped

from . import catalog, flags
from .catalog import COMMANDS
from .output import terminal
from .process import mode, signals
from .process.plugins import Plugins

_HELP = ("-h", "--help")
_CORPUS = re.compile("--?corpus(=|$)")
# `verify` first reads its runs' mode, `gpu_check` leaves the card to its steps, and `report` needs no card.
_START_NO_DEVICE = ("verify", "gpu_check", "report")
_DECIDE_MEMORY = "seed_group", "batch_size", "dims", "dim", "max_tokens", "target_vocab", "context_vocab"


def parse(name: str, arguments: Sequence[str]) -> flags.Values:
    """Returns the command's flag set, filled from `--flag=value` arguments."""
    arguments = _with_subject_as_flag(name, arguments)
    expanded, files = flags.expand_flagfiles(arguments)
    values = _flag_set(name, expanded)
    if stray := _fill(values, name, expanded):
        raise InputError(f"Unexpected argument {stray[0]!r}. Write --name=value, with commas in lists.")
    values["plugins"].value = Plugins(plugins=values.plugins or None).load()  # As a run records them.
    values["flagfile"].value = [str(file) for file in files]
    # A flagfile may have `--corpus=`, as the first release's do for the default text.
    if "corpus" in values and not values.corpus and any(map(_CORPUS.match, arguments)):
        raise InputError(empty_path("corpus"))
    return values


def run(arguments: Sequence[str]) -> int:
    """Runs a command line within this process, whose settings stay as they are. Returns its exit status."""
    return _report(*_outcome(arguments, owns_process=False))


def main() -> None:
    signals.watch()
    gc.disable()  # The imports make many lasting objects, which each collection would search again.
    try:
        outcome = _outcome(sys.argv[1:], owns_process=True)
    finally:
        signals.stop_watching()
    gc.freeze()  # So would the collections with which Python ends.
    sys.exit(_report(*outcome))


def _outcome(arguments: Sequence[str], owns_process: bool) -> tuple[int, str]:
    """Runs a command line. Returns the exit status, and the message if there is one."""
    names = {"plugins", "command", "flagfile", "corpus"}

    def reword(message: str) -> str:
        return terminal.printable(flags.with_flags(message, names))

    try:
        if not arguments or set(_HELP) & set(arguments) or arguments[0] == "help":
            print(_help(arguments))
            return 0 if arguments else 2, ""
        if owns_process:
            from treeheap_jax.devices import configure_devices  # Late, since these import JAX.
            from treeheap_jax.devices.startup import start_devices

            from .process import runtime

            configure_devices()  # Before a plugin can compute anything.
            runtime.configure_terminal(reword)
        values = parse(arguments[0], arguments[1:])
        names.update(values)
        mode.enter(values)
        if owns_process:
            gc.freeze()
            gc.enable()
            runtime.repair_compile_cache()
            if "cache_dir" in values and values.cache_dir:
                runtime.use_compile_cache(values.cache_dir)
            joins_hosts = "coordinator" in values and values.coordinator  # They start theirs once connected.
            if arguments[0] not in _START_NO_DEVICE and not joins_hosts:
                start_devices()
        catalog.command(arguments[0]).main(values)
    except IntegrityError as error:
        return 1, reword(str(error))
    except InputError as error:
        return 2, reword(str(error))
    except BrokenPipeError:
        return 141, ""
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        advice = "Check the space and permissions of --workdir and --cache_dir, then rerun."
        return 2, reword(f"{cause}. {advice}")
    except MemoryError:
        return 2, "Out of memory. Lower --target_vocab, --context_vocab or --max_lines."
    except (Stopped, KeyboardInterrupt) as stop:
        return signals.outcome(saved=isinstance(stop, Stopped))
    except (RuntimeError, ValueError) as error:  # JAX raises either when XLA cannot allocate.
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sizes = ", ".join(f"--{name}" for name in _DECIDE_MEMORY if name in names)
        advice = f", or lower one of {sizes}" if sizes else ""
        return 2, f"The device is out of memory. End other jobs on it{advice}."
    return 0, ""


def _report(status: int, message: str) -> int:
    if message:
        print(f"treeheap: {message}", file=sys.stderr)
    return status


def _with_subject_as_flag(name: str, arguments: Sequence[str]) -> Sequence[str]:
    """Turns `sweep posterior` into `sweep --command=posterior`, which a flagfile can hold."""
    if name == "sweep" and arguments and not arguments[0].startswith("-"):
        return [f"--command={arguments[0]}", *arguments[1:]]
    return arguments


def _common_flags(name: str, arguments: Sequence[str]) -> flags.Values:
    """Defines the flags of every command, and imports the plugins, which may add commands and choices."""
    values = flags.Values()
    values.set_gnu_getopt()
    flags.define(values, Plugins)
    flags.define(values, mode.Mode)
    _fill(values, name, arguments, known_only=True)
    Plugins(plugins=values.plugins or None).load()
    return values


def _flag_set(name: str, arguments: Sequence[str]) -> flags.Values:
    values, command = _common_flags(name, arguments), catalog.command(name)
    if name == "sweep":  # Its experiment decides which other flags there are.
        flags.define(values, command.Subject)
        _fill(values, name, arguments, known_only=True)
    command.define_flags(values)
    absl_flags.DEFINE_multi_string("flagfile", [], "Read flags from a file, such as flags.txt.", values)
    return values


def _fill(values: flags.Values, name: str, arguments: Sequence[str], known_only: bool = False) -> list[str]:
    try:
        return values([name, *arguments], known_only)[1:]
    except (absl_flags.Error, UnicodeError) as error:
        cause = str(error).removeprefix("ERROR:: ").rstrip(".")
        subject = f" {values.command}" if "command" in values and values.command else ""
        raise InputError(f"{cause}. See `treeheap {name}{subject} --help`.") from None


def _help(arguments: Sequence[str]) -> str:
    words = flags.expand_flagfiles([word for word in arguments if word not in (*_HELP, "help")])[0]
    _common_flags("COMMAND", words)
    name = next((word for word in words if word in COMMANDS), None)
    if name is None:
        lines = [f"  {command:12} {listing.purpose}" for command, listing in COMMANDS.items()]
        return "\n".join(["Usage: treeheap COMMAND [--flag=value ...] [--help]", "", *lines])
    values = _flag_set(name, _with_subject_as_flag(name, [word for word in words if word != name]))
    lines = [f"treeheap {name}: {COMMANDS[name].purpose}", ""]
    for flag in (values[key] for key in sorted(values, key=lambda key: key in ("plugins", "flagfile"))):
        unset = flag.default is None or flag.default is False or flag.default == []
        lines.append(f"  --{flag.name:18} {flag.help}{'' if unset else f' (default: {flag.default_as_str})'}")
    return "\n".join(lines)
