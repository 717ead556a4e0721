"""`generate`: writes lines with a stored model of the next token."""

from dataclasses import dataclass

from treeheap_jax.models.loading import FOR_WRITING
from treeheap_jax.models.text_model import Sampling
from treeheap_jax.settings import setting

from .. import flags
from ..output import terminal
from ..queries import Choice, print_json


@dataclass(frozen=True, kw_only=True)
class GenerateConfig(Choice):
    text: str = setting(str, "", "What each line begins with. A space at its end finishes the last word.")


def define_flags(values: flags.Values) -> None:
    GenerateConfig.define_flags(values)
    flags.define(values, Sampling)


def main(values: flags.Values) -> None:
    config, sampling = flags.build(values, GenerateConfig), flags.build(values, Sampling)
    for line in config.load(FOR_WRITING).written([config.text], sampling):
        if config.json:
            print_json({"text": line})
        else:
            print(terminal.printable(line))
