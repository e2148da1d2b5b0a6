"""Servers with OpenAI's chat API: vLLM, SGLang, llama.cpp and OpenAI itself."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any

from pydantic import SecretStr

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.remote.http import as_secret, masked, request_json
from langchain_bayespe.backends.remote.logprobs import CLOSED_REPLY_TOKENS, parse_logprobs
from langchain_bayespe.backends.remote.server import ServerBackend
from langchain_bayespe.backends.remote.tokens import Position
from langchain_bayespe.errors import ConfigurationError, ModelError, RequestRefusedError
from langchain_bayespe.prompts.prompt import Prompt
from langchain_bayespe.task.labels import spelling_key

# The servers that can continue a reply, by the `owned_by` of their models, and how many tokens to ask of each.
_TOP_TOKENS = {"vllm": 20, "sglang": 100, "llamacpp": 100}
_USUAL_CAP = 20
_MAX_EXACT_TOKENS = 128


@dataclass(eq=False, repr=False)
class OpenAICompatible(ServerBackend):
    """A server with OpenAI's chat API.

    vLLM, SGLang and llama.cpp are recognised: their replies are prefilled, their thinking is turned off,
    and vLLM is asked for the labels' exact scores. Any other server gets only what OpenAI accepts.

    Example:
        ```python
        model = OpenAICompatible("http://localhost:8000/v1", model="Qwen/Qwen3-8B")
        ```

    A server that stays down raises `ModelUnavailableError`, and one without log-probabilities `ModelError`.
    """

    base_url: str | Sequence[str]
    """The API's root, usually ending in `/v1`, or those of several replicas."""

    model: str | None = None
    """The model's name. A server with only one model needs none."""

    _: KW_ONLY

    api_key: str | SecretStr | None = None
    """Sent as a bearer token. Without one, `OPENAI_API_KEY` goes to OpenAI's own API only."""

    top_tokens: int | None = None
    """How many tokens to ask for: by default 100 where the server has no cap, and otherwise 20."""

    _kind: str = field(default="", init=False)
    _name: str = field(default="", init=False)
    _token_ids: dict[str, list[int]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._serve_from(self.base_url)
        self.api_key = as_secret(self.api_key)

    @property
    def _cap(self) -> int:
        return self.top_tokens or _TOP_TOKENS.get(self._kind, _USUAL_CAP)

    async def _inspect(self, url: str) -> tuple[ModelIdentity, int | None]:
        card = await self._model_card(url)
        self._kind, self._name, self._token_ids = card.get("owned_by") or "", card["id"], {}
        revision, slots = None, None
        if self._kind == "llamacpp":
            # It names no quantisation, but the size of the weights tells them apart.
            revision = f"{card['meta']['size']} bytes" if card.get("meta") else None
            slots = (await self._request(url, "/props", root=True)).get("total_slots")
        elif card.get("root") not in (None, card["id"]):
            revision = card["root"]  # The weights behind a served name.
        continues = self._kind in _TOP_TOKENS
        # Neither a path nor a size tells a fine-tuned model from its parent.
        probes = await self._probes(url)
        identity = ModelIdentity(
            name=card["id"], revision=revision, top_tokens=self._cap, continues=continues, probes=probes
        )
        return identity, slots

    async def _model_card(self, url: str) -> dict[str, Any]:
        try:
            listing = await self._request(url, "/models")
        except RequestRefusedError:
            if self.model is None:
                raise
            listing = []  # Some gateways and restricted keys don't list models.
        cards = {card["id"]: card for card in (listing["data"] if isinstance(listing, dict) else listing)}
        only: dict[str, Any] = next(iter(cards.values())) if len(cards) == 1 else {}
        # llama.cpp serves its one model under any name.
        if only and (self.model is None or only.get("owned_by") == "llamacpp"):
            return only
        if self.model is None:
            raise ConfigurationError(f"{url} has several models. Pass model= as one of {list(cards)[:20]}.")
        return dict(cards.get(self.model, {"id": self.model}))

    async def _next_tokens(self, url: str, prompt: Prompt, reply: str, labels: tuple[str, ...]) -> list[Position]:
        body: dict[str, Any] = {
            "model": self._name,
            "temperature": 0,
            "logprobs": True,
            "top_logprobs": self._cap,
        }
        if self._kind in _TOP_TOKENS:
            body |= {
                "messages": [*prompt.messages, {"role": "assistant", "content": prompt.prefill + reply}],
                "max_tokens": 1,
                "continue_final_message": True,
                "add_generation_prompt": False,
                "chat_template_kwargs": {"enable_thinking": False},
            }
        else:
            body |= {"messages": prompt.closed_messages, "max_tokens": CLOSED_REPLY_TOKENS}
        if (
            self._kind == "vllm"
            and 1 < len(ids := await self._exact_ids(url, prompt, reply, labels)) <= _MAX_EXACT_TOKENS
        ):
            body["logprob_token_ids"] = ids
        if self._kind == "llamacpp":
            # It drops the logprobs when it generates part of a character. The bias leaves them raw.
            body["logit_bias"] = {"a": 100}
        answer = await self._request(url, "/chat/completions", body)
        match answer:
            case {"choices": [{**choice}, *_]}:
                positions = parse_logprobs(choice.get("logprobs"))
                if self._kind in _TOP_TOKENS and (top := positions[0].top):
                    return [Position(top[0][0], top)]
                return positions
        raise ModelError(f"{url} answered with no choices: {masked(repr(answer), self._key(url)):.200}")

    async def _write(self, url: str, request: str, max_tokens: int) -> str:
        messages = [{"role": "user", "content": request}]
        body = {"model": self._name, "messages": messages, "max_tokens": max_tokens, "temperature": 0}
        return str((await self._request(url, "/chat/completions", body))["choices"][0]["message"]["content"] or "")

    async def _exact_ids(self, url: str, prompt: Prompt, reply: str, labels: tuple[str, ...]) -> list[int]:
        """The tokens that could come next in some spelling of a label."""
        written = spelling_key(reply).lstrip("*`\"'")
        ids: set[int] = set()
        for label in labels:
            if spelling_key(label).startswith(written):
                for text in {lead + each for lead in ("", prompt.label_lead) for each in _cases(label)}:
                    tokens = self._token_ids.get(text) or await self.connection.work.join(
                        (url, text), partial(self._tokenize, url, text)
                    )
                    ids.update(tokens[1:] if written else tokens[:1])
        return sorted(ids)

    async def _tokenize(self, url: str, text: str) -> list[int]:
        body = {"model": self._name, "prompt": text, "add_special_tokens": False}
        self._token_ids[text] = (await self._request(url, "/tokenize", body, root=True))["tokens"]
        return self._token_ids[text]

    async def spells(self, label: str) -> bool:
        if self._kind != "llamacpp":
            return await super().spells(label)
        async with self._replica() as url:
            tokens = await self._request(url, "/tokenize", {"content": label, "with_pieces": True}, root=True)
        return all(isinstance(token["piece"], str) for token in tokens["tokens"])

    async def _request(self, url: str, route: str, body: Any = None, *, root: bool = False) -> Any:
        return await request_json((url.removesuffix("/v1") if root else url) + route, self._key(url), body)

    def _key(self, url: str) -> SecretStr | None:
        own_key = os.environ.get("OPENAI_API_KEY") if url == "https://api.openai.com/v1" else None
        return as_secret(self.api_key or own_key)


def _cases(label: str) -> set[str]:
    return {label, label.lower(), label.title()}
