"""Declares `--deterministic`, which every command takes, and which a run records among its flags."""

from dataclasses import dataclass

from treeheap_jax.settings import Settings, setting

from .. import flags


@dataclass(frozen=True, kw_only=True)
class Mode(Settings):
    deterministic: bool = setting(
        bool, False, "On a GPU, give the same bytes on every run. A CPU does so without it."
    )


def recorded(values: flags.Values) -> dict[str, bool]:
    """Returns the flag to record. The default mode records none, so that earlier runs are the same runs."""
    return {"deterministic": True} if values.deterministic else {}


def enter(values: flags.Values) -> None:
    """Enters the mode that the flag names. Call it before JAX computes anything."""
    if values.deterministic:
        from treeheap_jax.devices.choices import make_deterministic  # Late, since it imports JAX.

        make_deterministic()
