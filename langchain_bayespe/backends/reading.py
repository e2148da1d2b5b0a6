"""What a back end answers."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

# Less than this on all labels together, under every prompt asked, is not an answer.
READABLE_MASS = 0.01


class Usage(NamedTuple):
    """Tokens, as the model counted them."""

    input_tokens: int = 0
    output_tokens: int = 0

    def plus(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


@dataclass(frozen=True, slots=True)
class Reading:
    """What one prompt says about one input."""

    scores: tuple[float, ...]
    """A finite natural-log probability for each label, not renormalised."""

    mass: float
    """The probability that the model was seen to put on any label."""

    said: str
    """The model's likeliest reply, as far as it was read, to show when it names no label."""

    calls: int = 1
    """The requests that it took."""

    said_probability: float = 0.0
    """The probability of `said`, from an exact back end that can read on after it."""

    bounds: tuple[float, ...] = ()
    """For each label that a cap hid, the most that its score can be, and NaN for the others. Empty if none was hid."""

    usage: Usage = Usage()  # noqa: RUF009 (it is immutable)

    hidden_states: bytes = b""
    """In float16, from a model in this process, for a prompt `with_features`."""

    top_tokens: tuple[tuple[str, float], ...] = ()
    """The first position's tokens and their probabilities, likeliest first, from a server, for such a prompt."""

    likelihoods: tuple[tuple[float, ...], ...] = ()
    """For each of a prompt's `spans`, its tokens' log-probabilities. `hidden_states` then has a row for each."""

    @property
    def has_features(self) -> bool:
        return bool(self.hidden_states or self.top_tokens)


def tokens_of_spans(token_ends: Sequence[int], spans: Sequence[tuple[int, int]]) -> list[range]:
    """The tokens that overlap each span, given where each token ends. There is at least one, and never the first."""
    last = len(token_ends) - 1
    bounds = ((bisect_right(token_ends, start), bisect_right(token_ends, end - 1)) for start, end in spans)
    return [range(min(max(first, 1), last), min(max(final, 1), last) + 1) for first, final in bounds]
