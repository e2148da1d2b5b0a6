"""Judging a classifier: before it ships, and after."""

from langchain_bayespe.evaluation.audits import Audit, audit
from langchain_bayespe.evaluation.comparison import evaluate
from langchain_bayespe.evaluation.results import Evaluation

__all__ = ["Audit", "Evaluation", "audit", "evaluate"]
