"""Where tokens and compiled programs are kept between runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..settings import Settings, setting
from ..stopping import temporary_folder


def _user_cache() -> str:
    try:
        import platformdirs
    except ModuleNotFoundError:  # This is the folder that it gives on Linux.
        return str(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "treeheap_jax")
    return platformdirs.user_cache_dir("treeheap_jax")


@dataclass(frozen=True, kw_only=True)
class Cache(Settings):
    cache_dir: str | Path = setting(str, _user_cache, "Keeps tokens and compiled code. Empty for none.")

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """The cache, or a temporary folder if there is none."""
        if self.cache_dir:
            yield Path(self.cache_dir).expanduser()
        else:
            with temporary_folder() as temporary:
                yield temporary
