"""Checks that what a server listed is a distribution over tokens."""

import math
from typing import NamedTuple

from langchain_bayespe.errors import ModelError

# Servers write zero probability as -9999, -3.4e38 or -Infinity.
_ZERO = -700.0
# Log-probabilities in 16 bits sum to 1 only roughly.
_ROUNDING = 0.05


class Position(NamedTuple):
    """One place in a reply, as a server reported it."""

    token: str
    top: list[tuple[str, float | None]]
    """The likeliest tokens, with their log-probabilities."""


def probabilities(position: Position, *, first: bool) -> list[tuple[str, float]]:
    """Each listed token's probability, likeliest first.

    `first` marks the reply's first position, where no real model is entirely certain.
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
    if first and len(listed) == 1 and total > 0.99:
        raise ModelError(
            f"The model listed only {listed[0][0]!r}, at probability 1, which says nothing of its confidence. "
            "Turn off top-k, top-p and grammars on the server, or sample with ChatModel(llm, samples=10)."
        )
    return sorted(((text, value / max(total, 1.0)) for text, value in listed), key=lambda pair: -pair[1])
