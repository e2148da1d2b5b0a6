"""What is measured about a method's answers."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from langchain_bayespe.stats import metrics
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.values import Value

_CURVE_POINTS = 200


class Metric(NamedTuple):
    title: str
    compute: metrics.Metric
    definition: str


METRICS = {
    "accuracy": Metric("Accuracy", metrics.accuracy, "The share of rows whose likeliest label is true."),
    "macro_f1": Metric("F1", metrics.macro_f1, "The harmonic mean of precision and recall, averaged over labels."),
    "roc_auc": Metric(
        "AUC",
        metrics.roc_auc,
        "The chance that a row of a label gives it more probability than another row does, averaged over labels.",
    ),
    "nll": Metric("NLL", metrics.nll, "The mean of -ln(probability of the true label). Lower is better."),
    "ece": Metric(
        "ECE",
        metrics.ece,
        "The gap between confidence and accuracy in 10 equal bins of confidence, averaged over rows. Lower is better.",
    ),
    "mce": Metric("MCE", metrics.mce, "The largest of those gaps. A bin of one row can decide it. Lower is better."),
    "brier": Metric("Brier", metrics.brier, "The mean squared distance from the truth, 0 to 2. Lower is better."),
}


class Estimate(Value):
    """A metric with its bootstrap interval. All are `None` where it is undefined."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


class Bin(Value):
    """The rows within one tenth of the range of confidence."""

    rows: int
    confidence: float
    accuracy: float


class RiskCoverage(Value):
    """For falling thresholds, the share of rows accepted and the share of those that are wrong."""

    thresholds: Sequence[float] = ()
    coverage: Sequence[float] = ()
    risk: Sequence[float] = ()


class Measures(Value):
    """How one method did on rows that it was not fitted on."""

    metrics: dict[str, Estimate]
    """`accuracy`, `macro_f1`, `roc_auc`, `nll`, `ece`, `mce` and `brier`, over all rows."""

    calls: float
    """The mean number of requests for one input."""

    ece_floor: float
    """The ECE that perfectly calibrated answers would show on so few rows."""

    reliability: Sequence[Bin]
    risk_coverage: RiskCoverage

    @classmethod
    def of(cls, answers: Answers, y: Indices, confidence_level: float, seed: int) -> Self:
        risk_coverage, estimates = _risk_coverage(answers, y), dict.fromkeys(METRICS, Estimate())
        probabilities, y = answers.with_known_truth(y)
        if not len(y):
            return cls(
                metrics=estimates, calls=answers.calls.mean(), ece_floor=0, reliability=[], risk_coverage=risk_coverage
            )
        for name, (low, high) in metrics.intervals(probabilities, y, confidence_level, seed=seed).items():
            value = METRICS[name].compute(probabilities, y)
            estimates[name] = Estimate(value=value, low=low, high=high)
        bins = zip(*metrics.reliability(probabilities, y), strict=True)
        return cls(
            metrics=estimates,
            calls=answers.calls.mean(),
            ece_floor=metrics.ece_floor(probabilities, seed),
            reliability=[Bin(rows=rows, confidence=stated, accuracy=right) for rows, stated, right in bins if rows],
            risk_coverage=risk_coverage,
        )


def _risk_coverage(answers: Answers, y: Indices) -> RiskCoverage:
    answered = answers.answered
    if not answered.any():
        return RiskCoverage()
    thresholds, coverage, risk = metrics.risk_coverage(answers.confidence[answered], answers.correct(y)[answered])
    kept = np.unique(np.linspace(0, len(risk) - 1, _CURVE_POINTS).round().astype(int))
    return RiskCoverage(
        thresholds=thresholds[kept].tolist(),
        coverage=(coverage[kept] * answered.mean()).tolist(),
        risk=risk[kept].tolist(),
    )
