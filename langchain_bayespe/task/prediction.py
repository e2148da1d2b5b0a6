"""What a classifier returns."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from typing_extensions import TypedDict

from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.task.answers import Answers, Gate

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


def to_predictions(
    answers: Answers, labels: Sequence[Any], gate: Gate, *, disagreement: Floats, label_mass: Floats, calibrated: bool
) -> list[Prediction]:
    """Apply the gate, and shortlist the labels that reach its cutoff. A NaN becomes `None`."""
    accepted, answered = gate.accepts(answers.choice, answers.confidence).tolist(), answers.answered.tolist()
    calls, disagreements, masses = answers.calls.tolist(), disagreement.tolist(), label_mass.tolist()
    predictions = []
    for row, shares in enumerate(answers.probabilities):
        ranked = sorted(zip(labels, shares.tolist(), strict=True), key=lambda pair: -pair[1])
        prediction = Prediction(
            label=ranked[0][0] if accepted[row] else None,
            confidence=ranked[0][1],
            probabilities=dict(ranked),
            abstain_reason=None if accepted[row] else "low_confidence" if answered[row] else "unreadable",
            candidates=_shortlist(ranked, gate.candidate_cutoff if answered[row] else 0.0),
            disagreement=None if math.isnan(disagreements[row]) else disagreements[row],
            label_mass=None if math.isnan(masses[row]) else masses[row],
            calls=calls[row],
            calibrated=calibrated,
        )
        predictions.append(prediction)
    return predictions


def _shortlist(ranked: list[tuple[Any, float]], cutoff: float | None) -> list[Any]:
    (best, covered), *others = ranked
    shortlist = [best]
    for label, probability in others:
        if covered >= _SHORTLIST_MASS if cutoff is None else probability < cutoff:
            break
        shortlist.append(label)
        covered += probability
    return shortlist
