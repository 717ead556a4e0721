"""`generate` and `translate`: the two commands whose answer is text."""

from dataclasses import dataclass
from functools import partial

from treeheap_jax.errors import InputError
from treeheap_jax.models.loading import FOR_TRANSLATING, FOR_WRITING
from treeheap_jax.models.text_model import Sampling, Search
from treeheap_jax.settings import setting

from .. import flags
from ..output import terminal
from ..queries import Choice, Query, UnknownTokens, place, print_json


@dataclass(frozen=True, kw_only=True)
class Generate(Choice):
    """Writes lines or documents with a stored model of the next token."""

    MORE_FLAGS = (Sampling,)

    text: str = setting(str, "", "What each line begins with. A space at its end finishes the last word.")

    def run(self, values: flags.Values) -> None:
        sampling = flags.build(values, Sampling).record()
        for line in self.load(FOR_WRITING).writer.generate([self.text], **sampling):
            if self.json:
                print_json({"text": line})
            else:
                print(*map(terminal.printable, line.split("\n")), sep="\n")


class Translate(Query):
    """Prints one line of a stored translator's for each line of the input."""

    MORE_FLAGS = (Search,)

    def run(self, values: flags.Values) -> None:
        search = flags.build(values, Search)
        if not (self.corpus or values["text"].present):
            raise InputError("Name the file to translate with --corpus, or give a sentence as --text.")
        model = self.load(FOR_TRANSLATING)
        translate, unknown = partial(model.translated, search=search), UnknownTokens(model.unknown)
        for line, translation in self.answers(translate, model.translator.require_short_enough):
            record = {"text": line.text, "translation": translation, "unknown": unknown.count(line.text)}
            if self.json:
                print_json({**record, **place(line)})
            else:
                print(terminal.printable(translation))
        unknown.warn()
