"""Reports on training while it runs: to the progress bar, to the log and to a caller's function."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..progress import IN_PLACE_OF_A_BAR, track
from .job import Job, steps_done
from .trainer import State

_SECONDS_BETWEEN_LINES = 60
_log = logging.getLogger(__name__)


class Steps(NamedTuple):
    """The latest few steps of one seed."""

    job: str
    seed: int
    first: int  # The number of the first of them. Training starts with step 1.
    losses: Float[np.ndarray, " steps"]
    dev: float  # The loss on dev after the last of them, or NaN if it was not measured there.


Watch = Callable[[Steps], None]


class Monitor:
    """Follows one group of seeds from `state` on."""

    def __init__(self, job: Job, name: str, state: State, watch: Watch | None) -> None:
        self._job, self._name, self._watch = job, name, watch
        self._seeds, self._done = np.asarray(state.seed).tolist(), steps_done(state)
        self._bar = iter(track(range(self._done, job.trainer.steps), name))
        self._since, self._unlogged = time.monotonic(), list[float]()

    def report(
        self, losses: Float[np.ndarray, "seeds steps"], dev: Float[np.ndarray, "seeds epochs"]
    ) -> None:
        first, self._done = self._done + 1, self._done + losses.shape[1]
        deque(islice(self._bar, losses.shape[1]), maxlen=0)
        epochs, within = divmod(self._done, self._job.trainer.steps_per_epoch)
        if self._watch:
            for seed, of_steps, of_epochs in zip(self._seeds, losses, dev, strict=True):
                latest = math.nan if within else float(of_epochs[epochs - 1])
                self._watch(Steps(self._job.name, seed, first, of_steps, latest))
        self._unlogged += losses.mean(0).tolist()
        if (seconds := time.monotonic() - self._since) >= _SECONDS_BETWEEN_LINES:
            self._log_line(len(self._unlogged) / seconds)
            self._since, self._unlogged = time.monotonic(), []

    def _log_line(self, steps_per_second: float) -> None:
        trainer, tokens = self._job.trainer, self._job.tokens_per_epoch
        speed = f"{steps_per_second:.1f} steps"
        if tokens:
            speed = f"{steps_per_second * len(self._seeds) * tokens / trainer.steps_per_epoch:,.0f} tokens"
        left = timedelta(seconds=round((trainer.steps - self._done) / steps_per_second))
        step, loss = f"{self._done:,} of {trainer.steps:,}", np.mean(self._unlogged)
        _log.info(
            "%s: step %s, loss %.4f, %s a second, %s left",
            *(self._name, step, loss, speed, left),
            extra={IN_PLACE_OF_A_BAR: True},
        )
