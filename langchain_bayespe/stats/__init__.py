"""The statistics of the library, on arrays alone: no model and no LangChain."""

from langchain_bayespe.stats.combiner import Combiner, Method, fit_combiner
from langchain_bayespe.stats.policy import Decision, Policy

__all__ = ["Combiner", "Decision", "Method", "Policy", "fit_combiner"]
