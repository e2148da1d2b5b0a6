"""From a classifier's snapshot and some rows to its next state."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from langchain_bayespe import runtime
from langchain_bayespe.certification import Evidence, Trial, check_target, refuse_used_rows, split_rows
from langchain_bayespe.ensemble import Ensemble
from langchain_bayespe.errors import CertificationError, ConfigurationError, InputError
from langchain_bayespe.prompts.inputs import field_names, fingerprint, to_texts
from langchain_bayespe.prompts.labels import by_label
from langchain_bayespe.prompts.rows import Rows, naming_rows
from langchain_bayespe.settings import Snapshot, policy_name
from langchain_bayespe.state import Fit, State
from langchain_bayespe.stats.certificates import resample_to_prior
from langchain_bayespe.stats.conformal import conformal_cutoff
from langchain_bayespe.steps import all_or_raise

MaxError = float | Mapping[Any, float | None]

# Called with the ledger once a try has seen the answers: a try that fails has been spent all the same.
Record = Callable[..., None]


def fit(snapshot: Snapshot, rows: Rows) -> State:
    """The state after fitting on labelled rows."""
    learnt = runtime.run(replace(snapshot.ensemble, fit=None).learn(rows.texts, rows.y, rows.fields))
    return _fitted(snapshot, learnt, rows.fingerprints)


def fit_unlabelled(snapshot: Snapshot, inputs: list[Any]) -> State:
    """The state after correcting the prompts toward the class prior."""
    if snapshot.ensemble.serving.class_prior is None:
        raise ConfigurationError(
            "Fitting without labels assumes a label mix. Pass labels, or set class_prior to the mix of these inputs."
        )
    if not inputs:
        raise InputError("Fitting without labels needs inputs; got none.")
    unfitted = replace(snapshot.ensemble, fit=None)
    fields = field_names(inputs[0]) if unfitted.fields is None else unfitted.fields
    texts = to_texts(inputs, fields)
    learnt = runtime.run(unfitted.learn(texts, None, fields))
    return _fitted(snapshot, learnt, list(map(fingerprint, texts)))


def _fitted(snapshot: Snapshot, learnt: Fit, rows: list[str]) -> State:
    return State(fit=learnt, ledger=snapshot.state.ledger.model_copy(update={"fitted": frozenset(rows)}))


def fit_and_certify(
    snapshot: Snapshot, rows: Rows, max_error: MaxError, confidence_level: float, seed: int, record: Record
) -> State:
    """The state after fitting on some of the rows and certifying on the others."""
    fitting, held_out = map(rows.take, split_rows(rows.fingerprints, snapshot.state.ledger.taught, seed))
    usable = len(like_traffic(snapshot.ensemble, held_out).y)
    check_target(_per_label(snapshot.ensemble, max_error), confidence_level, usable, given=len(rows.y))
    with naming_rows(rows.texts):
        state = fit(snapshot, fitting)
        fitted = snapshot._replace(ensemble=replace(snapshot.ensemble, fit=state.fit), state=state)
        return _certify(fitted, held_out, max_error, confidence_level, record)


def certify(snapshot: Snapshot, rows: Rows, max_error: MaxError, confidence_level: float, record: Record) -> State:
    """The state with a certificate for exactly what the snapshot serves."""
    refuse_used_rows(rows.fingerprints, snapshot.state.ledger.used)
    with naming_rows(rows.texts):
        return _certify(snapshot, rows, max_error, confidence_level, record)


def _certify(snapshot: Snapshot, rows: Rows, max_error: MaxError, confidence_level: float, record: Record) -> State:
    ensemble, ledger = snapshot.ensemble, snapshot.state.ledger
    given, rows, targets = len(rows.y), like_traffic(ensemble, rows), _per_label(ensemble, max_error)
    check_target(targets, confidence_level, len(rows.y), given=given)
    outcomes = all_or_raise(runtime.run(ensemble.outcomes(rows.texts, labelled=True)))
    assert ensemble.fit
    policy = policy_name(ensemble.fit.id, ensemble.serving)
    trial = Trial(ledger, rows.fingerprints, policy=policy, max_error=targets, confidence_level=confidence_level)
    record(tries=trial.ledger.tries)

    probabilities = np.array([outcome.probabilities for outcome in outcomes])
    answered = np.where([outcome.readable for outcome in outcomes], probabilities.argmax(axis=1), -1)
    evidence = Evidence(probabilities.max(axis=1), answered == rows.y, answered)
    certificate = trial.certificate(evidence, floor=ensemble.serving.min_confidence or 0.0)
    cutoff = conformal_cutoff(probabilities, rows.y, 1 - certificate.max_error)
    certificate = certificate.model_copy(update={"candidate_cutoff": cutoff})
    return State(fit=ensemble.fit, certificate=certificate, ledger=trial.ledger)


def _per_label(ensemble: Ensemble, max_error: MaxError) -> float | dict[Any, float | None]:
    if not isinstance(max_error, Mapping):
        return max_error
    labels = ensemble.setup.labels
    return dict(zip((label.value for label in labels), by_label(labels, max_error, what="max_error"), strict=True))


def like_traffic(ensemble: Ensemble, rows: Rows) -> Rows:
    """A subsample with the label mix of real traffic, where the classifier is told that mix."""
    prior = ensemble.serving.class_prior
    if prior is None:
        return rows
    present = set(rows.y)
    if missing := [label.value for index, label in enumerate(ensemble.setup.labels) if index not in present]:
        raise CertificationError(f"class_prior expects the labels {missing}, but no held-out row has them. Add some.")
    return rows.take(resample_to_prior(rows.y, prior).tolist())
