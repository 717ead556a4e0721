"""What `codec`, `distortion` and `occurrence` share: their data, and training every design and seed."""

import dataclasses
import logging
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from .. import codec as codecs
from .. import training
from ..codec import CodecData, TrainedCodec, migration
from ..codec.free_roots import free_roots
from ..codec.topology import leaf_order
from ..codec.training import Tables, codec_trainer
from ..data.corpus import HELDOUT, SEALED, UNSEALED, Corpus, rank_tokens
from ..errors import InputError
from ..models.kinds import PROBE_INPUT, PROBE_ROWS
from ..progress import stage
from ..storage.digests import arrays_sha256
from ..text import Tokenized
from ..trees import Tree
from .config import CodecConfig, Execution
from .prepare import count_splits, read_text
from .results import Basis, Curve

_log = logging.getLogger(__name__)


class Design(NamedTuple):
    """All that defines a codec's run but its seed."""

    arm: str
    dim: int
    topology: str
    recipe: str


@dataclass(frozen=True)
class Labels:
    arm: str
    dim: int
    seed: int
    topology: str
    recipe: str

    @property
    def design(self) -> Design:
        return Design(self.arm, self.dim, self.topology, self.recipe)

    @property
    def name(self) -> str:
        """The name of its model and of its curve."""
        return f"{self.arm}-d{self.dim}-{self.topology}-{self.recipe}-seed{self.seed}"


class Trained(NamedTuple):
    labels: Labels
    codec: TrainedCodec
    curve: Curve
    group: int  # How many seeds were trained at once.


class Data(NamedTuple):
    basis: Basis
    corpus: Corpus
    counts: CodecData
    unseen: CodecData  # Targets that are neither trained on nor contexts. It may have no rows.
    p: Float[np.ndarray, "targets contexts"]
    background: Float[np.ndarray, " contexts"]
    orders: dict[str, Int[np.ndarray, " contexts"]]  # By topology, the context at each leaf.
    trains_on_sealed: bool


def prepare_codec(
    config: CodecConfig, execution: Execution | None, text: Tokenized | None, train_on_sealed: bool
) -> Data:
    execution = execution or Execution()
    text = text or read_text(config, execution)
    targets, contexts = config.target_vocab, config.context_vocab
    vocabulary = rank_tokens(text.corpus, targets, contexts)
    first_unseen, seen_tokens = max(targets, contexts), int(np.count_nonzero(vocabulary.frequencies))
    with_unseen = vocabulary._replace(targets=min(first_unseen + targets, seen_tokens))
    splits = [SEALED, HELDOUT] if train_on_sealed else [HELDOUT]
    tables = count_splits(text, with_unseen, execution.hosts, splits)
    trained_on = tables[UNSEALED] + tables.get(SEALED, 0)
    all_rows = codecs.split_counts(trained_on, tables[HELDOUT], config.split_seed)
    counts = CodecData(*(part[:targets] for part in all_rows))
    if not all(part.any() for part in counts):
        raise InputError("Too little text: the fit, dev or test counts are empty. Add text.")
    with stage("topology"):
        # An order is exported as a tree for other runs, so it must not depend on the sealed lines.
        unsealed = codecs.split_counts(
            tables[UNSEALED][:targets], tables[HELDOUT][:targets], config.split_seed
        )
        orders = {name: leaf_order(name, unsealed.fit, config.seed) for name in config.topology}
    tree = Tree(np.argsort(orders.get("learned", orders[config.topology[0]])), contexts.bit_length() - 1)
    facts = text.facts | {"train_pairs": int(trained_on[:targets].sum())}
    return Data(
        basis=Basis(config, text.tokenizer, vocabulary, tree, facts),
        corpus=text.corpus,
        counts=counts,
        unseen=CodecData(*(part[first_unseen:] for part in all_rows)),
        p=np.asarray(codecs.smooth(counts.fit)),
        background=np.asarray(codecs.smooth(counts.fit.sum(0))),
        orders=orders,
        trains_on_sealed=train_on_sealed,
    )


def train_all(
    config: CodecConfig, execution: Execution | None, data: Data, free: bool = False
) -> list[Trained]:
    """Trains every design and seed that the config names. With `free`, a table of roots replaces FOLD."""
    designs = map(Design._make, product(config.arms, config.dims, config.topology, config.recipe))
    return [one for design in designs for one in _train(config, execution or Execution(), data, design, free)]


def shared_results(data: Data, trained: list[Trained]) -> dict[str, Any]:
    """The fields of `Results` that follow from the trained codecs."""
    facts = data.basis.facts | {"seed_group": max(one.group for one in trained)}
    basis, probe = dataclasses.replace(data.basis, facts=facts), {PROBE_INPUT: data.p[:PROBE_ROWS]}
    models = {
        one.labels.name: basis.stored(
            "codec", one.codec, dataclasses.asdict(one.labels), probe, max(data.p.shape)
        )
        for one in trained
    }
    return {"basis": basis, "models": models, "curves": {one.labels.name: one.curve for one in trained}}


def _train(
    config: CodecConfig, execution: Execution, data: Data, design: Design, free: bool
) -> list[Trained]:
    module = codecs.make_codec(design.arm, design.dim, config.context_vocab)
    recipe, order = config.recipe_of(design.recipe, design.arm), data.orders[design.topology]
    fit, inputs = data.counts.fit[:, order], data.p[:, order]
    frame = jax.device_get(codecs.make_frame(fit))
    name = f"{design.arm} d={design.dim} {design.topology} {design.recipe}"
    if free:
        module, inputs, name = free_roots(module), np.eye(len(fit), dtype=np.float32), f"free {name}"

    def dev_nll(variables: Any) -> float:
        codec = TrainedCodec(module, variables, frame, order)
        return float(codecs.pair_nll(codec.read(codec.fold_leaves(inputs)), data.counts.dev))

    job = training.Job(
        name,
        codec_trainer(module, recipe, len(fit)),
        config.seeds,
        example=(inputs[:1], frame),
        batches=training.shuffled_rows(len(fit), recipe.batch),
        shared=Tables(inputs, frame, fit),
        evaluate=dev_nll,
        data_identity=arrays_sha256({"fit": fit}),
    )
    if execution.resume_dir is not None:
        leaked = design.topology == "learned" and data.trains_on_sealed
        _take_over_released_progress(job, Path(execution.resume_dir).expanduser().resolve(), leaked)
    return [
        Trained(
            Labels(design.arm, design.dim, fitted.seed, design.topology, design.recipe),
            TrainedCodec(module, fitted.variables, frame, order),
            Curve(fitted.losses, fitted.dev),
            fitted.group,
        )
        for fitted in training.fit(job, execution.resume_dir, execution.checkpoint_seconds, config.seed_group)
    ]


def _take_over_released_progress(job: training.Job, resume_dir: Path, leaked: bool) -> None:
    if not leaked:
        migration.migrate_progress(job, resume_dir)
    elif migration.released_progress(job, resume_dir):
        _log.warning(
            "%s: the first release trained it on an order that had seen the sealed lines, so that progress "
            "is not used.",
            job.name,
        )
