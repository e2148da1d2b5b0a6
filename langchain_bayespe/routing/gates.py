"""What everything that acts on confidence has in common."""

from collections.abc import Sequence

from langchain_bayespe.certification import Certificate, Evidence, Ledger, Trial, refuse_used_rows
from langchain_bayespe.errors import ConfigurationError
from langchain_bayespe.settings import ClassifierSettings
from langchain_bayespe.values import digest


def require_threshold(classifier: ClassifierSettings, user: str) -> None:
    """Checked when a gate is built and at each call, since a new fit drops a certificate."""
    if not classifier.snapshot().abstains:
        raise ConfigurationError(
            f"{user} acts on confidence, but its classifier has no threshold and would accept everything. "
            "Call certify(...), again if it was refitted or changed, or set min_confidence."
        )


class CertifiedAsAWhole:
    """Classifiers that work together under one more threshold, on the confidence of the final answer."""

    def __init__(self, parts: Sequence[ClassifierSettings], certificate: Certificate | None) -> None:
        self._parts = tuple(parts)
        self._issued = certificate
        self._ledger = Ledger()
        if certificate and not self.certificate:
            raise ConfigurationError("The certificate was issued for other fits or settings. Certify again.")

    @property
    def certificate(self) -> Certificate | None:
        """The certificate, for as long as none of the classifiers has changed."""
        return self._issued if self._issued and self._issued.policy == self._policy else None

    @property
    def _policy(self) -> str:
        return digest(*((each.policy, each.thresholds) for each in (part.snapshot() for part in self._parts)))

    @property
    def _threshold(self) -> float:
        certificate = self.certificate
        return certificate.threshold if certificate else 0.0

    def _refuse_used(self, rows: Sequence[str]) -> None:
        used = self._ledger.taught
        for part in self._parts:
            ledger = part.state.ledger
            used = used.union(ledger.taught, ledger.fitted, *(each.rows for each in ledger.tries))
        refuse_used_rows(rows, used)

    def _certify(
        self, rows: Sequence[str], evidence: Evidence, max_error: float, confidence_level: float
    ) -> Certificate:
        trial = Trial(self._ledger, rows, policy=self._policy, max_error=max_error, confidence_level=confidence_level)
        self._ledger = trial.ledger
        self._issued = trial.certificate(evidence)
        return self._issued
