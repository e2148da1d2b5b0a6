"""Calibrated confidence and certified abstention for LangChain, from Bayesian prompt ensembles.

Names are imported on first use, so that the command line starts at once and extras stay optional.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_NAMES_BY_MODULE = {
    "backends.remote.chat": ["ChatModel"],
    "backends.fake": ["FakeModel"],
    "backends.local": ["Transformers"],
    "backends.remote.ollama": ["Ollama"],
    "backends.remote.openai": ["OpenAICompatible"],
    "backends.remote.tgi": ["TGI"],
    "classifier": ["BayesPEClassifier"],
    "ensemble.explaining": ["Explanation"],
    "errors": [
        "BayesPEError",
        "CertificationError",
        "ConfigurationError",
        "InputError",
        "InputTooLongError",
        "LoadError",
        "MissingExtraError",
        "ModelError",
        "ModelUnavailableError",
        "StorageError",
    ],
    "estimator": ["BayesPEEstimator"],
    "evaluation.evaluate": ["evaluate"],
    "evaluation.example_stability": ["stability"],
    "evaluation.monitor": ["Monitor"],
    "evaluation.results": ["Evaluation"],
    "evaluation.suggestions": ["suggest_rows"],
    "guarantee.audit": ["Audit", "audit"],
    "guarantee.certificate": ["Certificate"],
    "guards.cascade": ["Cascade", "CascadePrediction"],
    "guards.checks": ["answerable_check", "reply_check", "support_check"],
    "guards.decisions": ["BayesPEDecisionModel"],
    "guards.agents.confidence": ["ConfidenceMiddleware", "Draft"],
    "guards.agents.grounding": ["GroundingMiddleware"],
    "guards.agents.input_guard": ["InputGuardMiddleware"],
    "guards.rag.guard": ["RAGGuard"],
    "guards.rag.turn": ["RAGResult"],
    "guards.relevance": ["RelevanceFilter"],
    "tagger": ["BayesPETagger", "TagPrediction"],
    "evaluation.comparison": ["Comparison", "compare"],
    "evaluation.rates": ["Rate", "estimate_rate"],
    "review.queue": ["ReviewQueue"],
    "review.store": ["Review"],
    "claims.check": ["Claim", "ClaimCheck", "ClaimResult"],
    "task.prediction": ["Prediction"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if TYPE_CHECKING:
    from langchain_bayespe import stats
    from langchain_bayespe.backends.fake import FakeModel
    from langchain_bayespe.backends.local import Transformers
    from langchain_bayespe.backends.remote.chat import ChatModel
    from langchain_bayespe.backends.remote.ollama import Ollama
    from langchain_bayespe.backends.remote.openai import OpenAICompatible
    from langchain_bayespe.backends.remote.tgi import TGI
    from langchain_bayespe.claims.check import Claim, ClaimCheck, ClaimResult
    from langchain_bayespe.classifier import BayesPEClassifier
    from langchain_bayespe.ensemble.explaining import Explanation
    from langchain_bayespe.errors import (
        BayesPEError,
        CertificationError,
        ConfigurationError,
        InputError,
        InputTooLongError,
        LoadError,
        MissingExtraError,
        ModelError,
        ModelUnavailableError,
        StorageError,
    )
    from langchain_bayespe.estimator import BayesPEEstimator
    from langchain_bayespe.evaluation.comparison import Comparison, compare
    from langchain_bayespe.evaluation.evaluate import evaluate
    from langchain_bayespe.evaluation.example_stability import stability
    from langchain_bayespe.evaluation.monitor import Monitor
    from langchain_bayespe.evaluation.rates import Rate, estimate_rate
    from langchain_bayespe.evaluation.results import Evaluation
    from langchain_bayespe.evaluation.suggestions import suggest_rows
    from langchain_bayespe.guarantee.audit import Audit, audit
    from langchain_bayespe.guarantee.certificate import Certificate
    from langchain_bayespe.guards.agents.confidence import ConfidenceMiddleware, Draft
    from langchain_bayespe.guards.agents.grounding import GroundingMiddleware
    from langchain_bayespe.guards.agents.input_guard import InputGuardMiddleware
    from langchain_bayespe.guards.cascade import Cascade, CascadePrediction
    from langchain_bayespe.guards.checks import answerable_check, reply_check, support_check
    from langchain_bayespe.guards.decisions import BayesPEDecisionModel
    from langchain_bayespe.guards.rag.guard import RAGGuard
    from langchain_bayespe.guards.rag.turn import RAGResult
    from langchain_bayespe.guards.relevance import RelevanceFilter
    from langchain_bayespe.review.queue import ReviewQueue
    from langchain_bayespe.review.store import Review
    from langchain_bayespe.tagger import BayesPETagger, TagPrediction
    from langchain_bayespe.task.prediction import Prediction
else:
    # `import *` leaves out the names that need an extra.
    __all__ = [
        "stats",
        *(name for name, module in _MODULES.items() if not module.startswith(("estimator", "guards.agents"))),
    ]

    def __getattr__(name: str) -> object:
        if name == "stats":
            return import_module(f"{__name__}.stats")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({"stats", *_MODULES})
