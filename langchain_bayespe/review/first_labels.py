"""From rows with no labels to a certificate, one sheet at a time."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from langchain_bayespe.classifier import BayesPEClassifier
from langchain_bayespe.errors import CertificationError, InputError
from langchain_bayespe.evaluation.suggestions import suggest_rows
from langchain_bayespe.review import versions
from langchain_bayespe.review.queue import ReviewQueue
from langchain_bayespe.review.store import Review
from langchain_bayespe.stats.planning import expected_share
from langchain_bayespe.task.inputs import text_id, to_text

_CONFIDENCE_LEVEL = 0.9
# In errors that the target allows: the random rows to set aside, and those to label before the first attempt.
_SET_ASIDE, _FIRST_ATTEMPT = 30, 10
_FEWEST_TO_FIT, _FORECAST_ROWS = 10, 1000
_MORE_LABELS = (100, 300)
_SAME_SHARE, _NEARLY_ALL = 0.9, 0.95


class Progress(NamedTuple):
    """Where things stand."""

    fitting: int
    certifying: int

    automatable: float | None = None
    """The share of inputs that the present fit should answer within the target, given rows enough to certify it."""

    outlook: dict[int, float] = {}  # noqa: RUF012 (a tuple's default)
    """The share to expect certified, by the number of further labels."""

    certified: BayesPEClassifier | None = None
    next_rows: Sequence[Review] = ()


def advance(
    queue: ReviewQueue,
    inputs: Sequence[Any],
    groups: Sequence[str],
    make: Callable[[list[Any]], BayesPEClassifier | None],
    max_error: float,
    rows: int,
) -> Progress:
    """Fit on what is labelled, try for a certificate once that is worthwhile, and choose the next rows.

    `make` gives the unfitted classifier from the labels that were filled in so far, or `None` while those are too few.
    """
    store = queue._store
    if not queue.counts():
        count = min(math.ceil(_SET_ASIDE / max_error), len(inputs) // 2)
        store.add(
            (inputs[row], "random", None, None, groups[row])
            for row in np.random.default_rng(0).permutation(len(inputs))[:count]
        )
        store.set("rows", len(inputs))
    known, ids = store.rows(), [text_id(to_text(each)) for each in inputs]
    _check_same_rows(queue, known, ids)
    taken = {text_id(to_text(each.input)) for each in known} | {
        each.group for each in known if each.origin == "random" and each.group
    }
    pool = [row for row, each in enumerate(ids) if each not in taken and groups[row] not in taken]
    fitting = [each for each in known if each.resolved and each.origin != "random"]
    progress = Progress(len(fitting), sum(each.resolved and each.origin == "random" for each in known))
    classifier, wants_fitting = make([each.label for each in known if each.resolved]), True
    is_fitted = classifier is not None and len(fitting) >= _FEWEST_TO_FIT
    if classifier and is_fitted:
        template, classifier = classifier, versions.fitted(classifier, fitting)
        # The rows that are set aside show, without their labels, what confidences traffic gets.
        forecast = [
            each["confidence"]
            for each in classifier.batch([each.input for each in known if each.origin == "random"][:_FORECAST_ROWS])
        ]
        level = versions.level_of(versions.next_attempt(store), _CONFIDENCE_LEVEL)
        progress, wants_fitting = _plan(progress, forecast, max_error, level, rows)
        if progress.certifying >= min(_FIRST_ATTEMPT / max_error, sum(each.origin == "random" for each in known)):
            with suppress(CertificationError):
                progress = progress._replace(
                    certified=versions.refit(store, template, max_error, _CONFIDENCE_LEVEL, reuse=True)
                )

    left, earned = (
        len(pool) + sum(not each.resolved for each in known),
        progress.certified and progress.certified.certificate,
    )
    outlook = {
        more: share
        for more, share in progress.outlook.items()
        if more <= left and share > (earned.coverage if earned else -1)
    }
    waiting = store.rows("label IS NULL AND handed_out ORDER BY id")
    drawn = (
        []
        if wants_fitting and pool
        else store.rows(
            "label IS NULL AND NOT handed_out AND origin = 'random' ORDER BY id LIMIT ?", max(rows - len(waiting), 0)
        )
    )
    if (count := rows - len(waiting) - len(drawn)) > 0 and pool:
        chooser = classifier or BayesPEClassifier(model=None, labels=[True, False])
        chosen = [pool[place] for place in suggest_rows(chooser, [inputs[row] for row in pool], count)]
        hints = (
            [*map(chooser.answer_of, chooser.batch([inputs[row] for row in chosen]))]
            if is_fitted
            else [None] * len(chosen)
        )
        store.add((inputs[row], "suggested", hint, None, groups[row]) for row, hint in zip(chosen, hints, strict=True))
    store.query(
        "UPDATE rows SET handed_out = 1 WHERE origin = 'suggested' OR (origin = 'random' AND id <= ?)",
        max((each.id for each in drawn), default=0),
    )
    return progress._replace(outlook=outlook, next_rows=store.rows("label IS NULL AND handed_out ORDER BY id"))


def _check_same_rows(queue: ReviewQueue, known: list[Review], ids: list[str]) -> None:
    """The rows that were set aside stand for the file that they were drawn from, and for no other."""
    present = set(ids)
    kept = np.mean([text_id(to_text(each.input)) in present for each in known if each.origin == "random"])
    if min(kept, queue._store.setting("rows") / len(ids)) < _SAME_SHARE:
        raise InputError(
            f"These are not the rows, or not the text column, that the labels in {queue.path} were drawn from. "
            "Go back to those, or delete that file and its sheet to start again."
        )


def _plan(
    progress: Progress, forecast: list[float], max_error: float, level: float, rows: int
) -> tuple[Progress, bool]:
    """The outlook, and whether the next rows are better fitted on than certified on."""

    def best(more: int) -> tuple[float, int]:
        return max(
            (
                expected_share(
                    forecast, 1 + fit / progress.fitting, max(progress.certifying + more - fit, 1), max_error, level
                ),
                -fit,
            )
            for fit in range(0, more + 1, max(more // 20, 1))
        )

    horizon = max(math.ceil(_FIRST_ATTEMPT / max_error) - progress.certifying, 0) + 2 * rows
    automatable = expected_share(forecast, 1, math.inf, max_error, level)
    # Early on, chosen rows teach faster than the forecast assumes, and each attempt with a weak fit wastes some risk.
    is_early = automatable < _NEARLY_ALL and progress.fitting < _FIRST_ATTEMPT / max_error / 2
    share, less_fitting = best(horizon)
    outlook = {more: best(more)[0] for more in _MORE_LABELS}
    return progress._replace(automatable=automatable, outlook=outlook), is_early or -less_fitting >= rows or not share
