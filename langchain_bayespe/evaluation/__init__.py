"""Judging a classifier: before it ships, and after."""

from typing import TYPE_CHECKING, Any

from langchain_bayespe.evaluation.audits import Audit, audit
from langchain_bayespe.evaluation.comparison import evaluate
from langchain_bayespe.evaluation.example_stability import Stability, stability
from langchain_bayespe.evaluation.monitor import Drift, Monitor
from langchain_bayespe.evaluation.results import Evaluation
from langchain_bayespe.evaluation.suggestions import suggest_rows

if TYPE_CHECKING:
    from langchain_bayespe.evaluation.estimator import BayesPEEstimator

__all__ = [
    "Audit",
    "BayesPEEstimator",
    "Drift",
    "Evaluation",
    "Monitor",
    "Stability",
    "audit",
    "evaluate",
    "stability",
    "suggest_rows",
]


def __getattr__(name: str) -> Any:
    if name != "BayesPEEstimator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from langchain_bayespe.evaluation.estimator import BayesPEEstimator

    return BayesPEEstimator
