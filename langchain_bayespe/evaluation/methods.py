"""The methods that are compared, each fitted on some rows and answering others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from langchain_bayespe.evaluation.folds import Fold, join
from langchain_bayespe.evaluation.scored import Answers, Scored
from langchain_bayespe.state import Fit, Serving
from langchain_bayespe.stats import Combiner, Method, Policy, fit_combiner
from langchain_bayespe.stats.arrays import Floats, Indices, log_softmax, renormalise, softmax

_LOG_SHARPNESS_BOUNDS = (-5.0, 3.0)


@dataclass(frozen=True)
class Combined:
    """A way to combine the prompts, with one combiner for each fold."""

    scored: Scored
    folds: Sequence[Fold]
    combiners: Sequence[Combiner]
    bias: Floats | None
    embeddings: Floats | None

    @classmethod
    def fit(cls, scored: Scored, folds: Sequence[Fold], method: Method) -> Self:
        """What `BayesPEClassifier.fit` would learn from each fold's fitting rows."""
        calibrated = method == "calibrated"
        bias = None if calibrated else scored.content_free_bias
        embeddings = scored.embeddings if calibrated else None
        combiners = [
            fit_combiner(
                scored.scores[rows] - (0 if bias is None else bias),
                scored.y[rows],
                method,
                embeddings=None if embeddings is None else embeddings[rows],
                label_embeddings=None if embeddings is None else scored.label_embeddings,
            )
            for rows, _ in folds
        ]
        return cls(scored, folds, combiners, bias, embeddings)

    @classmethod
    def of(cls, scored: Scored, fit: Fit) -> Self:
        """A fit made elsewhere, for which every row is held out."""
        rows = np.arange(len(scored.y))
        bias = None if fit.bias is None else np.array(fit.bias)
        return cls(scored, [Fold(rows[:0], rows)], [fit.combiner], bias, scored.embeddings if fit.embeddings else None)

    def answers(self, serving: Serving) -> Answers:
        parts = [
            self.scored.serve(policy, fold.held_out, self.bias, self.embeddings)
            for policy, fold in zip(self._policies(serving), self.folds, strict=True)
        ]
        return join(self.folds, parts)

    def weights(self, serving: Serving) -> list[float]:
        """Each prompt's weight, averaged over the folds."""
        return list(np.mean([policy.weights for policy in self._policies(serving)], axis=0))

    def _policies(self, serving: Serving) -> list[Policy]:
        options = serving.model_dump(exclude={"min_confidence"})
        return [combiner.policy(**options) for combiner in self.combiners]


def one_prompt(scored: Scored) -> Answers:
    """The first prompt's probabilities as the model gives them."""
    return scored.from_first_prompt(np.exp(renormalise(scored.scores[:, 0])), np.arange(len(scored.y)))


def temperature_scaled(scored: Scored, folds: Sequence[Fold]) -> Answers:
    """The first prompt, sharpened or softened by the one factor that fits best."""
    log_probs = renormalise(scored.scores[:, 0])
    parts = [
        scored.from_first_prompt(
            softmax(_sharpness(log_probs[fitting], scored.y[fitting]) * log_probs[held_out]), held_out
        )
        for fitting, held_out in folds
    ]
    return join(folds, parts)


def _sharpness(log_probs: Floats, y: Indices) -> float:
    from scipy.optimize import minimize_scalar

    def loss(log_sharpness: float) -> float:
        return -float(log_softmax(np.exp(log_sharpness) * log_probs)[np.arange(len(y)), y].sum())

    return float(np.exp(minimize_scalar(loss, bounds=_LOG_SHARPNESS_BOUNDS, method="bounded").x))


def embeddings_alone(scored: Scored, folds: Sequence[Fold], embeddings: Floats, serving: Serving) -> Answers:
    """The default method, given one prompt that says nothing."""
    silent = np.zeros_like(scored.scores[:, :1])
    parts = []
    for fitting, held_out in folds:
        combiner = fit_combiner(
            silent[fitting],
            scored.y[fitting],
            embeddings=embeddings[fitting],
            label_embeddings=scored.label_embeddings,
            class_prior=serving.class_prior,
        )
        probabilities = combiner.predict_proba(silent[held_out], embeddings[held_out])
        parts.append(Answers(probabilities, np.zeros_like(held_out), np.ones(len(held_out), dtype=bool)))
    return join(folds, parts)
