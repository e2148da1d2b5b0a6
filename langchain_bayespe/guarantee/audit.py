"""Whether a certificate still holds on new labelled rows."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from langchain_bayespe.display import Result, percent, wrap
from langchain_bayespe.errors import CertificationError, InputError, renumbering
from langchain_bayespe.guarantee.certifiable import Certifiable
from langchain_bayespe.guarantee.certificate import Certificate
from langchain_bayespe.guarantee.evidence import Evidence
from langchain_bayespe.guarantee.sampling import like_traffic
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.stats.arrays import Indices
from langchain_bayespe.stats.clusters import chance_of_at_most, effective_size
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.task.labels import LabelValue
from langchain_bayespe.task.rows import Rows
from langchain_bayespe.task.task import NO_LABEL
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
    """A certificate against new labelled rows. Made by `audit`.

    Example:
        ```python
        print(audit(triage, new_texts, new_labels).holds)
        ```

    Attributes:
        holds: Some rows were accepted, and their errors are not significantly above any target.
        certificate: The one that was tested.
        rows: How many it was tested on.
        dropped_rows: How many more were given, and left out to match `class_prior`.
        coverage: The share of the rows accepted. It is reported, and not tested: a certificate does not promise it.
        observed_error: The error rate among the accepted rows, if there are any.
        promises: One for each target under which a row was accepted.
        reused_rows: How many of the rows were used for certifying, and so flatter the threshold.
        leaked_rows: How many more were left out, as relatives of rows that were fitted on.
        new_label_rows: How many rows have a true label that the classifier lacks. Any answer to them is an error.
    """

    holds: bool
    certificate: Certificate
    rows: int

    dropped_rows: int
    coverage: float
    observed_error: float | None
    promises: Sequence[Promise]
    reused_rows: int
    leaked_rows: int
    new_label_rows: int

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
        if self.leaked_rows:
            found.append(f"{self.leaked_rows} more were left out, as copies or groups of rows that were fitted on.")
        if self.new_label_rows:
            found.append(
                f"{self.new_label_rows} rows have a label that the classifier lacks, so any answer to them is wrong."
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
    classifier: Certifiable[Any, Any],
    inputs: Iterable[Any],
    labels: Any,
    *,
    confidence_level: float = _CONFIDENCE_LEVEL,
    groups: Iterable[Any] | None = None,
) -> Audit:
    """Check a certificate on new labelled rows, without changing what holds it.

    Example:
        ```python
        result = audit(triage, this_weeks_texts, this_weeks_labels)
        if not result.holds:
            raise SystemExit(str(result))
        ```

    Args:
        classifier: A certified classifier, cascade or guard.
        inputs: Rows drawn at random from recent traffic, accepted or not.
        labels: Their true labels, which may be new ones. For a guard, the function that its `certify` takes.
        confidence_level: A certificate that is true passes the binomial tests at least this often.
        groups: Each row's thread or customer, as `certify` takes them.

    Returns:
        The findings. `holds` is the verdict.

    Raises:
        CertificationError: There is no certificate.
        InputError: There are no rows, a row is invalid, or some were learnt from.
    """
    check_share("confidence_level", confidence_level)
    if classifier.certificate is None:
        raise CertificationError(
            f"The {type(classifier).__name__} has no certificate to audit. Certify it first, or use evaluate."
        )
    rows = classifier.parse_rows(inputs, () if labels is None else labels, groups, new_labels=True)
    if seen := classifier.ledger.leakage(rows).refused:
        raise InputError(
            f"{len(seen)} of these rows (the first are {seen[:5]}), or their copies or groups, were used for fitting "
            "or as examples, or were suggested for labelling. Audit on others, drawn at random from recent traffic."
        )
    sample = rows_to_audit(classifier, rows)
    if not sample:
        raise InputError("There are no rows to audit on. Pass a few hundred labelled rows from recent traffic.")
    with renumbering(sample.positions):
        answers, y = classifier.answer_rows(sample)
    return audit_answers(classifier, sample, answers, y, confidence_level, given=len(rows))


def rows_to_audit(certified: Certifiable[Any, Any], rows: Rows) -> Rows:
    """All rows, unless their label mix is plainly not that of traffic. Matching a rare label wastes most rows."""
    from scipy.special import chdtrc

    mix = certified.label_mix
    if mix is None or not (known := rows.y[rows.y != NO_LABEL]).size:
        return rows
    counts, expected = np.bincount(known, minlength=len(mix)), len(known) * np.array(mix)
    if chdtrc(len(mix) - 1, ((counts - expected) ** 2 / expected).sum()) > _OTHER_MIX_P_VALUE:
        return rows
    try:
        return like_traffic(rows, certified.task, mix)
    except CertificationError as error:  # It says nothing about the certificate.
        raise InputError(str(error)) from None


def audit_answers(
    certified: Certifiable[Any, Any],
    rows: Rows,
    answers: Answers,
    y: Indices,
    confidence_level: float = _CONFIDENCE_LEVEL,
    *,
    given: int,
) -> Audit:
    """Test each of the certificate's targets. They share the chance of a false alarm."""
    certificate, ledger = certified.certificate, certified.ledger
    assert certificate
    everything = Evidence.of(answers, y, rows, ledger.leakage(rows).related)
    evidence = everything.take(~everything.leaked)
    accepted = evidence.take(certified.gate.accepts(evidence.choice, evidence.confidence))
    targets: list[tuple[Any, float, Evidence]] = [
        (each.label, each.max_error, accepted.naming(index))
        for index, each in enumerate(certificate.by_label)
        if each.max_error is not None and each.threshold is not None
    ] or [(None, certificate.max_error, accepted)]
    promises = [_test(*target, (1 - confidence_level) / len(targets)) for target in targets if target[2]]
    tried = ledger.tried
    return Audit(
        holds=bool(promises) and not any(promise.broken for promise in promises),
        certificate=certificate,
        rows=len(evidence),
        dropped_rows=given - len(rows),
        coverage=len(accepted) / max(len(evidence), 1),
        observed_error=1 - accepted.correct.mean() if promises else None,
        promises=promises,
        reused_rows=sum(row in tried for row in rows.ids),
        leaked_rows=len(everything) - len(evidence),
        new_label_rows=rows.targets.count(NO_LABEL),
    )


def _test(label: Any, max_error: float, accepted: Evidence, significance: float) -> Promise:
    errors, worth = int((~accepted.correct).sum()), effective_size(accepted.clusters)
    # So many errors or more is so few right answers or fewer.
    p_value = float(chance_of_at_most((len(accepted) - errors) * worth / len(accepted), worth, 1 - max_error))
    return Promise(
        label=label,
        max_error=max_error,
        accepted=len(accepted),
        errors=errors,
        p_value=p_value,
        broken=p_value < significance,
    )
