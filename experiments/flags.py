"""Turns declared settings into absl flags and back, and reads and writes flagfiles."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from treeheap_jax.errors import InputError
from treeheap_jax.settings import Setting, Settings, declared, defaults, inherited

Values = flags.FlagValues
Declared = TypeVar("Declared", bound=Settings)

_DEFINERS = {bool: flags.DEFINE_bool, int: flags.DEFINE_integer, float: flags.DEFINE_float}


class _PathsParser(flags.ListParser):
    """Splits a list of paths at its commas, apart from those within an existing path."""

    def parse(self, argument: Any) -> list[str]:
        if not isinstance(argument, str) or not argument or '"' in argument:
            return super().parse(argument)
        rest, paths = argument.split(","), []
        while rest:
            joined = (n for n in range(len(rest), 1, -1) if os.path.lexists(",".join(rest[:n]).strip()))
            used = 1 if os.path.lexists(rest[0].strip()) else next(joined, 1)
            paths.append(",".join(rest[:used]).strip())
            rest = rest[used:]
        return paths


def define(
    values: Values, owner: type[Settings], only: Collection[str] | None = None, **other_defaults: Any
) -> None:
    """Defines a flag for each of a class's settings, or for those in `only`."""
    default_of = defaults(owner) | other_defaults
    for name, setting in declared(owner).items():
        if only is not None and name not in only:
            continue
        default = default_of[name]
        if setting.many:
            parser = _PathsParser() if setting.path else flags.ListParser()
            items = None if default is None else list(default)
            flags.DEFINE(parser, name, items, _help(setting), values, flags.CsvListSerializer(","))
        else:
            definer: Any = _DEFINERS.get(setting.kind, flags.DEFINE_string)
            definer(name, default, _help(setting), flag_values=values)


def build(values: Values, owner: type[Declared], **given: Any) -> Declared:
    """Builds the class from its flags, as far as the command has them. The class checks the values."""
    settings = {name: setting for name, setting in declared(owner).items() if name in values}
    wanted = {name: _value(name, settings[name], values[name].value) for name in settings} | given
    built = owner(**wanted)
    if wanted.get("init_from"):  # The class cannot tell a default from a flag that was given the same value.
        for name, default in defaults(owner).items():
            is_given = name in given or values[name].present
            if is_given and default is not None and wanted[name] == default != getattr(built, name):
                raise InputError(inherited(name, getattr(built, name)))
    return built


def parse_value(values: Values, name: str, setting: Setting, text: str) -> Any:
    """Returns the checked value that `--name=text` would give."""
    try:
        parsed = values[name].parser.parse(text)
    except (ValueError, flags.Error):
        parsed = text  # The setting says what it takes.
    return setting.checked(name, _value(name, setting, parsed))


def as_text(value: Any) -> str:
    """Returns what follows the = of a flag with this value."""
    is_list = isinstance(value, list | tuple)
    return flags.CsvListSerializer(",").serialize([str(item) for item in value]) if is_list else str(value)


def as_arguments(record: Mapping[str, Any]) -> list[str]:
    """Returns the `--flag=value` arguments that give these values."""
    arguments = []
    for name, value in record.items():
        if isinstance(value, bool):
            arguments.append(f"--{'' if value else 'no'}{name}")
        elif value not in (None, [], ()):  # A sweep's `over` is given once for each item.
            arguments += [f"--{name}={as_text(item)}" for item in (value if name == "over" else [value])]
    return arguments


def flagfile(record: Mapping[str, Any]) -> str:
    """Returns a flagfile that gives these values. It refuses a value that would not come back the same."""
    for name, value in record.items():
        texts = map(str, value if isinstance(value, list | tuple) else [value])
        if any(text != text.rstrip() or re.search("[\r\n]", text) for text in texts):
            raise InputError(
                f"`{name}` ends in a space or holds a line break ({value!r}), so flags.txt could not "
                "repeat this run. Remove it, or rename the file."
            )
    return "".join(f"{argument}\n" for argument in as_arguments(record))


def expand_flagfiles(arguments: Sequence[str], within: Sequence[Path] = ()) -> tuple[list[str], list[Path]]:
    """Returns the arguments with each flagfile's lines in its place, and all the files that were read.

    absl neither lists them nor names a file that it cannot decode. `within` are the enclosing flagfiles.
    """
    expanded, files, rest = [], [], iter(arguments)
    for argument in rest:
        flag, equals, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            expanded.append(argument)
            continue
        if not (name := name.strip() if equals else next(rest, "")):
            raise InputError("--flagfile is empty. Is a variable unset? Name a file, or leave it out.")
        path = Path(os.path.expanduser(name)).absolute()
        if path in within:
            raise InputError(f"The flagfile {path} includes itself. Remove that --flagfile line.")
        lines, nested = expand_flagfiles(_flagfile_lines(path), [*within, path])
        expanded += lines
        files += [path, *nested]
    return expanded, files


def _flagfile_lines(path: Path) -> list[str]:
    """Returns the lines that are neither blank nor comments."""
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InputError(f"The flagfile {path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text:  # UTF-16 without a byte-order mark decodes, to text with NULs.
        raise InputError(f"The flagfile {path} is not UTF-8 text. Save it as UTF-8.")
    lines = (line.strip() for line in text.split("\n"))
    return [line for line in lines if line and not line.startswith(("#", "//"))]


def with_flags(message: str, names: Collection[str]) -> str:
    """Turns the library's `depth=7` into --depth=7, for the settings that are among these flags."""
    return re.sub(
        r"`((\w+)(?:=[^`]*)?)`", lambda match: f"--{match[1]}" if match[2] in names else match[0], message
    )


def _help(setting: Setting) -> str:
    if setting.choices is None or setting.path:
        return setting.help
    return f"{setting.help} {'Any' if setting.many else 'One'} of {', '.join(setting.choices)}."


def _value(name: str, setting: Setting, parsed: Any) -> Any:
    """Converts the items of a list of numbers, which absl leaves as text, or refuses them."""
    if setting.many and setting.kind in (int, float) and parsed is not None:
        return setting.checked(name, [_number(setting.kind, item) for item in parsed])
    return parsed


def _number(kind: type, item: Any) -> Any:
    try:
        return kind(item)
    except ValueError:
        return item
