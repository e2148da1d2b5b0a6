"""What everything that acts on confidence has in common."""

from collections.abc import Sequence

from langchain_bayespe.certification import Certificate, Evidence, Ledger, Trial, check_target, refuse_used_rows
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.settings import ClassifierSettings
from langchain_bayespe.stats.arguments import check_share
from langchain_bayespe.values import digest


def require_threshold(classifier: ClassifierSettings, user: str) -> None:
    """Checked when a gate is built and at each call, since a new fit drops a certificate."""
    if not classifier.snapshot().abstains:
        raise ConfigurationError(
            f"{user} acts on confidence, but its classifier has no threshold and would accept everything. "
            "Call certify(...), again if it was refitted or changed, or set min_confidence."
        )


class CertifiedAsAWhole:
    """Classifiers that work together under one more threshold, on the confidence of the final answer.

    Its bookkeeping lives in their ledgers, so that it is saved with them.
    """

    def __init__(self, parts: Sequence[ClassifierSettings], certificate: Certificate | None) -> None:
        if not isinstance(certificate, Certificate | None):
            raise ConfigurationError("certificate= takes a Certificate, as from Certificate.model_validate_json(text).")
        self._parts = tuple(parts)
        self._issued = certificate
        self._threshold()

    @property
    def certificate(self) -> Certificate | None:
        """The certificate, for as long as none of the classifiers has changed."""
        return self._issued if self._issued and self._issued.policy == self._policy else None

    @property
    def _policy(self) -> str:
        return digest(*((each.policy, each.thresholds) for each in (part.snapshot() for part in self._parts)))

    def _threshold(self) -> float:
        if self._issued and not self.certificate:
            raise ConfigurationError(
                f"The certificate was issued for other fits or settings. Certify the {type(self).__name__} again, "
                "or build a new one without a certificate."
            )
        return self._issued.threshold if self._issued else 0.0

    @property
    def _ledger(self) -> Ledger:
        ledgers = [part.state.ledger for part in self._parts]
        used = frozenset[str]().union(*(each.used.union(*(tried.rows for tried in each.tries)) for each in ledgers))
        return Ledger(taught=used, tries=tuple(dict.fromkeys(tried for each in ledgers for tried in each.joint_tries)))

    def _refuse_used(self, rows: Sequence[str]) -> None:
        refuse_used_rows(rows, self._ledger.used)

    @staticmethod
    def _check_target(max_error: float, confidence_level: float, rows: int) -> None:
        check_share("max_error", max_error)  # There is one threshold, so there are no targets per label.
        check_target(max_error, confidence_level, rows)

    def _certify(
        self, rows: Sequence[str], evidence: Evidence, max_error: float, confidence_level: float
    ) -> Certificate:
        trial = Trial(self._ledger, rows, policy=self._policy, max_error=max_error, confidence_level=confidence_level)
        for part in self._parts:
            part.state = part.state.noting(joint_tries=trial.ledger.tries)
        self._issued = trial.certificate(evidence)
        return self._issued
