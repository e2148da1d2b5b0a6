"""The default method: a calibrated pool of the prompts in log space."""

from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from langchain_bayespe.stats.arrays import Floats, Indices, log_softmax, softmax
from langchain_bayespe.stats.policy import Stage
from langchain_bayespe.stats.stored import Matrix, Stored, Vector


class CalibratedPool(Stored):
    """A weighted sum of centred log-probabilities, with a bias per label."""

    method: Literal["calibrated"] = "calibrated"
    centre: Matrix
    slopes: Vector
    bias: Vector

    @property
    def n_prompts(self) -> int:
        return len(self.slopes)

    def stages(self, budget: int, class_prior: Floats | None, early_stop: bool) -> list[Stage]:
        all_slopes = np.array(self.slopes)
        prompts = np.sort(np.argsort(-all_slopes, kind="stable")[:budget])
        weights = all_slopes[prompts] / all_slopes[prompts].sum()
        slopes = weights * all_slopes.sum()
        bias = np.array(self.bias) if class_prior is None else np.log(class_prior)
        return [
            Stage(prompts, weights, partial(_pool, slopes, bias - slopes @ np.array(self.centre)[prompts]))
        ]


def _pool(slopes: Floats, bias: Floats, log_probs: Floats, embeddings: ArrayLike | None) -> Floats:
    return softmax(slopes @ log_probs + bias)


def fit_calibrated(
    log_probs: Floats, y: Indices, embeddings: Floats | None, label_embeddings: Floats | None
) -> CalibratedPool:
    from scipy.optimize import minimize

    n_rows, n_prompts, n_labels = log_probs.shape
    centre = log_probs.sum(axis=0) / (n_rows + 1)

    def loss(theta: Floats) -> float:
        logits = np.exp(theta[:n_prompts]) / n_prompts @ (log_probs - centre) + theta[n_prompts:]
        return float(theta @ theta / 2 - log_softmax(logits)[np.arange(n_rows), y].sum())

    theta = minimize(loss, np.zeros(n_prompts + n_labels), method="L-BFGS-B").x
    slopes = np.exp(theta[:n_prompts]) / n_prompts
    return CalibratedPool(centre=centre.tolist(), slopes=slopes.tolist(), bias=theta[n_prompts:].tolist())
