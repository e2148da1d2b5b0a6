"""How common each label is, from a judge and a few labels."""

from collections.abc import Iterable
from typing import Any

from langchain_bayespe.display import Result
from langchain_bayespe.errors import ConfigurationError, InputError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guards.rag.guard import RAGGuard
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.stats.clusters import effective_size
from langchain_bayespe.stats.paired import prediction_powered

_FEWEST_ROWS = 10


class Rate(Result):
    """One label's share of the traffic, with its interval.

    Example:
        ```python
        estimate_rate(judge, all_replies, checked_replies, were_right)[True].low
        ```

    Attributes:
        value: The estimate.
        low: The interval's lower end.
        high: Its upper end.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"


def estimate_rate(
    classifier: Certifiable[Any, Any],
    unlabelled: Iterable[Any],
    inputs: Iterable[Any],
    labels: Iterable[Any],
    *,
    confidence_level: float = 0.9,
    groups: Iterable[Any] | None = None,
) -> dict[Any, Rate]:
    """Estimate each label's share of many inputs, with an interval that holds even if the classifier is biased.

    The labelled rows measure the bias (prediction-powered inference). The better the classifier, the narrower the
    interval; a useless one gives about what the labels alone would.

    Example:
        ```python
        print(estimate_rate(judge, all_replies, checked_replies, were_right)[True])  # 80.2% (76.1% to 83.8%)
        ```

    Args:
        classifier: A classifier, a cascade or a claim check, fitted or not. Its threshold plays no part.
        unlabelled: Many inputs.
        inputs: A hundred or so more, drawn at random from the same traffic, that it was not fitted on.
        labels: Their true labels.
        confidence_level: How often each interval holds its rate.
        groups: Each labelled row's thread or customer. Copies and groups count as one draw.

    Returns:
        For each label its `value`, `low` and `high`.

    Raises:
        InputError: There are too few rows, a row is invalid, or it has learnt from some labelled ones.
    """
    check_share("confidence_level", confidence_level)
    if classifier.tags or isinstance(classifier, RAGGuard):
        raise ConfigurationError(
            f"estimate_rate takes what gives one label an input; got a {type(classifier).__name__}."
        )
    many, few = classifier.parse_rows(unlabelled, None), classifier.parse_rows(inputs, as_list(labels), groups)
    if not many or not few or (worth := effective_size(few.relations.clusters)) < _FEWEST_ROWS:
        raise InputError(f"It takes some unlabelled inputs, and {_FEWEST_ROWS} different labelled ones or more.")
    if seen := classifier.ledger.leakage(few).refused:
        raise InputError(
            f"{len(seen)} of the labelled rows (the first are {seen[:5]}) were fitted on or chosen for labelling, "
            f"so they "
            "can't show its bias. Label others, drawn at random."
        )
    (answers, y), scores = classifier.answer_rows(few), classifier.answer_rows(many)[0].probabilities
    found = (
        prediction_powered(scores[:, index], answers.probabilities[:, index], y == index, worth, confidence_level)
        for index in range(scores.shape[1])
    )
    return {
        label: Rate(value=value, low=low, high=high)
        for label, (value, low, high) in zip(classifier.task.values, found, strict=True)
    }
