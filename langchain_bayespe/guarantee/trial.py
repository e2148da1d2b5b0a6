"""One try at a certificate: its target, its share of the significance level, and what to say when it fails."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from langchain_bayespe.errors import CertificationError, ConfigurationError, argument
from langchain_bayespe.guarantee.certificate import Certificate, LabelThreshold
from langchain_bayespe.guarantee.evidence import Evidence
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.stats.certificates import Advice, advise, certify
from langchain_bayespe.stats.clusters import effective_size
from langchain_bayespe.task.answers import Gate
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL, Task

MaxError = float | Mapping[Any, float | None]

# The first try on a set of rows spends this much of the significance level. Later tries share the rest.
_FIRST_TRY = 0.8


@dataclass(frozen=True)
class Target:
    """The promise that is sought."""

    task: Task

    max_error: float | dict[Any, float | None]
    """As it was given, with any labels in their order."""

    errors: dict[int | None, float]
    """The error allowed for each label's index, or under `None` for all."""

    confidence_level: float

    @classmethod
    def parse(cls, max_error: MaxError, confidence_level: float, task: Task, abstain_on: tuple[int, ...] = ()) -> Self:
        check_share("confidence_level", confidence_level)
        errors: dict[int | None, float]
        if isinstance(max_error, Mapping):
            max_error = dict(zip(task.values, task.by_label(max_error, argument("max_error"), abstain_on), strict=True))
            errors = {index: error for index, error in enumerate(max_error.values()) if error is not None}
        else:
            errors = {None: max_error}
        if not errors:
            raise ConfigurationError("max_error gives no label a target.")
        for error in errors.values():
            check_share("max_error", error)
        return cls(task, max_error, errors, confidence_level)

    def level(self, earlier_tries: int) -> float:
        """The confidence level of each test. All labels and all tries share the significance level."""
        share = (1 - _FIRST_TRY) / (earlier_tries * (earlier_tries + 1)) if earlier_tries else _FIRST_TRY
        return 1 - (1 - self.confidence_level) * share / len(self.errors)

    def check_enough(self, rows: Rows, given: int) -> None:
        """Refuse rows that are too few even if every answer is right. They are what is left of `given`."""
        first_steps = list({run: row for row, run in enumerate(rows.relations.runs.tolist())}.values())
        count, loosest = effective_size(rows.relations.clusters[first_steps]), max(self.errors.values())
        significance = 1 - self.level(0)
        if count >= (needed := math.ceil(math.log(significance) / math.log1p(-loosest))):
            return
        there_are = f"there are {len(rows)}"
        if given > len(rows):
            there_are = f"{len(rows)} of these {given} are left after fitting, examples and matching any class_prior"
        if count < len(rows):
            there_are += f", which count as {count}, since copies, a group or an agent's run count once"
        more = math.ceil((needed - count) * given / count) if count else needed
        best = (
            f", or accept {argument('max_error', math.ceil(100 * (1 - significance ** (1 / count))) / 100)} at best"
            if count
            else ""
        )
        raise CertificationError(
            f"Certifying {argument('max_error', loosest)} takes at least {needed} held-out rows without a mistake, and "
            f"{there_are}. Label at least {more} more (a few hundred is usual){best}."
        )


@dataclass(frozen=True)
class Trial:
    """A target, sought on rows that were asked `earlier_tries` other questions before, and now `all_tries`."""

    target: Target
    earlier_tries: int = 0
    all_tries: int = 1

    forecast: tuple[float, ...] = ()
    """As `stats.certify` takes it."""

    def certificate(self, evidence: Evidence, floor: Gate, *, policy: str) -> Certificate:
        """The lowest thresholds that keep the promise, none below the floor, or `CertificationError`."""
        target, labels = self.target, self.target.task.values
        # A relative of a row that had a say can count against the answers, but never for them.
        counted = evidence.take(
            floor.accepts(evidence.choice, evidence.confidence) & ~(evidence.leaked & evidence.correct)
        )
        found = {label: self._threshold(counted.naming(label), error) for label, error in target.errors.items()}
        thresholds = {
            label: max(each, floor.thresholds[0], _lowest_seen(evidence.naming(label)))
            for label, each in found.items()
            if each is not None
        }
        if not thresholds:
            advice = (self._advice(counted.naming(label), label, len(evidence)) for label in target.errors)
            raise CertificationError(
                " ".join(
                    [f"No threshold can be certified on these {len(evidence)} rows.", *_discounts(evidence), *advice]
                )
            )
        gate = Gate(
            tuple(thresholds.get(None, thresholds.get(index, math.inf)) for index in range(len(labels))),
            abstain_on=floor.abstain_on,
        )
        accepted = gate.accepts(evidence.choice, evidence.confidence)
        return Certificate(
            threshold=min(thresholds.values()),
            max_error=max(target.errors.values()),
            confidence_level=target.confidence_level,
            coverage=float(accepted.mean()),
            observed_error=float(1 - evidence.correct[accepted].mean()),
            rows=len(evidence),
            by_label=tuple(
                LabelThreshold(label=label, max_error=target.errors.get(index), threshold=thresholds.get(index))
                for index, label in enumerate(() if None in target.errors else labels)
            ),
            policy=policy,
        )

    def _threshold(self, evidence: Evidence, max_error: float) -> float | None:
        if not evidence:
            return None
        level = self.target.level(self.earlier_tries)
        return certify(
            evidence.confidence,
            evidence.correct,
            max_error=max_error,
            confidence_level=level,
            groups=evidence.clusters,
            forecast=self.forecast,
        )

    def _advice(self, evidence: Evidence, label: int | None, rows: int) -> str:
        subject = "" if label is None else f"For {self.target.task.values[label]!r}: "
        if not evidence:
            return f"{subject}No row got an answer that could be accepted."

        def after(tries: int) -> Advice:
            options = {"max_error": self.target.errors[label], "confidence_level": self.target.level(tries)}
            return advise(
                evidence.confidence, evidence.correct, groups=evidence.clusters, forecast=self.forecast, **options
            )

        again, fresh = after(self.all_tries), after(0)
        if again.more_rows is None:
            more = "More labelled rows are unlikely to help; try a stronger model, embeddings or more fitting rows."
        else:
            needed = math.ceil(again.more_rows * rows / effective_size(evidence.clusters))
            more = f"About {needed} more labelled rows would do."
        if fresh.reachable_error is None:
            return f"{subject}{more} No error rate below 0.5 is within reach."
        within_reach = (
            f"{argument('max_error', again.reachable_error)} is"
            if again.reachable_error
            else "no error rate below 0.5 is"
        )
        return (
            f"{subject}{more} Each try on the same rows makes the test stricter, and this was try {self.all_tries}: "
            f"on these rows {within_reach} within reach, and on as many fresh rows about {fresh.reachable_error:g}."
        )


def _lowest_seen(evidence: Evidence) -> float:
    """The rows say nothing of confidences below their own. It is rounded down, as thresholds are printed."""
    return math.floor(float(evidence.confidence[evidence.choice != NO_LABEL].min()) * 1000) / 1000


def _discounts(evidence: Evidence) -> list[str]:
    """Why the rows are worth less than their number."""
    worth, leaked = effective_size(evidence.clusters), int(evidence.leaked.sum())
    return [
        *[f"They count as {worth}, since copies and groups count once."] * (worth < len(evidence)),
        *[f"{leaked} are related to rows that were fitted on, so only their mistakes count."] * (leaked > 0),
    ]
