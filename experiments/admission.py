"""Decides whether a run may use a workdir: it must train as the run there did, and harm no input."""

import filecmp
import logging
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from treeheap_jax import settings
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.evaluation import event_scores
from treeheap_jax.experiments import CodecConfig
from treeheap_jax.experiments.config import Config
from treeheap_jax.experiments.identity import EARLIER_DEFAULTS, first_defaults
from treeheap_jax.experiments.networks.config import NetworkConfig
from treeheap_jax.experiments.tree_config import TreeConfig
from treeheap_jax.storage import results, runs
from treeheap_jax.storage.digests import inode
from treeheap_jax.storage.replacing import kept_name
from treeheap_jax.storage.results import Record
from treeheap_jax.storage.runs import PARTIAL, TRAINED, FinishedRun
from treeheap_jax.storage.workdir import Workdir, differences, finished_runs, recorded_flags, workdir_path
from treeheap_jax.text.tokenizer import AnyTokenizer, load_tokenizer

from . import catalog, flags

# These settings find, read and tokenise the text. They count only through the contents that they give.
_OF_THE_TEXT = [name for name, setting in settings.declared(Config).items() if not setting.trains]
_OF_THE_MODELS = "recipe_sha256", "architecture_sha256"  # These also change with the choice of models.

# The files that a run writes and a later one can read, by the flag that takes them.
_REUSABLE = {"flagfile": "flags.txt", "tokenizer": "tokenizer.model", "tree": "tree.tsv"}
_FOLDERS = ("checkpoints", "tensorboard", PARTIAL, TRAINED)
_DO_NOT_SHAPE_A_TREE_FILE = ("seed", "alpha", "window", "target_vocab", "tokenizer")

_log = logging.getLogger(__name__)


def keep_earlier_defaults(values: flags.Values, config: type[Config], workdir: str | Path) -> None:
    """Sets the flags that keep the splits and the defaults of the run in a workdir, unless the user did."""
    if values.overwrite or not (recorded := recorded_flags(workdir_path(str(workdir)))):
        return
    had_a_sealed_tenth = not (recorded.get("dev_corpus") or _trains_on_the_tenth(recorded))
    if values.sealed_corpus and values.keep_sealed_tenth is None and had_a_sealed_tenth:
        values["keep_sealed_tenth"].value = True
    if not recorded.get("lossy_tokenizer", True):
        return
    recorded = EARLIER_DEFAULTS | recorded
    names = EARLIER_DEFAULTS.keys() - {"optimizer", "embedding"}
    if recorded["optimizer"] == EARLIER_DEFAULTS["optimizer"]:  # Otherwise only its tokenizer is the earlier.
        of_training = config.EARLIER_DEFAULTS.items()
        names = {*EARLIER_DEFAULTS, *(name for name, default in of_training if recorded.get(name) == default)}
    kept = {
        name: recorded[name]
        for name in sorted(names)
        if name in values and not values[name].present and recorded[name] not in (None, values[name].value)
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


@dataclass(frozen=True)
class Admission:
    """Compares the record of a run with this config with the record of an earlier run in `root`."""

    config: Config
    root: Path
    tokenizer: AnyTokenizer | None = None  # It is known once the text has been read.

    def conflict(self, other: Record, run: Record) -> str | None:
        """Words the first difference that shapes training. Those that only shape scoring are admitted."""
        found = self._differences(other, run)
        return next((found[name] for name in self._conflicts(other, run, found) if name in found), None)

    def _conflicts(self, other: Record, run: Record, found: Collection[str]) -> Iterator[str]:
        """Yields the flags and hashes in which the runs must not differ, the most telling first."""
        declared, before, now = settings.declared(self.config), other["data"], run["data"]
        yield from ("experiment", "command", "deterministic")
        yield from (name for name, setting in declared.items() if setting.trains)
        yield from (name for name in now if name.startswith("plugin_"))
        if self._changes_the_splits(other["flags"], other["flags"] | run["flags"]):
            yield from ("dev_corpus", "sealed_corpus", "keep_sealed_tenth")
        reading = [name for name in _OF_THE_TEXT if "sealed" not in name]
        if run["experiment"] == "sweep":  # It has hashed its files, but not read them.
            yield from (name for name in reading if f"{name}_files_sha256" not in before.keys() & now.keys())
        elif "files" not in other and not has_store(other):  # Steps of 0.2.0 are found only with these.
            yield "seeds"
            is_other = before.get("sealed_corpus_sha256") != now.get("sealed_corpus_sha256")
            if self.tokenizer and is_other and not self.config.keep_sealed_tenth:
                yield from ("sealed_corpus", "sealed_corpus_sha256")
        has_other_models = any(name in found for name in declared.keys() - {*_OF_THE_TEXT, "open_sealed"})
        for name in found:
            if name in _OF_THE_MODELS and not has_other_models:
                yield name
            elif name.endswith("_sha256") and not name.startswith(("sealed_", *_OF_THE_MODELS)):
                yield from (*reading, name)

    def would_lose(self, other: Record, run: Record) -> bool:
        """Says whether an admitted run lacks some of the earlier results, or gives others in their place."""
        only_adds = [] if other["flags"].get("open_sealed") else ["open_sealed"]
        hashes = {name for name in other["data"] if name.endswith("_sha256")}
        changed = self._differences(other, run).keys() - {*_OF_THE_TEXT, "plugins", *only_adds}
        return bool(changed or hashes - run["data"].keys())

    def _differences(self, other: Record, run: Record) -> dict[str, str]:
        """Returns the differences, less those in a file's path and in the bytes of the tokenizer."""
        defaults = EARLIER_DEFAULTS if run["experiment"] == "sweep" else first_defaults(self.config)
        found = differences(other, run, defaults)
        for name in other["data"].keys() & run["data"].keys():
            if name.endswith("_file_sha256"):
                found.pop(name.removesuffix("_file_sha256"), None)
        if "tokenizer_sha256" in found and (has_store(other) or self._has_the_same_pieces(other)):
            del found["tokenizer_sha256"]
        return found

    def _changes_the_splits(self, before: Record, now: Record) -> bool:
        if before.get("dev_corpus") or now.get("dev_corpus"):
            return not (before.get("dev_corpus") and now.get("dev_corpus"))
        # These experiments train by other rules as soon as there are sealed files.
        is_affected = self.config.TRAINS_ON_SEALED or isinstance(self.config, CodecConfig)
        gains_files = bool(before.get("sealed_corpus")) != bool(now.get("sealed_corpus"))
        return (is_affected and gains_files) or _trains_on_the_tenth(before) != _trains_on_the_tenth(now)

    def _has_the_same_pieces(self, other: Record) -> bool:
        """Compares the tokenizer with that of a finished run of a release that hashed no tokens."""
        for run in finished_runs(self.root):
            if self.tokenizer and run.results["data"] == other["data"]:
                with suppress(IntegrityError):
                    old, new = load_tokenizer(run.tokenizer_model()), self.tokenizer
                    return (old.pieces, old.left_out) == (new.pieces, new.left_out)
        return False


def has_store(run: Record) -> bool:
    """Says whether a run is of a release that keeps its trained models, which 0.2.0 did not."""
    return "tokens_sha256" in run["data"]


def _trains_on_the_tenth(recorded: Record) -> bool:
    return bool(recorded.get("sealed_corpus")) and not recorded.get("keep_sealed_tenth")


def require_safe(root: Path, experiment: str, configs: Sequence[Config], values: flags.Values) -> None:
    """Refuses an input that lies where this run writes, or that goes with the run which it replaces.

    A run may read the earlier run's flags.txt, tokenizer.model and tree.tsv if it writes them again.
    """
    earlier = runs.find_run(root)
    names = _written_by(experiment, root) | set(runs.written_files(earlier) if earlier else ())
    at_risk = {inode(root / name): name for name in names if (root / name).is_file()}
    for config in configs:
        if isinstance(config, NetworkConfig) and config.init_from and root in _folders_of_the_origin(config):
            raise InputError(
                "This run would replace the one that `init_from` names. Choose another `workdir`."
            )
        for flag, path in _inputs(config, values):
            name = at_risk.get(inode(path))
            if name and earlier and _is_written_again(name, flag, earlier, experiment, config):
                continue
            if name or any(path.resolve().is_relative_to(root / folder) for folder in _FOLDERS):
                raise InputError(
                    f"This run reads {root / name if name else path} for `{flag}`, and would replace or "
                    f"remove it. Move it out of {root}, or choose another `workdir`."
                )


def _folders_of_the_origin(config: NetworkConfig) -> tuple[Path, Path]:
    """Returns the folder that `init_from` names and that of its run, which differ for a sweep."""
    return Path(str(config.init_from)), config.earlier_run.run.folder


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
    names = {results.NAME, _REUSABLE["flagfile"]}
    names |= {table + suffix for table in tables for suffix in (".csv", ".tex")}
    names |= {path.name for path in root.iterdir() if path.suffix in (".png", ".pdf")}
    return names if experiment == "sweep" else {*names, *_REUSABLE.values(), event_scores.NAME}


def _is_written_again(name: str, flag: str, earlier: FinishedRun, experiment: str, config: Config) -> bool:
    """Says whether this is the earlier run's unedited file, for which this run writes its like."""
    if name != _REUSABLE.get(flag) or not runs.is_intact(earlier, name):
        return False
    if flag == "flagfile":
        return True
    return experiment != "sweep" and (flag == "tokenizer" or _has_the_same_contexts(earlier, config))


def _has_the_same_contexts(earlier: FinishedRun, config: Config) -> bool:
    """Says whether a tree file would be the same: it holds one text's contexts and counts, to one depth."""
    if not isinstance(config, TreeConfig):  # No other run writes one.
        return False
    before, now = earlier.results["flags"], results.plain(config.record())
    names = {"depth", *settings.declared(Config)}.difference(_DO_NOT_SHAPE_A_TREE_FILE)
    tokenizers = before.get("tokenizer"), str(earlier.folder / _REUSABLE["tokenizer"])
    return now["tokenizer"] in tokenizers and all(before.get(name, now[name]) == now[name] for name in names)
