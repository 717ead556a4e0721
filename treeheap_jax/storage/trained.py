"""A store of finished models, each under its identity, so that no model is trained twice."""

import logging
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from ..errors import IntegrityError, require_format
from . import checkpoints
from .replacing import kept_name
from .runs import TRAINED

FORMAT = 1

Entry = tuple[dict[str, np.ndarray], dict[str, Any]]  # A model's arrays, and a small record as JSON.

_log = logging.getLogger(__name__)


class TrainedModels:
    """Keeps each model as a checkpoint below `root`, which processes may share. Without one it keeps none."""

    def __init__(self, root: str | Path | None = None) -> None:
        self.folder = Path(root, TRAINED).expanduser().resolve() if root else None
        self._used: set[Path] = set()

    def fetch(self, name: str, identity: str, train: Callable[[], Entry]) -> Entry:
        """Returns the stored model, or else stores and returns what `train` gives."""
        with self.claim(name, identity):
            return self.load(name, identity) or self.save(name, identity, *train())

    def claim(self, name: str, identity: str) -> AbstractContextManager[Any]:
        """Returns a lock on the model, for which any other process that wants the model waits."""
        if not (path := self._path(name, identity)):
            return nullcontext()
        path.parent.mkdir(parents=True, exist_ok=True)
        return filelock.FileLock(path.with_name(f".{path.name}.lock"))

    def has(self, name: str, identity: str) -> bool:
        path = self._path(name, identity)
        return bool(path and path.exists())

    def load(self, name: str, identity: str) -> Entry | None:
        """Returns the model if it is stored. One that proves to be damaged is renamed, with a warning."""
        if not (path := self._path(name, identity)) or not path.exists():
            return None
        try:
            arrays, about, _ = checkpoints.load(path)
        except IntegrityError as error:
            _log.warning("%s It is kept as %s, and trained again.", error, path.rename(kept_name(path)).name)
            return None
        require_format(about.get("format"), FORMAT, path)
        _log.info("%s is trained already.", name)
        return arrays, about["record"]

    def save(self, name: str, identity: str, arrays: Mapping[str, Any], record: Mapping[str, Any]) -> Entry:
        """Commits a model unless it is stored already, and returns it."""
        if path := self._path(name, identity):
            path.parent.mkdir(parents=True, exist_ok=True)
            # A group of seeds claims only its first, so two workers may both come to commit another.
            with filelock.FileLock(path.with_name(".saving.lock")):
                if not path.exists():
                    checkpoints.save(path, arrays, {"format": FORMAT, "record": record}, tables=True)
                    checkpoints.link_equal_files(path, path.parent.glob("[!.]*"))
                    checkpoints.flush(path)
        return dict(arrays), dict(record)

    def drop_unused(self) -> None:
        """Deletes the models that nobody has asked this object for."""
        for path in set(self.folder.glob("[!.]*/") if self.folder else ()) - self._used:
            shutil.rmtree(path)

    def _path(self, name: str, identity: str) -> Path | None:
        if self.folder is None:
            return None
        self._used.add(path := self.folder / f"{re.sub(r'[^A-Za-z0-9_=]', '-', name)}-{identity[:24]}")
        return path
