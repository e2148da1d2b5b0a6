"""A new version from a queue's labels, under a certificate that is true of all versions together."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from langchain_bayespe.errors import CertificationError, InputError
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guarantee.ledger import Ledger
from langchain_bayespe.guarantee.trial import MaxError
from langchain_bayespe.review.store import Review, Store
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.values import digest

Versioned = TypeVar("Versioned", bound=Certifiable[Any, Any])

_ENOUGH_TO_FIT = 50
_FORECAST_ROWS = 100
_MAX_ROWS = 100_000


def level_of(attempt: int, confidence_level: float) -> float:
    """Attempts share the chance of a false certificate: a third, a sixth, a tenth and so on, which add up to one."""
    return 1 - (1 - confidence_level) * 2 / ((attempt + 1) * (attempt + 2))


def next_attempt(store: Store) -> int:
    return int(store.query("SELECT count(*) + 1 FROM attempts")[0][0])


def relabelled(store: Store, classifier: Versioned) -> Versioned:
    """A copy with the queue's changes to the labels."""
    own = (classifier.tags or classifier.task).values
    renamed = {old: new for old, new in store.setting("renamed", []) if old in own}
    return classifier.relabelled(
        renamed, {label: text for label, text in store.setting("added", []) if label not in own}
    )


def fitted(template: Versioned, reviews: Sequence[Review], held_out: Rows | None = None) -> Versioned:
    """Fitted on the resolved rows, but for relatives of those that are held out."""
    rows = _rows(template, reviews)
    if held_out:
        rows = rows.take(np.flatnonzero(~Ledger().with_fitted(held_out).leakage(rows).related))
    return template.fitted_copy(rows)


def refit(
    store: Store, classifier: Versioned, max_error: MaxError, confidence_level: float, *, reuse: bool = False
) -> Versioned:
    """With `reuse`, the random rows are a fixed sample that is never fitted on, so that all of them certify."""
    check_share("confidence_level", confidence_level)
    template = relabelled(store, classifier)
    [(spent,)] = (
        [(0,)] if reuse else store.query("SELECT coalesce(max(last_row), 0) FROM attempts WHERE version IS NOT NULL")
    )
    [(last,)] = store.query(
        "SELECT coalesce(max(id), 0) FROM rows WHERE origin = 'random' AND (handed_out OR label IS NOT NULL)"
    )
    # Every random row up to the last one that a reviewer has seen counts, so that skipping can't pick the sample.
    sample = store.rows("origin = 'random' AND id > ? AND id <= ? ORDER BY id DESC LIMIT ?", spent, last, _MAX_ROWS)[
        ::-1
    ]
    fitting = store.rows(
        "label IS NOT NULL AND (origin != 'random' OR id <= ?) ORDER BY id DESC LIMIT ?", spent, _MAX_ROWS
    )[::-1]
    lent = 0 if reuse else min(max(_ENOUGH_TO_FIT - len(fitting), 0), len(sample) // 3)
    fitting, sample = fitting + [each for each in sample[:lent] if each.resolved], sample[lent:]

    held_out, skipped = _rows(template, sample), sum(not each.resolved for each in sample)
    try:
        template._sample(
            template._target(max_error, level_of(next_attempt(store), confidence_level)), held_out, len(sample)
        )
        candidate = fitted(template, fitting, held_out)
        question = digest(candidate._policy, [(each.id, each.label) for each in sample], max_error, confidence_level)
        store.query("INSERT OR IGNORE INTO attempts (question, last_row) VALUES (?, ?)", question, last)
        [(attempt,)] = store.query("SELECT number FROM attempts WHERE question = ?", question)
        target = candidate._target(max_error, level_of(attempt, confidence_level))
        try:
            forecast = _forecast(store, candidate, sample)
            candidate._try(target, candidate._sample(target, held_out, len(sample)), candidate._pinned_copy(), forecast)
        except CertificationError as error:
            error.fitted = candidate
            raise
    except CertificationError as error:
        error.add_note("Only random rows can certify" + ("." if reuse else ", and each does so for one version."))
        if skipped:
            error.add_note(f"{skipped} of them have no label, and count as wrong. Resolve them.")
        raise
    store.query("UPDATE attempts SET version = ? WHERE number = ?", candidate.version, attempt)
    return candidate


def _forecast(store: Store, candidate: Certifiable[Any, Any], sample: Sequence[Review]) -> tuple[float, ...]:
    """The confidences of random rows outside the sample. A fit on hard rows expects traffic to be as hard."""
    others = store.rows(
        "origin = 'random' AND id NOT BETWEEN ? AND ? ORDER BY id DESC LIMIT ?",
        sample[0].id,
        sample[-1].id,
        _FORECAST_ROWS,
    )
    if not candidate._forecast or len(others) < _FORECAST_ROWS / 2:
        return ()
    results = candidate.ungated().batch([each.input for each in others], return_exceptions=True)
    return tuple(each["confidence"] for each in results if isinstance(each, dict))


def _rows(template: Certifiable[Any, Any], reviews: Sequence[Review]) -> Rows:
    """A row with no label has no truth, so that any answer to it is wrong."""
    rows = template.parse_rows([each.input for each in reviews], None, [each.group for each in reviews])
    resolved = [row for row, each in enumerate(reviews) if each.resolved]
    try:
        known = template.parse_rows([reviews[row].input for row in resolved], [reviews[row].label for row in resolved])
    except InputError as error:
        error.place = "" if error.row is None else f"Row {reviews[resolved[error.row]].id} of the queue"
        error.add_note("Resolve it again, or call the queue's add_label or rename_label.")
        raise
    targets = dict(zip(resolved, known.targets, strict=True))
    return replace(rows, targets=[targets.get(row, unknown) for row, unknown in enumerate(rows.targets)])
