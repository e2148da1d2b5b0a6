"""Sending each input down its label's branch."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langchain_core.runnables.base import coerce_to_runnable
from langchain_core.runnables.utils import ConfigurableFieldSpec, get_unique_config_specs

from langchain_bayespe.errors import ConfigurationError, InputError, ModelError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.running.steps import StepRunnable, Steps, batch_rows
from langchain_bayespe.task.inputs import as_mapping
from langchain_bayespe.task.prediction import Prediction


class Router(StepRunnable[Any, Any]):
    """Made by `BayesPEClassifier.route`. A batch is classified at once, and each branch gets one batch."""

    def __init__(
        self,
        classifier: Certifiable[Any, Prediction],
        branches: Mapping[Any, Any],
        on_abstain: Any,
        through: Runnable[Any, Prediction] | None = None,
    ) -> None:
        self._answering = through or classifier
        try:
            targets = classifier.task.by_label(branches, "The routing table", classifier.floor.abstain_on)
        except InputError as error:
            raise ConfigurationError(str(error)) from None
        self._classifier = classifier
        self._branches: dict[Any, Runnable[Any, Any]] = {
            label: coerce_to_runnable(target)
            for index, (label, target) in enumerate(zip(classifier.task.values, targets, strict=True))
            if target is not None or index not in classifier.floor.abstain_on
        }
        if on_abstain is not None:
            self._branches[None] = coerce_to_runnable(on_abstain)
        elif classifier.has_threshold or classifier.floor.abstain_on:
            raise ConfigurationError("The classifier can abstain. Say where those inputs go with on_abstain=.")
        self._check()
        # A RunnableLambda streams the runnable that it returns, on its own input.
        self._streaming = RunnableLambda(self._choose, afunc=self._achoose, name="Router")

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return get_unique_config_specs(spec for each in self._branches.values() for spec in each.config_specs)

    def _check(self) -> None:
        if None in self._branches and not self._classifier.floor.abstain_on:
            self._classifier.require_threshold("on_abstain")

    def _branch(self, prediction: Prediction) -> Runnable[Any, Any]:
        self._check()
        if prediction["label"] not in self._branches:
            raise ModelError(
                f"The classifier abstained ({prediction['abstain_reason']}), and there is no branch for that. "
                "Give it a threshold, and route with on_abstain=."
            )
        return self._branches[prediction["label"]]

    def _steps(self, inputs: list[Any], configs: list[RunnableConfig]) -> Steps[list[Any]]:
        self._check()
        results: dict[int, Any] = {}
        predictions = yield from batch_rows(self._answering, dict(enumerate(inputs)), configs, results)
        groups: dict[Any, dict[int, Any]] = defaultdict(dict)
        for row, prediction in predictions.items():
            try:
                self._branch(prediction)
                groups[prediction["label"]][row] = inputs[row]
            except ModelError as error:
                results[row] = error
        for label, group in groups.items():
            results.update((yield from batch_rows(self._branches[label], group, configs, results)))
        return [results[row] for row in range(len(inputs))]

    def _choose(self, input_: Any, config: RunnableConfig) -> Runnable[Any, Any]:
        return self._branch(self._answering.invoke(input_, config))

    async def _achoose(self, input_: Any, config: RunnableConfig) -> Runnable[Any, Any]:
        return self._branch(await self._answering.ainvoke(input_, config))

    def stream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[Any]:
        """Stream the chosen branch."""
        return self._streaming.stream(input, config, **kwargs)

    def astream(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> AsyncIterator[Any]:
        """Stream the chosen branch."""
        return self._streaming.astream(input, config, **kwargs)


def conditional_edge(
    classifier: Certifiable[Any, Prediction],
    nodes: Mapping[Any, str] | None,
    on_abstain: str | None,
    read: Callable[[Any], Any] | None,
    through: Runnable[Any, Prediction] | None = None,
) -> Runnable[Any, str]:
    """Made by `BayesPEClassifier.as_edge`: a router whose branches only say their node's name."""
    answered = (label for index, label in enumerate(classifier.task.values) if index not in classifier.floor.abstain_on)
    nodes = nodes or {label: str(label) for label in answered}
    branches = {label: partial(_name, node) for label, node in nodes.items()}
    return (read or _messages_or_state) | Router(
        classifier, branches, on_abstain and partial(_name, on_abstain), through
    )


def _name(node: str, _: Any) -> str:
    return node


def _messages_or_state(state: Any) -> Any:
    fields = fields if isinstance(fields := as_mapping(state), Mapping) else vars(state)
    return fields.get("messages", fields)
