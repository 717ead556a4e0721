"""Lets a workdir that an earlier release began keep the rules by which it read and scored its text."""

import logging
from pathlib import Path

from treeheap_jax.storage.results import EARLIER_SETTINGS
from treeheap_jax.storage.workdir import recorded_flags, workdir_path

from . import flags

_CHANGED_DEFAULTS = (*EARLIER_SETTINGS, "event_tokens", "bleu_tokenizer")
_log = logging.getLogger(__name__)


def keep_earlier_defaults(values: flags.Values, workdir: str | Path) -> None:
    """Gives the flags whose defaults have changed their recorded values, unless the user set them."""
    if values.overwrite or not (recorded := recorded_flags(workdir_path(str(workdir)))):
        return
    if "lossy_tokenizer" not in recorded:
        recorded = EARLIER_SETTINGS | recorded
    elif not recorded["lossy_tokenizer"]:
        return
    kept = {
        name: recorded[name]
        for name in _CHANGED_DEFAULTS
        if name in values
        and not values[name].present
        and recorded.get(name) not in (None, values[name].value)
    }
    for name, value in kept.items():
        values[name].value = value
    if kept:
        _log.warning(
            "The run in %s keeps the defaults of release 0.2.0: %s. For today's, choose another `workdir`, "
            "or replace the run with `overwrite`.",
            workdir,
            " ".join(flags.flagfile(kept).split()),
        )
