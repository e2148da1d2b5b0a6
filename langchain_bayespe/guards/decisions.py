"""LangChain's decision-model interface."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain_core.decisions import (
    BaseDecisionModel,
    Choice,
    ChoiceAnswer,
    ClassifierResponse,
    Noul,
    NoulAnswer,
    Score,
    ScoreAnswer,
)
from langchain_core.runnables import RunnableParallel
from pydantic import ConfigDict, Field

from langchain_bayespe.backends.adapters import as_backend
from langchain_bayespe.backends.base import Backend
from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import ConfigurationError, ModelError
from langchain_bayespe.running.steps import Steps, adrive, call, drive
from langchain_bayespe.task.inputs import to_text
from langchain_bayespe.task.prediction import Prediction


class BayesPEResponse(ClassifierResponse):
    """A `ClassifierResponse` that also holds the prediction behind each answer."""

    predictions: dict[str, Prediction] = Field(default_factory=dict)

    @property
    def unfitted(self) -> list[str]:
        """The questions answered without a fit, whose probabilities are not calibrated."""
        return [name for name, prediction in self.predictions.items() if not prediction["calibrated"]]


class BayesPEDecisionModel(BaseDecisionModel):
    """Answers `Choice`, `Noul` and `Score` questions with prompt ensembles.

    Example:
        ```python
        decider = BayesPEDecisionModel(model=TGI("http://localhost:8080"), classifiers={"team": triage})
        response = decider.invoke({"state": ticket, "questions": {"team": team, "urgent": urgent}})
        response.unfitted  # ["urgent"]
        ```

    Args:
        model: Answers, unfitted, the questions that no classifier is for. Without it they are refused.
        classifiers: `{question ID: classifier}`, or a list, in which each answers the question whose
            instructions are among its own.
        on_abstain: The safe answer where a classifier abstains, which the interface can't express: a label, or
            `{question ID: label}`. Without one the likeliest is given, or `ModelError` for an unreadable reply.
        min_confidence: The threshold for the questions that `model` answers.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    backend: Backend | None
    classifiers: dict[str, BayesPEClassifier] | list[BayesPEClassifier]
    on_abstain: Any = None
    min_confidence: float | None = None

    def __init__(self, *, model: Any = None, classifiers: Any = (), **fields: Any) -> None:
        backend = fields.pop("backend", None) or (None if model is None else as_backend(model))
        if backend is None and not classifiers:
            raise ConfigurationError("Pass model=, classifiers= or both.")
        if isinstance(classifiers, BayesPEClassifier):
            classifiers = [classifiers]
        given = dict(classifiers) if isinstance(classifiers, Mapping) else list(classifiers)
        super().__init__(model=repr(backend) if backend else "bayespe", backend=backend, classifiers=given, **fields)

    @property
    def _provider(self) -> str:
        return "bayespe"

    def classifier_for(self, question: Any) -> BayesPEClassifier:
        """Make a classifier for a question, to fit and then pass in `classifiers`.

        Example:
            ```python
            urgent = decider.classifier_for(Noul(instructions="Is this urgent?")).fit(texts, were_urgent)
            ```

        Args:
            question: A `Choice`, `Noul` or `Score`.

        Returns:
            An unfitted classifier with the right labels.
        """
        if self.backend is None:
            raise ConfigurationError(f"No classifier is for {_text(question.instructions)!r}. Add one, or pass model=.")
        return BayesPEClassifier(
            model=self.backend,
            labels=_labels(question),
            instructions=_text(question.instructions),
            min_confidence=self.min_confidence,
            ordered=isinstance(question, Score),
        )

    def _own_classifier(self, name: str, question: Any) -> BayesPEClassifier | None:
        labels = set(_labels(question))
        if isinstance(self.classifiers, list):
            asked = _text(question.instructions)
            own = next((each for each in self.classifiers if asked in each.instructions), None)
        else:
            own = self.classifiers.get(name)
        if own and set(own.task.values) != labels:
            raise ConfigurationError(
                f"The classifier for {name!r} has the labels {own.task.values}, but the question "
                f"needs {[*_labels(question)]}. Build it with classifier_for(question)."
            )
        return own

    def _safe_answer(self, name: str, question: Any) -> Any:
        safe = self.on_abstain.get(name) if isinstance(self.on_abstain, Mapping) else self.on_abstain
        if safe is not None and safe not in _labels(question):
            raise ConfigurationError(
                f"on_abstain gives {safe!r} for {name!r}, whose answers are {[*_labels(question)]}. Name one of them, "
                "or pass {question ID: label}."
            )
        return safe

    def _steps(self, state: Any, questions: dict[str, Any]) -> Steps[ClassifierResponse]:
        if not questions:
            raise ConfigurationError("Ask at least one question.")
        predictions: dict[str, Prediction] = {}
        answers: dict[str, Any] = {}
        for name, question in questions.items():
            if isinstance(question, Choice) and len(question.criteria) == 1:
                [only] = question.criteria
                answers[name] = ChoiceAnswer(type="choice", choice=only, probabilities={only: 1.0}, confidence=1.0)
        askers = {
            name: partial(_as_input, classifier) | classifier
            for name, question in questions.items()
            if name not in answers
            and (classifier := self._own_classifier(name, question) or self.classifier_for(question))
        }
        safe = {name: self._safe_answer(name, questions[name]) for name in askers}
        if askers:
            predictions = yield from call(RunnableParallel(askers), "invoke", state)
        for name, each in predictions.items():
            sure = None if safe[name] is None or not each["abstain_reason"] else _sure_of(safe[name], each)
            answers[name] = _answer(name, questions[name], sure or each)
        return BayesPEResponse(model=self.model, answers=answers, predictions=predictions)

    def _classify(self, state: Any, questions: dict[str, Any]) -> ClassifierResponse:
        return drive(self._steps(state, questions))

    async def _aclassify(self, state: Any, questions: dict[str, Any]) -> ClassifierResponse:
        return await adrive(self._steps(state, questions))


def _sure_of(label: Any, prediction: Prediction) -> Prediction:
    probabilities = {label: 1.0} | {other: 0.0 for other in prediction["probabilities"] if other != label}
    return {**prediction, "label": label, "probabilities": probabilities, "confidence": 1.0, "abstain_reason": None}


def _as_input(classifier: BayesPEClassifier, state: Any) -> Any:
    """The state as it is for a classifier with named fields, and otherwise as one text."""
    return state if classifier.task.fields else to_text(state)


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)


def _labels(question: Any) -> dict[Any, str]:
    match question:
        case Choice():
            return {label: _text(description) for label, description in question.criteria.items()}
        case Score():
            return dict(enumerate(map(_text, question.criteria)))
        case Noul(criteria=criteria):
            return {True: _text(criteria and criteria.true), False: _text(criteria and criteria.false)}
    raise ConfigurationError(f"Only Choice, Noul and Score questions can be answered; got {type(question).__name__}.")


def _answer(name: str, question: Any, prediction: Prediction) -> ChoiceAnswer | NoulAnswer | ScoreAnswer:
    if prediction["abstain_reason"] == "unreadable":
        raise ModelError(f"The model answered {name!r} with none of its options. Use an instruction-tuned model.")
    probabilities, confidence = prediction["probabilities"], min(prediction["confidence"], 1.0)
    if isinstance(question, Noul):
        return NoulAnswer(type="noul", noul=min(probabilities[True], 1.0))
    if isinstance(question, Choice):
        return ChoiceAnswer(
            type="choice",
            choice=next(iter(probabilities)),
            probabilities=probabilities,
            confidence=confidence,
        )
    return ScoreAnswer(
        type="score",
        score=sum(level * probability for level, probability in probabilities.items()),
        legend=dict(enumerate(question.criteria)),
        probabilities=dict(sorted(probabilities.items())),
        confidence=confidence,
    )
