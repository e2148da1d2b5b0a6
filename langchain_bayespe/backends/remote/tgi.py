"""Text Generation Inference."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.remote.http import as_secret, request_json
from langchain_bayespe.backends.remote.server import ServerBackend
from langchain_bayespe.backends.remote.tokens import Position
from langchain_bayespe.backends.template import ChatTemplate
from langchain_bayespe.errors import ModelError, RequestRefusedError
from langchain_bayespe.prompts.prompt import Prompt

_HUGGING_FACE_HOST = re.compile(r"(.+\.)?(huggingface\.co|endpoints\.huggingface\.cloud)")
_CAP_IN_REFUSAL = re.compile(r"`top_n_tokens` must be >= 0 and <= (\d+)")
_ENOUGH_TOP_TOKENS = 20
_ENOUGH_INPUT_TOKENS = 2048


@dataclass(eq=False, repr=False)
class TGI(ServerBackend):
    """A Text Generation Inference server.

    Each prompt costs one generated token. The chat template, the top-token cap and the capacity come
    from the server on first use.

    Example:
        ```python
        model = TGI("http://localhost:8080", timeout=10)
        ```

    A server that stays down raises `ModelUnavailableError`, and an overlong prompt `InputTooLongError`.
    """

    url: str | Sequence[str]
    """The server, or several replicas of it."""

    _: KW_ONLY

    token: str | SecretStr | None = None
    """Sent as a bearer token. Without one, your Hugging Face login goes to Hugging Face's hosts only."""

    top_tokens: int = 64
    """How many tokens to ask for, if the server's cap allows."""

    max_input_tokens: int | None = field(default=None, init=False)
    """The server's limit on a prompt, once known."""

    _SLOTS_OPTION = "--max-concurrent-requests"
    _cap: int = field(default=0, init=False)
    _templates: dict[int, ChatTemplate] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._serve_from(self.url)
        self.token = as_secret(self.token)

    async def _inspect(self, url: str) -> tuple[ModelIdentity, int | None]:
        info = await request_json(f"{url}/info", self._key(url))
        cap = await self._find_cap(url)
        self._cap, self.max_input_tokens, self._templates = cap, info["max_input_tokens"], {}
        identity = ModelIdentity(
            name=info["model_id"],
            revision=info.get("model_sha"),
            top_tokens=cap,
            probes=() if info.get("model_sha") else await self._probes(url),
            continues=info.get("model_pipeline_tag") != "text2text-generation",
        )
        return identity, info["max_concurrent_requests"]

    async def _next_tokens(self, url: str, prompt: Prompt, reply: str, labels: tuple[str, ...]) -> list[Position]:
        return await self._top_tokens(url, await self._templated(url, prompt) + reply, self._cap)

    async def _write(self, url: str, request: str, max_tokens: int) -> str:
        text = await self._templated(url, Prompt((request,), ""))
        return str((await self._generate(url, text, max_new_tokens=max_tokens))["generated_text"])

    def facts(self) -> dict[str, str]:
        return {"Input limit": f"{self.max_input_tokens} tokens"} | super().facts()

    def advice(self, identity: ModelIdentity) -> list[str]:
        advice = []
        if (identity.top_tokens or 0) < _ENOUGH_TOP_TOKENS:
            advice.append(f"Unlisted labels can only be bounded. Start TGI with --max-top-n-tokens {self.top_tokens}.")
        if (self.max_input_tokens or 0) < _ENOUGH_INPUT_TOKENS:
            advice.append("Long texts and examples won't fit. Raise --max-input-tokens if the model allows.")
        return advice + super().advice(identity)

    async def _templated(self, url: str, prompt: Prompt) -> str:
        turns = len(prompt.turns)
        template = self._templates.get(turns) or await self.connection.work.join(
            (url, turns), lambda: self._learn_template(url, turns)
        )
        return template.fill(prompt)

    async def spells(self, label: str) -> bool:
        if label.isascii():
            return True
        async with self._replica() as url:
            spans = [(token["start"], token["stop"]) for token in await self._tokenize(url, f'"{label}')]
        # The tokens that make up one character all claim its span.
        spans = [(start, stop) for start, stop in spans if stop > 1]
        return bool(spans) and all(before[1] <= after[0] for before, after in pairwise(spans))

    async def _generate(self, url: str, text: str, **parameters: Any) -> dict[str, Any]:
        from langchain_bayespe.backends.remote.hub_client import generation_request

        route = f"{url}/generate"
        match await request_json(route, self._key(url), await generation_request(route, text, **parameters)):
            case ({"generated_text": str()} as output) | [{"generated_text": str()} as output]:
                return dict(output)
        raise _not_tgi(url)

    async def _top_tokens(self, url: str, text: str, count: int) -> list[Position]:
        output = await self._generate(url, text, details=True, max_new_tokens=1, top_n_tokens=count)
        try:
            [top, *_] = (output.get("details") or {}).get("top_tokens") or [[]]
            # SentencePiece's lone space arrives as no text at all.
            return [Position(output["generated_text"], [(token["text"] or " ", token["logprob"]) for token in top])]
        except (LookupError, TypeError, AttributeError) as error:
            raise _not_tgi(url) from error

    async def _find_cap(self, url: str) -> int:
        """The server tells its cap only when refusing a request above it."""
        try:
            await self._top_tokens(url, "Hello", self.top_tokens)
        except RequestRefusedError as refusal:
            if not (match := _CAP_IN_REFUSAL.search(str(refusal))):
                raise
            if int(match[1]) < 2:
                raise ModelError(f"{url} lists too few tokens. Start it with --max-top-n-tokens 20.") from None
            return int(match[1])
        return self.top_tokens

    async def _learn_template(self, url: str, turns: int) -> ChatTemplate:
        try:
            chat = {"model": "tgi", "messages": ChatTemplate.probe(turns)}
            text = (await request_json(f"{url}/chat_tokenize", self._key(url), chat))["templated_text"]
        except RequestRefusedError as refusal:
            if "template_error" not in str(refusal) or "not found" not in str(refusal).lower():
                raise
            template = ChatTemplate.plain(turns)
        else:
            first, second, *_ = await self._tokenize(url, text)
            if first["id"] == second["id"]:
                # /generate adds the BOS that the template has already written.
                text = re.sub(r"^(<[^<>]+>|\[[^\[\]]+\])", "", text)
            template = ChatTemplate.learn(text, turns)
        self._templates[turns] = template
        return template

    async def _tokenize(self, url: str, text: str) -> list[dict[str, Any]]:
        return list(await request_json(f"{url}/tokenize", self._key(url), {"inputs": text}))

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
