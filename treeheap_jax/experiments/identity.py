"""What a trained model is known by: the settings that shape it, its text's contents and its plugin's code."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .. import settings
from ..storage.digests import json_sha256
from ..storage.results import plain
from .config import Config

# The defaults that have changed since release 0.2.0, as they were. A setting's entry never changes again.
# That release recorded the last three. For the others it had no flag, and always did as these values say.
# A config's own `EARLIER_DEFAULTS` has those that differ from one experiment to another.
EARLIER_DEFAULTS: dict[str, Any] = {
    "lossy_tokenizer": True,
    "score_repeats": True,
    "joint_thinning": True,
    "optimizer": "adamw",
    "embedding": "free",
    "max_tokens": 96,
    "event_tokens": 96,
    "bleu_tokenizer": "13a",
}


def first_defaults(config: Config | type[Config]) -> dict[str, Any]:
    """Returns the default that each setting had when it was first stored.

    Identities leave out the settings that have these values. So a new setting changes no identity, and a
    changed default never gives an earlier run's models to other settings.
    """
    defaults = plain(settings.defaults(config))
    earlier = {name: value for name, value in EARLIER_DEFAULTS.items() if name in defaults}
    return defaults | earlier | dict(config.EARLIER_DEFAULTS)


def model_identity(
    config: Config,
    facts: Mapping[str, Any],
    name: str,
    *,
    without: Collection[str] = (),
    sources: Iterable[str] = (),
) -> str:
    """Returns a hash of all that shapes the named model. Two runs in which it is equal train the same model.

    `facts` are those of the run's text. `without` names the training settings that shape only other models.
    `sources` are the `definition_sha256` of the registered definitions that the model is made of.
    """
    defaults, plugins = first_defaults(config), [digest for digest in sources if digest]
    values = {  # A file stands for its contents.
        key: facts.get(f"{key}_file_sha256") or plain(getattr(config, key))
        for key, setting in settings.declared(config).items()
        if setting.trains and key not in without
    }
    changed = {key: value for key, value in values.items() if value != defaults[key]}
    if plugins:  # A plugin that registers nothing may be a helper of any other.
        plugins += facts.get("helper_plugins", [])
    mode = facts.get("deterministic", False)
    return json_sha256([type(config).__name__, name, changed, facts["tokens_sha256"], plugins, mode])
