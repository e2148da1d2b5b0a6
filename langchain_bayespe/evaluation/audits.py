"""Whether a certificate still holds on new labelled rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from langchain_bayespe import runtime
from langchain_bayespe.certification import Certificate, Evidence, reused_rows
from langchain_bayespe.classifier import BayesPEClassifier, Inputs
from langchain_bayespe.ensemble import Ensemble
from langchain_bayespe.errors import CertificationError, InputError
from langchain_bayespe.evaluation.display import Result, percent, wrap
from langchain_bayespe.evaluation.scored import Answers
from langchain_bayespe.prompts.labels import LabelValue
from langchain_bayespe.prompts.rows import Rows
from langchain_bayespe.settings import Snapshot
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.steps import all_or_raise
from langchain_bayespe.training import like_traffic
from langchain_bayespe.values import Value

_CONFIDENCE_LEVEL = 0.95
_OTHER_MIX_P_VALUE = 0.001


class Promise(Value):
    """One error target, against the accepted rows that it covers."""

    label: LabelValue | None
    """The answer that it covers; `None` for all."""

    max_error: float
    accepted: int
    errors: int

    p_value: float
    """The chance of at least so many errors, were the error rate `max_error`."""

    broken: bool

    def __str__(self) -> str:
        subject = "accepted rows" if self.label is None else f"rows accepted as {self.label!r}"
        finding = ""
        if self.errors > self.max_error * self.accepted:
            finding = f", which chance {'does not' if self.broken else 'can'} explain (p = {self.p_value:.2g})"
        return (
            f"{self.errors} of {self.accepted} {subject} are wrong: {self.errors / self.accepted:.1%} against "
            f"a promise of {percent(self.max_error)}{finding}."
        )


class Audit(Result):
    """A certificate against new labelled rows. Made by `audit`."""

    holds: bool
    """Some rows were accepted, and their errors are not significantly above any target."""

    certificate: Certificate
    rows: int

    dropped_rows: int
    """How many more were given, and left out to match `class_prior`."""

    coverage: float
    """The share of the rows accepted. It is reported, and not tested: a certificate does not promise it."""

    observed_error: float | None
    """The error rate among the accepted rows, if there are any."""

    promises: Sequence[Promise]
    """One for each target under which a row was accepted."""

    reused_rows: int
    """How many of the rows were used for certifying, and so flatter the threshold."""

    @property
    def findings(self) -> list[str]:
        """The evidence, a sentence at a time."""
        found = [
            *map(str, self.promises),
            f"It accepts {self.coverage:.0%} of these {self.rows} rows; "
            f"the certificate expects {self.certificate.coverage:.0%}.",
        ]
        if self.dropped_rows:
            found.append(
                f"{self.dropped_rows} more rows were left out to match the label mix that the classifier expects, "
                "which differs from theirs. If traffic has changed, set that mix anew and certify again."
            )
        if self.reused_rows:
            found.append(f"{self.reused_rows} of the rows were used for certifying, so they are no new evidence.")
        if self.holds and all(each.max_error**each.accepted > 1 - _CONFIDENCE_LEVEL for each in self.promises):
            found.append("So few rows could not have shown otherwise.")
        if not self.holds:
            found.append("Fit and certify again on recent rows.")
        return found

    def __str__(self) -> str:
        if self.holds:
            headline = "The certificate holds on these rows."
        elif self.promises:
            headline = "The certificate does not hold on these rows."
        else:
            headline = "The audit fails: no row was accepted."
        return "\n".join(map(wrap, [headline, *self.findings]))


def audit(
    classifier: BayesPEClassifier, inputs: Inputs, labels: Iterable[Any], *, confidence_level: float = _CONFIDENCE_LEVEL
) -> Audit:
    """Check a classifier's certificate on new labelled rows, without changing the classifier.

    Example:
        ```python
        result = audit(triage, this_weeks_texts, this_weeks_labels)
        if not result.holds:
            raise SystemExit(str(result))
        ```

    Args:
        classifier: A certified classifier.
        inputs: Rows drawn at random from recent traffic, accepted or not.
        labels: Their true labels.
        confidence_level: A certificate that is true passes the exact binomial tests at least this often.

    Raises:
        CertificationError: The classifier has no certificate.
        InputError: There are no rows, a row is invalid, or the classifier learnt from some of them.
    """
    check_share("confidence_level", confidence_level)
    snapshot = classifier.snapshot()
    ensemble, ledger = snapshot.ensemble, snapshot.state.ledger
    if snapshot.certificate is None:
        raise CertificationError("The classifier has no certificate to audit. Certify it first, or use evaluate.")
    rows = Rows.parse(inputs, labels, ensemble.setup.labels, ensemble.fields)
    if seen := reused_rows(rows.fingerprints, ledger.used):
        raise InputError(
            f"{len(seen)} of these rows (the first are {seen[:5]}) were used for fitting or as examples, or were "
            "suggested for labelling. Audit on other rows, drawn at random from recent traffic."
        )
    given, rows = len(rows.y), rows_to_audit(ensemble, rows)
    if not rows.texts:
        raise InputError("There are no rows to audit on. Pass a few hundred labelled rows from recent traffic.")
    outcomes = all_or_raise(runtime.run(ensemble.outcomes(rows.texts, labelled=True)))
    answers = Answers(*map(np.array, zip(*((o.probabilities, o.calls, o.readable) for o in outcomes), strict=True)))
    return judge(snapshot, rows, answers.evidence(np.array(rows.y)), confidence_level, given=given)


def rows_to_audit(ensemble: Ensemble, rows: Rows) -> Rows:
    """All rows, unless their label mix is plainly not that of traffic. Matching a rare label wastes most rows."""
    from scipy.special import chdtrc

    prior = ensemble.serving.class_prior
    if prior is None or not rows.y:
        return rows
    counts, expected = np.bincount(rows.y, minlength=len(prior)), len(rows.y) * np.array(prior)
    if chdtrc(len(prior) - 1, ((counts - expected) ** 2 / expected).sum()) > _OTHER_MIX_P_VALUE:
        return rows
    try:
        return like_traffic(ensemble, rows)
    except CertificationError as error:  # It says nothing about the certificate.
        raise InputError(str(error)) from None


def judge(
    snapshot: Snapshot, rows: Rows, evidence: Evidence, confidence_level: float = _CONFIDENCE_LEVEL, *, given: int
) -> Audit:
    """Test each of the certificate's targets. They share the chance of a false alarm."""
    from scipy.special import bdtrc

    certificate = snapshot.certificate
    assert certificate
    accepted = (evidence.answered >= 0) & (evidence.confidence >= np.array(snapshot.thresholds)[evidence.answered])
    targets: list[tuple[Any, float, Any]] = [
        (each.label, each.max_error, accepted & (evidence.answered == index))
        for index, each in enumerate(certificate.by_label)
        if each.max_error is not None and each.threshold is not None
    ] or [(None, certificate.max_error, accepted)]
    promises = []
    for label, max_error, covered in targets:
        if count := int(covered.sum()):
            errors = int((covered & ~evidence.correct).sum())
            p_value = float(bdtrc(errors - 1, count, max_error))
            broken = p_value < (1 - confidence_level) / len(targets)
            promises.append(
                Promise(label=label, max_error=max_error, accepted=count, errors=errors, p_value=p_value, broken=broken)
            )
    certified_on = frozenset[str]().union(*(each.rows for each in snapshot.state.ledger.tries))
    return Audit(
        holds=bool(promises) and not any(promise.broken for promise in promises),
        certificate=certificate,
        rows=len(accepted),
        dropped_rows=given - len(accepted),
        coverage=accepted.mean(),
        observed_error=1 - evidence.correct[accepted].mean() if promises else None,
        promises=promises,
        reused_rows=sum(fingerprint in certified_on for fingerprint in rows.fingerprints),
    )
