"""Which prompts to ask in which round, and what to answer after each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from langchain_bayespe.stats.arguments import check_scores
from langchain_bayespe.stats.arrays import Flags, Floats, Indices, renormalise

MemberFeatures = ArrayLike | Mapping[str, ArrayLike] | None
"""Embeddings [inputs, dimensions], or each member's features by its name."""

BASELINE = "baseline"
"""The part of an answer that is the same for every input."""

# Above this weight one prompt in effect decides, and a disagreement near 0 would read as agreement.
_DECIDING_WEIGHT = 0.95


class Decision(NamedTuple):
    """The answer for each input after one round.

    Example:
        ```python
        policy.decide(0, scores).settled
        ```

    Attributes:
        probabilities: [inputs, labels].
        settled: Whether the answer is final. Always true in the last round.
        disagreement: Equation 6 over the prompts asked so far; NaN when one prompt in effect decided.
    """

    probabilities: Floats
    settled: NDArray[np.bool_]
    disagreement: Floats


@dataclass(frozen=True)
class Stage:
    """How to answer from the prompts asked up to one round."""

    prompts: Indices
    """Every prompt asked so far."""
    weights: Floats
    """The share of each of `prompts`."""
    predict: Callable[[Floats, Mapping[str, ArrayLike]], Floats]
    """From the log-probabilities of `prompts`, and the other members' features, to probabilities."""
    parts: Callable[[Floats, Mapping[str, ArrayLike]], dict[int | str, Floats]]
    """From the same, for one row, to each prompt's and member's scores, whose sum ranks the labels."""
    settle_at: float = 0.0
    """The confidence from which no more prompts are asked."""
    is_familiar: Callable[[Mapping[str, ArrayLike]], Flags] | None = None

    def decide(self, scores: Floats, features: Mapping[str, ArrayLike]) -> Decision:
        log_probs = renormalise(scores.take(self.prompts, axis=1))
        probabilities = self.predict(log_probs, features)
        return Decision(
            probabilities, probabilities.max(axis=1) >= self.settle_at, _disagreement(log_probs, self.weights)
        )


class Policy:
    """A way to serve a combiner: ask the prompts of each round in turn, until the answer is settled.

    Made by `Combiner.policy`.

    Example:
        ```python
        policy = combiner.policy(early_stop=True)
        ```

    Attributes:
        rounds: The prompts to ask in each round, all at once. The first round is empty
            where other members answer first.
        members: The names of those whose features it takes.
        weights: One float per prompt; 0 for a prompt that is never asked.
    """

    def __init__(self, stages: Sequence[Stage], shape: tuple[int, int], members: Sequence[str]) -> None:
        self.members = tuple(members)
        self.stages = tuple(stages)
        self.shape = shape
        asked = [set(), *(set(stage.prompts.tolist()) for stage in stages)]
        self.rounds: tuple[tuple[int, ...], ...] = tuple(
            tuple(sorted(after - before)) for before, after in pairwise(asked)
        )
        weights = np.zeros(shape[0])
        weights[stages[-1].prompts] = stages[-1].weights
        self.weights: tuple[float, ...] = tuple(weights.tolist())

    def decide(self, round_index: int, scores: ArrayLike, embeddings: MemberFeatures = None) -> Decision:
        """Answer after a round.

        Example:
            ```python
            decision = policy.decide(0, scores)
            ```

        Args:
            round_index: The round, from 0.
            scores: Log-probabilities [inputs, prompts, labels]. Those of prompts not yet asked may be NaN.
            embeddings: The inputs' vectors, if it was fitted with any.

        Returns:
            The probabilities, and whether they are final.
        """
        return self.stages[round_index].decide(check_scores(scores, self.shape), by_member(embeddings))

    def replay(self, scores: ArrayLike, embeddings: MemberFeatures = None) -> tuple[Floats, Indices]:
        """Find what serving round by round would give.

        Example:
            ```python
            probabilities, prompts_asked = policy.replay(scores)
            ```

        Args:
            scores: Log-probabilities [inputs, prompts, labels].
            embeddings: The inputs' vectors, if it was fitted with any.

        Returns:
            The probabilities, and how many prompts each input took.
        """
        rounds = Rounds(self, check_scores(scores, self.shape), by_member(embeddings)).finish()
        return rounds.probabilities, rounds.asked.sum(axis=1)


class Rounds:
    """The one loop over a policy's rounds, for live and for recorded scores.

    Iterating gives the prompts that the open rows need next. A live caller writes their scores into the array, and any
    features that came with them into the mapping, before going on; recorded ones are there already.
    """

    def __init__(self, policy: Policy, scores: Floats, features: Mapping[str, ArrayLike]) -> None:
        self._policy, self._scores, self._features = policy, scores, features
        self.probabilities = np.zeros((len(scores), scores.shape[2]))
        self.disagreement = np.zeros(len(scores))
        self.familiar = np.ones(len(scores), dtype=bool)
        self.asked = np.zeros(scores.shape[:2], dtype=bool)
        """[rows, prompts]."""
        self._stage = policy.stages[0]

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        rows: Indices | slice = slice(None)
        for prompts, stage in zip(self._policy.rounds, self._policy.stages, strict=True):
            yield prompts
            self._stage, features = stage, {name: np.asarray(each)[rows] for name, each in self._features.items()}
            self.probabilities[rows], settled, self.disagreement[rows] = stage.decide(self._scores[rows], features)
            if stage.is_familiar:
                self.familiar[rows] = stage.is_familiar(features)
                # What members make of an input unlike any that they know is no reason to skip the model.
                settled = settled if len(stage.prompts) else settled & self.familiar[rows]
            for prompt in prompts:
                self.asked[rows, prompt] = True
            if settled.all():
                return
            rows = np.arange(len(self._scores))[rows][~settled]

    def write(self, row: int, single: "Rounds") -> None:
        """Take over the outcome of one row that went through its rounds alone."""
        self.probabilities[row], self.disagreement[row] = single.probabilities[0], single.disagreement[0]
        self.familiar[row], self.asked[row] = single.familiar[0], single.asked[0]

    def parts(self) -> dict[int | str, Floats]:
        """As `Stage.parts`, for a single row that has been answered."""
        return self._stage.parts(renormalise(self._scores.take(self._stage.prompts, axis=1)), self._features)

    def finish(self) -> Self:
        """Run all rounds on scores that are there already."""
        list(self)
        return self


def by_member(features: MemberFeatures) -> Mapping[str, ArrayLike]:
    """One array stands for the member `"embeddings"`."""
    return features if isinstance(features, Mapping) else {} if features is None else {"embeddings": features}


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
