"""From a small model to a large one to a fallback."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable

from langchain_bayespe.certification import Certificate, Evidence
from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.prediction import Prediction
from langchain_bayespe.prompts.inputs import ClassifierInput, as_list
from langchain_bayespe.prompts.rows import Rows
from langchain_bayespe.routing.gates import CertifiedAsAWhole, require_threshold
from langchain_bayespe.steps import StepRunnable, Steps, all_or_raise, batch_rows, drive
from langchain_bayespe.training import like_traffic


class CascadePrediction(Prediction):
    """The prediction of the last stage that was asked, with `calls` summed over all stages."""

    stage: int
    """The position of that stage."""

    answered_by: str | None
    """The stage's `name`, or else `"stage 0"` and so on; `"fallback"`; or `None` if nobody answered."""

    fallback_output: Any
    """What the fallback returned, if it ran. `label` is then `None`."""


class Cascade(StepRunnable[ClassifierInput, CascadePrediction], CertifiedAsAWhole):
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

    def __init__(
        self,
        stages: Sequence[BayesPEClassifier],
        *,
        fallback: Any = None,
        certificate: Certificate | None = None,
    ) -> None:
        self.stages = tuple(stages)
        self.fallback = None if fallback is None else coerce_to_runnable(fallback)
        if not self.stages or not all(isinstance(stage, BayesPEClassifier) for stage in self.stages):
            raise ConfigurationError(
                "A cascade's stages are one or more BayesPEClassifiers. Anything else is its fallback=."
            )
        label_sets = [stage.snapshot().label_values for stage in self.stages]
        if any(set(labels) != set(label_sets[0]) for labels in label_sets):
            raise ConfigurationError(f"All stages must have the same labels; got {label_sets}.")
        CertifiedAsAWhole.__init__(self, self.stages, certificate)
        self._check()

    def _check(self) -> None:
        for position, stage in enumerate(self.stages if self.fallback else self.stages[:-1]):
            require_threshold(stage, f"Stage {position} of the cascade")

    def _ask_stages(self, inputs: Sequence[Any], configs: Sequence[RunnableConfig]) -> Steps[dict[int, Any]]:
        self._check()
        results: dict[int, Any] = {}
        still_open = dict(enumerate(inputs))
        for position, stage in enumerate(self.stages):
            predictions = yield from batch_rows(stage, still_open, configs, results)
            for row, prediction in predictions.items():
                results[row] = {
                    **prediction,
                    "calls": prediction["calls"] + (results[row]["calls"] if row in results else 0),
                    "stage": position,
                    "answered_by": None if prediction["label"] is None else stage.name or f"stage {position}",
                    "fallback_output": None,
                }
            still_open = {row: inputs[row] for row, prediction in predictions.items() if prediction["label"] is None}
        return results

    def _steps(self, inputs: list[ClassifierInput], configs: list[RunnableConfig]) -> Steps[list[Any]]:
        threshold = self._threshold()
        results = yield from self._ask_stages(inputs, configs)
        predictions = {row: result for row, result in results.items() if not isinstance(result, Exception)}
        for prediction in predictions.values():
            if prediction["label"] is not None and prediction["confidence"] < threshold:
                prediction.update(label=None, abstain_reason="low_confidence", answered_by=None)
        if self.fallback:
            unanswered = {row: inputs[row] for row, prediction in predictions.items() if prediction["label"] is None}
            for row, output in (yield from batch_rows(self.fallback, unanswered, configs, results)).items():
                results[row].update(answered_by="fallback", fallback_output=output)
        return [results[row] for row in range(len(inputs))]

    def certify(
        self,
        inputs: Iterable[ClassifierInput],
        labels: Iterable[Any],
        *,
        max_error: float,
        confidence_level: float = 0.9,
    ) -> Certificate:
        """Bound the error of the answers that any stage gives, by one more threshold on their confidence.

        The stages' own thresholds still decide who answers, so they must not have been set on these
        rows. The fallback doesn't run, and its errors are not counted.
        """
        inputs, snapshots = as_list(inputs), [stage.snapshot() for stage in self.stages]
        ensemble = next((each for each in snapshots if each.ensemble.serving.class_prior), snapshots[0]).ensemble
        rows = Rows.parse(inputs, labels, ensemble.setup.labels, ensemble.fields)
        self._refuse_used(rows.fingerprints)
        originals = dict(zip(rows.texts, inputs, strict=True))
        rows = like_traffic(ensemble, rows)
        self._check_target(max_error, confidence_level, len(rows.y))
        results = drive(self._ask_stages([originals[text] for text in rows.texts], [{}] * len(rows.y)))
        predictions = all_or_raise([results[row] for row in range(len(rows.y))])
        index = {label.value: position for position, label in enumerate(ensemble.setup.labels)}
        answered = np.array([index.get(prediction["label"], -1) for prediction in predictions])
        evidence = Evidence(np.array([each["confidence"] for each in predictions]), answered == rows.y, answered)
        return self._certify(rows.fingerprints, evidence, max_error, confidence_level)
