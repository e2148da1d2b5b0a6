"""How often certificates break their target, and how much they accept, where the true error is known.

Run with `python -m benchmarks.certificates`. Exits with 1 if a target is missed.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, expit, ndtri

from langchain_bayespe.stats.arrays import Flags, Floats
from langchain_bayespe.stats.certificates import certify

MAX_ERROR = 0.1
CONFIDENCE_LEVEL = 0.9
SHARE_OF_IDEAL = 0.85
FITS = 1000
KINDS_OF_INPUT = 100_000

Procedure = Callable[[Floats, Flags], float | None]


def ours(confidence: Floats, correct: Flags) -> float | None:
    return certify(confidence, correct, max_error=MAX_ERROR, confidence_level=CONFIDENCE_LEVEL)


def bonferroni(confidence: Floats, correct: Flags) -> float | None:
    """The textbook baseline: binomial tests at 20 quantiles, each with a twentieth of the budget."""
    thresholds = np.quantile(confidence, np.arange(20) / 20, method="lower")
    accepted = confidence >= thresholds[:, None]
    p_values = bdtr((accepted & ~correct).sum(axis=1), accepted.sum(axis=1), MAX_ERROR)
    return min(thresholds[p_values <= (1 - CONFIDENCE_LEVEL) / len(thresholds)], default=None)


@dataclass(frozen=True)
class Traffic:
    """Equally likely kinds of input, by rising confidence, each with its true chance of an error."""

    confidence: Floats
    error: Floats

    def at(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """The true share accepted at each threshold, and the true error among it."""
        accepted = len(self.confidence) - np.searchsorted(self.confidence, thresholds)
        errors = np.append(0, self.error[::-1].cumsum())[accepted]
        return accepted / len(self.confidence), errors / np.maximum(accepted, 1)

    def ideal_share(self) -> float:
        """The most that any threshold accepts within the target."""
        share, error = self.at(self.confidence)
        return float(share[error <= MAX_ERROR].max(initial=0))

    def simulate(self, procedure: Procedure, rows: int, seed: int) -> tuple[float, float]:
        """The mean share that certificates accept, and the share of fits that break the target."""
        rng = np.random.default_rng(seed)
        thresholds = []
        for _ in range(FITS):
            kinds = rng.integers(len(self.confidence), size=rows)
            correct = rng.random(rows) >= self.error[kinds]
            threshold = procedure(self.confidence[kinds], correct)
            thresholds.append(np.inf if threshold is None else threshold)
        share, error = self.at(np.array(thresholds))
        return float(share.mean()), float((error > MAX_ERROR).mean())


def scenarios() -> dict[str, Traffic]:
    """Kinds of confidence. The last three keep the error close to the target, where tests fail most."""
    quantile = (np.arange(KINDS_OF_INPUT) + 0.5) / KINDS_OF_INPUT
    half_normal = ndtri((1 + quantile) / 2)
    margin = 3.5 * half_normal
    confidence, error = expit(margin), expit(-margin)
    barely_too_high = np.full(KINDS_OF_INPUT, 1.01 * MAX_ERROR)
    return {
        "calibrated": Traffic(confidence, error),
        "overconfident": Traffic(expit(2 * margin), error),
        "underconfident": Traffic(expit(margin / 2), error),
        "tied": Traffic(confidence.round(1), error),
        "hard task": Traffic(expit(1.7 * half_normal), expit(-1.7 * half_normal)),
        "wrong when surest": Traffic(confidence, np.where(quantile > 0.95, 0.3, error)),
        "useless": Traffic(confidence, barely_too_high),
        "useless and tied": Traffic(confidence.round(1), barely_too_high),
        "wavering error": Traffic(confidence, barely_too_high * (1 - np.cos(40 * (1 - quantile)) / 2)),
    }


def main() -> int:
    print(f"{MAX_ERROR:.0%} error at {CONFIDENCE_LEVEL:.0%} confidence, {FITS:,} fits a line\n")
    print("| Confidences | Rows | Accepted | With Bonferroni | Ideal | Fits that break the target |")
    print("|---|---|---|---|---|---|")
    most_broken, of_ideal = 0.0, 0.0
    for seed, (name, traffic) in enumerate(scenarios().items()):
        ideal = traffic.ideal_share()
        for rows in (100, 300, 1000):
            accepted, broken = traffic.simulate(ours, rows, seed)
            baseline, _ = traffic.simulate(bonferroni, rows, seed)
            print(f"| {name} | {rows:,} | {accepted:.1%} | {baseline:.1%} | {ideal:.1%} | {broken:.1%} |")
            most_broken = max(most_broken, broken)
            if (name, rows) == ("calibrated", 300):
                of_ideal = accepted / ideal

    traffic = scenarios()["calibrated"]
    correct = np.random.default_rng(0).random(KINDS_OF_INPUT) >= traffic.error
    began = time.perf_counter()
    ours(traffic.confidence, correct)
    print(f"\nCertifying {KINDS_OF_INPUT:,} rows: {time.perf_counter() - began:.2f} s")
    print(f"Most fits broken: {most_broken:.1%} (target: at most {1 - CONFIDENCE_LEVEL:.0%})")
    print(f"Calibrated, 300 rows: {of_ideal:.1%} of ideal (target: at least {SHARE_OF_IDEAL:.0%})")
    return int(most_broken > 1 - CONFIDENCE_LEVEL or of_ideal < SHARE_OF_IDEAL)


if __name__ == "__main__":
    sys.exit(main())
