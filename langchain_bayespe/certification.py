"""Certificates, and the bookkeeping that keeps their guarantee true."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from langchain_bayespe.errors import CertificationError, ConfigurationError
from langchain_bayespe.prompts.labels import LabelValue
from langchain_bayespe.stats.arguments import check_share, check_whole
from langchain_bayespe.stats.certificates import advise, certify
from langchain_bayespe.values import Value, digest

# The first try on a set of rows spends this much of the chance of failure. Later tries share the rest.
_FIRST_TRY = 0.8
_SAME_ROWS = 0.25


class LabelThreshold(Value):
    """The promise for the accepted answers that name one label."""

    label: LabelValue
    max_error: float | None

    threshold: float | None
    """`None` when the label is never accepted."""


class Certificate(Value):
    """With probability `confidence_level`, at most `max_error` of the accepted answers are wrong."""

    threshold: float
    """The confidence from which answers are accepted; the lowest, with targets per label."""

    max_error: float
    """The bound on the error rate of accepted answers."""

    confidence_level: float

    coverage: float
    """The share of inputs to expect accepted."""

    observed_error: float
    """The error rate among the accepted rows."""

    rows: int

    by_label: tuple[LabelThreshold, ...] = ()
    """Each label's own promise, with targets per label."""

    candidate_cutoff: float | None = None
    """Labels at least this probable hold the truth for a share `1 - max_error` of all inputs."""

    policy: str
    """Names the fit and the settings that it covers."""

    def __str__(self) -> str:
        never = [each.label for each in self.by_label if each.threshold is None]
        return (
            f"Accepts {self.coverage:.0%} of inputs with at most {self.max_error * 100:.3g}% wrong "
            f"({self.confidence_level * 100:.4g}% confidence, {self.rows} rows, threshold {self.threshold:.3f})"
            + (f". Never accepts {never}" if never else "")
        )


class Try(Value):
    """A set of rows, and each question that they were asked to certify."""

    rows: frozenset[str]
    questions: tuple[str, ...]


class Ledger(Value):
    """Which rows have been used for what, by their fingerprints."""

    taught: frozenset[str] = frozenset()
    """Rows that shaped the prompts, or that the library picked for labelling."""

    fitted: frozenset[str] = frozenset()
    """Rows of the present fit."""

    tries: tuple[Try, ...] = ()

    joint_tries: tuple[Try, ...] = ()
    """Those of the cascades and guards that the classifier is a part of."""

    @property
    def used(self) -> frozenset[str]:
        """The rows that had a say in the classifier."""
        return self.taught | self.fitted

    def teach(self, rows: Iterable[str]) -> Self:
        """The ledger with these rows barred from certifying for good."""
        return self.model_copy(update={"taught": self.taught.union(rows)})

    def spend(self, rows: Sequence[str], question: str) -> tuple[Self, float]:
        """The ledger after one more try, and the share of the chance of failure that the try may use.

        However many tries follow on the same rows, their shares add up to at most 1.
        """
        distinct = frozenset(rows)
        same = [
            each for each in self.tries if len(each.rows & distinct) > _SAME_ROWS * min(len(each.rows), len(distinct))
        ]
        questions = list(dict.fromkeys([*(asked for each in same for asked in each.questions), question]))
        merged = Try(rows=distinct.union(*(each.rows for each in same)), questions=tuple(questions))
        tries = (*(each for each in self.tries if each not in same), merged)
        return self.model_copy(update={"tries": tries}), _share(questions.index(question))


def _share(earlier_tries: int) -> float:
    return (1 - _FIRST_TRY) / (earlier_tries * (earlier_tries + 1)) if earlier_tries else _FIRST_TRY


def reused_rows(rows: Sequence[str], used: frozenset[str]) -> list[int]:
    """The used rows. One that recurs is taken for a frequent input, whose errors must not go uncounted."""
    copies = Counter(rows)
    return [row for row, fingerprint in enumerate(rows) if fingerprint in used and copies[fingerprint] == 1]


def refuse_used_rows(rows: Sequence[str], used: frozenset[str]) -> None:
    """The guarantee needs rows that had no say in what is being certified."""
    if reused := reused_rows(rows, used):
        raise CertificationError(
            f"{len(reused)} of these rows (the first are {reused[:5]}) were used for fitting, as examples or to "
            "set a threshold, or were suggested for labelling. Certify on other rows, drawn at random from "
            "real traffic, or let fit(..., max_error=...) split them."
        )


@dataclass(frozen=True)
class Evidence:
    """How a policy did on held-out rows."""

    confidence: NDArray[np.float64]
    correct: NDArray[np.bool_]

    answered: NDArray[np.intp]
    """The label that each row would get; -1 where it abstains at any threshold."""


class Trial:
    """One try at a certificate. It checks the target and the rows before any model is called."""

    def __init__(
        self,
        ledger: Ledger,
        rows: Sequence[str],
        *,
        policy: str,
        max_error: float | dict[Any, float | None],
        confidence_level: float,
    ) -> None:
        self._by_label = max_error if isinstance(max_error, dict) else None
        used = ledger.used
        self._familiar = np.array([row in used for row in rows], dtype=bool)
        self._targets = check_target(max_error, confidence_level, len(rows))
        self._policy, self._confidence_level = policy, confidence_level
        question = digest(policy, sorted(rows), max_error, confidence_level)
        self.ledger, self._share = ledger.spend(rows, question)
        self._next_share = self.ledger.spend(rows, "the next try")[1]

    def _level(self, share: float) -> float:
        return 1 - (1 - self._confidence_level) * share / len(self._targets)

    def certificate(self, evidence: Evidence, *, floor: float = 0.0) -> Certificate:
        """The lowest thresholds that keep the promise, none below `floor`, or `CertificationError`."""
        eligible = (evidence.answered >= 0) & (evidence.confidence >= floor)
        accepted = np.zeros_like(eligible)
        thresholds: dict[int | None, float] = {}
        advice = []
        for label, target in self._targets.items():
            group = eligible if label is None else eligible & (evidence.answered == label)
            # A copy of a row that was learnt from can count against the classifier, but never for it.
            counted = group & ~(self._familiar & evidence.correct)
            outcomes, level = (evidence.confidence[counted], evidence.correct[counted]), self._level(self._share)
            found = certify(*outcomes, max_error=target, confidence_level=level) if counted.any() else None
            if found is None:
                advice.append(self._advice(*outcomes, label, len(eligible)))
            else:
                thresholds[label] = max(found, floor)
                accepted |= group & (evidence.confidence >= found)
        if not thresholds:
            raise CertificationError(f"No threshold can be certified on these {len(eligible)} rows. {' '.join(advice)}")
        return Certificate(
            threshold=min(thresholds.values()),
            max_error=max(self._targets.values()),
            confidence_level=self._confidence_level,
            coverage=float(accepted.mean()),
            observed_error=float(1 - evidence.correct[accepted].mean()),
            rows=len(eligible),
            by_label=tuple(
                LabelThreshold(label=label, max_error=target, threshold=thresholds.get(index))
                for index, (label, target) in enumerate((self._by_label or {}).items())
            ),
            policy=self._policy,
        )

    def _advice(self, confidence: NDArray[np.float64], correct: NDArray[np.bool_], label: int | None, rows: int) -> str:
        subject = "" if label is None else f"For {list(self._by_label or ())[label]!r}: "
        if not len(confidence):
            return f"{subject}No row got an answer that could be accepted."
        target = self._targets[label]
        advice = advise(confidence, correct, max_error=target, confidence_level=self._level(self._next_share))
        more = (
            "More labelled rows are unlikely to help; try a stronger model, embeddings or more fitting rows."
            if advice.more_rows is None
            else f"About {math.ceil(advice.more_rows * rows / len(confidence))} more labelled rows would do."
        )
        within_reach = (
            "No error rate below 0.5 is within reach."
            if advice.reachable_error is None
            else f"max_error={advice.reachable_error:g} is within reach."
        )
        return f"{subject}{more} {within_reach}"


def check_target(
    max_error: float | dict[Any, float | None], confidence_level: float, rows: int, *, given: int = 0
) -> dict[int | None, float]:
    """The error allowed for each label's index, or under `None` for all, if so many rows could show it."""
    check_share("confidence_level", confidence_level)
    targets: dict[int | None, float] = (
        {index: target for index, target in enumerate(max_error.values()) if target is not None}
        if isinstance(max_error, dict)
        else {None: max_error}
    )
    if not targets:
        raise ConfigurationError("max_error gives no label a target.")
    for target in targets.values():
        check_share("max_error", target)
    risk = (1 - confidence_level) * _FIRST_TRY / len(targets)
    loosest = max(targets.values())
    if rows < (needed := math.ceil(math.log(risk) / math.log1p(-loosest))):
        there_are, more = f"there are {rows}", needed - rows
        if given > rows:
            there_are = f"{rows} of these {given} are left after fitting, examples and matching any class_prior"
            more = math.ceil(more * given / rows) if rows else more
        best = f", or accept max_error={math.ceil(100 * (1 - risk ** (1 / rows))) / 100} at best" if rows else ""
        raise CertificationError(
            f"Certifying max_error={loosest:g} takes at least {needed} held-out rows without a mistake, and "
            f"{there_are}. Label at least {more} more (a few hundred is usual){best}."
        )
    return targets


def split_rows(rows: Sequence[str], taught: frozenset[str], seed: int) -> tuple[list[int], list[int]]:
    """Rows to fit on, and rows held out: a random quarter (50 where there are enough) and the rest."""
    check_whole("seed", seed, 0)
    shuffled = np.random.default_rng(seed).permutation(len(rows)).tolist()
    count = max(len(rows) // 4, min(50, len(rows) // 3))
    # Fitting also takes one copy of each row that the prompts have seen or that the library picked.
    fitting = {*shuffled[:count], *{rows[row]: row for row in reversed(shuffled) if rows[row] in taught}.values()}
    return [row for row in shuffled if row in fitting], [row for row in shuffled if row not in fitting]
