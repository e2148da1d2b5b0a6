"""Gathers concurrent calls on the event loop, and runs the engine on one thread beside it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.local.query import Outcomes, Request
from langchain_bayespe.backends.reading import Reading
from langchain_bayespe.prompts.prompt import Prompt

if TYPE_CHECKING:
    from langchain_bayespe.backends.local.engine import Engine


class Batcher:
    """Offers the engine everything that is waiting, one short forward pass at a time."""

    def __init__(self, start_engine: Callable[[], "Engine"]) -> None:
        self._start_engine = start_engine
        self._engine: Engine | None = None
        # Never the main thread: OpenMP hangs after a fork on a thread that had used it before.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="bayespe-model")
        self._waiting: dict[Request, asyncio.Future[Reading]] = {}
        self._server: asyncio.Task[None] | None = None

    async def identify(self) -> ModelIdentity:
        if self._engine is not None:  # No need to queue behind a pass.
            return self._engine.identity
        return (await asyncio.wrap_future(self._thread.submit(self._started_engine))).identity

    async def read(self, prompt: Prompt, labels: tuple[str, ...]) -> Reading:
        request = Request(prompt, labels)
        reading: asyncio.Future[Reading] = asyncio.get_running_loop().create_future()
        self._waiting[request] = reading
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())
        try:
            return await reading
        finally:
            del self._waiting[request]

    async def write(self, request: str, max_tokens: int) -> str:
        return await asyncio.wrap_future(self._thread.submit(lambda: self._started_engine().write(request, max_tokens)))

    async def _serve(self) -> None:
        while requests := [request for request, reading in self._waiting.items() if not reading.done()]:
            try:
                outcomes = await asyncio.wrap_future(self._thread.submit(self._step, requests))
            except Exception as error:
                outcomes = dict.fromkeys(requests, error)
            for request, outcome in outcomes.items():
                reading = self._waiting.get(request)
                if reading is None or reading.done():
                    continue
                if isinstance(outcome, Exception):
                    reading.set_exception(outcome)
                else:
                    reading.set_result(outcome)

    def _step(self, requests: list[Request]) -> Outcomes:
        return self._started_engine().step(requests)

    def _started_engine(self) -> "Engine":
        self._engine = self._engine or self._start_engine()
        return self._engine
