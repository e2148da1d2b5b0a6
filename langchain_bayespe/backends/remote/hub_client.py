"""huggingface_hub's client, as the writer of TGI's requests."""

from collections.abc import Hashable
from typing import Any

from huggingface_hub import AsyncInferenceClient


class _WrittenError(Exception):
    """Carries a request out of the client before it is sent."""


class _Writer(AsyncInferenceClient):
    async def _inner_post(self, request_parameters: Any, *, stream: bool = False) -> Any:
        raise _WrittenError(request_parameters.json)


_WRITER = _Writer(token="unused")  # Any token stops the search for a login.
_BODIES: dict[Hashable, dict[str, Any]] = {}


async def generation_request(url: str, text: str, **parameters: Any) -> dict[str, Any]:
    """The body that the client would post.

    Its own transport sends the user's login to any URL, sends loopback traffic through HTTP_PROXY and
    refuses local servers in offline mode. That and its parsing of replies are too slow to fill a GPU server.
    """
    key = tuple(parameters.items())
    if key not in _BODIES:
        try:
            await _WRITER.text_generation(text, model=url, **parameters)
        except _WrittenError as written:
            _BODIES[key] = written.args[0] | {"inputs": ""}
    return _BODIES[key] | {"inputs": text}
