"""Which lines are training, dev and sealed: by their numbers, or because each has files of its own."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from ..data.corpus import HELDOUT, OWN_SEALED, SEALED, UNSEALED
from ..errors import InputError
from .source import Line, Source


def how_to_break_lines(source: Source) -> str:
    """Advice that has not been taken yet."""
    if source.SIDES > 1:
        return "give a pair of sentences a line"
    if source.wrap:
        return "lower `wrap`"
    return "try `wrap=200`" if source.split_sentences else "try `split_sentences`, or `wrap=200`"


@dataclass(frozen=True)
class Splits:
    """Without files of their own, the dev and sealed lines are every tenth block of `block_lines` lines.

    With `dev`, the whole corpus is training text. With either, the corpus gives no sealed lines.
    """

    dev: Source | None = None
    sealed: Source | None = None
    block_lines: int = 1

    def sources(self, corpus: Source) -> dict[str, Source]:
        """In reading order, by the name of the setting."""
        named = {"corpus": corpus, "dev_corpus": self.dev, "sealed_corpus": self.sealed}
        return {name: source for name, source in named.items() if source}

    def require_apart(self, corpus: Source) -> None:
        """Refuses a file that is in two splits, as when the dev file lies in the corpus's folder."""
        owners: dict[tuple[int, int], str] = {}
        for name, source in self.sources(corpus).items():
            for path in source.files():
                status = path.stat()
                owner = owners.setdefault((status.st_dev, status.st_ino), name)
                if owner != name:
                    raise InputError(
                        f"{path} is in both `{owner}` and `{name}`, so it would not be held out. "
                        "Name each file once."
                    )

    def read(
        self, name: str, source: Source, dropped: Counter[str] | None = None
    ) -> Iterator[tuple[int, Line]]:
        """Each line of one of the `sources`, with the part of the corpus that it belongs to."""
        for number, line in enumerate(source.lines(Counter() if dropped is None else dropped)):
            yield self._part(name, number // source.SIDES), line

    def training_texts(self, corpus: Source) -> Iterator[str]:
        """The lines that a tokenizer may see."""
        texts = (line.text for part, line in self.read("corpus", corpus) if part in UNSEALED)
        if (first := next(texts, None)) is None:
            advice = "lower `block_lines`" if self.block_lines > 1 else how_to_break_lines(corpus)
            raise InputError(f"The corpus has no training lines. It needs many lines: {advice}.")
        return chain([first], texts)

    def _part(self, name: str, number: int) -> int:
        if name != "corpus":
            return HELDOUT[0] if name == "dev_corpus" else OWN_SEALED[0]
        residue = number // self.block_lines % 10
        return UNSEALED[0] if self.dev or (self.sealed and residue in SEALED) else residue
