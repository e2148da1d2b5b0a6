"""Any LangChain chat model."""

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableBinding
from pydantic import SecretStr

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.remote.base import RemoteBackend
from langchain_bayespe.backends.remote.hosted import NO_COMPRESSION, is_openrouter
from langchain_bayespe.backends.remote.http import failure, masked
from langchain_bayespe.backends.remote.logprobs import CLOSED_REPLY_TOKENS, THINKING_TOKENS, parse_logprobs
from langchain_bayespe.backends.remote.ollama import Ollama
from langchain_bayespe.backends.remote.openai import OpenAICompatible
from langchain_bayespe.backends.remote.recognising import own_protocol
from langchain_bayespe.backends.remote.tokens import Question, Reply
from langchain_bayespe.errors import (
    ConfigurationError,
    InputTooLongError,
    ModelError,
    RequestRefusedError,
    TransientError,
)
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.running import loop
from langchain_bayespe.running.streams import off_stream
from langchain_bayespe.values import digest

_DISTORTING = (
    "top_p",
    "top_k",
    "frequency_penalty",
    "presence_penalty",
    "repeat_penalty",
    "logit_bias",
    "seed",
    "min_p",
    "repetition_penalty",
    "n",
    "stop",
    "max_completion_tokens",
)
_NOT_FOR_A_LABEL = (
    "tools",
    "tool_choice",
    "parallel_tool_calls",
    "functions",
    "function_call",
    "response_format",
    "format",
)
_RESPONSES_ONLY = ("include", "truncation", "context_management")
_RUNNING_OPTIONS = ("num_ctx", "num_gpu", "num_thread")
_PASSED_ON = ("extra_body", "model_kwargs")
_REPLY_LENGTH = ("max_tokens", "num_predict", "max_output_tokens")
_SAMPLE_TOKENS = 32
_PLACE = re.compile(r"endpoint|base|url|host|deployment|region|location|project|provider|model|repo")
_NO_PLACE = re.compile(r"key|token|secret|password|^name$")


@dataclass(eq=False, repr=False)
class ChatModel(RemoteBackend):
    """A LangChain chat model. Passing one as `model=` wraps it in this class.

    Its own sampling settings are set aside, on a copy, because they would distort the probabilities.

    A model that returns no log-probabilities raises `ModelError`, unless `samples` is set.

    Example:
        ```python
        model = ChatModel(ChatAnthropic(model="claude-haiku-4-5"), samples=10)
        ```

    Args:
        llm: The chat model.
        samples: Count the labels in this many sampled replies a prompt, instead of reading log-probabilities.
        top_tokens: How many tokens to ask for. Lower it for a provider whose cap is lower.
    """

    llm: BaseChatModel | RunnableBinding[Any, Any]

    _: KW_ONLY

    samples: int | None = None
    top_tokens: int = 20

    traces_itself = True

    def __post_init__(self) -> None:
        super().__post_init__()
        llm, bound = (self.llm.bound, self.llm.kwargs) if isinstance(self.llm, RunnableBinding) else (self.llm, {})
        if not isinstance(llm, BaseChatModel):
            raise ConfigurationError(f"ChatModel takes a LangChain chat model; got a {type(llm).__name__}.")
        if self.samples is not None and not 2 <= self.samples <= 1000:
            raise ConfigurationError(f"samples must be between 2 and 1000; got {self.samples}.")
        self._threads: loop.PerProcess[Any] = loop.PerProcess()
        fields = type(llm).model_fields
        wanted: dict[str, Any] = {"temperature": 1.0} if self.samples else {"temperature": 0.0}
        if not self.samples:
            wanted |= {"logprobs": True, "top_logprobs": self.top_tokens}
        settings = {
            **dict.fromkeys((*_DISTORTING, *_NOT_FOR_A_LABEL)),
            "n": fields["n"].default if "n" in fields else None,
            **dict.fromkeys(_REPLY_LENGTH, _SAMPLE_TOKENS if self.samples else CLOSED_REPLY_TOKENS),
            **wanted,
            "cache": False,  # LangChain's cache would give every sample the same reply.
            "streaming": False,
            "disable_streaming": True,
            "rate_limiter": None,  # The limiter asks it instead, outside the timeout.
        }
        if not self.samples:
            settings |= {"use_responses_api": False, **dict.fromkeys(_RESPONSES_ONLY)}
            if "use_responses_api" in fields:
                settings |= {"reasoning": None, "reasoning_effort": _effort(llm)}
        if "openrouter_api_base" in fields:
            settings["plugins"] = NO_COMPRESSION
        if "top_logprobs" not in fields and "max_output_tokens" in fields and not self.samples:
            settings["logprobs"] = self.top_tokens  # Vertex AI takes the count here.
        if fields.get("reasoning") and "num_predict" in fields:
            settings["reasoning"] = False  # Ollama's switch for thinking.
        self.rate_limiter = self.rate_limiter or llm.rate_limiter
        changes = {name: value for name, value in settings.items() if name in fields}
        changes |= _without(settings, {name: getattr(llm, name) for name in _PASSED_ON if name in fields})
        self._original = llm
        self._llm = llm.model_copy(update=changes | _client_without_retries(llm))
        self._arguments = _without(settings, bound)
        if is_openrouter(getattr(llm, "openai_api_base", None) or ""):
            self._arguments["extra_body"] = {**(changes.get("extra_body") or {}), "plugins": NO_COMPRESSION}
        if not self.samples and "logprobs" not in fields:
            self._arguments |= {"logprobs": True, "top_logprobs": self.top_tokens}

    def __repr__(self) -> str:
        return f"ChatModel({self._name!r})"

    @property
    def offers(self) -> str | None:
        return None if self.samples else super().offers

    @property
    def _name(self) -> str:
        names = (
            self._arguments.get("model"),
            getattr(self._llm, "model_name", None),
            getattr(self._llm, "model", None),
        )
        return next((name for name in names if name and isinstance(name, str)), type(self._llm).__name__)

    @property
    def address(self) -> str:
        """The settings that say where the model is and which it is; for a nameless one, all that are text."""
        nameless = self._name == type(self._llm).__name__
        settings = {
            name: value
            for name, value in sorted((dict(self._llm) | self._arguments).items())
            if value and isinstance(value, str) and (nameless or _PLACE.search(name)) and not _NO_PLACE.search(name)
        }
        return repr((type(self._llm).__name__, settings))

    async def identify(self) -> ModelIdentity:
        return ModelIdentity(
            name=self._name,
            endpoint=digest(self.address),
            top_tokens=None if self.samples else self.top_tokens,
            samples=self.samples,
            continues=False,
            reader=self._reader,
        )

    async def _recognise(self) -> RemoteBackend:
        """Ollama and TGI are better asked through their own APIs, which neither cut a prompt nor lose the prefill."""
        llm: Any = self._original
        if self.samples:
            return self
        if "num_predict" in type(llm).model_fields and "base_url" in type(llm).model_fields:
            options = {name: value for name in _RUNNING_OPTIONS if (value := getattr(llm, name, None)) is not None}
            headers = (llm.client_kwargs or {}).get("headers")
            limits = self._limit_settings
            if self.timeout == ChatModel.timeout:
                limits["timeout"] = Ollama.timeout
            return Ollama(self._name, llm.base_url, options=options, headers=headers, **limits)
        if url := getattr(llm, "openai_api_base", None):
            key = llm.openai_api_key if isinstance(llm.openai_api_key, SecretStr) else None
            with suppress(ConfigurationError):  # A URL that only the provider's client can use.
                direct = OpenAICompatible(
                    url, self._name, api_key=key, headers=llm.default_headers, **self._limit_settings
                )
                if (kind := await own_protocol(direct)) == "unanswered":  # It may be starting, so wait for it.
                    await self.connection.identity()
                    with suppress(RequestRefusedError):  # A refusal is an answer too.
                        await self._send(self._ping)
                    kind = await own_protocol(direct)
                if kind in ("tgi", "ollama"):
                    return await replace(direct, server=kind).resolve()
        return self

    async def next_tokens(self, url: str, question: Question) -> Reply:
        metadata = (await self._invoke(question.prompt)).response_metadata
        return Reply(parse_logprobs(metadata.get("logprobs") or metadata.get("logprobs_result")))

    async def sample(self, url: str, prompt: Prompt) -> str:
        llm, reply = self._llm, await self._invoke(prompt)
        spent_on_thinking = not re.sub(r"(?s)<think>.*?(</think>|$)", "", reply.text).strip()
        roomier = {name: THINKING_TOKENS for name in _REPLY_LENGTH if getattr(llm, name, None) == _SAMPLE_TOKENS}
        if spent_on_thinking and roomier and self._reader > 1:
            self._llm = self._llm.model_copy(update=roomier)
            reply = await self._invoke(prompt)
        return str(reply.text)

    async def _invoke(self, prompt: Prompt) -> AIMessage:
        from anyio import CapacityLimiter, to_thread

        # On a thread, because the model's async client belongs to the caller's event loop.
        llm, threads = self._llm, self._threads.get(lambda: CapacityLimiter(self.capacity))
        invoke = partial(llm.invoke, prompt.closed_messages, off_stream(), **self._arguments)
        try:
            return await to_thread.run_sync(invoke, abandon_on_cancel=True, limiter=threads)
        except Exception as error:
            if _status(error) == 400 and "temperature" in str(error) and getattr(llm, "temperature", None) is not None:
                self._llm = self._llm.model_copy(update={"temperature": None})
                return await self._invoke(prompt)
            raise self._translated(error) from None  # A provider's error may quote the key.

    def _translated(self, error: Exception) -> Exception:
        said = f"{type(error).__name__}: {error}"
        if isinstance(code := getattr(error, "code", None), str) and code not in said:
            said += f" ({code})"
        for _, setting in self._llm:
            if hasattr(setting, "get_secret_value"):
                said = masked(said, setting)
        status = _status(error)
        if isinstance(error, exceptions.ContextOverflowError):
            return InputTooLongError(f"The prompt is too long for the model; shorten or split the input. {said}")
        if "logprobs" in said and not self.samples and status in (None, 400, 403, 422):
            return ModelError(
                f"{self!r} refused to return log-probabilities ({said}). If its cap is lower, pass "
                "ChatModel(llm, top_tokens=5). If it has none, sample at ten times the requests with "
                "ChatModel(llm, samples=10)."
            )
        if isinstance(status, int):
            if status == 400 and "max_completion_tokens" in said:
                said += " Use OpenAICompatible, which finds the name that this server has for the token limit."
            return failure(repr(self), status, said, getattr(getattr(error, "response", None), "headers", {}))
        if getattr(error, "is_retryable", False) or isinstance(error, ConnectionError | TimeoutError):
            return TransientError(f"{self!r} failed: {said}", unreachable="Connect" in type(error).__name__)
        return ModelError(f"{self!r} failed: {said}")


def _status(error: BaseException) -> int | None:
    """The HTTP status, wherever OpenAI's, Google's or AWS's client keeps it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        throttled = "Throttl" in response.get("Error", {}).get("Code", "")
        return 429 if throttled else response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    for status in (getattr(error, "status_code", None), getattr(error, "code", None)):
        if isinstance(status, int) and 400 <= status < 600:
            return int(status)
    return _status(error.__cause__) if error.__cause__ else None


def _effort(llm: BaseChatModel) -> str | None:
    """How hard the model is told to think, as the one API of OpenAI's that gives log-probabilities takes it."""
    return (getattr(llm, "reasoning", None) or {}).get("effort") or getattr(llm, "reasoning_effort", None)


def _without(names: Container[str], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments less these, also inside those that a client passes on unread."""
    return {
        name: _without(names, value) if name in _PASSED_ON and value else value
        for name, value in arguments.items()
        if name not in names
    }


def _client_without_retries(llm: BaseChatModel) -> dict[str, Any]:
    """OpenAI's client retries by itself, past the rate limiter. The limiter does that instead."""
    client: Any = getattr(llm, "root_client", None)
    if not hasattr(client, "with_options"):
        return {}
    once = client.with_options(max_retries=0)
    return {"root_client": once, "client": once.chat.completions}
