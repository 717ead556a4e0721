"""`translate`: one line out for each line in, from a stored translator."""

from functools import partial

from treeheap_jax.errors import InputError
from treeheap_jax.models.loading import FOR_TRANSLATING
from treeheap_jax.models.text_model import Search

from .. import flags
from ..output import terminal
from ..queries import Query, UnknownTokens, place, print_json


def define_flags(values: flags.Values) -> None:
    Query.define_flags(values)
    flags.define(values, Search)


def main(values: flags.Values) -> None:
    config, search = flags.build(values, Query), flags.build(values, Search)
    if not (config.corpus or values["text"].present):
        raise InputError("Name the file to translate with --corpus, or give a sentence as --text.")
    model = config.load(FOR_TRANSLATING)
    translate, unknown = partial(model.translated, search=search), UnknownTokens(model.translator.unknown)
    for line, translation in config.answers(translate, model.translator.require_short_enough):
        record = {"text": line.text, "translation": translation, "unknown": unknown.count(line.text)}
        if config.json:
            print_json({**record, **place(line)})
        else:
            print(terminal.printable(translation))
    unknown.warn()
