"""A stand-in for Text Generation Inference 3.3, over real HTTP on loopback.

Streaming and JSON grammars are left out, and of the `/v1` routes it only lists its model.
For benchmarks it runs as its own process:

    python -m tests.servers.tgi --latency 0.05 --slots 64 --failure-rate 0.2
"""

import asyncio
import heapq
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Self

from aiohttp import web

from tests.servers.generation import GenerationError, Grammar, ValidationError, check_length, check_parameters, generate
from tests.servers.models import Model, TemplateError

Body = dict[str, Any]

_ERRORS = {
    422: ("Input validation error", "validation"),
    424: ("Request failed during generation: Server error: CUDA out of memory", "generation"),
    429: ("Model is overloaded", "overloaded"),
    500: ("Incomplete generation", "incomplete_generation"),
}


@dataclass
class Exchange:
    """A request and its reply. `status` stays `None` after a reset or a stall."""

    path: str
    headers: Mapping[str, str]
    body: Body | None
    status: int | None = None
    reply: Any = None


class _WithHeaders(dict):
    headers: dict[str, str]


class _StatusError(Exception):
    """Ends a request with an error: in TGI's shape where it has one, or else in plain text like a proxy."""

    def __init__(self, status: int, reply: Any = None):
        if status in _ERRORS and reply is None:
            reply = dict(zip(("error", "error_type"), _ERRORS[status], strict=True))
        self.status, self.reply = status, reply or f"HTTP {status}"


@dataclass
class TGIStandIn:
    """Serves `model` at `url` while entered. Its fields may be changed while it runs.

    `faults` sees the body of each generation request and returns `None`, a status or (status, reply), "reset"
    to drop the connection, or "stall" to hold it until the client gives up. `peak_in_flight` counts
    generation requests, refused ones too. With `workers`, admitted requests queue for that many, which
    finish a request even if its client has left.
    """

    model: Model
    _: KW_ONLY
    max_top_n_tokens: int = 5
    max_input_tokens: int = 2048
    max_total_tokens: int | None = None
    max_concurrent_requests: int = 128
    latency: float = 0.0
    workers: int | None = None
    grammar: Grammar = "refused"
    bfloat16: bool = False
    pipeline_tag: str | None = "text-generation"
    faults: Callable[[Body], int | str | None] | None = None
    model_id: str = "stand-in/model"
    model_sha: str | None = "0123456789abcdef0123456789abcdef01234567"
    record: bool = True

    def __enter__(self) -> Self:
        self.requests: list[Exchange] = []
        self.peak_in_flight = self._in_flight = self.generated = 0
        self._free_at = [0.0] * (self.workers or 0)
        self._worker = ThreadPoolExecutor(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *exc_info: object) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._worker.shutdown(cancel_futures=True)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self) -> None:
        app = web.Application(client_max_size=2_000_000)
        app.add_routes(self._routes())
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    def _routes(self) -> list[web.RouteDef]:
        return [
            web.post("/", self._route(self._compat_generate)),
            web.post("/generate", self._route(self._generate)),
            web.post("/tokenize", self._route(self._tokenize)),
            web.post("/chat_tokenize", self._route(self._chat_tokenize)),
            web.get("/info", self._route(self._info)),
            web.get("/health", self._route(self._health)),
            web.get("/v1/models", self._route(self._models)),
        ]

    def _route(self, answer: Callable[[Any], Awaitable[Any]]) -> Callable[[web.Request], Awaitable[Any]]:
        async def handle(request: web.Request) -> web.Response:
            try:
                body = await request.json() if request.method == "POST" else None
            except ValueError:
                return web.Response(status=400, text="Failed to parse the request body as JSON")
            exchange = Exchange(request.path, request.headers, body)
            if self.record:
                self.requests.append(exchange)
            try:
                status, reply = 200, await answer(body)
            except _StatusError as error:
                status, reply = error.status, error.reply
            except ValidationError as error:
                status, reply = 422, {"error": f"Input validation error: {error}", "error_type": "validation"}
            except GenerationError:
                status, reply = (
                    424,
                    {"error": "Request failed during generation: Server error: ", "error_type": "generation"},
                )
            except TemplateError as error:
                status, reply = 422, {"error": f"Template error: {error}", "error_type": "template_error"}
            except ConnectionResetError:
                request.transport.abort()
                return web.Response()
            exchange.status, exchange.reply = status, reply
            if isinstance(reply, str):
                return web.Response(status=status, text=reply)
            return web.json_response(reply, status=status, headers=getattr(reply, "headers", None))

        return handle

    async def _compat_generate(self, body: Body) -> list[Body]:
        if body.get("stream"):
            raise _StatusError(501, "The stand-in does not stream")
        return [await self._generate(body, return_full_text=True)]

    async def _generate(self, body: Body, return_full_text: bool = False) -> Body:
        self._in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            if self._in_flight > self.max_concurrent_requests:
                raise _StatusError(429)
            await self._inject_fault(body)
            prompt, parameters = self._validate(body)
            await self._work()
            job = partial(generate, self.model, prompt, parameters, self.grammar, self.bfloat16)
            reply = _WithHeaders(await self._loop.run_in_executor(self._worker, job) if self.model.slow else job())
            reply.headers = {"x-prompt-tokens": str(len(prompt))}
        finally:
            self._in_flight -= 1
        if parameters.get("return_full_text", return_full_text):
            reply["generated_text"] = body["inputs"] + reply["generated_text"]
        return reply

    async def _work(self) -> None:
        self.generated += 1
        if self._free_at:
            done = max(self._loop.time(), self._free_at[0]) + self.latency
            heapq.heapreplace(self._free_at, done)
            await asyncio.sleep(done - self._loop.time())
        elif self.latency:
            await asyncio.sleep(self.latency)

    async def _inject_fault(self, body: Body) -> None:
        match self.faults and self.faults(body):
            case "reset":
                raise ConnectionResetError
            case "stall":
                await asyncio.Event().wait()
            case int(status):
                raise _StatusError(status)
            case (status, reply):
                raise _StatusError(status, reply)

    def _validate(self, body: Body) -> tuple[list[Any], Body]:
        inputs = _field(body, "inputs", str)
        parameters = {key: value for key, value in body.get("parameters", {}).items() if value is not None}
        check_parameters(parameters, self.max_top_n_tokens, self.grammar)
        if not inputs:
            raise ValidationError("`inputs` cannot be empty")
        prompt = self.model.encode(inputs, add_special_tokens=True)[-parameters.get("truncate", 0) :]
        parameters.setdefault("max_new_tokens", max(0, min(1024, self._total_tokens - len(prompt))))
        check_length(len(prompt), parameters["max_new_tokens"], self.max_input_tokens, self._total_tokens)
        return prompt, parameters

    @property
    def _total_tokens(self) -> int:
        return self.max_total_tokens or self.max_input_tokens + 1

    async def _tokenize(self, body: Body, add_special_tokens: bool = True) -> list[Body]:
        text = _field(body, "inputs", str)
        tokens = self.model.encode(text, add_special_tokens)
        offsets = self.model.offsets(text, add_special_tokens)
        byte = [0, *accumulate(len(character.encode(errors="replace")) for character in text)]
        return [
            {"id": self.model.describe(token)["id"], "text": text[start:stop], "start": byte[start], "stop": byte[stop]}
            for token, (start, stop) in zip(tokens, offsets, strict=True)
        ]

    async def _chat_tokenize(self, body: Body) -> Body:
        messages = _field(body, "messages", list)
        text = self.model.render(messages)
        # A final assistant message is continued, unless the template altered it: then a new turn starts.
        if messages and messages[-1]["role"] == "assistant" and (final := messages[-1]["content"]) in text:
            text = text[: text.rindex(final) + len(final)].rstrip()
        tokens = await self._tokenize({"inputs": text}, add_special_tokens=False)
        return {"tokenize_response": tokens, "templated_text": text}

    async def _info(self, _: None) -> Body:
        return {
            "model_id": self.model_id,
            "model_sha": self.model_sha,
            "model_pipeline_tag": self.pipeline_tag,
            "max_concurrent_requests": self.max_concurrent_requests,
            "max_best_of": 2,
            "max_stop_sequences": 4,
            "max_input_tokens": self.max_input_tokens,
            "max_total_tokens": self._total_tokens,
            "validation_workers": 2,
            "max_client_batch_size": 4,
            "router": "text-generation-router",
            "version": "3.3.5",
            "sha": None,
            "docker_label": None,
        }

    async def _models(self, _: None) -> Body:
        card = {"id": self.model_id, "object": "model", "created": 0, "owned_by": self.model_id}
        return {"object": "list", "data": [card]}

    async def _health(self, _: None) -> str:
        return ""


def _field(body: Body, name: str, kind: type) -> Any:
    if not isinstance(body.get(name), kind):
        raise _StatusError(422, f"Failed to deserialize the JSON body into the target type: field `{name}`")
    return body[name]


if __name__ == "__main__":
    from tests.servers.load import serve

    serve(TGIStandIn)
