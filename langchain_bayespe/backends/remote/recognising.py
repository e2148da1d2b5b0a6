"""Finding out what kind of server is at an address, whichever class the user gave it to."""

from typing import Any, Literal

from langchain_bayespe.backends.remote.server import ServerBackend
from langchain_bayespe.errors import ModelError, TransientError

Protocol = Literal["tgi", "ollama", "other", "unanswered"]

# By a route at the root that only this kind of server has, and a key in its reply.
_MARKS: dict[Protocol, tuple[str, str]] = {
    "tgi": ("//info", "max_input_tokens"),
    "ollama": ("//api/version", "version"),
}


async def own_protocol(server: ServerBackend) -> Protocol:
    """Which server is behind OpenAI's routes. Gateways answer unknown routes in all sorts of ways, or not at all."""
    found: Protocol = "other"
    for kind, (route, key) in _MARKS.items():
        try:
            reply: Any = await server.ask_briefly(route)
        except TransientError:
            found = "unanswered"
        except ModelError:
            pass
        else:
            if isinstance(reply, dict) and key in reply:
                return kind
    return found
