"""Finding out what kind of server is at an address, whichever class the user gave it to."""

import asyncio
from contextlib import suppress
from typing import Any

from langchain_bayespe.backends.remote.server import ServerBackend
from langchain_bayespe.errors import ModelError

# By a route at the root that only this kind of server has, and a key in its reply.
_MARKS = {"tgi": ("//info", "max_input_tokens"), "ollama": ("//api/version", "version")}
_PATIENCE = 3.0


async def own_protocol(server: ServerBackend) -> str | None:
    """`"tgi"` or `"ollama"` if a server that has answered on OpenAI's routes is one of them."""
    for kind, (route, key) in _MARKS.items():
        with suppress(ModelError, TimeoutError):  # Gateways answer unknown routes in all sorts of ways.
            async with asyncio.timeout(min(server.timeout, _PATIENCE)):
                reply: Any = await server.ask_any(route)
            if isinstance(reply, dict) and key in reply:
                return kind
    return None
