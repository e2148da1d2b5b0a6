"""Noticing, without labels, that traffic has changed."""

import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, TypeVar, cast

import numpy as np

from langchain_bayespe.display import Result, wrap
from langchain_bayespe.errors import InputError
from langchain_bayespe.running.lists import as_list
from langchain_bayespe.stats import estimate_prior
from langchain_bayespe.stats.arguments import check_share, check_whole
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.values import Value

Observed = TypeVar("Observed", bound=Mapping[str, Any] | Iterable[Mapping[str, Any]])

_FEWEST_ROWS = 20
_KEPT_KEYS = ("label", "confidence", "probabilities", "abstain_reason", "calibrated")
# A mean probability can round to 0, which no class prior may hold.
_SMALLEST_SHARE = 1e-9


class Shift(Value):
    """One figure in the reference and in recent traffic."""

    name: str
    before: float
    now: float

    p_value: float
    """The chance of so large a difference in unchanged traffic, corrected for the number of tests."""


class Drift(Result):
    """What has changed between the reference and recent traffic. Made by `Monitor.check`."""

    moved: bool

    shifts: Sequence[Shift]
    """Only those that chance does not explain."""

    rows: int
    """How many recent predictions were compared."""

    def __str__(self) -> str:
        if not self.moved:
            return f"No change shows in the last {self.rows} predictions."
        return "\n".join(
            [
                f"Traffic has moved in the last {self.rows} predictions:",
                *(
                    f"  {each.name}: {each.before:.0%} -> {each.now:.0%} (p = {each.p_value:.1g})"
                    for each in self.shifts
                ),
                wrap("Label a random sample of recent inputs, and audit the certificate on it."),
            ]
        )


class Monitor:
    """Compares the recent results of a classifier, a cascade or a guard with those from when it was known to work.

    It keeps no inputs, and only the last `window` predictions. Any thread may call it.

    Example:
        ```python
        monitor = Monitor(triage.batch(other_texts))
        chain = triage | monitor.observe
        ...
        if (drift := monitor.check()).moved:
            logger.warning(drift)
        ```

    Args:
        reference_predictions: For a few hundred typical inputs that the classifier was not fitted on.
        window: How many recent predictions to keep.

    Raises:
        InputError: There are fewer than 20 reference predictions, or something is no prediction.
    """

    def __init__(self, reference_predictions: Iterable[Mapping[str, Any]], *, window: int = 500) -> None:
        check_whole("window", window, _FEWEST_ROWS)
        reference = as_list(reference_predictions)
        if len(reference) < _FEWEST_ROWS:
            raise InputError(
                f"A monitor needs at least {_FEWEST_ROWS} reference predictions; got {len(reference)}. "
                "Pass classifier.batch(inputs) for a few hundred typical inputs."
            )
        self._labels: list[Any] = sorted(_labels(reference[0]), key=str)
        self._reference = [self._kept(prediction) for prediction in reference]
        self._recent: deque[dict[str, Any]] = deque(maxlen=int(window))
        self._lock: threading.Lock = threading.Lock()

    def observe(self, predictions: Observed) -> Observed:
        """Record predictions, and hand them on unchanged, so that it can end a chain.

        Example:
            ```python
            chain = triage | monitor.observe
            ```

        Args:
            predictions: One result, or a list of them.

        Returns:
            What it was given.
        """
        given: list[Any] = [predictions] if isinstance(predictions, Mapping) else as_list(predictions)
        seen = [self._kept(prediction) for prediction in given]
        with self._lock:
            self._recent.extend(seen)
        return cast(Observed, given) if isinstance(predictions, Iterator) else predictions

    def check(self, *, confidence_level: float = 0.99) -> Drift:
        """Test whether confidence, abstentions or the mix of likeliest labels (for a guard, of reasons) have moved.

        On unchanged traffic, one check raises a false alarm with a chance of at most `1 - confidence_level`.

        Example:
            ```python
            print(monitor.check().moved)
            ```

        Args:
            confidence_level: How sure it must be to say that something has moved.

        Returns:
            Whether traffic has `moved`, and the `shifts` that chance does not explain.
        """
        check_share("confidence_level", confidence_level)
        recent = self._window()
        shifts = _shifts(self._reference, recent, self._labels) if recent else []
        significant = [shift for shift in shifts if shift.p_value < 1 - confidence_level]
        return Drift(moved=bool(significant), shifts=significant, rows=len(recent))

    def class_prior(self) -> dict[Any, float]:
        """Estimate the label mix of recent traffic.

        It assumes that the reference has the mix that the classifier expects, and that only the mix has
        changed. With no recent predictions, or those of an unfitted classifier, it raises `InputError`.

        Example:
            ```python
            triage.class_prior = monitor.class_prior()
            ```

        Returns:
            Each label's share, as `class_prior=` takes it.
        """
        recent = [each for each in self._window() if each["abstain_reason"] != "unreadable"]
        if not recent:
            raise InputError("There is no traffic to estimate the label mix from. Observe some predictions first.")
        if not all(each.get("calibrated") for each in recent):
            raise InputError(
                "Estimating the label mix needs calibrated predictions of labels. Fit the classifier first."
            )
        before, now = (Answers.read(results, self._labels).probabilities for results in (self._reference, recent))
        expected = before.mean(axis=0)
        shares = estimate_prior(now, np.maximum(expected, _SMALLEST_SHARE))
        return dict(zip(self._labels, shares.tolist(), strict=True))

    def _window(self) -> list[dict[str, Any]]:
        with self._lock:
            return list(self._recent)

    def _kept(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the result, without any text."""
        if (labels := _labels(result)) != set(self._labels):
            raise InputError(
                f"A prediction has the labels {sorted(labels, key=str)}, but the reference has {self._labels}. "
                "Use one monitor for each classifier."
            )
        return {key: copy(result[key]) for key in _KEPT_KEYS if key in result}


def _labels(result: Any) -> set[Any]:
    """None for a result that is only right or wrong, such as a guard's."""
    if isinstance(result, Mapping) and result.keys() >= {"confidence", "abstain_reason"}:
        return set(result["probabilities"] if "label" in result else ())
    raise InputError(f"Expected a prediction from a classifier's invoke or batch; got {result!r:.60}.")


def _shifts(
    reference: Sequence[dict[str, Any]], recent: Sequence[dict[str, Any]], labels: Sequence[Any]
) -> list[Shift]:
    """Confidence, abstentions and the mix of outcomes each get a third of the chance of a false alarm."""
    from scipy.stats import fisher_exact, ks_2samp

    def share(name: str, before: int, now: int, tests: int) -> Shift:
        p_value = fisher_exact(np.array([[before, len(reference) - before], [now, len(recent) - now]])).pvalue
        return Shift(name=name, before=before / len(reference), now=now / len(recent), p_value=min(p_value * tests, 1))

    before, now = (Answers.read(results, labels or (True, False)) for results in (reference, recent))
    if labels:
        names = [f"label {label!r}" for label in labels]
        mixes = [Counter(names[index] for index in each.probabilities.argmax(axis=1)) for each in (before, now)]
    else:
        mixes = [Counter(filter(None, (each["abstain_reason"] for each in results))) for results in (reference, recent)]
        names = sorted(mixes[0] | mixes[1])
    # Rounding keeps the noise of other hardware from parting tied confidences.
    p_value = ks_2samp(before.confidence.round(4), now.confidence.round(4)).pvalue
    return [
        Shift(
            name="confidence", before=before.confidence.mean(), now=now.confidence.mean(), p_value=min(p_value * 3, 1)
        ),
        share("abstentions", int((~before.answered).sum()), int((~now.answered).sum()), 3),
        *(share(name, mixes[0][name], mixes[1][name], 3 * len(names)) for name in names),
    ]
