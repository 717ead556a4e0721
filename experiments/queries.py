"""What the commands that use a model share: the flags that choose it, and the lines to give it."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from typing import Any, TypeVar

from treeheap_jax.errors import InputError
from treeheap_jax.models import TextModel
from treeheap_jax.models.loading import load_preferring
from treeheap_jax.settings import Settings, setting, with_default
from treeheap_jax.storage.cache import Cache
from treeheap_jax.storage.results import plain
from treeheap_jax.text.reading import Reading
from treeheap_jax.text.source import Line, Source, read_every_line

from . import flags

Answer = TypeVar("Answer")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Choice(Settings):
    """A stored model, and a sentence for it."""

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
        flags.define(values, cls)
        flags.define(values, Cache)

    def load(self, preferred: Sequence[str]) -> TextModel:
        model = load_preferring(preferred, self.workdir, self.model or self.reader or None)
        _log.info("Using %s of %s", model.name, model.workdir)
        return model


@dataclass(frozen=True, kw_only=True)
class Query(Choice):
    corpus: Sequence[str] = setting(
        str, (), "Files, folders or globs, with a sentence a line.", many=True, path=True
    )
    column: str | None = with_default(Reading, "column", None)
    format: str | None = with_default(Reading, "format", None)
    encoding: str = with_default(Reading, "encoding", Reading.encoding)
    max_lines: int | None = with_default(Reading, "max_lines", None)
    split_sentences: bool = with_default(Reading, "split_sentences", False)
    wrap: int | None = with_default(Reading, "wrap", None)
    skip_bad_rows: bool = with_default(Reading, "skip_bad_rows", False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text and self.corpus:
            raise InputError("Give --text or --corpus, and not both.")
        self._source.files(warn=True)  # A wrong path is refused before a model is loaded.

    def answers(self, answer: Callable[[Iterable[str]], Iterable[Answer]]) -> Iterator[tuple[Line, Answer]]:
        """Streams each line of the input, blank ones too, with what `answer` gives for it."""
        dropped: Counter[str] = Counter()
        lines = read_every_line(self._source, dropped) if self.corpus else [Line(None, 1, self.text)]
        own, asked = tee(islice(lines, self.max_lines))
        for found in answer(line.text for line in asked):
            yield next(own), found
        if dropped["bad_rows"]:
            _log.warning("%d malformed row(s) were taken as blank lines.", dropped["bad_rows"])

    @property
    def _source(self) -> Source:
        names = "column", "format", "encoding", "split_sentences", "wrap", "skip_bad_rows"
        return Source(self.corpus, **{name: getattr(self, name) for name in names})


def place(line: Line) -> dict[str, Any]:
    """The keys that lead from a record back to its line."""
    return {"file": line.file and str(line.file), "line": line.number}


def print_json(record: dict[str, Any]) -> None:
    print(json.dumps(plain(record)))
