"""Ready yes/no classifiers for RAG and agents. Fit and certify them like any other."""

from typing import Any

from langchain_bayespe.classifier import BayesPEClassifier


def answerable_check(model: Any, **settings: Any) -> BayesPEClassifier:
    """Takes `{"context", "question"}`, and says whether the context answers the question."""
    instructions = [
        "Does the context contain the answer to the question?",
        "Can the question be answered from the context alone?",
        "Is this question answerable, given the context?",
    ]
    return _yes_or_no(model, instructions, {"requires": ("context", "question"), **settings})


def support_check(model: Any, **settings: Any) -> BayesPEClassifier:
    """Takes `{"context", "question", "answer"}`, and says whether the context supports the answer."""
    instructions = [
        "According to the context, is this the correct answer to the question?",
        "Does the context support this answer to the question?",
        "Can we conclude from the context that the answer is true?",
    ]
    return _yes_or_no(model, instructions, {"requires": ("context", "answer"), **settings})


def reply_check(model: Any, **settings: Any) -> BayesPEClassifier:
    """Takes `{"request", "reply"}`, and says whether the reply or its tool call is right."""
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
