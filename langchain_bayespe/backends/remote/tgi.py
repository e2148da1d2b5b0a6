"""Text Generation Inference."""

import asyncio
import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import SecretStr

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Usage
from langchain_bayespe.backends.remote.base import RemoteBackend
from langchain_bayespe.backends.remote.http import as_secret
from langchain_bayespe.backends.remote.own_template import find_template
from langchain_bayespe.backends.remote.server import ServerBackend, is_not_found, others_may_answer
from langchain_bayespe.backends.remote.tokens import Position, Question, Reply
from langchain_bayespe.backends.template import ChatTemplate, learn_template
from langchain_bayespe.errors import ConfigurationError, ModelError, RequestRefusedError, argument

_HUGGING_FACE_HOST = re.compile(r"(.+\.)?(huggingface\.co|endpoints\.huggingface\.cloud)")
_CAP_IN_REFUSAL = re.compile(r"`top_n_tokens` must be >= 0 and <= (\d+)")
_CHAT_MARKERS = (
    *("<|im_start|>", "<|start_header_id|>", "<|start_of_role|>", "<start_of_turn>", "<|start|>", "<|user|>", "[INST]"),
    *("<|USER_TOKEN|>", "<\uff5cUser\uff5c>"),
)
_NO_TEMPLATE = (ChatTemplate.plain(1).openings, ChatTemplate.plain(3).openings)
_ENOUGH_TOP_TOKENS = 20
_ENOUGH_INPUT_TOKENS = 2048


@dataclass(eq=False, repr=False)
class TGI(ServerBackend):
    """A Text Generation Inference server.

    Each prompt costs one generated token, and one more where the cap on top tokens hides labels. The chat template,
    the cap and the capacity come from the server on first use. One that turns out to be vLLM is asked as that.

    A server that stays down raises `ModelUnavailableError`, and an overlong prompt `InputTooLongError`.

    Example:
        ```python
        model = TGI("http://localhost:8080", timeout=10)
        ```

    Args:
        url: The server, or several replicas of it.
        token: Sent as a bearer token. Without one, your Hugging Face login goes to Hugging Face's hosts only.
        top_tokens: How many tokens to ask for, if the server's cap allows.
        chat_template: Jinja or its file, where neither the server nor the model's repository has one. `False` for a
            base model.
    """

    url: str | Sequence[str]
    _: KW_ONLY

    token: str | SecretStr | None = None
    top_tokens: int = 64
    chat_template: str | Path | Literal[False] | None = None
    max_input_tokens: int | None = field(default=None, init=False)
    """The server's limit on a prompt, once known."""

    _SLOTS_OPTION = "--max-concurrent-requests"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._serve_from(self.url)
        self.token = as_secret(self.token)
        if not (isinstance(self.chat_template, str | Path | None) or self.chat_template is False):
            raise ConfigurationError(f"chat_template must be Jinja, its file or False; got {self.chat_template!r}.")
        self._template_source = ""

    async def _recognise(self) -> RemoteBackend:
        from langchain_bayespe.backends.remote.openai import OpenAICompatible

        try:
            await self.ask_any("//info")
        except ModelError as error:
            if not is_not_found(error):
                raise
            return await OpenAICompatible([f"{root}/v1" for root in self.roots], **self._shared_settings).resolve()
        return self

    async def _describe(self, url: str) -> tuple[ModelIdentity, int | None]:
        info = await self._look_up(url, "//info")
        self.max_input_tokens = info["max_input_tokens"]
        continues = info.get("model_pipeline_tag") != "text2text-generation"
        identity = ModelIdentity(name=info["model_id"], revision=info.get("model_sha"), continues=continues)
        return identity, info["max_concurrent_requests"]

    async def _try_out(self, url: str, described: ModelIdentity) -> ModelIdentity:
        cap, prefill = await self._find_cap(url)
        found: dict[str, Any] = {"top_tokens": cap, "template": await self._find_template(url, described)}
        if self._reader > 1:
            # An encoder-decoder's tokenizer ends the text, and all that its decoder has read is its start token.
            stops = [token["stop"] for token in await self._look_up(url, "//tokenize", {"inputs": "Hello"})]
            ends_the_text = any(stops) and stops[-1] == 0
            found["continues"] = described.continues and not ends_the_text and (not prefill or "Hello" in prefill)
            bare = described.model_copy(update=found | {"template": _NO_TEMPLATE})
            found["masks"] = await self._can_mask(url, bare)
        return described.model_copy(update=found)

    async def _find_cap(self, url: str) -> tuple[int, str]:
        """The cap, which the server tells only when refusing a request above it, and the text of a reply's prefill."""

        async def hello(count: int) -> tuple[int, str]:
            parameters = {"details": True, "decoder_input_details": True, "max_new_tokens": 1, "top_n_tokens": count}
            output, _ = await self.limiter.send(partial(self._generate, text="Hello", parameters=parameters), to=url)
            return count, "".join(token["text"] for token in (output.get("details") or {}).get("prefill") or ())

        try:
            return await hello(self.top_tokens)
        except RequestRefusedError as refusal:
            if not (match := _CAP_IN_REFUSAL.search(str(refusal))):
                raise
            if int(match[1]) < 2:
                raise ModelError(f"{url} lists too few tokens. Start it with --max-top-n-tokens 20.") from None
            return await hello(int(match[1]))

    async def _find_template(self, url: str, described: ModelIdentity) -> tuple[tuple[str, ...], ...]:
        """Empty for a chat model whose template is not to be had."""
        self._template_source = "none, as for a base model"
        if self.chat_template is False:
            return _NO_TEMPLATE
        if self.chat_template is None:
            try:
                template = await learn_template(partial(self._servers_template, url))
                self._template_source = "the server's"
                return template
            except RequestRefusedError as refusal:
                if "template_error" not in str(refusal) or "not found" not in str(refusal).lower():
                    raise
            if self._reader == 1:
                return _NO_TEMPLATE
        # TGI doesn't read chat_template.jinja, where transformers now saves it.
        if own := await asyncio.to_thread(find_template, self.chat_template, described.name, described.revision):
            self._template_source = "the one given" if self.chat_template else "from the model's repository"
            if "eos_token" in own.source:
                tokens = await self._look_up(url, "//tokenize", {"inputs": own.eos_token})
                if own.eos_token not in (token["text"].strip() for token in tokens):
                    raise ConfigurationError(
                        f"The chat template uses eos_token, which is not {own.eos_token!r} for {described.name}, and "
                        "its repository doesn't tell. Write the token itself into the template."
                    )
            return await learn_template(lambda turns: asyncio.to_thread(own.learn, turns))
        tokens = await self._look_up(url, "//tokenize", {"inputs": " ".join(_CHAT_MARKERS)})
        return () if any(token["text"].strip() in _CHAT_MARKERS for token in tokens) else _NO_TEMPLATE

    async def _servers_template(self, url: str, turns: int) -> ChatTemplate:
        chat = {"model": "tgi", "messages": ChatTemplate.probe(turns)}
        text = (await self._look_up(url, "//chat_tokenize", chat))["templated_text"]
        first, second, *_ = await self._look_up(url, "//tokenize", {"inputs": text})
        if first["id"] == second["id"]:
            # /generate adds the BOS that the template has already written.
            text = re.sub(r"^(<[^<>]+>|\[[^\[\]]+\])", "", text)
        return ChatTemplate.learn(text, turns)

    def _templated(self, question: Question) -> str:
        if not question.model.template:
            raise ConfigurationError(
                f"{question.model.name} knows chat markers, but neither the server nor its repository gives its chat "
                f"template; TGI doesn't read chat_template.jinja. Give that file as {argument('chat_template')}, or "
                f"{argument('chat_template', False)} if it is a base model."
            )
        return (
            ChatTemplate.kept(question.model.template, len(question.prompt.turns)).fill(question.prompt)
            + question.reply
        )

    async def next_tokens(self, url: str, question: Question) -> Reply:
        parameters: dict[str, Any] = {"details": True, "max_new_tokens": 1, "top_n_tokens": question.model.top_tokens}
        if question.mask:
            parameters["grammar"] = {"type": "regex", "value": question.mask}
        output, headers = await self._generate(url, self._templated(question), parameters)
        try:
            [top, *_] = (output.get("details") or {}).get("top_tokens") or [[]]
            # SentencePiece's lone space arrives as no text at all.
            position = Position(output["generated_text"], [(token["text"] or " ", token["logprob"]) for token in top])
            return Reply([position], Usage(int(headers.get("x-prompt-tokens", 0)), 1))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise _not_tgi(url) from error

    async def read_back(self, url: str, question: Question) -> list[tuple[int, float]]:
        text, parameters = (
            self._templated(question),
            {"details": True, "decoder_input_details": True, "max_new_tokens": 1},
        )
        output, _ = await self._generate(url, text, parameters)
        if not (prefill := (output.get("details") or {}).get("prefill")):
            return []
        # Decoded alone, tokens lose spaces and parts of characters, so their places are asked for. They are in bytes.
        placed, _ = await self._post(url, "//tokenize", {"inputs": text})
        reply = question.prompt.prefill
        stops = [*accumulate((len(each.encode()) for each in reply), initial=len(text.encode()) - len(reply.encode()))]
        pairs = zip(reversed(placed), reversed(prefill), strict=False)
        return [(bisect_left(stops, place["stop"]), token["logprob"] or 0.0) for place, token in pairs][::-1]

    async def _ping(self, url: str) -> object:
        return await others_may_answer(partial(self._generate, text="Hello", parameters={"max_new_tokens": 1}), url)

    async def _write(self, url: str, question: Question, max_tokens: int) -> str:
        return str(
            (await self._generate(url, self._templated(question), {"max_new_tokens": max_tokens}))[0]["generated_text"]
        )

    async def _generate(
        self, url: str, text: str, parameters: dict[str, Any]
    ) -> tuple[dict[str, Any], Mapping[str, str]]:
        body = {"inputs": text, "parameters": {**self.extra_body, **parameters} if self.extra_body else parameters}
        reply, headers = await self._post(url, "//generate", body)
        match reply:
            case ({"generated_text": str()} as output) | [{"generated_text": str()} as output]:
                return output, headers
        raise _not_tgi(url)

    async def spells(self, label: str) -> bool:
        spans = [(token["start"], token["stop"]) for token in await self.ask_any("//tokenize", {"inputs": f'"{label}'})]
        # The tokens that make up one character all claim its span.
        spans = [(start, stop) for start, stop in spans if stop > 1]
        return bool(spans) and all(before[1] <= after[0] for before, after in pairwise(spans))

    def facts(self, identity: ModelIdentity) -> dict[str, str]:
        own = {"Chat template": self._template_source, "Input limit": f"{self.max_input_tokens} tokens"}
        ignored = (
            {}
            if identity.masks
            else {"Masking": "doesn't work: the server refuses a grammar, or ignores it in its top tokens"}
        )
        return super().facts(identity) | own | ignored

    def advice(self, identity: ModelIdentity) -> list[str]:
        advice = []
        if (identity.top_tokens or 0) < _ENOUGH_TOP_TOKENS:
            loss = "cost a second request" if identity.masks else "can only be bounded"
            advice.append(f"Unlisted labels {loss}. Start TGI with --max-top-n-tokens {_ENOUGH_TOP_TOKENS}.")
        if (self.max_input_tokens or 0) < _ENOUGH_INPUT_TOKENS:
            advice.append("Long texts and examples won't fit. Raise --max-input-tokens if the model allows.")
        return advice + super().advice(identity)

    def _key(self, url: str) -> SecretStr | None:
        return as_secret(self.token or _login_for(url))


def _not_tgi(url: str) -> ModelError:
    return ModelError(f"{url} did not answer as TGI does. Check the URL.")


@cache
def _login_for(url: str) -> str | None:
    from huggingface_hub import get_token

    parts = urlsplit(url)
    trusted = parts.scheme == "https" and _HUGGING_FACE_HOST.fullmatch(parts.hostname or "")
    return get_token() if trusted else None
