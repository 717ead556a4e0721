"""Where tokens and compiled programs are kept between runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import platformdirs

from ..settings import Settings, setting
from ..stopping import temporary_folder

_USER_CACHE = partial(platformdirs.user_cache_dir, "treeheap_jax")


@dataclass(frozen=True, kw_only=True)
class Cache(Settings):
    cache_dir: str | Path = setting(str, _USER_CACHE, "Keeps tokens and compiled code. Empty for none.")

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """Yields the cache, or a temporary folder if there is none."""
        if self.cache_dir:
            yield Path(self.cache_dir).expanduser()
        else:
            with temporary_folder() as temporary:
                yield temporary
