"""Recording traffic as it is answered."""

import logging
import random
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig

from langchain_bayespe.errors import BayesPEError, ConfigurationError, InputError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.review.store import Origin, Store
from langchain_bayespe.router import Router, conditional_edge
from langchain_bayespe.running.steps import StepRunnable, Steps, on_thread

_logger = logging.getLogger(__name__)
# The system's own source can't be seeded by the app, or repeat itself after a fork.
_chance = random.SystemRandom()


class Watched(StepRunnable[Any, Any]):
    """Made by `ReviewQueue.watch`. It answers as its classifier does."""

    def __init__(self, store: Store, classifier: Certifiable[Any, Any], share: float) -> None:
        if not (isinstance(share, int | float) and 0 <= share <= 1):
            raise ConfigurationError(f"The share to review must be from 0 to 1; got {share!r}.")
        self.name = classifier.get_name()
        self._store, self._classifier, self._share = store, classifier, share

    def route(self, branches: Mapping[Any, Any], *, on_abstain: Any = None) -> Runnable[Any, Any]:
        """Route as `BayesPEClassifier.route` does, and record."""
        return Router(self._classifier, branches, on_abstain, self)

    def as_edge(
        self,
        nodes: Mapping[Any, str] | None = None,
        *,
        on_abstain: str | None = None,
        read: Callable[[Any], Any] | None = None,
    ) -> Runnable[Any, str]:
        """Make an edge as `BayesPEClassifier.as_edge` does, which records."""
        return conditional_edge(self._classifier, nodes, on_abstain, read, self)

    def _steps(self, inputs: list[Any], configs: list[RunnableConfig]) -> Steps[list[Any]]:
        drawn = [_chance.random() < self._share for _ in inputs]
        results: list[Any] = yield from self._classifier._steps(inputs, configs)
        rows: list[tuple[Any, Origin, Any, str | None, str | None]] = []
        for given, config, is_drawn, result in zip(inputs, configs, drawn, results, strict=True):
            if isinstance(result, InputError) or not (
                is_drawn or (isinstance(result, dict) and result["abstain_reason"])
            ):
                continue
            thread = config.get("configurable", {}).get("thread_id")
            suggestion = None if is_drawn else self._classifier.answer_of(result)
            version = result["version"] if isinstance(result, dict) else None
            rows.append((given, "random" if is_drawn else "abstained", suggestion, version, thread and str(thread)))
        if rows:
            yield from on_thread(lambda: self._record(rows))
        return results

    def _record(self, rows: list[tuple[Any, Origin, Any, str | None, str | None]]) -> None:
        try:
            self._store.add(rows)
        except BayesPEError as error:  # The answers matter more than their review.
            _logger.error("%d rows were answered but not queued. %s", len(rows), error)
