"""What a classifier returns."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from langchain_bayespe.stats.arrays import Floats
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.task import NO_LABEL, Task

AbstainReason = Literal["low_confidence", "unreadable", "unfamiliar", "abstain_on"]

_SHORTLIST_MASS = 0.9


class Prediction(TypedDict):
    """A classifier's answer, in plain Python values.

    Example:
        ```python
        triage.invoke("I was charged twice")["label"]
        ```

    Attributes:
        label: The answer; `None` when abstaining.
        confidence: The answer's probability; on a scale, that the truth is within the tolerance of it.
        probabilities: Every label's probability, most likely first.
        abstain_reason: Why there is no answer. `"unreadable"`: the model answered with none of the labels.
            `"unfamiliar"`: the input is unlike those that were fitted on. `"abstain_on"`: the likeliest label is one
            that is never accepted.
        candidates: A shortlist for a reviewer: a conformal set once certified, else the labels that make up 90%.
        disagreement: Weighted mean KL from each prompt to their mixture; `None` when one prompt in effect decided.
        label_mass: The mean probability that the prompts put on any label; `None` when no prompt was asked.
        calls: The requests that the answer takes, whether or not they were cached, without retries.
        calibrated: Whether the classifier was fitted on labelled rows.
        version: Names the fit, the settings and the threshold that answered.
        expected: On a scale, the mean label under the probabilities: of the numbers, or else of the positions from 0.
    """

    label: str | int | bool | None
    confidence: float
    probabilities: dict[Any, float]
    abstain_reason: AbstainReason | None
    candidates: list[str | int | bool]
    disagreement: float | None
    label_mass: float | None
    calls: int
    calibrated: bool
    version: NotRequired[str]
    expected: NotRequired[float]


def to_predictions(
    answers: Answers, task: Task, gate: Gate, *, disagreement: Floats, label_mass: Floats, calibrated: bool
) -> list[Prediction]:
    """Apply the gate, and shortlist the labels that reach its cutoff. A NaN becomes `None`."""
    calls, disagreements, masses = answers.calls.tolist(), disagreement.tolist(), label_mass.tolist()
    labels, choices, confidences, predictions = task.values, answers.choice.tolist(), answers.confidence.tolist(), []
    for row, (shares, reason) in enumerate(zip(answers.probabilities, _reasons(answers, gate), strict=True)):
        ranked = sorted(zip(labels, shares.tolist(), strict=True), key=lambda pair: -pair[1])
        prediction = Prediction(
            label=None if reason else labels[choices[row]],
            confidence=confidences[row],
            probabilities=dict(ranked),
            abstain_reason=reason,
            candidates=_shortlist(ranked, gate, reason),
            disagreement=None if math.isnan(disagreements[row]) else disagreements[row],
            label_mass=None if math.isnan(masses[row]) else masses[row],
            calls=calls[row],
            calibrated=calibrated,
        )
        if task.ordered:
            listed = [choices[row]] * (reason is None) + [labels.index(label) for label in prediction["candidates"]]
            prediction["candidates"] = labels[min(listed) : max(listed) + 1]
            prediction["expected"] = float(shares @ task.levels)
        predictions.append(prediction)
    return predictions


def _reasons(answers: Answers, gate: Gate) -> Iterator[AbstainReason | None]:
    accepted = gate.accepts(answers.choice, answers.confidence).tolist()
    for choice, familiar, passes in zip(answers.choice.tolist(), answers.familiar.tolist(), accepted, strict=True):
        if choice == NO_LABEL:
            yield "unreadable"
        elif gate.refuses_unfamiliar and not familiar:
            yield "unfamiliar"
        else:
            yield None if passes else "abstain_on" if choice in gate.abstain_on else "low_confidence"


def _shortlist(ranked: list[tuple[Any, float]], gate: Gate, reason: AbstainReason | None) -> list[Any]:
    cutoff = 0.0 if reason == "unreadable" else gate.candidate_cutoff
    if reason and cutoff and gate.abstention_cutoff is not None:
        cutoff = min(cutoff, gate.abstention_cutoff, ranked[1][1])  # One label would be no help to a reviewer.
    (best, covered), *others = ranked
    shortlist = [best]
    for label, probability in others:
        if covered >= _SHORTLIST_MASS if cutoff is None else probability < cutoff:
            break
        shortlist.append(label)
        covered += probability
    return shortlist
