"""Finds the date, the versions, the device and the commit that a run records."""

import json
import os
import platform
import subprocess
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

_PACKAGES = "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy", "sentencepiece"
_OURS = "treeheap-jax"


def environment() -> dict[str, Any]:
    """Returns what a run records under `environment`."""
    return {
        "date": date.today().isoformat(),
        "python": platform.python_version(),
        **{package: _version(package) for package in (_OURS, *_PACKAGES)},
        "platform": platform.platform(),
        "device": jax.local_devices()[0].device_kind,
        "devices": jax.local_device_count(),
        "xla_flags": os.environ.get("XLA_FLAGS", ""),
        "git_commit": _commit(),
    }


def _version(package: str) -> str | None:
    """Returns None for a checkout that is only on the path, and was never installed."""
    return next((found.version for found in metadata.distributions(name=package)), None)


def _commit() -> str | None:
    root = Path(__file__).resolve().parents[2]
    if not (root / ".git").exists():  # Installed by pip, which notes the commit of a git URL.
        if _version(_OURS) is None:
            return None
        origin = json.loads(metadata.distribution(_OURS).read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
    except OSError:
        return None
