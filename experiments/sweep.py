"""What `codec`, `distortion` and `occurrence` share: their flags, their data, and resumable training."""

import dataclasses
import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from tensorboardX import SummaryWriter

from treeheap_jax import checkpoints, trees
from treeheap_jax import codec as codecs
from treeheap_jax.codec import CodecData, Frame, TrainedCodec, TrainState
from treeheap_jax.codec.arms import RECIPES
from treeheap_jax.codec.base import check_contexts
from treeheap_jax.codec.data import SPLIT_SEED
from treeheap_jax.codec.free_roots import free_roots
from treeheap_jax.codec.topology import TOPOLOGIES, leaf_order
from treeheap_jax.codec.training import MODEL_SEED
from treeheap_jax.corpus import HELDOUT, TRAINING, UNSEALED, Vocabulary, rank_tokens
from treeheap_jax.errors import InputError, IntegrityError
from treeheap_jax.progress import track
from treeheap_jax.text import Tokenized

from . import flags, prepare, probes
from .flags import Config
from .results import Row
from .run import Run

_MAX_CELLS = 1 << 24
_MAX_STATE = 1 << 21  # Contexts × dim × seeds in a group.
_DEV_POINTS = 20  # On a training curve.

_log = logging.getLogger(__name__)


class Case(NamedTuple):
    arm: str
    dim: int
    topology: str
    recipe: str


class Data(NamedTuple):
    text: Tokenized
    vocabulary: Vocabulary
    counts: CodecData
    unseen: CodecData  # Targets that are neither trained on nor contexts. It may have no rows.
    p: np.ndarray
    background: np.ndarray
    orders: dict[str, np.ndarray]


class Trained(NamedTuple):
    case: Case
    seed: int
    codec: TrainedCodec
    curve: list[Row]

    @property
    def labels(self) -> Row:
        return {"arm": self.case.arm, "dim": self.case.dim, "seed": self.seed} | self.case._asdict()

    @property
    def name(self) -> str:
        return "{arm}-d{dim}-{topology}-{recipe}-seed{seed}".format(**self.labels)


def define_flags(values: Config, command: str, arms: Sequence[str], dims: Sequence[int]) -> None:
    flags.define_run(values, command)
    flags.define_hosts(values)
    flags.define_vocabulary(values, 512, 1024)
    flags.define_list(values, "arms", arms, "The codecs to train.", list(codecs.ARMS))
    flags.define_list(values, "dims", dims, "Sizes of the root.", bounds=(1, 256))
    flags.define_list(values, "seeds", [MODEL_SEED], "Model seeds.", bounds=(0, flags.MAX_SEED))
    flags.define_list(values, "topology", ["frequency"], "Orders of the contexts.", TOPOLOGIES)
    flags.define_list(values, "recipe", ["published"], "Training settings.", RECIPES)
    flags.define_count(
        values, "seed_group", None, "Seeds under one vmap. By default 1, or 8 on a GPU.", 1, 256
    )
    flags.define_epochs(values)
    flags.define_count(
        values, "split_seed", SPLIT_SEED, "Seeds the thinning into fit and dev.", 0, flags.MAX_SEED
    )
    flags.define_count(values, "checkpoint_seconds", 20, "How often training is saved for resuming.", 0, None)


def check_flags(config: Config) -> None:
    check_contexts(config.context_vocab)
    flags.check_cells(config, _MAX_CELLS)
    if config.context_vocab * max(config.dims) * min(config.seed_group or 1, len(config.seeds)) > _MAX_STATE:
        raise InputError(f"--context_vocab × --dims × --seed_group may be at most {_MAX_STATE:,}. Lower one.")


def load_data(run: Run, train_on_sealed: bool = True) -> Data:
    config, text = run.config, prepare.read_corpus(run)
    targets, contexts = config.target_vocab, config.context_vocab
    vocabulary = rank_tokens(text.corpus, targets, contexts)
    first_unseen = max(targets, contexts)
    wider = vocabulary._replace(
        targets=min(first_unseen + targets, int(np.count_nonzero(vocabulary.frequencies)))
    )
    training, heldout = prepare.count(
        run, text.corpus, wider, [TRAINING if train_on_sealed else UNSEALED, HELDOUT]
    )
    table = codecs.split_counts(training, heldout, config.split_seed)
    counts = CodecData(*(part[:targets] for part in table))
    if not all(part.any() for part in counts):
        raise InputError("Too little text: the fit, dev or test counts are empty. Add text.")
    group = config.seed_group or (1 if jax.default_backend() == "cpu" else 8)
    run.data.update(train_pairs=training[:targets].sum(), seed_group=min(group, len(config.seeds)))
    with run.stage("topology"):
        orders = {name: leaf_order(name, counts.fit, config.seed) for name in config.topology}
    tree = trees.Tree(
        np.argsort(orders.get("learned", orders[config.topology[0]])), contexts.bit_length() - 1
    )
    trees.write_tree(run.workdir.out / "tree.tsv", tree, vocabulary, text.tokenizer)
    unseen = CodecData(*(part[first_unseen:] for part in table))
    p, background = (np.asarray(codecs.smooth(part)) for part in (counts.fit, counts.fit.sum(0)))
    return Data(text, vocabulary, counts, unseen, p, background, orders)


def train_all(run: Run, data: Data, free: bool = False) -> Iterator[Trained]:
    """Trains every case and seed that the flags name. With `free`, a table of roots replaces FOLD."""
    config, size = run.config, run.data["seed_group"]
    for case in map(Case._make, product(config.arms, config.dims, config.topology, config.recipe)):
        for start in range(0, len(config.seeds), size):
            seeds = config.seeds[start : start + size]
            name = f"{'free ' * free}{case.arm} d={case.dim} {case.topology} {case.recipe} seed {seeds[0]}"
            with run.stage(name):
                group = _train_group(run, data, case, seeds, name, free)
            for trained in group:
                _write_tensorboard(
                    run.workdir.out / "tensorboard" / ("free-" * free + trained.name), trained.curve
                )
                yield trained


def save(run: Run, data: Data, trained: Trained) -> tuple[str, bool]:
    arrays = trained.codec.arrays() | {
        "token_ids": data.vocabulary.ids[: max(data.counts.fit.shape)],
        probes.INPUT: data.p[: probes.ROWS],
    }
    return run.save(trained.name, arrays, {"kind": "codec"} | trained.labels)


def _train_group(run: Run, data: Data, case: Case, seeds: list[int], name: str, free: bool) -> list[Trained]:
    module, recipe = (
        codecs.make_codec(case.arm, case.dim, run.config.context_vocab),
        codecs.make_recipe(case.recipe, case.arm),
    )
    recipe = dataclasses.replace(recipe, epochs=run.config.epochs or recipe.epochs)
    order = data.orders[case.topology]
    fit, inputs = data.counts.fit[:, order], data.p[:, order]
    frame: Frame = jax.device_get(codecs.make_frame(fit))
    if free:
        module, inputs = free_roots(module), np.eye(len(fit), dtype=np.float32)

    def codec(state: TrainState, index: int) -> TrainedCodec:
        return TrainedCodec(module, jax.tree.map(lambda x: np.asarray(x)[index], state.params), frame, order)

    folder = run.workdir.resume / name.replace(" ", "-")
    curves = np.full((len(seeds), recipe.epochs, 2), np.nan)
    state, curves = _resume(folder, (codecs.init_state(module, recipe, seeds, inputs, frame), curves))
    saved, steps = time.monotonic(), codecs.train(module, recipe, state, inputs, frame, fit)
    for epoch in track(range(state.epoch[0] + 1, recipe.epochs + 1), name):
        state, curves[:, epoch - 1, 0] = next(steps)
        if (recipe.epochs - epoch) % -(-recipe.epochs // _DEV_POINTS) == 0:
            for i in range(len(seeds)):
                logits = codec(state, i).read(codec(state, i).fold_leaves(inputs))
                curves[i, epoch - 1, 1] = codecs.pair_nll(logits, data.counts.dev)
        if epoch == recipe.epochs or time.monotonic() - saved >= run.config.checkpoint_seconds:
            _save_progress(folder, epoch, (state, curves))
            saved = time.monotonic()
    rows = [[{"epoch": e, "loss": a, "dev_nll": b} for e, (a, b) in enumerate(curve, 1)] for curve in curves]
    return [Trained(case, seed, codec(state, i), rows[i]) for i, seed in enumerate(seeds)]


def _resume(folder: Path, fresh: Any) -> Any:
    """The latest whole checkpoint of a group, or else `fresh`."""
    for path in sorted(folder.glob("epoch-*"), reverse=True):
        try:
            arrays = checkpoints.load(path).arrays
        except IntegrityError as error:
            _log.warning("%s Training goes on without it.", error)
            shutil.rmtree(path)
        else:
            _log.info("%s: resuming after epoch %d", folder.name, int(path.name.removeprefix("epoch-")))
            return jax.tree.map(np.array, checkpoints.unflatten(arrays, "state", fresh))
    return fresh


def _save_progress(folder: Path, epoch: int, progress: Any) -> None:
    older = list(folder.glob("*"))
    checkpoints.save(folder / f"epoch-{epoch:07}", checkpoints.flatten(progress, "state"))
    for path in older:
        shutil.rmtree(path, ignore_errors=True)


def _write_tensorboard(folder: Path, curve: list[Row]) -> None:
    with SummaryWriter(str(folder)) as writer:
        for row, key in product(curve, ("loss", "dev_nll")):
            if np.isfinite(row[key]):
                writer.add_scalar(key, row[key], row["epoch"])
