"""Which of a tree's vectors finds a line's other half: `python benchmarks/sentence_vectors.py --workdir=RUN`.

It takes the dev lines of the default corpus. Each half is read alone, and halves are ranked by cosine.
"""

import argparse
from typing import Any

import jax.numpy as jnp
import numpy as np

import treeheap_jax
from treeheap_experiments.output import terminal
from treeheap_jax.models.vectors import unit
from treeheap_jax.sentence import TreeNetwork
from treeheap_jax.sentence.lines import Lines
from treeheap_jax.text import Source, read_texts

LINES, WORDS = 2_000, range(16, 41)


def root(tree: TreeNetwork, tokens: Any, present: Any) -> Any:
    top = tree.pyramid(tokens, present)[-1].h
    return jnp.broadcast_to(top, (*tokens.shape, top.shape[-1]))


def candidates(model: Any, texts: list[str]) -> dict[str, np.ndarray]:
    network, encoded = model.stored.model, model.tokenizer.keeping_unknown().encode_lines(texts)
    ranks = np.argsort(model.stored.token_ids)[encoded.ids]
    lines = Lines.of(ranks, encoded.lengths, len(model.stored.token_ids))
    lines = lines._replace(scored=lines.is_token)
    by_token = {
        "the root": network.states_by(root, lines),
        "mean of the READ states": network.states(lines),
        "mean of the embeddings": network.variables["params"]["embedding"][ranks],
    }
    starts = np.cumsum(encoded.lengths) - encoded.lengths
    return {name: np.add.reduceat(own, starts) for name, own in by_token.items()} | {
        "embed": model.embed(texts)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", default="runs/sentence")
    model = treeheap_jax.load(parser.parse_args().workdir, "tree")
    dev = [line.split() for line in dict.fromkeys(list(read_texts(Source()))[::10])]
    dev = [words for words in dev if len(words) in WORDS]
    dev = [dev[at] for at in np.random.default_rng(0).permutation(len(dev))[:LINES]]
    first = candidates(model, [" ".join(words[: len(words) // 2]) for words in dev])
    second = candidates(model, [" ".join(words[len(words) // 2 :]) for words in dev])
    rows = []
    for name in first:
        cosines = unit(first[name]) @ unit(second[name]).T
        ranks = (cosines >= cosines.diagonal()[:, None]).sum(1)
        rows.append({"vector": name, "top 10": np.mean(ranks <= 10), "mrr": np.mean(1 / ranks)})
    terminal.print_table(f"the second half among those of {len(dev):,} lines", rows)


if __name__ == "__main__":
    main()
