"""Ollama, through its own API: its OpenAI-style one cuts long prompts without a word, and can't continue a reply."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any
from urllib.parse import urlsplit

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Usage
from langchain_bayespe.backends.remote.logprobs import parse_logprobs
from langchain_bayespe.backends.remote.server import ServerBackend
from langchain_bayespe.backends.remote.tokens import Position, Question, Reply
from langchain_bayespe.backends.template import ChatTemplate, learn_template
from langchain_bayespe.errors import ConfigurationError, ModelError

_CAP = 20
_PORT = 11434


@dataclass(eq=False, repr=False)
class Ollama(ServerBackend):
    """A model on an Ollama server, version 0.12.11 or later.

    A prompt that is longer than the context raises `InputTooLongError`, and is never cut.

    Example:
        ```python
        model = Ollama("qwen3:8b", options={"num_ctx": 8192})
        ```

    Args:
        model: The model's name, as `ollama list` shows it. A server with only one model needs none.
        base_url: The server, or several replicas of it; by default `OLLAMA_HOST`, or else this machine.
        options: How Ollama runs the model, such as `num_ctx`. Sampling options have no effect on the scores.
    """

    model: str | None = None
    base_url: str | Sequence[str] | None = None
    _: KW_ONLY

    options: dict[str, Any] | None = None
    timeout: float = 120.0  # The first request loads the model.

    _SLOTS_OPTION = "OLLAMA_NUM_PARALLEL"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._serve_from([_as_url(self.base_url)] if isinstance(self.base_url, str | None) else self.base_url)

    def __repr__(self) -> str:
        return f"Ollama({self.model!r}, {self.address!r})"

    async def _describe(self, url: str) -> tuple[ModelIdentity, int | None]:
        models = {each["name"].lower(): each for each in (await self._look_up(url, "//api/tags"))["models"] or ()}
        wanted = self.model.lower() if self.model else next(iter(models)) if len(models) == 1 else ""
        if not (found := models.get(wanted) or models.get(f"{wanted}:latest")):
            remedy = f"Run `ollama pull {self.model}`, or pass" if self.model else "Pass"
            raise ConfigurationError(f"{url} has the models {list(models)[:20]}. {remedy} model= as one of them.")
        return ModelIdentity(name=found["name"], revision=found["digest"], top_tokens=_CAP), None

    async def _try_out(self, url: str, described: ModelIdentity) -> ModelIdentity:
        async def learn(turns: int) -> ChatTemplate:
            chat = {"messages": ChatTemplate.probe(turns)[:-1], "think": False, "_debug_render_only": True}
            reply = await self._look_up(url, "//api/chat", self._body(described, 1) | chat)
            if "_debug_info" not in reply:
                raise ModelError(
                    f"{url} doesn't show the chat template of {described.name}. Upgrade Ollama, and use a model that "
                    "it runs itself."
                )
            return ChatTemplate.learn_from_request(reply["_debug_info"]["rendered_template"], turns)

        return described.model_copy(update={"template": await learn_template(learn)})

    def _body(self, model: ModelIdentity, max_tokens: int) -> dict[str, Any]:
        options = {**(self.options or {}), "num_predict": max_tokens, "temperature": 0}
        return {
            **(self.extra_body or {}),
            "model": model.name,
            "stream": False,
            "truncate": False,
            "shift": False,
            "options": options,
        }

    async def _generate(self, url: str, question: Question, max_tokens: int, **fields: Any) -> Any:
        text = (
            ChatTemplate.kept(question.model.template, len(question.prompt.turns)).fill(question.prompt)
            + question.reply
        )
        body = self._body(question.model, max_tokens) | {"prompt": text, "raw": True} | fields
        return (await self._post(url, "//api/generate", body))[0]

    async def next_tokens(self, url: str, question: Question) -> Reply:
        # It drops the list when it generates a stop or a part of a character. A format makes it generate a quote,
        # and leaves the list as it is.
        reply = await self._generate(url, question, 1, logprobs=True, top_logprobs=_CAP, format={"type": "string"})
        if not reply.get("logprobs"):
            raise ModelError(f"{url} returned no log-probabilities. Upgrade Ollama to 0.12.11 or later.")
        top = parse_logprobs(reply["logprobs"])[0].top
        return Reply(
            [Position(top[0][0] if top else "", top)],
            Usage(reply.get("prompt_eval_count", 0), reply.get("eval_count", 0)),
        )

    async def _write(self, url: str, question: Question, max_tokens: int) -> str:
        return str((await self._generate(url, question, max_tokens))["response"])

    def facts(self, identity: ModelIdentity) -> dict[str, str]:
        return super().facts(identity) | {"Masking": "not offered", "Chat template": "the server's"}


def _as_url(host: str | None) -> str:
    """As Ollama's own programs read it: the scheme and the port may be left out."""
    host = host or os.environ.get("OLLAMA_HOST") or "127.0.0.1"
    if "://" in host:
        return host
    return f"http://{host}" if urlsplit(f"//{host}").port else f"http://{host}:{_PORT}"
