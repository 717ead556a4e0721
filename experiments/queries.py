"""What the commands that use a model share: the flags that choose it, and the lines to give it."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from pathlib import Path
from typing import Any, ClassVar, TextIO, TypeVar

from treeheap_jax.errors import InputError
from treeheap_jax.models import TextModel
from treeheap_jax.models.loading import load_preferring
from treeheap_jax.settings import Settings, setting
from treeheap_jax.storage.cache import Cache
from treeheap_jax.storage.digests import inode
from treeheap_jax.storage.results import plain
from treeheap_jax.storage.runs import names_of_a_run, survey
from treeheap_jax.text.lines import STANDARD_INPUT
from treeheap_jax.text.source import Line, Reading, ReadOnce

from . import flags

Answer = TypeVar("Answer")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Choice(Settings):
    """A command that takes a stored model and a sentence. A subclass adds its flags, and gives `run`."""

    MORE_FLAGS: ClassVar[tuple[type[Settings], ...]] = ()  # Settings that the library declares.

    workdir: str | None = setting(str, None, "A finished run, a sweep, or the demo's folder.")
    model: str | None = setting(str, None, "One of its models. By default the best on dev.")
    reader: str | None = setting(str, None, "The same as --model.")
    json: bool = setting(bool, False, "Print JSON Lines, and nothing else.")
    text: str = setting(str, "", "One sentence.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model and self.reader and self.model != self.reader:
            raise InputError("--model and --reader are one setting. Give one of them.")
        object.__setattr__(self, "text", self.text.encode(errors="replace").decode())

    @classmethod
    def define_flags(cls, values: flags.Values) -> None:
        for settings in (cls, Cache, *cls.MORE_FLAGS):
            flags.define(values, settings)

    @classmethod
    def main(cls, values: flags.Values) -> None:
        flags.build(values, cls).run(values)

    def run(self, values: flags.Values) -> None:
        raise NotImplementedError

    def load(self, preferred: Sequence[str], for_documents: bool = False) -> TextModel:
        self.require_unread(sys.stdout)
        model = load_preferring(preferred, self.workdir, self.model or self.reader or None, for_documents)
        _log.info("Using %s of %s", model.name, model.workdir)
        return model

    def require_unread(self, output: Path | TextIO) -> None:
        """Refuses a path or an open stream that is one of the inputs or a run's file, by whichever link."""
        if (identity := inode(output)) is None:
            return
        name = output if isinstance(output, Path) else "Standard output"
        of_runs = [
            run.path(file) for run in survey(self.workdir).finished for file in names_of_a_run(run.folder)
        ]
        if isinstance(output, Path):  # It may lie in another run, or in a sweep's trial.
            of_runs += filter(_is_of_a_run, (output, output.resolve()))
        for files, what in ((self._inputs(), "the input"), (of_runs, "a run's file,")):
            for file in files:
                if inode(sys.stdin if file == STANDARD_INPUT else file) == identity:
                    raise InputError(
                        f"{name} is {what} {file}, and writing would destroy it. Name another output."
                    )

    def _inputs(self) -> list[Path]:
        return []


@dataclass(frozen=True, kw_only=True)
class Query(Reading, Choice):
    """A command that also takes files, and answers each of their lines."""

    corpus: Sequence[str] = setting(
        str,
        (),
        "Files, folders, globs or pipes, with a sentence a line, or - for standard input.",
        many=True,
        path=True,
        choices=("-",),
    )
    skip_bad_rows: bool = setting(
        bool, False, "Give an empty record for a malformed row, or a line that is too long for the model."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text and self.corpus:
            raise InputError("Give --text or --corpus, and not both.")
        self._source.files(warn=True)  # A wrong path is refused before a model is loaded.

    def answers(
        self, answer: Callable[[Iterable[str]], Iterable[Answer]], check: Callable[[str], None]
    ) -> Iterator[tuple[Line, Answer]]:
        """Streams each line of the input, blank ones too, with what `answer` gives for it.

        `check` refuses a text that the model cannot take. That error, like any other in the input, is raised
        only after all the lines before it have their answers.
        """
        dropped: Counter[str] = Counter()
        errors: list[InputError] = []

        def up_to_an_error() -> Iterator[Line]:
            try:
                for line in islice(self._source.every_line(dropped), self.max_lines):
                    yield self._checked(line, check)
            except InputError as error:
                errors.append(error)

        lines, ahead = tee(up_to_an_error() if self.corpus else [Line(None, 1, self.text)])
        for found in answer(line.text for line in ahead):
            yield next(lines), found
        if errors:
            raise errors[0]
        if dropped["bad_rows"]:
            _log.warning("%d malformed row(s) were taken as blank lines.", dropped["bad_rows"])

    def _checked(self, line: Line, check: Callable[[str], None]) -> Line:
        """Returns the line or, if it fails the check and may be skipped, a blank one in its place."""
        try:
            check(line.text)
        except InputError as error:
            message = f"{line.file}, line {line.number}: {error}"
            if not self.skip_bad_rows:
                raise InputError(f"{message} With `skip_bad_rows` it gets an empty record.") from None
            _log.warning("%s It was taken as a blank line.", message)
            return line._replace(text="")
        return line

    def _inputs(self) -> list[Path]:
        return self._source.files()

    @property
    def paths(self) -> list[Path]:
        return [STANDARD_INPUT if path == "-" else Path(path) for path in self.corpus]

    @property
    def _source(self) -> ReadOnce:
        return self.build(ReadOnce, paths=self.paths, max_lines=None)  # `answers` counts blank lines too.


class UnknownTokens:
    """Counts the tokens of each text that a model's tokenizer lacks, and sums them up for the user."""

    def __init__(self, count: Callable[[str], int]) -> None:
        self._count, self._lines = count, Counter[int]()  # The lines, by their number of unknown tokens.

    def count(self, text: str) -> int:
        unknown = self._count(text)
        self._lines[unknown] += 1
        return unknown

    def warn(self) -> None:
        if tokens := sum(unknown * lines for unknown, lines in self._lines.items()):
            counts = tokens, self._lines.total() - self._lines[0], self._lines.total()
            _log.warning(
                "%d token(s) in %d of %d line(s) are unknown to the model, which cannot read them. Write the "
                "text as training had it, in the same script and letter case.",
                *counts,
            )


def _is_of_a_run(file: Path) -> bool:
    return any(path.name in names_of_a_run(path.parent) for path in (file, *file.parents))


def place(line: Line) -> dict[str, Any]:
    """Returns the keys that lead from a record back to its line."""
    return {"file": line.file and str(line.file), "line": line.number}


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(plain(record)))
