"""The tree's training step beside the same model in PyTorch: `python benchmarks/sentence_peers.py --help`.

All sides start from the same weights, and take the same steps of the default `sentence` run with the same
random draws. In every round they must agree in each step's loss, and in every gradient's running mean.
"""

import argparse
import dataclasses
import re
import sys
from collections import ChainMap
from collections.abc import Mapping
from functools import partial
from itertools import islice
from typing import Any
from unittest import mock

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict
from peers import race
from stages import Stage

from treeheap_experiments.output import terminal
from treeheap_jax import allocator, training
from treeheap_jax.devices import configure_devices
from treeheap_jax.experiments import Execution, SentenceConfig
from treeheap_jax.experiments.networks.line_task import LineTask
from treeheap_jax.experiments.prepare import read_text
from treeheap_jax.sentence.batches import ROWS
from treeheap_jax.sentence.light_keys import light_key
from treeheap_jax.sentence.loss import Candidates, Shared, line_loss
from treeheap_jax.training.trainer import part_key

STEPS = 8
TOLERANCE = 1e-3


def draws_of(network: Any, variables: Any, shared: Shared, part: Any, key: jax.Array) -> dict[str, list[Any]]:
    """What each random function gives to our loss, in the order of the calls."""
    found: dict[str, list[Any]] = {}

    def recorded(owner: Any, name: str) -> Any:
        function = getattr(owner, name)

        def recording(*arguments: Any, **options: Any) -> Any:
            found.setdefault(name, []).append(function(*arguments, **options))
            return found[name][-1]

        return mock.patch.object(owner, name, recording)

    hiding, levels, dropout = (recorded(jax.random, name) for name in ("bernoulli", "choice", "bits"))
    with hiding, levels, dropout, recorded(Candidates, "draw"):
        line_loss(network, variables, part, shared, key)
    return found


def steps_for_torch(network: Any, variables: Any, shared: Shared, batches: list[Any]) -> list[Any]:
    import torch
    from torch_sentence import DEVICE, Step

    draw, parts = jax.jit(partial(draws_of, network)), ROWS
    threshold, steps = round(256 * network.dropout), []
    for number, batch in enumerate(batches):
        by_part = [
            draw(variables, shared, fields, part_key(light_key(0), number, part))
            for part, fields in enumerate(zip(*(np.split(field, parts) for field in batch), strict=True))
        ]
        drawn = jax.tree.map(lambda *own: np.concatenate(own), *by_part)
        tokens, present = (field.reshape(-1, field.shape[-1]) for field in batch)
        hidden = drawn["bernoulli"][0] & present & (tokens != network.symbols - 1)
        kept = [words.view(np.uint8).reshape(*tokens.shape, -1) >= threshold for words in drawn["bits"]]
        candidates, log_weights = (field.reshape(parts, -1) for field in drawn["draw"][0])
        step = Step(
            *(tokens.astype(np.int64), present, np.where(hidden, shared.unknown, tokens).astype(np.int64)),
            drawn["choice"][0],
            [own * np.float32(256 / (256 - threshold)) for own in kept],
            *(candidates.astype(np.int64), log_weights),
        )
        steps.append(jax.tree.map(partial(torch.as_tensor, device=DEVICE), step))
    return steps


def as_in_torch(variables: Any) -> dict[str, np.ndarray]:
    """The first seed's parameters, with PyTorch's names and its order of a kernel's axes."""
    found = {}
    for path, of_seeds in flatten_dict(variables["params"], sep=".").items():
        name, array = (
            re.sub("(kernel|scale)$", "weight", path.replace("layer_", "layer.")),
            np.asarray(of_seeds),
        )
        if array.size:  # Each optimiser has no mean for the other's weights.
            found[name] = array[0].T if path.endswith("kernel") else array[0]
    return found


def compared(losses: np.ndarray, gradients: Mapping[str, np.ndarray]) -> np.ndarray:
    """The losses, each gradient's log norm, and up to 1,000 evenly spaced numbers of its direction."""
    parts = [losses]
    for _, gradient in sorted(gradients.items()):
        norm = np.sqrt(np.square(gradient).sum())
        parts += [np.log([norm]), gradient.flat[:: -(-gradient.size // 1_000)] / norm]
    return np.concatenate(parts)


def training_step(task: LineTask, length: int | None) -> Stage:
    import torch_peers
    import torch_sentence

    network: Any = task.network("tree")
    config, epoch, (_, shared) = task.config, task.batches(), task.loss()
    lengths = {shape.length: shape.steps for shape in epoch.shapes}
    length = length or max(lengths, key=lengths.__getitem__)
    if length not in lengths:
        sys.exit(f"This corpus has batches of the lengths {sorted(lengths)}.")
    batches = list(islice((batch for batch in epoch(0, 0) if batch[0].shape[-1] == length), STEPS))
    recipe: Any = dataclasses.replace(config.recipe, epochs=1)
    trainer = training.Trainer(network, line_loss, recipe, steps_per_epoch=STEPS, keys=light_key)
    start = trainer.init([0], *network.example())

    def ours() -> np.ndarray:
        ((last, losses),) = trainer.run(start, lambda *_: iter(batches), shared)
        means = (as_in_torch(mean) for _, mean in optax.tree.get_all_with_path(last.optimizer, "mu"))
        return compared(losses[0], dict(ChainMap(*means)))

    def peer(compiled: bool) -> Any:
        train = torch_sentence.trainer(network, as_in_torch(start.variables), recipe, steps, compiled)
        return lambda: compared(*train())

    steps = steps_for_torch(network, jax.tree.map(lambda x: x[0], start.variables), shared, batches)
    peers = {"eager PyTorch": peer(False), "torch.compile": peer(True)}
    name = f"step of {batches[0][0].size // length} lines × {length}"
    return Stage(name, ours, peers, TOLERANCE, STEPS, dict.fromkeys(peers, torch_peers.DEVICE_NAME))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--length", type=int, help="of the padded lines; by default that of most steps")
    parser.add_argument(
        "--corpus", default=(), help="a text file; the State of the Union addresses if absent"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("give at least one round")
    allocator.use_one_heap()
    configure_devices()
    config = SentenceConfig(corpus=options.corpus)
    try:
        stage = training_step(LineTask.prepare(config, read_text(config, Execution())), options.length)
    except ModuleNotFoundError as error:
        parser.error(f'{error.name} is missing. Install the peers: pip install ".[peers]"')
    with allocator.keeping_freed_memory():  # As in the command, and for PyTorch too.
        rows = list(race(stage, options.rounds))
    device = f"{jax.local_device_count()} × {jax.local_devices()[0].device_kind}"
    terminal.print_table(f"peer's time / ours on {device}, median of {options.rounds} round(s)", rows)
    if not all(row["agree"] for row in rows):
        sys.exit("A peer's result differs from ours.")


if __name__ == "__main__":
    main()
