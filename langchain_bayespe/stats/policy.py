"""Which prompts to ask in which round, and what to answer after each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from langchain_bayespe.stats.arguments import check_scores
from langchain_bayespe.stats.arrays import Floats, Indices, renormalise

# Above this weight one prompt in effect decides, and a disagreement near 0 would read as agreement.
_DECIDING_WEIGHT = 0.95


class Decision(NamedTuple):
    """The answer for each input after one round."""

    probabilities: Floats
    """[inputs, labels]."""
    settled: NDArray[np.bool_]
    """Whether the answer is final. Always true in the last round."""
    disagreement: Floats
    """Equation 6 over the prompts asked so far; NaN when one prompt in effect decided."""


@dataclass(frozen=True)
class Stage:
    """How to answer from the prompts asked up to one round."""

    prompts: Indices
    """Every prompt asked so far."""
    weights: Floats
    """The share of each of `prompts`."""
    predict: Callable[[Floats, ArrayLike | None], Floats]
    """From the log-probabilities of `prompts`, and the embeddings, to probabilities."""
    settle_at: float = 0.0
    """The confidence from which no more prompts are asked."""


class Policy:
    """A way to serve a combiner: ask the prompts of each round in turn, until the answer is settled.

    Made by `Combiner.policy`.

    Attributes:
        rounds: The prompts to ask in each round, all at once. The first round is empty
            where the embeddings answer first.
        weights: One float per prompt; 0 for a prompt that is never asked.
    """

    def __init__(self, stages: Sequence[Stage], shape: tuple[int, int]) -> None:
        self._stages = tuple(stages)
        self._shape = shape
        asked = [set(), *(set(stage.prompts.tolist()) for stage in stages)]
        self.rounds: tuple[tuple[int, ...], ...] = tuple(
            tuple(sorted(after - before)) for before, after in pairwise(asked)
        )
        weights = np.zeros(shape[0])
        weights[stages[-1].prompts] = stages[-1].weights
        self.weights: tuple[float, ...] = tuple(weights.tolist())

    def decide(self, round_index: int, scores: ArrayLike, embeddings: ArrayLike | None = None) -> Decision:
        """Answer after a round, from scores [inputs, prompts, labels]. Prompts not yet asked may be NaN."""
        stage = self._stages[round_index]
        log_probs = renormalise(check_scores(scores, self._shape).take(stage.prompts, axis=1))
        probabilities = stage.predict(log_probs, embeddings)
        settled = probabilities.max(axis=1) >= stage.settle_at
        return Decision(probabilities, settled, _disagreement(log_probs, stage.weights))

    def replay(self, scores: ArrayLike, embeddings: ArrayLike | None = None) -> tuple[Floats, Indices]:
        """What serving round by round would give: the probabilities, and how many prompts each input took."""
        scores = check_scores(scores, self._shape)
        probabilities = np.empty((len(scores), self._shape[1]))
        prompts_asked = np.zeros(len(scores), dtype=np.intp)
        still_open = np.ones(len(scores), dtype=bool)
        for index, prompts in enumerate(self.rounds):
            # Settled inputs were never asked these prompts, so their scores may be missing.
            decision = self.decide(index, np.where(still_open[:, None, None], scores, 0.0), embeddings)
            probabilities[still_open] = decision.probabilities[still_open]
            prompts_asked[still_open] += len(prompts)
            still_open &= ~decision.settled
        return probabilities, prompts_asked


def _disagreement(log_probs: Floats, weights: Floats) -> Floats:
    """The weighted mean KL divergence from each prompt to their mixture."""
    if len(weights) < 2 or weights.max() > _DECIDING_WEIGHT:
        return np.full(len(log_probs), np.nan)
    if weights.min() < 0:  # Ridge weights are no distribution over prompts, but their positive part is.
        weights = np.maximum(weights, 0.0) / weights[weights > 0].sum()
    probabilities = np.exp(log_probs)
    log_ratio = log_probs - np.log(weights @ probabilities)[:, None]
    divergence: Floats = (probabilities * log_ratio).sum(axis=2) @ weights
    return np.maximum(divergence, 0.0)
