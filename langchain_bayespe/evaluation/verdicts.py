"""How much a classifier can automate, in plain words."""

from typing import NamedTuple

import numpy as np

from langchain_bayespe.display import percent
from langchain_bayespe.errors import CertificationError
from langchain_bayespe.guarantee.audit import Audit
from langchain_bayespe.guarantee.evidence import Evidence
from langchain_bayespe.guarantee.trial import Target, Trial
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.task.answers import Answers, Gate
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.values import Value


class OperatingPoint(Value):
    """What a threshold does to the rows."""

    certified: bool
    """Whether it is the classifier's certified threshold and the rows bear it out. If not, it promises nothing."""

    threshold: float
    coverage: float
    observed_error: float


class Verdict(NamedTuple):
    headline: str
    basis: str
    max_error: float
    point: OperatingPoint | None


def from_audit(audit: Audit, calls: float) -> Verdict:
    """The verdict on a certified classifier, from rows that it was not fitted on."""
    certificate, findings = audit.certificate, " ".join(audit.findings)
    if audit.observed_error is None:
        return Verdict("Accepts none of these inputs, despite its certificate.", findings, certificate.max_error, None)
    point = OperatingPoint(
        certified=audit.holds,
        threshold=certificate.threshold,
        coverage=audit.coverage,
        observed_error=audit.observed_error,
    )
    if not audit.holds:
        return Verdict("The certificate does not hold on these rows.", findings, certificate.max_error, point)
    basis = f"It is certified, at {percent(certificate.confidence_level)} confidence. {findings}"
    return Verdict(_accepts(point, certificate.max_error, calls), basis, certificate.max_error, point)


def estimate(target: Target, floor: Gate, rows: Rows, answers: Answers, y: Indices, calls: float) -> Verdict:
    """What a first try at certifying would make of these answers. No ledger records it, so it certifies nothing."""
    max_error = target.errors[None]
    try:
        target.check_enough(rows, len(rows))
        found = Trial(target).certificate(
            Evidence.of(answers, y, rows, np.zeros(len(rows), dtype=bool)), floor, policy=""
        )
    except CertificationError as remedy:
        headline = f"Can't yet promise at most {percent(max_error)} wrong"
        if rows:
            headline += f": right on {answers.correct(y).mean():.0%} of all inputs, at {_cost(calls)}"
        return Verdict(f"{headline}.", str(remedy), max_error, None)
    point = OperatingPoint(
        certified=False, threshold=found.threshold, coverage=found.coverage, observed_error=found.observed_error
    )
    basis = (
        f"This is an estimate, not a certificate: {found.observed_error:.1%} of the accepted rows are wrong here. "
        "For a guarantee, fit it, and certify it on other rows."
    )
    return Verdict(_accepts(point, max_error, calls), basis, max_error, point)


def _accepts(point: OperatingPoint, max_error: float, calls: float) -> str:
    return f"Accepts {point.coverage:.0%} of inputs with at most {percent(max_error)} wrong, at {_cost(calls)}."


def _cost(calls: float) -> str:
    return f"{calls:.1f} calls each"
