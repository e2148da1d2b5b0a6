"""What a classifier returns."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

# Less than this on all labels together, under every prompt asked, is not an answer.
READABLE_MASS = 0.01
_SHORTLIST_MASS = 0.9


class Prediction(TypedDict):
    """A classifier's answer, in plain Python values."""

    label: str | int | bool | None
    """The answer; `None` when abstaining."""

    confidence: float
    """The top probability."""

    probabilities: dict[Any, float]
    """Every label's probability, most likely first."""

    abstain_reason: Literal["low_confidence", "unreadable"] | None
    """Why there is no answer. `"unreadable"`: the model answered with none of the labels."""

    candidates: list[str | int | bool]
    """A shortlist for a reviewer: a conformal set once certified, else the labels that make up 90%."""

    disagreement: float | None
    """Weighted mean KL from each prompt to their mixture; `None` when one prompt in effect decided."""

    label_mass: float | None
    """The mean probability that the prompts put on any label; `None` when embeddings alone decided."""

    calls: int
    """The requests that the answer takes, whether or not they were cached, without retries."""

    calibrated: bool
    """Whether the classifier was fitted on labelled rows."""


class Outcome(NamedTuple):
    """What the ensemble made of an input, before any threshold."""

    probabilities: NDArray[np.float64]
    disagreement: float
    masses: list[float]
    calls: int

    @property
    def readable(self) -> bool:
        return max(self.masses, default=1.0) >= READABLE_MASS


def to_prediction(
    outcome: Outcome, labels: list[Any], thresholds: list[float], cutoff: float | None, *, calibrated: bool
) -> Prediction:
    """Apply each label's threshold, and shortlist the labels that reach the conformal cutoff."""
    probabilities: list[float] = outcome.probabilities.tolist()
    ranking = sorted(range(len(labels)), key=lambda index: -probabilities[index])
    best = ranking[0]
    reason: Literal["low_confidence", "unreadable"] | None = None
    if not outcome.readable:
        reason = "unreadable"
    elif probabilities[best] < thresholds[best]:
        reason = "low_confidence"
    shortlist, covered = [best], probabilities[best]
    for index in ranking[1:]:
        enough = covered >= _SHORTLIST_MASS if cutoff is None else probabilities[index] < cutoff
        if enough and outcome.readable:
            break
        shortlist.append(index)
        covered += probabilities[index]
    return Prediction(
        label=None if reason else labels[best],
        confidence=probabilities[best],
        probabilities={labels[index]: probabilities[index] for index in ranking},
        abstain_reason=reason,
        candidates=[labels[index] for index in shortlist],
        disagreement=None if np.isnan(outcome.disagreement) else outcome.disagreement,
        label_mass=sum(outcome.masses) / len(outcome.masses) if outcome.masses else None,
        calls=outcome.calls,
        calibrated=calibrated,
    )
