"""Noticing, without labels, that traffic has changed."""

import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from langchain_bayespe.errors import InputError
from langchain_bayespe.evaluation.display import Result, wrap
from langchain_bayespe.prediction import Prediction
from langchain_bayespe.prompts.inputs import as_list
from langchain_bayespe.stats import estimate_prior
from langchain_bayespe.stats.arguments import check_share, check_whole
from langchain_bayespe.values import Value

Observed = TypeVar("Observed", Prediction, Sequence[Prediction])

_FEWEST_ROWS = 20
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


class _Seen(NamedTuple):
    probabilities: tuple[float, ...]
    abstained: bool
    readable: bool
    calibrated: bool


class Monitor:
    """Compares a classifier's recent predictions with those from when it was known to work.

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

    def __init__(self, reference_predictions: Iterable[Prediction], *, window: int = 500) -> None:
        check_whole("window", window, _FEWEST_ROWS)
        reference = as_list(reference_predictions)
        if len(reference) < _FEWEST_ROWS:
            raise InputError(
                f"A monitor needs at least {_FEWEST_ROWS} reference predictions; got {len(reference)}. "
                "Pass classifier.batch(inputs) for a few hundred typical inputs."
            )
        self._labels: list[Any] = sorted(_probabilities(reference[0]), key=str)
        self._reference: list[_Seen] = [self._read(prediction) for prediction in reference]
        self._recent: deque[_Seen] = deque(maxlen=int(window))
        self._lock: threading.Lock = threading.Lock()

    def observe(self, predictions: Observed) -> Observed:
        """Record a prediction or a list of them, and hand it on unchanged, so that it can end a chain."""
        given: list[Any] = [predictions] if isinstance(predictions, Mapping) else as_list(predictions)
        seen = [self._read(prediction) for prediction in given]
        with self._lock:
            self._recent.extend(seen)
        return given if isinstance(predictions, Iterator) else predictions

    def check(self, *, confidence_level: float = 0.99) -> Drift:
        """Whether confidence, abstentions or the mix of likeliest labels have moved.

        On unchanged traffic, one check raises a false alarm with a chance of at most `1 - confidence_level`.
        """
        check_share("confidence_level", confidence_level)
        recent = self._window()
        shifts = _shifts(self._reference, recent, self._labels) if recent else []
        significant = [shift for shift in shifts if shift.p_value < 1 - confidence_level]
        return Drift(moved=bool(significant), shifts=significant, rows=len(recent))

    def class_prior(self) -> dict[Any, float]:
        """The label mix of recent traffic, as `class_prior=` takes it.

        It assumes that the reference has the mix that the classifier expects, and that only the mix has
        changed. With no recent predictions, or those of an unfitted classifier, it raises `InputError`.
        """
        recent = [each for each in self._window() if each.readable]
        if not recent:
            raise InputError("There is no traffic to estimate the label mix from. Observe some predictions first.")
        if not all(each.calibrated for each in recent):
            raise InputError("Estimating the label mix needs calibrated predictions. Fit the classifier first.")
        expected = np.mean([each.probabilities for each in self._reference], axis=0)
        shares = estimate_prior([each.probabilities for each in recent], np.maximum(expected, _SMALLEST_SHARE))
        return dict(zip(self._labels, shares.tolist(), strict=True))

    def _window(self) -> list[_Seen]:
        with self._lock:
            return list(self._recent)

    def _read(self, prediction: Prediction) -> _Seen:
        probabilities = _probabilities(prediction)
        if probabilities.keys() != set(self._labels):
            raise InputError(
                f"A prediction has the labels {list(probabilities)}, but the reference has {self._labels}. "
                "Use one monitor for each classifier."
            )
        reason = prediction["abstain_reason"]
        ordered = tuple(probabilities[label] for label in self._labels)
        return _Seen(ordered, reason is not None, reason != "unreadable", prediction["calibrated"])


def _probabilities(prediction: Any) -> Mapping[Any, float]:
    if isinstance(prediction, Mapping) and prediction.keys() >= {"probabilities", "abstain_reason", "calibrated"}:
        return dict(prediction["probabilities"])
    raise InputError(f"Expected a prediction from a classifier's invoke or batch; got {prediction!r:.60}.")


def _shifts(reference: Sequence[_Seen], recent: Sequence[_Seen], labels: Sequence[Any]) -> list[Shift]:
    """Confidence, abstentions and the label mix each get a third of the chance of a false alarm."""
    from scipy.stats import fisher_exact, ks_2samp

    def share(name: str, before: int, now: int, tests: int) -> Shift:
        p_value = fisher_exact(np.array([[before, len(reference) - before], [now, len(recent) - now]])).pvalue
        return Shift(name=name, before=before / len(reference), now=now / len(recent), p_value=min(p_value * tests, 1))

    before, now = (np.array([each.probabilities for each in rows]) for rows in (reference, recent))
    # Rounding keeps the noise of other hardware from parting tied confidences.
    p_value = ks_2samp(before.max(axis=1).round(4), now.max(axis=1).round(4)).pvalue
    answers_before, answers_now = Counter(before.argmax(axis=1)), Counter(now.argmax(axis=1))
    return [
        Shift(
            name="confidence",
            before=before.max(axis=1).mean(),
            now=now.max(axis=1).mean(),
            p_value=min(p_value * 3, 1),
        ),
        share("abstentions", sum(each.abstained for each in reference), sum(each.abstained for each in recent), 3),
        *(
            share(f"label {label!r}", answers_before[index], answers_now[index], 3 * len(labels))
            for index, label in enumerate(labels)
        ),
    ]
