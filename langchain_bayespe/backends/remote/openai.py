"""Servers with OpenAI's chat API: vLLM, SGLang, llama.cpp and OpenAI itself."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Literal, get_args

from pydantic import SecretStr

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Usage
from langchain_bayespe.backends.remote.base import RemoteBackend
from langchain_bayespe.backends.remote.hosted import Dialect
from langchain_bayespe.backends.remote.http import as_secret, masked
from langchain_bayespe.backends.remote.logprobs import after_thinking, parse_logprobs, starts_thinking
from langchain_bayespe.backends.remote.ollama import Ollama
from langchain_bayespe.backends.remote.recognising import own_protocol
from langchain_bayespe.backends.remote.server import PROBES, ServerBackend
from langchain_bayespe.backends.remote.tgi import TGI
from langchain_bayespe.backends.remote.tokens import Position, Question, Reply
from langchain_bayespe.errors import ConfigurationError, ModelError, RequestRefusedError, argument
from langchain_bayespe.task.labels import spelling_key

Server = Literal["vllm", "sglang", "llamacpp", "tgi", "ollama", "openai"]

# The servers that can continue a reply, by the `owned_by` of their models, and how many tokens to ask of each.
_TOP_TOKENS = {"vllm": 20, "sglang": 100, "llamacpp": 100}
_USUAL_CAP = 20
_MAX_EXACT_TOKENS = 128
_MAX_ADAPTATIONS = 4


@dataclass(eq=False, repr=False)
class OpenAICompatible(ServerBackend):
    """A server with OpenAI's chat API.

    vLLM, SGLang and llama.cpp are recognised: their replies are prefilled, their thinking is turned off,
    and vLLM is asked for the labels' exact scores. TGI and Ollama are asked through their own APIs. Any other
    server gets only what OpenAI accepts, and less where it refuses a parameter.

    A server that stays down raises `ModelUnavailableError`, and one without log-probabilities `ModelError`.

    Example:
        ```python
        model = OpenAICompatible("http://localhost:8000/v1", model="Qwen/Qwen3-8B")
        ```

    Args:
        base_url: The API's root, usually ending in `/v1`, or those of several replicas.
        model: The model's name. A server with only one model needs none.
        api_key: Sent as a bearer token. Without one, `OPENAI_API_KEY` goes to OpenAI's own API only.
        top_tokens: How many tokens to ask for: by default 100 where the server has no cap, and otherwise 20.
        server: What is behind a proxy that hides it, such as LiteLLM. `"openai"` keeps to what OpenAI accepts.
        prefill: Whether to write the start of the model's reply; by default wherever a probe finds that it works.
    """

    base_url: str | Sequence[str]
    model: str | None = None
    _: KW_ONLY

    api_key: str | SecretStr | None = None
    top_tokens: int | None = None
    server: Server | None = None
    prefill: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._serve_from(self.base_url)
        self.api_key = as_secret(self.api_key)
        if self.server not in (None, *get_args(Server)):
            raise ConfigurationError(f"server must be one of {get_args(Server)}; got {self.server!r}.")
        self._kind = ""
        self._dialect = Dialect.of(self._urls[0])
        self._token_ids: dict[str, list[int]] | None = None

    async def _recognise(self) -> RemoteBackend:
        cards = await self._ask_replicas(self._model_card)
        card = next(iter(cards.values()))
        known = self.server or card.get("owned_by") in _TOP_TOKENS
        match self.server if known else await own_protocol(self):
            case "tgi":
                settings = self._shared_settings
                if self.model not in (None, "tgi") and "owned_by" not in card:  # As TGI's own /v1 takes it.
                    settings["extra_body"] = {"adapter_id": self.model, **(self.extra_body or {})}
                return TGI(self.roots, top_tokens=self.top_tokens or TGI.top_tokens, **settings)
            case "ollama":
                return Ollama(self.model, self.roots, **self._shared_settings)
        return self

    async def _describe(self, url: str) -> tuple[ModelIdentity, int | None]:
        card = await self._model_card(url)
        self._kind = self.server or card.get("owned_by") or ""
        revision, slots = None, None
        if card.get("owned_by") == "llamacpp":
            # It names no quantisation, but the size of the weights tells them apart.
            revision = f"{card['meta']['size']} bytes" if card.get("meta") else None
            slots = (await self._look_up(url, "//props")).get("total_slots")
        elif card.get("root") not in (None, card["id"]):
            revision = card["root"]  # The weights behind a served name.
        cap = self.top_tokens or _TOP_TOKENS.get(self._kind, _USUAL_CAP)
        continues = self._kind in _TOP_TOKENS if self.prefill is None else self.prefill
        return ModelIdentity(name=card["id"], revision=revision, top_tokens=cap, continues=continues), slots

    def _needs_probes(self, identity: ModelIdentity) -> bool:
        """Neither a path nor a size tells a fine-tuned model from its parent."""
        return True

    async def _try_out(self, url: str, described: ModelIdentity) -> ModelIdentity:
        identity, self._token_ids = described, None
        if self._kind == "vllm":
            self._token_ids = {}
            try:
                await self._tokenize(url, described.name, "Hello")
            except RequestRefusedError:  # A proxy passes on only OpenAI's routes.
                self._token_ids = None
        if self._reader == 1:
            return identity
        if identity.continues and self.prefill is None and not await self._prefill_works(url, identity):
            identity = identity.model_copy(update={"continues": False})
        identity = await self._adapted(url, identity)
        needs_mask = identity.continues and self._kind in ("vllm", "sglang") and self._token_ids is None
        masks = needs_mask and await self._can_mask(url, identity)
        return identity.model_copy(update={"masks": masks, "exact": self._token_ids is not None})

    async def _adapted(self, url: str, identity: ModelIdentity) -> ModelIdentity:
        """Ask until the server accepts the request, and leaves room for a model that thinks first."""
        for _ in range(_MAX_ADAPTATIONS):
            try:
                choice, _usage = await self.limiter.send(
                    partial(self._chat, question=Question(identity, PROBES[0])), to=url
                )
            except RequestRefusedError as refusal:
                if not (adapted := self._dialect.adapted(refusal, identity.top_tokens or _USUAL_CAP)):
                    raise
                self._dialect, identity = adapted[0], identity.model_copy(update={"top_tokens": adapted[1]})
            else:
                self._dialect = self._dialect._replace(thinks=not identity.continues and starts_thinking(choice))
                break
        return identity

    async def _prefill_works(self, url: str, identity: ModelIdentity) -> bool:
        """Servers refuse a prefill, ignore it, or put it inside a think block that the template has opened."""
        identity = identity.model_copy(update={"top_tokens": 2})
        questions = [
            Question(identity, PROBES[0]),
            Question(identity, PROBES[-1]),
            Question(identity, PROBES[-1], reply=" a big"),
        ]
        try:
            (first, one), (_, other), (_, longer) = [
                await self.limiter.send(partial(self._chat, question=each), to=url) for each in questions
            ]
        except RequestRefusedError as refusal:
            return not re.search(r"prefill|continue|final message|assistant|template", str(refusal), re.IGNORECASE)
        if starts_thinking(first) or one != other == longer:
            return False
        if self._token_ids is not None:
            with suppress(RequestRefusedError, LookupError, TypeError):
                body = self._conversation(questions[0]) | {"model": identity.name, "return_token_strs": True}
                text = "".join((await self._look_up(url, "//tokenize", body))["token_strs"])
                return text.count("<think>") <= text.count("</think>")
        return True

    async def _model_card(self, url: str) -> dict[str, Any]:
        try:
            listing = await self._look_up(url, "/models")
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
            raise ConfigurationError(
                f"{url} has several models. Pass {argument('model')} as one of {list(cards)[:20]}."
            )
        return dict(cards.get(self.model, {"id": self.model}))

    def _conversation(self, question: Question) -> dict[str, Any]:
        prompt = question.prompt
        no_thinking = {"chat_template_kwargs": {"enable_thinking": False}} if self._kind in _TOP_TOKENS else {}
        if not question.model.continues:
            return {"messages": prompt.closed_messages} | no_thinking
        messages = [*prompt.messages, {"role": "assistant", "content": prompt.prefill + question.reply}]
        return {"messages": messages, "continue_final_message": True, "add_generation_prompt": False} | no_thinking

    async def _chat(self, url: str, question: Question) -> tuple[dict[str, Any], Usage]:
        model = question.model
        fields = self._dialect.fields(top_tokens=model.top_tokens, max_tokens=1 if model.continues else None)
        body = {"model": model.name} | fields | self._conversation(question)
        if question.mask:
            body |= (
                {"structured_outputs": {"regex": question.mask}} if self._kind == "vllm" else {"regex": question.mask}
            )
        elif (
            model.continues
            and (model.exact or model.reader == 1)
            and 1 < len(ids := await self._exact_ids(url, question)) <= _MAX_EXACT_TOKENS
        ):
            body["logprob_token_ids"] = ids
        if self._kind == "llamacpp" and model.continues:
            # It drops the logprobs when it generates part of a character. The bias leaves them raw.
            body["logit_bias"] = {"a": 100}
        return await self._complete(url, body)

    async def _complete(self, url: str, body: dict[str, Any]) -> tuple[dict[str, Any], Usage]:
        answer, _ = await self._post(url, "/chat/completions", {**body, **(self.extra_body or {})})
        match answer:
            case {"choices": [dict(choice), *_]}:
                counts = answer.get("usage") or {}
                return choice, Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)
        raise ModelError(f"{url} answered with no choices: {masked(repr(answer), self._key(url)):.200}")

    async def next_tokens(self, url: str, question: Question) -> Reply:
        choice, usage = await self._chat(url, question)
        positions = parse_logprobs(choice.get("logprobs"))
        if question.model.continues and (top := positions[0].top):
            return Reply([Position(top[0][0], top)], usage)
        return Reply(after_thinking(positions) if self._dialect.thinks else positions, usage)

    async def read_back(self, url: str, question: Question) -> list[tuple[int, float]]:
        if self._kind != "vllm":
            return []
        body = {"model": question.model.name, "max_tokens": 1, "prompt_logprobs": 0} | self._conversation(question)
        answer, _ = await self._post(url, "/chat/completions", {**body, **(self.extra_body or {})})
        tokens = [next(iter(each.values())) for each in answer.get("prompt_logprobs") or () if each]
        # Tokens may be decoded without their spaces, so the other characters are counted, back from the end.
        ends = [0, *(found.end() for found in re.finditer(r"\S", question.prompt.prefill))]
        read = [*accumulate(len("".join((each["decoded_token"] or "").split())) for each in tokens)]
        return [
            (ends[max(len(ends) - 1 - read[-1] + count, 0)], token["logprob"])
            for count, token in zip(read, tokens, strict=True)
        ]

    async def _write(self, url: str, question: Question, max_tokens: int) -> str:
        body = {"model": question.model.name, "messages": question.prompt.messages} | self._dialect.fields(
            max_tokens=max_tokens
        )
        return str((await self._complete(url, body))[0]["message"]["content"] or "")

    async def _exact_ids(self, url: str, question: Question) -> list[int]:
        """The tokens that could come next in some spelling of a label, where vLLM's tokenizer can be asked."""
        if self._token_ids is None:
            return []
        written = spelling_key(question.reply).lstrip("*`\"'")
        ids: set[int] = set()
        for label in question.labels:
            if spelling_key(label).startswith(written):
                for text in {lead + each for lead in ("", question.prompt.label_lead) for each in _cases(label)}:
                    tokenize = partial(self._tokenize, url, question.model.name, text)
                    tokens = self._token_ids.get(text) or await self.connection.work.join((url, text), tokenize)
                    ids.update(tokens[1:] if written else tokens[:1])
        return sorted(ids)

    async def _tokenize(self, url: str, model: str, text: str) -> list[int]:
        body = {"model": model, "prompt": text, "add_special_tokens": False}
        tokens: list[int] = (await self._look_up(url, "//tokenize", body))["tokens"]
        if self._token_ids is not None:
            self._token_ids[text] = tokens
        return tokens

    async def spells(self, label: str) -> bool:
        with suppress(RequestRefusedError):
            if self._kind == "llamacpp":
                tokens = await self.ask_any("//tokenize", {"content": label, "with_pieces": True})
                return all(isinstance(token["piece"], str) for token in tokens["tokens"])
        return await super().spells(label)

    def facts(self, identity: ModelIdentity) -> dict[str, str]:
        exact = {"Masking": "not needed, as it gives the labels' exact scores"} if self._token_ids is not None else {}
        return (
            super().facts(identity)
            | {
                "Server": self._kind if self._kind in _TOP_TOKENS else "OpenAI-compatible",
                "Chat template": "the server's",
            }
            | exact
        )

    def _key(self, url: str) -> SecretStr | None:
        own_key = os.environ.get("OPENAI_API_KEY") if url == "https://api.openai.com/v1" else None
        return as_secret(self.api_key or own_key)


def _cases(label: str) -> set[str]:
    return {label, label.lower(), label.title()}
