"""Refuses a run whose n-gram readers cannot fit into memory, and says what would."""

from collections.abc import Mapping

import numpy as np

from ..allocator import host_memory
from ..data.corpus import UNSEALED, Corpus
from ..errors import InputError
from ..readers.ngrams import Plan, distinct_ngrams, training_tokens
from .config import Execution


def require_memory(
    corpus: Corpus, execution: Execution, plan: Plan, beside: int, smaller: Mapping[str, Plan | None]
) -> None:
    """Raises an `InputError` unless the plan fits into memory, with `beside` more bytes.

    `smaller` gives the plan under other settings. The error advises those that fit.
    """
    limit = host_memory() if execution.memory_gb is None else execution.memory_gb * 1e9
    tokens, order = training_tokens(corpus), max(plan.orders)
    if beside + plan.bytes_needed(tokens, np.full(order, float(tokens))) <= limit:
        return  # Even if no n-gram repeats.
    distinct = distinct_ngrams(corpus.chunks(UNSEALED), corpus.pieces, order)
    needed = beside + plan.bytes_needed(tokens, distinct)
    if needed <= limit:
        return
    helps = [
        name
        for name, other in smaller.items()
        if other is None or beside + other.bytes_needed(tokens, distinct[: max(other.orders)]) <= limit
    ]
    fixed = beside + plan.bytes_needed(0, 0 * distinct)
    # Half the text has more than half the n-grams, so this leaves some room.
    if (lines := int(0.8 * len(corpus.lengths) * (limit - fixed) / (needed - fixed))) > 0:
        helps.append(f"`max_lines={lines}`")
    whose = "this machine has" if execution.memory_gb is None else "`memory_gb` allows"
    raise InputError(
        f"The n-gram readers need about {needed / 1e9:.1f} GB for {tokens:,} training tokens, and {whose} "
        f"{limit / 1e9:.1f} GB. Use {', or '.join(helps)}. To try anyway, raise `memory_gb`."
    ) from MemoryError()  # The cause tells a sweep that another machine may run this trial.
