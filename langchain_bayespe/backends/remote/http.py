"""HTTP for the server back ends: one connection pool, and one reading of failures."""

import json
import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from langchain_bayespe.errors import (
    BayesPEError,
    ConfigurationError,
    InputTooLongError,
    ModelError,
    RequestRefusedError,
    TransientError,
    argument,
)
from langchain_bayespe.running import loop

if TYPE_CHECKING:
    import aiohttp

_TOO_LONG = re.compile(
    r"must have less than|`inputs` tokens \+|context (length|size|window)|maximum model length|too long",
    re.IGNORECASE,
)
_SPENT = re.compile(
    r"insufficient_quota|insufficient (credits|balance)|budget has been exceeded|credit balance", re.IGNORECASE
)
# A header as short as "600" is no key, and masking it would garble the message.
_LONGEST_HARMLESS = 3
_sessions: "loop.PerProcess[aiohttp.ClientSession]" = loop.PerProcess()


def checked_url(url: str) -> str:
    """The URL without a final slash, if requests can safely go to it."""
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query:
        raise ConfigurationError(f"The server's URL holds credentials or a query. Give the key as {_key_argument()}.")
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ConfigurationError("The server's URL must look like http://localhost:8080.")
    return url.rstrip("/")


def as_secret(key: str | SecretStr | None) -> SecretStr | None:
    """The key in a form that no repr shows, without the newline that a key file ends in."""
    text = key.get_secret_value() if isinstance(key, SecretStr) else key
    if text and not text.strip().isprintable():
        raise ConfigurationError("The key holds a line break or another control character. Copy it again.")
    return SecretStr(text.strip()) if text else None


def masked(text: str, key: SecretStr | None) -> str:
    """What a server said, without the key if it quoted it."""
    return text.replace(key.get_secret_value(), "***") if key and key.get_secret_value() else text


def failure(source: str, status: int, body: str, headers: Mapping[str, str]) -> BayesPEError:
    """The error that an HTTP status stands for."""
    said = f"{source} answered {status}: {body.strip()[:500]}"
    if _SPENT.search(body):
        return RequestRefusedError(f"{said} Its quota or credit is spent, so trying again won't help.", status)
    if status in (408, 424, 429) or (status >= 500 and status != 501):
        wait = str(headers.get("retry-after", ""))
        return TransientError(said, busy=status == 429, wait=float(wait) if wait.isdigit() else 0.0)
    if status == 413 or _TOO_LONG.search(body):
        return InputTooLongError(f"The prompt is too long for the model; shorten or split the input. {said}")
    if "logprobs" in body and status == 403:
        remedy = "Use a model or a plan that gives them, or sample with ChatModel(llm, samples=10)."
        return RequestRefusedError(f"{said} It doesn't allow log-probabilities. {remedy}", status)
    if status in (401, 403):
        return RequestRefusedError(
            f"{source} answered {status}. Give a key that it accepts, as {_key_argument()}.", status
        )
    if status == 404:
        said += " Check the model's name and the URL, which usually ends in /v1 for an OpenAI-style server."
    return RequestRefusedError(said, status)


async def request_json(url: str, headers: Mapping[str, SecretStr], body: Any = None) -> tuple[Any, Mapping[str, str]]:
    """POST the body as JSON, or GET when there is none. Returns the parsed reply and its headers."""
    import aiohttp

    try:
        async with _sessions.get(_session).request(
            "GET" if body is None else "POST",
            url,
            json=body,
            headers={name: value.get_secret_value() for name, value in headers.items()},
            proxy=_proxy(url),
            allow_redirects=False,
        ) as response:
            content = await response.read()
    except aiohttp.ClientError as error:
        unreachable = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        # The cause's repr holds the request's headers.
        raise TransientError(f"{url} could not be reached: {error}", unreachable=unreachable) from None
    if response.status >= 300:
        said = content.decode(errors="replace")
        for secret in (value.get_secret_value().removeprefix("Bearer ") for value in headers.values()):
            said = (
                re.sub(rf"(?<![a-zA-Z]){re.escape(secret)}(?![a-zA-Z])", "***", said)
                if len(secret) > _LONGEST_HARMLESS
                else said
            )
        raise failure(url, response.status, said, response.headers)
    try:
        return json.loads(content), response.headers
    except ValueError:
        raise ModelError(f"{url} did not answer in JSON. Check that the URL is the model server's.") from None


def _session() -> "aiohttp.ClientSession":
    import aiohttp

    # Limits and timeouts belong to the limiter that every request passes.
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=5),
        cookie_jar=aiohttp.DummyCookieJar(),
    )
    loop.at_exit(session.close)
    return session


@cache
def _proxy(url: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    host = parts.hostname or ""
    on_this_machine = re.fullmatch(r"localhost|127[\d.]+|::1|0\.0\.0\.0", host)
    return None if on_this_machine or proxy_bypass(host) else getproxies().get(parts.scheme)


def _key_argument() -> str:
    return " or ".join(dict.fromkeys(map(argument, ("api_key", "token"))))
