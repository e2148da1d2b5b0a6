"""What a back end answers."""

from dataclasses import dataclass

# Less than this on all labels together, under every prompt asked, is not an answer.
READABLE_MASS = 0.01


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
