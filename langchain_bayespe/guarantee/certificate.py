"""The promise."""

import math

from pydantic import Field

from langchain_bayespe.guarantee.signatures import Signature
from langchain_bayespe.task.answers import Gate
from langchain_bayespe.task.labels import LabelValue
from langchain_bayespe.values import Value


class LabelThreshold(Value):
    """The promise for the accepted answers that name one label."""

    label: LabelValue
    max_error: float | None

    threshold: float | None
    """`None` when the label is never accepted."""


class Certificate(Value):
    """With probability `confidence_level`, at most `max_error` of the accepted answers are wrong.

    Example:
        ```python
        print(triage.certificate, triage.certificate.coverage)
        ```

    Attributes:
        threshold: The confidence from which answers are accepted; the lowest, with targets per label.
        max_error: The bound on the error rate of accepted answers.
        confidence_level: The probability, over the draw of the rows, that the promise holds.
        coverage: The share of inputs to expect accepted.
        observed_error: The error rate among the accepted rows.
        rows: How many it was earned on.
        by_label: Each label's own promise, with targets per label.
        candidate_cutoff: Labels at least this probable hold the truth for a share `1 - max_error` of all inputs.
        abstention_cutoff: The same among abstentions.
        tolerance: On a scale, how many steps an answer may be off without counting as an error.
        errors: What the errors are, in words.
        policy: Names the fit and the settings that it covers.
        signatures: Recognise the objects of yours that it also covers: an example selector, a retriever, an answer
            chain.
    """

    threshold: float
    max_error: float
    confidence_level: float

    coverage: float
    observed_error: float
    rows: int

    by_label: tuple[LabelThreshold, ...] = ()
    candidate_cutoff: float | None = None
    abstention_cutoff: float | None = None
    tolerance: int = 0
    errors: str = "wrong"
    policy: str
    signatures: dict[str, Signature] = Field(default_factory=dict, repr=False)

    def gate(self, floor: Gate) -> Gate:
        """What it lets through, of what gets through without it."""
        own = tuple(math.inf if each.threshold is None else each.threshold for each in self.by_label)
        return Gate(
            own or (self.threshold,) * len(floor.thresholds),
            self.candidate_cutoff,
            self.abstention_cutoff,
            True,
            floor.abstain_on,
        )

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def __str__(self) -> str:
        never = [each.label for each in self.by_label if each.threshold is None]
        return (
            f"Accepts {self.coverage:.0%} of inputs with at most {self.max_error * 100:.3g}% {self.errors} "
            f"({self.confidence_level * 100:.4g}% confidence, {self.rows} rows, threshold {self.threshold:.3f})"
            + (f". Never accepts {never}" if never else "")
        )
