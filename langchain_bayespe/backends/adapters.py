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
    if (hub := sys.modules.get("huggingface_hub")) and isinstance(
        inner, hub.InferenceClient | hub.AsyncInferenceClient
    ):
        return _from_client(inner)
    from langchain_bayespe.backends.remote.chat import ChatModel  # LangChain's chat models are slow to import.

    try:
        return ChatModel(model)
    except ConfigurationError:
        raise ConfigurationError(
            "model must be TGI(url), OpenAICompatible(base_url), Ollama(name), Transformers(name), a Hugging Face "
            f"client or a LangChain chat model; got a {type(inner).__name__}."
        ) from None


def _from_endpoint(endpoint: Any) -> Backend:
    # A token that the endpoint merely found in the environment was not meant for this address.
    token = endpoint.huggingfacehub_api_token if "huggingfacehub_api_token" in endpoint.model_fields_set else None
    return TGI(_url(endpoint.model), token=token, headers=endpoint.server_kwargs.get("headers"))


def _from_client(client: Any) -> Backend:
    """Only what it was given: it would also send the user's login to any address."""
    cookies = "; ".join(f"{name}={value}" for name, value in (client.cookies or {}).items())
    headers = client.headers | ({"Cookie": cookies} if cookies else {})
    return TGI(_url(client.model), token=client.token, headers=headers, timeout=client.timeout or TGI.timeout)


def _url(model: str | None) -> str:
    if not (model and model.startswith(("http://", "https://"))):
        raise ConfigurationError(
            f"The endpoint or client names the repository {model!r}, not a server. Give it a URL, or reach a hosted "
            'model with OpenAICompatible("https://router.huggingface.co/v1", model=..., api_key=...).'
        )
    return model.removesuffix("/").removesuffix("/generate").removesuffix("/chat/completions")
