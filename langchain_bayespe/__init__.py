"""Calibrated confidence and certified abstention for LangChain, from Bayesian prompt ensembles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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
from langchain_bayespe.prediction import Prediction
from langchain_bayespe.routing.cascade import Cascade, CascadePrediction
from langchain_bayespe.routing.checks import answerable_check, reply_check, support_check
from langchain_bayespe.routing.rag import RAGGuard, RAGResult

if TYPE_CHECKING:
    from langchain_bayespe.routing.decisions import BayesPEDecisionModel
    from langchain_bayespe.routing.middleware import ConfidenceMiddleware

__all__ = [
    "TGI",
    "BayesPEClassifier",
    "BayesPEDecisionModel",
    "BayesPEError",
    "Cascade",
    "CascadePrediction",
    "Certificate",
    "CertificationError",
    "ChatModel",
    "ConfidenceMiddleware",
    "ConfigurationError",
    "FakeModel",
    "InputError",
    "InputTooLongError",
    "LoadError",
    "MissingExtraError",
    "ModelError",
    "ModelUnavailableError",
    "OpenAICompatible",
    "Prediction",
    "RAGGuard",
    "RAGResult",
    "Transformers",
    "answerable_check",
    "reply_check",
    "stats",
    "support_check",
]

_LAZY = {"BayesPEDecisionModel": "routing.decisions", "ConfidenceMiddleware": "routing.middleware"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
