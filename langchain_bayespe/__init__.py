"""Calibrated confidence and certified abstention for LangChain, from Bayesian prompt ensembles.

Names are imported on first use, so that the command line starts at once and extras stay optional.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_NAMES_BY_MODULE = {
    "backends.chat": ["ChatModel"],
    "backends.fake": ["FakeModel"],
    "backends.local": ["Transformers"],
    "backends.openai": ["OpenAICompatible"],
    "backends.tgi": ["TGI"],
    "certification": ["Certificate"],
    "classifier": ["BayesPEClassifier"],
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
    ],
    "evaluation": [
        "Audit",
        "BayesPEEstimator",
        "Evaluation",
        "Monitor",
        "audit",
        "evaluate",
        "stability",
        "suggest_rows",
    ],
    "prediction": ["Prediction"],
    "routing.cascade": ["Cascade", "CascadePrediction"],
    "routing.checks": ["answerable_check", "reply_check", "support_check"],
    "routing.decisions": ["BayesPEDecisionModel"],
    "routing.middleware": ["ConfidenceMiddleware"],
    "routing.rag": ["RAGGuard", "RAGResult"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if TYPE_CHECKING:
    from langchain_bayespe import stats
    from langchain_bayespe.backends.chat import ChatModel
    from langchain_bayespe.backends.fake import FakeModel
    from langchain_bayespe.backends.local import Transformers
    from langchain_bayespe.backends.openai import OpenAICompatible
    from langchain_bayespe.backends.tgi import TGI
    from langchain_bayespe.certification import Certificate
    from langchain_bayespe.classifier import BayesPEClassifier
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
    )
    from langchain_bayespe.evaluation import (
        Audit,
        BayesPEEstimator,
        Evaluation,
        Monitor,
        audit,
        evaluate,
        stability,
        suggest_rows,
    )
    from langchain_bayespe.prediction import Prediction
    from langchain_bayespe.routing.cascade import Cascade, CascadePrediction
    from langchain_bayespe.routing.checks import answerable_check, reply_check, support_check
    from langchain_bayespe.routing.decisions import BayesPEDecisionModel
    from langchain_bayespe.routing.middleware import ConfidenceMiddleware
    from langchain_bayespe.routing.rag import RAGGuard, RAGResult
else:
    # `import *` leaves out the names that need an extra.
    __all__ = sorted({"stats", *_MODULES} - {"BayesPEEstimator", "ConfidenceMiddleware"})

    def __getattr__(name: str) -> object:
        if name == "stats":
            return import_module(f"{__name__}.stats")
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({"stats", *_MODULES})
