"""Whatever is passed as `model=`, as a back end."""

import sys
from typing import Any

from langchain_core.runnables import RunnableBinding

from langchain_bayespe.backends.base import Backend
from langchain_bayespe.backends.local import Transformers
from langchain_bayespe.backends.remote.tgi import TGI
from langchain_bayespe.errors import ConfigurationError


def as_backend(model: Any) -> Backend:
    """Take the address or the weights from a LangChain object, and none of its sampling settings."""
    if isinstance(model, Backend):
        return model
    inner = model.bound if isinstance(model, RunnableBinding) else model
    # If the package was never imported, this is none of its objects.
    if huggingface := sys.modules.get("langchain_huggingface"):
        if isinstance(inner, huggingface.ChatHuggingFace):
            inner = inner.llm
        if isinstance(inner, huggingface.HuggingFacePipeline):
            return Transformers.from_model(inner.pipeline.model, inner.pipeline.tokenizer)
        if isinstance(inner, huggingface.HuggingFaceEndpoint):
            return _from_endpoint(inner)
    from langchain_bayespe.backends.remote.chat import ChatModel  # LangChain's chat models are slow to import.

    try:
        return ChatModel(model)
    except ConfigurationError:
        raise ConfigurationError(
            "model must be TGI(url), OpenAICompatible(base_url), Transformers(name), a langchain-huggingface "
            f"object or a LangChain chat model; got a {type(inner).__name__}."
        ) from None


def _from_endpoint(endpoint: Any) -> Backend:
    # A token that the endpoint merely found in the environment was not meant for this address.
    token = endpoint.huggingfacehub_api_token if "huggingfacehub_api_token" in endpoint.model_fields_set else None
    if not endpoint.model.startswith(("http://", "https://")):
        raise ConfigurationError(
            f"The endpoint names the repository {endpoint.model!r}, not a TGI server. Give it an endpoint_url, "
            'or reach a hosted model with OpenAICompatible("https://router.huggingface.co/v1", model=..., api_key=...).'
        )
    return TGI(endpoint.model, token=token)
