"""Training a network: choosing the search, and deciding when it has finished."""

from collections.abc import Callable, Iterator
from functools import partial
from math import inf, isfinite, nan
from typing import NamedTuple

import numpy as np

from betahat.errors import ConvergenceError, setting, spelled
from betahat.solvers.network.adam import Adam
from betahat.solvers.network.lbfgs import descend, descend_whitened
from betahat.solvers.network.objective import Objective, Sample
from betahat.support import progress
from betahat.support.arrays import Floats

ADAM_FROM_ROWS = 5_000
_LBFGS_PATIENCE = 50
# Adam's learning rate falls between these. The first is long enough to cross the plateau near the start.
_ADAM_PATIENCES = (10, 3, 3)
# A loss has improved if it has fallen by this share of itself, plus this share of the response's variance.
_RELATIVE_GAIN, _ABSOLUTE_GAIN = 2e-3, 1e-7


class Trained(NamedTuple):
    parameters: Floats
    # One for each step, the start being step 0.
    train_loss: Floats
    validation_loss: Floats
    best_step: int


class _EarlyStopping:
    """The steps so far, and the best of them."""

    def __init__(self, score: Callable[[Floats], float] | None, start: Floats, max_steps: int) -> None:
        self._score, self._max_steps = score, max_steps
        self.losses: list[tuple[float, float]] = []
        self.best_point, self.best_step, self._best_loss = start, 0, inf

    def follow(self, steps: Iterator[tuple[Floats, float]], patience: float) -> None:
        """Take steps until they end, or `patience` of them in a row bring no improvement."""
        to_beat, steps_without_gain = self._best_loss, 0
        with progress.task("nnet") as task:
            for point, value in steps:
                task.show(step := len(self.losses), None)
                loss = value if self._score is None else self._score(point)
                self._check(step, value, loss)
                self.losses.append((value, nan if self._score is None else loss))
                if loss < self._best_loss:
                    self.best_point, self.best_step, self._best_loss = point, step, loss
                steps_without_gain += 1
                if loss < to_beat * (1 - _RELATIVE_GAIN) - _ABSOLUTE_GAIN:
                    to_beat, steps_without_gain = loss, 0
                if steps_without_gain >= patience:
                    return

    def _check(self, step: int, value: float, loss: float) -> None:
        if not isfinite(value) or not (step or isfinite(loss)):
            raise ConvergenceError(
                "The network's error overflowed. Look for extreme values in the data, "
                "or take their logarithm."
            )
        if step > self._max_steps:
            remedy = "" if self._score else f", or give {setting('validation', 0.2)} to stop early"
            raise ConvergenceError(
                f"The network was still improving after {self._max_steps:,} steps. "
                f"Raise {spelled('decay')} or {spelled('max_steps')}, or use fewer nodes{remedy}."
            )


def train(
    objective: Objective,
    training: Sample,
    validation: Sample | None,
    random: np.random.Generator,
    max_steps: int,
) -> Trained:
    """A local minimum of the objective, or with `validation`, the step on the way that scores best there."""
    start = objective.architecture.random_start(random)
    score = None if validation is None else partial(objective.error, sample=validation)
    run = _EarlyStopping(score, start, max_steps)
    if validation is None:
        run.follow(descend_whitened(objective, training, start), inf)
    elif training.rows < ADAM_FROM_ROWS:
        # Not whitened, since early stopping relies on the weak directions being fitted last.
        steps = descend(partial(objective.with_gradient, sample=training), start)
        run.follow(steps, _LBFGS_PATIENCE)
    else:
        adam = Adam(objective, training, random)
        rounds = adam.rounds(start)
        for patience in _ADAM_PATIENCES:
            run.follow(rounds, patience)
            adam.learning_rate /= 3
    train_loss, validation_loss = np.array(run.losses).T
    return Trained(objective.parameters(run.best_point), train_loss, validation_loss, run.best_step)
