"""Ready yes/no classifiers for RAG and agents. Fit and certify them like any other."""

from typing import Any

from langchain_bayespe.classifier import BayesPEClassifier


def answerable_check(model: Any, **settings: Any) -> BayesPEClassifier:
    """Make a check that takes `{"context", "question"}`, and says whether the context answers the question.

    Example:
        ```python
        answerable_check(model).invoke({"context": "Refunds take five days.", "question": "How long?"})
        ```

    Args:
        model: Any model that a classifier takes.
        settings: The classifier's other arguments, such as `min_confidence`.

    Returns:
        An unfitted classifier with the labels `True` and `False`.
    """
    instructions = [
        "Does the context contain the answer to the question?",
        "Can the question be answered from the context alone?",
        "Is this question answerable, given the context?",
    ]
    return _yes_or_no(model, instructions, {"requires": ("context", "question"), **settings})


def support_check(model: Any, **settings: Any) -> BayesPEClassifier:
    """Make a check that takes `{"context", "question", "answer"}`, and judges the answer as a whole.

    Example:
        ```python
        support_check(model).invoke({"context": "Refunds take five days.", "answer": "Five days."})
        ```

    Args:
        model: Any model that a classifier takes.
        settings: The classifier's other arguments, such as `min_confidence`.

    Returns:
        An unfitted classifier with the labels `True` and `False`.
    """
    instructions = [
        "According to the context, is this the correct answer to the question?",
        "Does the context support this answer to the question?",
        "Can we conclude from the context that the answer is true?",
    ]
    return _yes_or_no(model, instructions, {"requires": ("context", "answer"), **settings})


def reply_check(model: Any, **settings: Any) -> BayesPEClassifier:
    """Make a check that takes `{"request", "reply"}`, and says whether the reply or its tool call is right.

    Example:
        ```python
        reply_check(model).invoke({"request": "What is 2 + 2?", "reply": "4"})
        ```

    Args:
        model: Any model that a classifier takes.
        settings: The classifier's other arguments, such as `min_confidence`.

    Returns:
        An unfitted classifier with the labels `True` and `False`.
    """
    instructions = [
        "Is the reply a correct response to the request?",
        "Does the reply do exactly what the request asks for?",
        "Would an expert accept this reply as right?",
    ]
    return _yes_or_no(model, instructions, settings)


def _yes_or_no(model: Any, instructions: list[str], settings: dict[str, Any]) -> BayesPEClassifier:
    return BayesPEClassifier(
        model=model, labels=[True, False], **{"instructions": instructions, "input_first": True, **settings}
    )
