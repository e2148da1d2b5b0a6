"""huggingface_hub's client, sending over our connections."""

from typing import Any

from huggingface_hub import AsyncInferenceClient
from pydantic import SecretStr

from langchain_bayespe.backends.http import request


class HubClient(AsyncInferenceClient):
    """Builds TGI's requests and parses its replies.

    The stock transport sends the user's login to any URL, sends loopback traffic through HTTP_PROXY,
    refuses local servers in offline mode, and is too slow to fill a GPU server.
    """

    def __init__(self, key: SecretStr | None) -> None:
        super().__init__(token="unused")  # Any token stops the search for a login.
        self._key = key

    async def _inner_post(self, request_parameters: Any, *, stream: bool = False) -> Any:
        return await request(request_parameters.url, self._key, request_parameters.json)
