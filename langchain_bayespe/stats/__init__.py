"""The statistics of the library, on arrays alone: no model and no LangChain."""

from langchain_bayespe.stats import metrics
from langchain_bayespe.stats.certificates import certify, cost_threshold, error_bound
from langchain_bayespe.stats.combiner import Combiner, Method, fit_combiner
from langchain_bayespe.stats.conformal import conformal_cutoff
from langchain_bayespe.stats.drift import estimate_prior
from langchain_bayespe.stats.policy import Decision, Policy

__all__ = [
    "Combiner",
    "Decision",
    "Method",
    "Policy",
    "certify",
    "conformal_cutoff",
    "cost_threshold",
    "error_bound",
    "estimate_prior",
    "fit_combiner",
    "metrics",
]
