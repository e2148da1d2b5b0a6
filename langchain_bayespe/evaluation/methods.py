"""The methods that are compared, each fitted on some rows and answering others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from langchain_bayespe.backends.reading import READABLE_MASS
from langchain_bayespe.ensemble.ensemble import Ensemble
from langchain_bayespe.ensemble.fitting import check_size
from langchain_bayespe.ensemble.recording import Recording
from langchain_bayespe.ensemble.serving import as_fitted, replay
from langchain_bayespe.ensemble.state import Serving
from langchain_bayespe.evaluation.folds import Fold, join
from langchain_bayespe.stats import Combiner, Method, fit_combiner
from langchain_bayespe.stats.arrays import Floats, Indices, log_softmax, renormalise, softmax
from langchain_bayespe.stats.bias import content_free_bias
from langchain_bayespe.stats.censoring import Censoring
from langchain_bayespe.task.answers import Answers
from langchain_bayespe.task.rows import Rows

_LOG_SHARPNESS_BOUNDS = (-5.0, 3.0)


@dataclass(frozen=True)
class Scored:
    """The one pass of model calls behind an evaluation. All that follows works on these arrays."""

    recording: Recording
    y: Indices

    content_free_bias: Floats | None
    """[prompts, labels], under contextual calibration."""

    ordered: bool

    @classmethod
    async def ask(cls, ensemble: Ensemble, rows: Rows) -> Self:
        check_size(ensemble.setup)
        recording, bias = await ensemble.record(rows.texts), None
        if ensemble.setup.contextual_calibration:
            bias = content_free_bias(await (await ensemble.prompter()).content_free_scores())
        return cls(recording, rows.y, bias, ensemble.setup.ordered)

    def from_first_prompt(self, probabilities: Floats, rows: Indices) -> Answers:
        """Probabilities for these rows that took the first prompt alone."""
        return Answers.of(probabilities, self.recording.calls[rows, 0], self.recording.masses[rows, 0] >= READABLE_MASS)


@dataclass(frozen=True)
class Combined:
    """A way to combine the prompts, with one combiner for each fold."""

    recording: Recording
    y: Indices
    folds: Sequence[Fold]
    combiners: Sequence[Combiner]

    @classmethod
    def fit(cls, scored: Scored, folds: Sequence[Fold], method: Method) -> Self:
        """What `BayesPEClassifier.fit` would learn from each fold's fitting rows."""
        recording = scored.recording
        if method == "calibrated":  # This step sees no labels, so all folds can share it.
            recording = recording.filled(Censoring.fit(recording.scores, recording.bounds))
        else:
            recording = replace(recording.without(scored.content_free_bias), members={})
        parts = ((recording.take(fold.fitting), scored.y[fold.fitting]) for fold in folds)
        return cls(
            recording,
            scored.y,
            folds,
            [fit_combiner(part.scores, y, method, members=part.members, ordered=scored.ordered) for part, y in parts],
        )

    @classmethod
    def of(cls, scored: Scored, ensemble: Ensemble) -> Self:
        """A fit made elsewhere, for which every row is held out."""
        assert ensemble.fit
        rows = np.arange(len(scored.y))
        return cls(as_fitted(ensemble, scored.recording), scored.y, [Fold(rows[:0], rows)], [ensemble.fit.combiner])

    def answers(self, serving: Serving) -> Answers:
        pairs = zip(self.combiners, self.folds, strict=True)
        return join(
            self.folds, [replay(serving.policy(each), self.recording.take(fold.held_out)) for each, fold in pairs]
        )

    def weights(self, serving: Serving) -> list[float]:
        """Each prompt's weight, averaged over the folds."""
        total = np.sum([serving.policy(combiner).weights for combiner in self.combiners], axis=0)
        return list(total / (total.sum() or 1))  # A fold that asks no prompt has no say.


def one_prompt(scored: Scored) -> Answers:
    """The first prompt's probabilities as the model gives them."""
    return scored.from_first_prompt(np.exp(renormalise(scored.recording.scores[:, 0])), np.arange(len(scored.y)))


def temperature_scaled(scored: Scored, folds: Sequence[Fold]) -> Answers:
    """The first prompt, sharpened or softened by the one factor that fits best."""
    log_probs = renormalise(scored.recording.scores[:, 0])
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


def member_alone(scored: Scored, folds: Sequence[Fold], name: str, serving: Serving) -> Answers:
    """The default method on one member, with no prompts."""
    silent = Recording.empty(len(scored.y), 0, scored.recording.scores.shape[2])
    alone = replace(silent, members={name: scored.recording.members[name]})
    combined = Combined.fit(replace(scored, recording=alone), folds, "calibrated")
    return combined.answers(serving.model_copy(update={"early_stop": False}))
