"""Classifiers that work together under one more threshold, on the confidence of the final answer."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.base import coerce_to_runnable

from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.guarantee.certifiable import Certifiable, Input, Output
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.ledger import Ledger, Try
from langchain_bayespe.guarantee.signatures import Signature
from langchain_bayespe.running.recheck import Recheck
from langchain_bayespe.running.steps import Steps, batch_rows
from langchain_bayespe.storage.names import composite_name
from langchain_bayespe.task.answers import Gate
from langchain_bayespe.task.rows import Rows

Part = TypeVar("Part", bound=Certifiable[Any, Any])


class Composite(Certifiable[Input, Output], Generic[Input, Output, Part]):
    """The base of cascades and guards.

    Its tries and its certificate are also kept in its parts' ledgers, so that building it anew loses neither.
    """

    _KIND: ClassVar[str]
    """What its saved file calls it."""

    def __init__(self, parts: Sequence[Part], fallback: Any, certificate: Certificate | None) -> None:
        if not isinstance(certificate, Certificate | None):
            raise ConfigurationError("certificate= takes a Certificate, as from Certificate.model_validate_json(text).")
        self._parts = tuple(parts)
        self._fallback = None if fallback is None else coerce_to_runnable(fallback)
        self._check_parts()
        self._certificate = certificate or self._earned_before()
        if certificate:
            if not self.certificate:  # Unfitted parts were certified as they are once they have met their model.
                pinned = self._pinned_copy()
                self._adopt(pinned if pinned.certificate else self)
            self.gate  # noqa: B018 (it raises if the certificate is for something else)

    def _place(self, position: int) -> str:
        return f"{self._KIND} {position} of {len(self._parts)}"

    def _earned_before(self) -> Certificate | None:
        """What these same parts earned together. If they have changed since, it is a lost certificate."""
        first, *others = (
            [certificate for place, certificate in part.ledger.joint_certificates if place == self._place(position)]
            for position, part in enumerate(self._parts)
        )
        shared = [each for each in first if all(each in other for other in others)]
        return max(reversed(shared), key=lambda each: each.policy == self._policy, default=None)

    @abstractmethod
    def _check_parts(self) -> None:
        """Raise unless the parts can work together. It is checked when built and on each call."""

    @abstractmethod
    def _decide(self, inputs: Sequence[Input], configs: Sequence[RunnableConfig], gate: Gate) -> Steps[dict[int, Any]]:
        """Each row's result or failure, before the fallback."""

    def _respond(self, inputs: list[Input], configs: list[RunnableConfig], gate: Gate) -> Steps[list[Any]]:
        self._check_parts()
        results = yield from self._decide(inputs, configs, gate)
        yield from self._fall_back(inputs, configs, results)
        return [results[row] for row in range(len(inputs))]

    def _fall_back(self, inputs: list[Input], configs: list[RunnableConfig], results: dict[int, Any]) -> Steps[None]:
        if self._fallback:
            open_rows = [row for row, each in results.items() if isinstance(each, dict) and each["abstain_reason"]]
            outputs = yield from batch_rows(self._fallback, {row: inputs[row] for row in open_rows}, configs, results)
            for row, output in outputs.items():
                results[row].update(self._fell_back(output))

    def _fell_back(self, output: Any) -> dict[str, Any]:
        return {"fallback_output": output}

    @property
    def ledger(self) -> Ledger:
        return Ledger.joint([part.ledger for part in self._parts])

    @property
    def _policy(self) -> str:
        return composite_name((part._policy, part._last_gate.thresholds) for part in self._parts)

    @property
    def _issued(self) -> Certificate | None:
        return self._certificate

    @property
    def _watched(self) -> Mapping[str, Recheck[Signature]]:
        numbered = enumerate(part._watched for part in self._parts)
        return {f"{name} of part {place}": each for place, watched in numbered for name, each in watched.items()}

    @property
    def has_threshold(self) -> bool:
        return super().has_threshold or self._parts[-1].has_threshold

    def _with_parts(self, parts: Sequence[Part]) -> Self:
        twin = copy.copy(self)
        twin._parts = tuple(parts)
        return twin

    def _copy(self) -> Self:
        return self._with_parts([part._copy() for part in self._parts])

    def _pinned_copy(self) -> Self:
        self._check_parts()
        return self._with_parts([part._pinned_copy() for part in self._parts])

    def _adopt(self, copy: Self) -> None:
        for own, other in zip(self._parts, copy._parts, strict=True):
            own._adopt(other)
        self._certificate = copy._certificate

    def _issue(self, certificate: Certificate | None) -> None:
        replaced, self._certificate = self._certificate, certificate
        for position, part in enumerate(self._parts):
            kept = [each for each in part.ledger.joint_certificates if each[1] != replaced]
            kept += [(self._place(position), certificate)] if certificate else []
            part._amend(partial(Ledger.model_copy, update={"joint_certificates": tuple(kept)}))

    def _amend(self, change: Callable[[Ledger], Ledger]) -> None:
        for part in self._parts:
            part._amend(change)

    def _record_tries(self, tries: tuple[Try, ...], rows: Rows) -> None:
        self._amend(lambda ledger: ledger.with_tries(tries, rows, joint=True))

    def _stored(self) -> tuple[str, dict[str, Any]]:
        certificate = self._certificate and self._certificate.model_dump()
        return self._KIND, {"parts": [part._stored()[1] for part in self._parts], "certificate": certificate}

    def _restored(self, stored: dict[str, Any]) -> Self:
        self._certificate = stored["certificate"] and Certificate.model_validate(stored["certificate"])
        return self


def for_each_part(count: int, **live: Any) -> list[dict[str, Any]]:
    """Each part's live objects, from arguments that hold one for all or a list with one for each."""
    for name, given in live.items():
        if isinstance(given, list | tuple) and len(given) != count:
            raise ConfigurationError(
                f"It has {count} parts, but {name}= lists {len(given)}. Pass one, or one for each."
            )
    return [
        {name: given[part] if isinstance(given, list | tuple) else given for name, given in live.items()}
        for part in range(count)
    ]
