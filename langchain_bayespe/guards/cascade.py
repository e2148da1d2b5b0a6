"""From a small model to a large one to a fallback."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, Self

from langchain_core.runnables import RunnableConfig

from langchain_bayespe.classifier import BayesPEClassifier, Inputs
from langchain_bayespe.ensemble.serving import LABELLED, UNDER_A_CERTIFICATE, marked
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.composite import Composite, for_each_part
from langchain_bayespe.guarantee.trial import MaxError
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.running.steps import Steps, batch_rows, drive, in_order
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.inputs import ClassifierInput
from langchain_bayespe.task.prediction import Prediction
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import Task


class CascadePrediction(Prediction):
    """The prediction of the last stage that was asked, with `calls` summed over all stages.

    Example:
        ```python
        cascade.invoke("I was charged twice")["answered_by"]
        ```

    Attributes:
        stage: The position of that stage.
        answered_by: The stage's `name`, or else `"stage 0"` and so on; `"fallback"`; or `None` if nobody answered.
        fallback_output: What the fallback returned, if it ran. `label` is then `None`.
    """

    stage: int
    answered_by: str | None
    fallback_output: Any


class Cascade(Composite[ClassifierInput, CascadePrediction, BayesPEClassifier]):
    """Asks each classifier in turn until one accepts. Each stage gets its inputs as one batch.

    Example:
        ```python
        cascade = Cascade([small, large], fallback=human_queue)
        cascade.certify(texts, labels, max_error=0.05)
        cascade.invoke("I was charged twice")["answered_by"]
        ```

    Args:
        stages: Classifiers with the same labels, cheapest first. Each needs a certificate or a
            `min_confidence`, except a last one with no fallback, which then always answers.
        fallback: Gets the original input when no stage accepts.
        certificate: One that `certify` issued earlier for these same stages.

    A stage that fails raises; an outage is never taken for an abstention.
    """

    _KIND = "cascade"

    def __init__(
        self,
        stages: Sequence[BayesPEClassifier],
        *,
        fallback: Any = None,
        certificate: Certificate | None = None,
    ) -> None:
        stages = tuple(stages)
        if not stages or not all(isinstance(stage, BayesPEClassifier) for stage in stages):
            raise ConfigurationError(
                "A cascade's stages are one or more BayesPEClassifiers. Anything else is its fallback=."
            )
        super().__init__(stages, fallback, certificate)

    @property
    def stages(self) -> tuple[BayesPEClassifier, ...]:
        """The classifiers, cheapest first."""
        return self._parts

    def fit(
        self,
        inputs: Inputs,
        labels: Iterable[Any],
        *,
        max_error: float | None = None,
        confidence_level: float = 0.9,
        seed: int = 0,
        groups: Iterable[Any] | None = None,
    ) -> Self:
        """Fit every stage on the same rows, in place, and with `max_error` certify the cascade on the rest.

        If a model fails, no stage changes.

        Example:
            ```python
            cascade.fit(texts, labels)
            ```

        Args:
            inputs: The rows' inputs.
            labels: Their labels.
            max_error: Also certify, on a random three quarters that are then not fitted on.
            confidence_level: The probability, over the draw of the rows, that the promise holds.
            seed: Decides which rows are fitted on and which are held out.
            groups: Each row's thread or customer. The rows of a group count as one draw from traffic.

        Returns:
            The cascade itself.
        """
        task = self.stages[0].ensemble.with_fit(None).task
        rows = self.ledger.with_origins(task.rows(inputs, as_list(labels), groups))
        return self._fit(rows, max_error, confidence_level, seed)

    def certify(
        self,
        inputs: Inputs,
        labels: Iterable[Any],
        *,
        max_error: MaxError,
        confidence_level: float = 0.9,
        groups: Iterable[Any] | None = None,
    ) -> Certificate:
        """Bound the error of the answers that any stage gives, by one more threshold on their confidence.

        The stages' own thresholds still decide who answers, so they must not have been set on these rows. The fallback
        doesn't run, and its errors are not counted.

        Example:
            ```python
            print(cascade.certify(other_texts, other_labels, max_error=0.05))
            ```

        Args:
            inputs: Rows drawn at random from real traffic, and not used for fitting.
            labels: Their true labels.
            max_error: One target, or `{label: target}` for every label.
            confidence_level: The probability, over the draw of the rows, that the promise holds.
            groups: Each row's thread or customer. The rows of a group count as one draw from traffic.

        Returns:
            The certificate, which is also kept as `.certificate`.
        """
        return self._certify(self.parse_rows(inputs, as_list(labels), groups), max_error, confidence_level)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        *,
        model: Any,
        embeddings: Any = None,
        selector: Any = None,
        fallback: Any = None,
        cache: bool | str | PathLike[str] = True,
    ) -> Self:
        """Open a saved cascade, given the live objects that it was built with.

        Example:
            ```python
            cascade = Cascade.load("cascade.json", model=[small_model, large_model])
            ```

        Args:
            path: What `save` wrote.
            model: A list with each stage's model, or one model for all.
            embeddings: Likewise, where stages use them.
            selector: Likewise, where stages pick their examples with one.
            fallback: Gets the original input when no stage accepts.
            cache: As for a classifier.

        Returns:
            The cascade, with its fits and its certificate.

        Raises:
            LoadError: The file is damaged or too new, or one of the live objects is a different one.
        """

        def restore(stored: dict[str, Any]) -> Any:
            live = for_each_part(
                len(stored["parts"]), model=model, embeddings=embeddings, selector=selector, cache=cache
            )
            stages = [BayesPEClassifier.restore(part, **own) for part, own in zip(stored["parts"], live, strict=True)]
            return cls(stages, fallback=fallback)._restored(stored)

        return cls._load(path, cls._KIND, restore)

    @property
    def task(self) -> Task:
        return self.stages[0].task

    @property
    def label_mix(self) -> Sequence[float] | None:
        for stage in self.stages:
            if stage.label_mix:
                return self.task.by_label(dict(zip(stage.task.values, stage.label_mix, strict=True)), "class_prior")
        return None

    def answer_rows(self, rows: Rows) -> tuple[Answers, Indices]:
        results = drive(self._decide(rows.inputs, [LABELLED] * len(rows), self.floor._replace(refuses_unfamiliar=True)))
        return replace(Answers.read(in_order(results), self.task.values), tolerance=self.task.tolerance), rows.y

    def _with_labels(self, renamed: Mapping[Any, Any], added: Mapping[Any, str]) -> Self:
        return self._with_parts([stage._with_labels(renamed, added) for stage in self.stages])

    def fitted_copy(self, rows: Rows) -> Self:
        if certified := [position for position, stage in enumerate(self.stages) if stage.certificate]:
            raise ConfigurationError(
                f"Stage {certified[0]} has a certificate of its own, which a new fit would end. Fit and certify that "
                "stage alone, or give it a min_confidence and call its drop_certificate()."
            )
        truths = [self.task.values[label] for label in rows.targets]
        own_rows = (
            replace(rows, targets=[stage.task.index(truth, "A row") for truth in truths]) for stage in self.stages
        )
        return self._with_parts([stage.fitted_copy(own) for stage, own in zip(self.stages, own_rows, strict=True)])

    @property
    def InputType(self) -> Any:  # noqa: N802
        return ClassifierInput

    @property
    def OutputType(self) -> Any:  # noqa: N802
        return CascadePrediction

    def _check_parts(self) -> None:
        label_sets = [stage.task.values for stage in self.stages]
        if any(set(labels) != set(label_sets[0]) for labels in label_sets):
            raise ConfigurationError(f"All stages must have the same labels; got {label_sets}.")
        if len({(stage.tolerance, stage.ordered and tuple(stage.task.values)) for stage in self.stages}) > 1:
            raise ConfigurationError("On a scale, all stages must have ordered=True, one order and one tolerance.")
        for position, stage in enumerate(self.stages if self._fallback else self.stages[:-1]):
            stage.require_threshold(f"Stage {position} of the cascade")

    def _decide(
        self, inputs: Sequence[ClassifierInput], configs: Sequence[RunnableConfig], gate: Gate
    ) -> Steps[dict[int, Any]]:
        results: dict[int, Any] = {}
        still_open = dict(enumerate(inputs))
        configs = marked(configs, UNDER_A_CERTIFICATE) if gate.refuses_unfamiliar else configs
        for position, stage in enumerate(self.stages):
            predictions = yield from batch_rows(stage, still_open, configs, results)
            still_open = {row: inputs[row] for row, prediction in predictions.items() if prediction["label"] is None}
            answers = Answers.read([*predictions.values()], self.task.values)
            passes = gate.accepts(answers.choice, answers.confidence)
            for (row, prediction), passed in zip(predictions.items(), passes, strict=True):
                withdrawn = {} if passed or row in still_open else {"label": None, "abstain_reason": "low_confidence"}
                results[row] = {
                    **prediction,
                    **withdrawn,
                    "calls": prediction["calls"] + (results[row]["calls"] if row in results else 0),
                    "stage": position,
                    "answered_by": None if withdrawn or row in still_open else self.stage_name(position),
                    "fallback_output": None,
                }
        return results

    def stage_name(self, position: int) -> str:
        """What `answered_by` calls a stage."""
        return self.stages[position].name or f"stage {position}"

    def _fell_back(self, output: Any) -> dict[str, Any]:
        return super()._fell_back(output) | {"answered_by": "fallback"}
