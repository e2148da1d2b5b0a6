"""What a server is asked and what it lists, with the checks that the list is a distribution over tokens."""

import math
from typing import NamedTuple

from langchain_bayespe.backends.identity import ModelIdentity
from langchain_bayespe.backends.reading import Usage
from langchain_bayespe.errors import ModelError
from langchain_bayespe.prompts.prompt import Prompt

# Servers write zero probability as -9999, -3.4e38 or -Infinity.
_ZERO = -700.0
# Log-probabilities in 16 bits sum to 1 only roughly.
_ROUNDING = 0.05

# Byte-level BPE writes the bytes that don't print as characters from U+0100 on: a space is U+0120, a newline U+010A.
_BYTES = dict(enumerate((*range(33), *range(127, 161), 173), start=0x100))
_RAW_MARKS = {"\u0120", "\u010a", "\u2581"}


class Position(NamedTuple):
    """One place in a reply, as a server reported it."""

    token: str
    top: list[tuple[str, float | None]]
    """The likeliest tokens, with their log-probabilities."""


class Question(NamedTuple):
    """One request for the next tokens."""

    model: ModelIdentity
    """Says how to ask."""

    prompt: Prompt
    labels: tuple[str, ...] = ()

    reply: str = ""
    """What follows the prefill already."""

    mask: str | None = None
    """A regular expression that the reply must go on to match."""


class Reply(NamedTuple):
    positions: list[Position]
    usage: Usage = Usage()


def probabilities(position: Position, *, first: bool, raw: bool = True) -> list[tuple[str, float]]:
    """Each listed token's probability, likeliest first.

    `first` marks a position where a lone token at probability 1 would show that sampling settings are at work.
    With `raw`, tokens that come in a tokenizer's own notation are turned into text.
    """
    numbers = [
        (text, value) for text, value in position.top if isinstance(value, int | float) and not math.isnan(value)
    ]
    listed = [(text, math.exp(min(value, 1.0))) for text, value in numbers if value > _ZERO]
    total = sum(probability for _, probability in listed)
    # null is how JSON writes both NaN and minus infinity; only the second leaves the rest summing to 1.
    if len(numbers) < len(position.top) and total < 0.99:
        raise ModelError(
            f"The model's log-probabilities are null or NaN: {position.top[:5]}. "
            "That usually means overflow; serve it in bfloat16 or float32."
        )
    if not listed:
        raise ModelError(
            "The model listed no top tokens. Use a server build that returns log-probabilities, "
            "or sample instead with ChatModel(llm, samples=10)."
        )
    if total > 1 + _ROUNDING:
        raise ModelError(
            f"The model's scores are not log-probabilities: {position.top[:5]}. "
            "On vLLM, set --logprobs-mode raw_logprobs."
        )
    if first and len(listed) == 1 and total >= 1:
        raise ModelError(
            f"The model listed only {listed[0][0]!r}, at probability 1, which says nothing of its confidence. "
            "Turn off top-k, top-p and grammars on the server, or sample with ChatModel(llm, samples=10)."
        )
    listed = _decoded(listed) if raw else listed
    return sorted(((text, value / max(total, 1.0)) for text, value in listed), key=lambda pair: -pair[1])


def _decoded(listed: list[tuple[str, float]]) -> list[tuple[str, float]]:
    marks = "".join(text[:1] for text, _ in listed)
    if not _RAW_MARKS.intersection(marks):
        return listed
    if "\u2581" in marks:  # SentencePiece
        return [(text.replace("\u2581", " ").replace("<0x0A>", "\n"), value) for text, value in listed]
    return [
        (text.translate(_BYTES).encode("latin-1", "replace").decode(errors="replace"), value) for text, value in listed
    ]
