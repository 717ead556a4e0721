"""Keeps a run from replacing, deleting or renaming a file that it reads."""

import filecmp
import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from treeheap_jax import settings
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.evaluation import event_scores
from treeheap_jax.experiments.config import Config
from treeheap_jax.storage import inventory, results
from treeheap_jax.storage.replacing import kept_name
from treeheap_jax.storage.runs import PARTIAL, FinishedRun, read_run
from treeheap_jax.storage.workdir import Workdir

from . import catalog, flags

# The files that a run writes and a later one can read, by the flag that takes them.
_REUSABLE = {"flagfile": "flags.txt", "tokenizer": "tokenizer.model", "tree": "tree.tsv"}
_FOLDERS = ("checkpoints", "tensorboard", PARTIAL)
_DO_NOT_SHAPE_A_TREE_FILE = ("seed", "alpha", "window", "target_vocab", "tokenizer")

_log = logging.getLogger(__name__)


def require_safe(root: Path, experiment: str, configs: Sequence[Config], values: flags.Values) -> None:
    """Refuses an input that lies where this run writes, or that goes with the run which it replaces.

    A run may read the earlier run's flags.txt, tokenizer.model and tree.tsv if it writes them again.
    """
    try:
        earlier = read_run(root)
    except (InputError, IntegrityError):
        earlier = None
    names = _written_by(experiment, root) | set(inventory.written_files(earlier) if earlier else ())
    at_risk = {_identity(root / name): name for name in names if (root / name).is_file()}
    for config in configs:
        for flag, path in _inputs(config, values):
            name = at_risk.get(_identity(path))
            if name and earlier and _is_written_again(name, flag, earlier, experiment, config):
                continue
            if name or any(path.resolve().is_relative_to(root / folder) for folder in _FOLDERS):
                raise InputError(
                    f"This run reads {root / name if name else path} for `{flag}`, and would replace or "
                    f"remove it. Move it out of {root}, or choose another `workdir`."
                )


def keep_if_changed(workdir: Workdir, config: Config) -> None:
    """Copies a reused file that the finished run is about to replace with other bytes.

    The settings cannot foretell that when a corpus has been edited.
    """
    for flag in ("tokenizer", "tree"):
        old, new = workdir.root / _REUSABLE[flag], workdir.out / _REUSABLE[flag]
        if getattr(config, flag, None) == str(old) and old.exists() and not filecmp.cmp(old, new, False):
            kept = shutil.copyfile(old, kept_name(old))
            _log.warning("This run writes another %s, so the one that it read is kept as %s.", old, kept.name)


def _inputs(config: Config, values: flags.Values) -> Iterator[tuple[str, Path]]:
    """Yields each existing file that the run reads, with its flag."""
    sources = config.splits.sources(config.source)
    named = {flag: source.files() for flag, source in sources.items()}
    for flag, setting in settings.declared(config).items():
        value = getattr(config, flag)
        if setting.path and flag not in sources and value and value not in (setting.choices or ()):
            named[flag] = value if setting.many else [value]
    for flag, paths in (named | {"flagfile": values.flagfile, "plugins": values.plugins}).items():
        yield from ((flag, Path(path)) for path in paths or () if Path(path).is_file())


def _written_by(experiment: str, root: Path) -> set[str]:
    """Returns the names at the top of a workdir that the experiment may write."""
    tables = catalog.presentation(experiment).explanations.table_names()
    names = {results.NAME, _REUSABLE["flagfile"], *(f"{table}.csv" for table in tables)}
    names |= {path.name for path in root.iterdir() if path.suffix in (".png", ".pdf")}
    return names if experiment == "sweep" else {*names, *_REUSABLE.values(), event_scores.NAME}


def _is_written_again(name: str, flag: str, earlier: FinishedRun, experiment: str, config: Config) -> bool:
    """Says whether this is the earlier run's unedited file, for which this run writes its like."""
    if name != _REUSABLE.get(flag) or not inventory.is_intact(earlier, name):
        return False
    if flag == "flagfile":
        return True
    return experiment != "sweep" and (flag == "tokenizer" or _has_the_same_contexts(earlier, config))


def _has_the_same_contexts(earlier: FinishedRun, config: Config) -> bool:
    """A tree file holds the contexts of one text, with their frequencies, to one depth."""
    before, now = earlier.results["flags"], results.plain(config.record())
    names = {"depth", *settings.declared(Config)}.difference(_DO_NOT_SHAPE_A_TREE_FILE)
    tokenizers = before.get("tokenizer"), str(earlier.folder / _REUSABLE["tokenizer"])
    return now["tokenizer"] in tokenizers and all(before.get(name, now[name]) == now[name] for name in names)


def _identity(path: Path) -> tuple[int, int]:
    """It is the same through a link, and in another case on a disk that ignores case."""
    status = path.stat()
    return status.st_dev, status.st_ino
