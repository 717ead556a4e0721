"""Beam search for a batch of sources, in one loop that compiles."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# (memory, each hypothesis's latest symbol) -> (memory, log probabilities of the next). The hypotheses of a
# source stand together on the first axis of each array. The last symbol is the end mark.
Step = Callable[[Any, Int[Array, " hypotheses"]], tuple[Any, Float[Array, "hypotheses symbols"]]]


class Best(NamedTuple):
    """Each source's best finished hypothesis."""

    symbols: Int[Array, "sources length"]
    lengths: Int[Array, " sources"]  # Without the end mark.
    scores: Float[Array, " sources"]


class _Search(NamedTuple):
    position: Int[Array, ""]
    memory: Any
    latest: Int[Array, "sources beam"]
    symbols: Int[Array, "sources beam length"]
    log_p: Float[Array, "sources beam"]  # It is −∞ where there is no hypothesis, and once a source is done.
    finished: Int[Array, " sources"]
    best: Best


def beam_search(
    step: Step,
    memory: Any,
    end_mark: int,
    limits: Int[Array, " sources"],
    length: int,
    beam: int,
    length_penalty: Float[Array, ""] | float,
) -> Best:
    """Returns each source's best translation of at most its limit of tokens, which is below `length`.

    A hypothesis finishes if its end mark is among the `beam` likeliest extensions of a step. Its score is its
    log probability over (tokens + 1)^`length_penalty`. A source is done when `beam` hypotheses have finished.
    """
    sources = len(limits)
    source = jnp.arange(sources)[:, None]

    def extend(search: _Search) -> _Search:
        memory, log_p = step(search.memory, search.latest.ravel())
        log_p = search.log_p[..., None] + log_p.reshape(sources, beam, -1)
        ended = log_p[..., end_mark]
        going = jnp.where((search.position < limits)[:, None, None], log_p[..., :end_mark], -jnp.inf)
        going, chosen = jax.lax.top_k(going.reshape(sources, -1), beam)
        parent, latest = jnp.divmod(chosen, end_mark)

        least = jax.lax.top_k(jnp.concatenate([going, ended], 1), beam)[0][:, -1:]
        finishes = (ended >= least) & (ended > -jnp.inf)
        finished = search.finished + finishes.sum(1, dtype=jnp.int32)
        scores = jnp.where(finishes, ended, -jnp.inf) / (search.position + 1.0) ** length_penalty
        better = scores.max(1) > search.best.scores
        best = Best(
            jnp.where(better[:, None], search.symbols[source[:, 0], scores.argmax(1)], search.best.symbols),
            jnp.where(better, search.position, search.best.lengths),
            jnp.where(better, scores.max(1), search.best.scores),
        )

        rows = (beam * source + parent).ravel()
        return _Search(
            position=search.position + 1,
            memory=jax.tree.map(lambda x: x[rows] if x.ndim else x, memory),
            latest=latest,
            symbols=search.symbols[source, parent].at[..., search.position].set(latest),
            log_p=jnp.where((finished < beam)[:, None], going, -jnp.inf),
            finished=finished,
            best=best,
        )

    symbols, nothing = jnp.zeros((sources, beam, length), jnp.int32), jnp.zeros(sources, jnp.int32)
    start = _Search(
        position=jnp.zeros((), jnp.int32),
        memory=memory,
        latest=jnp.full((sources, beam), end_mark, jnp.int32),
        symbols=symbols,
        log_p=jnp.full((sources, beam), -jnp.inf, jnp.float32).at[:, 0].set(0),
        finished=nothing,
        best=Best(symbols[:, 0], nothing, jnp.full(sources, -jnp.inf, jnp.float32)),
    )
    return jax.lax.while_loop(lambda search: (search.log_p > -jnp.inf).any(), extend, start).best
